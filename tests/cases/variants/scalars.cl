#define SEVEN { 7, 0, 0, 0 }
typedef ulong word;
static ulong head(const ulong *p) { return p[0]; }
static ulong constant_head(__constant ulong *p) { return p[0]; }
__constant ulong ORDER = { 1, 2, 3, 4 };

__kernel void k(__global ulong *io) {
    word seven = SEVEN;
    ulong split = {
        1,
        2 };
    uint idle = { 1, 2 }; // warning scalar-for-array
    ulong single = { 1 }, fine[2] = { 1, 2 };
    uint2 pair = { 1, 2 };
    io[0] = head(seven); // error scalar-for-array
    io[1] = head(&split); // error scalar-for-array
    io[2] = constant_head(ORDER); // error scalar-for-array
    io[3] = head(&single) + head(fine) + idle + pair.x;
}

typedef struct { ulong limbs; ulong sign; } number;
typedef struct { number x; ulong fine[2]; } point;

__kernel void members(__global ulong *io) {
    point p = { { SEVEN, 1 }, { 1, 2 } }; // warning scalar-for-array
    io[0] = p.x.limbs;
}
