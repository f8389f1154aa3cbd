/* A matrix product on matrix units, for any hardware that has the vocabulary of
 * docs/architecture.md. Four subgroups own a quarter of the tile each. A step's loads are in flight
 * during the multiplies of the step before. */
#ifndef AK_KERNELS_MATMUL_MATRIX_H
#define AK_KERNELS_MATMUL_MATRIX_H

#define QUARTER_SIDE (ROW_BLOCKS * BLOCK_ROWS)
#define TILE_SIDE (2 * QUARTER_SIDE)

#include "runtime/ops/matmul/kernels/matmul_tile.h"

#include "runtime/kernels/operand_chunks.h"

/* `view` is always a constant. An operand is deep when its stored rows run along the depth. It is
 * staged as it is stored, unless it must be turned. */
#define IS_DEEP(view) ((view) == MATMUL_A ? A_TRANSPOSED == 0 : B_TRANSPOSED != 0)
#define IS_TURNED(view) (TURNS_ROWS != 0 && !IS_DEEP(view))
#define ROWS_OF(view) (IS_DEEP(view) ? TILE_SIDE : STEP_DEPTH)
#define CHUNKS_OF(view) ((IS_DEEP(view) ? STEP_DEPTH : TILE_SIDE) / 8)
#define PITCH_OF(view) (CHUNKS_OF(view) | 1)
#define RUN_OF(view) (IS_TURNED(view) ? 2 : 1)
#define PASSES(view) DIVIDE_UP(ROWS_OF(view) / RUN_OF(view) * CHUNKS_OF(view), GROUP_THREADS)
#define LOADS(view) (PASSES(view) * RUN_OF(view))
#define STAGED_CHUNKS(view)                                                        \
    (IS_TURNED(view) ? TILE_SIDE / BLOCK_COLUMNS * TURNED_BLOCK_CHUNKS(STEP_DEPTH) \
                     : ROWS_OF(view) * PITCH_OF(view))
#define START_OF(view) ((view) == MATMUL_A ? 0 : STAGED_CHUNKS(MATMUL_A))

#define RESULT_VECTORS (QUARTER_SIDE / 4)
#define RESULT_PITCH (RESULT_VECTORS + 1)
#define RESULT_START (SUBGROUP_INDEX * BLOCK_ROWS * RESULT_PITCH)
#define QUARTER_ROW (SUBGROUP_INDEX / 2u * QUARTER_SIDE)
#define QUARTER_COLUMN (SUBGROUP_INDEX % 2u * QUARTER_SIDE)

STRUCT(group_memory)
{
    uint4 pool[LARGER(START_OF(MATMUL_B) + STAGED_CHUNKS(MATMUL_B), 4 * BLOCK_ROWS * RESULT_PITCH)];
    MATRIX_MEMORY
};

#define HELD_MATRICES accumulator held_sums[ROW_BLOCKS][COLUMN_BLOCKS];

STRUCT(thread_state)
{
    uint thread;
    output_tile tile;
    uint4 fetched[2][LARGER(LOADS(MATMUL_A), LOADS(MATMUL_B))];
    HELD_IN_STATE
};

DECLARE_STATE();
HELD_BESIDE_STATE

#include "runtime/kernels/matrix_chunks.h"

FUNCTION chunk_place place_operand(uint view, uint thread, uint pass)
{
    block_shape shape = {ROWS_OF(view), CHUNKS_OF(view), CHUNKS_OF(view), RUN_OF(view)};
    return place_chunk(shape, thread, pass, 0u);
}

/* In a step that `is_whole`, rows are aligned and the depth goes on to its end. Past the product's
 * side such a step may bring anything, since those sums are not stored. */
FUNCTION uint4 fetch_chunk(CONTEXT, uint view, uint thread, uint first_depth, uint load,
                           bool is_whole)
{
    chunk_place place = place_operand(view, thread, load / RUN_OF(view));
    uint first = view == MATMUL_A ? self.tile.first_row : self.tile.first_column;
    uint size = view == MATMUL_A ? args.row_count : args.column_count;
    uint row = (IS_DEEP(view) ? first : first_depth) + place.row + load % RUN_OF(view);
    uint column = (IS_DEEP(view) ? first_depth : first) + place.chunk * CHUNK_ELEMENTS;
    uint width = IS_DEEP(view) ? args.depth : size;
    if (is_whole && IS_DEEP(view))
        row = smaller(row, size - 1u);
    else if (is_whole)
        column = smaller(column, size - CHUNK_ELEMENTS);
    else if (row >= (IS_DEEP(view) ? size : args.depth) || column >= width)
        return make_uint4(0u, 0u, 0u, 0u);
    uint64_t address = row_address(args.views[view], self.tile.batch, self.tile.head, row);
    if (is_whole || IS_ALIGNED(view))
        return prefetch_u32x4(address + column * 2u);
    return gather_chunk(address, column, width);
}

FUNCTION void fetch_operand(CONTEXT, uint view, uint thread, uint first_depth, bool is_whole)
{
    UNROLLED_FOR (uint load = 0u; load < LOADS(view); load++)
        self.fetched[view][load] = fetch_chunk(PASS, view, thread, first_depth, load, is_whole);
}

