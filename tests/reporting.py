"""Real builds for the report tests, and functions that decode a page without a browser."""

import base64
import json
import re
import shutil
import zlib
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import clforge
from tests.support import CASES

SUM = """\
#include "step.h"
kernel void sum(global float *v, int n) {
    float total = 0;
    for (int i = 0; i < n; i++)
        total += twice(v[i]);
    v[get_global_id(0)] = total * FACTOR;
}
kernel void clear(global int *v) { v[get_global_id(0)] = 0; }
"""
STEP = "static float twice(float x) {\n    return x * x + 3;\n}\n"
# N values are live at once, so N controls the VGPR count.
HEAVY = """\
kernel void stir(global uint *io, int rounds) {
    uint s[N];
    #pragma unroll
    for (int i = 0; i < N; i++) s[i] = io[get_global_id(0) * N + i];
    for (int r = 0; r < rounds; r++) {
        #pragma unroll
        for (int i = 0; i < N; i++) s[i] += s[(i + 1) % N] ^ r;
    }
    #pragma unroll
    for (int i = 0; i < N; i++) io[get_global_id(0) * N + i] = s[i];
}
"""
DOT = """\
kernel void dots(global int *v) {
    v[0] = __builtin_amdgcn_sdot4(v[1], v[2], v[3], false);
}
"""
CALLS = """\
__attribute__((noinline)) float cube(float x) { return x * x * x; }
kernel void caller(global float *v, int n) {
    for (int i = 0; i < n; i++) v[i] = cube(v[i]);
}
"""
# The assembly overwrites all SGPRs, while the arguments are live.
SCALAR = """\
kernel void scalar(global int *v, int16 a) {
    __asm__ volatile("" :: "s"(a));
    __asm__ volatile("" ::: CLOBBERS);
    __asm__ volatile("" :: "s"(a));
    *v = 1;
    __asm__ volatile(".long 0xffffffff");
}
""".replace("CLOBBERS", ", ".join(f'"s{index}"' for index in range(4, 100) if index not in (32, 33)))
MARKUP = "=1+1 </script><img src=x onerror=alert(1)> | *a* [b](c) `d` &amp; ]]> %0A, ::error::"


def _make_config(targets, values, extra_config=""):
    return f"""\
targets = {targets}
[program.sum]
sources = ["sum.cl"]
defines = {{ FACTOR = 2 }}
[program.heavy]
sources = ["heavy.cl"]
defines = {{ N = {values} }}
{extra_config}"""


_FILES = {"sum.cl": SUM, "step.h": STEP, "heavy.cl": HEAVY, "dot.cl": DOT}
_PROJECTS = {
    "clean": _FILES | {"clforge.toml": _make_config(["gfx900", "gfx1030", "gfx1031"], 8)},
    "failing": _FILES
    | {
        "sum.cl": SUM.replace("clear", "wipe").replace("int n)", "long n)"),
        "clforge.toml": _make_config(["gfx900", "gfx1030"], 60, '[program.dot]\nsources = ["dot.cl"]'),
    },
    "pressure": {
        "spills.cl": (CASES / "spills/a.cl").read_text(),
        "calls.cl": CALLS,
        "scalar.cl": SCALAR,
        "clforge.toml": """\
targets = ["gfx900", "gfx90a"]
program.spills.sources = ["spills.cl"]
program.scalar.sources = ["scalar.cl"]
program.calls = { sources = ["calls.cl"], options = "-mllvm -amdgpu-s-branch-bits=4" }
""",
    },
    "fallback": _FILES
    | {
        "lds.cl": (CASES / "lds/a.cl").read_text(),
        "clforge.toml": """\
targets = ["gfx803", "gfx1010", "gfx1100"]
runtimes = ["rocm", "windows"]
program.sum = { sources = ["sum.cl"], defines = { FACTOR = 2 }, source_fallback = true }
program.lds = { sources = ["lds.cl"], source_fallback = true }
""",
    },
    "generic": _FILES
    | {
        "clforge.toml": 'targets = ["gfx11-generic"]\nprogram.sum = { sources = ["sum.cl"], defines = { FACTOR = 2 } }'
    },
    "tested": {
        "scale.cl": "kernel void scale(global int *v) {\n    v[get_global_id(0)] *= 2;\n}\n",
        "clforge.toml": """\
targets = ["gfx900", "gfx1030"]
[program.scale]
sources = ["scale.cl"]
test = [
    { name = "doubles", kernel = "scale", global_size = [2], args.v = [1, 2], expected.v = [2, 4] },
    { name = "<triples>", kernel = "scale", global_size = [2], args.v = [1, 2], expected.v = [3, 6] },
    { name = "overrun", kernel = "scale", global_size = [3], args.v = [1, 2], targets = ["gfx900"] },
]
""",
    },
    "markup": {
        "a b,é#1.cl": f"\ufeff// {MARKUP}\r\n#error {MARKUP}\r\n",
        "clforge.toml": f'targets = ["gfx900"]\n[program."{MARKUP}"]\nsources = ["a b,é#1.cl"]',
    },
}


@cache
def _get_shared_directory():
    return TemporaryDirectory(prefix="clforge-tests-")


@cache
def _build_project(name):
    directory = Path(_get_shared_directory().name, name)
    directory.mkdir()
    for file, text in _PROJECTS[name].items():
        (directory / file).write_bytes(text.encode())
    run = clforge.test if name == "tested" else clforge.build
    run(config=directory / "clforge.toml", toolchains=["clang-19"], cache=False)
    return directory


def copy_build(name, destination):
    """Copy a project, which is compiled once for all tests, and return its build directory."""
    return shutil.copytree(_build_project(name), destination / name) / "build" / "clforge"


def read_light_page(name):
    return (_build_project(name) / "build/clforge/report.html").read_text(encoding="utf-8")


@cache
def render_full_page(name, baseline=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLFORGE_CACHE_DIR", f"{_get_shared_directory().name}/cache")
        old = baseline and _build_project(baseline) / "build/clforge"
        return clforge.report(_build_project(name) / "build/clforge", baseline=old).text


@contextmanager
def edit_manifest(directory):
    file = directory / "manifest.json"
    manifest = json.loads(file.read_bytes())
    yield manifest
    toolchains = manifest["toolchains"]
    for cell in manifest["cells"]:  # a test may assign another toolchain to a cell
        toolchains.setdefault(cell["toolchain"], next(iter(toolchains.values())))
    file.write_text(json.dumps(manifest))


def get_cell(manifest, id):
    return next(cell for cell in manifest["cells"] if cell["id"] == id)


def decode_blob(html, id):
    return json.loads(zlib.decompress(base64.b64decode(re.search(f'id="{id}">([^<]*)<', html)[1])))


def get_code(html, id):
    data = decode_blob(html, "data")
    return data["codes"][data["cell_codes"][data["cells"].index(get_cell(data, id))]]


def get_function(html, id, name):
    return next(function for function in get_code(html, id)["functions"] if function["name"] == name)
