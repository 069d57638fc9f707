"""One module for each source rule: its `Rule`, and a function `detect(context)` that yields results."""
