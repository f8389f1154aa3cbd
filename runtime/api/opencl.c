/* The entry points of attnkit/opencl.h. */
#include "api/context.h"
#include "backend/opencl/objects.h"

#include <attnkit/opencl.h>

static ak_status check_api(const char *name, const ak_device *device)
{
    if (device->backend != &ak_opencl_backend)
        return ak_fail(AK_ERROR_INVALID, "%s belongs to %s, not to opencl", name,
                       device->backend->name);
    return AK_OK;
}

ak_status ak_opencl_device_get_handles(const ak_device *device, cl_context *context,
                                       cl_device_id *device_id)
{
    AK_REQUIRE(device);
    AK_REQUIRE(context);
    AK_REQUIRE(device_id);
    AK_TRY(check_api("device", device));
    *context = device->handle->context;
    *device_id = device->handle->adapter.handle;
    return AK_OK;
}

ak_status ak_opencl_buffer_get_memory(const ak_buffer *buffer, cl_mem *memory)
{
    AK_REQUIRE(buffer);
    AK_REQUIRE(memory);
    AK_TRY(check_api("buffer", buffer->device));
    *memory = buffer->handle->memory;
    return AK_OK;
}

ak_status ak_opencl_stream_get_queue(const ak_stream *stream, cl_command_queue *queue)
{
    AK_REQUIRE(stream);
    AK_REQUIRE(queue);
    AK_TRY(check_api("stream", ak_stream_device(stream)));
    *queue = ak_opencl_queue_handle(ak_stream_queue(stream));
    return AK_OK;
}
