/* How every softmax here represents scores. Shaders may assume that there are no infinities, so a
 * hidden score is -FLT_MAX and a visible one is at least the next float above it. A running maximum
 * starts at that next float, 2e31 higher, so a hidden score always gets weight 0 and a row of the
 * lowest finite mask value still gets weights of 1. */
#ifndef AK_KERNELS_SCORES_H
#define AK_KERNELS_SCORES_H

#include "runtime/kernels/tensor_io.h"

#define HIDDEN_SCORE float_of(0xFF7FFFFFu)
#define LOWEST_SCORE float_of(0xFF7FFFFEu)
#define MINUS_INFINITY_BITS 0xFF800000u
#define LOG2_E 1.44269504088896341f

FUNCTION bool is_minus_infinity(float value)
{
    return bits_of(value) == MINUS_INFINITY_BITS;
}

/* Raises -inf and the lowest float, and keeps a NaN. It goes by the bits, because fmax swallows a
 * NaN, and NVIDIA's compiler makes fmax of any comparison of floats that could be one. */
FUNCTION float visible_score(float score)
{
    return bits_of(score) - bits_of(HIDDEN_SCORE) < 2u ? LOWEST_SCORE : score;
}

/* Applies element `column` of a mask's row. */
FUNCTION float masked_score(float score, uint64_t mask_row, uint column)
{
#if MASK_DTYPE == DTYPE_BOOL
    return load_u8(mask_row + column) != 0u ? visible_score(score) : HIDDEN_SCORE;
#elif MASK_DTYPE
    float addend = load_element(mask_row, column, MASK_DTYPE);
    return is_minus_infinity(addend) ? HIDDEN_SCORE : visible_score(score + addend);
#else
    return visible_score(score);
#endif
}

/* Subtracts first: fma(score, scale, -maximum * scale) overflows for large scores. */
FUNCTION float score_weight(float score, float maximum, float log2_scale)
{
    return fast_exp2((score - maximum) * log2_scale);
}

/* Some drivers' tanh gives NaN for large arguments. The exponential form cancels near zero, where
 * the series takes over. */
FUNCTION float safe_tanh(float x)
{
    float square = x * x;
    float series =
        -1.0f / 3.0f +
        square * (2.0f / 15.0f + square * (-17.0f / 315.0f + square * (62.0f / 2835.0f)));
    float decay = fast_exp2(fabs(x) * (-2.0f * LOG2_E));
    float magnitude = (1.0f - decay) / (1.0f + decay);
    return square < 0.0625f ? x + x * square * series : (x < 0.0f ? -magnitude : magnitude);
}

#endif
