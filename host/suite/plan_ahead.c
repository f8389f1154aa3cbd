#include "suite/parts.h"
#include "suite/sharing.h"
#include "support/system.h"

#include <stdatomic.h>

/* Neighbouring cases tend to share a program, so threads take them this far apart. A prime. */
static const size_t scatter = 104729;

typedef struct planning_job {
    const selection *chosen;
    const fleet *group;
    const run_settings *settings;
    size_t count; /* of pairs of a case and a target */
    atomic_size_t visited;
} planning_job;

void plan_case_ahead(const task *planning, const test_case *sized, ak_device *device,
                     const ak_plan_options *options)
{
    if (task_recall_packet(planning, NULL) != TASK_DUE) {
        return;
    }
    problem subject;
    ak_plan *plan = NULL;
    ak_plan *forward_plan = NULL;
    task_enter(planning);
    if (case_define(sized, &subject)) {
        (void)noting_failure(problem_plan(&subject, device, options, &plan, &forward_plan));
    }
    ak_plan_destroy(plan);
    ak_plan_destroy(forward_plan);
    problem_free(&subject);
    task_record(planning, NULL, 0);
    task_leave();
}

/* PoCL compiles one program at a time, so a second thread would only wait for the first. */
static bool compiles_serially(const fleet_device *member)
{
    return device_is_software(&member->info) && member->info.api == AK_API_OPENCL;
}

static const target *target_of(const planning_job *job, size_t pair)
{
    return &job->group->targets[pair / job->chosen->count];
}

static void plan_pair(planning_job *job, size_t pair)
{
    const selected_case *which = &job->chosen->cases[pair % job->chosen->count];
    const target *where = target_of(job, pair);
    bool software = device_is_software(&where->on->info);
    size_t done = atomic_fetch_add(&job->visited, 1);
    if (!where->on->stream || !target_runs(where, which->row->builder->operation->id) ||
        case_is_left_out(which->row, software) || case_goes_elsewhere(which, job->group, where)) {
        return;
    }
    if (job->settings->progress) {
        job->settings->progress("planning", done, job->count, which->name);
    }
    test_case sized = case_sized_for(which->row, software);
    ak_plan_options options = plan_options_for(&sized, where->variant, job->settings);
    task planning = task_of_planning(which, where);
    plan_case_ahead(&planning, &sized, where->on->device, &options);
}

/* The first item takes every pair that must be serial, and each of the others one pair. */
static void plan_item(void *user, size_t item)
{
    planning_job *job = user;
    if (item == 0) {
        for (size_t pair = 0; pair < job->count; pair++) {
            if (compiles_serially(target_of(job, pair)->on)) {
                plan_pair(job, pair);
            }
        }
        return;
    }
    size_t pair = (size_t)((uint64_t)item * scatter % job->count);
    if (!compiles_serially(target_of(job, pair)->on)) {
        plan_pair(job, pair);
    }
}

void plan_ahead(const selection *chosen, fleet *group, const run_settings *settings)
{
    for (size_t index = 0; index < group->device_count; index++) {
        if (fleet_device_has_target(group, &group->devices[index])) {
            (void)fleet_open_device(group->context, &group->devices[index]);
        }
    }
    planning_job job = {chosen, group, settings, chosen->count * group->target_count, 0};
    system_run_parallel(job.count + 1, plan_item, &job);
}