LANE_FUNCTION void fetch_step(CONTEXT, uint first_depth)
{
    if (IS_ALIGNED(MATMUL_A) && IS_ALIGNED(MATMUL_B) && first_depth + STEP_DEPTH <= args.depth) {
        fetch_operand(PASS, MATMUL_A, self.thread, first_depth, true);
        fetch_operand(PASS, MATMUL_B, self.thread, first_depth, true);
    } else {
        RARE_PATH();
        uint thread = anchored(self.thread, first_depth) % GROUP_THREADS;
        fetch_operand(PASS, MATMUL_A, thread, first_depth, false);
        fetch_operand(PASS, MATMUL_B, thread, first_depth, false);
    }
}

LANE_FUNCTION void commit_operand(CONTEXT, uint view)
{
    UNROLLED_FOR (uint pass = 0u; pass < PASSES(view); pass++) {
        chunk_place place = place_operand(view, self.thread, pass);
        uint4 first = self.fetched[view][pass * RUN_OF(view)];
        uint4 second = self.fetched[view][(pass + 1u) * RUN_OF(view) - 1u];
        uint row = view == MATMUL_B && IS_DEEP(view) ? staged_row(place.row) : place.row;
        if (place.exists && IS_TURNED(view))
            store_turned(PASS, START_OF(view), STEP_DEPTH, row, place.chunk, first, second,
                         view == MATMUL_B);
        else if (place.exists)
            scratch.pool[START_OF(view) + row * PITCH_OF(view) + place.chunk] = first;
    }
}

/* The block that starts at `side` of the tile's rows or columns, and its pitch. */
FUNCTION uint block_start(uint view, uint side, uint depth)
{
    if (IS_TURNED(view))
        return START_OF(view) + side / BLOCK_COLUMNS * TURNED_BLOCK_CHUNKS(STEP_DEPTH) + depth / 8u;
    return START_OF(view) + (IS_DEEP(view) ? side * PITCH_OF(view) + depth / 8u
                                           : depth * PITCH_OF(view) + side / 8u);
}
#define BLOCK_PITCH(view) (IS_TURNED(view) ? TURNED_PITCH(STEP_DEPTH) : PITCH_OF(view))

#if A_TRANSPOSED && !TURNS_ROWS
#define load_block_of_a load_rows_by_depth
#else
#define load_block_of_a load_rows
#endif
#if !B_TRANSPOSED && !TURNS_ROWS
#define load_block_of_b load_depths
#else
#define load_block_of_b load_columns
#endif

FUNCTION void multiply_depth(CONTEXT, uint depth)
{
    memory_operand columns[COLUMN_BLOCKS];
    UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
        load_block_of_b(columns[j],
                        block_start(MATMUL_B, QUARTER_COLUMN + j * BLOCK_COLUMNS, depth),
                        BLOCK_PITCH(MATMUL_B));
    UNROLLED_FOR (uint i = 0u; i < ROW_BLOCKS; i++) {
        register_operand rows;
        load_block_of_a(rows, block_start(MATMUL_A, QUARTER_ROW + i * BLOCK_ROWS, depth),
                        BLOCK_PITCH(MATMUL_A));
        UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
            HELD(sums)[i][j] = multiply_add(rows, columns[j], HELD(sums)[i][j]);
        KEEP_ORDER();
    }
}

LANE_FUNCTION void flush_blocks(CONTEXT, uint first_row)
{
    KEPT_FOR (uint n = LANE; n < BLOCK_ROWS * RESULT_VECTORS; n += LANE_COUNT)
        store_outputs(PASS, self.tile, QUARTER_ROW + first_row + n / RESULT_VECTORS,
                      QUARTER_COLUMN + n % RESULT_VECTORS * 4u,
                      floats_of(scratch.pool[RESULT_START + n / RESULT_VECTORS * RESULT_PITCH +
                                             n % RESULT_VECTORS]));
}

/* Passes a row of blocks through the pool, so that neighbouring lanes store neighbours. */
FUNCTION void store_blocks(CONTEXT, uint i)
{
    UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
        store_sums(HELD(sums)[i][j], RESULT_START + j * BLOCK_COLUMNS / 4u, RESULT_PITCH);
    group_barrier();
    flush_blocks(PASS, i * BLOCK_ROWS);
    group_barrier();
}

FUNCTION void multiply_tile(CONTEXT, uint group)
{
    self.thread = STAGING_THREAD % GROUP_THREADS; /* which tells the compiler its range */
    self.tile = locate_tile(PASS, group);
    REPEAT(ROW_BLOCKS, i, REPEAT(COLUMN_BLOCKS, j, HELD(sums)[i][j] = zero_sums()));
    fetch_step(PASS, 0u);
    KEPT_FOR (uint first = 0u; first < args.depth; first += STEP_DEPTH) {
        commit_operand(PASS, MATMUL_A);
        commit_operand(PASS, MATMUL_B);
        group_barrier();
        fetch_step(PASS, first + STEP_DEPTH);
        UNROLLED_FOR (uint depth = 0u; depth < STEP_DEPTH; depth += BLOCK_DEPTH)
            multiply_depth(PASS, depth);
        group_barrier();
    }
    REPEAT(ROW_BLOCKS, i, store_blocks(PASS, i));
}

#endif
