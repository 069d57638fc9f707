"""Rules that only a log shows. No build raises them, so none can be suppressed."""

from clforge.model.finding import Rule

DRIVER_ERROR = Rule(
    "driver-fault",
    "error",
    "The driver is missing, or has a bug.",
    "The kernel may be valid, so changing it need not help.",
    "Install or update the driver, or ship a binary so that its compiler does not run.",
)
HOST_CALL = Rule(
    "host-call",
    "error",
    "The application uses the OpenCL API wrongly.",
    "The error is in the host's code, and no build of the kernel fixes it.",
    "Correct the call. `clforge package` generates a loader that picks and loads binaries.",
)
VENDOR_TOOL = Rule(
    "vendor-tool",
    "error",
    "RGA or CodeXLAnalyzer did not accept its command line.",
    "Both exit with status 0 after a failure, so a script can miss it.",
    "Correct the command, or let `clforge build --backend rga` or `--backend codexl` write it.",
)
