/* Where a sequence's queries and keys are, from lengths on the device that may hold anything.
 *
 * A sequence whose numbers are out of range is broken: it has no keys, its rows come out as NaN,
 * and the stream is told. Packed rows that lie before the first sequence or after the last are two
 * more sequences without keys, the gaps, so they come out as 0. */
#ifndef AK_KERNELS_ATTENTION_SEQUENCE_H
#define AK_KERNELS_ATTENTION_SEQUENCE_H

#include "runtime/kernels/faults.h"
#include "runtime/kernels/quotient.h"
#include "runtime/kernels/tensor_io.h"

#include "runtime/ops/attention/kernels/attention_args.h"

DECLARE_ARGS(attention_args);

#ifndef IMPOSSIBLE_CALLS /* flags that a program leaves out, so that it compiles sooner */
#define IMPOSSIBLE_CALLS 0
#endif
#define CALL_IS(flag) ((args.flags & ((flag) & ~to_uint(IMPOSSIBLE_CALLS))) != 0u)
#define GAP_PROBES 256u

/* Backward, which says what its tiles own, keeps the heads apart. */
#ifdef OWNS_KEYS
#define TILE_HEADS 1u
#define OVER_TILE_HEADS(number) (number)
#else
#define TILE_HEADS args.tile_heads
#define OVER_TILE_HEADS(number) QUOTIENT(number, tile_heads)
#endif

STRUCT(attention_tile)
{
    uint batch;
    uint first_head;
    uint first_row;
    uint row_count; /* 0 for a tile past the end of its sequence */
    uint q_start;   /* of the sequence among packed ones */
    uint k_start;
    uint q_len;
    uint kv_len;
    uint kv_capacity;
    int offset;
    bool is_broken;
};

/* A sequence's queries, or its keys. */
STRUCT(row_span)
{
    uint start;
    uint count;
    bool is_broken;
};

/* The sequence of a tile, its rows on the side that is cut into tiles, and the tile's number. */
STRUCT(tile_owner)
{
    uint batch;
    bool is_gap;
    row_span rows;
    uint number;
};

/* Starts are read as unsigned, so a negative one is too large. Lavapipe makes a loop's uniform
 * loads once more after its last turn, so the index is bounded. */
FUNCTION uint load_start(CONTEXT, uint starts_view, uint index)
{
    return to_uint(load_index(args.views[starts_view].address, smaller(index, args.batch_count)));
}

/* Whether a sequence reaches into a gap, as when zeros pad the starts. The search misses that. */
FUNCTION bool gap_is_claimed(CONTEXT, uint starts_view, row_span gap)
{
    bool is_claimed = false;
    uint stride = args.batch_count / GAP_PROBES + 1u;
    uint first = load_start(PASS, starts_view, 0u);
    uint last = load_start(PASS, starts_view, args.batch_count);
    KEPT_FOR (uint index = 0u; gap.count > 0u && index < args.batch_count; index += stride) {
        uint start = load_start(PASS, starts_view, index);
        is_claimed = is_claimed || start < first || start > last;
    }
    return is_claimed;
}

/* Counting the first gap, sequence s owns the tiles from its first row / tile_rows + s on: enough
 * for its length, without a prefix sum. The search holds each start between those that it has
 * passed, so every row has exactly one owner, whatever the starts are. */
FUNCTION tile_owner find_packed_owner(CONTEXT, uint starts_view, uint total, uint row_tile)
{
    uint low = 0u;
    uint high = args.batch_count + PACKED_GAPS;
    uint2 held = make_uint2(0u, total);
    uint2 given = held;
    KEPT_WHILE (high - low > 1u) {
        uint middle = (low + high) / 2u;
        uint start = load_start(PASS, starts_view, middle - 1u);
        uint bounded = smaller(max(start, held.x), held.y);
        if (QUOTIENT(bounded * TILE_HEADS, tile_rows) + middle <= row_tile) {
            low = middle;
            held.x = bounded;
            given.x = start;
        } else {
            high = middle;
            held.y = bounded;
            given.y = start;
        }
    }
    tile_owner owner;
    owner.is_gap = low == 0u || low > args.batch_count;
    owner.batch = owner.is_gap ? 0u : low - 1u;
    owner.number = row_tile - (QUOTIENT(held.x * TILE_HEADS, tile_rows) + low);
    owner.rows.start = held.x;
    owner.rows.count = held.y - held.x;
    owner.rows.is_broken = held.x != given.x || held.y != given.y;
    if (owner.is_gap && gap_is_claimed(PASS, starts_view, owner.rows))
        owner.rows.is_broken = true;
    return owner;
}

