#define SYNC barrier(CLK_GLOBAL_MEM_FENCE)
kernel void reduction(global int *o, local int *s) {
    uint i = get_local_id(0);
    s[i] = o[i];
    for (uint gap = get_local_size(0) / 2; gap; gap /= 2) {
        SYNC; // warning barrier-flags
        if (i < gap) s[i] += s[i + gap];
    }
}

static void synchronize(cl_mem_fence_flags flags) { barrier(flags); } // warning barrier-flags
static uint get_lane(void) { return get_local_id(0); }
static void put(local int *s, int x) { s[get_lane()] = x; }
kernel void through_helpers(global int *o) {
    local int s[256];
    put(s, o[0]);
    synchronize(0);
    o[1] = s[255 - get_lane()];
}

kernel void through_buffer(global int *scratch, global int *o) {
    size_t i = get_global_id(0);
    scratch[i] = o[i] * 2;
    barrier(CLK_LOCAL_MEM_FENCE); // warning barrier-flags
    o[i] = scratch[i ^ 1];
}

kernel void counters(global int *o) {
    local int count;
    if (get_local_id(0) == 0) count = 0;
    barrier(CLK_GLOBAL_MEM_FENCE); // warning barrier-flags
    o[atomic_inc(&count)] = 1;
}

kernel void valid_fences(global int *o, local int *s, int flags) {
    uint i = get_local_id(0);
    s[i] = 1;
    mem_fence(CLK_LOCAL_MEM_FENCE);
    barrier(0);
    s[i + 256] = s[i ^ 1];
    barrier(CLK_GLOBAL_MEM_FENCE);
    barrier(CLK_LOCAL_MEM_FENCE);
    s[i + 512] = s[(i ^ 1) + 256];
    barrier(flags);
    o[i] = s[(i ^ 1) + 512];
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    s[i] = o[i ^ 1];
}

kernel void valid_own_elements(global int *o, global const int *in, local int *s, int n) {
    size_t i = get_global_id(0);
    for (int k = 0; k < n; k++) {
        s[get_local_id(0)] = in[i + k];
        barrier(CLK_LOCAL_MEM_FENCE);
        o[i] += s[0] + o[i + n];
        o[get_group_id(0) * get_local_size(0) + get_local_id(0)] += 1;
        o[k * n + i] += 1;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
