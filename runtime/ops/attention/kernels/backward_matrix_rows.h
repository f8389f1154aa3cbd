/* The two ends of a backward tile on matrix units: its own rows come in, and its gradients go out.
 * Both pass through the pool, so that memory is reached in whole vectors whatever the layout. */
#ifndef AK_KERNELS_BACKWARD_MATRIX_ROWS_H
#define AK_KERNELS_BACKWARD_MATRIX_ROWS_H

#include "runtime/ops/attention/kernels/backward_matrix_slab.h"

/* ---- Own rows ----
 * Each subgroup reads its own. A lane takes the same chunk of every depth of OWN_LOADS rows. */

#define OWN_LOADS DIVIDE_UP(SUBGROUP_ROWS *DEPTH_CHUNKS, LANE_COUNT)
#define LOADED_ROW(load) (((load)*LANE_COUNT + LANE) / DEPTH_CHUNKS)
#define PASSING_DEPTHS SMALLER((POOL_CHUNKS / STAGED_ROWS - 1) / DEPTH_CHUNKS, OWN_DEPTHS)
#define PASSING_PITCH (PASSING_DEPTHS * DEPTH_CHUNKS | 1)

STRUCT(own_chunks)
{
    uint4 at[OWN_LOADS][OWN_DEPTHS];
};

FUNCTION uint4 load_own_chunk(CONTEXT, uint load, uint depth, bool is_aligned)
{
    attention_tile tile = self.work.tile;
    uint row = tile.first_row + FIRST_OWN_ROW + LOADED_ROW(load);
    uint pair = depth < FIRST_DEPTHS ? PAIR_OF(OWN_PART) : VO;
    uint64_t address = OF_PAIR(pair, input_address(PASS, tile, OWN_QK, tile.first_head, row),
                               input_address(PASS, tile, OWN_VO, tile.first_head, row));
    uint column = (depth < FIRST_DEPTHS ? FIRST_DEPTH_OF(OWN_PART) + depth : depth - FIRST_DEPTHS) *
                      BLOCK_DEPTH +
                  LANE % DEPTH_CHUNKS * CHUNK_ELEMENTS;
    if (!is_aligned)
        return gather_chunk(address, column, SIZE_OF(pair));
    bool in_row = (QK_CHUNKS + VO_CHUNKS) * 8 == HEAD_SIZE + VALUE_SIZE || column < SIZE_OF(pair);
    uint4 chunk = load_u32x4(address + (in_row ? column * 2u : 0u));
    return in_row ? chunk : make_uint4(0u, 0u, 0u, 0u);
}

FUNCTION void stage_own_chunk(CONTEXT, uint load, uint depth, uint4 chunk)
{
    if ((load + 1u) * LANE_COUNT <= SUBGROUP_ROWS * DEPTH_CHUNKS ||
        LOADED_ROW(load) < SUBGROUP_ROWS)
        scratch.pool[(FIRST_STAGED_ROW + LOADED_ROW(load)) * PASSING_PITCH +
                     depth % PASSING_DEPTHS * DEPTH_CHUNKS + LANE % DEPTH_CHUNKS] = chunk;
}

FUNCTION void gather_own_rows(CONTEXT, uint first_depth, uint end_depth)
{
    KEPT_FOR (uint n = first_depth * OWN_LOADS; n < end_depth * OWN_LOADS + UNKNOWN_ZERO; n++)
        stage_own_chunk(PASS, n % OWN_LOADS, n / OWN_LOADS,
                        load_own_chunk(PASS, n % OWN_LOADS, n / OWN_LOADS, false));
}

LANE_FUNCTION void stage_own_rows(CONTEXT, own_chunks chunks, uint first_depth, bool is_aligned)
{
    uint end_depth = SMALLER(first_depth + PASSING_DEPTHS, OWN_DEPTHS);
    if (!is_aligned) {
        gather_own_rows(PASS, first_depth, end_depth);
        return;
    }
    UNROLLED_FOR (uint load = 0u; load < OWN_LOADS; load++) {
        UNROLLED_FOR (uint depth = first_depth; depth < end_depth; depth++)
            stage_own_chunk(PASS, load, depth, chunks.at[load][depth]);
    }
}

