/* attnkit on an application's own Vulkan objects. docs/embedding.md is the guide.
 *
 * The application keeps its objects, and they must outlive what attnkit made of them. */
#ifndef ATTNKIT_VULKAN_H
#define ATTNKIT_VULKAN_H

#include <attnkit/attnkit.h>
#include <vulkan/vulkan_core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The device ---- */

typedef struct ak_vulkan_device_params {
    uint32_t struct_size;
    uint32_t api_version; /* the instance's VkApplicationInfo.apiVersion: 1.2 or later */
    VkInstance instance;
    VkPhysicalDevice physical_device;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr; /* default: the system loader's */

    /* The rest is read only by ak_vulkan_device_import. */
    VkDevice device;
    const VkDeviceCreateInfo *create_info; /* what `device` was created with */
    /* A compute queue that the library borrows, for the probes and self-tests of planning, for
     * ak_buffer_read and ak_buffer_write, and for streams from ak_stream_create. */
    uint32_t queue_family_index;
    uint32_t queue_index;
    /* Called around each vkQueueSubmit, on the thread that is inside the library, and never held
     * while waiting. Both may be NULL when no other thread uses the queue meanwhile. */
    void (*lock_queue)(void *user);
    void (*unlock_queue)(void *user);
    void *user;
} ak_vulkan_device_params;

/* Holds what ak_vulkan_features_enable adds to a VkDeviceCreateInfo. */
typedef struct ak_vulkan_features ak_vulkan_features;

enum {
    AK_VULKAN_FEATURES_REQUIRED_ONLY = 1 << 0 /* nothing that only the faster variants need */
};

/* Adds to `create_info` the features and extensions that attnkit can use on the physical device,
 * and keeps the application's. A feature whose struct is already in the pNext chain is set there,
 * so those structs must be writable; pEnabledFeatures moves into the chain. Afterwards
 * `create_info` points into `*features`: destroy that only after creating and importing the device.
 * To only learn what is wanted, pass an empty `create_info` and read it. AK_ERROR_UNSUPPORTED names
 * a required feature that the driver lacks. A failure changes nothing. */
AK_API ak_status ak_vulkan_features_enable(const ak_vulkan_device_params *params, uint32_t flags,
                                           VkDeviceCreateInfo *create_info,
                                           ak_vulkan_features **features);
AK_API void ak_vulkan_features_destroy(ak_vulkan_features *features);

/* The device uses only what `create_info` enabled; ak_plan_info.passed_over tells what that cost.
 * ak_device_close neither destroys the VkDevice nor waits for it to be idle. */
AK_API ak_status ak_vulkan_device_import(ak_context *context, const ak_vulkan_device_params *params,
                                         ak_device **device);

/* ---- Buffers ---- */

typedef struct ak_vulkan_buffer_params {
    uint32_t struct_size;
    /* What the buffer was created with. It must include VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
     * and the memory must be bound and allocated with VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT.
     * ak_buffer_read needs TRANSFER_SRC as well, and ak_buffer_write TRANSFER_DST. */
    VkBufferUsageFlags usage;
    VkBuffer buffer;
    uint64_t offset_bytes; /* a multiple of 16; a tensor's own offset adds to it */
    uint64_t size_bytes;   /* a multiple of 4 */
} ak_vulkan_buffer_params;

/* Allocates and copies nothing on the device. The result is not mappable. */
AK_API ak_status ak_vulkan_buffer_wrap(ak_device *device, const ak_vulkan_buffer_params *params,
                                       ak_buffer **buffer);

/* The range behind any buffer of a Vulkan device. */
AK_API ak_status ak_vulkan_buffer_get_params(const ak_buffer *buffer,
                                             ak_vulkan_buffer_params *params);

/* ---- Recording into the application's command buffers ---- */

/* Called inside a call when `*command_buffer` holds a full slice and more work follows. The
 * application ends and submits it, and stores a command buffer that is recording. `ticket` is for
 * ak_vulkan_stream_retire. The callback may call that and ak_stream_cancel on this stream, and
 * nothing else. Any status but AK_OK ends the call with that status, and leaves the stream without
 * a command buffer. */
typedef ak_status (*ak_vulkan_slice_callback)(void *user, uint64_t ticket,
                                              VkCommandBuffer *command_buffer);

typedef struct ak_vulkan_stream_params {
    uint32_t struct_size;
    /* Dispatches recorded and not retired; default: 4,096. Each holds under 1 KiB of memory. A
     * call takes a few, and more when it is sliced. One that finds no room fails with
     * AK_ERROR_OUT_OF_MEMORY, perhaps with part of its work recorded. Unless it works in place, it
     * may be repeated after a ticket is retired. */
    uint32_t max_dispatches;
    uint64_t slice_us;                 /* device time to aim at for one slice; default: 50,000 */
    ak_vulkan_slice_callback on_slice; /* default: calls are never cut, however long they run */
    void *user;
} ak_vulkan_stream_params;

/* A stream that only records: it never submits or waits, and refuses ak_stream_submit and
 * ak_stream_finish, so ask it with ak_stream_check_ranges. Destroy it when none of its command
 * buffers is pending. `params` may be NULL.
 */
AK_API ak_status ak_vulkan_stream_create(ak_device *device, const ak_vulkan_stream_params *params,
                                         ak_stream **stream);

/* Calls now go into `command_buffer`, which is recording, outside a render pass, for the imported
 * queue family. The application may record its own commands between calls.
 *
 * Each call starts with a barrier from compute writes to compute reads and writes. Every other
 * barrier is the application's. A call replaces the bound compute pipeline, its descriptor sets
 * and the push constants. */
AK_API ak_status ak_vulkan_stream_begin(ak_stream *stream, VkCommandBuffer command_buffer);

/* The next call that has work records no barrier at its start, because the application has ordered
 * it after whatever last used its tensors and its workspace. This lapses with the command buffer.
 */
AK_API ak_status ak_vulkan_stream_skip_barrier(ak_stream *stream);

/* Lets go of the command buffer without ending it. Until its ticket is retired it may be submitted
 * any number of times. After ak_stream_cancel this returns AK_ERROR_CANCELLED once, still with a
 * ticket, and the stream takes calls again. */
AK_API ak_status ak_vulkan_stream_end(ak_stream *stream, uint64_t *ticket);

/* Says that the command buffers of this ticket and of all earlier ones have run to their end and
 * will not be submitted again, so that their arguments may be overwritten. */
AK_API ak_status ak_vulkan_stream_retire(ak_stream *stream, uint64_t ticket);

/* Forgets everything recorded, and any cancellation. For command buffers that are thrown away
 * without running; none may be pending. */
AK_API ak_status ak_vulkan_stream_reset(ak_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
