/* The entry points of the delta rule. */
#include <inttypes.h>
#include <math.h>

#include "base/arithmetic.h"
#include "ops/common/tensor.h"
#include "ops/delta/plan.h"

enum {
    KNOWN_FLAGS = 2 * AK_DELTA_RULE_SCALE_SET - 1,
    MOST_HEADS = INT32_MAX / AK_DELTA_RULE_MAX_HEAD_SIZE /* in a call, which counts its groups */
};

static ak_status read_desc(const ak_delta_rule_desc *given, ak_delta_rule_desc *desc)
{
    AK_TRY(AK_STRUCT_READ("desc", given, desc, scale));
    desc->key_head_count = desc->key_head_count ? desc->key_head_count : desc->head_count;
    desc->value_head_size = desc->value_head_size ? desc->value_head_size : desc->head_size;
    desc->max_batch = AK_MAX(desc->max_batch, 1);
    AK_TRY(ak_field_check_flags("desc.flags", desc->flags, KNOWN_FLAGS));
    AK_TRY(ak_field_check_dtype("dtype", desc->dtype, AK_FLOAT_DTYPES));
    AK_TRY(ak_field_check_range("head_count", desc->head_count, 1, MOST_HEADS));
    if (desc->head_count % desc->key_head_count)
        return ak_fail(AK_ERROR_INVALID, "key_head_count is %u; it must divide head_count, %u",
                       desc->key_head_count, desc->head_count);
    AK_TRY(ak_field_check_range("head_size", desc->head_size, 1, AK_DELTA_RULE_MAX_HEAD_SIZE));
    AK_TRY(ak_field_check_range("value_head_size", desc->value_head_size, 1,
                                AK_DELTA_RULE_MAX_HEAD_SIZE));
    AK_TRY(ak_field_check_range("max_batch", desc->max_batch, 1, MOST_HEADS / desc->head_count));
    AK_TRY(ak_field_check_range("max_length", desc->max_length, 1, AK_MAX_LENGTH));
    if (desc->scale == 0 && !(desc->flags & AK_DELTA_RULE_SCALE_SET))
        desc->scale = (float)(1 / sqrt(desc->head_size));
    return ak_field_check_finite("scale", desc->scale);
}

ak_status ak_delta_rule_plan(ak_device *device, const ak_delta_rule_desc *desc,
                             const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_delta_design blank = {0};
    AK_TRY(read_desc(desc, &blank.desc));
    const ak_plan_request request = {
        .operation = AK_OP_DELTA_RULE,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = blank.desc.head_size,
        .complete = ak_delta_design_complete,
        .self_test = ak_delta_self_test,
    };
    return ak_plan_create(device, &request, options, plan);
}

