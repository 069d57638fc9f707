import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import rattler

import clforge
from clforge.files import hash_file
from clforge.llvm import discovery, equivalence, managed, probe
from clforge.model.cell import Toolchain
from tests.building import TINY, get_statuses, write
from tests.support import ROOT
from tests.support import clforge as run_clforge

pytestmark = pytest.mark.usefixtures("workspace")


def test_pin_supports_the_targets_of_its_toolchain(clang19, clang22):
    for pin, toolchain in zip(managed.PINS, (clang19, clang22), strict=True):
        expected = {name for name, target in clforge.load_catalog().items() if pin.supports(target)}
        assert expected == set(toolchain.targets)


def test_build_chooses_the_toolchain_for_each_target(clang19, clang22):
    write("k.cl", TINY)
    build = clforge.build(targets=["gfx950", "gfx900", "gfx1170"])
    cells = {cell.id: (cell.toolchain, cell.status) for cell in build.manifest.cells}
    assert cells == {
        "k-gfx950-64": (clang22.name, "ok"),
        "k-gfx900-64": (clang19.name, "ok"),
        "k-gfx1170-64": (clang19.name, "unsupported"),
    }
    planned = clforge.build(targets=["gfx950", "all"], dry_run=True).manifest.cells
    assert [cell.target for cell in planned if cell.toolchain != clang19.name] == ["gfx950"]
    assert "gfx1153" not in {cell.target for cell in planned}


def test_package_checks_each_cell_with_its_toolchain(clang19, clang22):
    write("k.cl", TINY)
    build = clforge.build(targets=["gfx940", "gfx950"], check=False)  # no toolchain has both
    assert clforge.package(build, out="k.zip").archive

    write(
        "k.cl",
        """kernel void k(global int *output) {
            int values[4] = {0};
            for (int i = 0; i < (__clang_major__ == 19 ? 8 : 4); i++) values[i] = output[i];
            output[0] = values[output[1] & 3];
        }""",
    )
    build = clforge.build(targets=["gfx900", "gfx950"], check=False)
    with pytest.raises(clforge.ReleaseRefused, match=r"k-gfx900-64 did not pass.*out-of-bounds") as refusal:
        clforge.package(build, out="k.zip")
    assert "k-gfx950-64" not in str(refusal.value)


@pytest.mark.parametrize("installed", [(), (19,), (22,), (19, 22)])
@pytest.mark.parametrize(
    ("target", "expected"), [("gfx900", "clang-15"), ("gfx1201", "clang-19"), ("gfx950", "clang-22")]
)
def test_choose_toolchain_ignores_what_other_builds_installed(installed, target, expected, monkeypatch):
    catalog = clforge.load_catalog()

    def probe_candidate(clang, origin):
        major = int(clang.name.removeprefix("clang-"))
        targets = tuple(name for name, gpu in catalog.items() if gpu.first_llvm <= major)
        return discovery.Candidate("", origin, Toolchain(clang.name, "clang", "", "", "", targets))

    def install(pin, notify, *, automatic):
        write(pin.prefix / "installed-by-build", "")
        write(pin.prefix / "bin" / pin.name, "")
        return pin.prefix

    monkeypatch.setenv("CLFORGE_DATA_DIR", "data")
    monkeypatch.setenv("PATH", str(write("system/clang-15", "").parent.absolute()))
    monkeypatch.setattr(discovery, "_glob_newest_first", lambda pattern: [])
    monkeypatch.setattr(discovery, "_probe_candidate", probe_candidate)
    monkeypatch.setattr(managed, "install", install)
    for pin in managed.PINS:
        if pin.major in installed:
            install(pin, print, automatic=True)
    assert discovery.choose_toolchain(None, [catalog[target]], download=True, notify=print).name == expected


@pytest.mark.parametrize("site_packages", ["lib/python3.12/site-packages", "Lib/site-packages"])
def test_discovery_finds_rocm_wheels(site_packages, monkeypatch):
    root = Path("env", site_packages, "_rocm_sdk_core/lib/llvm").absolute()
    paths = write(root / "bin/clang", ""), write(root / "amdgcn/bitcode/opencl.bc", "").parent
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("env").absolute()))
    monkeypatch.setattr(discovery, "probe_toolchain", lambda *arguments: arguments)
    candidate = next(discovery.iter_candidates())
    assert (candidate.origin, candidate.toolchain) == ("rocm", paths)
    assert discovery.load_toolchain(Path("env")) == paths


@pytest.mark.parametrize("name", ["clang19", "clang22"])
def test_opencl_c_2_links_on_managed_toolchain(name, request):
    source = """kernel void k(global float *v, global atomic_int *a) {
        float whole, *p = v; int exponent, expected = atomic_load(a);
        atomic_store(a, atomic_fetch_add(a, 1));
        atomic_compare_exchange_weak_explicit(a, &expected, 1, memory_order_relaxed, memory_order_relaxed);
        vstore2(vload4(0, p).xy + sincos(*p, &whole) + fract(p[1], &whole) + frexp(p[2], &exponent), 4, p);
    }"""
    write("k.cl", source)
    build = clforge.build(
        targets=["gfx1030"], options="-cl-std=CL2.0", toolchains=[request.getfixturevalue(name).path]
    )
    assert get_statuses(build) == ["ok"]


