// Options: -cl-finite-math-only
#define IS_NAN(x) ((x) != (x))
static float sanitize(float x) { return isfinite(x) ? x : 0; } // warning finite-math
static float never_called(float x) { return isnan(x); }

kernel void tests(global float *o, global float4 *v, int n) {
    o[0] = sanitize(o[1]);
    for (int i = 0; i < n; i++) if (IS_NAN(o[i])) o[i] = 0; // warning finite-math
    o[2] = fabs(o[3]) == INFINITY; // warning finite-math
    o[4] = any(isnan(v[0])); // warning finite-math
    o[5] = __builtin_isinf(o[6]); // warning finite-math
    o[7] = isunordered(o[8], o[9]); // warning finite-math
    o[10] = (o[11] != o[12]) + isless(o[13], 1.0f) + (o[14] < MAXFLOAT) + isnormal(o[15]);
}
