#include "bench/tuner.h"

#include "bench/rotation.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

typedef struct session {
    tuning_class *group;
    stopwatch *watch;
    const run_settings *settings;
    double deadline;
    size_t row; /* the case that is being run */
} session;

candidate *tuning_class_add_candidate(tuning_class *group, const ak_plan_options *options)
{
    group->candidates =
        reallocate(group->candidates, group->candidate_count + 1, sizeof(candidate));
    candidate *added = &group->candidates[group->candidate_count++];
    *added = (candidate){.options = *options, .time = timing_none()};
    return added;
}

static bool is_running(const candidate *entry)
{
    return entry->verdict.status == STATUS_PASS;
}

/* Takes failure_message() as the reason. */
static void discard(candidate *entry, case_status status)
{
    outcome_end(&entry->verdict, status);
    entry->time = timing_none();
}

static void show_progress(const session *state, const char *stage, size_t index)
{
    if (state->settings->progress) {
        state->settings->progress(stage, index, state->group->candidate_count, state->group->name);
    }
}

/* The user's own candidate may equal another, hence the number. */
static task task_of_candidate(const session *state, const char *action, size_t index, size_t row)
{
    const tuning_class *group = state->group;
    const ak_plan_options *options = &group->candidates[index].options;
    char kind[96];
    const char *variant = options->variant ? options->variant : "";
    (void)snprintf(kind, sizeof kind, "%s for %s", variant, group->name);
    /* Without the present choice in the race, the pick could be slower than no tuning at all. */
    bool stands_apart = group->candidates[index].is_present_choice;
    return task_named(0, state->watch->on->info.id, stands_apart ? NULL : kind,
                      "%s candidate %zu of %s (%s %s) for %s", action, index + 1, group->name,
                      variant, options->tunables ? options->tunables : "", group->cases[row].name);
}

/* Discards the candidates that took a worker down, and those that were given up for it. */
static void discard_lost(const session *state)
{
    static const char *const actions[] = {"compiling", "checking", "timing"};
    tuning_class *group = state->group;
    for (size_t index = 0; index < group->candidate_count; index++) {
        candidate *entry = &group->candidates[index];
        for (size_t turn = 0; turn < group->case_count * COUNT_OF(actions); turn++) {
            task part = task_of_candidate(state, actions[turn % COUNT_OF(actions)], index,
                                          turn / COUNT_OF(actions));
            if (task_was_lost(&part)) {
                discard(entry, STATUS_ERROR);
            } else if (is_running(entry) && !task_may_run(&part)) {
                discard(entry, STATUS_SKIP);
            }
        }
    }
}

static void build_candidate(void *user, size_t index)
{
    const session *state = user;
    const tuning_class *group = state->group;
    show_progress(state, "building", index);
    for (size_t row = 0; row < group->case_count && system_seconds() < state->deadline; row++) {
        task building = task_of_candidate(state, "compiling", index, row);
        if (is_running(&group->candidates[index])) {
            plan_case_ahead(&building, &group->cases[row], state->watch->on->device,
                            &group->candidates[index].options);
        }
    }
}

static void check_candidate(const session *state, candidate *entry, const prepared_case *prepared)
{
    const fleet_device *on = state->watch->on;
    attempt checking = {0};
    if (!is_running(entry)) {
        return;
    }
    attempt_start(&checking, prepared, on->device, on->stream, &entry->options);
    attempt_close(&checking);
    if (checking.result.status != STATUS_PASS) {
        entry->verdict.cause = checking.result.cause;
        failure_set("%s", checking.result.message);
        discard(entry, checking.result.status);
    }
}

/* Gives each candidate all its first checks at once, so that those that were reached before the
 * deadline can still be timed. `sharp` may be NULL. */
static void check_candidates(const session *state, const prepared_case *prepared,
                             const prepared_case *sharp)
{
    tuning_class *group = state->group;
    for (size_t index = 0; index < group->candidate_count; index++) {
        candidate *entry = &group->candidates[index];
        show_progress(state, "checking", index);
        if (!is_running(entry)) {
            continue;
        }
        if (group->timed_case_count == 0 && system_seconds() >= state->deadline) {
            entry->ran_out_of_time = true;
            failure_set("the budget ran out");
            discard(entry, STATUS_SKIP);
        }
        task checking = task_of_candidate(state, "checking", index, state->row);
        task_enter(&checking);
        if (sharp) {
            check_candidate(state, entry, sharp);
        }
        check_candidate(state, entry, prepared);
        if (task_recall_packet(&checking, NULL) == TASK_DUE) {
            task_record(&checking, NULL, 0); /* once, since a success ends a row of failures */
        }
        task_leave();
    }
}

