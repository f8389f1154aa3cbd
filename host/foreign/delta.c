/* What judging a Python function of the delta rule does differently from one of attention. */
#include "foreign/foreign.h"
#include "ops/delta/cases.h"

bool foreign_is_delta(const test_case *row)
{
    return row->builder == &delta_builder;
}

const char *foreign_why_not_delta(const test_case *row)
{
    const option_value *own = row->options.own;
    if (row->options.layout == LAYOUT_THD || own[DELTA_RULE_TILED_HEADS].set ||
        own[DELTA_RULE_TRANSPOSED_STATE].set || own[DELTA_RULE_HISTORY_COUNT].set ||
        own[DELTA_RULE_PIECE_TOKENS].set) {
        return "a kernel is given no packed sequences, tiled heads, transposed state or history";
    }
    if (row->junk.slots || row->traits[DELTA_RULE_RESETS] || case_breaks_a_rule(row) ||
        row->values[DELTA_RULE_STATE].a > 65504 || row->shape.q_len == 0) {
        return "it tests a promise that only attnkit makes";
    }
    return NULL;
}

/* The patterns of other inputs may count on the sizes, and a timed case must stay what it is. */
static bool may_change(const test_case *row)
{
    return !(row->flags & CASE_TIMED) && row->values[DELTA_RULE_Q].kind != PATTERN_MATRIX;
}

static bool ungroup(test_case *row, const taste *takes)
{
    (void)takes;
    bool applies = row->shape.kv_head_count != row->shape.head_count && may_change(row);
    row->shape.kv_head_count = row->shape.head_count;
    return applies;
}

static bool leave_out(test_case *row, int trait)
{
    bool applies = !row->traits[trait] && may_change(row) && !case_knows(row, DELTA_RULE_OUT);
    row->traits[trait] = true;
    return applies;
}

static bool drop_state(test_case *row, const taste *takes)
{
    (void)takes;
    return leave_out(row, DELTA_RULE_WITHOUT_STATE);
}

static bool drop_beta(test_case *row, const taste *takes)
{
    (void)takes;
    return leave_out(row, DELTA_RULE_WITHOUT_BETA);
}

static bool change_type(test_case *row, const taste *takes)
{
    bool applies = !row->dtype && takes->dtype != AK_F16 && may_change(row);
    row->dtype = takes->dtype;
    return applies;
}

static bool change_head_size(test_case *row, const taste *takes)
{
    bool applies = row->shape.head_size == DELTA_RULE_USUAL_SIZE && may_change(row) &&
                   !row->traits[DELTA_RULE_UNNORMALISED];
    row->shape.head_size = takes->head_size;
    return applies;
}

concession *const foreign_delta_concessions[] = {ungroup,    change_type, change_head_size,
                                                 drop_state, drop_beta,   NULL};

test_case foreign_delta_taster(taste offer, bool has_beta)
{
    return (test_case)DELTA_RULE(
        "taste", SHAPE(1, 2, 2, offer.length, offer.length, offer.head_size), .dtype = offer.dtype,
        .traits[DELTA_RULE_WITHOUT_STATE] = true, .traits[DELTA_RULE_WITHOUT_BETA] = !has_beta);
}
