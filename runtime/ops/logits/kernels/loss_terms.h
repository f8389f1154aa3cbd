/* The arithmetic of cross-entropy on four logits, for kernels whose `args` describe a chunk. */
#ifndef AK_KERNELS_LOSS_TERMS_H
#define AK_KERNELS_LOSS_TERMS_H

#include "runtime/kernels/faults.h"

/* A row's summary is its maximum, its sum relative to that, and its target's logit. */
#define EMPTY_SUMMARY make_uint4(bits_of(LOWEST_SCORE), 0u, 0u, 0u)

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

FUNCTION float raise_maximum(float maximum, float4 scores)
{
    return fmax(fmax(fmax(scores.x, scores.y), fmax(scores.z, scores.w)), maximum);
}

FUNCTION float4 weights_of(float4 scores, float maximum)
{
    return fast_exp2((scores - maximum) * LOG2_E);
}

FUNCTION uint4 merge_summaries(uint4 a, uint4 b)
{
    float maximum = fmax(float_of(a.x), float_of(b.x));
    float sum = float_of(a.y) * score_weight(float_of(a.x), maximum, LOG2_E) +
                float_of(b.y) * score_weight(float_of(b.x), maximum, LOG2_E);
    return make_uint4(bits_of(maximum), bits_of(sum), a.z | b.z, 0u);
}

/* `stats` are those of a finished row: its maximum, its inverse sum, its loss and its target. */
FUNCTION float4 gradient_at(CONTEXT, float4 logits, uint column, uint4 stats, float scale)
{
    float4 gradient =
        weights_of(scores_at(PASS, logits, column), float_of(stats.x)) * float_of(stats.y);
    uint place = stats.w - (args.first_column + column);
    gradient -= make_float4(place == 0u ? 1.0f : 0.0f, place == 1u ? 1.0f : 0.0f,
                            place == 2u ? 1.0f : 0.0f, place == 3u ? 1.0f : 0.0f);
    float otherwise = float_of(to_int(stats.w) == IGNORED_TARGET ? 0u : NAN_BITS);
    return stats.w < args.vocabulary_size ? gradient * scale : splat4(otherwise);
}

/* What turns a sum over rows into the gradient of their mean. */
FUNCTION float mean_scale(CONTEXT, uint64_t totals)
{
    uint counted = load_u32(totals + 4u);
    return args.scale / to_float(LARGER(counted, 1u));
}

#endif
