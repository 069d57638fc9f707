"""Each check reports its defect, and accepts the correct kernel beside it."""

import numpy as np
import pytest

import clforge
from clforge import LocalMemory
from clforge.emulator import scheduler
from tests.emulator_support import build_runner, get_rules

SOURCE = """\
#define ID get_global_id(0)
#define LID get_local_id(0)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define KERNEL(name) kernel void name(global int *out, global const int *in, int n)
int fetch(global const int *values, int index) { return values[index]; }
KERNEL(read_at) {
    out[ID] = fetch(in, ID + n);
}
KERNEL(write_at) { out[(int)ID + n] = 1; }
KERNEL(read_vector) { int4 v = ((global const int4 *)in)[ID]; out[ID] = v.x + v.y + v.z + v.w; }
KERNEL(index_local) { local int tile[128]; tile[LID + n] = in[ID]; SYNC; out[ID] = tile[127 - LID]; }
KERNEL(index_private) { int a[100]; for (int i = 0; i < 100; i++) a[i] = in[i]; out[ID] = a[n]; }
KERNEL(reverse) {
    local int tile[128];
    tile[LID] = in[ID];
    if (n) SYNC;
    out[ID] = tile[127 - LID];
}
KERNEL(shift_across_groups) { out[ID] = 1; barrier(CLK_GLOBAL_MEM_FENCE); if (ID == 0) out[1000] = out[n]; }
KERNEL(store_shared) { out[0] = n ? ID : 7; }
KERNEL(increment_shared) { out[0] += 1; }
KERNEL(store_bytes) { ((global char *)out)[ID / n] = ID; }
KERNEL(read_then_overwrite) { int v = out[0]; if (n) barrier(CLK_GLOBAL_MEM_FENCE); if (ID == 127) out[0] = v + 1; out[ID + 1] = v; }
KERNEL(read_long_then_write) { int s = 0; for (int i = 0; i < n; i++) s += out[(ID + i * s) % 128]; if (ID == 5) out[70] = s + 1; }
KERNEL(histogram) {
    local int bins[128];
    if (n & 1) bins[LID] = 0;
    SYNC;
    atomic_inc(&bins[in[ID] % 7 * 18]);
    if (n & 2) SYNC;
    atomic_add(&out[LID], bins[LID]);
}
KERNEL(add_floats) {
    int old;
    do old = out[0]; while (atomic_cmpxchg(out, old, as_int(as_float(old) + 1)) != old);
}
KERNEL(lock) {
    if (LID) return;
    while (atomic_cmpxchg(out, 0, 1));
    mem_fence(CLK_GLOBAL_MEM_FENCE); out[1] += 1; mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_xchg(out, 0);
}
KERNEL(await_last_group) {
    if (ID < 64) { while (!atomic_or(out, 0)); } else { atomic_xchg(out, 1); }
}
KERNEL(reduce_in_lockstep) {
    volatile local int sums[128];
    sums[LID] = in[ID];
    for (int step = 64; step; step /= 2) { if (step > n) SYNC; if (LID < step) sums[LID] += sums[LID + step]; }
    if (!LID) out[0] = sums[0];
}
__attribute__((reqd_work_group_size(32, 1, 1)))
KERNEL(reverse_in_one_wave) { local int tile[32]; tile[LID] = in[ID]; SYNC; out[ID] = tile[31 - LID]; }
KERNEL(read_unwritten) { local int tile[128]; if (LID < 100) tile[LID] = 1; SYNC; out[ID] = tile[127 - LID] * n; }
KERNEL(copy_padding) { local int4 tile[128]; ((local int *)&tile[LID])[0] = n; SYNC; ((global int4 *)out)[ID] = tile[127 - LID]; }
KERNEL(skip_barrier) { if (LID < n) SYNC; out[ID] = 1; }
KERNEL(split_barrier) { if (LID < n) { SYNC; out[ID] = 1; } else { out[ID] = in[ID]; barrier(CLK_GLOBAL_MEM_FENCE); out[ID + 128] = 2; } }
KERNEL(load_without_wait) { int v; __asm volatile(LOAD " %0, %1" OFF : "=v"(v) : "v"(in + ID)); out[ID] = v + 1; }
KERNEL(load_with_wait) { int v; __asm volatile(LOAD " %0, %1" OFF "\\n" WAIT : "=v"(v) : "v"(in + ID)); out[ID] = v + 1; }
KERNEL(store_without_wait) {
    local int tile[128];
    __asm volatile(STORE " %0, %1\\n" BARRIER :: "v"((uint)(size_t)&tile[LID]), "v"(n) : "memory");
    out[ID] = tile[LID ^ n];
}
KERNEL(count) { uint v = ID; for (int i = 0; i < n; i++) v = v * 3 ^ i; out[ID] = v; }
KERNEL(spin) { while (((volatile global const int *)in)[0] != n); }
KERNEL(trap) { if (ID == n) __builtin_trap(); }
KERNEL(select_cube_face) { out[ID] = __builtin_amdgcn_cubeid(as_float(in[ID]), 1, 2); }
kernel void index_first_argument(global int *out, local int *a, local int *b) { a[LID] = 1; SYNC; b[LID] = 2; SYNC; out[ID] = a[0] + b[0]; }
kernel void index_argument(global int *out, local int *tile) { tile[LID] = 1; SYNC; out[ID] = tile[LID ^ 1]; }
"""  # noqa: E501
ASSEMBLY = {
    "gfx900": ("global_load_dword", ", off", "s_waitcnt vmcnt(0)", "ds_write_b32", "s_barrier"),
    "gfx1201": (
        "global_load_b32",
        ", off",
        "s_wait_loadcnt 0",
        "ds_store_b32",
        r"s_barrier_signal -1\ns_barrier_wait -1",
    ),
}
RACE, BOUNDS = ("data-race", "error"), ("out-of-bounds", "error")
DIVERGENCE = ("divergent-barrier", "error")


