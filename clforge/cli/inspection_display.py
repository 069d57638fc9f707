"""The output of `inspect`. Each file is printed as it arrives, which keeps memory use constant."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from clforge.audit.inspection import InspectedFile
from clforge.cli.terminal import print_bytes, print_finding, print_line, print_table
from clforge.model.binary import Kernel, Verdict

_RESULTS = {"loads": "loads", "caveat": "loads with a caveat", "refused": "refused", "unknown": "unknown"}
_COLUMNS = ("kernel", "VGPRs", "SGPRs", "LDS", "scratch", "spills", "wave", "occupancy", "code")
_FIELDS = "display_name vgprs sgprs lds_bytes scratch_bytes vgpr_spills wave_size occupancy code_bytes"


def print_files(
    files: Iterable[InspectedFile], *, json: bool, detailed: bool, arguments: bool, strict: bool
) -> bool:
    """Print the audits, and return whether all passed."""
    passed: Counter[bool] = Counter()
    for file in files:
        if strict:
            findings = (replace(f, severity="error") if f.severity == "warning" else f for f in file.findings)
            file = replace(file, findings=tuple(findings))
        if json:
            # A path that is not UTF-8 cannot be encoded as JSON.
            file = replace(file, path=file.path.encode(errors="backslashreplace").decode())
            print_bytes((b",\n" if passed else b'{"files": [\n') + msgspec.json.encode(file))
        else:
            _print_file(file, detailed, arguments)
        passed[file.passed] += 1
    if json:
        print_bytes(b"\n]}\n" if passed else b'{"files": []}\n')
    else:
        print_line(f"{passed[True]} passed, {passed[False]} failed.", "error" if passed[False] else "good")
    return not passed[False]


def _print_file(file: InspectedFile, detailed: bool, arguments: bool) -> None:
    verdicts = "" if detailed or not file.verdicts else "; " + ", ".join(map(_format_verdict, file.verdicts))
    print_line(f"{file.path}: {_format_summary(file)}{verdicts}")
    if detailed:
        if file.kernels:
            print_table(_COLUMNS, map(attrgetter(*_FIELDS.split()), file.kernels))
        for kernel in file.kernels if arguments else ():
            print_line(_format_signature(kernel))
        if file.variables:
            print_table(("variable", "bytes"), ((v.demangled_name or v.name, v.size) for v in file.variables))
        for verdict in file.verdicts:
            _print_verdict(verdict, {finding.message for finding in file.findings})
    for finding in file.findings:
        print_finding(replace(finding, file=file.path))
    if detailed:
        print_line()


def _format_verdict(verdict: Verdict) -> str:
    return f"{verdict.runtime}: {verdict.result}{'' if verdict.verified else ' (unverified)'}"


def _format_summary(file: InspectedFile) -> str:
    parts = (
        f"{file.format} v{file.code_object_version}" if file.code_object_version else file.format,
        file.target or " or ".join(file.candidates),
        file.device,
        file.covered_targets and f"covers {' '.join(file.covered_targets)}",
        *(f"any {name} mode" for name, mode in file.features.items() if mode == "any"),
        file.address_bits and f"{file.address_bits}-bit addresses",
        file.kernels and f"{len(file.kernels)} kernel{'s' * (len(file.kernels) > 1)}",
        file.embedded and f"also holds {' and '.join(file.embedded)}",
    )
    return ", ".join(str(part) for part in parts if part)


def _format_signature(kernel: Kernel) -> str:
    if kernel.demangled_name:
        return f"{kernel.demangled_name} is {kernel.name}"
    arguments = (
        f"{argument.type or argument.kind} {argument.name or ''}".strip() for argument in kernel.arguments
    )
    return f"{kernel.name}({', '.join(arguments)})"


def _print_verdict(verdict: Verdict, findings: set[str]) -> None:
    print_line(f"{verdict.runtime}: {_RESULTS[verdict.result]}. {verdict.reason or ''}".rstrip())
    if verdict.customer_sees:
        print_line(
            f"  the user {'sees' if verdict.result == 'refused' else 'may see'}: {verdict.customer_sees}"
        )
    if verdict.fix and verdict.reason not in findings:  # a finding prints its fix itself
        print_line(f"  fix: {verdict.fix}")
    for other in verdict.further:
        print_line(f"  also: {other.reason}")
        if other.fix and other.fix != verdict.fix and other.reason not in findings:
            print_line(f"    fix: {other.fix}")
