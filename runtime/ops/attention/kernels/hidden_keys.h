/* Keeps what a hidden key holds out of a row. Its weight of 0 is not enough, since 0 times NaN is
 * NaN, so a step that may hide a key takes more care than a plain one:
 *
 * - Ordinary arithmetic leaves out the products of hidden keys.
 * - Matrix units cannot. They get zeros in place of values that are not finite, and a row that does
 *   see such a value is made NaN afterwards. */
#ifndef AK_KERNELS_HIDDEN_KEYS_H
#define AK_KERNELS_HIDDEN_KEYS_H

#include "runtime/ops/attention/kernels/attention_softmax.h"

FUNCTION bool is_hidden(float score)
{
    return bits_of(score) == bits_of(HIDDEN_SCORE);
}

FUNCTION bool is_finite(float value)
{
    return (bits_of(value) & 0x7F800000u) != 0x7F800000u;
}

FUNCTION bool step_may_hide(CONTEXT, key_range keys, uint first_key, uint key_count)
{
    return step_is_masked(PASS, keys, first_key) || !step_is_plain(keys, first_key, key_count);
}

FUNCTION bool row_sees_key(CONTEXT, row_rules rules, uint key, uint kv_len)
{
    float score = score_of(PASS, rules, key, kv_len, 0.0f);
    return !is_hidden(bounded_score(PASS, rules, key, kv_len, score));
}

/* Of eight 16-bit floats. Adding 1 to an exponent of all ones carries into the sign. */
#define SIGN_BITS 0x80008000u

FUNCTION uint non_finite_bits(uint4 chunk, uint dtype)
{
    uint4 carried = dtype == DTYPE_F16 ? (chunk & 0x7C007C00u) + 0x04000400u
                                       : (chunk & 0x7F807F80u) + 0x00800080u;
    return carried.x | carried.y | carried.z | carried.w;
}

FUNCTION bool chunk_is_finite(uint4 chunk, uint dtype)
{
    return (non_finite_bits(chunk, dtype) & SIGN_BITS) == 0u;
}

FUNCTION uint4 finite_or_zeros(uint4 chunk, uint dtype)
{
    return chunk_is_finite(chunk, dtype) ? chunk : make_uint4(0u, 0u, 0u, 0u);
}

#endif