static void add_time(candidate *entry, const contender *runner, size_t earlier_count)
{
    if (runner->status != AK_OK) {
        failure_set("%s", runner->message);
        discard(entry, STATUS_ERROR);
    } else if (earlier_count == 0) {
        entry->time = runner->result;
    } else {
        double weight = 1 / (double)(earlier_count + 1);
        entry->time.ms *= pow(runner->result.ms / entry->time.ms, weight);
        entry->time.spread += (runner->result.spread - entry->time.spread) * weight;
    }
}

static void race_candidates(const session *state, const problem *subject)
{
    tuning_class *group = state->group;
    rotation inputs = {0};
    rotating_plan *plans = allocate(group->candidate_count, sizeof *plans);
    contender *runners = allocate(group->candidate_count, sizeof *runners);
    task *tasks = allocate(group->candidate_count, sizeof *tasks);
    size_t count = 0;
    for (size_t index = 0; index < group->candidate_count; index++) {
        candidate *entry = &group->candidates[index];
        if (!is_running(entry)) {
            continue;
        }
        tasks[index] = task_of_candidate(state, "timing", index, state->row);
        task_enter(&tasks[index]);
        if (inputs.count == 0 &&
            rotation_open(&inputs, subject, state->watch->on, &entry->options) != AK_OK) {
            discard(entry, STATUS_ERROR);
            rotation_close(&inputs);
        } else if (rotating_plan_open(&plans[index], &inputs, &entry->options) != AK_OK) {
            discard(entry, STATUS_ERROR);
        } else {
            runners[count] = contender_of_plan(&plans[index]);
            runners[count++].blamed = &tasks[index];
        }
        task_leave();
    }
    if (count > 0) {
        (void)stopwatch_race(state->watch, runners, count);
    }
    const contender *runner = runners;
    for (size_t index = 0; index < group->candidate_count; index++) {
        if (is_running(&group->candidates[index])) {
            add_time(&group->candidates[index], runner++, group->timed_case_count);
        }
        rotating_plan_close(&plans[index]);
    }
    group->timed_case_count += count > 0;
    rotation_close(&inputs);
    free(tasks);
    free(runners);
    free(plans);
}

static void run_case(const session *state, const test_case *row)
{
    tuning_class *group = state->group;
    const case_builder *kind = row->builder;
    bool sharpens = kind->sharpen;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        sharpens &= !case_knows(row, slot);
    }
    test_case sharp_row = *row;
    prepared_case prepared = {0};
    prepared_case sharp = {0};
    if (sharpens) {
        sharp_row.max_difference = 0;
        kind->sharpen(&sharp_row);
    }
    task reference = task_named(TASK_ON_HOST, NULL, NULL, "computing the reference of %s for %s",
                                row->name, group->name);
    bool is_prepared = task_may_run(&reference);
    task_enter(&reference);
    is_prepared = is_prepared && prepared_create(&prepared, row, state->settings->seed) &&
                  (!sharpens || prepared_create(&sharp, &sharp_row, state->settings->seed));
    task_leave();
    if (is_prepared) {
        check_candidates(state, &prepared, sharpens ? &sharp : NULL);
        race_candidates(state, &prepared.subject);
    } else {
        for (size_t index = 0; index < group->candidate_count; index++) {
            discard(&group->candidates[index], STATUS_ERROR);
        }
    }
    prepared_free(&sharp);
    prepared_free(&prepared);
}

void tuning_class_run(tuning_class *group, stopwatch *watch, const run_settings *settings,
                      double deadline)
{
    session state = {group, watch, settings, deadline, 0};
    discard_lost(&state);
    system_run_parallel(group->candidate_count, build_candidate, &state);
    for (size_t row = 0; row < group->case_count; row++) {
        if (row > 0 && (group->timed_case_count < row || system_seconds() >= deadline)) {
            break;
        }
        state.row = row;
        run_case(&state, &group->cases[row]);
    }
}

/* However much other work disturbed the samples, a tie spans no more than this. */
static const double widest_tie = 1.25;

static bool has_time(const candidate *entry)
{
    return is_running(entry) && isfinite(entry->time.ms) && entry->time.ms > 0;
}

const candidate *tuning_class_pick(const tuning_class *group)
{
    const candidate *fastest = NULL;
    for (size_t index = 0; index < group->candidate_count; index++) {
        const candidate *entry = &group->candidates[index];
        if (has_time(entry) && (!fastest || entry->time.ms < fastest->time.ms)) {
            fastest = entry;
        }
    }
    if (!fastest) {
        failure_set("%s",
                    group->candidate_count ? "no candidate has a time" : "there is no candidate");
        return NULL;
    }
    const candidate *earliest = group->candidates;
    while (!has_time(earliest) || timing_is_slower(&earliest->time, &fastest->time) ||
           earliest->time.ms > widest_tie * fastest->time.ms) {
        earliest++;
    }
    return earliest;
}
