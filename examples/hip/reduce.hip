#include <hip/hip_runtime.h>

// Adds `count` values to `*total`. Each wave sums its own values with shuffles, whatever its size.
template <typename T> __global__ void __launch_bounds__(BLOCK_SIZE) reduce(const T *values, T *total, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    T sum = index < count ? values[index] : T(0);
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        sum += __shfl_down(sum, distance);
    if (threadIdx.x % warpSize == 0)
        atomicAdd(total, sum);
}

// A module holds only the instantiations that the source asks for.
template __global__ void reduce<int>(const int *, int *, int);
template __global__ void reduce<float>(const float *, float *, int);

// The host finds an extern "C" kernel by its plain name.
extern "C" __global__ void scale(float *values, float factor, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count)
        values[index] *= factor;
}
