#define WORDS 8
typedef uint row[4];
typedef struct { uint head[2], tail[3]; } inner;
typedef struct { int tag; inner parts[2]; uint after[8]; } outer;
typedef struct { uint length; uint data[1]; } packet;
__constant uint TABLE[4] = { 1, 2, 3, 4 };
__constant uint SPARSE[64] = { 1 };

static void fill(uint *to, int n) {
    for (int i = 0; i < n; i++) to[i] = i; // error out-of-bounds
}
static void fill_member(uint *to, int n) {
    for (int i = 0; i < n; i++) to[i] = i; // warning out-of-bounds
}
static uint second(const uint *p) { return p[1]; } // error out-of-bounds
static uint relay(const uint *p) { return second(p + 0); }
static int twice(int v) { return 2 * v; }
static uint maybe(const uint *p, int n) { return n > 4 ? p[4] : 0; } // warning out-of-bounds
static uint first(const uint *p, int n) { uint s = 0; while (n--) s += *p++; return s; }

__kernel void faults(__global uint *io, __global outer *far, int n) {
    if (get_global_id(0) >= n) return;
    uint a[WORDS], one = io[0];
    row grid[3];
    outer o;
    for (int i = 0; i <= WORDS; i++) a[i] = io[i]; // error out-of-bounds
    for (int i = WORDS - 1; i >= 0; i--) io[i] = a[i - 1]; // error out-of-bounds
    for (int r = 0; r < n; r++)
        for (int i = 0; i < 5; i++) io[i] += TABLE[i]; // error out-of-bounds
    for (int i = 0; i < 4; i++) grid[i][0] = 0; // error out-of-bounds
    for (int i = 0; i < 4; i++) o.parts[1].tail[i] = 0; // error out-of-bounds
    for (int i = 0; i < 3; i++) far[n].parts[0].head[i] = 0; // error out-of-bounds
    fill(a, sizeof a);
    fill_member(o.parts[0].head, 4);
    io[0] = relay(&one);
    io[1] = a[twice(4)]; // error out-of-bounds
    io[2] = maybe(grid[2], n);
    vstore4((uint4)(0), 2, a); // error out-of-bounds
    ((uint2 *)a)[4] = 0; // error out-of-bounds
    for (uint *p = a; p <= a + WORDS; p++) *p = 0; // error out-of-bounds
    int k = 0;
    do { io[k] = SPARSE[k]; } while (++k < 65); // error out-of-bounds
    switch (k) { case 65: a[k] = 0; break; default: a[k + 1] = 0; } // error out-of-bounds
    for (int i = 0; i < 16; i++) if (i < n) a[i] = 0; // warning out-of-bounds
}

__kernel void long_loop(__global uchar *io) {
    uchar marks[20000];
    for (int i = 0; i <= 20000; i++) marks[i] = io[i]; // error out-of-bounds
    io[0] = marks[io[1]];
}

__attribute__((reqd_work_group_size(128, 1, 1)))
__kernel void neighbours(__global uint *io) {
    __local uint tile[128];
    int me = get_local_id(0);
    tile[me] = io[me];
    barrier(CLK_LOCAL_MEM_FENCE);
    io[0] = tile[me + 1]; // error out-of-bounds
    io[1] = tile[me - 1]; // error out-of-bounds
    io[2] = tile[min(me + 1, 127)] + (me ? tile[me - 1] : 0) + tile[(me - 1) & 127];
}

__kernel void sound(__global uint *io, __global packet *in, int n) {
    uint a[WORDS], long_one[3000];
    row grid[3];
    float3 v[2];
    for (int i = 0; i < n; i++) a[i] = 0;
    for (int i = 0; i < 100; i++) { if (io[i] == 0) break; a[i] = 1; }
    for (int i = 0; i < 100; i++) { if (i >= WORDS) continue; a[i] = 1; }
    for (int i = 0; i < 100 && i < WORDS; i++) a[i] = 1;
    for (int i = 0; i < 100; i++) a[i % WORDS] += a[i & 7] + a[(uchar)(i * 256)];
    for (int i = 0; i < 9000; i++) { if (i == 3000) break; long_one[i] = 0; }
    for (int i = 0; i < 3000; i += 7) long_one[i + 3] = 0;
    for (int i = 0; i < 12; i++) (&grid[0][0])[i] = 0;
    for (int i = 0; i < 2; i++) v[i] = (float3)(i);
    int back = -1, shift = 0;
    io[1] = *(a + 1 + back) + *(a + WORDS - (uint)(back + 2));
    for (uint *p = a + WORDS - 1; p >= a; p += back) *p = 0;
    for (int i = 0; i < 6000; i++) { if (i == 3000) shift = 3000; long_one[i - shift] = 0; }
    int at = 99, *alias = &at;
    *alias = 0;
    int either = n ? 99 : 1, j = -1;
declared:
    if (++j < WORDS) { a[j] = 0; goto declared; }
    io[0] = a[at] + a[either] + *(&a[WORDS] - 1) + in->data[5] + first(a, WORDS) + first(a, n) + v[1].x;
    if (sizeof(a) > 64) a[16] = 0;
}

__attribute__((reqd_work_group_size(16, 1, 1)))
__kernel void through_builtins(__global uint *io, __global float *real) {
    __local uint counts[WORDS], staged[WORDS], cleared[64];
    float cosines[4];
    uint a[WORDS];
    for (int i = 0; i <= WORDS; i++) atomic_inc(&counts[i]); // error out-of-bounds
    for (int i = 0; i < WORDS; i++) atomic_add(&counts[i], 2);
    event_t done = async_work_group_copy(staged, io, sizeof staged, 0); // error out-of-bounds
    done = async_work_group_copy((__local uint4 *)staged, (__global uint4 *)io, WORDS / 4, done);
    done = async_work_group_copy((__global uchar *)io, (__local uchar *)staged, sizeof staged, done);
    wait_group_events(1, &done);
    for (int i = 0; i < 5; i++) real[i] = sincos(real[i], &cosines[i]); // error out-of-bounds
    for (int i = 0; i < 4; i++) a[mad24(i, 2, 2)] = 0; // error out-of-bounds
    for (int i = -2; i < 12; i++) a[clamp(i, 0, WORDS - 1)] = a[mul24(i & 3, 2)];
    for (int i = get_local_id(0); i < sizeof cleared; i += get_local_size(0)) cleared[i] = 0; // error out-of-bounds
    for (int i = get_local_id(0); i < 64; i += get_local_size(0)) cleared[i] = 0;
}

__kernel void long_loops_of_other_forms(__global uchar *io) {
    uchar marks[5000];
    for (int i = 5000; i > 0; i--) marks[i - 2] = 0; // error out-of-bounds
    for (int i = 0; i != 5001; i++) marks[i] = 0; // error out-of-bounds
    for (int i = 4999; i >= 0; i -= 1) marks[i] = 0;
    for (uint i = 5000; i != 0; i--) marks[i - 1] = 0;
    for (int i = 0; i != 5000; i += 2) marks[i + 1] = 0;
}

__kernel void unrolled(__global uint *io, int n) {
    uint a[2] = { 0 };
    if (2 < min(n, 2)) a[2] = io[2]; // warning out-of-bounds
    switch (n & 1) {
    case 1: a[1] = io[1]; break;
    case 2: a[2] = io[2]; break; // warning out-of-bounds
    }
    for (int i = 0; i < 2; i++) io[i] = a[i];
    if (get_global_id(0) < n) a[2] = 0; // error out-of-bounds
    if (min(n, 2) < 3) return;
    io[2] = a[2]; // warning out-of-bounds
}
