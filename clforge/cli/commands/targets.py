from typing import Annotated

from typer import Argument

from clforge.cli import completion
from clforge.cli.flags import Json, split_comma_lists
from clforge.cli.terminal import print_json, print_table
from clforge.model.target import Target, get_processor
lazy from clforge.config.workspace import load_workspace


def command(
    selectors: Annotated[
        list[str] | None,
        Argument(
            metavar="[SELECTOR]...",
            help="Such as gfx10*, rdna2, Ellesmere or 'RX 580'.",
            autocompletion=completion.targets,
        ),
    ] = None,
    json: Json = False,
) -> None:
    """List the known GPUs, or those that a selector names."""
    catalog = load_workspace().catalog
    names = catalog.select(split_comma_lists(selectors)) if selectors else catalog
    targets = {name: catalog[get_processor(name)] for name in names}
    if json:
        print_json({"targets": list(targets.values())})
        return
    rows = (
        (
            name,
            "/".join(target.architectures),
            "/".join(map(str, target.wave_sizes)),
            f"{target.lds_bytes >> 10} KiB",
            _format_products(target),
        )
        for name, target in targets.items()
    )
    print_table(("target", "architecture", "wave", "LDS", "products"), rows)


def _format_products(target: Target) -> str:
    reported = (name for name in target.device_names if not name.startswith("gfx"))
    others = ", ".join(dict.fromkeys((*target.codenames, *reported)))
    return f"{', '.join(target.products or target.covers)} ({others})".removesuffix(" ()").strip()
