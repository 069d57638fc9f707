"""Adapts device libraries that clang 20 or older built to the symbol names of clang 21 and later."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from clforge.files import hash_bytes, hash_file
from clforge.llvm.packages import create_directory_once
from clforge.resources import get_data_directory

OLD_GENERIC_QUALIFIER = "PU3AS0"  # a pointer into address space 0; the newer names have only the P
_OLD_SYMBOL = re.compile(rf"@_Z\w*{OLD_GENERIC_QUALIFIER}\w*")


def adapt_libraries(
    source_directory: Path, convert: Callable[[Path, Path], None], work_directory: Path
) -> Path:
    """A copy of the libraries with the new names. `convert` translates between bitcode and text, by suffix."""
    text_file, bitcode_file = work_directory / "opencl.ll", work_directory / "opencl.bc"
    convert(source_directory / "opencl.bc", text_file)
    # The first line holds the input's path, which must not change the result.
    text = re.sub(r"\A; ModuleID = .*", "", text_file.read_text(encoding="utf-8"))
    text = _OLD_SYMBOL.sub(lambda match: match[0].replace(OLD_GENERIC_QUALIFIER, "P"), text)
    text_file.write_text(text, encoding="utf-8")
    convert(text_file, bitcode_file)
    files = {path.name: path for path in sorted(source_directory.glob("*.bc"))} | {"opencl.bc": bitcode_file}

    def populate(staging_directory: Path) -> Path:
        (directory := staging_directory / "bitcode").mkdir()
        for name, path in files.items():
            shutil.copyfile(path, directory / name)
        return directory

    digest = hash_bytes("".join(map(hash_file, files.values())).encode())
    return create_directory_once(get_data_directory() / "device-libs" / digest[:16], populate, lambda _: None)
