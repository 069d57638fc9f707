"""Real binaries for the audit's tests, and ways to damage them."""

import hashlib
import io
import struct
import subprocess
import tempfile
import zlib
from compression import zstd
from functools import cache
from pathlib import Path

import msgspec
from elftools.elf.elffile import ELFFile

from clforge.audit.inspection import Inspector

ADD = "kernel void add(global float *a, float b) { a[__builtin_amdgcn_workitem_id_x()] += b; }\n"
SCALE = ADD.replace("add", "scale").replace("+=", "*=")


def with_lds(kibibytes):
    return f"""kernel void add(global int *a) {{
        volatile local int tile[{kibibytes} * 256];
        tile[a[0]] = 1;
        a[1] = tile[a[2]];
    }}"""


@cache
def _run_tool(command, files):
    with tempfile.TemporaryDirectory() as directory:
        for name, data in files:
            Path(directory, name).write_bytes(data)
        result = subprocess.run([*command, "-o", "out"], cwd=directory, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return Path(directory, "out").read_bytes()


def compile_binary(
    clang, target="gfx900", *flags, source=ADD, version=4, triple="amdgcn-amd-amdhsa", name="k.cl"
):
    command = [clang.path, "-target", triple, "-nogpulib", "-O3", f"-mcode-object-version={version}", *flags]
    return _run_tool((*command, *([f"-mcpu={target}"] if target else []), name), ((name, source.encode()),))


def run_llvm_tool(clang, tool, *arguments, inputs):
    """The output of one of the compiler's tools for these input files."""
    files = tuple((f"in{index}", data) for index, data in enumerate(inputs))
    return _run_tool((str(clang.find_tool(tool)), *arguments, *(name for name, _ in files)), files)


def audit_bytes(data, name="k.hsaco", **options):
    (file,) = Inspector(**options).inspect_files([name], lambda _: data)
    return file


def get_rule_ids(file, severity="error"):
    return {finding.rule for finding in file.findings if finding.severity == severity}


def get_verdict(file, runtime="rocm"):
    return next(verdict for verdict in file.verdicts if verdict.runtime == runtime)


def patch_bytes(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


def get_section(data, name):
    return ELFFile(io.BytesIO(data)).get_section_by_name(name).header


def get_section_header_offset(data, name):
    elf = ELFFile(io.BytesIO(data))
    return elf["e_shoff"] + elf["e_shentsize"] * elf.get_section_index(name)


def get_symbol_offset(data, name):
    """Where in the file a symbol's bytes are."""
    elf = ELFFile(io.BytesIO(data))
    (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name(name)
    owner = elf.get_section(symbol["st_shndx"])
    return symbol["st_value"] - owner["sh_addr"] + owner["sh_offset"]


def encode_note(owner, type, body):
    def pad(part):
        return part + bytes(-len(part) % 4)

    return struct.pack("<III", len(owner) + 1, len(body), type) + pad(owner + b"\0") + pad(body)


def get_segment_header_offset(data, type):
    elf = ELFFile(io.BytesIO(data))
    types = [segment["p_type"] for segment in elf.iter_segments()]
    return elf["e_phoff"] + elf["e_phentsize"] * types.index(type)


def with_notes(data, notes):
    """The file with a new note section and segment at its end."""
    section_at, segment_at = (
        get_section_header_offset(data, ".note"),
        get_segment_header_offset(data, "PT_NOTE"),
    )
    data = patch_bytes(data, section_at + 24, struct.pack("<QQ", len(data), len(notes)))
    return (
        patch_bytes(data, segment_at + 8, struct.pack("<5Q", len(data), 0, 0, len(notes), len(notes))) + notes
    )


def with_metadata(data, edit):
    """The file after `edit(metadata, first_kernel)`."""
    start = get_section(data, ".note").sh_offset
    (size,) = struct.unpack_from("<I", data, start + 4)
    metadata = msgspec.msgpack.decode(data[start + 20 : start + 20 + size])
    edit(metadata, metadata["amdhsa.kernels"][0])
    return with_notes(data, encode_note(b"AMDGPU", 32, msgspec.msgpack.encode(metadata)))


def make_bundle(entries):
    entries = {"host-x86_64-unknown-linux-gnu": b""} | {
        f"hipv4-amdgcn-amd-amdhsa--{target}": data for target, data in entries.items()
    }
    table, offset = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)), 4096
    for id, data in entries.items():
        table += struct.pack("<QQQ", offset, len(data), len(id)) + id.encode()
        offset += len(data)
    return table.ljust(4096, b"\0") + b"".join(entries.values())


def compress_bundle(data, version=2, method=1, declared_size=None):
    payload = zstd.compress(data) if method else zlib.compress(data)
    layout = "<4sHHII8s" if version == 2 else "<4sHHQQ8s"
    sizes = struct.calcsize(layout) + len(payload), declared_size or len(data)
    return struct.pack(layout, b"CCOB", version, method, *sizes, hashlib.md5(data).digest()) + payload
