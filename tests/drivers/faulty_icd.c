/* PoCL, but it really crashes or hangs where the environment says.
 *
 *   FAULT_AT      list, open, build, launch, submit, close or exit; or vulkan, as a Vulkan driver
 *   FAULT         crash, abort, hang, quit (with status 0), lose (the device), leak, or dawdle (for
 *                 half a second, 24 times)
 *   FAULT_TEXT    for build and launch: only in programs whose source has this text
 *   FAULT_ONCE    only until this folder exists, which the fault creates
 *   FAULT_NOTICE  a file that gets the id of the process, just before the fault
 *
 * It gives no binaries, so that every program has its source. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for usleep */
#endif

#include "drivers/pocl_wrapper.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static _Thread_local bool has_launched;

static bool is_chosen(cl_program program)
{
    const char *wanted = getenv("FAULT_TEXT");
    size_t size_bytes = 0;
    if (!wanted || !program)
        return true;
    pocl->clGetProgramInfo(program, CL_PROGRAM_SOURCE, 0, NULL, &size_bytes);
    char *source = calloc(size_bytes + 1, 1);
    if (!source)
        abort();
    pocl->clGetProgramInfo(program, CL_PROGRAM_SOURCE, size_bytes, source, NULL);
    const bool found = strstr(source, wanted) != NULL;
    free(source);
    return found;
}

static void give_notice(void)
{
    const char *path = getenv("FAULT_NOTICE");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file) {
        fprintf(file, "%ld\n", (long)getpid());
        fclose(file);
    }
}

static void leak(void)
{
    static void *volatile latest;
    for (int turn = 0; turn < 8; turn++)
        latest = malloc(1000);
    free(latest);
}

/* True when the call is to fail as on a lost device. `program` may be NULL. */
static bool strike(const char *place, cl_program program)
{
    const char *once = getenv("FAULT_ONCE");
    if (!is_set_to("FAULT_AT", place) || !is_chosen(program) || (once && mkdir(once, 0700) != 0))
        return false;
    give_notice();
    if (is_set_to("FAULT", "crash"))
        *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    if (is_set_to("FAULT", "abort"))
        abort();
    if (is_set_to("FAULT", "quit"))
        _exit(0);
    if (is_set_to("FAULT", "leak"))
        leak();
    static _Atomic int dawdle_count;
    if (is_set_to("FAULT", "dawdle") && dawdle_count++ < 24)
        usleep(500000);
    while (is_set_to("FAULT", "hang"))
        pause();
    return is_set_to("FAULT", "lose");
}

static void strike_at_exit(void)
{
    strike("exit", NULL);
}

cl_int CL_API_CALL driver_get_platform_info(cl_platform_id asked, cl_platform_info query,
                                            size_t capacity, void *value, size_t *size_bytes)
{
    return pocl->clGetPlatformInfo(asked, query, capacity, value, size_bytes);
}

static cl_int CL_API_CALL get_device_ids(cl_platform_id asked, cl_device_type type,
                                         cl_uint capacity, cl_device_id *devices, cl_uint *count)
{
    strike("list", NULL);
    const cl_int error = pocl->clGetDeviceIDs(asked, type, capacity, devices, count);
    if (error == CL_SUCCESS && devices && capacity > 0)
        adopt(devices[0]);
    return error;
}

static cl_context CL_API_CALL create_context(const cl_context_properties *properties, cl_uint count,
                                             const cl_device_id *devices,
                                             void(CL_CALLBACK *notify)(const char *, const void *,
                                                                       size_t, void *),
                                             void *user, cl_int *error)
{
    strike("open", NULL);
    return adopt(pocl->clCreateContext(properties, count, devices, notify, user, error));
}

static cl_int CL_API_CALL release_context(cl_context context)
{
    strike("close", NULL);
    return pocl->clReleaseContext(context);
}

static cl_program CL_API_CALL create_program(cl_context context, cl_uint count, const char **texts,
                                             const size_t *lengths, cl_int *error)
{
    return adopt(pocl->clCreateProgramWithSource(context, count, texts, lengths, error));
}

/* The other programs take their time, so that they are being built too when the fault comes. */
static cl_int CL_API_CALL build_program(cl_program program, cl_uint count,
                                        const cl_device_id *devices, const char *options,
                                        void(CL_CALLBACK *notify)(cl_program, void *), void *user)
{
    if (is_set_to("FAULT_AT", "build") && getenv("FAULT_TEXT"))
        usleep(is_chosen(program) ? 50000 : 150000);
    strike("build", program);
    return pocl->clBuildProgram(program, count, devices, options, notify, user);
}

static cl_int CL_API_CALL get_program_info(cl_program program, cl_program_info query,
                                           size_t capacity, void *value, size_t *size_bytes)
{
    if (query == CL_PROGRAM_BINARY_SIZES)
        return CL_INVALID_VALUE;
    return pocl->clGetProgramInfo(program, query, capacity, value, size_bytes);
}

static cl_int CL_API_CALL launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                                 const size_t *offset, const size_t *threads,
                                 const size_t *group_threads, cl_uint wait_count,
                                 const cl_event *waits, cl_event *event)
{
    cl_program program = NULL;
    pocl->clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), (void *)&program, NULL);
    if (strike("launch", program))
        return CL_OUT_OF_RESOURCES;
    has_launched = true;
    return pocl->clEnqueueNDRangeKernel(queue, kernel, rank, offset, threads, group_threads,
                                        wait_count, waits, event);
}

static cl_int CL_API_CALL flush(cl_command_queue queue)
{
    if (has_launched)
        strike("submit", NULL);
    has_launched = false;
    return pocl->clFlush(queue);
}

void driver_fill_table(cl_icd_dispatch *table)
{
    table->clGetDeviceIDs = get_device_ids;
    table->clCreateContext = create_context;
    table->clReleaseContext = release_context;
    table->clCreateProgramWithSource = create_program;
    table->clBuildProgram = build_program;
    table->clGetProgramInfo = get_program_info;
    table->clEnqueueNDRangeKernel = launch;
    table->clFlush = flush;
    atexit(strike_at_exit);
}

/* The first function that the Vulkan loader calls. */
EXPORT int vk_icdNegotiateLoaderICDInterfaceVersion(const unsigned *version);

int vk_icdNegotiateLoaderICDInterfaceVersion(const unsigned *version)
{
    (void)version;
    strike("vulkan", NULL);
    return -9; /* VK_ERROR_INCOMPATIBLE_DRIVER */
}
