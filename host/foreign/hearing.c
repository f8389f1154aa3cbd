/* Gives a kernel one case, in a shape that it takes, and judges the results as `verify` does. */
#include "foreign/foreign.h"
#include "ops/attention/cases.h"
#include "support/random.h"
#include "support/system.h"

#include <string.h>

enum {
    USUAL_HEAD_SIZE = 64,
    FEW_QUERIES = 16,
    LONGEST_SQUARE = 4097,
    LONGEST_SQUARE_OF_FEW = 1025
};

/* A few tenths of a second of one core. */
static const double work_budget = 4e8;
static const double glance_budget = 1e6;

void foreign_describe(const test_case *row, char *out, size_t capacity)
{
    test_case copy = *row;
    text sizes = {0};
    option_value offset = row->options.own[ATTENTION_OFFSET];
    bool is_causal = !foreign_is_delta(row) && row->options.own[ATTENTION_CAUSAL].set;
    bool is_top_left = offset.set && offset.whole == 0 && row->shape.q_len != row->shape.kv_len;
    copy.software_shape = row->shape;
    case_add_reduced_sizes(&sizes, &copy);
    (void)snprintf(out, capacity, "%s %s%s%s", element_type_of(case_dtype(row, 0))->name,
                   text_string(&sizes), is_causal ? ", causal" : "",
                   is_top_left ? ", top-left" : "");
    text_free(&sizes);
}

/* A glance at a few rows spares a wrong kernel the whole. */
static bool fits(const submission *given, verdict *found)
{
    bool may_fit = judge_submission(given, UINT32_MAX, glance_budget, found) && !found->wrong;
    verdict_free(found);
    return may_fit && judge_submission(given, UINT32_MAX, work_budget, found) && !found->wrong;
}

/* Many kernels fold the scale into Q or K, and round that to 16 bits again. The results are then
 * held against the reference for those operands, with the same limits. Some do so only on the way
 * back, where their scores then differ from those that were normalised. */
static void allow_early_scale(hearing *heard)
{
    const submission *given = &heard->given;
    bool only_gradients = !(heard->found.wrong >> ATTENTION_OUT & 1U) &&
                          given->subject.tensors[ATTENTION_Q].dtype != AK_F32;
    for (int variant = 0; heard->found.wrong && variant < EARLY_SCALINGS + only_gradients;
         variant++) {
        suspicion idea = {.changed = submission_derive(given)};
        verdict found = {0};
        if (variant == EARLY_SCALINGS) {
            idea.changed.subject.options.own[ATTENTION_ROUNDED_SCORES].set = true;
            text_add(&idea.finding, "the gradients come from scores of 16-bit precision");
        }
        if ((variant == EARLY_SCALINGS || attention_scale_early(&idea, variant)) &&
            fits(&idea.changed, &found)) {
            (void)snprintf(heard->result.note, sizeof heard->result.note, "%s",
                           text_string(&idea.finding));
            verdict_free(&heard->found);
            heard->found = found;
        } else {
            verdict_free(&found);
        }
        submission_free(&idea.changed);
        text_free(&idea.finding);
    }
}

static void judge_results(hearing *heard)
{
    const submission *given = &heard->given;
    outcome *result = &heard->result;
    if (!judge_submission(given, UINT32_MAX, work_budget, &heard->found)) {
        outcome_end(result, STATUS_ERROR);
        return;
    }
    if (!foreign_is_delta(&heard->row)) {
        allow_early_scale(heard);
    }
    outcome_take_verdict(result, given, &heard->found);
    const array *out = &given->results[operation_find_slot(given->subject.operation, "out")];
    if (result->status == STATUS_PASS && result->checked_rows < result->total_rows &&
        !array_is_finite(out)) {
        failure_set("out holds NaN or infinity");
        outcome_end(result, STATUS_FAIL);
    }
}

