#include <inttypes.h>
#include <string.h>

#include "backend/opencl/objects.h"

static ak_status check_build(cl_int error, const ak_program_source *source, const char *action)
{
    const ak_status status = ak_opencl_check_as(
        error == CL_INVALID_KERNEL_NAME ? AK_ERROR_COMPILE : AK_BUILD_UNEXPLAINED, error, action);
    return status == AK_OK ? AK_OK : ak_fail(status, "%s: %s", source->name, ak_last_error());
}

/* A compiler that could not run at all, for want of memory, disk or its own headers, gives the same
 * code as one that refuses the source. Only the latter names a line and a column in it. */
static bool blames_source(const char *log)
{
    static const char digits[] = "0123456789";
    if (strstr(log, "<built-in>") || !strstr(log, "error"))
        return false;
    for (const char *colon = log; (colon = strchr(colon, ':')); colon++) {
        const char *after_line = colon + 1 + strspn(colon + 1, digits);
        const bool follows_name = colon > log && !strchr(digits, colon[-1]); /* not a time of day */
        if (follows_name && after_line > colon + 1 && *after_line == ':' &&
            strspn(after_line + 1, digits) > 0)
            return true;
    }
    return false;
}

static ak_status fail_with_log(const ak_backend_program *program, const ak_program_source *source)
{
    const ak_opencl_functions *cl = program->device->cl;
    cl_device_id device = program->device->adapter.handle;
    size_t size_bytes = 0;
    (void)cl->clGetProgramBuildInfo(program->handle, device, CL_PROGRAM_BUILD_LOG, 0, NULL,
                                    &size_bytes);
    char *log = ak_allocate(size_bytes + 1, 1);
    if (!log)
        return AK_ERROR_OUT_OF_MEMORY;
    (void)cl->clGetProgramBuildInfo(program->handle, device, CL_PROGRAM_BUILD_LOG, size_bytes, log,
                                    NULL);
    ak_set_error("%s does not compile:\n%s", source->name, log);
    const ak_status status = blames_source(log) ? AK_ERROR_COMPILE : AK_BUILD_UNEXPLAINED;
    ak_free(log);
    return status;
}

static ak_status check_resources(const ak_backend_program *program, const ak_program_source *source)
{
    const ak_opencl_functions *cl = program->device->cl;
    const ak_opencl_adapter *adapter = &program->device->adapter;
    size_t threads = adapter->facts.max_group_threads;
    cl_ulong local_bytes = 0;
    /* NVIDIA reports 256 threads for any kernel, and its compiler checks local memory itself. */
    if (adapter->facts.vendor_id != AK_OPENCL_VENDOR_NVIDIA) {
        AK_TRY(check_build(cl->clGetKernelWorkGroupInfo(program->kernel, adapter->handle,
                                                        CL_KERNEL_WORK_GROUP_SIZE, sizeof threads,
                                                        &threads, NULL),
                           source, "read the kernel's group size"));
        AK_TRY(check_build(cl->clGetKernelWorkGroupInfo(program->kernel, adapter->handle,
                                                        CL_KERNEL_LOCAL_MEM_SIZE,
                                                        sizeof local_bytes, &local_bytes, NULL),
                           source, "read the kernel's local memory"));
    }
    if (threads < source->group_threads)
        return ak_fail(AK_ERROR_COMPILE,
                       "%s needs groups of %u threads, and the device allows it %zu", source->name,
                       source->group_threads, threads);
    if (local_bytes > adapter->facts.local_memory_bytes)
        return ak_fail(AK_ERROR_COMPILE,
                       "%s needs %" PRIu64 " bytes of local memory, and the device has %u",
                       source->name, (uint64_t)local_bytes, adapter->facts.local_memory_bytes);
    return AK_OK;
}

/* Only AMD's runtime is known to mean by private memory what did not fit the registers. */
static ak_status read_scratch(ak_backend_program *program, const ak_program_source *source)
{
    const ak_backend_device *device = program->device;
    cl_ulong bytes = 0;
    if (device->adapter.facts.amdgcn_builtins)
        AK_TRY(check_build(device->cl->clGetKernelWorkGroupInfo(
                               program->kernel, device->adapter.handle, CL_KERNEL_PRIVATE_MEM_SIZE,
                               sizeof bytes, &bytes, NULL),
                           source, "read the kernel's private memory"));
    program->scratch_bytes = bytes < UINT32_MAX ? (uint32_t)bytes : UINT32_MAX;
    return AK_OK;
}

