"""The host's side of `printf`: OpenCL's buffer, and HIP's host calls and buffer."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from clforge.emulator.errors import UnsupportedError
from clforge.emulator.memory.region import Region
from clforge.emulator.memory.system import MemorySystem
from clforge.emulator.values import U32, U64

MAX_OUTPUT_LENGTH = 1 << 20
_BUFFER_BYTES = 4 << 20
_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(?:v(\d+))?(hh|hl|h|ll|l|z|t|j)?([diouxXfFeEgGaAcsp%])"
)
_INTEGER_SIZES = frozendict({"hh": 1, "h": 2, "hl": 4, None: 4})
_ESCAPES = frozendict(a="\a", b="\b", f="\f", n="\n", r="\r", t="\t", v="\v")
_PRINTF_SERVICE = 2
_HEADER_WORDS, _PAYLOAD_WORDS = 3, 64 * 8  # of a host call packet, in 64-bit words
_BEGIN, _END = 1, 2  # flags of a message descriptor


def _format_hex_float(value: float) -> str:
    return re.sub(r"\.?0*p", "p", value.hex()) if value else value.hex().replace(".0p", "p")


def _format_scalar(
    flags: str, width: int, precision: int | None, length: str | None, kind: str, data: bytes
) -> str:
    specifier = f"%{flags}{min(width, MAX_OUTPUT_LENGTH) or ''}"
    digits = "" if precision is None else f".{min(precision, MAX_OUTPUT_LENGTH)}"
    if kind in "sc":
        text = data.partition(b"\0")[0].decode(errors="replace") if kind == "s" else chr(data[0])
        return f"{specifier}{digits}s" % text
    if kind in "fFeEgGaA":
        value = float(np.frombuffer(data, f"f{len(data)}")[0])
        if kind in "aA":
            return f"{specifier}s" % (str.upper if kind == "A" else str)(_format_hex_float(value))
        return f"{specifier}{digits}{kind}" % value
    if kind == "p":
        return f"{specifier}s" % hex(int.from_bytes(data, "little"))
    integer = int.from_bytes(data[: _INTEGER_SIZES.get(length, 8)], "little", signed=kind in "di")
    if "#" in flags and (kind == "o" or not integer):  # Python's prefixes differ from C's
        return f"{specifier}s" % f"{integer:#o}".replace("0o0", "0").replace("0o", "0")
    return f"{specifier}{digits}{kind}" % integer


def format_message(template: str, read_argument: Callable[[bool], bytes]) -> str:
    """`read_argument(is_string)` returns the bytes of the next argument, or none."""

    def substitute(match: re.Match[str]) -> str:
        flags, *sizes, vector, length, kind = match.groups()
        if kind == "%":
            return "%"
        width, precision = (
            int.from_bytes(read_argument(False)[:4], "little", signed=True) if text == "*" else int(text or 0)
            for text in sizes
        )
        if not (data := read_argument(kind == "s")):
            return match[0]
        count = int(vector or 1)
        size = len(data) // (4 if count == 3 else count or 1)
        if not size or (kind in "fFeEgGaA" and size not in (2, 4, 8)):
            return match[0]
        options = (
            flags + "-" * (width < 0),
            abs(width),
            None if sizes[1] is None or precision < 0 else precision,
        )
        return ",".join(_format_scalar(*options, length, kind, data[size * x :][:size]) for x in range(count))

    return _CONVERSION.sub(substitute, template)


class _ArgumentReader:
    """Reads HIP's arguments: 8 bytes each, or a string that is padded to a multiple of 8."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __call__(self, is_string: bool) -> bytes:
        size = self._data.find(0) // 8 * 8 + 8 if is_string else 8
        argument, self._data = self._data[:size], self._data[size:]
        return argument

    def read_text(self) -> str:
        return self(True).partition(b"\0")[0].decode(errors="replace")


