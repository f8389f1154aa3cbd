/* The entry points of matrix products. */
#include "ops/matmul/plan.h"

#include "ops/common/tensor.h"

static ak_status read_desc(const ak_matmul_desc *given, ak_matmul_desc *desc)
{
    AK_TRY(AK_STRUCT_READ("desc", given, desc, scale));
    AK_TRY(ak_field_check_flags("desc.flags", desc->flags,
                                AK_MATMUL_A_TRANSPOSED | AK_MATMUL_B_TRANSPOSED |
                                    AK_MATMUL_SCALE_SET));
    desc->b_dtype = desc->b_dtype ? desc->b_dtype : desc->dtype;
    desc->out_dtype = desc->out_dtype ? desc->out_dtype : desc->dtype;
    AK_TRY(ak_field_check_dtype("dtype", desc->dtype, AK_FLOAT_DTYPES));
    AK_TRY(ak_field_check_dtype("b_dtype", desc->b_dtype, AK_FLOAT_DTYPES));
    AK_TRY(ak_field_check_dtype("out_dtype", desc->out_dtype, AK_FLOAT_DTYPES));
    if (desc->scale == 0 && !(desc->flags & AK_MATMUL_SCALE_SET))
        desc->scale = 1;
    return ak_field_check_finite("scale", desc->scale);
}

ak_status ak_matmul_plan(ak_device *device, const ak_matmul_desc *desc,
                         const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_matmul_design blank = {0};
    AK_TRY(read_desc(desc, &blank.desc));
    const ak_plan_request request = {
        .operation = AK_OP_MATMUL,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = 1,
        .complete = ak_matmul_design_complete,
        .self_test = ak_matmul_self_test,
    };
    return ak_plan_create(device, &request, options, plan);
}

static ak_status check_tensors(const ak_plan *plan, const ak_matmul_desc *desc,
                               const ak_matmul_args *args, ak_matmul_call *call)
{
    const char *a_axes = desc->flags & AK_MATMUL_A_TRANSPOSED ? "(..., K, M)" : "(..., M, K)";
    const char *b_axes = desc->flags & AK_MATMUL_B_TRANSPOSED ? "(..., N, K)" : "(..., K, N)";
    const ak_tensor_row rows[MATMUL_VIEW_COUNT] = {
        [MATMUL_A] = {"a", args->a, a_axes, desc->dtype, .use = AK_INPUT},
        [MATMUL_B] = {"b", args->b, b_axes, desc->b_dtype, .use = AK_INPUT},
        [MATMUL_OUT] = {"out", args->out, "(..., M, N)", desc->out_dtype, .use = AK_OUTPUT},
    };
    ak_axis axes[] = {
        {"M", "M", AK_AT_MOST(AK_MAX_LENGTH)},
        {"N", "N", AK_AT_MOST(AK_MAX_LENGTH)},
        {"K", "K", AK_AT_MOST(AK_MAX_LENGTH)},
        {0},
    };
    ak_checked_tensor at[MATMUL_VIEW_COUNT];
    AK_TRY(ak_tensors_check(plan, rows, AK_COUNT(rows), axes, at));
    const ak_tensor *a = &at[MATMUL_A].tensor;
    *call = (ak_matmul_call){
        .batch_count = a->rank > 3 ? (uint32_t)a->sizes[0] : 1,
        .head_count = a->rank > 2 ? (uint32_t)a->sizes[a->rank - 3] : 1,
        .row_count = (uint32_t)axes[0].size,
        .column_count = (uint32_t)axes[1].size,
        .depth = (uint32_t)axes[2].size,
    };
    for (uint32_t view = 0; view < MATMUL_VIEW_COUNT; view++)
        call->operands[view] = ak_tensor_outer_operand(&at[view]);
    return AK_OK;
}

ak_status ak_matmul_run(ak_stream *stream, const ak_plan *plan, const ak_matmul_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_MATMUL));
    const ak_matmul_design *design = (const ak_matmul_design *)plan->design;
    ak_matmul_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, out));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_matmul_call call;
    AK_TRY(check_tensors(plan, &design->desc, &own, &call));
    return ak_matmul_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
