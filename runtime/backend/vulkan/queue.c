/* A queue is a ring of submissions. Each has a command buffer, two timestamps, and an argument
 * block for each of its dispatches. */
#include <string.h>

#include "backend/vulkan/objects.h"

/* No device asks for a uniform buffer's offset to be aligned to more than 256 bytes. */
_Static_assert(AK_MAX_ARGS_BYTES % 256 == 0, "argument blocks must stay aligned");

struct ak_backend_queue {
    ak_backend_device *device;
    ak_vulkan_memory arguments;
    VkDescriptorPool descriptor_pool;
    VkDescriptorSet descriptors;
    VkQueryPool timestamps; /* null when the device has none */
    ak_vulkan_commands submissions[AK_MAX_SUBMISSIONS];
    uint32_t oldest;
    uint32_t unfinished_count;

    /* Of the submission that is being recorded. */
    uint32_t dispatch_count;
    const ak_backend_program *bound;

    ak_backend_queue *next_abandoned;
};

static ak_status create_arguments(ak_backend_queue *queue)
{
    ak_backend_device *device = queue->device;
    const ak_vulkan_device_functions *vk = &device->vk;
    const uint64_t ring_bytes =
        (uint64_t)AK_MAX_SUBMISSIONS * AK_MAX_SUBMISSION_DISPATCHES * AK_MAX_ARGS_BYTES;
    AK_TRY(
        ak_vulkan_memory_create(device, ring_bytes, AK_VULKAN_MEMORY_ARGUMENTS, &queue->arguments));

    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    const VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                             .maxSets = 1,
                                             .poolSizeCount = 1,
                                             .pPoolSizes = &size};
    AK_TRY(ak_vulkan_check(
        vk->CreateDescriptorPool(device->handle, &pool, NULL, &queue->descriptor_pool),
        "create a descriptor pool"));
    const VkDescriptorSetAllocateInfo set = {.sType =
                                                 VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                             .descriptorPool = queue->descriptor_pool,
                                             .descriptorSetCount = 1,
                                             .pSetLayouts = &device->set_layout};
    AK_TRY(ak_vulkan_check(vk->AllocateDescriptorSets(device->handle, &set, &queue->descriptors),
                           "create a descriptor set"));
    const VkDescriptorBufferInfo block = {queue->arguments.buffer, 0, AK_MAX_ARGS_BYTES};
    const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                        .dstSet = queue->descriptors,
                                        .descriptorCount = 1,
                                        .descriptorType = size.type,
                                        .pBufferInfo = &block};
    vk->UpdateDescriptorSets(device->handle, 1, &write, 0, NULL);
    return AK_OK;
}

static ak_status create_submissions(ak_backend_queue *queue)
{
    ak_backend_device *device = queue->device;
    for (size_t i = 0; i < AK_MAX_SUBMISSIONS; i++)
        AK_TRY(ak_vulkan_commands_create(device, &queue->submissions[i]));
    if (!device->adapter.facts.has_timestamps)
        return AK_OK;
    const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = 2 * AK_MAX_SUBMISSIONS};
    return ak_vulkan_check(
        device->vk.CreateQueryPool(device->handle, &info, NULL, &queue->timestamps),
        "create timestamps");
}

static void release(ak_backend_queue *queue)
{
    ak_backend_device *device = queue->device;
    for (size_t i = 0; i < AK_MAX_SUBMISSIONS; i++)
        ak_vulkan_commands_destroy(device, &queue->submissions[i]);
    device->vk.DestroyQueryPool(device->handle, queue->timestamps, NULL);
    device->vk.DestroyDescriptorPool(device->handle, queue->descriptor_pool, NULL);
    ak_vulkan_memory_destroy(device, &queue->arguments);
    ak_free(queue);
}

ak_status ak_vulkan_queue_create(ak_backend_device *device, ak_backend_queue **result)
{
    ak_backend_queue *queue = ak_allocate(1, sizeof *queue);
    if (!queue)
        return AK_ERROR_OUT_OF_MEMORY;
    queue->device = device;
    ak_status status = create_arguments(queue);
    if (status == AK_OK)
        status = create_submissions(queue);
    if (status == AK_OK)
        *result = queue;
    else
        release(queue);
    return status;
}

void ak_vulkan_queue_destroy(ak_backend_queue *queue)
{
    if (!queue)
        return;
    if (queue->unfinished_count == 0) {
        release(queue);
        return;
    }
    ak_backend_device *device = queue->device;
    ak_mutex_lock(&device->abandoned_lock);
    queue->next_abandoned = device->abandoned;
    device->abandoned = queue;
    ak_mutex_unlock(&device->abandoned_lock);
}

/* The place in the ring of the submission that has `age` older unfinished ones. */
static uint32_t slot_at(const ak_backend_queue *queue, uint32_t age)
{
    return (queue->oldest + age) % AK_MAX_SUBMISSIONS;
}

