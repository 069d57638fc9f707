"""From a project to outcomes: planning, scheduling, caching, evaluation and the output directory."""
