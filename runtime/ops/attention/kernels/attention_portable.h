/* Attention for any device. A group owns queries and streams K and V; portable_tiles.h says how its
 * threads share the work. Row sums stay in their threads until the end. */
#include "runtime/ops/attention/kernels/hidden_keys.h"

#define OUT_SIZE VALUE_SIZE
#define OWN_TENSORS 1
#define SOURCE_SIZE(view) ((view) == VIEW_V ? VALUE_SIZE : HEAD_SIZE)
#define SOURCE_DTYPE(view) ((view) == VIEW_Q ? Q_DTYPE : (view) == VIEW_K ? K_DTYPE : V_DTYPE)
#define THREAD_FIELDS             \
    work_share share;             \
    attention_tile tile;          \
    key_range keys;               \
    row_rules rules[THREAD_ROWS]; \
    float maximum[THREAD_ROWS];   \
    float sum[THREAD_ROWS];       \
    float shared_value[THREAD_ROWS]; /* in and out of combine_rows */

#include "runtime/ops/attention/kernels/portable_tiles.h"

FUNCTION uint64_t source_address(CONTEXT, uint view, uint row)
{
    if (view == VIEW_Q)
        return scratch.own_rows[0][row];
    return key_address(PASS, self.tile, self.keys, view, row);
}

FUNCTION void compute_scores(CONTEXT, uint first_key, bool may_hide)
{
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
            uint key = first_key + k * KEY_THREADS + KEY_LANE;
            float product = self.scores[r][k];
#if ROUNDS_Q
            product *= scratch.growths[ROW_LANE * THREAD_ROWS + r];
#endif
            self.scores[r][k] =
                may_hide
                    ? bounded_score(PASS, self.rules[r], key, self.tile.kv_len,
                                    score_of(PASS, self.rules[r], key, self.tile.kv_len, product))
                    : plain_score(PASS, self.rules[r], key, product);
        }
    }
}

/* Replaces each `shared_value` by its sum or maximum over the threads of the row. */
FUNCTION void combine_rows(CONTEXT, bool adds)
{
    UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++)
        scratch.exchange[v * GROUP_THREADS + thread_index()] =
            make_float4(self.shared_value[4u * v], self.shared_value[4u * v + 1u],
                        self.shared_value[4u * v + 2u], self.shared_value[4u * v + 3u]);
    group_barrier();
    /* Mesa unrolls no loop around one that it keeps, and would put `self` in scratch memory. */
    float4 combined[ROW_VECTORS];
    UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++)
        combined[v] = scratch.exchange[v * GROUP_THREADS + ROW_LANE * KEY_THREADS];
    for (uint lane = 1u; lane < KEY_THREADS; lane++) {
        UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++) {
            float4 other = scratch.exchange[v * GROUP_THREADS + ROW_LANE * KEY_THREADS + lane];
            combined[v] = adds ? combined[v] + other : fmax(combined[v], other);
        }
    }
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++)
        self.shared_value[r] = component(combined[r / 4u], r % 4u);
}

/* Moves each row's maximum, rescales what it has so far, and turns its scores into weights. */
FUNCTION void update_row_stats(CONTEXT)
{
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        self.shared_value[r] = self.maximum[r];
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.shared_value[r] = fmax(self.shared_value[r], self.scores[r][k]);
    }
    combine_rows(PASS, false);
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        float shrink = score_weight(self.maximum[r], self.shared_value[r], args.log2_scale);
        self.maximum[r] = self.shared_value[r];
        self.sum[r] *= shrink;
        UNROLLED_FOR (uint v = 0u; v < OUT_VECTORS; v++)
            self.totals[r][v] *= shrink;
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
            float weight = score_weight(self.scores[r][k], self.maximum[r], args.log2_scale);
            self.sum[r] += weight;
            self.scores[r][k] = is_hidden(self.scores[r][k]) ? HIDDEN_SCORE : weight;
        }
    }
}

