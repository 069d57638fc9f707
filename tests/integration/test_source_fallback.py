"""The source fallback is the same program as the project's source. clang gives the expected tokens."""

import os
import random
import subprocess
from pathlib import Path

import pytest

import clforge
from clforge.model.cell import Recipe
from clforge.release import fallback
from clforge.release.expansion import iter_expansions
from clforge.release.flatten import Flattener, FlattenError, get_file_id
from clforge.source.options import format_directives
from tests.building import write
from tests.release_support import build_project, read_index, unpack_archive, write_project

KERNEL = "kernel void k(global int *a) { *a = VALUE; }\n"
QUOTE = "#define QUOTE(x) #x\n#define STR(x) QUOTE(x)\n"
HEADERS = {"a.h": "from_a __LINE__\n", "b.h": "from_b\n", "lib/a_2.h": "from_lib\n", "each.h": "#include H\n"}


def preprocess(clang, directory, text, *options):
    """The tokens, or None after an error."""
    directory.mkdir(exist_ok=True)
    command = [clang.path, "-E", "-P", "-w", "-I.", "-x", "c", *options, "-"]
    result = subprocess.run(command, input=text, cwd=directory, capture_output=True, text=True)
    return None if result.returncode else result.stdout.split()


def flatten(directory, source, defines=(), selectable=()):
    recipe, files = Recipe(("main.cl",), include=(".", "lib"), defines=defines), HEADERS | {"main.cl": source}
    write_project(directory / "files", files)
    texts = {get_file_id(directory / "files" / name): text.encode() for name, text in files.items()}
    prelude = "".join(f"{line}\n" for line in format_directives(recipe))
    return prelude, Flattener(directory / "files", recipe, texts, selectable).flatten().decode()


def package_source(files, source="k.cl", *, allow_partial=False, **flags):
    """Returns a function from a device's name and driver to the source that it gets, or None."""
    write_project(Path.cwd(), files)
    build = clforge.build(source, source_fallback=True, **{"targets": "gfx1030"} | flags)
    clforge.package(build, out="r.zip", name="k", allow_partial=allow_partial)
    directory = unpack_archive(Path("r.zip").absolute())
    program = read_index(directory)["programs"]["k"]

    def get_source(device, driver="rocm"):
        for index in program["routes"].get(device, program["routes"]["*"]):
            if (candidate := program["candidates"][index])["kind"] == "source" and driver in candidate[
                "drivers"
            ]:
                return candidate["prelude"] + (directory / candidate["file"]).read_text()
        return None

    return get_source


@pytest.mark.parametrize(
    ("source", "defines"),
    [
        ('#define H /* " */ \\\n  "a.h" // b.h\n#include H /* two\nlines */', ()),
        ("#define H <b.h>\n#include \\\n H", ()),
        ("#include S(PATH/a_2.h)", (("X(x)", "#x"), ("S(x)", "X(x)"), ("PATH", "lib"))),
        (
            QUOTE
            + "#define N 2\n#define AT(x, n) STR(lib/x ## _ ## n.h)\n#define F(n) AT(a, n)\n#include F (N)",
            (),
        ),
        ('#ifdef FLAG\n#define H "a.h"\n#else\n#define H "b.h"\n#endif\n#include H', ()),
        ('#define H "a.h"\n#include "each.h"\n#undef H\n#define H "b.h"\n#include "each.h"', ()),
        ('#ifndef H\n#define H "a.h"\n#endif\n#include H', (("H", '"b.h"'),)),
        ('#ifdef FLAG\n#undef H\n#define H "a.h"\n#endif\n#include H', (("H", '"b.h"'),)),
        (QUOTE + "#ifndef FLAG\n#define a b\n#endif\n#include STR(a.h)", ()),
        (QUOTE + "#ifndef FLAG\n#undef a\n#endif\n#include STR(a.h)", (("a", "b"),)),
        ("#ifdef H\n#include H\n#endif", ()),
        (
            "#if 0\n"
            + "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(40))
            + "#include M0\n#endif",
            (),
        ),
        ('#ifdef FLAG\n#include "a.h"\n#endif\n#import "a.h"\n#include "a.h"', ()),
        ('#if __has_include("none.h")\nfirst\n#elif __has_include(<a.h>)\nsecond __LINE__\n#endif', ()),
        ('#ifdef FLAG\n#include "a.h"\n#elif 1 /* or\nso */ + \\\n1\n__LINE__\n#endif FLAG', ()),
    ],
)
def test_flatten_preserves_the_tokens_of_every_branch(clang19, tmp_path, source, defines):
    source += "\nend __LINE__\n"
    prelude, text = flatten(tmp_path, source, defines)
    for device in ("-DFLAG", "-UFLAG"):
        expected = preprocess(
            clang19, write_project(tmp_path / "files", HEADERS), f"{prelude}#line 1\n{source}", device
        )
        assert expected
        assert preprocess(clang19, tmp_path / "alone", prelude + text, device) == expected


