"""Decoded instructions. Equal instruction texts share their `Operation` objects."""

from typing import Literal

from msgspec import Struct

type OperandKind = Literal["vgpr", "sgpr", "agpr", "ttmp", "special", "integer", "float", "list", "symbol"]
type ModifierValue = bool | int | str | tuple[int | str, ...]


class Operand(Struct, frozen=True, cache_hash=True):
    """One operand.

    - `vgpr`, `sgpr`, `agpr`, `ttmp`: `count` registers from `index`; `half` selects 16 bits (`v2.l`).
    - `special`: `value` is the name, such as `vcc_lo`, `exec`, `m0`, `null` or `off`.
    - `integer`, `float`: `value` is the constant as printed. A float literal is printed as an integer.
    - `list`: `items` are the non-sequential address registers of an image instruction.
    - `symbol`: `value` is the text, such as `hwreg(HW_REG_MODE, 4, 2)`.
    """

    kind: OperandKind
    text: str
    index: int = 0
    count: int = 0
    half: Literal["l", "h"] | None = None
    value: int | float | str | None = None
    neg: bool = False
    abs: bool = False
    sext: bool = False
    items: tuple[Operand, ...] = ()


class Operation(Struct, frozen=True, cache_hash=True):
    """An opcode without its encoding suffix or `dual_` prefix, and its operands in printed order.

    `modifiers` maps `glc` to True, `offset:16` to 16, `vmcnt(0)` to 0, `op_sel:[0,1]` to (0, 1)
    and `dst_sel:WORD_1` to "WORD_1".
    """

    opcode: str
    suffix: str  # "", "e32", "e64", "sdwa", "dpp" or "e64_dpp"
    operands: tuple[Operand, ...]
    modifiers: frozendict[str, ModifierValue]


class Instruction(Struct, frozen=True, gc=False):
    """`operations` has two elements for dual issue, and none for bytes that LLVM cannot decode."""

    address: int
    size: int
    encoding: bytes
    text: str
    operations: tuple[Operation, ...]
    branch_target: int | None = None  # the address that a PC-relative branch or call encodes

    @property
    def opcode(self) -> str:
        """The opcode of the first operation, or an empty string."""
        return self.operations[0].opcode if self.operations else ""


class IsaFunction(Struct, frozen=True):
    name: str
    address: int
    size: int
    instructions: tuple[Instruction, ...]
    is_kernel: bool
    wave_size: int


class Disassembly(Struct, frozen=True):
    functions: tuple[IsaFunction, ...]  # in address order

    def get_function(self, name: str) -> IsaFunction | None:
        return next((function for function in self.functions if function.name == name), None)


class SourceLocation(Struct, frozen=True, cache_hash=True):
    file: str
    line: int
    column: int
    function: str
