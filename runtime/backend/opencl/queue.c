/* OpenCL cannot take back a command, so dispatches wait on the host until they are submitted. A
 * submission is then the events of its kernels, on a queue that runs them in order. */
#include <string.h>

#include "backend/opencl/objects.h"

typedef struct recorded_dispatch {
    ak_dispatch dispatch; /* which points to the rest */
    ak_backend_buffer *buffers[AK_MAX_VIEWS];
    uint64_t args[AK_MAX_ARGS_BYTES / sizeof(uint64_t)];
} recorded_dispatch;

typedef struct event_list {
    cl_event at[AK_MAX_SUBMISSION_DISPATCHES];
    uint32_t count;
} event_list;

struct ak_backend_queue {
    ak_remnant remnant;
    ak_backend_device *device;
    cl_command_queue handle;
    recorded_dispatch recorded[AK_MAX_SUBMISSION_DISPATCHES];
    uint32_t recorded_count;
    event_list submissions[AK_MAX_SUBMISSIONS];
    uint32_t oldest;
    uint32_t unfinished_count;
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

static bool ends_within(ak_remnant *remnant, uint64_t timeout_ns)
{
    const ak_backend_queue *queue = (ak_backend_queue *)remnant;
    if (queue->unfinished_count == 0)
        return true;
    const event_list *newest =
        &queue->submissions[(queue->oldest + queue->unfinished_count - 1) % AK_MAX_SUBMISSIONS];
    (void)queue->device->cl->clFlush(queue->handle); /* the first flush may have failed */
    return ak_opencl_ends_within(queue->device->cl, newest->at[newest->count - 1], timeout_ns);
}

static void release(ak_remnant *remnant)
{
    ak_backend_queue *queue = (ak_backend_queue *)remnant;
    const ak_opencl_functions *cl = queue->device->cl;
    for (size_t i = 0; i < AK_MAX_SUBMISSIONS; i++)
        release_events(cl, &queue->submissions[i]);
    (void)cl->clReleaseCommandQueue(queue->handle);
    ak_free(queue);
}

void ak_opencl_queue_destroy(ak_backend_queue *queue)
{
    if (!queue)
        return;
    queue->remnant = (ak_remnant){.ends_within = ends_within, .release = release};
    ak_remnant_dispose(&queue->device->remnants, &queue->remnant);
}

ak_status ak_opencl_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch)
{
    recorded_dispatch *recorded = &queue->recorded[queue->recorded_count++];
    recorded->dispatch = *dispatch;
    recorded->dispatch.buffers = recorded->buffers;
    recorded->dispatch.args = recorded->args;
    for (uint32_t view = 0; view < dispatch->program->view_count; view++)
        recorded->buffers[view] = dispatch->buffers[view];
    memcpy(recorded->args, dispatch->args, dispatch->program->args_bytes);
    return AK_OK;
}

void ak_opencl_queue_discard(ak_backend_queue *queue)
{
    queue->recorded_count = 0;
}

ak_status ak_opencl_enqueue(cl_command_queue queue, const ak_dispatch *dispatch, cl_event *event)
{
    const ak_opencl_functions *cl = dispatch->program->device->cl;
    ak_backend_program *program = dispatch->program;
    const size_t group_threads = program->group_threads;
    const size_t threads = group_threads * dispatch->group_count;

    ak_mutex_lock(&program->lock);
    cl_int error = cl->clSetKernelArg(program->kernel, 0, program->args_bytes, dispatch->args);
    if (error == CL_SUCCESS)
        error = cl->clSetKernelArg(program->kernel, 1, sizeof(cl_uint), &dispatch->first_group);
    for (cl_uint view = 0; error == CL_SUCCESS && view < program->view_count; view++) {
        cl_mem memory = dispatch->buffers[view] ? dispatch->buffers[view]->memory : NULL;
        error =
            cl->clSetKernelArg(program->kernel, 2 + view, sizeof(cl_mem), (const void *)&memory);
    }
    if (error == CL_SUCCESS)
        error = cl->clEnqueueNDRangeKernel(queue, program->kernel, 1, NULL, &threads,
                                           &group_threads, 0, NULL, event);
    ak_mutex_unlock(&program->lock);
    return ak_opencl_check(error, "submit work");
}

ak_status ak_opencl_queue_submit(ak_backend_queue *queue)
{
    event_list *events =
        &queue->submissions[(queue->oldest + queue->unfinished_count) % AK_MAX_SUBMISSIONS];
    ak_status status = AK_OK;
    for (uint32_t i = 0; status == AK_OK && i < queue->recorded_count; i++) {
        status = ak_opencl_enqueue(queue->handle, &queue->recorded[i].dispatch, &events->at[i]);
        events->count += status == AK_OK;
    }
    queue->recorded_count = 0;
    /* Kernels enqueued before a failure run all the same. */
    queue->unfinished_count += events->count > 0;
    const cl_int error = queue->device->cl->clFlush(queue->handle);
    return status == AK_OK ? ak_opencl_check(error, "submit work") : status;
}

ak_status ak_opencl_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns)
{
    const ak_opencl_functions *cl = queue->device->cl;
    event_list *events = &queue->submissions[queue->oldest];
    *device_ns = 0;
    AK_TRY(ak_opencl_await(cl, events->at[events->count - 1], timeout_ns, "finish a submission"));
    /* This returns at once, and finds any kernel's failure. */
    AK_TRY(ak_opencl_check(cl->clWaitForEvents(events->count, events->at), "run a kernel"));
    for (uint32_t i = 0; i < events->count; i++)
        *device_ns += ak_opencl_event_ns(queue->device, events->at[i]);
    release_events(cl, events);
    queue->oldest = (queue->oldest + 1) % AK_MAX_SUBMISSIONS;
    queue->unfinished_count--;
    return AK_OK;
}
