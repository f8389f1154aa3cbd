/* One gradient of attention for any device: dQ or dK with QK_GRADIENTS, else dV. See
 * backward_tile.h for the products and portable_tiles.h for how threads share them.
 *
 * Where a group would run too long, its steps take several dispatches and its totals wait in the
 * workspace between them, which changes no bit. */
#include "runtime/ops/attention/kernels/backward_tile.h"

#define OUT_SIZE (QK_GRADIENTS != 0 ? HEAD_SIZE : VALUE_SIZE)
#define OWN_TENSORS 2
#define IS_QK(view) ((view) == VIEW_Q || (view) == VIEW_K)
#define SOURCE_SIZE(view) (IS_QK(view) ? HEAD_SIZE : VALUE_SIZE)
#define SOURCE_DTYPE(view) Q_DTYPE
#define THREAD_FIELDS    \
    backward_work work;  \
    backward_step place; \
    float weight_gradients[THREAD_ROWS][THREAD_KEYS];

#include "runtime/ops/attention/kernels/portable_tiles.h"

FUNCTION uint64_t source_address(CONTEXT, uint view, uint row)
{
    return IS_OWNED(view) ? scratch.own_rows[IS_QK(view) ? 0 : 1][row]
                          : input_address(PASS, self.work.tile, view, self.place.head, row);
}

#define OWN_ROW(r) (self.work.tile.first_row + ROW_LANE * THREAD_ROWS + (r))
#define STREAMED_ROW(k) (self.place.first_row + (k)*KEY_THREADS + KEY_LANE)

/* P or dS of one query and one key, or HIDDEN_SCORE. */
FUNCTION float weight_of(CONTEXT, attention_row query, row_rules rules, float4 terms, uint key,
                         float product, float weight_gradient)
{
    uint kv_len = self.work.tile.kv_len;
    float score =
        bounded_score(PASS, rules, key, kv_len, score_of(PASS, rules, key, kv_len, product));
    float weight = probability_of(PASS, score, terms);
    bool stays = KEEPS(seed_of_row(PASS, self.work.tile, query), key);
    weight = QK_GRADIENTS != 0
                 ? weight * score_slope(PASS, product, KEPT_GRADIENT(weight_gradient, stays), terms)
                 : KEPT_WEIGHT(weight, stays) * KEPT_FACTOR;
    return is_hidden(score) || (OWNS_KEYS != 0 && !query.exists) ? HIDDEN_SCORE : weight;
}

FUNCTION void weigh_step(CONTEXT)
{
#if OWNS_KEYS
    UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
        attention_row query = locate_query(self.work.tile, self.place.head, STREAMED_ROW(k));
        row_rules rules = load_row_rules(PASS, query);
        float4 terms = load_terms(PASS, query);
        UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++)
            self.scores[r][k] = weight_of(PASS, query, rules, terms, OWN_ROW(r), self.scores[r][k],
                                          self.weight_gradients[r][k]);
    }
#else
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        attention_row query = locate_query(self.work.tile, self.place.head, OWN_ROW(r));
        row_rules rules = load_row_rules(PASS, query);
        float4 terms = load_terms(PASS, query);
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.scores[r][k] = weight_of(PASS, query, rules, terms, STREAMED_ROW(k),
                                          self.scores[r][k], self.weight_gradients[r][k]);
    }
#endif
}

FUNCTION void run_step(CONTEXT, uint index)
{
    self.place = locate_step(PASS, self.work, index, STEP_KEYS);
#if QK_GRADIENTS
    multiply_rows(PASS, OWN_VO, STREAMED_VO, self.place.first_row, VALUE_SIZE);
#endif
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.weight_gradients[r][k] = QK_GRADIENTS != 0 ? self.scores[r][k] : 0.0f;
    }
    multiply_rows(PASS, OWN_QK, STREAMED_QK, self.place.first_row, HEAD_SIZE);
    weigh_step(PASS);
    accumulate_rows(PASS, QK_GRADIENTS != 0 ? STREAMED_QK : STREAMED_VO, self.place.first_row,
                    step_may_hide(PASS, self.work.range, self.place.first_row, STEP_KEYS));
}

FUNCTION uint64_t carried_row(CONTEXT, uint group, uint index)
{
    return args.views[VIEW_WORKSPACE].address +
           to_u64(group * TILE_ROWS + index) * CARRIED_BYTES(OUT_SIZE);
}

FUNCTION void start_rows(CONTEXT, uint group)
{
    attention_tile tile = self.work.tile;
    KEPT_FOR (uint index = thread_index(); index < TILE_ROWS; index += GROUP_THREADS) {
        scratch.own_rows[0][index] =
            input_address(PASS, tile, OWN_QK, tile.first_head, tile.first_row + index);
        scratch.own_rows[1][index] =
            input_address(PASS, tile, OWN_VO, tile.first_head, tile.first_row + index);
    }
    clear_totals(PASS);
    if (args.first_step > 0u) {
        UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
            uint index = ROW_LANE * THREAD_ROWS + r;
            UNROLLED_FOR (uint v = 0u; v < OUT_VECTORS; v++) {
                uint column = 4u * (v * KEY_THREADS + KEY_LANE);
                if (index < tile.row_count && column < OUT_SIZE)
                    self.totals[r][v] =
                        load_vector(carried_row(PASS, group, index), column, DTYPE_F32);
            }
        }
    }
    group_barrier();
}

FUNCTION void differentiate(CONTEXT, uint group)
{
    self.work = locate_work(PASS, args.first_tile + group, STEP_KEYS);
    start_rows(PASS, group);
    uint end_step = smaller(args.end_step, self.work.step_count);
    KEPT_FOR (uint index = args.first_step; index < end_step; index++)
        run_step(PASS, index);

    bool is_last = args.end_step == ALL_STEPS;
    uint end = smaller((ROW_LANE + 1u) * THREAD_ROWS, self.work.tile.row_count);
    KEPT_FOR (uint index = ROW_LANE * THREAD_ROWS; index < end; index++) {
        uint64_t result = gradient_address(PASS, self.work.tile,
                                           QK_GRADIENTS != 0 ? QK_GRADIENT : VIEW_DV, index);
        store_next_row(
            PASS, is_last ? result : carried_row(PASS, group, index),
            gradient_factor(self.work.tile, is_last && QK_GRADIENTS != 0 ? args.scale : 1.0f),
            !is_last);
    }
}

DEFINE_ENTRY(differentiate)
