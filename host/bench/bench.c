#include "bench/bench.h"

#include "bench/rotation.h"
#include "bench/workload.h"
#include "support/system.h"
#include "support/text.h"
#include "timing/product.h"

#include <math.h>
#include <string.h>

typedef struct session {
    device_bench *bench;
    const bench_settings *settings;
    ak_context *context;
    fleet_device *on;
    stopwatch watch;
    bool has_tried_opening;
    char trouble[1024]; /* why the device did not open */
} session;

static task task_of_row(const session *state, const char *action, const bench_row *row)
{
    const operation *done = row->sized.builder->operation;
    char kind[96];
    (void)snprintf(kind, sizeof kind, "%s%s", done->name, done->forward ? " backward" : "");
    return task_named(TASK_OF_CASE, state->on->info.id, kind, "%s %s", action, row->which->name);
}

static task task_of_baseline(const session *state, const bench_row *row)
{
    return task_named(TASK_OF_CASE, state->on->info.id, "the baseline",
                      "running the baseline of %s", row->which->name);
}

static ak_plan_options options_for(const session *state, const bench_row *row)
{
    return plan_options_for(&row->sized, state->settings->variant, &state->settings->run);
}

static void show_progress(const session *state, const char *stage, size_t index)
{
    const device_bench *bench = state->bench;
    if (state->settings->run.progress) {
        state->settings->run.progress(stage, index, bench->row_count,
                                      bench->rows[index].which->name);
    }
}

typedef struct startup_result {
    startup times; /* without its strings */
    char trouble[512];
} startup_result;

static void time_startup(const session *state, const bench_row *row, startup_result *result)
{
    const run_settings *run = &state->settings->run;
    ak_plan_options options = options_for(state, row);
    problem subject;
    if (!case_define(&row->sized, &subject) ||
        !row->sized.builder->fill(&row->sized, run->seed, 0, &subject) ||
        !startup_measure(&result->times, &subject, &state->on->info, run->context_params,
                         &options)) {
        (void)snprintf(result->trouble, sizeof result->trouble, "%s", failure_message());
    }
    problem_free(&subject);
}

static void measure_startup(const session *state)
{
    device_bench *bench = state->bench;
    task measuring = task_named(0, state->on->info.id, NULL, "measuring start-up");
    startup_result result = {0};
    task_state found = task_recall(&measuring, &result, sizeof result);
    if (found == TASK_DUE) {
        show_progress(state, "start-up", 0);
        task_enter(&measuring);
        time_startup(state, &bench->rows[0], &result);
        task_record(&measuring, &result, sizeof result);
        task_leave();
    } else if (found != TASK_DONE) {
        (void)snprintf(result.trouble, sizeof result.trouble, "%s", failure_message());
    }
    bench->started = result.times;
    startup_find_driver_cache(&bench->started, &state->on->info);
    (void)snprintf(bench->startup_trouble, sizeof bench->startup_trouble, "%s", result.trouble);
    bench->startup_case = result.trouble[0] ? NULL : bench->rows[0].which->name;
}

static void plan_row(void *user, size_t index)
{
    const session *state = user;
    const bench_row *row = &state->bench->rows[index];
    ak_plan_options options = options_for(state, row);
    task planning = task_of_row(state, "compiling", row);
    show_progress(state, "planning", index);
    plan_case_ahead(&planning, &row->sized, state->on->device, &options);
}

/* Opens the device and builds the programs, when the first task needs them. */
static bool get_ready(session *state)
{
    if (!state->has_tried_opening) {
        state->has_tried_opening = true;
        if (fleet_open_device(state->context, state->on) == AK_OK &&
            stopwatch_open(&state->watch, state->on, state->settings->repeats) == AK_OK) {
            system_run_parallel(state->bench->row_count, plan_row, state);
        } else {
            (void)snprintf(state->trouble, sizeof state->trouble, "%s", failure_message());
        }
    }
    return !state->trouble[0] || FAIL("%s", state->trouble);
}

static void measure_ceilings(session *state)
{
    ceiling_outcome *outcomes = state->bench->ceilings;
    const size_t size_bytes = sizeof state->bench->ceilings;
    task measuring = task_named(0, state->on->info.id, NULL, "measuring the ceilings");
    task_state found = task_recall(&measuring, outcomes, size_bytes);
    if (found == TASK_DUE && get_ready(state)) {
        task_enter(&measuring);
        ceilings_measure(&state->watch, outcomes);
        task_leave();
    } else if (found != TASK_DONE) {
        for (ceiling_outcome *one = outcomes; one < outcomes + CEILING_COUNT; one++) {
            (void)snprintf(one->reason, sizeof one->reason, "%s", failure_message());
        }
    }
    if (found == TASK_DUE) {
        task_record(&measuring, outcomes, size_bytes);
    }
}

