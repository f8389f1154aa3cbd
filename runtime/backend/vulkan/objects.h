/* The Vulkan backend's objects, and what its files need from each other. */
#ifndef AK_BACKEND_VULKAN_OBJECTS_H
#define AK_BACKEND_VULKAN_OBJECTS_H

#include "backend/backend.h"
#include "backend/vulkan/capabilities.h"
#include "base/os.h"

/* All that is known of a device before it is opened. */
typedef struct ak_vulkan_adapter {
    VkPhysicalDevice handle;
    ak_vulkan_capabilities capabilities;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t max_group_subgroups;
    uint32_t queue_family;
    uint32_t timestamp_bits;
    ak_device_facts facts;
} ak_vulkan_adapter;

struct ak_backend_instance {
    const ak_logger *logger;
    ak_vulkan_instance_functions vk;
    VkInstance handle;
    ak_vulkan_adapter *adapters;
    uint32_t adapter_count;
};

typedef enum ak_vulkan_memory_use {
    AK_VULKAN_MEMORY_DISCRETE, /* a buffer that the host reaches only by copies */
    AK_VULKAN_MEMORY_UNIFIED,  /* a buffer that the host writes in place, if it can */
    AK_VULKAN_MEMORY_MAPPABLE, /* a buffer that the host reads and writes in place */
    AK_VULKAN_MEMORY_STAGING,  /* the host's side of copies */
    AK_VULKAN_MEMORY_ARGUMENTS /* written by the host, read by kernels */
} ak_vulkan_memory_use;

/* A VkBuffer with memory of its own. */
typedef struct ak_vulkan_memory {
    VkBuffer buffer;
    VkDeviceMemory memory;
    unsigned char *host; /* a coherent mapping, or NULL */
    bool is_cached;      /* otherwise reading `host` is very slow */
} ak_vulkan_memory;

/* A command buffer, and the fence that its submission signals. */
typedef struct ak_vulkan_commands {
    VkCommandPool pool;
    VkCommandBuffer buffer;
    VkFence fence;
} ak_vulkan_commands;

struct ak_backend_device {
    const ak_logger *logger;
    ak_vulkan_adapter adapter;
    ak_vulkan_device_functions vk;
    VkDevice handle;
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout pipeline_layout;
    char identity[1024];

    ak_mutex queue_lock;
    VkQueue queue;

    ak_mutex staging_lock;
    ak_vulkan_memory staging; /* made on first use */
    ak_vulkan_commands staging_commands;

    ak_mutex abandoned_lock;
    ak_backend_queue *abandoned; /* destroyed while their work was still running */
};

struct ak_backend_buffer {
    ak_backend_device *device;
    ak_vulkan_memory memory;
    uint64_t address;
    uint64_t size_bytes;
    void *mapped_copy; /* stands in for memory that the host cannot map */
};

struct ak_backend_program {
    ak_backend_device *device;
    VkPipeline pipeline;
    uint32_t view_count;
    uint32_t args_bytes;
};

/* Fills in an adapter whose handle, properties and capabilities are set. */
ak_status ak_vulkan_describe(const ak_vulkan_instance_functions *vk, ak_vulkan_adapter *adapter);
ak_status ak_vulkan_describe_matrices(const ak_vulkan_instance_functions *vk,
                                      ak_vulkan_adapter *adapter);

/* A failure leaves `memory` zeroed, and destroying that does nothing. */
ak_status ak_vulkan_memory_create(ak_backend_device *device, uint64_t size_bytes,
                                  ak_vulkan_memory_use use, ak_vulkan_memory *memory);
void ak_vulkan_memory_destroy(ak_backend_device *device, ak_vulkan_memory *memory);

/* After a failure the commands must still be destroyed. */
ak_status ak_vulkan_commands_create(ak_backend_device *device, ak_vulkan_commands *commands);
void ak_vulkan_commands_destroy(ak_backend_device *device, ak_vulkan_commands *commands);
/* Starts afresh, ordered after all earlier submissions. */
ak_status ak_vulkan_commands_begin(ak_backend_device *device, ak_vulkan_commands *commands);
/* Once the fence is signalled, the host sees what the commands wrote. */
ak_status ak_vulkan_commands_submit(ak_backend_device *device, ak_vulkan_commands *commands);
ak_status ak_vulkan_commands_wait(ak_backend_device *device, ak_vulkan_commands *commands,
                                  uint64_t timeout_ns);

/* Waits for the abandoned queues and frees them. Precedes freeing anything that they may use. */
void ak_vulkan_finish_abandoned(ak_backend_device *device);

/* The rows of ak_vulkan_backend; backend/backend.h has their contracts. */
ak_status ak_vulkan_instance_create(const ak_logger *logger, ak_backend_instance **result);
void ak_vulkan_instance_destroy(ak_backend_instance *instance);
ak_status ak_vulkan_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result);
void ak_vulkan_device_close(ak_backend_device *device);
ak_status ak_vulkan_buffer_create(ak_backend_device *device, uint64_t size_bytes, bool mappable,
                                  ak_backend_buffer **result);
void ak_vulkan_buffer_destroy(ak_backend_buffer *buffer);
ak_status ak_vulkan_buffer_write(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                                 uint64_t size_bytes);
ak_status ak_vulkan_buffer_read(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                                uint64_t size_bytes);
ak_status ak_vulkan_buffer_map(ak_backend_buffer *buffer, void **data);
ak_status ak_vulkan_buffer_unmap(ak_backend_buffer *buffer);
ak_status ak_vulkan_program_build(ak_backend_device *device, const ak_program_source *source,
                                  ak_backend_program **result, ak_bytes *binary);
ak_status ak_vulkan_program_load(ak_backend_device *device, const ak_program_source *source,
                                 const ak_bytes *binary, ak_backend_program **result);
void ak_vulkan_program_destroy(ak_backend_program *program);
ak_status ak_vulkan_queue_create(ak_backend_device *device, ak_backend_queue **result);
void ak_vulkan_queue_destroy(ak_backend_queue *queue);
ak_status ak_vulkan_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch);
void ak_vulkan_queue_discard(ak_backend_queue *queue);
ak_status ak_vulkan_queue_submit(ak_backend_queue *queue);
ak_status ak_vulkan_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns);

#endif
