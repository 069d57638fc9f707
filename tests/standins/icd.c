// A driver for the real OpenCL loader, with offline devices only. The program `compile` beside it does the work.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST = 32, OFFLINE_DEVICES = 0x403F };
enum { BUILT, FAILED, BAD_OPTIONS, FALSE_SUCCESS, CRASH, EXIT };

static cl_icd_dispatch table;
static struct object { cl_icd_dispatch *table; char *name; } platform = {&table}, context = {&table},
    program = {&table}, devices[MOST];
static size_t count, source_size, binary_size, log_size;
static char *folder, *source, *binary, *build_log;
static struct object *built;
static cl_build_status status = CL_BUILD_NONE;

static char *slurp(const char *stem, const char *rest, size_t *size) {
    char *path, *data = calloc(1, 1 << 20);
    asprintf(&path, "%s%s", stem, rest);
    FILE *file = fopen(path, "rb");
    *size = fread(data, 1, (1 << 20) - 1, file);
    fclose(file);
    return data;
}

static cl_int answer(const void *value, size_t size, void *to, size_t *size_to) {
    if (to) memcpy(to, value, size);
    if (size_to) *size_to = size;
    return CL_SUCCESS;
}
#define TEXT(text) answer(text, strlen(text) + 1, to, size_to)
#define ASKED cl_uint what, size_t room, void *to, size_t *size_to

static cl_int platform_info(cl_platform_id self, ASKED) {
    if (what == CL_PLATFORM_NAME) return TEXT("AMD Accelerated Parallel Processing");
    if (what == CL_PLATFORM_VERSION) return TEXT("OpenCL 2.1 AMD-APP (3581.0)");
    return what == CL_PLATFORM_EXTENSIONS ? TEXT("cl_khr_icd") : TEXT("AMD");
}

static cl_int device_ids(cl_platform_id self, cl_device_type type, cl_uint room, cl_device_id *to, cl_uint *found) {
    if (found) *found = 0;
    return CL_DEVICE_NOT_FOUND;
}

static cl_int device_info(cl_device_id device, ASKED) {
    return what == CL_DEVICE_NAME ? TEXT(((struct object *)device)->name) : TEXT("3581.0 (HSA,LC) [Offline]");
}

static cl_context create_context(const cl_context_properties *properties, cl_device_type type,
                                 void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *code) {
    *code = properties[2] == OFFLINE_DEVICES ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
    return *code ? NULL : (cl_context)&context;
}

static cl_int context_info(cl_context self, ASKED) {
    struct object *all[MOST];
    for (size_t i = 0; i < count; i++) all[i] = &devices[i];
    return answer(all, count * sizeof *all, to, size_to);
}

static cl_program create_program(cl_context in, cl_uint parts, const char **texts, const size_t *sizes, cl_int *code) {
    source = memcpy(malloc(source_size = sizes[0]), texts[0], sizes[0]);
    *code = CL_SUCCESS;
    return (cl_program)&program;
}

static cl_int build(cl_program self, cl_uint many, const cl_device_id *chosen, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
    char *stem, *path;
    int ending;
    built = (struct object *)chosen[0];
    asprintf(&stem, "%s/driver", getenv("TMPDIR"));
    asprintf(&path, "%s.cl", stem);
    FILE *file = fopen(path, "wb");
    fwrite(source, 1, source_size, file);
    fclose(file);
    asprintf(&path, "%s/compile", folder);
    if (!fork()) _exit(execl(path, path, built->name, options, stem, NULL));
    wait(&ending);
    int outcome = WEXITSTATUS(ending);
    if (outcome == CRASH) raise(SIGSEGV);
    if (outcome == EXIT) exit(0);
    if (outcome == BAD_OPTIONS) return CL_INVALID_COMPILER_OPTIONS;
    binary = slurp(stem, ".bin", &binary_size);
    build_log = slurp(stem, ".log", &log_size);
    status = outcome == BUILT ? CL_BUILD_SUCCESS : CL_BUILD_ERROR;
    return outcome == FAILED ? CL_BUILD_PROGRAM_FAILURE : CL_SUCCESS;
}

static cl_int build_info(cl_program self, cl_device_id device, ASKED) {
    if (!build_log) return CL_INVALID_DEVICE;
    return what == CL_PROGRAM_BUILD_LOG ? TEXT(build_log) : answer(&status, sizeof status, to, size_to);
}

// The program lists its devices in the reverse of the context's order.
static cl_int program_info(cl_program self, ASKED) {
    size_t values[MOST];
    for (size_t i = 0; i < count; i++) {
        struct object *device = &devices[count - 1 - i];
        values[i] = what == CL_PROGRAM_DEVICES ? (size_t)device : device == built ? binary_size : 0;
        if (what == CL_PROGRAM_BINARIES && device == built) memcpy(((char **)to)[i], binary, binary_size);
    }
    return what == CL_PROGRAM_BINARIES ? CL_SUCCESS : answer(values, count * sizeof *values, to, size_to);
}

static cl_int platform_ids(cl_uint room, cl_platform_id *to, cl_uint *found) {
    if (to) *to = (cl_platform_id)&platform;
    if (found) *found = 1;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo")) return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : platform_ids;
}

__attribute__((constructor)) static void start(void) {
    Dl_info self;
    size_t size;
    dladdr(&table, &self);
    folder = dirname(strdup(self.dli_fname));
    for (char *name = strtok(slurp(folder, "/devices", &size), "\n"); name; name = strtok(NULL, "\n"))
        devices[count++] = (struct object){&table, name};
    table = (cl_icd_dispatch){
        .clGetPlatformInfo = platform_info, .clGetDeviceIDs = device_ids, .clGetDeviceInfo = device_info,
        .clCreateContextFromType = create_context, .clGetContextInfo = context_info,
        .clCreateProgramWithSource = create_program, .clBuildProgram = build,
        .clGetProgramBuildInfo = build_info, .clGetProgramInfo = program_info,
    };
}
