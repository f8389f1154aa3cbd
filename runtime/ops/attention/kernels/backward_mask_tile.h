/* The gradient of an additive mask is P * (dP - delta), summed wherever the mask repeats.
 *
 * A group owns TILE_ROWS by STEP_KEYS of it, and each step adds one tile of scores that reads
 * those, in a fixed order. Steps count batches, then heads, then tiles of queries or keys where the
 * mask has only one. A dispatch takes those from first_step to end_step, and adds to what earlier
 * ones left. */
#ifndef AK_KERNELS_BACKWARD_MASK_TILE_H
#define AK_KERNELS_BACKWARD_MASK_TILE_H

STRUCT(score_tile)
{
    uint batch, head;
    uint row_tile, key_tile;
};

STRUCT(mask_step)
{
    attention_tile tile;
    key_range keys;
    uint first_key;
    bool is_seen; /* whether any row's window reaches its keys */
};

/* The digits of `number`, the last of which varies fastest. */
FUNCTION score_tile count_to(uint number, uint heads, uint row_tiles, uint key_tiles)
{
    uint rows = number / key_tiles;
    score_tile digits = {rows / row_tiles / heads, rows / row_tiles % heads, rows % row_tiles,
                         number % key_tiles};
    return digits;
}

FUNCTION score_tile locate_mask_tile(CONTEXT, uint group)
{
    return count_to(group, args.mask_heads, DIVIDE_UP(args.dmask_rows, TILE_ROWS),
                    DIVIDE_UP(args.dmask_columns, STEP_KEYS));
}

FUNCTION mask_step locate_mask_step(CONTEXT, score_tile own, uint index)
{
    score_tile step =
        count_to(index, args.head_count / args.mask_heads,
                 args.dmask_rows == 1u ? DIVIDE_UP(args.q_len, TILE_ROWS) : 1u,
                 args.dmask_columns == 1u ? DIVIDE_UP(args.kv_capacity, STEP_KEYS) : 1u);
    tile_owner owner = find_owner(PASS, false, own.batch + step.batch * args.mask_batches, 0u);
    work_share whole = {0u, 0u, 1u, 0u};
    mask_step found;
    found.tile = place_tile(PASS, describe_sequence(PASS, false, owner),
                            own.head + step.head * args.mask_heads, own.row_tile + step.row_tile);
    found.keys = locate_keys(PASS, found.tile, whole, STEP_KEYS);
    found.first_key = (own.key_tile + step.key_tile) * STEP_KEYS;
    found.is_seen = max(found.first_key, found.keys.begin) <
                    smaller(found.first_key + STEP_KEYS, found.keys.end);
    return found;
}

/* The kernel's sum for one pair of the tile. */
FUNCTION float mask_sum_at(CONTEXT, uint row, uint key);

/* Stores the element at that place of the tile, if there is one. It takes every sum along an axis
 * on which the mask has only one element. */
FUNCTION void store_mask_element(CONTEXT, score_tile own, uint row, uint key, bool is_broken)
{
    uint mask_row = own.row_tile * TILE_ROWS + row;
    uint column = own.key_tile * STEP_KEYS + key;
    if (mask_row >= args.dmask_rows || column >= args.dmask_columns)
        return;
    uint keys = args.dmask_columns == 1u ? STEP_KEYS : 1u;
    uint count = keys * (args.dmask_rows == 1u ? TILE_ROWS : 1u);
    float sum = mask_sum_at(PASS, row, key);
    KEPT_FOR (uint n = 1u; n < count; n++)
        sum += mask_sum_at(PASS, row + n / keys, key + n % keys);
    uint64_t address = row_address(args.views[VIEW_DMASK], own.batch, own.head, mask_row);
    float earlier = args.first_step > 0u ? load_element(address, column, DTYPE_F32) : 0.0f;
    store_element(address, column, DTYPE_F32, is_broken ? float_of(NAN_BITS) : earlier + sum);
}

#endif
