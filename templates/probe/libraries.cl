// Calls the library functions whose names or signatures differ between clang releases.
kernel void probe(global float *values, global int *counter) {
    local float tile[64];
    event_t event = async_work_group_copy(tile, values, 64, 0);
    wait_group_events(1, &event);
    *values = tile[*counter];
#if __OPENCL_C_VERSION__ >= 200
    float whole, *generic_values = values;
    atomic_int *atomic = (global atomic_int *)counter;
    int expected = atomic_fetch_add(atomic, 1);
    atomic_compare_exchange_strong_explicit(atomic, &expected, 2, memory_order_relaxed, memory_order_relaxed);
    values[1] = modf(vload4(expected, generic_values).y, &whole) + whole;
#endif
}
