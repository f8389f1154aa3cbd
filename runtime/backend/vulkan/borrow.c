/* Buffers over the application's own memory, which a driver imports in whole pages. */
#include <stdatomic.h>

#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

#define HOST_ALLOCATION VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

/* Whatever a driver has against this memory, the application can still copy it. */
static ak_status check_import(VkResult result)
{
    return ak_vulkan_check(result, "import host memory") == AK_OK ? AK_OK : AK_ERROR_UNSUPPORTED;
}

/* A coherent type, since nothing flushes what the application has written. */
static ak_status find_type(const ak_backend_device *device, const void *pages, uint64_t size_bytes,
                           VkBuffer buffer, uint32_t *type)
{
    VkMemoryHostPointerPropertiesEXT offered = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    AK_TRY(check_import(device->vk.GetMemoryHostPointerPropertiesEXT(
        device->handle, HOST_ALLOCATION, pages, &offered)));
    VkMemoryRequirements needs;
    device->vk.GetBufferMemoryRequirements(device->handle, buffer, &needs);
    const VkPhysicalDeviceMemoryProperties *types = &device->adapter.memory;
    for (*type = 0; *type < types->memoryTypeCount && needs.size <= size_bytes; ++*type)
        if ((offered.memoryTypeBits & needs.memoryTypeBits) >> *type & 1 &&
            types->memoryTypes[*type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
            return AK_OK;
    return ak_fail(AK_ERROR_UNSUPPORTED, "the driver has no coherent type for host memory");
}

static ak_status import_pages(ak_backend_device *device, const void *pages, uint64_t size_bytes,
                              ak_vulkan_memory *memory)
{
    uint32_t type = 0;
    AK_TRY(find_type(device, pages, size_bytes, memory->buffer, &type));
    const VkMemoryAllocateFlagsInfo addressed = {.sType =
                                                     VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkImportMemoryHostPointerInfoEXT import = {
        .sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
        .pNext = &addressed,
        .handleType = HOST_ALLOCATION,
        .pHostPointer = (void *)pages};
    const VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                       .pNext = &import,
                                       .allocationSize = size_bytes,
                                       .memoryTypeIndex = type};
    VkDeviceMemory imported = VK_NULL_HANDLE;
    const uint32_t limit = device->adapter.properties.limits.maxMemoryAllocationCount;
    const VkResult result = atomic_fetch_add(&device->memory_count, 1) < limit
                                ? device->vk.AllocateMemory(device->handle, &info, NULL, &imported)
                                : VK_ERROR_TOO_MANY_OBJECTS;
    if (result != VK_SUCCESS) {
        atomic_fetch_sub(&device->memory_count, 1);
        return check_import(result);
    }
    memory->memory = imported;
    return check_import(device->vk.BindBufferMemory(device->handle, memory->buffer, imported, 0));
}

ak_status ak_vulkan_memory_borrow(ak_backend_device *device, const void *data, uint64_t size_bytes,
                                  ak_vulkan_memory *memory, uint64_t *offset_bytes)
{
    const uint64_t page_bytes = device->adapter.import_page_bytes;
    if (!page_bytes)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%s VK_EXT_external_memory_host",
                       ak_vulkan_lacks(&device->adapter));
    *offset_bytes = (uintptr_t)data % page_bytes;
    const VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
        .handleTypes = HOST_ALLOCATION};
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .pNext = &external,
                                     .size = ak_round_up(*offset_bytes + size_bytes, page_bytes),
                                     .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                              VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                              VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    VkBuffer buffer = VK_NULL_HANDLE;
    AK_TRY(check_import(device->vk.CreateBuffer(device->handle, &info, NULL, &buffer)));
    *memory = (ak_vulkan_memory){.buffer = buffer, .usage = info.usage};
    const ak_status status =
        import_pages(device, (const char *)data - *offset_bytes, info.size, memory);
    if (status != AK_OK)
        ak_vulkan_memory_destroy(device, memory);
    return status;
}
