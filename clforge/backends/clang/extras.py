"""The files of `--keep`, which clforge derives from a binary since clang writes none."""

import csv
import io

from msgspec.structs import asdict, replace

from clforge.backends.compiled import CompileResult
from clforge.backends.context import BuildContext
from clforge.cache.store import make_cache_key
from clforge.isa.analysis import analyze_disassembly
from clforge.isa.disassembler import disassemble
from clforge.isa.listing import format_kept_files, get_file_stem
from clforge.isa.tools import DisassemblyError
from clforge.llvm.rules import COMPILE_WARNING
from clforge.model.binary import Binary, Kernel
from clforge.model.cell import Toolchain


def derive_extras(
    result: CompileResult, binary: Binary, toolchain: Toolchain, context: BuildContext
) -> CompileResult:
    kinds = sorted(set(context.project.config.keep))
    extras = {
        f"{get_file_stem(kernel.name)}.csv": _format_statistics(kernel)
        for kernel in (binary.kernels if "statistics" in kinds else ())
    }
    if kinds == ["statistics"]:
        return replace(result, extras=extras)
    key = make_cache_key("extras", toolchain.fingerprint, result.data, kinds)
    if (listings := context.cache.get(key, dict[str, bytes])) is None:
        (path := context.get_temporary_path("kernel.hsaco")).write_bytes(result.data)
        try:
            disassembly = context.submit(lambda: disassemble(path, toolchain, context.runner)).result()
        except DisassemblyError as error:
            message = f"--keep wrote no listing. {str(error).replace(str(path), 'the binary')}"
            return replace(
                result, extras=extras, findings=(*result.findings, COMPILE_WARNING.create_finding(message))
            )
        finally:
            path.unlink()
        listings = format_kept_files(analyze_disassembly(disassembly, binary.kernels), kinds)
        context.cache.put(key, listings)
    return replace(result, extras=extras | listings)


def _format_statistics(kernel: Kernel) -> bytes:
    fields = {
        name: value
        for name, value in asdict(kernel).items()
        if name not in ("arguments", "required_workgroup_size")
    }
    csv.writer(text := io.StringIO()).writerows((fields.keys(), fields.values()))
    return text.getvalue().encode()
