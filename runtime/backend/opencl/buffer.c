#include <string.h>

#include "backend/opencl/objects.h"
#include "base/arithmetic.h"

static const uint64_t chunk_bytes = UINT64_C(8) << 20;

/* Commands on the device's own queue, one at a time. Copies go through `bytes`, never the caller's
 * memory, because after a timeout the driver may still reach it. */
typedef struct transfer {
    ak_remnant remnant;
    ak_backend_device *device;
    cl_event event; /* of the command that has not been seen to end */
    char bytes[];
} transfer;

static bool transfer_ends_within(ak_remnant *remnant, uint64_t timeout_ns)
{
    const transfer *job = (transfer *)remnant;
    if (!job->event)
        return true;
    (void)job->device->cl->clFlush(job->device->transfers); /* the first flush may have failed */
    return ak_opencl_ends_within(job->device->cl, job->event, timeout_ns);
}

static void release_transfer(ak_remnant *remnant)
{
    transfer *job = (transfer *)remnant;
    if (job->event)
        (void)job->device->cl->clReleaseEvent(job->event);
    ak_free(job);
}

static transfer *start_transfer(ak_backend_device *device, uint64_t size_bytes)
{
    transfer *job = ak_allocate(1, sizeof *job + (size_t)AK_MIN(size_bytes, chunk_bytes));
    if (job) {
        job->remnant =
            (ak_remnant){.ends_within = transfer_ends_within, .release = release_transfer};
        job->device = device;
    }
    return job;
}

/* Waits for the command that was enqueued with the transfer's event. */
static ak_status complete(transfer *job, cl_int enqueue_error, const char *action)
{
    const ak_backend_device *device = job->device;
    AK_TRY(ak_opencl_check_as(enqueue_error == CL_INVALID_OPERATION ? AK_ERROR_INVALID
                                                                    : AK_ERROR_DEVICE_LOST,
                              enqueue_error, action));
    AK_TRY(ak_opencl_check(device->cl->clFlush(device->transfers), action));
    AK_TRY(ak_opencl_await(device->cl, job->event, device->timeout_ns, action));
    (void)device->cl->clReleaseEvent(job->event);
    job->event = NULL;
    return AK_OK;
}

static ak_status end_transfer(transfer *job, ak_status status)
{
    ak_remnant_dispose(&job->device->remnants, &job->remnant);
    return status;
}

static void release(ak_remnant *remnant)
{
    ak_backend_buffer *buffer = (ak_backend_buffer *)remnant;
    if (buffer->memory)
        (void)buffer->device->cl->clReleaseMemObject(buffer->memory);
    ak_free(buffer);
}

static ak_status allocate(ak_backend_buffer *buffer, cl_mem_flags flags)
{
    const char *action = "allocate device memory";
    ak_backend_device *device = buffer->device;
    cl_int error = CL_SUCCESS;
    buffer->memory =
        device->cl->clCreateBuffer(device->context, flags, buffer->size_bytes, NULL, &error);
    AK_TRY(ak_opencl_check_as(AK_ERROR_OUT_OF_MEMORY, error, action));
    /* Drivers allocate at first use. Make that now, so that a lack of memory is reported here. */
    transfer *job = start_transfer(device, 0);
    if (!job)
        return AK_ERROR_OUT_OF_MEMORY;
    error = device->cl->clEnqueueMigrateMemObjects(device->transfers, 1, &buffer->memory,
                                                   CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL,
                                                   &job->event);
    const ak_status status = end_transfer(job, complete(job, error, action));
    return status == AK_ERROR_DEVICE_LOST ? AK_ERROR_OUT_OF_MEMORY : status;
}

ak_status ak_opencl_buffer_create(ak_backend_device *device, uint64_t size_bytes,
                                  ak_memory_kind kind, ak_backend_buffer **result)
{
    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    (void)ak_remnant_collect(&device->remnants, 0);
    *buffer = (ak_backend_buffer){.remnant.release = release,
                                  .device = device,
                                  .size_bytes = (size_t)ak_round_up(AK_MAX(size_bytes, 1), 4)};
    const bool on_host = kind != AK_MEMORY_DEVICE && device->adapter.facts.unified_memory;
    const ak_status status =
        allocate(buffer, CL_MEM_READ_WRITE | (on_host ? CL_MEM_ALLOC_HOST_PTR : 0));
    if (status == AK_OK)
        *result = buffer;
    else
        ak_opencl_buffer_destroy(buffer);
    return status;
}

ak_status ak_opencl_buffer_borrow(ak_backend_device *device, const void *data, uint64_t size_bytes,
                                  ak_backend_buffer **result)
{
    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    *buffer = (ak_backend_buffer){
        .remnant.release = release, .device = device, .size_bytes = (size_t)size_bytes};
    cl_int error = CL_SUCCESS;
    buffer->memory =
        device->cl->clCreateBuffer(device->context, CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR,
                                   buffer->size_bytes, (void *)data, &error);
    if (ak_opencl_check(error, "import host memory") != AK_OK) {
        ak_free(buffer);
        return AK_ERROR_UNSUPPORTED;
    }
    *result = buffer;
    return AK_OK;
}

