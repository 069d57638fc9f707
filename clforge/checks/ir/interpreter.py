"""Interprets functions with the values that the source fixes, and records their memory accesses.

Integers and addresses in scalar variables are tracked through loops and calls, exactly or by their low bits;
values from memory or from the host are unknown. A path has a weight, which a branch on an unknown value divides
among its targets and a join adds up. Each value keeps the weight of the path that computed it. An access on a
path of lower weight than its address is guarded by an unknown condition, and so is not certain.

All limits count steps, so the result does not depend on the machine's load.
"""

import re
from collections import Counter

from msgspec import Struct

from clforge.checks.ir.builtins import BARRIERS, LOCAL_ID, LOCAL_SIZE, SHUFFLES
from clforge.checks.ir.code import BINARY_OPS, CAST_OPS, Instruction
from clforge.checks.ir.initialization import ALL_BYTES, Initialization, compute_mask
from clforge.checks.ir.loops import compute_last_iteration
from clforge.checks.ir.memory import Memory, add_offset
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.ir.trace import MemoryAccess, Site, Trace
from clforge.checks.ir.values import (
    Value,
    Variables,
    compute_binary,
    compute_builtin,
    compute_cast,
    get_bit_width,
    get_exact,
    join_values,
)

_MAX_ITERATIONS = 1024  # of a loop in one call; then a counted loop skips to its last iteration
_MAX_FUNCTION_STEPS = 50_000  # then the function's arguments count as unknown, and its loops as too long
_MAX_CALL_DEPTH = 50  # a deeper function runs afterwards, with unknown arguments
_GUARDED = 2.0  # a weight that no path has
_PRIVATE_POINTERS = ("ptr", "ptr5")

type Arguments = tuple[Value | None, ...]


class WorkItem(Struct, frozen=True):
    """The known ids of the work-item that runs a kernel."""

    local_id: tuple[int, ...] = ()
    group_size: tuple[int, ...] = ()


class _State(Struct):
    variables: Variables
    weight: float
    is_loop_exit: bool = False


class _CallResult(Struct):
    returned: Value | None
    initialization: Initialization


def trace_module(module: IrModule) -> Trace:
    """Runs every kernel. A call with the same arguments as an earlier one is not recorded again."""
    interpreter = Interpreter(module)
    trace = interpreter.trace
    for kernel in module.kernels:
        size, body = kernel.group_size, module.get_kernel_body(kernel)
        arguments = interpreter.memory.create_arguments(body)
        interpreter.run_kernel(body, arguments, WorkItem((), size))
        if "addrspace(3)" in body.body:
            # Local memory is indexed by local id, and overrun by the first work-item or the last.
            read_count = len(trace.uninitialized_reads)
            for local_id in filter(None, dict.fromkeys([(0, 0, 0), tuple(length - 1 for length in size)])):
                interpreter.run_kernel(body, arguments, WorkItem(local_id, size))
            del trace.uninitialized_reads[read_count:]  # other work-items may ignore this one's values
    return trace


