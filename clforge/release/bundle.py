"""Writes clang's offload bundle: one file with a variant's code objects for all targets."""

import struct
from collections.abc import Mapping

_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_HOST_ID = "host-x86_64-unknown-linux-gnu"  # an empty entry that clang's tools require
_ALIGNMENT = 4096  # as HIP's own bundles have


def encode_bundle(code_objects: Mapping[str, bytes]) -> bytes:
    """`code_objects` is keyed by target id."""
    entries = {_HOST_ID: b""} | {f"hipv4-amdgcn-amd-amdhsa--{id}": data for id, data in code_objects.items()}
    table, body = bytearray(_MAGIC + struct.pack("<Q", len(entries))), bytearray()
    start = len(table) + sum(24 + len(id.encode()) for id in entries)
    for id, data in entries.items():
        body += bytes(-(start + len(body)) % _ALIGNMENT)
        table += struct.pack("<QQQ", start + len(body), len(data), len(id.encode())) + id.encode()
        body += data
    return bytes(table + body)
