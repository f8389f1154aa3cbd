/* Memory that is cached but not coherent, as on Meteor Lake under i915. This machine's driver does
 * the work, behind a host cache that only flushing and invalidating bring up to date. */
#include <stdlib.h>

#include "backend/vulkan/objects.h"
#include "support/expect.h"

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    CACHED_TYPE = 2,
    BYTES = 4096,
    MOST_ALLOCATIONS = 8
};

typedef struct allocation {
    VkDeviceMemory memory;
    size_t size_bytes;
    void *real, *cache; /* the second is NULL for coherent memory */
} allocation;

static ak_vulkan_device_functions real;
static allocation allocations[MOST_ALLOCATIONS];
static size_t allocation_count;

static allocation *find(VkDeviceMemory memory)
{
    allocation *found = &allocations[allocation_count - 1];
    while (found->memory != memory)
        found--;
    return found;
}

static void VKAPI_CALL get_needs(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs)
{
    real.GetBufferMemoryRequirements(device, buffer, needs);
    needs->memoryTypeBits = UINT32_MAX;
}

static VkResult VKAPI_CALL allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                                    const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory)
{
    VkMemoryAllocateInfo own = *info;
    own.memoryTypeIndex = 0;
    const VkResult result = real.AllocateMemory(device, &own, callbacks, memory);
    assert_true(allocation_count < MOST_ALLOCATIONS);
    allocations[allocation_count++] = (allocation){
        *memory, info->allocationSize,
        .cache = info->memoryTypeIndex == CACHED_TYPE ? calloc(1, info->allocationSize) : NULL};
    return result;
}

static VkResult VKAPI_CALL map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                               VkDeviceSize size, VkMemoryMapFlags flags, void **data)
{
    allocation *own = find(memory);
    const VkResult result = real.MapMemory(device, memory, offset, size, flags, &own->real);
    *data = own->cache ? own->cache : own->real;
    return result;
}

static VkResult VKAPI_CALL flush(VkDevice device, uint32_t count, const VkMappedMemoryRange *range)
{
    (void)device, (void)count;
    const allocation *own = find(range->memory);
    memcpy(own->real, own->cache, own->size_bytes);
    return VK_SUCCESS;
}

static VkResult VKAPI_CALL invalidate(VkDevice device, uint32_t count,
                                      const VkMappedMemoryRange *range)
{
    (void)device, (void)count;
    const allocation *own = find(range->memory);
    memcpy(own->cache, own->real, own->size_bytes);
    return VK_SUCCESS;
}

static void disguise(ak_backend_device *device)
{
    VkPhysicalDeviceMemoryProperties *memory = &device->adapter.memory;
    memory->memoryTypeCount = 3;
    memory->memoryTypes[0] = (VkMemoryType){.propertyFlags = LOCAL};
    memory->memoryTypes[1] =
        (VkMemoryType){.propertyFlags = LOCAL | VISIBLE | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT};
    memory->memoryTypes[CACHED_TYPE] =
        (VkMemoryType){.propertyFlags = LOCAL | VISIBLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT};
    device->adapter.facts.unified_memory = true;
    real = device->vk;
    device->vk.GetBufferMemoryRequirements = get_needs;
    device->vk.AllocateMemory = allocate;
    device->vk.MapMemory = map;
    device->vk.FlushMappedMemoryRanges = flush;
    device->vk.InvalidateMappedMemoryRanges = invalidate;
}

static void expect_contents(ak_backend_buffer *buffer, int value)
{
    unsigned char got[BYTES] = {0}, wanted[BYTES];
    memset(wanted, value, sizeof wanted);
    expect_ok(ak_vulkan_buffer_read(buffer, 0, got, sizeof got));
    assert_memory_equal(got, wanted, sizeof got);
}

static void fill(ak_backend_buffer *buffer, int value)
{
    unsigned char data[BYTES];
    memset(data, value, sizeof data);
    expect_ok(ak_vulkan_buffer_write(buffer, 0, data, sizeof data));
}

static void results_are_read_through_the_cache_and_are_right(void **state)
{
    (void)state;
    static const ak_logger silent = {0};
    ak_backend_instance *instance = NULL;
    ak_backend_device *device = NULL;
    ak_backend_buffer *plain = NULL, *mappable = NULL, *small = NULL;
    expect_ok(ak_vulkan_instance_create(&silent, &instance));
    uint32_t index = 0;
    while (instance->adapters[index].facts.kind != AK_DEVICE_SOFTWARE)
        assert_true(++index < instance->adapter_count);
    expect_ok(ak_vulkan_device_open(instance, index, &device));
    disguise(device);

    expect_ok(ak_vulkan_buffer_create(device, BYTES, AK_MEMORY_DEVICE, &plain));
    fill(plain, 1);
    expect_contents(plain, 1);
    assert_true(allocation_count == 2 && allocations[1].cache); /* the staging buffer */

    void *data = NULL;
    expect_ok(ak_vulkan_buffer_create(device, BYTES, AK_MEMORY_MAPPABLE, &mappable));
    fill(mappable, 2);
    expect_ok(ak_vulkan_buffer_map(mappable, &data));
    assert_ptr_equal(data, allocations[2].cache);
    assert_int_equal(((unsigned char *)data)[BYTES - 1], 2);
    memset(data, 3, BYTES);
    expect_ok(ak_vulkan_buffer_unmap(mappable));
    expect_contents(mappable, 3);

    expect_ok(ak_vulkan_buffer_create(device, 4, AK_MEMORY_HOST, &small));
    assert_true(small->memory.host && !small->memory.needs_flushes);

    ak_vulkan_buffer_destroy(plain);
    ak_vulkan_buffer_destroy(mappable);
    ak_vulkan_buffer_destroy(small);
    assert_true(ak_vulkan_device_close(device));
    ak_vulkan_instance_destroy(instance);
    for (size_t i = 0; i < allocation_count; i++)
        free(allocations[i].cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_read_through_the_cache_and_are_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
