/* OpenCL cannot take back a command, so dispatches wait on the host until they are submitted. A
 * submission is then the events of its kernels, on a queue that runs them in order. */
#include <string.h>

#include "backend/opencl/objects.h"
#include "base/arithmetic.h"

/* OpenCL's own wait has no timeout, so waits poll. Short kernels are caught by spinning; after that
 * each sleep is a small share of the time already waited. */
enum {
    SPIN_NS = 200000,
    SLEEP_SHARE = 32,
    MAX_SLEEP_US = 1000
};

typedef struct recorded_dispatch {
    ak_backend_program *program;
    uint32_t first_group;
    uint32_t group_count;
    cl_mem buffers[AK_MAX_VIEWS];
    uint64_t args[AK_MAX_ARGS_BYTES / sizeof(uint64_t)];
} recorded_dispatch;

typedef struct event_list {
    cl_event at[AK_MAX_SUBMISSION_DISPATCHES];
    uint32_t count;
} event_list;

struct ak_backend_queue {
    ak_backend_device *device;
    cl_command_queue handle;
    recorded_dispatch recorded[AK_MAX_SUBMISSION_DISPATCHES];
    uint32_t recorded_count;
    event_list submissions[AK_MAX_SUBMISSIONS];
    uint32_t oldest;
    uint32_t unfinished_count;
    ak_backend_queue *next_abandoned;
};

ak_status ak_opencl_queue_create(ak_backend_device *device, ak_backend_queue **result)
{
    ak_backend_queue *queue = ak_allocate(1, sizeof *queue);
    if (!queue)
        return AK_ERROR_OUT_OF_MEMORY;
    cl_int error = CL_SUCCESS;
    queue->device = device;
    queue->handle = device->cl->clCreateCommandQueue(device->context, device->adapter.handle,
                                                     CL_QUEUE_PROFILING_ENABLE, &error);
    if (error == CL_SUCCESS)
        *result = queue;
    else
        ak_free(queue);
    return ak_opencl_check(error, "create an OpenCL queue");
}

cl_command_queue ak_opencl_queue_handle(const ak_backend_queue *queue)
{
    return queue->handle;
}

static void release_events(const ak_opencl_functions *cl, event_list *events)
{
    while (events->count > 0)
        (void)cl->clReleaseEvent(events->at[--events->count]);
}

static void release(ak_backend_queue *queue)
{
    const ak_opencl_functions *cl = queue->device->cl;
    (void)cl->clFinish(queue->handle);
    for (size_t i = 0; i < AK_MAX_SUBMISSIONS; i++)
        release_events(cl, &queue->submissions[i]);
    (void)cl->clReleaseCommandQueue(queue->handle);
    ak_free(queue);
}

void ak_opencl_queue_destroy(ak_backend_queue *queue)
{
    if (queue && queue->unfinished_count > 0) {
        ak_backend_device *device = queue->device;
        ak_mutex_lock(&device->abandoned_lock);
        queue->next_abandoned = device->abandoned;
        device->abandoned = queue;
        ak_mutex_unlock(&device->abandoned_lock);
    } else if (queue) {
        release(queue);
    }
}

void ak_opencl_finish_abandoned(ak_backend_device *device)
{
    while (device->abandoned) {
        ak_backend_queue *queue = device->abandoned;
        device->abandoned = queue->next_abandoned;
        release(queue);
    }
}

ak_status ak_opencl_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch)
{
    recorded_dispatch *recorded = &queue->recorded[queue->recorded_count++];
    recorded->program = dispatch->program;
    recorded->first_group = dispatch->first_group;
    recorded->group_count = dispatch->group_count;
    for (uint32_t view = 0; view < dispatch->program->view_count; view++)
        recorded->buffers[view] = dispatch->buffers[view] ? dispatch->buffers[view]->memory : NULL;
    memcpy(recorded->args, dispatch->args, dispatch->program->args_bytes);
    return AK_OK;
}

void ak_opencl_queue_discard(ak_backend_queue *queue)
{
    queue->recorded_count = 0;
}

