/* Calls the C loader of a release named `test`, against a stand-in for a driver that fails on request.
 * Usage: loader_host select|load DIRECTORY PROGRAM NAME DRIVER BITS LOCAL_MEMORY [NAME=VALUE...]
 * FAIL lists the step at which each attempt fails: c(reate), b(uild), k(ernel) or l(ocal memory). */
#define CL_TARGET_OPENCL_VERSION 120
#include "test_kernels.h"

static test_device description;
static const char *failures = "";
static char current_failure;

static cl_int copy_info(const void *value, size_t size, size_t capacity, void *out)
{
    if (size > capacity) return CL_INVALID_VALUE;
    memcpy(out, value, size);
    return CL_SUCCESS;
}

/* Handles are real allocations, so that the sanitizer reports any that the loader does not release. */
static cl_program create_program(cl_int *error)
{
    current_failure = *failures ? *failures++ : '-';
    *error = current_failure == 'c' ? CL_INVALID_BINARY : CL_SUCCESS;
    return (cl_program)malloc(1);
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info parameter, size_t capacity, void *out, size_t *size)
{
    cl_ulong local = description.local_mem_size;
    const char *text = parameter == CL_DEVICE_NAME ? description.name : description.driver_version;
    if (parameter == CL_DEVICE_ADDRESS_BITS) return copy_info(&description.address_bits, sizeof(cl_uint), capacity, out);
    if (parameter == CL_DEVICE_LOCAL_MEM_SIZE) return copy_info(&local, sizeof local, capacity, out);
    return copy_info(text, strlen(text) + 1, capacity, out);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *devices,
                                     const size_t *sizes, const unsigned char **data, cl_int *status, cl_int *error)
{
    printf("binary %lu\n", test_compute_crc32(data[0], sizes[0]));
    return create_program(error);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *sizes,
                                     cl_int *error)
{
    printf("source %lu\n", test_compute_crc32((const unsigned char *)texts[0], sizes[0]));
    return create_program(error);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void (*notify)(cl_program, void *), void *user)
{
    return current_failure == 'b' ? CL_BUILD_PROGRAM_FAILURE : CL_SUCCESS;
}

/* So long that a few of them overflow the loader's log. */
cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info parameter, size_t capacity,
                             void *out, size_t *size)
{
    if (size) *size = 9000;
    if (out) memset(out, '%', capacity);
    return CL_SUCCESS;
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *error)
{
    *error = current_failure == 'k' ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    return current_failure == 'k' ? NULL : (cl_kernel)malloc(1);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info parameter, size_t capacity,
                                void *out, size_t *size)
{
    cl_ulong needed = current_failure == 'l' ? 1 << 20 : 0;
    return copy_info(&needed, sizeof needed, capacity, out);
}

#pragma GCC diagnostic pop

cl_int clReleaseKernel(cl_kernel kernel)
{
    free(kernel);
    return CL_SUCCESS;
}

cl_int clReleaseProgram(cl_program program)
{
    free(program);
    return CL_SUCCESS;
}

int main(int argc, char **argv)
{
    const char *const *defines = (const char *const *)argv + 8;
    test_choice choice;
    if (argc < 8) return 2;
    snprintf(description.name, sizeof description.name, "%s", argv[4]);
    snprintf(description.driver_version, sizeof description.driver_version, "%s", argv[5]);
    description.address_bits = (unsigned)atoi(argv[6]);
    description.local_mem_size = strtoull(argv[7], NULL, 10);
    if (getenv("FAIL")) failures = getenv("FAIL");

    if (strcmp(argv[1], "select") == 0) {
        if (test_select(&description, argv[3], defines, &choice) != test_select(&description, argv[3], defines, NULL))
            return 3;
    } else {
        cl_program program = test_load(NULL, NULL, argv[3], defines, argv[2], &choice);
        if (!program != !choice.candidate) return 3;
        if (program) clReleaseProgram(program);
    }
    fputs(choice.log, stdout);
    return 0;
}