/* All of a subgroup's loads are in flight at once, in the registers that its totals will take. */
LANE_FUNCTION own_chunks fetch_own_rows(CONTEXT, bool is_aligned)
{
    own_chunks chunks;
    UNROLLED_FOR (uint load = 0u; load < OWN_LOADS; load++) {
        UNROLLED_FOR (uint depth = 0u; depth < OWN_DEPTHS; depth++)
            chunks.at[load][depth] =
                is_aligned ? load_own_chunk(PASS, load, depth, true) : make_uint4(0u, 0u, 0u, 0u);
    }
    return chunks;
}

/* The pool is free before and after. */
FUNCTION void load_own_rows(CONTEXT, bool is_aligned)
{
    own_chunks chunks = fetch_own_rows(PASS, is_aligned);
    REPEAT(OWN_DEPTHS, depth, {
        const uint passing = depth % PASSING_DEPTHS;
        if (passing == 0u)
            stage_own_rows(PASS, chunks, depth, is_aligned);
        BARRIER_IF(passing == 0u);
        REPEAT(
            ROW_BLOCKS, r,
            load_rows(HELD(own)[r][depth],
                      (FIRST_STAGED_ROW + r * BLOCK_ROWS) * PASSING_PITCH + passing * DEPTH_CHUNKS,
                      PASSING_PITCH));
        BARRIER_IF(passing + 1u == PASSING_DEPTHS || depth + 1u == OWN_DEPTHS);
    });
}

/* ---- The gradients ----
 * The pool starts with one chunk for each staged row: its address, its factor, and how many columns
 * it takes. As many blocks of totals as fit follow. */

#define BLOCK_VECTORS (BLOCK_COLUMNS / 4)
#define MOST_BLOCKS LARGER(FIRST_BLOCKS, SECOND_BLOCKS)
#define STORED_BLOCKS \
    DIVIDE_UP(MOST_BLOCKS, DIVIDE_UP(MOST_BLOCKS, (POOL_CHUNKS / STAGED_ROWS - 2) / BLOCK_VECTORS))
#define STORED_VECTORS (STORED_BLOCKS * BLOCK_VECTORS)
#define STORED_PITCH (STORED_VECTORS | 1)
#define FIRST_ROUNDS DIVIDE_UP(FIRST_BLOCKS, STORED_BLOCKS)
#define STORE_ROUNDS (FIRST_ROUNDS + DIVIDE_UP(SECOND_BLOCKS, STORED_BLOCKS))
#define STORES_IN_FLIGHT 4u

LANE_FUNCTION void aim_rows(CONTEXT, uint round)
{
    attention_tile tile = self.work.tile;
    bool is_first = round < FIRST_ROUNDS;
    uint block = (is_first ? round : round - FIRST_ROUNDS) * STORED_BLOCKS;
    uint end_block = is_first ? FIRST_BLOCKS : SECOND_BLOCKS;
    KEPT_FOR (uint staged = anchored(self.thread, round); staged < STAGED_ROWS;
              staged += GROUP_THREADS) {
        uint row = staged % TILE_ROWS;
        uint part = staged / TILE_ROWS;
        uint pair = is_first ? GRADIENT_PAIR_OF(part) : VO;
        uint column = (FIRST_BLOCK_OF(part) + block) * BLOCK_COLUMNS;
        uint end = smaller((FIRST_BLOCK_OF(part) + end_block) * BLOCK_COLUMNS, SIZE_OF(pair));
        uint64_t address = OF_PAIR(pair, gradient_address(PASS, tile, QK_GRADIENT, row),
                                   gradient_address(PASS, tile, VIEW_DV, row)) +
                           column * 2u;
        if (IS_SPLIT)
            address = key_partial_address(PASS, self.partial, row) +
                      pair * CARRIED_BYTES(HEAD_SIZE) + column * 4u;
        float factor =
            gradient_factor(tile, OF_PAIR(pair, args.scale / shrink_of(PASS, row), KEPT_FACTOR));
        bool is_stored = row_is_wanted(PASS, tile, row) && row < tile.row_count && column < end;
        scratch.pool[staged] = make_uint4(to_uint(address), to_uint(address >> 32), bits_of(factor),
                                          is_stored ? end - column : 0u);
    }
}

