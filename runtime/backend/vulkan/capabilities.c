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
    [AK_VULKAN_MIXED_DOT] = {"VK_VALVE_shader_mixed_float_dot_product", false},
    [AK_VULKAN_STATISTICS] = {"VK_KHR_pipeline_executable_properties", false},
    [AK_VULKAN_PORTABILITY] = {"VK_KHR_portability_subset", false},
    [AK_VULKAN_HOST_MEMORY] = {"VK_EXT_external_memory_host", false},
    [AK_VULKAN_PCI_BUS] = {"VK_EXT_pci_bus_info", true},
    [AK_VULKAN_NVIDIA_UNITS] = {"VK_NV_shader_sm_builtins", true},
    [AK_VULKAN_AMD_UNITS] = {"VK_AMD_shader_core_properties2", true},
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
    ak_vulkan_features_query(vk, physical, capabilities);
    return AK_OK;
}

static bool is_enabled(const VkDeviceCreateInfo *info, const char *name)
{
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        if (strcmp(info->ppEnabledExtensionNames[i], name) == 0)
            return true;
    return false;
}

void ak_vulkan_extensions_keep_enabled(const VkDeviceCreateInfo *info,
                                       ak_vulkan_capabilities *capabilities)
{
    for (size_t i = 0; i < AK_COUNT(extensions); i++)
        capabilities->extensions[i] &=
            extensions[i].query_only || is_enabled(info, extensions[i].name);
}

void ak_vulkan_extensions_add(const ak_vulkan_capabilities *capabilities, const char **names,
                              VkDeviceCreateInfo *info)
{
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        names[i] = info->ppEnabledExtensionNames[i];
    info->ppEnabledExtensionNames = names;
    for (size_t i = 0; i < AK_COUNT(extensions); i++)
        if (capabilities->extensions[i] && !extensions[i].query_only &&
            !is_enabled(info, extensions[i].name))
            names[info->enabledExtensionCount++] = extensions[i].name;
}

ak_status ak_vulkan_create_device(const ak_vulkan_instance_functions *vk, VkPhysicalDevice physical,
                                  const ak_vulkan_capabilities *capabilities, uint32_t queue_family,
                                  VkDevice *device)
{
    const float priority = 0.5f;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = queue_family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue};
    ak_vulkan_feature_structs structs;
    const char *names[AK_VULKAN_EXTENSION_COUNT];
    ak_vulkan_features_add(capabilities, &structs, &info);
    ak_vulkan_extensions_add(capabilities, names, &info);
    return ak_vulkan_check_as(AK_ERROR_NO_DEVICE, vk->CreateDevice(physical, &info, NULL, device),
                              "open the Vulkan device");
}
