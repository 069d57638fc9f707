"""The build cache, and the record of the files that a build read."""
