/* The sizes and the state of attention on matrix units. attention_matrix.h has the algorithm.
 *
 * A subgroup has ROW_BLOCKS blocks of a tile's rows. Wide heads are cut into COLUMN_PARTS, each
 * with DEPTHS blocks of Q and K and OUT_BLOCKS of V, and as many subgroups then have the same rows.
 * A step puts STEP_KEYS keys in the pool, and a turn multiplies TURN_KEYS of them. The
 * exponentials of a turn's last LATE_BLOCKS wait, so that they overlap the product with V. */
#ifndef AK_KERNELS_MATRIX_TILE_H
#define AK_KERNELS_MATRIX_TILE_H

#include "runtime/ops/attention/kernels/hidden_keys.h"

#include "runtime/kernels/operand_chunks.h"

#define SUBGROUP_ROWS (ROW_BLOCKS * BLOCK_ROWS)
#define STAGED_ROWS (SUBGROUP_ROWS * GROUP_THREADS / LANE_COUNT) /* of all subgroups */
#define TILE_ROWS (STAGED_ROWS / COLUMN_PARTS)
#define TURN_KEYS (TURN_DEPTHS * BLOCK_DEPTH)
#define KEY_BLOCKS (TURN_KEYS / BLOCK_COLUMNS)
#define PART_COLUMNS (OUT_BLOCKS * BLOCK_COLUMNS)
#define ROUNDS_Q (Q_DTYPE == DTYPE_F32)
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

/* The pool holds a step's K and V, then the part of Q that is not in registers, all in chunks of 16
 * bytes. Odd pitches avoid bank conflicts. Transposed, V has a row for each of its columns. */
#define K_CHUNKS (COLUMN_PARTS * DEPTHS * DEPTH_CHUNKS)
CONSTANT(K_PITCH, K_CHUNKS | 1);
CONSTANT(V_START, STEP_KEYS *K_PITCH);
#if TRANSPOSES_VALUES
CONSTANT(V_PITCH, STEP_KEYS / 8 | 1);
CONSTANT(V_BLOCK_PITCH, BLOCK_COLUMNS *V_PITCH + 2);
CONSTANT(V_END, V_START + COLUMN_PARTS * OUT_BLOCKS * V_BLOCK_PITCH);
#else
CONSTANT(V_PITCH, COLUMN_PARTS *PART_COLUMNS / 8 | 1);
CONSTANT(V_END, V_START + STEP_KEYS * V_PITCH);
#endif
CONSTANT(Q_START, LARGER(V_END, STAGED_ROWS *LARGER(DEPTH_CHUNKS | 1, BLOCK_COLUMNS / 4 + 1)));
CONSTANT(Q_PITCH, (DEPTHS - REGISTER_DEPTHS) * DEPTH_CHUNKS | 1);
CONSTANT(POOL_CHUNKS, Q_START + (REGISTER_DEPTHS < DEPTHS ? STAGED_ROWS * Q_PITCH : 0));

STRUCT(group_memory)
{
    uint4 pool[POOL_CHUNKS];
#if COLUMN_PARTS > 1
    float4 part_scores[DIVIDE_UP(ROW_BLOCKS * KEY_BLOCKS * SUM_ELEMENTS, 4)][GROUP_THREADS];
#endif
    uint junk_stamps[STEP_KEYS + 1]; /* for each key of a step, then for any */
    uint redo_key;                   /* starts the quick step that must be taken again */
#if HAS_DROPOUT
    uint2 row_seeds[TILE_ROWS];
#endif
#if PAGE_WINDOW
    uint pages[PAGE_WINDOW];
#endif
#if ROUNDS_Q
    uint has_huge_query;
    float growths[TILE_ROWS]; /* what each query was divided by */
#endif
    MATRIX_MEMORY
};

#define HELD_MATRICES                                                      \
    register_operand held_queries[ROW_BLOCKS][LARGER(REGISTER_DEPTHS, 1)]; \
    accumulator held_products[ROW_BLOCKS][KEY_BLOCKS];                     \
    accumulator held_totals[ROW_BLOCKS][OUT_BLOCKS];

STRUCT(thread_state)
{
    uint thread;
    work_share share;
    attention_tile tile;
    key_range keys;
    uint first_row;      /* of this subgroup, in the tile */
    uint column_part;    /* of this subgroup */
    uint copy_count;     /* of each row; see share_rows */
    uint copy_stride;    /* among the staged rows */
    uint covered_end;    /* the first key past `pages` */
    uint rows_with_junk; /* bit n: row n * GROUP_THREADS + thread */
    bool is_masked;      /* the mask may change a score of this step */
    bool has_growths;
    fetched_piece fetched[LOADS_WHOLE_STEPS + 1][MOST_ROW_LOADS][MOST_COLUMN_LOADS];
    float maxima[ROW_BLOCKS][SUM_SLOTS];
    float biases[ROW_BLOCKS][SUM_SLOTS];                /* of the exponent in quick steps */
    float sums[ROW_BLOCKS][SUM_SLOTS];                  /* of this lane's weights, until the end */
    float turn_sums[ROW_BLOCKS][SUM_SLOTS];             /* of those not yet multiplied */
    float scores[ROW_BLOCKS][KEY_BLOCKS][SUM_ELEMENTS]; /* and then weights */
    HELD_IN_STATE
};

DECLARE_STATE();

/* A chunk of a row of any alignment. Whole chunks need no bounds, which is most of the code. */
FUNCTION uint4 gather_from_row(uint64_t row, uint column, uint size)
{
    return gather_chunk(row + (WHOLE_CHUNKS != 0 ? column * 2u : 0u),
                        WHOLE_CHUNKS != 0 ? 0u : column, WHOLE_CHUNKS != 0 ? CHUNK_ELEMENTS : size);
}
HELD_BESIDE_STATE

#define FIRST_STAGED_ROW (SUBGROUP_INDEX * SUBGROUP_ROWS)

/* The row of the tile that a lane's slot of a row block is in. */
#define ROW_OF(r, slot) (self.first_row + (r)*BLOCK_ROWS + slot_row(slot))

#define EACH_SLOT(statement) REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, statement))

#endif
