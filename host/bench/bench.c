#include "bench/bench.h"

#include "bench/product.h"
#include "bench/rotation.h"
#include "bench/workload.h"
#include "support/system.h"
#include "support/text.h"

#include <math.h>

typedef struct session {
    device_bench *bench;
    const bench_settings *settings;
    stopwatch watch;
} session;

static ak_plan_options options_for(const session *state, const bench_row *row)
{
    return (ak_plan_options){.struct_size = sizeof(ak_plan_options),
                             .splits = row->sized.splits,
                             .variant = state->settings->variant,
                             .tunables = state->settings->run.tunables};
}

static void show_progress(const session *state, const char *stage, size_t index)
{
    const device_bench *bench = state->bench;
    if (state->settings->run.progress) {
        state->settings->run.progress(stage, index, bench->row_count,
                                      bench->rows[index].which->name);
    }
}

static void measure_startup(const session *state)
{
    device_bench *bench = state->bench;
    const bench_row *row = &bench->rows[0];
    const run_settings *run = &state->settings->run;
    ak_plan_options options = options_for(state, row);
    problem subject;
    show_progress(state, "start-up", 0);
    if (case_define(&row->sized, &subject) &&
        row->sized.builder->fill(&row->sized, run->seed, 0, &subject) &&
        startup_measure(&bench->started, &subject, &bench->on->info, run->context_params,
                        &options)) {
        bench->startup_case = row->which->name;
    } else {
        (void)snprintf(bench->startup_trouble, sizeof bench->startup_trouble, "%s",
                       failure_message());
    }
    problem_free(&subject);
}

static void plan_row(void *user, size_t index)
{
    const session *state = user;
    const bench_row *row = &state->bench->rows[index];
    ak_plan_options options = options_for(state, row);
    show_progress(state, "planning", index);
    plan_case_ahead(&row->sized, state->bench->on->device, &options);
}

static void measure_ceilings(session *state)
{
    ceiling_outcome *outcomes = state->bench->ceilings;
    contender runners[CEILING_COUNT];
    ak_ceiling_kind kinds[CEILING_COUNT];
    size_t count = 0;
    for (ak_ceiling_kind kind = AK_CEILING_BANDWIDTH; kind <= AK_CEILING_MATRIX; kind++) {
        ak_ceiling *ceiling = NULL;
        if (ak_ceiling_create(state->bench->on->device, kind, &ceiling) == AK_OK) {
            kinds[count] = kind;
            runners[count++] = contender_of_ceiling(ceiling);
        } else {
            (void)snprintf(outcomes[kind].reason, sizeof outcomes[kind].reason, "%s",
                           ak_last_error());
        }
    }
    (void)stopwatch_race(&state->watch, runners, count);
    for (size_t index = 0; index < count; index++) {
        ceiling_outcome *outcome = &outcomes[kinds[index]];
        uint64_t work = 0;
        (void)ak_ceiling_get_work(runners[index].user, &work);
        outcome->per_second = (double)work / runners[index].result.ms * 1e3;
        outcome->spread = runners[index].result.spread;
        (void)snprintf(outcome->reason, sizeof outcome->reason, "%.300s", runners[index].message);
        ak_ceiling_destroy(runners[index].user);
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

static void race_row(session *state, bench_row *row, const prepared_case *prepared,
                     rotating_plan *run)
{
    baseline plain;
    baseline_open(&plain, prepared, state->bench->on, state->settings->skips & SKIP_BASELINE);
    bool has_baseline = plain.outcome.status == BASELINE_READY;
    contender runners[] = {contender_of_plan(run), plain.runner};
    row->clocks_were_steady = stopwatch_race(&state->watch, runners, has_baseline ? 2 : 1);
    row->time = runners[0].result;
    row->plain = plain.outcome;
    if (has_baseline) {
        row->plain.time = runners[1].result;
        row->plain.status = baseline_status_of(runners[1].status);
        (void)snprintf(row->plain.reason, sizeof row->plain.reason, "%s", runners[1].message);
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
    status = status == AK_OK ? rotating_plan_open(&run, &inputs, &options) : status;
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
    if (prepared_create(&prepared, &row->sized, state->settings->run.seed)) {
        const problem *subject = &prepared.subject;
        const workload *kind = workload_of(subject->operation);
        row->operation_count = kind->count_operations ? kind->count_operations(subject) : 0;
        row->moved_bytes = workload_bytes(subject);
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

static device_bench list_rows(const fleet_device *on, const selection *chosen)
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
    device_bench bench = list_rows(on, chosen);
    session state = {.bench = &bench, .settings = settings};
    if (!(settings->skips & SKIP_STARTUP)) {
        measure_startup(&state);
    }
    bool is_open = fleet_open_device(context, on) == AK_OK &&
                   stopwatch_open(&state.watch, on, settings->repeats) == AK_OK;
    if (is_open) {
        system_run_parallel(bench.row_count, plan_row, &state);
    }
    if (is_open && !(settings->skips & SKIP_CEILINGS)) {
        measure_ceilings(&state);
    }
    for (size_t index = 0; index < bench.row_count; index++) {
        if (is_open) {
            show_progress(&state, "timing", index);
            run_row(&state, &bench.rows[index]);
        } else {
            outcome_end(&bench.rows[index].checked, STATUS_ERROR);
        }
    }
    stopwatch_close(&state.watch);
    product_forget_programs();
    fleet_close_device(on);
    return bench;
}

double bench_ceiling_share(const device_bench *bench, const bench_row *row, ak_ceiling_kind *bound)
{
    ak_ceiling_kind units =
        variant_uses_matrix_units(row->variant) ? AK_CEILING_MATRIX : AK_CEILING_F32;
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
            if (row->checked.status != STATUS_PASS &&
                workload_of(row->sized.builder->operation)->open_baseline) {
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
