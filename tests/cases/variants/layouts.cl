typedef size_t length;
typedef struct {
    length sizes[2]; // warning host-layout
} leaf;
typedef struct { int tag; leaf leaves[3]; } tree;
typedef union {
    uint word;
    ptrdiff_t gap; // warning host-layout
} choice;
struct link {
    __global struct link *next; // warning host-layout
    char pad[sizeof(size_t)]; // warning host-layout
};
typedef struct { char c; ulong wide; double real; float3 v; } steady;

__kernel void k(__global tree *trees, __global choice *either, __constant struct link *links, __global steady *fine,
                __global size_t *counts, // warning host-layout
                __read_only image2d_t image, sampler_t sampler, __global void *any) {}
__kernel void again(__global const tree *trees) {}
