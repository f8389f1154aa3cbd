/* Attention on the application's VkDevice and VkBuffer, in the application's command buffer. */
#include <attnkit/vulkan.h>
#include <string.h>

#include "example.h"
#include "vulkan_engine.h"

static ak_device *create_and_import_device(engine *app, ak_context *context)
{
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &app->queue_info};
    /* This program has one thread. One with more also sets lock_queue and unlock_queue. */
    ak_vulkan_device_params params = {.struct_size = sizeof params,
                                      .api_version = ENGINE_API_VERSION,
                                      .instance = app->instance,
                                      .physical_device = app->physical_device,
                                      .get_instance_proc_addr = vkGetInstanceProcAddr,
                                      .create_info = &info,
                                      .queue_family_index = app->queue_info.queueFamilyIndex};
    ak_vulkan_features *features = NULL;
    check(ak_vulkan_features_enable(&params, 0, &info, &features));
    engine_create_device(app, &info);
    params.device = app->device;
    ak_device *device = NULL;
    check(ak_vulkan_device_import(context, &params, &device));
    ak_vulkan_features_destroy(features);
    return device;
}

/* Submits a long call in parts, so that no submission trips the driver's watchdog. */
static ak_status submit_slice(void *user, uint64_t ticket, VkCommandBuffer *command_buffer)
{
    const engine *app = user;
    (void)ticket; /* the last ticket retires this one too */
    engine_end(app);
    engine_run(app);
    engine_begin(app);
    *command_buffer = app->commands;
    return AK_OK;
}

int main(void)
{
    engine app;
    if (!engine_start(&app, 0)) {
        fprintf(stderr, "there is no Vulkan device\n");
        return 1;
    }
    ak_context *context = create_context();
    ak_device *device = create_and_import_device(&app, context);
    ak_plan *plan = plan_attention(device);

    engine_buffer tensors =
        engine_create_buffer(&app, sizeof(example_data), VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT);
    memset(tensors.host, 0, sizeof(example_data));
    fill_values(tensors.host);
    ak_vulkan_buffer_params range = {.struct_size = sizeof range,
                                     .usage = tensors.usage,
                                     .buffer = tensors.handle,
                                     .size_bytes = sizeof(example_data)};
    ak_buffer *buffer = NULL;
    check(ak_vulkan_buffer_wrap(device, &range, &buffer));
    ak_vulkan_stream_params slicing = {
        .struct_size = sizeof slicing, .on_slice = submit_slice, .user = &app};
    ak_stream *stream = NULL;
    check(ak_vulkan_stream_create(device, &slicing, &stream));

    uint64_t ticket = 0;
    engine_begin(&app);
    check(ak_vulkan_stream_begin(stream, app.commands));
    check(record_attention(stream, plan, buffer));
    check(ak_vulkan_stream_end(stream, &ticket));
    engine_barrier(&app, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                   VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    engine_end(&app);
    engine_run(&app);
    check(ak_vulkan_stream_retire(stream, ticket));
    print_result(tensors.host);

    ak_stream_destroy(stream);
    ak_buffer_destroy(buffer);
    ak_plan_destroy(plan);
    ak_device_close(device);
    ak_context_destroy(context);
    engine_destroy_buffer(&app, &tensors);
    engine_stop(&app);
    return 0;
}
