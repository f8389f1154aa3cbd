#include "ops/attention/trial.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"

static void shrink_desc(ak_attention_desc *desc, uint32_t kv_len)
{
    /* A scale is never compiled in, but the choice of raw scores is. */
    desc->scale =
        (ak_attention_has_raw_scores(desc) ? 1.0f : -1.0f) / sqrtf((float)desc->head_size);
    desc->flags &= ~(uint32_t)AK_ATTENTION_PACKED;
    desc->head_count = desc->kv_head_count = 1;
    desc->max_q_len = AK_TRIAL_MAX_QUERIES;
    desc->max_query_count = AK_TRIAL_MAX_QUERIES;
    desc->max_kv_len = kv_len;
    desc->window_left = UNBOUNDED_WINDOW;
    desc->window_right = 0;
    desc->dropout = 0; /* its code stays, and keeps every weight */
    desc->softcap = desc->softcap != 0 ? 8 : 0;
}

typedef struct trial_tensor {
    uint32_t view, dtype, rows, width;
    bool is_input;
} trial_tensor;

static void place_tensor(ak_attention_trial *trial, const trial_tensor *tensor)
{
    const uint64_t row_bytes = ak_dtype_bytes(tensor->dtype, tensor->width);
    trial->call.operands[tensor->view] = (ak_operand){
        .offset_bytes = trial->size_bytes,
        .stride_bytes = {row_bytes * trial->desc.page_size, 0, tensor->rows > 1 ? row_bytes : 0},
    };
    trial->size_bytes += ak_round_up(tensor->rows * row_bytes, 16);
    trial->placed_views |= 1u << tensor->view;
}

ak_status ak_attention_trial_create(const ak_attention_desc *desc, uint32_t q_len, uint32_t kv_len,
                                    uint32_t workspace_bytes, ak_attention_trial *trial)
{
    *trial = (ak_attention_trial){
        .desc = *desc,
        .call = {.batch_count = 1,
                 .q_len = q_len,
                 .kv_len = kv_len,
                 .kv_capacity = kv_len,
                 .page_count = kv_len},
    };
    shrink_desc(&trial->desc, kv_len);
    const bool is_backward = workspace_bytes != 0;
    const uint32_t backward_queries = is_backward ? q_len : 0;
    const uint32_t backward_keys = is_backward ? kv_len : 0;
    const trial_tensor tensors[] = {
        {VIEW_Q, desc->dtype, q_len, desc->head_size, true},
        {VIEW_K, desc->k_dtype, kv_len, desc->head_size, true},
        {VIEW_V, desc->v_dtype, kv_len, desc->value_head_size, true},
        {VIEW_OUT, desc->dtype, q_len, desc->value_head_size, is_backward},
        {VIEW_MASK, AK_F32, 1, 1, false},
        {VIEW_SLOPES, AK_F32, 1, 1, false},
        {VIEW_PAGE_TABLE, AK_I32, 1, kv_len, false},
        {VIEW_DOUT, desc->dtype, backward_queries, desc->value_head_size, true},
        {VIEW_STATS, AK_F32, backward_queries, AK_STATS_SIZE, false},
        {VIEW_WORKSPACE, AK_F32, is_backward, workspace_bytes / 4, false},
        {VIEW_DQ, desc->dtype, backward_queries, desc->head_size, false},
        {VIEW_DK, desc->dtype, backward_keys, desc->head_size, false},
        {VIEW_DV, desc->dtype, backward_keys, desc->value_head_size, false},
    };
    for (size_t i = 0; i < AK_COUNT(tensors); i++)
        if (tensors[i].rows)
            place_tensor(trial, &tensors[i]);
    trial->memory = ak_allocate(trial->size_bytes, 1);
    if (!trial->memory)
        return AK_ERROR_OUT_OF_MEMORY;

    for (const trial_tensor *tensor = tensors; tensor < tensors + AK_COUNT(tensors); tensor++)
        for (uint32_t row = 0; row < tensor->rows && tensor->is_input; row++)
            ak_trial_write_row(ak_attention_trial_row(trial, tensor->view, row), tensor->dtype,
                               tensor->view, row, tensor->width);
    for (uint32_t page = 0; page < kv_len; page++)
        memcpy(ak_attention_trial_row(trial, VIEW_PAGE_TABLE, 0) + sizeof page * page, &page,
               sizeof page);
    ak_trial_write_mask(ak_attention_trial_row(trial, VIEW_MASK, 0), desc->mask_dtype);
    return AK_OK;
}

uint8_t *ak_attention_trial_row(const ak_attention_trial *trial, uint32_t view, uint32_t row)
{
    const ak_operand *operand = &trial->call.operands[view];
    return trial->memory + operand->offset_bytes + row * operand->stride_bytes[2];
}

ak_attention_call ak_attention_trial_call(const ak_attention_trial *trial, ak_buffer *buffer)
{
    ak_attention_call call = trial->call;
    for (uint32_t view = 0; view < BACKWARD_VIEW_COUNT; view++)
        call.operands[view].buffer = trial->placed_views >> view & 1 ? buffer : NULL;
    return call;
}

void ak_attention_trial_query(const ak_attention_trial *trial, uint32_t query,
                              ak_trial_query *result)
{
    const ak_attention_desc *desc = &trial->desc;
    const uint32_t visible = query + 1 + trial->call.kv_len - trial->call.q_len;
    *result = (ak_trial_query){.maximum = -INFINITY};
    for (uint32_t key = 0; key < visible; key++) {
        const double score =
            desc->scale * ak_trial_dot(VIEW_Q, query, desc->k_dtype, VIEW_K, key, desc->head_size);
        const double capped = desc->softcap != 0 ? tanh(score / desc->softcap) : 0;
        result->weights[key] = desc->softcap != 0 ? desc->softcap * capped : score;
        result->cap_slopes[key] = 1 - capped * capped;
        result->maximum = fmax(result->maximum, result->weights[key]);
    }
    for (uint32_t key = 0; key < visible; key++) {
        result->weights[key] = exp(result->weights[key] - result->maximum);
        result->sum += result->weights[key];
    }
    for (uint32_t key = 0; key < visible; key++)
        result->weights[key] /= result->sum;
}

double ak_attention_trial_error(const ak_attention_trial *trial)
{
    const ak_attention_desc *desc = &trial->desc;
    return 2 * (desc->dtype == AK_BF16 || desc->v_dtype == AK_BF16 ? 0x1p-7 : 0x1p-10);
}
