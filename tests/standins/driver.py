"""What clBuildProgram does in the stand-in driver, for RGA's `-s cl`, CodeXLAnalyzer and icd.c alike."""

import json
import os
import re
import shlex
import signal
import site
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

lazy from tests.audit_containers import make_amdil, make_hsail

PROCESSORS = {
    "Carrizo": "gfx801",
    "Tonga": "gfx802",
    "Fiji": "gfx803",
    "Ellesmere": "gfx803",
    "Baffin": "gfx803",
}
OUTCOMES = ["built", "failed", "bad-options", "false-success", "crash", "exit"]  # exit statuses, for icd.c


def load(directory):
    return json.loads(Path(directory, "settings.json").read_text()) | {"directory": directory}


def record_compile(settings, device, bits):
    """Returns the failure mode that is planned for this device, unless it is one that happens here."""
    with Path(settings["directory"], "compiles").open("a") as log:
        log.write(f"{device} {bits}\n")
    failure_mode = settings["failure_modes"].get(device, "")
    if failure_mode == "hang":
        time.sleep(600)
    if failure_mode == "memory":
        _hoard = b"x" * (600 << 20)
        time.sleep(600)
    if failure_mode.startswith("edit "):
        Path(failure_mode[5:]).write_text(Path(failure_mode[5:]).read_text() + "\n")
    return failure_mode


def build(settings, device, bits, text, options):
    """The outcome, the log and the binary."""
    failure_mode = record_compile(settings, device, bits)
    if failure_mode in OUTCOMES:
        return failure_mode, "", b""
    if failure_mode == "nothing":
        return "built", "", b""
    device = failure_mode.removeprefix("as ") if failure_mode.startswith("as ") else device
    bits = 96 - bits if failure_mode == "other-width" else bits
    legacy = settings.get("legacy", True) and not device.startswith("gfx10")
    words = shlex.split(options)
    versions = [word for word in words if word.startswith("-code-object-version")]
    if "-Wall" in words or (versions and (settings.get("legacy") or versions[-1][-1] not in "45")):
        return "bad-options", "", b""
    flags = [
        word
        for word in words
        if word not in (*versions, "-legacy") and not word.startswith(("-fbin-", "-fno-bin-"))
    ]
    if legacy:
        flags += ["-target", "spir" if bits == 32 else "spir64", "-D__AMDIL__", "-S", "-emit-llvm"]
    else:
        flags += ["-target", "amdgcn-amd-amdhsa", f"-mcpu={device}", "-O3", "-cl-kernel-arg-info"]
        flags += [f"--rocm-device-lib-path={settings['libraries']}"]
        flags += ["-DCL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE=0"] * ("-cl-std=CL2.0" in words)
        flags += [f"-mcode-object-version={versions[-1][-1] if versions else 5}"]
        flags += ["-mwavefrontsize64"] * (
            os.environ.get("GPU_ENABLE_WAVE32_MODE") == "0" and failure_mode != "wave32"
        )
    with TemporaryDirectory(prefix="comgr-") as directory:
        source, output = Path(directory, "OCL123.cl"), Path(directory, "out")
        source.write_bytes(text)
        done = subprocess.run(
            [settings["clang"], *flags, source, "-o", output], capture_output=True, text=True
        )
        if done.returncode:
            return "failed", _format_legacy_log(done.stderr) if legacy else done.stderr, b""
        data = _create_container(device, bits, words) if legacy else output.read_bytes()
    return "built", done.stderr, data[: len(data) // 2] if failure_mode == "cut" else data


def _format_legacy_log(log):
    return "".join(
        f'"{file}", line {line}: {kind}: {text}\n'
        for file, line, kind, text in re.findall(r"(?m)^(.+?):(\d+):\d+: (error|warning): (.*)", log)
    )


def _create_container(device, bits, options):
    """No installable tool writes these, so each holds a made-up kernel `add`."""
    sys.path.insert(0, str(Path(__file__).parents[2]))
    site.main()

    assert "-fno-bin-llvmir" in options  # or the real driver would compile the file again at load
    if "-legacy" in options:
        return make_amdil(bits, {"Ellesmere": 0x40E, "Baffin": 0x40F}[device], device.lower())
    isa = tuple(map(int, PROCESSORS.get(device, device)[3:]))
    return make_hsail(bits, isa, device=9 if device == "Tonga" else 17)


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def main(directory, _bits):
    device, options, files = sys.argv[1:]
    bits = int(os.environ.get("STANDIN_BITS", 64))
    outcome, log, data = build(load(directory), device, bits, Path(f"{files}.cl").read_bytes(), options)
    Path(f"{files}.log").write_text(log)
    Path(f"{files}.bin").write_bytes(data)
    sys.exit(OUTCOMES.index(outcome))
