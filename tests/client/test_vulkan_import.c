/* Importing an application's Vulkan device and buffers, and what timeouts leave of them. */
#include <math.h>

#include "client/vulkan_app.h"
#include "example.h"

static const ak_context_params defaults = {0};

static void run_on_own_stream(void)
{
    expect_ok(ak_stream_create(app.device, NULL, &app.stream));
    expect_ok(rows_record(app.stream, app.plan, app.buffer, app.buffer));
    expect_ok(ak_stream_finish(app.stream));
    assert_int_equal(rows_count_done(app.data, 0), ROW_COUNT);
}

/* NULL when the chain has no struct of that type. */
static const void *find_link(const VkDeviceCreateInfo *info, VkStructureType type)
{
    VkBaseInStructure link;
    for (const void *next = info->pNext; next; next = link.pNext) {
        memcpy(&link, next, sizeof link);
        if (link.sType == type)
            return next;
    }
    return NULL;
}

static void features_join_the_applications_own(void **state)
{
    (void)state;
    const char *extension = "VK_KHR_storage_buffer_storage_class";
    const VkPhysicalDeviceFeatures core = {.robustBufferAccess = VK_TRUE};
    VkPhysicalDeviceVulkan12Features core12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .timelineSemaphore = VK_TRUE};
    app.create_info.pNext = &core12;
    app.create_info.pEnabledFeatures = &core;
    app.create_info.enabledExtensionCount = 1;
    app.create_info.ppEnabledExtensionNames = &extension;
    ak_vulkan_features *first = NULL;
    expect_ok(ak_vulkan_features_enable(&app.params, 0, &app.create_info, &first));

    assert_true(core12.timelineSemaphore && core12.bufferDeviceAddress);
    const VkDeviceCreateInfo *info = &app.create_info;
    assert_null(find_link(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES));
    assert_non_null(find_link(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES));
    assert_null(info->pEnabledFeatures);
    const VkPhysicalDeviceFeatures2 *moved =
        find_link(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
    assert_true(moved && moved->features.robustBufferAccess && moved->features.shaderInt64);
    assert_string_equal(app.create_info.ppEnabledExtensionNames[0], extension);

    const uint32_t extension_count = app.create_info.enabledExtensionCount;
    app_import(0, defaults); /* which enables them again */
    assert_int_equal(app.create_info.enabledExtensionCount, extension_count);
    ak_vulkan_features_destroy(first);
    run_on_own_stream();
}

static void only_enabled_features_are_used(void **state)
{
    (void)state;
    app_import(AK_VULKAN_FEATURES_REQUIRED_ONLY, defaults);
    ak_device_info info = {.struct_size = sizeof info};
    expect_ok(ak_device_get_info(app.device, &info));
    assert_int_equal(info.subgroup_size, 0);
    assert_int_equal(info.api, AK_API_VULKAN);
    expect_text(info.choice_reason, "imported");
    const ak_attention_desc desc = {sizeof desc,     .dtype = AK_F16, .head_count = 1,
                                    .head_size = 64, .max_q_len = 64, .max_kv_len = 64};
    const ak_plan_options options = {sizeof options, .variant = "matrix"};
    ak_plan *plan = NULL;
    expect_error(ak_attention_plan(app.device, &desc, &options, &plan), AK_ERROR_UNSUPPORTED,
                 "VK_KHR_cooperative_matrix");
    run_on_own_stream();
}

static void attention_runs_with_an_api_version_of_1_2(void **state)
{
    (void)state;
    app.params.api_version = VK_API_VERSION_1_2;
    app.params.get_instance_proc_addr = NULL;
    app_import(0, defaults);
    float(*data)[TOKENS][HEAD_SIZE] = (void *)app.data;
    memset(data, 0, sizeof(example_data));
    fill_values(data);
    ak_plan *plan = plan_attention(app.device);
    expect_ok(ak_stream_create(app.device, NULL, &app.stream));
    expect_ok(record_attention(app.stream, plan, app.buffer));
    expect_ok(ak_stream_finish(app.stream));
    for (int token = 0; token < TOKENS; token++)
        assert_true(fabsf(data[3][token][0] - (float)token / 2) < 1e-4f);
    ak_plan_destroy(plan);
}

