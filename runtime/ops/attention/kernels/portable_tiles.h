/* The two products of attention, with no subgroups and no 16-bit arithmetic.
 *
 * A group owns TILE_ROWS rows of one tensor and streams the rows of another, STEP_KEYS at a time.
 * It is a grid of ROW_THREADS x KEY_THREADS. A thread has THREAD_ROWS adjacent rows. For them it
 * computes every KEY_THREADS-th dot product of a step, and every KEY_THREADS-th vector of the
 * result. The first product passes through local memory STAGED_DIMS columns at a time, and the
 * second STAGED_KEYS rows at a time, so any head size fits.
 *
 * The kernel defines OUT_SIZE, OWN_TENSORS and THREAD_FIELDS first, and load_source afterwards. */
#ifndef AK_KERNELS_PORTABLE_TILES_H
#define AK_KERNELS_PORTABLE_TILES_H

#define TILE_ROWS (ROW_THREADS * THREAD_ROWS)
#define STEP_KEYS (KEY_THREADS * THREAD_KEYS)
#define ROW_VECTORS (THREAD_ROWS / 4)
#define DIM_VECTORS (STAGED_DIMS / 4)
#define OUT_VECTORS DIVIDE_UP(OUT_SIZE, 4 * KEY_THREADS)
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

/* The pool holds both sides of the first product, then the weights and rows of the second. Odd
 * pitches avoid bank conflicts. */
#define DIM_PITCH (DIM_VECTORS | 1)
#define WEIGHT_PITCH ((TILE_ROWS / 4) | 1)
#define VALUE_PITCH (OUT_VECTORS * KEY_THREADS)
#define K_START (TILE_ROWS * DIM_PITCH)
#define V_START (STEP_KEYS * WEIGHT_PITCH)
#define POOL_VECTORS LARGER(K_START + STEP_KEYS * DIM_PITCH, V_START + STAGED_KEYS * VALUE_PITCH)

STRUCT(group_memory)
{
    float4 pool[POOL_VECTORS];
    float4 exchange[ROW_VECTORS * GROUP_THREADS];
    uint64_t own_rows[OWN_TENSORS][TILE_ROWS];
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

/* Four columns of a row: of the tile for an owned view, of the sequence for a streamed one. */
FUNCTION float4 load_source(CONTEXT, uint view, uint row, uint column, bool aligned);

/* A block of a view, and its place in the pool. All but the first row and column are constants. */
STRUCT(staged_block)
{
    uint view;
    uint first_row;
    uint first_column;
    uint vectors; /* of each row */
    uint start;
    uint pitch;
};

FUNCTION void stage_vector(CONTEXT, staged_block block, uint index, bool aligned)
{
    uint row = index / block.vectors;
    uint vector = index % block.vectors;
    scratch.pool[block.start + row * block.pitch + vector] = load_source(
        PASS, block.view, block.first_row + row, block.first_column + 4u * vector, aligned);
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
        staged_block own = {own_view, 0u, first_dim, DIM_VECTORS, 0u, DIM_PITCH};
        staged_block streamed = {streamed_view, first_row, first_dim,
                                 DIM_VECTORS,   K_START,   DIM_PITCH};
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
                if (!may_hide || !is_hidden(weight))
                    self.totals[r][v] += value * weight;
            }
        }
    }
}

/* Adds a step of streamed rows, weighted by `scores`, to `totals`. With `may_hide`, a weight may
 * be HIDDEN_SCORE, and its row is left out. */
FUNCTION void accumulate_rows(CONTEXT, uint streamed_view, uint first_row, bool may_hide)
{
    UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
        UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++)
            scratch.pool[(k * KEY_THREADS + KEY_LANE) * WEIGHT_PITCH + ROW_LANE * ROW_VECTORS + v] =
                make_float4(self.scores[4u * v][k], self.scores[4u * v + 1u][k],
                            self.scores[4u * v + 2u][k], self.scores[4u * v + 3u][k]);
    }
    KEPT_FOR (uint first = 0u; first < STEP_KEYS; first += STAGED_KEYS) {
        staged_block rows = {streamed_view, first_row + first, 0u,
                             VALUE_PITCH,   V_START,           VALUE_PITCH};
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
        float4 value = self.totals[0][v] * factor;
        if (as_f32)
            store_four(address, column, OUT_SIZE, DTYPE_F32, true, value);
        else
            store_four(address, column, OUT_SIZE, Q_DTYPE, IS_ALIGNED, value);
        UNROLLED_FOR (uint r = 1u; r < THREAD_ROWS; r++)
            self.totals[r - 1u][v] = self.totals[r][v];
    }
}

#endif
