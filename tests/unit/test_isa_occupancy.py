import pytest

from clforge.catalog import load_catalog
from clforge.isa.occupancy import explain_occupancy
from clforge.model.binary import Kernel


@pytest.mark.parametrize(
    ("resources", "waves", "next_waves", "limits"),
    [
        ({"vgprs": 24}, 10, None, []),
        ({"vgprs": 248}, 1, 2, [("vgprs", 248, 128)]),
        ({"vgprs": 24, "sgprs": 102}, 7, 8, [("sgprs", 102, 100)]),
        ({"vgprs": 128, "lds_bytes": 32768}, 2, 3, [("vgprs", 128, 84), ("lds_bytes", 32768, 21504)]),
        ({"vgprs": 24, "required_workgroup_size": (1024, 1, 1)}, 8, None, [("workgroup_size", 1024, None)]),
    ],
)
def test_explain_occupancy_finds_limits(resources, waves, next_waves, limits):
    occupancy = explain_occupancy(Kernel("k", wave_size=64, **resources), load_catalog()["gfx900"])
    assert (occupancy.waves, occupancy.max_waves, occupancy.next_waves) == (waves, 10, next_waves)
    assert [(limit.resource, limit.used, limit.ceiling) for limit in occupancy.limits] == limits
    assert bool(occupancy.advice) == bool(limits)


def test_explain_occupancy_aims_at_required_waves():
    occupancy = explain_occupancy(Kernel("k", vgprs=100, wave_size=64), load_catalog()["gfx906"], 4)
    assert occupancy.summary == "It is limited by 100 VGPRs; 64 VGPRs (36 fewer) would allow 4 waves."


def test_explain_occupancy_needs_register_counts():
    assert explain_occupancy(Kernel("k"), load_catalog()["gfx900"]) is None
