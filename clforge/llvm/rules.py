"""The rules for a compiler's own diagnostics and failures."""

from clforge.model.finding import Rule

COMPILE_ERROR = Rule(
    "compile-error",
    "error",
    "The compiler rejected the source.",
    "There is no binary for this cell.",
    "Correct the source or the options; the cell's log has the compiler's full text.",
)
COMPILE_WARNING = Rule(
    "compile-warning",
    "warning",
    "The compiler warned about the source or an option.",
    "The binary was built, but may not do what was meant.",
    "Correct the source, or turn the warning off with its -Wno- option.",
)
COMPILER_CRASH = Rule(
    "compiler-crash",
    "error",
    "The compiler crashed.",
    "This is a bug in the compiler, even where the source is wrong too.",
    "Run `clforge diagnose` to find a workaround, and add --reduce for a bug report.",
)
SLOW_COMPILE = Rule(
    "slow-compile",
    "error",
    "The compiler exceeded the timeout, or took very long.",
    "Forced unrolling and inlining can make code grow without bound. A driver that compiles it hangs the host.",
    "Run `clforge diagnose` to find the loop or function, or raise --timeout.",
)
COMPILER_MEMORY = Rule(
    "compiler-memory",
    "error",
    "The compiler exceeded the memory limit.",
    "A driver compiles inside the host's process, and a 32-bit process has 2 GiB of address space.",
    "Run `clforge diagnose` to find the loop or function, or raise --max-memory.",
)
UNSUPPORTED = Rule(
    "unsupported",
    "error",
    "The toolchain or the GPU does not support this cell's target or settings.",
    "A requested target has no binary.",
    "Leave the target out, or change the setting or the toolchain (`clforge toolchain list`) that the message names.",
)
