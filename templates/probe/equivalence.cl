// Targets that the table calls equivalent must give the same object file for this kernel. It uses what
// processors differ in: arithmetic rates, LDS, scratch, atomics, branches and the size of the register file.
kernel void probe(global float *floats, global double *doubles, global int *integers, int count) {
    local float tile[256];
    float scratch[64];
    unsigned id = __builtin_amdgcn_workitem_id_x() + 256 * __builtin_amdgcn_workgroup_id_y();
    tile[id % 256] = floats[id] * floats[id + 1] + floats[id + 2];
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    __builtin_amdgcn_s_barrier();
    for (int index = 0; index < count; index++)
        scratch[integers[index] & 63] = __builtin_amdgcn_rsqf(tile[index]) / floats[index];
    __asm volatile("" ::: "v100", "s70");
    if (scratch[id & 63] > 1)
        doubles[id] = doubles[id] / doubles[id + 1] + (long)integers[id] * count;
    __atomic_fetch_add(integers, integers[id] / count, __ATOMIC_SEQ_CST);
}
