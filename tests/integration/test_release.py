"""`clforge package`: the archive, validation, privacy, and `inspect` on a release."""

import io
import json
import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import jsonschema
import msgspec
import pytest

import clforge
from clforge.files import hash_bytes
from clforge.release import archive as archives
from tests import standins, support
from tests.audit_containers import make_amdil, make_hsail
from tests.release_support import (
    ADD,
    build_project,
    edit_manifest,
    import_file,
    make_driver_build,
    read_index,
    unpack_archive,
    write_project,
)

CONFIG = 'targets = ["gfx900", "gfx1010"]\n[program.add]\nsources = ["add.cl"]\n'
FILES = {"clforge.toml": CONFIG, "add.cl": f'#include "types.h"\n{ADD}', "types.h": "// a private comment\n"}
BINARY = "add-gfx900-64.hsaco"
SCHEMAS = support.ROOT / "clforge" / "schemas"


@pytest.fixture(scope="module")
def original(clang19, tmp_path_factory):
    directory = write_project(tmp_path_factory.mktemp("original"), FILES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLFORGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        build_project(directory, clang19)
    return directory


@pytest.fixture
def built(original, tmp_path, monkeypatch):
    """A private copy of the build directory, inside its project."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(original, tmp_path / "project") / "build"


def get_refusal(*builds, **options):
    out = builds[0].parent / "out" / "refused.zip"
    with pytest.raises(clforge.ReleaseRefused) as refused:
        clforge.package(*builds, out=out, **options)
    assert not out.parent.exists()
    return str(refused.value)


def package_and_unpack(*builds, **options):
    out = builds[0].parent / f"{len(list(builds[0].parent.iterdir()))}.zip"
    clforge.package(*builds, out=out, **options)
    assert all(file.passed for file in clforge.inspect_release(out))
    return unpack_archive(out)


def read_all_bytes(directory):
    return b"".join(
        str(p.relative_to(directory)).encode() + p.read_bytes() for p in directory.rglob("*") if p.is_file()
    )


def get_errors(archive, **options):
    files = clforge.inspect_release(archive, **options)
    return " ".join(f.message for file in files for f in file.findings if f.severity == "error")


# The archive


def test_package_prints_coverage_and_writes_valid_checksums(built):
    result = support.clforge("package", built, "--out", "dist/add.tar.gz")
    assert result.returncode == 0
    assert result.stdout.splitlines()[1].split() == ["add", "64", "binary", "nothing", "nothing", "gfx900"]
    directory = unpack_archive(built.parent.parent / "dist/add.tar.gz")
    checked = subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=directory, capture_output=True, text=True)
    names = [
        "add_kernels.h",
        "add_kernels.py",
        "binaries/add-gfx1010-64.hsaco",
        f"binaries/{BINARY}",
        "index.json",
    ]
    assert checked.stdout.splitlines() == [f"{name}: OK" for name in names]
    index = read_index(directory)
    assert index["programs"]["add"]["inputs"][1] == {
        "name": "types.h",
        "sha256": hash_bytes(b"// a private comment\n"),
    }
    assert list(index["toolchains"]) == [index["binaries"][0]["toolchain"]]
    assert support.clforge("inspect", "dist/add.tar.gz").stdout.endswith("3 passed, 0 failed.\n")


def test_package_json_matches_the_schemas(built):
    for flags, code in ((["--runtime", "windows"], 1), (["--source-fallback"], 0)):
        result = support.clforge("package", built, "--out", built / "r.zip", "--json", *flags)
        assert result.returncode == code
        jsonschema.validate(json.loads(result.stdout), json.loads((SCHEMAS / "package.json").read_text()))
    for name, document in {
        "release-index": read_index(unpack_archive(built / "r.zip")),
        "inspect": json.loads(support.clforge("inspect", built / "r.zip", "--json").stdout),
    }.items():
        jsonschema.validate(document, json.loads((SCHEMAS / f"{name}.json").read_text()))


def test_package_is_reproducible_across_shards_directories_and_times(built, clang19, tmp_path):
    other = write_project(tmp_path / "другая папка", FILES)
    shards = [build_project(other, clang19, f"part{number}", shard=(number, 2)) for number in (2, 1)]
    for path in other.rglob("*"):
        os.utime(path, (10**9, 10**9))
    for suffix in (".zip", ".tar.gz"):
        flags = ("--source-fallback", "--embed", "--bundle")
        support.clforge("package", built, "-o", f"first{suffix}", *flags)
        environment = {"TZ": "Asia/Tokyo", "PYTHONHASHSEED": 7}
        support.clforge(
            "package", *shards, "-o", f"second{suffix}", *flags, cwd=other, env=environment, umask=0o77
        )
        assert (tmp_path / f"first{suffix}").read_bytes() == (other / f"second{suffix}").read_bytes()
    assert "Shard 1/2 is missing" in get_refusal(shards[0])


def test_package_flags_override_the_config(built):
    write_project(
        built.parent,
        {"clforge.toml": CONFIG + '[package]\nname = "miner"\nfile_names = "{program}_{device}.bin"'},
    )
    assert {"add_gfx900.bin", "miner_kernels.h"} < {path.name for path in package_and_unpack(built).iterdir()}
    assert (package_and_unpack(built, file_names="{target}/{bits}.{ext}") / "gfx1010/64.hsaco").is_file()


def test_package_ships_and_scans_extra_files(built, tmp_path):
    config = CONFIG + "[package]\nextra_files = ['legal\\COPYING']"
    write_project(built.parent, {"clforge.toml": config, "legal/COPYING": "terms", "index.json": "{}"})
    assert (package_and_unpack(built) / "COPYING").read_text() == "terms"
    support.clforge("package", built, "-o", "r.zip", "--extra-file", "project/types.h")
    assert {"types.h", "COPYING"} & read_index(unpack_archive(tmp_path / "r.zip"))["files"].keys() == {
        "types.h"
    }
    with pytest.raises(clforge.UsageError, match="would both be named index"):
        package_and_unpack(built, extra_files=["project/index.json"])
    write_project(built.parent, {"legal/COPYING": str(built)})
    assert "COPYING contains the local path" in get_refusal(built)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_files": ["project"]}, "is not a file"),
        ({"file_names": "{program}.bin"}, "would both be named add.bin"),
        ({"file_names": "../{id}"}, "not a normalized path"),
        ({"file_names": "/{id}"}, "not a normalized path"),
        ({"file_names": "C:\\{id}"}, "not a valid file name on Windows"),
        ({"file_names": "aux.{id}"}, "not a valid file name on Windows"),
        ({"file_names": "x" * 250 + "{id}"}, "too long"),
        ({"file_names": "INDEX.json/{id}"}, "cannot both be unpacked"),
        ({"file_names": "{targte}"}, "Did you mean 'target'"),
        ({"file_names": "{id.__class__}"}, "has no value for"),
        ({"file_names": "{id"}, "is unmatched"),
        ({"name": "my kernels"}, "ASCII letters"),
        ({"name": "cl"}, "ASCII letters"),
        ({"runtimes": ["linux"]}, "not allowed"),
        ({"embeded": True}, "Did you mean 'embed'"),
        ({"out": "release.rar"}, "ends in .zip or .tar.gz"),
    ],
)
def test_package_rejects_invalid_settings(built, tmp_path, options, message):
    with pytest.raises(clforge.UsageError, match=message):
        clforge.package(built, **{"out": "r.zip"} | options)
    assert [path.name for path in tmp_path.iterdir()] == ["project"]


def test_bundle_equals_that_of_clang_offload_bundler(built, tmp_path):
    bundler = support.require(shutil.which("clang-offload-bundler-15"), "Debian's clang-tools-15")
    bundle = package_and_unpack(built, bundle=True) / "bundles/add-default.hipfb"
    gpus, common = ("gfx1010", "gfx900"), [bundler, "--type=o"]
    ids = [f"hipv4-amdgcn-amd-amdhsa--{gpu}" for gpu in gpus]
    for gpu, id in zip(gpus, ids, strict=True):
        subprocess.run(
            [*common, "--unbundle", f"--input={bundle}", f"--targets={id}", "--output=entry"], check=True
        )
        assert (tmp_path / "entry").read_bytes() == (built / f"add-{gpu}-64.hsaco").read_bytes()
    inputs = [f"--input={path}" for path in (os.devnull, *(built / f"add-{gpu}-64.hsaco" for gpu in gpus))]
    targets = f"--targets=host-x86_64-unknown-linux-gnu,{','.join(ids)}"
    subprocess.run([*common, "--bundle-align=4096", targets, *inputs, "--output=expected"], check=True)
    assert bundle.read_bytes() == (tmp_path / "expected").read_bytes()


# Validation


def replace_binary(built, data, *, rehash):
    (built / BINARY).write_bytes(data)
    if rehash:
        edit_manifest(built, lambda manifest: manifest["cells"][0].update(sha256=hash_bytes(data)))


def link_outside(built):
    (built / BINARY).rename(built.parent / BINARY)
    (built / BINARY).symlink_to(built.parent / BINARY)


def set_artifact(built, name):
    shutil.copy(built / BINARY, built.parent)
    edit_manifest(built, lambda manifest: manifest["cells"][0].update(artifact=str(name)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda b: replace_binary(b, (b / BINARY).read_bytes() + b"\0", rehash=False),
            "was altered after the build",
        ),
        (lambda b: replace_binary(b, (b / BINARY).read_bytes()[:-100], rehash=True), "[corrupt]"),
        (
            lambda b: replace_binary(b, (b / "add-gfx1010-64.hsaco").read_bytes(), rehash=True),
            "[wrong-target]",
        ),
        (lambda b: replace_binary(b, make_hsail(32), rehash=True), "[wrong-bits]"),
        (
            lambda b: edit_manifest(b, lambda m: m["cells"][0]["kernels"].append({"name": "k"})),
            "[missing-kernel]",
        ),
        (lambda b: (b / BINARY).unlink(), "is missing"),
        (link_outside, "outside the build directory"),
        (lambda b: set_artifact(b, f"../{BINARY}"), "outside the build directory"),
        (lambda b: set_artifact(b, b.parent / BINARY), "outside the build directory"),
        (lambda b: set_artifact(b, "a\0b"), "not a valid path"),
        (lambda b: write_project(b.parent, {"types.h": "// edited\n"}), "types.h has changed"),
        (lambda b: (b.parent / "types.h").unlink(), "types.h is gone"),
        (lambda b: (b.parent / "add.cl").unlink(), "add.cl is gone"),
    ],
)
def test_package_refuses_damaged_builds_even_if_partial(built, damage, message):
    damage(built)
    assert message in get_refusal(built, allow_partial=True)


def test_package_keeps_the_previous_archive_on_refusal(built, tmp_path):
    (tmp_path / "r.zip").write_bytes(b"the last release")
    result = support.clforge("package", built, "--out", "r.zip", "--runtime", "windows")
    assert result.returncode == 1
    assert "error: Nothing covers add on gfx900, windows, 64-bit. The windows driver" in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["project", "r.zip"]
    assert (tmp_path / "r.zip").read_bytes() == b"the last release"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"targets": ["gfx900", "RX 7900 XTX"]},
            "Nothing covers add on gfx1100, rocm, 64-bit. No binary was built",
        ),
        ({"bits": [32]}, "Nothing covers add on gfx900, windows, 32-bit"),
        ({"targets": ["gfx908"], "runtimes": ["windows"]}, "No windows driver is known for gfx908"),
    ],
)
def test_package_requires_the_named_platforms(built, options, message):
    assert message in get_refusal(built, **options)


def test_index_records_a_failed_cell_without_its_log(built, clang19):
    write_project(built.parent, {"types.h": "#ifdef __gfx900__\n#error private text\n#endif\n"})
    build_project(built.parent, clang19)
    assert "add-gfx900-64 did not pass: failed (compile-error)" in get_refusal(built)
    directory = package_and_unpack(built, allow_partial=True)
    assert {gap["kind"] for gap in read_index(directory)["gaps"]} == {"cell", "coverage"}
    assert b"private text" not in read_all_bytes(directory)
    assert support.clforge("inspect", directory.with_suffix(""), "--strict").returncode == 1


def test_package_requires_each_matrix_value(built, clang19):
    write_project(built.parent, {"clforge.toml": CONFIG + "matrix = { SIZE = [64, 128, 256] }"})
    message = get_refusal(build_project(built.parent, clang19, only=["*SIZE_64*", "*SIZE_256-gfx900*"]))
    assert "No build has the variant SIZE_128 of add" in message
    assert "Nothing covers add SIZE=256 on gfx1010" in message
    assert "SIZE=64" not in message
    table = support.clforge("package", built, "-o", "r.zip").stdout.splitlines()
    assert table[1].split() == ["add", "SIZE=64", "64", "binary", "nothing", "nothing", "gfx900"]


@pytest.mark.parametrize(
    ("sizes", "is_covered"), [([16384], False), ([16384, 8193], False), ([16384, 8192], True)]
)
def test_source_covers_a_runtime_only_within_its_local_memory(built, clang19, sizes, is_covered):
    tile = "kernel void add(global int *a) { volatile local int t[N]; t[a[0]] = 1; a[1] = t[a[2]]; }"
    config = CONFIG + "".join(f"variant.n{size}.defines.N = {size}\n" for size in sizes)
    write_project(built.parent, {"add.cl": tile, "clforge.toml": config})
    build_project(built.parent, clang19, targets=["gfx900"], runtimes=["windows"], source_fallback=True)
    assert clforge.load_build(built).manifest.passed == is_covered
    if is_covered:
        assert clforge.package(built, out="r.zip").coverage[1].variant == "n8192"
    else:
        assert f"The smallest variant uses {4 * sizes[-1]:,} bytes" in get_refusal(built)
        package_and_unpack(built, runtimes=["rocm"])


@pytest.mark.parametrize(
    ("config", "stale"),
    [
        (CONFIG + "defines = { ROUNDS = 12 }", True),
        (CONFIG.replace("gfx1010", "gfx1030"), True),
        (CONFIG + '[program.other]\nsources = ["add.cl"]', True),
        (f"# a comment\njobs = 1\n{CONFIG}[package]\nembed = true".replace("\n", "\r\n"), False),
    ],
)
def test_package_refuses_a_changed_config(built, config, stale):
    write_project(built.parent, {"clforge.toml": config})
    if stale:
        assert "clforge.toml has changed since the build" in get_refusal(built, allow_partial=True)
    else:
        assert not clforge.package(built, out="r.zip").warnings


def test_package_refuses_a_missing_config(built):
    (built.parent / "clforge.toml").unlink()
    assert "its config clforge.toml was not found" in get_refusal(built, allow_partial=True)


def test_package_merges_windows_and_linux_builds(built, clang19):
    build_project(built.parent, clang19, runtimes=["rocm", "windows"])
    assert not clforge.load_build(built).manifest.passed
    assert get_refusal(built).startswith("Nothing covers add on gfx900, windows")
    windows = make_driver_build(built, built.with_name("windows"), {("gfx900", 64): make_hsail()})
    crlf = {name: hash_bytes(FILES[name].replace("\n", "\r\n").encode()) for name in ("add.cl", "types.h")}
    edit_manifest(windows, lambda manifest: manifest["programs"]["add"].update(inputs=crlf))
    assert {row["served_by"] for row in read_index(package_and_unpack(built, windows))["coverage"]} == {
        "binary"
    }


def test_package_merges_driver_and_clang_builds(built, clang19, tmp_path):
    driver = standins.driver(tmp_path / "driver", clang19, standins.HSAIL)
    flags = {
        "backends": ["driver"],
        "toolchains": [driver.directory],
        "targets": ["gfx900"],
        "runtimes": ["windows"],
    }
    windows = clforge.build(config=built.parent / "clforge.toml", out=built.with_name("windows"), **flags)
    directory = package_and_unpack(built, windows, runtimes=["rocm", "windows"])
    assert str(tmp_path).encode() not in read_all_bytes(directory)
    loader = import_file(directory / "add_kernels.py")
    for version, file in {"(PAL,HSAIL)": "add-gfx900-64.bin", "(HSA1.1,LC)": BINARY}.items():
        assert loader.select(loader.Device("gfx900", version, 64, 32768), "add").file == f"binaries/{file}"


def test_package_warns_of_devices_without_a_legacy_binary(built, clang19):
    build_project(built.parent, clang19, targets=["gfx803"])
    windows = make_driver_build(built, built.with_name("windows"), {("gfx803", 32): make_amdil()})
    assert "loads on Fiji, Baffin, gfx804" in clforge.package(windows, out="r.zip").warnings[0]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda m: m["programs"]["add"]["inputs"].update({"types.h": "0" * 64}),
            "different versions of types.h",
        ),
        (
            lambda m: m["cells"][0]["recipe"].update(defines=[["ROUNDS", "12"]]),
            "disagree on the defines ROUNDS",
        ),
        (lambda m: m["cells"][0]["recipe"].update(sources=["b.cl"]), "different sources: add.cl and b.cl"),
    ],
)
def test_package_refuses_conflicting_builds_without_their_project(built, tmp_path, edit, message):
    first, second = (shutil.copytree(built, tmp_path / "downloads" / name) for name in ("first", "second"))
    assert "may be stale: its sources were not found" in get_refusal(first, second, allow_partial=True)
    assert (
        "may be stale" in clforge.package(first, second, out="r.zip", allow_missing_sources=True).warnings[0]
    )
    edit_manifest(second, edit)
    assert message in get_refusal(first, second, allow_partial=True, allow_missing_sources=True)


def test_package_finds_the_sources_beside_the_config(built, tmp_path):
    moved = shutil.copytree(built, tmp_path / "downloads" / "moved")
    assert "Its files were not found" in get_refusal(moved, source_fallback=True, allow_missing_sources=True)
    assert (
        package_and_unpack(moved, source_fallback=True, config=built.parent / "clforge.toml")
        / "source/add.cl"
    ).is_file()


def iter_values(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list) and key not in ("targets", "details", "command", "arguments"):
            yield from iter_values(value[key])


@pytest.mark.parametrize("change", [{"sources": []}, {"language": "other"}])
def test_package_rejects_an_invalid_default_recipe(built, change):
    def edit(manifest):
        for program in manifest["programs"].values():
            next(iter(program["recipes"].values())).update(change)

    edit_manifest(built, edit)
    with pytest.raises(clforge.UsageError, match="is damaged"):
        clforge.package(built, out="r.zip")


def test_package_survives_random_manifest_edits(built):
    text, generator = (built / "manifest.json").read_text(), random.Random(1)
    invalid_values = {
        str: ["", "..", "/", "a\0b", "x" * 5000, "gfx900:", "*/"],
        int: [-1, 0, 2**70],
        list: [[]],
        dict: [{}],
    }
    for index in range(100):
        manifest = json.loads(text)
        container, key = generator.choice(list(iter_values(manifest)))
        container[key] = generator.choice(invalid_values.get(type(container[key]), [None]))
        (built / "manifest.json").write_text(json.dumps(manifest))
        try:
            clforge.package(built, out="r.zip", source_fallback=index % 10 == 0, allow_partial=True)
        except clforge.ClforgeError:
            continue
        assert not get_errors("r.zip"), (key, container[key])


def test_package_refuses_an_oversized_extra_file_without_reading_it(built, monkeypatch):
    with Path("large.dat").open("wb") as file:
        file.truncate(3 << 30)
    read_bytes = Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda p: pytest.fail() if p.name == "large.dat" else read_bytes(p)
    )
    with pytest.raises(clforge.UsageError, match=r"With large\.dat, the release exceeds 1 GiB"):
        clforge.package(built, out="r.zip", extra_files="large.dat")


def test_package_does_not_overwrite_an_input(built):
    Path("data.zip").write_text("data")
    Path("link.zip").symlink_to(built.parent / "types.h")
    for out in ("data.zip", "link.zip"):
        with pytest.raises(clforge.UsageError, match="would be overwritten"):
            clforge.package(built, out=out, extra_files="data.zip")
    assert Path("data.zip").read_text() == "data"


def test_package_lists_the_warnings_that_it_ships(built, clang19):
    build_project(write_project(built.parent, {"types.h": "#warning slow path\n"}), clang19)
    expected = "warning: types.h:1: slow path"
    (line,) = (
        line
        for line in support.clforge("package", built, "-o", "r.zip").stdout.splitlines()
        if expected in line
    )
    assert line.endswith("[compile-warning] (add on gfx900, gfx1010)")


def test_windows_manifest_reports_and_packages(built, clang19, monkeypatch):
    config = CONFIG.replace("add.cl", "kernels/add.cl")
    files = {"clforge.toml": config, "kernels/add.cl": FILES["add.cl"], "kernels/types.h": "#warning note\n"}
    build_project(write_project(built.parent, files), clang19)

    def convert_to_windows(manifest):
        inputs = {name.replace("/", "\\"): files[name].replace("\n", "\r\n") for name in list(files)[1:]}
        inputs["C:\\Python\\Lib\\site-packages\\clforge\\templates\\clang\\runtime.h"] = ""
        manifest["programs"]["add"]["inputs"] = {
            name: hash_bytes(text.encode()) for name, text in inputs.items()
        }
        manifest["project"] = "D:/work/project"
        convert_to_first_release(manifest)
        for toolchain in manifest["toolchains"].values():
            toolchain["path"] = "C:\\Program Files\\AMD\\ROCm\\6.2\\bin\\clang.exe"
        for cell in manifest["cells"]:
            cell["findings"][0]["file"] = "kernels\\types.h"

    edit_manifest(built, convert_to_windows)
    monkeypatch.chdir(built.parent)
    assert "file=kernels/types.h,line=1" in clforge.report(built, format="github").text
    assert clforge.report(built, source_lines=False).passed
    inputs = read_index(package_and_unpack(built, source_fallback=True))["programs"]["add"]["inputs"]
    assert [item["name"] for item in inputs] == ["kernels/add.cl", "kernels/types.h"]


@pytest.mark.parametrize("has_record", [True, False])
def test_package_refuses_a_shadowed_header(built, clang19, has_record):
    (built.parent / "include").mkdir()
    (built.parent / "types.h").rename(built.parent / "include/types.h")
    build_project(built.parent, clang19, include=built.parent / "include")
    if not has_record:
        edit_manifest(built, convert_to_first_release)
    package_and_unpack(built)
    write_project(built.parent, {"types.h": ""})
    assert f"is stale: {built.parent / 'types.h'} " in get_refusal(built, allow_partial=True)


def convert_to_first_release(manifest):
    del manifest["inputs"]
    for cell in manifest["cells"]:
        del cell["inputs"], cell["checks"]


@pytest.mark.parametrize("setting", ["", 'ignore = ["out-of-bounds"]'])
def test_package_and_report_run_the_checks_that_a_build_skipped(built, clang19, setting):
    overrun = (
        "kernel void add(global uint *a) { uint w[10];\nfor (uint i = 0; i < sizeof(w); i++) w[i] = a[i];\n"
    )
    overrun += "*a = w[a[1] % 10]; }"
    write_project(built.parent, {"add.cl": overrun, "clforge.toml": CONFIG + setting})
    assert clforge.load_build(build_project(built.parent, clang19, check=False)).manifest.passed
    report = clforge.report(built, format="markdown")
    assert (report.passed, "out-of-bounds" in report.text) == (bool(setting), not setting)
    if setting:
        package_and_unpack(built)
    else:
        assert "add-gfx900-64 did not pass: failed (out-of-bounds)" in get_refusal(built)


def test_package_repeats_an_unfinished_check_and_never_passes_it(built, tmp_path):
    edit_manifest(built, lambda manifest: manifest["cells"][0].update(checks="incomplete"))
    package_and_unpack(built)
    moved = shutil.copytree(built, tmp_path / "downloads" / "moved")
    assert "checks of add-gfx900-64 did not finish" in get_refusal(moved, allow_missing_sources=True)
    # As a source that only another compiler accepts.
    edit_manifest(built, lambda manifest: manifest["cells"][0]["recipe"].update(options=["-cl-std=CL9.9"]))
    assert "checks of add-gfx900-64 did not finish" in get_refusal(built)
    assert [gap["kind"] for gap in read_index(package_and_unpack(built, allow_partial=True))["gaps"]] == [
        "check"
    ]


# Privacy


def test_release_contains_no_path_user_name_or_source(built, clang19, tmp_path):
    outside = write_project(tmp_path / "alice" / "include", {"extra.h": "// another private comment\n"})
    defines = {"WHO": "alice", "WHERE": f'"{tmp_path}"', "ROUNDS": "{24, 0x1fu}", "T": "float4"}
    defines |= {"SEED": "0x5ec2e7aa", "INNER": "7", "OUTER": "INNER"}
    used = "#if defined WHO + defined HOME + defined ROUNDS + defined T + OUTER // not SEED\n#endif\n"
    write_project(built.parent, {"types.h": used})
    options = f"-cl-mad-enable -I {outside} -include {outside}/extra.h -DHOME=/home/alice -fdebug-prefix-map=/alice=."
    build_project(built.parent, clang19, include=[outside], defines=defines, options=options)
    directory = package_and_unpack(built, embed=True, bundle=True)
    for secret in ("alice", str(tmp_path), clang19.path, "private comment", "get_global_id", "5ec2e7aa"):
        assert secret.encode() not in read_all_bytes(directory)
    entry = read_index(directory)["binaries"][0]
    assert entry["options"] == ["-cl-mad-enable", "-fdebug-prefix-map"]
    assert entry["defines"] == {
        "HOME": None,
        "WHO": None,
        "WHERE": None,
        "ROUNDS": "{24, 0x1fu}",
        "T": "float4",
        "SEED": None,
        "INNER": "7",
        "OUTER": None,
    }
    assert "Its define HOME contains a local path" in get_refusal(built, source_fallback=True)


def test_package_refuses_a_path_inside_a_binary(built, clang19, tmp_path):
    outside = write_project(
        tmp_path / "alice", {"extra.h": "kernel void k(global char *a) { *a = __FILE__[a[1]]; }\n"}
    )
    build_project(built.parent, clang19, options=f"-include {outside}/extra.h")
    assert f"contains the local path {outside}/extra.h" in get_refusal(built)


def test_package_accepts_debug_information(built, clang19):
    package_and_unpack(build_project(built.parent, clang19, options="-g", targets=["gfx900"]))


@pytest.mark.parametrize(
    "options",
    [
        "-Wf,-g,-gembed-source",
        "-g -Xclang -gembed-source -Xlinker --compress-debug-sections=zlib",
        "-g -Xclang -gembed-source -Xlinker --compress-debug-sections=zstd",
        "-g -fdebug-macro",
    ],
)
def test_package_refuses_source_in_debug_information(built, clang19, options):
    write_project(
        built.parent, {"add.cl": ADD.replace("add", "__attribute__((work_group_size_hint(1, 1, 1))) add")}
    )
    build_project(built.parent, clang19, options=options, targets=["gfx900"])
    assert "contains the kernel's source" in get_refusal(built)


def test_package_checks_the_sections_of_driver_binaries(built):
    def windows(section, content):
        return make_driver_build(
            built, built.with_name(section), {("gfx900", 64): make_hsail(extra={section: content})}
        )

    with_source = windows(".source", b"KERNEL(add)")
    assert "contains the kernel's source" in get_refusal(with_source)
    package_and_unpack(with_source, source_fallback=True)
    assert "local path C:\\Users\\alice" in get_refusal(windows(".comment", b"-I C:\\Users\\alice\\kernels"))
    assert "intermediate code (llvmir)" in clforge.package(windows(".llvmir", b"BC"), out="r.zip").warnings[0]


# The source fallback


def test_source_fallback_compiles_to_the_same_binary(built, clang19, tmp_path):
    files = {
        "clforge.toml": 'targets = ["gfx900"]\n[program.add]\nsources = ["first.cl", "src/add.cl"]\n'
        'include = ["my include"]\noptions = "-DGONE -UGONE -D \'PAIR={3, 4}\'"\ndefines = { "TWICE(x)" = "2 * x" }',
        "first.cl": b'\xef\xbb\xbf// caf\xe9\r\n#include <once.h>\r\n#include "once.h" // again',
        "my include/once.h": '#pragma once\n#include "loop.h"\nconstant int pair[] = PAIR;',
        "my include/loop.h": '// guarded\n#ifndef LOOP\n#define LOOP\n#include "loop.h"\n#include "once.h"\n#endif\n',
        "my include/step.h": "#error The nearer header wins.\n",
        "src/step.h": "a[STEP] = TWICE(pair[a[0]]) + __LINE__; /* it's a step */\n#undef STEP\n",
        "src/host.h": "a private comment\n",
        "src/add.cl": '/*\n#include "step.h"\n*/\n#ifdef GONE\n#include "host.h"\n#include "step.h"\n#endif // GONE\n'
        "kernel void add(global int *a) {\na[9] = __LINE__;\n#define STEP 1\n"
        '  #  include /* here */ "step.h"\n#define STEP 2\n#include "../src/step.h"\na[3] = __LINE__;\n}\n',
    }
    build_project(write_project(built.parent, files), clang19)
    clforge.package(built, out="r.zip", source_fallback=True)
    directory = unpack_archive(tmp_path / "r.zip")
    assert b"private comment" not in read_all_bytes(directory)
    prelude = read_index(directory)["programs"]["add"]["candidates"][-1]["prelude"]
    standalone = {
        "clforge.toml": CONFIG,
        "add.cl": prelude.encode() + (directory / "source/add.cl").read_bytes(),
    }
    rebuilt = build_project(write_project(tmp_path / "alone", standalone), clang19, targets=["gfx900"])
    assert (rebuilt / BINARY).read_bytes() == (built / BINARY).read_bytes()


def test_source_fallback_applies_overrides_only_to_their_targets(built, clang19):
    override = 'defines = { DPP = 0 }\n[[program.add.override]]\ntargets = ["gfx10*"]\ndefines = { DPP = 1 }'
    build_project(
        write_project(built.parent, {"clforge.toml": CONFIG + override, "types.h": "#if DPP\n#endif\n"}),
        clang19,
    )
    loader = import_file(package_and_unpack(built, source_fallback=True) / "add_kernels.py")
    for name, value in {"gfx1010": "1", "gfx900": "0", "gfx1200": "0"}.items():
        assert loader.select(loader.Device(name, "", 64, 65536), "add").defines == {"DPP": value}
    build_project(built.parent, clang19, targets=["gfx1010"])
    (unknown,) = clforge.package(built, out="r.zip", source_fallback=True).warnings
    assert "with defines that no cell compiled" in unknown
    program = clforge.load_build(built).manifest.programs["add"]
    assert [recipe.defines for recipe in program.recipes.values()] == [(("DPP", "0"),)]
    (unverified,) = (
        c
        for c in read_index(unpack_archive(built.parent.parent / "r.zip"))["programs"]["add"]["candidates"]
        if c["defines"] == {"DPP": "0"}
    )
    assert unverified["prelude"] == "#define DPP 0\n"
    assert "Nothing covers add on gfx900" in get_refusal(built, source_fallback=True, targets=["gfx900"])


# inspect


@pytest.fixture
def files(built):
    clforge.package(built, out="r.zip")
    return archives.read_archive(built.parent.parent / "r.zip")


def update_checksums(files, name, data):
    """Replace a file, and make the index and SHA256SUMS agree with it."""
    index = json.loads(files["index.json"])
    index["files"][name] = msgspec.to_builtins(clforge.release.index.describe_files({name: data})[name])
    files.update({name: data, "index.json": json.dumps(index).encode()})
    del files["SHA256SUMS"]
    files["SHA256SUMS"] = archives.format_checksums(files)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda f: f.update({"add_kernels.py": b"import os"}), "add_kernels.py was altered"),
        (lambda f: f.update({"index.json": f["index.json"] + b" "}), "index.json was altered"),
        (lambda f: f.update({"index.json": b"{"}), "index.json is damaged"),
        (lambda f: f.pop(f"binaries/{BINARY}"), f"{BINARY} is missing"),
        (lambda f: f.pop("SHA256SUMS"), "has no SHA256SUMS"),
        (lambda f: f.update({"extra.bin": b""}), "extra.bin was added"),
        (lambda f: f.update({"../escape": b""}), "../escape is not a normalized path"),
        (
            lambda f: update_checksums(f, f"binaries/{BINARY}", f["binaries/add-gfx1010-64.hsaco"]),
            "for gfx1010, not gfx900",
        ),
    ],
)
@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_inspect_finds_each_change_without_unpacking(files, tmp_path, edit, message, suffix):
    edit(files)
    archives.write_archive(tmp_path / "in" / f"changed{suffix}", files)
    before = set(tmp_path.rglob("*"))
    assert message in get_errors(tmp_path / "in" / f"changed{suffix}")
    assert set(tmp_path.rglob("*")) == before


def test_inspect_refuses_links_duplicates_and_oversized_archives(files, tmp_path, monkeypatch):
    with tarfile.open("link.tgz", "w:gz") as archive:
        link = tarfile.TarInfo("index.json")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere"
        archive.addfile(link, io.BytesIO())
    assert "is a link or a device" in get_errors("link.tgz")
    with zipfile.ZipFile(shutil.copy("r.zip", "twice.zip"), "a") as archive:
        archive.writestr("./index.json", "{}")
    assert "holds index.json twice" in get_errors("twice.zip")
    archives.write_archive(tmp_path / "r.tgz", files)
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    assert all("more than 1,000 bytes" in get_errors(name) for name in ("r.zip", "r.tgz"))


@pytest.mark.parametrize("name", ["r.zip", "r.tgz"])
def test_inspect_passes_a_damaged_archive_only_with_intact_files(files, tmp_path, name):
    archives.write_archive(tmp_path / name, files)
    data, generator = (tmp_path / name).read_bytes(), random.Random(1)
    for _ in range(100):
        offset = generator.choice([generator.randrange(len(data)), len(data) - generator.randrange(1, 400)])
        (tmp_path / name).write_bytes(
            generator.choice([data[:offset], data[:offset] + generator.randbytes(1) + data[offset + 1 :]])
        )
        assert get_errors(name) or archives.read_archive(tmp_path / name) == files


def test_inspect_checks_the_coverage_of_a_release(files, built):
    assert not get_errors("r.zip", runtimes=["rocm"], bits=64, kernels=["add"])
    assert not get_errors("r.zip", runtimes=["windows"], target="RX 5700")
    assert get_errors("r.zip", runtimes=["windows"]) == "Nothing covers add on gfx900, windows, 64-bit."
    assert get_errors("r.zip", target="gfx1100") == "The release was not made for gfx1100."
    assert "Kernel 'scale' is missing" in get_errors("r.zip", kernels=["scale"])
    clforge.package(built, out="r.zip", source_fallback=True)
    assert not get_errors("r.zip", runtimes=["windows"])


def test_inspect_follows_the_routes_for_a_target_that_was_not_built(built, clang19):
    clforge.package(build_project(built.parent, clang19, targets=["gfx11-generic"]), out="r.zip")
    assert not get_errors("r.zip", target="RX 7900 XTX", runtimes=["rocm", "windows"])
    assert get_errors("r.zip", target="gfx1030") == "The release was not made for gfx1030."
    clforge.package(built, out="r.zip", source_fallback=True)
    assert not get_errors("r.zip", target="gfx1030,gfx803", runtimes="windows")


@pytest.mark.parametrize(
    ("edit", "severity", "message"),
    [
        (
            lambda b: replace_binary(b, (b / BINARY).read_bytes() + b"\0", rehash=False),
            "error",
            "was altered",
        ),
        (lambda b: (b / BINARY).unlink(), "error", f"{BINARY} is missing"),
        (lambda b: shutil.copy(b / BINARY, b / "old-gfx900.hsaco"), "error", "is not a binary of this build"),
        (lambda b: (b / "manifest.json").write_text("{"), "error", "is not a clforge manifest"),
        (lambda b: (b.parent / "types.h").write_text(""), "warning", "types.h has changed"),
    ],
)
def test_inspect_compares_a_directory_with_its_manifest(built, edit, severity, message):
    write_project(built.parent, {"web/manifest.json": "{}"})
    assert [file.findings for file in clforge.inspect(built.parent)] == [(), ()]
    edit(built)
    *_, manifest = clforge.inspect(built.parent)
    assert (manifest.format, manifest.findings[0].severity) == ("manifest", severity)
    assert message in manifest.findings[0].message


def test_inspect_audits_the_archives_in_a_directory(files, tmp_path):
    directory = tmp_path / "dist"
    archives.write_archive(directory / "a.zip", {"k-gfx1010.hsaco": files[f"binaries/{BINARY}"], "text": b""})
    (directory / "b.zip").write_bytes(Path("r.zip").read_bytes()[:1000])
    shutil.copy("r.zip", directory / "c.zip")
    results = {Path(file.path).name: file.passed for file in clforge.inspect(directory)}
    assert [name for name, passed in results.items() if not passed] == ["a.zip#k-gfx1010.hsaco", "b.zip"]
    assert {"a.zip", "c.zip", BINARY} < results.keys()


def test_inspect_rejects_a_later_index_format(files, tmp_path):
    archives.write_archive(tmp_path / "later.zip", files | {"index.json": b'{"format": 2}'})
    with pytest.raises(clforge.UsageError, match="Upgrade clforge"):
        clforge.inspect_release("later.zip")
