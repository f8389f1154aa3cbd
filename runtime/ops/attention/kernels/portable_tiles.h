/* The two products of attention, with no subgroups, in f32 or as portable_pairs.h says.
 *
 * A group owns TILE_ROWS rows of one tensor and streams the rows of another, STEP_KEYS at a time.
 * It is a grid of ROW_THREADS x KEY_THREADS. A thread has THREAD_ROWS adjacent rows. For them it
 * computes every KEY_THREADS-th dot product of a step, and every KEY_THREADS-th vector of the
 * result. The first product passes through local memory STAGED_DIMS columns at a time, and the
 * second STAGED_KEYS rows at a time, so any head size fits.
 *
 * The kernel defines OUT_SIZE, OWN_TENSORS, THREAD_FIELDS, SOURCE_SIZE and SOURCE_DTYPE first, and
 * source_address afterwards. */
#ifndef AK_KERNELS_PORTABLE_TILES_H
#define AK_KERNELS_PORTABLE_TILES_H

#define TILE_ROWS (ROW_THREADS * THREAD_ROWS)
#define STEP_KEYS (KEY_THREADS * THREAD_KEYS)
#define ROW_VECTORS (THREAD_ROWS / 4)
#define VECTOR_DIMS (PAIRED_SCORES != 0 ? 8 : 4)
#define DIM_VECTORS (STAGED_DIMS / VECTOR_DIMS)
#define THREAD_WEIGHTS (THREAD_KEYS >> PAIRED_VALUES) /* of a row, as STAGED_KEYS counts them */
#define ROUNDS_Q (PAIRED_SCORES != 0 && Q_DTYPE == DTYPE_F32)
/* Paired weights, and so the totals, are this much larger, to keep small ones out of f16's
 * subnormals. */
#define WEIGHT_GROWTH 16384.0f
#define OUT_VECTORS DIVIDE_UP(OUT_SIZE, 4 * KEY_THREADS)
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

/* The pool holds both sides of the first product, then the weights and rows of the second. Odd
 * pitches avoid bank conflicts. */
#define DIM_PITCH (DIM_VECTORS | 1)
#define WEIGHT_PITCH ((TILE_ROWS / 4) | 1)
#define VALUE_PITCH (OUT_VECTORS * KEY_THREADS)
#define K_START (TILE_ROWS * DIM_PITCH)
#define V_START (KEY_THREADS * THREAD_WEIGHTS * WEIGHT_PITCH)
#define POOL_VECTORS LARGER(K_START + STEP_KEYS * DIM_PITCH, V_START + STAGED_KEYS * VALUE_PITCH)

STRUCT(group_memory)
{
    float4 pool[POOL_VECTORS];
    float4 exchange[ROW_VECTORS * GROUP_THREADS];
    uint64_t own_rows[OWN_TENSORS][TILE_ROWS];
#if ROUNDS_Q
    float growths[TILE_ROWS]; /* what each query is divided by, so that it fits f16 */
#endif
};

STRUCT(thread_state)
{
    float scores[THREAD_ROWS][THREAD_KEYS];
    float4 totals[THREAD_ROWS][OUT_VECTORS];
    THREAD_FIELDS
};

DECLARE_STATE();

#define ROW_LANE (thread_index() / KEY_THREADS)
#define KEY_LANE (thread_index() % KEY_THREADS)

/* A row of the tile for an owned view, and of the sequence for a streamed one. */
FUNCTION uint64_t source_address(CONTEXT, uint view, uint row);

FUNCTION float4 load_source(CONTEXT, uint view, uint row, uint column, bool aligned)
{
    return load_four(source_address(PASS, view, row), column, SOURCE_SIZE(view), SOURCE_DTYPE(view),
                     aligned);
}

#if PAIRED_SCORES
#include "runtime/ops/attention/kernels/portable_pairs.h"
#endif

/* A block of a view, and its place in the pool. All but where it starts are constants. */
STRUCT(staged_block)
{
    uint view;
    uint first_row; /* of the step */
    uint first_staged;
    uint first_column;
    uint vectors; /* of each row */
    uint start;
    uint pitch;
    bool is_scored; /* it is for the first product */
};

FUNCTION float4 load_staged(CONTEXT, staged_block block, uint row, uint vector, bool aligned)
{
#if PAIRED_SCORES
    if (block.is_scored)
        return load_paired_columns(PASS, block.view, block.first_row + row,
                                   block.first_column + 8u * vector, aligned);
#endif
#if PAIRED_VALUES
    return load_paired_keys(PASS, block.first_row, block.first_staged + row, 4u * vector, aligned);
#else
    return load_source(PASS, block.view, block.first_row + block.first_staged + row,
                       block.first_column + 4u * vector, aligned);
#endif
}

FUNCTION void stage_vector(CONTEXT, staged_block block, uint index, bool aligned)
{
    uint row = index / block.vectors;
    uint vector = index % block.vectors;
    scratch.pool[block.start + row * block.pitch + vector] =
        load_staged(PASS, block, row, vector, aligned);
}

FUNCTION void stage_block(CONTEXT, staged_block block, uint vector_count)
{
    if (IS_ALIGNED) {
        UNROLLED_FOR (uint first = 0u; first < vector_count; first += GROUP_THREADS) {
            if (first + GROUP_THREADS <= vector_count || first + thread_index() < vector_count)
                stage_vector(PASS, block, first + thread_index(), true);
        }
    } else {
        KEPT_FOR (uint index = thread_index(); index < vector_count; index += GROUP_THREADS)
            stage_vector(PASS, block, index, false);
    }
}