class Printer:
    def __init__(self, memory: MemorySystem, formats: Sequence[str], is_hip: bool) -> None:
        self._memory, self._is_hip = memory, is_hip
        self._formats: dict[int, tuple[list[int], str]] = {}
        for entry in formats:
            identifier, count, rest = entry.split(":", 2)
            *sizes, template = rest.split(":", int(count))
            if is_hip:  # 0:0:HASH,FORMAT
                digest, _, template = template.partition(",")
                self._formats[int(digest, 16)] = [], template
            else:
                template = re.sub(r"\\(72|[abfnrtv])", lambda match: _ESCAPES.get(match[1], ":"), template)
                self._formats[int(identifier)] = list(map(int, sizes)), template
        self._buffer: Region | None = None
        self._messages: dict[int, bytes] = {}
        self._message_count = 0
        self.output = ""

    def _print(self, text: str) -> None:
        if len(self.output) < MAX_OUTPUT_LENGTH:
            self.output += text[: MAX_OUTPUT_LENGTH - len(self.output)]

    def create_buffer(self) -> int:
        """Returns the address. The buffer starts with its used size and its capacity."""
        self._buffer = Region(_BUFFER_BYTES, "byte {:,} of the printf buffer".format)
        self._buffer.data.view(U32)[1] = _BUFFER_BYTES
        return self._memory.map_region(self._buffer)

    def drain_buffer(self) -> None:
        if self._buffer:
            header = self._buffer.data.view(U32)
            data, header[0] = self._buffer.data[8 : 8 + header[0]].tobytes(), 0
            self._print(
                "".join(self._iter_hip_messages(data) if self._is_hip else self._iter_opencl_messages(data))
            )

    def _iter_opencl_messages(self, data: bytes) -> Iterator[str]:
        offset = 0
        while entry := self._formats.get(int.from_bytes(data[offset : offset + 4], "little")):
            arguments, offset = [], offset + 4
            for size in entry[0]:
                arguments.append(data[offset : offset + size])
                offset += size
            yield format_message(entry[1], lambda _, queue=arguments: queue.pop(0) if queue else b"")  # type: ignore[misc]

    def _iter_hip_messages(self, data: bytes) -> Iterator[str]:
        offset = 0
        while (control := int.from_bytes(data[offset : offset + 4], "little")) >> 2:
            reader = _ArgumentReader(data[offset + 4 : (offset := offset + (control >> 2))])
            is_constant = control & 2
            template = (
                self._formats[int.from_bytes(reader(False), "little")][1]
                if is_constant
                else reader.read_text()
            )
            yield format_message(template, reader)

    def create_host_call_buffer(self, wave_count: int) -> int:
        """Returns the address of a stack of free packets, with one for each wavefront."""
        count = 1 << wave_count.bit_length()
        headers_start, payloads_start = 16, 16 + count * _HEADER_WORDS
        region = Region(
            8 * (payloads_start + count * _PAYLOAD_WORDS), "byte {:,} of the host call buffer".format
        )
        address, words = self._memory.map_region(region), region.data.view(U64)
        self._control = words[:6]  # headers, payloads, doorbell, free stack, ready stack, index mask
        self._control[:] = (
            address + 8 * headers_start,
            address + 8 * payloads_start,
            address + 64,
            count - 1,
            0,
            count - 1,
        )
        self._headers = words[headers_start:payloads_start].reshape(count, _HEADER_WORDS)
        self._payloads = words[payloads_start:][: count * _PAYLOAD_WORDS].reshape(count, 64, 8)
        self._headers[1:, 0] = np.arange(count - 1)
        self._memory.host_call_server = self._serve_host_calls
        return address

    def _serve_host_calls(self) -> None:
        pointer, self._control[4] = int(self._control[4]), 0
        indexes: list[int] = []
        while pointer and len(indexes) < len(self._headers):
            indexes.append(pointer & int(self._control[5]))
            pointer = int(self._headers[indexes[-1], 0])
        for index in reversed(indexes):
            _, mask, service = struct.unpack("<QQI4x", self._headers[index].tobytes())
            if service != _PRINTF_SERVICE:
                raise UnsupportedError("host calls other than printf, such as malloc")
            for lane in range(64):
                if mask >> lane & 1:
                    self._receive_fragment(self._payloads[index, lane])
            self._headers[index, 2] = service  # clears the ready flag

    def _receive_fragment(self, payload: np.ndarray) -> None:
        descriptor = int(payload[0])
        if descriptor & _BEGIN:
            self._message_count += 1
            descriptor = self._message_count << 8 | descriptor & 0xFF & ~_BEGIN
        data = self._messages.pop(descriptor >> 8, b"") + payload[1 : 1 + (descriptor >> 5 & 7)].tobytes()
        if descriptor & _END:
            reader = _ArgumentReader(data[8:])  # the first word selects stdout or stderr
            self._print(text := format_message(reader.read_text(), reader))
            payload[0] = len(text)
        else:
            self._messages[descriptor >> 8], payload[0] = data, descriptor