answer hearing_hold(hearing *heard, foreign *judge, uint64_t seed, guard_kind guard)
{
    static const case_status statuses[] = {STATUS_PASS, STATUS_SKIP, STATUS_SKIP, STATUS_FAIL,
                                           STATUS_ERROR};
    const test_case *row = &heard->row;
    submission *given = &heard->given;
    answer said = ANSWER_NEVER;
    if (foreign_why_not(row)) {
        failure_set("%s", foreign_why_not(row));
    } else if (foreign_is_delta(row) != judge->facts.is_delta) {
        failure_set(judge->facts.is_delta
                        ? "it has gates, so its cases are those of --suite delta-rule"
                        : "it has no parameter g or gk, so it is attention");
    } else if (case_define(row, &given->subject) &&
               row->builder->fill(row, random_key_of_name(seed, row->name), 0, &given->subject)) {
        double start = system_seconds();
        said = kernel_run(&judge->theirs, &given->subject, guard, given->results);
        heard->result.ms = (system_seconds() - start) * 1e3;
    } else {
        said = ANSWER_DECLINED;
    }
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        given->factors[slot] = 1;
    }
    if (guard == GUARD_SHORT_V) {
        /* PyTorch's kernel for the CPU attends to the keys that have a value. */
        option_value *own = given->subject.options.own;
        own[ATTENTION_KV_LEN] = (option_value){true, .whole = (int32_t)row->shape.kv_len / 2};
        own[ATTENTION_OFFSET].set = true;
    }
    if (said == ANSWER_GIVEN) {
        judge_results(heard);
    } else {
        outcome_end(&heard->result, statuses[said]);
    }
    return said;
}

void hearing_free(hearing *heard)
{
    problem_free(&heard->given.subject);
    outputs_free(heard->given.results);
    verdict_free(&heard->found);
    *heard = (hearing){.row = heard->row};
}

static bool has_needles(const test_case *row)
{
    return row->values[ATTENTION_Q].kind == PATTERN_NEEDLES;
}

static bool has_patterns(const test_case *row)
{
    return row->values[ATTENTION_Q].kind || row->values[ATTENTION_V].kind;
}

/* Whether the case is about more than its shape. */
static bool has_subject(const test_case *row)
{
    const option_value *own = row->options.own;
    return has_patterns(row) || row->mask_dtype || row->row_gap || row->options.scale.set ||
           own[ATTENTION_WINDOW_LEFT].set || own[ATTENTION_SOFTCAP].real > 0 || row->k_dtype ||
           (row->flags & (CASE_SINKS | CASE_ALIBI)) || row->value_head_size;
}

static bool align_top_left(test_case *row, const taste *takes)
{
    (void)takes;
    option_value *own = row->options.own;
    bool applies = own[ATTENTION_CAUSAL].set && !own[ATTENTION_OFFSET].set &&
                   row->shape.q_len != row->shape.kv_len && row->shape.q_len > FEW_QUERIES;
    own[ATTENTION_OFFSET] = (option_value){.set = true};
    return applies;
}

static bool change_type(test_case *row, const taste *takes)
{
    bool applies = case_dtype(row, 0) != takes->dtype && (!row->dtype || has_patterns(row));
    row->mask_dtype = row->mask_dtype == case_dtype(row, 0) ? takes->dtype : row->mask_dtype;
    /* ggml's wide queries beside a 16-bit cache become queries of the cache's type. */
    if (row->dtype == AK_F32 && row->k_dtype == row->v_dtype && row->k_dtype &&
        element_is_floating(row->k_dtype)) {
        row->dtype = row->k_dtype;
        return true;
    }
    row->dtype = takes->dtype;
    return applies;
}

static bool change_head_size(test_case *row, const taste *takes)
{
    int64_t size = row->shape.head_size;
    row->shape.head_size = takes->head_size;
    pattern *q = &row->values[ATTENTION_Q];
    if (q->kind == PATTERN_COLUMN && q->index == size - 1) {
        q->index = takes->head_size - 1;
    }
    return size != takes->head_size && (size == USUAL_HEAD_SIZE || has_patterns(row));
}

static bool make_square(test_case *row, const taste *takes)
{
    (void)takes;
    case_shape *shape = &row->shape;
    int64_t longest = shape->q_len <= FEW_QUERIES ? LONGEST_SQUARE_OF_FEW : LONGEST_SQUARE;
    int64_t length = shape->q_len > shape->kv_len ? shape->q_len : shape->kv_len;
    bool applies = shape->q_len != shape->kv_len && !(row->flags & CASE_TIMED) &&
                   (has_subject(row) || shape->head_count != shape->kv_head_count);
    shape->q_len = shape->kv_len = length < longest ? length : longest;
    return applies;
}

