/* The devices and buffers of attnkit/opencl.h. */
#include "backend/opencl/objects.h"
#include "device/context.h"

#include <attnkit/opencl.h>

ak_status ak_opencl_device_import(ak_context *context, cl_context opencl_context,
                                  cl_device_id device_id, ak_device **device)
{
    AK_REQUIRE(device);
    *device = NULL;
    AK_REQUIRE(context);
    AK_REQUIRE(opencl_context);
    AK_REQUIRE(device_id);
    ak_backend_device *handle = NULL;
    AK_TRY(ak_opencl_import(opencl_context, device_id, &handle));
    return ak_device_adopt(context, &ak_opencl_backend, handle, &handle->adapter.facts, device);
}

ak_status ak_opencl_buffer_wrap(ak_device *device, cl_mem memory, ak_buffer **buffer)
{
    AK_REQUIRE(buffer);
    *buffer = NULL;
    AK_REQUIRE(device);
    AK_REQUIRE(memory);
    AK_TRY(ak_device_check_api("device", device, &ak_opencl_backend));
    ak_backend_buffer *handle = NULL;
    cl_mem_flags flags = 0;
    AK_TRY(ak_opencl_wrap(device->handle, memory, &flags, &handle));
    AK_TRY(ak_buffer_adopt(device, handle, handle->size_bytes, buffer));
    (*buffer)->is_read_only = flags & CL_MEM_READ_ONLY;
    (*buffer)->is_write_only = flags & CL_MEM_WRITE_ONLY;
    return AK_OK;
}

ak_status ak_opencl_device_get_handles(const ak_device *device, cl_context *context,
                                       cl_device_id *device_id)
{
    AK_REQUIRE(device);
    AK_REQUIRE(context);
    AK_REQUIRE(device_id);
    AK_TRY(ak_device_check_api("device", device, &ak_opencl_backend));
    *context = device->handle->context;
    *device_id = device->handle->adapter.handle;
    return AK_OK;
}

ak_status ak_opencl_buffer_get_memory(const ak_buffer *buffer, cl_mem *memory)
{
    AK_REQUIRE(buffer);
    AK_REQUIRE(memory);
    AK_TRY(ak_device_check_api("buffer", buffer->device, &ak_opencl_backend));
    *memory = buffer->handle->memory;
    return AK_OK;
}
