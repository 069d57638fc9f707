#include <hip/hip_runtime.h>
// A marker with a wave size applies only to targets of that size.

__global__ void assumes_64(float *o) {
    float v = o[threadIdx.x];
    for (int gap = 32; gap; gap /= 2) v += __shfl_down(v, gap); // error wave-size 32
    int lane = threadIdx.x & 63; // warning wave-size 32
    o[lane] = v + (__ballot(v > 0) == ~0ull); // warning wave-size 32
}

template <typename T> __device__ T sum_32(T v) {
    for (int gap = 16; gap; gap >>= 1) v += __shfl_xor(v, gap); // warning wave-size 64
    return v;
}
__global__ void assumes_32(float *o, unsigned *m) {
    int lane = threadIdx.x % 32; // warning wave-size 64
    o[lane] = sum_32(o[threadIdx.x]);
    m[0] = __ballot(o[0] > 0); // warning wave-size 64
    m[1] = __popcll(__ballot(o[1] > 0) & ((1u << lane) - 1)); // warning wave-size 64
    m[2] = __ballot(o[2] > 0) == 0xffffffff; // warning wave-size 64
}

__global__ void valid_warp_size(float *o, unsigned *m) {
    int lane = threadIdx.x % warpSize;
    float v = o[threadIdx.x];
    for (int gap = warpSize / 2; gap; gap /= 2) v += __shfl_down(v, gap);
    unsigned long long votes = __ballot(v > 0);
    m[0] = __popcll(__ballot(v > 1) & ((1ull << lane) - 1));
    m[1] = votes, m[2] = votes >> 32;
    if (lane == 0) atomicAdd(o, __shfl(v, warpSize - 1));
}

__global__ void valid_width(float *o) {
    int lane = threadIdx.x % 32;
    float v = o[threadIdx.x];
    for (int gap = 16; gap; gap /= 2) v += __shfl_xor(v, gap, 32);
    o[lane] = v;
}

template <int WAVE> __global__ void valid_variants(float *o) {
    float v = o[threadIdx.x];
    for (int gap = WAVE / 2; gap; gap /= 2) v += __shfl_down(v, gap);
    o[threadIdx.x / WAVE] = v;
}
template __global__ void valid_variants<32>(float *);
template __global__ void valid_variants<64>(float *);

__global__ void lockstep(float *o) {
    volatile __shared__ float part[64];
    part[threadIdx.x] = o[threadIdx.x];
    if (threadIdx.x < 32) o[threadIdx.x] = part[threadIdx.x + 32]; // error wave-size 32
}

__global__ void early_return(float *o, int n) {
    extern __shared__ float tile[];
    if (threadIdx.x >= n) return;
    tile[threadIdx.x] = o[threadIdx.x];
    __syncthreads(); // warning divergent-barrier
    o[threadIdx.x] = tile[0];
}

struct Window {
    float taps[4];
    __device__ float get(int i) const { return taps[i]; } // error out-of-bounds
};
__global__ void memory(float *o, float4 *v) {
    Window window{};
    for (int i = 0; i <= 4; i++) o[i] = window.get(i);
    float4 total;
    total += v[1]; // error uninitialized-read
    v[0] = total;
    v[2] = *reinterpret_cast<float4 *>(o + 1); // error misaligned-access
    unsigned words[2] = {1, 2};
    reinterpret_cast<short *>(words)[threadIdx.x & 3] = 0; // warning strict-aliasing
    o[0] = words[0];
}

__device__ long long count_paths(int n) { return n < 2 ? 1 : count_paths(n - 1) + count_paths(n - 2); }
__global__ void valid_cpp(long long *o, float *f, int n) {
    __shared__ float tile[256];
    float sine, cosine;
    sincosf(f[0], &sine, &cosine);
    auto scale = [&](float x) { return x * sine + cosine; };
    tile[threadIdx.x] = scale(f[threadIdx.x]) + __half2float(__float2half(f[1]));
    if (blockIdx.x < n) __syncthreads();
    if (__syncthreads_or(threadIdx.x == n)) __syncthreads();
    asm volatile("" : "+v"(n));
    o[0] = count_paths(n) + __float_as_int(tile[255 - threadIdx.x]);
    printf("%d\n", n);
}

// The IR quotes the names of these types.
namespace {
template <class T, int N> struct Matrix {
    struct Row { T values[N]; };
    Row rows[N];
};
}
__global__ void quoted_types(float3 *points, float *io) {
    float3 point;
    point.x = point.y = point.z = io[0];
    points[0] = point;
    Matrix<float, 4> matrix;
    for (int i = 0; i < 16; i++) matrix.rows[i / 4].values[i % 4] = io[i];
    io[0] = matrix.rows[3].values[3];
    for (int i = 0; i <= 4; i++) io[i] = matrix.rows[0].values[i]; // error out-of-bounds
}

// clang stores a returned struct of three bytes as an i24.
__global__ void odd_sizes(uchar3 *pixels) {
    uchar3 pixel = make_uchar3(1, 2, 3);
    pixels[0] = pixel;
}
