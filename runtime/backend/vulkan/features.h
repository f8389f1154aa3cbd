/* Reads and writes capabilities in the struct chains that Vulkan takes. An application's chain may
 * hold a feature in a struct of its own, or in the one of the version that adopted it. */
#ifndef AK_BACKEND_VULKAN_FEATURES_H
#define AK_BACKEND_VULKAN_FEATURES_H

#include "backend/vulkan/capabilities.h"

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

#endif
