#include "backend/vulkan/objects.h"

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

const ak_backend ak_vulkan_backend = {
    .api = AK_API_VULKAN,
    .name = "vulkan",
    .instance_create = ak_vulkan_instance_create,
    .instance_destroy = ak_vulkan_instance_destroy,
    .device_count = device_count,
    .device_facts = device_facts,
    .device_open = ak_vulkan_device_open,
    .device_close = ak_vulkan_device_close,
    .device_set_timeout = device_set_timeout,
    .device_identity = device_identity,
    .buffer_create = ak_vulkan_buffer_create,
    .buffer_borrow = ak_vulkan_buffer_borrow,
    .buffer_destroy = ak_vulkan_buffer_destroy,
    .buffer_write = ak_vulkan_buffer_write,
    .buffer_read = ak_vulkan_buffer_read,
    .buffer_map = ak_vulkan_buffer_map,
    .buffer_unmap = ak_vulkan_buffer_unmap,
    .program_build = ak_vulkan_program_build,
    .program_load = ak_vulkan_program_load,
    .program_destroy = ak_vulkan_program_destroy,
    .program_scratch_bytes = ak_vulkan_program_scratch_bytes,
    .queue_create = ak_vulkan_queue_create,
    .queue_destroy = ak_vulkan_queue_destroy,
    .queue_record = ak_vulkan_queue_record,
    .queue_discard = ak_vulkan_queue_discard,
    .queue_submit = ak_vulkan_queue_submit,
    .queue_wait = ak_vulkan_queue_wait,
};
