#include "suite/runner.h"
#include "support/system.h"

/* Neighbouring cases tend to share a program, so threads take them this far apart. A prime. */
static const size_t scatter = 104729;

typedef struct planning_job {
    const selection *chosen;
    const fleet *group;
    const run_settings *settings;
    size_t count;
} planning_job;

void plan_case_ahead(const step *planning, const test_case *sized, ak_device *device,
                     const ak_plan_options *options)
{
    if (step_recall_packet(planning, NULL) != STEP_DUE) {
        return;
    }
    problem subject;
    ak_plan *plan = NULL;
    ak_plan *forward_plan = NULL;
    step_enter(planning);
    if (case_define(sized, &subject)) {
        (void)noting_failure(problem_plan(&subject, device, options, &plan, &forward_plan));
    }
    ak_plan_destroy(plan);
    ak_plan_destroy(forward_plan);
    problem_free(&subject);
    step_record(planning, NULL, 0);
    step_leave();
}

static void plan_one(void *user, size_t task)
{
    const planning_job *job = user;
    size_t pair = (size_t)((uint64_t)task * scatter % job->count);
    const selected_case *which = &job->chosen->cases[pair % job->chosen->count];
    const target *where = &job->group->targets[pair / job->chosen->count];
    const operation *kind = which->row->builder->operation;
    if (!where->on->stream || !target_runs(where, kind->id) ||
        case_is_left_out(which->row, device_is_software(&where->on->info))) {
        return;
    }
    if (job->settings->progress) {
        job->settings->progress("planning", task, job->count, which->name);
    }
    test_case sized = case_sized_for(which->row, device_is_software(&where->on->info));
    ak_plan_options options = plan_options_for(&sized, where, job->settings);
    step planning = step_of_planning(which, where);
    plan_case_ahead(&planning, &sized, where->on->device, &options);
}

void plan_ahead(const selection *chosen, fleet *group, const run_settings *settings)
{
    for (size_t index = 0; index < group->device_count; index++) {
        if (fleet_device_has_target(group, &group->devices[index])) {
            (void)fleet_open_device(group->context, &group->devices[index]);
        }
    }
    planning_job job = {chosen, group, settings, chosen->count * group->target_count};
    system_run_parallel(job.count, plan_one, &job);
}
