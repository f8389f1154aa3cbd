/* Decoding on cooperative matrices. It waits for memory, so a whole step of K and V is in flight
 * while the one before is multiplied.
 *
 * A tile seldom has rows for every subgroup. Those that are left over make copies of its rows, and
 * the copies take turns at the step's keys. Each has its own maximum, sum and totals to the end. */
uint first_depth;
uint row_subgroup;

#include "runtime/ops/attention/kernels/matrix_attention.glsl"

row_copies copies;

/* Reads only the rows that exist, and clears the rest of their last block. */
void stage_queries(CONTEXT, uint first_column)
{
    barrier();
    KEPT_FOR (uint round = 0u; round * GROUP_THREADS < copies.stride * passing_q.chunks; round++) {
        chunk_place place = place_chunk(passing_q, round, first_column);
        uvec4 chunk = uvec4(0u);
        if (place.row < tile.row_count && place.in_row) {
            uint64_t row = source_address(PASS, VIEW_Q, place.row, 0u);
            chunk = IS_ALIGNED ? load_u32x4(row + place.column * 2u)
                               : gather_chunk(row, place.column, HEAD_SIZE, Q_DTYPE, MATRIX_DTYPE);
        }
        if (place.exists)
            pool[place.pool_index] = in_order_of_keys(passing_q, chunk);
    }
    barrier();
}

/* Returns this subgroup's first turn in each step, which is past the last when it has no copy. */
uint share_rows()
{
    /* Without a layout a turn holds subgroup barriers, which lavapipe takes for the group's. All
     * subgroups must then take every turn. */
    uint rows = LAYOUT_KNOWN != 0 ? max(tile.row_count, 1u) : TILE_ROWS;
    uint row_subgroups = DIVIDE_UP(rows, BLOCK_ROWS);
    uint copy = gl_SubgroupID / row_subgroups;
    row_subgroup = gl_SubgroupID - copy * row_subgroups;
    copies.count = smaller(TILE_ROWS / BLOCK_ROWS / row_subgroups, STEP_DEPTHS / TURN_DEPTHS);
    copies.stride = row_subgroups * BLOCK_ROWS;
    return copy < copies.count ? copy : STEP_DEPTHS;
}

void take_turn(CONTEXT, uint first_key)
{
    compute_scores(PASS, first_key);
    update_maxima(PASS, 0u);
    weigh_turn(PASS, false);
    multiply_values();
}

void start_step(CONTEXT, uint key)
{
    START_LOADING(fetched_k, k_block, key, 0u)
    START_LOADING(fetched_v, v_block, key, first_out_column)
}

void finish_step(CONTEXT, uint key)
{
    if (key < keys.end) {
        FINISH_LOADING(fetched_k, k_block, key, 0u)
        FINISH_LOADING(fetched_v, v_block, key, first_out_column)
        remove_junk(key);
    }
}

void decode(CONTEXT, uint group)
{
    uint part = locate_part(PASS, group);
    if (keys.begin < keys.end) {
        cover_pages(PASS, keys.begin);
        start_step(PASS, keys.begin);
    }
    uint own_depth = share_rows() * TURN_DEPTHS;
    load_queries(PASS);
    start_rows(PASS, 0u);
    finish_step(PASS, keys.begin);
    KEPT_FOR (uint key = keys.begin; key < keys.end; key += STEP_KEYS) {
        cover_pages(PASS, key);
        start_step(PASS, key + STEP_KEYS);
        barrier();
        KEPT_FOR (first_depth = own_depth; first_depth < STEP_DEPTHS;
                  first_depth += copies.count * TURN_DEPTHS)
            take_turn(PASS, key + first_depth * BLOCK_DEPTH);
        note_seen_junk(PASS, key);
        barrier();
        finish_step(PASS, key + STEP_KEYS);
    }
    store_rows(PASS, part, copies);
}

DEFINE_ENTRY(decode)
