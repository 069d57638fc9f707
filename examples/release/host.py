"""Runs the histogram on the first OpenCL device, and checks it. Usage: python host.py RELEASE_DIRECTORY"""

import sys

import numpy as np
import pyopencl as cl

BINS, GROUP_SIZE = 16384, 64  # as in bins.h


def is_right(context, device, kernel):
    values = np.random.default_rng(1).integers(BINS, size=100_000, dtype=np.uint32)
    bins = np.zeros(BINS, np.uint32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    source, result = (cl.Buffer(context, flags, hostbuf=array) for array in (values, bins))
    queue = cl.CommandQueue(context, device)
    kernel(queue, (8 * GROUP_SIZE,), (GROUP_SIZE,), source, np.uint32(values.size), result)
    cl.enqueue_copy(queue, bins, result)
    return np.array_equal(bins, np.bincount(values, minlength=BINS))


def main(folder):
    sys.path.insert(0, folder)
    import histogram_kernels

    device = cl.get_platforms()[0].get_devices()[0]
    context = cl.Context([device])
    choice = histogram_kernels.load(context, device, "histogram")
    print(choice.log, end="")

    right = is_right(context, device, choice.kernels["histogram"])
    print("The histogram is right." if right else "The histogram is WRONG.")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
