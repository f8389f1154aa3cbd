#include "backend/opencl/objects.h"
#include "base/arithmetic.h"

/* Other queues see a command's effect only once it is complete, which even a blocking write need
 * not be when it returns. */
static cl_int complete(const ak_backend_device *device, cl_int enqueue_error)
{
    return enqueue_error != CL_SUCCESS ? enqueue_error : device->cl->clFinish(device->transfers);
}

ak_status ak_opencl_buffer_create(ak_backend_device *device, uint64_t size_bytes, bool mappable,
                                  ak_backend_buffer **result)
{
    const ak_opencl_functions *cl = device->cl;
    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    buffer->device = device;
    buffer->size_bytes = (size_t)ak_round_up(AK_MAX(size_bytes, 1), 4);
    cl_mem_flags flags = CL_MEM_READ_WRITE;
    if (mappable && device->adapter.facts.unified_memory)
        flags |= CL_MEM_ALLOC_HOST_PTR;

    cl_int error = CL_SUCCESS;
    buffer->memory = cl->clCreateBuffer(device->context, flags, buffer->size_bytes, NULL, &error);
    /* Drivers allocate at first use. Make that now, so that a lack of memory is reported here. */
    if (error == CL_SUCCESS)
        error = complete(device, cl->clEnqueueMigrateMemObjects(
                                     device->transfers, 1, &buffer->memory,
                                     CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL, NULL));
    if (error == CL_SUCCESS)
        *result = buffer;
    else
        ak_opencl_buffer_destroy(buffer);
    return ak_opencl_check_as(AK_ERROR_OUT_OF_MEMORY, error, "allocate device memory");
}

void ak_opencl_buffer_destroy(ak_backend_buffer *buffer)
{
    if (!buffer)
        return;
    if (buffer->mapping)
        (void)ak_opencl_buffer_unmap(buffer);
    if (buffer->memory)
        (void)buffer->device->cl->clReleaseMemObject(buffer->memory);
    ak_free(buffer);
}

ak_status ak_opencl_buffer_write(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                                 uint64_t size_bytes)
{
    const ak_backend_device *device = buffer->device;
    const cl_int error = device->cl->clEnqueueWriteBuffer(device->transfers, buffer->memory,
                                                          CL_TRUE, (size_t)offset_bytes,
                                                          (size_t)size_bytes, data, 0, NULL, NULL);
    return ak_opencl_check(complete(device, error), "write a buffer");
}

ak_status ak_opencl_buffer_read(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                                uint64_t size_bytes)
{
    const ak_backend_device *device = buffer->device;
    const cl_int error = device->cl->clEnqueueReadBuffer(device->transfers, buffer->memory, CL_TRUE,
                                                         (size_t)offset_bytes, (size_t)size_bytes,
                                                         data, 0, NULL, NULL);
    return ak_opencl_check(error, "read a buffer");
}

ak_status ak_opencl_buffer_map(ak_backend_buffer *buffer, void **data)
{
    const ak_backend_device *device = buffer->device;
    cl_int error = CL_SUCCESS;
    void *mapping = device->cl->clEnqueueMapBuffer(device->transfers, buffer->memory, CL_TRUE,
                                                   CL_MAP_READ | CL_MAP_WRITE, 0,
                                                   buffer->size_bytes, 0, NULL, NULL, &error);
    AK_TRY(ak_opencl_check(error, "map a buffer"));
    buffer->mapping = mapping;
    *data = mapping;
    return AK_OK;
}

ak_status ak_opencl_buffer_unmap(ak_backend_buffer *buffer)
{
    const ak_backend_device *device = buffer->device;
    const cl_int error = device->cl->clEnqueueUnmapMemObject(device->transfers, buffer->memory,
                                                             buffer->mapping, 0, NULL, NULL);
    if (error == CL_SUCCESS)
        buffer->mapping = NULL;
    return ak_opencl_check(complete(device, error), "unmap a buffer");
}
