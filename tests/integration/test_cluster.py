"""A real scheduler and real workers on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import clforge
from tests.building import assert_plain_bytes, get_statuses, write
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("workspace")
TARGETS = ["gfx803", "gfx900", "gfx902", "gfx906", "gfx908", "gfx1010", "gfx1030", "gfx1100", "gfx1200"]


@pytest.fixture
def cluster(tmp_path_factory):
    """Gives the scheduler's address, and a function that adds a worker in a directory of its own."""
    workers = []
    local = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, protocol="tcp://")
    with local, Client(local, set_as_default=False) as client:

        def add_worker(name, **environment):
            command = ["-m", "distributed.cli.dask_worker", local.scheduler_address, "--name", name]
            options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
            directory = tmp_path_factory.mktemp(name)
            variables = os.environ | {"TMPDIR": str(directory), "PYTHONPATH": str(ROOT)} | environment
            workers.append(
                subprocess.Popen([sys.executable, *command, *options], cwd=directory, env=variables)
            )
            client.wait_for_workers(len(workers), timeout=120)
            return workers[-1]

        yield local.scheduler_address, add_worker
        for worker in workers:
            worker.kill()
            worker.wait()


def write_project():
    write("include/curve.h", "static float curve(float x) { return pow(x, 2.2f); }\n")
    write("k.cl", '#include "curve.h"\nkernel void k(global float *v) { v[get_global_id(0)] = curve(*v); }')
    write("clforge.toml", '[program.k]\nsources = ["k.cl"]\ninclude = ["include"]')


def test_killed_worker_loses_no_job(cluster, tool_runs):
    address, add_worker = cluster
    killed_worker = add_worker("killed_worker")
    add_worker("steady")
    write_project()

    class Killer(clforge.Progress):
        def finish(self, outcome):
            killed_worker.kill()

    build = clforge.build(targets=TARGETS, scheduler=address, progress=Killer())
    assert killed_worker.wait() == -9
    assert not any("-c" in command for command in tool_runs)  # nothing was compiled here
    assert_plain_bytes(build)


def test_worker_with_another_toolchain_is_refused_by_name(cluster, clang15):
    address, add_worker = cluster
    add_worker("old-timer", CLFORGE_DATA_DIR=str(Path("elsewhere").absolute()))
    write_project()
    with pytest.raises(clforge.MachineError, match=rf"old-timer was refused: it has .*{clang15.name}"):
        clforge.build(targets=TARGETS, scheduler=address)
    add_worker("current")
    assert get_statuses(clforge.build(targets=["gfx900"], scheduler=address)) == ["ok"]
