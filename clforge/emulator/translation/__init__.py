"""Translates basic blocks of machine code to Python functions that call NumPy."""