@pytest.fixture(scope="module", params=ASSEMBLY)
def runner(request, clang19, tmp_path_factory):
    macros = (
        f'-D{name}="{x}"'
        for name, x in zip(("LOAD", "OFF", "WAIT", "STORE", "BARRIER"), ASSEMBLY[request.param], strict=True)
    )
    directory = tmp_path_factory.mktemp("checks")
    return build_runner(clang19, request.param, SOURCE, directory, "-gline-tables-only", *macros)


def launch(runner, kernel, n=0, global_size=128, local_size=128, input_count=128, **options):
    """Skips the source lines, which cost a process."""
    out = np.zeros(1024, np.int32)
    args = [out, np.arange(input_count, dtype=np.int32), n]
    options = {"locate": lambda _: {}} | options
    return runner(kernel, global_size=global_size, local_size=local_size, args=args, **options), out


@pytest.mark.parametrize(
    ("kernel", "correct_n", "defective_n", "expected_rule", "expected_text"),
    [
        ("read_at", 0, 1, BOUNDS, "Work-item 127 reads 4 bytes at in[128]"),
        ("write_at", 0, -1, BOUNDS, "Work-item 0 writes 4 bytes at out[-1]"),
        ("index_local", 0, 1, BOUNDS, "byte 512 of local memory"),
        ("index_private", 99, 200, BOUNDS, "of private memory"),
        ("reverse", 1, 0, RACE, "Work-item 0 reads byte 508 of local memory, which work-item 127 writes"),
        ("store_shared", 0, 1, RACE, "writes out[0]"),
        ("store_bytes", 1, 2, RACE, "Work-item 0 writes out[0] (byte 0), which work-item 1 writes"),
        ("read_then_overwrite", 1, 0, RACE, "Work-item 127 writes out[0] (byte 0), which work-item 0 reads"),
        ("histogram", 3, 1, RACE, "atomically updates"),
        ("histogram", 3, 2, ("uninitialized-read", "error"), "which nothing has written"),
        ("skip_barrier", 128, 5, DIVERGENCE, "but work-item 5 of the same work-group does not"),
        ("skip_barrier", 0, 64, DIVERGENCE, "but work-item 64 of the same work-group has ended"),
        ("split_barrier", 128, 64, DIVERGENCE, "waits at another one"),
        ("store_without_wait", 0, 64, ("missing-wait", "error"), "enters a barrier before it waits"),
        ("trap", 128, 70, ("kernel-trap", "error"), "Work-item 70 executes a trap"),
    ],
)
def test_run_kernel_reports_only_the_defective_launch(
    runner, kernel, correct_n, defective_n, expected_rule, expected_text
):
    correct, defective = (launch(runner, kernel, n)[0] for n in (correct_n, defective_n))
    assert (correct.status, correct.findings, correct.is_complete) == ("passed", (), True)
    assert defective.status == "failed"
    assert (defective.findings[0].rule, defective.findings[0].severity) == expected_rule
    assert expected_text in defective.findings[0].message


def test_run_kernel_gives_source_lines_of_calls_and_of_both_racing_accesses(runner):
    (bounds,) = launch(runner, "read_at", 1, locate=None)[0].findings
    assert (bounds.line, [step.line for step in bounds.trace], bounds.kernel) == (5, [7], "read_at")
    assert "_load_" in bounds.message
    run, _ = launch(runner, "reverse", locate=None)
    assert (run.findings[0].line, run.findings[0].trace[0].line, run.is_complete) == (17, 15, True)


def test_run_kernel_reports_null_pointer(runner):
    run = runner("write_at", global_size=1, args=[None, None, 0])
    assert "through a null pointer" in run.findings[0].message
    assert not run.is_complete


@pytest.mark.parametrize(("input_count", "severity"), [(511, "warning"), (510, "error")])
def test_run_kernel_tolerates_only_loads_that_may_be_widened(runner, input_count, severity):
    assert get_rules(launch(runner, "read_vector", input_count=input_count)[0]) == [
        ("out-of-bounds", severity)
    ]


