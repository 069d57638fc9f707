static float4 load4(global const float *p, uint i) { return *(global const float4 *)(p + i); } // warning misaligned-access
kernel void through_helper(global float4 *o, global const float *in) { o[0] = load4(in, 2 * get_global_id(0)); }

#define WORD(p) (*(global uint *)(p))
kernel void known_offset(global uchar *bytes) { WORD(bytes + 8 * get_global_id(0) + 2) = 1; } // error misaligned-access

kernel void in_loop(global uint *o, global const uchar *bytes, int n) {
    global const void *raw = bytes;
    for (int i = 0; i < n; i += 6) o[i] = *(global const uint *)((global const uchar *)raw + i); // warning misaligned-access
}

kernel void private_bytes(global uint *o) {
    uchar bytes[8] = {0};
    uint *words = (uint *)bytes;
    o[0] = words[o[1] & 1]; // warning misaligned-access
}

static float4 load_aligned(global const float *p, uint i) { return *(global const float4 *)(p + i); }
typedef struct __attribute__((packed)) { uchar tag; uint value; } packed_pair;
typedef struct { uchar tag; float4 values[3]; ushort last; } padded;

kernel void valid_offsets(global float4 *o, global const float *in, global packed_pair *p, global padded *q, int n) {
    uint i = get_global_id(0);
    uchar bytes[16] __attribute__((aligned(4))) = {0};
    o[0] = ((global const float4 *)in)[i] + load_aligned(in, i << 2) + load_aligned(in, i & ~3u);
    o[1] = load_aligned(in, i / 4 * 4 + 8) + load_aligned(in, mad24(i, 8u, 4u)) + load_aligned(in, min(4 * i, 64u));
    for (int k = 0; k < n; k += 4) o[k] = load_aligned(in, n ? k : 8);
    for (global const float *walk = in; walk < in + n; walk += 8) o[2] += *(global const float4 *)walk;
    o[3] = q[i].values[n] + q[n].last + p[i].value + ((uint *)bytes)[n & 3];
}

kernel void valid_test(global float4 *o, global const float *in, int n) {
    if (n % 4 == 0) o[0] = *(global const float4 *)(in + n);
}
