"""Groups the targets that HIP's headers cannot tell apart, so that each group is preprocessed once."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import msgspec
from msgspec import Struct

from clforge.backends.context import BuildContext
from clforge.files import hash_bytes, write_atomically
from clforge.llvm.command import Commands
from clforge.resources import get_data_directory

type _Macros = dict[str, str]

# The C library's math.h tests these.
_LIBRARY_MACROS = {"__FP_FAST_FMA", "__FP_FAST_FMAF", "FP_FAST_FMA", "FP_FAST_FMAF"}


class HeaderGroups(Struct, frozen=True):
    keys: dict[str, str]  # by target; equal if every macro and builtin that the headers name is
    varying_macros: tuple[str, ...]  # the others that differ between targets


def group_by_headers(context: BuildContext, commands: Commands, targets: Sequence[str]) -> HeaderGroups:
    is_device_only = commands.headers.is_device_only
    clang_headers = () if is_device_only else (commands.toolchain.details["headers"],)
    names, builtins = _scan_headers(commands.headers.directories, clang_headers)
    names = names if is_device_only else names | _LIBRARY_MACROS
    probed = _load_macros(context, commands, targets, builtins)
    macros = {target: probed[target] | commands.get_runtime_macros(target) for target in targets}
    varying = sorted(
        name
        for name in {name for values in macros.values() for name in values}
        if len({values.get(name) for values in macros.values()}) > 1
    )
    named = [name for name in varying if name.removeprefix("has") in names]
    return HeaderGroups(
        {target: repr([macros[target].get(name) for name in named]) for target in targets},
        tuple(name for name in varying if name not in named),
    )


@cache
def _scan_headers(
    directories: tuple[str, ...], clang_directories: tuple[str, ...]
) -> tuple[set[str], list[str]]:
    """The reserved names in the headers, and the target's builtins whose presence they test."""
    paths = [
        *(path for directory in directories for path in Path(directory).rglob("*.h")),
        *(
            path
            for directory in clang_directories
            for path in Path(directory).glob("__clang_[ch][ui][dp]*.h")
        ),
    ]
    text = "".join(path.read_text("latin-1") for path in paths)
    builtins = re.findall(r"__has_builtin\s*\(\s*(__builtin_amdgcn_\w+)", text)
    return set(re.findall(r"__\w+", text)), sorted(set(builtins))


def _load_macros(
    context: BuildContext, commands: Commands, targets: Sequence[str], builtins: Sequence[str]
) -> dict[str, _Macros]:
    """Each target's predefined macros, and a macro for each of `builtins` that it has. Probed once per toolchain."""
    machine_flags = [flag for flag in commands.flags if flag.startswith("-m") and flag != "-mllvm"]
    key = hash_bytes(msgspec.json.encode([commands.toolchain.fingerprint, machine_flags, builtins]))
    path = get_data_directory() / "probes" / f"hip-{key[:32]}.json"
    with context.get_lock(path):
        known: dict[str, _Macros] = {}
        with suppress(OSError, msgspec.DecodeError):
            known = msgspec.json.decode(path.read_bytes(), type=dict[str, _Macros])
        if not (unknown := [target for target in targets if target not in known]):
            return known
        source = context.get_temporary_path("probe.hip")
        source.write_text(
            "".join(f"#if __has_builtin({name})\n#define has{name}\n#endif\n" for name in builtins)
        )

        def probe_target(target: str) -> _Macros:
            clang = commands.toolchain.path, *commands.language.get_target_arguments(target), *machine_flags
            run = context.run_tool((*clang, "-nogpuinc", "-nogpulib", "-E", "-dM", source))
            return dict(re.findall(r"#define (\w+)(.*)", run.stdout)) if run.succeeded else {}

        futures = {target: context.submit(partial(probe_target, target)) for target in unknown}
        probed = {target: future.result() for target, future in futures.items()}
        with suppress(OSError):  # a read-only home only makes the next build slower
            write_atomically(path, msgspec.json.encode(known | {t: m for t, m in probed.items() if m}))
        # A target whose probe failed forms its own group.
        return known | {target: macros or {"__HIP__": target} for target, macros in probed.items()}
