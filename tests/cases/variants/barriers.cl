#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
typedef struct { int x, y; } spot;

static void wait_all(void) { SYNC(); }
static int lane(void) { return get_local_id(0); }
static int group(void) { return get_group_id(0); }
static void wait_if(int wanted) {
    if (wanted) SYNC(); // warning divergent-barrier
}
static void wait_if_all(int wanted) { if (wanted) SYNC(); }

__kernel void faults(__global int *io, int n) {
    int me = lane();
    if (me < 16) wait_all(); // warning divergent-barrier
    for (int i = me; i < n; i += 64) SYNC(); // warning divergent-barrier
    if (io[me]) SYNC(); // warning divergent-barrier
    wait_if(me & 1);
    int flag = 0;
    if (me == 3) flag = 1;
    if (flag) SYNC(); // warning divergent-barrier
    spot s = { me, 0 };
    if (s.x) SYNC(); // warning divergent-barrier
    if (atomic_inc(io) == 0) SYNC(); // warning divergent-barrier
    switch (me) { case 0: SYNC(); } // warning divergent-barrier
    for (int i = 0; i < n; i++) {
        SYNC(); // warning divergent-barrier
        if (io[i] == me) break;
    }
}

__kernel void sound(__global int *io, int n) {
    int i, me = lane();
    if (group() >= n || io[group()]) return;
    for (i = me; i < n; i += 64) io[i] = 0;
    for (i = 0; i < n; i++) {
        if (me < i) io[me]++; else io[me]--;
        SYNC();
    }
    wait_if_all(n > 1 && get_local_size(0) > 1);
    if (me > 3) return;
    io[me] = 0;
}

__attribute__((reqd_work_group_size(256, 1, 1)))
__kernel void whole_rows(__global int *io, int height) {
    if (get_global_id(1) >= height) return;
    SYNC();
}

static int share_first(__local int *slots, int value) {
    slots[lane()] = value;
    SYNC();
    return slots[0];
}
static int is_first(void) { if (lane()) return 0; return 1; }
static void lane_into(int *out) { *out = lane(); }

__kernel void through_results(__global int *io, __local int *slots, int n) {
    size_t everywhere = get_global_id(0), here = get_local_id(0);
    if (share_first(slots, io[everywhere])) SYNC();
    if (everywhere - here < n) SYNC();
    if (everywhere / get_local_size(0) < n) SYNC();
    if (everywhere - get_local_id(1) < n) SYNC(); // warning divergent-barrier
    if (is_first()) SYNC(); // warning divergent-barrier
    int me;
    lane_into(&me);
    if (me) SYNC(); // warning divergent-barrier
}
