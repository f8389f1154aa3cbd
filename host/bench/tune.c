#include "bench/tune.h"

#include "support/system.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

static void give_up(tuned_class *tuned, exit_status status)
{
    tuned->status = status;
    (void)snprintf(tuned->reason, sizeof tuned->reason, "%s", failure_message());
}

static void run_out_of_time(tuned_class *tuned, const char *when)
{
    failure_set("the budget ran out %s", when);
    give_up(tuned, EXIT_NOTHING_RAN);
    tuned->ran_out_of_time = true;
}

/* A plan may also list the tunables of a phase that it lacks. */
static bool describes(const ak_plan_options *options, const ak_plan_info *plan)
{
    text all = {0};
    text_add(&all, ",%s,", plan->tunables);
    bool agrees = strcmp(options->variant, plan->variant) == 0;
    for (const char *item = options->tunables; agrees && *item; item += *item == ',') {
        char one[96];
        size_t length = strcspn(item, ",");
        (void)snprintf(one, sizeof one, ",%.*s,", (int)length, item);
        agrees = strstr(text_string(&all), one) != NULL;
        item += length;
    }
    text_free(&all);
    return agrees;
}

static void add_candidates(tuned_class *tuned, uint32_t count, const ak_plan_info *present,
                           const tune_settings *settings)
{
    for (uint32_t index = 0; index < count; index++) {
        ak_plan_options options = {.struct_size = sizeof options};
        (void)ak_candidate_list_get_options(tuned->list, index, &options);
        bool is_baseline = index == 0 && strcmp(options.variant, "portable") == 0;
        bool is_present = describes(&options, present);
        if (is_baseline || is_present || !settings->variant ||
            strcmp(options.variant, settings->variant) == 0) {
            tuning_class_add_candidate(&tuned->group, &options)->is_present_choice = is_present;
        }
    }
    if (settings->run.tunables) {
        ak_plan_options own = {.struct_size = sizeof own,
                               .variant = settings->variant,
                               .tunables = settings->run.tunables};
        tuning_class_add_candidate(&tuned->group, &own);
    }
}

static ak_status plan_case(const test_case *row, ak_device *device, const ak_plan_options *options,
                           ak_plan **plan)
{
    problem subject;
    ak_status status =
        case_define(row, &subject)
            ? noting_failure(subject.operation->plan(&subject, device, options, plan))
            : AK_ERROR_INVALID;
    problem_free(&subject);
    return status;
}

typedef struct session {
    device_tuning *tuning;
    const tune_settings *settings;
    ak_context *context;
    fleet_device *on;
    stopwatch watch;
    bool has_tried_opening;
    ak_status opened;
    char trouble[1024];
} session;

/* Opens the device when the first task needs it. */
static ak_status get_ready(session *state)
{
    if (!state->has_tried_opening) {
        state->has_tried_opening = true;
        state->opened = fleet_open_device(state->context, state->on);
        if (state->opened == AK_OK) {
            state->opened = stopwatch_open(&state->watch, state->on, state->settings->repeats);
        }
        (void)snprintf(state->trouble, sizeof state->trouble, "%s", failure_message());
    }
    return state->opened;
}

/* Brings the class up to date with a task. True when that is due, and the device is ready. */
static bool is_due(session *state, tuned_class *tuned, const task *which)
{
    task_state found = tuned_class_recall(tuned, which);
    if (found == TASK_DONE || (found == TASK_DUE && get_ready(state) == AK_OK)) {
        return found == TASK_DUE;
    }
    if (!tuned->pick) {
        tuned->group.candidate_count = 0;
    }
    if (found == TASK_DUE) {
        failure_set("%s", state->trouble);
        give_up(tuned, exit_status_of(state->opened));
        tuned_class_record(tuned, which);
    } else {
        give_up(tuned, EXIT_BROKE_DOWN);
    }
    return false;
}

static task task_of_class(const session *state, const char *action, const tuned_class *tuned)
{
    return task_named(0, state->on->info.id, NULL, "%s %s", action, tuned->group.name);
}

/* Names the class of one case, which takes the plan that the library would choose now. */
static void classify(const session *job, tuned_class *tuned)
{
    if (system_seconds() >= job->settings->deadline) {
        run_out_of_time(tuned, "before its turn");
        return;
    }
    ak_plan *plan = NULL;
    ak_plan_info chosen = {.struct_size = sizeof chosen};
    ak_candidate_list_info listed = {.struct_size = sizeof listed};
    ak_status status = plan_case(&tuned->group.cases[0], job->on->device, NULL, &plan);
    THEN(status, noting_failure(ak_candidate_list_create(plan, &tuned->list)));
    if (status == AK_OK) {
        (void)ak_plan_get_info(plan, &chosen);
        (void)ak_candidate_list_get_info(tuned->list, &listed);
        tuned->is_classified = true;
        tuned->group.name = listed.class_name;
        add_candidates(tuned, listed.count, &chosen, job->settings);
    } else {
        give_up(tuned, exit_status_of(status));
    }
    ak_plan_destroy(plan);
}

typedef struct sorting_job {
    const session *state;
    task *tasks; /* by class; those that are not due have no name */
} sorting_job;

static void classify_if_due(void *user, size_t index)
{
    const sorting_job *job = user;
    tuned_class *tuned = &job->state->tuning->classes[index];
    if (job->tasks[index].name[0]) {
        task_enter(&job->tasks[index]);
        classify(job->state, tuned);
        tuned_class_record(tuned, &job->tasks[index]);
        task_leave();
    }
}

