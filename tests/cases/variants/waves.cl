static void finish(volatile __local int *s, int me) {
    s[me] += s[me + 64];
    s[me] += s[me + 32]; // error wave-size
}

__kernel void through_helper(__global int *io, __local int *s) {
    int me = get_local_id(0);
    s[me] = io[me];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < 64) finish(s, me);
}

__kernel void without_volatile(__global int *io) {
    __local int s[256];
    int me = get_local_id(0);
    s[me] = io[me];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < 64) {
        s[me] += s[me + 64];
        io[me] = s[me ^ 32]; // error wave-size
    }
}

__attribute__((reqd_work_group_size(8, 8, 1)))
__kernel void transpose(__global int *io) {
    __local int s[8][8];
    s[get_local_id(0)][get_local_id(1)] = io[get_global_id(0)];
    mem_fence(CLK_LOCAL_MEM_FENCE);
    io[get_global_id(0)] = s[get_local_id(1)][get_local_id(0)]; // error wave-size
}

__kernel void lanes(__global ulong *io) {
    io[0] = __builtin_amdgcn_readlane((int)io[get_global_id(0)], 63); // error wave-size
    io[1] = __builtin_amdgcn_readlane((int)io[get_global_id(0)], 31);
    io[2] = __builtin_amdgcn_uicmp(io[get_global_id(0)], 0, 33); // warning wave-size
}

__kernel void within_32(__global int *io, volatile __local int *s) {
    int me = get_local_id(0);
    s[me] = io[me];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < 32) { s[me] += s[me + 32]; s[me] += s[me + 16]; }
    if (me == 0) io[0] = s[0];
}

__attribute__((reqd_work_group_size(32, 1, 1)))
__kernel void small_group(__global int *io, volatile __local int *s) {
    s[get_local_id(0)] = io[0];
    io[1] = s[31 - get_local_id(0)];
}

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void own_elements(__global int *io) {
    __local int slices[64 * 4], columns[4][64], strided[256], rows[64][4];
    int me = get_local_id(0);
    __local int *mine = slices + 4 * me;
    for (int i = 0; i < 4; i++) mine[i] = columns[i][me] = rows[me][i] = io[i];
    for (int i = me; i < 256; i += 64) strided[i] = io[i];
    for (int j = 0; j < 4; j++) io[j] = slices[me * 4 + 3 - j] + columns[j][me] + rows[me][io[j] & 3];
    for (int j = me; j < 256; j += 64) io[j] = strided[j];
}

static uint cell(__local uint *table, uint me, uint key) { return table[(me & 31) + (key & 7) * 32]; }

__kernel void own_table_indexed_by_data(__global uint *io) {
    __local uint table[32 * 8];
    uint me = get_local_id(0);
    for (int i = 0; i < 8; i++) table[(me & 31) + i * 32] = io[i];
    io[0] = cell(table, me, cell(table, me, 0));
}

__kernel void gather(__global int *io, __local int *s) {
    s[get_local_id(0)] = io[0];
    io[1] = s[io[get_local_id(0)]]; // warning wave-size
}

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void within_quads(__global int *io, volatile __local int *s) {
    uint me = get_local_id(0);
    s[me] = io[me];
    io[me] = s[me / 4 * 4] + s[me ^ 3] + s[me & 32];
}

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void butterfly_of_32(__global int *io, volatile __local int *s) {
    uint me = get_local_id(0);
    s[me] = io[me];
    for (uint gap = 16; gap; gap /= 2) s[me] += s[me ^ gap];
}

static int read_lane(int x, int lane) { return __builtin_amdgcn_readlane(x, lane); } // error wave-size
__kernel void lanes_in_loop(__global int *io) { for (int i = 0; i < 64; i++) io[i] = read_lane(io[64], i); }
__kernel void guarded_lane(__global int *io, int is_wide) {
    if (is_wide) io[0] = __builtin_amdgcn_readlane(io[1], 63); // warning wave-size
}

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void valid_assembly_barrier(__global int *io) {
    __local int s[64];
    int me = get_local_id(0);
    s[me] = io[me];
    __asm volatile("s_waitcnt lgkmcnt(0)\n s_barrier" ::: "memory");
    io[me] = s[63 - me];
}
