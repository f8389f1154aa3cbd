/* The Vulkan that an application already has. Nothing here knows of attnkit, and any failure ends
 * the program. */
#ifndef VULKAN_ENGINE_H
#define VULKAN_ENGINE_H

#include <stdbool.h>
#include <vulkan/vulkan_core.h>

#define ENGINE_API_VERSION VK_API_VERSION_1_3

typedef struct engine {
    VkInstance instance;
    VkPhysicalDevice physical_device;
    VkDeviceQueueCreateInfo queue_info; /* for one compute queue */
    VkDevice device;
    VkQueue queue;
    VkCommandPool pool;
    VkCommandBuffer commands;
} engine;

typedef struct engine_buffer {
    VkBuffer handle;
    VkBufferUsageFlags usage;
    VkDeviceMemory memory;
    void *host; /* a coherent mapping */
} engine_buffer;

void engine_check(VkResult result);

/* Creates the instance. False, with nothing to stop, when there is no such physical device. */
bool engine_start(engine *self, uint32_t device_index);
void engine_create_device(engine *self, const VkDeviceCreateInfo *info);
void engine_stop(engine *self);

engine_buffer engine_create_buffer(const engine *self, VkDeviceSize size_bytes,
                                   VkBufferUsageFlags usage);
void engine_destroy_buffer(const engine *self, const engine_buffer *buffer);

/* These work on `commands`. Running submits them and waits. */
void engine_begin(const engine *self);
void engine_barrier(const engine *self, VkPipelineStageFlags from, VkAccessFlags written,
                    VkPipelineStageFlags to, VkAccessFlags used);
void engine_end(const engine *self);
void engine_run(const engine *self);

#endif
