#include "vulkan_engine.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_LISTED = 32
};

void engine_check(VkResult result)
{
    if (result < 0) {
        fprintf(stderr, "Vulkan failed with VkResult %d\n", (int)result);
        exit(1);
    }
}

static uint32_t find_compute_family(VkPhysicalDevice physical_device)
{
    VkQueueFamilyProperties families[MAX_LISTED];
    uint32_t count = MAX_LISTED, family = 0;
    vkGetPhysicalDeviceQueueFamilyProperties(physical_device, &count, families);
    while (family + 1 < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        family++;
    return family;
}

bool engine_start(engine *self, uint32_t device_index)
{
    static const float priority = 0.5f;
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = ENGINE_API_VERSION};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    *self = (engine){0};
    if (vkCreateInstance(&info, NULL, &self->instance) != VK_SUCCESS)
        return false;
    VkPhysicalDevice devices[MAX_LISTED];
    uint32_t count = MAX_LISTED;
    if (vkEnumeratePhysicalDevices(self->instance, &count, devices) < 0 || device_index >= count) {
        vkDestroyInstance(self->instance, NULL);
        return false;
    }
    self->physical_device = devices[device_index];
    self->queue_info =
        (VkDeviceQueueCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                  .queueFamilyIndex = find_compute_family(self->physical_device),
                                  .queueCount = 1,
                                  .pQueuePriorities = &priority};
    return true;
}

void engine_create_device(engine *self, const VkDeviceCreateInfo *info)
{
    engine_check(vkCreateDevice(self->physical_device, info, NULL, &self->device));
    vkGetDeviceQueue(self->device, self->queue_info.queueFamilyIndex, 0, &self->queue);
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = self->queue_info.queueFamilyIndex};
    engine_check(vkCreateCommandPool(self->device, &pool, NULL, &self->pool));
    const VkCommandBufferAllocateInfo commands = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = self->pool,
        .commandBufferCount = 1};
    engine_check(vkAllocateCommandBuffers(self->device, &commands, &self->commands));
}

void engine_stop(engine *self)
{
    if (self->device) {
        vkDestroyCommandPool(self->device, self->pool, NULL);
        vkDestroyDevice(self->device, NULL);
    }
    vkDestroyInstance(self->instance, NULL);
}

static uint32_t find_host_memory(const engine *self, uint32_t allowed_types)
{
    const VkMemoryPropertyFlags wanted =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(self->physical_device, &memory);
    uint32_t type = 0;
    while (type + 1 < memory.memoryTypeCount &&
           !((allowed_types >> type & 1) &&
             (memory.memoryTypes[type].propertyFlags & wanted) == wanted))
        type++;
    return type;
}

engine_buffer engine_create_buffer(const engine *self, VkDeviceSize size_bytes,
                                   VkBufferUsageFlags usage)
{
    engine_buffer made = {.usage = usage};
    const VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size_bytes, .usage = usage};
    engine_check(vkCreateBuffer(self->device, &info, NULL, &made.handle));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(self->device, made.handle, &needs);
    const VkMemoryAllocateFlagsInfo addressed = {.sType =
                                                     VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo memory = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                         .pNext = &addressed,
                                         .allocationSize = needs.size,
                                         .memoryTypeIndex =
                                             find_host_memory(self, needs.memoryTypeBits)};
    engine_check(vkAllocateMemory(self->device, &memory, NULL, &made.memory));
    engine_check(vkBindBufferMemory(self->device, made.handle, made.memory, 0));
    engine_check(vkMapMemory(self->device, made.memory, 0, VK_WHOLE_SIZE, 0, &made.host));
    return made;
}

void engine_destroy_buffer(const engine *self, const engine_buffer *buffer)
{
    vkDestroyBuffer(self->device, buffer->handle, NULL);
    vkFreeMemory(self->device, buffer->memory, NULL);
}

void engine_begin(const engine *self)
{
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    engine_check(vkResetCommandPool(self->device, self->pool, 0));
    engine_check(vkBeginCommandBuffer(self->commands, &info));
}

void engine_barrier(const engine *self, VkPipelineStageFlags from, VkAccessFlags written,
                    VkPipelineStageFlags to, VkAccessFlags used)
{
    const VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = written, .dstAccessMask = used};
    vkCmdPipelineBarrier(self->commands, from, to, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void engine_end(const engine *self)
{
    engine_check(vkEndCommandBuffer(self->commands));
}

void engine_run(const engine *self)
{
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &self->commands};
    engine_check(vkQueueSubmit(self->queue, 1, &info, VK_NULL_HANDLE));
    engine_check(vkQueueWaitIdle(self->queue));
}
