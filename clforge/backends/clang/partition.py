"""Partitions targets by their preprocessed source, with as few preprocessor runs as possible.

The macros that differ between targets are poisoned, so clang reports every use, also through token pasting.
A run without such a report is valid for every target.
"""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import cache
from itertools import filterfalse
from pathlib import Path

from msgspec import Struct

from clforge.backends.context import BuildContext
from clforge.files import hash_bytes
from clforge.llvm import snapshot
from clforge.llvm.command import Commands
from clforge.llvm.headers import is_managed
from clforge.llvm.preprocess import get_dependency_arguments, parse_dependency_file
from clforge.model.inputs import Inputs
from clforge.model.target import get_processor
from clforge.process import Run
from clforge.resources import TEMPLATES
from clforge.source.language import HIP, OPENCL
from clforge.source.options import parse_options
lazy from clforge.backends.clang.header_groups import group_by_headers
lazy from clforge.llvm.declarations import prune_declarations

# Their values depend on more than the content of the files that were read.
_VOLATILE = ("__DATE__", "__TIME__", "__TIMESTAMP__", "__has_include", "__has_include_next", "__has_embed")
_PER_TARGET = (
    "__has_builtin",
    "__has_constexpr_builtin",
    "__amdgcn_feature_xnack__",
    "__amdgcn_feature_sramecc__",
)
_BY_DIALECT, _BY_RUNTIME_MACROS, _BY_TARGET = range(3)
_STANDARD_REPRESENTATIVES = ("gfx900", "gfx803")
_SYSTEM_LIBRARY = re.compile(
    r"(?i).*/(usr/(lib/gcc/.*/)?include|include/c\+\+|MSVC/[\d.]+/include|Windows Kits)/"
)
_SEARCH_FLAGS = ("-I", "-iquote", "-isystem")
_HEADER_NAME = re.compile(
    rb"""(?:__has_(?:include|embed)\w*\s*\(|define\s+\w+|-D\w+=)\s*["<]([^"<>\n\0]+)[">]"""
)
_ASSEMBLER_INPUT = re.compile(r'\.(?:incbin|include)\s*\\"([^"\\]+)')
_OPTION_INPUT = re.compile(r"(?m)([^=,@\n]+\.(?:bc|cfg|a|lds?|profdata))$")
_SEARCH_DIRECTORY = re.compile(r'(?m)^(?: |ignoring (?:nonexistent|duplicate) directory ")(.+?)"?$')


class PreprocessedSource(Struct):
    targets: list[str]
    scopes: list[str]  # every target in one of these scopes has this source
    representative: str  # the target that the front end runs for
    is_volatile: bool
    inputs: Inputs = Inputs({})
    snapshot: Path | None = None  # None if the preprocessor failed
    digest: str = ""  # of the snapshot, including its line numbers
    is_pruned: bool = False  # the snapshot lacks the unreachable declarations of system headers
    has_warnings: bool = False

    def read_text(self) -> str:
        return self.snapshot.read_text("latin-1") if self.snapshot else ""


def get_scopes(commands: Commands, target: str) -> tuple[str, str, str]:
    """The names of three nested sets of targets that contain `target`, the largest first."""
    processor = get_processor(target)
    dialect = processor if processor in commands.toolchain.details["other_dialects"].split() else ""
    dialect = dialect if commands.language is OPENCL else ""
    return f"dialect {dialect}", f"macros {dialect} {commands.get_runtime_macros(target)}", f"target {target}"


def partition_targets(
    context: BuildContext, commands: Commands, targets: Sequence[str], *, may_prune: bool = True
) -> list[PreprocessedSource]:
    sources: dict[str, PreprocessedSource] = {}
    partitioner = _Partitioner(
        context, commands, may_prune and commands.language is HIP and commands.options.shareable
    )
    for key, source in (
        partitioner.iter_header_groups(targets)
        if commands.language is HIP
        else partitioner.iter_sources(targets, _BY_DIALECT, is_volatile=False)
    ):
        if (equal := sources.setdefault(key, source)) is not source:
            equal.targets += source.targets
            equal.scopes += source.scopes
    return list(sources.values())


