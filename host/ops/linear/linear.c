#include "ops/linear/linear.h"

#include "support/failure.h"
#include "verify/cause.h"

static const slot_spec slots[LINEAR_SLOT_COUNT] = {
    [LINEAR_Q] = {"q", SLOT_REQUIRED, FLOATING_TYPES, Q_ALIASES},
    [LINEAR_K] = {"k", SLOT_REQUIRED, FLOATING_TYPES, K_ALIASES},
    [LINEAR_V] = {"v", SLOT_REQUIRED, FLOATING_TYPES, V_ALIASES},
    [LINEAR_DOUT] = {"dout", 0, FLOATING_TYPES, NULL},
    [LINEAR_STATE] = {"state", SLOT_WIDENED | SLOT_OFTEN_IGNORED, FLOATING_TYPES, "initial_state "},
    [LINEAR_NORM] = {"norm", SLOT_WIDENED, FLOATING_TYPES, "initial_norm "},
    [LINEAR_DFINAL_STATE] = {"dstate", SLOT_WIDENED, FLOATING_TYPES, NULL},
    [LINEAR_DFINAL_NORM] = {"dnorm", SLOT_WIDENED, FLOATING_TYPES, NULL},
    [LINEAR_OUT] = {"out", SLOT_OUTPUT, 0, OUT_ALIASES},
    [LINEAR_DQ] = {"dq", SLOT_OUTPUT, 0, NULL},
    [LINEAR_DK] = {"dk", SLOT_OUTPUT, 0, NULL},
    [LINEAR_DV] = {"dv", SLOT_OUTPUT, 0, NULL},
    [LINEAR_FINAL_STATE] = {"state", SLOT_OUTPUT, 0, "final_state "},
    [LINEAR_FINAL_NORM] = {"norm", SLOT_OUTPUT, 0, "final_norm "},
    [LINEAR_DSTATE] = {"dstate", SLOT_OUTPUT, 0, NULL},
    [LINEAR_DNORM] = {"dnorm", SLOT_OUTPUT, 0, NULL},
};

static const option_spec options_taken[] = {
    {"--shift", "W", OPTION_REAL, OWN_OPTION(LINEAR_SHIFT), 0,
     "linear-attention: added to q and k before the feature map (default 0)"},
    WORKING_TYPE_OPTION,
    {0},
};

static bool check_size(const problem *subject, int slot, int axis, const char *what, int least,
                       int most)
{
    const array *tensor = &subject->tensors[slot];
    return (tensor->sizes[axis] >= least && tensor->sizes[axis] <= most) ||
           FAIL("%s has the shape %s, but its %s must be from %d to %d", slots[slot].name,
                format_tuple(tensor->rank, tensor->sizes).string, what, least, most);
}

static bool check_sequences(const problem *subject)
{
    array values = subject->tensors[LINEAR_Q];
    values.sizes[3] = subject->tensors[LINEAR_V].sizes[3];
    return problem_expect_rank(subject, LINEAR_Q, 4, "(B, H, S, D)") &&
           problem_expect_rank(subject, LINEAR_V, 4, "(B, H, S, D)") &&
           problem_expect_like(subject, LINEAR_K, &subject->tensors[LINEAR_Q]) &&
           problem_expect_like(subject, LINEAR_V, &values) &&
           problem_expect_like(subject, LINEAR_DOUT, &values) &&
           check_size(subject, LINEAR_Q, 1, "head count", 1, INT32_MAX) &&
           check_size(subject, LINEAR_Q, 2, "length", 0, AK_MAX_LENGTH) &&
           check_size(subject, LINEAR_Q, 3, "head size", 1, AK_MAX_HEAD_SIZE) &&
           check_size(subject, LINEAR_V, 3, "head size", 1, AK_MAX_HEAD_SIZE);
}

