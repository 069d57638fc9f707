"""Splits a kernel and its callees into basic blocks, and translates each when it is first executed."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from clforge.emulator.architecture import INDEX_MODE_SHIFT, MODE_BITS, Architecture
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.memory.access import Site
from clforge.emulator.translation import arithmetic, control, cross_lane, memory
from clforge.emulator.translation.builder import Builder, Exit, RegisterUse, get_register_names
from clforge.emulator.translation.graph import Procedure
from clforge.isa.effects import get_effects
from clforge.isa.instruction import Disassembly, Instruction, Operation
from clforge.isa.registers import VCC, VCC_SET

type Translator = Callable[[Builder, Operation], Exit | None]

# The first pattern that matches the whole opcode applies.
_TRANSLATORS: tuple[tuple[str, Translator], ...] = (
    (
        r"[sv]_nop|s_(delay_alu|clause|setprio|inst_prefetch|set_inst_prefetch_distance|waitcnt_depctr|wait_alu"
        r"|sendmsg|wakeup|singleuse_vdst|[id]cache_(inv|wb)\w*|gl1_inv|prefetch_\w+|(inc|dec)perflevel)"
        r"|(buffer|global)_(wb|inv|gl[01]_inv)\w*",
        control.translate_nothing,
    ),
    (r"s_waitcnt(_\w+cnt)?|s_wait_(\w+cnt|idle)", control.translate_wait),
    (r"s_endpgm", control.translate_end),
    (r"s_branch|s_call_b64|s_cbranch_(scc[01]|vccn?z|execn?z)", control.translate_branch),
    (r"s_(get|set|swap)pc_b64", control.translate_program_counter),
    (r"s_barrier(_signal|_wait)?", control.translate_barrier),
    (r"s_\w+_(save|wr)exec_b\d+", control.translate_save_exec),
    (r"s_(round|denorm)_mode", control.translate_set_mode),
    (r"s_[gs]etreg(_imm32)?_b32", control.translate_hardware_register),
    (r"s_set_gpr_idx_(on|off|idx)", control.translate_index_mode),
    (r"s_trap|s_sethalt", control.translate_trap),
    (r"s_sleep(_var)?", control.translate_sleep),
    (r"s_load_\w+", memory.translate_scalar_load),
    (
        r"image_(load|store|sample|sample_lz)|buffer_(load|store)(_d16)?_format(_d16)?_xy?z?w?",
        memory.translate_image,
    ),
    (
        r"(flat|global|scratch|buffer)_(load|store|atomic)_(?!addtid|lds|tr_|block)\w+",
        memory.translate_vector_memory,
    ),
    (r"ds_(swizzle|permute|bpermute)_b32", cross_lane.translate_lds_permute),
    (r"ds_\w+", memory.translate_lds),
    (r"v_read(first)?lane_b32", cross_lane.translate_read_lane),
    (r"v_writelane_b32", cross_lane.translate_write_lane),
    (r"v_mbcnt_\w+", cross_lane.translate_count_lower_lanes),
    (r"v_permlane(x?16(_var)?|64)_b32", cross_lane.translate_permute_lanes),
    (r"[sv]_movrel(s|d|sd)_b\d+", cross_lane.translate_indexed_move),
    (r"v_pk_\w+", arithmetic.translate_packed),
    (r"v_(fma|mad)_mix(_f32|lo_f16|hi_f16)", arithmetic.translate_mixed),
    (r"v_dot[48]_i32_iu[48]", arithmetic.translate_mixed_sign_dot),
    (r"v_swap_b(16|32)", arithmetic.translate_swap),
)
_OPCODE_PATTERN = re.compile("|".join(f"(?P<_{index}>{item[0]})" for index, item in enumerate(_TRANSLATORS)))
_EPILOGUE_OPCODES = ("s_nop", "s_sendmsg", "s_or_b32", "s_or_b64", "s_wait_alu", "s_delay_alu")


class Block(NamedTuple):
    procedure: Procedure  # returns the value of the exit
    exit_kind: str
    target: int  # the location of a taken branch
    successor: int  # the location after the last instruction
    step_count: int
    uses: list[RegisterUse]

    @property
    def last_address(self) -> int:
        return self.uses[-1].instruction.address


@cache
def _find_translator(opcode: str) -> Translator:
    match = _OPCODE_PATTERN.fullmatch(opcode)
    return _TRANSLATORS[int(str(match.lastgroup)[1:])][1] if match else arithmetic.translate_arithmetic


def translate_instruction(builder: Builder, instruction: Instruction) -> Exit | None:
    builder.start_instruction(instruction)
    match instruction.operations:
        case [operation]:
            if builder.mode >> INDEX_MODE_SHIFT and operation.opcode == "v_mov_b32":
                cross_lane.translate_indexed_move(builder, operation)
                return None
            return _find_translator(operation.opcode)(builder, operation)
        case [first, second]:  # dual issue: both operations read before either writes
            name = get_register_names(first.operands[0])[0]
            old = builder.get_word(name)
            arithmetic.translate_arithmetic(builder, first)
            new, builder.unmerged[name] = builder.unmerged[name], old
            arithmetic.translate_arithmetic(builder, second)
            builder.unmerged[name] = new
            return None
    raise UnsupportedError(f"the undecodable instruction {instruction.encoding.hex()}")


class Program(dict[int, Block]):
    """Blocks by location."""

    def __init__(self, disassembly: Disassembly, architecture: Architecture) -> None:
        self.architecture = architecture
        self.instructions = {
            instruction.address: instruction
            for function in disassembly.functions
            for instruction in function.instructions
        }
        self._branch_targets = {instruction.branch_target for instruction in self.instructions.values()}
        self.sites: list[Site] = []

    def _is_epilogue(self, address: int) -> bool:
        """Whether the program ends from `address` on, without an effect."""
        while (instruction := self.instructions.get(address)) and instruction.opcode in _EPILOGUE_OPCODES:
            address += instruction.size
        return bool(instruction and instruction.opcode == "s_endpgm")

    def _is_vcc_dead(self, address: int) -> bool:
        """Whether the straight-line code at `address` overwrites VCC, or ends, before it reads VCC."""
        vcc = VCC_SET if self.architecture.wave_size == 64 else 1 << VCC
        while (instruction := self.instructions.get(address)) and instruction.branch_target is None:
            (effect,) = get_effects([instruction])
            if effect is None or effect.reads & vcc or "pc_b64" in instruction.opcode:
                break
            if effect.kills & vcc == vcc or instruction.opcode == "s_endpgm":
                return True
            address += instruction.size
        return False

    def __missing__(self, location: int) -> Block:
        address, mode = divmod(location, 1 << MODE_BITS)
        builder, block_exit = Builder(self.architecture, mode, self.sites), None
        while block_exit is None:
            try:
                block_exit = translate_instruction(builder, self.instructions[address])
            except UnsupportedError as error:
                raise UnsupportedError(error.feature, address) from None
            address = builder.next_address
            if block_exit is None and (address in self._branch_targets or address not in self.instructions):
                block_exit = Exit("jump", target=address)
        is_last = block_exit.kind == "jump" and self._is_epilogue(block_exit.target)
        if not is_last and block_exit.kind != "end":
            is_loop = block_exit.kind == "branch" and block_exit.target < address
            if is_loop and self._is_vcc_dead(block_exit.target) and self._is_vcc_dead(address):
                builder.discard_vcc()
            builder.store_registers()
        block = self[location] = Block(
            builder.create_procedure(block_exit.value),
            block_exit.kind,
            block_exit.target << MODE_BITS | builder.mode,
            address << MODE_BITS | builder.mode,
            len(builder.uses),
            builder.uses,
        )
        return block
