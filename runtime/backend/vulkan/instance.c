#include <string.h>

#include "backend/describe.h"
#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

#define DRIVER_ADVICE "install your GPU's Vulkan driver (Debian and Ubuntu: mesa-vulkan-drivers)"

/* MoltenVK stays hidden from an instance that does not enable this. */
static const char *const portability_extension = "VK_KHR_portability_enumeration";

static ak_status find_portability(const ak_vulkan_instance_functions *vk, bool *found)
{
    const char *action = "list Vulkan's extensions";
    uint32_t count = 0;
    VkResult result = vk->EnumerateInstanceExtensionProperties(NULL, &count, NULL);
    if (result < 0) /* creating the instance will say what else is wrong */
        return ak_vulkan_check_as(AK_OK, result, action);
    VkExtensionProperties *listed = ak_allocate(count, sizeof *listed);
    if (!listed)
        return AK_ERROR_OUT_OF_MEMORY;
    result = vk->EnumerateInstanceExtensionProperties(NULL, &count, listed);
    for (uint32_t i = 0; result >= 0 && i < count; i++)
        *found |= strcmp(listed[i].extensionName, portability_extension) == 0;
    ak_free(listed);
    return ak_vulkan_check_as(AK_OK, result, action);
}

/* The loader reports having no working driver in several ways. */
static ak_status check_drivers(VkResult result, const char *action)
{
    const ak_status status = ak_vulkan_check_as(AK_ERROR_NO_DEVICE, result, action);
    if (status == AK_ERROR_NO_DEVICE)
        return ak_fail(status, "%s; " DRIVER_ADVICE, ak_last_error());
    return status;
}

static ak_status start(ak_backend_instance *instance, PFN_vkGetInstanceProcAddr library,
                       uint32_t *version)
{
    ak_vulkan_instance_functions *vk = &instance->vk;
    AK_TRY(ak_vulkan_load(vk, library));
    if (vk->EnumerateInstanceVersion)
        AK_TRY(check_drivers(vk->EnumerateInstanceVersion(version), "read Vulkan's version"));
    if (*version < VK_API_VERSION_1_2)
        return ak_fail(AK_ERROR_NO_DEVICE, "the Vulkan loader is older than 1.2; update it");
    *version = AK_MIN(*version, VK_API_VERSION_1_3);

    bool portability = false;
    AK_TRY(find_portability(vk, &portability));
    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
        .pEngineName = "attnkit",
        .engineVersion =
            VK_MAKE_API_VERSION(0, AK_VERSION_MAJOR, AK_VERSION_MINOR, AK_VERSION_PATCH),
        .apiVersion = *version};
    const VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = portability ? VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR : 0,
        .pApplicationInfo = &application,
        .enabledExtensionCount = portability,
        .ppEnabledExtensionNames = &portability_extension};
    VkInstance handle = VK_NULL_HANDLE;
    AK_TRY(check_drivers(vk->CreateInstance(&info, NULL, &handle), "start Vulkan"));
    instance->handle = handle;
    ak_vulkan_load_instance(vk, handle);
    return AK_OK;
}

/* A device whose driver fails is listed as unusable, so that it does not hide the others. */
static ak_status add_adapter(ak_backend_instance *instance, VkPhysicalDevice handle,
                             uint32_t version)
{
    const ak_vulkan_instance_functions *vk = &instance->vk;
    ak_vulkan_adapter *adapter = &instance->adapters[instance->adapter_count++];
    adapter->handle = handle;
    vk->GetPhysicalDeviceProperties(handle, &adapter->properties);
    adapter->capabilities.version = AK_MIN(version, adapter->properties.apiVersion);

    ak_status status = AK_OK;
    if (adapter->capabilities.version >= VK_API_VERSION_1_2)
        status = ak_vulkan_query_capabilities(vk, handle, &adapter->capabilities);
    if (status == AK_ERROR_OUT_OF_MEMORY)
        return status;
    AK_TRY(ak_vulkan_describe(vk, adapter));
    if (status != AK_OK)
        AK_DESCRIBE(adapter->facts.unusable_reason, "%s", ak_last_error());
    return AK_OK;
}

static ak_status list_adapters(ak_backend_instance *instance, uint32_t version)
{
    const char *action = "list the Vulkan devices";
    const ak_vulkan_instance_functions *vk = &instance->vk;
    uint32_t count = 0;
    AK_TRY(check_drivers(vk->EnumeratePhysicalDevices(instance->handle, &count, NULL), action));
    if (count == 0)
        return ak_fail(AK_ERROR_NO_DEVICE, "no Vulkan driver has a device; " DRIVER_ADVICE);

    instance->adapters = ak_allocate(count, sizeof *instance->adapters);
    VkPhysicalDevice *handles = (VkPhysicalDevice *)ak_allocate(count, sizeof(VkPhysicalDevice));
    ak_status status = AK_ERROR_OUT_OF_MEMORY;
    if (instance->adapters && handles)
        status =
            check_drivers(vk->EnumeratePhysicalDevices(instance->handle, &count, handles), action);
    for (uint32_t i = 0; status == AK_OK && i < count; i++)
        status = add_adapter(instance, handles[i], version);
    ak_free((void *)handles);
    return status;
}

static ak_status create(const ak_logger *logger, PFN_vkGetInstanceProcAddr library,
                        ak_backend_instance **result)
{
    ak_backend_instance *instance = ak_allocate(1, sizeof *instance);
    if (!instance)
        return AK_ERROR_OUT_OF_MEMORY;
    instance->logger = logger;
    uint32_t version = 0;
    ak_status status = start(instance, library, &version);
    if (status == AK_OK)
        status = list_adapters(instance, version);
    if (status == AK_OK)
        *result = instance;
    else
        ak_vulkan_instance_destroy(instance);
    return status;
}

ak_status ak_vulkan_instance_create_from(const ak_logger *logger,
                                         PFN_vkGetInstanceProcAddr (*find_library)(bool is_driver),
                                         ak_backend_instance **result)
{
    const ak_status status = create(logger, find_library(false), result);
    const PFN_vkGetInstanceProcAddr driver =
        status == AK_ERROR_NO_DEVICE ? find_library(true) : NULL;
    return driver ? create(logger, driver, result) : status;
}

ak_status ak_vulkan_instance_create(const ak_logger *logger, ak_backend_instance **result)
{
    return ak_vulkan_instance_create_from(logger, ak_vulkan_find_library, result);
}

void ak_vulkan_instance_destroy(ak_backend_instance *instance)
{
    if (!instance)
        return;
    if (instance->handle)
        instance->vk.DestroyInstance(instance->handle, NULL);
    ak_free(instance->adapters);
    ak_free(instance);
}