@pytest.mark.parametrize(
    "text", ["SELF", "ALIAS(1, (2, 3))", "PAIR", "MANY(1, 2,3)", "GLUE(, b) GLUE(a,) GLUE(SE, LF)", "NONE()"]
)
def test_macros_expand_as_in_clang(clang19, tmp_path, text):
    macros = {
        "SELF": "SELF SELF + 1",
        "ALIAS": "ALIAS PAIR",
        "PAIR": "PAIR(a, b) b - a",
        "MANY": "MANY(a, ...) #__VA_ARGS__ a",
        "GLUE": "GLUE(a, b) x a ## b",
        "NONE": "NONE() none",
    }
    ((_, result),) = iter_expansions(text, {name: [definition] for name, definition in macros.items()})
    lines = "".join(f"#define {definition}\n" for definition in macros.values())
    assert result.split() == preprocess(clang19, tmp_path, lines + text)


def test_flatten_fails_the_compile_for_an_unknown_header_value(clang19, tmp_path):
    prelude, text = flatten(tmp_path, QUOTE + "#include STR(NAME.h)", (("NAME", "b"),), selectable=["NAME"])
    assert preprocess(clang19, tmp_path, prelude + text) == ["from_b"]
    assert preprocess(clang19, tmp_path, f"{prelude}#undef NAME\n#define NAME a\n{text}") is None
    with pytest.raises(FlattenError, match="a host can request another value"):
        flatten(tmp_path, "#include H", (("H", '"a.h"'),), selectable=["H"])


@pytest.mark.parametrize(
    "source",
    [
        '#define H "a.h"\n#pragma push_macro("H")\n#pragma pop_macro("H")\n#include H',
        '#define HAS(x) __has_include(x)\n#if HAS("a.h")\nconstant int found = 1;\n#endif',
        '#include "once.h"\n#include "once.h"',
        "#include <stdbool.h>",
    ],
)
def test_package_routes_no_source_that_differs_from_the_project(workspace, source):
    files = {
        "k.cl": f"{source}\n#define VALUE 1\n{KERNEL}",
        "a.h": "",
        "once.h": '_Pragma("once") typedef int t;',
    }
    with pytest.raises(clforge.ReleaseRefused, match="the source of k differs from the project's"):
        package_source(files)
    get_source = package_source(files, allow_partial=True)
    assert (get_source("gfx1030"), get_source("unknown")) == (None, None)
    assert not Path("r.zip.unpacked/source").exists()


def test_package_detects_a_wrong_flattened_text(workspace, monkeypatch):
    flatten = Flattener.flatten
    monkeypatch.setattr(fallback.Flattener, "flatten", lambda self: flatten(self).replace(b"42", b"43"))
    source = f"#ifdef __gfx1100__\n#define VALUE 42\n#else\n#define VALUE 1\n#endif\n{KERNEL}"
    get_source = package_source({"k.cl": source}, allow_partial=True)
    assert [bool(get_source(name)) for name in ("gfx1030", "gfx1100", "gfx1101")] == [True, False, True]


@pytest.mark.parametrize(
    "source",
    [
        f'// comment\n#include "h.h"\n{KERNEL}'.replace("\n", "\r"),
        f'#import "h.h"\n{KERNEL}',
        f'R"(\n#include "h.h"\n{KERNEL})"\n',
        f'#ifdef __gfx1030__\n#define VALUE 1\n#else\n#include "h.h"\n#endif\n{KERNEL}',
        f'#ifdef __clang__\n#define VALUE 1\n#else\n#include "h.h"\n#endif\n{KERNEL}',
        f'#ifdef __Tahiti__\n#include "h.h"\n#else\n#define VALUE 1\n#endif\n{KERNEL}',
        f'#include "link/library.h"\n#include "x.h"\nconstant char name[] = __FILE__;\n{KERNEL}',
    ],
)
def test_source_contains_the_headers_of_every_device_and_no_others(workspace, source):
    write_project(
        workspace, {"shared/x.h": "#define VALUE 424242", "shared/sub/library.h": '#include "../x.h"'}
    )
    Path("link").symlink_to("shared/sub")
    header = '#define VALUE 424242\n#ifndef __OPENCL_VERSION__\n#include "host.h"\n#endif'
    text = package_source({"k.cl": source, "h.h": header, "x.h": "", "host.h": "// private"})("gfx900")
    assert "424242" in text
    assert "private" not in text


