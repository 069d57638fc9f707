"""HIP sources that several tests build."""

REDUCE_SYMBOL = "_Z6reduceIfLi256EEvPKT_PS0_"
SAXPY = """\
#include <hip/hip_runtime.h>
extern "C" __global__ void saxpy(float *y, const float *x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""
REDUCE = """\
#include <hip/hip_runtime.h>
__device__ int selected = 3;
__constant__ float weights[4];
template <typename T, int N> __global__ void __launch_bounds__(N) reduce(const T *in, T *out) {
    T sum = in[blockIdx.x * N + threadIdx.x] * weights[selected];
    for (int distance = warpSize / 2; distance; distance /= 2) sum += __shfl_down(sum, distance);
    if (threadIdx.x % warpSize == 0) atomicAdd(out, sum);
}
template __global__ void reduce<float, 256>(const float *, float *);
"""
WITH_HOST_CODE = f"""{SAXPY}
int main() {{
    float *buffer;
    if (hipMalloc(&buffer, 4) == hipSuccess) saxpy<<<1, 1>>>(buffer, buffer, 2, 1);
}}
"""
