"""Rules that more than one layer raises: the source checks, the compiler's diagnostics and the audit."""

from clforge.model.finding import Rule

UNDEFINED_SYMBOL = Rule(
    "undefined-symbol",
    "error",
    "A function or variable is used but defined nowhere.",
    "The driver links nothing more when it loads a binary. It builds such a file without complaint, "
    "and clCreateKernel then fails with a misleading CL_OUT_OF_HOST_MEMORY.",
    "Define it, add the source file that does, or link the device library that has it.",
)
LDS_LIMIT = Rule(
    "lds-limit",
    "error",
    "A kernel uses more local memory (LDS) than a work-group may have.",
    "The compiler checks only the hardware's limit. Windows drivers before Navi allow 32 KiB, "
    "and refuse the launch with CL_OUT_OF_RESOURCES.",
    "Shrink the __local arrays, or add a variant that uses less local memory.",
)
STACK_LIMIT = Rule(
    "stack-limit",
    "error",
    "A kernel needs more private memory (scratch) than a work-item may have, or an unknown amount.",
    "Large private arrays, recursion and indirect calls live in scratch memory. A stack of unknown size "
    "gets 16 KiB for each work-item, and nothing reports an overflow.",
    "Move large private arrays to a __global buffer, and remove recursion.",
)
OUT_OF_BOUNDS = Rule(
    "out-of-bounds",
    "error",
    "An array is read or written outside its bounds.",
    "clang silently drops such code or lets it overwrite other data. AMD's HSAIL compiler stops with "
    "'Brig container validation has failed', and names no line.",
    "Correct the index or the loop's bound. Remember that sizeof counts bytes, not elements.",
)
DIVERGENT_BARRIER = Rule(
    "divergent-barrier",
    "warning",
    "Some work-items of a group may never reach a barrier.",
    "All work-items of a group must reach a barrier, or none. Otherwise the kernel may hang or read data "
    "that was never written, depending on the GPU. It is safe only if the launch makes the condition "
    "uniform in every group.",
    "Let every work-item reach the barrier, and put the condition around the work instead.",
)
WAVE_SIZE = Rule(
    "wave-size",
    "warning",
    "The code assumes a wave size that this build does not have.",
    "Up to Vega, and on CDNA, 64 work-items run in lockstep; RDNA runs 32 by default. Code that relies on "
    "the one builds for the other without a warning, and computes wrong results.",
    "Add barriers and ask for the sub-group size, or set `wave = 64` for these targets.",
)
UNINITIALIZED_READ = Rule(
    "uninitialized-read",
    "error",
    "Memory is read before it is initialized.",
    "The value is undefined, so the optimizer may delete the code that depends on it, including whole loops.",
    "Initialize the variable where it is declared.",
)
