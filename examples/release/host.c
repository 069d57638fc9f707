/* Runs the histogram on the first OpenCL device, and checks it. Usage: host [RELEASE_DIRECTORY] */
#define CL_TARGET_OPENCL_VERSION 120
#include "bins.h"
#include "histogram_kernels.h"

#define COUNT 100000

static cl_uint values[COUNT], bins[BINS], expected[BINS];

static void check(cl_int error, const char *step)
{
    if (error != CL_SUCCESS) {
        fprintf(stderr, "%s failed with %d\n", step, (int)error);
        exit(1);
    }
}

static void run(cl_context context, cl_device_id device, cl_program program)
{
    const cl_mem_flags flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
    const size_t local_size = GROUP_SIZE, global_size = 8 * GROUP_SIZE;
    const cl_uint count = COUNT;
    cl_int error;

    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &error);
    check(error, "clCreateCommandQueue");
    cl_mem input = clCreateBuffer(context, flags, sizeof values, values, &error);
    check(error, "clCreateBuffer");
    cl_mem output = clCreateBuffer(context, flags, sizeof bins, bins, &error);
    check(error, "clCreateBuffer");
    cl_kernel kernel = clCreateKernel(program, "histogram", &error);
    check(error, "clCreateKernel");

    check(clSetKernelArg(kernel, 0, sizeof input, &input), "clSetKernelArg");
    check(clSetKernelArg(kernel, 1, sizeof count, &count), "clSetKernelArg");
    check(clSetKernelArg(kernel, 2, sizeof output, &output), "clSetKernelArg");
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global_size, &local_size, 0, NULL, NULL), "The launch");
    check(clEnqueueReadBuffer(queue, output, CL_TRUE, 0, sizeof bins, bins, 0, NULL, NULL), "The read");

    clReleaseKernel(kernel);
    clReleaseMemObject(output);
    clReleaseMemObject(input);
    clReleaseCommandQueue(queue);
}

int main(int argc, char **argv)
{
    cl_platform_id platform;
    cl_device_id device;
    cl_int error;
    check(clGetPlatformIDs(1, &platform, NULL), "clGetPlatformIDs");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "clGetDeviceIDs");
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
    check(error, "clCreateContext");

    histogram_choice choice;
    cl_program program = histogram_load(context, device, "histogram", NULL, argc > 1 ? argv[1] : ".", &choice);
    fputs(choice.log, stdout);
    if (!program) return 1;

    for (cl_uint i = 0; i < COUNT; ++i) {
        values[i] = (i * 2654435761u >> 7) % BINS;
        ++expected[values[i]];
    }
    run(context, device, program);
    clReleaseProgram(program);
    clReleaseContext(context);

    int right = memcmp(bins, expected, sizeof bins) == 0;
    puts(right ? "The histogram is right." : "The histogram is WRONG.");
    return !right;
}
