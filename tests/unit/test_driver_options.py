"""The options that loaders pass to clBuildProgram."""

import pytest

from clforge import load_catalog
from clforge.builds.drivers import (
    CLANG_DRIVERS,
    DRIVER_KINDS,
    get_binary_options,
    get_source_drivers,
    get_source_options,
)
from clforge.model.binary import Binary
from clforge.model.cell import Recipe

UNIFORM = "-cl-std=CL2.0 -cl-uniform-work-group-size"


def make_recipe(options, **fields):
    return Recipe(("k.cl",), options=tuple(options.split()), **fields)


@pytest.mark.parametrize(
    ("format", "version", "options", "expected"),
    [
        ("hsa", 4, "", UNIFORM),
        ("hsa", 3, "-cl-std=CL1.1 -cl-mad-enable", UNIFORM),
        ("hsa", 4, "-cl-uniform-work-group-size", UNIFORM),
        ("hsa", 4, "-cl-std=CL3.0 -Wf,-cl-uniform-work-group-size", UNIFORM),
        ("hsa", 4, "-cl-std=CL2.0", ""),
        ("hsa", 5, "-cl-uniform-work-group-size", ""),
        ("hsail", None, "-cl-uniform-work-group-size -cl-mad-enable", "-cl-mad-enable -fno-bin-llvmir"),
        ("amdil", None, "", "-legacy"),
    ],
)
def test_get_binary_options(format, version, options, expected):
    binary = Binary(format, code_object_version=version)
    assert " ".join(get_binary_options(make_recipe(options), binary, load_catalog()["gfx803"])) == expected


@pytest.mark.parametrize(
    ("options", "expected_options", "expected_drivers"),
    [
        (
            "-cl-uniform-work-group-size -O2 -Wall -g -fno-unroll-loops -Wb,-amdgpu-x -DX -Ix",
            "",
            DRIVER_KINDS,
        ),
        (UNIFORM, UNIFORM, DRIVER_KINDS),
        ("-fwrapv -cl-mad-enable", "-cl-mad-enable -Wf,-fwrapv", CLANG_DRIVERS),
        ("-cl-std=CL3.0", None, ()),
        ("-cl-std=CLC++", None, ()),
        ("-Xclang -fwrapv", None, ()),
    ],
)
def test_source_goes_only_to_drivers_that_take_its_options(options, expected_options, expected_drivers):
    drivers, reason = get_source_drivers(make_recipe(options), 64)
    assert (drivers, reason is None) == (expected_drivers, expected_drivers == DRIVER_KINDS)
    assert expected_options in (None, " ".join(get_source_options(make_recipe(options))))


def test_source_of_opencl_3_goes_to_other_vendors():
    assert get_source_drivers(make_recipe("-cl-std=CL3.0"), None)[0] == ("other",)
