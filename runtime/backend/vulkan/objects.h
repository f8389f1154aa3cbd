/* The Vulkan backend's objects, and what its files need from each other. */
#ifndef AK_BACKEND_VULKAN_OBJECTS_H
#define AK_BACKEND_VULKAN_OBJECTS_H

#include "backend/backend.h"
#include "backend/remnant.h"
#include "backend/vulkan/capabilities.h"

#include <attnkit/vulkan.h>

/* All that is known of a device before it is opened. */
typedef struct ak_vulkan_adapter {
    VkPhysicalDevice handle;
    ak_vulkan_capabilities capabilities;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    bool is_imported; /* the application chose the capabilities and the queue family */
    uint64_t promised_allocation_bytes; /* a larger allocation may fail however much is free */
    uint32_t max_group_subgroups;
    uint32_t usual_subgroup_size; /* of a program that requires none */
    bool takes_subgroup_size;     /* otherwise there is only one, and it must not be asked for */
    bool emulates_matrices;       /* any that the driver lists */
    bool rounds_to_nearest;       /* a shader can require it */
    uint64_t import_page_bytes;   /* host memory is imported in these units; 0: not at all */
    uint32_t queue_family;
    VkDeviceQueueCreateFlags queue_flags;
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
    AK_VULKAN_MEMORY_COHERENT, /* the same, at any time and with no call of the driver */
    AK_VULKAN_MEMORY_STAGING,  /* the host's side of copies */
    AK_VULKAN_MEMORY_ARGUMENTS /* written by the host, read by kernels */
} ak_vulkan_memory_use;

/* A VkBuffer and its memory. */
typedef struct ak_vulkan_memory {
    VkBuffer buffer;
    VkBufferUsageFlags usage;
    VkDeviceMemory memory; /* null when the buffer is the application's */
    unsigned char *host;   /* a mapping, or NULL */
    bool is_cached;        /* otherwise reading `host` is very slow */
    bool needs_flushes;    /* `host` is not coherent */
} ak_vulkan_memory;

/* A command buffer, and the fence that its submission signals. */
typedef struct ak_vulkan_commands {
    VkCommandPool pool;
    VkCommandBuffer buffer;
    VkFence fence;
} ak_vulkan_commands;

/* Argument blocks, and the descriptor through which a dispatch sees one. */
typedef struct ak_vulkan_arguments {
    ak_vulkan_memory blocks;
    VkDescriptorPool pool;
    VkDescriptorSet set;
} ak_vulkan_arguments;

typedef struct ak_vulkan_staging ak_vulkan_staging;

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
    void (*lock_queue)(void *user); /* the application's, or NULL */
    void (*unlock_queue)(void *user);
    void *lock_user;

    ak_mutex staging_lock;
    ak_vulkan_staging *staging; /* made on first use */

    _Atomic uint32_t memory_count; /* of VkDeviceMemory objects held now */
    uint64_t timeout_ns;
    ak_remnant_list remnants;
};

struct ak_backend_buffer {
    ak_remnant remnant;
    ak_backend_device *device;
    ak_vulkan_memory memory;
    uint64_t offset_bytes; /* in the VkBuffer */
    uint64_t address;
    uint64_t size_bytes;
    void *mapped_copy; /* stands in for memory that the host cannot map */
};

struct ak_backend_program {
    ak_remnant remnant;
    ak_backend_device *device;
    VkPipeline pipeline;
    uint32_t view_count;
    uint32_t args_bytes;
    uint32_t scratch_bytes;
};

/* How a message about a missing feature starts. */
static inline const char *ak_vulkan_lacks(const ak_vulkan_adapter *adapter)
{
    return adapter->is_imported ? "the VkDevice was created without" : "the driver lacks";
}

/* Fills in an adapter whose handle, properties and capabilities are set. */
ak_status ak_vulkan_describe(const ak_vulkan_instance_functions *vk, ak_vulkan_adapter *adapter);
ak_status ak_vulkan_describe_matrices(const ak_vulkan_instance_functions *vk,
                                      ak_vulkan_adapter *adapter);

/* `data` lies `offset_bytes` into the VkBuffer. */
ak_status ak_vulkan_memory_borrow(ak_backend_device *device, const void *data, uint64_t size_bytes,
                                  ak_vulkan_memory *memory, uint64_t *offset_bytes);

/* A failure leaves `memory` zeroed, and destroying that does nothing. */
ak_status ak_vulkan_memory_create(ak_backend_device *device, uint64_t size_bytes,
                                  ak_vulkan_memory_use use, ak_vulkan_memory *memory);
void ak_vulkan_memory_destroy(ak_backend_device *device, ak_vulkan_memory *memory);
/* Before the host reads `host`, and after it has written there. No work may be using the memory. */
ak_status ak_vulkan_memory_invalidate(const ak_backend_device *device,
                                      const ak_vulkan_memory *memory);
ak_status ak_vulkan_memory_flush(const ak_backend_device *device, const ak_vulkan_memory *memory);

