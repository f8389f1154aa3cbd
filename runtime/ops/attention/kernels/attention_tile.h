/* Which queries and keys a group works on. Every attention variant shares this.
 *
 * A tile is `tile_rows` rows of one sequence. Row r is query r / tile_heads of head
 * first_head + r % tile_heads. The last tiles of a sequence see the most keys, so they go first:
 * those of every head and sequence, or of one run of `run_columns` after another. */
#ifndef AK_KERNELS_ATTENTION_TILE_H
#define AK_KERNELS_ATTENTION_TILE_H

#include "runtime/ops/attention/kernels/mask_steps.h"

/* A group's tile, and which of the tile's splits it is. */
STRUCT(work_share)
{
    uint tile;
    uint split;
    uint split_count;
    uint partial; /* its place in the workspace, when there are several */
};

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
    int plain_begin; /* every row of the tile sees every key from here */
    int plain_end;   /* to here */
    uint step_keys;
    bool is_surveyed;
    uint64_t survey;
    uint64_t k_address;
    uint64_t v_address;
};

FUNCTION work_share locate_share(CONTEXT, uint group)
{
    work_share share = {args.first_tile + group, 0u, 1u, 0u};
    if (group >= args.whole_tiles) {
        share.partial = group - args.whole_tiles;
        uint later_tiles = QUOTIENT(share.partial, split_count);
        share.tile = args.first_tile + args.whole_tiles + later_tiles;
        share.split = share.partial - later_tiles * args.split_count;
        share.split_count = args.split_count;
    }
    return share;
}

/* Gives an empty tile of a sequence its heads and its rows. */
FUNCTION attention_tile place_tile(CONTEXT, attention_tile tile, uint head_tile, uint row_tile)
{
    uint sequence_rows = tile.q_len * TILE_HEADS;
    tile.first_head = head_tile * TILE_HEADS;
    tile.first_row = smaller(row_tile * args.tile_rows, sequence_rows);
    tile.row_count = smaller(sequence_rows - tile.first_row, args.tile_rows);
    return tile;
}

STRUCT(tile_order)
{
    uint column; /* counts the heads of every sequence */
    uint row_tile;
};

FUNCTION tile_order order_tile(CONTEXT, uint tile_index)
{
    uint rank = QUOTIENT(tile_index, run_columns);
    uint run = QUOTIENT(rank, row_tile_count);
    tile_order order = {tile_index - (rank - run) * args.run_columns,
                        (run + 1u) * args.row_tile_count - 1u - rank};
    return order;
}

FUNCTION attention_tile locate_tile(CONTEXT, uint tile_index)
{
    tile_order order = order_tile(PASS, tile_index);
    uint column = order.column;
    uint row_tile = order.row_tile;
    uint batch = QUOTIENT(column, head_tile_count);
    attention_tile tile = describe_plain_sequence(PASS, batch);
    if (CALL_IS(CALL_PACKED | CALL_HAS_KV_LENS)) {
        tile_owner owner = find_owner(PASS, false, batch, row_tile);
        tile = describe_sequence(PASS, false, owner);
        row_tile = owner.number;
    }
    return place_tile(PASS, tile, column - batch * args.head_tile_count, row_tile);
}

