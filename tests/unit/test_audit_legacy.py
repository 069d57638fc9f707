import pytest

from clforge.model.binary import Argument
from tests.audit_containers import make_amdil, make_elf, make_hsail
from tests.audit_support import audit_bytes, get_rule_ids, get_verdict


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("make", "target"), [(make_amdil, "gfx803"), (make_hsail, "gfx900")])
def test_reads_both_containers_at_both_widths(make, target, bits):
    file = audit_bytes(make(bits), bits=bits)
    (kernel,) = file.kernels
    assert (file.format, file.target, file.address_bits, file.findings) == (
        make.__name__[5:],
        target,
        bits,
        (),
    )
    assert (kernel.name, kernel.vgprs, kernel.sgprs, kernel.occupancy) == ("add", 40, 18, 6)
    assert (kernel.lds_bytes, kernel.scratch_bytes, kernel.required_workgroup_size) == (512, 12, (64, 1, 1))
    assert kernel.arguments[0] == Argument("a", "float*", "global_buffer")
    assert get_rule_ids(audit_bytes(make(bits), bits=96 - bits)) == {"wrong-bits"}


def test_windows_takes_hsail_on_vega_and_rocm_does_not():
    file = audit_bytes(make_hsail())
    assert [verdict.result for verdict in file.verdicts] == ["refused", "loads", "loads"]
    assert "COMGR failed to get code object ISA name" in get_verdict(file).customer_sees


def test_amdil_loads_on_one_device_only():
    windows = get_verdict(audit_bytes(make_amdil()), "windows")
    assert windows.result == "caveat"
    assert any("only on Ellesmere" in part.reason for part in (windows, *windows.further))


def test_amdil_for_another_device_than_was_asked_for():
    assert audit_bytes(make_amdil(), target="ellesmere").passed
    for name in ("k.bin", "Ellesmere.bin"):
        assert (
            "different target"
            in get_verdict(audit_bytes(make_amdil(), name, target="Baffin"), "windows").customer_sees
        )


def test_windows_allows_half_the_local_memory_of_linux():
    data = make_hsail(lds=40 << 10)
    assert get_rule_ids(audit_bytes(data, runtimes=["windows"])) == {"lds-limit"}
    assert audit_bytes(data, runtimes=["amdgpu-pro"]).findings == ()


@pytest.mark.parametrize(
    ("data", "name", "errors"),
    [
        (make_hsail(isa=(7, 0, 0), device=6), "Bonaire.bin", set()),  # Bonaire's note says 7.0.0
        (make_hsail(isa=(7, 0, 1), device=7), "k-gfx702.bin", set()),  # Hawaii is two processors
        (make_hsail(isa=(8, 0, 0), device=16), "Ellesmere.bin", set()),
        (make_hsail(isa=(9, 0, 1)), "gfx901.bin", set()),
        (make_hsail(isa=(8, 0, 0), device=16), "k-gfx900.bin", {"wrong-target"}),
        (make_hsail(isa=(9, 0, 6)), "k-gfx900.bin", {"wrong-target"}),
        (make_hsail(isa=(9, 0, 0), device=6), "k.bin", {"wrong-target"}),
        (make_amdil(), "Tahiti.bin", {"wrong-target"}),
        (make_amdil(), "Baffin.bin", {"wrong-target"}),  # the same processor, which the driver tells apart
        (make_amdil(), "ELLESMERE.bin", set()),
        (make_amdil(), "gfx803.bin", set()),
        (make_amdil(device="tahiti"), "k.bin", {"wrong-target"}),
        (make_amdil(code=b"\xff" * 64), "k.bin", {"corrupt"}),
        (make_hsail(code=None), "k.bin", {"corrupt"}),
        (make_elf(64, 0xAF5B, {".rodata": b"x"}, flags=6), "k.bin", {"no-kernels"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_target_and_completeness(data, name, errors):
    assert get_rule_ids(audit_bytes(data, name)) == errors


def test_a_container_that_the_driver_must_still_compile_warns():
    file = audit_bytes(make_hsail(device=6, code=None, extra={".brig": b"HSA BRIG", ".source": b"kernel"}))
    assert (get_rule_ids(file), get_rule_ids(file, "warning")) == (set(), {"not-linked"})
    assert (file.embedded, get_verdict(file, "windows").result) == (("source", "brig"), "caveat")
