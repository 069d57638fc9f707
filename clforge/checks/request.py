"""The input of the source checks."""

from pathlib import Path

from msgspec import Struct

from clforge.model.cell import Recipe


class CheckRequest(Struct, frozen=True):
    command: tuple[str, ...]  # clang with every flag and input, but no action and no output
    project: Path  # the working directory
    recipe: Recipe
    run_slow_rules: bool = False
    has_32_bit_host: bool = False  # some cell is for a 32-bit application
    source_fallback: bool = False  # the application may pass the source to the driver
    device_libraries: str = ""  # their directory; the command itself links none
    builtin_directories: tuple[str, ...] = ()  # of the compiler's and the runtime's headers
    files: tuple[str, ...] = ()  # that the source reads; `command` may name a preprocessed copy of them
