#include "ops/delta/delta.h"

#include "verify/cause.h"

#include <math.h>

enum {
    OF_TOKENS = SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT
};

/* clang-format off */
static const slot_spec slots[DELTA_RULE_SLOT_COUNT] = {
    [DELTA_RULE_Q] = {"q", OF_TOKENS, FLOATING_TYPES, Q_ALIASES},
    [DELTA_RULE_K] = {"k", OF_TOKENS, FLOATING_TYPES, K_ALIASES},
    [DELTA_RULE_V] = {"v", OF_TOKENS, FLOATING_TYPES, V_ALIASES},
    [DELTA_RULE_G] = {"g", OF_TOKENS | SLOT_WIDENED, FLOATING_TYPES, "gate gates "},
    [DELTA_RULE_BETA] = {"beta", SLOT_FOLLOWS_LAYOUT | SLOT_WIDENED | SLOT_OFTEN_IGNORED, FLOATING_TYPES, NULL},
    [DELTA_RULE_STATE] = {"state", SLOT_WIDENED | SLOT_OFTEN_IGNORED, FLOATING_TYPES, "initial_state "},
    [DELTA_RULE_CU_SEQLENS] = {"cu_seqlens", 0, TYPE_BIT(AK_I32), NULL},
    [DELTA_RULE_DOUT] = {"dout", 0, FLOATING_TYPES, NULL},
    [DELTA_RULE_OUT] = {"out", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0, OUT_ALIASES "core_attn_out "},
    [DELTA_RULE_FINAL_STATE] = {"state", SLOT_OUTPUT | SLOT_TELLS_APART, 0, "final_state last_recurrent_state "},
    [DELTA_RULE_HISTORY] = {"history", SLOT_OUTPUT, 0, NULL},
};

static const option_spec options_taken[] = {
    LAYOUT_OPTION,
    SCALE_OPTION,
    {"--normalize", NULL, OPTION_FLAG, OWN_OPTION(DELTA_RULE_NORMALIZE), 0,
     "delta-rule: first divide q and k by sqrt(sum(x^2) + 1e-6)"},
    {"--tiled-heads", NULL, OPTION_FLAG, OWN_OPTION(DELTA_RULE_TILED_HEADS), 0,
     "delta-rule: head h reads key head h % Hk, as in ggml"},
    {"--transposed-state", NULL, OPTION_FLAG, OWN_OPTION(DELTA_RULE_TRANSPOSED_STATE), 0,
     "delta-rule: states are (Dv, Dk), as in ggml"},
    {"--history", "N", OPTION_COUNT, OWN_OPTION(DELTA_RULE_HISTORY_COUNT), 0,
     "delta-rule: also give the states after each of the last N tokens"},
    WORKING_TYPE_OPTION,
    {0},
};
/* clang-format on */

static uint32_t flag_if(bool holds, uint32_t flag)
{
    return holds ? flag : 0;
}

static ak_status plan_delta(const problem *subject, ak_device *device,
                            const ak_plan_options *options, ak_plan **plan)
{
    const delta_sizes sizes = delta_sizes_of(subject);
    const option_value *own = subject->options.own;
    ak_delta_rule_desc desc = {
        .struct_size = sizeof desc,
        .flags = flag_if(problem_has(subject, DELTA_RULE_BETA), AK_DELTA_RULE_BETA) |
                 flag_if(array_width(&subject->tensors[DELTA_RULE_G]) == sizes.key_size &&
                             sizes.key_size > 1,
                         AK_DELTA_RULE_CHANNEL_GATES) |
                 flag_if(own[DELTA_RULE_NORMALIZE].set, AK_DELTA_RULE_NORMALIZE) |
                 flag_if(own[DELTA_RULE_TILED_HEADS].set, AK_DELTA_RULE_TILED_HEADS) |
                 flag_if(own[DELTA_RULE_TRANSPOSED_STATE].set, AK_DELTA_RULE_TRANSPOSED_STATE) |
                 flag_if(subject->options.layout == LAYOUT_THD, AK_DELTA_RULE_PACKED) |
                 flag_if(subject->options.scale.set, AK_DELTA_RULE_SCALE_SET),
        .dtype = subject->tensors[DELTA_RULE_Q].dtype,
        .head_count = (uint32_t)sizes.head_count,
        .key_head_count = (uint32_t)sizes.key_head_count,
        .head_size = (uint32_t)sizes.key_size,
        .value_head_size = (uint32_t)sizes.value_size,
        .max_batch = (uint32_t)sizes.batch,
        .max_length = problem_planned_length(subject, sizes.length),
        .scale = subject->options.scale.real,
    };
    return ak_delta_rule_plan(device, &desc, options, plan);
}

static ak_status run_call(const device_call *call, const ak_plan *plan, ak_stream *stream)
{
    ak_delta_rule_args args = {
        .struct_size = sizeof args,
        .q = call->tensors[DELTA_RULE_Q],
        .k = call->tensors[DELTA_RULE_K],
        .v = call->tensors[DELTA_RULE_V],
        .g = call->tensors[DELTA_RULE_G],
        .beta = call->tensors[DELTA_RULE_BETA],
        .out = call->tensors[DELTA_RULE_OUT],
        .state = call->tensors[DELTA_RULE_STATE],
        .final_state = call->tensors[DELTA_RULE_FINAL_STATE],
        .history = call->tensors[DELTA_RULE_HISTORY],
        .cu_seqlens = call->tensors[DELTA_RULE_CU_SEQLENS],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
    };
    return ak_delta_rule_run(stream, plan, &args);
}