def test_source_gets_the_target_macros_that_the_runtime_lacks(workspace, clang19):
    source = f"#if defined __GFX10__\n#define VALUE 10\n#else\n#define VALUE 0\n#endif\n{KERNEL}"
    get_source = package_source({"k.cl": source})
    for device, macro, expected in (
        ("gfx1010", "-D", "10;"),
        ("gfx900", "-D", "0;"),
        ("gfx1010", "-U", "0;"),
    ):
        assert expected in preprocess(clang19, workspace / "empty", get_source(device), f"{macro}__AMDGCN__")


def test_source_is_not_routed_where_it_has_a_preprocessor_error(workspace):
    files = {
        "k.cl": f"#if !defined __clang__ || defined __GFX11__\n#error\n#endif\n#define VALUE 1\n{KERNEL}"
    }
    get_source = package_source(files, targets="gfx900")
    devices = (("gfx900", "rocm"), ("gfx900", "hsail"), ("gfx1100", "rocm"))
    assert [bool(get_source(*device)) for device in devices] == [True, False, False]
    with pytest.raises(clforge.ReleaseRefused, match="does not apply: it has a preprocessor error"):
        clforge.package("build/clforge", out="r.zip", runtimes="windows")


def test_source_of_wave64_is_routed_only_to_wave64_gpus(workspace):
    get_source = package_source({"k.cl": KERNEL}, wave=64, defines={"VALUE": 1})
    devices = ("gfx900", "ellesmere", "gfx1030", "gfx1100", "unknown")
    assert [bool(get_source(name)) for name in devices] == [True, True, False, False, False]
    with pytest.raises(clforge.ReleaseRefused, match="a driver cannot be asked for wave = 64"):
        clforge.package("build/clforge", out="r.zip", targets="gfx1100")


def test_source_that_assumes_wave64_is_not_routed_to_wave32_gpus(workspace):
    source = """kernel __attribute__((reqd_work_group_size(64, 1, 1))) void k(global int *out) {
        volatile local int partial[64];
        int lane = get_local_id(0);
        partial[lane] = out[lane];
        if (lane < 32) out[lane] = partial[lane] + partial[lane + 32];
    }"""
    get_source = package_source({"k.cl": source}, targets="gfx900")
    assert [bool(get_source(name)) for name in ("gfx906", "gfx1100", "unknown")] == [True, False, False]


def test_source_with_inline_assembly_is_not_routed_to_legacy_drivers(workspace):
    get_source = package_source(
        {"k.cl": 'kernel void k(global int *a) { __asm__ volatile("s_nop 0"); *a = 1; }'}
    )
    assert [bool(get_source("gfx906", driver)) for driver in ("rocm", "hsail")] == [True, False]


def test_source_is_not_routed_to_a_gpu_whose_cell_has_a_source_error(workspace):
    source = "kernel void k(global int *a) { int w[4] = {0};\n#ifdef __gfx900__\nw[4] = 1;\n#endif\n*a = w[*a & 3]; }"
    get_source = package_source({"k.cl": source}, targets=["gfx900", "gfx1030"], allow_partial=True)
    assert [bool(get_source(name)) for name in ("gfx900", "gfx1030")] == [False, True]


def test_flatten_inlines_each_guarded_header_once(tmp_path):
    def make_header(index):
        includes = "".join(f'#include "{other}.h"\n' for other in reversed(range(index)))
        return f"#ifndef H{index}\n#define H{index}\n{includes}body_{index}\n#endif\n"

    files = {f"{index}.h": make_header(index) for index in range(40)}
    write_project(tmp_path, files)
    texts = {get_file_id(tmp_path / name): text.encode() for name, text in files.items()}
    assert Flattener(tmp_path, Recipe(("39.h",)), texts, ()).flatten().count(b"body_") == 40