static void classify_all(session *state)
{
    device_tuning *tuning = state->tuning;
    sorting_job job = {state, allocate(tuning->class_count, sizeof(task))};
    for (size_t index = 0; index < tuning->class_count; index++) {
        task planning = task_of_class(state, "planning", &tuning->classes[index]);
        if (is_due(state, &tuning->classes[index], &planning)) {
            job.tasks[index] = planning;
        }
    }
    system_run_parallel(tuning->class_count, classify_if_due, &job);
    free(job.tasks);
}

static void tuned_class_free(tuned_class *tuned)
{
    ak_candidate_list_destroy(tuned->list);
    free(tuned->group.cases);
    free(tuned->group.candidates);
}

static void merge_equal_classes(device_tuning *tuning)
{
    size_t kept_count = 0;
    for (size_t index = 0; index < tuning->class_count; index++) {
        tuned_class *next = &tuning->classes[index];
        tuned_class *equal = tuning->classes;
        while (equal < tuning->classes + kept_count &&
               strcmp(equal->group.name, next->group.name) != 0) {
            equal++;
        }
        if (equal == tuning->classes + kept_count) {
            tuning->classes[kept_count++] = *next;
            continue;
        }
        tuning_class *group = &equal->group;
        group->cases = reallocate(group->cases, group->case_count + 1, sizeof *group->cases);
        group->cases[group->case_count++] = next->group.cases[0];
        tuned_class_free(next);
    }
    tuning->class_count = kept_count;
}

/* A pick among the others could then be far slower than no tuning at all. */
static bool missed_present_choice(const tuning_class *group)
{
    for (size_t index = 0; index < group->candidate_count; index++) {
        if (group->candidates[index].is_present_choice &&
            group->candidates[index].ran_out_of_time) {
            return true;
        }
    }
    return false;
}

void tuned_class_decide(tuned_class *tuned)
{
    static const exit_status by_verdict[STATUS_COUNT] = {EXIT_NOTHING_RAN, EXIT_WRONG_NUMBERS,
                                                         EXIT_NOTHING_RAN, EXIT_BROKE_DOWN};
    if (missed_present_choice(&tuned->group)) {
        run_out_of_time(tuned, "before the library's present choice was tried");
        return;
    }
    tuned->pick = tuning_class_pick(&tuned->group);
    exit_status status = EXIT_NOTHING_RAN;
    for (size_t index = 0; index < tuned->group.candidate_count; index++) {
        const outcome *verdict = &tuned->group.candidates[index].verdict;
        status = status == EXIT_NOTHING_RAN ? by_verdict[verdict->status] : status;
        if (verdict->cause == AK_ERROR_INVALID) { /* only the user's own tunables can be */
            failure_set("%s", verdict->message);
            tuned->pick = NULL;
            status = EXIT_BAD_INPUT;
            break;
        }
    }
    if (!tuned->pick) {
        give_up(tuned, status);
    }
}

static void save_pick(tuned_class *tuned, ak_device *device, const char *path)
{
    ak_plan *plan = NULL;
    ak_status status = plan_case(&tuned->group.cases[0], device, &tuned->pick->options, &plan);
    THEN(status, noting_failure(ak_tuning_save(plan, path)));
    tuned->is_saved = status == AK_OK;
    if (status != AK_OK) {
        give_up(tuned, exit_status_of(status));
    }
    ak_plan_destroy(plan);
}

static void race_class(session *state, tuned_class *tuned)
{
    const tune_settings *settings = state->settings;
    if (system_seconds() >= settings->deadline) {
        tuned->group.candidate_count = 0;
        run_out_of_time(tuned, "before its turn");
        return;
    }
    tuning_class_run(&tuned->group, &state->watch, &settings->run, settings->deadline);
    tuned_class_decide(tuned);
}

static void run_class(session *state, tuned_class *tuned)
{
    task racing = task_of_class(state, "tuning", tuned);
    task saving = task_of_class(state, "saving the pick for", tuned);
    if (is_due(state, tuned, &racing)) {
        race_class(state, tuned); /* its candidates have tasks of their own */
        tuned_class_record(tuned, &racing);
    }
    if (tuned->pick && state->settings->path && is_due(state, tuned, &saving)) {
        task_enter(&saving);
        save_pick(tuned, state->on->device, state->settings->path);
        tuned_class_record(tuned, &saving);
        task_leave();
    }
}

device_tuning tune_device(ak_context *context, fleet_device *on, const selection *chosen,
                          const tune_settings *settings)
{
    device_tuning tuning = {on, allocate(chosen->count, sizeof(tuned_class)), chosen->count};
    session state = {.tuning = &tuning, .settings = settings, .context = context, .on = on};
    for (size_t index = 0; index < chosen->count; index++) {
        tuned_class *tuned = &tuning.classes[index];
        tuned->group = (tuning_class){.name = chosen->cases[index].name,
                                      .cases = allocate(1, sizeof(test_case)),
                                      .case_count = 1};
        tuned->group.cases[0] =
            case_sized_for(chosen->cases[index].row, device_is_software(&on->info));
    }
    classify_all(&state);
    merge_equal_classes(&tuning);
    for (size_t index = 0; index < tuning.class_count; index++) {
        if (tuning.classes[index].is_classified) {
            run_class(&state, &tuning.classes[index]);
        }
    }
    stopwatch_close(&state.watch);
    fleet_close_device(on);
    return tuning;
}

void device_tuning_free(device_tuning *tuning)
{
    for (size_t index = 0; index < tuning->class_count; index++) {
        tuned_class_free(&tuning->classes[index]);
    }
    free(tuning->classes);
}
