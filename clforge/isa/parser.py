"""Parses one instruction in the syntax of LLVM's AMDGPU disassembler."""

import re
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from clforge.isa.instruction import ModifierValue, Operand, OperandKind, Operation

# Spaces and commas separate tokens, except in brackets and parentheses, which nest once.
_TOKEN = re.compile(r"(?:[^\s,\[(]++|\[(?:[^\[\]]++|\[[^\]]*\])*+\]|\((?:[^()]++|\([^)]*\))*+\))++")
_MNEMONIC = re.compile(r"([a-z][a-z0-9_]*?)(?:_(e32|e64|sdwa|dpp|e64_dpp))?")
_REGISTER = re.compile(r"(v|s|a|ttmp)(?:(\d+)(?:\.([lh]))?|\[(\d+):(\d+)\])")
_SPECIAL_REGISTER = re.compile(
    r"(?:vcc|exec|flat_scratch|xnack_mask|tba|tma)(?:_lo|_hi)?|m0|null|off|scc|vccz|execz|lds_direct|src_\w+"
)
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]+|0|[1-9]\d*)")
_FLOAT = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")
_CALL = re.compile(r"(\w+)\((.*)\)")
_SYMBOL = re.compile(
    r"(?:hwreg|sendmsg|gpr_idx)\(.*|attr\d+\.[xyzw]|p[12]?0|(?:mrt|pos|param)\d+|UC_VERSION\w+"
)
_REGISTER_KINDS: frozendict[str, OperandKind] = frozendict(v="vgpr", s="sgpr", a="agpr", ttmp="ttmp")
_HALVES: frozendict[str, Literal["l", "h"]] = frozendict(l="l", h="h")
_NO_MODIFIERS: frozendict[str, ModifierValue] = frozendict()


@lru_cache(maxsize=1 << 16)
def parse_instruction(text: str) -> tuple[Operation, ...]:
    """Returns no operations for a directive such as `.long`, or an operand that LLVM marks as invalid."""
    if "/*" in text or not text[:1].islower():
        return ()
    return tuple(map(_parse_operation, text.split(" :: ")))


def _parse_operation(text: str) -> Operation:
    mnemonic, *tokens = _TOKEN.findall(text)
    operands, modifiers = [], {}
    for token in tokens:
        is_a16_flag = token == "a16" and mnemonic.startswith("image_")  # elsewhere it names an AGPR
        if not is_a16_flag and (operand := _parse_operand(token)):
            operands.append(operand)
        elif token != "|":  # separates the fields of s_delay_alu
            name, value = _parse_modifier(token)
            modifiers[name] = value
    opcode, suffix = _split_mnemonic(mnemonic)
    return Operation(opcode, suffix, tuple(operands), frozendict(modifiers) if modifiers else _NO_MODIFIERS)


@lru_cache(maxsize=1 << 12)
def _split_mnemonic(mnemonic: str) -> tuple[str, str]:
    match = _MNEMONIC.fullmatch(mnemonic.replace("v_dual_", "v_"))
    return (match[1], match[2] or "") if match else (mnemonic, "")


@lru_cache(maxsize=1 << 14)
def _parse_operand(token: str) -> Operand | None:
    """Returns None for a modifier."""
    if match := _REGISTER.fullmatch(token):
        prefix, index, half, first, last = match.groups()
        count = int(last) - int(first) + 1 if first else 1
        return Operand(_REGISTER_KINDS[prefix], token, int(index or first), count, _HALVES.get(half))
    if _SPECIAL_REGISTER.fullmatch(token):
        return Operand("special", token, value=token)
    if _INTEGER.fullmatch(token):
        return Operand("integer", token, value=int(token, 0))
    if _FLOAT.fullmatch(token):
        return Operand("float", token, value=float(token))
    if _SYMBOL.fullmatch(token):
        return Operand("symbol", token, value=token)
    if token.startswith("["):
        items = filter(None, map(_parse_operand, _TOKEN.findall(token[1:-1])))
        return Operand("list", token, items=tuple(items))
    if token.startswith("-"):
        function, argument = "neg", token[1:]
    elif token.startswith("|") and len(token) > 2:
        function, argument = "abs", token[1:-1]
    elif match := _CALL.fullmatch(token):
        function, argument = match.groups()
    else:
        return None
    if function in ("neg", "abs", "sext") and (operand := _parse_operand(argument)):
        return replace(operand, text=token, **{function: True})
    if function in ("lit", "lit64") and (operand := _parse_operand(argument)):
        return replace(operand, text=token)
    return None


@lru_cache(maxsize=1 << 14)
def _parse_modifier(token: str) -> tuple[str, ModifierValue]:
    if match := _CALL.fullmatch(token):
        return match[1], _parse_scalar(match[2])
    name, separator, value = token.partition(":")
    if not separator:
        return name, True
    if value.startswith("["):
        return name, tuple(map(_parse_scalar, value[1:-1].split(",")))
    return name, _parse_scalar(value)


def _parse_scalar(text: str) -> int | str:
    return int(text, 0) if _INTEGER.fullmatch(text) else text
