#include <string.h>

#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

static const uint64_t staging_bytes = UINT64_C(8) << 20;

ak_status ak_vulkan_buffer_create(ak_backend_device *device, uint64_t size_bytes, bool mappable,
                                  ak_backend_buffer **result)
{
    ak_backend_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    /* A discrete GPU is slow on the host's memory, so there mapping makes a copy instead. */
    ak_vulkan_memory_use use = AK_VULKAN_MEMORY_DISCRETE;
    if (device->adapter.facts.unified_memory)
        use = mappable ? AK_VULKAN_MEMORY_MAPPABLE : AK_VULKAN_MEMORY_UNIFIED;
    const ak_status status = ak_vulkan_memory_create(device, ak_round_up(AK_MAX(size_bytes, 1), 4),
                                                     use, &buffer->memory);
    if (status != AK_OK) {
        ak_free(buffer);
        return status;
    }
    const VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                            .buffer = buffer->memory.buffer};
    buffer->device = device;
    buffer->address = device->vk.GetBufferDeviceAddress(device->handle, &info);
    buffer->size_bytes = size_bytes;
    *result = buffer;
    return AK_OK;
}

void ak_vulkan_buffer_destroy(ak_backend_buffer *buffer)
{
    if (!buffer)
        return;
    ak_vulkan_finish_abandoned(buffer->device);
    ak_vulkan_memory_destroy(buffer->device, &buffer->memory);
    ak_free(buffer->mapped_copy);
    ak_free(buffer);
}

static ak_status copy_and_wait(ak_backend_device *device, VkBuffer from, VkBuffer to,
                               VkBufferCopy range)
{
    ak_vulkan_commands *commands = &device->staging_commands;
    AK_TRY(ak_vulkan_commands_begin(device, commands));
    device->vk.CmdCopyBuffer(commands->buffer, from, to, 1, &range);
    AK_TRY(ak_vulkan_commands_submit(device, commands));
    return ak_vulkan_commands_wait(device, commands, UINT64_MAX);
}

/* Copies `from` the host or `to` it, whichever is not NULL. */
static ak_status stage_chunks(ak_backend_buffer *buffer, uint64_t offset_bytes, const char *from,
                              char *to, uint64_t size_bytes)
{
    ak_backend_device *device = buffer->device;
    ak_vulkan_memory *staging = &device->staging;
    if (!staging->host)
        AK_TRY(ak_vulkan_memory_create(device, staging_bytes, AK_VULKAN_MEMORY_STAGING, staging));
    for (uint64_t done = 0; done < size_bytes; done += staging_bytes) {
        const size_t chunk = (size_t)AK_MIN(size_bytes - done, staging_bytes);
        if (from) {
            memcpy(staging->host, from + done, chunk);
            AK_TRY(copy_and_wait(device, staging->buffer, buffer->memory.buffer,
                                 (VkBufferCopy){0, offset_bytes + done, chunk}));
        } else if (to) {
            AK_TRY(copy_and_wait(device, buffer->memory.buffer, staging->buffer,
                                 (VkBufferCopy){offset_bytes + done, 0, chunk}));
            memcpy(to + done, staging->host, chunk);
        }
    }
    return AK_OK;
}

static ak_status stage(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *from, void *to,
                       uint64_t size_bytes)
{
    ak_mutex_lock(&buffer->device->staging_lock);
    const ak_status status = stage_chunks(buffer, offset_bytes, from, to, size_bytes);
    ak_mutex_unlock(&buffer->device->staging_lock);
    return status;
}

ak_status ak_vulkan_buffer_write(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                                 uint64_t size_bytes)
{
    if (!buffer->memory.host)
        return stage(buffer, offset_bytes, data, NULL, size_bytes);
    memcpy(buffer->memory.host + offset_bytes, data, (size_t)size_bytes);
    return AK_OK;
}

ak_status ak_vulkan_buffer_read(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                                uint64_t size_bytes)
{
    if (!buffer->memory.host || !buffer->memory.is_cached)
        return stage(buffer, offset_bytes, NULL, data, size_bytes);
    memcpy(data, buffer->memory.host + offset_bytes, (size_t)size_bytes);
    return AK_OK;
}

ak_status ak_vulkan_buffer_map(ak_backend_buffer *buffer, void **data)
{
    if (buffer->memory.host) {
        *data = buffer->memory.host;
        return AK_OK;
    }
    if (!buffer->mapped_copy)
        buffer->mapped_copy = ak_allocate((size_t)buffer->size_bytes, 1);
    if (!buffer->mapped_copy)
        return AK_ERROR_OUT_OF_MEMORY;
    AK_TRY(stage(buffer, 0, NULL, buffer->mapped_copy, buffer->size_bytes));
    *data = buffer->mapped_copy;
    return AK_OK;
}

ak_status ak_vulkan_buffer_unmap(ak_backend_buffer *buffer)
{
    if (!buffer->mapped_copy)
        return AK_OK;
    AK_TRY(stage(buffer, 0, buffer->mapped_copy, NULL, buffer->size_bytes));
    ak_free(buffer->mapped_copy);
    buffer->mapped_copy = NULL;
    return AK_OK;
}
