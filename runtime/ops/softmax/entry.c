/* The entry points of softmax and log-softmax, forward and backward. */
#include "ops/softmax/plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "ops/common/plan.h"
#include "ops/common/tensor.h"

static ak_status read_desc(const ak_softmax_desc *given, ak_softmax_desc *desc)
{
    AK_TRY(
        ak_struct_read("desc", given, AK_SIZE_THROUGH(ak_softmax_desc, scale), desc, sizeof *desc));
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
    const bool backward = operation == AK_OP_SOFTMAX_BACKWARD;
    if (backward)
        blank.desc.mask_dtype = 0;
    const ak_plan_request request = {
        .operation = operation,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = blank.desc.max_width,
        .complete = ak_softmax_design_complete,
        .self_test = backward ? ak_softmax_backward_self_test : ak_softmax_self_test,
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

static ak_status check_alike(const ak_plan *plan, const ak_checked_tensor *first, const char *name,
                             bool is_output, const ak_tensor *given, ak_checked_tensor *checked)
{
    const ak_tensor *model = &first->tensor;
    const ak_tensor_rule rule = {
        name, "as the input has", model->dtype, (uint32_t)model->rank, is_output, false};
    AK_TRY(ak_tensor_check(plan->device, &rule, given, checked));
    for (uint32_t axis = 0; axis < model->rank; axis++)
        AK_TRY(ak_tensor_expect_size(checked, axis, "size", model->sizes[axis], first->name));
    return AK_OK;
}

static ak_status check_tensors(const ak_plan *plan, const ak_softmax_desc *desc,
                               const ak_softmax_args *args,
                               ak_checked_tensor at[SOFTMAX_VIEW_COUNT])
{
    const ak_tensor_rule x_rule = {.name = "x", .dtype = desc->dtype};
    AK_TRY(ak_tensor_check(plan->device, &x_rule, args->x, &at[SOFTMAX_X]));
    AK_TRY(check_alike(plan, &at[SOFTMAX_X], "out", true, args->out, &at[SOFTMAX_OUT]));

    if (!args->mask != !desc->mask_dtype)
        return ak_fail(AK_ERROR_INVALID, "mask is %s mask_dtype",
                       args->mask ? "given, but the plan was made without"
                                  : "NULL, but the plan was made with");
    const ak_tensor_rule mask_rule = {.name = "mask", .dtype = desc->mask_dtype, .is_mask = true};
    if (args->mask)
        AK_TRY(ak_tensor_check(plan->device, &mask_rule, args->mask, &at[SOFTMAX_MASK]));
    return ak_workspace_check(plan->device, args->workspace, args->workspace_offset_bytes,
                              plan->design->workspace_bytes, &at[SOFTMAX_WORKSPACE]);
}

static ak_status expect_same_or_apart(const ak_checked_tensor at[SOFTMAX_VIEW_COUNT],
                                      const ak_softmax_call *call, uint32_t input)
{
    if (memcmp(&call->operands[input], &call->operands[SOFTMAX_OUT], sizeof(ak_operand)) == 0)
        return AK_OK;
    return ak_tensor_expect_apart(&at[SOFTMAX_OUT], &at[input]);
}

static ak_status settle_call(const ak_softmax_desc *desc,
                             const ak_checked_tensor at[SOFTMAX_VIEW_COUNT], ak_softmax_call *call)
{
    const ak_tensor *x = &at[SOFTMAX_X].tensor;
    int64_t sizes[AK_MAX_RANK] = {1, 1, 1, 1};
    memcpy(sizes + AK_MAX_RANK - x->rank, x->sizes, x->rank * sizeof *sizes);
    if (sizes[3] > desc->max_width)
        return ak_fail(AK_ERROR_INVALID, "%s has width %" PRId64 "; the plan has max_width %u",
                       at[SOFTMAX_X].name, sizes[3], desc->max_width);
    const uint64_t rows =
        ak_saturating_multiply((uint64_t)(sizes[0] * sizes[1]), (uint64_t)sizes[2]);
    if (rows > INT32_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%s has %" PRIu64 " rows; one call takes at most %d",
                       at[SOFTMAX_X].name, rows, INT32_MAX);
    for (uint32_t axis = 0; axis < AK_MAX_RANK; axis++)
        call->sizes[axis] = (uint32_t)sizes[axis];
    for (uint32_t view = 0; view < SOFTMAX_VIEW_COUNT; view++) {
        call->operands[view] = ak_tensor_outer_operand(&at[view]);
        AK_TRY(ak_tensor_expect_apart(&at[SOFTMAX_WORKSPACE], &at[view]));
    }
    return expect_same_or_apart(at, call, SOFTMAX_X);
}

static ak_status record(ak_stream *stream, const ak_plan *plan, const ak_softmax_call *call)
{
    return ak_softmax_schedule((const ak_softmax_design *)plan->design, call,
                               AK_RECORDER(stream, plan->programs));
}

ak_status ak_softmax_run(ak_stream *stream, const ak_plan *plan, const ak_softmax_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_SOFTMAX));
    const ak_softmax_design *design = (const ak_softmax_design *)plan->design;
    ak_softmax_args own;
    AK_TRY(ak_struct_read("args", args, AK_SIZE_THROUGH(ak_softmax_args, workspace_offset_bytes),
                          &own, sizeof own));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_checked_tensor at[SOFTMAX_VIEW_COUNT] = {{0}};
    AK_TRY(check_tensors(plan, &design->desc, &own, at));
    ak_softmax_call call;
    AK_TRY(settle_call(&design->desc, at, &call));
    const int64_t sizes[] = {call.sizes[0], call.sizes[1], call.sizes[2], call.sizes[3]};
    AK_TRY(ak_tensor_expect_apart(&at[SOFTMAX_OUT], &at[SOFTMAX_MASK]));
    AK_TRY(ak_tensor_broadcast_mask(&at[SOFTMAX_MASK], sizes, sizes[3],
                                    &call.operands[SOFTMAX_MASK], &call.mask_stride));
    return record(stream, plan, &call);
}

ak_status ak_softmax_backward_run(ak_stream *stream, const ak_plan *plan,
                                  const ak_softmax_backward_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_SOFTMAX_BACKWARD));
    const ak_softmax_desc *desc = &((const ak_softmax_design *)plan->design)->desc;
    ak_softmax_backward_args own;
    AK_TRY(ak_struct_read("args", args,
                          AK_SIZE_THROUGH(ak_softmax_backward_args, workspace_offset_bytes), &own,
                          sizeof own));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_checked_tensor at[SOFTMAX_VIEW_COUNT] = {{0}};
    const ak_tensor_rule out_rule = {.name = "out", .dtype = desc->dtype};
    AK_TRY(ak_tensor_check(plan->device, &out_rule, own.out, &at[SOFTMAX_Y]));
    AK_TRY(check_alike(plan, &at[SOFTMAX_Y], "dout", false, own.dout, &at[SOFTMAX_DY]));
    AK_TRY(check_alike(plan, &at[SOFTMAX_Y], "dx", true, own.dx, &at[SOFTMAX_DX]));
    AK_TRY(ak_workspace_check(plan->device, own.workspace, own.workspace_offset_bytes,
                              plan->design->workspace_bytes, &at[SOFTMAX_WORKSPACE]));
    ak_softmax_call call = {0};
    AK_TRY(settle_call(desc, at, &call));
    AK_TRY(expect_same_or_apart(at, &call, SOFTMAX_DY));
    return record(stream, plan, &call);
}
