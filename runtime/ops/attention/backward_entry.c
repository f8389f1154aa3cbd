/* The entry points of attention's backward pass. */
#include "base/arithmetic.h"
#include "ops/attention/backward.h"
#include "ops/attention/entry.h"

enum {
    MAX_SHORT_QUERIES = 1024
};

static ak_status check_covered(const ak_attention_desc *desc)
{
    if (desc->page_size)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "page_size is %u; the backward pass takes no paged cache", desc->page_size);
    if (desc->k_dtype != desc->dtype || desc->v_dtype != desc->dtype)
        return ak_fail(
            AK_ERROR_UNSUPPORTED, "Q, K and V are %s, %s and %s; the backward pass needs one type",
            ak_dtype_name(desc->dtype), ak_dtype_name(desc->k_dtype), ak_dtype_name(desc->v_dtype));
    if (desc->flags & AK_ATTENTION_MASK_GRADIENT &&
        (!desc->mask_dtype || desc->mask_dtype == AK_BOOL))
        return ak_fail(AK_ERROR_INVALID, "a mask's gradient needs a mask of floats, but %s",
                       desc->mask_dtype ? "it is boolean" : "there is none");
    /* Groups, and the steps of one group, are counted in 32 bits. */
    if (ak_saturating_multiply(desc->max_query_count, desc->head_count) > INT32_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "max_query_count times head_count is over %d; cut the batch", INT32_MAX);
    return AK_OK;
}

static ak_status complete(ak_design *design)
{
    return ak_backward_design_complete((ak_backward_design *)design);
}

ak_status ak_attention_backward_plan(ak_device *device, const ak_attention_desc *desc,
                                     const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_backward_design blank = {0};
    AK_TRY(ak_attention_read_desc(desc, &blank.desc));
    if (blank.desc.max_query_count == 0)
        blank.desc.max_query_count = blank.desc.max_q_len;
    AK_TRY(check_covered(&blank.desc));
    const ak_plan_request request = {
        .operation = AK_OP_ATTENTION_BACKWARD,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = AK_MAX(blank.desc.head_size, blank.desc.value_head_size),
        .phase =
            ak_attention_visible_keys(&blank.desc, 0, blank.desc.max_q_len) <= MAX_SHORT_QUERIES
                ? AK_TUNING_SHORT
                : AK_TUNING_PREFILL,
        .complete = complete,
        .self_test = ak_backward_self_test,
    };
    return ak_plan_create(device, &request, options, plan);
}

ak_status ak_attention_backward_run(ak_stream *stream, const ak_plan *plan,
                                    const ak_attention_backward_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_ATTENTION_BACKWARD));
    const ak_backward_design *design = (const ak_backward_design *)plan->design;
    ak_attention_backward_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, workspace_offset_bytes));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_attention_call call;
    AK_TRY(ak_attention_read_args(plan, &design->desc, own.forward, &own, &call));
    return ak_backward_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
