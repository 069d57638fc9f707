"""Releases: validation, the archive, its index and its loaders. docs/releases.md describes them."""
