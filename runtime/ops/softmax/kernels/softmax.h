/* Softmax and log-softmax.
 *
 * ROW_THREADS threads hold one segment of a row in registers, THREAD_VECTORS vectors each, and a
 * group holds as many segments as it has threads for. A row of one segment is read once and written
 * once. A wider one is measured by one dispatch and normalised by the next. */
#include "runtime/kernels/scores.h"

STRUCT(thread_state)
{
    float4 scores[THREAD_VECTORS];
    uint first_column;
};

#include "runtime/ops/softmax/kernels/softmax_rows.h"

FUNCTION float score_of(CONTEXT, float x, uint64_t mask_row, uint column)
{
    float score =
        masked_score(x * args.scale, mask_row, smaller(column, args.width - 1u) * args.mask_stride);
    return column >= args.width || is_minus_infinity(x) ? HIDDEN_SCORE : score;
}

/* Moves -inf and the lowest float up by one, to HIDDEN_SCORE and LOWEST_SCORE. */
FUNCTION float raw_score(float x, bool is_inside)
{
    uint bits = is_inside ? bits_of(x) : MINUS_INFINITY_BITS;
    return float_of(bits - bits_of(HIDDEN_SCORE) < 2u ? bits - 1u : bits);
}

/* Aligned rows with no mask are their own scores; their positive scale goes into the exponent. */
FUNCTION void load_raw_segment(CONTEXT, uint row)
{
    uint64_t x_row = address_of(PASS, SOFTMAX_X, row);
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++) {
        bool is_inside = COLUMN_OF(v) < args.width;
        float4 x = load_vector(x_row, smaller(COLUMN_OF(v), args.width - 4u), X_DTYPE);
        self.scores[v] = make_float4(raw_score(x.x, is_inside), raw_score(x.y, is_inside),
                                     raw_score(x.z, is_inside), raw_score(x.w, is_inside));
    }
}

FUNCTION void load_segment(CONTEXT, uint row)
{
    uint64_t x_row = address_of(PASS, SOFTMAX_X, row);
    uint64_t mask_row = address_of(PASS, SOFTMAX_MASK, row);
    if (MASK_DTYPE != 0 && args.aligned != 0u) {
        UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
            self.scores[v] = load_four(x_row, COLUMN_OF(v), args.width, X_DTYPE, true);
    } else {
        UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
            self.scores[v] = load_four(x_row, COLUMN_OF(v), args.width, X_DTYPE, false);
    }
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++) {
        float4 x = self.scores[v];
        self.scores[v] = make_float4(score_of(PASS, x.x, mask_row, COLUMN_OF(v)),
                                     score_of(PASS, x.y, mask_row, COLUMN_OF(v) + 1u),
                                     score_of(PASS, x.z, mask_row, COLUMN_OF(v) + 2u),
                                     score_of(PASS, x.w, mask_row, COLUMN_OF(v) + 3u));
    }
}

#define LOG2_SCALE (args.score_unit * LOG2_E)

/* This thread's share of the statistics that the measuring pass left for the row. */
FUNCTION float2 gather_stats(CONTEXT, uint64_t stats, uint segment_count)
{
    float2 merged = make_float2(LOWEST_SCORE, 0.0f);
    KEPT_FOR (uint segment = LANE; segment < segment_count; segment += ROW_THREADS) {
        uint2 bits = load_u32x2(stats + segment * SEGMENT_STATS_BYTES);
        float maximum = fmax(merged.x, float_of(bits.x));
        float added = float_of(bits.y) * score_weight(float_of(bits.x), maximum, LOG2_SCALE);
        merged =
            make_float2(maximum, merged.y * score_weight(merged.x, maximum, LOG2_SCALE) + added);
    }
    return merged;
}

/* This thread's maximum, and its sum relative to that. Softmax keeps the weights. */
FUNCTION float2 measure_scores(CONTEXT)
{
    float4 maxima = splat4(LOWEST_SCORE);
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
        maxima = fmax(maxima, self.scores[v]);
    float maximum = fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w));
    float4 sums = splat4(0.0f);
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++) {
        float4 weights = fast_exp2((self.scores[v] - maximum) * LOG2_SCALE);
        sums += weights;
        self.scores[v] = IS_LOG != 0 ? self.scores[v] : weights;
    }
    return make_float2(maximum, (sums.x + sums.y) + (sums.z + sums.w));
}

FUNCTION float log_result(CONTEXT, float score, float maximum, float log_sum)
{
    float result = (score - maximum) * args.score_unit - log_sum;
    return float_of(bits_of(score) == bits_of(HIDDEN_SCORE) ? MINUS_INFINITY_BITS
                                                            : bits_of(result));
}

FUNCTION float4 result_of(CONTEXT, float4 s, float maximum, float adjustment)
{
    if (IS_LOG == 0)
        return s * adjustment;
    return make_float4(
        log_result(PASS, s.x, maximum, adjustment), log_result(PASS, s.y, maximum, adjustment),
        log_result(PASS, s.z, maximum, adjustment), log_result(PASS, s.w, maximum, adjustment));
}

FUNCTION void store_segment(CONTEXT, uint row, float own_maximum, float maximum, float sum)
{
    uint64_t out_row = address_of(PASS, SOFTMAX_OUT, row);
    sum = sum == 0.0f ? 1.0f : sum;
    float adjustment =
        IS_LOG != 0 ? log(sum) : score_weight(own_maximum, maximum, LOG2_SCALE) / sum;
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
        self.scores[v] = result_of(PASS, self.scores[v], maximum, adjustment);
    if (args.aligned != 0u) {
        UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
            store_four(out_row, COLUMN_OF(v), args.width, X_DTYPE, true, self.scores[v]);
    } else {
        UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
            store_four(out_row, COLUMN_OF(v), args.width, X_DTYPE, false, self.scores[v]);
    }
}

FUNCTION void normalise(CONTEXT, uint group)
{
    row_segment part = start_segment(PASS, group);
    float2 own = make_float2(LOWEST_SCORE, 0.0f);
    float2 share = own;
    if (part.exists) {
        if (MASK_DTYPE == 0 && args.has_raw_scores != 0u)
            load_raw_segment(PASS, part.row);
        else
            load_segment(PASS, part.row);
        own = measure_scores(PASS);
        share = own;
        if (args.pass == PASS_NORMALISE)
            share = gather_stats(PASS, part.row_stats, args.segment_count);
    }
    float maximum = reduce(PASS, share.x, false);
    float sum = reduce(PASS, share.y * score_weight(share.x, maximum, LOG2_SCALE), true);

    if (part.exists && args.pass != PASS_MEASURE)
        store_segment(PASS, part.row, own.x, maximum, sum);
    if (part.exists && args.pass == PASS_MEASURE && LANE == 0u)
        store_u32x2(part.own_stats, make_uint2(bits_of(maximum), bits_of(sum)));
}

DEFINE_ENTRY(normalise)
