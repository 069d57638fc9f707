"""Disassembles a code object with the toolchain's llvm-objdump."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clforge.formats.descriptors import OLD_HEADER_BYTES, Descriptors
from clforge.formats.elf import FUNCTION, HSA_KERNEL, UNDEFINED, Elf
from clforge.formats.errors import FormatError
from clforge.formats.machine_code import strip_padding
from clforge.isa.instruction import Disassembly, Instruction, IsaFunction
from clforge.isa.parser import parse_instruction
from clforge.isa.tools import DisassemblyError, run_tool
from clforge.model.cell import Toolchain
from clforge.process import Runner

_ROW = re.compile(r"^\t(.*)// ([0-9A-F]{12,16}):", re.MULTILINE)
_RELATIVE_BRANCHES = (
    "s_branch",
    "s_cbranch_scc",
    "s_cbranch_vcc",
    "s_cbranch_exec",
    "s_cbranch_cdbg",
    "s_call_",
    "s_subvector_loop_",
)


class FunctionCode(NamedTuple):
    name: str
    address: int
    code: bytes
    is_kernel: bool
    wave_size: int


def read_function_code(elf: Elf) -> list[FunctionCode]:
    """Returns the machine code of each function, in address order."""
    descriptors = Descriptors(elf)
    kernels = {
        name.removesuffix(".kd"): descriptors.read(symbol) for name, symbol in descriptors.kernels.items()
    }
    # A callee has no descriptor; LLVM compiles it for the wave size of its callers.
    default_wave_size = next((descriptor.wave_size for descriptor in kernels.values()), 64)
    symbols = [
        symbol
        for symbol in elf.symbols
        if UNDEFINED < symbol.section < len(elf.sections)
        and (symbol.type in (FUNCTION, HSA_KERNEL) or symbol.name in kernels)
    ]
    addresses = sorted(symbol.value for symbol in symbols)
    functions = []
    for symbol in sorted(symbols, key=lambda symbol: symbol.value):
        if kernel := kernels.get(symbol.name):
            address = symbol.value + (OLD_HEADER_BYTES if symbol.type == HSA_KERNEL else 0)
            functions.append(FunctionCode(symbol.name, address, kernel.code, True, kernel.wave_size))
            continue
        section = elf.sections[symbol.section]
        following = addresses[bisect_right(addresses, symbol.value) :][:1]
        size = symbol.size or min([*following, section.address + section.size]) - symbol.value
        code = elf.read_in_section(
            symbol.section, symbol.value - section.address, size, f"code of '{symbol.name}'"
        )
        code = code if symbol.size else strip_padding(code)
        functions.append(FunctionCode(symbol.name, symbol.value, code, False, default_wave_size))
    return functions


def select_function_code(path: Path, kernel_names: Collection[str] | None) -> list[FunctionCode]:
    try:
        return [
            function
            for function in read_function_code(Elf(path.read_bytes()))
            if kernel_names is None or not function.is_kernel or function.name in kernel_names
        ]
    except FormatError as error:
        raise DisassemblyError(f"Cannot disassemble {path}: {error}") from error


def disassemble(
    path: Path,
    toolchain: Toolchain,
    runner: Runner | None = None,
    *,
    kernel_names: Collection[str] | None = None,
) -> Disassembly:
    """Decodes all functions, or the kernels in `kernel_names` and every function that is not a kernel."""
    selected = select_function_code(path, kernel_names)
    functions = [
        function
        for wave_size in {function.wave_size for function in selected}
        for function in _disassemble_functions(
            path, toolchain, runner, [function for function in selected if function.wave_size == wave_size]
        )
    ]
    return Disassembly(tuple(sorted(functions, key=lambda function: function.address)))


def _disassemble_functions(
    path: Path, toolchain: Toolchain, runner: Runner | None, functions: Sequence[FunctionCode]
) -> Iterator[IsaFunction]:
    start_address = functions[0].address
    stop_address = max(function.address + max(len(function.code), 4) for function in functions)
    arguments = [
        "--disassemble",
        "--disassemble-zeroes",
        f"--start-address={start_address}",
        f"--stop-address={stop_address}",
        # llvm-objdump ignores the descriptor, and prints the lane masks of GFX10 and later as 32 bits.
        *(["--mattr=-wavefrontsize32,+wavefrontsize64"] if functions[0].wave_size == 64 else []),
        str(path.absolute()),
    ]
    rows = _ROW.findall(run_tool(toolchain, "llvm-objdump", arguments, runner))
    addresses = [int(address, 16) for _, address in rows]
    if addresses != sorted(addresses):
        raise DisassemblyError(f"{path} has several code sections at the same address. Link it first.")
    for name, address, code, is_kernel, wave_size in functions:
        span = slice(bisect_left(addresses, address), bisect_left(addresses, address + len(code)))
        if code and addresses[span][:1] != [address]:
            raise DisassemblyError(
                f"The llvm-objdump of {toolchain.name} cannot disassemble '{name}' in {path}."
            )
        offsets = [row_address - address for row_address in addresses[span]]
        instructions = tuple(
            _make_instruction(address + start, code[start:end], text.rstrip())
            for (text, _), start, end in zip(rows[span], offsets, [*offsets[1:], len(code)], strict=False)
        )
        yield IsaFunction(name, address, len(code), instructions, is_kernel, wave_size)


def _make_instruction(address: int, encoding: bytes, text: str) -> Instruction:
    target = None
    if text.startswith(_RELATIVE_BRANCHES):
        target = address + 4 + 4 * int.from_bytes(encoding[:2], "little", signed=True)
    return Instruction(address, len(encoding), encoding, text, parse_instruction(text), target)
