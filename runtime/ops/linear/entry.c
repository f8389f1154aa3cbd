/* The entry points of linear attention. */
#include "base/arithmetic.h"
#include "ops/common/tensor.h"
#include "ops/linear/plan.h"

static ak_status read_desc(const ak_linear_attention_desc *given, ak_linear_attention_desc *desc)
{
    AK_TRY(AK_STRUCT_READ("desc", given, desc, shift));
    desc->value_head_size = desc->value_head_size ? desc->value_head_size : desc->head_size;
    desc->max_batch = AK_MAX(desc->max_batch, 1);
    AK_TRY(ak_field_check_flags("desc.flags", desc->flags, AK_LINEAR_ATTENTION_GRADIENTS));
    AK_TRY(ak_field_check_dtype("dtype", desc->dtype, AK_FLOAT_DTYPES));
    AK_TRY(ak_field_check_range("head_count", desc->head_count, 1, INT32_MAX));
    AK_TRY(ak_field_check_range("head_size", desc->head_size, 1, AK_MAX_HEAD_SIZE));
    AK_TRY(ak_field_check_range("value_head_size", desc->value_head_size, 1, AK_MAX_HEAD_SIZE));
    AK_TRY(ak_field_check_range("max_batch", desc->max_batch, 1, INT32_MAX / desc->head_count));
    AK_TRY(ak_field_check_range("max_length", desc->max_length, 1, AK_MAX_LENGTH));
    return ak_field_check_finite("shift", desc->shift);
}

ak_status ak_linear_attention_plan(ak_device *device, const ak_linear_attention_desc *desc,
                                   const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_linear_design blank = {0};
    AK_TRY(read_desc(desc, &blank.desc));
    const ak_plan_request request = {
        .operation = AK_OP_LINEAR_ATTENTION,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = AK_MAX(blank.desc.head_size, blank.desc.value_head_size),
        .complete = ak_linear_design_complete,
        .self_test = ak_linear_self_test,
    };
    return ak_plan_create(device, &request, options, plan);
}

static ak_status check_tensors(const ak_plan *plan, const ak_linear_attention_desc *desc,
                               const ak_linear_attention_args *args, ak_checked_tensor *at)
{
    const char *keys = "(B, H, S, Dk)", *values = "(B, H, S, Dv)", *states = "(B, H, Dk, Dv)",
               *norms = "(B, H, Dk)";
    const char *unasked = args->dout ? NULL : "dout is NULL";
    const uint32_t on_request = AK_OUTPUT | AK_OPTIONAL;
    /* clang-format off */
    const ak_tensor_row rows[AK_LINEAR_TENSOR_COUNT] = {
        [AK_LINEAR_Q] = {"q", args->q, keys, desc->dtype, .use = AK_INPUT},
        [AK_LINEAR_K] = {"k", args->k, keys, desc->dtype, .use = AK_INPUT},
        [AK_LINEAR_V] = {"v", args->v, values, desc->dtype, .use = AK_INPUT},
        [AK_LINEAR_DOUT] = {"dout", args->dout, values, desc->dtype, AK_OPTIONAL,
                            AK_GIVEN_WITH("AK_LINEAR_ATTENTION_GRADIENTS", desc->flags & AK_LINEAR_ATTENTION_GRADIENTS)},
        [AK_LINEAR_OUT] = {"out", args->out, values, desc->dtype, .use = args->dout ? on_request : AK_OUTPUT},
        [AK_LINEAR_DQ] = {"dq", args->dq, keys, desc->dtype, AK_OUTPUT, .refusal = unasked},
        [AK_LINEAR_DK] = {"dk", args->dk, keys, desc->dtype, AK_OUTPUT, .refusal = unasked},
        [AK_LINEAR_DV] = {"dv", args->dv, values, desc->dtype, AK_OUTPUT, .refusal = unasked},
        [AK_LINEAR_STATE] = {"state", args->state, states, AK_F32, .use = AK_OPTIONAL},
        [AK_LINEAR_NORM] = {"norm", args->norm, norms, AK_F32, .use = AK_OPTIONAL},
        [AK_LINEAR_FINAL_STATE] = {"final_state", args->final_state, states, AK_F32, on_request, .replaces = 1 << AK_LINEAR_STATE},
        [AK_LINEAR_FINAL_NORM] = {"final_norm", args->final_norm, norms, AK_F32, on_request, .replaces = 1 << AK_LINEAR_NORM},
        [AK_LINEAR_DFINAL_STATE] = {"dfinal_state", args->dfinal_state, states, AK_F32, AK_OPTIONAL, .refusal = unasked},
        [AK_LINEAR_DFINAL_NORM] = {"dfinal_norm", args->dfinal_norm, norms, AK_F32, AK_OPTIONAL, .refusal = unasked},
        [AK_LINEAR_DSTATE] = {"dstate", args->dstate, states, AK_F32, on_request, unasked, .replaces = 1 << AK_LINEAR_DFINAL_STATE},
        [AK_LINEAR_DNORM] = {"dnorm", args->dnorm, norms, AK_F32, on_request, unasked, .replaces = 1 << AK_LINEAR_DFINAL_NORM},
        [AK_LINEAR_WORKSPACE] = AK_WORKSPACE_ROW(args),
    };
    /* clang-format on */
    ak_axis axes[] = {
        {"B", "batch", AK_AT_MOST(desc->max_batch)},
        {"H", "head count", AK_PLANNED(desc->head_count)},
        {"S", "length", AK_AT_MOST(desc->max_length)},
        {"Dk", "head size", AK_PLANNED(desc->head_size)},
        {"Dv", "value head size", AK_PLANNED(desc->value_head_size)},
        {0},
    };
    return ak_tensors_check(plan, rows, AK_COUNT(rows), axes, at);
}

ak_status ak_linear_attention_run(ak_stream *stream, const ak_plan *plan,
                                  const ak_linear_attention_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_LINEAR_ATTENTION));
    const ak_linear_design *design = (const ak_linear_design *)plan->design;
    ak_linear_attention_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, workspace_offset_bytes));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_checked_tensor at[AK_LINEAR_TENSOR_COUNT];
    AK_TRY(check_tensors(plan, &design->desc, &own, at));

    const int64_t *sizes = at[AK_LINEAR_Q].tensor.sizes;
    ak_linear_call call = {.batch = (uint32_t)sizes[0], .length = (uint32_t)sizes[2]};
    for (uint32_t tensor = 0; tensor < AK_LINEAR_TENSOR_COUNT; tensor++)
        call.operands[tensor] =
            ak_tensor_operand(&at[tensor], 0, 1, at[tensor].tensor.rank == 4 ? 2 : -1);
    return ak_linear_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
