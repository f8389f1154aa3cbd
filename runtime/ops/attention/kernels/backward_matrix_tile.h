/* The sizes and the state of the gradients on matrix units. backward_matrix.h has the algorithm.
 *
 * A subgroup has ROW_BLOCKS blocks of a tile's rows. It keeps FIRST_DEPTHS blocks of an owned
 * tensor in registers, and FIRST_BLOCKS of a gradient. Where both pairs fit, the first is `qk`, and
 * SECOND_DEPTHS and SECOND_BLOCKS are of `vo`. Otherwise PARTS subgroups have the same rows and
 * only a first: half of them share out the columns of `qk`, and half those of `vo`. */
#ifndef AK_KERNELS_BACKWARD_MATRIX_TILE_H
#define AK_KERNELS_BACKWARD_MATRIX_TILE_H

#include "runtime/ops/attention/kernels/backward_slab.h"

#include "runtime/kernels/operand_chunks.h"

#ifndef KEEPS_DS
#define KEEPS_DS 0
#endif
#define FILLS_SLAB (KEEPS_DS && OWNS_KEYS)

#define SUBGROUP_ROWS (ROW_BLOCKS * BLOCK_ROWS)
#define STAGED_ROWS (SUBGROUP_ROWS * GROUP_THREADS / LANE_COUNT) /* of all subgroups */
#define TILE_ROWS (STAGED_ROWS / PARTS)
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))
#define IS_SPLIT (OWNS_KEYS != 0 && args.split_count > 1u)

#define QK 0u
#define VO 1u
#define OF_PAIR(pair, of_qk, of_vo) ((pair) == QK ? (of_qk) : (of_vo))
#define SIZE_OF(pair) OF_PAIR(pair, to_uint(HEAD_SIZE), to_uint(VALUE_SIZE))
#define PITCH_OF(pair) OF_PAIR(pair, to_uint(QK_CHUNKS | 1), to_uint(VO_CHUNKS | 1))

/* A buffer holds a step of both streamed tensors, each as it is stored and perhaps turned too. With
 * two, one is filled while the other may still be read, so a step needs one barrier. With four they
 * are filled a step sooner, and two steps share it. After them the parts leave their products. */
#define LEAD_STEPS (BUFFER_COUNT / 4)
#define TURNED_CHUNKS(chunks) ((chunks)*8 / BLOCK_COLUMNS * TURNED_BLOCK_CHUNKS(STEP_ROWS))
#define VO_START (STEP_ROWS * (QK_CHUNKS | 1) + TURNS_ROWS * TURNED_CHUNKS(QK_CHUNKS))
#define BUFFER_CHUNKS \
    (VO_START + STEP_ROWS * (VO_CHUNKS | 1) + TURNS_ROWS * OWNS_KEYS * TURNED_CHUNKS(VO_CHUNKS))
#define STEP_ELEMENTS (ROW_BLOCKS * STEP_BLOCKS * SUM_ELEMENTS) /* of one lane */
#define TERM_LOADS DIVIDE_UP(4 * STEP_ROWS, GROUP_THREADS)
#define PARTS_START (BUFFER_COUNT * BUFFER_CHUNKS)
#define PARTS_END (PARTS_START + (PARTS > 1 ? DIVIDE_UP(STEP_ELEMENTS, 4) * GROUP_THREADS : 0))
#define POOL_CHUNKS LARGER(PARTS_END, STAGED_ROWS *LARGER(DEPTH_CHUNKS | 1, BLOCK_COLUMNS / 4 + 2))

STRUCT(group_memory)
{
    uint4 pool[POOL_CHUNKS];
#if OWNS_KEYS
    float terms[BUFFER_COUNT][4][STEP_ROWS]; /* of the streamed queries */
#endif
#if OWNS_KEYS && HAS_DROPOUT
    uint2 seeds[BUFFER_COUNT][STEP_ROWS];
#endif
    uint largest_slopes[TILE_ROWS]; /* the bits of each row's largest finite dS */
    uint failed_attempts;
#if KEEPS_DS && !OWNS_KEYS
    uint is_marked;
#endif
    MATRIX_MEMORY
};

