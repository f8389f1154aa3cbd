/* Streams, over a simulated device whose speed and failures the tests choose. */
#include "device/handles.h"
#include "stream/stream.h"
#include "support/expect.h"
#include "support/no_memory.h"

enum {
    COMPUTE_UNITS = 10,
    GROUP_NS = 100000 /* as estimated: 500 groups make a slice */
};

static struct simulation {
    uint64_t group_ns;
    uint64_t queued_ns[AK_MAX_SUBMISSIONS];
    uint32_t submitted, finished;
    uint32_t recorded_groups, submitted_groups, next_group;
    ak_status wait_status, submit_status;
    uint32_t cancel_at_wait; /* counting from 1 */
    uint64_t timeout_ns;
} simulated;

static ak_program program;
static ak_stream *stream;

static ak_status create(ak_backend_device *device, ak_backend_queue **queue)
{
    (void)device;
    *queue = NULL;
    return AK_OK;
}

static void discard(ak_backend_queue *queue)
{
    (void)queue;
    simulated.recorded_groups = 0;
}

static ak_status record(ak_backend_queue *queue, const ak_dispatch *dispatch)
{
    (void)queue;
    assert_true(simulated.submitted - simulated.finished < AK_MAX_SUBMISSIONS);
    assert_int_equal(dispatch->first_group, dispatch->independent ? simulated.next_group : 0);
    simulated.next_group = dispatch->first_group + dispatch->group_count;
    simulated.recorded_groups += dispatch->group_count;
    return AK_OK;
}

static ak_status submit(ak_backend_queue *queue)
{
    assert_true(simulated.recorded_groups > 0);
    if (simulated.submit_status != AK_OK)
        return ak_fail(simulated.submit_status, "simulated fault");
    simulated.queued_ns[simulated.submitted++ % AK_MAX_SUBMISSIONS] =
        simulated.recorded_groups * simulated.group_ns;
    simulated.submitted_groups += simulated.recorded_groups;
    discard(queue);
    return AK_OK;
}

static ak_status await(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns)
{
    (void)queue;
    assert_true(simulated.finished < simulated.submitted);
    simulated.timeout_ns = timeout_ns;
    if (simulated.wait_status != AK_OK)
        return ak_fail(simulated.wait_status, "simulated fault");
    *device_ns = simulated.queued_ns[simulated.finished++ % AK_MAX_SUBMISSIONS];
    return simulated.finished == simulated.cancel_at_wait ? ak_stream_cancel(stream) : AK_OK;
}

static const ak_backend backend = {NO_MEMORY,
                                   .queue_create = create,
                                   .queue_destroy = discard,
                                   .queue_record = record,
                                   .queue_discard = discard,
                                   .queue_submit = submit,
                                   .queue_wait = await};
static ak_device device = {
    .backend = &backend,
    .timeout_ms = AK_DEFAULT_TIMEOUT_MS,
    .target = {.facts = {.name = "simulated", .max_group_count = 65535, .has_timestamps = true},
               .profile = {.compute_units = COMPUTE_UNITS}}};

static int set_up(void **state)
{
    (void)state;
    simulated = (struct simulation){.group_ns = GROUP_NS};
    program.proven_factor = program.typical_factor = 0;
    return ak_stream_create(&device, NULL, &stream);
}

static int tear_down(void **state)
{
    (void)state;
    ak_stream_destroy(stream);
    return 0;
}

static ak_status run(uint32_t group_count)
{
    const ak_launch launch = {
        .group_count = group_count, .first_group_ns = GROUP_NS, .last_group_ns = GROUP_NS};
    return ak_stream_run_launch(stream, &program, &launch);
}

static ak_stream_stats finish(void)
{
    ak_stream_stats stats = {.struct_size = sizeof stats};
    expect_ok(ak_stream_finish(stream));
    expect_ok(ak_stream_get_stats(stream, &stats));
    assert_int_equal(simulated.finished, simulated.submitted);
    return stats;
}

static void small_calls_share_a_submission(void **state)
{
    (void)state;
    for (int i = 0; i < 20; i++)
        expect_ok(run(COMPUTE_UNITS));
    expect_ok(run(0));
    assert_int_equal(simulated.submitted, 0);
    expect_ok(ak_stream_submit(stream));
    assert_int_equal(simulated.finished, 0);
    const ak_stream_stats stats = finish();
    assert_int_equal(stats.dispatch_count, 20);
    assert_int_equal(stats.submission_count, 1);
    assert_int_equal(stats.device_ns, 20 * COMPUTE_UNITS * GROUP_NS);
}

static void a_long_call_is_cut_into_slices(void **state)
{
    (void)state;
    expect_ok(run(10000));
    const ak_stream_stats stats = finish();
    assert_int_equal(simulated.submitted_groups, 10000);
    assert_int_equal(stats.submission_count, 20);
    assert_int_equal(stats.longest_submission_ns, 50000000);
    assert_int_equal(simulated.timeout_ns, UINT64_C(60000000000));
}

