"""The functions and global variables of a translation unit, and its call graph."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property

from clforge.checks.ir.code import NAME, ControlFlowGraph, Instruction
from clforge.checks.ir.debug import DebugInfo, DebugNode, unquote
from clforge.checks.ir.types import (
    TypeLayouts,
    escape_type_names,
    parse_leading_type,
    shorten_pointer_types,
    split_list,
)
from clforge.checks.results import Location
from clforge.model.finding import Step

_CALL = re.compile(rf"@({NAME})\(")
_ASSEMBLY_BARRIER = re.compile(r'call void asm [\w ]*"[^"]*s_barrier[^"]*", "[^"]*"\(\)')
_BARRIER = "void @llvm.amdgcn.s.barrier()"
_CONTROL_FLOW = rf"\n(?:{NAME}:|  (?:br|switch|ret|unreachable|  i\d|\]).*)"
# From clang 21 on, a kernel only calls a function of this name that holds its body.
_KERNEL_BODY_PREFIX = "__clang_ocl_kern_imp_"


class IrFunction:
    """A definition, or a declaration, whose body is empty."""

    def __init__(self, debug: DebugInfo, symbol: str, header: str, body: str) -> None:
        self._debug = debug
        self.symbol = symbol
        self.header = header
        self.body = body
        self.is_kernel = "_kernel " in header.partition("@")[0]
        self.calls: list[str] = list(dict.fromkeys(_CALL.findall(body)))

    @cached_property
    def node(self) -> DebugNode | None:
        return self._debug.find_attached(self.header)

    @property
    def name(self) -> str:
        return self.node["name"] if self.node else unquote(self.symbol)

    @property
    def is_builtin(self) -> bool:
        """Whether clang declared it by itself."""
        return self.node is not None and "Artificial" in self.node["flags"]

    @property
    def location(self) -> Location:
        return self.node.location if self.node else ("", 0)

    @cached_property
    def code(self) -> ControlFlowGraph:
        return ControlFlowGraph(self.body)

    def find_last_call_end(self, symbols: Container[str]) -> int:
        """The offset in the body after the last call of any of `symbols`."""
        starts = [self.body.rindex(f"@{symbol}(") for symbol in self.calls if symbol in symbols]
        return self.body.index("\n", max(starts)) if starts else 0

    def has_back_edge(self, offset: int) -> bool:
        """Whether a branch after an offset in the body jumps to a block before it."""
        labels = set(re.findall(rf"\n({NAME}):", self.body[:offset]))
        return not labels.isdisjoint(re.findall(f"label %({NAME})", self.body[offset:]))

    def parse_prefix(self, end: int) -> ControlFlowGraph:
        """Parse only the branches after offset `end`, unless one jumps back. Kernels can be very long."""
        if "code" in vars(self) or self.has_back_edge(end):
            return self.code
        return ControlFlowGraph(self.body[:end] + "".join(re.findall(_CONTROL_FLOW, self.body[end:])))

    @cached_property
    def parameters(self) -> dict[str, str]:
        """Types by register."""
        text = shorten_pointer_types(self.header).partition(f"@{self.symbol}(")[2].rpartition(") ")[0]
        return {item.rpartition(" ")[2]: parse_leading_type(item) for item in split_list(text) if item}

    @cached_property
    def group_size(self) -> tuple[int, ...]:
        """A kernel's `reqd_work_group_size`, if it has one."""
        node = self._debug.find_attached(self.header, "reqd_work_group_size")
        return tuple(map(int, re.findall(r"i\d+ (\d+)", node.text))) if node else ()

    def get_location(self, instruction: Instruction) -> Location:
        location = self._debug.get_node(instruction.debug).location if instruction.debug else self.location
        return location if location[1] else self.location

    def find_locations(self, pattern: str) -> Iterator[Location]:
        """The source locations at which the body's text matches, without parsing it."""
        return (self._locate_offset(match.start()) for match in re.finditer(pattern, self.body))

    def locate_use(self, symbol: str) -> Location:
        return self._locate_offset(self.globals[symbol])

    def _locate_offset(self, offset: int) -> Location:
        node = self._debug.find_attached(self.body[offset : self.body.find("\n", offset)])
        return node.location if node and node.location[1] else self.location

    @cached_property
    def globals(self) -> dict[str, int]:
        """The referenced symbols, each with its first offset in the body."""
        uses = list(re.finditer(f"@({NAME})", self.body))
        return {use[1]: use.start() for use in reversed(uses)}

    @cached_property
    def locals(self) -> dict[str, DebugNode]:
        """The source's variables by register."""
        pattern = rf"dbg.declare\([^%\n]*(%{NAME}), (?:metadata )?(!\d+)"
        return {register: self._debug.get_node(node) for register, node in re.findall(pattern, self.body)}


class IrGlobal:
    def __init__(self, debug: DebugInfo, linkage: str, rest: str) -> None:
        self._debug = debug
        self._rest = rest
        self.is_defined = "external " not in linkage
        self.is_local_memory = "addrspace(3)" in linkage

    @property
    def type(self) -> str:
        return shorten_pointer_types(parse_leading_type(self._rest))

    @property
    def alignment(self) -> int:
        match = re.search(r", align (\d+)", self._rest[-60:])
        return int(match[1]) if match else 1

    @property
    def node(self) -> DebugNode | None:
        expression = self._debug.find_attached(self._rest[-40:])
        return expression.get_link("var") if expression else None


