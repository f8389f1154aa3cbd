/* A tile of a matrix product on matrix units, for any hardware that has the vocabulary of
 * docs/architecture.md. Each subgroup owns a square part of the tile, two of them side by side. A
 * step's loads are in flight during the multiplies of the step before.
 *
 * The including kernel has declared `args`, whose first two views are the factors, with
 * `row_count`, `column_count` and `depth`. Its IS_ALIGNED(view) promises that rows are aligned
 * chunks, under 4 GiB apart, with zeros after a row's end in its last chunk. It may ask for
 * SPARE_CHUNKS of the pool after the results, and for PRODUCT_MEMORY of its own.
 * plan/matrix_product.h supplies the defines. */
#ifndef AK_KERNELS_MATRIX_PRODUCT_H
#define AK_KERNELS_MATRIX_PRODUCT_H

#include "runtime/kernels/operand_chunks.h"
#include "runtime/kernels/output_tile.h"

#ifndef PRODUCT_MEMORY
#define PRODUCT_MEMORY
#define SPARE_CHUNKS 0
#endif

#define VIEW_A 0
#define VIEW_B 1

/* `view` is always a constant. An operand is deep when its stored rows run along the depth. It is
 * staged as it is stored, unless it must be turned. */
#define IS_DEEP(view) ((view) == VIEW_A ? A_TRANSPOSED == 0 : B_TRANSPOSED != 0)
#define IS_TURNED(view) (TURNS_ROWS != 0 && !IS_DEEP(view))
#define SIDE_OF(view) ((view) == VIEW_A ? TILE_ROWS : TILE_COLUMNS)
#define ROWS_OF(view) (IS_DEEP(view) ? SIDE_OF(view) : STEP_DEPTH)
#define CHUNKS_OF(view) ((IS_DEEP(view) ? STEP_DEPTH : SIDE_OF(view)) / 8)
#define PITCH_OF(view) (CHUNKS_OF(view) | 1)
#define RUN_OF(view) (IS_TURNED(view) ? 2 : 1)
#define PASSES(view) DIVIDE_UP(ROWS_OF(view) / RUN_OF(view) * CHUNKS_OF(view), GROUP_THREADS)
#define LOADS(view) (PASSES(view) * RUN_OF(view))
#define STAGED_CHUNKS(view)                                                            \
    (IS_TURNED(view) ? SIDE_OF(view) / BLOCK_COLUMNS * TURNED_BLOCK_CHUNKS(STEP_DEPTH) \
                     : ROWS_OF(view) * PITCH_OF(view))
#define START_OF(view) ((view) == VIEW_A ? 0 : STAGED_CHUNKS(VIEW_A))
#define STEP_CHUNKS (STAGED_CHUNKS(VIEW_A) + STAGED_CHUNKS(VIEW_B))

#define PART_SIDE (ROW_BLOCKS * BLOCK_ROWS)
#define PART_ROW (SUBGROUP_INDEX / 2u * PART_SIDE)
#define PART_COLUMN (SUBGROUP_INDEX % 2u * PART_SIDE)

/* The results pass through the pool a strip at a time: one row of blocks from each subgroup. */
#define STRIP_VECTORS (PART_SIDE / 4) /* in each of its BLOCK_ROWS rows */
#define STRIP_PITCH (STRIP_VECTORS + 1)
#define STRIP_ROW(row) ((SUBGROUP_INDEX * BLOCK_ROWS + (row)) * STRIP_PITCH)
#define SPARE_START (GROUP_THREADS / LANE_COUNT * BLOCK_ROWS * STRIP_PITCH)

STRUCT(group_memory)
{
    uint4 pool[LARGER(STEP_CHUNKS, SPARE_START + SPARE_CHUNKS)];
    PRODUCT_MEMORY
    MATRIX_MEMORY
};

#define HELD_MATRICES                                 \
    accumulator held_sums[ROW_BLOCKS][COLUMN_BLOCKS]; \
    register_operand held_rows[ROW_BLOCKS];           \
    memory_operand held_columns[COLUMN_BLOCKS];