/* From `binary`, or from the source when that is NULL. A binary must be built too. */
static ak_status create_kernel(ak_backend_program *program, const ak_program_source *source,
                               const ak_bytes *binary)
{
    const ak_backend_device *device = program->device;
    const ak_opencl_functions *cl = device->cl;
    cl_int error = CL_SUCCESS;
    if (binary) {
        const unsigned char *data = binary->data;
        program->handle = cl->clCreateProgramWithBinary(device->context, 1, &device->adapter.handle,
                                                        &binary->size, &data, NULL, &error);
    } else {
        const char *text = source->text;
        program->handle = cl->clCreateProgramWithSource(device->context, 1, &text, NULL, &error);
    }
    AK_TRY(check_build(error, source, "create the program"));

    error = cl->clBuildProgram(program->handle, 1, &device->adapter.handle,
                               AK_OPENCL_QUIET_BUILD_OPTIONS, NULL, NULL);
    if (error == CL_BUILD_PROGRAM_FAILURE)
        return fail_with_log(program, source);
    AK_TRY(check_build(error, source, "build the program"));
    program->kernel = cl->clCreateKernel(program->handle, "run", &error);
    AK_TRY(check_build(error, source, "create the kernel \"run\""));
    AK_TRY(check_resources(program, source));
    return read_scratch(program, source);
}

/* A program has a binary for each device of its context, and an application's may have several.
 * Ours stays empty if the driver gives none. */
static ak_status read_binary(const ak_backend_program *program, ak_bytes *binary)
{
    enum {
        MAX_DEVICES = 64
    };
    const ak_opencl_functions *cl = program->device->cl;
    cl_device_id devices[MAX_DEVICES];
    size_t sizes[MAX_DEVICES] = {0};
    size_t list_bytes = 0;
    *binary = (ak_bytes){0};
    if (cl->clGetProgramInfo(program->handle, CL_PROGRAM_DEVICES, sizeof devices, (void *)devices,
                             NULL) != CL_SUCCESS ||
        cl->clGetProgramInfo(program->handle, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes,
                             &list_bytes) != CL_SUCCESS)
        return AK_OK;
    const size_t count = list_bytes / sizeof *sizes;
    size_t index = 0;
    /* PoCL lists only the one binary that was built. */
    while (count > 1 && index < count && devices[index] != program->device->adapter.handle)
        index++;
    if (index == count || sizes[index] == 0)
        return AK_OK;
    void *data[MAX_DEVICES] = {NULL};
    data[index] = ak_allocate(sizes[index], 1);
    if (!data[index])
        return AK_ERROR_OUT_OF_MEMORY;
    if (cl->clGetProgramInfo(program->handle, CL_PROGRAM_BINARIES, count * sizeof *data,
                             (void *)data, NULL) == CL_SUCCESS)
        *binary = (ak_bytes){data[index], sizes[index]};
    else
        ak_free(data[index]);
    return AK_OK;
}

/* Oclgrind's programs share one LLVM context, and it crashes when two threads use that at once. */
static void guard_compiler(const ak_backend_device *device, void (*lock_or_unlock)(ak_mutex *))
{
    static ak_mutex lock = AK_MUTEX_INITIALIZER;
    if (strcmp(device->adapter.facts.driver_name, "Oclgrind") == 0)
        lock_or_unlock(&lock);
}

ak_status ak_opencl_program_load(ak_backend_device *device, const ak_program_source *source,
                                 const ak_bytes *binary, ak_backend_program **result)
{
    ak_backend_program *program = ak_allocate(1, sizeof *program);
    if (!program)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_mutex_init(&program->lock);
    program->device = device;
    program->group_threads = source->group_threads;
    program->view_count = source->view_count;
    program->args_bytes = source->args_bytes;
    guard_compiler(device, ak_mutex_lock);
    const ak_status status = create_kernel(program, source, binary);
    guard_compiler(device, ak_mutex_unlock);
    if (status == AK_OK)
        *result = program;
    else
        ak_opencl_program_destroy(program);
    return status;
}

ak_status ak_opencl_program_build(ak_backend_device *device, const ak_program_source *source,
                                  ak_backend_program **result, ak_bytes *binary)
{
    ak_backend_program *program = NULL;
    AK_TRY(ak_opencl_program_load(device, source, NULL, &program));
    guard_compiler(device, ak_mutex_lock);
    const ak_status status = read_binary(program, binary);
    guard_compiler(device, ak_mutex_unlock);
    if (status == AK_OK)
        *result = program;
    else
        ak_opencl_program_destroy(program);
    return status;
}

static void release(ak_remnant *remnant)
{
    ak_backend_program *program = (ak_backend_program *)remnant;
    const ak_opencl_functions *cl = program->device->cl;
    if (program->kernel)
        (void)cl->clReleaseKernel(program->kernel);
    if (program->handle)
        (void)cl->clReleaseProgram(program->handle);
    ak_mutex_destroy(&program->lock);
    ak_free(program);
}

void ak_opencl_program_destroy(ak_backend_program *program)
{
    if (!program)
        return;
    program->remnant.release = release;
    ak_remnant_dispose(&program->device->remnants, &program->remnant);
}

uint32_t ak_opencl_program_scratch_bytes(const ak_backend_program *program)
{
    return program->scratch_bytes;
}
