/* Cross-entropy over chunks of logits.
 *
 * A row's summary is its maximum, its sum relative to that, and its target's logit. Once every row
 * is finished, one group tallies the losses, and a last pass turns logits into their gradients. */
#include "runtime/ops/logits/kernels/logits_rows.h"

#define EMPTY_SUMMARY make_uint4(bits_of(LOWEST_SCORE), 0u, 0u, 0u)
#define NO_ROW 0xFFFFFFFFu
#define EMPTY_TALLY make_uint4(0u, 0u, NO_ROW, 0u)
#define TOTALS (args.views[LOGITS_TOTALS].address)

FUNCTION float score_at(CONTEXT, float logit, uint column)
{
    return column >= args.column_count || is_minus_infinity(logit) ? HIDDEN_SCORE
                                                                   : visible_score(logit);
}

FUNCTION float4 scores_at(CONTEXT, float4 logits, uint column)
{
    return make_float4(score_at(PASS, logits.x, column), score_at(PASS, logits.y, column + 1u),
                       score_at(PASS, logits.z, column + 2u),
                       score_at(PASS, logits.w, column + 3u));
}

FUNCTION uint4 summarise_vector(CONTEXT, float4 logits, uint row, uint column)
{
    float4 scores = scores_at(PASS, logits, column);
    float maximum = fmax(fmax(fmax(scores.x, scores.y), fmax(scores.z, scores.w)), LOWEST_SCORE);
    float sum = sum_of(fast_exp2((scores - maximum) * LOG2_E));
    uint place = self.target - (args.first_column + column);
    return make_uint4(bits_of(maximum), bits_of(sum),
                      place < 4u ? bits_of(component(logits, place)) : 0u, 0u);
}

FUNCTION uint4 combine(CONTEXT, uint4 a, uint4 b)
{
    if (args.pass == LOGITS_PASS_TALLY)
        return make_uint4(bits_of(float_of(a.x) + float_of(b.x)), a.y + b.y, smaller(a.z, b.z), 0u);
    float maximum = fmax(float_of(a.x), float_of(b.x));
    float sum = float_of(a.y) * score_weight(float_of(a.x), maximum, LOG2_E) +
                float_of(b.y) * score_weight(float_of(b.x), maximum, LOG2_E);
    return make_uint4(bits_of(maximum), bits_of(sum), a.z | b.z, 0u);
}

#include "runtime/ops/logits/kernels/logits_scan.h"

FUNCTION uint target_of(CONTEXT, uint row)
{
    return load_u32(ROW_OF(LOGITS_TOKENS, row));
}

FUNCTION void finish_row(CONTEXT, uint row)
{
    uint4 whole = combine_slots(PASS, row);
    uint target = target_of(PASS, row);
    float sum = whole.y == 0u ? 1.0f : float_of(whole.y);
    uint loss = bits_of((float_of(whole.x) - visible_score(float_of(whole.z))) + log(sum));
    loss = whole.z == MINUS_INFINITY_BITS ? INFINITY_BITS : loss;
    if (target >= args.vocabulary_size)
        loss = to_int(target) == IGNORED_TARGET ? 0u : NAN_BITS;
    store_u32x4(ROW_OF(LOGITS_ROWS, row), make_uint4(whole.x, bits_of(1.0f / sum), loss, 0u));
    if ((args.flags & LOGITS_HAS_ROW_LOSSES) != 0u)
        store_u32(ROW_OF(LOGITS_ROW_LOSSES, row), loss);
}

FUNCTION uint4 tally_share(CONTEXT)
{
    uint4 own = EMPTY_TALLY;
    KEPT_FOR (uint row = thread_index(); row < args.row_count; row += GROUP_THREADS) {
        uint target = target_of(PASS, row);
        bool counts = target < args.vocabulary_size;
        bool is_bad = !counts && to_int(target) != IGNORED_TARGET;
        own = combine(PASS, own,
                      make_uint4(load_u32(ROW_OF(LOGITS_ROWS, row) + 8u), counts ? 1u : 0u,
                                 is_bad ? args.first_row + row : NO_ROW, 0u));
    }
    return own;
}

/* Every launch writes the mean so far, and the last one's stays. */
FUNCTION void add_to_totals(CONTEXT, uint4 tally)
{
    if (args.first_row != 0u)
        tally = combine(PASS, load_u32x4(TOTALS), tally);
    store_u32x4(TOTALS, tally);
    float mean = float_of(tally.x) / to_float(LARGER(tally.y, 1u));
    store_u32(args.views[LOGITS_LOSS].address, tally.z == NO_ROW ? bits_of(mean) : NAN_BITS);
    if (tally.z != NO_ROW)
        report_fault(LOGITS_FAULTS, FAULT_TARGETS);
    if ((args.flags & LOGITS_HAS_REPORT) != 0u) {
        store_u32(args.views[LOGITS_REPORT].address, tally.y);
        store_u32(args.views[LOGITS_REPORT].address + 4u, tally.z);
    }
}

FUNCTION void differentiate(CONTEXT, uint row, uint segment)
{
    uint4 stats = load_u32x4(ROW_OF(LOGITS_ROWS, row));
    uint4 totals = load_u32x4(TOTALS);
    uint target = target_of(PASS, row);
    float scale = args.scale / to_float(LARGER(totals.y, 1u));
    float otherwise = float_of(to_int(target) == IGNORED_TARGET ? 0u : NAN_BITS);
    EACH_COLUMN(segment)
    {
        float4 scores = scores_at(PASS, LOAD_LOGITS(row), column);
        float4 gradient = fast_exp2((scores - float_of(stats.x)) * LOG2_E) * float_of(stats.y);
        uint place = target - (args.first_column + column);
        gradient -= make_float4(place == 0u ? 1.0f : 0.0f, place == 1u ? 1.0f : 0.0f,
                                place == 2u ? 1.0f : 0.0f, place == 3u ? 1.0f : 0.0f);
        store_four(ROW_OF(LOGITS_GRADIENT, row), column, args.column_count, form_dtype(args.form),
                   args.aligned != 0u,
                   target < args.vocabulary_size ? gradient * scale : splat4(otherwise));
    }
}

FUNCTION void run_pass(CONTEXT, uint group)
{
    uint row = group / args.segment_count;
    uint segment = group % args.segment_count;
    bool summarises = args.pass == LOGITS_PASS_SUMMARISE;
    bool tallies = args.pass == LOGITS_PASS_TALLY;
    uint4 own = EMPTY_SUMMARY;
    if (summarises) {
        self.target = target_of(PASS, row);
        own = summarise_share(PASS, row, segment);
    } else if (tallies) {
        own = tally_share(PASS);
    } else if (args.pass == LOGITS_PASS_GRADIENT) {
        differentiate(PASS, row, segment);
    } else if (group * GROUP_THREADS + thread_index() < args.row_count) {
        finish_row(PASS, group * GROUP_THREADS + thread_index());
    }
    uint4 whole = combine_group(PASS, own, summarises || tallies);
    if (thread_index() == 0u && tallies)
        add_to_totals(PASS, whole);
    if (thread_index() == 0u && summarises)
        add_to_slot(PASS, row, segment, whole);
}

DEFINE_ENTRY(run_pass)