/* The first's blocks, then the second's. */
#define HELD_MATRICES                                                  \
    register_operand held_own[ROW_BLOCKS][OWN_DEPTHS];                 \
    accumulator held_totals[ROW_BLOCKS][FIRST_BLOCKS + SECOND_BLOCKS]; \
    accumulator held_products[ROW_BLOCKS][STEP_BLOCKS];

STRUCT(thread_state)
{
    uint thread;
    uint attempt;
    uint partial; /* its place in the workspace, when tiles are split */
#if FILLS_SLAB
    uint slab_start; /* of the lane's dS, for head 0 and query 0 */
#endif
    backward_work work;
    backward_step place; /* of the step being multiplied */
    backward_step next;  /* of the step being loaded */
    uint buffer_index;   /* of the step being multiplied */
    uint next_index;
    uint64_t next_heads[2]; /* the addresses of both streamed tensors in the next step's head */
    uint64_t next_terms;
    uint4 fetched[2][MOST_PASSES * (TURNS_ROWS + 1)][MOST_LOADS];
    float fetched_terms[TERM_LOADS];
    row_rules rules[ROW_BLOCKS][SUM_SLOTS]; /* of owned queries */
    float4 terms[ROW_BLOCKS][SUM_SLOTS];
    uint2 seeds[ROW_BLOCKS][SUM_SLOTS];
    float scores[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS];
    float slopes[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS]; /* dP, then dS / P */
    HELD_IN_STATE
};

DECLARE_STATE();
HELD_BESIDE_STATE

#define FIRST_STAGED_ROW (SUBGROUP_INDEX * SUBGROUP_ROWS)
#define OWN_PART (PARTS > 1 ? same_in_subgroup(FIRST_STAGED_ROW / TILE_ROWS) : 0u)
#define FIRST_OWN_ROW (PARTS > 1 ? FIRST_STAGED_ROW % TILE_ROWS : FIRST_STAGED_ROW)
#define ROW_OF(r, slot) (FIRST_OWN_ROW + (r)*BLOCK_ROWS + slot_row(slot))

/* The pair that a part's first product is of, and where its columns start. */
#define PAIR_PARTS DIVIDE_UP(PARTS, 2u)
#define PAIR_OF(part) ((part) / PAIR_PARTS)
#define FIRST_DEPTH_OF(part) ((part) % PAIR_PARTS * FIRST_DEPTHS)

/* Likewise for its first gradient. All parts share out dQ. Otherwise those that hold K have P at
 * hand, and give dV. */
#define GRADIENT_PAIR_OF(part) (OWNS_KEYS != 0 && PARTS > 1 ? VO - PAIR_OF(part) : QK)
#define FIRST_BLOCK_OF(part) ((OWNS_KEYS != 0 ? (part) % PAIR_PARTS : (part)) * FIRST_BLOCKS)

/* PoCL copies all that follows a barrier in a branch, so the emulation has none. */
#define BARRIER_IF(condition)                        \
    if (MATRICES_NEED_THE_GROUP != 0 || (condition)) \
    group_barrier()

#define FIRST_ATTEMPT 0u
#define MEASURING_ATTEMPT 1u
#define SHRINKING_ATTEMPT 2u
#define SHRINKS (MATRIX_DTYPE == DTYPE_F16)
#define LAST_ATTEMPT (SHRINKS ? SHRINKING_ATTEMPT : MEASURING_ATTEMPT)

/* What keeps a row's dS under 2^15. */
FUNCTION float shrink_of(CONTEXT, uint row)
{
    uint exponent = max(scratch.largest_slopes[row] >> 23, 127u + 14u);
    return SHRINKS && self.attempt == SHRINKING_ATTEMPT
               ? float_of((2u * 127u + 14u - exponent) << 23)
               : 1.0f;
}

#endif
