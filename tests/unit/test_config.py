from pathlib import Path

import pytest

from clforge import UsageError, init, load_catalog
from clforge.config.project import hash_config, load_project
from clforge.config.reader import read_config
from clforge.config.schema import Config
from clforge.config.starter import write_starter
from clforge.config.workspace import check_output_path, load_workspace
from clforge.files import hash_bytes
from clforge.llvm.options import translate_options
from clforge.source.options import split_options
from tests.building import TINY, write


@pytest.fixture(autouse=True)
def create_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("k.cl", TINY)


@pytest.mark.parametrize(
    ("selector", "targets"),
    [
        ("GFX900", "gfx900"),
        ("gfx90a:XNACK-", "gfx90a:xnack-"),
        ("gfx906+sram-ecc", "gfx906:sramecc+"),
        ("gfx101*", "gfx1010 gfx1011 gfx1012 gfx1013"),
        ("gfx1034..gfx1036", "gfx1034 gfx1035 gfx1036"),
        ("rdna2", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"),
        ("Ellesmere", "gfx803"),
        ("AMD Radeon rx 580", "gfx803"),
        ("Radeon™ RX580", "gfx803"),
        ("7900xtx", "gfx1100"),
        ("Vega 64", "gfx900"),
        ("RX 6800M", "gfx1031"),
        ("RX 7900M", "gfx1100"),
        ("PRO W7600", "gfx1102"),
        ("RX 6750 GRE", "gfx1031 gfx1032"),
        ("Instinct MI325X", "gfx942"),
        ("gfx117*", "gfx1170 gfx1171 gfx1172"),
        ("Vega", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"),
        ("Polaris", "gfx803"),
        ("gfx10-3-generic", "gfx10-3-generic"),
    ],
)
def test_select_expands_selector(selector, targets):
    assert load_catalog().select([selector]) == targets.split()


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("Elesmere", "Did you mean 'Ellesmere'"),
        ("gfx1030:xnack-", "not a feature setting"),
        ("gxf1030", "Did you mean 'gfx1030'"),
        ("RX 6900M", r"'RX 6900M'\. `clforge targets`"),
        ("gfx1173", r"'gfx1173'\. `clforge targets`"),
        ("gfx5*", "No target matches"),
    ],
)
def test_select_rejects_invalid_selector(selector, message):
    with pytest.raises(UsageError, match=message):
        load_catalog().select([selector])


def test_load_project_reads_target_files():
    write("gpus.toml", '[gfx1299]\nlike = "gfx1201"\nmach = 0x7f\nproducts = ["RX 9999"]')
    write("clforge.toml", 'target_files = ["gpus.toml"]')
    catalog = load_project([], {}).catalog
    assert catalog.select(["RX 9999"]) == ["gfx1299"]
    assert catalog["gfx1299"].lds_bytes == catalog["gfx1201"].lds_bytes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('target = ["gfx900"]', r"target is not a setting here. Did you mean 'targets'"),
        ("bits = [48]", r"bits: 48 is not allowed. Choose from 32, 64"),
        ('targets = "gfx900"', r"targets: Expected a list"),
        ('[program.k]\nsources = ["k.cl"]\nvariant.a.wave = 16', r"program.k.variant.a.wave: 16"),
        ("[program.k]", r"program.k.sources is missing"),
        ('[program.k]\nsources = ["kk.cl"]', r"program.k.sources: Cannot read kk.cl.*Did you mean 'k.cl'"),
        ('out = "C:\\users"', r"Write paths with / or in single quotes"),
        ('max_memory = "lots"', r"max_memory: 'lots' is not a size"),
        ('jobs = "2"', r"jobs: Expected an integer, got a quoted string"),
        ("targets = []", r"targets: Expected at least one value"),
        ('[program.k]\nsources = ["k.cl"]\nbits = [32]', r"program.k.bits .* move it above the first"),
        ("targets = [\u201cgfx900\u201d]", r"curly quotes"),
        ("strict =\xa0true", r"no-break space"),
        ("bits = [64]".encode("utf-16"), r"UTF-16"),
    ],
)
def test_load_project_names_file_key_and_fix(text, message):
    write("clforge.toml", text)
    with pytest.raises(UsageError, match=rf"clforge\.toml.*{message}"):
        load_project([], {})


@pytest.mark.parametrize("name", ["clforge.toml.txt", "CLFORGE.TOML"])
def test_load_project_rejects_misnamed_config(name):
    write(name, 'targets = ["gfx900"]')
    with pytest.raises(UsageError, match=f"{name} .* Rename it"):
        load_project([], {})
    assert load_project([], {"config": name}).config.targets == ("gfx900",)


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("clforge.toml", {}, "with --config"),
        ("gfx1010", {}, "with commas"),
        ("caf\udce9.cl", {}, r"caf\\xe9.* is not UTF-8"),
        ("k.cl", {"defines": {"A": "\udce9"}}, "is not UTF-8"),
    ],
)
def test_load_project_rejects_invalid_arguments(source, flags, message):
    with pytest.raises(UsageError, match=message):
        load_project([source], flags)


