"""Projects, builds and unpacked releases for the tests of packaging and the loaders."""

import importlib.util
import json
import shutil

import clforge
from clforge.files import hash_bytes
from tests.support import ROOT

EXAMPLE = ROOT / "examples" / "release"
ADD = "kernel void add(global float *a, float b) { a[get_global_id(0)] += b; }\n"


def write_project(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory


def build_project(directory, clang, out="build", **flags):
    """Returns the output directory."""
    clforge.build(config=directory / "clforge.toml", toolchains=[clang.path], out=directory / out, **flags)
    return directory / out


def edit_manifest(directory, edit):
    manifest = json.loads((directory / "manifest.json").read_text())
    edit(manifest)
    (directory / "manifest.json").write_text(json.dumps(manifest))


def make_driver_build(clang_build, directory, binaries):
    """What a Windows driver would build beside `clang_build`, from stand-in containers by (target, bits)."""
    directory.mkdir()
    shutil.copy(clang_build / "manifest.json", directory)

    def edit(manifest):
        first = manifest["cells"][0]
        toolchain = manifest["toolchains"][first["toolchain"]] | {"backend": "driver", "version": "3004.8"}
        manifest.update(runtimes=["windows"], toolchains={"driver-3004.8": toolchain}, cells=[])
        for (target, bits), data in binaries.items():
            name = f"{first['program']}-{target}-{bits}"
            (directory / f"{name}.bin").write_bytes(data)
            fields = {
                "id": name,
                "target": target,
                "bits": bits,
                "artifact": f"{name}.bin",
                "sha256": hash_bytes(data),
            }
            manifest["cells"].append(
                first | fields | {"backend": "driver", "toolchain": "driver-3004.8", "findings": []}
            )

    edit_manifest(directory, edit)
    return directory


def unpack_archive(archive):
    directory = archive.with_name(f"{archive.name}.unpacked")
    shutil.unpack_archive(archive, directory)
    return directory


def read_index(directory):
    return json.loads((directory / "index.json").read_text())


def import_file(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
