"""Runs a kernel's source on PoCL or Oclgrind, each in a process of its own."""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
lazy import pyopencl as cl

import clforge

LIBRARIES = {"pocl": "libpocl.so.2", "oclgrind": "/usr/lib/oclgrind/liboclgrind-rt-icd.so"}


class Launch(NamedTuple):
    """A `clforge.Image` in `args` is a 2-D RGBA image of float32 or uint32."""

    source: str
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    args: list
    options: tuple[str, ...] = ()


class ReferenceRun(NamedTuple):
    arrays: list  # of the buffers and images; empty if the reference failed
    errors: str = ""
    cpu_seconds: float = 0  # of the launch alone
    build_cpu_seconds: float = 0


def get_arrays(args):
    values = (item.data if isinstance(item, clforge.Image) else item for item in args)
    return [value for value in values if isinstance(value, np.ndarray)]


def _configure_process(name, directory):
    Path(directory, f"{name}.icd").write_text(LIBRARIES[name])
    os.environ.update(
        OCL_ICD_VENDORS=directory,
        OCLGRIND_DATA_RACES="1",
        OCLGRIND_CONSTANT_MEM_SIZE=str(1 << 26),
        OCLGRIND_NUM_THREADS="1",
        OCLGRIND_MAX_ERRORS="1",
        POCL_MAX_PTHREAD_COUNT="1",
        POCL_WORK_GROUP_METHOD="loops",
        POCL_CACHE_DIR=directory,
        PYOPENCL_NO_CACHE="1",
    )
    os.dup2(os.open(Path(directory, "errors.txt"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)


@lru_cache(maxsize=1)
def _build_program(source, options):
    context, start = cl.Context(cl.get_platforms()[0].get_devices()[:1]), time.process_time()
    program = cl.Program(context, source).build(["-w", *options])
    return context, cl.CommandQueue(context), program, time.process_time() - start


def _run_launch(launch):
    try:
        context, queue, program, build_seconds = _build_program(launch.source, launch.options)
        os.ftruncate(2, 0)  # drops the compiler's messages
        objects, outputs = [], []
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        for item in launch.args:
            if isinstance(item, clforge.Image):
                shape = item.data.shape[1::-1]
                channel_type = "FLOAT" if item.data.dtype.kind == "f" else "UNSIGNED_INT32"
                layout = cl.ImageFormat(cl.channel_order.RGBA, getattr(cl.channel_type, channel_type))
                objects.append(cl.create_image(context, flags, layout, shape, hostbuf=item.data))
                outputs.append((item.data, objects[-1], {"origin": (0, 0), "region": shape}))
            elif isinstance(item, np.ndarray):
                objects.append(cl.Buffer(context, flags, hostbuf=item))
                outputs.append((item, objects[-1], {}))
            else:
                objects.append(
                    cl.LocalMemory(item.size_bytes) if isinstance(item, clforge.LocalMemory) else item
                )
        kernel = cl.Kernel(program, launch.kernel)
        kernel.set_args(*objects)
        start = time.process_time()
        cl.enqueue_nd_range_kernel(queue, kernel, launch.global_size, launch.local_size).wait()
        seconds = time.process_time() - start
        for array, memory, region in outputs:
            cl.enqueue_copy(queue, array, memory, **region)
    except cl.Error as error:
        return ReferenceRun([], str(error))
    return ReferenceRun(get_arrays(launch.args), "", seconds, build_seconds)


class Reference:
    def __init__(self, name, *, timeout=60):
        self.name, self._timeout = name, timeout
        self._directory, self._pool = TemporaryDirectory(), None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._pool:
            self._pool.shutdown()
        self._directory.cleanup()

    def run(self, launch):
        settings = (self.name, self._directory.name)
        self._pool = self._pool or ProcessPoolExecutor(1, get_context("spawn"), _configure_process, settings)
        log_path = Path(self._directory.name, "errors.txt")
        log_path.write_text("")
        try:
            run = self._pool.submit(_run_launch, launch).result(timeout=self._timeout)
        except BrokenProcessPool, TimeoutError:
            run = ReferenceRun([], "crashed or timed out")
        with log_path.open(errors="replace") as log:
            errors = (run.errors + log.read(500)).strip()
        if errors:  # Oclgrind reports only the first error of a process
            self._pool.kill_workers()
            self._pool = None
        return ReferenceRun([], errors) if "FATAL ERROR" in errors else run._replace(errors=errors)
