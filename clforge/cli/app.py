"""The entry point, and the one place where errors become messages and exit codes."""

import gc
import os
import signal
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from clforge.cli import commands
from clforge.cli.coercion import install_msgspec_coercion
from clforge.cli.terminal import print_line
from clforge.errors import ClforgeError, MachineError
from clforge.version import __version__
lazy from clforge.cli.crash_log import report_crash

_INTERNAL_ERROR_EXIT_CODE = 70  # EX_SOFTWARE


def _show_version(requested: bool) -> None:
    if requested:
        print(f"clforge {__version__}")
        raise typer.Exit


def _define_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Build, audit and ship OpenCL and HIP kernels for AMD GPUs that you don't own."""


def create_app(arguments: list[str]) -> typer.Typer:
    """Only the command that was requested is imported, which keeps start-up short."""
    app = typer.Typer(
        callback=_define_options,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    names = [module.name for module in iter_modules(commands.__path__)]
    for name in [name for name in names if [name] == arguments[:1]] or names:
        command = import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _configure_process() -> None:
    # Our data has few cycles, and full collections over a large matrix cost more than the build's own work.
    gc.set_threshold(100_000)
    sys.setswitchinterval(0.0005)  # a thread that starts a tool must not wait for one that computes
    for number in signal.Signals:  # Windows has no SIGHUP
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    install_msgspec_coercion()


def main() -> None:
    _configure_process()
    try:
        create_app(sys.argv[1:])(prog_name="clforge")
    except ClforgeError as error:
        _exit_with_error(str(error), error.exit_code)
    except OSError as error:
        location = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _exit_with_error(f"{location}{error.strerror or error}.", MachineError.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        _exit_with_error(report_crash(error), _INTERNAL_ERROR_EXIT_CODE)
    finally:
        gc.freeze()  # spares the interpreter a last collection on its way out


def _exit_with_error(message: str, exit_code: int) -> None:
    print_line(f"error: {message}", to_stderr=True)
    sys.exit(exit_code)
