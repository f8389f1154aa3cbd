/* Describes an application's device, and tells it what to enable. */
#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

struct ak_vulkan_features {
    ak_vulkan_feature_structs structs;
    const char *extension_names[];
};

/* Gives an adapter whose capabilities are all that the driver offers. */
static ak_status examine(const ak_vulkan_device_params *params, ak_vulkan_instance_functions *vk,
                         ak_vulkan_adapter *adapter)
{
    *vk = (ak_vulkan_instance_functions){.GetInstanceProcAddr = params->get_instance_proc_addr};
    if (!vk->GetInstanceProcAddr) {
        const PFN_vkGetInstanceProcAddr loader = ak_vulkan_find_library(false);
        AK_TRY(ak_vulkan_load(vk, loader ? loader : ak_vulkan_find_library(true)));
    }
    ak_vulkan_load_instance(vk, params->instance);
    if (!vk->GetPhysicalDeviceProperties || !vk->GetPhysicalDeviceFeatures2)
        return ak_fail(AK_ERROR_INVALID, "params.instance lacks the functions of Vulkan 1.2");
    *adapter = (ak_vulkan_adapter){.handle = params->physical_device};
    vk->GetPhysicalDeviceProperties(adapter->handle, &adapter->properties);
    const uint32_t version = AK_MIN(params->api_version, adapter->properties.apiVersion);
    adapter->capabilities.version = AK_MIN(version, VK_API_VERSION_1_3);
    if (version < VK_API_VERSION_1_2)
        return AK_OK; /* describing it will say so */
    return ak_vulkan_query_capabilities(vk, adapter->handle, &adapter->capabilities);
}

static ak_status describe_usable(const ak_vulkan_instance_functions *vk, ak_vulkan_adapter *adapter)
{
    AK_TRY(ak_vulkan_describe(vk, adapter));
    if (adapter->facts.unusable_reason[0])
        return ak_fail(AK_ERROR_UNSUPPORTED, "cannot use %s: %s", adapter->facts.name,
                       adapter->facts.unusable_reason);
    return AK_OK;
}

ak_status ak_vulkan_amend_create_info(const ak_vulkan_device_params *params, bool required_only,
                                      VkDeviceCreateInfo *info, ak_vulkan_features **result)
{
    ak_vulkan_instance_functions vk;
    ak_vulkan_adapter adapter;
    AK_TRY(examine(params, &vk, &adapter));
    AK_TRY(describe_usable(&vk, &adapter));
    ak_vulkan_capabilities wanted = adapter.capabilities;
    wanted.statistics &= ak_vulkan_may_report_scratch(&adapter.facts);
    wanted.extensions[AK_VULKAN_STATISTICS] = wanted.statistics;
    if (required_only)
        wanted = (ak_vulkan_capabilities){
            .extensions[AK_VULKAN_PORTABILITY] = wanted.extensions[AK_VULKAN_PORTABILITY],
            .int64 = true,
            .storage16 = true,
            .device_address = true,
        };
    const size_t name_count = (size_t)info->enabledExtensionCount + AK_VULKAN_EXTENSION_COUNT;
    ak_vulkan_features *features =
        ak_allocate(1, sizeof *features + name_count * sizeof(const char *));
    if (!features)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_vulkan_features_add(&wanted, &features->structs, info);
    ak_vulkan_extensions_add(&wanted, features->extension_names, info);
    *result = features;
    return AK_OK;
}

/* Gives the flags that the queue was created with, without which it cannot be asked for. */
static ak_status find_queue(const ak_vulkan_device_params *params, VkDeviceQueueCreateFlags *flags)
{
    const VkDeviceCreateInfo *info = params->create_info;
    for (uint32_t i = 0; i < info->queueCreateInfoCount; i++) {
        const VkDeviceQueueCreateInfo *queues = &info->pQueueCreateInfos[i];
        *flags = queues->flags;
        if (queues->queueFamilyIndex == params->queue_family_index &&
            params->queue_index < queues->queueCount &&
            !(queues->flags & VK_DEVICE_QUEUE_CREATE_PROTECTED_BIT))
            return AK_OK;
    }
    return ak_fail(AK_ERROR_INVALID,
                   "params.queue_index is %u in family %u, but params.create_info has no such "
                   "queue that is unprotected",
                   params->queue_index, params->queue_family_index);
}

ak_status ak_vulkan_import(const ak_logger *logger, const ak_vulkan_device_params *params,
                           ak_backend_device **result)
{
    VkDeviceQueueCreateFlags queue_flags = 0;
    AK_TRY(find_queue(params, &queue_flags));
    ak_vulkan_instance_functions vk;
    ak_vulkan_adapter adapter;
    AK_TRY(examine(params, &vk, &adapter));
    adapter.is_imported = true;
    adapter.queue_family = params->queue_family_index;
    adapter.queue_flags = queue_flags;
    ak_vulkan_capabilities *capabilities = &adapter.capabilities;
    ak_vulkan_extensions_keep_enabled(params->create_info, capabilities);
    ak_vulkan_features_keep_enabled(params->create_info, capabilities);
    if (!capabilities->maintenance4) /* which SPIR-V 1.6 would need */
        capabilities->version = AK_MIN(capabilities->version, VK_API_VERSION_1_2);
    AK_TRY(describe_usable(&vk, &adapter));
    return ak_vulkan_device_create(logger, &vk, &adapter, params, result);
}
