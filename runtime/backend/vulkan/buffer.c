#include <inttypes.h>
#include <string.h>

#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

enum {
    UNCACHED_READ_BYTES = 256 /* up to this, reading in place beats a copy on the device */
};

static void release(ak_remnant *remnant)
{
    ak_backend_buffer *buffer = (ak_backend_buffer *)remnant;
    if (buffer->memory.memory)
        ak_vulkan_memory_destroy(buffer->device, &buffer->memory);
    ak_free(buffer->mapped_copy);
    ak_free(buffer);
}

static uint64_t address_of(const ak_backend_device *device, VkBuffer buffer)
{
    const VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                            .buffer = buffer};
    return device->vk.GetBufferDeviceAddress(device->handle, &info);
}

ak_status ak_vulkan_buffer_create(ak_backend_device *device, uint64_t size_bytes,
                                  ak_memory_kind kind, ak_backend_buffer **result)
{
    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    (void)ak_remnant_collect(&device->remnants, 0);
    /* A discrete GPU is slow on the host's memory, so there mapping makes a copy instead. */
    ak_vulkan_memory_use use = AK_VULKAN_MEMORY_DISCRETE;
    if (kind == AK_MEMORY_HOST)
        use = AK_VULKAN_MEMORY_COHERENT;
    else if (device->adapter.facts.unified_memory)
        use = kind == AK_MEMORY_DEVICE ? AK_VULKAN_MEMORY_UNIFIED : AK_VULKAN_MEMORY_MAPPABLE;
    const ak_status status = ak_vulkan_memory_create(device, ak_round_up(AK_MAX(size_bytes, 1), 8),
                                                     use, &buffer->memory);
    if (status != AK_OK) {
        ak_free(buffer);
        return status;
    }
    buffer->remnant.release = release;
    buffer->device = device;
    buffer->address = address_of(device, buffer->memory.buffer);
    buffer->size_bytes = size_bytes;
    *result = buffer;
    return AK_OK;
}

ak_status ak_vulkan_buffer_borrow(ak_backend_device *device, const void *data, uint64_t size_bytes,
                                  ak_backend_buffer **result)
{
    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    const ak_status status =
        ak_vulkan_memory_borrow(device, data, size_bytes, &buffer->memory, &buffer->offset_bytes);
    if (status != AK_OK) {
        ak_free(buffer);
        return status;
    }
    buffer->remnant.release = release;
    buffer->device = device;
    buffer->address = address_of(device, buffer->memory.buffer) + buffer->offset_bytes;
    buffer->size_bytes = size_bytes;
    *result = buffer;
    return AK_OK;
}

ak_status ak_vulkan_wrap(ak_backend_device *device, const ak_vulkan_buffer_params *params,
                         ak_backend_buffer **result)
{
    /* Vulkan does not tell a buffer's size, but the memory that it needs is never less. */
    VkMemoryRequirements needs;
    device->vk.GetBufferMemoryRequirements(device->handle, params->buffer, &needs);
    if (ak_saturating_add(params->offset_bytes, params->size_bytes) > needs.size)
        return ak_fail(AK_ERROR_INVALID,
                       "params.offset_bytes %" PRIu64 " and params.size_bytes %" PRIu64
                       " reach past the VkBuffer, which has at most %" PRIu64 " bytes",
                       params->offset_bytes, params->size_bytes, (uint64_t)needs.size);
    const uint64_t address = address_of(device, params->buffer) + params->offset_bytes;
    if (address % 16)
        return ak_fail(AK_ERROR_INVALID,
                       "the range starts at device address 0x%" PRIx64
                       "; bind the VkBuffer's memory at a multiple of 16",
                       address);
    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    *buffer = (ak_backend_buffer){.remnant.release = release,
                                  .device = device,
                                  .memory = {.buffer = params->buffer, .usage = params->usage},
                                  .offset_bytes = params->offset_bytes,
                                  .address = address,
                                  .size_bytes = params->size_bytes};
    *result = buffer;
    return AK_OK;
}

void ak_vulkan_buffer_destroy(ak_backend_buffer *buffer)
{
    if (buffer)
        ak_remnant_dispose(&buffer->device->remnants, &buffer->remnant);
}

/* A flush goes by whole cache lines, and work may be using the bytes beside a range. */
static bool copies_in_place(const ak_backend_buffer *buffer)
{
    return buffer->memory.host && !buffer->memory.needs_flushes;
}

ak_status ak_vulkan_buffer_write(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                                 uint64_t size_bytes)
{
    if (!copies_in_place(buffer))
        return ak_vulkan_stage(buffer, offset_bytes, data, NULL, size_bytes);
    memcpy(buffer->memory.host + offset_bytes, data, (size_t)size_bytes);
    return AK_OK;
}

ak_status ak_vulkan_buffer_read(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                                uint64_t size_bytes)
{
    if (!copies_in_place(buffer) || (!buffer->memory.is_cached && size_bytes > UNCACHED_READ_BYTES))
        return ak_vulkan_stage(buffer, offset_bytes, NULL, data, size_bytes);
    memcpy(data, buffer->memory.host + offset_bytes, (size_t)size_bytes);
    return AK_OK;
}

ak_status ak_vulkan_buffer_map(ak_backend_buffer *buffer, void **data)
{
    if (buffer->memory.host) {
        AK_TRY(ak_vulkan_memory_invalidate(buffer->device, &buffer->memory));
        *data = buffer->memory.host;
        return AK_OK;
    }
    if (!buffer->mapped_copy)
        buffer->mapped_copy = ak_allocate((size_t)buffer->size_bytes, 1);
    if (!buffer->mapped_copy)
        return AK_ERROR_OUT_OF_MEMORY;
    AK_TRY(ak_vulkan_stage(buffer, 0, NULL, buffer->mapped_copy, buffer->size_bytes));
    *data = buffer->mapped_copy;
    return AK_OK;
}

ak_status ak_vulkan_buffer_unmap(ak_backend_buffer *buffer)
{
    if (!buffer->mapped_copy)
        return ak_vulkan_memory_flush(buffer->device, &buffer->memory);
    AK_TRY(ak_vulkan_stage(buffer, 0, buffer->mapped_copy, NULL, buffer->size_bytes));
    ak_free(buffer->mapped_copy);
    buffer->mapped_copy = NULL;
    return AK_OK;
}
