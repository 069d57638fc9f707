static inline float gaussian(int distance, float sigma) {
    return exp(-(float)(distance * distance) / (2.0f * sigma * sigma));
}

static inline float luminance(float4 pixel) {
    return dot(pixel.xyz, (float3)(0.2126f, 0.7152f, 0.0722f));
}
