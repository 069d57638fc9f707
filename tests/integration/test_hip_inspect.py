"""The audit of HIP code objects, bundles and host libraries, and the diagnosis of a HIP source."""

import shutil
import subprocess
from pathlib import Path

import pytest

from clforge import build, diagnose, inspect
from clforge.diagnosis import settings
from clforge.diagnosis.experiments import ExperimentRunner
from clforge.formats.bundle import iter_entries
from clforge.formats.fatbin import iter_bundles
from tests.audit_support import compress_bundle, make_bundle
from tests.building import write
from tests.hip_support import REDUCE, REDUCE_SYMBOL
from tests.support import clforge, require

pytestmark = pytest.mark.usefixtures("workspace")

# Without HIP's headers, a host compile takes a tenth of the time.
UNIT = """\
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((device)) int %(name)s_count;
#ifndef NO_KERNEL
__attribute__((global)) void %(name)s(int *out) { *out = %(name)s_count; }
#endif
"""


def compile_unit(name, *options):
    require(shutil.which("clang-offload-bundler-15"), "clang-tools-15")
    source = write(f"{name}.hip", UNIT % {"name": name})
    flags = ("-O2", "-nogpuinc", "-nogpulib", "-fhip-new-launch-api", "-c")
    subprocess.run(["clang-15", *flags, *options, source, "-o", f"{name}.o"], check=True)
    return f"{name}.o"


def test_audit_knows_template_kernels_and_variables():
    source = write("k.hip", REDUCE)
    result = build(source, targets="gfx1030", kernels=["reduce<float, 256>", REDUCE_SYMBOL])
    assert result.manifest.passed
    (file,) = inspect(result)
    assert [(variable.name, variable.size) for variable in file.variables] == [
        ("selected", 4),
        ("weights", 16),
    ]
    assert [verdict.runtime for verdict in file.verdicts] == ["hip"]
    output = clforge("inspect", file.path, "--kernels", "reduce<float, 256>,reduce<int, 256>").stdout
    assert "reduce<float, 256>(float const*, float*)  " in output
    assert output.count("[missing-kernel]") == 1
    assert "hipErrorNotFound" in output

    write("clforge.toml", 'workgroup_sizes = { reduce = 512 }\ntargets = ["gfx1030"]')
    (finding,) = build().manifest.cells[0].findings
    assert (finding.rule, finding.kernel) == ("workgroup-limit", REDUCE_SYMBOL)
    assert "'reduce<float, 256>(" in finding.message


def test_build_explains_template_without_instantiation():
    source = write("k.hip", "template <typename T> __global__ void fill(T *out) { *out = 1; }")
    (cell,) = build(source, targets="gfx1030").manifest.cells
    assert cell.status == "incomplete"
    assert "explicit instantiation" in cell.findings[0].fix


def test_inspect_lists_gpus_of_host_library():
    both = ("-fPIC", "--offload-arch=gfx906:xnack-", "--offload-arch=gfx1030")
    units = [
        compile_unit("first", *both, "--offload-arch=gfx900"),
        compile_unit("second", *both),
        compile_unit("third", *both, "-DNO_KERNEL"),
    ]
    subprocess.run(["ld.lld-15", "-shared", *units, "-o", "libk.so"], check=True)
    library, *targets = inspect("libk.so", runtimes="hip")
    assert library.covered_targets == ("gfx906:xnack-", "gfx1030")
    assert [(finding.severity, "gfx900" in finding.message) for finding in library.findings] == [
        ("warning", True)
    ]
    (navi,) = (file for file in targets if file.path == "libk.so#gfx1030")
    assert [kernel.display_name for kernel in navi.kernels] == ["first(int*)", "second(int*)"]
    assert all(file.passed for file in targets)
    for target, passed in (
        ("gfx1030", True),
        ("gfx906:xnack+", False),
        ("gfx1030,gfx1031", False),
        ("gfx900", False),
    ):
        library = next(inspect("libk.so", target=target))
        assert (library.passed, library.verdicts[0].result) == (passed, "loads" if passed else "refused")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_iter_bundles_splits_compressed_and_plain_units(version):
    units = [make_bundle({"gfx900": bytes([number]) * 5000}) for number in range(1, 4)]
    packed = [compress_bundle(unit, version=max(version, 2)) for unit in units[1:]]
    if version == 1:  # it lacks the total size
        packed = [b"CCOB\1\0" + data[6:8] + data[12:] for data in packed]
    packed.insert(0, units[0])
    section = b"".join(data + bytes(-len(data) % 4096) for data in packed)
    entries = [list(iter_entries(bytes(view))) for view in iter_bundles(memoryview(section))]
    assert entries == [list(iter_entries(unit)) for unit in units]


def test_inspect_maps_host_program_above_size_limit(monkeypatch):
    with Path(compile_unit("first", "--offload-arch=gfx1030")).open("ab") as file:
        file.write(bytes(1 << 20))
    monkeypatch.setattr("clforge.formats.limits.FILE_BYTES", 1 << 19)
    assert next(inspect(".")).covered_targets == ("gfx1030",)


def test_inspect_reads_windows_library():
    unit = compile_unit("first", "--offload-arch=gfx1030", "--target=x86_64-pc-windows-msvc")
    subprocess.run(["lld-link-15", "/dll", "/noentry", "/force:unresolved", unit, "/out:k.dll"], check=True)
    assert next(inspect("k.dll")).covered_targets == ("gfx1030",)


def test_diagnose_finds_failing_function_in_template_kernel(monkeypatch):
    monkeypatch.setattr(ExperimentRunner, "remaining", property(lambda self: self.budget))
    monkeypatch.setattr(settings, "list_setting_changes", lambda experimenter: [])
    monkeypatch.setattr(settings, "list_target_changes", lambda experimenter: [])
    monkeypatch.setattr("clforge.diagnosis.workarounds.find_workaround", lambda *arguments: None)
    monkeypatch.setattr("clforge.diagnosis.strategy.bisect_passes", lambda experimenter, traced: None)
    source = """\
__device__ int dot4(int, int, int, bool) __asm("llvm.amdgcn.sdot4");
namespace math {
template <int N = 1> __device__ int inner(int x) { return dot4(x, x, N, false); }
}
template <int N> __global__ void first(int *io) { io[0] = N; }
template __global__ void first<3>(int *);
extern "C" __global__ void second(int *io) { io[0] = math::inner<2>(io[1]); }
"""
    (case,) = diagnose(write("k.hip", source), targets="gfx900").cases
    assert (case.findings[0].file, case.findings[0].line, case.findings[0].kernel) == ("k.hip", 3, "second")
