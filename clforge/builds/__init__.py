"""Stored builds as one set: loading, merging, validation and coverage."""
