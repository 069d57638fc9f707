"""Launches of darktable's and hashcat's kernels, with generated arguments."""

import random
import re
import struct
from itertools import cycle
from pathlib import Path

import numpy as np

import clforge
from benchmarks.differential.harness import Case, compare_exactly, compile_launch
from benchmarks.differential.references import Launch
from clforge.emulator.loader import read_parameters
from clforge.formats.elf import Elf
from clforge.formats.metadata import read_metadata

_HASHCAT_DEFINES = (
    "KERNEL_STATIC XM2S(x)=#x M2S(x)=XM2S(x) LOCAL_MEM_TYPE=1 VENDOR_ID=1 CUDA_ARCH=0 VECT_SIZE=1 DEVICE_TYPE=4 "
    "DGST_R0=0 DGST_R1=3 DGST_R2=2 DGST_R3=1 DGST_ELEM=4 KERN_TYPE=0 ATTACK_EXEC=11 ATTACK_KERN=3 ATTACK_MODE=3"
)
# A kernel writes nothing unless a hash matches, so its comparison is replaced with a store of the hash.
_STORE_DIGESTS = """\
#ifndef __AMDGCN__
#undef VENDOR_ID
#define VENDOR_ID (1u << 31)
#endif
#include M2S(INCLUDE_PATH/inc_vendor.h)
#include M2S(INCLUDE_PATH/inc_types.h)
#include M2S(INCLUDE_PATH/inc_simd.h)
#include M2S(INCLUDE_PATH/inc_scalar.h)
#undef COMPARE_M_SIMD
#undef COMPARE_M_SCALAR
#define COMPARE_M_SIMD(a, b, c, d) { ((global uint4 *)plains_buf)[gid * 4 + il_pos] = (uint4)((u32)(a), (u32)(b), (u32)(c), (u32)(d)); }
#define COMPARE_M_SCALAR COMPARE_M_SIMD
"""  # noqa: E501
# The first write uninitialized channels; the others follow tables that only darktable computes.
_EXCLUDED_KERNELS = (
    *("ppg_demosaic_green", "inpaint_mask", "filmic_inpaint_noise", "retouch_image_rgb2lab"),
    *("vng_lin_interpolate", "vng_interpolate", "warp_kernel"),
)
_PASSWORD_WORDS = 65  # 64 words and a length


def _list_kernels(path):
    return [kernel.name for kernel in read_metadata(Elf(path.read_bytes())).kernels]


def _create_darktable_argument(parameter, body, size, generator):
    dtype, name = np.dtype(parameter.dtype or "int32"), parameter.name.lower()
    if parameter.kind == "image":
        if re.search(rf"_imageui\s*\(\s*{parameter.name}\b", body):
            return clforge.Image(generator.integers(0, 3, (size, size, 4), np.uint32))
        return clforge.Image(generator.uniform(0.05, 0.95, (size, size, 4)).astype(np.float32))
    if parameter.kind == "local":
        return clforge.LocalMemory(8192)
    if parameter.kind == "buffer":
        count = max(1 << 17, 8 * size * size)
        if "iccprofile" in parameter.type_name:
            profile = generator.uniform(0.05, 0.95, 64).astype(np.float32)
            profile.view(np.int32)[18] = 256  # the size of its look-up table
            return profile
        if parameter.dtype is None or dtype.kind == "f":
            return generator.uniform(0.05, 0.95, count).astype(parameter.dtype or np.float32)
        return generator.integers(0, 3, count).astype(dtype)
    if dtype.kind == "f":
        return generator.uniform(0.3, 0.9, parameter.width).astype(dtype).tobytes()
    is_extent = re.search(r"width|height|^[iorb]?_?(w|h|wd|ht)$", name)
    value = size if is_extent else 0x94949494 if "filters" in name else 8 if "blocksize" in name else 1
    return np.full(parameter.size // dtype.itemsize, value).astype(dtype).tobytes()


def _compare_approximately(actual, expected, target):
    flags = [
        ~np.isclose(a, b, 2e-3, 2e-4, equal_nan=True) if a.dtype.kind == "f" else a != b
        for a, b in zip(actual, expected, strict=True)
    ]
    return {"": np.concatenate([item.ravel() for item in flags])}


def iter_darktable_cases(kernel_directory, toolchain, target, directory, size=16, file_names=None):
    for file in sorted(Path(kernel_directory).glob("*.cl")):
        if file_names and file.name not in file_names:
            continue
        launch = Launch(file.read_text(), "", (size, size), (8, 8), [], (f"-I{kernel_directory}",))
        path = compile_launch(launch, toolchain, target, directory)
        for name in _list_kernels(path):
            if not (match := re.search(rf"\b{name}\s*\(.*?\n}}", launch.source, re.DOTALL)):
                continue  # it comes from an included file, which has cases of its own
            if name in _EXCLUDED_KERNELS:
                continue
            body, generator = match[0], np.random.default_rng(0)
            args = [
                _create_darktable_argument(item, body, size, generator)
                for item in read_parameters(path, name)
            ]
            yield Case(f"{file.name} {name}", launch._replace(kernel=name, args=args), _compare_approximately)


def get_hashcat_options(kernel_directory):
    defines = (*_HASHCAT_DEFINES.split(), f"INCLUDE_PATH={kernel_directory}")
    return f"-I{kernel_directory}", *(f"-D{define}" for define in defines)


def create_hashcat_arguments(parameters, item_count, candidate_count):
    """Random passwords of 8 bytes. All else is zero, so a salt is empty."""
    generator = np.random.default_rng(0)
    args = {item.name: np.zeros(max(1 << 14, 80 * item_count), np.uint32) for item in parameters}
    passwords = args["pws"][: item_count * _PASSWORD_WORDS].reshape(item_count, -1)
    passwords[:, :2], passwords[:, -1] = (
        generator.integers(0, 1 << 32, (item_count, 2)) & 0x7F7F7F7F | 0x20202020,
        8,
    )
    for name in args.keys() & {"words_buf_r", "bfs_buf"}:
        args[name][:candidate_count] = np.arange(candidate_count)
    # kernel_param_t: the bitmap's mask and shifts, the salt, the loop, candidates, digests, and work-items.
    settings = struct.pack("<11I4x2Q", 0, 0, 0, 0, 0, 1, candidate_count, 1, 0, 0, 0, 0, item_count)
    args["kernel_param"].view(np.uint8)[: len(settings)] = list(settings)
    return args


def iter_hashcat_cases(kernel_directory, toolchain, targets, directory, count):
    """Yields each case with the target whose turn it is."""
    files = sorted(Path(kernel_directory).glob("m*_a3-optimized.cl"))
    random.Random(0).shuffle(files)
    for file, target in zip(files[:count], cycle(targets), strict=False):
        launch = Launch(
            _STORE_DIGESTS + file.read_text(), "", (64,), (64,), [], get_hashcat_options(kernel_directory)
        )
        options = ("-include", "opencl-c.h")
        path, name = compile_launch(launch, toolchain, target, directory, options), f"{file.name[:6]}_m04"
        args = create_hashcat_arguments(read_parameters(path, name), 64, 2)
        yield (
            Case(file.name, launch._replace(kernel=name, args=list(args.values())), compare_exactly, options),
            target,
        )