static void a_bad_import_names_its_cause(void **state)
{
    (void)state;
    expect_ok(ak_context_create(NULL, &app.context));
    expect_error(ak_vulkan_device_import(app.context, &app.params, &app.device), AK_ERROR_INVALID,
                 "params.device is NULL");
    engine_create_device(&app.vulkan, &app.create_info);
    app.params.device = app.vulkan.device;
    expect_error(ak_vulkan_device_import(app.context, &app.params, &app.device),
                 AK_ERROR_UNSUPPORTED,
                 "created without bufferDeviceAddress, shaderInt64, storageBuffer16BitAccess");
    app.params.queue_index = 1;
    expect_error(ak_vulkan_device_import(app.context, &app.params, &app.device), AK_ERROR_INVALID,
                 "queue_index is 1");
    app.params.unlock_queue = NULL;
    expect_error(ak_vulkan_device_import(app.context, &app.params, &app.device), AK_ERROR_INVALID,
                 "unlock_queue");
    app.params.api_version = VK_API_VERSION_1_1;
    expect_error(ak_vulkan_device_import(app.context, &app.params, &app.device),
                 AK_ERROR_UNSUPPORTED, "api_version is 1.1");
    assert_null(app.device);
}

static void a_wrapped_range_is_checked_and_copied_in_place(void **state)
{
    (void)state;
    app_import(0, defaults);
    const VkBufferUsageFlags addressed = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    const struct {
        VkBufferUsageFlags usage;
        uint64_t offset_bytes, size_bytes;
        const char *complaint;
    } bad[] = {
        {VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, 0, 16, "SHADER_DEVICE_ADDRESS"},
        {addressed, 8, 16, "offset_bytes is 8"},
        {addressed, 0, 18, "size_bytes is 18"},
        {addressed, 16, UINT64_MAX - 3, "reach past"},
    };
    ak_buffer *buffer = NULL;
    for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++) {
        const ak_vulkan_buffer_params range = {sizeof range, bad[i].usage, app.memory.handle,
                                               bad[i].offset_bytes, bad[i].size_bytes};
        expect_error(ak_vulkan_buffer_wrap(app.device, &range, &buffer), AK_ERROR_INVALID,
                     bad[i].complaint);
    }

    float value = 7;
    expect_ok(ak_buffer_write(app.buffer, sizeof value, &value, sizeof value));
    assert_true(app.data->x[0][1] == 7);
    expect_ok(ak_buffer_read(app.buffer, 0, &value, sizeof value));
    assert_true(value == 100 && app.submit_count >= 2);

    ak_vulkan_buffer_params range = {.struct_size = sizeof range};
    expect_ok(ak_vulkan_buffer_get_params(app.buffer, &range));
    assert_true(range.buffer == app.memory.handle && range.offset_bytes == APP_RANGE_OFFSET);
    range.usage = addressed;
    expect_ok(ak_vulkan_buffer_wrap(app.device, &range, &buffer));
    expect_error(ak_buffer_read(buffer, 0, &value, sizeof value), AK_ERROR_INVALID, "TRANSFER_SRC");
    ak_buffer_destroy(buffer);
    ak_device_stats stats = {.struct_size = sizeof stats};
    expect_ok(ak_device_get_stats(app.device, &stats));
    assert_int_equal(stats.allocated_bytes, 0);
}