/* The arrays have an element for each factor. NVIDIA's compiler would work `source`, `stores` and
 * `reads` out again in every step, unless the loop moves them. */
STRUCT(thread_state)
{
    uint thread;
    output_tile tile;
    uint whole_depth;   /* of the steps that are fetched ahead: aligned, and wholly inside */
    uint64_t source[2]; /* the thread's first chunk of the next such step */
    uint later_rows[2]; /* how many rows after that one exist */
    uint stores[2];     /* where that chunk goes in the pool */
    uint reads[2];      /* where the subgroup's part starts there */
    uint4 fetched[2][LARGER(LOADS(VIEW_A), LOADS(VIEW_B))];
    HELD_IN_STATE
};

DECLARE_STATE();
HELD_BESIDE_STATE

#include "runtime/kernels/matrix_chunks.h"

FUNCTION chunk_place place_operand(uint view, uint thread, uint pass)
{
    block_shape shape = {ROWS_OF(view), CHUNKS_OF(view), CHUNKS_OF(view), RUN_OF(view)};
    /* Threads that store together take rows four apart, as neighbours would share banks. */
    if (GROUP_THREADS >= 32 && CHUNKS_OF(view) == 4 && IS_DEEP(view))
        thread = (thread & ~28u) | (thread & 4u) << 2 | (thread & 24u) >> 1;
    return place_chunk(shape, thread, pass, 0u);
}

#define FIRST_OF(view) ((view) == VIEW_A ? self.tile.first_row : self.tile.first_column)
#define SIZE_OF(view) ((view) == VIEW_A ? args.row_count : args.column_count)
#define STRIDE_OF(view) to_u64(to_uint(args.views[view].row_stride))
#define PASS_ROWS(view) (GROUP_THREADS / CHUNKS_OF(view) * RUN_OF(view))

/* The block that starts at `side` of the tile's rows or columns, and its pitch. */
FUNCTION uint block_start(uint view, uint side, uint depth)
{
    if (IS_TURNED(view))
        return side / BLOCK_COLUMNS * TURNED_BLOCK_CHUNKS(STEP_DEPTH) + depth / 8u;
    return IS_DEEP(view) ? side * PITCH_OF(view) + depth / 8u : depth * PITCH_OF(view) + side / 8u;
}
#define BLOCK_PITCH(view) (IS_TURNED(view) ? TURNED_PITCH(STEP_DEPTH) : PITCH_OF(view))

/* Past the product's side a thread may bring anything, since those sums are not stored. */
FUNCTION void aim_at(CONTEXT, uint view)
{
    chunk_place place = place_operand(view, self.thread, 0u);
    uint last = SIZE_OF(view) - 1u;
    uint column = place.chunk * CHUNK_ELEMENTS;
    uint row = IS_DEEP(view) ? smaller(FIRST_OF(view) + place.row, last) : place.row;
    column = IS_DEEP(view) ? column : smaller(FIRST_OF(view) + column, last & ~7u);
    self.source[view] =
        row_address(args.views[view], self.tile.batch, self.tile.head, row) + column * 2u;
    self.later_rows[view] = last - row;
    row = view == VIEW_B && IS_DEEP(view) ? staged_row(place.row) : place.row;
    self.stores[view] =
        START_OF(view) + (IS_TURNED(view) ? 0u : row * PITCH_OF(view) + place.chunk);
    self.reads[view] =
        START_OF(view) + block_start(view, view == VIEW_A ? PART_ROW : PART_COLUMN, 0u);
}

FUNCTION void fetch_rows(CONTEXT, uint view, bool clamps)
{
    UNROLLED_FOR (uint load = 0u; load < LOADS(view); load++) {
        uint row = load / RUN_OF(view) * PASS_ROWS(view) + load % RUN_OF(view);
        row = clamps ? smaller(row, self.later_rows[view]) : row;
        self.fetched[view][load] =
            prefetch_u32x4(self.source[view] + to_u64(row) * STRIDE_OF(view));
    }
}

