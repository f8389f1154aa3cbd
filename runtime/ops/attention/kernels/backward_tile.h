/* What the backward variants share. There are no atomics: a group owns the rows of its gradient.
 *
 * For dQ it owns queries and streams keys. With OWNS_KEYS, for dK and dV, it owns keys and streams
 * the queries of every head that reads them. It owns one tensor of each pair and streams the other.
 * The pair `qk` is Q and K, whose rows have HEAD_SIZE elements. The pair `vo` is V and dO, whose
 * rows have VALUE_SIZE. Either way the products are the same:
 *
 *   scores    = own_qk . streamed_qk      P   = weights, from the saved statistics
 *   dP        = own_vo . streamed_vo      dS  = P * (dP - delta)
 *   dQ or dK += dS * streamed_qk          dV += P * streamed_vo */
#ifndef AK_KERNELS_BACKWARD_TILE_H
#define AK_KERNELS_BACKWARD_TILE_H

#include "runtime/ops/attention/kernels/hidden_keys.h"

#if OWNS_KEYS
#define OWN_QK VIEW_K
#define OWN_VO VIEW_V
#define STREAMED_QK VIEW_Q
#define STREAMED_VO VIEW_DOUT
#define QK_GRADIENT VIEW_DK
#else
#define OWN_QK VIEW_Q
#define OWN_VO VIEW_DOUT
#define STREAMED_QK VIEW_K
#define STREAMED_VO VIEW_V
#define QK_GRADIENT VIEW_DQ
#endif

#define IS_OWNED(view) ((view) == OWN_QK || (view) == OWN_VO)

STRUCT(backward_work)
{
    attention_tile tile; /* with OWNS_KEYS its rows are keys, and its head is a KV head */
    key_range range;     /* of the streamed rows, in each head; the addresses are not used */
    uint head_steps;
    uint step_count;
};

/* Where a step's streamed rows are. */
STRUCT(backward_step)
{
    uint head;
    uint first_row;
};

#if OWNS_KEYS

/* The first tiles of a sequence are seen by the most queries, so they go first. */
FUNCTION attention_tile locate_key_tile(CONTEXT, uint tile_index)
{
    tile_order order = order_tile(PASS, tile_index);
    order.column += args.first_column;
    uint batch = QUOTIENT(order.column, head_tile_count);
    tile_owner owner = find_owner(PASS, true, batch, args.row_tile_count - 1u - order.row_tile);
    attention_tile tile = describe_sequence(PASS, true, owner);
    tile.first_head = order.column - batch * args.head_tile_count;
    tile.first_row = smaller(owner.number * args.tile_rows, tile.kv_capacity);
    tile.row_count = smaller(tile.kv_capacity - tile.first_row, args.tile_rows);
    return tile;
}

/* The queries that see any key of the tile, and those that see them all. */
FUNCTION key_range locate_queries(CONTEXT, attention_tile tile, uint step_rows)
{
    int first = to_int(tile.first_row) - tile.offset;
    int last = to_int(smaller(tile.first_row + args.tile_rows, tile.kv_len)) - 1 - tile.offset;
    int q_len = tile.first_row < tile.kv_len ? to_int(tile.q_len) : 0;
    key_range range;
    range.end = to_uint(max(min(last + args.window_left + 1, q_len), 0));
    range.begin = to_uint(max(first - args.window_right, 0));
    range.begin = range.begin < range.end ? range.begin / step_rows * step_rows : range.end;
    range.plain_begin = last - args.window_right;
    range.plain_end = tile.first_row + args.tile_rows > tile.kv_len
                          ? 0
                          : min(first + args.window_left + 1, q_len);
    range.step_keys = step_rows;
    range.is_surveyed = false;
    range.survey = to_u64(0u);
    range.k_address = to_u64(0u);
    range.v_address = to_u64(0u);
    return range;
}

#endif

FUNCTION backward_work locate_work(CONTEXT, uint tile_index, uint step_rows)
{
    backward_work work;
#if OWNS_KEYS
    work.tile = locate_key_tile(PASS, tile_index);
    work.range = locate_queries(PASS, work.tile, step_rows);
#else
    work.tile = locate_tile(PASS, tile_index);
    work_share whole = {tile_index, 0u, 1u, 0u};
    work.range = locate_keys(PASS, work.tile, whole, step_rows);
#endif
    work.head_steps = DIVIDE_UP(work.range.end - work.range.begin, step_rows);
    work.step_count = work.head_steps * (OWNS_KEYS != 0 ? args.group_size : 1u);
    return work;
}

