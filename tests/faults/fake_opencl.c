/* Stands between the library and a real OpenCL driver. Any function but a release may lack memory.
 * A lost device looks as it does on NVIDIA's driver: CL_OUT_OF_RESOURCES from all that touches a
 * queue. The context and each program are really made only once, and work has ended by the time
 * that it is enqueued. */
#include <stdio.h>
#include <string.h>

#include "backend/opencl/loader.h"
#include "faults/fault.h"

enum {
    HOST = FAULT_DRIVER_MEMORY,
    MEMORY = FAULT_DRIVER_MEMORY | FAULT_DEVICE_MEMORY,
    WORK = MEMORY | FAULT_LOST_DEVICE
};

static ak_opencl_functions real;

static cl_int injected(unsigned kinds, const char *site)
{
    switch (fault_strikes(kinds, site)) {
    case FAULT_DRIVER_MEMORY:
        return CL_OUT_OF_HOST_MEMORY;
    case FAULT_DEVICE_MEMORY:
    case FAULT_LOST_DEVICE:
        return CL_OUT_OF_RESOURCES;
    case FAULT_COMPILER:
        return CL_BUILD_PROGRAM_FAILURE;
    default:
        return CL_SUCCESS;
    }
}

static cl_int reply(const void *answer, size_t answer_bytes, size_t capacity, void *value,
                    size_t *size_bytes)
{
    if (value && capacity < answer_bytes)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, answer, answer_bytes);
    if (size_bytes)
        *size_bytes = answer_bytes;
    return CL_SUCCESS;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FALLIBLE(name, kinds, parameters, arguments) \
    static cl_int CL_API_CALL fake_##name parameters \
    {                                                \
        const cl_int error = injected(kinds, #name); \
        return error ? error : real.name arguments;  \
    }

#define QUERY_PARAMETERS cl_uint query, size_t capacity, void *value, size_t *size_bytes
#define QUERY_ARGUMENTS query, capacity, value, size_bytes
#define QUERY(name, type, kinds) \
    FALLIBLE(name, kinds, (type object, QUERY_PARAMETERS), (object, QUERY_ARGUMENTS))

#define CREATE(name, type, parameters, arguments)                                    \
    static type CL_API_CALL fake_##name parameters                                   \
    {                                                                                \
        type made = (*error = injected(MEMORY, #name)) ? NULL : real.name arguments; \
        if (made)                                                                    \
            ledger_add(#type, made);                                                 \
        return made;                                                                 \
    }

#define RETAIN(name, type)                                       \
    static cl_int CL_API_CALL fake_clRetain##name(type object)   \
    {                                                            \
        const cl_int error = injected(MEMORY, "clRetain" #name); \
        if (!error)                                              \
            ledger_add(#type, object);                           \
        return error ? error : real.clRetain##name(object);      \
    }

#define RELEASE(name, type, is_kept)                                                   \
    static cl_int CL_API_CALL fake_clRelease##name(type object)                        \
    {                                                                                  \
        return ledger_remove(#type, object) && !is_kept ? real.clRelease##name(object) \
                                                        : CL_SUCCESS;                  \
    }

/* With `uses_host`, the host's memory must stay until the event is seen to end. */
#define WAITS cl_uint wait_count, const cl_event *waits, cl_event *event
#define ENQUEUE(name, uses_host, parameters, arguments)                                \
    static cl_int CL_API_CALL fake_##name parameters                                   \
    {                                                                                  \
        const cl_int error = injected(WORK, #name);                                    \
        return error ? error : end_work(real.name arguments, queue, event, uses_host); \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Listing and opening ---- */

/* clang-format off */
FALLIBLE(clGetPlatformIDs, HOST, (cl_uint capacity, cl_platform_id *list, cl_uint *count),
         (capacity, list, count))
FALLIBLE(clGetDeviceIDs, MEMORY,
         (cl_platform_id platform, cl_device_type type, cl_uint capacity, cl_device_id *list,
          cl_uint *count),
         (platform, type, capacity, list, count))
QUERY(clGetPlatformInfo, cl_platform_id, HOST)
/* clang-format on */

static cl_int CL_API_CALL fake_clGetDeviceInfo(cl_device_id device, QUERY_PARAMETERS)
{
    const char *version = driver_disguise.new_version;
    const cl_int error = injected(MEMORY, "clGetDeviceInfo");
    if (!error && query == CL_DRIVER_VERSION && version)
        return reply(version, strlen(version) + 1, capacity, value, size_bytes);
    return error ? error : real.clGetDeviceInfo(device, QUERY_ARGUMENTS);
}

static cl_context CL_API_CALL fake_clCreateContext(
    const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
    void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *), void *user,
    cl_int *error)
{
    if ((*error = injected(MEMORY, "clCreateContext")))
        return NULL;
    cl_context made = memo_find("cl_context", (const void *)devices, sizeof(cl_device_id));
    if (!made && !(made = real.clCreateContext(properties, count, devices, notify, user, error)))
        return NULL;
    memo_keep("cl_context", (const void *)devices, sizeof(cl_device_id), made);
    ledger_add("cl_context", made);
    return made;
}

/* ---- Objects ---- */

/* clang-format off */
CREATE(clCreateBuffer, cl_mem,
       (cl_context context, cl_mem_flags flags, size_t size_bytes, void *host, cl_int *error),
       (context, flags, size_bytes, host, error))
CREATE(clCreateCommandQueue, cl_command_queue,
       (cl_context context, cl_device_id device, cl_command_queue_properties flags, cl_int *error),
       (context, device, flags, error))
CREATE(clCreateKernel, cl_kernel, (cl_program program, const char *name, cl_int *error),
       (program, name, error))
RETAIN(CommandQueue, cl_command_queue)
RETAIN(Context, cl_context)
RETAIN(MemObject, cl_mem)
RELEASE(CommandQueue, cl_command_queue, false)
RELEASE(Context, cl_context, true)
RELEASE(Event, cl_event, false)
RELEASE(Kernel, cl_kernel, false)
RELEASE(MemObject, cl_mem, false)
RELEASE(Program, cl_program, true)
QUERY(clGetCommandQueueInfo, cl_command_queue, MEMORY)
QUERY(clGetMemObjectInfo, cl_mem, MEMORY)
QUERY(clGetEventProfilingInfo, cl_event, MEMORY)
FALLIBLE(clGetKernelWorkGroupInfo, MEMORY, (cl_kernel kernel, cl_device_id device, QUERY_PARAMETERS),
         (kernel, device, QUERY_ARGUMENTS))
FALLIBLE(clSetKernelArg, MEMORY,
         (cl_kernel kernel, cl_uint index, size_t size_bytes, const void *value),
         (kernel, index, size_bytes, value))
/* clang-format on */

/* ---- Programs ---- */

static cl_program CL_API_CALL fake_clCreateProgramWithSource(cl_context context, cl_uint count,
                                                             const char **texts,
                                                             const size_t *lengths, cl_int *error)
{
    if ((*error = injected(MEMORY, "clCreateProgramWithSource")))
        return NULL;
    cl_program made = memo_find("OpenCL C", texts[0], strlen(texts[0]));
    if (!made && !(made = real.clCreateProgramWithSource(context, count, texts, lengths, error)))
        return NULL;
    memo_keep("OpenCL C", texts[0], strlen(texts[0]), made);
    ledger_add("cl_program", made);
    return made;
}

static cl_program CL_API_CALL fake_clCreateProgramWithBinary(cl_context context, cl_uint count,
                                                             const cl_device_id *devices,
                                                             const size_t *sizes,
                                                             const unsigned char **binaries,
                                                             cl_int *statuses, cl_int *error)
{
    (void)context, (void)count, (void)devices, (void)statuses;
    cl_program made = memo_find("binary", binaries[0], sizes[0]);
    if (!made) {
        fault_complain("the driver is handed a damaged binary");
        *error = CL_INVALID_BINARY;
        return NULL;
    }
    if ((*error = injected(MEMORY, "clCreateProgramWithBinary")))
        return NULL;
    ledger_add("cl_program", made);
    return made;
}

static cl_int CL_API_CALL fake_clBuildProgram(cl_program program, cl_uint count,
                                              const cl_device_id *devices, const char *options,
                                              void(CL_CALLBACK *notify)(cl_program, void *),
                                              void *user)
{
    cl_int error = injected(MEMORY | FAULT_COMPILER, "clBuildProgram");
    if (!error && !memo_find("built", (const void *)&program, sizeof(cl_program)))
        error = real.clBuildProgram(program, count, devices, options, notify, user);
    if (!error)
        memo_keep("built", (const void *)&program, sizeof(cl_program), program);
    return error;
}

static cl_int CL_API_CALL fake_clGetProgramBuildInfo(cl_program program, cl_device_id device,
                                                     QUERY_PARAMETERS)
{
    static const char log[] =
        "error: unable to open output file 'kernel.bc': the compiler's disk\n";
    const cl_int error = injected(MEMORY, "clGetProgramBuildInfo");
    if (!error && fault_has_struck())
        return reply(log, sizeof log, capacity, value, size_bytes);
    return error ? error : real.clGetProgramBuildInfo(program, device, QUERY_ARGUMENTS);
}

/* PoCL compiles a second time to make a binary, so this makes up its own. */
static cl_int CL_API_CALL fake_clGetProgramInfo(cl_program program, QUERY_PARAMETERS)
{
    char binary[64] = "";
    const size_t binary_bytes = sizeof binary;
    const cl_int error = injected(MEMORY, "clGetProgramInfo");
    if (error || (query != CL_PROGRAM_BINARY_SIZES && query != CL_PROGRAM_BINARIES))
        return error ? error : real.clGetProgramInfo(program, QUERY_ARGUMENTS);
    if (query == CL_PROGRAM_BINARY_SIZES)
        return reply(&binary_bytes, sizeof binary_bytes, capacity, value, size_bytes);
    snprintf(binary, sizeof binary, "the binary of %p", (void *)program);
    memo_keep("binary", binary, sizeof binary, program);
    return reply(binary, sizeof binary, sizeof binary, *(void **)value, NULL);
}

/* ---- Work ---- */

static cl_int end_work(cl_int error, cl_command_queue queue, const cl_event *event, bool uses_host)
{
    cl_event marker = NULL;
    if (error || (error = real.clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker)))
        return error;
    error = real.clWaitForEvents(1, &marker);
    real.clReleaseEvent(marker);
    if (event) {
        ledger_add("cl_event", *event);
        ledger_set_busy(*event, uses_host);
    }
    return error;
}

/* clang-format off */
FALLIBLE(clFlush, WORK, (cl_command_queue queue), (queue))
ENQUEUE(clEnqueueBarrierWithWaitList, false, (cl_command_queue queue, WAITS),
        (queue, wait_count, waits, event))
ENQUEUE(clEnqueueMarkerWithWaitList, false, (cl_command_queue queue, WAITS),
        (queue, wait_count, waits, event))
ENQUEUE(clEnqueueMigrateMemObjects, false,
        (cl_command_queue queue, cl_uint count, const cl_mem *list, cl_mem_migration_flags flags,
         WAITS),
        (queue, count, list, flags, wait_count, waits, event))
ENQUEUE(clEnqueueNDRangeKernel, false,
        (cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
         const size_t *threads, const size_t *group, WAITS),
        (queue, kernel, rank, offset, threads, group, wait_count, waits, event))
ENQUEUE(clEnqueueReadBuffer, true,
        (cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size_bytes,
         void *data, WAITS),
        (queue, memory, blocks, offset, size_bytes, data, wait_count, waits, event))
ENQUEUE(clEnqueueWriteBuffer, true,
        (cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size_bytes,
         const void *data, WAITS),
        (queue, memory, blocks, offset, size_bytes, data, wait_count, waits, event))
ENQUEUE(clEnqueueUnmapMemObject, false, (cl_command_queue queue, cl_mem memory, void *data, WAITS),
        (queue, memory, data, wait_count, waits, event))
/* clang-format on */

static void *CL_API_CALL fake_clEnqueueMapBuffer(cl_command_queue queue, cl_mem memory,
                                                 cl_bool blocks, cl_map_flags flags, size_t offset,
                                                 size_t size_bytes, WAITS, cl_int *error)
{
    if ((*error = injected(WORK, "clEnqueueMapBuffer")))
        return NULL;
    void *data = real.clEnqueueMapBuffer(queue, memory, blocks, flags, offset, size_bytes,
                                         wait_count, waits, event, error);
    *error = end_work(*error, queue, event, false);
    return data;
}

static cl_event seen_to_end;

static cl_int CL_API_CALL fake_clGetEventInfo(cl_event event, QUERY_PARAMETERS)
{
    /* A device that is out of resources for good cannot be told from a lost one. */
    const cl_int error = injected(MEMORY, "clGetEventInfo");
    if (error == CL_OUT_OF_RESOURCES && fault_strikes(MEMORY, "clGetEventInfo"))
        ledger_set_busy(event, false);
    if (error || query != CL_EVENT_COMMAND_EXECUTION_STATUS)
        return error ? error : real.clGetEventInfo(event, QUERY_ARGUMENTS);
    const cl_int state = fault_outlasts(0, "clGetEventInfo")
                             ? CL_RUNNING
                             : injected(FAULT_LOST_DEVICE, "clGetEventInfo");
    if (state <= CL_COMPLETE) {
        ledger_set_busy(event, false);
        seen_to_end = event;
    }
    return reply(&state, sizeof state, capacity, value, size_bytes);
}

static cl_int CL_API_CALL fake_clWaitForEvents(cl_uint count, const cl_event *events)
{
    if (events[count - 1] != seen_to_end)
        fault_complain("clWaitForEvents has no timeout, and its work has not been seen to end");
    const cl_int error = injected(WORK, "clWaitForEvents");
    return error ? error : real.clWaitForEvents(count, events);
}

/* clang-format off */
#define FAKE(name) {"cl" #name, (void (*)(void))fake_cl##name, (void *)&real.cl##name},

const stand_in opencl_stand_ins[] = {
    FAKE(GetPlatformIDs) FAKE(GetPlatformInfo) FAKE(GetDeviceIDs) FAKE(GetDeviceInfo)
    FAKE(CreateContext) FAKE(RetainContext) FAKE(ReleaseContext)
    FAKE(CreateCommandQueue) FAKE(RetainCommandQueue) FAKE(ReleaseCommandQueue)
    FAKE(GetCommandQueueInfo) FAKE(Flush)
    FAKE(CreateBuffer) FAKE(RetainMemObject) FAKE(ReleaseMemObject) FAKE(GetMemObjectInfo)
    FAKE(CreateProgramWithSource) FAKE(CreateProgramWithBinary) FAKE(BuildProgram)
    FAKE(ReleaseProgram) FAKE(GetProgramInfo) FAKE(GetProgramBuildInfo)
    FAKE(CreateKernel) FAKE(ReleaseKernel) FAKE(GetKernelWorkGroupInfo) FAKE(SetKernelArg)
    FAKE(EnqueueBarrierWithWaitList) FAKE(EnqueueMarkerWithWaitList) FAKE(EnqueueNDRangeKernel)
    FAKE(EnqueueMigrateMemObjects) FAKE(EnqueueReadBuffer) FAKE(EnqueueWriteBuffer)
    FAKE(EnqueueMapBuffer) FAKE(EnqueueUnmapMemObject)
    FAKE(GetEventInfo) FAKE(GetEventProfilingInfo) FAKE(WaitForEvents) FAKE(ReleaseEvent)
    {NULL, NULL, NULL}};
/* clang-format on */
