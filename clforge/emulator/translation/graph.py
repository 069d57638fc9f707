"""A straight-line sequence of function calls, which is interpreted at first and compiled once it is hot."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from clforge.emulator.values import DType, Value

type Term = Any  # a Node, or a constant

_COMPILE_THRESHOLD = 32  # executions after which compiling costs less than interpreting


class Node:
    """The result of a call."""

    __slots__ = ("arguments", "dtype", "function", "has_effect", "slot")

    def __init__(
        self, function: Any, arguments: tuple[Term, ...], dtype: DType = None, has_effect: bool = False
    ) -> None:
        self.function, self.arguments, self.dtype, self.has_effect = function, arguments, dtype, has_effect
        self.slot = -1


class Graph:
    def __init__(self) -> None:
        self.registers, self.cohort = Node(None, ()), Node(None, ())  # the parameters of the procedure
        self._nodes: list[Node] = []
        self._nodes_by_call: dict[tuple[object, ...], Node] = {}

    def call(self, function: Callable[..., Value], dtype: DType, *arguments: Term) -> Term:
        """Adds a call of a pure function, unless it is constant or a duplicate."""
        if Node not in map(type, arguments):
            return function(*arguments)
        key = (function, *map(id, arguments))
        if (node := self._nodes_by_call.get(key)) is None:
            node = self._nodes_by_call[key] = self.add_node(Node(function, arguments, dtype))
        return node

    def call_for_effect(self, function: Callable[..., Value], dtype: DType, *arguments: Term) -> Node:
        return self.add_node(Node(function, arguments, dtype, has_effect=True))

    def add_node(self, node: Node) -> Node:
        self._nodes.append(node)
        return node

    def create_procedure(self, result: Term) -> Procedure:
        """Drops unused nodes, and reuses the slots of dead ones so that their arrays leave the CPU's cache."""
        self.registers.slot, self.cohort.slot = 0, 1
        slots: list[Term] = [None, None, None]  # slot 2 receives results that nothing uses
        free_slots: list[int] = []
        constant_slots: set[int] = set()

        def get_slot(term: Term) -> int:
            if type(term) is not Node:
                constant_slots.add(len(slots))
                slots.append(term)
                return len(slots) - 1
            if term.slot < 0:
                if not free_slots:
                    free_slots.append(len(slots))
                    slots.append(None)
                term.slot = free_slots.pop()
            return term.slot

        result_slot = get_slot(result)
        statements = []
        for node in reversed(self._nodes):
            if node.slot >= 0:
                free_slots.append(node.slot)
            elif not node.has_effect:
                continue
            indexes = [get_slot(node.function), *map(get_slot, node.arguments)]
            statements.append((max(node.slot, 2), indexes, itemgetter(*indexes)))
        return Procedure(statements[::-1], slots, constant_slots, result_slot)


class Procedure:
    """`run(registers, cohort)` executes the statements. Each is a result slot and the slots of a call."""

    def __init__(
        self,
        statements: list[tuple[int, list[int], Any]],
        slots: list[Term],
        constant_slots: set[int],
        result_slot: int,
    ) -> None:
        self._statements, self._slots, self._constant_slots = statements, slots, constant_slots
        self._result_slot = result_slot
        self._run_count = 0
        self.run: Callable[[Any, Any], Value] = self._interpret

    def _interpret(self, registers: Any, cohort: Any) -> Value:
        self._run_count += 1
        if self._run_count == _COMPILE_THRESHOLD:
            self.run = self._compile()
        slots = self._slots.copy()
        slots[:2] = registers, cohort
        for result, _, get_call in self._statements:
            function, *arguments = get_call(slots)
            slots[result] = function(*arguments)
        return slots[self._result_slot]

    def _compile(self) -> Any:
        """The source holds only slot numbers, and no text from the binary."""
        lines = [
            f" x{result} = x{function}({', '.join(f'x{index}' for index in arguments)})"
            for result, (function, *arguments), _ in self._statements
        ]
        namespace = {f"x{index}": self._slots[index] for index in self._constant_slots}
        exec("\n".join(("def run(x0, x1):", *lines, f" return x{self._result_slot}")), namespace)
        return namespace["run"]
