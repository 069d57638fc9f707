from typer import Typer

from clforge.cli.flags import Json
from clforge.cli.terminal import print_json, print_line
lazy from clforge.cache.store import Cache

command = Typer(help="Show or clear the build cache.", no_args_is_help=True)


@command.command("info")
def show_info(json: Json = False) -> None:
    """Show the cache's directory and size."""
    usage = Cache().info()
    if json:
        print_json(usage)
    else:
        print_line(
            f"{usage.folder}: {usage.entries} entries, {_format_size(usage.bytes)} of {_format_size(usage.limit_bytes)}"
        )


@command.command("clear")
def clear_cache() -> None:
    """Delete every entry, and keep the toolchains."""
    before = Cache().clear()
    print_line(f"Deleted {before.entries} entries, {_format_size(before.bytes)}.")


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 2**20:,.1f} MiB"