FUNCTION attention_row locate_row(CONTEXT, attention_tile tile, uint index)
{
    uint sequence_row = tile.first_row + index;
    uint query = OVER_TILE_HEADS(sequence_row);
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

FUNCTION uint64_t address_of_mask_row(CONTEXT, attention_row row)
{
#if TILED_MASK
    row.batch -= QUOTIENT(row.batch, mask_batches) * args.mask_batches;
    row.head -= QUOTIENT(row.head, mask_heads) * args.mask_heads;
#endif
    return ADDRESS_OF_ROW(VIEW_MASK, row);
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
FUNCTION void check_pages(CONTEXT, attention_tile tile, work_share share, int begin, int end)
{
    uint end_page = tile.first_head == 0u && begin < end ? DIVIDE_UP(to_uint(end), PAGE_SIZE) : 0u;
    int highest = -1;
    KEPT_FOR (uint index =
                  to_uint(begin) / PAGE_SIZE + share.split * GROUP_THREADS + thread_index();
              index < end_page; index += share.split_count * GROUP_THREADS)
        highest = max(highest, to_int(load_page(PASS, tile, index)));
    if (highest >= to_int(args.page_count))
        report_fault(VIEW_FAULTS, FAULT_PAGE_TABLE);
}
#endif

/* Leaves `keys` with a split's even share of its steps, or of those that the mask shows. */
FUNCTION key_range share_keys(CONTEXT, key_range keys, work_share share)
{
    uint first = keys.begin / keys.step_keys;
    uint count = DIVIDE_UP(keys.end - keys.begin, keys.step_keys);
    uint end = first + count;
    uint shown = keys.is_surveyed ? count_set_steps(keys.survey, first, end) : count;
    bool has_holes = count - shown > count / 32u; /* or evening out gains less than it takes */
    count = has_holes ? shown : count;
    uint each = QUOTIENT(count + args.split_count - 1u, split_count);
    uint skipped = smaller(share.split * each, count);
    uint taken = smaller(each, count - skipped);
    if (has_holes) {
        skipped = skip_set_steps(keys.survey, first, end, skipped) - first;
        taken = skip_set_steps(keys.survey, first + skipped, end, taken) - first - skipped;
    }
    keys.begin = smaller(keys.begin + skipped * keys.step_keys, keys.end);
    keys.end = smaller(keys.begin + taken * keys.step_keys, keys.end);
    return keys;
}

/* Leaves out the keys that no row can see. */
FUNCTION key_range locate_keys(CONTEXT, attention_tile tile, work_share share, uint step_keys)
{
    int first_position = locate_row(PASS, tile, 0u).position;
    int last_position = locate_row(PASS, tile, max(tile.row_count, 1u) - 1u).position;
    int kv_len = tile.row_count == 0u ? 0 : to_int(tile.kv_len);
    int window_begin = max(first_position - args.window_left, 0);
    int window_end = max(min(last_position + args.window_right + 1, kv_len), 0);
#if PAGE_SIZE
    check_pages(PASS, tile, share, window_begin, window_end);
#endif
    key_range keys;
    keys.step_keys = step_keys;
    keys.is_surveyed = MASK_DTYPE != 0 && CALL_IS(CALL_HAS_SURVEY) && tile.kv_len <= args.kv_len;
    /* Lavapipe reads it even in a loop that takes no turn. */
    keys.survey = MASK_DTYPE != 0 ? args.views[VIEW_WORKSPACE].address : to_u64(0u);
    keys.end = to_uint(window_end);
    keys.begin = smaller(to_uint(window_begin), keys.end);
    if (keys.is_surveyed && keys.begin < keys.end) {
        keys.survey = survey_of_tile(PASS, tile.batch, OVER_TILE_HEADS(tile.first_head),
                                     QUOTIENT(tile.first_row, tile_rows));
        keys.begin -= keys.begin % step_keys;
    }
    if (share.split_count > 1u)
        keys = share_keys(PASS, keys, share);
    keys.plain_begin = last_position - args.window_left;
    keys.plain_end = min(first_position + args.window_right + 1, kv_len);

    uint kv_head = QUOTIENT(tile.first_head, group_size);
    uint batch = PAGE_SIZE != 0 ? 0u : tile.batch;
    keys.k_address = row_address(args.views[VIEW_K], batch, kv_head, tile.k_start);
    keys.v_address = row_address(args.views[VIEW_V], batch, kv_head, tile.k_start);
    return keys;
}

FUNCTION bool step_is_plain(key_range keys, uint first_key, uint step_keys)
{
    return to_int(first_key) >= keys.plain_begin && to_int(first_key + step_keys) <= keys.plain_end;
}

/* Of the steps from the one at `key` on, the first that the mask shows. It may be past the end. */
FUNCTION uint next_step(CONTEXT, key_range keys, uint key)
{
    if (MASK_DTYPE == 0 || !keys.is_surveyed || key >= keys.end)
        return key;
    return keys.step_keys *
           next_set_step(keys.survey, key / keys.step_keys, DIVIDE_UP(keys.end, keys.step_keys));
}

/* Likewise the first in which the mask may change a score. */
FUNCTION uint next_masked_step(CONTEXT, key_range keys, uint key)
{
    if (MASK_DTYPE == 0 || !keys.is_surveyed || key >= keys.end)
        return MASK_DTYPE == 0 ? keys.end : key;
    return keys.step_keys * next_set_step(CHANGED_STEPS(keys.survey), key / keys.step_keys,
                                          DIVIDE_UP(keys.end, keys.step_keys));
}

FUNCTION bool step_is_masked(CONTEXT, key_range keys, uint key)
{
    if (MASK_DTYPE == 0 || !keys.is_surveyed)
        return MASK_DTYPE != 0;
    uint step = key / keys.step_keys;
    return (word_of_step(CHANGED_STEPS(keys.survey), step) >> step % 32u & 1u) != 0u;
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
