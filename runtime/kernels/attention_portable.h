/* Attention with no subgroups and no 16-bit arithmetic.
 *
 * The group is a grid of ROW_THREADS x KEY_THREADS. A thread owns THREAD_ROWS adjacent rows. For
 * them it computes every KEY_THREADS-th score of a step, and every KEY_THREADS-th vector of the
 * output. Q and K pass through local memory STAGED_DIMS columns at a time and V STAGED_KEYS rows at
 * a time, so any head size fits. Row sums stay in their threads until the end. */
#include "runtime/kernels/attention_softmax.h"

#define TILE_ROWS (ROW_THREADS * THREAD_ROWS)
#define STEP_KEYS (KEY_THREADS * THREAD_KEYS)
#define ROW_VECTORS (THREAD_ROWS / 4)
#define DIM_VECTORS (STAGED_DIMS / 4)
#define OUT_VECTORS DIVIDE_UP(VALUE_SIZE, 4 * KEY_THREADS)

/* The pool holds Q and K, then the weights and V. Odd pitches avoid bank conflicts. */
#define DIM_PITCH (DIM_VECTORS | 1)
#define WEIGHT_PITCH ((TILE_ROWS / 4) | 1)
#define VALUE_PITCH (OUT_VECTORS * KEY_THREADS)
#define K_START (TILE_ROWS * DIM_PITCH)
#define V_START (STEP_KEYS * WEIGHT_PITCH)
#define POOL_VECTORS LARGER(K_START + STEP_KEYS * DIM_PITCH, V_START + STAGED_KEYS * VALUE_PITCH)

STRUCT(group_memory) {
    float4 pool[POOL_VECTORS];
    float4 exchange[ROW_VECTORS * GROUP_THREADS];
    uint64_t query_rows[TILE_ROWS];
};

STRUCT(thread_state) {
    attention_tile tile;
    key_range keys;
    row_rules rules[THREAD_ROWS];
    float maximum[THREAD_ROWS];
    float sum[THREAD_ROWS];
    float scores[THREAD_ROWS][THREAD_KEYS];
    float4 totals[THREAD_ROWS][OUT_VECTORS];
    float shared_value[THREAD_ROWS]; /* in and out of combine_rows */
};

DECLARE_STATE();

#define ROW_LANE (thread_index() / KEY_THREADS)
#define KEY_LANE (thread_index() % KEY_THREADS)

/* Copies one vector of a block of Q, K or V into the pool. */
FUNCTION void stage_vector(CONTEXT, uint view, uint first_key, uint first_dim, uint index,
                           bool aligned)
{
    uint row = index / DIM_VECTORS;
    uint vector = index % DIM_VECTORS;
    uint column = first_dim + 4u * vector;
    if (view == VIEW_Q) {
        scratch.pool[row * DIM_PITCH + vector] =
            load_four(scratch.query_rows[row], column, HEAD_SIZE, Q_DTYPE, aligned);
    } else if (view == VIEW_K) {
        uint64_t key_row = key_address(PASS, self.tile, self.keys, VIEW_K, first_key + row);
        scratch.pool[K_START + row * DIM_PITCH + vector] =
            load_four(key_row, column, HEAD_SIZE, K_DTYPE, aligned);
    } else {
        uint key = first_key + index / VALUE_PITCH;
        uint64_t value_row = key_address(PASS, self.tile, self.keys, VIEW_V, key);
        scratch.pool[V_START + index] =
            load_four(value_row, index % VALUE_PITCH * 4u, VALUE_SIZE, V_DTYPE, aligned);
    }
}

FUNCTION void stage_block(CONTEXT, uint view, uint first_key, uint first_dim, uint vector_count)
{
    if (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED)) {
        UNROLL for (uint first = 0u; first < vector_count; first += GROUP_THREADS) {
            if (first + GROUP_THREADS <= vector_count || first + thread_index() < vector_count)
                stage_vector(PASS, view, first_key, first_dim, first + thread_index(), true);
        }
    } else {
        KEEP_LOOP for (uint index = thread_index(); index < vector_count; index += GROUP_THREADS)
            stage_vector(PASS, view, first_key, first_dim, index, false);
    }
}

