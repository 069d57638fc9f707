"""The interface through which a caller follows a build."""

from collections.abc import Sequence

from clforge.model.cell import Cell
from clforge.model.manifest import Outcome


class Progress:
    """Prints nothing. Override the events that you need."""

    def notify(self, message: str) -> None:
        """A message for the user, such as the start of a download."""

    def start(self, cells: Sequence[Cell]) -> None:
        """The matrix is known, and work begins."""

    def finish(self, outcome: Outcome) -> None:
        """A cell is done. Findings that compare cells are added later."""
