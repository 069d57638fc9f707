"""RGA of any version, and CodeXLAnalyzer. Whatever happens, they exit with 0 unless they crash."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import driver

DRIVER_DEVICES = ["Tonga", "Fiji", "Ellesmere", "Baffin", "gfx900"]
DEVICES = {
    "opencl": ["gfx900", "gfx906", "gfx90a", "gfx1010", "gfx1030"],
    "rocm-cl": ["tonga", "fiji", "ellesmere", "baffin", "gfx900"],
    "cl": [*DRIVER_DEVICES, "gfx906"],  # from RGA's own table, whatever the driver has
}
RGA_COLUMNS = "DEVICE,SCRATCH_MEM,USED_VGPRs,ISA_SIZE"
CODEXL_COLUMNS = "DEVICE,SCRATCH_REGS,USED_VGPRs,ISA_SIZE"


class Parser(argparse.ArgumentParser):
    def error(self, message):
        print(message)
        sys.exit(0)


def main(directory, bits):
    settings = driver.load(directory)
    is_codexl = settings["version"] == "codexl"
    release = () if is_codexl else tuple(map(int, settings["version"].split(".")))
    print(sys.argv[0])
    flags = _parse(is_codexl, release)
    modes = (
        ["cl"]
        if is_codexl
        else ["opencl"]
        if release >= (2, 5)
        else ["rocm-cl", *["cl"] * (release < (2, 4))]
    )
    if flags.s not in modes:
        print(f"Source language: {flags.s} not supported.")
    elif is_codexl and settings.get("no_driver"):
        print("Failed to initialize.")
    elif flags.version:
        _print_version(settings, flags.s)
    elif flags.l and is_codexl:
        print("Devices:", *(f"   {name}" for name in DRIVER_DEVICES), sep="\n")
    elif flags.l:
        print(*(f"{name} (Family)\n\tRadeon (TM) Product (Mobile)" for name in DEVICES[flags.s]), sep="\n")
        print("Additional GPU targets (may not work):\n gfx908" * (flags.s == "opencl"))
    else:
        _build(settings, flags, bits, is_codexl)


def _parse(is_codexl, release):
    parser = Parser(allow_abbrev=False)
    parser.add_argument("-s", default="cl")
    for name in ("--version", "-l", *["-w"] * (release >= (2, 1))):
        parser.add_argument(name, action="store_true")
    for name in ("-b", "--isa", "-a", "--livereg", "--cfg", "--kernel", *["--csv-separator"] * is_codexl):
        parser.add_argument(name)
    for name in ("-c", "-D", "-I", "--OpenCLoption"):
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("sources", nargs="*")
    return parser.parse_args()


def _print_version(settings, mode):
    if settings["version"] == "codexl":
        print("CodeXL Static Analyzer CLI Version 2.2.733.0\nDriver version: 16.40")
        return
    print(f"Radeon GPU Analyzer Version: {settings['version']}.0")
    if mode != "cl" and not settings.get("no_compiler"):
        print(
            f"OpenCL Compiler: AMD Lightning Compiler - clang version {'19.1.7' if mode == 'opencl' else '7.0'}"
        )


def _build(settings, flags, bits, is_codexl):
    device = flags.c[0]  # any further one that is unknown would be dropped without a word
    if flags.s == "cl" and settings.get("no_driver"):
        print("OpenCL Error: Can't find AMD platform.")
    elif flags.s == "cl" and device not in DRIVER_DEVICES:
        print(
            f"Error: '{device}' is not a known device ASIC."
            if is_codexl
            else f"Error: could not detect target GPU -> {device}"
        )
    elif device not in (*DEVICES[flags.s], "gfx908"):
        print(
            f"Error: unknown device name provided: {device}. Cannot compile for this target.", file=sys.stderr
        )
    else:
        print(f"Target GPU detected:\n\n{device} (Family)\n\nBuilding for {device}... ", end="", flush=True)
        binary = _add_prefix(flags.b, device)
        if (_build_with_driver if flags.s == "cl" else _build_with_clang)(
            settings, flags, device, bits, binary
        ):
            _write_reports(flags, device, binary, is_codexl)


def _build_with_clang(settings, flags, device, bits, binary):
    failure_mode = driver.record_compile(settings, device, bits)
    has_standard = any("-cl-std" in option for option in flags.OpenCLoption)
    processor = driver.PROCESSORS.get(
        device.capitalize(), failure_mode[3:] if failure_mode.startswith("as ") else device
    )
    line = " ".join(
        (
            "--target=amdgcn-amd-amdhsa -Wl,--unresolved-symbols=ignore-all",
            f"-include {settings['headers']}/opencl-c.h",
            f"--rocm-device-lib-path={settings['libraries']} -mcpu={processor}",
            "" if has_standard else "-cl-std=cl2.0 -D__OPENCL_VERSION__=200",
            *(f'"{source}"' for source in flags.sources),
            f'-o "{binary}"',
            *flags.OpenCLoption,
            *(f"-I{directory}" for directory in flags.I),
            *(f"-D{define}" for define in flags.D),
        )
    )
    if len(line) > 8192 or failure_mode == "crash":
        driver.crash()
    line = re.split(r"[<>]|[^\0-\x7f]", line)[0]  # read as a redirection, or lost in a conversion
    words = [quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|(\S+)', line)]
    done = subprocess.run([settings["clang"], *words], capture_output=True, text=True)
    if done.returncode:
        print(f"failed.\n\nError (reported by the OpenCL Compiler):\n{done.stderr}")
        return False
    print("succeeded.")
    print(done.stderr if getattr(flags, "w", False) else "", file=sys.stderr)
    if failure_mode == "nothing":
        binary.unlink()
    return failure_mode not in ("nothing", "no-reports")


def _build_with_driver(settings, flags, device, bits, binary):
    (source,) = flags.sources
    options = [*(f"-D{define}" for define in flags.D), *(f'-I "{directory}"' for directory in flags.I)]
    options += [*flags.OpenCLoption, "-fbin-as -fbin-amdil -fbin-source"]
    outcome, log, data = driver.build(settings, device, bits, Path(source).read_bytes(), " ".join(options))
    if outcome == "crash":
        driver.crash()
    if outcome != "built":
        print("failed.\nOpenCL Compile Error: clBuildProgram failed (CL_BUILD_PROGRAM_FAILURE).")
        print(re.sub(r"(?m)^.*?(?=, line)", lambda _: source, log))
        return False
    print("succeeded.")
    binary.write_bytes(data)
    return True


def _write_reports(flags, device, binary, is_codexl):
    if is_codexl and (flags.kernel != "all" or not flags.isa):
        return
    found = re.findall(rb"(\w+)\.kd\0|__OpenCL_([a-z]+)_kernel", binary.read_bytes())
    for kernel in {(modern or legacy).decode() for modern, legacy in found}:
        columns = CODEXL_COLUMNS if is_codexl else RGA_COLUMNS
        reports = {
            flags.isa: f"@kernel {kernel}:\n\ts_endpgm\n",
            flags.a: f"{columns}\n{device},0,4,{4 if flags.isa else 0}\n\n",
            flags.livereg: "Maximum # VGPR used   3\n",
            flags.cfg: "Maximum # VGPR used   3\n" if is_codexl else "digraph {\n}\n",
        }
        for name, text in reports.items():
            if name:
                _add_prefix(name, f"{device}_{kernel}").write_text(text)


def _add_prefix(name, prefix):
    return Path(name).with_name(f"{prefix}_{Path(name).name}")