static void check_row(const session *state, bench_row *row, const prepared_case *prepared)
{
    const fleet_device *on = state->bench->on;
    ak_plan_options options = options_for(state, row);
    attempt checking = {0};
    uint64_t held_bytes = memory_watch_start(on->device);
    attempt_start(&checking, prepared, on->device, on->stream, &options);
    row->peak_bytes = memory_watch_peak(on->device, held_bytes);
    const ak_plan_info *info = &checking.run.plan_info;
    if (info->variant) {
        (void)snprintf(row->variant, sizeof row->variant, "%s", info->variant);
        (void)snprintf(row->tunables, sizeof row->tunables, "%s", info->tunables);
        (void)snprintf(row->passed_over, sizeof row->passed_over, "%s", info->passed_over);
    }
    attempt_close(&checking);
    row->checked = checking.result;
}

static void open_baseline(const session *state, const task *running, const prepared_case *prepared,
                          baseline *plain)
{
    bool may_run = task_may_run(running);
    task_enter(running);
    baseline_open(plain, prepared, state->on, (state->settings->skips & SKIP_BASELINE) || !may_run);
    task_leave();
    if (!may_run && plain->outcome.status == BASELINE_SKIPPED) {
        plain->outcome.status = BASELINE_FAILED;
        (void)snprintf(plain->outcome.reason, sizeof plain->outcome.reason, "%s",
                       failure_message());
    }
    plain->runner.blamed = running;
}

static void race_row(session *state, bench_row *row, const prepared_case *prepared,
                     rotating_plan *run)
{
    baseline plain;
    task running = task_of_baseline(state, row);
    open_baseline(state, &running, prepared, &plain);
    bool has_baseline = plain.outcome.status == BASELINE_READY;
    contender runners[] = {contender_of_plan(run), plain.runner};
    row->clocks_were_steady = stopwatch_race(&state->watch, runners, has_baseline ? 2 : 1);
    row->time = runners[0].result;
    row->plain = plain.outcome;
    if (has_baseline) {
        row->plain.time = runners[1].result;
        row->plain.status = baseline_status_of(runners[1].status);
        (void)snprintf(row->plain.reason, sizeof row->plain.reason, "%s", runners[1].message);
        task_record(&running, NULL, 0);
    }
    if (runners[0].status == AK_OK) {
        row->host = stopwatch_time_host(&state->watch, &runners[0]);
    } else {
        failure_set("%s", runners[0].message);
        outcome_end(&row->checked, STATUS_ERROR);
    }
    baseline_close(&plain);
}

static void time_row(session *state, bench_row *row, const prepared_case *prepared)
{
    ak_plan_options options = options_for(state, row);
    rotation inputs;
    rotating_plan run = {0};
    ak_status status = rotation_open(&inputs, &prepared->subject, state->bench->on, &options);
    THEN(status, rotating_plan_open(&run, &inputs, &options));
    if (status == AK_OK) {
        row->input_copies = inputs.count;
        race_row(state, row, prepared, &run);
    } else {
        outcome_end(&row->checked, status == AK_ERROR_OUT_OF_MEMORY ? STATUS_SKIP : STATUS_ERROR);
    }
    rotating_plan_close(&run);
    rotation_close(&inputs);
}

static void run_row(session *state, bench_row *row)
{
    prepared_case prepared;
    task reference = task_of_reference(row->which, device_is_software(&state->on->info));
    task_enter(&reference);
    bool is_prepared = prepared_create(&prepared, &row->sized, state->settings->run.seed);
    task_leave();
    if (is_prepared) {
        const problem *subject = &prepared.subject;
        const case_builder *kind = row->sized.builder;
        row->operation_count = kind->count_operations ? kind->count_operations(subject) : 0;
        row->moved_bytes = workload_traffic_bytes(kind, subject);
        row->essential_bytes = workload_essential_bytes(subject);
        check_row(state, row, &prepared);
    } else {
        outcome_end(&row->checked, STATUS_ERROR);
    }
    if (row->checked.status == STATUS_PASS) {
        time_row(state, row, &prepared);
    }
    prepared_free(&prepared);
}

/* Gives the row its results, unless it is still to be run. */
static bool is_due(const session *state, const task *timing_it, bench_row *row)
{
    const task parts[] = {task_of_row(state, "compiling", row), task_of_baseline(state, row),
                          task_of_reference(row->which, device_is_software(&state->on->info))};
    bench_row recalled;
    task_state found = task_recall(timing_it, &recalled, sizeof recalled);
    if (found == TASK_DONE) {
        recalled.which = row->which;
        recalled.sized = row->sized;
        *row = recalled;
        return false;
    }
    for (size_t index = 0; index < COUNT_OF(parts); index++) {
        found = task_was_lost(&parts[index]) ? TASK_LOST : found;
    }
    outcome_end_by_task(&row->checked, found);
    row->was_lost = found == TASK_LOST;
    return found == TASK_DUE;
}