static void a_fast_device_is_recognised_from_the_first_slice(void **state)
{
    (void)state;
    simulated.group_ns = GROUP_NS / 100;
    expect_ok(run(20000));
    assert_int_equal(finish().submission_count, 2);
    expect_ok(run(20000));
    assert_int_equal(finish().submission_count, 3);
}

static void a_slow_device_gets_only_one_long_slice(void **state)
{
    (void)state;
    simulated.group_ns = UINT64_C(10) * GROUP_NS;
    expect_ok(run(1500));
    assert_int_equal(finish().submission_count, 1 + 1000 / 50);
}

static void parameters_replace_the_defaults(void **state)
{
    (void)state;
    ak_stream_destroy(stream);
    ak_stream_params params = {.timeout_ms = 7, .slice_us = 2000};
    expect_error(ak_stream_create(&device, &params, &stream), AK_ERROR_INVALID, "struct_size");
    expect_error(ak_stream_create(NULL, NULL, &stream), AK_ERROR_INVALID, "device is NULL");
    assert_null(stream);
    params.struct_size = sizeof params;
    expect_ok(ak_stream_create(&device, &params, &stream));
    expect_ok(run(100));
    assert_int_equal(finish().submission_count, 5);
    assert_int_equal(simulated.timeout_ns, 7000000);
}

static void cancelling_stops_a_call_until_finish_has_said_so(void **state)
{
    (void)state;
    simulated.cancel_at_wait = 2;
    expect_error(run(10000), AK_ERROR_CANCELLED, "cancelled");
    assert_int_equal(simulated.submitted, 1 + AK_MAX_SUBMISSIONS);
    expect_error(run(1), AK_ERROR_CANCELLED, "cancelled");
    expect_error(ak_stream_submit(stream), AK_ERROR_CANCELLED, "cancelled");
    expect_error(ak_stream_finish(stream), AK_ERROR_CANCELLED, "cancelled");
    assert_int_equal(simulated.finished, simulated.submitted);
    expect_ok(run(1));
    assert_int_equal(finish().submission_count, 2 + AK_MAX_SUBMISSIONS);
}

static void cancelling_drops_what_was_not_submitted(void **state)
{
    (void)state;
    expect_ok(run(7));
    expect_ok(ak_stream_cancel(stream));
    expect_error(ak_stream_finish(stream), AK_ERROR_CANCELLED, "cancelled");
    expect_ok(run(2));
    finish();
    assert_int_equal(simulated.submitted_groups, 2);
}

static void finish_can_be_repeated_after_a_timeout(void **state)
{
    (void)state;
    expect_ok(run(10));
    simulated.wait_status = AK_ERROR_TIMEOUT;
    expect_error(ak_stream_finish(stream), AK_ERROR_TIMEOUT, "timeout_ms of 60000");
    simulated.wait_status = AK_OK;
    assert_int_equal(finish().device_ns, 10 * GROUP_NS);
}

static void lost_work_is_never_reported_as_finished(void **state)
{
    (void)state;
    expect_ok(run(10));
    simulated.submit_status = AK_ERROR_OUT_OF_MEMORY;
    expect_error(ak_stream_submit(stream), AK_ERROR_OUT_OF_MEMORY, "simulated fault");
    simulated.submit_status = AK_OK;
    expect_error(run(10), AK_ERROR_OUT_OF_MEMORY, "simulated fault");
    expect_error(ak_stream_finish(stream), AK_ERROR_OUT_OF_MEMORY, "simulated fault");
}

static void destroying_waits_only_for_what_was_submitted(void **state)
{
    (void)state;
    expect_ok(run(10));
    expect_ok(ak_stream_submit(stream));
    expect_ok(run(10));
    ak_stream_destroy(stream);
    stream = NULL;
    assert_int_equal(simulated.submitted, 1);
    assert_int_equal(simulated.finished, 1);
}

static void destroying_keeps_the_message_of_the_failed_call(void **state)
{
    (void)state;
    expect_ok(run(10));
    simulated.wait_status = AK_ERROR_DEVICE_LOST;
    expect_error(ak_stream_finish(stream), AK_ERROR_DEVICE_LOST, "simulated fault");
    const ak_status status = ak_stream_finish(stream);
    ak_stream_destroy(stream);
    stream = NULL;
    expect_error(status, AK_ERROR_DEVICE_LOST, "failed earlier");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(small_calls_share_a_submission, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_long_call_is_cut_into_slices, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_fast_device_is_recognised_from_the_first_slice, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_slow_device_gets_only_one_long_slice, set_up, tear_down),
        cmocka_unit_test_setup_teardown(parameters_replace_the_defaults, set_up, tear_down),
        cmocka_unit_test_setup_teardown(cancelling_stops_a_call_until_finish_has_said_so, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(cancelling_drops_what_was_not_submitted, set_up, tear_down),
        cmocka_unit_test_setup_teardown(finish_can_be_repeated_after_a_timeout, set_up, tear_down),
        cmocka_unit_test_setup_teardown(lost_work_is_never_reported_as_finished, set_up, tear_down),
        cmocka_unit_test_setup_teardown(destroying_waits_only_for_what_was_submitted, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(destroying_keeps_the_message_of_the_failed_call, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
