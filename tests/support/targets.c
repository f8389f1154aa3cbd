#include "support/targets.h"

#include "suite/parts.h"
#include "support/expect.h"

void on_each_target(ak_operation id, void (*body)(const target *where))
{
    on_each_target_of(id, NULL, body);
}

void on_each_target_of(ak_operation id, const char *variant, void (*body)(const target *where))
{
    ak_context *context = NULL;
    ak_context_params params = {.struct_size = sizeof params, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    fleet group;
    int count = 0;
    expect_ok(ak_context_create(&params, &context));
    assert_int_equal(fleet_create(&group, context, "all", variant), EXIT_PASSED);
    for (const target *where = group.targets; where < group.targets + group.target_count; where++) {
        if (target_runs(where, id)) {
            expect_ok(fleet_open_device(context, where->on));
            body(where);
            count++;
        }
    }
    assert_true(count > 0);
    fleet_free(&group);
    ak_context_destroy(context);
}

void start_trial(trial *run, const problem *subject, const target *where)
{
    ak_plan_options options = {.struct_size = sizeof options, .variant = where->variant};
    expect_ok(trial_open(run, subject, where->on->device, &options));
    expect_ok(trial_upload(run));
}
