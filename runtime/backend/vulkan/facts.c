#include <string.h>

#include "backend/describe.h"
#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"
#include "base/text.h"

enum {
    PREFERRED_SUBGROUP_SIZE = 32,
    MAX_QUEUE_FAMILIES = 32
};

typedef struct property_chain {
    VkPhysicalDeviceProperties2 head;
    VkPhysicalDeviceVulkan11Properties core11;
    VkPhysicalDeviceVulkan12Properties core12;
    VkPhysicalDeviceSubgroupSizeControlProperties size_control;
    VkPhysicalDeviceMaintenance4Properties maintenance4;
    VkPhysicalDeviceShaderIntegerDotProductProperties dots;
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT host_memory;
    VkPhysicalDevicePCIBusInfoPropertiesEXT pci;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCoreProperties2AMD amd;
} property_chain;

/* What the device does not have stays zero. */
static void query_properties(const ak_vulkan_instance_functions *vk,
                             const ak_vulkan_adapter *adapter, property_chain *chain)
{
    const ak_vulkan_capabilities *capabilities = &adapter->capabilities;
    const bool *has = capabilities->extensions;
    *chain = (property_chain){.head.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    ak_vulkan_chain(chain, &chain->core11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                    true);
    ak_vulkan_chain(chain, &chain->core12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
                    true);
    ak_vulkan_chain(chain, &chain->size_control,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES,
                    capabilities->size_control);
    ak_vulkan_chain(chain, &chain->maintenance4,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
                    ak_vulkan_is_1_3(capabilities));
    ak_vulkan_chain(chain, &chain->dots,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES,
                    ak_vulkan_is_1_3(capabilities));
    ak_vulkan_chain(chain, &chain->host_memory,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT,
                    has[AK_VULKAN_HOST_MEMORY]);
    ak_vulkan_chain(chain, &chain->pci,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT,
                    has[AK_VULKAN_PCI_BUS]);
    ak_vulkan_chain(chain, &chain->nvidia,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV,
                    has[AK_VULKAN_NVIDIA_UNITS]);
    ak_vulkan_chain(chain, &chain->amd,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD,
                    has[AK_VULKAN_AMD_UNITS]);
    vk->GetPhysicalDeviceProperties2(adapter->handle, &chain->head);
}

static ak_device_kind kind_of(VkPhysicalDeviceType type)
{
    switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU:
        return AK_DEVICE_DISCRETE;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU:
        return AK_DEVICE_INTEGRATED;
    case VK_PHYSICAL_DEVICE_TYPE_CPU:
        return AK_DEVICE_SOFTWARE;
    default:
        return AK_DEVICE_OTHER;
    }
}

/* What every version of Vulkan tells. */
static void describe_basics(ak_vulkan_adapter *adapter)
{
    ak_device_facts *facts = &adapter->facts;
    const VkPhysicalDeviceProperties *properties = &adapter->properties;
    const VkPhysicalDeviceLimits *limits = &properties->limits;
    facts->api = AK_API_VULKAN;
    facts->kind = kind_of(properties->deviceType);
    AK_DESCRIBE(facts->name, "%s", properties->deviceName);
    facts->vendor_id = properties->vendorID;
    facts->device_id = properties->deviceID;
    ak_describe_architecture(facts);
    facts->max_group_threads =
        AK_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    facts->max_group_count = limits->maxComputeWorkGroupCount[0];
    facts->local_memory_bytes = limits->maxComputeSharedMemorySize;
    facts->unified_memory =
        facts->kind == AK_DEVICE_INTEGRATED || facts->kind == AK_DEVICE_SOFTWARE;
}

/* Buffers go to any heap of unified memory, where the device-local one may be a small carve-out. */
static void describe_memory(ak_vulkan_adapter *adapter)
{
    ak_device_facts *facts = &adapter->facts;
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &adapter->memory.memoryHeaps[i];
        if (facts->unified_memory)
            facts->memory_bytes += heap->size;
        else if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            facts->memory_bytes = AK_MAX(facts->memory_bytes, heap->size);
        else
            continue;
        facts->max_allocation_bytes = AK_MAX(facts->max_allocation_bytes, heap->size);
    }
}

/* AMD's own driver and some versions of ANV list matrices on every GPU. Among chips that are not
 * known, the units came with RDNA3's dot product of mixed signs, and with Xe2's 16 lanes. */
static bool lacks_matrix_units(const ak_device_facts *facts, const property_chain *chain)
{
    if (facts->vendor_id == AK_VENDOR_INTEL)
        return !facts->architecture[0] && chain->size_control.minSubgroupSize < 16;
    if (facts->vendor_id != AK_VENDOR_AMD || chain->core12.driverID == VK_DRIVER_ID_MESA_RADV)
        return false;
    if (facts->architecture[0])
        return ak_text_matches(facts->architecture, "gfx10??");
    return !chain->dots.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
}

