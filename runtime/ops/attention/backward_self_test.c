/* Checks a backward program on the problem of trial.h. The statistics come from the host,
 * and the forward output is arbitrary: the kernels only take delta from it. */
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "ops/attention/backward.h"
#include "ops/attention/entry.h"
#include "ops/attention/trial.h"

typedef struct self_test {
    ak_backward_design design;
    ak_attention_trial trial;
    double weights[AK_TRIAL_MAX_QUERIES][AK_TRIAL_KEYS];
    double score_gradients[AK_TRIAL_MAX_QUERIES][AK_TRIAL_KEYS]; /* with the scale */
} self_test;

static void prepare_query(self_test *test, uint32_t query)
{
    const ak_attention_desc *desc = &test->trial.desc;
    ak_trial_query row;
    ak_attention_trial_query(&test->trial, query, &row);
    const double score_unit = ak_attention_has_raw_scores(desc) ? desc->scale : 1;
    const float stats[AK_STATS_SIZE] = {(float)(row.maximum / score_unit), (float)(1 / row.sum)};
    memcpy(ak_attention_trial_row(&test->trial, VIEW_STATS, query), stats, sizeof stats);

    const double delta =
        ak_trial_dot(VIEW_DOUT, query, AK_F32, VIEW_OUT, query, desc->value_head_size);
    for (uint32_t key = 0; key < AK_TRIAL_KEYS; key++) {
        const double weight_gradient =
            ak_trial_dot(VIEW_DOUT, query, AK_F32, VIEW_V, key, desc->value_head_size);
        test->weights[query][key] = row.weights[key];
        test->score_gradients[query][key] =
            row.weights[key] * (weight_gradient - delta) * row.cap_slopes[key] * desc->scale;
    }
}

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const self_test *test = user;
    const ak_attention_call call = ak_attention_trial_call(&test->trial, buffer);
    return ak_backward_schedule(&test->design, &call, sink);
}

static ak_status check_gradient(const self_test *test, ak_gradient gradient)
{
    static const uint32_t results[] = {VIEW_DQ, VIEW_DK, VIEW_DV};
    static const uint32_t sources[] = {VIEW_K, VIEW_Q, VIEW_DOUT};
    const ak_attention_desc *desc = &test->trial.desc;
    const bool owns_keys = gradient != AK_GRADIENT_Q;
    const uint32_t width = gradient == AK_GRADIENT_V ? desc->value_head_size : desc->head_size;
    const uint32_t element_count = width * (owns_keys ? AK_TRIAL_KEYS : AK_TRIAL_MAX_QUERIES);
    const double(*factors)[AK_TRIAL_KEYS] =
        gradient == AK_GRADIENT_V ? test->weights : test->score_gradients;
    for (uint32_t index = 0; index < element_count; index++) {
        double expected = 0;
        double magnitude = 0x1p-4; /* covers terms that vanish in f16 */
        for (uint32_t other = 0; other < (owns_keys ? AK_TRIAL_MAX_QUERIES : AK_TRIAL_KEYS);
             other++) {
            const double factor =
                owns_keys ? factors[other][index / width] : factors[index / width][other];
            const double term = factor * ak_trial_value(sources[gradient], other, index % width);
            expected += term;
            magnitude += fabs(term);
        }
        AK_TRY(ak_trial_expect(ak_attention_trial_row(&test->trial, results[gradient], 0),
                               desc->dtype, index, expected,
                               magnitude * ak_attention_trial_error(&test->trial)));
    }
    return AK_OK;
}

/* The most that the trial's dS can take. */
static uint32_t slab_bytes(const ak_backward_design *design)
{
    const ak_attention_tiling *tiling = &design->tilings[AK_GRADIENT_K];
    return (uint32_t)(2 * ak_round_up(AK_TRIAL_KEYS, tiling->rows) *
                      ak_round_up(AK_TRIAL_MAX_QUERIES, tiling->step_keys));
}

static ak_status test_gradient(const ak_plan *plan, ak_gradient gradient, bool keeps_ds,
                               self_test *test)
{
    ak_attention_trial *trial = &test->trial;
    test->design = *(const ak_backward_design *)plan->design;
    test->design.terms_bytes = (uint64_t)AK_TRIAL_MAX_QUERIES * TERM_BYTES;
    test->design.partial_bytes = 0;
    test->design.slab_bytes = keeps_ds ? slab_bytes(&test->design) : 0;
    AK_TRY(ak_attention_trial_create(
        &test->design.desc, AK_TRIAL_MAX_QUERIES, AK_TRIAL_KEYS,
        (uint32_t)(test->design.terms_bytes + AK_SLAB_ALIGNMENT + test->design.slab_bytes), trial));
    test->design.desc = trial->desc;
    for (uint32_t query = 0; query < AK_TRIAL_MAX_QUERIES; query++)
        prepare_query(test, query);
    AK_TRY(
        ak_trial_run(plan->device, plan->programs, trial->memory, trial->size_bytes, emit, test));
    if (gradient == AK_GRADIENT_K && !test->design.tilings[AK_GRADIENT_V].rows)
        AK_TRY(check_gradient(test, AK_GRADIENT_V));
    return check_gradient(test, gradient);
}

ak_status ak_backward_self_test(const ak_plan *plan, uint32_t program_index)
{
    const ak_backward_design *design = (const ak_backward_design *)plan->design;
    const bool reads_slab =
        design->slab_bytes && design->slab_tiling.program_index == program_index;
    for (ak_gradient gradient = AK_GRADIENT_Q; gradient < AK_GRADIENT_COUNT; gradient++) {
        const ak_attention_tiling *tiling = &design->tilings[gradient];
        if (!reads_slab && (!tiling->rows || tiling->program_index != program_index))
            continue;
        self_test *test = ak_allocate(1, sizeof *test);
        if (!test)
            return AK_ERROR_OUT_OF_MEMORY;
        const ak_status status = test_gradient(plan, gradient, reads_slab, test);
        ak_free(test->trial.memory);
        ak_free(test);
        return status;
    }
    return AK_OK; /* the terms are portable code */
}
