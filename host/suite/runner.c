#include "suite/runner.h"

#include "suite/sharing.h"
#include "support/system.h"

#include <stdio.h>
#include <stdlib.h>

/* One case at one size, on the targets that run that size. */
typedef struct heat {
    const run_settings *settings;
    ak_context *context;
    case_result *entries;
    attempt *attempts;
    size_t count;
    task reference;
} heat;

static void retire(fleet_device *member, const char *reason)
{
    (void)snprintf(member->trouble, sizeof member->trouble, "%.500s", reason);
}

static bool open_or_end(ak_context *context, fleet_device *member, outcome *result)
{
    if (member->trouble[0]) {
        failure_set("the device failed earlier: %s", member->trouble);
        outcome_end(result, STATUS_SKIP);
    } else if (fleet_open_device(context, member) != AK_OK) {
        outcome_end(result, STATUS_ERROR);
        retire(member, failure_message());
    }
    return !member->trouble[0];
}

static void retire_if_lost(fleet_device *member, const outcome *result)
{
    if (result->cause == AK_ERROR_TIMEOUT || result->cause == AK_ERROR_DEVICE_LOST) {
        retire(member, result->message);
    }
}

static void run_training_heat(const heat *work, const test_case *row)
{
    for (case_result *entry = work->entries; entry < work->entries + work->count; entry++) {
        (void)open_or_end(work->context, entry->where->on, &entry->result);
    }
    run_training(row, work->settings, work->entries, work->count);
    for (case_result *entry = work->entries; entry < work->entries + work->count; entry++) {
        retire_if_lost(entry->where->on, &entry->result);
    }
}

static void start_entry(const heat *work, size_t index, const prepared_case *prepared)
{
    const target *where = work->entries[index].where;
    attempt *state = &work->attempts[index];
    if (!open_or_end(work->context, where->on, &state->result)) {
        return;
    }
    if (prepared->row->flags & CASE_DECIMAL_COMMA) {
        state->result = run_in_comma_locale(prepared, where, work->settings);
    } else {
        ak_plan_options options = plan_options_for(prepared->row, where->variant, work->settings);
        attempt_start(state, prepared, where->on->device, where->on->stream, &options);
    }
}

typedef struct round_job {
    const heat *work;
    const prepared_case *prepared;
    bool on_every_core; /* the software devices take their turns at once */
} round_job;

static void run_entry(const round_job *job, size_t index)
{
    const prepared_case *prepared = job->prepared;
    attempt *state = &job->work->attempts[index];
    const case_result *entry = &job->work->entries[index];
    task running = task_of_running(entry->which, entry->where);
    task_enter(&running);
    if (prepared->round == 0) {
        start_entry(job->work, index, prepared);
    } else {
        attempt_continue(state, prepared);
    }
    retire_if_lost(entry->where->on, &state->result);
    if (prepared->round + 1 >= prepared->row->rounds) {
        attempt_close(state);
        task_record(&running, &state->result, sizeof state->result);
    }
    task_leave();
}

static bool runs_in_parallel(const round_job *job, size_t index)
{
    return job->on_every_core && device_is_software(&job->work->entries[index].where->on->info);
}

/* A device's entries are neighbours and share a stream, so the task of the first runs them all. */
static void run_device(void *user, size_t first)
{
    const round_job *job = user;
    const case_result *entries = job->work->entries;
    const fleet_device *member = entries[first].where->on;
    if (!runs_in_parallel(job, first) || (first > 0 && entries[first - 1].where->on == member)) {
        return;
    }
    for (size_t index = first; index < job->work->count && entries[index].where->on == member;
         index++) {
        run_entry(job, index);
    }
}

/* Software drivers finish compiling at a program's first run, on one thread each. A locale belongs
 * to the whole process, so a case that changes it runs alone. */
static void run_round(const heat *work, const prepared_case *prepared)
{
    round_job job = {work, prepared,
                     prepared->round == 0 && !(prepared->row->flags & CASE_DECIMAL_COMMA)};
    system_run_parallel(work->count, run_device, &job);
    for (size_t index = 0; index < work->count; index++) {
        if (!runs_in_parallel(&job, index)) {
            run_entry(&job, index);
        }
    }
}