static ak_status run_piece(device_call call, int64_t first, int64_t count, const ak_plan *plan,
                           ak_stream *stream)
{
    ak_tensor views[DELTA_RULE_SLOT_COUNT];
    for (int slot = 0; slot < DELTA_RULE_SLOT_COUNT; slot++) {
        if (call.tensors[slot] && (slots[slot].flags & SLOT_FOLLOWS_LAYOUT)) {
            ak_tensor *view = &views[slot];
            *view = *call.tensors[slot];
            view->offset_bytes +=
                (uint64_t)element_bytes((ak_dtype)view->dtype, first * view->strides[2]);
            view->sizes[2] = count;
            call.tensors[slot] = view;
        }
    }
    if (first > 0) {
        call.tensors[DELTA_RULE_STATE] = call.tensors[DELTA_RULE_FINAL_STATE];
    }
    return run_call(&call, plan, stream);
}

static ak_status record_delta(const problem *subject, const device_call *call, const ak_plan *plan,
                              ak_stream *stream)
{
    int64_t most = subject->options.own[DELTA_RULE_PIECE_TOKENS].whole;
    int64_t length = delta_sizes_of(subject).length;
    ak_status status = most ? AK_OK : run_call(call, plan, stream);
    for (int64_t first = 0; most && first < length && status == AK_OK; first += most) {
        status =
            run_piece(*call, first, length - first < most ? length - first : most, plan, stream);
    }
    return status;
}

/* ---- The usual mistakes ---- */

static bool toggle(suspicion *idea, int option)
{
    bool *is_set = &idea->changed.subject.options.own[option].set;
    return *is_set = !*is_set;
}

static bool suspect_head_order(suspicion *idea, int variant)
{
    (void)variant;
    const delta_sizes sizes = delta_sizes_of(&idea->changed.subject);
    return sizes.key_head_count > 1 && sizes.key_head_count < sizes.head_count &&
           SUSPECT(idea, "the heads are in the other order: head h reads key head %s",
                   toggle(idea, DELTA_RULE_TILED_HEADS) ? "h % Hk" : "h / (H / Hk)");
}

static bool transpose_given_state(suspicion *idea)
{
    array *state = &idea->changed.subject.tensors[DELTA_RULE_STATE];
    const array given = *state;
    if (!state->dtype || !submission_own(&idea->changed, state, AK_F32)) {
        return false;
    }
    int64_t side = array_width(state);
    for (int64_t index = 0; index < array_row_count(state) * side; index++) {
        int64_t row = index / side % side;
        array_set(state, index, array_get(&given, index + (index % side - row) * (side - 1)));
    }
    return true;
}

/* Both states, then the one that goes in, then the one that comes out. */
static bool suspect_transposed_state(suspicion *idea, int variant)
{
    const delta_sizes sizes = delta_sizes_of(&idea->changed.subject);
    if (sizes.key_size != sizes.value_size || (variant > 0 && !transpose_given_state(idea))) {
        return false;
    }
    if (variant == 1) {
        return FAULT(idea, "the state that goes in is read transposed");
    }
    bool is_transposed = toggle(idea, DELTA_RULE_TRANSPOSED_STATE);
    return variant == 0 ? SUSPECT(idea, "the state is transposed: it is %s",
                                  is_transposed ? "(Dv, Dk)" : "(Dk, Dv)")
                        : FAULT(idea, "the state that comes out is transposed");
}

static bool suspect_gate(suspicion *idea, int variant)
{
    static const char *const findings[] = {
        "the kernel takes the gate as exp(g), and was given g",
        "the gate is given as exp(g) to a kernel that takes g",
        "the gate is ignored",
        "the gate is 2^g, not exp(g)",
    };
    array *gates = &idea->changed.subject.tensors[DELTA_RULE_G];
    if (variant == 0) {
        toggle(idea, DELTA_RULE_RAW_GATES);
    } else if (!submission_own(&idea->changed, gates, AK_F32)) {
        return false;
    }
    for (int64_t at = 0; variant > 0 && at < array_row_count(gates) * array_width(gates); at++) {
        double gate = array_get(gates, at);
        array_set(gates, at, variant == 1 ? exp(gate) : variant == 2 ? 0 : gate / LOG2_OF_E);
    }
    return FAULT(idea, "%s", findings[variant]);
}

static bool suspect_norms(suspicion *idea, int variant)
{
    (void)variant;
    return SUSPECT(idea, "q and k are %s",
                   toggle(idea, DELTA_RULE_NORMALIZE) ? "normalised" : "not normalised");
}

static bool suspect_delta_scale(suspicion *idea, int variant)
{
    return suspect_scale(idea, variant,
                         1 / sqrt((double)delta_sizes_of(&idea->changed.subject).key_size));
}

static const cause causes[] = {
    {"head-order", CAUSE_COMMON, 1, suspect_head_order},
    {"transposed-state", CAUSE_COMMON, 3, suspect_transposed_state},
    {"gate", CAUSE_RARE, 4, suspect_gate},
    {"normalize", CAUSE_COMMON, 1, suspect_norms},
    {"scale", CAUSE_RARE, SCALE_MISTAKES, suspect_delta_scale},
    IGNORED_INPUT_CAUSE,
    GENERAL_CAUSES,
    {0},
};

const operation delta_rule_operation = {
    .name = "delta-rule",
    .id = AK_OP_DELTA_RULE,
    .slots = slots,
    .slot_count = DELTA_RULE_SLOT_COUNT,
    .options = options_taken,
    .causes = causes,
    .complete = delta_complete,
    .check_contents = delta_check_contents,
    .plan = plan_delta,
    .record = record_delta,
    .reference = reference_delta_rule,
};
