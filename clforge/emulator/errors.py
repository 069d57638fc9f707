"""The exceptions of the emulator."""

from clforge.errors import ClforgeError, UsageError


class UnsupportedError(ClforgeError):
    """The binary needs something that the emulator does not model. `address` is that of the instruction."""

    def __init__(self, feature: str, address: int | None = None) -> None:
        self.feature, self.address = feature, address

    def __str__(self) -> str:
        return f"The emulator does not model {self.feature}."


class ArgumentError(UsageError):
    """A value does not fit the kernel parameter that `argument` names."""

    def __init__(self, argument: str, reason: str) -> None:
        super().__init__(f"Argument '{argument}': {reason}")
        self.argument, self.reason = argument, reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.argument, self.reason)
