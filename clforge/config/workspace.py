"""The config that applies to a command, with its output directory and its target catalog."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from clforge.catalog import Catalog, load_catalog
from clforge.config.arguments import PathLike
from clforge.config.reader import find_config, read_config
from clforge.config.schema import Config
from clforge.errors import UsageError
from clforge.source.language import SOURCE_SUFFIXES

_INPUT_SUFFIXES = (
    *SOURCE_SUFFIXES,
    ".h",
    ".hh",
    ".hpp",
    ".clh",
    ".cuh",
    ".inc",
    ".inl",
    ".c",
    ".cpp",
    ".toml",
)


class Workspace(Struct, frozen=True):
    file: Path | None  # None without a config; `config` then holds the defaults
    directory: Path
    config: Config

    @property
    def out(self) -> Path:
        return self.directory / normalize_path(self.config.out)

    @property
    def catalog(self) -> Catalog:
        return load_catalog(self.directory / normalize_path(path) for path in self.config.target_files)


def load_workspace(config: PathLike | None = None, start: Path | None = None) -> Workspace:
    """Read the file `config`, or else the config nearest to `start`, which defaults to the current directory."""
    start = start or Path.cwd()
    file = expand_home(config).absolute() if config else find_config(start)
    return (
        Workspace(file, file.parent.resolve(), read_config(file))
        if file
        else Workspace(None, start, Config())
    )


def check_output_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse to overwrite a source, a header, a config or one of `inputs`, also through a link."""
    output = Path(path)
    if not output.is_file():
        return
    has_input_suffix = any(name.suffix.lower() in _INPUT_SUFFIXES for name in (output, output.resolve()))
    if has_input_suffix or any(Path(file).exists() and output.samefile(file) for file in inputs):
        raise UsageError(
            f"{os.fspath(path)} is a source, header, config or part of the build, and would be overwritten. "
            "Name another output file."
        )


def normalize_path(path: str) -> str:
    """Use forward slashes, and a prefix where a tool would parse the path as an option."""
    text = expand_home(path.replace("\\", "/")).as_posix()
    return f"./{text}" if text.startswith(("-", "@", "=")) else text


def expand_home(path: PathLike) -> Path:
    """No shell expands the `~` in a config, or in `--out=~/bin`."""
    return Path(path).expanduser() if Path(path).parts[:1] == ("~",) else Path(path)
