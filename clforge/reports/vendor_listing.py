"""Reads the ISA text of RGA or CodeXL, for the container formats that LLVM cannot disassemble."""

import re

from clforge.isa.analysis import analyze_disassembly
from clforge.isa.instruction import Disassembly, Instruction, IsaFunction
from clforge.isa.parser import parse_instruction
from clforge.isa.results import FunctionAnalysis
from clforge.model.binary import Kernel

_ROW = re.compile(
    r"^[ \t]*(?:([\w.$]+):[ \t]*$|((?:s|v|ds|flat|global|scratch|t?buffer|image)_[^/\n]*)"
    r"(?:// ?[0-9A-F]{8,16}:((?: [0-9A-F]{8})+))?)",
    re.MULTILINE,
)


def analyze_vendor_listing(text: str, kernel: Kernel) -> FunctionAnalysis | None:
    """Return None if `text` has no instruction."""
    rows: list[tuple[int, int, str]] = []
    address_by_label, address = {}, 0
    for label, instruction, encoding in _ROW.findall(text):
        if label:
            address_by_label[label] = address
        else:
            size = 4 * max(1, len(encoding.split()))
            rows.append((address, size, " ".join(instruction.split())))
            address += size
    if not rows:
        return None
    instructions = tuple(
        Instruction(start, size, b"", row, parse_instruction(row), address_by_label.get(row.split()[-1]))
        for start, size, row in rows
    )
    function = IsaFunction(kernel.name, 0, address, instructions, True, kernel.wave_size or 64)
    return analyze_disassembly(Disassembly((function,)), [kernel])[0].result