LANE_FUNCTION void stage_round(CONTEXT, uint round)
{
    UNROLLED_FOR (uint total = 0u; total < FIRST_BLOCKS + SECOND_BLOCKS; total++) {
        uint block =
            total < FIRST_BLOCKS ? total : total - FIRST_BLOCKS + FIRST_ROUNDS * STORED_BLOCKS;
        if (round == block / STORED_BLOCKS) {
            REPEAT(ROW_BLOCKS, r,
                   store_sums(HELD(totals)[r][total],
                              STAGED_ROWS + (FIRST_STAGED_ROW + r * BLOCK_ROWS) * STORED_PITCH +
                                  block % STORED_BLOCKS * BLOCK_VECTORS,
                              STORED_PITCH));
        }
    }
}

STRUCT(gradient_vector)
{
    uint4 target;
    uint column;
    float4 value; /* 0 where there is nothing to store */
};

FUNCTION gradient_vector read_gradient(CONTEXT, uint item)
{
    uint row = smaller(item / STORED_VECTORS, STAGED_ROWS - 1u);
    gradient_vector result;
    result.target = scratch.pool[row];
    result.column =
        item < STAGED_ROWS * STORED_VECTORS ? item % STORED_VECTORS * 4u : result.target.w;
    float4 sums = floats_of(scratch.pool[STAGED_ROWS + row * STORED_PITCH + item % STORED_VECTORS]);
    result.value =
        result.column < result.target.w ? sums * float_of(result.target.z) : splat4(0.0f);
    return result;
}

/* A result that is not finite fails the attempt. */
LANE_FUNCTION void flush_round(CONTEXT, uint round, bool is_aligned)
{
    float4 sum = splat4(0.0f);
    KEPT_FOR (uint item = anchored(self.thread, round);
              item < STAGED_ROWS * STORED_VECTORS + UNKNOWN_ZERO;
              item += STORES_IN_FLIGHT * GROUP_THREADS) {
        gradient_vector some[STORES_IN_FLIGHT];
        UNROLLED_FOR (uint i = 0u; i < STORES_IN_FLIGHT; i++)
            some[i] = read_gradient(PASS, item + i * GROUP_THREADS);
        UNROLLED_FOR (uint i = 0u; i < STORES_IN_FLIGHT; i++) {
            uint64_t row = join_words(some[i].target.x, some[i].target.y);
            if (IS_SPLIT)
                store_four(row, some[i].column, some[i].target.w, DTYPE_F32, true, some[i].value);
            else
                store_four(row, some[i].column, some[i].target.w, MATRIX_DTYPE, is_aligned,
                           some[i].value);
            sum += some[i].value;
        }
    }
    if (!is_finite(sum.x + sum.y + sum.z + sum.w))
        shared_store(scratch.failed_attempts, self.attempt + 1u);
}

FUNCTION void store_gradients(CONTEXT, bool is_aligned)
{
    KEPT_FOR (uint round = 0u; round < STORE_ROUNDS + UNKNOWN_ZERO; round++) {
        group_barrier();
        aim_rows(PASS, round);
        stage_round(PASS, round);
        group_barrier();
        flush_round(PASS, round, is_aligned);
    }
    group_barrier();
}

#endif
