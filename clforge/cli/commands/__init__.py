"""One module for each command, which it offers as `command`. Its heavy imports are lazy."""
