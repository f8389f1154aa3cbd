/* Where dS waits in the workspace, between the pass that gives dK and dV and backward_slab.comp.
 *
 * A slab holds the dS of some heads in 16 bits. A head has a strip for each tile of keys, and a
 * strip has a chunk for each key and each eight queries: those of all its keys for the first eight,
 * then for the next. Strips have room for `strip_queries`, from query 0. After `level_strips` of
 * them each starts a tile later than the one before, and has `strip_loss` fewer. */
#ifndef AK_KERNELS_BACKWARD_SLAB_H
#define AK_KERNELS_BACKWARD_SLAB_H

#include "runtime/ops/attention/kernels/backward_tile.h"

/* The byte of the slab at which a strip would have query 0, modulo 2^32. */
FUNCTION uint strip_offset(CONTEXT, uint batch, uint head, uint strip_keys, uint strip)
{
    uint slab_head = batch * args.head_count + head - args.first_column * args.group_size;
    uint late = max(strip, args.level_strips) - args.level_strips;
    uint earlier = strip * args.strip_queries - late * (late - 1u) / 2u * args.strip_loss;
    return slab_head * to_uint(args.views[VIEW_SLAB].head_stride) +
           (earlier - late * strip_keys) * strip_keys * 2u;
}

/* The first and last query whose dS a strip holds, which are those of the blocks that see any of
 * its keys. */
FUNCTION uint2 queries_of_strip(CONTEXT, attention_tile tile, uint strip_keys, uint strip,
                                uint block_queries)
{
    int first_key = to_int(strip * strip_keys);
    int last_key = to_int(smaller((strip + 1u) * strip_keys, tile.kv_len)) - 1;
    int first = max(first_key - tile.offset - args.window_right, 0);
    int last = min(last_key - tile.offset + args.window_left, to_int(tile.q_len) - 1);
    return make_uint2(to_uint(first) & ~(block_queries - 1u), to_uint(last) | (block_queries - 1u));
}

/* As locate_tile, among the query heads of the slab. */
FUNCTION attention_tile locate_slab_tile(CONTEXT, uint tile_index)
{
    tile_order order = order_tile(PASS, tile_index);
    order.column += args.first_column * args.group_size;
    uint batch = QUOTIENT(order.column, head_tile_count);
    tile_owner owner = {batch, false, {0u, args.q_len, false}, order.row_tile};
    return place_tile(PASS, describe_sequence(PASS, false, owner),
                      order.column - batch * args.head_tile_count, order.row_tile);
}

/* A query's last term has served by now. One that is not finite says that its dQ is not. */
FUNCTION uint64_t mark_address(CONTEXT, attention_tile tile, uint index)
{
    attention_row row = locate_row(PASS, tile, index);
    return ADDRESS_OF_ROW(VIEW_TERMS, row) + (TERM_BYTES - 4u);
}

#endif
