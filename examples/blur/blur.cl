// An unsharp mask: a Gaussian blur, then a blend. RADIUS comes from clforge.toml.
#include "pixel.h"

#define GROUP 128

// Blurs each row and writes it as a column, so that two passes blur the whole image.
__attribute__((reqd_work_group_size(GROUP, 1, 1)))
__kernel void blur_rows(__global const float4 *in, __global float4 *out, int width, int height, float sigma) {
    __local float4 tile[GROUP + 2 * RADIUS];
    int me = get_local_id(0), x = get_global_id(0), y = get_global_id(1);

    for (int i = me; i < GROUP + 2 * RADIUS; i += GROUP)
        tile[i] = in[y * width + clamp(x - me + i - RADIUS, 0, width - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);

    float4 sum = 0.0f;
    float weights = 0.0f;
    for (int i = -RADIUS; i <= RADIUS; i++) {
        float weight = gaussian(i, sigma);
        sum += weight * tile[me + RADIUS + i];
        weights += weight;
    }
    if (x < width) out[x * height + y] = sum / weights;
}

__kernel void sharpen(__global float4 *image, __global const float4 *blurred, float amount, float threshold) {
    size_t i = get_global_id(0);
    float4 detail = image[i] - blurred[i];
    if (fabs(luminance(detail)) > threshold) image[i] += amount * detail;
}