ak_status ak_opencl_wrap(ak_backend_device *device, cl_mem memory, cl_mem_flags *flags,
                         ak_backend_buffer **result)
{
    ak_backend_buffer wrapped = {.remnant.release = release, .device = device, .memory = memory};
    cl_mem_object_type type = 0;
    cl_context context = NULL;
    void *host = NULL;
    const struct {
        cl_mem_info name;
        size_t size;
        void *value;
    } queries[] = {
        {CL_MEM_TYPE, sizeof type, &type},
        {CL_MEM_CONTEXT, sizeof(cl_context), (void *)&context},
        {CL_MEM_FLAGS, sizeof *flags, flags},
        {CL_MEM_SIZE, sizeof wrapped.size_bytes, &wrapped.size_bytes},
        {CL_MEM_HOST_PTR, sizeof host, (void *)&host},
    };
    for (size_t i = 0; i < AK_COUNT(queries); i++)
        AK_TRY(ak_opencl_check_as(AK_ERROR_INVALID,
                                  device->cl->clGetMemObjectInfo(memory, queries[i].name,
                                                                 queries[i].size, queries[i].value,
                                                                 NULL),
                                  "examine the cl_mem"));
    if (type != CL_MEM_OBJECT_BUFFER)
        return ak_fail(AK_ERROR_INVALID, "memory is an image or a pipe; it must be a buffer");
    if (context != device->context)
        return ak_fail(AK_ERROR_INVALID, "memory belongs to another cl_context than the device");
    if ((*flags & CL_MEM_USE_HOST_PTR) && (uintptr_t)host % 16)
        return ak_fail(AK_ERROR_INVALID,
                       "memory uses the host pointer %p; it must be a multiple of 16", host);

    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    *buffer = wrapped;
    const ak_status status = ak_opencl_check_as(
        AK_ERROR_INVALID, device->cl->clRetainMemObject(memory), "retain the cl_mem");
    if (status == AK_OK)
        *result = buffer;
    else
        ak_free(buffer);
    return status;
}

/* For a mapping that nobody will read. */
static void drop_mapping(const ak_backend_buffer *buffer, void *mapping)
{
    const ak_backend_device *device = buffer->device;
    (void)device->cl->clEnqueueUnmapMemObject(device->transfers, buffer->memory, mapping, 0, NULL,
                                              NULL);
    (void)device->cl->clFlush(device->transfers);
}

void ak_opencl_buffer_destroy(ak_backend_buffer *buffer)
{
    if (!buffer)
        return;
    if (buffer->mapping)
        drop_mapping(buffer, buffer->mapping);
    ak_remnant_dispose(&buffer->device->remnants, &buffer->remnant);
}

/* Copies `from` the host or `to` it, whichever is not NULL. */
static ak_status copy(const ak_backend_buffer *buffer, uint64_t offset_bytes, const char *from,
                      char *to, uint64_t size_bytes)
{
    const ak_opencl_functions *cl = buffer->device->cl;
    cl_command_queue queue = buffer->device->transfers;
    transfer *job = start_transfer(buffer->device, size_bytes);
    if (!job)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_status status = AK_OK;
    for (uint64_t done = 0; done < size_bytes && status == AK_OK; done += chunk_bytes) {
        const size_t start = (size_t)(offset_bytes + done);
        const size_t chunk = (size_t)AK_MIN(size_bytes - done, chunk_bytes);
        if (from)
            memcpy(job->bytes, from + done, chunk);
        const cl_int error = from
                                 ? cl->clEnqueueWriteBuffer(queue, buffer->memory, CL_FALSE, start,
                                                            chunk, job->bytes, 0, NULL, &job->event)
                                 : cl->clEnqueueReadBuffer(queue, buffer->memory, CL_FALSE, start,
                                                           chunk, job->bytes, 0, NULL, &job->event);
        status = complete(job, error, from ? "write a buffer" : "read a buffer");
        if (to && status == AK_OK)
            memcpy(to + done, job->bytes, chunk);
    }
    return end_transfer(job, status);
}

ak_status ak_opencl_buffer_write(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                                 uint64_t size_bytes)
{
    return copy(buffer, offset_bytes, data, NULL, size_bytes);
}

ak_status ak_opencl_buffer_read(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                                uint64_t size_bytes)
{
    return copy(buffer, offset_bytes, NULL, data, size_bytes);
}

ak_status ak_opencl_buffer_map(ak_backend_buffer *buffer, void **data)
{
    ak_backend_device *device = buffer->device;
    transfer *job = start_transfer(device, 0);
    if (!job)
        return AK_ERROR_OUT_OF_MEMORY;
    cl_int error = CL_SUCCESS;
    void *mapping = device->cl->clEnqueueMapBuffer(
        device->transfers, buffer->memory, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 0,
        buffer->size_bytes, 0, NULL, &job->event, &error);
    const ak_status status = complete(job, error, "map a buffer");
    if (status == AK_OK)
        *data = buffer->mapping = mapping;
    else if (mapping)
        drop_mapping(buffer, mapping);
    return end_transfer(job, status);
}

ak_status ak_opencl_buffer_unmap(ak_backend_buffer *buffer)
{
    ak_backend_device *device = buffer->device;
    transfer *job = start_transfer(device, 0);
    if (!job)
        return AK_ERROR_OUT_OF_MEMORY;
    /* When an unmapping that timed out is repeated, what is left is to wait for it. */
    const cl_int error =
        buffer->mapping
            ? device->cl->clEnqueueUnmapMemObject(device->transfers, buffer->memory,
                                                  buffer->mapping, 0, NULL, &job->event)
            : device->cl->clEnqueueMarkerWithWaitList(device->transfers, 0, NULL, &job->event);
    if (error == CL_SUCCESS)
        buffer->mapping = NULL;
    return end_transfer(job, complete(job, error, "unmap a buffer"));
}
