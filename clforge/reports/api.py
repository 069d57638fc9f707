"""`report` and `diff` as Python functions."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from clforge.builds.build_set import BuildSet, load_builds
from clforge.builds.loading import BuildPaths
from clforge.errors import UsageError, format_suggestion
from clforge.files import write_atomically
from clforge.model.manifest import FILE_NAME
from clforge.model.test_results import FILE_NAME as TEST_RESULTS_NAME
from clforge.reports import markdown
from clforge.reports.changes import Diff, compare_builds, describe_baseline
lazy from clforge.config.workspace import check_output_path
lazy from clforge.isa.reader import IsaReader
lazy from clforge.release.packaging import verify_builds
lazy from clforge.reports import ci
lazy from clforge.reports.full import render_full_report

Format = Literal["html", "markdown", "csv", "junit", "sarif", "github"]


class Report(Struct, frozen=True):
    text: str
    passed: bool  # the builds are ready to ship, and have no regression against the baseline
    summary: str
    folder: Path  # of the first build
    inputs: frozenset[Path]

    def write(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        if path.is_dir():
            raise UsageError(f"{path} is a directory. Name the file to write.")
        if path.resolve() in self.inputs:
            raise UsageError(f"{path} is part of the build. Write the report to another file.")
        check_output_path(path, self.inputs)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
            path.write_bytes(self.text.encode())
        else:
            write_atomically(path.resolve(), self.text.encode())


def report(
    builds: BuildPaths,
    *,
    format: Format = "html",
    baseline: BuildPaths | None = None,
    source_lines: bool = True,
    project: str | os.PathLike[str] | None = None,
    toolchain: str | None = None,
    jobs: int | None = None,
    notify: Callable[[str], None] = lambda _message: None,
) -> Report:
    """Render one report of `builds`. `notify` receives progress messages and warnings."""
    if format not in (formats := get_args(Format)):
        raise UsageError(
            f"The formats are {', '.join(formats)}, not '{format}'.{format_suggestion(format, formats)}"
        )
    if baseline and format not in ("html", "markdown"):
        raise UsageError(f"Only html and markdown show a baseline, not {format}. Use `clforge diff`.")
    build_set = verify_builds(builds, Path(project) if project else None, notify)
    old = load_builds(baseline) if baseline else None
    changes = compare_builds(old, build_set) if old else None
    build_set = replace(build_set, regressed=bool(changes and changes.regressions))
    if format == "html":
        reader = IsaReader(toolchain, jobs=jobs, notify=notify)
        text = render_full_report(build_set, old, changes, reader, notify, source_lines=source_lines)
    elif format == "markdown":
        text = markdown.render_markdown(build_set, changes, describe_baseline(old) if old else "")
    else:
        text = {
            "csv": ci.render_csv,
            "junit": ci.render_junit,
            "sarif": ci.render_sarif,
            "github": ci.render_github,
        }[format](build_set)
    sentences = (build_set.summary, *build_set.problems, *([f"{changes.summary}."] if changes else []))
    return Report(
        text=text,
        passed=build_set.passed,
        summary=" ".join(sentences),
        folder=build_set.builds[0].folder,
        inputs=_collect_input_paths(build_set) | (_collect_input_paths(old) if old else frozenset()),
    )


def diff(old: BuildPaths, new: BuildPaths) -> Diff:
    """Compare the manifests of two builds, each of which may consist of shards."""
    return compare_builds(load_builds(old), load_builds(new))


def _collect_input_paths(build_set: BuildSet) -> frozenset[Path]:
    paths = set()
    for build in build_set.builds:
        directory, project, manifest = build.folder.resolve(), build.project, build.manifest
        names = (name for cell in manifest.cells for name in cell.files)
        paths |= {directory / name for name in (FILE_NAME, *names)}
        paths |= {
            directory / TEST_RESULTS_NAME,
            *([project / manifest.config.name] if manifest.config else []),
        }
        paths |= {project / file for program in manifest.programs.values() for file in program.inputs}
    return frozenset(Path(os.path.normpath(path)) for path in paths)