/* Tiles are of keys with `owns_keys`, else of queries. Without packing, the sequence is `batch`. */
FUNCTION tile_owner find_owner(CONTEXT, bool owns_keys, uint batch, uint row_tile)
{
    uint total = owns_keys ? args.kv_capacity : args.q_len;
    if (CALL_IS(CALL_PACKED))
        return find_packed_owner(PASS, owns_keys ? VIEW_K_STARTS : VIEW_Q_STARTS, total, row_tile);
    tile_owner owner = {batch, false, {0u, total, false}, row_tile};
    return owner;
}

/* The side of a sequence that is only read. It is empty when broken. */
FUNCTION row_span find_other_side(CONTEXT, tile_owner owner, uint starts_view, uint total)
{
    row_span rows = {0u, owner.is_gap ? 0u : total, false};
    if (CALL_IS(CALL_PACKED) && !owner.is_gap) {
        uint start = load_start(PASS, starts_view, owner.batch);
        uint end = load_start(PASS, starts_view, owner.batch + 1u);
        rows.is_broken = start > end || end > total;
        rows.start = rows.is_broken ? 0u : start;
        rows.count = rows.is_broken ? 0u : end - start;
    }
    return rows;
}

FUNCTION void report_sequence(CONTEXT, row_span queries, row_span keys, bool is_too_long)
{
    bool shares_starts = args.views[VIEW_K_STARTS].address == args.views[VIEW_Q_STARTS].address;
    uint key_fault = shares_starts ? FAULT_Q_STARTS : FAULT_K_STARTS;
    if (queries.is_broken || keys.is_broken || is_too_long)
        report_fault(VIEW_FAULTS, queries.is_broken ? FAULT_Q_STARTS
                                  : keys.is_broken  ? key_fault
                                                    : FAULT_KV_LENS);
}

/* An empty tile of a sequence whose lengths the host has checked. */
FUNCTION attention_tile describe_plain_sequence(CONTEXT, uint batch)
{
    int offset = CALL_IS(CALL_HAS_OFFSET) ? args.offset : to_int(args.kv_len) - to_int(args.q_len);
    attention_tile tile = {batch,  0u,   0u, 0u, 0u, 0u, args.q_len, args.kv_len, args.kv_capacity,
                           offset, false};
    return tile;
}

/* An empty tile of any sequence. */
FUNCTION attention_tile describe_sequence(CONTEXT, bool owns_keys, tile_owner owner)
{
    row_span queries = owner.rows;
    row_span keys = owner.rows;
    if (owns_keys)
        queries = find_other_side(PASS, owner, VIEW_Q_STARTS, args.q_len);
    else
        keys = find_other_side(PASS, owner, VIEW_K_STARTS, args.kv_capacity);

    uint kv_len = CALL_IS(CALL_PACKED) ? keys.count : args.kv_len;
    bool is_too_long = false;
    if (owner.is_gap) {
        kv_len = 0u;
    } else if (CALL_IS(CALL_HAS_KV_LENS)) {
        uint room = CALL_IS(CALL_PACKED) ? smaller(kv_len, args.max_kv_len) : args.max_kv_len;
        kv_len = to_uint(max(load_index(args.views[VIEW_KV_LENS].address, owner.batch), 0));
        is_too_long = kv_len > room;
    } else {
        keys.is_broken = keys.is_broken || kv_len > args.max_kv_len;
    }
    queries.is_broken = queries.is_broken || (!owner.is_gap && queries.count > args.max_q_len);
    report_sequence(PASS, queries, keys, is_too_long);

    bool is_broken = queries.is_broken || keys.is_broken || is_too_long;
    kv_len = is_broken ? 0u : kv_len;
    int offset = CALL_IS(CALL_HAS_OFFSET) ? args.offset : to_int(kv_len) - to_int(queries.count);
    attention_tile tile = {owner.batch,   0u,     0u,         0u,     queries.start, keys.start,
                           queries.count, kv_len, keys.count, offset, is_broken};
    return tile;
}

#endif
