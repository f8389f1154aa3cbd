/* The application's own Vulkan device, buffer and command buffer. */
#include "backend/vulkan/objects.h"

#include "device/context.h"
#include "faults/scenario.h"

static ak_status import_device(app *self)
{
    const ak_backend_device *lent = self->lender.device->handle;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = lent->adapter.queue_family,
                                           .queueCount = 1};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue};
    const ak_vulkan_device_params params = {.struct_size = sizeof params,
                                            .api_version = lent->adapter.capabilities.version,
                                            .instance =
                                                self->lender.context->drivers[0].instance->handle,
                                            .physical_device = lent->adapter.handle,
                                            .device = lent->handle,
                                            .create_info = &info,
                                            .queue_family_index = queue.queueFamilyIndex};
    STEP(ak_vulkan_features_enable(&params, 0, &info, &self->own.features));
    if (!self->own.device)
        STEP(ak_vulkan_device_import(self->own.context, &params, &self->own.device));
    app_tell(self, "%u matrix shapes\n", self->own.device->target.facts.matrix_shape_count);
    return AK_OK;
}

/* The application's part, which meets no fault. */
typedef struct engine {
    ak_backend_device *device;
    ak_vulkan_commands commands;
} engine;

static void run_commands(engine *own)
{
    fault_pause();
    expect_ok(ak_vulkan_commands_submit(own->device, &own->commands));
    expect_ok(ak_vulkan_commands_wait(own->device, &own->commands, FAULT_TIMEOUT_NS));
    expect_ok(ak_vulkan_commands_begin(own->device, &own->commands));
    fault_resume();
}

static ak_status on_slice(void *user, uint64_t ticket, VkCommandBuffer *command_buffer)
{
    (void)ticket, (void)command_buffer;
    run_commands(user);
    return AK_OK;
}

static ak_status record_and_run(app *self, engine *own)
{
    const ak_vulkan_stream_params params = {.struct_size = sizeof params,
                                            .max_dispatches = 64,
                                            .slice_us = 1,
                                            .on_slice = on_slice,
                                            .user = own};
    uint64_t ticket = 0;
    STEP(ak_vulkan_stream_create(self->own.device, &params, &self->own.stream));
    STEP(ak_vulkan_stream_begin(self->own.stream, own->commands.buffer));
    for (int call = 0; call < 2; call++)
        STEP(self->work->run(self->own.stream, self->own.plans, self->own.buffer));
    STEP(ak_vulkan_stream_end(self->own.stream, &ticket));
    run_commands(own);
    STEP(ak_vulkan_stream_retire(self->own.stream, ticket));
    return ak_vulkan_stream_reset(self->own.stream);
}

ak_status scenario_import_vulkan(app *self)
{
    ak_vulkan_buffer_params range = {.struct_size = sizeof range};
    AK_TRY(import_device(self));
    STEP(ak_vulkan_buffer_get_params(self->lender.buffer, &range));
    STEP(ak_vulkan_buffer_wrap(self->own.device, &range, &self->own.buffer));
    STEP(ak_buffer_write(self->own.buffer, 0, workload_start(), WORKLOAD_BYTES));
    AK_TRY(app_plan(self));

    engine own = {.device = self->lender.device->handle};
    fault_pause();
    expect_ok(ak_vulkan_commands_create(own.device, &own.commands));
    expect_ok(ak_vulkan_commands_begin(own.device, &own.commands));
    fault_resume();
    const ak_status status = record_and_run(self, &own);
    ak_vulkan_commands_destroy(own.device, &own.commands);
    return status == AK_OK ? app_check_answer(self) : status;
}
