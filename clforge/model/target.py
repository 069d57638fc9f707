"""GPUs, and what each runtime allows on them."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Runtime = Literal["rocm", "windows", "amdgpu-pro", "hip"]
RUNTIMES: tuple[Runtime, ...] = get_args(Runtime)


class RuntimeLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """What one runtime's default driver takes on one GPU."""

    containers: tuple[Literal["hsa", "hsail", "amdil"], ...]
    lds_bytes: int
    verified: bool = True
    host_bits: tuple[int, ...] = (32, 64)
    safe_lds_bytes: int | None = None  # a lower limit that some releases of the driver may set
    wave_scratch_bytes: int | None = None
    caveat: str = ""


class Target(Struct, frozen=True, forbid_unknown_fields=True):
    """One processor, as `targets/*.toml` describes it. Per-wave tables are keyed by wave size."""

    name: str
    mach: int
    family: str
    architectures: tuple[str, ...]
    features: tuple[str, ...]
    wave_sizes: tuple[int, ...]  # the default comes first
    lds_bytes: int
    lds_per_cu: int
    vgpr_file: dict[int, int]
    vgpr_granule: dict[int, int]
    max_waves: int
    scratch_bytes: int
    vgpr_block: dict[int, int] = {}  # the unit in which a kernel descriptor counts VGPRs
    lds_granule: Annotated[int, Meta(ge=1)] = 1  # LDS is allocated in multiples of this many bytes
    sgpr_steps: dict[int, int] = {}  # from this many SGPRs on, at most that many waves
    paired_cus: bool = False  # two compute units form a work-group processor
    images: bool = True
    max_workgroup_size: int = 1024
    end_instruction: int = 0xBF810000  # s_endpgm
    runtimes: dict[Runtime, RuntimeLimits] = {}
    codenames: tuple[str, ...] = ()
    device_names: tuple[str, ...] = ()
    products: tuple[str, ...] = ()
    covers: tuple[str, ...] = ()  # the processors that load a generic target's code
    first_llvm: int = 0
    unverified: str = ""

    def get_limits(self, runtime: Runtime) -> RuntimeLimits | None:
        """None if the runtime has no driver for this GPU. HIP shares its loader with ROCm's OpenCL."""
        return self.runtimes.get(runtime) or (self.runtimes.get("rocm") if runtime == "hip" else None)


def get_processor(target_id: str) -> str:
    """`gfx90a` of `gfx90a:xnack-`."""
    return target_id.partition(":")[0]
