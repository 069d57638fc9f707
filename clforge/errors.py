"""The errors that end a command. A failed compile is not one of them: it is an outcome."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class ClforgeError(Exception):
    """An error whose message names its cause."""

    exit_code = 1


class UsageError(ClforgeError):
    """A bad argument, config file or input path."""

    exit_code = 2


class MachineError(ClforgeError):
    """No usable toolchain, or another error of the environment."""

    exit_code = 3


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the most similar choice, or "" if none is similar."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), choices_by_lowercase, n=1)
    return f" Did you mean '{choices_by_lowercase[nearest[0]]}'?" if nearest else ""
