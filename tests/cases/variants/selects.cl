static float load_or_zero(global const float *p, int i, int n) { return select(0.0f, p[i], i < n); } // warning out-of-bounds
static float load(global const float *p, int i) { return p[i]; }
static float load_clamped(global const float *p, int i) { return p[max(i, 0)]; }
#define AT(x, y) select(0.0f, in[(y) * w + (x)], (x) >= 0 && (y) >= 0)

kernel void guards(global float *o, global const float *in, int w, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    o[0] = load_or_zero(in, x, n);
    o[1] = select(in[x + 1], 0.0f, x + 1 >= n); // warning out-of-bounds
    o[2] = select(0.0f, 2 * load(in, x - 1), x != 0); // warning out-of-bounds
    for (int k = -2; k <= 2; k++) o[3] += AT(x + k, y); // warning out-of-bounds
    o[4] = select(0.0f, in[y * w + x + 1], x + 1 < w); // warning out-of-bounds
    int is_inside = y > 0;
    o[5] = select(0.0f, in[(y - 1) * w + x], is_inside); // warning out-of-bounds
}

kernel void valid_selects(global float *o, global const float *in, global const float *other, int w, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    o[0] = select(in[x + 2], other[x + 2], x < n);
    o[1] = select(0.0f, in[y], in[y] > 0);
    o[2] = select(0.0f, in[min(x, n - 1)], x < n);
    o[3] = select(0.0f, load_clamped(in, x - 1), x > 0);
    o[4] = select(0.0f, in[y * w + x], x <= y);
    o[5] = select(0.0f, other[x], x > 3) + select(0.0f, other[y], n < 3) + (x > 0 ? in[x - 1] : 0.0f);
    o[6] = in[x] + select(0.0f, in[x], x < n);
}
