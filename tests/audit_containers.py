"""Stand-ins for the legacy driver's containers, which no installable tool writes."""

import struct

from tests.audit_support import encode_note

CODE = bytes.fromhex("000070e000000080000081bf")  # buffer_store_dword v0, off, s[0:3], 0; s_endpgm
_TYPES = {".symtab": 2, ".strtab": 3, ".note": 7}


def make_elf(bits, machine, sections, symbols=(), *, flags=0, type=2, note_segment=False):
    """`symbols` are (name, type, section, offset, size)."""
    word = "Q" if bits == 64 else "I"
    names = ["", *sections, ".symtab", ".strtab"]
    strings = "\0".join([*names, *(symbol[0] for symbol in symbols), ""]).encode()

    def add_string(name):
        return strings.index(f"\0{name}\0".encode()) + 1

    table = bytes(24 if bits == 64 else 16)
    for name, kind, home, offset, size in symbols:
        if bits == 64:
            table += struct.pack("<IBxHQQ", add_string(name), kind, names.index(home), offset, size)
        else:
            table += struct.pack("<IIIBxH", add_string(name), offset, size, kind, names.index(home))
    row = struct.Struct(f"<II4{word}II2{word}")
    body, rows, offsets = b"", bytes(row.size), {}
    for name, data in (sections | {".symtab": table, ".strtab": strings}).items():
        offsets[name] = 128 + len(body), len(data)
        executable = 4 * name.endswith("text")
        rows += row.pack(
            add_string(name), _TYPES.get(name, 1), executable, 0, *offsets[name], len(names) - 1, 0, 1, 0
        )
        body += data
    header = struct.pack(
        f"<4sBBB9xHHI3{word}I6H",
        *(b"\x7fELF", bits // 32, 1, 1, type, machine, 1, 0, 64, 128 + len(body), flags),
        *(64, 32, note_segment, row.size, len(names), len(names) - 1),
    ).ljust(64, b"\0")
    if note_segment:
        header += struct.pack("<II8xI12x", 4, *offsets[".note"])
    return header.ljust(128, b"\0") + body + rows


def make_amdil(bits=32, machine=0x40E, device="ellesmere", code=CODE):
    lines = ["ARGSTART:__OpenCL_add_kernel", f"device:{device}", "memory:hwlocal:512", "cws:64:1:1"]
    lines += [
        "pointer:a:float:1:1:0:uav:12:4:RW:0:0",
        "value:b:float:1:1:16",
        *["memory:64bitABI"] * (bits == 64),
    ]
    lines += ["reflection:0:float*", "reflection:1:float", "ARGEND:__OpenCL_add_kernel"]
    metadata = "".join(f";{line}\n" for line in lines).encode()
    settings = encode_note(b"ATI CAL", 1, struct.pack("<6I", 0x80001041, 40, 0x80001042, 18, 0x80001045, 3))
    program = make_elf(32, 125, {".note": settings, ".text": code}, note_segment=True)
    symbols = [
        ("__OpenCL_add_metadata", 1, ".rodata", 0, len(metadata)),
        ("__OpenCL_add_kernel", 2, ".text", 0, len(program)),
    ]
    return make_elf(bits, machine, {".rodata": metadata, ".text": program}, symbols)


def make_hsail(bits=64, isa=(9, 0, 0), device=20, lds=512, code=CODE, extra=None):
    """With no `code`, the container has metadata only."""
    if bits == 64:
        metadata = struct.pack("<Q48x3Q16x2Q48xQ2x", 168, 64, 1, 1, 0, 0, 1)
        metadata += struct.pack("<3Q40x2I4xI8x88x", 88, 1, 6, 4, 1, 5)
    else:
        metadata = struct.pack("<I44x3I12x2I24xQ2x", 112, 64, 1, 1, 0, 0, 1)
        metadata += struct.pack("<3I32x2I4xI4x64x", 64, 1, 6, 4, 1, 5)
    metadata += b"a\0float*\0"
    sections = {".rodata": metadata} | (extra or {})
    if code:
        kernel = struct.pack("<16xq36xII16xHH168x", 256, 12, lds, 18, 40) + code
        notes = encode_note(b"AMD", 3, struct.pack("<HHIII", 4, 7, *isa) + b"AMD\0AMDGPU\0")
        symbol = ("&__OpenCL_add_kernel", 10, ".hsatext", 0, len(kernel))
        sections[".text"] = make_elf(64, 224, {".hsatext": kernel, ".note": notes}, [symbol], type=1)
    symbol = ("__OpenCL_&__OpenCL_add_kernel_metadata", 1, ".rodata", 0, len(metadata))
    return make_elf(bits, 0xAF5B if bits == 64 else 0xAF5A, sections, [symbol], flags=device)
