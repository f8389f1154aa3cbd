/* The entry points of softmax and log-softmax, forward and backward. */
#include "ops/softmax/plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "ops/common/tensor.h"

static ak_status read_desc(const ak_softmax_desc *given, ak_softmax_desc *desc)
{
    AK_TRY(AK_STRUCT_READ("desc", given, desc, scale));
    AK_TRY(ak_field_check_flags("desc.flags", desc->flags, AK_SOFTMAX_LOG | AK_SOFTMAX_SCALE_SET));
    AK_TRY(ak_field_check_dtype("dtype", desc->dtype, AK_FLOAT_DTYPES));
    if (desc->mask_dtype)
        AK_TRY(ak_field_check_dtype("mask_dtype", desc->mask_dtype, AK_MASK_DTYPES));
    AK_TRY(ak_field_check_range("max_width", desc->max_width, 1, AK_MAX_LENGTH));
    if (desc->scale == 0 && !(desc->flags & AK_SOFTMAX_SCALE_SET))
        desc->scale = 1;
    return ak_field_check_finite("scale", desc->scale);
}

static ak_status create_plan(ak_operation operation, ak_device *device, const ak_softmax_desc *desc,
                             const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_softmax_design blank = {0};
    AK_TRY(read_desc(desc, &blank.desc));
    if (operation == AK_OP_SOFTMAX_BACKWARD)
        blank.desc.mask_dtype = 0;
    const ak_plan_request request = {
        .operation = operation,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = blank.desc.max_width,
        .complete = ak_softmax_design_complete,
        .self_test = ak_softmax_self_test,
    };
    return ak_plan_create(device, &request, options, plan);
}

ak_status ak_softmax_plan(ak_device *device, const ak_softmax_desc *desc,
                          const ak_plan_options *options, ak_plan **plan)
{
    return create_plan(AK_OP_SOFTMAX, device, desc, options, plan);
}

ak_status ak_softmax_backward_plan(ak_device *device, const ak_softmax_desc *desc,
                                   const ak_plan_options *options, ak_plan **plan)
{
    return create_plan(AK_OP_SOFTMAX_BACKWARD, device, desc, options, plan);
}

static ak_status check_and_record(ak_stream *stream, const ak_plan *plan,
                                  const ak_tensor_row rows[SOFTMAX_VIEW_COUNT])
{
    const ak_softmax_design *design = (const ak_softmax_design *)plan->design;
    ak_axis axes[] = {{"W", "width", AK_AT_MOST(design->desc.max_width)}, {0}};
    ak_checked_tensor at[SOFTMAX_VIEW_COUNT];
    AK_TRY(ak_tensors_check(plan, rows, SOFTMAX_VIEW_COUNT, axes, at));
    const ak_tensor *x = &at[SOFTMAX_X].tensor;
    int64_t sizes[AK_MAX_RANK] = {1, 1, 1, 1};
    memcpy(sizes + AK_MAX_RANK - x->rank, x->sizes, x->rank * sizeof *sizes);
    const uint64_t row_count =
        ak_saturating_multiply((uint64_t)(sizes[0] * sizes[1]), (uint64_t)sizes[2]);
    if (row_count > INT32_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%s has %" PRIu64 " rows; one call takes at most %d",
                       at[SOFTMAX_X].name, row_count, INT32_MAX);
    ak_softmax_call call = {0};
    for (uint32_t axis = 0; axis < AK_MAX_RANK; axis++)
        call.sizes[axis] = (uint32_t)sizes[axis];
    for (uint32_t view = 0; view < SOFTMAX_VIEW_COUNT; view++)
        call.operands[view] = ak_tensor_outer_operand(&at[view]);
    if (design->desc.mask_dtype)
        AK_TRY(ak_tensor_broadcast_mask(&at[SOFTMAX_MASK], sizes, sizes[3],
                                        &call.operands[SOFTMAX_MASK], &call.mask_stride));
    return ak_softmax_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}

ak_status ak_softmax_run(ak_stream *stream, const ak_plan *plan, const ak_softmax_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_SOFTMAX));
    const ak_softmax_desc *desc = &((const ak_softmax_design *)plan->design)->desc;
    ak_softmax_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, workspace_offset_bytes));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    const ak_tensor_row rows[] = {
        [SOFTMAX_X] = {"x", own.x, "(..., W)", desc->dtype, .use = AK_INPUT},
        [SOFTMAX_OUT] = {"out", own.out, "(..., W)", desc->dtype, AK_OUTPUT,
                         .replaces = 1 << SOFTMAX_X},
        [SOFTMAX_MASK] = {"mask", own.mask, NULL, desc->mask_dtype,
                          AK_GIVEN_WITH("mask_dtype", desc->mask_dtype)},
        [SOFTMAX_WORKSPACE] = AK_WORKSPACE_ROW(&own),
    };
    return check_and_record(stream, plan, rows);
}

ak_status ak_softmax_backward_run(ak_stream *stream, const ak_plan *plan,
                                  const ak_softmax_backward_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_SOFTMAX_BACKWARD));
    const ak_softmax_desc *desc = &((const ak_softmax_design *)plan->design)->desc;
    ak_softmax_backward_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, workspace_offset_bytes));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    const ak_tensor_row rows[] = {
        [SOFTMAX_Y] = {"out", own.out, "(..., W)", desc->dtype, .use = AK_INPUT},
        [SOFTMAX_DY] = {"dout", own.dout, "(..., W)", desc->dtype, .use = AK_INPUT},
        [SOFTMAX_DX] = {"dx", own.dx, "(..., W)", desc->dtype, AK_OUTPUT,
                        .replaces = 1 << SOFTMAX_Y | 1 << SOFTMAX_DY},
        [SOFTMAX_WORKSPACE] = AK_WORKSPACE_ROW(&own),
    };
    return check_and_record(stream, plan, rows);
}
