/* Lists the other ways to serve a plan's problem. */
#include "plan/candidates.h"

#include <attnkit/tuning.h>
#include <string.h>

#include "ops/common/plan.h"

enum {
    MAX_CANDIDATES = 64
};

typedef struct candidate {
    const ak_variant *variant;
    char tunables[AK_REASON_BYTES];
} candidate;

struct ak_candidate_list {
    char class_name[96];
    uint32_t count;
    candidate at[MAX_CANDIDATES];
};

typedef struct lister {
    ak_candidate_list *list;
    ak_plan draft; /* a copy of the plan, with a design of its own */
    const ak_variant *variants[AK_MAX_VARIANTS];
    uint32_t variant_count;
    ak_status fault; /* which would leave the list incomplete */
} lister;

/* Only what the planner refuses is illegal. A probe that does not compile is met again, and
 * reported, when the candidate is built. */
static bool is_legal(lister *state, const ak_variant *variant, const ak_tunable_values *values)
{
    if (state->fault != AK_OK)
        return false;
    const ak_status status =
        ak_plan_design_variant(&state->draft, &state->draft.request, variant, values, 0);
    if (!ak_status_rules_out_variant(status) && status != AK_ERROR_INVALID)
        state->fault = status;
    return status != AK_ERROR_UNSUPPORTED && state->fault == AK_OK;
}

static void consider(lister *state, const ak_variant *variant, const ak_tunable_values *values)
{
    ak_candidate_list *list = state->list;
    if (list->count == MAX_CANDIDATES || !is_legal(state, variant, values))
        return;
    candidate *added = &list->at[list->count];
    added->variant = variant;
    const ak_tuning tuning = ak_plan_tuning(&state->draft);
    ak_tunables_format(variant, &tuning.values, added->tunables, sizeof added->tunables);
    for (const candidate *known = list->at; known < added; known++)
        if (known->variant == variant && strcmp(known->tunables, added->tunables) == 0)
            return;
    list->count++;
}

/* From the end of the table, where the portable variant is. */
static void find_variants(lister *state)
{
    for (uint32_t i = ak_variant_count(); i-- > 0;) {
        const ak_variant *variant = ak_variant_at(i);
        if (variant->operation == state->draft.request.operation && !variant->manual &&
            ak_target_check_variant(&state->draft.device->target, variant) == AK_OK)
            state->variants[state->variant_count++] = variant;
    }
}

/* Each variant as the first `tuning_count` of the profile's tunings leave it. */
static void add_defaults(lister *state, uint32_t tuning_count)
{
    const ak_plan_request *request = &state->draft.request;
    ak_target target = state->draft.device->target;
    target.profile.tuning_count = tuning_count;
    for (uint32_t i = 0; i < state->variant_count; i++) {
        ak_tunable_values values = {{0}};
        ak_target_find_tuning(&target, state->variants[i], request->dtype, request->size,
                              request->phase, &values);
        /* As in planning, a tuning that does not suit the problem gives way to the defaults. */
        if (!is_legal(state, state->variants[i], &values))
            values = (ak_tunable_values){{0}};
        consider(state, state->variants[i], &values);
    }
}

/* These follow from the hardware whatever the tiles, so a row leaves them as the profile has them.
 */
static ak_tunable_values values_of_hardware(const lister *state, const ak_variant *variant)
{
    const ak_plan_request *request = &state->draft.request;
    ak_tunable_values values = {{0}};
    ak_target_find_tuning(&state->draft.device->target, variant, request->dtype, request->size,
                          request->phase, &values);
    for (uint32_t i = 0; i < variant->tunable_count; i++)
        if (strcmp(variant->tunables[i].name, "value_order") != 0 &&
            strcmp(variant->tunables[i].name, "value_loops") != 0)
            values.at[i] = 0;
    return values;
}

static ak_status add_rows(lister *state, ak_tuning problem_class)
{
    const ak_candidate_row *row = ak_operation_row_of(state->draft.request.operation)->candidates;
    for (; row && row->tunables; row++) {
        for (uint32_t i = 0; i < state->variant_count; i++) {
            problem_class.variant = state->variants[i];
            if (!ak_candidate_row_applies(row, &state->draft.device->target.facts, &problem_class))
                continue;
            ak_tunable_values values = values_of_hardware(state, state->variants[i]);
            AK_TRY(ak_tunables_parse(state->variants[i], row->tunables, &values));
            consider(state, state->variants[i], &values);
        }
    }
    return state->fault;
}

static ak_status fill_list(lister *state, const ak_plan *plan)
{
    const ak_tuning problem_class = ak_plan_tuning(plan);
    const char *phase = ak_tuning_phase_words[problem_class.phase];
    ak_append(state->list->class_name, sizeof state->list->class_name, "%s %s %s%s%u-%u",
              ak_operation_name(plan->request.operation), ak_dtype_name(problem_class.dtype),
              phase ? phase : "", phase ? " " : "", problem_class.min_size, problem_class.max_size);
    const ak_profile *profile = &plan->device->target.profile;
    find_variants(state);
    add_defaults(state, profile->built_in_tuning_count);
    add_defaults(state, profile->tuning_count);
    return add_rows(state, problem_class);
}

ak_status ak_candidate_list_create(const ak_plan *plan, ak_candidate_list **list)
{
    AK_REQUIRE(list);
    *list = NULL;
    AK_REQUIRE(plan);
    lister state = {.list = ak_allocate(1, sizeof **list), .draft = *plan};
    state.draft.design = ak_allocate(1, plan->request.design_bytes);
    const ak_status status =
        state.list && state.draft.design ? fill_list(&state, plan) : AK_ERROR_OUT_OF_MEMORY;
    ak_free(state.draft.design);
    if (status == AK_OK)
        *list = state.list;
    else
        ak_free(state.list);
    return status;
}

void ak_candidate_list_destroy(ak_candidate_list *list)
{
    ak_free(list);
}

ak_status ak_candidate_list_get_info(const ak_candidate_list *list, ak_candidate_list_info *info)
{
    AK_REQUIRE(list);
    const ak_candidate_list_info own = {.count = list->count, .class_name = list->class_name};
    return AK_STRUCT_WRITE("info", info, &own, class_name);
}

ak_status ak_candidate_list_get_options(const ak_candidate_list *list, uint32_t index,
                                        ak_plan_options *options)
{
    AK_REQUIRE(list);
    if (index >= list->count)
        return ak_fail(AK_ERROR_INVALID, "index is %u, but there are %u candidates", index,
                       list->count);
    const ak_plan_options own = {.variant = list->at[index].variant->name,
                                 .tunables = list->at[index].tunables};
    return AK_STRUCT_WRITE("options", options, &own, tunables);
}
