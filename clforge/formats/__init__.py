"""Readers that turn the bytes of a file into a Binary, with its format errors."""
