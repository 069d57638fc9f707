from typing import Annotated

from typer import Argument, Typer

from clforge.cli.flags import Json
from clforge.cli.terminal import print_json, print_line
from clforge.errors import UsageError
lazy from clforge.backends.registry import iter_all_candidates
lazy from clforge.llvm import discovery, managed
lazy from clforge.llvm.device_header import install_device_header

command = Typer(help="List the toolchains of this machine, or install one.", no_args_is_help=True)


@command.command("list")
def list_toolchains(json: Json = False) -> None:
    """List the toolchains, the preferred one first.

    A compiler that was rejected is listed with the reason.
    """
    candidates = list(iter_all_candidates())
    if json:
        print_json({"toolchains": candidates})
        return
    for candidate in candidates:
        if toolchain := candidate.toolchain:
            print_line(f"{toolchain.name} ({candidate.origin}): {len(toolchain.targets)} targets", "good")
            print_line(f"  compiler: {toolchain.path}")
            for key, label in (("linker", "linker"), ("device_libs", "device libraries")):
                if key in toolchain.details:
                    print_line(f"  {label}: {toolchain.details[key]}")
        else:
            print_line(f"rejected: {candidate.path} ({candidate.origin})", "warning")
            print_line(f"  {candidate.rejected}")
    if not any(candidate.toolchain for candidate in candidates):
        print_line(
            "No usable toolchain. `clforge build` installs one, and so does `clforge toolchain install`."
        )


@command.command("install")
def install_toolchain(
    name: Annotated[
        str,
        Argument(
            metavar="[NAME]", help="clang-19, clang-22 for the newest targets, or hip for its device header."
        ),
    ] = "clang-19",
) -> None:
    """Install a pinned toolchain from conda-forge.

    It has clang, lld and the ROCm device libraries.
    """
    if name == "hip":
        directory = install_device_header(lambda message: print_line(message, to_stderr=True))
        print_line(f"HIP's device header is ready in {directory}.", "good")
        return
    pin = next((pin for pin in managed.PINS if name in (pin.name, str(pin.major))), None)
    if pin is None:
        raise UsageError(f"clforge can install {' or '.join(pin.name for pin in managed.PINS)}, not {name}.")
    toolchain = discovery.install_toolchain(pin, lambda message: print_line(message, to_stderr=True))
    print_line(f"{toolchain.name} is ready in {pin.prefix}.", "good")
