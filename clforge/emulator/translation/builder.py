"""Tracks the registers of one basic block while its instructions are translated.

Vector results stay unmasked until EXEC changes or the block ends, so each register is merged once.
"""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from clforge.emulator import values
from clforge.emulator.architecture import APERTURES, Architecture
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.lanes import Lanes
from clforge.emulator.memory.access import AccessKind, Site
from clforge.emulator.registers import Cohort
from clforge.emulator.semantics.integer import add_with_carry, compute_carry
from clforge.emulator.translation.graph import Graph, Node, Term
from clforge.emulator.values import BOOL, F16, F32, F64, U16, U32, U64, UNSIGNED, DType, Value
from clforge.isa.instruction import Instruction, Operand

type Half = Literal["l", "h"]

_PREFIXES = frozendict(vgpr="v", sgpr="s", agpr="a", ttmp="ttmp")
_PAIRS = ("vcc", "exec", "flat_scratch", "xnack_mask")
_HALF_BITS, _HALF_MASK = np.uint32(16), np.uint32(0xFFFF)
# In wave64 these pairs are stored whole, since they are nearly always used whole.
_WIDE_REGISTERS = frozendict({f"{pair}_{word}": pair for pair in ("vcc", "exec") for word in ("lo", "hi")})
EXEC, VCC = (Operand("special", name, value=name) for name in ("exec", "vcc"))


class RegisterUse:
    """What the wait check needs to know of an instruction. A name that ends in `.l` or `.h` is a half."""

    __slots__ = ("instruction", "limits", "reads", "site", "writes")

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        self.reads: list[str] = []
        self.writes: list[str] = []
        self.site: Site | None = None
        self.limits: dict[str, int] | None = None  # the count that it waits for, by counter


class Exit(NamedTuple):
    """How a block ends. `value` is the condition of a branch, or the location of an indirect jump."""

    kind: Literal["jump", "branch", "indirect", "barrier", "end"]
    value: Term = None
    target: int = 0


@cache
def get_register_names(operand: Operand) -> tuple[str, ...]:
    if prefix := _PREFIXES.get(operand.kind):
        return tuple(f"{prefix}{operand.index + offset}" for offset in range(operand.count))
    name = str(operand.value)
    if name in _PAIRS:
        return f"{name}_lo", f"{name}_hi"
    if name in ("m0", "null") or name.rpartition("_")[0] in _PAIRS:
        return (name,)
    raise UnsupportedError(f"the operand {operand.text}")


def _get_constant(operand: Operand, dtype: DType) -> Value:
    bits = 8 * dtype.itemsize
    if isinstance(operand.value, float):
        if bits == 16 and dtype != F16:  # a 16-bit integer operation reads the low half of the f32 constant
            return np.float32(operand.value).view(U32).astype(U16)
        return {16: F16, 32: F32, 64: F64}[bits].type(operand.value)
    assert isinstance(operand.value, int)
    value = operand.value
    if bits == 64 and "0x" in operand.text and 0 <= value < 1 << 32:  # a 32-bit literal
        value = value << 32 if dtype == F64 else value - (value >> 31 << 32) * (dtype.kind == "i")
    return UNSIGNED[dtype.itemsize].type(value % (1 << bits))


def _get_high_half(word: Value) -> Value:
    return (word >> _HALF_BITS).astype(U16)


def _insert_low_half(word: Value, half: Value) -> Value:
    return word & ~_HALF_MASK | half


def _insert_high_half(word: Value, half: Value) -> Value:
    return word & _HALF_MASK | half.astype(U32) << _HALF_BITS


def _is_call(term: Term, function: object) -> bool:
    return type(term) is Node and term.function is function


