"""The rules that only running a kernel can raise. It also raises some of `model.common_rules`."""

from clforge.model.finding import Rule

RESULT_MISMATCH = Rule(
    "result-mismatch",
    "error",
    "A kernel's output differs from the expected one, or between targets.",
    "The binary loads and runs, and computes something else. Undefined behavior in the source often "
    "compiles to different results for different GPUs.",
    "Correct the kernel or the expected output. If the difference is rounding, raise `rtol` or `atol`.",
)
DATA_RACE = Rule(
    "data-race",
    "error",
    "Two work-items access the same memory, one of them writes, and nothing orders them.",
    "The result depends on the order in which wavefronts run, which changes with the GPU and its load. "
    "A barrier orders only the work-items of one work-group.",
    "Put a barrier between the accesses, use an atomic function, or give each work-item its own element.",
)
MISSING_WAIT = Rule(
    "missing-wait",
    "error",
    "The machine code uses the result of a memory instruction before it waits for it.",
    "The hardware does not stall for a pending load, so the register may still hold its old value. "
    "The cause is inline assembly, hand-written assembly or a compiler bug.",
    "Add s_waitcnt, or s_wait_* on GFX12, after the memory instruction.",
)
KERNEL_TRAP = Rule(
    "kernel-trap",
    "error",
    "A kernel executes a trap, or jumps to an address that holds no code.",
    "The runtime aborts the launch. A failed assertion, abort() and __builtin_trap() compile to a trap.",
    "Correct the condition that leads to the trap, or the arguments of the launch.",
)
STEP_LIMIT = Rule(
    "step-limit",
    "error",
    "A wavefront executed more instructions than the limit allows.",
    "An endless loop hangs the GPU until the driver resets it.",
    "Correct the loop's condition. If the kernel needs that many instructions, raise `max_steps`.",
)
NOT_EMULATED = Rule(
    "not-emulated",
    "error",
    "The binary needs an instruction or a feature that the emulator does not model.",
    "The kernel did not run to its end, so nothing is known about its results.",
    "Test this target on a GPU, or leave it out of the test.",
)