static uint32_t choose_subgroup_size(const ak_vulkan_adapter *adapter, const property_chain *chain)
{
    const VkSubgroupFeatureFlags operations =
        VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &chain->size_control;
    if (!adapter->capabilities.size_control || !adapter->capabilities.full_subgroups ||
        (chain->core11.subgroupSupportedOperations & operations) != operations ||
        !(chain->core11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT))
        return 0;
    if (!adapter->takes_subgroup_size) {
        /* Metal promises no width, so MoltenVK gives a range. Apple's own GPUs have only one. */
        const bool is_fixed = sizes->minSubgroupSize == sizes->maxSubgroupSize ||
                              strcmp(adapter->facts.architecture, "agx") == 0;
        return is_fixed ? sizes->maxSubgroupSize : 0;
    }
    /* A subgroup on Intel's GPUs has the same registers however many lanes share them, and the
     * matrix units are as wide as the narrowest. */
    if (adapter->facts.vendor_id == AK_VENDOR_INTEL && !adapter->emulates_matrices)
        return sizes->minSubgroupSize;
    const uint32_t size = AK_MIN(sizes->maxSubgroupSize, (uint32_t)PREFERRED_SUBGROUP_SIZE);
    return AK_MAX(size, sizes->minSubgroupSize);
}

static void describe_details(const ak_vulkan_instance_functions *vk, ak_vulkan_adapter *adapter)
{
    ak_device_facts *facts = &adapter->facts;
    property_chain chain;
    query_properties(vk, adapter, &chain);
    AK_DESCRIBE(facts->driver_name, "%s", chain.core12.driverName);
    AK_DESCRIBE(facts->driver_version, "%s", chain.core12.driverInfo);
    memcpy(facts->uuid, chain.core11.deviceUUID, sizeof facts->uuid);
    if (adapter->capabilities.extensions[AK_VULKAN_PCI_BUS])
        ak_describe_location(facts, chain.pci.pciDomain, chain.pci.pciBus, chain.pci.pciDevice,
                             chain.pci.pciFunction);
    facts->compute_units = AK_MAX(chain.nvidia.shaderSMCount, chain.amd.activeComputeUnitCount);
    adapter->import_page_bytes = chain.host_memory.minImportedHostPointerAlignment;
    /* A buffer must not pass maxBufferSize. An allocation may pass maxMemoryAllocationSize, at the
     * risk of failing; NVIDIA's driver takes such ones. */
    adapter->promised_allocation_bytes = chain.core11.maxMemoryAllocationSize;
    facts->max_allocation_bytes =
        AK_MIN(facts->max_allocation_bytes, chain.maintenance4.maxBufferSize
                                                ? chain.maintenance4.maxBufferSize
                                                : chain.core11.maxMemoryAllocationSize);
    adapter->rounds_to_nearest =
        chain.core12.shaderRoundingModeRTEFloat16 && chain.core12.shaderRoundingModeRTEFloat32;
    adapter->emulates_matrices = lacks_matrix_units(facts, &chain);
    adapter->usual_subgroup_size = AK_MAX(chain.core11.subgroupSize, 1);
    adapter->takes_subgroup_size =
        chain.size_control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    facts->subgroup_size = choose_subgroup_size(adapter, &chain);
    facts->multiplies_pairs = adapter->capabilities.mixed_dot && adapter->capabilities.float16 &&
                              adapter->rounds_to_nearest;
    adapter->max_group_subgroups =
        adapter->takes_subgroup_size ? chain.size_control.maxComputeWorkgroupSubgroups : UINT32_MAX;
}

/* Timestamps matter most; then a family without graphics, which holds up the desktop less. */
static bool choose_queue_family(const ak_vulkan_instance_functions *vk, ak_vulkan_adapter *adapter)
{
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    vk->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        const VkQueueFlags flags = families[i].queueFlags;
        const int score =
            1 + 2 * (families[i].timestampValidBits != 0) + !(flags & VK_QUEUE_GRAPHICS_BIT);
        if (!(flags & VK_QUEUE_COMPUTE_BIT) || score <= best ||
            (adapter->is_imported && i != adapter->queue_family))
            continue;
        best = score;
        adapter->queue_family = i;
        adapter->timestamp_bits = families[i].timestampValidBits;
    }
    adapter->facts.has_timestamps = adapter->timestamp_bits != 0;
    return best != 0;
}

static void describe_needs(ak_vulkan_adapter *adapter, bool has_queue)
{
    const ak_vulkan_capabilities *capabilities = &adapter->capabilities;
    const struct {
        bool met;
        const char *name;
    } needs[] = {
        {has_queue,
         adapter->is_imported ? "a compute queue in the given family" : "a compute queue"},
        {capabilities->device_address, "bufferDeviceAddress"},
        {capabilities->int64, "shaderInt64"},
        {capabilities->storage16, "storageBuffer16BitAccess"},
    };
    char *reason = adapter->facts.unusable_reason;
    for (size_t i = 0; i < AK_COUNT(needs); i++)
        if (!needs[i].met)
            ak_append(reason, sizeof adapter->facts.unusable_reason, "%s %s",
                      *reason ? "," : ak_vulkan_lacks(adapter), needs[i].name);
}

ak_status ak_vulkan_describe(const ak_vulkan_instance_functions *vk, ak_vulkan_adapter *adapter)
{
    vk->GetPhysicalDeviceMemoryProperties(adapter->handle, &adapter->memory);
    describe_basics(adapter);
    describe_memory(adapter);
    const uint32_t version = adapter->capabilities.version;
    if (version < VK_API_VERSION_1_2) {
        AK_DESCRIBE(adapter->facts.unusable_reason,
                    "the driver has Vulkan %u.%u, and 1.2 is needed", VK_API_VERSION_MAJOR(version),
                    VK_API_VERSION_MINOR(version));
        AK_DESCRIBE(adapter->facts.no_matrix_reason, "the driver is older than Vulkan 1.2");
        return AK_OK;
    }
    describe_details(vk, adapter);
    describe_needs(adapter, choose_queue_family(vk, adapter));
    return ak_vulkan_describe_matrices(vk, adapter);
}
