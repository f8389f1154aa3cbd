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
    if (adapter->capabilities.statistics) /* a driver keeps such pipelines apart */
        ak_append(device->identity, sizeof device->identity, "; statistics");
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
    AK_TRY(ak_vulkan_check_made(
        device->vk.CreateDescriptorSetLayout(device->handle, &set, NULL, &device->set_layout),
        (void *)&device->set_layout, "create a descriptor set layout"));
    const VkPushConstantRange first_group = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(uint32_t)};
    const VkPipelineLayoutCreateInfo pipeline = {.sType =
                                                     VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                 .setLayoutCount = 1,
                                                 .pSetLayouts = &device->set_layout,
                                                 .pushConstantRangeCount = 1,
                                                 .pPushConstantRanges = &first_group};
    return ak_vulkan_check_made(
        device->vk.CreatePipelineLayout(device->handle, &pipeline, NULL, &device->pipeline_layout),
        (void *)&device->pipeline_layout, "create a pipeline layout");
}

static ak_status connect_to(ak_backend_device *device, const ak_vulkan_instance_functions *vk,
                            const ak_vulkan_device_params *imported)
{
    ak_vulkan_adapter *adapter = &device->adapter;
    adapter->capabilities.statistics &=
        ak_vulkan_may_report_scratch(&adapter->facts) || wants_statistics(device->logger);
    adapter->capabilities.extensions[AK_VULKAN_STATISTICS] = adapter->capabilities.statistics;
    VkDevice handle = VK_NULL_HANDLE;
    if (imported) {
        handle = imported->device;
        device->lock_queue = imported->lock_queue;
        device->unlock_queue = imported->unlock_queue;
        device->lock_user = imported->user;
    } else {
        AK_TRY(ak_vulkan_create_device(vk, adapter->handle, &adapter->capabilities,
                                       adapter->queue_family, &handle));
    }
    device->handle = handle;
    ak_vulkan_load_device(&device->vk, vk->GetDeviceProcAddr, handle);
    if (!device->vk.GetBufferDeviceAddress)
        return ak_fail(AK_ERROR_INVALID, "the VkDevice lacks vkGetBufferDeviceAddress; its "
                                         "instance needs an apiVersion of 1.2 or later");
    const VkDeviceQueueInfo2 queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_INFO_2,
                                      .flags = adapter->queue_flags,
                                      .queueFamilyIndex = adapter->queue_family,
                                      .queueIndex = imported ? imported->queue_index : 0};
    device->vk.GetDeviceQueue2(handle, &queue, &device->queue);
    write_identity(device);
    return create_layouts(device);
}

ak_status ak_vulkan_device_create(const ak_logger *logger, const ak_vulkan_instance_functions *vk,
                                  const ak_vulkan_adapter *adapter,
                                  const ak_vulkan_device_params *imported,
                                  ak_backend_device **result)
{
    ak_backend_device *device = ak_allocate(1, sizeof *device);
    if (!device)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_mutex_init(&device->queue_lock);
    ak_mutex_init(&device->staging_lock);
    ak_mutex_init(&device->remnants.lock);
    device->logger = logger;
    device->adapter = *adapter;
    device->timeout_ns = AK_DEFAULT_TIMEOUT_MS * UINT64_C(1000000);
    const ak_status status = connect_to(device, vk, imported);
    if (status == AK_OK)
        *result = device;
    else
        (void)ak_vulkan_device_close(device);
    return status;
}

ak_status ak_vulkan_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result)
{
    return ak_vulkan_device_create(instance->logger, &instance->vk, &instance->adapters[index],
                                   NULL, result);
}

bool ak_vulkan_device_close(ak_backend_device *device)
{
    if (!device)
        return true;
    ak_vulkan_staging_dispose(device);
    if (!ak_remnant_collect(&device->remnants, device->timeout_ns))
        return false;
    if (device->handle) {
        const ak_vulkan_device_functions *vk = &device->vk;
        vk->DestroyPipelineLayout(device->handle, device->pipeline_layout, NULL);
        vk->DestroyDescriptorSetLayout(device->handle, device->set_layout, NULL);
        if (!device->adapter.is_imported)
            vk->DestroyDevice(device->handle, NULL);
    }
    ak_mutex_destroy(&device->queue_lock);
    ak_mutex_destroy(&device->staging_lock);
    ak_mutex_destroy(&device->remnants.lock);
    ak_free(device);
    return true;
}
