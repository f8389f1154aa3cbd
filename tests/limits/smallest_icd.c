/* A Vulkan driver that is another one, $ATTNKIT_SMALLEST_DRIVER, reporting the least that
 * Vulkan 1.2 allows. Layers sit above it, so the validation layer holds every call to those limits.
 *
 * With $ATTNKIT_SMALLEST_KEEPS_FEATURES the numbers shrink, but the version, subgroups, matrices
 * and f16 arithmetic stay. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

#define EXPORTED __attribute__((visibility("default")))

enum {
    ALIGNMENT = 256,
    LARGEST_ALLOCATION = 1 << 30
};

static struct {
    PFN_vkGetPhysicalDeviceProperties properties;
    PFN_vkGetPhysicalDeviceProperties2 properties2;
    PFN_vkGetPhysicalDeviceFeatures2 features2;
    PFN_vkGetPhysicalDeviceQueueFamilyProperties families;
    PFN_vkGetPhysicalDeviceQueueFamilyProperties2 families2;
    PFN_vkEnumerateDeviceExtensionProperties extensions;
} real;

static bool keeps_features(void)
{
    return getenv("ATTNKIT_SMALLEST_KEEPS_FEATURES") != NULL;
}

static void shrink_limits(VkPhysicalDeviceProperties *properties)
{
    VkPhysicalDeviceLimits *limits = &properties->limits;
    if (!keeps_features()) {
        properties->apiVersion = VK_API_VERSION_1_2;
    }
    limits->maxComputeWorkGroupInvocations = 128;
    for (int axis = 0; axis < 3; axis++) {
        limits->maxComputeWorkGroupSize[axis] = axis < 2 ? 128 : 64;
        limits->maxComputeWorkGroupCount[axis] = 65535;
    }
    limits->maxComputeSharedMemorySize = 16 << 10;
    limits->maxPushConstantsSize = 128;
    limits->maxUniformBufferRange = 16 << 10;
    limits->maxStorageBufferRange = 128 << 20;
    limits->maxMemoryAllocationCount = 4096;
    limits->maxBoundDescriptorSets = 4;
    limits->maxPerStageDescriptorUniformBuffers = 12;
    limits->maxPerStageDescriptorStorageBuffers = 4;
    limits->maxDescriptorSetUniformBuffersDynamic = 8;
    limits->maxDescriptorSetStorageBuffersDynamic = 4;
    limits->minUniformBufferOffsetAlignment = ALIGNMENT;
    limits->minStorageBufferOffsetAlignment = ALIGNMENT;
    limits->minTexelBufferOffsetAlignment = ALIGNMENT;
    limits->nonCoherentAtomSize = ALIGNMENT;
    limits->timestampComputeAndGraphics = VK_FALSE;
    limits->timestampPeriod = 0;
}

static void shrink_extension(void *link, VkStructureType type)
{
    VkPhysicalDeviceVulkan11Properties *core11 = link;
    VkPhysicalDeviceSubgroupProperties *subgroups = link;
    VkSubgroupFeatureFlags operations = keeps_features() ? ~0U : VK_SUBGROUP_FEATURE_BASIC_BIT;
    switch (type) {
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES:
        core11->maxMemoryAllocationSize = LARGEST_ALLOCATION;
        core11->subgroupSupportedOperations &= operations;
        break;
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES:
        subgroups->supportedOperations &= operations;
        break;
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES:
        ((VkPhysicalDeviceMaintenance3Properties *)link)->maxMemoryAllocationSize =
            LARGEST_ALLOCATION;
        break;
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES:
        ((VkPhysicalDeviceMaintenance4Properties *)link)->maxBufferSize = LARGEST_ALLOCATION;
        break;
    default:
        break;
    }
}

static void drop_arithmetic(void *link, VkStructureType type)
{
    if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2) {
        VkPhysicalDeviceFeatures *core = &((VkPhysicalDeviceFeatures2 *)link)->features;
        core->shaderInt16 = core->shaderFloat64 = VK_FALSE;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES) {
        VkPhysicalDeviceVulkan12Features *core12 = link;
        core12->shaderFloat16 = core12->shaderInt8 = VK_FALSE;
        core12->vulkanMemoryModel = core12->vulkanMemoryModelDeviceScope = VK_FALSE;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES) {
        VkPhysicalDeviceShaderFloat16Int8Features *small = link;
        small->shaderFloat16 = small->shaderInt8 = VK_FALSE;
    } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES) {
        VkPhysicalDeviceVulkanMemoryModelFeatures *model = link;
        model->vulkanMemoryModel = model->vulkanMemoryModelDeviceScope = VK_FALSE;
    }
}

static void visit_chain(void *link, void (*visit)(void *link, VkStructureType type))
{
    for (VkBaseOutStructure header; link; link = header.pNext) {
        memcpy(&header, link, sizeof header);
        visit(link, header.sType);
    }
}

static void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties)
{
    real.properties(device, properties);
    shrink_limits(properties);
}

static void get_properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties)
{
    real.properties2(device, properties);
    shrink_limits(&properties->properties);
    visit_chain(properties, shrink_extension);
}

static void get_features2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *features)
{
    real.features2(device, features);
    if (!keeps_features()) {
        visit_chain(features, drop_arithmetic);
    }
}

static void get_families(VkPhysicalDevice device, uint32_t *count,
                         VkQueueFamilyProperties *families)
{
    real.families(device, count, families);
    for (uint32_t index = 0; families && index < *count; index++) {
        families[index].timestampValidBits = 0;
    }
}

static void get_families2(VkPhysicalDevice device, uint32_t *count,
                          VkQueueFamilyProperties2 *families)
{
    real.families2(device, count, families);
    for (uint32_t index = 0; families && index < *count; index++) {
        families[index].queueFamilyProperties.timestampValidBits = 0;
    }
}

static VkResult list_extensions(VkPhysicalDevice device, const char *layer, uint32_t *count,
                                VkExtensionProperties *extensions)
{
    if (keeps_features()) {
        return real.extensions(device, layer, count, extensions);
    }
    *count = 0;
    return VK_SUCCESS;
}

static PFN_vkVoidFunction intercept(const char *name, PFN_vkVoidFunction found)
{
    static const struct {
        const char *name;
        void *real;
        PFN_vkVoidFunction own;
    } hooks[] = {
        {"vkGetPhysicalDeviceProperties", &real.properties, (PFN_vkVoidFunction)get_properties},
        {"vkGetPhysicalDeviceProperties2", &real.properties2, (PFN_vkVoidFunction)get_properties2},
        {"vkGetPhysicalDeviceFeatures2", &real.features2, (PFN_vkVoidFunction)get_features2},
        {"vkGetPhysicalDeviceQueueFamilyProperties", &real.families,
         (PFN_vkVoidFunction)get_families},
        {"vkGetPhysicalDeviceQueueFamilyProperties2", &real.families2,
         (PFN_vkVoidFunction)get_families2},
        {"vkEnumerateDeviceExtensionProperties", &real.extensions,
         (PFN_vkVoidFunction)list_extensions},
    };
    for (size_t index = 0; found && index < sizeof hooks / sizeof *hooks; index++) {
        size_t length = strlen(hooks[index].name);
        if (strncmp(name, hooks[index].name, length) == 0 &&
            (!name[length] || strcmp(name + length, "KHR") == 0)) {
            memcpy(hooks[index].real, &found, sizeof found);
            return hooks[index].own;
        }
    }
    return found;
}

/* Stores one of the real driver's functions in the pointer at `function`. */
static bool find_real(const char *symbol, void *function)
{
    const char *path = getenv("ATTNKIT_SMALLEST_DRIVER");
    void *driver = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    void *found = driver ? dlsym(driver, symbol) : NULL;
    memcpy(function, &found, sizeof found);
    return found != NULL;
}

static PFN_vkVoidFunction look_up(const char *symbol, VkInstance instance, const char *name)
{
    PFN_vkGetInstanceProcAddr find = NULL;
    return find_real(symbol, &find) ? intercept(name, find(instance, name)) : NULL;
}

EXPORTED VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version)
{
    VkResult (*negotiate)(uint32_t *) = NULL;
    return find_real(__func__, &negotiate) ? negotiate(version) : VK_ERROR_INCOMPATIBLE_DRIVER;
}

EXPORTED PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name)
{
    /* From version 7 of its interface, the loader may ask for the driver's entry points here. */
    return strncmp(name, "vk_icd", strlen("vk_icd")) == 0 ? NULL
                                                          : look_up(__func__, instance, name);
}

EXPORTED PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name)
{
    return look_up(__func__, instance, name);
}
