"""Finds out why a compile fails: by experiment on the source, or from the messages of a log."""