class Builder(Graph):
    def __init__(self, architecture: Architecture, mode: int, sites: list[Site]) -> None:
        super().__init__()
        self.architecture, self.mode, self.sites = architecture, mode, sites
        self.mask_dtype = UNSIGNED[architecture.wave_size // 8]
        self.uses: list[RegisterUse] = []
        self._wide_registers = _WIDE_REGISTERS if architecture.wave_size == 64 else frozendict()
        self._words: dict[str, Term] = {}
        self._modified: dict[str, None] = {}
        self.unmerged: dict[str, Term] = {}
        self._lanes: Term = None

    def start_instruction(self, instruction: Instruction) -> None:
        self.instruction, self.use = instruction, RegisterUse(instruction)
        self.uses.append(self.use)

    def add_site(self, kind: AccessKind, counter: str, size: int = 0, **traits: Any) -> Site:
        """Registers the current instruction as a memory access."""
        self.use.site = Site(len(self.sites), self.instruction.address, kind, counter, size, **traits)
        self.sites.append(self.use.site)
        return self.use.site

    @property
    def next_address(self) -> int:
        return self.instruction.address + self.instruction.size

    def bitcast(self, term: Term, dtype: DType) -> Term:
        if _is_call(term, values.bitcast):
            term = term.arguments[0]
        return term if term.dtype == dtype else self.call(values.bitcast, dtype, term, dtype)

    def convert(self, term: Term, dtype: DType) -> Term:
        return term if term.dtype == dtype else self.call(values.convert, dtype, term, dtype)

    def join(self, low: Term, high: Term) -> Term:
        low, high = self.bitcast(low, U32), self.bitcast(high, U32)
        is_split = _is_call(low, values.get_low_word) and _is_call(high, values.get_high_word)
        if is_split and low.arguments[0] is high.arguments[0]:
            return low.arguments[0]
        if _is_call(high, add_with_carry) and _is_call(
            carry := self._unmask(high.arguments[2]), compute_carry
        ):
            total, *addends = carry.arguments
            if total is low:  # the halves of one 64-bit addition; a carry is the same in either pairing
                pairs = list(map(self.join, addends, high.arguments[:2], strict=True))
                return self.call(operator.add, U64, *pairs)
        return self.call(values.join_words, U64, low, high)

    def _unmask(self, flags: Term) -> Term:
        is_masked = _is_call(flags, Lanes.mask_flags) and flags.arguments[0] is self._lanes
        return flags.arguments[1] if is_masked else flags

    def split(self, term: Term) -> list[Term]:
        if term.dtype.itemsize == 4:
            return [term]
        term = self.bitcast(term, U64)
        return [self.call(values.get_low_word, U32, term), self.call(values.get_high_word, U32, term)]

    def get_half(self, word: Term, half: Half) -> Term:
        word = self.bitcast(word, U32)
        return self.convert(word, U16) if half == "l" else self.call(_get_high_half, U16, word)

    def get_lanes(self) -> Term:
        if self._lanes is None:
            self._lanes = self.call(Cohort.get_lanes, None, self.cohort, self.read_mask(EXEC))
        return self._lanes

    def get_word(self, name: str) -> Term:
        """Inactive lanes are unspecified. The wait check does not count this as a read."""
        word = self.unmerged.get(name)
        return self._get_merged_word(name) if word is None else word

    def _get_merged_word(self, name: str) -> Term:
        if name not in self._words:
            if pair := self._wide_registers.get(name):
                low, high = self.split(self.add_node(Node(operator.getitem, (self.registers, pair), U64)))
                self._words = {f"{pair}_lo": low, f"{pair}_hi": high} | self._words
            else:
                dtype = BOOL if name == "scc" else U32
                self._words[name] = self.add_node(Node(operator.getitem, (self.registers, name), dtype))
        return self._words[name]

    def set_word(self, name: str, word: Term) -> None:
        """Writes a scalar register, or all lanes of a vector register."""
        if name.startswith("exec"):
            self.merge_registers()
            self._lanes = None
        if name != "null":
            self._words[name], self._modified[name] = word, None

    def merge_registers(self, names: Sequence[str] | None = None) -> None:
        """Restores the inactive lanes of vector registers."""
        for name in list(self.unmerged) if names is None else names:
            if (word := self.unmerged.pop(name, None)) is not None:
                words = (self.bitcast(term, U32) for term in (word, self._get_merged_word(name)))
                self.set_word(name, self.call(Lanes.merge, U32, self.get_lanes(), *words))

    def discard_vcc(self) -> None:
        """Leaves VCC unstored, so that carries which nothing reads are not computed."""
        for name in get_register_names(VCC)[: self.architecture.wave_size // 32]:
            self._modified.pop(name, None)

    def store_registers(self) -> None:
        """Writes all results to the register file, and forgets their values."""
        self.merge_registers()
        stored = {}
        for name in self._modified:
            if pair := self._wide_registers.get(name):
                stored[pair] = self.join(self.get_word(f"{pair}_lo"), self.get_word(f"{pair}_hi"))
            else:
                stored[name] = self._words[name] if name == "scc" else self.bitcast(self._words[name], U32)
        for name, term in stored.items():
            self.call_for_effect(operator.setitem, None, self.registers, name, term)
        self._words, self._modified = {}, {}

    def read_words(self, operand: Operand) -> list[Term]:
        if operand.kind == "list":
            return [word for item in operand.items for word in self.read_words(item)]
        names = get_register_names(operand)
        self.use.reads += names
        return [self.bitcast(self.get_word(name), U32) for name in names]

    def read(self, operand: Operand, dtype: DType, half: Half | None = None) -> Term:
        """Reads the bits of an operand, without its modifiers."""
        size = dtype.itemsize
        half = half or operand.half or "l"
        if operand.kind in ("integer", "float"):
            if half == "h" and isinstance(operand.value, int):
                return _get_high_half(_get_constant(operand, U32)).view(dtype)
            return _get_constant(operand, dtype).view(dtype) if half == "l" else dtype.type(0)
        if operand.kind == "special":
            if operand.value in ("null", "off"):
                return dtype.type(0)
            if operand.value in ("scc", "src_scc"):
                return self.bitcast(self.convert(self.get_word("scc"), UNSIGNED[size]), dtype)
            if base := APERTURES.get(str(operand.value)):
                return np.uint64(base).astype(UNSIGNED[size]).view(dtype)
        names = get_register_names(operand)
        if size == 2:
            self.use.reads.append(f"{names[0]}.{half}")
            return self.bitcast(self.get_half(self.get_word(names[0]), half), dtype)
        if 4 * len(names) < size:
            raise UnsupportedError(f"{operand.text} as a 64-bit operand")
        self.use.reads += names[: size // 4]
        word = self.get_word(names[0])
        return self.bitcast(word if size == 4 else self.join(word, self.get_word(names[1])), dtype)

    def read_all_lanes(self, operand: Operand) -> Term:
        if operand.kind == "vgpr":
            self.merge_registers(get_register_names(operand))
        return self.read(operand, U32)

    def read_mask(self, operand: Operand) -> Term:
        return self.read(operand, self.mask_dtype)

    def read_flags(self, operand: Operand) -> Term:
        mask = self.read_mask(operand)
        if _is_call(mask, values.pack_lanes):
            return mask.arguments[0]
        return self.call(values.unpack_lanes, BOOL, mask)

    def write_words(self, operand: Operand, words: Sequence[Term]) -> None:
        names = get_register_names(operand)
        is_vector = operand.kind in ("vgpr", "agpr")
        for name, word in zip(names, words, strict=False):
            self.use.writes.append(name)
            if is_vector:
                self.unmerged[name] = word
            else:
                self.set_word(name, word)

    def write(self, operand: Operand, term: Term) -> None:
        """A 16-bit value is extended with zeros."""
        if term.dtype.itemsize == 2:
            term = self.convert(self.bitcast(term, U16), U32)
        self.write_words(operand, self.split(term))

    def write_half(self, operand: Operand, term: Term, half: Half) -> None:
        """Preserves the other half of a vector register."""
        name = get_register_names(operand)[0]
        self.use.writes.append(f"{name}.{half}")
        insert = _insert_low_half if half == "l" else _insert_high_half
        self.unmerged[name] = self.call(
            insert, U32, self.bitcast(self.get_word(name), U32), self.bitcast(term, U16)
        )

    def write_flags(self, operands: Sequence[Operand], flags: Term) -> None:
        """Writes a lane mask in which inactive lanes are 0."""
        flags = self.call(Lanes.mask_flags, BOOL, self.get_lanes(), flags)
        for operand in operands:
            self.write(operand, self.call(values.pack_lanes, self.mask_dtype, flags, self.mask_dtype))
