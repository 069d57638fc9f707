"""The rules about binaries and the resources that their kernels use."""

from clforge.model.common_rules import LDS_LIMIT, STACK_LIMIT, UNDEFINED_SYMBOL
from clforge.model.finding import Rule

__all__ = ["LDS_LIMIT", "STACK_LIMIT", "UNDEFINED_SYMBOL"]

CORRUPT = Rule(
    "corrupt",
    "error",
    "The file is truncated or stripped, or its parts contradict each other.",
    "Drivers check little. They refuse some damage with a message that names no cause, and run the rest.",
    "Build it again, and copy it in binary mode without stripping or patching it.",
)
INPUT_LIMIT = Rule(
    "input-limit",
    "error",
    "The file is past a limit on size, nesting or decompression, and was not audited.",
    "The limits keep a damaged or hostile file from taking all time or memory.",
    "Split the program, or extract the code object and inspect that.",
)
NOT_LINKED = Rule(
    "not-linked",
    "error",
    "The file is an object file, not a linked code object.",
    "Drivers load only linked code, and call anything else 'incomplete'.",
    "Leave out -c, or link it with `ld.lld -shared --no-undefined`.",
)
WRONG_TARGET = Rule(
    "wrong-target",
    "error",
    "The code is for another GPU than its name, its header or the build says.",
    "Code runs only on the processor that it was built for. AMD's offline devices skip that comparison, "
    "so the error first occurs on a user's machine.",
    "Build it again for the right target, one target to each compiler run.",
)
UNKNOWN_TARGET = Rule(
    "unknown-target",
    "error",
    "The code is for a GPU that clforge does not know.",
    "Without the GPU's limits and drivers, clforge cannot tell whether the binary loads. The binary may be valid.",
    "If it is a new GPU, add it in a target file that `target_files` or CLFORGE_TARGETS names.",
)
WRONG_BITS = Rule(
    "wrong-bits",
    "error",
    "A legacy driver's binary has another address width than the application.",
    "The HSAIL and AMDIL drivers compile for the pointer width of the process that calls them.",
    "Build it with the driver or tool of the application's width.",
)
NO_KERNELS = Rule(
    "no-kernels",
    "error",
    "The binary holds no kernel.",
    "Compilers write such a file without a warning, and drivers build it. Only clCreateKernel fails.",
    "Check that a __kernel function is left after preprocessing with these defines.",
)
MISSING_KERNEL = Rule(
    "missing-kernel",
    "error",
    "A kernel that was requested, or that other targets have, is not in the binary.",
    "clCreateKernel fails with CL_INVALID_KERNEL_NAME, on this GPU only.",
    "Check the kernel's name and the #if conditions around it.",
)
EMPTY_KERNEL = Rule(
    "empty-kernel",
    "warning",
    "A kernel does nothing, or stores nothing to global memory.",
    "The optimizer removes work whose result is never stored, and code with undefined behavior.",
    "If the kernel should do something, look for a missing store, an index out of bounds "
    "or a variable that is never set.",
)
DUPLICATE_BINARY = Rule(
    "duplicate-binary",
    "error",
    "Two targets have the same bytes.",
    "A binary names its processor, so at most one of the two is right. "
    "A driver that fails for one device can leave another's binary in its buffer.",
    "Build each target in a compiler run of its own, and check the status of each.",
)
RUNTIME_FORMAT = Rule(
    "runtime-format",
    "error",
    "A driver does not load this kind of file.",
    "The driver decides the format, not only the GPU: on Windows, Vega and older take HSAIL or AMDIL "
    "containers, which clang cannot write.",
    "Ship a linked HSA code object, or for older drivers a binary that the driver itself compiled.",
)
WORKGROUP_LIMIT = Rule(
    "workgroup-limit",
    "error",
    "A kernel cannot be launched with the work-group size that it needs.",
    "clang compiles for at most 256 work-items unless told otherwise, and no GPU takes more than 1024. "
    "The launch fails with CL_INVALID_WORK_GROUP_SIZE.",
    "Give the kernel __attribute__((reqd_work_group_size(X, Y, Z))) with the size that the host launches.",
)
IMAGE_SUPPORT = Rule(
    "image-support",
    "warning",
    "A kernel takes an image, and the GPU has no image instructions.",
    "On CDNA3 and later, clang drops the image operations or writes words that are no instruction there. "
    "The driver makes no image to pass, so the kernel cannot be launched; the file's other kernels can.",
    "Put the kernel inside #ifdef __IMAGE_SUPPORT__, or leave this target out.",
)
SPILLS = Rule(
    "spills",
    "warning",
    "A kernel keeps vector registers in scratch memory.",
    "Spilled values are stored in memory, which is many times slower than registers.",
    "Keep fewer values live at once, unroll less, or require a smaller work-group.",
)

# An error of these rules means that the file is not the requested binary.
INTEGRITY = frozenset(
    rule.id
    for rule in (
        CORRUPT,
        INPUT_LIMIT,
        NOT_LINKED,
        WRONG_TARGET,
        WRONG_BITS,
        NO_KERNELS,
        MISSING_KERNEL,
        UNDEFINED_SYMBOL,
        DUPLICATE_BINARY,
        RUNTIME_FORMAT,
    )
)