/* False where asking for statistics is known to bring no count of spills that can be used. */
bool ak_vulkan_may_report_scratch(const ak_device_facts *facts);
/* Logs them, and sets the program's `scratch_bytes` by ak_vulkan_find_scratch. */
ak_status ak_vulkan_read_statistics(ak_backend_program *program, const ak_program_source *source);
uint32_t ak_vulkan_find_scratch(const VkPipelineExecutableStatisticKHR *statistics, uint32_t count,
                                uint32_t lane_count);

/* After a failure the commands must still be destroyed. */
ak_status ak_vulkan_commands_create(ak_backend_device *device, ak_vulkan_commands *commands);
void ak_vulkan_commands_destroy(ak_backend_device *device, ak_vulkan_commands *commands);
/* Starts afresh, ordered after all earlier submissions. */
ak_status ak_vulkan_commands_begin(ak_backend_device *device, ak_vulkan_commands *commands);
/* Once the fence is signalled, the host sees what the commands wrote. */
ak_status ak_vulkan_commands_submit(ak_backend_device *device, ak_vulkan_commands *commands);
ak_status ak_vulkan_commands_wait(ak_backend_device *device, ak_vulkan_commands *commands,
                                  uint64_t timeout_ns);

/* A lost device's work has ended too. */
bool ak_vulkan_fences_end_within(const ak_backend_device *device, const VkFence *fences,
                                 uint32_t count, uint64_t timeout_ns);

/* After a failure the arguments must still be destroyed. */
ak_status ak_vulkan_arguments_create(ak_backend_device *device, uint32_t block_count,
                                     ak_vulkan_arguments *arguments);
void ak_vulkan_arguments_destroy(ak_backend_device *device, ak_vulkan_arguments *arguments);
/* Orders the next dispatch after all earlier ones. */
void ak_vulkan_record_barrier(const ak_backend_device *device, VkCommandBuffer buffer);
void ak_vulkan_record_dispatch(const ak_vulkan_arguments *arguments, uint32_t block_index,
                               VkCommandBuffer buffer, const ak_dispatch *dispatch);

/* On a device without timestamps a timer stays null, records nothing and reads 0. */
ak_status ak_vulkan_timer_create(const ak_backend_device *device, VkQueryPool *timer);
void ak_vulkan_timer_start(const ak_backend_device *device, VkQueryPool timer,
                           VkCommandBuffer buffer);
void ak_vulkan_timer_stop(const ak_backend_device *device, VkQueryPool timer,
                          VkCommandBuffer buffer);
ak_status ak_vulkan_timer_read(const ak_backend_device *device, VkQueryPool timer,
                               uint64_t *device_ns);

/* Copies `from` the host or `to` it, whichever is not NULL, through the queue. */
ak_status ak_vulkan_stage(const ak_backend_buffer *buffer, uint64_t offset_bytes, const void *from,
                          void *to, uint64_t size_bytes);
void ak_vulkan_staging_dispose(ak_backend_device *device);

/* Through the loader or, where that is missing or finds no device, through a driver alone. */
ak_status ak_vulkan_instance_create_from(const ak_logger *logger,
                                         PFN_vkGetInstanceProcAddr (*find_library)(bool is_driver),
                                         ak_backend_instance **result);

/* Takes the VkDevice of `imported`, or creates one when that is NULL. */
ak_status ak_vulkan_device_create(const ak_logger *logger, const ak_vulkan_instance_functions *vk,
                                  const ak_vulkan_adapter *adapter,
                                  const ak_vulkan_device_params *imported,
                                  ak_backend_device **result);

/* What attnkit/vulkan.h offers, once the fields that need no driver have been checked. */
ak_status ak_vulkan_amend_create_info(const ak_vulkan_device_params *params, bool required_only,
                                      VkDeviceCreateInfo *info, ak_vulkan_features **result);
ak_status ak_vulkan_import(const ak_logger *logger, const ak_vulkan_device_params *params,
                           ak_backend_device **result);
ak_status ak_vulkan_wrap(ak_backend_device *device, const ak_vulkan_buffer_params *params,
                         ak_backend_buffer **result);

/* The rows of ak_vulkan_backend; backend/backend.h has their contracts. */
ak_status ak_vulkan_instance_create(const ak_logger *logger, ak_backend_instance **result);
void ak_vulkan_instance_destroy(ak_backend_instance *instance);
ak_status ak_vulkan_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result);
bool ak_vulkan_device_close(ak_backend_device *device);
ak_status ak_vulkan_buffer_create(ak_backend_device *device, uint64_t size_bytes,
                                  ak_memory_kind kind, ak_backend_buffer **result);
ak_status ak_vulkan_buffer_borrow(ak_backend_device *device, const void *data, uint64_t size_bytes,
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
uint32_t ak_vulkan_program_scratch_bytes(const ak_backend_program *program);
ak_status ak_vulkan_queue_create(ak_backend_device *device, ak_backend_queue **result);
void ak_vulkan_queue_destroy(ak_backend_queue *queue);
ak_status ak_vulkan_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch);
void ak_vulkan_queue_discard(ak_backend_queue *queue);
ak_status ak_vulkan_queue_submit(ak_backend_queue *queue);
ak_status ak_vulkan_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns);

#endif
