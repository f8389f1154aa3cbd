/* Facts of Vulkan devices that are not here, from simulated answers of their drivers. */
#include "backend/vulkan/objects.h"
#include "support/expect.h"

static const uint64_t gib = UINT64_C(1) << 30;
static uint32_t min_lanes, max_lanes;
static uint64_t max_buffer_bytes;

static void fill_link(void *link, VkStructureType type)
{
    if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES) {
        VkPhysicalDeviceVulkan11Properties *core = link;
        core->subgroupSupportedStages = VK_SHADER_STAGE_ALL;
        core->subgroupSupportedOperations = UINT8_MAX;
        core->maxMemoryAllocationSize = 4 * gib;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES) {
        VkPhysicalDeviceSubgroupSizeControlProperties *sizes = link;
        sizes->minSubgroupSize = min_lanes;
        sizes->maxSubgroupSize = max_lanes;
        sizes->requiredSubgroupSizeStages = VK_SHADER_STAGE_COMPUTE_BIT;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES) {
        ((VkPhysicalDeviceMaintenance4Properties *)link)->maxBufferSize = max_buffer_bytes;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT) {
        ((VkPhysicalDevicePCIBusInfoPropertiesEXT *)link)->pciBus = 0xc5;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD) {
        ((VkPhysicalDeviceShaderCoreProperties2AMD *)link)->activeComputeUnitCount = 40;
    }
}

static void VKAPI_CALL get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *head)
{
    (void)device;
    for (VkBaseOutStructure *link = head->pNext; link; link = link->pNext)
        fill_link(link, link->sType);
}

static void VKAPI_CALL get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *memory)
{
    (void)device;
    *memory = (VkPhysicalDeviceMemoryProperties){
        .memoryHeapCount = 2,
        .memoryHeaps = {{16 * gib, 0}, {8 * gib, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

static void VKAPI_CALL get_families(VkPhysicalDevice device, uint32_t *count,
                                    VkQueueFamilyProperties *families)
{
    (void)device;
    const VkQueueFlags flags[] = {VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT,
                                  VK_QUEUE_TRANSFER_BIT, VK_QUEUE_COMPUTE_BIT};
    for (*count = 0; *count < AK_COUNT(flags); ++*count)
        families[*count] =
            (VkQueueFamilyProperties){.queueFlags = flags[*count], .timestampValidBits = 64};
}

static ak_vulkan_adapter radeon(void)
{
    return (ak_vulkan_adapter){
        .properties = {.deviceName = "AMD Radeon 8060S (RADV GFX1151)",
                       .deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU},
        .capabilities = {.version = VK_API_VERSION_1_3,
                         .extensions = {[AK_VULKAN_PCI_BUS] = true, [AK_VULKAN_AMD_UNITS] = true},
                         .int64 = true,
                         .storage16 = true,
                         .device_address = true,
                         .size_control = true,
                         .full_subgroups = true}};
}

static const ak_device_facts *describe(ak_vulkan_adapter *adapter)
{
    const ak_vulkan_instance_functions vk = {.GetPhysicalDeviceProperties2 = get_properties,
                                             .GetPhysicalDeviceMemoryProperties = get_memory,
                                             .GetPhysicalDeviceQueueFamilyProperties =
                                                 get_families};
    expect_ok(ak_vulkan_describe(&vk, adapter));
    return &adapter->facts;
}

static void an_integrated_gpu_is_described(void **state)
{
    (void)state;
    ak_vulkan_adapter adapter = radeon();
    const ak_device_facts *facts = describe(&adapter);
    assert_string_equal(facts->unusable_reason, "");
    assert_string_equal(facts->architecture, "gfx1151");
    assert_string_equal(facts->location, "0000:c5:00.0");
    assert_int_equal(facts->compute_units, 40);
    assert_int_equal(facts->memory_bytes, 24 * gib);
    assert_int_equal(facts->max_allocation_bytes, 4 * gib);
    assert_int_equal(adapter.queue_family, 2);
}

static void a_discrete_gpu_counts_only_its_own_memory(void **state)
{
    (void)state;
    ak_vulkan_adapter adapter = radeon();
    adapter.properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    assert_int_equal(describe(&adapter)->memory_bytes, 8 * gib);
    assert_false(adapter.facts.unified_memory);
}

static void the_subgroup_size_is_the_nearest_to_32_that_can_be_required(void **state)
{
    (void)state;
    const struct {
        uint32_t min, max;
        bool full_subgroups;
        uint32_t wanted;
    } cases[] = {{32, 64, true, 32},
                 {8, 32, true, 32},
                 {64, 128, true, 64},
                 {8, 16, true, 16},
                 {32, 32, false, 0}};
    for (size_t i = 0; i < AK_COUNT(cases); i++) {
        ak_vulkan_adapter adapter = radeon();
        min_lanes = cases[i].min;
        max_lanes = cases[i].max;
        adapter.capabilities.full_subgroups = cases[i].full_subgroups;
        assert_int_equal(describe(&adapter)->subgroup_size, cases[i].wanted);
    }
}

static void an_unusable_device_says_why(void **state)
{
    (void)state;
    ak_vulkan_adapter adapter = radeon();
    adapter.capabilities.int64 = adapter.capabilities.device_address = false;
    assert_string_equal(describe(&adapter)->unusable_reason,
                        "the driver lacks bufferDeviceAddress, shaderInt64");
    adapter = radeon();
    adapter.capabilities.version = VK_API_VERSION_1_1;
    assert_string_equal(describe(&adapter)->unusable_reason,
                        "the driver has Vulkan 1.1, and 1.2 is needed");
}

static void only_the_buffer_limit_and_the_heap_forbid_trying(void **state)
{
    (void)state;
    const uint64_t rows[][2] = {{2 * gib, 2 * gib}, {1024 * gib, 16 * gib}, {0, 4 * gib}};
    for (size_t row = 0; row < AK_COUNT(rows); row++) {
        ak_vulkan_adapter adapter = radeon();
        max_buffer_bytes = rows[row][0];
        assert_int_equal(describe(&adapter)->max_allocation_bytes, rows[row][1]);
        assert_int_equal(adapter.promised_allocation_bytes, 4 * gib);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_buffer_limit_and_the_heap_forbid_trying),
        cmocka_unit_test(an_integrated_gpu_is_described),
        cmocka_unit_test(a_discrete_gpu_counts_only_its_own_memory),
        cmocka_unit_test(the_subgroup_size_is_the_nearest_to_32_that_can_be_required),
        cmocka_unit_test(an_unusable_device_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
