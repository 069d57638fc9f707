"""Which values differ between the work-items of a group, and which blocks are divergent."""

import re
from functools import cached_property, reduce
from operator import and_

from clforge.checks.ir.code import ControlFlowGraph, Instruction
from clforge.checks.ir.module import IrFunction, IrModule

_ID = r"_Z\d+get_(?:local|global)_idj|__ockl_get_local_id"
_VARYING = (
    rf"{_ID}|_Z\d+(?:get_(?:local|global)_linear_id|get_sub_group_(?:local_)?id|atom|\w+_group_scan_)"
    r"|llvm\.amdgcn\.(?:workitem\.id|mbcnt)"
)
_UNIFORM = r"_Z\d+(?:work_group_(?:all|any|broadcast|reduce_)|async_work_group|__syncthreads_)"
# The global id is the same for a whole group once it has been through one of these.
_BY_GROUP = {"sub": "_Z12get_local_idj", **dict.fromkeys(("udiv", "sdiv"), "_Z14get_local_sizej")}
_MAX_CALL_DEPTH = 50


class ModuleDivergence:
    """The varying values of a module, for work-groups whose size is 1 along `unit_axes`.

    Without `follow_calls`, a call's result is assumed to vary if anything in the callee might.
    """

    def __init__(self, module: IrModule, unit_axes: frozenset[str], *, follow_calls: bool) -> None:
        self._functions = module.functions if follow_calls else {}
        self._unit_axes = unit_axes
        self._results: dict[tuple[IrFunction, frozenset[str]], bool] = {}
        self._depth = 0
        atomics = (f.symbol for f in module.reachable if " atomicrmw " in f.body or " cmpxchg " in f.body)
        self._calls = module.find_builtin_callers(_VARYING) | module.find_callers(atomics)

    def is_varying_source(self, call: Instruction) -> bool:
        """Whether a call's result varies even if its arguments do not."""
        is_unit_axis = re.match(_ID, call.detail) and call.operands[0] in self._unit_axes
        return call.detail in self._calls and not is_unit_axis

    def is_result_varying(self, call: Instruction, registers: set[str]) -> bool:
        """Whether a varying argument or source inside the callee reaches the call's result."""
        callee = self._functions.get(call.detail)
        if callee is None or self._depth > _MAX_CALL_DEPTH:
            return True
        key = callee, find_varying_parameters(callee, call, registers)
        if key not in self._results:
            self._results[key] = True  # in case of recursion
            self._depth += 1
            inside = FunctionDivergence(callee.code, key[1], self).registers
            self._depth -= 1
            returns = (block[-1] for block in callee.code.blocks if block[-1].opcode == "ret")
            self._results[key] = any(inside.intersection(ret.operands) for ret in returns)
        return self._results[key]


def find_varying_parameters(callee: IrFunction, call: Instruction, registers: set[str]) -> frozenset[str]:
    pairs = zip(callee.parameters, call.operands, strict=False)
    return frozenset(name for name, operand in pairs if operand in registers)


class FunctionDivergence:
    """The varying values of one function. An array varies if any of its elements does."""

    def __init__(self, code: ControlFlowGraph, parameters: frozenset[str], varying: ModuleDivergence) -> None:
        self._code = code
        self._module = varying
        self.registers = set(parameters)
        self.branches: dict[int, Instruction] = {}  # by block, the divergent branch that controls it
        self._forks: set[int] = set()
        self._bits = {name: 1 << number for number, name in enumerate(code.variables)}
        self._varying_on_entry = [0] * len(code.blocks)  # a bit set of variables
        known = None
        while known != (known := (len(self.registers), len(self.branches), sum(self._varying_on_entry))):
            for block in range(len(code.blocks)):
                self._visit(block)

    def _visit(self, block: int) -> None:
        code, registers = self._code, self.registers
        variables = self._varying_on_entry[block]
        is_divergent = block in self.branches
        for instruction in code.blocks[block]:
            varies = not registers.isdisjoint(instruction.operands)
            bit = self._bits.get(instruction.operands[-1], 0) if instruction.operands else 0
            if instruction.opcode == "load" and bit:
                varies = bool(variables & bit)
            elif instruction.opcode == "store" and bit:
                variables = variables | bit if varies or is_divergent else variables & ~bit
            elif instruction.opcode == "phi":
                incoming = (code.block_indices[label] for label in instruction.labels)
                varies = varies or any(index in self._forks or index in self.branches for index in incoming)
            elif instruction.opcode == "call":
                varies = varies or self._module.is_varying_source(instruction)
                varies = varies and not re.match(_UNIFORM, instruction.detail)
            elif instruction.opcode in ("atomicrmw", "cmpxchg"):
                varies = True
            elif varies and instruction.opcode in _BY_GROUP:
                varies = not self._is_group_index(instruction)
            if instruction.opcode in ("store", "call") and not bit and (varies or is_divergent):
                written = instruction.operands[-1:] if instruction.opcode == "store" else instruction.operands
                roots = (code.definitions.get(code.find_base_pointer(operand)) for operand in written)
                registers.update(root.result for root in roots if root and root.opcode == "alloca")
            is_call = instruction.opcode == "call"
            if (
                varies
                and instruction.result
                and (not is_call or self._module.is_result_varying(instruction, registers))
            ):
                registers.add(instruction.result)
        end = code.blocks[block][-1]
        if (
            block not in self._forks
            and len(end.labels) > 1
            and (is_divergent or end.operands[0] in registers)
        ):
            self._forks.add(block)
            branch = end if end.operands[0] in registers else self.branches[block]
            for target in code.successors[block]:
                while target not in (self._post_dominators[block], len(code.blocks)):
                    self.branches.setdefault(target, branch)
                    target = self._post_dominators[target]
        for target in code.successors[block]:
            self._varying_on_entry[target] |= variables

    def _is_group_index(self, operation: Instruction) -> bool:
        left, right = (
            self._code.definitions.get(self._code.find_source(name)) for name in operation.operands
        )
        if not left or not right or left.operands != right.operands:
            return False
        return (left.detail, right.detail) == ("_Z13get_global_idj", _BY_GROUP[operation.opcode])

    @cached_property
    def _post_dominators(self) -> list[int]:
        return _compute_post_dominators(self._code)


def _compute_post_dominators(code: ControlFlowGraph) -> list[int]:
    """The immediate post-dominator of each block; `len(code.blocks)` stands for the function's exit."""
    end = len(code.blocks)
    sets = [-1] * end + [1 << end]  # bit sets of blocks
    previous: list[int] = []
    while sets != previous:
        previous = list(sets)
        for block in reversed(range(end)):
            sets[block] = (
                reduce(and_, (sets[target] for target in code.successors[block] or [end])) | 1 << block
            )
    block_by_set = {bits: block for block, bits in enumerate(sets)}
    return [block_by_set.get(sets[block] & ~(1 << block), end) for block in range(end)]
