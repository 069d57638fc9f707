// An explicit 128-bit type is intentional.
__kernel void k(__global ulong *v) { v[0] = ((unsigned __int128)v[0] * v[1]) >> 64; }
