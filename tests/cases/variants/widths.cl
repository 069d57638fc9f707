__kernel void k(__global ulong *io) {
    io[0] = as_ulong(get_global_id(0)); // warning pointer-width
    io[1] = min(get_global_id(0), io[1]); // warning pointer-width
    io[2] = min((ulong)get_global_id(0), io[2]);
    __builtin_amdgcn_s_sleep(1);
}
