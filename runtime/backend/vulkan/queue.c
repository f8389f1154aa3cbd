/* A queue is a ring of submissions. Each has a command buffer, a timer, and an argument block for
 * each of its dispatches. */
#include "backend/vulkan/objects.h"

struct ak_backend_queue {
    ak_remnant remnant;
    ak_backend_device *device;
    ak_vulkan_arguments arguments;
    ak_vulkan_commands submissions[AK_MAX_SUBMISSIONS];
    VkQueryPool timers[AK_MAX_SUBMISSIONS];
    uint32_t oldest;
    uint32_t unfinished_count;
    uint32_t dispatch_count; /* of the submission that is being recorded */
};

/* The place in the ring of the submission that has `age` older unfinished ones. */
static uint32_t slot_at(const ak_backend_queue *queue, uint32_t age)
{
    return (queue->oldest + age) % AK_MAX_SUBMISSIONS;
}

static bool ends_within(ak_remnant *remnant, uint64_t timeout_ns)
{
    const ak_backend_queue *queue = (ak_backend_queue *)remnant;
    VkFence fences[AK_MAX_SUBMISSIONS];
    for (uint32_t age = 0; age < queue->unfinished_count; age++)
        fences[age] = queue->submissions[slot_at(queue, age)].fence;
    return ak_vulkan_fences_end_within(queue->device, fences, queue->unfinished_count, timeout_ns);
}

static void release(ak_remnant *remnant)
{
    ak_backend_queue *queue = (ak_backend_queue *)remnant;
    ak_backend_device *device = queue->device;
    for (size_t i = 0; i < AK_MAX_SUBMISSIONS; i++) {
        ak_vulkan_commands_destroy(device, &queue->submissions[i]);
        device->vk.DestroyQueryPool(device->handle, queue->timers[i], NULL);
    }
    ak_vulkan_arguments_destroy(device, &queue->arguments);
    ak_free(queue);
}

static ak_status create_parts(ak_backend_queue *queue)
{
    for (size_t i = 0; i < AK_MAX_SUBMISSIONS; i++) {
        AK_TRY(ak_vulkan_commands_create(queue->device, &queue->submissions[i]));
        AK_TRY(ak_vulkan_timer_create(queue->device, &queue->timers[i]));
    }
    return ak_vulkan_arguments_create(
        queue->device, AK_MAX_SUBMISSIONS * AK_MAX_SUBMISSION_DISPATCHES, &queue->arguments);
}

ak_status ak_vulkan_queue_create(ak_backend_device *device, ak_backend_queue **result)
{
    ak_backend_queue *queue = ak_allocate(1, sizeof *queue);
    if (!queue)
        return AK_ERROR_OUT_OF_MEMORY;
    queue->remnant = (ak_remnant){.ends_within = ends_within, .release = release};
    queue->device = device;
    const ak_status status = create_parts(queue);
    if (status == AK_OK)
        *result = queue;
    else
        release(&queue->remnant);
    return status;
}

void ak_vulkan_queue_destroy(ak_backend_queue *queue)
{
    if (queue)
        ak_remnant_dispose(&queue->device->remnants, &queue->remnant);
}

ak_status ak_vulkan_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch)
{
    const uint32_t slot = slot_at(queue, queue->unfinished_count);
    ak_vulkan_commands *commands = &queue->submissions[slot];
    if (queue->dispatch_count == 0) {
        AK_TRY(ak_vulkan_commands_begin(queue->device, commands));
        ak_vulkan_timer_start(queue->device, queue->timers[slot], commands->buffer);
    } else if (!dispatch->independent) {
        ak_vulkan_record_barrier(queue->device, commands->buffer);
    }
    ak_vulkan_record_dispatch(&queue->arguments,
                              slot * AK_MAX_SUBMISSION_DISPATCHES + queue->dispatch_count++,
                              commands->buffer, dispatch);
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
    ak_vulkan_timer_stop(queue->device, queue->timers[slot], queue->submissions[slot].buffer);
    AK_TRY(ak_vulkan_commands_submit(queue->device, &queue->submissions[slot]));
    queue->unfinished_count++;
    return AK_OK;
}

ak_status ak_vulkan_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns)
{
    const uint32_t slot = queue->oldest;
    *device_ns = 0;
    AK_TRY(ak_vulkan_commands_wait(queue->device, &queue->submissions[slot], timeout_ns));
    AK_TRY(ak_vulkan_timer_read(queue->device, queue->timers[slot], device_ns));
    queue->oldest = slot_at(queue, 1);
    queue->unfinished_count--;
    return AK_OK;
}
