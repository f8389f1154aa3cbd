/* Chooses, allocates and maps the memory of a VkBuffer. */
#include <inttypes.h>
#include <stdatomic.h>

#include "backend/vulkan/objects.h"

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    HOST = VISIBLE | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
    COPIES = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
    TENSORS =
        COPIES | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
    MAX_CHOICES = 4
};

typedef struct memory_policy {
    VkBufferUsageFlags usage;
    VkMemoryPropertyFlags choices[MAX_CHOICES]; /* best first; 0 ends the list */
} memory_policy;

/* Meteor Lake and Arrow Lake under i915 have no memory that is both cached and coherent. */
static const memory_policy policies[] = {
    [AK_VULKAN_MEMORY_DISCRETE] = {TENSORS, {LOCAL}},
    [AK_VULKAN_MEMORY_UNIFIED] = {TENSORS, {LOCAL | HOST, LOCAL, HOST}},
    [AK_VULKAN_MEMORY_MAPPABLE] = {TENSORS,
                                   {LOCAL | HOST | CACHED, HOST | CACHED, VISIBLE | CACHED, HOST}},
    [AK_VULKAN_MEMORY_COHERENT] = {TENSORS, {LOCAL | HOST | CACHED, HOST | CACHED, HOST}},
    [AK_VULKAN_MEMORY_STAGING] = {COPIES, {HOST | CACHED, VISIBLE | CACHED, HOST}},
    [AK_VULKAN_MEMORY_ARGUMENTS] = {VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT, {LOCAL | HOST, HOST}},
};

static bool type_suits(const VkPhysicalDeviceMemoryProperties *memory, uint32_t index,
                       const VkMemoryRequirements *needs, VkMemoryPropertyFlags wanted)
{
    const VkMemoryType *type = &memory->memoryTypes[index];
    /* Any further property, such as protected, needs a feature that is not enabled. */
    const VkMemoryPropertyFlags ordinary = LOCAL | HOST | CACHED;
    return (needs->memoryTypeBits >> index & 1) && (type->propertyFlags & wanted) == wanted &&
           !(type->propertyFlags & ~ordinary) &&
           needs->size <= memory->memoryHeaps[type->heapIndex].size;
}

static VkResult allocate_from(ak_backend_device *device, const memory_policy *policy, uint32_t type,
                              VkDeviceSize size_bytes, VkDeviceMemory *memory)
{
    const VkMemoryAllocateFlagsInfo addressed = {.sType =
                                                     VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .pNext = policy->usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT ? &addressed : NULL,
        .allocationSize = size_bytes,
        .memoryTypeIndex = type};
    return device->vk.AllocateMemory(device->handle, &info, NULL, memory);
}

static ak_status bind_and_map(ak_backend_device *device, ak_vulkan_memory *memory, bool map)
{
    AK_TRY(ak_vulkan_check(
        device->vk.BindBufferMemory(device->handle, memory->buffer, memory->memory, 0),
        "bind a buffer's memory"));
    void *host = NULL;
    if (map)
        AK_TRY(ak_vulkan_check(
            device->vk.MapMemory(device->handle, memory->memory, 0, VK_WHOLE_SIZE, 0, &host),
            "map device memory"));
    memory->host = host;
    return AK_OK;
}

/* Drivers list their better types first. A full heap passes the turn to the next type. */
static ak_status allocate(ak_backend_device *device, const memory_policy *policy,
                          ak_vulkan_memory *memory)
{
    const VkPhysicalDeviceMemoryProperties *types = &device->adapter.memory;
    VkMemoryRequirements needs;
    device->vk.GetBufferMemoryRequirements(device->handle, memory->buffer, &needs);
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (size_t choice = 0; choice < MAX_CHOICES && policy->choices[choice]; choice++) {
        const VkMemoryPropertyFlags wanted = policy->choices[choice];
        for (uint32_t type = 0; type < types->memoryTypeCount; type++) {
            if (!type_suits(types, type, &needs, wanted))
                continue;
            VkDeviceMemory allocated = VK_NULL_HANDLE;
            result = allocate_from(device, policy, type, needs.size, &allocated);
            if (result != VK_SUCCESS)
                continue;
            memory->memory = allocated;
            const VkMemoryPropertyFlags given = types->memoryTypes[type].propertyFlags;
            memory->is_cached = given & CACHED;
            memory->needs_flushes = wanted & VISIBLE && (given & HOST) != HOST;
            return bind_and_map(device, memory, wanted & VISIBLE);
        }
    }
    const ak_status status =
        ak_vulkan_check_as(AK_ERROR_OUT_OF_MEMORY, result, "allocate device memory");
    if (needs.size <= device->adapter.promised_allocation_bytes)
        return status;
    return ak_fail(status, "%s; the driver promises only %" PRIu64 " bytes in one allocation",
                   ak_last_error(), device->adapter.promised_allocation_bytes);
}

/* Going past the limit is not an error that a driver must report. */
static ak_status allocate_counted(ak_backend_device *device, const memory_policy *policy,
                                  ak_vulkan_memory *memory)
{
    const uint32_t limit = device->adapter.properties.limits.maxMemoryAllocationCount;
    const ak_status status =
        atomic_fetch_add(&device->memory_count, 1) < limit
            ? allocate(device, policy, memory)
            : ak_fail(AK_ERROR_OUT_OF_MEMORY,
                      "the device allows %u allocations at once, and each buffer takes one and "
                      "each stream two; keep several tensors in one buffer",
                      limit);
    if (!memory->memory)
        atomic_fetch_sub(&device->memory_count, 1);
    return status;
}

ak_status ak_vulkan_memory_create(ak_backend_device *device, uint64_t size_bytes,
                                  ak_vulkan_memory_use use, ak_vulkan_memory *memory)
{
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .size = size_bytes,
                                     .usage = policies[use].usage};
    VkBuffer buffer = VK_NULL_HANDLE;
    *memory = (ak_vulkan_memory){0};
    AK_TRY(ak_vulkan_check(device->vk.CreateBuffer(device->handle, &info, NULL, &buffer),
                           "create a buffer"));
    memory->buffer = buffer;
    memory->usage = info.usage;
    const ak_status status = allocate_counted(device, &policies[use], memory);
    if (status != AK_OK)
        ak_vulkan_memory_destroy(device, memory);
    return status;
}

void ak_vulkan_memory_destroy(ak_backend_device *device, ak_vulkan_memory *memory)
{
    device->vk.DestroyBuffer(device->handle, memory->buffer, NULL);
    device->vk.FreeMemory(device->handle, memory->memory, NULL);
    if (memory->memory)
        atomic_fetch_sub(&device->memory_count, 1);
    *memory = (ak_vulkan_memory){0};
}

static ak_status synchronise(const ak_backend_device *device, const ak_vulkan_memory *memory,
                             PFN_vkFlushMappedMemoryRanges flush_or_invalidate)
{
    const VkMappedMemoryRange whole = {.sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE,
                                       .memory = memory->memory,
                                       .size = VK_WHOLE_SIZE};
    return memory->needs_flushes ? ak_vulkan_check(flush_or_invalidate(device->handle, 1, &whole),
                                                   "synchronise mapped memory")
                                 : AK_OK;
}

ak_status ak_vulkan_memory_invalidate(const ak_backend_device *device,
                                      const ak_vulkan_memory *memory)
{
    return synchronise(device, memory, device->vk.InvalidateMappedMemoryRanges);
}

ak_status ak_vulkan_memory_flush(const ak_backend_device *device, const ak_vulkan_memory *memory)
{
    return synchronise(device, memory, device->vk.FlushMappedMemoryRanges);
}
