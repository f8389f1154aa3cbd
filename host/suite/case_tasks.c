/* A case on a target: its plan options, and the names by which processes know its tasks. */
#include "suite/parts.h"

static task task_on_target(const char *action, const selected_case *which, const target *where)
{
    const operation *done = which->row->builder->operation;
    char kind[96];
    (void)snprintf(kind, sizeof kind, "%s%s (%s)", done->name, done->forward ? " backward" : "",
                   where->variant);
    return task_named(TASK_OF_CASE, where->on->info.id, kind, "%s %s (%s)", action, which->name,
                      where->variant);
}

task task_of_planning(const selected_case *which, const target *where)
{
    return task_on_target("compiling", which, where);
}

task task_of_running(const selected_case *which, const target *where)
{
    return task_on_target("running", which, where);
}

task task_of_reference(const selected_case *which, bool software)
{
    return task_named(TASK_OF_CASE | TASK_ON_HOST, NULL, NULL, "computing the reference of %s%s",
                      which->name, case_is_reduced(which->row, software) ? ", reduced" : "");
}

ak_plan_options plan_options_for(const test_case *row, const char *variant,
                                 const run_settings *settings)
{
    return (ak_plan_options){.struct_size = sizeof(ak_plan_options),
                             .splits = row->splits,
                             .variant = variant,
                             .tunables = settings->tunables};
}
