/* Recording into an application's command buffers. */
#include "client/growing.h"
#include "client/vulkan_app.h"

static struct slicing {
    int count;
    int cancel_at, fail_at; /* counting from 1 */
} slices;

static ak_status run_slice(void *user, uint64_t ticket, VkCommandBuffer *command_buffer)
{
    assert_ptr_equal(user, &slices);
    assert_ptr_equal(*command_buffer, app.vulkan.commands);
    app_run_commands();
    expect_ok(ak_vulkan_stream_retire(app.stream, ticket));
    engine_begin(&app.vulkan);
    if (++slices.count == slices.cancel_at)
        expect_ok(ak_stream_cancel(app.stream));
    return slices.count == slices.fail_at ? AK_ERROR_TIMEOUT : AK_OK;
}

static void begin(void)
{
    engine_begin(&app.vulkan);
    expect_ok(ak_vulkan_stream_begin(app.stream, app.vulkan.commands));
}

static void import_and_begin(ak_vulkan_stream_params params)
{
    app_import(0, (ak_context_params){0});
    slices = (struct slicing){0};
    params.struct_size = sizeof params;
    params.user = &slices;
    expect_ok(ak_vulkan_stream_create(app.device, &params, &app.stream));
    begin();
}

static ak_status record(void)
{
    return rows_record(app.stream, app.plan, app.buffer, app.buffer);
}

static uint64_t end_and_run(void)
{
    uint64_t ticket = 0;
    expect_ok(ak_vulkan_stream_end(app.stream, &ticket));
    app_run_commands();
    return ticket;
}

static int barriers_of_a_call(void)
{
    const int before = app.barrier_count;
    expect_ok(record());
    return app.barrier_count - before;
}

static void only_one_barrier_is_skipped(void **state)
{
    (void)state;
    import_and_begin((ak_vulkan_stream_params){0});
    expect_ok(ak_vulkan_stream_skip_barrier(app.stream));
    assert_int_equal(barriers_of_a_call(), 0);
    assert_int_equal(barriers_of_a_call(), 1);
    expect_ok(ak_vulkan_stream_skip_barrier(app.stream));
    end_and_run();
    assert_int_equal(ak_vulkan_stream_skip_barrier(app.stream), AK_ERROR_INVALID);
    begin();
    assert_int_equal(barriers_of_a_call(), 1);
    end_and_run();
}

