"""The benchmark's sources. Real kernels come from Debian's packages, and are never committed."""

import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

TINY = "kernel void add(global int *p) { p[get_global_id(0)] += 1; }\n"
HIP_SOURCES = {
    "hip-tiny": (b"__global__ void add(int *p) { p[threadIdx.x] += 1; }\n", ()),
    "hip-reduce": (
        (Path(__file__).parents[1] / "examples/hip/reduce.hip").read_bytes(),
        ("-DBLOCK_SIZE=256",),
    ),
}
_DARKTABLE = ("gaussian", "sharpen", "filmic", "basic")
_HASHCAT = ("m00000_a3-optimized", "m01400_a0-pure")
_HASHCAT_DEFINES = (
    "KERNEL_STATIC XM2S(x)=#x M2S(x)=XM2S(x) LOCAL_MEM_TYPE=1 VENDOR_ID=1 CUDA_ARCH=0 VECT_SIZE=1 DEVICE_TYPE=4 "
    "DGST_R0=0 DGST_R1=3 DGST_R2=2 DGST_R3=1 DGST_ELEM=4 KERN_TYPE=0 ATTACK_EXEC=11 ATTACK_KERN=3 ATTACK_MODE=3"
)


@dataclass(frozen=True)
class Source:
    name: str
    text: bytes
    options: tuple[str, ...] = ()
    plain_options: tuple[str, ...] = ()  # what plain clang needs besides
    language: str = "opencl"


def load_sources(directory: Path, names: list[str], sample_seed: int | None) -> list[Source]:
    """The named sources, or a random sample of those outside the standard set, or else the standard set."""
    darktable, hashcat = directory / "usr/share/darktable/kernels", directory / "usr/share/hashcat/OpenCL"
    if not (darktable.exists() and hashcat.exists()) and not (names and HIP_SOURCES.keys() >= {*names}):
        _download_packages(directory)
    if sample_seed is not None:
        choose = random.Random(sample_seed).sample
        names = [
            *choose(sorted({path.stem for path in darktable.glob("*.cl")} - set(_DARKTABLE)), 6),
            *choose(sorted({path.stem for path in hashcat.glob("m0[01]?00_a*.cl")} - set(_HASHCAT)), 3),
        ]

    def read_source(name: str) -> Source:
        if name in HIP_SOURCES:
            return Source(name, *HIP_SOURCES[name], language="hip")
        if name == "tiny":
            return Source(name, TINY.encode())
        if (darktable / f"{name}.cl").exists():
            return Source(name, (darktable / f"{name}.cl").read_bytes(), (f"-I{darktable}",))
        defines = (f"-D{define}" for define in (*_HASHCAT_DEFINES.split(), f"INCLUDE_PATH={hashcat}"))
        text = (hashcat / f"{name}.cl").read_bytes()
        return Source(name, text, (f"-I{hashcat}", *defines), ("-include", "opencl-c.h"))

    return [read_source(name) for name in names or ("tiny", *_DARKTABLE, *_HASHCAT)]


def _download_packages(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(["apt-get", "download", "darktable", "hashcat-data"], cwd=directory, check=True)
    for package in directory.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, directory], check=True)
