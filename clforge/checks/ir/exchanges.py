"""Finds memory that one work-item writes and another reads, with no barrier for its address space in between.

Addresses are sums of terms with integer factors. Calls are followed, and blocks are taken in the source's
order, loops twice; a barrier on any path counts, which avoids false positives.
"""

import re
from collections import Counter

from msgspec import Struct

from clforge.checks.ir.builtins import BARRIERS, FENCE_FLAGS, FLAGGED_BARRIERS, LOCAL_ID, LOCAL_SIZE
from clforge.checks.ir.code import CAST_OPS, Instruction
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import Location

Terms = frozenset[tuple[str, int]]  # factors by term; the term "" is the number one

_LANE = "lane "  # starts a term that differs between work-items
_DATA = f"{_LANE}data "  # starts such a term that was read from memory
_SHARED = "shared "  # starts the address of memory in the analyzed address space
_GROUP_WIDTH = "group width"
_LANE_IDS = rf"{LOCAL_ID}|_Z\d+get_sub_group_local_id|llvm.amdgcn.workitem.id"
_GLOBAL_ID = "_Z13get_global_idj"
_FENCES = r"_Z\d+(?:(?:read_|write_)?mem_fence|atomic_work_item_fence)"
_MAX_PENDING_STORES = 16
_MAX_VISITS = 8  # of one function, for one kernel
_MAX_VISITED_CHARACTERS = 200_000  # a short function may have more visits, up to this much IR
_MAX_CALL_DEPTH = 50
_MAX_TERMS = 12


class SharedAccess(Struct, frozen=True):
    location: Location
    address: Terms
    size: int
    writes: bool
    lanes: int | None  # a test such as `id < 32` limits the number of active work-items
    is_volatile: bool = False
    is_atomic: bool = False


class _Synchronization(Struct, frozen=True):
    """A barrier, a fence for the analyzed address space, or both."""

    location: Location
    is_barrier: bool
    is_fence: bool


class _PendingStore(Struct):
    access: SharedAccess
    barrier: Location | None = None
    is_fenced: bool = False


