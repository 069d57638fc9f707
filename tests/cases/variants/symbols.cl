#define FINISH(v) finish(v)
extern __constant int TABLE[4];
int finish(int v);
int only_in_dead_code(int v);
int never_called(int v);
__attribute__((overloadable)) int overloaded(int v);
__attribute__((overloadable)) int overloaded(float v) { return v; }
float __ocml_sin_f32(float v);

static int relay(int v) { return FINISH(v); } // error undefined-symbol
static int choose(int slow, int v) { return slow ? only_in_dead_code(v) : v; }
static int unused(int v) { return never_called(v); }

__kernel void k(__global int *io) {
    io[0] = TABLE[io[1]]; // error undefined-symbol
    io[1] = overloaded(io[2]); // error undefined-symbol
    io[2] = relay(io[3]) + choose(0, io[4]) + overloaded(1.0f * io[5]) + __ocml_sin_f32(io[6]);
}
