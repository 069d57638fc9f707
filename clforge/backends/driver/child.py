"""The process that loads the OpenCL driver. It runs under any Python from 3.8 on, without clforge.

    child.py RESULT                                                   lists the platforms and their devices
    child.py RESULT SOURCE BINARY PLATFORM DEVICE OPTIONS OPTIONAL    builds for one device

RESULT is written last, so a process that does not write it was ended by the driver.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
from contextlib import suppress
from ctypes import byref, c_char_p, c_int32, c_size_t, c_ssize_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

PLATFORM_NAME = 0x0902
DEVICE_NAME, DRIVER_VERSION, DEVICE_TYPE_ALL = 0x102B, 0x102D, 0xFFFFFFFF
CONTEXT_DEVICES, CONTEXT_PLATFORM, CONTEXT_OFFLINE_DEVICES_AMD = 0x1081, 0x1084, 0x403F
PROGRAM_DEVICES, PROGRAM_BINARY_SIZES, PROGRAM_BINARIES = 0x1163, 0x1165, 0x1166
PROGRAM_BUILD_STATUS, PROGRAM_BUILD_LOG = 0x1181, 0x1183
BAD_OPTIONS = (-43, -66)
ERROR_NAMES = {
    -3: "CL_COMPILER_NOT_AVAILABLE",
    -5: "CL_OUT_OF_RESOURCES",
    -6: "CL_OUT_OF_HOST_MEMORY",
    -11: "CL_BUILD_PROGRAM_FAILURE",
    -43: "CL_INVALID_BUILD_OPTIONS",
    -66: "CL_INVALID_COMPILER_OPTIONS",
}


class DriverError(Exception):
    """A call of the driver failed."""


def check_status(call: str, code: int) -> None:
    if code:
        raise DriverError(f"{call} returned {ERROR_NAMES.get(code, code)}.")


class OpenCL:
    def __init__(self) -> None:
        if sys.platform == "win32":
            self.api = ctypes.WinDLL("OpenCL.dll")
        else:
            self.api = ctypes.CDLL("libOpenCL.so.1")

    def create_object(self, call: str, *arguments: object) -> c_void_p:
        function, code = self.api[call], c_int32()
        function.restype = c_void_p
        handle = function(*arguments, byref(code))
        check_status(call, code.value)
        return c_void_p(handle)

    def query_array(self, kind: Any, call: str, *arguments: object) -> Any:
        """The result of one of the clGet...Info calls, as an array."""
        size = c_size_t()
        check_status(call, self.api[call](*arguments, c_size_t(0), None, byref(size)))
        array = (kind * (size.value // ctypes.sizeof(kind)))()
        if size.value:
            check_status(call, self.api[call](*arguments, size, array, None))
        return array

    def query_text(self, call: str, *arguments: object) -> str:
        return str(self.query_array(ctypes.c_char, call, *arguments).value.decode(errors="replace"))

    def list_platforms(self) -> list[Platform]:
        count, handles = c_uint32(), (c_void_p * 64)()
        self.api.clGetPlatformIDs(len(handles), handles, byref(count))  # fails where there are none
        return [Platform(self, c_void_p(handle)) for handle in handles[: count.value]]


class Platform:
    def __init__(self, cl: OpenCL, handle: c_void_p) -> None:
        self.cl, self.handle = cl, handle
        self.name = cl.query_text("clGetPlatformInfo", handle, PLATFORM_NAME)
        self.offline = True

    def open_context(self) -> tuple[c_void_p, dict[str, c_void_p]]:
        """A context, and its devices by name. ROCm has offline devices but does not list the extension."""
        cl = self.cl
        try:
            context = self._create_context(CONTEXT_OFFLINE_DEVICES_AMD, 1)
        except DriverError:
            context, self.offline = self._create_context(), False
        devices = map(c_void_p, cl.query_array(c_void_p, "clGetContextInfo", context, CONTEXT_DEVICES))
        return context, {cl.query_text("clGetDeviceInfo", device, DEVICE_NAME): device for device in devices}

    def _create_context(self, *extra_properties: int) -> c_void_p:
        properties = (c_ssize_t * 5)(CONTEXT_PLATFORM, self.handle.value or 0, *extra_properties)
        return self.cl.create_object(
            "clCreateContextFromType", properties, c_uint64(DEVICE_TYPE_ALL), None, None
        )


def describe_platforms() -> dict[str, object]:
    platforms, error = [], ""
    try:
        cl = OpenCL()
    except OSError as failure:
        error = str(failure)
    for platform in [] if error else cl.list_platforms():
        try:
            devices = platform.open_context()[1]
        except DriverError as failure:
            error = f"{platform.name}: {failure}"
            continue
        version = cl.query_text("clGetDeviceInfo", next(iter(devices.values())), DRIVER_VERSION)
        properties = {"name": platform.name, "version": version, "offline": platform.offline}
        platforms.append({**properties, "devices": list(devices)})
    statuses = ((path, path.stat()) for path in sorted(map(Path, list_loaded_libraries())) if path.is_file())
    return {
        "bits": sys.maxsize.bit_length() + 1,
        "platforms": platforms,
        "libraries": {str(path): [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for path, s in statuses},
        "error": error,
    }


def list_loaded_libraries() -> set[str]:
    """The driver and its compiler are among them."""
    if sys.platform == "win32":
        system, modules = ctypes.WinDLL("kernel32"), (c_void_p * 2048)()
        name = ctypes.create_unicode_buffer(32768)
        system.K32EnumProcessModules(c_void_p(-1), modules, ctypes.sizeof(modules), byref(c_uint32()))
        return {
            name.value
            for module in modules
            if module and system.GetModuleFileNameW(c_void_p(module), name, len(name))
        }
    maps = Path("/proc/self/maps")
    return set(re.findall(r" (/.*\.so.*)", os.fsdecode(maps.read_bytes()))) if maps.exists() else set()


def build_program(
    source: str, output: str, platform: str, name: str, options: str, optional: str
) -> dict[str, object]:
    cl, log = OpenCL(), ""
    try:
        contexts = (
            candidate.open_context() for candidate in cl.list_platforms() if candidate.name == platform
        )
        context, devices = next(contexts, (None, {}))
        if name not in devices:
            raise DriverError(f"The driver no longer has the device {name}.")
        device, text = devices[name], Path(source).read_bytes()
        for index in range(len(optional.split()) + 1):
            attempt = " ".join([*optional.split()[index:], options])
            program = cl.create_object(
                "clCreateProgramWithSource", context, 1, byref(c_char_p(text)), byref(c_size_t(len(text)))
            )
            code = cl.api.clBuildProgram(program, 1, byref(device), os.fsencode(attempt), None, None)
            if code not in BAD_OPTIONS:
                break
        with suppress(DriverError):  # there is none if the options were refused
            log = cl.query_text("clGetProgramBuildInfo", program, device, PROGRAM_BUILD_LOG)
        check_status("clBuildProgram", code)
        (status,) = cl.query_array(c_int32, "clGetProgramBuildInfo", program, device, PROGRAM_BUILD_STATUS)
        if status:
            raise DriverError(f"clBuildProgram claimed success, but the device's build status is {status}.")
        Path(output).write_bytes(read_binary(cl, program, device))
    except DriverError as failure:
        return {"log": log, "error": str(failure)}
    return {"log": log}


def read_binary(cl: OpenCL, program: c_void_p, device: c_void_p) -> bytes:
    """Binaries come in the order of the program's devices, which need not be any order that was passed in."""
    order = cl.query_array(c_void_p, "clGetProgramInfo", program, PROGRAM_DEVICES)
    sizes = cl.query_array(c_size_t, "clGetProgramInfo", program, PROGRAM_BINARY_SIZES)
    buffers = [ctypes.create_string_buffer(size) for size in sizes]
    pointers = (c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
    size = c_size_t(ctypes.sizeof(pointers))
    check_status("clGetProgramInfo", cl.api.clGetProgramInfo(program, PROGRAM_BINARIES, size, pointers, None))
    return next((buffer.raw for handle, buffer in zip(order, buffers) if handle == device.value), b"")


if __name__ == "__main__":
    result_path, *arguments = sys.argv[1:]
    result = build_program(*arguments) if arguments else describe_platforms()
    Path(result_path).write_text(json.dumps(result, ensure_ascii=False), "utf-8", "replace")
    os._exit(0)  # some drivers crash while they unload
