/* The products of portable_tiles.h on pairs of f16, each of which one instruction multiplies and
 * adds to an f32 sum. The pool's vectors then only carry bits, four pairs each.
 *
 * With PAIRED_SCORES, a pair of the first product is two adjacent columns. With PAIRED_VALUES, a
 * pair of the second is two keys that are KEY_THREADS apart, so that one thread has both weights.
 */
#ifndef AK_KERNELS_PORTABLE_PAIRS_H
#define AK_KERNELS_PORTABLE_PAIRS_H

#include "runtime/kernels/operand_chunks.h"

#ifndef add_pair_products
FUNCTION float add_pair_products(uint left, uint right, float sum)
{
    float2 a = unpack_f16x2(left), b = unpack_f16x2(right);
    return sum + a.x * b.x + a.y * b.y;
}
#endif

FUNCTION uint4 pool_pairs(CONTEXT, uint index)
{
    return words_of(scratch.pool[index]);
}

FUNCTION float4 load_paired_columns(CONTEXT, uint view, uint row, uint column, bool aligned)
{
    uint size = SOURCE_SIZE(view);
    if (SOURCE_DTYPE(view) != DTYPE_F16) {
        float shrink = 1.0f;
#if ROUNDS_Q
        if (view == VIEW_Q)
            shrink = float_of((254u << 23) - bits_of(scratch.growths[row]));
#endif
        return floats_of(pack_chunk(load_source(PASS, view, row, column, aligned) * shrink,
                                    load_source(PASS, view, row, column + 4u, aligned) * shrink,
                                    DTYPE_F16));
    }
    uint64_t address = source_address(PASS, view, row);
    if (!aligned)
        return floats_of(gather_chunk(address, column, size));
    uint4 chunk = load_u32x4(address + smaller(column, size - CHUNK_ELEMENTS) * 2u);
    return floats_of(column < size ? chunk : make_uint4(0u, 0u, 0u, 0u));
}

FUNCTION void multiply_paired_columns(CONTEXT, uint vector)
{
    uint4 keys[THREAD_KEYS];
    UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
        keys[k] = pool_pairs(PASS, K_START + (k * KEY_THREADS + KEY_LANE) * DIM_PITCH + vector);
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        uint4 query = pool_pairs(PASS, (ROW_LANE * THREAD_ROWS + r) * DIM_PITCH + vector);
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
            self.scores[r][k] = add_pair_products(query.x, keys[k].x, self.scores[r][k]);
            self.scores[r][k] = add_pair_products(query.y, keys[k].y, self.scores[r][k]);
            self.scores[r][k] = add_pair_products(query.z, keys[k].z, self.scores[r][k]);
            self.scores[r][k] = add_pair_products(query.w, keys[k].w, self.scores[r][k]);
        }
    }
}

#if PAIRED_VALUES

/* Four columns of V as f16. Those past the row's end reach no result, and may be anything. */
FUNCTION uint2 load_four_halves(CONTEXT, uint key, uint column, bool aligned)
{
    if (V_DTYPE != DTYPE_F16) {
        float4 value = load_source(PASS, VIEW_V, key, column, aligned);
        return make_uint2(pack_f16x2(value.xy), pack_f16x2(value.zw));
    }
    uint64_t address = source_address(PASS, VIEW_V, key);
    if (aligned)
        return load_u32x2(address + smaller(column, VALUE_SIZE - 4u) * 2u);
    return make_uint2(gather_pair(address, column, VALUE_SIZE),
                      gather_pair(address, column + 2u, VALUE_SIZE));
}

/* `pair` counts from the step's first. */
FUNCTION float4 load_paired_keys(CONTEXT, uint first_key, uint pair, uint column, bool aligned)
{
    uint key = first_key + pair + pair / KEY_THREADS * KEY_THREADS;
    uint2 low = load_four_halves(PASS, key, column, aligned);
    uint2 high = load_four_halves(PASS, key + KEY_THREADS, column, aligned);
    return floats_of(
        make_uint4((low.x & 0xFFFFu) | high.x << 16, low.x >> 16 | (high.x & 0xFFFF0000u),
                   (low.y & 0xFFFFu) | high.y << 16, low.y >> 16 | (high.y & 0xFFFF0000u)));
}

/* A hidden weight becomes -0, so its sign marks it. */
FUNCTION float paired_weights(CONTEXT, uint r, uint pair)
{
    float first = self.scores[r][2u * pair], second = self.scores[r][2u * pair + 1u];
    uint bits = pack_f16x2(make_float2(first, second) * WEIGHT_GROWTH);
    bits = is_hidden(first) ? (bits & 0xFFFF0000u) | 0x8000u : bits;
    return float_of(is_hidden(second) ? (bits & 0xFFFFu) | 0x80000000u : bits);
}

FUNCTION float4 add_weighted_pairs(float4 total, uint weights, uint4 values, bool may_hide)
{
    uint4 seen = may_hide ? values & ~(((weights & SIGN_BITS) >> 15) * 0xFFFFu) : values;
    return make_float4(
        add_pair_products(weights, seen.x, total.x), add_pair_products(weights, seen.y, total.y),
        add_pair_products(weights, seen.z, total.z), add_pair_products(weights, seen.w, total.w));
}

#endif

#endif
