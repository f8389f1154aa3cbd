#include <stdlib.h>
#include <string.h>

#include "backend/describe.h"
#include "backend/vulkan/compiler.h"

static bool wants_statistics(const ak_logger *logger)
{
    const char *value = getenv("ATTNKIT_PIPELINE_STATS");
    return logger && logger->callback && value && strcmp(value, "1") == 0;
}

static void write_identity(ak_backend_device *device)
{
    const ak_vulkan_adapter *adapter = &device->adapter;
    const VkPhysicalDeviceProperties *properties = &adapter->properties;
    AK_DESCRIBE(device->identity,
                "vulkan; glslang %d.%d.%d%s; SPIR-V %s; %zu-bit; %04x:%04x %s; %s %s (%x); cache ",
                GLSLANG_VERSION_MAJOR, GLSLANG_VERSION_MINOR, GLSLANG_VERSION_PATCH,
                GLSLANG_VERSION_FLAVOR, ak_vulkan_is_1_3(&adapter->capabilities) ? "1.6" : "1.5",
                sizeof(void *) * 8, properties->vendorID, properties->deviceID, adapter->facts.name,
                adapter->facts.driver_name, adapter->facts.driver_version,
                properties->driverVersion);
    for (size_t i = 0; i < VK_UUID_SIZE; i++)
        ak_append(device->identity, sizeof device->identity, "%02x",
                  properties->pipelineCacheUUID[i]);
}

/* Every program has the same interface: the argument block, and the first group. */
static ak_status create_layouts(ak_backend_device *device)
{
    const VkDescriptorSetLayoutBinding binding = {.descriptorType =
                                                      VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                                  .descriptorCount = 1,
                                                  .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
    const VkDescriptorSetLayoutCreateInfo set = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = 1,
        .pBindings = &binding};
    AK_TRY(ak_vulkan_check(
        device->vk.CreateDescriptorSetLayout(device->handle, &set, NULL, &device->set_layout),
        "create a descriptor set layout"));
    const VkPushConstantRange first_group = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(uint32_t)};
    const VkPipelineLayoutCreateInfo pipeline = {.sType =
                                                     VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                 .setLayoutCount = 1,
                                                 .pSetLayouts = &device->set_layout,
                                                 .pushConstantRangeCount = 1,
                                                 .pPushConstantRanges = &first_group};
    return ak_vulkan_check(
        device->vk.CreatePipelineLayout(device->handle, &pipeline, NULL, &device->pipeline_layout),
        "create a pipeline layout");
}

/* Readies a VkDevice for use, whoever created it. */
static ak_status adopt(ak_backend_device *device, VkDevice handle, PFN_vkGetDeviceProcAddr find)
{
    device->handle = handle;
    ak_vulkan_load_device(&device->vk, find, handle);
    device->vk.GetDeviceQueue(handle, device->adapter.queue_family, 0, &device->queue);
    write_identity(device);
    AK_TRY(create_layouts(device));
    return ak_vulkan_commands_create(device, &device->staging_commands);
}

ak_status ak_vulkan_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result)
{
    ak_backend_device *device = ak_allocate(1, sizeof *device);
    if (!device)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_mutex_init(&device->queue_lock);
    ak_mutex_init(&device->staging_lock);
    ak_mutex_init(&device->abandoned_lock);
    device->logger = instance->logger;
    device->adapter = instance->adapters[index];

    ak_vulkan_adapter *adapter = &device->adapter;
    adapter->capabilities.statistics &= wants_statistics(device->logger);
    adapter->capabilities.extensions[AK_VULKAN_STATISTICS] = adapter->capabilities.statistics;
    VkDevice handle = VK_NULL_HANDLE;
    ak_status status = ak_vulkan_create_device(
        &instance->vk, adapter->handle, &adapter->capabilities, adapter->queue_family, &handle);
    if (status == AK_OK)
        status = adopt(device, handle, instance->vk.GetDeviceProcAddr);
    if (status == AK_OK)
        *result = device;
    else
        ak_vulkan_device_close(device);
    return status;
}

void ak_vulkan_device_close(ak_backend_device *device)
{
    if (!device)
        return;
    if (device->handle) {
        const ak_vulkan_device_functions *vk = &device->vk;
        (void)vk->DeviceWaitIdle(device->handle);
        ak_vulkan_finish_abandoned(device);
        ak_vulkan_commands_destroy(device, &device->staging_commands);
        ak_vulkan_memory_destroy(device, &device->staging);
        vk->DestroyPipelineLayout(device->handle, device->pipeline_layout, NULL);
        vk->DestroyDescriptorSetLayout(device->handle, device->set_layout, NULL);
        vk->DestroyDevice(device->handle, NULL);
    }
    ak_mutex_destroy(&device->queue_lock);
    ak_mutex_destroy(&device->staging_lock);
    ak_mutex_destroy(&device->abandoned_lock);
    ak_free(device);
}
