"""Equivalent targets: processors whose binaries differ only in the processor's name and number."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import msgspec
import tomli
from msgspec import Struct

from clforge.model.cell import Toolchain
from clforge.model.target import get_processor
from clforge.resources import TARGETS
from clforge.source.language import TRIPLE

TABLE_FILE = TARGETS / "equivalence.toml"
_ISA_VERSION = "@__oclc_ISA_version"
_MACH_OFFSET = 48  # the low byte of e_flags
# Assembler directives and symbols can read the processor's number, and unoptimized code keeps it as data.
_ASSEMBLER_DIRECTIVE = re.compile(r'asm [a-z ]*"[^"]*\.[A-Za-z_]')
_OPERATORS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
type _Comparison = tuple[Callable[[int, int], bool], int]


class _Group(Struct):
    targets: list[str]
    releases: list[str] | None = None  # None for all
    unless: list[str] = []


class _Table(Struct):
    releases: list[str]
    groups: list[_Group]


@cache
def _load_groups(release: str) -> list[_Group]:
    table = msgspec.convert(tomli.loads(TABLE_FILE.read_text(encoding="utf-8")), _Table)
    return [group for group in table.groups if release in (group.releases or table.releases)]


def parse_release(banner: str) -> str:
    """The table's name for the compiler that prints `banner`; empty for an unknown fork or a snapshot."""
    pattern = r"AMD clang version .*\b(roc-\d+\.\d+)\.|(?:Debian |Ubuntu |Homebrew )?clang version (\d+\.\d+)\.\d+\b"
    match = re.match(pattern, banner)
    return match[1] or match[2] if match else ""


def verify_release(
    release: str, targets: Sequence[str], compile_targets: Callable[[list[str]], Iterable[bytes]]
) -> bool:
    """Whether `release` has a table, and the compiler's output for a probe kernel agrees with all of it."""
    groups = [[name for name in group.targets if name in targets] for group in _load_groups(release)]
    pairs = [(group[0], name) for group in groups for name in group[1:]]
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    binaries = dict(zip(names, compile_targets(names), strict=True))
    return bool(pairs) and all(
        binaries[name]
        and retarget_binary(binaries[first], first, name, binaries[name][_MACH_OFFSET]) == binaries[name]
        for first, name in pairs
    )


def group_candidate_targets(toolchain: Toolchain, targets: Iterable[str]) -> list[list[str]]:
    """The groups of equivalent targets for a source that does not depend on the processor."""
    return _group_targets(toolchain, targets, "", ())


def group_equivalent_targets(
    toolchain: Toolchain, targets: Iterable[str], ir: str, *, target_specific: bool
) -> list[list[str]]:
    """The groups of targets that can share one compile. `ir` has the device libraries linked in."""
    comparisons = _find_version_comparisons(ir)
    if comparisons is None or " optnone " in ir or _ASSEMBLER_DIRECTIVE.search(ir):
        return [[target] for target in targets]
    code = ir.partition("\nattributes #")[0]  # the attributes list every feature of the processor
    return _group_targets(toolchain, targets, None if target_specific else code, tuple(comparisons))


def retarget_binary(binary: bytes, source: str, target: str, mach: int) -> bytes | None:
    """The binary of `source` as one of `target`. None if a kernel's data contains the target's name too."""
    environment = "unknown" if f"{TRIPLE}-unknown-{source}".encode() in binary else ""  # from LLVM 23 on
    old, new = (f"{TRIPLE}-{environment}-{target_id}".encode() for target_id in (source, target))
    if (
        len(old) != len(new)
        or len(re.findall(f"{TRIPLE}-(?:unknown)?-{re.escape(source)}".encode(), binary)) != 1
    ):
        return None
    renamed = binary.replace(old, new)
    return renamed[:_MACH_OFFSET] + bytes([mach]) + renamed[_MACH_OFFSET + 1 :]


def _group_targets(
    toolchain: Toolchain, targets: Iterable[str], code: str | None, comparisons: tuple[_Comparison, ...]
) -> list[list[str]]:
    """Without `code`, no conditional group applies."""
    representatives = {
        name: group.targets[0]
        for group in _load_groups(toolchain.details.get("equivalence", ""))
        if not group.unless or (code is not None and not any(token in code for token in group.unless))
        for name in group.targets
    }
    groups: dict[object, list[str]] = {}
    for target in targets:
        name, _, features = target.partition(":")
        results = (compare(_get_isa_version(name), value) for compare, value in comparisons)
        key = representatives.get(name, name), features, () if name.endswith("generic") else tuple(results)
        groups.setdefault(key, []).append(target)
    return list(groups.values())


def _get_isa_version(target: str) -> int:
    digits = get_processor(target).removeprefix("gfx")
    return int(digits[:-2]) * 1000 + int(digits[-2], 16) * 100 + int(digits[-1], 16)


def _find_version_comparisons(ir: str) -> set[_Comparison] | None:
    """Every comparison of the processor's number with a constant; None if it has any other use."""
    comparisons: set[_Comparison] = set()
    for function in re.split(r"\n(?=define )", ir):
        if _ISA_VERSION not in function:
            continue
        values = []
        for line in function.split("\n"):
            if load := re.match(rf"  (%[\w.]+) = load i32, [^@]*{_ISA_VERSION},", line):
                values.append(load[1])
            elif _ISA_VERSION in line and not line.startswith((f"{_ISA_VERSION} = ", "uselistorder")):
                return None
        for value in values:
            uses = rf"^  (?!uselistorder|{value} =).*{value}(?![\w.]).*(?:\n    .*)*"
            for use in re.findall(uses, function, re.MULTILINE):
                if frozen := re.match(r"  (%[\w.]+) = freeze ", use):
                    values.append(frozen[1])
                elif icmp := re.match(rf"  \S+ = icmp (?:samesign )?[su]?(\w\w) i32 {value}, (\d+)", use):
                    comparisons.add((_OPERATORS[icmp[1]], int(icmp[2])))
                elif use.startswith(f"  switch i32 {value},"):
                    comparisons |= {(operator.eq, int(case)) for case in re.findall(r"\n    i32 (\d+)", use)}
                else:
                    return None
    return comparisons