/* The state, then the norm. */
static bool complete_states(problem *subject)
{
    const int64_t *q = subject->tensors[LINEAR_Q].sizes;
    const int64_t sizes[] = {q[0], q[1], q[3], subject->tensors[LINEAR_V].sizes[3]};
    bool carries_gradient =
        problem_has(subject, LINEAR_DFINAL_STATE) || problem_has(subject, LINEAR_DFINAL_NORM);
    if (carries_gradient && !problem_has(subject, LINEAR_DOUT)) {
        return FAIL("dstate and dnorm need dout");
    }
    for (int which = 0; which < 2; which++) {
        array model;
        if (!array_define(&model, AK_F32, 4 - which, sizes, 0) ||
            !problem_expect_like(subject, LINEAR_STATE + which, &model) ||
            !problem_expect_like(subject, LINEAR_DFINAL_STATE + which, &model)) {
            return false;
        }
        problem_define_like(subject, LINEAR_FINAL_STATE + which, &model);
        if (carries_gradient) {
            problem_define_like(subject, LINEAR_DSTATE + which, &model);
        }
    }
    return true;
}

static bool complete_linear(problem *subject)
{
    if (!check_sequences(subject)) {
        return false;
    }
    problem_define_like(subject, LINEAR_OUT, &subject->tensors[LINEAR_V]);
    for (int slot = LINEAR_Q; slot <= LINEAR_V && problem_has(subject, LINEAR_DOUT); slot++) {
        problem_define_like(subject, LINEAR_DQ + slot, &subject->tensors[slot]);
    }
    return complete_states(subject);
}

static ak_status plan_linear(const problem *subject, ak_device *device,
                             const ak_plan_options *options, ak_plan **plan)
{
    const array *q = &subject->tensors[LINEAR_Q];
    ak_linear_attention_desc desc = {
        .struct_size = sizeof desc,
        .flags = problem_has(subject, LINEAR_DOUT) ? AK_LINEAR_ATTENTION_GRADIENTS : 0U,
        .dtype = q->dtype,
        .head_count = (uint32_t)q->sizes[1],
        .head_size = (uint32_t)q->sizes[3],
        .value_head_size = (uint32_t)subject->tensors[LINEAR_V].sizes[3],
        .max_batch = (uint32_t)q->sizes[0],
        .max_length = problem_planned_length(subject, q->sizes[2]),
        .shift = subject->options.own[LINEAR_SHIFT].real,
    };
    return ak_linear_attention_plan(device, &desc, options, plan);
}

static ak_status record_linear(const problem *subject, const device_call *call, const ak_plan *plan,
                               ak_stream *stream)
{
    (void)subject;
    ak_linear_attention_args args = {
        .struct_size = sizeof args,
        .q = call->tensors[LINEAR_Q],
        .k = call->tensors[LINEAR_K],
        .v = call->tensors[LINEAR_V],
        .out = call->tensors[LINEAR_OUT],
        .state = call->tensors[LINEAR_STATE],
        .norm = call->tensors[LINEAR_NORM],
        .final_state = call->tensors[LINEAR_FINAL_STATE],
        .final_norm = call->tensors[LINEAR_FINAL_NORM],
        .dout = call->tensors[LINEAR_DOUT],
        .dq = call->tensors[LINEAR_DQ],
        .dk = call->tensors[LINEAR_DK],
        .dv = call->tensors[LINEAR_DV],
        .dfinal_state = call->tensors[LINEAR_DFINAL_STATE],
        .dfinal_norm = call->tensors[LINEAR_DFINAL_NORM],
        .dstate = call->tensors[LINEAR_DSTATE],
        .dnorm = call->tensors[LINEAR_DNORM],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
    };
    return ak_linear_attention_run(stream, plan, &args);
}

static bool drop_shift(suspicion *idea, int variant)
{
    (void)variant;
    option_value *shift = &idea->changed.subject.options.own[LINEAR_SHIFT];
    bool applies = shift->real != 0;
    *shift = (option_value){0};
    return applies && SUSPECT(idea, "the shift is missing from the result");
}

static const cause causes[] = {
    {"shift", CAUSE_RARE, 1, drop_shift},
    IGNORED_INPUT_CAUSE,
    GENERAL_CAUSES,
    {0},
};

const operation linear_attention_operation = {
    .name = "linear-attention",
    .id = AK_OP_LINEAR_ATTENTION,
    .slots = slots,
    .slot_count = LINEAR_SLOT_COUNT,
    .options = options_taken,
    .last_variant = "cumsum",
    .causes = causes,
    .complete = complete_linear,
    .plan = plan_linear,
    .record = record_linear,
    .reference = reference_linear_attention,
};
