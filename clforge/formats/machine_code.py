"""What a kernel's instructions show without a disassembler: that there are none, that none stores, or filler."""

import re
from collections.abc import Iterator

from clforge.formats.errors import FormatError, Symptom
from clforge.formats.rules import CORRUPT, EMPTY_KERNEL
from clforge.model.target import Target

# Patterns over little-endian words. Flow control (SOPP) has 0xBF80 and up in its upper half on every GPU.
_CONTROL = rb"..[\x80-\xff]\xbf"
_SET_MODE = rb"..\x80\xb9...."  # s_setreg_imm32_b32, with which gfx125x starts every kernel
_NO_OPERATIONS = re.compile(rb"(?:%b|%b)*+" % (_CONTROL, _SET_MODE), re.DOTALL)
# A branch, trap or halt, in the numbering before or from GFX11, or a call (SOP1).
_TERMINATOR = re.compile(rb"..[\x82\x84-\x89\x8d\x90\x92\xa0-\xa6]\xbf|..[\x80-\xff]\xbe", re.DOTALL)
_PADDING = re.compile(rb"(?:\xbf[\x80\x9f]\0\0|\0\0\0\0)*+")  # s_nop, s_code_end or zero, read backwards
# Vector memory instructions: FLAT, MUBUF, MTBUF and MIMG, and from GFX12 on VBUFFER, VIMAGE and VFLAT.
_VECTOR_MEMORY = rb"...[\xdc-\xe3\xe8-\xeb\xf0-\xf3]"
_GFX12_VECTOR_MEMORY = rb"...[\xc4-\xc7\xd0-\xd3\xec-\xef]"
_CACHE_CONTROL = rb"...[\xe0\xe1]\0{4}|.\xc0\x0a\xee|.\0\x0b\xee"  # which a barrier brings along
# In any generation's numbering: a jump or call through a register, a trap, a scalar store or a scalar atomic.
_SCALAR_EFFECT = (
    rb".[\x1d\x1e\x20\x21\x48\x49\x4b][\x80-\xff]\xbe|..[\x90\x92]\xbf"
    rb"|..[\x40-\xff]\xc0|..[\x40-\x4b]\xf4|...[\xc2\xf5]"
)
_FILLER = (b"\x00" * 256, b"\xff" * 256)


def strip_padding(code: bytes) -> bytes:
    padding = _PADDING.match(code[::-1])
    return code[: len(code) - padding.end() // 4 * 4] if padding else code


def check_code(name: str, code: bytes, gpu: Target) -> Iterator[FormatError]:
    ends = gpu.end_instruction.to_bytes(4, "little") in code
    if code and (_has_filler(code) or not strip_padding(code)):
        message, rule = f"The code of kernel '{name}' is filler, not instructions.", CORRUPT
    elif _NO_OPERATIONS.fullmatch(code):
        cause = "" if ends else ", and never ends: undefined behavior compiles to that"
        message, rule = f"Kernel '{name}' does nothing{cause}.", EMPTY_KERNEL
    elif not ends and not _TERMINATOR.fullmatch(code[-4:]):
        causes = "it is filler, is for another GPU, or always reaches undefined behavior"
        message, rule = f"The code of kernel '{name}' has no end: {causes}.", CORRUPT
    elif not _may_store(code, gpu):
        message, rule = f"Kernel '{name}' does nothing: it has no store to global memory.", EMPTY_KERNEL
    else:
        return
    yield FormatError(message, Symptom.UNNOTICED, rule, kernel=name)


def check_callee(name: str, code: bytes) -> Iterator[FormatError]:
    if _has_filler(code):
        yield FormatError(f"The code of function '{name}' is filler, not instructions.", Symptom.UNNOTICED)


def _may_store(code: bytes, gpu: Target) -> bool:
    """Every word counts as an instruction, and loads as stores: without a store, the optimizer keeps no load."""
    memory = _GFX12_VECTOR_MEMORY if re.match(r"gfx1[2-9](\w\w$|-)", gpu.name) else _VECTOR_MEMORY
    return bool(re.match(rb"(?s)(?:....)*?(?!%b)(?:%b|%b)" % (_CACHE_CONTROL, memory, _SCALAR_EFFECT), code))


def _has_filler(code: bytes) -> bool:
    return code.startswith((b"\xff" * 4, bytes(8))) or any(run in code for run in _FILLER)
