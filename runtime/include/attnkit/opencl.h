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

/* ---- The objects behind ours ----------------------------------------------------------------- */

/* The handles are not retained: they live as long as the object that they came from. */
AK_API ak_status ak_opencl_device_get_handles(const ak_device *device, cl_context *context,
                                              cl_device_id *device_id);
AK_API ak_status ak_opencl_buffer_get_memory(const ak_buffer *buffer, cl_mem *memory);

/* An in-order queue. Calls reach it only when the stream submits them, so call ak_stream_submit
 * before enqueueing anything that must follow them. ak_stream_finish waits for the stream's own
 * calls only. */
AK_API ak_status ak_opencl_stream_get_queue(const ak_stream *stream, cl_command_queue *queue);

#ifdef __cplusplus
}
#endif

#endif
