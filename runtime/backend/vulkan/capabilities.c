#include "backend/vulkan/capabilities.h"

#include <string.h>

#include "base/memory.h"

static const struct {
    const char *name;
    bool query_only; /* its properties can be read without enabling it */
} extensions[AK_VULKAN_EXTENSION_COUNT] = {
    [AK_VULKAN_SIZE_CONTROL] = {"VK_EXT_subgroup_size_control", false},
#ifdef VK_KHR_cooperative_matrix
    [AK_VULKAN_MATRIX] = {"VK_KHR_cooperative_matrix", false},
#else
    [AK_VULKAN_MATRIX] = {"VK_KHR_cooperative_matrix", true},
#endif
#ifdef VK_KHR_shader_bfloat16
    [AK_VULKAN_BFLOAT16] = {"VK_KHR_shader_bfloat16", false},
#else
    [AK_VULKAN_BFLOAT16] = {"VK_KHR_shader_bfloat16", true},
#endif
    [AK_VULKAN_STATISTICS] = {"VK_KHR_pipeline_executable_properties", false},
    [AK_VULKAN_PORTABILITY] = {"VK_KHR_portability_subset", false},
    [AK_VULKAN_PCI_BUS] = {"VK_EXT_pci_bus_info", true},
    [AK_VULKAN_NVIDIA_UNITS] = {"VK_NV_shader_sm_builtins", true},
    [AK_VULKAN_AMD_UNITS] = {"VK_AMD_shader_core_properties2", true},
};

typedef struct feature_chain {
    VkPhysicalDeviceFeatures2 head;
    VkPhysicalDeviceVulkan11Features core11;
    VkPhysicalDeviceVulkan12Features core12;
    VkPhysicalDeviceSubgroupSizeControlFeatures size_control;
    VkPhysicalDeviceMaintenance4Features maintenance4;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
#ifdef VK_KHR_cooperative_matrix
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
#endif
#ifdef VK_KHR_shader_bfloat16
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
#endif
} feature_chain;

#define FEATURE(own, vulkan)                                                   \
    {                                                                          \
        offsetof(ak_vulkan_capabilities, own), offsetof(feature_chain, vulkan) \
    }

static const struct {
    size_t own_offset, chain_offset;
} features[] = {
    FEATURE(int64, head.features.shaderInt64),
    FEATURE(int16, head.features.shaderInt16),
    FEATURE(storage16, core11.storageBuffer16BitAccess),
    FEATURE(float16, core12.shaderFloat16),
    FEATURE(device_address, core12.bufferDeviceAddress),
    FEATURE(memory_model, core12.vulkanMemoryModel),
    FEATURE(memory_model_device_scope, core12.vulkanMemoryModelDeviceScope),
    FEATURE(subgroup_extended_types, core12.shaderSubgroupExtendedTypes),
    FEATURE(size_control, size_control.subgroupSizeControl),
    FEATURE(full_subgroups, size_control.computeFullSubgroups),
    /* In SPIR-V 1.6 glslang gives the group size as LocalSizeId, which needs this. */
    FEATURE(maintenance4, maintenance4.maintenance4),
    FEATURE(statistics, statistics.pipelineExecutableInfo),
#ifdef VK_KHR_cooperative_matrix
    FEATURE(matrix, matrix.cooperativeMatrix),
#endif
#ifdef VK_KHR_shader_bfloat16
    FEATURE(bfloat16, bfloat16.shaderBFloat16Type),
    FEATURE(bfloat16_matrix, bfloat16.shaderBFloat16CooperativeMatrix),
#endif
};

void ak_vulkan_chain(void *head, void *link, VkStructureType type, bool wanted)
{
    if (!wanted)
        return;
    /* Copied as bytes: every such struct starts like VkBaseOutStructure, but is another type. */
    const size_t next = offsetof(VkBaseOutStructure, pNext);
    memcpy(link, &type, sizeof type);
    memcpy((char *)link + next, (char *)head + next, sizeof link);
    memcpy((char *)head + next, (const void *)&link, sizeof link);
}

