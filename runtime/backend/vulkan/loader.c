#include "backend/vulkan/loader.h"

#include <string.h>

#include "base/os.h"

static const char *const loader_names[] = {
#if defined(_WIN32)
    "vulkan-1.dll",
#elif defined(__APPLE__)
    "libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
#else
    "libvulkan.so.1", "libvulkan.so",
#endif
    NULL};

/* Homebrew's MoltenVK lies where neither dlopen nor the loader looks. */
static const char *const driver_names[] = {
#if defined(__APPLE__)
    "libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib",
#endif
    NULL};

PFN_vkGetInstanceProcAddr ak_vulkan_find_library(bool is_driver)
{
    const char *const *names = is_driver ? driver_names : loader_names;
    void *library = *names ? ak_library_open(names) : NULL;
    return library ? (PFN_vkGetInstanceProcAddr)ak_library_find(library, "vkGetInstanceProcAddr")
                   : NULL;
}

#define LOAD(name) vk->name = (PFN_vk##name)find(owner, "vk" #name);

ak_status ak_vulkan_load(ak_vulkan_instance_functions *vk, PFN_vkGetInstanceProcAddr find)
{
    if (!find)
        return ak_fail(AK_ERROR_NO_DEVICE,
                       "the Vulkan loader (%s) is not installed; install your GPU's driver "
                       "(Debian and Ubuntu: libvulkan1 and mesa-vulkan-drivers)",
                       loader_names[0]);
    VkInstance owner = VK_NULL_HANDLE;
    vk->GetInstanceProcAddr = find;
    AK_VULKAN_GLOBAL_FUNCTIONS(LOAD)
    return AK_OK;
}

void ak_vulkan_load_instance(ak_vulkan_instance_functions *vk, VkInstance instance)
{
    const PFN_vkGetInstanceProcAddr find = vk->GetInstanceProcAddr;
    VkInstance owner = instance;
    AK_VULKAN_INSTANCE_FUNCTIONS(LOAD)
}

void ak_vulkan_load_device(ak_vulkan_device_functions *vk, PFN_vkGetDeviceProcAddr find,
                           VkDevice device)
{
    VkDevice owner = device;
    AK_VULKAN_DEVICE_FUNCTIONS(LOAD)
}

ak_status ak_vulkan_check_as(ak_status otherwise, VkResult result, const char *action)
{
    static const struct {
        VkResult result;
        ak_status status; /* AK_OK: the caller's */
        const char *cause;
    } failures[] = {
        {VK_ERROR_OUT_OF_HOST_MEMORY, AK_ERROR_OUT_OF_MEMORY, "out of host memory"},
        {VK_ERROR_OUT_OF_DEVICE_MEMORY, AK_ERROR_OUT_OF_MEMORY, "out of device memory"},
        {VK_ERROR_OUT_OF_POOL_MEMORY, AK_ERROR_OUT_OF_MEMORY, "out of descriptor memory"},
        {VK_ERROR_MEMORY_MAP_FAILED, AK_ERROR_OUT_OF_MEMORY, "out of address space"},
        {VK_ERROR_TOO_MANY_OBJECTS, AK_ERROR_OUT_OF_MEMORY, "too many allocations"},
        {VK_ERROR_DEVICE_LOST, AK_ERROR_DEVICE_LOST, "the device was lost"},
        {VK_TIMEOUT, AK_ERROR_TIMEOUT, "the time ran out"},
        {VK_ERROR_INITIALIZATION_FAILED, AK_OK, "initialisation failed"},
        {VK_ERROR_INCOMPATIBLE_DRIVER, AK_OK, "there is no compatible driver"},
        {VK_ERROR_LAYER_NOT_PRESENT, AK_OK, "a requested layer is missing"},
        {VK_ERROR_EXTENSION_NOT_PRESENT, AK_OK, "an extension is missing"},
        {VK_ERROR_FEATURE_NOT_PRESENT, AK_OK, "a feature is missing"},
    };
    /* A list that grew between counting and reading it is still good as far as it goes. */
    if (result == VK_SUCCESS || result == VK_INCOMPLETE)
        return AK_OK;
    ak_status status = otherwise;
    const char *cause = "the driver failed";
    for (size_t i = 0; i < AK_COUNT(failures); i++) {
        if (failures[i].result != result)
            continue;
        cause = failures[i].cause;
        if (failures[i].status != AK_OK)
            status = failures[i].status;
    }
    return ak_fail(status, "cannot %s: %s (VkResult %d)", action, cause, (int)result);
}

ak_status ak_vulkan_check_made(VkResult result, void *handle, const char *action)
{
    if (result < 0)
        memset(handle, 0, sizeof(uint64_t)); /* the size of every handle that a device makes */
    return ak_vulkan_check(result, action);
}