def test_probe_rejects_libraries_with_other_signatures(clang19, monkeypatch):
    """clang 23 passes an event in another address space than the libraries of ROCm 6 expect."""
    libraries = Path(shutil.copytree(clang19.details["device_libs"], "bitcode")).absolute()
    name = "_Z21async_work_group_copyPU3AS3fPU3AS1Kfm9ocl_event"
    library = libraries / "opencl.bc"
    module = subprocess.check_output([clang19.find_tool("llvm-dis"), library, "-o", "-"], text=True)
    module = (
        module.replace(f"@{name}(", "@replaced(")
        + f"""
    define linkonce_odr protected ptr @{name}(ptr addrspace(3) %to, ptr addrspace(1) %from, i64 %count, ptr %event) {{
        store volatile float 0.0, ptr addrspace(3) %to
        ret ptr %event
    }}"""
    )
    subprocess.run([clang19.find_tool("llvm-as"), "-o", library], input=module, text=True, check=True)
    monkeypatch.setenv("CLFORGE_DATA_DIR", "data")
    with pytest.raises(probe.ToolchainRejectedError, match="async_work_group_copy has another signature"):
        probe.probe_toolchain(Path(clang19.path), libraries)


@pytest.mark.parametrize(
    ("banner", "release"),
    [
        ("clang version 20.1.8 (https://example.org/clangdev-feedstock 1234)", "20.1"),
        ("Debian clang version 17.0.6 (22+b2)", "17.0"),
        (
            "AMD clang version 18.0.0git (https://github.com/RadeonOpenCompute/llvm-project roc-6.2.4 24392 1e2c)",
            "roc-6.2",
        ),
        ("AMD clang version 19.0.0git", ""),
        ("clang version 21.0.0git", ""),
        ("Apple clang version 17.0.0 (clang-1700.0.13.3)", ""),
    ],
)
def test_parse_release(banner, release):
    assert equivalence.parse_release(banner) == release


@pytest.mark.parametrize(
    ("release", "differing_target", "expected"),
    [("19.1", None, True), ("19.1", "gfx1031", False), ("16.0", None, False)],
)
def test_verify_release_compares_probe_binaries(release, differing_target, expected):
    def compile_targets(targets):
        return (
            bytes(64) + f"amdgcn-amd-amdhsa--{name} {name == differing_target}".encode() for name in targets
        )

    assert (
        equivalence.verify_release(release, ["gfx900", "gfx902", "gfx1030", "gfx1031"], compile_targets)
        is expected
    )


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"amdgcn-amd-amdhsa--gfx900", b"amdgcn-amd-amdhsa--gfx902"),
        (b"amdgcn-amd-amdhsa-unknown-gfx900", b"amdgcn-amd-amdhsa-unknown-gfx902"),
        (b"amdgcn-amd-amdhsa--gfx900 amdgcn-amd-amdhsa-unknown-gfx900", None),
    ],
)
def test_retarget_binary_renames_only_an_unambiguous_target(data, expected):
    result = equivalence.retarget_binary(bytes(49) + data, "gfx900", "gfx902", 0x2D)
    assert result == (expected and bytes(48) + b"\x2d" + expected)


def test_gfx909_is_not_covered_on_rocm():
    write("k.cl", TINY)
    (cell,) = clforge.build(targets=["gfx909"]).manifest.cells
    assert {verdict.runtime: verdict.result for verdict in cell.verdicts}["rocm"] == "refused"


def test_list_puts_rocm_first_and_gives_rejection_reasons(clang19):
    Path("rocm/llvm").mkdir(parents=True)
    write("rocm/llvm/bin/clang", "#!/bin/sh\necho 'error: licence expired' >&2; exit 1").chmod(0o755)
    write("stub/clang-99", "#!/bin/sh\nexit 0").chmod(0o755)
    environment = {"ROCM_PATH": Path("rocm").absolute(), "PATH": f"{Path('stub').absolute()}:/bin"}
    lines = run_clforge("toolchain", "list", env=environment).stdout.splitlines()
    assert lines[0].startswith("rejected") and "(rocm)" in lines[0] and "licence expired" in lines[1]
    assert any("writes no code object" in line for line in lines)
    assert any(line.startswith(f"{clang19.name} (managed)") for line in lines)


def test_discovery_skips_unreadable_device_libraries(clang15, clang19):
    write("k.cl", TINY)
    environment = {"ROCM_DEVICE_LIB_PATH": clang19.details["device_libs"]}
    result = run_clforge("build", "--dry-run", "-t", "gfx900", "--toolchain", clang15.path, env=environment)
    assert clang15.details["device_libs"] in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--toolchain", "clang-19", "--no-download"), "Downloads are off"),
        (("--toolchain", "./no"), "not exist"),
    ],
)
def test_build_without_toolchain_exits_3(arguments, message):
    write("k.cl", TINY)
    result = run_clforge("build", *arguments, env={"CLFORGE_DATA_DIR": "empty", "PATH": ""})
    assert result.returncode == 3
    assert message in result.stderr


