/* How candidates are judged and timed. The real softmax runs on a device, and a candidate's
 * `splits`, which softmax does not take, says how it misbehaves. */
#include "bench/bench.h"
#include "bench/tune.h"
#include "support/cases.h"
#include "support/expect.h"
#include "support/system.h"

#include <stdlib.h>

enum {
    HONEST,
    SLOW_BUT_RIGHT,
    FAST_BUT_WRONG,
    WRONG_WHEN_RAGGED,
    DOES_NOT_BUILD,
    FAILS_WHEN_TIMED
};

enum {
    ROWS = 512,
    WIDTH = 128,
    MAX_PLANS = 4096
};

static fleet_device member = {
    .info = {.id = "auto", .kind = AK_DEVICE_SOFTWARE, .memory_bytes = 1 << 20}};
static ak_context *context;
static struct {
    const ak_plan *plan;
    uint32_t manner;
} plans[MAX_PLANS];
static _Atomic size_t plan_count;

static ak_status plan_in_manner(const problem *subject, ak_device *device,
                                const ak_plan_options *options, ak_plan **plan)
{
    ak_plan_options own = {.struct_size = sizeof own, .variant = "portable"};
    own.tunables = options->splits == DOES_NOT_BUILD ? "threads=1024,thread_vectors=3" : NULL;
    ak_status status = softmax_operation.plan(subject, device, &own, plan);
    size_t index = plan_count++ % MAX_PLANS;
    plans[index].plan = *plan;
    plans[index].manner = options->splits;
    return status == AK_ERROR_INVALID ? AK_ERROR_COMPILE : status;
}

static ak_status record_in_manner(const problem *subject, const device_call *call,
                                  const ak_plan *plan, ak_stream *stream)
{
    static int failing_calls;
    size_t index = plan_count - 1;
    while (plans[index].plan != plan) {
        index--;
    }
    uint32_t manner = plans[index].manner;
    ak_tensor x = *call->tensors[SOFTMAX_X];
    ak_tensor out = *call->tensors[SOFTMAX_OUT];
    device_call changed = {.tensors = {[SOFTMAX_X] = &x, [SOFTMAX_OUT] = &out}};
    if (manner == FAST_BUT_WRONG) {
        out.sizes[0] = x.sizes[0] = x.sizes[0] > 3 ? 3 : x.sizes[0];
    }
    if (manner == WRONG_WHEN_RAGGED) {
        out.sizes[1] = x.sizes[1] = x.sizes[1] / 4 * 4;
    }
    if (manner == FAILS_WHEN_TIMED && ++failing_calls > 4) {
        return AK_ERROR_TIMEOUT;
    }
    ak_status status = AK_OK;
    for (int turn = 0; turn < (manner == SLOW_BUT_RIGHT ? 50 : 1) && status == AK_OK; turn++) {
        status = softmax_operation.record(subject, &changed, plan, stream);
    }
    return status;
}

static tuned_class race(const uint32_t *manners, size_t count, double seconds)
{
    static operation mannered;
    static case_builder builder;
    static test_case row;
    mannered = softmax_operation;
    mannered.plan = plan_in_manner;
    mannered.record = record_in_manner;
    builder = softmax_builder;
    builder.operation = &mannered;
    row = (test_case){.name = "race", .builder = &builder, MATRIX(ROWS, WIDTH), .dtype = AK_F32};
    tuned_class tuned = {.group = {.name = "race", .cases = &row, .case_count = 1}};
    for (size_t index = 0; index < count; index++) {
        ak_plan_options options = {.struct_size = sizeof options, .splits = manners[index]};
        tuning_class_add_candidate(&tuned.group, &options);
    }
    stopwatch watch;
    expect_ok(stopwatch_open(&watch, &member, 5));
    tuning_class_run(&tuned.group, &watch, &(run_settings){0}, system_seconds() + seconds);
    stopwatch_close(&watch);
    tuned_class_decide(&tuned);
    return tuned;
}

static void expect_discarded(const candidate *entry, case_status status, const char *reason)
{
    assert_int_equal(entry->verdict.status, status);
    expect_text(entry->verdict.message, reason);
    assert_true(isnan(entry->time.ms));
}

static void a_fast_but_wrong_candidate_loses(void **state)
{
    (void)state;
    const uint32_t manners[] = {SLOW_BUT_RIGHT, FAST_BUT_WRONG, WRONG_WHEN_RAGGED, DOES_NOT_BUILD,
                                FAILS_WHEN_TIMED};
    tuned_class tuned = race(manners, COUNT_OF(manners), 600);
    const candidate *entries = tuned.group.candidates;
    assert_ptr_equal(tuned.pick, &entries[0]);
    assert_true(entries[0].time.ms > 0);
    expect_discarded(&entries[1], STATUS_FAIL, "elements are wrong");
    expect_discarded(&entries[2], STATUS_FAIL, "elements are wrong");
    expect_discarded(&entries[3], STATUS_ERROR, "thread_vectors");
    expect_discarded(&entries[4], STATUS_ERROR, "timeout");
    free(tuned.group.candidates);
}

