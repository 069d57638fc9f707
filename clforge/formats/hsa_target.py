"""Reads the target id of a code object."""

from clforge.catalog import Catalog
from clforge.formats.elf import Elf, unpack
from clforge.formats.errors import FormatError, Symptom
from clforge.formats.rules import UNKNOWN_TARGET, WRONG_TARGET

_OLD_NAMES = {"gfx800": "gfx802", "gfx804": "gfx803"}
_XNACK_ALIASES = {
    "gfx901": "gfx900",
    "gfx903": "gfx902",
    "gfx905": "gfx904",
    "gfx907": "gfx906",
    "gfx90d": "gfx90c",
}
_ALWAYS_XNACK = ("gfx801", "gfx810")


def read_header_target(elf: Elf, version: int, catalog: Catalog) -> str:
    """The target id in `e_flags`, from version 3 on."""
    mach = elf.flags & 0xFF
    if not mach:
        fix = "Build it again with -mcpu=<target>."
        raise FormatError("The header names no GPU.", Symptom.NO_ISA_NAME, WRONG_TARGET, fix=fix)
    gpu = catalog.find_by_mach(mach)
    if gpu is None:
        raise FormatError(f"The header names the unknown GPU {mach:#x}.", None, UNKNOWN_TARGET)
    if gpu.covers and (version < 6 or not elf.flags >> 24):
        raise FormatError(
            "A generic target needs code object version 6 and a generic version.", Symptom.LOADER
        )
    if version == 3:
        modes = {"sramecc": "-+"[elf.flags >> 9 & 1], "xnack": "-+"[elf.flags >> 8 & 1]}
        return _format_target_id(gpu.name, {name: modes[name] for name in gpu.features if name in modes})
    signs = ("", "", "-", "+")  # unsupported, any, off, on
    modes = {"sramecc": signs[elf.flags >> 10 & 3], "xnack": signs[elf.flags >> 8 & 3]}
    target = _format_target_id(gpu.name, modes)
    if any(sign and name not in gpu.features for name, sign in modes.items()):
        raise FormatError(
            f"The header says {target}, a mode that this GPU lacks.", Symptom.UNKNOWN_ISA, WRONG_TARGET
        )
    return target


def read_note_target(elf: Elf, catalog: Catalog) -> str:
    """The target id in the ISA note of versions 1 and 2."""
    note = elf.find_note(b"AMD", 3)
    if note is None:
        raise FormatError("The note that names the GPU is missing.", Symptom.NO_ISA_NAME)
    name = "gfx{}{}{:x}".format(*unpack("<4xIII", note, 0, "note that names the GPU"))
    gpu = catalog.get(_XNACK_ALIASES.get(name) or _OLD_NAMES.get(name, name))
    if gpu is None:
        raise FormatError(f"The file is for the unknown GPU {name}.", None, UNKNOWN_TARGET)
    xnack = name in _XNACK_ALIASES or name in _ALWAYS_XNACK
    return _format_target_id(gpu.name, {name: "-+"[xnack and name == "xnack"] for name in gpu.features})


def _format_target_id(name: str, modes: dict[str, str]) -> str:
    return ":".join([name, *(feature + sign for feature, sign in sorted(modes.items()) if sign)])
