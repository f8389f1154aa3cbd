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
                         &(ak_slice_work){&launch, 0, {time_factor, time_factor}, programs});
}

static void add(ak_slice_tally *tally, ak_launch launch, void *program)
{
    ak_slice_add(&gpu, tally, &(ak_slice_work){&launch, 0, {1, 1}, program}, launch.group_count);
}

static ak_slice_factors taught(const ak_slice_tally *tally, uint32_t share, double measured_ns)
{
    ak_slice_factors factors = {1, 1};
    ak_slice_correct(tally, &tally->shares[share], measured_ns, &factors);
    return factors;
}

/* The proven factor, which was 1, after a submission of one program. */
static double corrected(double expected_ns, double measured_ns, bool is_upper_bound)
{
    ak_slice_tally tally = {0};
    ak_launch launch = flat_launch(1000, expected_ns / 1000);
    launch.is_upper_bound = is_upper_bound;
    add(&tally, launch, programs);
    return taught(&tally, 0, measured_ns).proven;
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
    ak_slice_work work = {&launch, 0, {1, 1}, programs};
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
    while (ak_slice_next(&gpu, &tally, &(ak_slice_work){&launch, 0, {1, 1}, programs}) > 0)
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

static void each_program_of_a_submission_learns(void **state)
{
    (void)state;
    ak_slice_tally tally = {0};
    add(&tally, flat_launch(100, 0.2 * ms), &programs[0]);
    add(&tally, flat_launch(100, 0.2 * ms), &programs[1]);
    for (size_t i = 2; i < AK_COUNT(programs); i++)
        add(&tally, flat_launch(100, 100), &programs[i]);
    for (uint32_t share = 0; share < 2; share++) {
        expect_near(taught(&tally, share, 1 * ms).proven, 0.1, 1e-9);
        expect_near(taught(&tally, share, 400 * ms).proven, 10, 0.1);
    }
    assert_true(taught(&tally, 2, 1 * ms).proven == 1 && taught(&tally, 2, 400 * ms).proven == 1);
}

static void runs_and_a_tail_are_priced_group_by_group(void **state)
{
    (void)state;
    const ak_launch launch = {.group_count = 1200,
                              .first_group_ns = 400,
                              .last_group_ns = 101,
                              .run_groups = 300,
                              .tail_groups = 200,
                              .tail_group_ns = 7};
    for (uint32_t first = 0; first + 170 <= launch.group_count; first += 103) {
        double sum_ns = 0;
        for (uint32_t group = first; group < first + 170; group++)
            sum_ns += group < 1000 ? 400 - group % 300 : 7;
        ak_slice_tally tally = {0};
        ak_slice_add(&gpu, &tally, &(ak_slice_work){&launch, first, {1, 1}, programs}, 170);
        expect_near(tally.expected_ns, sum_ns, 1e-6);
    }
}

static uint32_t slice_after_quick_calls(bool is_upper_bound, double slice_ns, double typical)
{
    ak_slice_limits limits = gpu;
    ak_launch launch = flat_launch(60000, 0.1 * ms);
    limits.slice_ns = slice_ns;
    launch.is_upper_bound = is_upper_bound;
    return ak_slice_next(&limits, &(ak_slice_tally){0},
                         &(ak_slice_work){&launch, 0, {1, typical}, programs});
}

static void a_bound_is_cut_by_its_usual_time_within_a_safe_limit(void **state)
{
    (void)state;
    assert_int_equal(slice_after_quick_calls(true, 50 * ms, 0.5), 1000);
    assert_int_equal(slice_after_quick_calls(true, 50 * ms, 0.001), 4000);
    assert_int_equal(slice_after_quick_calls(true, 200 * ms, 0.001), 4000);
    assert_int_equal(slice_after_quick_calls(true, 1000 * ms, 0.001), 10000);
    assert_int_equal(slice_after_quick_calls(false, 50 * ms, 0.001), 500);
}

static void slowness_is_learnt_at_once_but_one_stall_is_not_believed(void **state)
{
    (void)state;
    assert_true(fabs(corrected(50 * ms, 500 * ms, false) - 10) < 0.01);
    assert_true(fabs(corrected(50 * ms, 500 * ms, true) - 10) < 0.01);
    assert_true(corrected(0.1 * ms, 5000 * ms, false) == 16);
}

static void speed_is_proven_with_a_margin_and_never_by_a_bound(void **state)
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
    assert_true(taught(&tally, 0, 3 * ms).proven == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slice_is_whole_waves_within_the_time),
        cmocka_unit_test(a_dispatch_keeps_to_the_device_limit),
        cmocka_unit_test(a_slice_fills_the_device_unless_a_wave_is_far_too_long),
        cmocka_unit_test(slices_of_a_sloping_launch_take_equal_time),
        cmocka_unit_test(small_calls_are_gathered),
        cmocka_unit_test(each_program_of_a_submission_learns),
        cmocka_unit_test(runs_and_a_tail_are_priced_group_by_group),
        cmocka_unit_test(a_bound_is_cut_by_its_usual_time_within_a_safe_limit),
        cmocka_unit_test(slowness_is_learnt_at_once_but_one_stall_is_not_believed),
        cmocka_unit_test(speed_is_proven_with_a_margin_and_never_by_a_bound),
        cmocka_unit_test(overhead_and_missing_times_teach_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
