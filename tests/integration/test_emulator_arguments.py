"""How `run_kernel` passes arguments, and how it refuses wrong ones."""

import pickle
import struct

import numpy as np
import pytest

import clforge
from clforge import Image, LocalMemory, Sampler, UsageError
from clforge.emulator.errors import ArgumentError
from clforge.emulator.loader import read_parameters
from tests.emulator_support import build_runner

SOURCE = """
typedef struct { char tag; float weight; } Entry;
kernel void add(global float *out, global const float *in, uchar count, float3 vector, Entry entry, local int *tile) {
    out[get_global_id(0)] = in[get_global_id(0)] + count + vector.z + entry.weight;
}
kernel void sample(read_only image2d_t image, sampler_t sampler) {}
__attribute__((reqd_work_group_size(8, 2, 1))) kernel void fixed(void) {}
"""


@pytest.fixture(scope="module")
def runner(clang19, tmp_path_factory):
    return build_runner(clang19, "gfx1030", SOURCE, tmp_path_factory.mktemp("arguments"))


def create_arguments(**changes):
    buffers = {"out": np.zeros(8, np.float32), "in": np.arange(8, dtype=np.float32)}
    values = {"count": 200, "vector": (0, 0, 30), "entry": struct.pack("bf", 1, 0.5), "tile": LocalMemory(4)}
    return buffers | values | changes


def test_read_parameters_gives_types(runner):
    parameters = read_parameters(runner.args[0], "add")
    assert [(item.kind, item.dtype, item.width, item.is_read_only) for item in parameters] == [
        ("buffer", "float32", 1, False),
        ("buffer", "float32", 1, True),
        ("value", "uint8", 1, False),
        ("value", "float32", 4, False),
        ("value", None, 1, False),
        ("local", "int32", 1, False),
    ]


def test_run_kernel_updates_strided_and_aliased_arrays(runner):
    base, progress = np.arange(16, dtype=np.float32), []
    args = create_arguments(out=base[::2], **{"in": base[::2]}, count=np.int64(200))
    assert (
        runner("add", global_size=8, args=args, on_progress=lambda *x: progress.append(x)).status == "passed"
    )
    assert (base == np.arange(16) + np.resize([230.5, 0], 16)).all()
    assert progress == [(8, 8)]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("out", np.zeros(8), "float\\* needs an array of float32, not of float64"),
        ("out", [0.0] * 8, "expected a NumPy array .* not list"),
        ("out", np.frombuffer(bytes(32), np.float32), "the array is read-only"),
        ("count", 256, "256 is out of the range of uchar"),
        ("count", 1.5, "uchar needs an integer"),
        ("count", "1", "expected a number or bytes, not str"),
        ("count", None, "expected a number or bytes, not NoneType"),
        ("vector", 1.0, "float3 needs 4 numbers, not 1"),
        ("vector", [1, [2, 3]], "expected a number or bytes"),
        ("vector", (1e300, 0, 0), "out of the range of float3"),
        ("entry", b"abc", "expected 8 bytes, not 3"),
        ("entry", (1, 2), "its type is unknown"),
        ("tile", 16, "expected clforge.LocalMemory"),
        ("tile", LocalMemory(0), "size_bytes must be a positive integer"),
        ("cuont", 1, "no such parameter. Did you mean 'count'"),
    ],
)
def test_run_kernel_names_the_wrong_argument(runner, name, value, expected):
    with pytest.raises(ArgumentError, match=f"^Argument '{name}': .*{expected}") as error:
        runner("add", global_size=8, args=create_arguments(**{name: value}))
    assert pickle.loads(pickle.dumps(error.value)).argument == name


def test_run_kernel_refuses_partly_overlapping_arrays(runner):
    base = np.zeros(9, np.float32)
    with pytest.raises(ArgumentError, match="overlaps 'out'"):
        runner("add", global_size=8, args=create_arguments(out=base[1:], **{"in": base[:8]}))


@pytest.mark.parametrize(
    ("image", "sampler", "expected"),
    [
        (np.zeros((2, 2, 3), np.float32), Sampler(), r"not the shape \(2, 2, 3\)"),
        (np.zeros((2, 2)), Sampler(), "no channel type stores float64"),
        (Image(np.zeros((2, 2), np.uint8), "RGBA"), Sampler(), "channel_order must be one of A, R,"),
        (Image(np.zeros((2, 2), np.uint8), channel_type="FLOAT"), Sampler(), "UNSIGNED_INT8, UNORM_INT8"),
        (np.zeros((2, 2), np.uint8), Sampler(addressing="repeat"), "needs normalized coordinates"),
        (np.zeros((2, 2), np.uint8), Sampler(filter="cubic"), "filter must be one of"),
    ],
)
def test_run_kernel_refuses_wrong_image_or_sampler(runner, image, sampler, expected):
    with pytest.raises(ArgumentError, match=expected):
        runner("sample", global_size=1, args=[image, sampler])


@pytest.mark.parametrize(
    ("kernel", "options", "expected"),
    [
        ("ad", {}, "no kernel 'ad'. Did you mean 'add'"),
        ("add", {"args": [1]}, r"takes 6 arguments \(out, in,"),
        ("add", {"args": {}}, "'out': no value is given"),
        ("add", {"global_size": 0}, "global_size must be 1 to 3 integers"),
        ("add", {"global_size": 8.0}, "global_size must be 1 to 3 integers"),
        ("add", {"local_size": 3}, "not a multiple of local_size"),
        ("add", {"local_size": (2, 2)}, "as many dimensions"),
        ("add", {"global_size": 512, "local_size": 512}, "but 'add' allows 256"),
        ("add", {"global_size": 1 << 31, "local_size": 1}, "work-groups; the limit is"),
        ("add", {"args": create_arguments(tile=LocalMemory(1 << 17))}, "131,072 bytes of local memory"),
        ("add", {"max_steps": 0}, "max_steps must be an integer of at least 1"),
        ("fixed", {"global_size": (8, 2), "local_size": (4, 2)}, r"requires \(8, 2, 1\)"),
    ],
)
def test_run_kernel_refuses_wrong_launch(runner, kernel, options, expected):
    with pytest.raises(UsageError, match=expected):
        runner(kernel, **{"global_size": 8, "args": create_arguments()} | options)


def test_run_kernel_refuses_missing_and_truncated_files(runner, tmp_path):
    with pytest.raises(UsageError, match="Cannot read"):
        clforge.run_kernel(tmp_path / "cut.hsaco", "add", global_size=1)
    (tmp_path / "cut.hsaco").write_bytes(runner.args[0].read_bytes()[:-200])
    with pytest.raises(UsageError, match=r"not a valid code object\. The file is truncated"):
        clforge.run_kernel(tmp_path / "cut.hsaco", "add", global_size=1)