FUNCTION void multiply_staged_keys(CONTEXT)
{
    KEEP_LOOP for (uint vector = 0u; vector < DIM_VECTORS; vector++) {
        float4 keys[THREAD_KEYS];
        UNROLL for (uint k = 0u; k < THREAD_KEYS; k++)
            keys[k] = scratch.pool[K_START + (k * KEY_THREADS + KEY_LANE) * DIM_PITCH + vector];
        UNROLL for (uint r = 0u; r < THREAD_ROWS; r++) {
            float4 query = scratch.pool[(ROW_LANE * THREAD_ROWS + r) * DIM_PITCH + vector];
            UNROLL for (uint k = 0u; k < THREAD_KEYS; k++) {
                self.scores[r][k] += query.x * keys[k].x;
                self.scores[r][k] += query.y * keys[k].y;
                self.scores[r][k] += query.z * keys[k].z;
                self.scores[r][k] += query.w * keys[k].w;
            }
        }
    }
}

FUNCTION void compute_scores(CONTEXT, uint first_key)
{
    UNROLL for (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLL for (uint k = 0u; k < THREAD_KEYS; k++)
            self.scores[r][k] = 0.0f;
    }
    KEEP_LOOP for (uint first_dim = 0u; first_dim < HEAD_SIZE; first_dim += STAGED_DIMS) {
        stage_block(PASS, VIEW_Q, first_key, first_dim, TILE_ROWS * DIM_VECTORS);
        stage_block(PASS, VIEW_K, first_key, first_dim, STEP_KEYS * DIM_VECTORS);
        group_barrier();
        multiply_staged_keys(PASS);
        group_barrier();
    }
    UNROLL for (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLL for (uint k = 0u; k < THREAD_KEYS; k++) {
            uint key = first_key + k * KEY_THREADS + KEY_LANE;
            float score = score_of(PASS, self.rules[r], key, self.tile.kv_len, self.scores[r][k]);
            self.scores[r][k] = bounded_score(PASS, self.rules[r], key, self.tile.kv_len, score);
        }
    }
}

/* Replaces each `shared_value` by its sum or maximum over the threads of the row. */
FUNCTION void combine_rows(CONTEXT, bool adds)
{
    UNROLL for (uint v = 0u; v < ROW_VECTORS; v++)
        scratch.exchange[v * GROUP_THREADS + thread_index()] =
            make_float4(self.shared_value[4u * v], self.shared_value[4u * v + 1u],
                        self.shared_value[4u * v + 2u], self.shared_value[4u * v + 3u]);
    group_barrier();
    UNROLL for (uint v = 0u; v < ROW_VECTORS; v++) {
        uint first = v * GROUP_THREADS + ROW_LANE * KEY_THREADS;
        float4 combined = scratch.exchange[first];
        for (uint lane = 1u; lane < KEY_THREADS; lane++) {
            float4 other = scratch.exchange[first + lane];
            combined = adds ? combined + other : fmax(combined, other);
        }
        UNROLL for (uint i = 0u; i < 4u; i++)
            self.shared_value[4u * v + i] = component(combined, i);
    }
}

/* Moves each row's maximum, rescales what it has so far, and turns its scores into weights. */
FUNCTION void update_row_stats(CONTEXT)
{
    UNROLL for (uint r = 0u; r < THREAD_ROWS; r++) {
        self.shared_value[r] = self.maximum[r];
        UNROLL for (uint k = 0u; k < THREAD_KEYS; k++)
            self.shared_value[r] = fmax(self.shared_value[r], self.scores[r][k]);
    }
    combine_rows(PASS, false);
    UNROLL for (uint r = 0u; r < THREAD_ROWS; r++) {
        float shrink = score_weight(self.maximum[r], self.shared_value[r], args.log2_scale);
        self.maximum[r] = self.shared_value[r];
        self.sum[r] *= shrink;
        UNROLL for (uint v = 0u; v < OUT_VECTORS; v++)
            self.totals[r][v] *= shrink;
        UNROLL for (uint k = 0u; k < THREAD_KEYS; k++) {
            self.scores[r][k] = score_weight(self.scores[r][k], self.maximum[r], args.log2_scale);
            self.sum[r] += self.scores[r][k];
        }
    }
}

FUNCTION void multiply_staged_values(CONTEXT, uint first_staged)
{
    KEEP_LOOP for (uint key = 0u; key < STAGED_KEYS; key++) {
        float4 weights[ROW_VECTORS];
        UNROLL for (uint v = 0u; v < ROW_VECTORS; v++)
            weights[v] = scratch.pool[(first_staged + key) * WEIGHT_PITCH + ROW_LANE * ROW_VECTORS + v];
        UNROLL for (uint v = 0u; v < OUT_VECTORS; v++) {
            float4 value = scratch.pool[V_START + key * VALUE_PITCH + v * KEY_THREADS + KEY_LANE];
            UNROLL for (uint r = 0u; r < THREAD_ROWS; r++)
                self.totals[r][v] += value * component(weights[r / 4u], r % 4u);
        }
    }
}

