"""Converts command-line values with msgspec, so that Typer imports pydantic only to report an invalid one.

That import takes about as long as the rest of a build whose binaries are all cached. Typer has no public hook
for this. If a later Typer stops calling the replaced function, only the speed-up is lost.
"""

from contextlib import suppress
from typing import Any

import msgspec
import typer.core
lazy from typer._coercion import build_runtime_param


class _MsgspecCoercion:
    def __init__(self, descriptor: Any) -> None:
        self._descriptor = descriptor

    def coerce(self, value: Any, **context: Any) -> Any:
        if value is None:
            return None
        if not self._descriptor.is_ranged:
            with suppress(msgspec.ValidationError):
                annotation = self._descriptor.annotation
                return msgspec.convert(
                    value, annotation, strict=False, dec_hook=lambda kind, text: kind(text)
                )
        return build_runtime_param(self._descriptor).coerce(value, **context)


def install_msgspec_coercion() -> None:
    vars(typer.core)["build_runtime_param"] = _MsgspecCoercion
