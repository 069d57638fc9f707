from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from clforge.cli.flags import Json, split_comma_lists
from clforge.cli.terminal import format_path, print_json, print_line, print_table
from clforge.errors import UsageError
from clforge.model.cell import format_matrix_labels
from clforge.model.target import RUNTIMES
from clforge.resources import TEMPLATES
lazy from clforge.builds.coverage import PlatformCoverage
lazy from clforge.release.packaging import Release, ReleaseRefused, package

_MAX_MESSAGES = 20


def _print_cmake_directory(is_requested: bool) -> None:
    if is_requested:
        print((TEMPLATES / "cmake").as_posix())
        raise Exit


def command(
    builds: Annotated[
        list[Path],
        Argument(metavar="BUILD...", help="Directories that `build` wrote, or a directory of them."),
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The archive: a .zip or .tar.gz file.")],
    targets: Annotated[
        list[str] | None, Option("--targets", "-t", metavar="LIST", help="GPUs to cover. Default: as built.")
    ] = None,
    runtime: Annotated[
        list[str] | None, Option(metavar="LIST", help="Drivers to cover. Default: as built.")
    ] = None,
    bits: Annotated[
        list[str] | None, Option(metavar="LIST", help="Widths to cover. Default: as built.")
    ] = None,
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="Accept gaps, and record them in the index.")
    ] = False,
    allow_missing_sources: Annotated[
        bool,
        Option(
            "--allow-missing-sources", help="Accept builds whose sources are not found, and may be stale."
        ),
    ] = False,
    source_fallback: Annotated[
        bool | None, Option(help="Ship the source, for devices that no binary fits. Default: as built.")
    ] = None,
    embed: Annotated[bool | None, Option(help="Put the binaries into the C header too.")] = None,
    bundle: Annotated[bool | None, Option(help="Add a clang offload bundle for each variant.")] = None,
    extra_file: Annotated[
        list[str] | None, Option(metavar="FILE", help="Add a file, such as a license. May be repeated.")
    ] = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="Names the loaders. Default: the program's name.")
    ] = None,
    file_names: Annotated[
        str | None, Option(metavar="TEMPLATE", help="Names the binaries. Default: binaries/{id}.{ext}")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Use this config file, and the sources beside it.")
    ] = None,
    json: Json = False,
    cmake_dir: Annotated[
        bool,
        Option(
            "--cmake-dir",
            callback=_print_cmake_directory,
            is_eager=True,
            help="Print the directory of Clforge.cmake.",
        ),
    ] = False,
) -> None:
    """Check builds again, and make a release archive with loaders."""
    if not set(split_comma_lists(bits)) <= {"32", "64"}:
        raise UsageError(f"--bits takes 32, 64 or 32,64, not {','.join(bits or ())}.")
    flags: dict[str, Any] = {
        "targets": split_comma_lists(targets) or None,
        "runtimes": split_comma_lists(runtime) or None,
        "bits": [int(width) for width in split_comma_lists(bits)] or None,
        "source_fallback": source_fallback,
        "allow_missing_sources": allow_missing_sources or None,
        "notify": lambda message: print_line(message, to_stderr=True),
        "embed": embed,
        "bundle": bundle,
        "extra_files": extra_file or None,
        "name": name,
        "file_names": file_names,
    }
    try:
        release = package(*builds, out=out, config=config, allow_partial=allow_partial, **flags)
    except ReleaseRefused as refusal:
        release = refusal.release
    (print_json if json else _print_release)(release)
    raise Exit(0 if release.archive else 1)


def _print_release(release: Release) -> None:
    _print_coverage(release.coverage)
    print_line()
    _print_messages("warning", list(release.warnings))
    _print_messages("error", list(release.faults))
    _print_messages("warning" if release.archive else "error", [gap.message for gap in release.gaps])
    print_line(f"{release.verdict}.", "good" if release.archive else "error")
    if release.archive:
        print_line(f"Wrote {format_path(Path(release.archive))}. SHA-256: {release.sha256}", "good")
    elif release.faults:
        print_line("Refused: nothing was written.", "error")
    else:
        print_line(
            "Refused: nothing was written. Build what is missing, or use --source-fallback or --allow-partial.",
            "error",
        )


def _print_coverage(coverage: tuple[PlatformCoverage, ...]) -> None:
    """Targets with equal coverage share a row."""
    lines: dict[tuple[str, ...], list[str]] = {}
    runtimes = [runtime for runtime in RUNTIMES if any(row.runtime == runtime for row in coverage)]
    for (program, matrix, target, bits), rows in groupby(
        coverage, lambda r: (r.program, r.matrix, r.target, r.bits)
    ):
        name = " ".join([program, *(f"{key}={value}" for key, value in matrix.items())])
        entries = {row.runtime: _format_entry(row) for row in rows}
        lines.setdefault((name, str(bits), *(entries.get(runtime, "-") for runtime in runtimes)), []).append(
            target
        )
    print_table(
        ("program", "bits", *runtimes, "targets"),
        ((*key, " ".join(targets)) for key, targets in lines.items()),
    )


def _format_entry(row: PlatformCoverage) -> str:
    if row.variant is None:
        return "-" if row.served_by == "no-driver" else "nothing"
    # The line starts with the matrix values, which also end the variant's label.
    values = "-".join(format_matrix_labels(row.matrix))
    variant = row.variant.removesuffix(f"-{values}") if values else row.variant
    return row.served_by if variant in ("default", values) else f"{row.served_by} {variant}"


def _print_messages(severity: str, messages: list[str]) -> None:
    for message in messages[:_MAX_MESSAGES]:
        print_line(f"{severity}: {message}", severity)
    if len(messages) > _MAX_MESSAGES:
        print_line(f"... and {len(messages) - _MAX_MESSAGES} more; --json lists them all.")
