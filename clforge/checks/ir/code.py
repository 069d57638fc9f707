"""The instructions and basic blocks of one function."""

import re
from collections.abc import Container, Iterator
from functools import cached_property

from msgspec import Struct

from clforge.checks.ir.types import parse_leading_type, shorten_pointer_types, split_list

NAME = r'(?:[-\w.$]+|"[^"]*")'
BINARY_OPS = {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"}
CAST_OPS = {"zext", "sext", "trunc"}

_FLAGS = r" (?:nsw|nuw|nusw|nneg|exact|disjoint|samesign|inbounds|noundef|signext|zeroext)(?= )"
_FAST_MATH_FLAGS = r"^(?:(?:fast|reassoc|nnan|ninf|nsz|arcp|contract|afn) )+"
_LINE = rf"\n(?:({NAME}):|  (?:(%{NAME}) = )?(?:tail )?(\w+) ?(.*))"
_CONSTANT_ADDRESS = r"(getelementptr|addrspacecast) \(([^()]*)\)"


class Instruction(Struct, gc=False):
    """Operands are registers (`%x`), globals (`@x`) or constants, as written in the IR."""

    result: str
    opcode: str
    debug: str  # the metadata id of its source location
    type: str = ""  # what is loaded, stored, indexed, computed with, cast to or returned
    operands: list[str] = []
    types: list[str] = []  # of the operands of a call, a cast, a memory access or a `getelementptr`
    detail: str = ""  # the callee, the comparison, or `volatile`
    labels: list[str] = []  # branch targets (default or true first), or a phi's incoming blocks
    alignments: list[int] = []  # of a variable, of an access, or of the pointer arguments of a copy
    alias_tag: str = ""  # the metadata id of its type for alias analysis
    has_pointer_argument: bool = False


class ControlFlowGraph:
    """Blocks are numbered in clang's order, which is the source's: only a loop jumps backwards."""

    def __init__(self, body: str) -> None:
        self.blocks: list[list[Instruction]] = []
        self.block_indices: dict[str, int] = {}
        self.definitions: dict[str, Instruction] = {}
        self._aliases: dict[str, str] = {}
        text = re.sub(_FLAGS, "", shorten_pointer_types(body)).replace("\n    i", ", i").replace("\n  ]", "")
        for label, result, opcode, rest in re.findall(_LINE, text):
            if label:
                self.block_indices[f"%{label}"] = len(self.blocks)
                self.blocks.append([])
            elif "@llvm.dbg." not in rest:
                rest, _, attachments = rest.partition(", !")
                debug = attachments[4:].partition(",")[0] if attachments.startswith("dbg") else ""
                alias_tag = attachments.partition("tbaa ")[2].partition(",")[0]
                self._add(Instruction(result, opcode, debug, alias_tag=alias_tag), rest)
        self.successors = [[self.block_indices[label] for label in block[-1].labels] for block in self.blocks]
        self.variables = self._find_variables()
        self.unassigned = self._find_unassigned_variables()
        self.loops = {  # the latch of each loop, by its header
            target: block
            for block, targets in enumerate(self.successors)
            for target in targets
            if target <= block
        }

    def __iter__(self) -> Iterator[Instruction]:
        return (instruction for block in self.blocks for instruction in block)

    def find_base_pointer(self, pointer: str) -> str:
        """The pointer that an address was derived from."""
        while (definition := self.definitions.get(pointer)) and definition.opcode == "getelementptr":
            pointer = definition.operands[0]
        return pointer

    def find_source(self, operand: str) -> str:
        """The operand that a value is a copy of, through integer casts and variables that are assigned once."""
        seen = set()
        while (definition := self.definitions.get(operand)) and operand not in seen:
            seen.add(operand)
            if definition.opcode in CAST_OPS:
                operand = definition.operands[0]
            elif definition.opcode == "load" and definition.operands[0] in self.variables:
                stores = [user for user in self.users[definition.operands[0]] if user.opcode == "store"]
                operand = stores[0].operands[0] if len(stores) == 1 else definition.operands[0]
        return operand

    def find_block(self, instruction: Instruction) -> int:
        return self._blocks_by_instruction[id(instruction)]

    @cached_property
    def _blocks_by_instruction(self) -> dict[int, int]:
        return {id(instruction): index for index, block in enumerate(self.blocks) for instruction in block}

    def list_loops(self, block: int) -> list[int]:
        """The headers of the loops that contain `block`."""
        return [header for header, latch in self.loops.items() if header <= block <= latch]

    def list_bypasses(self, start: int, block: int) -> list[int]:
        """The blocks from `start` on that can jump past `block`, other than by ending a loop in its header."""
        return [
            index
            for index in range(start, block)
            if index not in self.loops and max(self.successors[index], default=0) > block
        ]

    def get_branch(self, label: str) -> Instruction:
        return self.blocks[self.block_indices[label]][-1]

    @cached_property
    def users(self) -> dict[str, list[Instruction]]:
        users: dict[str, list[Instruction]] = {}
        for instruction in self:
            for operand in instruction.operands:
                users.setdefault(operand, []).append(instruction)
        return users

    @cached_property
    def accesses_memory(self) -> bool:
        return bool(self.unassigned) or any(map(self.is_memory_access, self))

    def is_memory_access(self, instruction: Instruction) -> bool:
        """Whether it may access memory other than a scalar variable."""
        if instruction.opcode in ("load", "store"):
            return instruction.operands[-1] not in self.variables
        return instruction.has_pointer_argument

    def prune_blocks(self, callees: Container[str]) -> list[list[Instruction]]:
        """The blocks without the instructions that affect no address, branch or call of one of `callees`."""
        sources = {name: [value] for name, value in self.definitions.items() if name not in self.variables}
        queue: list[Instruction] = []
        for instruction in self:
            if instruction.opcode in ("load", "store") and instruction.operands[-1] in self.variables:
                if instruction.operands[-1] in self.unassigned:
                    queue.append(instruction)
                elif instruction.opcode == "store":
                    sources.setdefault(instruction.operands[1], []).append(instruction)
            elif instruction.opcode == "call":
                queue += [instruction] * (instruction.has_pointer_argument or instruction.detail in callees)
            elif instruction.opcode == "load" or not instruction.result:
                queue.append(instruction)
        for instruction in queue:
            is_memory_store = instruction.opcode == "store" and instruction.operands[1] not in self.variables
            for operand in instruction.operands[is_memory_store:]:
                queue += sources.pop(operand, ())
        needed = set(map(id, queue))
        return [[instruction for instruction in block if id(instruction) in needed] for block in self.blocks]

    def _add(self, instruction: Instruction, text: str) -> None:
        while " (" in text and (constant := re.search(_CONSTANT_ADDRESS, text)):
            name = f"%constant-{len(self.definitions)}-{len(self._aliases)}"
            self._add(Instruction(name, constant[1], instruction.debug), constant[2])
            text = text.replace(constant[0], name)
        _parse_operands(instruction, text)
        if self._aliases:
            instruction.operands = [self._aliases.get(name, name) for name in instruction.operands]
        if instruction.opcode == "addrspacecast":
            self._aliases[instruction.result] = instruction.operands[0]
            return
        self.blocks[-1].append(instruction)
        if instruction.result:
            self.definitions[instruction.result] = instruction

    def _find_variables(self) -> set[str]:
        """The locals whose address is never taken, so that only direct loads and stores access them."""
        types = {alloca.result: alloca.type for alloca in self.blocks[0] if alloca.opcode == "alloca"}
        escaped: set[str] = set()
        for instruction in self:
            operands = instruction.operands
            is_access = instruction.opcode in ("load", "store")
            declared = types.get(operands[-1], "") if is_access else ""
            # HIP stores a kernel's pointer arguments in another address space than it loads them in.
            is_direct = is_access and (
                declared == instruction.type or declared == instruction.type[:3] == "ptr"
            )
            escaped.update(operands[:-1] if is_direct else operands)
        return types.keys() - escaped

    def _find_unassigned_variables(self) -> set[str]:
        """The scalar variables that the source reads above their first assignment."""
        first_accesses = {
            instruction.operands[-1]: instruction.opcode
            for block in reversed(self.blocks)
            for instruction in reversed(block)
            if instruction.opcode in ("load", "store")
        }
        return {name for name in self.variables if first_accesses.get(name) == "load"}


def _parse_operands(instruction: Instruction, text: str) -> None:
    opcode = instruction.opcode
    if opcode in ("load", "store", "getelementptr", "alloca"):
        if text.startswith("atomic "):
            text = re.sub(r"^atomic | (syncscope\S+ )?\w+(?=, align)", "", text)
        if text.startswith("volatile "):
            instruction.detail, _, text = text.partition(" ")
        text, _, alignment = text.partition(", align ")
        items = split_list(text)
        instruction.alignments = [int(alignment.partition(",")[0] or 1)]
        instruction.type = parse_leading_type(text)
        items = items[opcode != "store" :]
        instruction.operands = [_strip_type(item) for item in items]
        instruction.types = [item.partition(" ")[0] for item in items]
    elif opcode in BINARY_OPS or opcode in ("icmp", "fcmp"):
        if opcode not in BINARY_OPS:
            instruction.detail, _, text = re.sub(_FAST_MATH_FLAGS, "", text).partition(" ")
        instruction.type = parse_leading_type(text)
        instruction.operands = [_strip_type(item) for item in split_list(text)]
    elif opcode in CAST_OPS or opcode == "addrspacecast":
        operand, _, instruction.type = text.rpartition(" to ")
        instruction.operands, instruction.types = [_strip_type(operand)], [parse_leading_type(operand)]
    elif opcode == "call" and (call := re.search(rf"(<[^<>]*>|\S+) (?:\(.*\) )?@({NAME})\((.*)\)", text)):
        instruction.type, instruction.detail, arguments = call.groups()
        items = split_list(arguments) if arguments else []
        instruction.operands = [_strip_type(item) for item in items]
        instruction.types = [parse_leading_type(item) for item in items]
        if instruction.detail.startswith("llvm.memcpy"):
            instruction.alignments = [int(number) for number in re.findall(r" align (\d+)", arguments)]
        instruction.has_pointer_argument = "ptr" in " ".join(instruction.types)
    elif opcode in ("br", "switch"):
        instruction.labels = re.findall(rf"label (%{NAME})", text)
        instruction.operands = re.findall(r"(?:^|, )i\d+ ([^,]+),", text)
        instruction.type = parse_leading_type(text)
    elif opcode == "phi":
        instruction.type = parse_leading_type(text)
        for value, label in re.findall(rf"\[ (.*?), (%{NAME}) \]", text):
            instruction.operands.append(value)
            instruction.labels.append(label)
    elif opcode in ("select", "ret"):
        items = split_list(text)
        instruction.type = parse_leading_type(items[-1])
        instruction.operands = [_strip_type(item) for item in items]
    else:
        instruction.operands = re.findall(f"[%@]{NAME}", text)
        instruction.has_pointer_argument = opcode == "call" and "ptr" in text


def _strip_type(operand: str) -> str:
    """`%x` of `i32 %x`. For an aggregate constant, the result is neither a number nor a name."""
    return operand.rpartition(" ")[2]