def write_channel(directory, clang, subdir="noarch"):
    """A conda channel with the pinned packages. Its clang is the real one, with headers of its own."""
    script = f"""#!/bin/sh\nexec '{clang.path}' -resource-dir "${{0%/bin/*}}/lib/clang/19" "$@"\n"""
    header = Path(clang.details["headers"], "opencl-c-base.h")
    compiler = {"bin/clang-19": script.encode(), f"lib/clang/19/include/{header.name}": header.read_bytes()}
    libraries = Path(clang.details["device_libs"])
    # Few targets keep the probe short.
    names = (path.name for path in libraries.iterdir() if not re.search(r"isa_version_(?!900)", path.name))
    packages = {
        (subdir, "clang-19"): compiler,
        (subdir, "lld"): {},
        (subdir, "llvm-tools" if subdir == "win-64" else "llvm-tools-19"): {},
        ("linux-64", "rocm-device-libs"): {
            f"lib/amdgcn/bitcode/{name}": (libraries / name).read_bytes() for name in names
        },
    }
    records = {"noarch": {}, "linux-64": {}, subdir: {}}
    for (platform, name), files in packages.items():
        version = "6.4.3" if "rocm" in name else "19.1.7"
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": platform}
        paths = {"paths_version": 1, "paths": [{"_path": path, "path_type": "hardlink"} for path in files]}
        files = files | {
            "info/index.json": json.dumps(record).encode(),
            "info/paths.json": json.dumps(paths).encode(),
        }
        for path, data in files.items():
            write(f"unpacked/{name}/{path}", data).chmod(0o755)
        archive = Path(
            shutil.make_archive(f"{directory}/{platform}/{name}-{version}-0", "bztar", f"unpacked/{name}")
        )
        dependencies = ["libllvm19"] if "rocm" in name else []
        records[platform][archive.name] = record | {"sha256": hash_file(archive), "depends": dependencies}
    for platform, platform_records in records.items():
        write(f"{directory}/{platform}/repodata.json", json.dumps({"packages": platform_records}))


@contextmanager
def serve_directory(handler=SimpleHTTPRequestHandler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("subdir", "platform"), [("win-64", "win32"), ("osx-arm64", "darwin"), ("linux-aarch64", "linux")]
)
def test_install_takes_device_libraries_from_the_linux_package(subdir, platform, clang19, monkeypatch):
    write_channel("channel", clang19, subdir)
    monkeypatch.setattr(rattler.Subdir, "current", lambda: rattler.Subdir(subdir))
    monkeypatch.setattr(managed, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setenv("CLFORGE_DATA_DIR", "data")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serve_directory() as url:
        monkeypatch.setenv("CLFORGE_CONDA_CHANNEL", f"{url}/channel")
        prefix = managed.install(managed.PINS[0], print)
        with pytest.raises(clforge.MachineError, match=r"HIP SDK|brew install|distribution's clang"):
            managed.install(managed.PINS[1], print)
    assert (prefix / "bin/clang-19").is_file()
    assert (prefix / "lib/amdgcn/bitcode/opencl.bc").is_file()


@pytest.mark.parametrize("truncated_suffix", [".json", ".tar.bz2"])
def test_install_recovers_from_truncated_download(truncated_suffix, clang19):
    class Channel(SimpleHTTPRequestHandler):
        def copyfile(self, source, destination):
            data = source.read()
            destination.write(
                data[: len(data) // 2] if truncated_suffix and self.path.endswith(truncated_suffix) else data
            )

    write_channel("channel", clang19)
    write("k.cl", TINY)
    with serve_directory(Channel) as url:
        environment = {
            "CLFORGE_DATA_DIR": Path("data").absolute(),
            "CLFORGE_CONDA_CHANNEL": f"{url}/channel",
            "NO_PROXY": "127.0.0.1",
        }
        first = run_clforge("toolchain", "install", env=environment)
        leftovers = [path for path in Path("data/toolchains").iterdir() if path.is_dir()]
        truncated_suffix = None
        write("data/toolchains/clang-19.partial/prefix/bin/clang-19", "left by a killed install")
        second = run_clforge("build", "-t", "gfx900", "--toolchain", "clang-19", env=environment)
    assert (first.returncode, leftovers) == (3, [])
    assert "Could not install clang-19" in first.stderr
    assert "Installing clang-19" in second.stderr
    assert second.returncode == 0, second.stdout + second.stderr


def test_wheel_builds_outside_the_checkout():
    source = shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "build", "tests", "__pycache__")
    )
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", f"./{source}"]
    subprocess.run(pip, check=True)
    shutil.rmtree(source)
    write("k.cl", TINY)
    environment = {"PYTHONPATH": Path("site").absolute()}
    assert run_clforge("build", "--targets", "RX 580", env=environment).returncode == 0
    build = clforge.load_build("build/clforge")
    assert get_statuses(build) == ["ok"]
    assert any(
        f"site{os.sep}clforge{os.sep}_data" in argument for argument in build.manifest.cells[0].command
    )
    assert run_clforge("report", build.folder, env=environment).returncode == 0
