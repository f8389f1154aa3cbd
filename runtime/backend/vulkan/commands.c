/* One submission's command buffer, with the barriers that order it among the others. */
#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

enum {
    RETRY_US = 1000,
    POLLING_NS = 2000000
};

static const VkPipelineStageFlags device_stages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
static const VkAccessFlags device_writes =
    VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
static const VkAccessFlags device_reads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

static void show_writes_to(ak_backend_device *device, VkCommandBuffer buffer,
                           VkPipelineStageFlags stages, VkAccessFlags access)
{
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = device_writes,
                                     .dstAccessMask = access};
    device->vk.CmdPipelineBarrier(buffer, device_stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

ak_status ak_vulkan_commands_create(ak_backend_device *device, ak_vulkan_commands *commands)
{
    const ak_vulkan_device_functions *vk = &device->vk;
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                          .queueFamilyIndex = device->adapter.queue_family};
    AK_TRY(ak_vulkan_check_made(vk->CreateCommandPool(device->handle, &pool, NULL, &commands->pool),
                                (void *)&commands->pool, "create a command pool"));
    const VkCommandBufferAllocateInfo buffer = {.sType =
                                                    VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                .commandPool = commands->pool,
                                                .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                                .commandBufferCount = 1};
    AK_TRY(ak_vulkan_check(vk->AllocateCommandBuffers(device->handle, &buffer, &commands->buffer),
                           "create a command buffer"));
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    return ak_vulkan_check_made(vk->CreateFence(device->handle, &fence, NULL, &commands->fence),
                                (void *)&commands->fence, "create a fence");
}

void ak_vulkan_commands_destroy(ak_backend_device *device, ak_vulkan_commands *commands)
{
    device->vk.DestroyFence(device->handle, commands->fence, NULL);
    device->vk.DestroyCommandPool(device->handle, commands->pool, NULL);
}

ak_status ak_vulkan_commands_begin(ak_backend_device *device, ak_vulkan_commands *commands)
{
    const char *action = "start recording";
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    AK_TRY(ak_vulkan_check(device->vk.ResetCommandPool(device->handle, commands->pool, 0), action));
    AK_TRY(ak_vulkan_check(device->vk.BeginCommandBuffer(commands->buffer, &info), action));
    /* The host's writes need no barrier: submitting makes them visible. */
    show_writes_to(device, commands->buffer, device_stages, device_reads | device_writes);
    return AK_OK;
}

ak_status ak_vulkan_commands_submit(ak_backend_device *device, ak_vulkan_commands *commands)
{
    const char *action = "submit work";
    const ak_vulkan_device_functions *vk = &device->vk;
    show_writes_to(device, commands->buffer, VK_PIPELINE_STAGE_HOST_BIT,
                   VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    AK_TRY(ak_vulkan_check(vk->EndCommandBuffer(commands->buffer), action));
    AK_TRY(ak_vulkan_check(vk->ResetFences(device->handle, 1, &commands->fence), action));
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &commands->buffer};
    /* The application's lock comes first, since a thread may hold it when it calls the library. */
    if (device->lock_queue)
        device->lock_queue(device->lock_user);
    ak_mutex_lock(&device->queue_lock);
    const VkResult result = vk->QueueSubmit(device->queue, 1, &info, commands->fence);
    ak_mutex_unlock(&device->queue_lock);
    if (device->unlock_queue)
        device->unlock_queue(device->lock_user);
    return ak_vulkan_check(result, action);
}

/* A thread that sleeps in the driver takes up to 0.1 ms to wake and come back to speed, so it polls
 * at first. A software device needs that core. */
ak_status ak_vulkan_commands_wait(ak_backend_device *device, ak_vulkan_commands *commands,
                                  uint64_t timeout_ns)
{
    const uint64_t polling_ns =
        device->adapter.facts.kind == AK_DEVICE_SOFTWARE ? 0 : AK_MIN(timeout_ns, POLLING_NS);
    const uint64_t start_ns = ak_now_ns();
    VkResult result = VK_TIMEOUT;
    for (bool polls = true; polls && result == VK_TIMEOUT;) {
        polls = ak_now_ns() - start_ns < polling_ns;
        result = device->vk.WaitForFences(device->handle, 1, &commands->fence, VK_TRUE,
                                          polls ? 0 : timeout_ns - polling_ns);
    }
    return ak_vulkan_check(result, "finish a submission");
}

bool ak_vulkan_fences_end_within(const ak_backend_device *device, const VkFence *fences,
                                 uint32_t count, uint64_t timeout_ns)
{
    if (count == 0)
        return true;
    /* A wait that lacks memory tells nothing of the work, so it is tried again. */
    const uint64_t start_ns = ak_now_ns();
    uint64_t waited_ns = 0;
    for (;;) {
        const VkResult result = device->vk.WaitForFences(device->handle, count, fences, VK_TRUE,
                                                         timeout_ns - waited_ns);
        if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST)
            return true;
        if (result == VK_TIMEOUT || timeout_ns == 0)
            return false;
        ak_sleep_us(RETRY_US);
        if ((waited_ns = ak_now_ns() - start_ns) >= timeout_ns)
            return false;
    }
}
