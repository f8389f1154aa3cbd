/* The extensions and features that the library uses, and which of them a device has. */
#ifndef AK_BACKEND_VULKAN_CAPABILITIES_H
#define AK_BACKEND_VULKAN_CAPABILITIES_H

#include <stdbool.h>

#include "backend/vulkan/loader.h"

typedef enum ak_vulkan_extension {
    AK_VULKAN_SIZE_CONTROL,
    AK_VULKAN_MATRIX,
    AK_VULKAN_BFLOAT16,
    AK_VULKAN_MIXED_DOT,
    AK_VULKAN_STATISTICS,
    AK_VULKAN_PORTABILITY,
    AK_VULKAN_HOST_MEMORY,
    AK_VULKAN_PCI_BUS,
    AK_VULKAN_NVIDIA_UNITS,
    AK_VULKAN_AMD_UNITS,
    AK_VULKAN_EXTENSION_COUNT
} ak_vulkan_extension;

/* Facts are derived from this and never from the driver's own feature lists, so they promise only
 * what is enabled. */
typedef struct ak_vulkan_capabilities {
    uint32_t version; /* the lower of the instance's and the device's */
    bool extensions[AK_VULKAN_EXTENSION_COUNT];
    bool int64, int16, float16, storage16, device_address;
    bool memory_model, memory_model_device_scope, subgroup_extended_types;
    bool size_control, full_subgroups, maintenance4;
    bool matrix, bfloat16, bfloat16_matrix, mixed_dot, statistics;
} ak_vulkan_capabilities;

/* `capabilities->version` must be set, and at least 1.2. */
ak_status ak_vulkan_query_capabilities(const ak_vulkan_instance_functions *vk,
                                       VkPhysicalDevice physical,
                                       ak_vulkan_capabilities *capabilities);

/* Clears the extensions that need enabling and that `info` does not enable. */
void ak_vulkan_extensions_keep_enabled(const VkDeviceCreateInfo *info,
                                       ak_vulkan_capabilities *capabilities);

/* Enables the extensions of `capabilities` in `info`. `names` becomes its list, and needs room for
 * AK_VULKAN_EXTENSION_COUNT more than it has. */
void ak_vulkan_extensions_add(const ak_vulkan_capabilities *capabilities, const char **names,
                              VkDeviceCreateInfo *info);

/* Creates a device with all of `capabilities` enabled, and one queue. */
ak_status ak_vulkan_create_device(const ak_vulkan_instance_functions *vk, VkPhysicalDevice physical,
                                  const ak_vulkan_capabilities *capabilities, uint32_t queue_family,
                                  VkDevice *device);

/* VK_VALVE_shader_mixed_float_dot_product's features, which few headers have yet. */
typedef struct ak_vulkan_mixed_dot_features {
    VkStructureType sType;
    void *pNext;
    VkBool32 f16_into_f32, f16_into_f16, bf16, f8_into_f32;
} ak_vulkan_mixed_dot_features;

/* A struct for every feature that the library uses. */
typedef struct ak_vulkan_feature_structs {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDevice16BitStorageFeatures storage16;
    VkPhysicalDeviceShaderFloat16Int8Features float16;
    VkPhysicalDeviceBufferDeviceAddressFeatures address;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDeviceShaderSubgroupExtendedTypesFeatures extended_types;
    VkPhysicalDeviceSubgroupSizeControlFeatures size_control;
    VkPhysicalDeviceMaintenance4Features maintenance4;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
    ak_vulkan_mixed_dot_features mixed_dot;
#ifdef VK_KHR_cooperative_matrix
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
#endif
#ifdef VK_KHR_shader_bfloat16
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
#endif
} ak_vulkan_feature_structs;

/* Sets the features of `capabilities`, whose version and extensions are known, to the driver's. */
void ak_vulkan_features_query(const ak_vulkan_instance_functions *vk, VkPhysicalDevice physical,
                              ak_vulkan_capabilities *capabilities);

/* Clears the features of `capabilities` that `info` does not enable. */
void ak_vulkan_features_keep_enabled(const VkDeviceCreateInfo *info,
                                     ak_vulkan_capabilities *capabilities);

/* Enables the features of `capabilities` in `info`, linking in the structs that it lacks. */
void ak_vulkan_features_add(const ak_vulkan_capabilities *capabilities,
                            ak_vulkan_feature_structs *spare, VkDeviceCreateInfo *info);

static inline bool ak_vulkan_is_1_3(const ak_vulkan_capabilities *capabilities)
{
    return capabilities->version >= VK_API_VERSION_1_3;
}

/* Puts a struct of type `type` into the pNext chain that starts at `head`, if it is `wanted`. */
void ak_vulkan_chain(void *head, void *link, VkStructureType type, bool wanted);

#endif
