#define GOLDEN 0x9E3779B97F4A7C15ULL

__kernel void k(__global ulong *v, __global uint *w) {
    v[0] = (v[0] * GOLDEN) >> 32; // error reserved-type
    v[1] = (v[1] * GOLDEN) % 1000; // error reserved-type
    w[0] = (v[2] * GOLDEN) >> 32; // note reserved-type
    v[3] = v[3] * GOLDEN + 1; // note reserved-type
    v[4] = ((v[4] * GOLDEN) & 0xFFFFFFFFFFFFFFFFULL) >> 32; // note reserved-type
    v[5] = (v[5] + 1ULL) >> 1; // warning reserved-type
    w[1] = v[6] == ~0ULL; // warning reserved-type
    w[2] = v[7] < 5ULL; // note reserved-type
    v[8] = ((unsigned long long)w[3] * w[4]) >> 32; // note reserved-type
    v[9] = (v[9] * 0x9E3779B97F4A7C15UL) >> 32;
}

typedef unsigned long long only_in_casts;

__kernel void casts(__global uchar *bytes, __global double *real) {
    real[0] = ((__global only_in_casts *)bytes)[1]; // error reserved-type
    *(__global long long *)bytes = 0; // error reserved-type
    real[1] *= 0.1L; // warning reserved-type
    real[2] = 0.1L;
}