static void without_a_time_there_is_no_pick(void **state)
{
    (void)state;
    static const struct {
        size_t count;
        double seconds;
        uint32_t manner;
        exit_status status;
        const char *reason;
    } races[] = {
        {1, 600, FAST_BUT_WRONG, EXIT_WRONG_NUMBERS, "no candidate has a time"},
        {1, 600, DOES_NOT_BUILD, EXIT_BROKE_DOWN, "no candidate has a time"},
        {1, -1, HONEST, EXIT_NOTHING_RAN, "no candidate has a time"},
        {0, 600, HONEST, EXIT_NOTHING_RAN, "there is no candidate"},
    };
    for (size_t index = 0; index < COUNT_OF(races); index++) {
        tuned_class tuned = race(&races[index].manner, races[index].count, races[index].seconds);
        assert_null(tuned.pick);
        assert_int_equal(tuned.status, races[index].status);
        expect_text(tuned.reason, races[index].reason);
        free(tuned.group.candidates);
    }
}

static void the_fastest_wins_and_ties_go_to_the_earlier(void **state)
{
    (void)state;
    static const struct {
        double ms[3], spread;
        size_t winner;
    } races[] = {
        {{1, 0.5, 0.7}, 0, 1}, {{1, 0.99, 0.98}, 0, 0}, {{1, 0.98, 0.96}, 0, 1},
        {{1, 0.9, 2}, 0.2, 0}, {{1, 0.9, 2}, 0.05, 1},  {{NAN, INFINITY, 5}, 0, 2},
        {{0, -1, 5}, 0, 2},    {{2, 1.2, 1}, 30, 1},
    };
    for (size_t index = 0; index < COUNT_OF(races); index++) {
        candidate *entries = allocate(3, sizeof *entries);
        for (size_t place = 0; place < 3; place++) {
            entries[place].time =
                (timing){.ms = races[index].ms[place], .spread = races[index].spread};
        }
        tuning_class group = {.candidates = entries, .candidate_count = 3};
        assert_ptr_equal(tuning_class_pick(&group), &entries[races[index].winner]);
        free(entries);
    }
}

static void a_short_budget_never_replaces_an_untried_choice(void **state)
{
    (void)state;
    candidate entries[2] = {{.time.ms = 9},
                            {.verdict.status = STATUS_SKIP, .ran_out_of_time = true}};
    tuned_class tuned = {.group = {.candidates = entries, .candidate_count = 2}};
    tuned_class_decide(&tuned);
    assert_ptr_equal(tuned.pick, &entries[0]);
    entries[1].is_present_choice = true;
    tuned.pick = NULL;
    tuned_class_decide(&tuned);
    assert_null(tuned.pick);
    expect_text(tuned.reason, "budget");
}

static char turns[64];

static ak_status take_turn(void *user, size_t call_count, double *seconds)
{
    const char *letter = user;
    turns[strlen(turns)] = *letter;
    *seconds = (double)call_count * (*letter == 'a' ? 0.01 : 0.02);
    return AK_OK;
}

/* Posing as a GPU, the device is warmed, which takes a second the first time. */
static void contenders_take_turns_on_warm_clocks(void **state)
{
    (void)state;
    fleet_device posing = member;
    posing.info.kind = AK_DEVICE_DISCRETE;
    contender runners[] = {{.measure = take_turn, .user = "a"},
                           {.measure = take_turn, .user = "b"}};
    stopwatch watch;
    expect_ok(stopwatch_open(&watch, &posing, 4));
    double start = system_seconds();
    (void)stopwatch_race(&watch, runners, 2);
    assert_true(system_seconds() - start >= 1 && isfinite(watch.best_heater_ms));
    stopwatch_close(&watch);
    assert_string_equal(turns, "ababbaabba");
    expect_near(runners[1].result.ms, 20, 1e-4);

    timing time = timing_of((double[]){100, 3, 1, 4, 2}, 5);
    expect_near(time.ms, 3, 0);
    expect_near(time.spread, 2.0 / 3, 1e-6);
}

static void a_wrong_kernel_is_not_timed(void **state)
{
    (void)state;
    operation mannered = softmax_operation;
    mannered.plan = plan_in_manner;
    mannered.record = record_in_manner;
    case_builder builder = softmax_builder;
    builder.operation = &mannered;
    test_case row = {.name = "x",
                     .builder = &builder,
                     MATRIX(ROWS, WIDTH),
                     .dtype = AK_F32,
                     .splits = FAST_BUT_WRONG};
    fleet_device own = {.info = member.info};
    device_bench bench = bench_device(
        context, &own,
        &(selection){.cases = &(selected_case){.name = "own/x", .row = &row}, .count = 1},
        &(bench_settings){.skips = SKIP_CEILINGS | SKIP_STARTUP});
    assert_int_equal(bench.rows[0].checked.status, STATUS_FAIL);
    assert_true(isnan(bench.rows[0].time.ms));
    free(bench.rows);
}

static int open_device(void **state)
{
    (void)state;
    ak_context_params params = {.struct_size = sizeof params, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    return ak_context_create(&params, &context) != AK_OK ||
           fleet_open_device(context, &member) != AK_OK;
}

static int close_device(void **state)
{
    (void)state;
    fleet_close_device(&member);
    ak_context_destroy(context);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fast_but_wrong_candidate_loses),
        cmocka_unit_test(without_a_time_there_is_no_pick),
        cmocka_unit_test(the_fastest_wins_and_ties_go_to_the_earlier),
        cmocka_unit_test(a_short_budget_never_replaces_an_untried_choice),
        cmocka_unit_test(contenders_take_turns_on_warm_clocks),
        cmocka_unit_test(a_wrong_kernel_is_not_timed),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
