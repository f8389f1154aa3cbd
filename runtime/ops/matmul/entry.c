/* The entry points of matrix products. */
#include "ops/matmul/plan.h"

#include "ops/common/plan.h"
#include "ops/common/tensor.h"

static ak_status read_desc(const ak_matmul_desc *given, ak_matmul_desc *desc)
{
    AK_TRY(
        ak_struct_read("desc", given, AK_SIZE_THROUGH(ak_matmul_desc, scale), desc, sizeof *desc));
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
    };
    return ak_plan_create(device, &request, options, plan);
}

static ak_status check_tensors(const ak_device *device, const ak_matmul_desc *desc,
                               const ak_matmul_args *args, ak_checked_tensor at[MATMUL_VIEW_COUNT])
{
    const ak_tensor_rule a_rule = {.name = "a", .dtype = desc->dtype};
    AK_TRY(ak_tensor_check(device, &a_rule, args->a, &at[MATMUL_A]));
    const ak_tensor *a = &at[MATMUL_A].tensor;
    AK_TRY(ak_field_check_range("a.rank", (int64_t)a->rank, 2, AK_MAX_RANK));
    const ak_tensor_rule b_rule = {"b", "as a has", desc->b_dtype, (uint32_t)a->rank, false, false};
    const ak_tensor_rule out_rule = {"out", "as a has", desc->out_dtype, (uint32_t)a->rank,
                                     true,  false};
    AK_TRY(ak_tensor_check(device, &b_rule, args->b, &at[MATMUL_B]));
    AK_TRY(ak_tensor_check(device, &out_rule, args->out, &at[MATMUL_OUT]));
    for (uint32_t axis = 0; axis + 2 < a->rank; axis++) {
        AK_TRY(ak_tensor_expect_size(&at[MATMUL_B], axis, "size", a->sizes[axis], "a"));
        AK_TRY(ak_tensor_expect_size(&at[MATMUL_OUT], axis, "size", a->sizes[axis], "a"));
    }
    AK_TRY(ak_tensor_expect_apart(&at[MATMUL_OUT], &at[MATMUL_A]));
    return ak_tensor_expect_apart(&at[MATMUL_OUT], &at[MATMUL_B]);
}

static ak_status settle_call(const ak_matmul_desc *desc,
                             const ak_checked_tensor at[MATMUL_VIEW_COUNT], ak_matmul_call *call)
{
    const ak_tensor *a = &at[MATMUL_A].tensor;
    const uint32_t rows_axis = (uint32_t)a->rank - 2;
    const uint32_t a_turn = (desc->flags & AK_MATMUL_A_TRANSPOSED) != 0;
    const uint32_t b_turn = (desc->flags & AK_MATMUL_B_TRANSPOSED) != 0;
    const int64_t rows = a->sizes[rows_axis + a_turn];
    const int64_t depth = a->sizes[rows_axis + 1 - a_turn];
    const int64_t columns = at[MATMUL_B].tensor.sizes[rows_axis + 1 - b_turn];
    AK_TRY(ak_tensor_expect_size(&at[MATMUL_B], rows_axis + b_turn, "K", depth, "a"));
    AK_TRY(ak_tensor_expect_size(&at[MATMUL_OUT], rows_axis, "M", rows, "a"));
    AK_TRY(ak_tensor_expect_size(&at[MATMUL_OUT], rows_axis + 1, "N", columns, "b"));
    AK_TRY(ak_field_check_range("M", rows, 0, AK_MAX_LENGTH));
    AK_TRY(ak_field_check_range("N", columns, 0, AK_MAX_LENGTH));
    AK_TRY(ak_field_check_range("K", depth, 0, AK_MAX_LENGTH));
    *call = (ak_matmul_call){
        .batch_count = rows_axis > 1 ? (uint32_t)a->sizes[0] : 1,
        .head_count = rows_axis > 0 ? (uint32_t)a->sizes[rows_axis - 1] : 1,
        .row_count = (uint32_t)rows,
        .column_count = (uint32_t)columns,
        .depth = (uint32_t)depth,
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
    const size_t first_size = offsetof(ak_matmul_args, out) + sizeof(void *);
    AK_TRY(ak_struct_read("args", args, first_size, &own, sizeof own));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_checked_tensor at[MATMUL_VIEW_COUNT] = {{0}};
    AK_TRY(check_tensors(plan->device, &design->desc, &own, at));
    ak_matmul_call call;
    AK_TRY(settle_call(&design->desc, at, &call));
    return ak_matmul_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
