"""Sets of registers as the bits of an integer. A VGPR has two bits, one for each 16-bit half."""

from collections.abc import Iterator

from clforge.isa.instruction import Operand

type RegisterSet = int

VGPR_COUNT = 256
HIGH_HALF_BASE, AGPR_BASE, SGPR_BASE, LANE_SLOT_BASE = 256, 512, 768, 896
VCC, EXEC = SGPR_BASE + 106, SGPR_BASE + 126

LOW_HALVES = (1 << VGPR_COUNT) - 1
HIGH_HALVES = LOW_HALVES << HIGH_HALF_BASE
VGPRS = LOW_HALVES | HIGH_HALVES
AGPRS = LOW_HALVES << AGPR_BASE
VECTOR_REGISTERS = VGPRS | AGPRS
SGPRS = (1 << 108) - 1 << SGPR_BASE  # VCC is allocated with them
VCC_SET, EXEC_SET = 3 << VCC, 3 << EXEC

_SPECIAL_REGISTERS = frozendict(
    vcc=VCC_SET, vcc_lo=1 << VCC, vcc_hi=2 << VCC, exec=EXEC_SET, exec_lo=1 << EXEC, exec_hi=2 << EXEC
)


def make_vgpr_set(index: int, count: int = 1) -> RegisterSet:
    low_halves = ((1 << count) - 1 << index) & LOW_HALVES
    return low_halves | low_halves << HIGH_HALF_BASE


def make_sgpr_set(index: int, count: int = 1) -> RegisterSet:
    return ((1 << count) - 1 << SGPR_BASE + index) & SGPRS


# The registers in which the calling convention passes arguments and results.
ARGUMENT_VGPRS, ARGUMENT_SGPRS = make_vgpr_set(0, 32), make_sgpr_set(0, 30)


def get_register_set(operand: Operand) -> RegisterSet:
    match operand.kind:
        case "vgpr" if operand.half:
            return 1 << operand.index + (HIGH_HALF_BASE if operand.half == "h" else 0)
        case "vgpr":
            return make_vgpr_set(operand.index, operand.count)
        case "sgpr":
            return make_sgpr_set(operand.index, operand.count)
        case "agpr":
            return ((1 << operand.count) - 1 << AGPR_BASE + operand.index) & AGPRS
        case "special":
            return _SPECIAL_REGISTERS.get(str(operand.value), 0)
        case "list":
            registers = 0
            for item in operand.items:
                registers |= get_register_set(item)
            return registers
    return 0


def merge_halves(registers: RegisterSet) -> int:
    """Returns one bit for each VGPR of which either half is in `registers`."""
    return (registers | registers >> HIGH_HALF_BASE) & LOW_HALVES


def iter_bits(registers: RegisterSet) -> Iterator[int]:
    while registers:
        lowest = registers & -registers
        yield lowest.bit_length() - 1
        registers ^= lowest