FUNCTION void accumulate_values(CONTEXT, uint first_key)
{
    UNROLL for (uint k = 0u; k < THREAD_KEYS; k++) {
        UNROLL for (uint v = 0u; v < ROW_VECTORS; v++)
            scratch.pool[(k * KEY_THREADS + KEY_LANE) * WEIGHT_PITCH + ROW_LANE * ROW_VECTORS + v] =
                make_float4(self.scores[4u * v][k], self.scores[4u * v + 1u][k],
                            self.scores[4u * v + 2u][k], self.scores[4u * v + 3u][k]);
    }
    KEEP_LOOP for (uint first = 0u; first < STEP_KEYS; first += STAGED_KEYS) {
        stage_block(PASS, VIEW_V, first_key + first, 0u, STAGED_KEYS * VALUE_PITCH);
        group_barrier();
        multiply_staged_values(PASS, first);
        group_barrier();
    }
}

FUNCTION void start_rows(CONTEXT)
{
    KEEP_LOOP for (uint index = thread_index(); index < TILE_ROWS; index += GROUP_THREADS) {
        attention_row row = locate_row(PASS, self.tile, index);
        scratch.query_rows[index] = ADDRESS_OF_ROW(VIEW_Q, row);
    }
    UNROLL for (uint r = 0u; r < THREAD_ROWS; r++) {
        self.rules[r] = load_row_rules(PASS, locate_row(PASS, self.tile, ROW_LANE * THREAD_ROWS + r));
        self.maximum[r] = LOWEST_SCORE;
        self.sum[r] = 0.0f;
        UNROLL for (uint v = 0u; v < OUT_VECTORS; v++)
            self.totals[r][v] = splat4(0.0f);
    }
    group_barrier();
}

FUNCTION void store_first_row(CONTEXT, uint part, uint index)
{
    row_output target = close_row(PASS, self.tile, part, index, self.maximum[0],
                                  self.shared_value[0], KEY_LANE == 0u);
    UNROLL for (uint v = 0u; v < OUT_VECTORS; v++) {
        uint column = 4u * (v * KEY_THREADS + KEY_LANE);
        float4 value = self.totals[0][v] * target.factor;
        if (args.split_count > 1u)
            store_four(target.address, column, VALUE_SIZE, DTYPE_F32, true, value);
        else
            store_four(target.address, column, VALUE_SIZE, Q_DTYPE,
                       WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED), value);
    }
}

/* Shifts the rows down instead of indexing them. Compilers will not unroll a body this long, and an
 * index that is not constant would move the accumulators out of registers for the whole kernel. */
FUNCTION void store_rows(CONTEXT, uint part)
{
    UNROLL for (uint r = 0u; r < THREAD_ROWS; r++)
        self.shared_value[r] = self.sum[r];
    combine_rows(PASS, true);
    uint end = smaller((ROW_LANE + 1u) * THREAD_ROWS, self.tile.row_count);
    KEEP_LOOP for (uint index = ROW_LANE * THREAD_ROWS; index < end; index++) {
        store_first_row(PASS, part, index);
        UNROLL for (uint r = 1u; r < THREAD_ROWS; r++) {
            self.maximum[r - 1u] = self.maximum[r];
            self.shared_value[r - 1u] = self.shared_value[r];
            UNROLL for (uint v = 0u; v < OUT_VECTORS; v++)
                self.totals[r - 1u][v] = self.totals[r][v];
        }
    }
}

FUNCTION void attend(CONTEXT, uint part)
{
    self.tile = locate_tile(PASS, args.first_tile + part / args.split_count);
    self.keys = locate_keys(PASS, self.tile, part % args.split_count, STEP_KEYS);
    start_rows(PASS);
    KEEP_LOOP for (uint key = self.keys.begin; key < self.keys.end; key += STEP_KEYS) {
        compute_scores(PASS, key);
        update_row_stats(PASS);
        accumulate_values(PASS, key);
    }
    store_rows(PASS, part);
}

DEFINE_ENTRY(attend)
