/* What the runner is made of, which `bench` and `tune` use too. */
#ifndef HOST_SUITE_PARTS_H
#define HOST_SUITE_PARTS_H

#include "files/shard.h"
#include "fleet/fleet.h"
#include "suite/explanation.h"
#include "suite/selection.h"

typedef struct run_settings {
    uint64_t seed;
    const char *tunables;
    const ak_context_params *context_params; /* those of the fleet's context */
    const shard *tokens;                     /* for the training cases */
    /* Told how far a stage has come; may be called from several threads at once. May be NULL. */
    void (*progress)(const char *stage, size_t done, size_t total, const char *name);
} run_settings;

typedef struct case_result {
    const selected_case *which;
    const target *where;
    outcome result;
    const explanation *explained; /* of somebody else's result; may be NULL */
} case_result;

/* Lists without opening, and leaves out an API whose driver took a worker down. `variant` is NULL
 * for all but the manual ones. On failure, gives the exit status and leaves the cause in
 * failure_message(). Call fleet_free in any event. */
exit_status fleet_create(fleet *group, ak_context *context, const char *selector,
                         const char *variant);

ak_plan_options plan_options_for(const test_case *row, const char *variant,
                                 const run_settings *settings);

/* The tasks of a case on a target: building its programs ahead, and running it. */
task task_of_planning(const selected_case *which, const target *where);
task task_of_running(const selected_case *which, const target *where);

/* The task that makes the inputs and the expected outputs of a case at one size. */
task task_of_reference(const selected_case *which, bool software);

/* Plans as the task `planning`, if that is due. The device keeps the programs. A failure is met
 * again, and reported, when the case runs. */
void plan_case_ahead(const task *planning, const test_case *sized, ak_device *device,
                     const ak_plan_options *options);

/* Builds the programs that the cases need, on every core, so that no case waits for a compiler. */
void plan_ahead(const selection *chosen, fleet *group, const run_settings *settings);

/* Runs a CASE_DECIMAL_COMMA case, in contexts of its own. No other thread may be at work. */
outcome run_in_comma_locale(const prepared_case *prepared, const target *where,
                            const run_settings *settings);

/* Opens `path`, or with NULL generates a shard, if any chosen case trains. */
bool training_open_shard(const selection *chosen, const char *path, uint64_t seed, shard *tokens);

/* Runs a CASE_TRAINING case for each entry that has not yet ended; their devices are open.
 * Records every entry's result. */
void run_training(const test_case *row, const run_settings *settings, case_result *entries,
                  size_t count);

#endif
