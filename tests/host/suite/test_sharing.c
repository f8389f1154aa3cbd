/* Which software device runs a case of the quick selection. */
#include "suite/sharing.h"
#include "support/expect.h"
#include "support/text.h"

enum {
    ATTENTION = 1 << AK_OP_ATTENTION,
    BOTH = ATTENTION | 1 << AK_OP_ATTENTION_BACKWARD
};

static fleet_device devices[] = {
    {.info = {.id = "gpu", .kind = AK_DEVICE_DISCRETE}},
    {.info = {.id = "pocl", .kind = AK_DEVICE_SOFTWARE}},
    {.info = {.id = "new", .kind = AK_DEVICE_SOFTWARE}},
    {.info = {.id = "old", .kind = AK_DEVICE_SOFTWARE}},
};

static target targets[] = {
    {&devices[0], "portable", BOTH, NULL}, {&devices[1], "cpu", ATTENTION, NULL},
    {&devices[1], "portable", BOTH, NULL}, {&devices[2], "matrix", BOTH, NULL},
    {&devices[2], "portable", BOTH, NULL}, {&devices[3], "matrix", BOTH, "off"},
    {&devices[3], "portable", BOTH, NULL},
};

static void expect_runners(selection_rules rules, size_t target_count, const char *name,
                           const char *wanted)
{
    const fleet group = {.targets = targets, .target_count = target_count};
    selection chosen;
    text found = {0};
    assert_true(selection_create(&chosen, &rules));
    for (const selected_case *which = chosen.cases; which < chosen.cases + chosen.count; which++) {
        for (const target *where = targets; where < targets + target_count; where++) {
            if (strcmp(which->name, name) == 0 &&
                target_runs(where, which->row->builder->operation->id) &&
                !case_goes_elsewhere(which, &group, where)) {
                text_add(&found, "%s/%s ", where->on->info.id, where->variant);
            }
        }
    }
    assert_string_equal(text_string(&found), wanted);
    text_free(&found);
    selection_free(&chosen);
}

static const char everywhere[] =
    "gpu/portable pocl/cpu pocl/portable new/matrix new/portable old/portable ";

static void each_variant_runs_where_it_ranks_highest(void **state)
{
    (void)state;
    const selection_rules quick = {0};
    expect_runners(quick, 7, "features/sinks", "gpu/portable pocl/cpu new/matrix old/portable ");
    expect_runners(quick, 7, "backward/plain", "gpu/portable pocl/portable new/matrix ");
    expect_runners(quick, 3, "features/sinks", "gpu/portable pocl/cpu pocl/portable ");
    expect_runners(quick, 7, "forward/f16-1x1x77x64", everywhere);
    expect_runners(quick, 7, "edges/huge-equal-scores-head-64", everywhere);
}

static void what_is_asked_for_runs_everywhere(void **state)
{
    (void)state;
    const selection_rules asked[] = {
        {.full = true}, {.suites = "features"}, {.filter = "*/sinks"}, {.names_variant = true}};
    for (size_t index = 0; index < COUNT_OF(asked); index++) {
        expect_runners(asked[index], 7, "features/sinks", everywhere);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_variant_runs_where_it_ranks_highest),
        cmocka_unit_test(what_is_asked_for_runs_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