def test_run_kernel_names_local_memory_argument(runner):
    run = runner("index_argument", global_size=64, args=[np.zeros(64, np.int32), LocalMemory(4 * 63)])
    assert "tile[63] (byte 252) in local memory" in run.findings[0].message


def test_run_kernel_finds_overrun_toward_the_next_local_argument(runner):
    correct, defective = (
        runner(
            "index_first_argument",
            global_size=64,
            args=[np.zeros(64, np.int32), LocalMemory(x), LocalMemory(256)],
        )
        for x in (256, 128)
    )
    assert correct.findings == ()
    assert "a[32] (byte 128) in local memory, which is outside" in defective.findings[0].message


def test_barrier_orders_only_its_work_group(runner):
    assert get_rules(launch(runner, "shift_across_groups", 127, global_size=256)[0]) == []
    run, _ = launch(runner, "shift_across_groups", 128, global_size=256)
    assert "They are in different work-groups" in run.findings[0].message


def test_run_kernel_finds_race_between_batches(runner):
    out = np.zeros(1 << 16, np.int32)
    run = runner(
        "shift_across_groups",
        global_size=len(out),
        local_size=128,
        args=[out, None, len(out) - 1],
        locate=lambda _: {},
    )
    assert "Work-item 65535 writes out[65535]" in " ".join(finding.message for finding in run.findings)


def test_run_kernel_finds_race_after_the_read_log_overflows(runner):
    assert RACE in get_rules(launch(runner, "read_long_then_write", 1100)[0])


def test_run_kernel_finds_lost_update_within_one_wavefront(runner):
    assert RACE in get_rules(launch(runner, "increment_shared", global_size=16, local_size=16)[0])


def test_run_kernel_accepts_compare_and_swap_loop(runner):
    run, out = launch(runner, "add_floats", global_size=256)
    assert (run.findings, out.view(np.float32)[0]) == ((), 256)


def test_scheduler_lets_lock_holder_and_signaler_proceed(runner):
    run, out = launch(runner, "lock", global_size=8 * 64, local_size=64)
    assert (run.status, out[1]) == ("passed", 8)
    assert launch(runner, "await_last_group", local_size=64)[0].status == "passed"


def test_lockstep_reduction_depends_on_wave_size(runner):
    assert get_rules(launch(runner, "reduce_in_lockstep", 0)[0]) == []
    run, out = launch(runner, "reduce_in_lockstep", 8)
    assert (get_rules(run), out[0]) == ([("wave-size", "warning")], 127 * 64)
    is_wave32 = "of 32 work-items" in run.findings[0].message
    assert (RACE in get_rules(launch(runner, "reduce_in_lockstep", 32)[0])) == is_wave32


def test_run_kernel_accepts_barrier_that_the_compiler_removed(runner):
    run, out = launch(runner, "reverse_in_one_wave", global_size=32, local_size=None)
    assert (run.findings, run.local_size, out[0]) == ((), (32,), 31)


@pytest.mark.parametrize(
    ("kernel", "n", "severity"),
    [("read_unwritten", 1, "error"), ("read_unwritten", 0, "warning"), ("copy_padding", 1, "warning")],
)
def test_uninitialized_read_is_an_error_only_if_it_affects_results(runner, kernel, n, severity):
    assert get_rules(launch(runner, kernel, n)[0]) == [("uninitialized-read", severity)]


def test_run_kernel_finds_missing_wait(runner):
    assert get_rules(launch(runner, "load_with_wait")[0]) == []
    assert get_rules(launch(runner, "load_without_wait")[0]) == [("missing-wait", "error")]


def test_step_limit_ends_endless_loop(runner):
    run, _ = launch(runner, "spin", 1, max_steps=500)
    assert (run.status, get_rules(run), run.is_complete) == ("timeout", [("step-limit", "error")], False)


def test_long_launch_isolates_one_group_and_then_resumes_the_others(runner, monkeypatch):
    monkeypatch.setattr(scheduler, "_TIME_SLICE_STEPS", 50)
    monkeypatch.setattr(scheduler, "_ISOLATION_STEPS", 100)
    expected = np.arange(1024, dtype=np.int32)
    for index in range(200):
        expected = expected * 3 ^ index
    assert (launch(runner, "count", 200, global_size=1024, local_size=64)[1] == expected).all()
    run, _ = launch(runner, "count", 1 << 30, global_size=1024, local_size=64, max_steps=5000)
    assert run.status == "timeout"
    assert run.step_count < 4 * 5000


def test_unknown_instruction_is_unsupported_by_name(runner):
    run, _ = launch(runner, "select_cube_face")
    assert run.status == "unsupported"
    assert "does not model the instruction v_cubeid_f32" in run.findings[0].message


def test_memory_limit_refuses_launch_before_it_runs(runner):
    with pytest.raises(clforge.UsageError, match=r"needs 29,184 bytes .* max_memory is 20,000"):
        launch(runner, "spin", 1, max_memory=20_000)
