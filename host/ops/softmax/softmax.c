#include "ops/softmax/softmax.h"

#include "support/failure.h"
#include "verify/cause.h"

static const slot_spec slots[SOFTMAX_BACKWARD_SLOT_COUNT] = {
    [SOFTMAX_X] = {"x", SLOT_REQUIRED | SLOT_MAY_BE_SCALAR, FLOATING_TYPES, "input logits scores "},
    [SOFTMAX_MASK] = {"mask", SLOT_OFTEN_IGNORED, MASK_TYPES, MASK_ALIASES},
    [SOFTMAX_OUT] = {"out", SLOT_OUTPUT, 0, OUT_ALIASES},
    [SOFTMAX_DOUT] = {"dout", SLOT_REQUIRED, FLOATING_TYPES, NULL},
    [SOFTMAX_DX] = {"dx", SLOT_OUTPUT, 0, NULL},
};

static const option_spec options_taken[] = {SCALE_OPTION, WORKING_TYPE_OPTION, {0}};

static bool complete_softmax(problem *subject)
{
    const array *x = &subject->tensors[SOFTMAX_X];
    if (x->rank < 1 || array_width(x) > AK_MAX_LENGTH) {
        return FAIL("x has the shape %s, but needs a last axis, of at most %d elements",
                    format_tuple(x->rank, x->sizes).string, AK_MAX_LENGTH);
    }
    problem_define_like(subject, SOFTMAX_OUT, x);
    return problem_check_mask(&subject->tensors[SOFTMAX_MASK], x->rank, x->sizes);
}

static bool complete_backward(problem *subject)
{
    array *tensors = subject->tensors;
    problem_define_like(subject, SOFTMAX_DX, &tensors[SOFTMAX_X]);
    return complete_softmax(subject) &&
           problem_check_dout(&tensors[SOFTMAX_DOUT], &tensors[SOFTMAX_OUT]);
}

bool softmax_is_logarithmic(const problem *subject)
{
    return subject->operation == &log_softmax_operation ||
           subject->operation == &log_softmax_backward_operation;
}

static ak_softmax_desc describe(const problem *subject)
{
    const array *x = &subject->tensors[SOFTMAX_X];
    ak_softmax_desc desc = {
        .struct_size = sizeof desc,
        .flags = (softmax_is_logarithmic(subject) ? AK_SOFTMAX_LOG : 0U) |
                 (subject->options.scale.set ? AK_SOFTMAX_SCALE_SET : 0U),
        .dtype = x->dtype,
        .mask_dtype = subject->tensors[SOFTMAX_MASK].dtype,
        .max_width = problem_planned_length(subject, array_width(x)),
        .scale = subject->options.scale.real,
    };
    return desc;
}

static ak_status plan_softmax(const problem *subject, ak_device *device,
                              const ak_plan_options *options, ak_plan **plan)
{
    ak_softmax_desc desc = describe(subject);
    return ak_softmax_plan(device, &desc, options, plan);
}

static ak_status record_softmax(const problem *subject, const device_call *call,
                                const ak_plan *plan, ak_stream *stream)
{
    (void)subject;
    ak_softmax_args args = {
        .struct_size = sizeof args,
        .x = call->tensors[SOFTMAX_X],
        .out = call->tensors[SOFTMAX_OUT],
        .mask = call->tensors[SOFTMAX_MASK],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
    };
    return ak_softmax_run(stream, plan, &args);
}

static ak_status plan_backward(const problem *subject, ak_device *device,
                               const ak_plan_options *options, ak_plan **plan)
{
    ak_softmax_desc desc = describe(subject);
    return ak_softmax_backward_plan(device, &desc, options, plan);
}

static ak_status record_backward(const problem *subject, const device_call *call,
                                 const ak_plan *plan, ak_stream *stream)
{
    (void)subject;
    ak_softmax_backward_args args = {
        .struct_size = sizeof args,
        .out = call->tensors[SOFTMAX_OUT],
        .dout = call->tensors[SOFTMAX_DOUT],
        .dx = call->tensors[SOFTMAX_DX],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
    };
    return ak_softmax_backward_run(stream, plan, &args);
}

static bool change_scale(suspicion *idea, int variant)
{
    return suspect_scale(idea, variant, 1);
}

static bool swap_logarithm(suspicion *idea, int variant)
{
    (void)variant;
    problem *subject = &idea->changed.subject;
    const operation *other =
        softmax_is_logarithmic(subject) ? &softmax_operation : &log_softmax_operation;
    subject->operation = subject->operation->forward ? other->backward : other;
    return FAULT(idea, "the result is that of %s", other->name);
}

static const cause causes[] = {
    {"scale", CAUSE_COMMON, 2, change_scale},
    {"scale", CAUSE_RARE, SCALE_MISTAKES, change_scale},
    MASK_CAUSES,
    {"operation", CAUSE_RARE, 1, swap_logarithm},
    GENERAL_CAUSES,
    {0},
};

#define FORWARD(its_name, its_backward)                                                            \
    {                                                                                              \
        .name = (its_name), .id = AK_OP_SOFTMAX, .slots = slots, .slot_count = SOFTMAX_SLOT_COUNT, \
        .backward = &(its_backward), .complete = complete_softmax, .plan = plan_softmax,           \
        .record = record_softmax, .options = options_taken, .causes = causes,                      \
        .reference = reference_softmax                                                             \
    }
#define BACKWARD(its_name, its_forward)                                                     \
    {                                                                                       \
        .name = (its_name), .id = AK_OP_SOFTMAX_BACKWARD, .slots = slots,                   \
        .slot_count = SOFTMAX_BACKWARD_SLOT_COUNT, .forward = &(its_forward),               \
        .complete = complete_backward, .plan = plan_backward, .record = record_backward,    \
        .options = options_taken, .causes = causes, .reference = reference_softmax_backward \
    }

const operation softmax_operation = FORWARD("softmax", softmax_backward_operation);
const operation log_softmax_operation = FORWARD("log-softmax", log_softmax_backward_operation);
const operation softmax_backward_operation = BACKWARD("softmax", softmax_operation);
const operation log_softmax_backward_operation = BACKWARD("log-softmax", log_softmax_operation);
