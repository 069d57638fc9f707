static void set_half(ushort *p, uint i, ushort x) { p[i & 7] = x; } // warning strict-aliasing
kernel void through_helper(global uint *o) {
    uint w[4] = {0};
    set_half((ushort *)w, o[0], 1);
    o[1] = w[2];
}

#define BITS(x) (*(uint *)&(x))
static uint get_bits(float x) { return BITS(x); } // warning strict-aliasing
kernel void through_macro(global uint *o, float x) { o[0] = get_bits(x); }

kernel void in_loop(global ulong *o, int n) {
    ulong state[4];
    for (int i = 0; i < 4; i++) state[i] = o[i];
    void *raw = state;
    uint *words = raw;
    for (int i = 0; i < n; i++) o[i] = words[i & 7]; // warning strict-aliasing
}

kernel void in_buffer(global float *o) {
    size_t i = get_global_id(0);
    o[i] = 1.5f;
    ((global int *)o)[i] |= 1; // warning strict-aliasing
}

typedef struct { uint words[4]; float scales[4]; ulong length; } record;
kernel void in_member(global uint *o) {
    record r = {{0}};
    ((ushort *)r.words)[o[0] & 7] = 1; // warning strict-aliasing
    o[1] = r.words[1];
}

kernel void valid_types(global uint *o, global record *r, global const float *in) {
    union { float f[2]; uint u[2]; } both;
    uint w[4] __attribute__((aligned(16))) = {0};
    typedef ushort __attribute__((may_alias)) any_short;
    both.f[o[0] & 1] = 1;
    ((int *)w)[o[0] & 3] = 1;
    ((uchar *)w)[o[0] & 15] = 1;
    ((any_short *)w)[o[0] & 7] = 1;
    r[o[0]].words[o[1] & 3] = 1;
    r[o[2]].scales[o[3] & 3] = 1;
    r[o[4]].length = 1;
    o[0] = both.u[1] + w[1] + (*(float4 *)w).x + in[0] + ((global const int *)in)[0];
}

kernel void valid_reuse(global int *o, local float *scratch, global uchar *bytes) {
    size_t i = get_local_id(0);
    scratch[i] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    o[i] = ((local int *)scratch)[i];
    ((global int *)bytes)[i] = 1;
    ((global float *)(bytes + 4096))[i] = 1;
}
