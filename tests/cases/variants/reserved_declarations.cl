#define WIDE unsigned long long
typedef long long int i64; // error reserved-type
typedef i64 stamp;
typedef unsigned long long never_used;
typedef struct {
    WIDE counts[2]; // error reserved-type
    stamp when;
} inner;
typedef struct { inner parts[2]; } outer;
__constant unsigned long long SEED[2] = { 1, 2 }; // error reserved-type

static long long widen(int v) { return v; } // error reserved-type

__kernel void k(__global outer *io, __global int *n,
                __global WIDE *raw) { // error reserved-type
    long double x = n[0]; // error reserved-type
    n[0] = io->parts[1].when + widen(n[1]) + SEED[n[2]] + x;
}
