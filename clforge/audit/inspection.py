"""The audit of files, directories and in-memory binaries from any compiler."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from mmap import mmap

from msgspec import field
from msgspec.structs import asdict, replace

from clforge.audit import containers
from clforge.audit.cross_target import Sibling, compare_siblings
from clforge.audit.evaluate import audit_binary
from clforge.audit.filenames import FilenameParser, TargetHint
from clforge.catalog import Catalog
from clforge.config.arguments import to_list
from clforge.config.workspace import load_workspace
from clforge.errors import UsageError, format_suggestion
from clforge.files import hash_bytes
from clforge.formats import bundle, fatbin, limits
from clforge.formats.amdil import find_device
from clforge.formats.compatibility import get_feature_modes, is_incompatible
from clforge.formats.errors import FormatError, check_limit, make_no_kernels_error, with_errors
from clforge.formats.reader import read_binary
from clforge.formats.rules import MISSING_KERNEL, NO_KERNELS, RUNTIME_FORMAT, WRONG_TARGET
from clforge.model.binary import Binary, Expectation
from clforge.model.finding import Finding, Severity, has_error
from clforge.model.target import RUNTIMES, Runtime, get_processor
from clforge.source.language import HIP, OPENCL
from clforge.source.names import matches_kernel
from clforge.text import format_list


class InspectedFile(Binary, frozen=True, kw_only=True):
    """The audit of one file. An entry of a bundle has the path `FILE#ID`, and a host's code `FILE#TARGET`."""

    path: str
    size: int
    sha256: str
    features: dict[str, str] = field(default_factory=dict)
    covered_targets: tuple[str, ...] = ()  # of a bundle or a host program

    @property
    def passed(self) -> bool:
        return not has_error(self.findings)


_Audited = tuple[InspectedFile, str | None]  # with the target in its file name


