#include "client/vulkan_app.h"

#include <stdio.h>

vulkan_app app;
static uint32_t device_index;

static VKAPI_ATTR VkResult VKAPI_CALL watch_submit(VkQueue queue, uint32_t count,
                                                   const VkSubmitInfo *submits, VkFence fence)
{
    app.submit_count++;
    app.unlocked_submit_count += !app.is_locked;
    return vkQueueSubmit(queue, count, submits, fence);
}

static VKAPI_ATTR void VKAPI_CALL watch_barrier(
    VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
    VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *barriers, uint32_t buffer_count,
    const VkBufferMemoryBarrier *buffers, uint32_t image_count, const VkImageMemoryBarrier *images)
{
    app.barrier_count++;
    vkCmdPipelineBarrier(commands, from, to, flags, count, barriers, buffer_count, buffers,
                         image_count, images);
}

static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL find_for_device(VkDevice device, const char *name)
{
    if (strcmp(name, "vkCmdPipelineBarrier") == 0)
        return (PFN_vkVoidFunction)watch_barrier;
    return strcmp(name, "vkQueueSubmit") == 0 ? (PFN_vkVoidFunction)watch_submit
                                              : vkGetDeviceProcAddr(device, name);
}

static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL find_for_instance(VkInstance instance,
                                                                  const char *name)
{
    return strcmp(name, "vkGetDeviceProcAddr") == 0 ? (PFN_vkVoidFunction)find_for_device
                                                    : vkGetInstanceProcAddr(instance, name);
}

static void lock(void *user)
{
    assert_ptr_equal(user, &app);
    assert_false(app.is_locked);
    app.is_locked = true;
}

static void unlock(void *user)
{
    ((vulkan_app *)user)->is_locked = false;
}

static void keep_warning(void *user, ak_log_level level, const char *message)
{
    (void)user;
    if (level <= AK_LOG_WARNING)
        snprintf(app.last_warning, sizeof app.last_warning, "%s", message);
}

int app_start(void **state)
{
    (void)state;
    memset(&app, 0, sizeof app);
    if (!engine_start(&app.vulkan, device_index))
        return -1;
    app.create_info = (VkDeviceCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                           .queueCreateInfoCount = 1,
                                           .pQueueCreateInfos = &app.vulkan.queue_info};
    app.params =
        (ak_vulkan_device_params){.struct_size = sizeof app.params,
                                  .api_version = ENGINE_API_VERSION,
                                  .instance = app.vulkan.instance,
                                  .physical_device = app.vulkan.physical_device,
                                  .get_instance_proc_addr = find_for_instance,
                                  .create_info = &app.create_info,
                                  .queue_family_index = app.vulkan.queue_info.queueFamilyIndex,
                                  .lock_queue = lock,
                                  .unlock_queue = unlock,
                                  .user = &app};
    return 0;
}

void app_import(uint32_t feature_flags, ak_context_params context_params)
{
    context_params.struct_size = sizeof context_params;
    context_params.log = keep_warning;
    expect_ok(ak_context_create(&context_params, &app.context));
    ak_vulkan_features *features = NULL;
    expect_ok(ak_vulkan_features_enable(&app.params, feature_flags, &app.create_info, &features));
    engine_create_device(&app.vulkan, &app.create_info);
    app.params.device = app.vulkan.device;
    expect_ok(ak_vulkan_device_import(app.context, &app.params, &app.device));
    ak_vulkan_features_destroy(features);

    app.memory = engine_create_buffer(&app.vulkan, APP_RANGE_OFFSET + sizeof(rows),
                                      VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                          VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                          VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    app.data = (rows *)((char *)app.memory.host + APP_RANGE_OFFSET);
    rows_fill(app.data, 0);
    const ak_vulkan_buffer_params range = {sizeof range, app.memory.usage, app.memory.handle,
                                           APP_RANGE_OFFSET, sizeof(rows)};
    expect_ok(ak_vulkan_buffer_wrap(app.device, &range, &app.buffer));
    app.plan = rows_plan(app.device);
}

void app_close_device(void)
{
    ak_stream_destroy(app.stream);
    ak_plan_destroy(app.plan);
    ak_buffer_destroy(app.buffer);
    ak_device_close(app.device);
    app.stream = NULL;
    app.plan = NULL;
    app.buffer = NULL;
    app.device = NULL;
}

int app_stop(void **state)
{
    (void)state;
    app_close_device();
    ak_context_destroy(app.context);
    if (app.memory.handle)
        engine_destroy_buffer(&app.vulkan, &app.memory);
    engine_stop(&app.vulkan);
    return app.is_locked || app.unlocked_submit_count ? -1 : 0;
}

void app_run_commands(void)
{
    engine_barrier(&app.vulkan,
                   VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                   VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                   VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    engine_end(&app.vulkan);
    engine_run(&app.vulkan);
}

int app_run_on_every_device(const struct CMUnitTest *tests, size_t count)
{
    int failures = 0, usable_count = 0;
    for (device_index = 0; app_start(NULL) == 0; device_index++) {
        ak_vulkan_features *features = NULL;
        const ak_status status =
            ak_vulkan_features_enable(&app.params, 0, &app.create_info, &features);
        ak_vulkan_features_destroy(features);
        app_stop(NULL);
        if (status == AK_ERROR_UNSUPPORTED)
            continue;
        usable_count++;
        failures += _cmocka_run_group_tests("vulkan", tests, count, NULL, NULL);
    }
    if (usable_count == 0)
        print_error("there is no usable Vulkan device\n");
    return failures > 0 || usable_count == 0;
}
