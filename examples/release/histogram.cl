// Counts values below BINS. With 64 KiB of local memory one pass is enough; with 32 KiB it takes two.
#include "bins.h"

#define LOCAL_BINS (LDS_KB * 1024 / 4)

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void histogram(__global const uint *values, uint count, __global uint *bins)
{
    __local uint counts[LOCAL_BINS];

    for (uint first = 0; first < BINS; first += LOCAL_BINS) {
        for (uint bin = get_local_id(0); bin < LOCAL_BINS; bin += GROUP_SIZE)
            counts[bin] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);

        for (uint i = get_global_id(0); i < count; i += get_global_size(0)) {
            uint bin = values[i] - first;
            if (bin < LOCAL_BINS)
                atomic_inc(&counts[bin]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (uint bin = get_local_id(0); bin < LOCAL_BINS; bin += GROUP_SIZE)
            if (counts[bin])
                atomic_add(&bins[first + bin], counts[bin]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
