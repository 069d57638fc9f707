"""Lists the instructions of code objects that the emulator does not model.

Usage: python scripts/emulator_coverage.py [--toolchain NAME] FILE_OR_DIRECTORY...
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from clforge.catalog import load_catalog
from clforge.emulator.architecture import get_architecture
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.translation.builder import Builder
from clforge.emulator.translation.program import translate_instruction
from clforge.formats.reader import read_binary
from clforge.isa.disassembler import disassemble
from clforge.llvm.discovery import choose_toolchain
from clforge.model.target import get_processor

DEFAULT_MODE = 0x3F0
WITHOUT_DIGITS = str.maketrans("", "", "0123456789")


def find_unsupported_features(instructions, architecture):
    for instruction in instructions:
        try:
            with np.errstate(all="ignore"):
                translate_instruction(Builder(architecture, DEFAULT_MODE, []), instruction)
        except UnsupportedError as error:
            yield error.feature


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--toolchain")
    options = parser.parse_args()
    toolchain = choose_toolchain(options.toolchain, [], download=False, notify=print)
    counts, instructions_by_target, architectures = {}, {}, {}
    for path in (file for root in options.paths for file in sorted(root.rglob("*.hsaco")) or [root]):
        target = get_processor(read_binary(path.read_bytes(), load_catalog()).target)
        count = counts.setdefault(target, Counter())
        count["files"] += 1
        for function in disassemble(path, toolchain).functions:
            architectures[target] = get_architecture(target, function.wave_size)
            count.update(kernels=function.is_kernel, instructions=len(function.instructions))
            # Instructions that differ only in register numbers and constants translate alike.
            instructions_by_target.setdefault(target, {}).update(
                (item.text.translate(WITHOUT_DIGITS) + item.opcode, item) for item in function.instructions
            )
    has_unsupported = False
    for target, instructions in instructions_by_target.items():
        features = set(find_unsupported_features(instructions.values(), architectures[target]))
        counts[target]["opcodes"] = len({x.opcode for item in instructions.values() for x in item.operations})
        summary = ", ".join(f"{count:,} {name}" for name, count in counts[target].items())
        print(f"{target}: {summary}; unsupported: {'; '.join(sorted(features)) or 'none'}", flush=True)
        has_unsupported |= bool(features)
    return has_unsupported


if __name__ == "__main__":
    raise SystemExit(main())
