/* Streams on the application's OpenCL queue, and events. */
#include "backend/opencl/objects.h"
#include "device/context.h"
#include "stream/stream.h"

#include <attnkit/opencl.h>

typedef struct opencl_stream {
    ak_stream base;
    ak_opencl_stream_params params;
    cl_event sampled; /* the dispatch that is being timed, or NULL */
} opencl_stream;

static const ak_opencl_functions *functions_of(const ak_stream *stream)
{
    return stream->device->handle->cl;
}

static cl_command_queue queue_of(const ak_stream *stream)
{
    return stream->guest ? ((const opencl_stream *)stream)->params.queue
                         : ak_opencl_queue_handle(stream->queue);
}

static void collect_sample(opencl_stream *stream)
{
    const ak_opencl_functions *cl = functions_of(&stream->base);
    if (!stream->sampled || !ak_opencl_ends_within(cl, stream->sampled, 0))
        return;
    ak_guest_end_sample(&stream->base,
                        ak_opencl_event_ns(stream->base.device->handle, stream->sampled));
    (void)cl->clReleaseEvent(stream->sampled);
    stream->sampled = NULL;
}

static ak_status record(ak_stream *base, const ak_dispatch *dispatch, bool is_timed)
{
    opencl_stream *stream = (opencl_stream *)base;
    collect_sample(stream);
    return ak_stream_keep_failure(
        base, ak_opencl_enqueue(queue_of(base), dispatch, is_timed ? &stream->sampled : NULL));
}

static ak_status flush(ak_stream *stream)
{
    stream->recording = (ak_slice_tally){0};
    return ak_stream_keep_failure(
        stream, ak_opencl_check(functions_of(stream)->clFlush(queue_of(stream)), "submit work"));
}

/* Flushes, and gives an event that follows all that is on the queue. */
static ak_status mark(ak_stream *stream, cl_event *event)
{
    const ak_opencl_functions *cl = functions_of(stream);
    cl_event marker = NULL;
    AK_TRY(ak_opencl_check(cl->clEnqueueMarkerWithWaitList(queue_of(stream), 0, NULL, &marker),
                           "enqueue a marker"));
    const ak_status status = flush(stream);
    if (status == AK_OK)
        *event = marker;
    else
        (void)cl->clReleaseEvent(marker);
    return status;
}

static ak_status end_slice(ak_stream *base)
{
    opencl_stream *stream = (opencl_stream *)base;
    if (!stream->params.on_slice)
        return flush(base);
    cl_event slice_end = NULL;
    AK_TRY(mark(base, &slice_end));
    const ak_status status = stream->params.on_slice(stream->params.user, slice_end);
    (void)functions_of(base)->clReleaseEvent(slice_end);
    collect_sample(stream);
    return ak_guest_check_callback(status);
}

static ak_status finish(ak_stream *stream)
{
    const ak_opencl_functions *cl = functions_of(stream);
    cl_event end = NULL;
    AK_TRY(mark(stream, &end));
    const ak_status status =
        ak_opencl_await(cl, end, stream->timeout_ms * UINT64_C(1000000), "finish the queue");
    (void)cl->clReleaseEvent(end);
    if (status == AK_ERROR_TIMEOUT)
        return ak_fail(status,
                       "the queue on %s did not finish within the stream's timeout_ms of %u",
                       stream->device->target.facts.name, stream->timeout_ms);
    AK_TRY(ak_stream_keep_failure(stream, status));
    collect_sample((opencl_stream *)stream);
    return ak_stream_conclude(stream);
}

static void destroy(ak_stream *base)
{
    opencl_stream *stream = (opencl_stream *)base;
    if (stream->sampled)
        (void)functions_of(base)->clReleaseEvent(stream->sampled);
    (void)functions_of(base)->clReleaseCommandQueue(stream->params.queue);
    ak_free(stream);
}