static void link_features(feature_chain *chain, const ak_vulkan_capabilities *capabilities)
{
    const bool *has = capabilities->extensions;
    const bool is_1_3 = ak_vulkan_is_1_3(capabilities);
    *chain = (feature_chain){.head.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    ak_vulkan_chain(chain, &chain->core11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                    true);
    ak_vulkan_chain(chain, &chain->core12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                    true);
    ak_vulkan_chain(chain, &chain->size_control,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
                    is_1_3 || has[AK_VULKAN_SIZE_CONTROL]);
    ak_vulkan_chain(chain, &chain->maintenance4,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_FEATURES, is_1_3);
    ak_vulkan_chain(chain, &chain->statistics,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
                    has[AK_VULKAN_STATISTICS]);
#ifdef VK_KHR_cooperative_matrix
    ak_vulkan_chain(chain, &chain->matrix,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
                    has[AK_VULKAN_MATRIX]);
#endif
#ifdef VK_KHR_shader_bfloat16
    ak_vulkan_chain(chain, &chain->bfloat16,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR,
                    has[AK_VULKAN_BFLOAT16]);
#endif
}

static VkBool32 *feature_in(feature_chain *chain, size_t index)
{
    return (void *)((char *)chain + features[index].chain_offset);
}

static ak_status query_extensions(const ak_vulkan_instance_functions *vk, VkPhysicalDevice physical,
                                  bool *present)
{
    const char *action = "list a Vulkan device's extensions";
    uint32_t count = 0;
    AK_TRY(ak_vulkan_check(vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL),
                           action));
    VkExtensionProperties *listed = ak_allocate(count, sizeof *listed);
    if (!listed)
        return AK_ERROR_OUT_OF_MEMORY;
    const ak_status status = ak_vulkan_check(
        vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, listed), action);
    for (uint32_t i = 0; status == AK_OK && i < count; i++)
        for (size_t known = 0; known < AK_COUNT(extensions); known++)
            present[known] |= strcmp(listed[i].extensionName, extensions[known].name) == 0;
    ak_free(listed);
    return status;
}

ak_status ak_vulkan_query_capabilities(const ak_vulkan_instance_functions *vk,
                                       VkPhysicalDevice physical,
                                       ak_vulkan_capabilities *capabilities)
{
    AK_TRY(query_extensions(vk, physical, capabilities->extensions));
    feature_chain chain;
    link_features(&chain, capabilities);
    vk->GetPhysicalDeviceFeatures2(physical, &chain.head);
    for (size_t i = 0; i < AK_COUNT(features); i++)
        *(bool *)((char *)capabilities + features[i].own_offset) = *feature_in(&chain, i);
    return AK_OK;
}

ak_status ak_vulkan_create_device(const ak_vulkan_instance_functions *vk, VkPhysicalDevice physical,
                                  const ak_vulkan_capabilities *capabilities, uint32_t queue_family,
                                  VkDevice *device)
{
    feature_chain chain;
    link_features(&chain, capabilities);
    for (size_t i = 0; i < AK_COUNT(features); i++)
        *feature_in(&chain, i) =
            *(const bool *)((const char *)capabilities + features[i].own_offset);

    const char *names[AK_VULKAN_EXTENSION_COUNT];
    uint32_t name_count = 0;
    for (size_t i = 0; i < AK_COUNT(extensions); i++)
        if (capabilities->extensions[i] && !extensions[i].query_only)
            names[name_count++] = extensions[i].name;

    const float priority = 0.5f;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = queue_family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = &chain.head,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = name_count,
                                     .ppEnabledExtensionNames = names};
    return ak_vulkan_check_as(AK_ERROR_NO_DEVICE, vk->CreateDevice(physical, &info, NULL, device),
                              "open the Vulkan device");
}