static void settle_row(session *state, size_t index)
{
    bench_row *row = &state->bench->rows[index];
    task timing_it = task_of_row(state, "timing", row);
    if (state->settings->variant) {
        (void)snprintf(row->variant, sizeof row->variant, "%s", state->settings->variant);
    }
    if (!is_due(state, &timing_it, row)) {
        return;
    }
    if (get_ready(state)) {
        show_progress(state, "timing", index);
        task_enter(&timing_it);
        run_row(state, row);
        task_leave();
    } else {
        outcome_end(&row->checked, STATUS_ERROR);
    }
    task_record(&timing_it, row, sizeof *row);
}

device_bench bench_list_rows(const fleet_device *on, const selection *chosen)
{
    device_bench bench = {
        .on = on, .rows = allocate(chosen->count, sizeof(bench_row)), .row_count = chosen->count};
    for (size_t kind = 0; kind < CEILING_COUNT; kind++) {
        bench.ceilings[kind] = (ceiling_outcome){NAN, NAN, "skipped"};
    }
    for (size_t index = 0; index < chosen->count; index++) {
        const selected_case *which = &chosen->cases[index];
        bench.rows[index] =
            (bench_row){.which = which,
                        .sized = case_sized_for(which->row, device_is_software(&on->info)),
                        .time = timing_none(),
                        .host = {NAN, NAN},
                        .plain.time = timing_none()};
    }
    return bench;
}

device_bench bench_device(ak_context *context, fleet_device *on, const selection *chosen,
                          const bench_settings *settings)
{
    device_bench bench = bench_list_rows(on, chosen);
    session state = {.bench = &bench, .settings = settings, .context = context, .on = on};
    if (!(settings->skips & SKIP_STARTUP)) {
        measure_startup(&state);
    }
    if (!(settings->skips & SKIP_CEILINGS)) {
        measure_ceilings(&state);
    }
    for (size_t index = 0; index < bench.row_count; index++) {
        settle_row(&state, index);
    }
    stopwatch_close(&state.watch);
    product_forget_programs();
    fleet_close_device(on);
    return bench;
}

double bench_ceiling_share(const device_bench *bench, const bench_row *row, ak_ceiling_kind *bound)
{
    bool has_units = strcmp(row->variant, "matrix") == 0 || strcmp(row->variant, "wmma") == 0;
    ak_ceiling_kind units = has_units ? AK_CEILING_MATRIX : AK_CEILING_F32;
    double moving = (double)row->moved_bytes / bench->ceilings[AK_CEILING_BANDWIDTH].per_second;
    double computing =
        row->operation_count > 0 ? row->operation_count / bench->ceilings[units].per_second : 0;
    *bound = computing > moving ? units : AK_CEILING_BANDWIDTH;
    return isnan(moving + computing) ? NAN : fmax(moving, computing) * 1e3 / row->time.ms;
}

exit_status bench_gate(const device_bench *benches, size_t count, double min_speedup)
{
    text slow = {0};
    text unknown = {0};
    size_t judged_count = 0;
    for (const device_bench *bench = benches; bench < benches + count; bench++) {
        for (const bench_row *row = bench->rows; row < bench->rows + bench->row_count; row++) {
            baseline_status status = row->plain.status;
            double speedup = row->plain.time.ms / row->time.ms;
            judged_count += status != BASELINE_NONE;
            if (row->checked.status != STATUS_PASS && row->sized.builder->open_baseline) {
                text_add(&unknown, "\n  %s on %s was not timed", row->which->name,
                         bench->on->info.id);
            } else if (status == BASELINE_READY && !(speedup >= min_speedup)) {
                text_add(&slow, "\n  %s on %s: %.3gx", row->which->name, bench->on->info.id,
                         speedup);
            } else if (status != BASELINE_READY && status != BASELINE_NONE &&
                       status != BASELINE_TOO_LARGE) {
                text_add(&unknown, "\n  %s on %s has no baseline: %s", row->which->name,
                         bench->on->info.id, row->plain.reason);
            }
        }
    }
    exit_status status = EXIT_PASSED;
    if (slow.length > 0) {
        status = EXIT_TOO_SLOW;
        failure_set("slower than --min-speedup %g:%s", min_speedup, text_string(&slow));
    } else if (unknown.length > 0 || judged_count == 0) {
        status = EXIT_NOTHING_RAN;
        failure_set("--min-speedup cannot be judged:%s",
                    unknown.length ? text_string(&unknown) : " no selected case has a baseline");
    }
    text_free(&slow);
    text_free(&unknown);
    return status;
}
