"""Finds errors in the source, from clang's IR and diagnostics."""