static void calls_lie_between_the_applications_commands(void **state)
{
    (void)state;
    import_and_begin((ak_vulkan_stream_params){0});
    const int submit_count = app.submit_count;
    const engine_buffer staging =
        engine_create_buffer(&app.vulkan, sizeof(rows),
                             VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    rows_fill(staging.host, 5);
    vkCmdCopyBuffer(app.vulkan.commands, staging.handle, app.memory.handle, 1,
                    &(VkBufferCopy){0, APP_RANGE_OFFSET, sizeof(rows)});
    engine_barrier(&app.vulkan, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT,
                   VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                   VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    expect_ok(record());
    engine_barrier(&app.vulkan, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                   VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT);
    vkCmdCopyBuffer(app.vulkan.commands, app.memory.handle, staging.handle, 1,
                    &(VkBufferCopy){APP_RANGE_OFFSET, 0, sizeof(rows)});
    assert_int_equal(rows_count_done(app.data, 0), 0);
    end_and_run();
    assert_int_equal(rows_count_done(staging.host, 5), ROW_COUNT);
    assert_int_equal(app.submit_count, submit_count);
    engine_destroy_buffer(&app.vulkan, &staging);
}

static void arguments_stay_until_their_ticket_is_retired(void **state)
{
    (void)state;
    import_and_begin((ak_vulkan_stream_params){.max_dispatches = 2});
    expect_ok(record());
    expect_ok(record());
    expect_error(record(), AK_ERROR_OUT_OF_MEMORY, "max_dispatches of 2");
    const uint64_t ticket = end_and_run();
    rows_fill(app.data, 9);
    engine_run(&app.vulkan);
    assert_int_equal(rows_count_done(app.data, 9), ROW_COUNT);

    begin();
    expect_error(record(), AK_ERROR_OUT_OF_MEMORY, "ak_vulkan_stream_retire");
    expect_error(ak_vulkan_stream_retire(app.stream, ticket + 1), AK_ERROR_INVALID, "ticket is");
    expect_ok(ak_vulkan_stream_retire(app.stream, ticket));
    rows_fill(app.data, 1);
    expect_ok(record());
    expect_ok(record());
    expect_ok(ak_vulkan_stream_reset(app.stream));
    begin();
    expect_ok(record());
    end_and_run();
    assert_int_equal(rows_count_done(app.data, 1), ROW_COUNT);
}

static void one_recording_serves_a_growing_sequence(void **state)
{
    (void)state;
    import_and_begin((ak_vulkan_stream_params){0});
    growing *data = (growing *)app.data;
    growing_fill(data, 8);
    growing_record(app.device, app.stream, app.buffer, &app.plan);
    end_and_run();
    const int submit_count = app.submit_count;
    for (data->length = 8; data->length <= GROWING_CAPACITY; data->length += 8) {
        engine_run(&app.vulkan);
        expect_ok(ak_stream_check_ranges(app.stream));
        expect_near(data->out[0], (data->length - 1) / 2.0, 1e-4);
    }
    for (int replay = 0; replay < 2; replay++) {
        engine_run(&app.vulkan);
        assert_true(isnan(data->out[0]));
        expect_error(ak_stream_check_ranges(app.stream), AK_ERROR_OUT_OF_RANGE, "kv_lens");
        expect_ok(ak_stream_check_ranges(app.stream));
    }
    assert_int_equal(app.submit_count, submit_count);
}

static void a_long_call_is_offered_in_slices(void **state)
{
    (void)state;
    import_and_begin(
        (ak_vulkan_stream_params){.max_dispatches = 1, .slice_us = 1, .on_slice = run_slice});
    expect_ok(record());
    assert_in_range(slices.count, 1, ROW_COUNT);
    assert_in_range(rows_count_done(app.data, 0), 1, ROW_COUNT - 1);
    end_and_run();
    assert_int_equal(rows_count_done(app.data, 0), ROW_COUNT);
}

static void many_short_calls_make_no_slice(void **state)
{
    (void)state;
    import_and_begin((ak_vulkan_stream_params){.slice_us = UINT32_MAX, .on_slice = run_slice});
    for (int call = 0; call < 300; call++)
        expect_ok(record());
    assert_int_equal(slices.count, 0);
    expect_ok(ak_vulkan_stream_retire(app.stream, end_and_run()));
    assert_int_equal(rows_count_done(app.data, 0), ROW_COUNT);
}

static void a_call_stops_between_slices(void **state)
{
    (void)state;
    import_and_begin((ak_vulkan_stream_params){.slice_us = 1, .on_slice = run_slice});
    slices.cancel_at = 1;
    uint64_t ticket = 0;
    expect_error(record(), AK_ERROR_CANCELLED, "after ak_vulkan_stream_end");
    expect_error(ak_vulkan_stream_end(app.stream, &ticket), AK_ERROR_CANCELLED, "cancelled");
    app_run_commands();
    assert_in_range(rows_count_done(app.data, 0), 1, ROW_COUNT - 1);

    begin();
    slices.fail_at = 2;
    expect_error(record(), AK_ERROR_TIMEOUT, "slice callback");
    expect_error(record(), AK_ERROR_INVALID, "no command buffer");
    begin();
    expect_ok(record());
    end_and_run();
    assert_int_equal(rows_count_done(app.data, 0), ROW_COUNT);
}

static void misuse_is_refused(void **state)
{
    (void)state;
    import_and_begin((ak_vulkan_stream_params){0});
    expect_error(ak_vulkan_stream_begin(app.stream, app.vulkan.commands), AK_ERROR_INVALID,
                 "already");
    expect_error(ak_stream_submit(app.stream), AK_ERROR_INVALID, "the application submits");
    expect_error(ak_stream_finish(app.stream), AK_ERROR_INVALID, "the application submits");
    end_and_run();
    expect_error(record(), AK_ERROR_INVALID, "ak_vulkan_stream_begin");
    ak_stream *own = NULL;
    expect_ok(ak_stream_create(app.device, NULL, &own));
    expect_error(ak_vulkan_stream_begin(own, app.vulkan.commands), AK_ERROR_INVALID,
                 "ak_vulkan_stream_create");
    ak_stream_destroy(own);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_one_barrier_is_skipped, app_start, app_stop),
        cmocka_unit_test_setup_teardown(calls_lie_between_the_applications_commands, app_start,
                                        app_stop),
        cmocka_unit_test_setup_teardown(arguments_stay_until_their_ticket_is_retired, app_start,
                                        app_stop),
        cmocka_unit_test_setup_teardown(one_recording_serves_a_growing_sequence, app_start,
                                        app_stop),
        cmocka_unit_test_setup_teardown(a_long_call_is_offered_in_slices, app_start, app_stop),
        cmocka_unit_test_setup_teardown(many_short_calls_make_no_slice, app_start, app_stop),
        cmocka_unit_test_setup_teardown(a_call_stops_between_slices, app_start, app_stop),
        cmocka_unit_test_setup_teardown(misuse_is_refused, app_start, app_stop),
    };
    return app_run_on_every_device(tests, sizeof tests / sizeof tests[0]);
}
