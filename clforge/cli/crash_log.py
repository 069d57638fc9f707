"""Keeps the traceback of an unexpected exception out of the terminal, in a file for a bug report."""

import platform
import sys
import traceback
from tempfile import NamedTemporaryFile

from clforge.version import __version__


def report_crash(error: Exception) -> str:
    """Write the log file, and return a one-line message with its path."""
    summary = " ".join(f"Unexpected {type(error).__name__}: {error}".split())
    header = (
        f"clforge {__version__}, Python {platform.python_version()}, {platform.platform()}\n{sys.argv}\n\n"
    )
    try:
        with NamedTemporaryFile(prefix="clforge-crash-", suffix=".log", delete=False) as log:
            log.write("".join([header, *traceback.format_exception(error)]).encode(errors="backslashreplace"))
    except OSError as log_error:
        return f"{summary}. The traceback could not be saved: {log_error.strerror}."
    return f"{summary}. This is a bug in clforge; the traceback is in {log.name}"
