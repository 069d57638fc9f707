"""`analyze_isa`: the kernels of builds, binaries or sources, with their register pressure and spills."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Unpack, get_args

from clforge.audit.discovery import may_be_binary
from clforge.cache.store import Cache
from clforge.config.arguments import PathLike, normalize_flags
from clforge.config.project import Flags
from clforge.config.workspace import expand_home, load_workspace
from clforge.engine.progress import Progress
from clforge.errors import ClforgeError, UsageError, format_suggestion
from clforge.isa.reader import IsaReader
from clforge.model.manifest import FILE_NAME, Build, load_build
from clforge.process import create_temporary_directory
from clforge.source.language import SOURCE_SUFFIXES
from clforge.text import format_list
from clforge.tuning.collector import KernelCollector, SourceLines, select_cells
from clforge.tuning.results import IsaReport, SortKey, sort_kernels
lazy from clforge.api import build
lazy from clforge.tuning.preview import build_preview
lazy from clforge.tuning.watch import list_watched_paths, repeat_on_change

# These flags select among binaries that exist already. Any other flag needs a compile.
_SELECTION_FLAGS = (
    "config",
    "no_config",
    "programs",
    "only",
    "targets",
    "bits",
    "toolchains",
    "jobs",
    "out",
    "cache",
    "download",
)


def analyze_isa(
    *paths: PathLike | Build,
    kernel: str | None = None,
    sort: SortKey = "worst",
    reverse: bool = False,
    source_lines: SourceLines = True,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> IsaReport:
    """Analyze builds, code objects or sources; by default, the project's last build.

    Sources are compiled into a temporary directory; with `kernel`, only that kernel is, as a preview.
    With `source_lines="first"`, only the first kernel of the result gets source lines.
    """
    return _Request(paths, kernel, sort, reverse, source_lines, progress or Progress(), flags).run()


def watch_isa(
    *paths: PathLike,
    kernel: str | None = None,
    sort: SortKey = "worst",
    reverse: bool = False,
    source_lines: SourceLines = True,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Iterator[IsaReport | ClforgeError]:
    """Yield the result of `analyze_isa` after each change of an input. The project is compiled, not read."""
    request = _Request(paths, kernel, sort, reverse, source_lines, progress or Progress(), flags)
    request.replace_last_build()
    return repeat_on_change(request.run, lambda _: request.watched_paths)


class _Request:
    def __init__(
        self,
        paths: Sequence[PathLike | Build],
        kernel_name: str | None,
        sort: SortKey,
        is_reversed: bool,
        source_lines: SourceLines,
        progress: Progress,
        flags: Flags,
    ) -> None:
        if sort not in get_args(SortKey):
            raise UsageError(f"--sort takes {', '.join(get_args(SortKey))}, not '{sort}'.")
        self._paths = [path if isinstance(path, Build) else expand_home(path) for path in paths]
        self._kernel_name, self._sort, self._is_reversed = kernel_name, sort, is_reversed
        self._source_lines, self._progress, self._flags = (
            source_lines,
            progress,
            normalize_flags(flags, Flags),
        )
        self._sources = [path for path in self._paths if isinstance(path, Path) and _is_source(path)]
        compile_flags = [name for name in self._flags if name not in _SELECTION_FLAGS]
        self._compiles = bool(self._sources or compile_flags)
        self.watched_paths: set[Path] = set()
        if self._compiles and len(self._sources) < len(self._paths):
            cause = f"The source {self._sources[0]}" if self._sources else f"The setting '{compile_flags[0]}'"
            raise UsageError(f"{cause} needs a compile, so it cannot be combined with builds or binaries.")

    def replace_last_build(self) -> None:
        """Compile the project wherever the request would read its last build."""
        if not self._compiles and all(
            isinstance(path, Path) and path.resolve() == self._get_output_directory().resolve()
            for path in self._paths
        ):
            self._compiles = True

    def run(self) -> IsaReport:
        with create_temporary_directory() as directory:
            build_cache = Cache(None if self._flags.get("cache", True) else Path(directory, "cache"))
            reader = IsaReader(
                jobs=self._flags.get("jobs"), notify=self._progress.notify, build_cache=build_cache
            )
            collector = KernelCollector(reader, self._kernel_name, source_lines=self._source_lines)
            if self._compiles:
                is_preview = self._collect_sources(reader, collector, Path(directory))
            else:
                is_preview = False
                self._collect_binaries(reader, collector)
            kernels = sort_kernels(collector.kernels, self._sort, reverse=self._is_reversed)
            if kernels and self._source_lines == "first":
                kernels = (collector.add_source_lines(kernels[0]), *kernels[1:])
        if self._kernel_name and not collector.has_match and (names := sorted(collector.available_names)):
            hint = format_suggestion(self._kernel_name, names) or f" The kernels are {format_list(names)}."
            message = f"There is no kernel '{self._kernel_name}'.{hint}"
            if not collector.skipped:
                raise UsageError(message)
            self._progress.notify(message)  # a binary that was skipped can have it
        elif not (kernels or collector.skipped):
            raise UsageError("There is no kernel to analyze.")
        return IsaReport(kernels, tuple(collector.skipped), is_preview)

    def _collect_sources(self, reader: IsaReader, collector: KernelCollector, directory: Path) -> bool:
        """Returns whether the result is a preview."""
        flags: Flags = {**self._flags, "out": directory, "keep": ()}
        planned = (
            build(*self._sources, dry_run=True, progress=self._progress, **flags)
            if self._kernel_name
            else None
        )
        is_preview = bool(planned and all(cell.backend == "clang" for cell in planned.manifest.cells))
        if planned and self._kernel_name and is_preview:
            result = build_preview(planned, self._kernel_name, directory, flags.get("jobs"))
        else:
            result = build(*self._sources, check=False, progress=self._progress, **flags)
        self.watched_paths = list_watched_paths(result)
        for toolchain in result.manifest.toolchains.values():
            reader.add_toolchain(toolchain)
        collector.add_cells(result, result.manifest.cells, is_temporary=True)
        return is_preview

    def _collect_binaries(self, reader: IsaReader, collector: KernelCollector) -> None:
        catalog = load_workspace(self._flags.get("config")).catalog
        for name in self._flags.get("toolchains", ()):
            reader.add_toolchain(str(name))
        if not self._paths and not (self._get_output_directory() / FILE_NAME).exists():
            raise UsageError(
                f"{self._get_output_directory()} has no build. Run `clforge build`, or name a source or a binary."
            )
        for path in self._paths or [self._get_output_directory()]:
            if isinstance(path, Path):
                self.watched_paths.add(path / FILE_NAME if path.is_dir() else path)
                if not _is_build(path):
                    collector.add_file(path, catalog, self._flags.get("targets"))
                    continue
            loaded = path if isinstance(path, Build) else load_build(path)
            cells = select_cells(loaded, catalog, self._flags)
            if file := next(filter(None, (reader.find_changed_source(loaded, cell) for cell in cells)), None):
                self._progress.notify(f"{file} has changed since this build; `clforge build` updates it.")
            collector.add_cells(loaded, cells)

    def _get_output_directory(self) -> Path:
        out = self._flags.get("out")
        return expand_home(out) if out else load_workspace(self._flags.get("config")).out


def _is_build(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".json"


def _is_source(path: Path) -> bool:
    if not path.exists() and not path.suffix:
        raise UsageError(f"{path} does not exist.")
    if _is_build(path) or may_be_binary(path):
        return False
    if path.suffix.lower() in SOURCE_SUFFIXES or not path.is_file():
        return True
    with path.open("rb") as file:
        return b"\0" not in file.read(512)