static ak_status check_tensors(const ak_plan *plan, const ak_delta_rule_desc *desc,
                               const ak_delta_rule_args *args, ak_checked_tensor *at)
{
    const bool packed = desc->flags & AK_DELTA_RULE_PACKED;
    const bool transposed = desc->flags & AK_DELTA_RULE_TRANSPOSED_STATE;
    const char *keys = packed ? "(T, Hk, Dk)" : "(B, Hk, T, Dk)";
    const char *values = packed ? "(T, H, Dv)" : "(B, H, T, Dv)";
    const char *gates = packed ? "(T, H, G)" : "(B, H, T, G)";
    const char *betas = packed ? "(T, H, 1)" : "(B, H, T, 1)";
    const char *states = transposed ? "(B, H, Dv, Dk)" : "(B, H, Dk, Dv)";
    const char *histories = transposed ? "(N * B, H, Dv, Dk)" : "(N * B, H, Dk, Dv)";
    /* clang-format off */
    const ak_tensor_row rows[AK_DELTA_TENSOR_COUNT] = {
        [DELTA_Q] = {"q", args->q, keys, desc->dtype, .use = AK_INPUT},
        [DELTA_K] = {"k", args->k, keys, desc->dtype, .use = AK_INPUT},
        [DELTA_V] = {"v", args->v, values, desc->dtype, .use = AK_INPUT},
        [DELTA_G] = {"g", args->g, gates, AK_F32, .use = AK_INPUT},
        [DELTA_BETA] = {"beta", args->beta, betas, AK_F32, AK_INPUT, AK_GIVEN_WITH("AK_DELTA_RULE_BETA", desc->flags & AK_DELTA_RULE_BETA)},
        [DELTA_OUT] = {"out", args->out, values, desc->dtype, .use = AK_OUTPUT},
        [DELTA_STATE] = {"state", args->state, states, AK_F32, .use = AK_OPTIONAL},
        [DELTA_FINAL_STATE] = {"final_state", args->final_state, states, AK_F32, AK_OUTPUT | AK_OPTIONAL, .replaces = 1 << DELTA_STATE},
        [DELTA_HISTORY] = {"history", args->history, histories, AK_F32, .use = AK_OUTPUT | AK_OPTIONAL},
        [DELTA_STARTS] = {"cu_seqlens", args->cu_seqlens, "(B + 1)", AK_I32, AK_INPUT, AK_GIVEN_WITH("AK_DELTA_RULE_PACKED", packed)},
        [AK_DELTA_WORKSPACE] = AK_WORKSPACE_ROW(args),
    };
    /* clang-format on */
    const bool by_channel = desc->flags & AK_DELTA_RULE_CHANNEL_GATES;
    ak_axis axes[] = {
        {"B", "batch", AK_AT_MOST(desc->max_batch)},
        {"H", "head count", AK_PLANNED(desc->head_count)},
        {"Hk", "head count", AK_PLANNED(desc->key_head_count)},
        {"T", "length", AK_AT_MOST(desc->max_length)},
        {"Dk", "head size", AK_PLANNED(desc->head_size)},
        {"Dv", "value head size", AK_PLANNED(desc->value_head_size)},
        {"G", "gate count", AK_PLANNED(by_channel ? desc->head_size : 1)},
        {"1", "size", AK_PLANNED(1)},
        {"N * B", "state count", AK_ANY_SIZE},
        {"B + 1", "size", AK_AT_MOST(desc->max_batch + 1)},
        {0},
    };
    return ak_tensors_check(plan, rows, AK_COUNT(rows), axes, at);
}

static ak_status count_sequences(const ak_checked_tensor *at, ak_delta_call *call)
{
    const bool packed = at[DELTA_STARTS].tensor.buffer;
    const int64_t *sizes = at[DELTA_Q].tensor.sizes;
    const int64_t batch = packed ? at[DELTA_STARTS].tensor.sizes[0] - 1 : sizes[0];
    const int64_t length = sizes[packed ? 0 : 2];
    if (packed && batch < (length > 0))
        return ak_fail(AK_ERROR_INVALID,
                       "cu_seqlens has %" PRId64
                       " entries; it needs each sequence's start, and then "
                       "the end of the last",
                       batch + 1);
    AK_TRY(ak_tensor_expect_size(&at[DELTA_STATE], 0, "batch", batch, "cu_seqlens"));
    AK_TRY(ak_tensor_expect_size(&at[DELTA_FINAL_STATE], 0, "batch", batch, "cu_seqlens"));
    const int64_t states = at[DELTA_HISTORY].tensor.sizes[0];
    if (batch && states % batch)
        return ak_fail(AK_ERROR_INVALID,
                       "history has %" PRId64 " states (axis 0); they must be a multiple of the "
                       "batch, %" PRId64,
                       states, batch);
    call->batch = (uint32_t)batch;
    call->length = (uint32_t)length;
    call->history_count = (uint32_t)(batch ? states / batch : 0);
    return AK_OK;
}

ak_status ak_delta_rule_run(ak_stream *stream, const ak_plan *plan, const ak_delta_rule_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_DELTA_RULE));
    const ak_delta_design *design = (const ak_delta_design *)plan->design;
    ak_delta_rule_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, workspace_offset_bytes));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_checked_tensor at[AK_DELTA_TENSOR_COUNT];
    AK_TRY(check_tensors(plan, &design->desc, &own, at));
    ak_delta_call call = {0};
    AK_TRY(count_sequences(at, &call));
    for (uint32_t tensor = 0; tensor < AK_DELTA_TENSOR_COUNT; tensor++)
        call.operands[tensor] = at[tensor].tensor.rank == 3
                                    ? ak_tensor_operand(&at[tensor], -1, 1, 0)
                                    : ak_tensor_outer_operand(&at[tensor]);
    return ak_delta_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