class _Partitioner:
    def __init__(self, context: BuildContext, commands: Commands, should_prune: bool) -> None:
        self._context, self._commands, self._should_prune = context, commands, should_prune
        self._inputs: dict[object, Inputs] = {}
        self._read_file = cache(
            lambda file: path.read_bytes() if (path := context.project.directory / file).is_file() else b""
        )
        per_target = (*commands.toolchain.details["target_macros"].split(), *_PER_TARGET)
        runtime_macros = {name for gpu in commands.gpus for name in commands.get_runtime_macros(gpu)}
        self._varying_macros = ((*sorted(runtime_macros), *per_target), per_target, ())  # by level

    def iter_sources(
        self, targets: Sequence[str], level: int, *, is_volatile: bool
    ) -> Iterator[tuple[str, PreprocessedSource]]:
        """Each source with a key that is equal for sources that can be merged."""
        sources: dict[str, PreprocessedSource] = {}
        for target in targets:
            scope = get_scopes(self._commands, target)[level]
            if scope not in sources:
                sources[scope] = PreprocessedSource(
                    [], [scope], self._choose_representative(target, level), is_volatile
                )
            sources[scope].targets.append(target)
        poisoned = self._varying_macros[level] + (() if is_volatile else _VOLATILE)
        runs = [(source, *self._start(source, poisoned)) for source in sources.values()]
        for source, run, output in runs:
            if not self._uses_macro(run.result(), poisoned):
                key, has_pasting = self._read_output(source, run.result(), output)
                if level < _BY_TARGET and has_pasting:
                    yield from self.iter_sources(source.targets, _BY_TARGET, is_volatile=is_volatile)
                else:
                    yield key, source
            elif not is_volatile and (
                level == _BY_TARGET or self._uses_macro(self._start(source, _VOLATILE)[0].result(), _VOLATILE)
            ):
                yield from self.iter_sources(source.targets, level, is_volatile=True)
            else:
                yield from self.iter_sources(source.targets, level + 1, is_volatile=is_volatile)

    def iter_header_groups(self, targets: Sequence[str]) -> Iterator[tuple[str, PreprocessedSource]]:
        """HIP's headers themselves test target macros, builtins and `__has_include`, so those are not poisoned."""
        commands = self._commands
        groups = group_by_headers(self._context, commands, targets) if len(targets) > 1 else None
        sources: dict[str, PreprocessedSource] = {}
        for target in targets:
            source = PreprocessedSource([], [], target, is_volatile=False)
            source = sources.setdefault(groups.keys[target] if groups else "", source)
            source.targets.append(target)
            source.scopes.append(get_scopes(commands, target)[_BY_TARGET])
        volatile = _VOLATILE if commands.headers.is_device_only else _VOLATILE[:3]
        poisoned = (*(groups.varying_macros if groups else ()), *volatile)
        for source, run, output in [(source, *self._start(source, poisoned)) for source in sources.values()]:
            if not self._uses_macro(run.result(), poisoned):
                key, has_pasting = self._read_output(source, run.result(), output)
                text = self._read_user_text(source)
                source.is_volatile = b"__has_include" in text or b"__has_embed" in text
                if not (has_pasting or (b"_builtin" in text and b"__has_" in text and b"amdgcn" in text)):
                    yield key, source
                    continue
            is_volatile = not commands.headers.is_device_only
            yield from self.iter_sources(source.targets, _BY_TARGET, is_volatile=is_volatile)

    def _read_user_text(self, source: PreprocessedSource) -> bytes:
        """The arguments and the files, without HIP's headers and the other system headers that ignore the GPU."""
        texts = [os.fsencode(" ".join(self._commands.source_arguments))]
        for file in source.inputs.hashes:
            if not file.startswith(self._commands.headers.directories):
                text = self._read_file(file)
                texts += [text] * (b"amdgcn" in text or not _SYSTEM_LIBRARY.match(file))
        return b" ".join(texts)

    def _choose_representative(self, target: str, level: int) -> str:
        """The same for every target of a scope, so that builds for different targets share cache entries."""
        commands = self._commands
        if commands.recipe.wave == 32 or commands.recipe.code_object_version < 4:
            return target
        scope = get_scopes(commands, target)[level]
        available = (name for name in _STANDARD_REPRESENTATIVES if name in commands.toolchain.targets)
        return next((name for name in available if get_scopes(commands, name)[level] == scope), target)

    def _start(self, source: PreprocessedSource, poisoned: Sequence[str]) -> tuple[Future[Run], Path]:
        output = self._context.get_temporary_path("source.cl")
        poison = output.with_suffix(".h")
        poison.write_text(f"#pragma GCC system_header\n#pragma GCC poison {' '.join(poisoned)}\n")
        command = (
            *self._commands.get_compiler_command(source.representative, libraries=False),
            *("-imacros", str(poison), *self._commands.get_input_arguments(source.representative)),
            *("-E", "-dD", "-o", str(output), *get_dependency_arguments(output.with_suffix(".d"))),
            *("-Xclang", "-v"),  # lists the search directories, including the system's
            *("-Wno-error", "-Qunused-arguments", "-ferror-limit=0"),
            *("-fno-caret-diagnostics", "-fno-crash-diagnostics"),
        )
        return self._context.submit(lambda: self._context.run_tool(command)), output

    def _uses_macro(self, run: Run, poisoned: Sequence[str]) -> bool:
        """Poisoning does not apply to macros from the command line, so those are searched as text."""
        is_in_arguments = any(
            name in argument for argument in self._commands.source_arguments for name in poisoned
        )
        return is_in_arguments or (bool(poisoned) and "attempt to use a poisoned identifier" in run.stderr)

    def _read_output(self, source: PreprocessedSource, run: Run, output: Path) -> tuple[str, bool]:
        """Complete `source`. Returns its merge key, and whether a pragma pastes tokens."""
        commands, tracker = self._commands, self._context.tracker
        dialect = get_scopes(commands, source.representative)[_BY_DIALECT]
        search_list, _, log = run.stderr.rpartition("End of search list.")
        if not (run.succeeded and output.exists()):
            source.inputs = tracker.record_inputs(commands.recipe.sources)
            return f"{dialect} {log.strip() or source.representative}", False
        # The temporary path differs in every run. Line markers escape backslashes.
        poison = str(output.with_suffix(".h")).replace("\\", "\\\\")
        text = snapshot.strip_macros(output.read_text("latin-1").replace(poison, "poison"))
        files = [
            file
            for file in parse_dependency_file(output.with_suffix(".d"))
            if Path(file).parent != output.parent
        ]
        search_path = _SEARCH_DIRECTORY.findall(search_list)
        may_probe = source.is_volatile or commands.headers.is_installation
        # Most targets read the same files, which are hundreds with HIP's full headers.
        key = (
            *files,
            *search_path,
            may_probe,
            *_ASSEMBLER_INPUT.findall(text),
            *snapshot.list_backslash_files(text),
        )
        if key not in self._inputs:
            self._inputs[key] = self._record_inputs(files, search_path, text, may_probe)
        source.inputs = self._inputs[key]
        if self._should_prune:
            text, source.is_pruned = prune_declarations(text), True
        source.has_warnings = "warning: " in log
        output.write_text(text, "latin-1")
        source.snapshot, source.digest = output, hash_bytes(text.encode("latin-1"))
        has_pasting = snapshot.has_pasting_in_pragma(text)
        scope = source.scopes[0] if has_pasting or snapshot.has_redefined_pragma_macro(text) else dialect
        return f"{scope} {source.is_volatile} {source.inputs} {source.digest} {log}", has_pasting

    def _record_inputs(
        self, files: list[str], search_path: list[str], text: str, is_volatile: bool
    ) -> Inputs:
        """The files of the toolchain and of clforge are left out: the cache keys cover them."""
        commands, root = self._commands, self._context.project.directory
        if os.sep == "/":  # a dependency file has slashes in place of the backslashes in a name
            exact = {
                name.replace("\\", "/").removeprefix("./"): name
                for name in snapshot.list_backslash_files(text)
            }
            files = [
                *(file for file in files if file not in exact or (root / file).is_file()),
                *exact.values(),
            ]
        builtin_roots = Path(commands.toolchain.details["headers"]), TEMPLATES

        def is_builtin(path: str) -> bool:
            return is_managed(path) or any(map(Path(path).is_relative_to, builtin_roots))

        builtin_directories = list(filter(is_builtin, search_path))
        names = [
            Path(file).relative_to(directory).as_posix()
            for file in filter(is_builtin, files)
            for directory in builtin_directories
            if Path(file).is_relative_to(directory)
        ]
        parents = {parent for file in files for parent in Path(file).parents}
        while search_path and not is_volatile and Path(search_path[-1]) not in parents:
            search_path.pop()  # it is searched after every header was found
        files = list(filterfalse(is_builtin, files))
        if is_volatile:  # the dependency file omits a name that __has_include did not find
            texts = [os.fsencode(" ".join(commands.source_arguments))]
            texts += map(self._read_file, files)
            names += (os.fsdecode(name) for text in texts for name in _HEADER_NAME.findall(text))
        # The assembler and the linker read files that no dependency file lists.
        other_names = _ASSEMBLER_INPUT.findall(text) if ".inc" in text else []
        other_names += _OPTION_INPUT.findall("\n".join(commands.options.compiler))
        paths = (
            Path(directory, name).as_posix() for name in other_names for directory in (".", *search_path)
        )
        files += (path for path in paths if (root / path).is_file())
        names += other_names
        options = parse_options(commands.recipe.options)
        search_path += (
            *commands.recipe.include,
            *(path for flag in _SEARCH_FLAGS for path in options.get_paths(flag)),
        )
        return self._context.tracker.record_inputs(files, filterfalse(is_builtin, search_path), names)
