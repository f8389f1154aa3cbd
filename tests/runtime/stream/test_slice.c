/* How launches are cut into dispatches, and what finished submissions teach. */
#include <math.h>

#include "stream/slice.h"
#include "support/expect.h"

static const double ms = 1e6;
static const ak_slice_limits gpu = {
    .slice_ns = 50e6, .compute_units = 100, .max_group_count = 65535};
static int programs[AK_SLICE_MAX_SHARES + 2];

static ak_launch flat_launch(uint32_t group_count, double group_ns)
{
    return (ak_launch){
        .group_count = group_count, .first_group_ns = group_ns, .last_group_ns = group_ns};
}

static uint32_t first_slice(ak_launch launch, double time_factor)
{
    return ak_slice_next(&gpu, &(ak_slice_tally){0},
                         &(ak_slice_work){&launch, 0, time_factor, programs});
}

static void add(ak_slice_tally *tally, ak_launch launch, void *program)
{
    ak_slice_add(&gpu, tally, &(ak_slice_work){&launch, 0, 1, program}, launch.group_count);
}

/* The factor, which was 1, after a submission of one program. */
static double corrected(double expected_ns, double measured_ns, bool is_upper_bound)
{
    ak_slice_tally tally = {0};
    ak_launch launch = flat_launch(1000, expected_ns / 1000);
    launch.is_upper_bound = is_upper_bound;
    add(&tally, launch, programs);
    return ak_slice_correct(&tally, ak_slice_dominant(&tally), 1, measured_ns);
}

static void a_slice_is_whole_waves_within_the_time(void **state)
{
    (void)state;
    assert_int_equal(first_slice(flat_launch(5000, 0.01 * ms), 1), 5000);
    assert_int_equal(first_slice(flat_launch(9000, 0.01 * ms), 1), 5000);
    assert_int_equal(first_slice(flat_launch(9000, 0.01 * ms), 3), 1600);
    assert_int_equal(first_slice(flat_launch(9000, 0.01 * ms), 0.5), 9000);
}

static void a_dispatch_keeps_to_the_device_limit(void **state)
{
    (void)state;
    assert_int_equal(first_slice(flat_launch(65535, 1), 1), 65535);
    assert_int_equal(first_slice(flat_launch(65536, 1), 1), 65535);
    assert_int_equal(first_slice(flat_launch(UINT32_MAX, 0), 1), 65535);
}

static void a_slice_fills_the_device_unless_a_wave_is_far_too_long(void **state)
{
    (void)state;
    assert_int_equal(first_slice(flat_launch(9000, 4 * ms), 1), 100);
    assert_int_equal(first_slice(flat_launch(9000, 5 * ms), 1), 80);
    assert_int_equal(first_slice(flat_launch(9000, 5000 * ms), 1), 1);
    assert_int_equal(first_slice(flat_launch(30, 4 * ms), 1), 30);
    assert_int_equal(first_slice(flat_launch(5099, 0.01 * ms), 1), 5099);
    assert_int_equal(first_slice(flat_launch(5100, 0.01 * ms), 1), 5000);
}

static void slices_of_a_sloping_launch_take_equal_time(void **state)
{
    (void)state;
    const ak_launch launch = {.group_count = 200001, .first_group_ns = 20000, .last_group_ns = 0};
    ak_slice_work work = {&launch, 0, 1, programs};
    while (work.first_group < launch.group_count) {
        const uint32_t count = ak_slice_next(&gpu, &(ak_slice_tally){0}, &work);
        assert_in_range(count, gpu.compute_units, launch.group_count - work.first_group);
        double sum_ns = 0;
        for (uint32_t group = work.first_group; group < work.first_group + count; group++)
            sum_ns += 20000 - 0.1 * group;
        work.first_group += count;
        const bool is_last = work.first_group == launch.group_count;
        assert_in_range((uint64_t)sum_ns, is_last ? 0 : 48000000, 50010000);
    }
}

static uint32_t calls_gathered(ak_launch launch)
{
    ak_slice_tally tally = {0};
    while (ak_slice_next(&gpu, &tally, &(ak_slice_work){&launch, 0, 1, programs}) > 0)
        add(&tally, launch, programs);
    return tally.dispatch_count;
}

static void small_calls_are_gathered(void **state)
{
    (void)state;
    assert_int_equal(calls_gathered(flat_launch(1000, 1)), AK_MAX_SUBMISSION_DISPATCHES);
    assert_int_equal(calls_gathered(flat_launch(1000, 0.012 * ms)), 4);
    /* One group leaves the other compute units idle, and takes as long as a wave. */
    assert_int_equal(calls_gathered(flat_launch(1, 0.12 * ms)), 4);
}

static void only_a_dominant_program_is_judged(void **state)
{
    (void)state;
    ak_slice_tally tally = {0};
    assert_null(ak_slice_dominant(&tally));
    for (size_t i = 0; i < AK_COUNT(programs); i++)
        add(&tally, flat_launch(100, 100), &programs[i]);
    assert_null(ak_slice_dominant(&tally));
    add(&tally, flat_launch(100, 10000), &programs[1]);
    assert_ptr_equal(ak_slice_dominant(&tally)->program, &programs[1]);
}

static void slowness_is_learnt_at_once_but_one_stall_is_not_believed(void **state)
{
    (void)state;
    assert_true(fabs(corrected(50 * ms, 500 * ms, false) - 10) < 0.01);
    assert_true(fabs(corrected(50 * ms, 500 * ms, true) - 10) < 0.01);
    assert_true(corrected(0.1 * ms, 5000 * ms, false) == 16);
}

static void speed_is_learnt_with_a_margin_and_never_from_a_bound(void **state)
{
    (void)state;
    assert_true(fabs(corrected(50 * ms, 0.5 * ms, false) - 0.02) < 1e-9);
    assert_true(fabs(corrected(50 * ms, 40 * ms, false) - 0.9) < 1e-9);
    assert_true(corrected(50 * ms, 0.5 * ms, true) == 1);
}

static void overhead_and_missing_times_teach_nothing(void **state)
{
    (void)state;
    assert_true(corrected(0.001 * ms, 0.5 * ms, false) == 1);
    assert_true(corrected(0.5 * ms, 0.01 * ms, false) == 1);
    assert_true(corrected(50 * ms, 0, false) == 1);
    ak_slice_tally tally = {0};
    for (int i = 0; i < AK_MAX_SUBMISSION_DISPATCHES; i++)
        add(&tally, flat_launch(100, 1), programs);
    assert_true(ak_slice_correct(&tally, ak_slice_dominant(&tally), 1, 3 * ms) == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slice_is_whole_waves_within_the_time),
        cmocka_unit_test(a_dispatch_keeps_to_the_device_limit),
        cmocka_unit_test(a_slice_fills_the_device_unless_a_wave_is_far_too_long),
        cmocka_unit_test(slices_of_a_sloping_launch_take_equal_time),
        cmocka_unit_test(small_calls_are_gathered),
        cmocka_unit_test(only_a_dominant_program_is_judged),
        cmocka_unit_test(slowness_is_learnt_at_once_but_one_stall_is_not_believed),
        cmocka_unit_test(speed_is_learnt_with_a_margin_and_never_from_a_bound),
        cmocka_unit_test(overhead_and_missing_times_teach_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