/* Hardware with the registers to hold operands also has them for a path that does not clamp. */
LANE_FUNCTION void fetch(CONTEXT, uint view, uint first_depth)
{
    bool is_short = FIRST_OF(view) + SIDE_OF(view) > SIZE_OF(view);
    bool clamps = (HOLDS_OPERANDS == 0 || is_short) && IS_DEEP(view);
    if (first_depth < self.whole_depth && !clamps)
        fetch_rows(PASS, view, false);
    else if (first_depth < self.whole_depth)
        fetch_rows(PASS, view, true);
    self.source[view] += IS_DEEP(view) ? to_u64(2 * STEP_DEPTH) : STEP_DEPTH * STRIDE_OF(view);
}

FUNCTION void fetch_step(CONTEXT, uint first_depth)
{
    fetch(PASS, VIEW_A, first_depth);
    fetch(PASS, VIEW_B, first_depth);
}

FUNCTION uint4 load_with_care(CONTEXT, uint view, uint first_depth, uint load)
{
    uint thread = anchored(self.thread, first_depth) % GROUP_THREADS;
    chunk_place place = place_operand(view, thread, load / RUN_OF(view));
    uint row = (IS_DEEP(view) ? FIRST_OF(view) : first_depth) + place.row + load % RUN_OF(view);
    uint column = (IS_DEEP(view) ? first_depth : FIRST_OF(view)) + place.chunk * CHUNK_ELEMENTS;
    uint width = IS_DEEP(view) ? args.depth : SIZE_OF(view);
    if (row >= (IS_DEEP(view) ? SIZE_OF(view) : args.depth) || column >= width)
        return make_uint4(0u, 0u, 0u, 0u);
    uint64_t address = row_address(args.views[view], self.tile.batch, self.tile.head, row);
    return IS_ALIGNED(view) ? load_u32x4(address + column * 2u)
                            : gather_chunk(address, column, width);
}

LANE_FUNCTION void fetch_with_care(CONTEXT, uint view, uint first_depth)
{
    UNROLLED_FOR (uint load = 0u; load < LOADS(view); load++)
        self.fetched[view][load] = load_with_care(PASS, view, first_depth, load);
}

FUNCTION void stage(CONTEXT, uint view)
{
    UNROLLED_FOR (uint pass = 0u; pass < PASSES(view); pass++) {
        chunk_place place = place_operand(view, self.thread, pass);
        uint4 first = self.fetched[view][pass * RUN_OF(view)];
        uint4 second = self.fetched[view][(pass + 1u) * RUN_OF(view) - 1u];
        if (place.exists && IS_TURNED(view))
            store_turned(PASS, START_OF(view), STEP_DEPTH, place.row, place.chunk, first, second,
                         view == VIEW_B);
        else if (place.exists)
            scratch.pool[self.stores[view] + pass * PASS_ROWS(view) * PITCH_OF(view)] = first;
    }
    self.stores[view] += UNKNOWN_ZERO;
    self.reads[view] += UNKNOWN_ZERO;
}

LANE_FUNCTION void stage_step(CONTEXT)
{
    stage(PASS, VIEW_A);
    stage(PASS, VIEW_B);
}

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
#define AT_A(i, depth) (self.reads[VIEW_A] + block_start(VIEW_A, (i)*BLOCK_ROWS, depth))
#define AT_B(j, depth) (self.reads[VIEW_B] + block_start(VIEW_B, (j)*BLOCK_COLUMNS, depth))

FUNCTION void multiply_depth(CONTEXT, uint depth)
{
    memory_operand columns[COLUMN_BLOCKS];
    UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
        load_block_of_b(columns[j], AT_B(j, depth), BLOCK_PITCH(VIEW_B));
    UNROLLED_FOR (uint i = 0u; i < ROW_BLOCKS; i++) {
        register_operand rows;
        load_block_of_a(rows, AT_A(i, depth), BLOCK_PITCH(VIEW_A));
        UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++) {
            HELD(sums)[i][j] = multiply_add(rows, columns[j], HELD(sums)[i][j]);
            PIN(HELD(sums)[i][j]);
        }
        KEEP_ORDER();
    }
}