FUNCTION backward_step locate_step(CONTEXT, backward_work work, uint index, uint step_rows)
{
    /* Lavapipe makes a loop's uniform loads even when there is no step, so the head must exist. */
    uint head = OWNS_KEYS != 0 && args.group_size > 1u ? index / max(work.head_steps, 1u) : 0u;
    backward_step place;
    place.head =
        (OWNS_KEYS != 0 ? work.tile.first_head * args.group_size : work.tile.first_head) + head;
    place.first_row = work.range.begin + (index - head * work.head_steps) * step_rows;
    return place;
}

/* The first of a split's even share of the steps, and their count. */
FUNCTION uint2 share_steps(CONTEXT, backward_work work, work_share share)
{
    uint each = DIVIDE_UP(work.step_count, share.split_count);
    uint first = share.split * each;
    return first < work.step_count ? make_uint2(first, smaller(each, work.step_count - first))
                                   : make_uint2(0u, 0u);
}

/* Of a key's dK and dV in one split. */
FUNCTION uint64_t key_partial_address(CONTEXT, uint partial, uint index)
{
    return args.views[VIEW_WORKSPACE].address +
           to_u64(partial * args.tile_rows + index) * KEY_PARTIAL_BYTES(HEAD_SIZE, VALUE_SIZE);
}

/* A query of the sequence. Past the end it repeats the last one, or the tensor's first. */
FUNCTION attention_row locate_query(attention_tile tile, uint head, uint query)
{
    attention_row row;
    row.exists = query < tile.q_len;
    row.batch = tile.batch;
    row.head = head;
    row.query = tile.q_len == 0u ? 0u : tile.q_start + smaller(query, tile.q_len - 1u);
    row.position = to_int(query) + tile.offset;
    row.is_broken = tile.is_broken;
    return row;
}

/* Row `row` of the sequence in Q, dO, K or V, clamped likewise. `head` is a query head. */
FUNCTION uint64_t input_address(CONTEXT, attention_tile tile, uint view, uint head, uint row)
{
    bool is_key = view == VIEW_K || view == VIEW_V;
    uint count = is_key ? tile.kv_len : tile.q_len;
    uint start = count == 0u ? 0u : (is_key ? tile.k_start : tile.q_start);
    uint kv_head = OWNS_KEYS != 0 ? tile.first_head : QUOTIENT(tile.first_head, group_size);
    return row_address(args.views[view], tile.batch, is_key ? kv_head : head, start) +
           to_u64(smaller(row, max(count, 1u) - 1u)) * to_u64(to_uint(args.views[view].row_stride));
}

FUNCTION uint64_t gradient_address(CONTEXT, attention_tile tile, uint view, uint index)
{
    return row_address(args.views[view], tile.batch, tile.first_head,
                       (OWNS_KEYS != 0 ? tile.k_start : tile.q_start) + tile.first_row + index);
}

/* What a tile's totals are multiplied by when they are stored. */
FUNCTION float gradient_factor(attention_tile tile, float factor)
{
    return tile.is_broken ? float_of(NAN_BITS) : factor;
}

/* A query's maximum, the factor of its weights, and its delta. Past the end the factor is 0. */
FUNCTION float4 load_terms(CONTEXT, attention_row row)
{
    float4 terms = load_vector(ADDRESS_OF_ROW(VIEW_TERMS, row), 0u, DTYPE_F32);
    terms.y = row.exists ? terms.y : 0.0f;
    return terms;
}

/* Another variant may round a huge score above the saved maximum; the bound keeps that finite. */
FUNCTION float probability_of(CONTEXT, float score, float4 terms)
{
    return fast_exp2(fmin((score - terms.x) * args.log2_scale, MAX_LOG2_WEIGHT + 1.0f)) * terms.y;
}

/* P after dropout, before its factor. One that marks junk spoils dV even when it is dropped. */
#define KEPT_WEIGHT(weight, is_kept) ((is_kept) || !is_finite(weight) ? (weight) : 0.0f)
#define KEPT_GRADIENT(weight_gradient, is_kept) ((is_kept) ? (weight_gradient)*KEPT_FACTOR : 0.0f)

/* dS / P, before the scale. */
FUNCTION float score_slope(CONTEXT, float product, float weight_gradient, float4 terms)
{
#if HAS_SOFTCAP
    float capped = safe_tanh(product * args.dot_scale);
    return (weight_gradient - terms.z) * (1.0f - capped * capped);
#else
    return weight_gradient - terms.z;
#endif
}

#endif
