/* From dot products to scores, and from a row's statistics to its result. Every attention variant
 * shares this.
 *
 * With RAW_SCORES the score is the bare dot product, and the scale is folded into the exponent. */
#ifndef AK_KERNELS_ATTENTION_SOFTMAX_H
#define AK_KERNELS_ATTENTION_SOFTMAX_H

#include "runtime/ops/attention/kernels/attention_tile.h"

#include "runtime/kernels/scores.h"
#include "runtime/ops/attention/kernels/dropout.h"

/* What the loop over keys needs of a row. */
STRUCT(row_rules)
{
    int position;
    float slope; /* ALiBi's, or the mask's factor */
    uint64_t mask_row;
};

FUNCTION row_rules load_row_rules(CONTEXT, attention_row row)
{
    row_rules rules;
    rules.position = row.position;
    rules.slope = 0.0f;
    rules.mask_row = address_of_mask_row(PASS, row);
#if HAS_ALIBI || HAS_MASK_FACTORS
    rules.slope = load_element(args.views[VIEW_SLOPES].address, row.head, DTYPE_F32);
#endif
    return rules;
}

/* Scale, softcap and ALiBi, in that order. */
FUNCTION float unmasked_score(CONTEXT, row_rules rules, uint key, float product)
{
    float score = RAW_SCORES != 0 ? product : product * args.dot_scale;
#if HAS_SOFTCAP
    score = args.softcap * safe_tanh(score);
#endif
#if HAS_ALIBI
    score -= rules.slope * fabs(to_float(rules.position - to_int(key)));
#endif
    return score;
}

/* That is the score where no mask applies. */
FUNCTION float plain_score(CONTEXT, row_rules rules, uint key, float product)
{
    return RAW_SCORES != 0 ? product : visible_score(unmasked_score(PASS, rules, key, product));
}

/* Those, then the mask. */
FUNCTION float score_of(CONTEXT, row_rules rules, uint key, uint kv_len, float product)
{
#if RAW_SCORES && !MASK_DTYPE
    return product;
#elif HAS_MASK_FACTORS
    float term =
        load_element(rules.mask_row, smaller(key, kv_len - 1u) * args.mask_key_stride, MASK_DTYPE);
    /* The inner clamp keeps the product from being fused, so that both passes round it alike. */
    float score = unmasked_score(PASS, rules, key, product) + visible_score(rules.slope * term);
    return is_minus_infinity(term) ? HIDDEN_SCORE : visible_score(score);
#else
    return masked_score(unmasked_score(PASS, rules, key, product), rules.mask_row,
                        smaller(key, kv_len - 1u) * args.mask_key_stride);
#endif
}

/* Causal, window and kv_len. Only steps that are not plain need it. */
FUNCTION float bounded_score(CONTEXT, row_rules rules, uint key, uint kv_len, float score)
{
    int first = rules.position - args.window_left;
    int last = min(rules.position + args.window_right, to_int(kv_len) - 1);
    return to_int(key) >= first && to_int(key) <= last ? score : HIDDEN_SCORE;
}

/* Returns what a row's accumulated output must be multiplied by. Of the threads that share the row,
 * the one that `is_leader` stores its LSE and its statistics. */
FUNCTION float finish_row(CONTEXT, attention_row row, float maximum, float sum, bool is_leader)
{
    bool is_empty = sum == 0.0f;
    float top = maximum * args.score_unit;
    float shrink = 1.0f;
    float sink_weight = 0.0f;
    uint empty_lse_bits = MINUS_INFINITY_BITS;
    if (CALL_IS(CALL_HAS_SINKS)) {
        float sink = load_element(args.views[VIEW_SINKS].address, row.head, DTYPE_F32);
        empty_lse_bits = bits_of(sink);
        if (!is_minus_infinity(sink)) {
            float lesser = fast_exp2(-fabs(sink - top) * LOG2_E);
            shrink = sink > top ? lesser : 1.0f;
            sink_weight = sink > top ? 1.0f : lesser;
            top = fmax(sink, top);
        }
    }
    sum = is_empty ? 1.0f : sum * shrink + sink_weight;
    float factor = is_empty ? 0.0f : shrink / sum;
    float sink_share = is_empty ? 0.0f : sink_weight / sum;
    if (row.is_broken) { /* it has no keys, so it is empty too */
        empty_lse_bits = NAN_BITS;
        factor = float_of(NAN_BITS);
        sink_share = factor;
    }
    if (is_leader && CALL_IS(CALL_HAS_LSE))
        store_u32(ADDRESS_OF_ROW(VIEW_LSE, row),
                  is_empty ? empty_lse_bits : bits_of(top + log(sum)));
    if (is_leader && CALL_IS(CALL_HAS_STATS))
        store_vector(ADDRESS_OF_ROW(VIEW_STATS, row), 0u, DTYPE_F32,
                     make_float4(maximum, factor, sink_share, 0.0f));
    return factor * args.kept_factor;
}

FUNCTION uint64_t partial_address(CONTEXT, uint partial, uint row_index)
{
    return args.views[VIEW_WORKSPACE].address +
           to_u64(partial * args.partial_rows + row_index) * PARTIAL_BYTES(VALUE_SIZE);
}

/* Where a row's output goes, and its factor: the result, or with splits an f32 partial result. */
STRUCT(row_output)
{
    uint64_t address;
    float factor;
};

/* Of the threads that share a row, the one that `is_leader` stores its statistics. */
FUNCTION row_output close_row(CONTEXT, attention_tile tile, work_share share, uint row_index,
                              float maximum, float sum, bool is_leader)
{
    attention_row row = locate_row(PASS, tile, row_index);
    row_output result;
    if (share.split_count > 1u) {
        uint64_t partial = partial_address(PASS, share.partial, row_index);
        if (is_leader && row.exists)
            store_u32x2(partial, make_uint2(bits_of(maximum), bits_of(sum)));
        result.address = partial + PARTIAL_HEADER_BYTES;
        result.factor = 1.0f;
    } else {
        result.address = ADDRESS_OF_ROW(VIEW_OUT, row);
        result.factor = finish_row(PASS, row, maximum, sum, is_leader && row.exists);
    }
    return result;
}

#endif
