/* Runs a plan's own attention program on a small causal problem, and checks it on the host. That
 * catches a wrong matrix layout or a miscompiled kernel; `attnkit check` does the rest. */
#include <math.h>
#include <string.h>

#include "api/trial.h"
#include "base/arithmetic.h"
#include "plan/attention.h"

enum {
    KEY_COUNT = 83,
    PREFILL_QUERIES = 37,
    DECODE_QUERIES = 13
};

typedef struct problem {
    ak_attention_design design;
    ak_attention_call call;
    size_t size_bytes;
} problem;

/* Keeps the programs, and changes only what a program takes at run time. */
static void shrink_design(const ak_attention_design *design, ak_attention_phase phase, problem *test)
{
    test->design = *design;
    test->design.base.splits = 1;
    test->design.tilings[phase].max_group_keys = AK_MAX_LENGTH;
    ak_attention_desc *desc = &test->design.desc;
    desc->flags &= ~(uint32_t)AK_ATTENTION_PACKED;
    desc->head_count = desc->kv_head_count = 1;
    desc->max_kv_len = KEY_COUNT;
    desc->window_left = UNBOUNDED_WINDOW;
    desc->window_right = 0;
    desc->softcap = desc->softcap != 0 ? 8 : 0;
    /* A scale is never compiled in, but the choice of raw scores is. */
    desc->scale = (ak_attention_has_raw_scores(&design->desc) ? 1.0f : -1.0f) / sqrtf((float)desc->head_size);
    test->call = (ak_attention_call){
        .batch_count = 1,
        .q_len = phase == AK_DECODE ? DECODE_QUERIES : PREFILL_QUERIES,
        .kv_len = KEY_COUNT,
        .page_count = KEY_COUNT,
    };
}

static void place(problem *test, uint32_t view, uint32_t dtype, uint32_t rows, uint32_t width)
{
    const uint64_t row_bytes = ak_dtype_bytes(dtype, width);
    test->call.operands[view] = (ak_operand){
        .offset_bytes = test->size_bytes,
        .stride_bytes = {row_bytes * test->design.desc.page_size, 0, rows > 1 ? row_bytes : 0},
    };
    test->size_bytes += ak_round_up(rows * row_bytes, 16);
}

static const uint32_t used_views[] = {VIEW_Q, VIEW_K, VIEW_V, VIEW_OUT, VIEW_MASK, VIEW_SLOPES, VIEW_PAGE_TABLE};

static void place_tensors(problem *test)
{
    const ak_attention_desc *desc = &test->design.desc;
    place(test, VIEW_Q, desc->dtype, test->call.q_len, desc->head_size);
    place(test, VIEW_K, desc->k_dtype, KEY_COUNT, desc->head_size);
    place(test, VIEW_V, desc->v_dtype, KEY_COUNT, desc->value_head_size);
    place(test, VIEW_OUT, desc->dtype, test->call.q_len, desc->value_head_size);
    place(test, VIEW_MASK, AK_F32, 1, 1);
    place(test, VIEW_SLOPES, AK_F32, 1, 1);
    place(test, VIEW_PAGE_TABLE, AK_I32, 1, KEY_COUNT);
}

static uint8_t *row_of(const problem *test, uint8_t *memory, uint32_t view, uint32_t row)
{
    const ak_operand *operand = &test->call.operands[view];
    return memory + operand->offset_bytes + row * operand->stride_bytes[2];
}

static void write_inputs(const problem *test, uint8_t *memory)
{
    const ak_attention_desc *desc = &test->design.desc;
    for (uint32_t row = 0; row < test->call.q_len; row++)
        ak_trial_write_row(row_of(test, memory, VIEW_Q, row), desc->dtype, VIEW_Q, row, desc->head_size);
    for (uint32_t row = 0; row < KEY_COUNT; row++) {
        ak_trial_write_row(row_of(test, memory, VIEW_K, row), desc->k_dtype, VIEW_K, row, desc->head_size);
        ak_trial_write_row(row_of(test, memory, VIEW_V, row), desc->v_dtype, VIEW_V, row, desc->value_head_size);
        memcpy(row_of(test, memory, VIEW_PAGE_TABLE, 0) + sizeof row * row, &row, sizeof row);
    }
    ak_trial_write_mask(row_of(test, memory, VIEW_MASK, 0), desc->mask_dtype);
}

static ak_status check_row(const problem *test, uint8_t *memory, uint32_t query)
{
    const ak_attention_desc *desc = &test->design.desc;
    const uint32_t visible = query + 1 + KEY_COUNT - test->call.q_len;
    double weights[KEY_COUNT];
    double sum = 0;
    for (uint32_t key = 0; key < visible; key++) {
        double score = 0;
        for (uint32_t i = 0; i < desc->head_size; i++)
            score += desc->scale * ak_trial_value(VIEW_Q, query, i) * ak_trial_value(VIEW_K, key, i);
        weights[key] = exp(desc->softcap != 0 ? desc->softcap * tanh(score / desc->softcap) : score);
        sum += weights[key];
    }
    /* Values reach 2. The weights and the output are each rounded once, perhaps by truncation. */
    const double limit = 2 * 2 * (desc->dtype == AK_BF16 ? 0x1p-7 : 0x1p-10);
    for (uint32_t column = 0; column < desc->value_head_size; column++) {
        double total = 0;
        for (uint32_t key = 0; key < visible; key++)
            total += weights[key] * ak_trial_value(VIEW_V, key, column);
        AK_TRY(ak_trial_expect(row_of(test, memory, VIEW_OUT, 0), desc->dtype,
                               (size_t)query * desc->value_head_size + column, total / sum, limit));
    }
    return AK_OK;
}

static ak_status emit(const void *user, ak_buffer *buffer, const ak_step_sink *sink)
{
    const problem *test = user;
    ak_attention_call call = test->call;
    for (size_t i = 0; i < AK_COUNT(used_views); i++)
        call.operands[used_views[i]].buffer = buffer;
    return ak_attention_schedule(&test->design, &call, sink);
}

static ak_status test_phase(const ak_plan *plan, ak_attention_phase phase)
{
    problem test = {0};
    shrink_design((const ak_attention_design *)plan->design, phase, &test);
    place_tensors(&test);
    uint8_t *memory = ak_allocate(test.size_bytes, 1);
    if (!memory)
        return AK_ERROR_OUT_OF_MEMORY;
    write_inputs(&test, memory);
    ak_status status = ak_trial_run(plan->device, plan->programs, memory, test.size_bytes, emit, &test);
    for (uint32_t query = 0; query < test.call.q_len && status == AK_OK; query++)
        status = check_row(&test, memory, query);
    ak_free(memory);
    return status;
}

ak_status ak_attention_self_test(const ak_plan *plan, uint32_t program_index)
{
    const ak_attention_design *design = (const ak_attention_design *)plan->design;
    for (ak_attention_phase phase = AK_PREFILL; phase < AK_PHASE_COUNT; phase++)
        if (design->tilings[phase].rows && design->tilings[phase].program_index == program_index)
            return test_phase(plan, phase);
    return AK_OK; /* the merge is portable code */
}