def test_load_project_normalizes_single_values_and_none():
    project = load_project([], {"only": "k-*", "bits": 32, "targets": "rdna2", "out": None, "config": None})
    assert (project.only, project.config.bits, project.config.targets) == (("k-*",), (32,), ("rdna2",))
    assert project.config.out == "build/clforge"


def test_load_project_expands_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("clforge.toml", "out = '~\\a'")
    assert load_project([], {}).out == tmp_path / "home/a"
    assert load_project([], {"out": "~/b"}).out == tmp_path / "home/b"


def test_init_finds_kernel_files():
    write("types.cl", "// for all kernels\n/* no\nkernel */ typedef int word;")
    write("wide.cl", TINY.encode("utf-16"))
    assert list(read_config(init()).program) == ["k", "wide"]


def test_init_skips_included_files():
    write("parts/hash.cl", TINY)
    write("miner.cl", '#include "parts/hash.cl"')
    assert list(read_config(init()).program) == ["k", "miner"]


def test_init_joins_helpers_in_dependency_order():
    write("a_math.opencl", 'R"(\nword twice(word x) {\n  return 2 * x;\n}\n)"')
    write("b_types.cl", "typedef uint word;")
    write("spare.cl", "int unused(void) { return 1; }")
    write("main.opencl", "kernel void fill(global uint *v) { v[0] = twice(1); }")
    file, notes = write_starter(Path(), ["gfx900"])
    programs = {name: table.sources for name, table in read_config(file).program.items()}
    assert programs == {"k": ("k.cl",), "main": ("b_types.cl", "a_math.opencl", "main.opencl")}
    assert "spare.cl" in notes[-1]


def test_init_names_no_missing_source():
    Path("k.cl").unlink()
    file, notes = write_starter(Path(), ["gfx900"])
    assert read_config(file).program == {}
    assert "Found no" in notes[0]


def test_hash_config_omits_defaults():
    """So a key that a later release adds makes no stored build stale."""
    assert hash_config(Config(), Path()) == hash_bytes(b"[{},[]]")


@pytest.mark.parametrize("options", [r"-DA=a\b", r'"-DA=a\b"', r"'-DA=a\b'"])
def test_split_options_keeps_backslashes(options):
    assert split_options(options) == (r"-DA=a\b",)


def test_load_project_uses_nearest_pyproject(tmp_path, monkeypatch):
    write("pyproject.toml", '[tool.clforge]\ntargets = ["gfx900"]\ntimeout = 5')
    monkeypatch.chdir(write("deep/inside/file", "").parent)
    project = load_project([], {"targets": ["rdna2"]})
    assert (project.directory, project.config.targets, project.config.timeout) == (tmp_path, ("rdna2",), 5)


@pytest.mark.parametrize(
    ("options", "preprocessor", "compiler", "warns"),
    [
        ('-D A=1 -D "B={1, 2}" -I C:\\k', ["-DA=1", "-DB={1, 2}", "-IC:/k"], [], False),
        ("-fno-bin-source -save-temps=dir -cl-mad-enable", [], ["-cl-mad-enable"], False),
        ("-Wf,-w -Wb,-unroll-threshold=9", [], ["-w", "-mllvm", "-unroll-threshold=9"], False),
        (
            "-fno-sc-keep-calls -frontend=clang -x clc -Wh,-O2 -wgs=64,1 -Wf,--force_disable_spir",
            [],
            [],
            False,
        ),
        ("-cl-std=CL1.1 -mno-image-support", ["-U__IMAGE_SUPPORT__"], ["-cl-std=CL1.2"], False),
        ("-fuse-native=sin", [], [], True),
        ("-DA=1\xa0-DB\u3000-DC\u200b'-DD=a\xa0b'", ["-DA=1", "-DB", "-DC", "-DD=a\xa0b"], [], False),
        ("-O5", [], ["-O3"], True),
        ("-legacy", [], [], True),
        ("-m32", [], [], True),
    ],
)
def test_translate_options_converts_driver_options(options, preprocessor, compiler, warns):
    result = translate_options(split_options(options))
    assert [list(result.preprocessor), list(result.compiler), bool(result.findings)] == [
        preprocessor,
        compiler,
        warns,
    ]


@pytest.mark.parametrize("options", ["-cl-nv-verbose", "-mcpu=gfx900", "-D", "stray", '-D "open'])
def test_translate_options_rejects_invalid_options(options):
    with pytest.raises(UsageError):
        translate_options(split_options(options))


def test_load_workspace_finds_out_from_subdirectory(tmp_path):
    write("clforge.toml", 'out = "binaries"')
    assert load_workspace(start=tmp_path / "a" / "b").out == tmp_path / "binaries"


def test_check_output_path_refuses_inputs():
    Path("link.d").symlink_to("k.cl")
    inputs = [write("table.dat", "1,"), "missing.h"]
    for path in ("k.cl", "link.d", "table.dat", write("clforge.toml", ""), write("types.H", "")):
        with pytest.raises(UsageError, match="would be overwritten"):
            check_output_path(path, inputs)
    check_output_path(write("old.d", ""), inputs)
