/* Checks a forward program on the problem of trial.h. */
#include "base/arithmetic.h"
#include "ops/attention/entry.h"
#include "ops/attention/trial.h"

enum {
    DECODE_QUERIES = 13
};

typedef struct self_test {
    ak_attention_design design;
    ak_attention_trial trial;
} self_test;

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const self_test *test = user;
    const ak_attention_call call = ak_attention_trial_call(&test->trial, buffer);
    return ak_attention_schedule(&test->design, &call, sink);
}

static ak_status check_row(const ak_attention_trial *trial, uint32_t query)
{
    const ak_attention_desc *desc = &trial->desc;
    ak_trial_query row;
    ak_attention_trial_query(trial, query, &row);
    const double limit = 2 * ak_attention_trial_error(trial); /* values reach 2 */
    for (uint32_t column = 0; column < desc->value_head_size; column++) {
        double expected = 0;
        for (uint32_t key = 0; key < trial->call.kv_len; key++)
            expected +=
                row.weights[key] * ak_trial_stored_value(desc->v_dtype, VIEW_V, key, column);
        AK_TRY(ak_trial_expect(ak_attention_trial_row(trial, VIEW_OUT, 0), desc->dtype,
                               (size_t)query * desc->value_head_size + column, expected, limit));
    }
    return AK_OK;
}

static ak_status test_phase(const ak_plan *plan, ak_attention_phase phase, float sharpness)
{
    self_test test = {.design = *(const ak_attention_design *)plan->design};
    ak_attention_trial *trial = &test.trial;
    /* Two steps that every query sees whole reach the loop in which real calls spend their time. */
    const uint32_t kv_len =
        AK_MIN(AK_TRIAL_KEYS + 2 * test.design.tilings[phase].step_keys, AK_TRIAL_MAX_KEYS);
    AK_TRY(ak_attention_trial_create(&test.design.desc,
                                     phase == AK_DECODE ? DECODE_QUERIES : AK_TRIAL_MAX_QUERIES,
                                     kv_len, 0, trial));
    trial->desc.scale *= sharpness;
    test.design.desc = trial->desc;
    test.design.base.splits = 1;
    test.design.survey_program_index = 0;
    test.design.tilings[AK_PREFILL + AK_DECODE - phase].rows = 0;
    test.design.tilings[phase].max_group_keys = AK_MAX_LENGTH;
    ak_status status =
        ak_trial_run(plan->device, plan->programs, trial->memory, trial->size_bytes, emit, &test);
    for (uint32_t query = 0; query < trial->call.q_len && status == AK_OK; query++)
        status = check_row(trial, query);
    ak_free(trial->memory);
    return status;
}

ak_status ak_attention_self_test(const ak_plan *plan, uint32_t program_index)
{
    const ak_attention_design *design = (const ak_attention_design *)plan->design;
    for (ak_attention_phase phase = AK_PREFILL; phase < AK_PHASE_COUNT; phase++) {
        if (!design->tilings[phase].rows || design->tilings[phase].program_index != program_index)
            continue;
        /* Under mild scores every key counts. Sharp ones make maxima leap, and totals rescale. */
        AK_TRY(test_phase(plan, phase, 1));
        return test_phase(plan, phase, 8);
    }
    return AK_OK; /* the merge is portable code */
}
