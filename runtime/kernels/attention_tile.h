/* Which queries and keys a group works on. Every attention variant shares this.
 *
 * A tile is `tile_rows` rows of one sequence. Row r is query r / tile_heads of head
 * first_head + r % tile_heads. The last tiles of a sequence see the most keys, so they go first:
 * those of every head and sequence, or of one run of `run_columns` after another. */
#ifndef AK_KERNELS_ATTENTION_TILE_H
#define AK_KERNELS_ATTENTION_TILE_H

#include "runtime/kernels/tensor_io.h"

#include "runtime/kernels/attention_args.h"

DECLARE_ARGS(attention_args);

#define CALL_IS(flag) ((args.flags & (flag)) != 0u)
#define TILE_HEADS (IS_DECODING != 0 ? args.tile_heads : 1u)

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
};

STRUCT(attention_row)
{
    bool exists; /* one that does not still has addresses that are safe to read */
    uint batch;
    uint head;
    uint query; /* its index in Q */
    int position;
};

/* The keys that a group visits, in whole steps from `begin`. */
STRUCT(key_range)
{
    uint begin;
    uint end;
    int plain_begin;     /* every row of the tile sees every key from here */
    int plain_end;       /* to here */
    uint unmasked_begin; /* the mask is known to change nothing from here */
    uint unmasked_end;
    uint64_t k_address;
    uint64_t v_address;
};

/* Packed sequence b owns the tiles from here on: enough for its length, without a prefix sum. */
FUNCTION uint first_packed_tile(CONTEXT, uint starts_view, uint total, uint batch)
{
    return load_index(args.views[starts_view].address, batch, total) / args.tile_rows + batch;
}

/* A tile's sequence, and its number in that sequence. Without packing, those are given. */
FUNCTION uint2 locate_sequence(CONTEXT, uint starts_view, uint total, uint batch, uint row_tile)
{
    if (!CALL_IS(CALL_PACKED))
        return make_uint2(batch, row_tile);
    uint low = 0u;
    uint high = args.batch_count;
    KEPT_WHILE (high - low > 1u) {
        uint middle = (low + high) / 2u;
        if (first_packed_tile(PASS, starts_view, total, middle) <= row_tile)
            low = middle;
        else
            high = middle;
    }
    uint number = row_tile - first_packed_tile(PASS, starts_view, total, low);
    return make_uint2(low, smaller(number, total / args.tile_rows + 1u));
}

/* Where a packed sequence starts, and its length. */
FUNCTION uint2 packed_span(uint64_t starts, uint batch, uint total)
{
    uint start = load_index(starts, batch, total);
    return make_uint2(start, max(load_index(starts, batch + 1u, total), start) - start);
}

/* An empty tile of a sequence. */
FUNCTION attention_tile describe_sequence(CONTEXT, uint batch)
{
    uint2 queries = make_uint2(0u, args.q_len);
    uint2 keys = make_uint2(0u, args.kv_len);
    uint capacity = args.kv_capacity;
    if (CALL_IS(CALL_PACKED)) {
        queries = packed_span(args.views[VIEW_Q_STARTS].address, batch, args.q_len);
        keys = packed_span(args.views[VIEW_K_STARTS].address, batch, args.kv_len);
        capacity = keys.y;
    }
    if (CALL_IS(CALL_HAS_KV_LENS))
        keys.y = load_index(args.views[VIEW_KV_LENS].address, batch, keys.y);
    int offset = CALL_IS(CALL_HAS_OFFSET) ? args.offset : to_int(keys.y) - to_int(queries.y);
    attention_tile tile = {batch,  0u,        0u,     0u,       queries.x,
                           keys.x, queries.y, keys.y, capacity, offset};
    return tile;
}

FUNCTION attention_tile locate_tile(CONTEXT, uint tile_index)
{
    uint head_tiles = args.head_count / TILE_HEADS;
    uint columns = CALL_IS(CALL_PACKED) ? head_tiles : head_tiles * args.batch_count;
    if (IS_DECODING == 0 && args.run_columns != 0u) {
        uint run_tiles = args.run_columns * args.row_tile_count;
        uint in_run = tile_index % run_tiles;
        tile_index = in_run / args.run_columns * columns +
                     tile_index / run_tiles * args.run_columns + in_run % args.run_columns;
    }
    uint2 place =
        locate_sequence(PASS, VIEW_Q_STARTS, args.q_len, tile_index % columns / head_tiles,
                        args.row_tile_count - 1u - tile_index / columns);
    attention_tile tile = describe_sequence(PASS, place.x);
    uint sequence_rows = tile.q_len * TILE_HEADS;
    tile.first_head = tile_index % head_tiles * TILE_HEADS;
    tile.first_row = smaller(place.y * args.tile_rows, sequence_rows);
    tile.row_count = smaller(sequence_rows - tile.first_row, args.tile_rows);
    return tile;
}

