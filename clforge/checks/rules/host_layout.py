"""Types that reach a kernel argument and whose layout depends on the width of a pointer."""

from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.debug import DebugNode
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import RuleResult, ScopedFinding
from clforge.model.finding import Rule, Step

RULE = Rule(
    "host-layout",
    "warning",
    "A type that the host shares has different layouts at 32 and 64 bits.",
    "size_t and pointers follow the device's address width, which need not be the application's. "
    "The kernel then reads other bytes than the host wrote.",
    "Use uint or ulong in place of size_t, and an offset in place of a pointer.",
    languages=("opencl",),
)

_POINTER_SIZED = ("size_t", "ptrdiff_t", "intptr_t", "uintptr_t")


def detect(context: CheckContext) -> Iterator[RuleResult]:
    request = context.request
    if not (request.run_slow_rules or request.has_32_bit_host):
        return
    arguments = [
        (kernel, index, argument, shared_type)
        for kernel in context.module.kernels
        for index, (argument, shared_type) in enumerate(_list_arguments(kernel))
        if shared_type and (shared_type.list_members() or _is_pointer_sized(shared_type))
    ]
    # The 32-bit compile doubles the time of the checks, so it needs a 32-bit cell or a type that suggests it.
    visited: set[DebugNode] = set()
    resized_members = (
        list(_find_resized_members(node, shared, None, visited)) for *_, node, shared in arguments
    )
    if not arguments or not (request.has_32_bit_host or any(resized_members)):
        return
    functions_32 = IrModule(context.spir32.text if context.spir32.succeeded else "", str).functions
    seen: set[DebugNode] = set()
    reported = set()
    for kernel, index, argument, shared_type in arguments:
        types_32 = _list_arguments(functions_32[kernel.symbol]) if kernel.symbol in functions_32 else []
        type_32 = types_32[index][1] if index < len(types_32) else None
        for member in _find_resized_members(argument, shared_type, type_32, seen):
            if (member.location, member["name"]) not in reported:
                reported.add((member.location, member["name"]))
                message = (
                    f"The size of {member['name']} depends on the pointer width, and the host shares it: "
                    f"{_describe_sizes(shared_type, type_32)}."
                )
                step = Step(*argument.location, f"it reaches argument {argument['name']} of {kernel.name}")
                finding = RULE.create_finding(message, *member.location, trace=(step,))
                yield ScopedFinding(finding, bits=None if request.run_slow_rules else 32)


def _describe_sizes(type_64: DebugNode, type_32: DebugNode | None) -> str:
    name = next((base["name"] for base in type_64.iter_bases() if base["name"]), "the struct")
    if not type_32:
        return f"{name} has {type_64.size_bytes} bytes with 64-bit pointers"
    return f"{name} has {type_32.size_bytes} bytes with 32-bit pointers and {type_64.size_bytes} with 64-bit ones"


def _list_arguments(kernel: IrFunction) -> list[tuple[DebugNode, DebugNode | None]]:
    """Each argument, with the type that the host passes or puts in its buffer."""
    arguments: list[tuple[DebugNode, DebugNode | None]] = []
    for argument in kernel.node.get_links("retainedNodes") if kernel.node else ():
        if argument["arg"] and (type_node := argument.get_link("type")):
            pointer = next((base for base in type_node.iter_bases() if _is_pointer(base)), None)
            arguments.append((argument, pointer.get_link("baseType") if pointer else type_node))
    return arguments


def _find_resized_members(
    declaration: DebugNode, type_64: DebugNode, type_32: DebugNode | None, seen: set[DebugNode]
) -> Iterator[DebugNode]:
    """The innermost members that change size. Without a 32-bit compile, their type names decide."""
    members = type_64.list_members()
    if not members:
        if type_64.size_bytes != type_32.size_bytes if type_32 else _is_pointer_sized(type_64):
            yield declaration
        return
    members_32 = type_32.list_members() if type_32 else []
    types_32 = {member["name"]: member.get_link("baseType") for member in members_32}
    for member in members:
        if member not in seen and (type_node := member.get_link("baseType")):
            seen.add(member)
            yield from _find_resized_members(member, type_node, types_32.get(member["name"]), seen)


def _is_pointer(type_node: DebugNode) -> bool:
    return type_node["tag"] == "DW_TAG_pointer_type"


def _is_pointer_sized(type_node: DebugNode) -> bool:
    return any(base["name"] in _POINTER_SIZED or _is_pointer(base) for base in type_node.iter_bases())
