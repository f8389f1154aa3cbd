#include "ops/matmul/matmul.h"

#include <attnkit/matmul.h>

static const slot_spec slots[MATMUL_SLOT_COUNT] = {
    [MATMUL_SLOT_A] = {"a", SLOT_REQUIRED, FLOATING_TYPES, NULL},
    [MATMUL_SLOT_B] = {"b", SLOT_REQUIRED, FLOATING_TYPES, NULL},
    [MATMUL_SLOT_OUT] = {"out", SLOT_OUTPUT, 0, NULL},
};

static ak_status plan_matmul(const problem *subject, ak_device *device,
                             const ak_plan_options *options, ak_plan **plan)
{
    const problem_options *given = &subject->options;
    ak_matmul_desc desc = {
        .struct_size = sizeof desc,
        .flags = (given->own[MATMUL_A_TRANSPOSED].set ? AK_MATMUL_A_TRANSPOSED : 0U) |
                 (given->own[MATMUL_B_TRANSPOSED].set ? AK_MATMUL_B_TRANSPOSED : 0U) |
                 (given->scale.set ? AK_MATMUL_SCALE_SET : 0U),
        .dtype = subject->tensors[MATMUL_SLOT_A].dtype,
        .b_dtype = subject->tensors[MATMUL_SLOT_B].dtype,
        .out_dtype = subject->tensors[MATMUL_SLOT_OUT].dtype,
        .scale = given->scale.real,
    };
    return ak_matmul_plan(device, &desc, options, plan);
}

static ak_status record_matmul(const problem *subject, const device_call *call, const ak_plan *plan,
                               ak_stream *stream)
{
    (void)subject;
    ak_matmul_args args = {.struct_size = sizeof args,
                           .a = call->tensors[MATMUL_SLOT_A],
                           .b = call->tensors[MATMUL_SLOT_B],
                           .out = call->tensors[MATMUL_SLOT_OUT]};
    return ak_matmul_run(stream, plan, &args);
}

const operation matmul_operation = {
    .name = "matmul",
    .id = AK_OP_MATMUL,
    .slots = slots,
    .slot_count = MATMUL_SLOT_COUNT,
    .options = (const option_spec[]){SCALE_OPTION, {0}},
    .only_in_cases = true,
    .plan = plan_matmul,
    .record = record_matmul,
    .reference = reference_matmul,
};
