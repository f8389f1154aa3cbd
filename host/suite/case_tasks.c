/* The names of the steps of `check`, by which its processes know them. */
#include "suite/runner.h"

static step step_on_target(const char *action, const selected_case *which, const target *where)
{
    const operation *done = which->row->builder->operation;
    char kind[96];
    (void)snprintf(kind, sizeof kind, "%s%s (%s)", done->name, done->forward ? " backward" : "",
                   where->variant);
    return step_named(STEP_OF_CASE, where->on->info.id, kind, "%s %s (%s)", action, which->name,
                      where->variant);
}

step step_of_planning(const selected_case *which, const target *where)
{
    return step_on_target("compiling", which, where);
}

step step_of_running(const selected_case *which, const target *where)
{
    return step_on_target("running", which, where);
}

step step_of_reference(const selected_case *which, bool software)
{
    return step_named(STEP_OF_CASE | STEP_ON_HOST, NULL, NULL, "computing the reference of %s%s",
                      which->name, case_is_reduced(which->row, software) ? ", reduced" : "");
}
