"""The keys of a `[[program.NAME.test]]` table. docs/testing.md describes each."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

_Size = Annotated[int, Meta(gt=0, lt=1 << 32)]
_Sizes = _Size | Annotated[tuple[_Size, ...], Meta(min_length=1, max_length=3)]
_Count = Annotated[int, Meta(ge=0)]
_Tolerance = Annotated[float, Meta(ge=0)]


class TestTable(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1)]
    kernel: str
    global_size: _Sizes
    local_size: _Sizes | None = None
    global_offset: _Count | tuple[_Count, ...] | None = None
    dynamic_lds_bytes: _Count = 0
    args: dict[str, Any] | list[Any] = {}
    expected: dict[str, Any] = {}
    outputs: tuple[str, ...] = ()
    rtol: _Tolerance | None = None
    atol: _Tolerance = 0.0
    max_steps: Annotated[int, Meta(gt=0)] = 10_000_000
    ignore: tuple[Literal["data-race", "uninitialized-read", "wave-size"], ...] = ()
    targets: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    matrix: dict[str, str | int | float | bool] = {}
