"""Shell completion of flag values."""

from collections.abc import Callable, Iterable

from clforge.errors import ClforgeError
lazy from clforge.config.workspace import load_workspace
lazy from clforge.engine.rule_registry import get_rules

Completer = Callable[[str], list[str]]


def create_completer(get_choices: Callable[[], Iterable[object]]) -> Completer:
    """Completes the last item of a comma list. `get_choices` is called only on completion."""

    def complete(incomplete: str) -> list[str]:
        prefix = incomplete[: incomplete.rfind(",") + 1]
        try:
            return [f"{prefix}{choice}" for choice in dict.fromkeys(get_choices())]
        except ClforgeError:  # an error message would be printed into the command line
            return []

    return complete


def _list_selectors() -> list[str]:
    catalog = load_workspace().catalog
    return ["all", *catalog, *(name.lower() for target in catalog.values() for name in target.architectures)]


targets = create_completer(_list_selectors)
rules = create_completer(lambda: get_rules())
