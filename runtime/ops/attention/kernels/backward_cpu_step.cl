/* P and dS of one step on a CPU, for every gradient. backward_tile.h has the products, and
 * cpu_products.cl their layout. The kernel's THREAD_FIELDS hold what it sums. */
#include "runtime/ops/attention/kernels/backward_tile.h"

#define KEYS_IN_LANES OWNS_KEYS

#include "runtime/ops/attention/kernels/cpu_products.cl"

/* ops/attention/cpu.c counts the large arrays. */
STRUCT(thread_state)
{
    line own_qk[PADDED(HEAD_SIZE)];
    line own_vo[PADDED(VALUE_SIZE)];
    line weights[STEP_KEYS];   /* the products of `qk`, and then with OWNS_KEYS P after dropout */
    line gradients[STEP_KEYS]; /* dP, and then dS */
    THREAD_FIELDS
    score_rules rules;
    query_numbers maximum, factor, delta;
    converted_rows converted;
    uint64_t qk_rows[STEP_KEYS];
    uint64_t vo_rows[STEP_KEYS];
    attention_tile tile;
};

DECLARE_STATE();

#define STREAMED_QK_ROWS(step) \
    ((streamed_rows){self.qk_rows, (step).line_count, HEAD_SIZE, Q_DTYPE})
#define STREAMED_VO_ROWS(step) \
    ((streamed_rows){self.vo_rows, (step).line_count, VALUE_SIZE, Q_DTYPE})

FUNCTION void start_queries(CONTEXT, uint head, uint first, uint count)
{
    attention_tile tile = self.tile;
    KEPT_FOR (uint index = 0u; index < count; index++) {
        attention_row query = locate_query(tile, head, first + index);
        float4 terms = load_terms(PASS, query);
        set_rules(PASS, &self.rules, index, tile, query);
        self.maximum.each[index] = terms.x;
        self.factor.each[index] = terms.y;
        self.delta.each[index] = terms.z;
    }
}

FUNCTION void locate_rows(CONTEXT, uint64_t *addresses, uint view, uint head, uint first,
                          uint count)
{
    uint64_t address = input_address(PASS, self.tile, view, head, first);
    uint64_t last = input_address(PASS, self.tile, view, head, first + count - 1u);
    uint stride = to_uint(args.views[view].row_stride);
    KEPT_FOR (uint index = 0u; index < count; index++, address += stride)
        addresses[index] = SMALLER(address, last);
}

FUNCTION void load_own_rows(CONTEXT)
{
    uint head = self.tile.first_head, first = self.tile.first_row;
    uint64_t addresses[TILE_ROWS];
    locate_rows(PASS, addresses, OWN_QK, head, first, TILE_ROWS);
    load_columns(self.own_qk, addresses, HEAD_SIZE);
    locate_rows(PASS, addresses, OWN_VO, head, first, TILE_ROWS);
    load_columns(self.own_vo, addresses, VALUE_SIZE);
    if (OWNS_KEYS == 0)
        start_queries(PASS, head, first, TILE_ROWS);
}

/* As probability_of, KEPT_GRADIENT and score_slope. */
FUNCTION void differentiate_scores(CONTEXT, score_step step, uint index, uint v, bool is_capped)
{
    floats *weights = &self.weights[index].vectors[v];
    floats *gradients = &self.gradients[index].vectors[v];
    floats scores = scores_of(PASS, &self.rules, step, index, v, *weights);
    floats power = (scores - of_queries(&self.maximum, index, v)) * args.log2_scale;
    power = power < MAX_LOG2_WEIGHT + 1.0f ? power : (floats)(MAX_LOG2_WEIGHT + 1.0f);
    floats probabilities = vector_exp2(power) * of_queries(&self.factor, index, v);

    floats kept = unless_dropped(PASS, &self.rules, step, index, v, (floats)(KEPT_FACTOR));
    floats slopes = (kept != 0.0f ? *gradients * kept : 0.0f) - of_queries(&self.delta, index, v);
    if (is_capped) {
        floats capped = vector_tanh(*weights * args.dot_scale);
        slopes *= 1.0f - capped * capped;
    }
    /* Adding 0 turns a -0 that is no mark into 0. */
    *gradients = mark_hidden(probabilities * slopes + 0.0f, scores);
    if (OWNS_KEYS != 0)
        *weights = mark_hidden(probabilities * kept, scores);
}

/* Of `count` streamed rows. Its `line_count` is 0 if the mask hides them all. */
FUNCTION score_step weigh_step(CONTEXT, key_range range, backward_step place, uint count,
                               bool is_capped)
{
    score_step step = {OWNS_KEYS != 0 ? self.tile.first_row : place.first_row, count,
                       self.tile.kv_len, MASK_DTYPE != 0,
                       step_is_plain(range, place.first_row, count)};
    if (OWNS_KEYS != 0)
        start_queries(PASS, place.head, place.first_row, count);
    if (!load_mask(PASS, &self.rules, step))
        step.line_count = 0u;
    locate_rows(PASS, self.qk_rows, STREAMED_QK, place.head, place.first_row, PADDED(count));
    locate_rows(PASS, self.vo_rows, STREAMED_VO, place.head, place.first_row, PADDED(count));
    multiply_rows(self.weights, self.own_qk, STREAMED_QK_ROWS(step), &self.converted);
    multiply_rows(self.gradients, self.own_vo, STREAMED_VO_ROWS(step), &self.converted);
    KEPT_FOR (uint index = 0u; index < step.line_count; index++)
        EACH_VECTOR (v)
            differentiate_scores(PASS, step, index, v, is_capped);
    return step;
}
