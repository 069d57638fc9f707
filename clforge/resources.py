"""The paths of clforge's data files and of the user's data and cache directories."""

import os
from pathlib import Path

lazy from platformdirs import user_cache_dir, user_data_dir

PACKAGE = Path(__file__).parent
# A wheel carries the data directories inside the package; a checkout has them beside it.
_DATA_DIRECTORY = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parent
TARGETS = _DATA_DIRECTORY / "targets"
TEMPLATES = _DATA_DIRECTORY / "templates"


def get_data_directory() -> Path:
    """Holds managed toolchains and the cached probe result of each toolchain."""
    return Path(os.environ.get("CLFORGE_DATA_DIR") or user_data_dir("clforge", appauthor=False)).absolute()


def get_cache_directory() -> Path:
    """Holds the build cache."""
    return Path(os.environ.get("CLFORGE_CACHE_DIR") or user_cache_dir("clforge", appauthor=False)).absolute()