class ExchangeFinder:
    """Each write, a later read by another work-item, and the barrier between them if there is one."""

    def __init__(self, module: IrModule, kernel: IrFunction, space: str) -> None:
        self.module = module
        self.space = space
        self.barriers = module.find_builtin_callers(BARRIERS)
        self.always_entered = module.find_builtin_callers(f"{BARRIERS}|{_FENCES}|{_LANE_IDS}|{_GLOBAL_ID}")
        self.exchanges: list[tuple[SharedAccess, SharedAccess, Location | None]] = []
        self.history: list[SharedAccess | _Synchronization] = []
        self.stores: list[_PendingStore] = []
        self._visits: Counter[IrFunction] = Counter()
        self._depth = 0
        body, pointer_type = module.get_kernel_body(kernel), "ptr3" if space == "local" else "ptr1"
        names = (_SHARED * (type_name == pointer_type) + name for name, type_name in body.parameters.items())
        self.enter(body, list(map(_make_term, names)), None)

    def enter(
        self, function: IrFunction, arguments: list[Terms], lanes: int | None
    ) -> _FunctionVisitor | None:
        self._visits[function] += 1
        max_visits = max(_MAX_VISITS, _MAX_VISITED_CHARACTERS // len(function.body))
        if self._visits[function] > max_visits or self._depth > _MAX_CALL_DEPTH:
            return None
        self._depth += 1
        visitor = _FunctionVisitor(self, function, arguments, lanes)
        visitor.run()
        self._depth -= 1
        return visitor

    def match_event(self, event: SharedAccess | _Synchronization) -> None:
        if isinstance(event, _Synchronization):
            for store in self.stores:
                store.barrier = store.barrier or (event.location if event.is_barrier else None)
                store.is_fenced |= event.is_fence
            self.stores = [store for store in self.stores if not (store.barrier and store.is_fenced)]
            return
        if not event.writes or event.is_atomic:
            stores = (store for store in self.stores if not (store.access.is_atomic and event.is_atomic))
            stores = (store for store in stores if _is_cross_lane(store.access, event, self.space))
            self.exchanges += ((store.access, event, store.barrier) for store in stores)
        if event.writes:
            self.stores = [*self.stores[-_MAX_PENDING_STORES:], _PendingStore(event)]

    def add(self, event: SharedAccess | _Synchronization) -> None:
        self.history.append(event)
        self.match_event(event)


class _FunctionVisitor:
    def __init__(
        self, finder: ExchangeFinder, function: IrFunction, arguments: list[Terms], lanes: int | None
    ):
        self.finder = finder
        self.module = finder.module
        self.function = function
        self.code = function.code
        self.values: dict[str, Terms] = dict(zip(function.parameters, arguments, strict=False))
        self.lanes = {0: lanes}
        self.returned: Terms | None = None
        counts = Counter(store.operands[1] for store in self.code if store.opcode == "store")
        self.reassigned = {name for name, count in counts.items() if count > 1}

    def run(self) -> None:
        finder = self.finder
        starts = []
        for number, block in enumerate(self.code.blocks):
            starts.append(len(finder.history))
            for instruction in block:
                self._visit_instruction(instruction, self.lanes.get(number))
            for branch_index, target in enumerate(self.code.successors[number]):
                if target <= number:
                    for event in finder.history[starts[target] :]:
                        finder.match_event(event)
                    continue
                limits = [self.lanes.get(number), self._get_lane_limit(block[-1], branch_index)]
                lanes = min(filter(None, limits), default=None)
                other = self.lanes.get(target, lanes)
                self.lanes[target] = max(lanes, other) if lanes and other else None

    def _get_lane_limit(self, branch: Instruction, branch_index: int) -> int | None:
        test = self.code.definitions.get(branch.operands[0]) if len(branch.labels) == 2 else None
        if not test or test.opcode != "icmp" or not test.operands[1].isdigit():
            return None
        terms = list(self._get_value(test.operands[0]))
        if len(terms) != 1 or not terms[0][0].startswith(f"{_LANE}id"):
            return None
        extra = ({"lt": 0, "le": 1, "eq": 1}, {"ge": 0, "gt": 1, "ne": 1})[branch_index].get(test.detail[-2:])
        return None if extra is None else int(test.operands[1]) + extra

    def _get_value(self, operand: str) -> Terms:
        if operand in self.values:
            return self.values[operand]
        if re.fullmatch(r"-?\d+", operand):
            return _sum_terms((_make_term(""), int(operand)))
        variable = self.module.globals.get(operand[1:]) if operand[0] == "@" else None
        return _make_term(
            _SHARED * bool(variable and variable.is_local_memory and self.finder.space == "local") + operand
        )

    def _visit_instruction(self, instruction: Instruction, lanes: int | None) -> None:
        opcode = instruction.opcode
        values = [self._get_value(operand) for operand in instruction.operands]
        result = None
        if opcode == "store" and instruction.operands[1] in self.code.variables:
            variable = instruction.operands[1]
            changes = variable in self.reassigned
            self.values[variable] = self._approximate_variable(variable, values[0]) if changes else values[0]
        elif opcode == "load" and instruction.operands[0] in self.code.variables:
            result = values[0]
        elif opcode in ("load", "store") and _filter_terms(values[-1], _SHARED):
            size, location = self.module.types[instruction.type].size, self.function.get_location(instruction)
            writes, is_volatile = opcode == "store", instruction.detail == "volatile"
            self.finder.add(SharedAccess(location, values[-1], size, writes, lanes, is_volatile))
        elif opcode == "ret":
            self.returned = values[0] if values and len(self.code.blocks) == 1 else None
        elif opcode in CAST_OPS:
            result = values[0]
        elif opcode in ("add", "sub"):
            result = _sum_terms((values[0], 1), (values[1], 1 if opcode == "add" else -1))
        elif opcode in ("mul", "shl"):
            result = _compute_product(opcode, *values)
        elif opcode == "getelementptr":
            result = self._compute_address(instruction, values)
        elif opcode == "call":
            result = self._call(instruction, values, lanes)
        if instruction.result:
            if result is None or len(result) > _MAX_TERMS:
                is_read = opcode == "load" or any(_filter_terms(value, (_DATA, _SHARED)) for value in values)
                lane = (_DATA if is_read else _LANE) * any(_filter_terms(value, _LANE) for value in values)
                unique = instruction.result if opcode in ("alloca", "phi") else ""
                result = _make_term(f"{lane}{opcode} {instruction.detail} {unique} {hash(tuple(values))}")
            self.values[instruction.result] = result

    def _approximate_variable(self, variable: str, value: Terms) -> Terms:
        """A reassigned variable. One that starts at a lane id is assumed to advance by the group width."""
        if _filter_terms(value, _LANE):
            return _sum_terms((value, 1), (_make_term(_GROUP_WIDTH), 1))
        return _filter_terms(value, _SHARED) | _make_term(f"{self.function.symbol} {variable}")

    def _compute_address(self, step: Instruction, values: list[Terms]) -> Terms:
        types = self.module.types
        address, type_name = values[0], ""
        for operand, index in zip(step.operands[1:], values[1:], strict=True):
            if type_name and types[type_name].fields:
                offset, type_name = types[type_name].fields[int(operand)]
                address = _sum_terms((address, 1), (_make_term(""), offset))
            else:
                type_name = (types[type_name].element or "i8") if type_name else step.type
                address = _sum_terms((address, 1), (index, types[type_name].size))
        return address

    def _call(self, call: Instruction, values: list[Terms], lanes: int | None) -> Terms | None:
        finder, name = self.finder, call.detail
        if re.match(_LANE_IDS, name) or name == _GLOBAL_ID:
            axis = [sorted(value) for value in values]
            group_offset = _make_term(f"group offset {axis}")
            return _sum_terms((_make_term(f"{_LANE}id {axis}"), 1), (group_offset, name == _GLOBAL_ID))
        if re.match(LOCAL_SIZE, name):
            return _make_term(_GROUP_WIDTH)
        has_shared_argument = any(_filter_terms(value, _SHARED) for value in values)
        if callee := self.module.functions.get(name):
            may_access = has_shared_argument and (
                finder.stores or name in self.module.find_writers(finder.space)
            )
            if (may_access or name in finder.always_entered) and (
                visitor := finder.enter(callee, values, lanes)
            ):
                return visitor.returned
        location = self.function.get_location(call)
        if not callee and re.match(f"{FLAGGED_BARRIERS}|{_FENCES}", name):
            flags = dict(values[0])
            is_fence = bool(flags.keys() - {""} or flags.get("", 0) & FENCE_FLAGS[finder.space])
            finder.add(_Synchronization(location, name in finder.barriers, is_fence))
        elif name in finder.barriers:
            finder.add(_Synchronization(location, True, True))
        elif has_shared_argument and not callee:
            for address, size, writes in self._list_builtin_accesses(call, values):
                if _filter_terms(address, _SHARED):
                    finder.add(SharedAccess(location, address, size, writes, lanes, is_atomic="atom" in name))
        return None

    def _list_builtin_accesses(self, call: Instruction, values: list[Terms]) -> list[tuple[Terms, int, bool]]:
        """The address and size of each, and whether it writes."""
        if re.match(r"_Z\d+atom", call.detail):
            return [(values[0], 4, "load" not in call.detail)]
        if call.detail.startswith("llvm.memcpy") and call.operands[2].isdigit():
            return [(values[1], int(call.operands[2]), False), (values[0], int(call.operands[2]), True)]
        if vector := re.match(r"_Z\dv(?:load|(store))\d", call.detail):
            size = self.module.types[call.types[0] if vector[1] else call.type].size
            return [(_sum_terms((values[-1], 1), (values[-2], size)), size, bool(vector[1]))]
        return []


def _make_term(name: str) -> Terms:
    return frozenset([(name, 1)])


def _filter_terms(terms: Terms, prefix: str | tuple[str, ...]) -> Terms:
    return frozenset(term for term in terms if term[0].startswith(prefix))


def _sum_terms(*parts: tuple[Terms, int]) -> Terms:
    total: dict[str, int] = {}
    for terms, scale in parts:
        for name, factor in terms:
            total[name] = total.get(name, 0) + factor * scale
    return frozenset(term for term in total.items() if term[1])


def _compute_product(opcode: str, left: Terms, right: Terms) -> Terms | None:
    for terms, other in ((left, right), (right, left))[: 1 + (opcode == "mul")]:
        factors = dict(other)
        if factors.keys() == {""} and (opcode == "mul" or 0 <= factors[""] < 64):
            return _sum_terms((terms, factors[""] if opcode == "mul" else 1 << factors[""]))
        if factors.keys() == {_GROUP_WIDTH} and not _filter_terms(terms, _LANE):
            return other  # some multiple of the width
    return None


def _is_independent(name: str, *addresses: Terms) -> bool:
    is_known = not name or name.startswith((_LANE, "group "))
    return not is_known and not all(name in dict(address) for address in addresses)


def _is_cross_lane(store: SharedAccess, load: SharedAccess, space: str) -> bool:
    if _filter_terms(store.address, _SHARED) != _filter_terms(load.address, _SHARED):
        return False
    lane, distance = _filter_terms(store.address, _LANE), _sum_terms((load.address, 1), (store.address, -1))
    if space == "global" and any(_is_independent(name, store.address, load.address) for name, _ in distance):
        return False  # an offset from the host may select another part of the buffer
    if load.lanes == 1 and store.address - lane == load.address - _filter_terms(load.address, _LANE):
        return False  # the first work-item reads its own element
    if lane != (other := _filter_terms(load.address, _LANE)):
        id_terms = lane - _filter_terms(lane, _DATA)  # a per-lane table may be indexed by data
        return not id_terms or id_terms != other - _filter_terms(other, _DATA)
    if not all(name.startswith(f"{_LANE}id") for name, _ in lane):
        return False
    stride = min((abs(factor) for _, factor in lane), default=0)
    if not stride:
        return store.lanes is not None and not distance  # one work-item writes for all
    # A work-item may own a slice of the array, or a column of it.
    owns_slice = stride > store.size and all(abs(factor) < stride for _, factor in distance)
    owns_column = all(name.startswith("group ") or factor % (64 * stride) == 0 for name, factor in distance)
    return not owns_slice and not owns_column
