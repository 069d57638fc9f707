"""Helpers for tests that run real builds."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

SCALE = "kernel void scale(global float *v) { v[get_global_id(0)] *= FACTOR; }\n"
TINY = SCALE.replace("FACTOR", "2")


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def read_artifact(build, cell):
    return (build.folder / cell.artifact).read_bytes()


def get_origins(build):
    return [cell.origin for cell in build.manifest.cells]


def get_statuses(build):
    return [cell.status for cell in build.manifest.cells]


def get_locations(cell):
    return [(finding.rule, finding.file, finding.line) for finding in cell.findings]


def assert_plain_bytes(build):
    """Each binary is what its cell's own command writes, run without clforge."""

    def run_command(cell):
        output = build.folder.parent / f"plain-{cell.id}"
        subprocess.run([*cell.command[:-1], output], cwd=build.project, check=True, capture_output=True)
        return output.read_bytes()

    cells = build.manifest.cells
    assert cells
    assert [(cell.id, cell.findings) for cell in cells if cell.status != "ok"] == []
    with ThreadPoolExecutor(2) as pool:
        expected = pool.map(run_command, cells)
    assert [
        cell.id for cell, data in zip(cells, expected, strict=True) if read_artifact(build, cell) != data
    ] == []


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def find_processes(argument):
    """The living processes that have this word on their command line."""
    return [
        process for process in psutil.process_iter(["cmdline"]) if argument in (process.info["cmdline"] or ())
    ]