static const ak_guest opencl_guest = {.record = record,
                                      .end_slice = end_slice,
                                      .submit = flush,
                                      .finish = finish,
                                      .destroy = destroy};

static ak_status check_queue(const ak_backend_device *device, cl_command_queue queue,
                             cl_command_queue_properties *properties)
{
    const ak_opencl_functions *cl = device->cl;
    cl_context context = NULL;
    cl_device_id device_id = NULL;
    cl_int error = cl->clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context),
                                             (void *)&context, NULL);
    if (error == CL_SUCCESS)
        error = cl->clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id),
                                          (void *)&device_id, NULL);
    if (error == CL_SUCCESS)
        error = cl->clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof *properties,
                                          properties, NULL);
    AK_TRY(ak_opencl_check_as(AK_ERROR_INVALID, error, "examine params.queue"));
    if (context != device->context || device_id != device->adapter.handle)
        return ak_fail(AK_ERROR_INVALID, "params.queue belongs to another %s than the device",
                       context != device->context ? "cl_context" : "cl_device_id");
    if (*properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return ak_fail(AK_ERROR_INVALID, "params.queue is out-of-order; it must be in-order");
    return AK_OK;
}

ak_status ak_opencl_stream_import(ak_device *device, const ak_opencl_stream_params *params,
                                  ak_stream **stream)
{
    AK_REQUIRE(stream);
    *stream = NULL;
    AK_REQUIRE(device);
    AK_TRY(ak_device_check_api("device", device, &ak_opencl_backend));
    ak_opencl_stream_params own;
    AK_TRY(AK_STRUCT_READ("params", params, &own, user));
    if (!own.queue)
        return ak_fail(AK_ERROR_INVALID, "params.queue is NULL");
    cl_command_queue_properties properties = 0;
    AK_TRY(check_queue(device->handle, own.queue, &properties));

    opencl_stream *made = ak_allocate(1, sizeof *made);
    if (!made)
        return AK_ERROR_OUT_OF_MEMORY;
    const cl_int error = device->handle->cl->clRetainCommandQueue(own.queue);
    if (error != CL_SUCCESS) {
        ak_free(made);
        return ak_opencl_check_as(AK_ERROR_INVALID, error, "retain params.queue");
    }
    ak_stream_init(&made->base, device, own.timeout_ms, own.slice_us);
    made->base.guest = &opencl_guest;
    made->base.can_time = properties & CL_QUEUE_PROFILING_ENABLE;
    made->params = own;
    const ak_status status = ak_stream_create_faults(&made->base);
    if (status == AK_OK)
        *stream = &made->base;
    else
        ak_stream_destroy(&made->base);
    return status;
}

static ak_status check_stream(const ak_stream *stream)
{
    AK_REQUIRE(stream);
    return ak_device_check_api("stream", stream->device, &ak_opencl_backend);
}

ak_status ak_opencl_stream_get_queue(const ak_stream *stream, cl_command_queue *queue)
{
    AK_TRY(check_stream(stream));
    AK_REQUIRE(queue);
    *queue = queue_of(stream);
    return AK_OK;
}

ak_status ak_opencl_stream_wait_events(ak_stream *stream, uint32_t count, const cl_event *events)
{
    AK_TRY(check_stream(stream));
    if (count == 0)
        return AK_OK;
    AK_REQUIRE(events);
    /* Earlier calls must be on the queue first, or they would wait too. */
    AK_TRY(stream->guest ? ak_stream_check_running(stream) : ak_stream_submit(stream));
    return ak_opencl_check_as(
        AK_ERROR_INVALID,
        functions_of(stream)->clEnqueueBarrierWithWaitList(queue_of(stream), count, events, NULL),
        "wait for the events");
}

ak_status ak_opencl_stream_get_event(ak_stream *stream, cl_event *event)
{
    AK_REQUIRE(event);
    *event = NULL;
    AK_TRY(check_stream(stream));
    AK_TRY(ak_stream_submit(stream));
    return mark(stream, event);
}