FUNCTION void multiply_staged_rows(CONTEXT)
{
    KEPT_FOR (uint vector = 0u; vector < DIM_VECTORS; vector++) {
#if PAIRED_SCORES
        multiply_paired_columns(PASS, vector);
#else
        float4 keys[THREAD_KEYS];
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            keys[k] = scratch.pool[K_START + (k * KEY_THREADS + KEY_LANE) * DIM_PITCH + vector];
        UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
            float4 query = scratch.pool[(ROW_LANE * THREAD_ROWS + r) * DIM_PITCH + vector];
            UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
                self.scores[r][k] += query.x * keys[k].x;
                self.scores[r][k] += query.y * keys[k].y;
                self.scores[r][k] += query.z * keys[k].z;
                self.scores[r][k] += query.w * keys[k].w;
            }
        }
#endif
    }
}

/* Sets `scores` to the dot products of the owned rows with a step of streamed ones. */
FUNCTION void multiply_rows(CONTEXT, uint own_view, uint streamed_view, uint first_row, uint size)
{
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.scores[r][k] = 0.0f;
    }
    KEPT_FOR (uint first_dim = 0u; first_dim < size; first_dim += STAGED_DIMS) {
        staged_block own = {own_view, 0u, 0u, first_dim, DIM_VECTORS, 0u, DIM_PITCH, true};
        staged_block streamed = {streamed_view, first_row, 0u,        first_dim,
                                 DIM_VECTORS,   K_START,   DIM_PITCH, true};
        stage_block(PASS, own, TILE_ROWS * DIM_VECTORS);
        stage_block(PASS, streamed, STEP_KEYS * DIM_VECTORS);
        group_barrier();
        multiply_staged_rows(PASS);
        group_barrier();
    }
}

FUNCTION void accumulate_staged_rows(CONTEXT, uint first_staged, bool may_hide)
{
    KEPT_FOR (uint key = 0u; key < STAGED_KEYS; key++) {
        float4 weights[ROW_VECTORS];
        UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++)
            weights[v] =
                scratch.pool[(first_staged + key) * WEIGHT_PITCH + ROW_LANE * ROW_VECTORS + v];
        UNROLLED_FOR (uint v = 0u; v < OUT_VECTORS; v++) {
            float4 value = scratch.pool[V_START + key * VALUE_PITCH + v * KEY_THREADS + KEY_LANE];
            UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
                float weight = component(weights[r / 4u], r % 4u);
#if PAIRED_VALUES
                self.totals[r][v] = add_weighted_pairs(self.totals[r][v], bits_of(weight),
                                                       words_of(value), may_hide);
#else
                if (!may_hide || !is_hidden(weight))
                    self.totals[r][v] += value * weight;
#endif
            }
        }
    }
}

#if PAIRED_VALUES
#define STAGED_WEIGHT(r, k) paired_weights(PASS, r, k)
#else
#define STAGED_WEIGHT(r, k) self.scores[r][k]
#endif

/* Adds a step of streamed rows, weighted by `scores`, to `totals`. With `may_hide`, a weight may
 * be HIDDEN_SCORE, and its row is left out. */
FUNCTION void accumulate_rows(CONTEXT, uint streamed_view, uint first_row, bool may_hide)
{
    UNROLLED_FOR (uint k = 0u; k < THREAD_WEIGHTS; k++) {
        UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++)
            scratch.pool[(k * KEY_THREADS + KEY_LANE) * WEIGHT_PITCH + ROW_LANE * ROW_VECTORS + v] =
                make_float4(STAGED_WEIGHT(4u * v, k), STAGED_WEIGHT(4u * v + 1u, k),
                            STAGED_WEIGHT(4u * v + 2u, k), STAGED_WEIGHT(4u * v + 3u, k));
    }
    KEPT_FOR (uint first = 0u; first < KEY_THREADS * THREAD_WEIGHTS; first += STAGED_KEYS) {
        staged_block rows = {streamed_view, first_row, first,       0u,
                             VALUE_PITCH,   V_START,   VALUE_PITCH, false};
        stage_block(PASS, rows, STAGED_KEYS * VALUE_PITCH);
        group_barrier();
        if (may_hide)
            accumulate_staged_rows(PASS, first, true);
        else
            accumulate_staged_rows(PASS, first, false);
        group_barrier();
    }
}

FUNCTION void clear_totals(CONTEXT)
{
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint v = 0u; v < OUT_VECTORS; v++)
            self.totals[r][v] = splat4(0.0f);
    }
}

/* Stores the thread's first row, as f32 or in Q's type, and moves the others down. Compilers will
 * not unroll a loop over rows with a body this long, and an index that is not constant would move
 * the totals out of registers for the whole kernel. */
FUNCTION void store_next_row(CONTEXT, uint64_t address, float factor, bool as_f32)
{
    UNROLLED_FOR (uint v = 0u; v < OUT_VECTORS; v++) {
        uint column = 4u * (v * KEY_THREADS + KEY_LANE);
        float4 value =
            self.totals[0][v] * (PAIRED_VALUES != 0 ? factor * (1.0f / WEIGHT_GROWTH) : factor);
        if (as_f32)
            store_four(address, column, OUT_SIZE, DTYPE_F32, true, value);
        else
            store_four(address, column, OUT_SIZE, Q_DTYPE, IS_ALIGNED, value);
        UNROLLED_FOR (uint r = 1u; r < THREAD_ROWS; r++)
            self.totals[r - 1u][v] = self.totals[r][v];
    }
}

#endif
