/* Vulkan's functions, as tables filled through a vkGetInstanceProcAddr. */
#ifndef AK_BACKEND_VULKAN_LOADER_H
#define AK_BACKEND_VULKAN_LOADER_H

#ifndef VK_NO_PROTOTYPES
#define VK_NO_PROTOTYPES
#endif
#include <vulkan/vulkan_core.h>

#include <stdbool.h>

#include "base/status.h"

#define AK_VULKAN_GLOBAL_FUNCTIONS(X)       \
    X(CreateInstance)                       \
    X(EnumerateInstanceExtensionProperties) \
    X(EnumerateInstanceVersion)

#ifdef VK_KHR_cooperative_matrix
#define AK_VULKAN_MATRIX_FUNCTIONS(X) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
#else
#define AK_VULKAN_MATRIX_FUNCTIONS(X)
#endif

#define AK_VULKAN_INSTANCE_FUNCTIONS(X)       \
    X(CreateDevice)                           \
    X(DestroyInstance)                        \
    X(EnumerateDeviceExtensionProperties)     \
    X(EnumeratePhysicalDevices)               \
    X(GetDeviceProcAddr)                      \
    X(GetPhysicalDeviceFeatures2)             \
    X(GetPhysicalDeviceMemoryProperties)      \
    X(GetPhysicalDeviceProperties)            \
    X(GetPhysicalDeviceProperties2)           \
    X(GetPhysicalDeviceQueueFamilyProperties) \
    AK_VULKAN_MATRIX_FUNCTIONS(X)

#define AK_VULKAN_DEVICE_FUNCTIONS(X)     \
    X(AllocateCommandBuffers)             \
    X(AllocateDescriptorSets)             \
    X(AllocateMemory)                     \
    X(BeginCommandBuffer)                 \
    X(BindBufferMemory)                   \
    X(CmdBindDescriptorSets)              \
    X(CmdBindPipeline)                    \
    X(CmdCopyBuffer)                      \
    X(CmdDispatch)                        \
    X(CmdPipelineBarrier)                 \
    X(CmdPushConstants)                   \
    X(CmdResetQueryPool)                  \
    X(CmdWriteTimestamp)                  \
    X(CreateBuffer)                       \
    X(CreateCommandPool)                  \
    X(CreateComputePipelines)             \
    X(CreateDescriptorPool)               \
    X(CreateDescriptorSetLayout)          \
    X(CreateFence)                        \
    X(CreatePipelineCache)                \
    X(CreatePipelineLayout)               \
    X(CreateQueryPool)                    \
    X(CreateShaderModule)                 \
    X(DestroyBuffer)                      \
    X(DestroyCommandPool)                 \
    X(DestroyDescriptorPool)              \
    X(DestroyDescriptorSetLayout)         \
    X(DestroyDevice)                      \
    X(DestroyFence)                       \
    X(DestroyPipeline)                    \
    X(DestroyPipelineCache)               \
    X(DestroyPipelineLayout)              \
    X(DestroyQueryPool)                   \
    X(DestroyShaderModule)                \
    X(EndCommandBuffer)                   \
    X(FlushMappedMemoryRanges)            \
    X(FreeMemory)                         \
    X(GetBufferDeviceAddress)             \
    X(GetBufferMemoryRequirements)        \
    X(GetDeviceQueue2)                    \
    X(GetMemoryHostPointerPropertiesEXT)  \
    X(GetPipelineCacheData)               \
    X(GetPipelineExecutableStatisticsKHR) \
    X(GetQueryPoolResults)                \
    X(InvalidateMappedMemoryRanges)       \
    X(MapMemory)                          \
    X(QueueSubmit)                        \
    X(ResetCommandPool)                   \
    X(ResetFences)                        \
    X(UpdateDescriptorSets)               \
    X(WaitForFences)

#define AK_VULKAN_DECLARE(name) PFN_vk##name name;

/* A function of an extension or a version that is absent is NULL. */
typedef struct ak_vulkan_instance_functions {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    AK_VULKAN_GLOBAL_FUNCTIONS(AK_VULKAN_DECLARE)
    AK_VULKAN_INSTANCE_FUNCTIONS(AK_VULKAN_DECLARE)
} ak_vulkan_instance_functions;

typedef struct ak_vulkan_device_functions {
    AK_VULKAN_DEVICE_FUNCTIONS(AK_VULKAN_DECLARE)
} ak_vulkan_device_functions;

/* The system's loader, or a driver that can serve without one. NULL when there is none. */
PFN_vkGetInstanceProcAddr ak_vulkan_find_library(bool is_driver);

/* Fills in the functions that need no instance. Without `find`, it says what to install. */
ak_status ak_vulkan_load(ak_vulkan_instance_functions *vk, PFN_vkGetInstanceProcAddr find);
void ak_vulkan_load_instance(ak_vulkan_instance_functions *vk, VkInstance instance);
void ak_vulkan_load_device(ak_vulkan_device_functions *vk, PFN_vkGetDeviceProcAddr find,
                           VkDevice device);

/* AK_OK, or a status and the message "cannot `action`: ...". Running out of memory and losing the
 * device have statuses of their own; any other failure gives `otherwise`. */
ak_status ak_vulkan_check_as(ak_status otherwise, VkResult result, const char *action);

static inline ak_status ak_vulkan_check(VkResult result, const char *action)
{
    return ak_vulkan_check_as(AK_ERROR_DEVICE_LOST, result, action);
}

/* For a call that makes the object at `handle`. A failure leaves that undefined, and this makes it
 * null, which is safe to destroy. */
ak_status ak_vulkan_check_made(VkResult result, void *handle, const char *action);

#endif