FUNCTION attention_row locate_row(CONTEXT, attention_tile tile, uint index)
{
    uint sequence_row = tile.first_row + index;
    uint query = sequence_row / TILE_HEADS;
    attention_row row;
    row.exists = index < tile.row_count;
    row.batch = tile.batch;
    row.head = tile.first_head + (sequence_row - query * TILE_HEADS);
    row.query = row.exists ? tile.q_start + query : 0u;
    row.position = to_int(query) + tile.offset;
    return row;
}

#define ADDRESS_OF_ROW(view, row) \
    row_address(args.views[view], (row).batch, (row).head, (row).query)

/* The first and the end of the keys that the mask shows to any row of the tile, then of those that
 * it leaves alone in all. Without a survey, the mask may do anything. */
FUNCTION uint4 surveyed_keys(CONTEXT, attention_tile tile)
{
#if MASK_DTYPE
    if (!CALL_IS(CALL_HAS_SURVEY))
        return make_uint4(0u, tile.kv_len, 0u, 0u);
    tensor_view mask = args.views[VIEW_MASK];
    uint plane = mask.batch_stride == 0u ? 0u : tile.batch;
    plane = mask.head_stride == 0u ? plane : plane * args.head_count + tile.first_head;
    uint index = plane * args.row_tile_count + tile.first_row / args.tile_rows;
    return load_u32x4(args.views[VIEW_WORKSPACE].address + args.survey_offset +
                      index * SURVEY_BYTES);
#else
    return make_uint4(0u, tile.kv_len, 0u, tile.kv_len);
#endif
}

/* Skips the steps that no row can see, and shares the rest evenly among the splits. */
FUNCTION key_range locate_keys(CONTEXT, attention_tile tile, uint split, uint step_keys)
{
    int first_position = locate_row(PASS, tile, 0u).position;
    int last_position = locate_row(PASS, tile, max(tile.row_count, 1u) - 1u).position;
    int kv_len = tile.row_count == 0u ? 0 : to_int(tile.kv_len);
    uint4 surveyed = surveyed_keys(PASS, tile);
    uint begin = max(to_uint(max(first_position - args.window_left, 0)), surveyed.x);
    uint end = min(to_uint(max(min(last_position + args.window_right + 1, kv_len), 0)), surveyed.y);
    begin = begin < end ? begin / step_keys * step_keys : end;
    uint split_keys = DIVIDE_UP(DIVIDE_UP(end - begin, step_keys), args.split_count) * step_keys;

    key_range keys;
    keys.begin = smaller(begin + split * split_keys, end);
    keys.end = smaller(keys.begin + split_keys, end);
    keys.plain_begin = last_position - args.window_left;
    keys.plain_end = min(first_position + args.window_right + 1, kv_len);
    keys.unmasked_begin = surveyed.z;
    keys.unmasked_end = surveyed.w;

    uint kv_head = tile.first_head / args.group_size;
    uint batch = PAGE_SIZE != 0 ? 0u : tile.batch;
    keys.k_address = row_address(args.views[VIEW_K], batch, kv_head, tile.k_start);
    keys.v_address = row_address(args.views[VIEW_V], batch, kv_head, tile.k_start);
    return keys;
}

FUNCTION bool step_is_plain(key_range keys, uint first_key, uint step_keys)
{
    return to_int(first_key) >= keys.plain_begin && to_int(first_key + step_keys) <= keys.plain_end;
}

/* An entry of the sequence's page table, clamped to the pool. */
FUNCTION uint load_page(CONTEXT, attention_tile tile, uint index)
{
    uint64_t pages = row_address(args.views[VIEW_PAGE_TABLE], tile.batch, 0u, 0u);
    return load_index(pages, index, args.page_count - 1u);
}

FUNCTION uint page_of_key(CONTEXT, attention_tile tile, uint key)
{
#if PAGE_SIZE
    return load_page(PASS, tile, key / PAGE_SIZE);
#else
    return 0u;
#endif
}

/* The row strides of K and V are within 32 bits. */
FUNCTION uint64_t address_in_page(CONTEXT, key_range keys, uint view, uint page, uint row)
{
    uint64_t address = view == VIEW_K ? keys.k_address : keys.v_address;
#if PAGE_SIZE
    address += to_u64(page) * args.views[view].batch_stride;
    row %= PAGE_SIZE;
#endif
    return address + to_u64(row) * to_u64(to_uint(args.views[view].row_stride));
}

/* The row of K or V for a key. Keys past kv_len repeat the last one, so nothing there is read. */
FUNCTION uint64_t key_address(CONTEXT, attention_tile tile, key_range keys, uint view, uint key)
{
    uint row = smaller(key, tile.kv_len - 1u);
    return address_in_page(PASS, keys, view, page_of_key(PASS, tile, row), row);
}

#endif
