/* The gradient of an additive mask, for any device. */
#include "runtime/ops/attention/kernels/backward_tile.h"

/* Only the first product of portable_tiles.h is used. */
#define OUT_SIZE 4
#define PAIRED_SCORES 0
#define PAIRED_VALUES 0
#define SOURCE_SIZE(view) ((view) == VIEW_Q || (view) == VIEW_K ? HEAD_SIZE : VALUE_SIZE)
#define SOURCE_DTYPE(view) Q_DTYPE
#define STAGED_KEYS 1
#define OWN_TENSORS 1
#define THREAD_FIELDS                                 \
    attention_tile tile;                              \
    float weight_gradients[THREAD_ROWS][THREAD_KEYS]; \
    float sums[THREAD_ROWS][THREAD_KEYS];

#include "runtime/ops/attention/kernels/portable_tiles.h"

#include "runtime/ops/attention/kernels/backward_mask_tile.h"

FUNCTION uint64_t source_address(CONTEXT, uint view, uint row)
{
    return input_address(PASS, self.tile, view, self.tile.first_head,
                         IS_OWNED(view) ? self.tile.first_row + row : row);
}

FUNCTION void add_scores(CONTEXT, uint first_key)
{
    multiply_rows(PASS, VIEW_DOUT, VIEW_V, first_key, VALUE_SIZE);
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.weight_gradients[r][k] = self.scores[r][k];
    }
    multiply_rows(PASS, VIEW_Q, VIEW_K, first_key, HEAD_SIZE);
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        attention_row query = locate_query(self.tile, self.tile.first_head,
                                           self.tile.first_row + ROW_LANE * THREAD_ROWS + r);
        row_rules rules = load_row_rules(PASS, query);
        float4 terms = load_terms(PASS, query);
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
            uint key = first_key + k * KEY_THREADS + KEY_LANE;
            float score =
                bounded_score(PASS, rules, key, self.tile.kv_len,
                              score_of(PASS, rules, key, self.tile.kv_len, self.scores[r][k]));
            bool stays = KEEPS(seed_of_row(PASS, self.tile, query), key);
            float term = probability_of(PASS, score, terms) *
                         (KEPT_GRADIENT(self.weight_gradients[r][k], stays) - terms.z);
            if (!is_hidden(score) && query.exists)
                self.sums[r][k] += HAS_MASK_FACTORS != 0 ? rules.slope * term : term;
        }
    }
}

FUNCTION float mask_sum_at(CONTEXT, uint row, uint key)
{
    return component(scratch.pool[key * WEIGHT_PITCH + row / 4u], row % 4u);
}

FUNCTION void store_sums(CONTEXT, score_tile own, bool is_broken)
{
    UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
        UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++)
            scratch.pool[(k * KEY_THREADS + KEY_LANE) * WEIGHT_PITCH + ROW_LANE * ROW_VECTORS + v] =
                make_float4(self.sums[4u * v][k], self.sums[4u * v + 1u][k],
                            self.sums[4u * v + 2u][k], self.sums[4u * v + 3u][k]);
    }
    group_barrier();
    KEPT_FOR (uint item = thread_index(); item < TILE_ROWS * STEP_KEYS; item += GROUP_THREADS)
        store_mask_element(PASS, own, item / STEP_KEYS, item % STEP_KEYS, is_broken);
}

FUNCTION void differentiate(CONTEXT, uint group)
{
    score_tile own = locate_mask_tile(PASS, group);
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.sums[r][k] = 0.0f;
    }
    bool is_broken = false;
    /* Lavapipe makes a loop's uniform loads once more after its last turn, so the step must exist.
     */
    KEPT_FOR (uint index = args.first_step; index < args.end_step; index++) {
        mask_step found = locate_mask_step(PASS, own, smaller(index, max(args.end_step, 1u) - 1u));
        self.tile = found.tile;
        is_broken = is_broken || found.tile.is_broken;
        if (found.is_seen)
            add_scores(PASS, found.first_key);
    }
    store_sums(PASS, own, is_broken);
}

DEFINE_ENTRY(differentiate)