/* Imports a device with a short timeout, and holds up its queue until open_gate. */
static VkSemaphore import_and_block(void)
{
    VkPhysicalDeviceTimelineSemaphoreFeatures timelines = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES,
        .timelineSemaphore = VK_TRUE};
    app.create_info.pNext = &timelines;
    /* A self-test would have to finish within the timeout. */
    app_import(0, (ak_context_params){.timeout_ms = 50, .disabled_variants = "subgroup"});
    app.create_info.pNext = NULL;
    const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                            .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                        .pNext = &type};
    VkSemaphore gate = VK_NULL_HANDLE;
    engine_check(vkCreateSemaphore(app.vulkan.device, &info, NULL, &gate));
    const uint64_t value = 1;
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    const VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .waitSemaphoreValueCount = 1,
        .pWaitSemaphoreValues = &value};
    const VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                 .pNext = &values,
                                 .waitSemaphoreCount = 1,
                                 .pWaitSemaphores = &gate,
                                 .pWaitDstStageMask = &stages};
    engine_check(vkQueueSubmit(app.vulkan.queue, 1, &submit, VK_NULL_HANDLE));
    return gate;
}

static void open_gate(VkSemaphore gate)
{
    const VkSemaphoreSignalInfo info = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, .semaphore = gate, .value = 1};
    engine_check(vkSignalSemaphore(app.vulkan.device, &info));
    engine_check(vkQueueWaitIdle(app.vulkan.queue));
    vkDestroySemaphore(app.vulkan.device, gate, NULL);
}

static void work_that_timed_out_keeps_its_memory(void **state)
{
    (void)state;
    VkSemaphore gate = import_and_block();
    static rows data;
    rows_fill(&data, 3);
    const ak_buffer_params params = {sizeof params, AK_BUFFER_MAPPABLE, sizeof data, NULL};
    ak_buffer *scratch = NULL;
    expect_ok(ak_buffer_create(app.device, &params, &scratch));
    expect_error(ak_buffer_write(app.buffer, 0, &data, sizeof data), AK_ERROR_TIMEOUT, "ran out");
    expect_ok(ak_stream_create(app.device, NULL, &app.stream));
    expect_ok(rows_record(app.stream, app.plan, app.buffer, scratch));
    expect_ok(rows_record(app.stream, app.plan, app.buffer, app.buffer));
    expect_error(ak_stream_finish(app.stream), AK_ERROR_TIMEOUT, "timeout_ms of 50");
    ak_stream_destroy(app.stream);
    app.stream = NULL;
    ak_buffer_destroy(scratch);

    open_gate(gate);
    assert_int_equal(rows_count_done(app.data, 3), ROW_COUNT);
    app.last_warning[0] = '\0';
    app_close_device();
    assert_string_equal(app.last_warning, "");
}

/* The library must leak here, so the application can never destroy its device. */
static void closing_gives_up_on_a_blocked_queue(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    skip();
#endif
    app_start(NULL);
    VkSemaphore gate = import_and_block();
    float value = 0;
    expect_error(ak_buffer_read(app.buffer, 0, &value, sizeof value), AK_ERROR_TIMEOUT, "ran out");
    app_close_device();
    expect_text(app.last_warning, "stay with the driver");
    ak_context_destroy(app.context);
    open_gate(gate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(features_join_the_applications_own, app_start, app_stop),
        cmocka_unit_test_setup_teardown(only_enabled_features_are_used, app_start, app_stop),
        cmocka_unit_test_setup_teardown(attention_runs_with_an_api_version_of_1_2, app_start,
                                        app_stop),
        cmocka_unit_test_setup_teardown(a_bad_import_names_its_cause, app_start, app_stop),
        cmocka_unit_test_setup_teardown(a_wrapped_range_is_checked_and_copied_in_place, app_start,
                                        app_stop),
        cmocka_unit_test_setup_teardown(work_that_timed_out_keeps_its_memory, app_start, app_stop),
        cmocka_unit_test(closing_gives_up_on_a_blocked_queue),
    };
    return app_run_on_every_device(tests, sizeof tests / sizeof tests[0]);
}