def write_include_tree(generator):
    """Headers of equal names in several directories, which include each other. Each adds tokens to a sum."""
    directories, names = (".", "inc", "sys", "real/sub", "real"), ("a.h", "b c.h", "é#$.h", "d=1;.inc")
    paths = [Path(directory, name) for directory in directories for name in names]
    paths = [path for path in paths if path.parent.name == "sys" or generator.random() < 0.5]
    for directory in directories:
        Path(directory).mkdir(parents=True, exist_ok=True)
    Path("link").symlink_to("real/sub")

    def make_includes(candidates):
        lines = []
        for name in generator.choices(candidates, k=generator.randrange(1, 4)) if candidates else ():
            prefixed = generator.choice(["", "link/", "link/../", "inc/../inc/"]) + name
            quoted = f'"{prefixed if Path(prefixed).exists() else name}"'
            line = generator.choice(
                [f"#include {quoted}"] * 3 + [f" # include /**/ <{name}>", f"#import {quoted}"]
            )
            condition = generator.choice(
                ["1", "1", "defined __GFX9__", "!defined __AMD__", '__has_include("a.h")']
            )
            lines.append(line if condition == "1" else f"#if {condition}\n{line}\n#else\n+ __LINE__\n#endif")
        return lines

    for index, path in enumerate(paths):
        lines = [f"+ {index} * __LINE__", *make_includes(names[names.index(path.name) + 1 :])]
        if path.parent.name == "inc" and generator.random() < 0.3:
            lines.append(
                f"#if __has_include_next(<{path.name}>)\n#pragma once\n#include_next <{path.name}>\n#endif"
            )
        generator.shuffle(lines)
        guard = f"GUARD_{generator.choice([index, index, 'SHARED'])}"
        template = generator.choice(
            ["{}", "#pragma once\n{}\n", f"#ifndef {guard}\n#define {guard}\n{{}}\n#endif"]
        )
        text = generator.choice(["", "", "\ufeff"]) + template.format("\n".join(lines))
        write(path, text.replace("\n", generator.choice(["\n", "\r\n", "\r"])))
    write("k.cl", "\n".join(["kernel void k(global int *a) { *a = 0", *make_includes(names) * 2, "; }"]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLFORGE_TEST_SEEDS", "4"))))
def test_random_include_trees_give_equal_fallbacks_and_no_stale_release(workspace, clang19, seed):
    write_include_tree(generator := random.Random(seed))
    flags = {"include": [".", "inc", "sys"], "targets": "gfx900"}
    get_source = package_source({}, **flags)
    for device, macros in (
        ("gfx900", ["-D__AMD__", "-D__GFX9__"]),
        ("gfx1100", ["-D__AMD__"]),
        ("unknown", []),
    ):
        expected = preprocess(clang19, workspace, '#include "k.cl"', "-Iinc", "-Isys", *macros)
        assert expected
        assert preprocess(clang19, workspace / "empty", get_source(device, "other"), *macros) == expected
    # After any edit or new file, `package` refuses, or the binary is still the one that the sources give.
    stored = Path("build/clforge/k-gfx900-64.hsaco").read_bytes()
    for _ in range(3):
        write(
            Path(generator.choice([".", "inc", "real"]), generator.choice(["a.h", "b c.h", "d=1;.inc"])),
            "+ 9999\n",
        )
        try:
            clforge.package("build/clforge", out="r.zip", source_fallback=False)
        except clforge.ReleaseRefused as refusal:
            assert "is stale" in str(refusal)
            break
        clforge.build("k.cl", out="fresh", cache=False, **flags)
        assert Path("fresh/k-gfx900-64.hsaco").read_bytes() == stored


def test_each_matrix_value_ships_its_own_header(clang19, tmp_path):
    config = 'targets = ["gfx900"]\n[program.k]\nsources = ["k.cl"]\n'
    files = {
        "clforge.toml": config + 'matrix = { HASH = ["md5", "sha"] }',
        "k.cl": QUOTE + "kernel void k(global int *a) {\n#include STR(HASH.h)\n}\n",
        "md5.h": "*a = 5;\n",
        "sha.h": "*a = 256;\n",
    }
    built = build_project(write_project(tmp_path / "project", files), clang19)
    assert not clforge.package(built, out=tmp_path / "r.zip", source_fallback=True).warnings
    directory = unpack_archive(tmp_path / "r.zip")
    last = read_index(directory)["programs"]["k"]["candidates"][-1]
    assert (last["kind"], last["defines"]) == ("source", {"HASH": "sha"})
    standalone = {"clforge.toml": config, "k.cl": last["prelude"] + (directory / last["file"]).read_text()}
    rebuilt = build_project(write_project(tmp_path / "alone", standalone), clang19)
    assert (rebuilt / "k-gfx900-64.hsaco").read_bytes() == (built / "k-HASH_sha-gfx900-64.hsaco").read_bytes()
