/* attnkit and an application's own OpenCL objects. docs/embedding.md is the guide.
 *
 * This includes <CL/cl.h> for its types; OpenCL 1.2 is enough. */
#ifndef ATTNKIT_OPENCL_H
#define ATTNKIT_OPENCL_H

#include <CL/cl.h>
#include <attnkit/attnkit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The application's objects ---- */

/* Each of these retains what it is given until the result is destroyed. */

/* Planning, buffer copies and streams from ak_stream_create use queues that the library makes in
 * the application's cl_context. */
AK_API ak_status ak_opencl_device_import(ak_context *context, cl_context opencl_context,
                                         cl_device_id device_id, ak_device **device);

/* `memory` is a buffer or sub-buffer of the device's cl_context. With CL_MEM_USE_HOST_PTR the
 * pointer must be a multiple of 16. The result is not mappable. */
AK_API ak_status ak_opencl_buffer_wrap(ak_device *device, cl_mem memory, ak_buffer **buffer);

/* Called inside a call when a slice has been enqueued and flushed and more work follows. The
 * application may enqueue its own commands, or wait for `slice_end` so that a cancellation takes
 * effect soon. It retains the event if it keeps it. The callback may call ak_stream_cancel on this
 * stream, and nothing else. Any status but AK_OK ends the call with that status. */
typedef ak_status (*ak_opencl_slice_callback)(void *user, cl_event slice_end);

typedef struct ak_opencl_stream_params {
    uint32_t struct_size;
    uint32_t timeout_ms; /* of ak_stream_finish; default: the context's */
    uint64_t slice_us;   /* device time to aim at for one slice; default: 50,000 */
    /* In-order, for the device. With profiling, slices adapt to its speed. */
    cl_command_queue queue;
    ak_opencl_slice_callback on_slice; /* optional */
    void *user;
} ak_opencl_stream_params;

/* A stream whose calls are on the queue when they return, in order with the application's commands.
 * It flushes between slices and at ak_stream_submit. It waits only in ak_stream_finish, and then
 * for all that is on the queue; destroying it does not wait. */
AK_API ak_status ak_opencl_stream_import(ak_device *device, const ak_opencl_stream_params *params,
                                         ak_stream **stream);

/* ---- Events, on any stream of an OpenCL device ---- */

/* Later calls on the stream start after these events. The host does not wait for them here. */
AK_API ak_status ak_opencl_stream_wait_events(ak_stream *stream, uint32_t count,
                                              const cl_event *events);

/* Submits, and gives an event that completes after the calls so far. The caller releases it. */
AK_API ak_status ak_opencl_stream_get_event(ak_stream *stream, cl_event *event);

/* ---- The objects behind ours ---- */

/* The handles are not retained: they live as long as the object that they came from. */
AK_API ak_status ak_opencl_device_get_handles(const ak_device *device, cl_context *context,
                                              cl_device_id *device_id);
AK_API ak_status ak_opencl_buffer_get_memory(const ak_buffer *buffer, cl_mem *memory);

/* An in-order queue. The calls of a stream from ak_stream_create reach it only when they are
 * submitted, so call ak_stream_submit before enqueueing anything that must follow them. There
 * ak_stream_finish waits for the stream's own calls only. */
AK_API ak_status ak_opencl_stream_get_queue(const ak_stream *stream, cl_command_queue *queue);

#ifdef __cplusplus
}
#endif

#endif
