#define AGAIN(n) down(n - 1)
static int odd(int n);
static int even(int n) { return n ? odd(n - 1) : 1; } // error recursion
static int odd(int n) { return n ? even(n - 1) : 0; }
static int down(int n) { return n ? AGAIN(n) : 0; } // error recursion
int never_called(int n) { return n ? never_called(n - 1) : 0; } // warning recursion

#define HELPER inline
HELPER int bare(int v) { return v + 1; } // warning inline-without-body
inline int unused(int v) { return v; }
static inline int left(int v) { return bare(v); }
static int right(int v) { return bare(v) + left(v); }

__kernel void callee(__global int *io) { io[0] = left(io[0]) + right(io[1]); }
__kernel void caller(__global int *io) { callee(io); io[1] = even(io[1]) + down(io[2]); }