static bool ungroup(test_case *row, const taste *takes)
{
    (void)takes;
    case_shape *shape = &row->shape;
    bool applies = shape->head_count != shape->kv_head_count && has_subject(row);
    shape->head_count = shape->kv_head_count = has_needles(row) ? 2 : shape->head_count;
    return applies;
}

static bool make_causal(test_case *row, const taste *takes)
{
    bool applies = takes->needs_causal && !row->options.own[ATTENTION_CAUSAL].set;
    row->options.own[ATTENTION_CAUSAL].set = true;
    return applies;
}

static bool round_lengths(test_case *row, const taste *takes)
{
    case_shape *shape = &row->shape;
    int64_t tile = takes->length;
    bool applies = shape->q_len % tile != 0 || shape->kv_len % tile != 0;
    shape->q_len = (shape->q_len + tile - 1) / tile * tile;
    shape->kv_len = (shape->kv_len + tile - 1) / tile * tile;
    return applies && !(row->flags & CASE_TIMED);
}

/* Counting through the subsets tries every earlier concession before a later, costlier one. */
static concession *const attention_concessions[] = {align_top_left,   change_type, make_causal,
                                                    change_head_size, ungroup,     make_square,
                                                    round_lengths,    NULL};

static bool concede(concession *const *concessions, test_case *row, const taste *takes,
                    unsigned subset)
{
    for (size_t index = 0; concessions[index]; index++) {
        if ((subset >> index & 1U) && !concessions[index](row, takes)) {
            return false;
        }
    }
    return true;
}

/* The kernel has been right on the same case unspoilt. */
static void try_guard(hearing *heard, foreign *judge, uint64_t seed, guard_kind guard)
{
    hearing_free(heard);
    answer said = hearing_hold(heard, judge, seed, guard);
    if (said == ANSWER_GIVEN && heard->result.status == STATUS_FAIL) {
        failure_set("the kernel neither refused the call nor got it right: %s",
                    heard->result.message);
        outcome_end(&heard->result, STATUS_FAIL);
    } else if (said == ANSWER_GIVEN && guard == GUARD_SHORT_V) {
        (void)snprintf(heard->result.note, sizeof heard->result.note,
                       "not refused: the keys without a value were left out");
    }
}

void hearing_fit(hearing *heard, foreign *judge, const test_case *row, uint64_t seed)
{
    *heard = (hearing){.row = *row};
    answer said = hearing_hold(heard, judge, seed, GUARD_NONE);
    outcome refusal = heard->result;
    bool is_changed = false;
    concession *const *concessions =
        foreign_is_delta(row) ? foreign_delta_concessions : attention_concessions;
    unsigned subset_count = 1;
    for (concession *const *one = concessions; *one; one++) {
        subset_count *= 2;
    }
    for (unsigned subset = 1; said == ANSWER_DECLINED && subset < subset_count; subset++) {
        test_case changed = *row;
        if (concede(concessions, &changed, &judge->takes, subset)) {
            hearing_free(heard);
            heard->row = changed;
            said = hearing_hold(heard, judge, seed, GUARD_NONE);
            is_changed = true;
        }
    }
    if (said == ANSWER_DECLINED) {
        heard->result = refusal;
    }
    guard_kind guard = foreign_guard_of(row);
    bool spoils = guard && guard != GUARD_REFUSAL_PASSES && said == ANSWER_GIVEN;
    if (spoils && heard->result.status == STATUS_PASS) {
        try_guard(heard, judge, seed, guard);
    }
    outcome *result = &heard->result;
    if (result->status == STATUS_SKIP && (spoils || guard == GUARD_REFUSAL_PASSES)) {
        *result = (outcome){.note = "refused"};
    } else if (is_changed && result->status != STATUS_SKIP) {
        char shape[96];
        foreign_describe(&heard->row, shape, sizeof shape);
        failure_set("fitted to %s%s%s", shape, result->note[0] ? "; " : "", result->note);
        (void)snprintf(result->note, sizeof result->note, "%s", failure_message());
    }
}
