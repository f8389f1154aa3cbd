/* Facts of Vulkan devices that are not here, from simulated answers of their drivers. */
#include <stdio.h>

#include "backend/vulkan/objects.h"
#include "profile/profile.h"
#include "support/expect.h"

static const uint64_t gib = UINT64_C(1) << 30;
static uint32_t min_lanes, max_lanes;
static uint64_t max_buffer_bytes;
static const char *driver_name = "radv";
static bool takes_size = true, has_mixed_signs;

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
        sizes->requiredSubgroupSizeStages = takes_size ? VK_SHADER_STAGE_COMPUTE_BIT : 0;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES) {
        VkPhysicalDeviceVulkan12Properties *core = link;
        snprintf(core->driverName, sizeof core->driverName, "%s", driver_name);
        core->driverID = strcmp(driver_name, "radv") == 0 ? VK_DRIVER_ID_MESA_RADV : 0;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES) {
        ((VkPhysicalDeviceShaderIntegerDotProductProperties *)link)
            ->integerDotProduct4x8BitPackedMixedSignednessAccelerated = has_mixed_signs;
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

#define ANV "Intel open-source Mesa driver"
#define WINDOWS "AMD proprietary driver"

typedef struct recorded_gpu {
    const char *name, *driver;
    uint32_t vendor_id, device_id, min_lanes, max_lanes;
    bool takes_size, has_mixed_signs;
    /* What must come of those. */
    const char *architecture, *profile;
    uint32_t subgroup_size;
    bool emulates_matrices;
} recorded_gpu;

/* clang-format off */
static const recorded_gpu recorded_gpus[] = {
    {"Radeon 8060S Graphics (RADV STRIX_HALO)", "radv", 0x1002, 0x1586, 32, 64, true, true, "gfx1151", "gfx1151", 32, false},
    {"AMD Radeon Graphics (RADV STRIX_HALO)", "radv", 0x1002, 0xffff, 32, 64, true, true, "gfx1151", "gfx1151", 32, false},
    {"AMD Radeon 890M Graphics (RADV STRIX1)", "radv", 0x1002, 0x150e, 32, 64, true, true, "gfx1150", "amd-rdna3", 32, false},
    {"AMD Radeon 860M Graphics (RADV KRACKAN1)", "radv", 0x1002, 0x1114, 32, 64, true, true, "gfx1152", "amd-rdna3", 32, false},
    {"AMD Radeon Graphics (RADV GFX1153)", "radv", 0x1002, 0xffff, 32, 64, true, true, "gfx1153", "amd-rdna3", 32, false},
    {"AMD Radeon RX Vega (RADV VEGA10)", "radv", 0x1002, 0x687f, 64, 64, false, false, "", "amd", 64, false},
    {"AMD Radeon(TM) 8060S Graphics", WINDOWS, 0x1002, 0x1586, 32, 64, true, true, "gfx1151", "amd-windows", 32, false},
    {"AMD Radeon RX 9070 XT", WINDOWS, 0x1002, 0x7550, 32, 64, true, true, "gfx1201", "amd-windows", 32, false},
    {"AMD Radeon RX 6700 XT", WINDOWS, 0x1002, 0x73df, 32, 64, true, false, "gfx1031", "amd-windows", 32, true},
    {"Radeon RX 580 Series", WINDOWS, 0x1002, 0x67df, 64, 64, false, false, "", "amd-windows", 64, true},
    {"AMD Radeon(TM) Graphics", WINDOWS, 0x1002, 0xffff, 32, 64, true, true, "", "amd-windows", 32, false},
    {"Intel(R) Iris(R) Xe Graphics (TGL GT2)", ANV, 0x8086, 0x9a49, 8, 32, true, false, "", "intel", 32, true},
    {"Intel(R) Arc(tm) Graphics (MTL)", ANV, 0x8086, 0x7d55, 8, 32, true, false, "", "intel", 32, true},
    {"Intel(R) Arc(tm) A770 Graphics (DG2)", ANV, 0x8086, 0x56a0, 8, 32, true, false, "xe-hpg", "intel-arc", 8, false},
    {"Intel(R) Graphics (LNL)", ANV, 0x8086, 0x64a0, 16, 32, true, false, "xe2", "intel-xe2", 16, false},
    {"Intel(R) Graphics", ANV, 0x8086, 0xffff, 16, 32, true, false, "", "intel", 16, false},
    {"Apple M1 (G13G B1)", "Honeykrisp", 0x10005, 0, 32, 32, false, false, "agx", "apple", 32, false},
    {"Apple M3 Pro", "KosmicKrisp", 0x10005, 0, 32, 32, false, false, "agx", "apple", 32, false},
    {"Apple M2", "MoltenVK", 0x106b, 0xe030008, 4, 32, false, false, "agx", "apple", 32, false},
    {"AMD Radeon Pro 5500M", "MoltenVK", 0x1002, 0x7340, 32, 64, false, false, "gfx1012", "amd", 0, true},
};
/* clang-format on */

static void recorded_gpus_are_recognised(void **state)
{
    (void)state;
    ak_profile_set *set = NULL;
    expect_ok(ak_profile_set_create(&set));
    for (const recorded_gpu *gpu = recorded_gpus; gpu < recorded_gpus + AK_COUNT(recorded_gpus);
         gpu++) {
        ak_vulkan_adapter adapter = radeon();
        snprintf(adapter.properties.deviceName, sizeof adapter.properties.deviceName, "%s",
                 gpu->name);
        adapter.properties.vendorID = gpu->vendor_id;
        adapter.properties.deviceID = gpu->device_id;
        driver_name = gpu->driver;
        min_lanes = gpu->min_lanes;
        max_lanes = gpu->max_lanes;
        takes_size = gpu->takes_size;
        has_mixed_signs = gpu->has_mixed_signs;
        const ak_device_facts *facts = describe(&adapter);
        ak_profile profile;
        ak_preference preference;
        expect_ok(ak_profile_resolve(set, facts, &profile, &preference));
        assert_string_equal(facts->architecture, gpu->architecture);
        assert_string_equal(profile.name, gpu->profile);
        assert_int_equal(facts->subgroup_size, gpu->subgroup_size);
        assert_int_equal(adapter.emulates_matrices, gpu->emulates_matrices);
        if (gpu->device_id == 0x1586)
            assert_int_equal(profile.matrix_gflops, 8000);
#ifdef VK_KHR_cooperative_matrix
        if (gpu->emulates_matrices)
            assert_string_equal(facts->no_matrix_reason, "the GPU has no matrix units");
#endif
        ak_profile_release(&profile);
    }
    ak_profile_set_destroy(set);
}

static void each_drivers_spills_come_out_in_bytes_of_a_thread(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint64_t value;
        uint32_t bytes;
    } rows[] = {{"Scratch size", 16384, 512},         {"Scratch Memory Size", 32768, 1024},
                {"Spill Count", 945, 3780},           {"Spills", 110, 440},
                {"scratchMemUsageInBytes", 300, 300}, {"Local Memory Size", 1 << 20, 0}};
    for (size_t i = 0; i < AK_COUNT(rows); i++) {
        VkPipelineExecutableStatisticKHR told[2] = {{.name = "Scratch size"}};
        snprintf(told[1].name, sizeof told[1].name, "%s", rows[i].name);
        told[1].format = VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR;
        told[1].value.u64 = rows[i].value;
        assert_int_equal(ak_vulkan_find_scratch(told, 2, 32), rows[i].bytes);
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
        cmocka_unit_test(each_drivers_spills_come_out_in_bytes_of_a_thread),
        cmocka_unit_test(recorded_gpus_are_recognised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
