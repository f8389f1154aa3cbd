/* Attention's gradients through the library. */
#include "operation/shapes.h"
#include "ops/attention/attention.h"
#include "reference/reference.h"
#include "support/failure.h"

static bool complete_backward(problem *subject)
{
    array *tensors = subject->tensors;
    if (!attention_complete(subject) ||
        !problem_check_dout(&tensors[ATTENTION_DOUT], &tensors[ATTENTION_OUT])) {
        return false;
    }
    problem_define_like(subject, ATTENTION_DQ, &tensors[ATTENTION_Q]);
    problem_define_like(subject, ATTENTION_DK, &tensors[ATTENTION_K]);
    problem_define_like(subject, ATTENTION_DV, &tensors[ATTENTION_V]);
    const array *q = &tensors[ATTENTION_Q];
    const int64_t dense[] = {q->sizes[0], q->sizes[1], q->sizes[2], AK_STATS_SIZE};
    const int64_t packed[] = {q->sizes[1], q->sizes[0], AK_STATS_SIZE};
    return array_define(&tensors[ATTENTION_STATS], AK_F32, q->rank, q->rank == 3 ? packed : dense,
                        0) &&
           (!problem_has(subject, ATTENTION_SINKS) ||
            array_define(&tensors[ATTENTION_DSINKS], AK_F32, 1, &q->sizes[1], 0));
}

static bool check_backward_contents(const problem *subject)
{
    const array *tensors = subject->tensors;
    if (problem_has(subject, ATTENTION_PAGE_TABLE)) {
        return FAIL("dout cannot go with page_table: a paged cache's gradients are unsupported");
    }
    if (tensors[ATTENTION_K].dtype != tensors[ATTENTION_Q].dtype ||
        tensors[ATTENTION_V].dtype != tensors[ATTENTION_Q].dtype) {
        return FAIL("with dout, k and v of another type than q are unsupported");
    }
    return attention_check_contents(subject);
}

static ak_status plan_backward(const problem *subject, ak_device *device,
                               const ak_plan_options *options, ak_plan **plan)
{
    const array *q = &subject->tensors[ATTENTION_Q];
    ak_attention_desc desc = attention_desc_of(subject);
    desc.max_query_count = (uint64_t)(q->sizes[0] * (q->rank == 3 ? 1 : q->sizes[2]));
    return ak_attention_backward_plan(device, &desc, options, plan);
}

static ak_status record_backward(const problem *subject, const device_call *call,
                                 const ak_plan *plan, ak_stream *stream)
{
    ak_attention_args forward = attention_args_of(subject, call);
    ak_attention_backward_args args = {
        .struct_size = sizeof args,
        .forward = &forward,
        .dout = call->tensors[ATTENTION_DOUT],
        .dq = call->tensors[ATTENTION_DQ],
        .dk = call->tensors[ATTENTION_DK],
        .dv = call->tensors[ATTENTION_DV],
        .dsinks = call->tensors[ATTENTION_DSINKS],
        .dmask = call->tensors[ATTENTION_DMASK],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
    };
    return ak_attention_backward_run(stream, plan, &args);
}

const operation attention_backward_operation = {
    .name = "attention",
    .id = AK_OP_ATTENTION_BACKWARD,
    .slots = attention_slots,
    .slot_count = ATTENTION_BACKWARD_SLOT_COUNT,
    .options = attention_options,
    .causes = attention_causes,
    .name_axis = attention_name_axis,
    .forward = &attention_operation,
    .complete = complete_backward,
    .check_contents = check_backward_contents,
    .plan = plan_backward,
    .record = record_backward,
    .reference = reference_attention_backward,
};
