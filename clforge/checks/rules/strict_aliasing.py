"""Accesses to the same bytes through types that clang's alias analysis takes for unrelated."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import combinations, product
from math import gcd

from clforge.checks.context import CheckContext
from clforge.checks.ir.debug import DebugNode
from clforge.checks.results import RuleResult, ScopedFinding
from clforge.model.finding import Rule, Step
lazy from clforge.checks.ir.trace import MemoryAccess
lazy from clforge.checks.ir.values import Variable

RULE = Rule(
    "strict-aliasing",
    "warning",
    "The same memory is accessed through incompatible types.",
    "The optimizer assumes that such accesses do not overlap, so it may reorder them or delete a store. "
    "Character types, vectors and union members may alias anything.",
    "Use a union or as_type(), or add -fno-strict-aliasing.",
)

_SCALARS = ("short", "int", "long", "half", "_Float16", "float", "double")
_MAX_ADDRESSES = 256  # of one type in one variable


def detect(context: CheckContext) -> Iterator[RuleResult]:
    get_type = cache(context.module.debug.get_alias_type)
    groups: defaultdict[tuple[Variable, int], defaultdict[str, list[MemoryAccess]]]
    groups = defaultdict(lambda: defaultdict(list))
    for access in context.trace.accesses:
        if (tag := access.site.instruction.alias_tag) and access.site.instruction.opcode != "call":
            # No access to shared memory moves across a barrier.
            key = access.variable, 0 if access.variable.owner else access.barrier_count
            groups[key][get_type(tag)].append(access)
    for (variable, _), accesses in groups.items():
        for names in combinations([name for name in accesses if name in _SCALARS], 2):
            finding = _check_types(variable, {name: accesses[name] for name in names})
            if finding and context.is_user_code(variable.declaration):
                yield finding


def _check_types(variable: Variable, accesses: dict[str, list[MemoryAccess]]) -> ScopedFinding | None:
    """`accesses` has two types."""
    if not variable.declaration or not (type_node := variable.declaration.get_link("type")):
        return None
    declared = _list_scalar_types(type_node)
    cast_type, other_type = sorted(accesses, key=declared.__contains__)
    # Members of a struct, and parts of a shared byte buffer, are taken to be apart unless their offsets are known.
    are_apart = cast_type in declared or (not variable.owner and declared <= {"char"})
    for cast, other in product(_drop_repeats(accesses[cast_type]), _drop_repeats(accesses[other_type])):
        modulus, distance = (
            gcd(cast.pointer.modulus, other.pointer.modulus),
            other.pointer.number - cast.pointer.number,
        )
        if modulus:
            overlaps = not are_apart and (distance % modulus < cast.size or -distance % modulus < other.size)
        else:
            overlaps = -other.size < distance < cast.size
        if overlaps and (cast.writes or other.writes):
            message = (
                f"{variable.name} is {_get_verb(cast)} as {cast_type} here and {_get_verb(other)} as {other_type} "
                "elsewhere. The optimizer assumes that these accesses do not overlap."
            )
            step = Step(*other.site.location, f"{variable.name} is {_get_verb(other)} as {other_type} here")
            finding = RULE.create_finding(
                message, *cast.site.location, trace=(step, *cast.site.trace_calls())
            )
            return ScopedFinding(finding, cause=str(cast.site.location))
    return None


def _drop_repeats(accesses: list[MemoryAccess]) -> list[MemoryAccess]:
    distinct: dict[object, MemoryAccess] = {}
    for access in accesses:
        distinct.setdefault((access.pointer.number, access.pointer.modulus, access.writes), access)
    return sorted(distinct.values(), key=lambda access: not access.pointer.modulus)[:_MAX_ADDRESSES]


def _list_scalar_types(type_node: DebugNode, depth: int = 0) -> set[str]:
    """The types that a variable, or a pointer's target, consists of, without their signedness."""
    *_, base = type_node.iter_bases()
    members = base.list_members() if depth < 8 else []
    names = {base["name"].removeprefix("unsigned ")} if base["encoding"] else set()
    return names.union(*(_list_scalar_types(member, depth + 1) for member in members))


def _get_verb(access: MemoryAccess) -> str:
    return "written" if access.writes else "read"