class Interpreter:
    def __init__(self, module: IrModule) -> None:
        self.module = module
        self.memory = Memory(module)
        self.trace = Trace()
        self.steps: Counter[IrFunction] = Counter()
        self.barriers = module.find_builtin_callers(BARRIERS)
        self.shuffles = {
            name for name in (*module.declarations, *module.functions) if re.match(SHUFFLES, name)
        }
        self._id_readers = module.find_builtin_callers(f"{LOCAL_ID}|{LOCAL_SIZE}")
        memory_users = (function.symbol for function in module.reachable if function.code.accesses_memory)
        self._effectful = module.find_callers([*memory_users, *self.barriers, *self.shuffles])
        self._pruned_blocks: dict[IrFunction, list[list[Instruction]]] = {}
        self._results: dict[object, _CallResult] = {}
        self._running: set[IrFunction] = set()
        self._too_deep: list[IrFunction] = []
        self._reuses_calls = True

    def run_kernel(self, kernel: IrFunction, arguments: Arguments, item: WorkItem) -> None:
        self.trace.barrier_count += 1  # separates the accesses of different runs
        self.call(kernel, arguments, item, None)
        while self._too_deep:
            self.call(self._too_deep.pop(), (), item, None)

    def trace_work_item(self, kernel: IrFunction, arguments: Arguments, item: WorkItem) -> Trace:
        """Records every access of one work-item, even in repeated calls."""
        self.trace, self._reuses_calls = Trace(), False
        self.steps.clear()
        self.run_kernel(kernel, arguments, item)
        return self.trace

    def call(
        self, function: IrFunction, arguments: Arguments, item: WorkItem, caller: Site | None
    ) -> _CallResult:
        item_key = item if function.symbol in self._id_readers else None
        is_over_limit = self.is_over_limit(function)
        if is_over_limit and (function, arguments, item_key) not in self._results:
            arguments = ()
        key = function, arguments, item_key
        if key not in self._results or not (self._reuses_calls or is_over_limit):
            if function in self._running or len(self._running) > _MAX_CALL_DEPTH:
                self._too_deep += [] if function in self._running else [function]
                return _CallResult(None, Initialization(function, [], is_clobbered=True))
            self._running.add(function)
            self._results[key] = _Frame(self, function, arguments, item, caller).run()
            self._running.remove(function)
        elif function.symbol in self.barriers:
            self.trace.barrier_count += 1
        return self._results[key]

    def is_over_limit(self, function: IrFunction) -> bool:
        return self.steps[function] > _MAX_FUNCTION_STEPS

    def get_blocks(self, function: IrFunction) -> list[list[Instruction]]:
        if function not in self._pruned_blocks:
            self._pruned_blocks[function] = function.code.prune_blocks(self._effectful)
        return self._pruned_blocks[function]