#if HAS_DROPOUT
FUNCTION void drop_weights(CONTEXT, uint first_key)
{
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        uint2 seed =
            seed_of_row(PASS, self.tile, locate_row(PASS, self.tile, ROW_LANE * THREAD_ROWS + r));
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
            bool stays = is_kept(PASS, seed, first_key + k * KEY_THREADS + KEY_LANE);
            self.scores[r][k] = stays || is_hidden(self.scores[r][k]) ? self.scores[r][k] : 0.0f;
        }
    }
}
#endif

FUNCTION void start_rows(CONTEXT)
{
    KEPT_FOR (uint index = thread_index(); index < TILE_ROWS; index += GROUP_THREADS) {
        attention_row row = locate_row(PASS, self.tile, index);
        scratch.own_rows[0][index] = ADDRESS_OF_ROW(VIEW_Q, row);
    }
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        self.rules[r] =
            load_row_rules(PASS, locate_row(PASS, self.tile, ROW_LANE * THREAD_ROWS + r));
        self.maximum[r] = LOWEST_SCORE;
        self.sum[r] = 0.0f;
    }
    clear_totals(PASS);
    group_barrier();
}

#if ROUNDS_Q
/* Finds the power of two that brings each query below 2^15, or 1 for those that are. */
FUNCTION void measure_queries(CONTEXT)
{
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++)
        self.shared_value[r] = 16384.0f;
    KEPT_FOR (uint column = KEY_LANE; column < HEAD_SIZE; column += KEY_THREADS) {
        UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
            uint bits = load_u32(scratch.own_rows[0][ROW_LANE * THREAD_ROWS + r] + column * 4u);
            uint power = smaller(bits & 0x7F800000u, 0x7F000000u);
            self.shared_value[r] = fmax(self.shared_value[r], float_of(power));
        }
    }
    combine_rows(PASS, /* adds */ false);
    if (KEY_LANE == 0u) {
        UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++)
            scratch.growths[ROW_LANE * THREAD_ROWS + r] = self.shared_value[r] * (1.0f / 16384.0f);
    }
    group_barrier();
}
#endif

FUNCTION void store_rows(CONTEXT)
{
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++)
        self.shared_value[r] = self.sum[r];
    combine_rows(PASS, true);
    uint end = smaller((ROW_LANE + 1u) * THREAD_ROWS, self.tile.row_count);
    KEPT_FOR (uint index = ROW_LANE * THREAD_ROWS; index < end; index++) {
        row_output target = close_row(PASS, self.tile, self.share, index, self.maximum[0],
                                      self.shared_value[0], KEY_LANE == 0u);
        store_next_row(PASS, target.address, target.factor, self.share.split_count > 1u);
        UNROLLED_FOR (uint r = 1u; r < THREAD_ROWS; r++) {
            self.maximum[r - 1u] = self.maximum[r];
            self.shared_value[r - 1u] = self.shared_value[r];
        }
    }
}

FUNCTION void attend(CONTEXT, uint group)
{
    self.share = locate_share(PASS, group);
    self.tile = locate_tile(PASS, self.share.tile);
    self.keys = locate_keys(PASS, self.tile, self.share, STEP_KEYS);
    start_rows(PASS);
#if ROUNDS_Q
    measure_queries(PASS);
#endif
    KEPT_FOR (uint key = next_step(PASS, self.keys, self.keys.begin); key < self.keys.end;
              key = next_step(PASS, self.keys, key + STEP_KEYS)) {
        multiply_rows(PASS, VIEW_Q, VIEW_K, key, HEAD_SIZE);
        if (step_may_hide(PASS, self.keys, key, STEP_KEYS))
            compute_scores(PASS, key, true);
        else
            compute_scores(PASS, key, false);
        update_row_stats(PASS);
#if HAS_DROPOUT
        drop_weights(PASS, key);
#endif
        accumulate_rows(PASS, VIEW_V, key,
                        HAS_PLAIN_LOOP == 0 || step_may_hide(PASS, self.keys, key, STEP_KEYS));
    }
    store_rows(PASS);
}

DEFINE_ENTRY(attend)