FUNCTION void hold_depth(CONTEXT, uint depth)
{
    UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
        load_block_of_b(HELD(columns)[j], AT_B(j, depth), BLOCK_PITCH(VIEW_B));
    UNROLLED_FOR (uint i = 0u; i < ROW_BLOCKS; i++)
        load_block_of_a(HELD(rows)[i], AT_A(i, depth), BLOCK_PITCH(VIEW_A));
}

FUNCTION void multiply_held(CONTEXT, uint i)
{
    UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
        HELD(sums)[i][j] = multiply_add(HELD(rows)[i], HELD(columns)[j], HELD(sums)[i][j]);
}

/* Its first loads are in flight on return. */
FUNCTION void start_tile(CONTEXT, output_tile tile)
{
    self.thread = STAGING_THREAD % GROUP_THREADS; /* which tells the compiler its range */
    self.tile = tile;
    self.whole_depth =
        IS_ALIGNED(VIEW_A) && IS_ALIGNED(VIEW_B) ? args.depth / STEP_DEPTH * STEP_DEPTH : 0u;
    aim_at(PASS, VIEW_A);
    aim_at(PASS, VIEW_B);
    fetch_step(PASS, 0u);
}

/* With HOLDS_OPERANDS a step's last operands wait in registers, so that the pool is free sooner,
 * and there is something to multiply while the next step's are read. */
FUNCTION void multiply_whole_steps(CONTEXT)
{
    stage_step(PASS);
    LOADS_AND_BARRIER(fetch_step(PASS, STEP_DEPTH));
    KEPT_FOR (uint next = STEP_DEPTH; next <= self.whole_depth; next += STEP_DEPTH) {
        UNROLLED_FOR (uint depth = 0u; depth < STEP_DEPTH - HOLDS_OPERANDS * BLOCK_DEPTH;
                      depth += BLOCK_DEPTH)
            multiply_depth(PASS, depth);
#if HOLDS_OPERANDS
        hold_depth(PASS, STEP_DEPTH - BLOCK_DEPTH);
#endif
        group_barrier();
        stage_step(PASS);
        LOADS_AND_BARRIER(fetch_step(PASS, next + STEP_DEPTH));
#if HOLDS_OPERANDS
        REPEAT(ROW_BLOCKS, i, multiply_held(PASS, i));
#endif
    }
}

/* These have a loop of their own, or they would cost the other its registers. */
FUNCTION void multiply_other_steps(CONTEXT)
{
    KEPT_FOR (uint first = self.whole_depth; first < args.depth; first += STEP_DEPTH) {
        RARE_PATH();
        fetch_with_care(PASS, VIEW_A, first);
        fetch_with_care(PASS, VIEW_B, first);
        stage_step(PASS);
        group_barrier();
        KEPT_FOR (uint depth = 0u; depth < STEP_DEPTH; depth += BLOCK_DEPTH)
            multiply_depth(PASS, depth);
        group_barrier();
    }
}

FUNCTION void multiply_tile(CONTEXT)
{
    REPEAT(ROW_BLOCKS, i, REPEAT(COLUMN_BLOCKS, j, HELD(sums)[i][j] = zero_sums()));
    multiply_whole_steps(PASS);
    multiply_other_steps(PASS);
}

/* Every thread may read its subgroup's strip `i` after this, until the next barrier. */
FUNCTION void stage_strip(CONTEXT, uint i)
{
    UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
        store_sums(HELD(sums)[i][j], STRIP_ROW(0u) + j * BLOCK_COLUMNS / 4u, STRIP_PITCH);
    subgroup_barrier();
}

/* Gives `take` the first row of each strip within the tile. */
#define EACH_STRIP(take)                       \
    REPEAT(ROW_BLOCKS, i, {                    \
        stage_strip(PASS, i);                  \
        take(PASS, PART_ROW + i * BLOCK_ROWS); \
        subgroup_barrier();                    \
    })

#endif