class _Frame:
    """One call of a function. Paths merge at joins, so that each block runs once per iteration."""

    def __init__(
        self,
        interpreter: Interpreter,
        function: IrFunction,
        arguments: Arguments,
        item: WorkItem,
        caller: Site | None,
    ) -> None:
        self.interpreter = interpreter
        self.function = function
        self.item = item
        self.caller = caller
        self.code = function.code
        self.blocks = interpreter.get_blocks(function)
        self.memory = interpreter.memory
        self.trace = interpreter.trace
        self.initialization = Initialization(function, self.trace.uninitialized_reads)
        self.registers: dict[str, Value | None] = dict(zip(function.parameters, arguments, strict=False))
        self.returned: Value | None = None
        self.worklist: dict[tuple[float, int], _State] = {(0, 0): _State({}, 1.0)}
        self.iteration_counts: Counter[int] = Counter()
        self.previous_states: dict[int, _State] = {}
        self.shortened_loops: set[int] = set()

    def run(self) -> _CallResult:
        while self.worklist:
            position, block = min(self.worklist)
            state = self.worklist.pop((position, block))
            if block in self.code.loops and not self._start_iteration(block, state, position != block):
                continue
            self.interpreter.steps[self.function] += len(self.blocks[block])
            *body, end = self.blocks[block]
            for instruction in body:
                self.registers[instruction.result] = self._evaluate(instruction, state)
            self._exit_block(block, end, state)
        return _CallResult(self.returned, self.initialization)

    def _start_iteration(self, header: int, state: _State, is_back_edge: bool) -> bool:
        """Generalize the variables that change in a loop of unknown length. False at the fixed point."""
        self.iteration_counts[header] += 1
        previous = self.previous_states.get(header)
        is_too_long = self.iteration_counts[header] > _MAX_ITERATIONS or self.interpreter.is_over_limit(
            self.function
        )
        if is_back_edge and previous and (state.weight < previous.weight or is_too_long):
            joined = _join_variables(previous.variables, state.variables)
            if _strip_weights(joined) == _strip_weights(previous.variables):
                after = [key for key in self.worklist if key[0] > self.code.loops[header]]
                if after:
                    self.worklist[min(after)].weight += state.weight
                return False
            if is_too_long and header not in self.shortened_loops:
                self.shortened_loops.add(header)
                if last_iteration := compute_last_iteration(self.code, header, state.variables):
                    joined, self.initialization.is_clobbered = last_iteration, True
            state.variables = joined
        self.previous_states[header] = _State(dict(state.variables), state.weight)
        return True

    def _exit_block(self, block: int, end: Instruction, state: _State) -> None:
        value = self._get_value(end.operands[0], get_bit_width(end.type)) if end.operands else None
        if end.opcode == "ret":
            self.returned = value  # clang gives a function one `ret`
        targets = self.code.successors[block]
        if value and not value.modulus and end.opcode == "br":
            targets = [targets[0 if value.number else 1]]
        elif value and not value.modulus and end.opcode == "switch":
            cases = [int(case) % (1 << int(end.type[1:])) for case in end.operands[1:]]
            targets = [targets[cases.index(value.number) + 1 if value.number in cases else 0]]
        for target in targets:
            variables = dict(state.variables) if len(targets) > 1 else state.variables
            for phi in self.blocks[target]:
                if phi.opcode != "phi":
                    break
                incoming = [self.code.block_indices[label] for label in phi.labels].index(block)
                self._assign(variables, phi.result, phi.operands[incoming], phi.type, state.weight)
            weight, is_loop_exit = state.weight / len(targets), target > self.code.loops.get(block, target)
            key = (self.code.loops[target] + 0.5 if target <= block else target), target
            if other := self.worklist.get(key):
                variables, weight = _join_variables(variables, other.variables), weight + other.weight
                is_loop_exit &= other.is_loop_exit
            self.worklist[key] = _State(variables, weight, is_loop_exit)

    def _assign(self, variables: Variables, name: str, operand: str, type_name: str, weight: float) -> None:
        if value := self._get_value(operand, get_bit_width(type_name)):
            variables[name] = value if value.weight >= weight else value.with_weight(weight)
        else:
            variables.pop(name, None)

    def _get_value(self, operand: str, bits: int = 64) -> Value | None:
        if operand[0] == "%":
            return self.registers.get(operand)
        if operand[0] == "@":
            return self.memory.get_global_address(operand[1:])
        if operand in ("true", "false"):
            return Value(operand == "true")
        return Value(int(operand) % (1 << bits)) if operand.lstrip("-").isdigit() else None

    def _evaluate(self, instruction: Instruction, state: _State) -> Value | None:
        opcode, operands, type_name = instruction.opcode, instruction.operands, instruction.type
        if self.code.unassigned and opcode in ("load", "store") and operands[-1] in self.code.unassigned:
            address = self.memory.get_private_address(self.function, self.code.definitions[operands[-1]])
            self._access(
                Site(self.function, instruction, state.weight, self.caller), address, "", 1, opcode == "store"
            )
        if opcode == "load" and operands[0] in self.code.variables:
            return state.variables.get(operands[0])
        if opcode == "store" and operands[1] in self.code.variables:
            self._assign(state.variables, operands[1], operands[0], type_name, state.weight)
        elif opcode in ("load", "store"):
            site, writes = Site(self.function, instruction, state.weight, self.caller), opcode == "store"
            size = self.interpreter.module.types.get_access_size(type_name)
            pointer = self._get_value(operands[-1])
            if overrun := self.memory.check_subscript(self.function, operands[-1], self._get_value):
                self.trace.overruns.append((site, overrun, writes))
            self._access(site, pointer, instruction.types[-1], size, writes, is_reported=bool(overrun))
        elif opcode == "getelementptr":
            return self.memory.compute_address(instruction, list(map(self._get_value, operands)))
        elif opcode in BINARY_OPS or opcode == "icmp":
            bits = get_bit_width(type_name)
            left, right = self._get_value(operands[0], bits), self._get_value(operands[1], bits)
            return compute_binary(instruction.detail or opcode, type_name, left, right)
        elif opcode in CAST_OPS and (value := self._get_value(operands[0])):
            return compute_cast(instruction, value)
        elif opcode == "select":
            left, right = (self._get_value(operand, get_bit_width(type_name)) for operand in operands[1:])
            if condition := get_exact(self._get_value(operands[0])):
                return left if condition.number else right
            return left and right and join_values(left, right)
        elif opcode == "phi":
            return state.variables.pop(instruction.result, None)
        elif opcode == "alloca":
            return self.memory.get_private_address(self.function, instruction)
        elif opcode == "call":
            return self._call(Site(self.function, instruction, state.weight, self.caller))
        return None

    def _access(
        self,
        site: Site,
        pointer: Value | None,
        pointer_type: str,
        size: int,
        writes: bool,
        is_reported: bool = False,
    ) -> None:
        if pointer and not is_reported and (overrun := self.memory.check_address(pointer, size, writes)):
            self.trace.overruns.append((site, overrun, writes))
            is_reported = True
        if pointer is None or pointer.variable is None:
            self.initialization.is_clobbered |= writes and pointer_type in _PRIVATE_POINTERS
            return
        access = MemoryAccess(site, pointer.variable, pointer, size, writes, self.trace.barrier_count)
        self.trace.accesses.append(access)
        if access.variable.owner:
            mask = compute_mask(access)
            if writes:
                self.initialization.record_write(access.variable, mask)
            elif not is_reported and not self.initialization.is_written(access.variable, mask):
                self.initialization.record_read(access, mask, self._is_conditional(access))

    def _is_conditional(self, access: MemoryAccess) -> bool:
        """Whether another path bypasses this point, other than by ending a loop or the variable's lifetime."""
        is_owner = access.variable.owner is self.function
        return any(
            not state.is_loop_exit and not (is_owner and self.blocks[block][-1].opcode == "ret")
            for (_, block), state in self.worklist.items()
        )

    def _call(self, site: Site) -> Value | None:
        call = site.instruction
        if not call.detail:  # inline assembly, or a call through a pointer
            self.initialization.is_clobbered |= call.has_pointer_argument
            return None
        values = list(map(self._get_value, call.operands, map(get_bit_width, call.types), strict=True))
        if call.detail in self.interpreter.shuffles:
            self.trace.lane_operations.append((site, values))
            return None
        callee = self.interpreter.module.functions.get(call.detail)
        if callee is None:
            return self._call_builtin(site, values)
        arguments = tuple(
            value and value.with_weight(1.0 if value.weight <= site.weight else _GUARDED) for value in values
        )
        result = self.interpreter.call(callee, arguments, self.item, site)
        for mask, read in self.initialization.list_exposed_reads(result.initialization):
            is_conditional = read.is_conditional or self._is_conditional(read.access)
            self.initialization.record_read(read.access, mask, is_conditional, read.is_partial)
        self.initialization.merge_writes(result.initialization)
        weights = [value.weight for value in values if value]
        return result.returned and result.returned.with_weight(max([site.weight, *weights]))

    def _call_builtin(self, site: Site, values: list[Value | None]) -> Value | None:
        call = site.instruction
        self.trace.barrier_count += call.detail in self.interpreter.barriers
        if call.has_pointer_argument:
            self._access_operands(site, values)
        elif len(values) == 1 and (axis := get_exact(values[0])):
            if axis.number < len(self.item.local_id) and re.match(LOCAL_ID, call.detail):
                return Value(self.item.local_id[axis.number], 1.0)
            if axis.number < len(self.item.group_size) and re.match(LOCAL_SIZE, call.detail):
                return Value(self.item.group_size[axis.number])
        return compute_builtin(call, values)

    def _access_operands(self, site: Site, values: list[Value | None]) -> None:
        """A builtin whose accesses are unknown may write the whole of each variable that it is given."""
        types, remaining = site.instruction.types, dict(enumerate(values))
        for operand in self.memory.iter_operands(site.instruction, values):
            pointer = remaining.pop(operand.index)
            pointer = pointer and add_offset(pointer, operand.offset, operand.weight)
            self._access(site, pointer, types[operand.index], operand.size, operand.writes)
        for index, value in remaining.items():
            if value and value.variable:
                self.initialization.record_write(value.variable, ALL_BYTES)
            else:
                self.initialization.is_clobbered |= types[index] in _PRIVATE_POINTERS


def _join_variables(left: Variables, right: Variables) -> Variables:
    """What is known of the variables on both of two paths."""
    return {
        name: joined
        for name, value in left.items()
        if (other := right.get(name)) and (joined := value if value is other else join_values(value, other))
    }


def _strip_weights(variables: Variables) -> Variables:
    return {name: value.with_weight(0) for name, value in variables.items()}
