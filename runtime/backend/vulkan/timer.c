/* Times a stretch of a command buffer by the device's clock. */
#include "backend/vulkan/objects.h"

ak_status ak_vulkan_timer_create(const ak_backend_device *device, VkQueryPool *timer)
{
    if (!device->adapter.facts.has_timestamps)
        return AK_OK;
    const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = 2};
    return ak_vulkan_check_made(device->vk.CreateQueryPool(device->handle, &info, NULL, timer),
                                (void *)timer, "create timestamps");
}

/* Both timestamps wait for all earlier work, so the time is only the stretch's own. */
void ak_vulkan_timer_start(const ak_backend_device *device, VkQueryPool timer,
                           VkCommandBuffer buffer)
{
    if (!timer)
        return;
    device->vk.CmdResetQueryPool(buffer, timer, 0, 2);
    device->vk.CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer, 0);
}

void ak_vulkan_timer_stop(const ak_backend_device *device, VkQueryPool timer,
                          VkCommandBuffer buffer)
{
    if (timer)
        device->vk.CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer, 1);
}

ak_status ak_vulkan_timer_read(const ak_backend_device *device, VkQueryPool timer,
                               uint64_t *device_ns)
{
    *device_ns = 0;
    if (!timer)
        return AK_OK;
    uint64_t ticks[2] = {0, 0};
    const VkResult result = device->vk.GetQueryPoolResults(
        device->handle, timer, 0, 2, sizeof ticks, ticks, sizeof ticks[0], VK_QUERY_RESULT_64_BIT);
    if (result == VK_NOT_READY)
        return AK_OK;
    AK_TRY(ak_vulkan_check(result, "read timestamps"));
    /* The counter wraps around. One that seems to have gone most of the way was reset instead. */
    const uint64_t mask = UINT64_MAX >> (64 - device->adapter.timestamp_bits);
    const uint64_t elapsed = (ticks[1] - ticks[0]) & mask;
    if (elapsed <= mask / 2)
        *device_ns =
            (uint64_t)((double)elapsed * (double)device->adapter.properties.limits.timestampPeriod);
    return AK_OK;
}