class IrModule:
    def __init__(self, text: str, normalize_path: Callable[[str], str]) -> None:
        metadata = max(0, text.rfind("\n!0 = "))
        self.debug = DebugInfo(text[metadata + 1 :], normalize_path)
        self.code = _replace_assembly_barriers(escape_type_names(text[:metadata]))
        header, *pieces = re.split("\nde(?=fine |clare )", self.code)
        self.types = TypeLayouts(header)
        self.globals = {
            symbol: IrGlobal(self.debug, linkage, rest)
            for symbol, linkage, rest in re.findall(rf"\n@({NAME}) = (.*?)\b(?:global|constant) (.*)", header)
        }
        self._writers: dict[str, Container[str]] = {}
        self.functions: dict[str, IrFunction] = {}
        self.declarations: dict[str, IrFunction] = {}
        for piece in pieces:
            end = piece.index("\n")
            symbol = _CALL.findall(piece, 0, end)[0]
            body = piece[end : piece.rindex("\n}\n")] if piece.startswith("fine") else ""
            table = self.functions if body else self.declarations
            table[symbol] = IrFunction(self.debug, symbol, f"de{piece[:end]}", body)
        self.kernels = [function for function in self.functions.values() if function.is_kernel]

    @cached_property
    def attributes(self) -> dict[str, str]:
        return dict(re.findall(r"\nattributes (#\d+) = (.*)", self.code))

    def get_kernel_body(self, kernel: IrFunction) -> IrFunction:
        """The function that holds a kernel's statements."""
        return next(
            (callee for callee in self.get_callees(kernel) if _is_kernel_body(callee, kernel)), kernel
        )

    def has_variant_for_wave(self, function: IrFunction, wave: int | None) -> bool:
        """Whether `reduce<64>` has a `reduce<32>` or the reverse, which the host can choose for `wave`."""
        variant = function.symbol.replace("64" if wave == 32 else "32", str(wave))
        return variant != function.symbol and variant in self.functions

    def get_callees(self, function: IrFunction) -> list[IrFunction]:
        return [self.functions[symbol] for symbol in function.calls if symbol in self.functions]

    @cached_property
    def callers(self) -> dict[str, list[IrFunction]]:
        callers: dict[str, list[IrFunction]] = {}
        for function in self.functions.values():
            for symbol in function.calls:
                callers.setdefault(symbol, []).append(function)
        return callers

    def find_callers(self, symbols: Iterable[str]) -> dict[str, str]:
        """`symbols` and their transitive callers, each with its next callee on the shortest path."""
        queue = list(symbols)
        next_callees = dict.fromkeys(queue, "")
        for symbol in queue:
            for caller in self.callers.get(symbol, ()):
                if caller.symbol not in next_callees:
                    next_callees[caller.symbol] = symbol
                    queue.append(caller.symbol)
        return next_callees

    def find_builtin_callers(self, pattern: str) -> dict[str, str]:
        """`find_callers` for the declarations whose symbol matches `pattern`."""
        return self.find_callers(symbol for symbol in self.declarations if re.match(pattern, symbol))

    def find_writers(self, space: str) -> Container[str]:
        """The functions that may write `local` or `global` memory; a generic pointer can point to both."""
        if space not in self._writers:
            self._writers[space] = self.find_callers(
                function.symbol
                for function in self.reachable
                if "ptr no" in function.header or has_store(function.body, space)
            )
        return self._writers[space]

    def find_function(self, location: Location) -> IrFunction | None:
        """The function with code on a line."""
        candidates = [
            f for f in self.functions.values() if f.location[0] == location[0] and f.location <= location
        ]
        candidates.sort(key=lambda function: (function.location, len(function.body)))
        return next((f for f in candidates[::-1][:4] if location in map(f.get_location, f.code)), None)

    @cached_property
    def reachable(self) -> dict[IrFunction, IrFunction | None]:
        """The functions that some kernel runs, each with its caller on the shortest path."""
        queue = list(self.kernels)
        callers: dict[IrFunction, IrFunction | None] = dict.fromkeys(queue)
        for function in queue:
            for callee in self.get_callees(function):
                if callee not in callers:
                    callers[callee] = function
                    queue.append(callee)
        return callers

    def trace_calls(self, function: IrFunction) -> tuple[Step, ...]:
        """The calls from a kernel to `function`, innermost call first."""
        steps: list[Step] = []
        while (caller := self.reachable.get(function)) and len(steps) < 20:
            steps += create_call_steps(caller, function, caller.locate_use(function.symbol))
            function = caller
        return tuple(steps)


def has_store(text: str, space: str) -> bool:
    """Whether IR may write `local` or `global` memory."""
    pointer = f"addrspace({3 if space == 'local' else 1})"
    writers = r"\n  store [^\n]*, ptr |@(?:_Z\d+(?:atom|vstore)|llvm\.memcpy)[^\n]*ptr "
    return pointer in text and bool(re.search(f"(?:{writers}){re.escape(pointer)}", text))


def create_call_steps(caller: IrFunction, callee: IrFunction, location: Location) -> tuple[Step, ...]:
    """The step for a call, or none if clang generated the call."""
    return () if _is_kernel_body(callee, caller) else (Step(*location, f"{caller.name} calls {callee.name}"),)


def _replace_assembly_barriers(code: str) -> str:
    """Makes inline assembly with an `s_barrier` a call of the builtin, so that every rule sees the barrier."""
    code, count = _ASSEMBLY_BARRIER.subn(f"call {_BARRIER}", code)
    return f"{code}\ndeclare {_BARRIER}\n" if count else code


def _is_kernel_body(function: IrFunction, kernel: IrFunction) -> bool:
    return kernel.is_kernel and function.symbol.strip('"') == _KERNEL_BODY_PREFIX + kernel.symbol.strip('"')