class Inspector:
    """One set of expectations, for any number of files. It takes the options of `inspect`."""

    def __init__(
        self,
        *,
        target: str | None = None,
        runtimes: str | Sequence[str] | None = None,
        bits: int | None = None,
        kernels: str | Sequence[str] | None = None,
        catalog: Catalog | None = None,
    ) -> None:
        if bits not in (None, 32, 64):
            raise UsageError(f"An application has 32 or 64 bits, not {bits}.")
        runtimes, kernels = to_list(runtimes), to_list(kernels)
        for name in runtimes:
            if name not in RUNTIMES:
                hint = format_suggestion(name, RUNTIMES)
                raise UsageError(f"Unknown runtime '{name}'.{hint} Choose from {', '.join(RUNTIMES)}.")
        self.catalog = catalog or load_workspace().catalog
        self.targets = tuple(self.catalog.select(target.split(","))) if target else ()
        self.runtimes: list[Runtime] = [runtime for runtime in RUNTIMES if runtime in runtimes]
        self.expected = Expectation(host_bits=bits, kernels=tuple(kernels), device=find_device(target or ""))
        self._filenames = FilenameParser(self.catalog)

    def inspect_files(
        self, names: Iterable[str], load: Callable[[str], bytes | mmap]
    ) -> Iterator[InspectedFile]:
        """Audit the bytes that `load` gives for each name, or report the FormatError that it raises.

        Siblings are yielded together, and only one group of them is in memory at a time.
        """
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys(names):
            groups[self._filenames.parse_hint(name).pattern].append(name)
        for group in groups.values():
            audited = []
            for name in group:
                hint = self._filenames.parse_hint(name)
                try:
                    data = load(name)
                except FormatError as error:
                    yield self._make_error_result(name, b"", "unknown", error)
                    continue
                if section := fatbin.find_section(data):
                    yield from self._inspect_host(name, data, section)
                elif data[:24].startswith(bundle.MAGICS):
                    yield from self._inspect_bundle(name, data[:], self.targets or hint.targets)
                else:
                    audited.append(self._inspect_file(name, data[:], self.targets, hint))
            yield from self._compare_siblings(audited)

    def _inspect_file(
        self, name: str, data: bytes, requested_targets: Sequence[str], hint: TargetHint
    ) -> _Audited:
        """The file must match the target in its name, even if `requested_targets` lists another."""
        binary = read_binary(data, self.catalog)
        hinted_target = self._choose_target(binary, hint.targets)
        is_misnamed = hinted_target and is_incompatible(binary, hinted_target, self.catalog)
        target = (
            hinted_target if is_misnamed else self._choose_target(binary, requested_targets) or hinted_target
        )
        devices = (find_device(hint.alias), self.expected.device)
        device = next((device for device in devices if device not in (None, binary.device)), None)
        expected = replace(self.expected, target=target, device=device)
        binary = audit_binary(binary, expected, self.catalog, self.runtimes, must_load=True)
        return self._make_result(name, data, binary), hinted_target

    def _inspect_bundle(
        self, name: str, data: bytes, expected_targets: Sequence[str]
    ) -> Iterator[InspectedFile]:
        """A bundle of OpenCL kernels gets a warning, since an OpenCL host has to extract its entries."""
        try:
            check_limit(len(data), limits.FILE_BYTES, "bytes")
            entries = [(id, entry) for id, entry in bundle.iter_entries(data) if not id.startswith("host-")]
            if not entries:
                raise make_no_kernels_error()
        except FormatError as error:
            yield self._make_error_result(name, data, "bundle", error)
            return
        audited = [
            self._inspect_file(f"{name}#{id}", entry, (), self._filenames.parse_hint(id))
            for id, entry in entries
            if not id.endswith(containers.SPIRV_SUFFIX)
        ]
        unreachable = bundle.find_unreachable_ids(data)
        files = [file for file, _ in audited if file.path.removeprefix(f"{name}#") not in unreachable]
        covered = containers.find_covered_targets(files, self.catalog)
        container = Binary("bundle", language=HIP.name)
        opencl_runtimes = OPENCL.select_runtimes(self.runtimes)
        if opencl_runtimes or (not self.runtimes and any(file.language != HIP.name for file in files)):
            container = audit_binary(read_binary(data, self.catalog), Expectation(), self.catalog)
        severity: Severity = "error" if opencl_runtimes else "warning"
        findings = [replace(finding, severity=severity) for finding in container.findings]
        if unreachable:
            message = (
                f"The table of entries is so long that the HIP runtime misses the last {len(unreachable)}."
            )
            findings.append(
                RUNTIME_FORMAT.create_finding(message, fix="Bundle fewer targets, or compress it.")
            )
        missing = containers.find_missing_targets(expected_targets, covered, self.catalog)
        yield self._make_container_result(
            name,
            data,
            replace(container, findings=tuple(findings)),
            covered,
            missing if len(missing) == len(expected_targets) else [],
            has_spirv=len(audited) < len(entries),
        )
        yield from self._compare_siblings(audited)

    def _inspect_host(self, name: str, data: bytes | mmap, section: memoryview) -> Iterator[InspectedFile]:
        """A target is covered only if every translation unit has code for it."""
        units: defaultdict[str, list[Binary]] = defaultdict(list)
        sizes: Counter[str] = Counter()
        coverages, spirv_count = [], 0
        try:
            for view in fatbin.iter_bundles(section):
                check_limit(len(view), limits.FILE_BYTES, "bytes in one bundle")
                binaries, has_spirv = [], False
                for id, entry in bundle.iter_entries(bytes(view)):
                    if id.endswith(containers.SPIRV_SUFFIX):
                        has_spirv = True
                    elif not id.startswith("host-"):
                        binaries.append(self._audit_unit(entry, target := id.rpartition("--")[2]))
                        units[target].append(binaries[-1])
                        sizes[target] += len(entry)
                coverages.append(containers.find_covered_targets(binaries, self.catalog))
                spirv_count += has_spirv
        except FormatError as error:
            yield self._make_error_result(name, data, "host", error)
            return
        covered, partial = containers.intersect_coverage(coverages)
        findings = list(self._check_host(partial, units))
        missing = containers.find_missing_targets(self.targets, covered, self.catalog)
        container = Binary("host", language=HIP.name, findings=tuple(findings))
        has_spirv = 0 < spirv_count == len(coverages)
        yield self._make_container_result(name, data, container, covered, missing, has_spirv=has_spirv)
        for target, binaries in units.items():
            result = self._make_result(f"{name}#{target}", b"", containers.merge_entries(binaries))
            yield replace(result, size=sizes[target], sha256="")

    def _audit_unit(self, data: bytes, target: str) -> Binary:
        """A translation unit of a host program need not have a kernel."""
        binary = read_binary(data, self.catalog)
        if [finding.rule for finding in binary.findings] == [NO_KERNELS.id]:
            binary = replace(binary, findings=(), symptom=None)
        expected = Expectation(target if get_processor(target) in self.catalog else None, language=HIP.name)
        return audit_binary(
            binary, expected, self.catalog, HIP.select_runtimes(self.runtimes), must_load=True
        )

    def _check_host(self, partial: set[str], units: dict[str, list[Binary]]) -> Iterator[Finding]:
        if partial:
            message = f"Only some translation units have code for {format_list(sorted(partial))}."
            yield WRONG_TARGET.create_finding(
                message, severity="warning", fix="Build them all for each target."
            )
        if runtimes := OPENCL.select_runtimes(self.runtimes):
            message = (
                f"The file is a HIP program or library, which the {runtimes[0]} OpenCL driver does not load."
            )
            yield RUNTIME_FORMAT.create_finding(message, fix="Use --runtime hip.")
        for target, binaries in units.items():
            for name in self.expected.kernels:
                if not any(matches_kernel(name, k.name) for binary in binaries for k in binary.kernels):
                    yield MISSING_KERNEL.create_finding(
                        f"Kernel '{name}' is missing for {target}.", kernel=name
                    )

    def _make_container_result(
        self,
        name: str,
        data: bytes | mmap,
        container: Binary,
        covered: set[str],
        missing: Sequence[str],
        *,
        has_spirv: bool,
    ) -> InspectedFile:
        ranks = {processor: rank for rank, processor in enumerate(self.catalog)}
        targets = tuple(sorted(covered, key=lambda target: (ranks[get_processor(target)], target)))
        gap = None
        if missing and not has_spirv:
            noun = "bundle" if container.format == "bundle" else "file"
            gap = WRONG_TARGET.create_finding(f"The {noun} has no entry for {' or '.join(missing)}.")
        loader = "hipModuleLoad" if container.format == "bundle" else "The runtime"
        verdict = containers.compute_container_verdict(targets, gap, loader, has_spirv=has_spirv)
        findings = (*container.findings, *filter(None, [gap]))
        container = replace(container, findings=findings, verdicts=(*container.verdicts, verdict))
        return replace(self._make_result(name, data, container), covered_targets=targets)

    def _make_error_result(
        self, name: str, data: bytes | mmap, format: str, error: FormatError
    ) -> InspectedFile:
        return self._make_result(
            name, data, audit_binary(with_errors(Binary(format), [error]), Expectation(), self.catalog)
        )

    def _choose_target(self, binary: Binary, targets: Sequence[str]) -> str | None:
        """Where a name stands for several targets, the file may be for any of them."""
        return min(targets, key=lambda target: is_incompatible(binary, target, self.catalog), default=None)

    def _make_result(self, name: str, data: bytes | mmap, binary: Binary) -> InspectedFile:
        return InspectedFile(
            **asdict(binary),
            path=name,
            size=len(data),
            sha256=hash_bytes(data),
            features=get_feature_modes(binary, self.catalog),
        )

    def _compare_siblings(self, audited: list[_Audited]) -> Iterator[InspectedFile]:
        siblings = (
            Sibling(file.path, None, target, file.target, file.sha256, file.kernels)
            for file, target in audited
            if target
        )
        findings = compare_siblings(siblings, self.catalog)
        for file, _ in audited:
            missing = {finding.kernel for finding in file.findings if finding.rule == MISSING_KERNEL.id}
            new_findings = (
                finding for finding in findings.get(file.path, ()) if finding.kernel not in missing
            )
            yield replace(file, findings=(*file.findings, *new_findings))
