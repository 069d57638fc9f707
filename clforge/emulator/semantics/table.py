"""The table of operations, keyed by opcode without its `v_` or `s_` prefix."""

from collections.abc import Callable
from typing import NamedTuple

from clforge.emulator.values import BOOL, F16, F32, F64, I16, I32, I64, U16, U32, U64, DType, Value

type Function = Callable[..., Value]

# `flag` is a lane's bit of a mask, or SCC. `shiftN` is a shift count for N bits. `u24` and `i24` ignore
# the high byte. `bN` is a float whose bits are copied, without flushing. `f16x2` is two packed halves.
TYPES: frozendict[str, DType] = frozendict(
    u16=U16, u32=U32, u64=U64, i16=I16, i32=I32, i64=I64, f16=F16, f32=F32, f64=F64,
    b16=U16, b32=U32, b64=U64, f16x2=U32, u24=U32, i24=I32, shift16=U16, shift32=U32, shift64=U32, flag=BOOL,
)  # fmt: skip


class Semantics(NamedTuple):
    result_type: str
    source_types: tuple[str, ...]
    compute: Function
    compute_flag: Function | None = None  # of the result and the sources: a carry-out mask, or SCC
    accumulates: bool = False  # the destination is also the last source
    flushes_denormals: bool = False  # in every denormal mode
    saturates: bool = False  # `compute` is exact on int64 sources, so `clamp` can saturate its result


OPERATIONS: dict[str, Semantics] = {}


def define_operation(
    names: str, signature: str, compute: Function, compute_flag: Function | None = None, **traits: bool
) -> None:
    """`names` are the aliases of all generations. `signature` is the result type, then the source types."""
    result_type, *source_types = signature.split()
    for name in names.split():
        OPERATIONS[name] = Semantics(result_type, tuple(source_types), compute, compute_flag, **traits)
