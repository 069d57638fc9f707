"""Shuffles, votes and lane masks that assume a wave size.

HIP's `warpSize` is a constant in the IR. Each wave size has its own analysis, in which that constant is right.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator

from msgspec import Struct

from clforge.checks.context import CheckContext
from clforge.checks.ir.builtins import LOCAL_ID
from clforge.checks.ir.code import Instruction
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import RuleResult, ScopedFinding
from clforge.model.common_rules import WAVE_SIZE
lazy from clforge.checks.ir.dataflow import iter_sources, iter_uses
lazy from clforge.checks.ir.trace import Site
lazy from clforge.checks.ir.values import get_exact

_WAVE_SIZE_QUERIES = r"llvm\.amdgcn\.wavefrontsize|_Z\d+get_(?:max_)?sub_group_size"
_HIP_BALLOTS = r"_ZL?\d+__(?:ballot|activemask|match_any)"
_HIP_VOTES = rf"{_HIP_BALLOTS}|_ZL?\d+__(?:any|all)(?:i|_sync)"
_LANE_MASK_32 = str(0xFFFFFFFF)
# The wave size that an operation divides by, by the end of its opcode and its constant operand.
_LANE_DIVISORS = {
    (opcode, str(constant)): size
    for size in (32, 64)
    for opcode, constant in (("rem", size), ("div", size), ("and", size - 1), ("shr", size.bit_length() - 1))
}
_HIP_FIX = "Use warpSize and 64-bit masks, or pass the shuffles a width of 32."

type _Problem = tuple[Instruction, int, str]  # with the wave size for which it is wrong, and the message


class _Shuffle(Struct):
    site: Site
    lane: int | None  # or the distance between lanes
    width: int | None
    is_relative: bool


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    adaptive = module.find_builtin_callers(_WAVE_SIZE_QUERIES)
    shuffles: defaultdict[IrFunction, list[_Shuffle]] = defaultdict(list)  # by kernel
    for site, arguments in context.trace.lane_operations:
        name = site.instruction.detail
        numbers = [exact.number if (exact := get_exact(value)) else None for value in arguments]
        lane, width, *_ = *numbers[1 + ("_sync" in name) :], None
        shuffle = _Shuffle(
            site, lane, width if "__shfl" in name else 0, bool(re.search("_(up|down|xor)", name))
        )
        if not (site.is_guarded and any(call.function.symbol in adaptive for call in site)):
            shuffles[list(site)[-1].function].append(shuffle)
    for kernel, kernel_shuffles in shuffles.items():
        for scoped in _check_shuffles(kernel_shuffles):
            yield from [scoped] * (not module.has_variant_for_wave(kernel, scoped.wave))
    voters = module.find_callers(symbol for symbol in module.functions if re.match(_HIP_VOTES, symbol))
    for function in module.reachable:
        if function.symbol in adaptive or not context.is_user_code(function):
            continue
        if "@llvm.amdgcn." in function.body:
            yield from _check_builtin_votes(module, function)
        if context.request.recipe.language == "hip":
            used = [
                item for items in shuffles.values() for item in items if _is_on_stack(function, item.site)
            ]
            yield from _check_hip_function(module, function, used, voters)


def _is_on_stack(function: IrFunction, site: Site) -> bool:
    return any(call.function is function for call in site)


def _check_builtin_votes(module: IrModule, function: IrFunction) -> Iterator[RuleResult]:
    for bits, wave in ((64, 32), (32, 64)):
        for location in function.find_locations(rf"@llvm\.amdgcn\.(?:ballot|[if]cmp)\.i{bits}"):
            message = f"This vote has {bits} bits, but a wave has {wave} lanes here."
            yield ScopedFinding(
                WAVE_SIZE.create_finding(message, *location, trace=module.trace_calls(function)), wave
            )


def _check_shuffles(shuffles: list[_Shuffle]) -> Iterator[ScopedFinding]:
    """The shuffles of one kernel."""
    for shuffle in shuffles:
        if shuffle.lane is not None and 32 <= shuffle.lane < 64:
            # HIP takes an absolute lane modulo the width, so 63 is the last lane of any wave.
            is_certain = not shuffle.site.is_guarded and (shuffle.is_relative or shuffle.width == 0)
            yield _report_shuffle(shuffle, 32, "This uses a lane above 31", is_certain=is_certain)
        elif shuffle.width == 64:
            yield _report_shuffle(shuffle, 32, "This shuffle has a width of 64", is_certain=False)
    by_distance = {item.lane: item for item in reversed(shuffles) if item.is_relative and item.width != 32}
    if by_distance.keys() == {1, 2, 4, 8, 16} and by_distance[16].width in (None, 0, 64):
        yield _report_shuffle(by_distance[16], 64, "These shuffles combine only 32 lanes", is_certain=False)


def _report_shuffle(shuffle: _Shuffle, wave: int, problem: str, *, is_certain: bool) -> ScopedFinding:
    site = shuffle.site
    finding = WAVE_SIZE.create_finding(
        f"{problem}, but a wave has {wave} lanes here.",
        *site.location,
        severity="error" if is_certain else "warning",
        fix=None if shuffle.width == 0 else _HIP_FIX,
        trace=site.trace_calls(),
    )
    return ScopedFinding(finding, wave, cause=str(site.location))


def _check_hip_function(
    module: IrModule, function: IrFunction, shuffles: list[_Shuffle], voters: Container[str]
) -> Iterator[RuleResult]:
    if not shuffles and function.symbol not in voters:
        return
    is_split = function.symbol not in voters and all(0 < (shuffle.width or 64) <= 32 for shuffle in shuffles)
    problems = [
        problem for problem in _check_lane_indices(module, function) if problem[1] == 32 or not is_split
    ]
    for call in function.code:
        if re.match(_HIP_BALLOTS, call.detail):
            problems += _check_ballot(module, function, call)
        if re.match(r"_ZL?\d+__\w+_sync", call.detail) and call.operands[:1] == [_LANE_MASK_32]:
            problems.append((call, 64, "This mask has 32 lanes"))
    for instruction, wave, problem in problems:
        if not module.has_variant_for_wave(function, wave):
            message, location = (
                f"{problem}, but a wave has {wave} lanes here.",
                function.get_location(instruction),
            )
            finding = WAVE_SIZE.create_finding(
                message, *location, fix=_HIP_FIX, trace=module.trace_calls(function)
            )
            yield ScopedFinding(finding, wave)


def _check_ballot(module: IrModule, function: IrFunction, ballot: Instruction) -> Iterator[_Problem]:
    uses = iter_uses(module, function, ballot.result, lambda user: user.opcode in ("and", "or", "xor"))
    users = [user for _, user, _ in uses]
    if any(user.opcode.endswith("shr") for user in users):
        return  # it reads the upper half too
    direct_uses = iter_uses(module, function, ballot.result, lambda _: False)
    masks = [(owner, operand) for owner, user, _ in direct_uses for operand in user.operands]
    if any(user.opcode == "trunc" for user in users):
        yield ballot, 64, "This ballot is truncated to 32 bits"
    elif any(mask == _LANE_MASK_32 or _is_32_bit_shift(owner, mask) for owner, mask in masks):
        yield ballot, 64, "This ballot is combined with a mask of 32 lanes"
    elif any(user.opcode == "icmp" and "-1" in user.operands for user in users):
        yield ballot, 32, "This ballot is compared with a mask of 64 lanes"


def _is_32_bit_shift(function: IrFunction, mask: str) -> bool:
    """Whether a mask is computed as in `(1u << lane) - 1`."""
    sources = iter_sources(function, mask, lambda source: source.opcode in ("add", "sub", "xor"))
    return any(
        isinstance(source, Instruction) and (source.opcode, source.type) == ("shl", "i32")
        for source in sources
    )


def _check_lane_indices(module: IrModule, function: IrFunction) -> Iterator[_Problem]:
    """A thread index that is split into a wave and a lane by a constant, as in `lane = threadIdx.x % 32`."""
    code, id_readers = function.code, module.find_builtin_callers(LOCAL_ID)
    for operation in code:
        if not (size := _LANE_DIVISORS.get((operation.opcode[-3:], "".join(operation.operands[1:])))):
            continue
        sources = iter_sources(function, operation.operands[0], lambda source: source.opcode == "add")
        if any(isinstance(source, Instruction) and source.detail in id_readers for source in sources) and any(
            user.opcode == "icmp" or re.search(r"(?i)lane|warp|wave|wid\b", user.operands[-1])
            for user in code.users.get(operation.result, ())
        ):
            yield operation, 96 - size, f"This divides the threads into waves of {size}"