void ak_vulkan_finish_abandoned(ak_backend_device *device)
{
    ak_mutex_lock(&device->abandoned_lock);
    while (device->abandoned) {
        ak_backend_queue *queue = device->abandoned;
        device->abandoned = queue->next_abandoned;
        /* Only a lost device fails this, and its work has ended too. */
        for (uint32_t i = 0; i < queue->unfinished_count; i++)
            (void)device->vk.WaitForFences(device->handle, 1,
                                           &queue->submissions[slot_at(queue, i)].fence, VK_TRUE,
                                           UINT64_MAX);
        release(queue);
    }
    ak_mutex_unlock(&device->abandoned_lock);
}

/* Both of a submission's timestamps wait for all earlier work, so its time is only its own. */
static void write_timestamp(const ak_backend_queue *queue, VkCommandBuffer buffer, uint32_t index)
{
    if (queue->timestamps)
        queue->device->vk.CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                            queue->timestamps, index);
}

static ak_status begin_submission(ak_backend_queue *queue, uint32_t slot)
{
    ak_vulkan_commands *commands = &queue->submissions[slot];
    AK_TRY(ak_vulkan_commands_begin(queue->device, commands));
    if (queue->timestamps)
        queue->device->vk.CmdResetQueryPool(commands->buffer, queue->timestamps, 2 * slot, 2);
    write_timestamp(queue, commands->buffer, 2 * slot);
    queue->bound = NULL;
    return AK_OK;
}

/* The ring may be uncached, so the block is finished elsewhere and written there once. */
static void write_arguments(unsigned char *destination, const ak_dispatch *dispatch)
{
    uint64_t block[AK_MAX_ARGS_BYTES / sizeof(uint64_t)];
    const ak_backend_program *program = dispatch->program;
    memcpy(block, dispatch->args, program->args_bytes);
    for (size_t view = 0; view < program->view_count; view++)
        if (dispatch->buffers[view])
            block[view * (AK_VIEW_BYTES / sizeof(uint64_t))] += dispatch->buffers[view]->address;
    memcpy(destination, block, program->args_bytes);
}

static void wait_for_dispatches(const ak_vulkan_device_functions *vk, VkCommandBuffer buffer)
{
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                     .dstAccessMask =
                                         VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    vk->CmdPipelineBarrier(buffer, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
}

ak_status ak_vulkan_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch)
{
    const ak_vulkan_device_functions *vk = &queue->device->vk;
    VkPipelineLayout layout = queue->device->pipeline_layout;
    const uint32_t slot = slot_at(queue, queue->unfinished_count);
    VkCommandBuffer buffer = queue->submissions[slot].buffer;
    if (queue->dispatch_count == 0)
        AK_TRY(begin_submission(queue, slot));
    else if (!dispatch->independent)
        wait_for_dispatches(vk, buffer);

    const uint32_t offset_bytes =
        (slot * AK_MAX_SUBMISSION_DISPATCHES + queue->dispatch_count++) * AK_MAX_ARGS_BYTES;
    write_arguments(queue->arguments.host + offset_bytes, dispatch);
    if (queue->bound != dispatch->program)
        vk->CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch->program->pipeline);
    queue->bound = dispatch->program;
    vk->CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1,
                              &queue->descriptors, 1, &offset_bytes);
    vk->CmdPushConstants(buffer, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         sizeof dispatch->first_group, &dispatch->first_group);
    vk->CmdDispatch(buffer, dispatch->group_count, 1, 1);
    return AK_OK;
}

void ak_vulkan_queue_discard(ak_backend_queue *queue)
{
    queue->dispatch_count = 0;
}

ak_status ak_vulkan_queue_submit(ak_backend_queue *queue)
{
    const uint32_t slot = slot_at(queue, queue->unfinished_count);
    queue->dispatch_count = 0;
    write_timestamp(queue, queue->submissions[slot].buffer, 2 * slot + 1);
    AK_TRY(ak_vulkan_commands_submit(queue->device, &queue->submissions[slot]));
    queue->unfinished_count++;
    return AK_OK;
}

static ak_status read_device_time(const ak_backend_queue *queue, uint32_t slot, uint64_t *device_ns)
{
    const ak_backend_device *device = queue->device;
    uint64_t ticks[2] = {0, 0};
    AK_TRY(ak_vulkan_check(device->vk.GetQueryPoolResults(
                               device->handle, queue->timestamps, 2 * slot, 2, sizeof ticks, ticks,
                               sizeof ticks[0], VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                           "read timestamps"));
    /* The counter wraps around. One that seems to have gone most of the way was reset instead. */
    const uint64_t mask = UINT64_MAX >> (64 - device->adapter.timestamp_bits);
    const uint64_t elapsed = (ticks[1] - ticks[0]) & mask;
    if (elapsed <= mask / 2)
        *device_ns =
            (uint64_t)((double)elapsed * (double)device->adapter.properties.limits.timestampPeriod);
    return AK_OK;
}

ak_status ak_vulkan_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns)
{
    const uint32_t slot = queue->oldest;
    *device_ns = 0;
    AK_TRY(ak_vulkan_commands_wait(queue->device, &queue->submissions[slot], timeout_ns));
    queue->oldest = slot_at(queue, 1);
    queue->unfinished_count--;
    return queue->timestamps ? read_device_time(queue, slot, device_ns) : AK_OK;
}
