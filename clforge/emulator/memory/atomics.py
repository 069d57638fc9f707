"""Atomic read-modify-write operations. The lanes that share an address apply theirs in order."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from clforge.emulator.semantics.floating import unpack_halves
from clforge.emulator.semantics.integer import pack_halves
from clforge.emulator.values import U16, U32, DType, Value

_OPCODE = re.compile(
    r"(?P<float>f(?=min|max|cmpswap))?(?P<sign>[su](?=min|max))?(?P<name>[a-z_]+?)(_num)?(_(?P<type>[biuf]\d+))?(?P<wide>_x2)?"
)


def _add_packed_halves(old: Value, value: Value) -> Value:
    return pack_halves(
        *((a + b).view(U16) for a, b in zip(unpack_halves(old), unpack_halves(value), strict=True))
    )


def _compare_and_swap(old: Value, value: Value, expected: Value) -> Value:
    return np.where(old == expected, value, old)


_FUNCTIONS: frozendict[str, Callable[..., Value]] = frozendict(
    {
        "add": np.add,
        "sub": np.subtract,
        "rsub": lambda old, value: value - old,
        "min": np.fmin,
        "max": np.fmax,
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
        "mskor": lambda old, mask, value: old & ~mask | value,
        "inc": lambda old, limit: (old + 1) * (old < limit),
        "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
        "cond_sub": lambda old, value: old - value * (old >= value),
        **dict.fromkeys(("csub", "sub_clamp"), lambda old, value: old - np.minimum(old, value)),
        **dict.fromkeys(("swap", "wrxchg", "storexchg"), lambda _, value: value),
        **dict.fromkeys(("cmpswap", "cmpst", "cmpstore"), _compare_and_swap),
    }
)


class AtomicOperation(NamedTuple):
    compute: Callable[..., Value]  # of the old value and the operands
    dtype: DType

    @property
    def is_compare_and_swap(self) -> bool:
        return self.compute is _compare_and_swap

    def apply(self, cells: Value, index: Value, operands: Sequence[Value], is_returning: bool) -> Value:
        """Updates `cells[index]`, and returns the value that each lane found."""
        if not is_returning and isinstance(self.compute, np.ufunc):
            self.compute.at(cells, index, *operands)
            return None
        if self.is_compare_and_swap:
            return _apply_compare_and_swap(cells, index, *operands)
        old = np.empty(len(index), self.dtype)
        order = np.argsort(index, kind="stable")
        starts = np.flatnonzero(np.diff(index[order], prepend=-1))
        counts = np.diff(starts, append=len(index))
        if len(starts) < counts.max() and isinstance(self.compute, np.ufunc):  # few addresses: scan each
            for lanes in np.split(order, starts[1:]):
                cell = index[lanes[:1]]
                values = self.compute.accumulate(
                    np.concatenate((cells[cell], operands[0][lanes])), dtype=self.dtype
                )
                old[lanes], cells[cell] = values[:-1], values[-1]
            return old
        for rank in range(counts.max()):  # many addresses: the first lane of each, then the second, ...
            starts, counts = starts[counts > rank], counts[counts > rank]
            lanes = order[starts + rank]
            old[lanes] = cells[index[lanes]]
            cells[index[lanes]] = self.compute(old[lanes], *(operand[lanes] for operand in operands))
        return old


def _apply_compare_and_swap(cells: Value, index: Value, values: Value, expected: Value) -> Value:
    """Orders the lanes that succeed first, so that a retry loop makes progress in every iteration."""
    old, pending = cells[index], np.arange(len(index))
    while len(changing := pending[(old[pending] == expected[pending]) & (old[pending] != values[pending])]):
        winners = changing[np.unique(index[changing], return_index=True)[1]]
        cells[index[winners]] = values[winners]
        pending = np.delete(pending, np.searchsorted(pending, winners))
        old[pending] = cells[index[pending]]
    return old


@cache
def find_atomic_operation(name: str) -> AtomicOperation | None:
    """`name` is what follows `ds_` or `_atomic_` in the opcode, such as `smin_x2` or `min_i64`."""
    if name == "pk_add_f16":
        return AtomicOperation(_add_packed_halves, U32)
    match = _OPCODE.fullmatch(name)
    if not match or match["name"] not in _FUNCTIONS:
        return None
    kind = "f" if match["float"] else "i" if match["sign"] == "s" else "u"
    type_name = match["type"] or f"{kind}{64 if match['wide'] else 32}"
    return AtomicOperation(
        _FUNCTIONS[match["name"]], np.dtype(f"{type_name[0].replace('b', 'u')}{int(type_name[1:]) // 8}")
    )
