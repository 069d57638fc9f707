"""The arguments that make clang list the files that it reads, and the parser of that list."""

import os
import re
from pathlib import Path

# Only an unescaped space separates names, so tabs, quotes, line breaks and Unicode spaces stay in them.
_NAME = re.compile(r"(?:\\ |[^ ])+")


def get_dependency_arguments(output: Path) -> tuple[str, ...]:
    """-MD rather than -MMD, which omits system headers."""
    return "-MD", "-MT", "inputs", "-MF", str(output)


def parse_dependency_file(path: Path) -> list[str]:
    """The files in a dependency file, with forward slashes. clang writes none if a header is missing."""
    if not path.exists():
        return []
    text = re.sub(r" \\\r?\n |\r?\n\Z", " ", os.fsdecode(path.read_bytes()))
    names = _NAME.findall(text)[1:]
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", name).replace("\\", "/") for name in names]
