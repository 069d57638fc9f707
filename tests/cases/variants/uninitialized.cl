static void fill(int *p, int count) { for (int i = 0; i < count; i++) p[i] = i; }
static int sum(const int *p, int count) {
    int total = 0;
    for (int i = 0; i < count; i++) total += p[i]; // error uninitialized-read
    return total;
}
kernel void partly_filled(global int *o, uint n) {
    if (get_global_id(0) >= n) return;
    int a[8];
    fill(a, 6);
    o[0] = sum(a, 8);
}

kernel void accumulators(global float *o, int n) {
    float acc[4];
    for (int k = 0; k < n; k++)
        for (int j = 0; j < 4; j++) acc[j] += o[k + j]; // error uninitialized-read
    o[0] = acc[0] + acc[3];
}

static void add_to(float *total, float x) { *total += x; } // error uninitialized-read
kernel void through_pointer(global float *o) { float total; add_to(&total, o[1]); o[0] = total; }

#define BUMP(table, key) table[(key) & 15]++
kernel void histogram(global int *o) {
    int counts[16];
    BUMP(counts, o[0]); // error uninitialized-read
    o[1] = counts[o[2] & 15];
}

typedef struct { int length; int seed; } state;
static int get_seed(const state *s) { return s->seed; } // error uninitialized-read
kernel void member(global int *o) { state s; s.length = o[0]; o[1] = get_seed(&s); }

kernel void whole_copy(global state *o) { state s; o[0] = s; } // error uninitialized-read

kernel void vector(global float4 *o) {
    float4 total;
    total += o[1]; // error uninitialized-read
    o[0] = total;
}

kernel void one_branch(global int *o) {
    int x;
    if (o[0]) x = 1; // warning uninitialized-read
    o[1] = x;
}

kernel void guarded(global int *o, int n) {
    int best[1 + 1];
    for (int i = 0; i < n; i++)
        if (o[i] > 0) best[0] += o[i]; // warning uninitialized-read
    o[0] = best[0];
}

kernel void running_maximum(global int *o, int n) {
    int best;
    for (int i = 0; i < n; i++) best = max(best, o[i]); // error uninitialized-read
    o[0] = best;
}

kernel void guarded_use(global int *o, int n) {
    int previous[2];
    for (int i = n; i < 2 * n; i++) {
        int old = previous[0]; // warning uninitialized-read
        previous[0] = o[i];
        if (i > n) o[i] = old + 1;
    }
}

static int never_called(void) { int x; return x + 1; }

kernel void valid_writes(global int *o, global float *f, int n) {
    int a[8], b[8], c[2], d[4], large[3000];
    float whole, cosine;
    fill(a, n);
    b[o[0] & 7] = 1;
    if (n) c[0] = 1; else c[0] = 2;
    vstore4((int4)(1), 0, d);
    for (int i = 0; i < 3000; i++) large[i] = i;
    f[0] = fract(f[1], &whole) + sincos(f[2], &cosine);
    o[0] = a[7] + b[3] + c[0] + d[3] + large[2000] + whole + cosine;
}

kernel void valid_previous_iteration(global int *o, int n) {
    int previous[2], last;
    int4 parts;
    parts.xy = 1;
    for (int i = 0; i < n; i++) {
        if (i > 0) o[i] += previous[0] + last + parts.x;
        o[i] += select(0, previous[0], i > 0);
        last = previous[0] = o[i];
    }
}

kernel void valid_unknown_pointer(global int *o) {
    int a[2], b[2];
    int *p = o[0] ? a : b;
    p[0] = 1;
    o[1] = o[0] ? a[0] : b[0];
}

typedef struct { int *data; } view;
static void write_view(view *v) { v->data[1] = 2; }
kernel void valid_stored_pointer(global int *o) { int a[2]; view v = {a}; write_view(&v); o[0] = a[1]; }

static int ignore_second(int x, int y) { return x; }
kernel void valid_copies(global int *o, global int4 *v, int n) {
    int a[4], b[4], unused;
    int4 parts[2];
    a[0] = o[0];
    for (int i = 0; i < 4; i++) b[i] = a[i];
    parts[0].x = 1; parts[0].yzw = (int3)(2);
    v[0] = parts[0];
    o[1] = ignore_second(b[0], a[2]);
    for (int i = 0; i < 4; i++) if (i < n) o[i] += a[i];
}

// These kernels are correct, or compute with an undefined value and discard the result. None may get an error.
kernel void back_substitution(global float *o, int n) {
    float x[8];
    for (int i = n - 1; i >= 0; i--) {
        float s = o[i];
        for (int j = i + 1; j < n; j++) s -= o[i * 8 + j] * x[j]; // warning uninitialized-read
        x[i] = s;
    }
    o[0] = x[0];
}

static int count_equal(const int *p, int start, int end, int key) {
    int count = 0;
    for (int i = start; i < end; i++) count += p[i] == key; // warning uninitialized-read
    return count;
}
kernel void duplicates(global int *o, int start, int end) {
    int seen[8];
    for (int i = start; i < end; i++) {
        o[i + 8] = count_equal(seen, start, i, o[i]);
        seen[i] = o[i];
    }
}

kernel void differences(global float *o, int n) {
    float previous, total = 0;
    for (int i = 0; i < n; i++) {
        float difference = fabs(o[i] - previous); // warning uninitialized-read
        if (i > 0) total += difference;
        o[i + n] = i ? difference : 0;
        previous = o[i];
    }
    o[0] = total;
}

kernel void disabled_feature(global float *o) {
    float alpha;
    if (0) alpha = o[0];
    float scaled = alpha * 2; // warning uninitialized-read
    o[1] = 0 ? scaled : 1;
}

kernel void shifted_bytes(global uint *o, global uchar *bytes) {
    uint word, words[2];
    for (int i = 0; i < 4; i++) word = word << 8 | bytes[i]; // warning uninitialized-read
    for (int i = 0; i < 8; i++) words[i / 4] = words[i / 4] << 8 | bytes[i]; // warning uninitialized-read
    o[0] = word + words[0] + words[1];
}

kernel void padded_lane(global float *o) {
    float a[4], b[4];
    for (int i = 0; i < 3; i++) a[i] = o[i];
    for (int i = 0; i < 4; i++) b[i] = a[i] * 2; // warning uninitialized-read
    o[0] = b[0] + b[1] + b[2];
}

kernel void valid_self_initialization(global float *o) { float x = x; x = o[0]; o[1] = x; }

kernel void ignored_operands(global int *o) {
    int old[2], result;
    o[0] = __builtin_amdgcn_update_dpp(old[0], o[1], 0xb1, 15, 15, true);
    __asm("v_mov_b32 %0, 1" : "+v"(result)); // warning uninitialized-read
    o[1] = result;
}