static cl_int enqueue(const ak_backend_queue *queue, const recorded_dispatch *dispatch,
                      cl_event *event)
{
    const ak_opencl_functions *cl = queue->device->cl;
    ak_backend_program *program = dispatch->program;
    const size_t group_threads = program->group_threads;
    const size_t threads = group_threads * dispatch->group_count;

    ak_mutex_lock(&program->lock);
    cl_int error = cl->clSetKernelArg(program->kernel, 0, program->args_bytes, dispatch->args);
    if (error == CL_SUCCESS)
        error = cl->clSetKernelArg(program->kernel, 1, sizeof(cl_uint), &dispatch->first_group);
    for (cl_uint view = 0; error == CL_SUCCESS && view < program->view_count; view++)
        error = cl->clSetKernelArg(program->kernel, 2 + view, sizeof(cl_mem),
                                   (const void *)&dispatch->buffers[view]);
    if (error == CL_SUCCESS)
        error = cl->clEnqueueNDRangeKernel(queue->handle, program->kernel, 1, NULL, &threads,
                                           &group_threads, 0, NULL, event);
    ak_mutex_unlock(&program->lock);
    return error;
}

ak_status ak_opencl_queue_submit(ak_backend_queue *queue)
{
    event_list *events =
        &queue->submissions[(queue->oldest + queue->unfinished_count) % AK_MAX_SUBMISSIONS];
    cl_int error = CL_SUCCESS;
    for (uint32_t i = 0; error == CL_SUCCESS && i < queue->recorded_count; i++) {
        error = enqueue(queue, &queue->recorded[i], &events->at[i]);
        events->count += error == CL_SUCCESS;
    }
    queue->recorded_count = 0;
    /* Kernels enqueued before a failure run all the same. */
    queue->unfinished_count += events->count > 0;
    if (error == CL_SUCCESS)
        error = queue->device->cl->clFlush(queue->handle);
    return ak_opencl_check(error, "submit work");
}

static ak_status await(const ak_opencl_functions *cl, cl_event event, uint64_t timeout_ns)
{
    const char *action = "finish a submission";
    const uint64_t start_ns = ak_now_ns();
    for (;;) {
        cl_int state = CL_QUEUED;
        AK_TRY(ak_opencl_check(cl->clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                                  sizeof state, &state, NULL),
                               action));
        if (state <= CL_COMPLETE) /* a negative state is the kernel's error */
            return ak_opencl_check(state, action);
        const uint64_t waited_ns = ak_now_ns() - start_ns;
        if (waited_ns >= timeout_ns)
            return ak_fail(AK_ERROR_TIMEOUT, "cannot %s: the time ran out", action);
        if (waited_ns > SPIN_NS)
            ak_sleep_us((uint32_t)AK_MIN(waited_ns / SLEEP_SHARE / 1000, MAX_SLEEP_US));
    }
}

/* 0 when the driver does not tell. */
static uint64_t kernel_ns(const ak_opencl_functions *cl, cl_event event)
{
    cl_ulong start = 0, end = 0;
    if (cl->clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start,
                                    NULL) != CL_SUCCESS ||
        cl->clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL) !=
            CL_SUCCESS)
        return 0;
    return end > start ? end - start : 0;
}

ak_status ak_opencl_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns)
{
    const ak_opencl_functions *cl = queue->device->cl;
    event_list *events = &queue->submissions[queue->oldest];
    *device_ns = 0;
    AK_TRY(await(cl, events->at[events->count - 1], timeout_ns));
    /* This returns at once. Unlike polling it synchronises memory, and finds any kernel's failure.
     */
    AK_TRY(ak_opencl_check(cl->clWaitForEvents(events->count, events->at), "run a kernel"));
    for (uint32_t i = 0; i < events->count; i++)
        *device_ns += kernel_ns(cl, events->at[i]);
    release_events(cl, events);
    queue->oldest = (queue->oldest + 1) % AK_MAX_SUBMISSIONS;
    queue->unfinished_count--;
    return AK_OK;
}
