/* Which queries and keys a group works on. Every attention variant shares this.
 *
 * A tile is `tile_rows` rows of one sequence. Row r is query r / tile_heads of head
 * first_head + r % tile_heads. The last tiles of a sequence see the most keys, so they go first:
 * those of every head and sequence, or of one run of `run_columns` after another. */
#ifndef AK_KERNELS_ATTENTION_TILE_H
#define AK_KERNELS_ATTENTION_TILE_H

#include "runtime/ops/attention/kernels/attention_sequence.h"

#define TILE_HEADS (IS_DECODING != 0 ? args.tile_heads : 1u)

STRUCT(attention_row)
{
    bool exists; /* one that does not still has addresses that are safe to read */
    uint batch;
    uint head;
    uint query; /* its index in Q */
    int position;
    bool is_broken;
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
    tile_owner owner = find_owner(PASS, false, tile_index % columns / head_tiles,
                                  args.row_tile_count - 1u - tile_index / columns);
    attention_tile tile = describe_sequence(PASS, false, owner);
    uint sequence_rows = tile.q_len * TILE_HEADS;
    tile.first_head = tile_index % head_tiles * TILE_HEADS;
    tile.first_row = smaller(owner.number * args.tile_rows, sequence_rows);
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
    row.is_broken = tile.is_broken;
    return row;
}

#define ADDRESS_OF_ROW(view, row) \
    row_address(args.views[view], (row).batch, (row).head, (row).query)

/* The first and the end of the keys that the mask shows to any row of the tile, then of those that
 * it leaves alone in all. Without a survey, the mask may do anything. */
FUNCTION uint4 surveyed_keys(CONTEXT, attention_tile tile)
{
#if MASK_DTYPE
    if (!CALL_IS(CALL_HAS_SURVEY) || tile.kv_len > args.kv_len)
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

#if PAGE_SIZE
/* An entry of the sequence's page table. A negative one is also past the pool's last page. Pages
 * left of the tile's window are often freed, and the row of NaN is slow to read, so they repeat its
 * first. */
FUNCTION uint load_page(CONTEXT, attention_tile tile, uint index)
{
    int first_key =
        min(locate_row(PASS, tile, 0u).position - args.window_left, to_int(tile.kv_len) - 1);
    uint64_t pages = row_address(args.views[VIEW_PAGE_TABLE], tile.batch, 0u, 0u);
    return to_uint(load_index(pages, max(index, to_uint(max(first_key, 0)) / PAGE_SIZE)));
}

/* Reports a page number that is too large among those of the keys from `begin` to before `end`. The
 * threads of the first head's splits share them out. */
FUNCTION void check_pages(CONTEXT, attention_tile tile, uint split, int begin, int end)
{
    uint end_page = tile.first_head == 0u && begin < end ? DIVIDE_UP(to_uint(end), PAGE_SIZE) : 0u;
    int highest = -1;
    KEPT_FOR (uint index = to_uint(begin) / PAGE_SIZE + split * GROUP_THREADS + thread_index();
              index < end_page; index += args.split_count * GROUP_THREADS)
        highest = max(highest, to_int(load_page(PASS, tile, index)));
    if (highest >= to_int(args.page_count))
        report_fault(VIEW_FAULTS, FAULT_PAGE_TABLE);
}
#endif

/* Skips the steps that no row can see, and shares the rest evenly among the splits. */
FUNCTION key_range locate_keys(CONTEXT, attention_tile tile, uint split, uint step_keys)
{
    int first_position = locate_row(PASS, tile, 0u).position;
    int last_position = locate_row(PASS, tile, max(tile.row_count, 1u) - 1u).position;
    int kv_len = tile.row_count == 0u ? 0 : to_int(tile.kv_len);
    uint4 surveyed = surveyed_keys(PASS, tile);
    int window_begin = max(first_position - args.window_left, 0);
    int window_end = max(min(last_position + args.window_right + 1, kv_len), 0);
#if PAGE_SIZE
    check_pages(PASS, tile, split, window_begin, window_end);
#endif
    uint begin = max(to_uint(window_begin), surveyed.x);
    uint end = min(to_uint(window_end), surveyed.y);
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

FUNCTION uint page_of_key(CONTEXT, attention_tile tile, uint key)
{
#if PAGE_SIZE
    return load_page(PASS, tile, key / PAGE_SIZE);
#else
    return 0u;
#endif
}

/* A page that is not in the pool reads as NaN. The row strides of K and V are within 32 bits. */
FUNCTION uint64_t address_in_page(CONTEXT, key_range keys, uint view, uint page, uint row)
{
    uint64_t address = view == VIEW_K ? keys.k_address : keys.v_address;
#if PAGE_SIZE
    address += to_u64(page) * args.views[view].batch_stride;
    row %= PAGE_SIZE;
#endif
    address += to_u64(row) * to_u64(to_uint(args.views[view].row_stride));
    bool is_missing = PAGE_SIZE != 0 && page >= args.page_count;
    return is_missing ? args.views[VIEW_FAULTS].address + NAN_ROW_OFFSET : address;
}

/* The row of K or V for a key. Keys past kv_len repeat the last one, so nothing there is read. */
FUNCTION uint64_t key_address(CONTEXT, attention_tile tile, key_range keys, uint view, uint key)
{
    uint row = smaller(key, tile.kv_len - 1u);
    return address_in_page(PASS, keys, view, page_of_key(PASS, tile, row), row);
}

#endif
