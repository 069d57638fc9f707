"""The rules that the engine reports."""

from clforge.model.finding import Rule

SOURCE_CHANGED = Rule(
    "source-changed",
    "error",
    "A source or header changed while it was being compiled.",
    "The binaries could mix the old text with the new, so none was kept.",
    "Run the build again.",
)
BUDGET = Rule(
    "budget",
    "error",
    "A kernel exceeds a budget that the project set.",
    "More registers, lower occupancy and spills usually mean a slower kernel.",
    "Bring the kernel back within the budget, or change max_vgprs, min_occupancy or max_spills in the config.",
)
