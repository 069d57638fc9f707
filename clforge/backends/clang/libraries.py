"""Trims the device libraries to the functions that a source calls. Loading them is most of a small compile."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from clforge.backends.context import BuildContext
from clforge.cache.store import make_cache_key
from clforge.model.cell import Toolchain

# In clang's link order. Each calls only into those after it.
_NAMES = ("opencl.bc", "ocml.bc", "ockl.bc")


def trim_libraries(context: BuildContext, toolchain: Toolchain, ir: str) -> dict[str, bytes] | None:
    """The bitcode by file name. None if the toolchain has no working llvm-link."""
    references = _format_reference_module(ir)
    key = make_cache_key("libraries", toolchain.fingerprint, references)

    def link_libraries() -> dict[str, bytes] | None:
        trimmed, linker, caller = (
            {},
            toolchain.find_tool("llvm-link"),
            context.get_temporary_path("references.ll"),
        )
        caller.write_text(references, "latin-1")
        for name in _NAMES:
            output = context.get_temporary_path(name)
            arguments = (
                "--only-needed",
                "--disable-verify",
                caller,
                _get_library_path(toolchain, name),
                "-o",
                output,
            )
            if not (linker and context.run_tool((linker, *arguments)).succeeded):
                return None
            trimmed[name], caller = output.read_bytes(), output
        context.cache.put(key, trimmed)
        return trimmed

    return context.cache.get(key, dict[str, bytes]) or context.submit(link_libraries).result()


def write_overlay(directory: Path, trimmed: Mapping[str, bytes], toolchain: Toolchain) -> Path:
    """Write the trimmed libraries, and the file system overlay that substitutes them for the originals."""
    directory.mkdir()
    roots = []
    for name, bitcode in trimmed.items():
        (directory / name).write_bytes(bitcode)
        roots.append(
            {
                "type": "file",
                "name": _get_library_path(toolchain, name),
                "external-contents": str(directory / name),
            }
        )
    overlay = directory / "overlay.yaml"
    overlay.write_text(json.dumps({"version": 0, "roots": roots}))
    return overlay


def is_same_code(ir: str, other_ir: str) -> bool:
    """Each linked module repeats the version and producer metadata, which does not affect the binary."""

    def remove_duplicates(text: str) -> list[object]:
        parts = re.split(r"\n(!(?:opencl\.ocl\.version|llvm\.ident) = .*)", text)
        return [parts[::2], *(list(dict.fromkeys(re.findall(r"![\w.]+", line))) for line in parts[1::2])]

    return remove_duplicates(ir) == remove_duplicates(other_ir)


def _format_reference_module(ir: str) -> str:
    """A module that references each function that `ir` declares. Most edits leave it unchanged."""
    names = sorted(re.findall(r"\ndeclare [^@]*(@(?!llvm\.)[\w.]+)", ir))
    references = f"@references = constant [{len(names)} x ptr] [{', '.join(f'ptr {name}' for name in names)}]"
    return "\n".join(
        (*re.findall(r"\n(target .*)", ir), *(f"declare void {name}()" for name in names), references)
    )


def _get_library_path(toolchain: Toolchain, name: str) -> str:
    return str(Path(toolchain.details["device_libs"], name))