static void run_heat(heat *work, const test_case *row)
{
    if (row->flags & CASE_TRAINING) {
        run_training_heat(work, row);
        return;
    }
    work->attempts = allocate(work->count, sizeof *work->attempts);
    prepared_case prepared;
    task_enter(&work->reference);
    bool ready = prepared_create(&prepared, row, work->settings->seed);
    task_leave();
    while (ready) {
        run_round(work, &prepared);
        if (prepared.round + 1 >= row->rounds) {
            break;
        }
        task_enter(&work->reference);
        ready = prepared_advance(&prepared);
        task_leave();
    }
    for (size_t index = 0; index < work->count; index++) {
        attempt *state = &work->attempts[index];
        if (!ready) {
            task running = task_of_running(work->entries[index].which, work->entries[index].where);
            outcome_end(&state->result, STATUS_ERROR);
            attempt_close(state);
            task_record(&running, &state->result, sizeof state->result);
        }
        work->entries[index].result = state->result;
    }
    prepared_free(&prepared);
    free(work->attempts);
}

/* Gives the entry its result, unless it is still to be run. */
static bool is_due(case_result *entry, const task *reference)
{
    task planning = task_of_planning(entry->which, entry->where);
    task running = task_of_running(entry->which, entry->where);
    task_state state = task_recall(&running, &entry->result, sizeof entry->result);
    if (state != TASK_DONE && (task_was_lost(&planning) || task_was_lost(reference))) {
        state = TASK_LOST;
    }
    outcome_end_by_task(&entry->result, state);
    return state == TASK_DUE;
}

static void run_case(const selected_case *which, bool reduced, const fleet *group,
                     const run_settings *settings, result_list *results)
{
    heat work = {.settings = settings,
                 .context = group->context,
                 .entries = allocate(group->target_count, sizeof *work.entries),
                 .reference = task_of_reference(which, reduced)};
    size_t *places = allocate(group->target_count, sizeof *places);
    for (size_t index = 0; index < group->target_count; index++) {
        const target *where = &group->targets[index];
        bool software = device_is_software(&where->on->info);
        if (!target_runs(where, which->row->builder->operation->id) ||
            case_is_left_out(which->row, software) ||
            case_is_reduced(which->row, software) != reduced) {
            continue;
        }
        if (case_goes_elsewhere(which, group, where)) {
            results->shared_count++;
            continue;
        }
        case_result *entry = &results->items[results->count++];
        *entry = (case_result){.which = which, .where = where};
        if (is_due(entry, &work.reference)) {
            places[work.count] = results->count - 1;
            work.entries[work.count++] = *entry;
        }
    }
    if (work.count > 0) {
        test_case sized = case_sized_for(which->row, reduced);
        run_heat(&work, &sized);
    }
    for (size_t index = 0; index < work.count; index++) {
        results->items[places[index]] = work.entries[index];
    }
    free(places);
    free(work.entries);
}

static void skip_where_left_out(const selected_case *which, const fleet *group,
                                result_list *results)
{
    for (const target *where = group->targets; where < group->targets + group->target_count;
         where++) {
        if (target_runs(where, which->row->builder->operation->id) &&
            case_is_left_out(which->row, device_is_software(&where->on->info))) {
            case_result *item = &results->items[results->count++];
            *item = (case_result){.which = which, .where = where};
            failure_set("too slow to build or run on a software device; --full-size runs it");
            outcome_end(&item->result, STATUS_SKIP);
        }
    }
}

result_list run_cases(const selection *chosen, fleet *group, const run_settings *settings)
{
    result_list results = {.items =
                               allocate(chosen->count * group->target_count, sizeof(case_result))};
    plan_ahead(chosen, group, settings);
    for (size_t index = 0; index < chosen->count; index++) {
        if (settings->progress) {
            settings->progress("checking", index, chosen->count, chosen->cases[index].name);
        }
        run_case(&chosen->cases[index], false, group, settings, &results);
        run_case(&chosen->cases[index], true, group, settings, &results);
        skip_where_left_out(&chosen->cases[index], group, &results);
    }
    return results;
}
