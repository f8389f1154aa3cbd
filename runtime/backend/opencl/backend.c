#include "backend/opencl/objects.h"

static uint32_t device_count(const ak_backend_instance *instance)
{
    return instance->adapter_count;
}

static const ak_device_facts *device_facts(const ak_backend_instance *instance, uint32_t index)
{
    return &instance->adapters[index].facts;
}

static const char *device_identity(const ak_backend_device *device)
{
    return device->identity;
}

static void device_set_timeout(ak_backend_device *device, uint64_t timeout_ns)
{
    device->timeout_ns = timeout_ns;
}

const ak_backend ak_opencl_backend = {
    .api = AK_API_OPENCL,
    .name = "opencl",
    .instance_create = ak_opencl_instance_create,
    .instance_destroy = ak_opencl_instance_destroy,
    .device_count = device_count,
    .device_facts = device_facts,
    .device_open = ak_opencl_device_open,
    .device_close = ak_opencl_device_close,
    .device_set_timeout = device_set_timeout,
    .device_identity = device_identity,
    .buffer_create = ak_opencl_buffer_create,
    .buffer_borrow = ak_opencl_buffer_borrow,
    .buffer_destroy = ak_opencl_buffer_destroy,
    .buffer_write = ak_opencl_buffer_write,
    .buffer_read = ak_opencl_buffer_read,
    .buffer_map = ak_opencl_buffer_map,
    .buffer_unmap = ak_opencl_buffer_unmap,
    .program_build = ak_opencl_program_build,
    .program_load = ak_opencl_program_load,
    .program_destroy = ak_opencl_program_destroy,
    .program_scratch_bytes = ak_opencl_program_scratch_bytes,
    .queue_create = ak_opencl_queue_create,
    .queue_destroy = ak_opencl_queue_destroy,
    .queue_record = ak_opencl_queue_record,
    .queue_discard = ak_opencl_queue_discard,
    .queue_submit = ak_opencl_queue_submit,
    .queue_wait = ak_opencl_queue_wait,
};
