"""Runs hashcat's unmodified MD5 kernel on 30 targets, against a test vector of RFC 1321."""

import shlex
from pathlib import Path

import numpy as np

import clforge
from benchmarks.differential.corpora import create_hashcat_arguments, get_hashcat_options
from benchmarks.differential.harness import Comparison
from benchmarks.speed import SELECTORS
from clforge.emulator.loader import read_parameters

_DIGEST_OF_ABC = "900150983cd24fb0d6963f7d28e17f72"
_INITIAL_STATE = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476], np.uint32)
_KERNEL = "m00000_s04"


def iter_digest_comparisons(kernel_directory, toolchain, directory):
    """Work-item N tries three prefixes with the character N + 64, so only its pair (35, 1) is `abc`."""
    options = shlex.join((*get_hashcat_options(kernel_directory), "-include", "opencl-c.h"))
    source, out = Path(kernel_directory, "m00000_a3-optimized.cl"), Path(directory, "digest")
    clforge.build(
        source,
        targets=[*SELECTORS.split(","), "gfx909"],
        options=options,
        out=out,
        toolchains=[toolchain.path],
        check=False,
    )
    for path in sorted(out.rglob("*.hsaco")):
        args = create_hashcat_arguments(read_parameters(path, _KERNEL), 64, 3)
        passwords = args["pws"][: 64 * 65].reshape(64, 65)
        passwords[:] = 0
        passwords[:, 0], passwords[:, 14], passwords[:, 64] = 0x80400000 + (np.arange(64) << 16), 24, 3
        args["words_buf_r"][:3] = np.frombuffer(b"aa\0\0ab\0\0ac\0\0", np.uint32)
        args["digests_buf"][:4] = np.frombuffer(bytes.fromhex(_DIGEST_OF_ABC), np.uint32) - _INITIAL_STATE
        run = clforge.run_kernel(path, _KERNEL, global_size=64, args=args, toolchain=toolchain)
        result = (run.status, int(args["d_return_buf"][0]), args["plains_buf"][:3].tolist())
        is_right = result == ("passed", 1, [35, 0, 1])
        yield (
            path.stem,
            Comparison("MD5", "agrees" if is_right else "DISAGREES", "" if is_right else str(result)),
        )
