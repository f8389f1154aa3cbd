/* Cross-entropy over chunks of logits.
 *
 * Rows are first summarised. Once every row is finished, one group tallies the losses, and a last
 * pass turns logits into their gradients. On matrix units the products do the first and the last.
 */
#include "runtime/kernels/operand_chunks.h"
#include "runtime/ops/logits/kernels/logits_rows.h"

#include "runtime/ops/logits/kernels/loss_terms.h"

#define NO_ROW 0xFFFFFFFFu
#define EMPTY_TALLY make_uint4(0u, 0u, NO_ROW, 0u)
#define TOTALS (args.views[LOGITS_TOTALS].address)

FUNCTION uint4 summarise_vector(CONTEXT, float4 logits, uint row, uint column)
{
    float4 scores = scores_at(PASS, logits, column);
    float maximum = raise_maximum(LOWEST_SCORE, scores);
    float sum = sum_of(weights_of(scores, maximum));
    uint place = self.target - (args.first_column + column);
    return make_uint4(bits_of(maximum), bits_of(sum),
                      place < 4u ? bits_of(component(logits, place)) : 0u, 0u);
}

FUNCTION uint4 combine(CONTEXT, uint4 a, uint4 b)
{
    if (args.pass == LOGITS_PASS_TALLY)
        return make_uint4(bits_of(float_of(a.x) + float_of(b.x)), a.y + b.y, smaller(a.z, b.z), 0u);
    return merge_summaries(a, b);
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
    store_u32x4(ROW_OF(LOGITS_ROWS, row), make_uint4(whole.x, bits_of(1.0f / sum), loss, target));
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
    float scale = mean_scale(PASS, TOTALS);
    EACH_COLUMN(segment)
    store_four(ROW_OF(LOGITS_GRADIENT, row), column, args.column_count, form_dtype(args.form),
               args.aligned != 0u, gradient_at(PASS, LOAD_LOGITS(row), column, stats, scale));
}

/* An ignored row may hold anything, and its gradient of 0 would not hide NaN from dweight. The copy
 * has rows of whole chunks, as matrix units want them. */
FUNCTION void copy_counted(CONTEXT, uint row)
{
    bool is_ignored = to_int(target_of(PASS, row)) == IGNORED_TARGET;
    KEPT_FOR (uint column = thread_index() * CHUNK_ELEMENTS; column < args.column_count;
              column += GROUP_THREADS * CHUNK_ELEMENTS) {
        uint64_t source = ROW_OF(LOGITS_INPUT, row);
        uint4 chunk = args.aligned != 0u ? load_u32x4(source + column * 2u)
                                         : gather_chunk(source, column, args.column_count);
        store_u32x4(ROW_OF(LOGITS_GRADIENT, row) + column * 2u,
                    is_ignored ? make_uint4(0u, 0u, 0u, 0u) : chunk);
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
    } else if (args.pass == LOGITS_PASS_COPY) {
        copy_counted(PASS, group);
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
