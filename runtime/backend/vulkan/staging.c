/* Copies between the host and buffers that it cannot reach, a chunk at a time. */
#include <string.h>

#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

static const uint64_t chunk_bytes = UINT64_C(8) << 20;

struct ak_vulkan_staging {
    ak_remnant remnant;
    ak_backend_device *device;
    ak_vulkan_memory memory;
    ak_vulkan_commands commands;
    bool is_running;
};

static bool ends_within(ak_remnant *remnant, uint64_t timeout_ns)
{
    const ak_vulkan_staging *staging = (ak_vulkan_staging *)remnant;
    return ak_vulkan_fences_end_within(staging->device, &staging->commands.fence,
                                       staging->is_running, timeout_ns);
}

static void release(ak_remnant *remnant)
{
    ak_vulkan_staging *staging = (ak_vulkan_staging *)remnant;
    ak_vulkan_commands_destroy(staging->device, &staging->commands);
    ak_vulkan_memory_destroy(staging->device, &staging->memory);
    ak_free(staging);
}

void ak_vulkan_staging_dispose(ak_backend_device *device)
{
    if (device->staging)
        ak_remnant_dispose(&device->remnants, &device->staging->remnant);
    device->staging = NULL;
}

static ak_status create_staging(ak_backend_device *device)
{
    ak_vulkan_staging *staging = ak_allocate(1, sizeof *staging);
    if (!staging)
        return AK_ERROR_OUT_OF_MEMORY;
    staging->remnant = (ak_remnant){.ends_within = ends_within, .release = release};
    staging->device = device;
    device->staging = staging;
    AK_TRY(ak_vulkan_commands_create(device, &staging->commands));
    return ak_vulkan_memory_create(device, chunk_bytes, AK_VULKAN_MEMORY_STAGING, &staging->memory);
}

static ak_status copy_and_wait(ak_vulkan_staging *staging, VkBuffer from, VkBuffer to,
                               VkBufferCopy range)
{
    ak_backend_device *device = staging->device;
    AK_TRY(ak_vulkan_commands_begin(device, &staging->commands));
    device->vk.CmdCopyBuffer(staging->commands.buffer, from, to, 1, &range);
    AK_TRY(ak_vulkan_commands_submit(device, &staging->commands));
    const ak_status status =
        ak_vulkan_commands_wait(device, &staging->commands, device->timeout_ns);
    staging->is_running = status != AK_OK;
    return status;
}

static ak_status copy_chunks(const ak_backend_buffer *buffer, uint64_t start_bytes,
                             const char *from, char *to, uint64_t size_bytes)
{
    if (!buffer->device->staging)
        AK_TRY(create_staging(buffer->device));
    ak_vulkan_staging *staging = buffer->device->staging;
    for (uint64_t done = 0; done < size_bytes; done += chunk_bytes) {
        const size_t chunk = (size_t)AK_MIN(size_bytes - done, chunk_bytes);
        if (from) {
            memcpy(staging->memory.host, from + done, chunk);
            AK_TRY(ak_vulkan_memory_flush(buffer->device, &staging->memory));
            AK_TRY(copy_and_wait(staging, staging->memory.buffer, buffer->memory.buffer,
                                 (VkBufferCopy){0, start_bytes + done, chunk}));
        } else if (to) {
            AK_TRY(copy_and_wait(staging, buffer->memory.buffer, staging->memory.buffer,
                                 (VkBufferCopy){start_bytes + done, 0, chunk}));
            AK_TRY(ak_vulkan_memory_invalidate(buffer->device, &staging->memory));
            memcpy(to + done, staging->memory.host, chunk);
        }
    }
    return AK_OK;
}

ak_status ak_vulkan_stage(const ak_backend_buffer *buffer, uint64_t offset_bytes, const void *from,
                          void *to, uint64_t size_bytes)
{
    if (!(buffer->memory.usage &
          (from ? VK_BUFFER_USAGE_TRANSFER_DST_BIT : VK_BUFFER_USAGE_TRANSFER_SRC_BIT)))
        return ak_fail(AK_ERROR_INVALID,
                       "buffer was wrapped without VK_BUFFER_USAGE_TRANSFER_%s_BIT",
                       from ? "DST" : "SRC");
    ak_backend_device *device = buffer->device;
    ak_mutex_lock(&device->staging_lock);
    const ak_status status =
        copy_chunks(buffer, buffer->offset_bytes + offset_bytes, from, to, size_bytes);
    if (status != AK_OK)
        ak_vulkan_staging_dispose(device); /* it is half made, or still in use */
    ak_mutex_unlock(&device->staging_lock);
    return status;
}
