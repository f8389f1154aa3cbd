/* Attention and its gradients through the library. */
#include "ops/attention/attention.h"

#include "support/failure.h"

/* clang-format off */
const slot_spec attention_slots[ATTENTION_BACKWARD_SLOT_COUNT] = {
    [ATTENTION_Q] = {"q", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT, FLOATING_TYPES, Q_ALIASES},
    [ATTENTION_K] = {"k", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT, CACHE_TYPES, K_ALIASES},
    [ATTENTION_V] = {"v", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT, CACHE_TYPES, V_ALIASES},
    [ATTENTION_MASK] = {"mask", SLOT_OFTEN_IGNORED, MASK_TYPES, MASK_ALIASES},
    [ATTENTION_KV_LENS] = {"kv_lens", SLOT_OFTEN_IGNORED, TYPE_BIT(AK_I32), "kv_len kv_lengths seq_lens seqlens seqlens_k seqused_k cache_seqlens "},
    [ATTENTION_CU_SEQLENS_Q] = {"cu_seqlens_q", 0, TYPE_BIT(AK_I32), "cu_seqlens cu_seq_q cum_seq_q "},
    [ATTENTION_CU_SEQLENS_K] = {"cu_seqlens_k", 0, TYPE_BIT(AK_I32), "cu_seqlens_kv cu_seq_k cum_seq_k "},
    [ATTENTION_SINKS] = {"sinks", SLOT_WIDENED | SLOT_OFTEN_IGNORED, FLOATING_TYPES, "sink s_aux "},
    [ATTENTION_ALIBI_SLOPES] = {"alibi_slopes", SLOT_WIDENED | SLOT_OFTEN_IGNORED, FLOATING_TYPES, "alibi slopes "},
    [ATTENTION_PAGE_TABLE] = {"page_table", 0, TYPE_BIT(AK_I32), "block_table block_tables "},
    [ATTENTION_MASK_FACTORS] = {"mask_factors", SLOT_WIDENED | SLOT_OFTEN_IGNORED, FLOATING_TYPES, NULL},
    [ATTENTION_OUT] = {"out", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT | SLOT_OUT_LAYOUT, 0, OUT_ALIASES},
    [ATTENTION_LSE] = {"lse", SLOT_OUTPUT | SLOT_LSE, 0, "softmax_lse logsumexp log_sumexp "},
    [ATTENTION_DOUT] = {"dout", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT | SLOT_OUT_LAYOUT, FLOATING_TYPES, NULL},
    [ATTENTION_STATS] = {"stats", SLOT_OUTPUT | SLOT_OPAQUE, 0, NULL},
    [ATTENTION_DQ] = {"dq", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0, NULL},
    [ATTENTION_DK] = {"dk", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0, NULL},
    [ATTENTION_DV] = {"dv", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0, NULL},
    [ATTENTION_DSINKS] = {"dsinks", SLOT_OUTPUT, 0, NULL},
    [ATTENTION_DMASK] = {"dmask", SLOT_OUTPUT, 0, NULL},
};

const option_spec attention_options[] = {
    LAYOUT_OPTION,
    {"--out-layout", "L", OPTION_OUT_LAYOUT, offsetof(problem_options, out_layout), OPTION_OF_FILES,
     "bhsd or bshd, where out and dout differ from --layout"},
    {"--causal", NULL, OPTION_FLAG, OWN_OPTION(ATTENTION_CAUSAL), OPTION_IN_SCHEMA_1,
     "a query sees no key after its position"},
    {"--offset", "N", OPTION_OFFSET, OWN_OPTION(ATTENTION_OFFSET), OPTION_IN_SCHEMA_1,
     "the first query's position (default: keys - queries)"},
    {"--window", "L,R", OPTION_WINDOW, OWN_OPTION(ATTENTION_WINDOW_LEFT), OPTION_IN_SCHEMA_1,
     "keys visible before and after the position; -1 is all"},
    {"--softcap", "X", OPTION_POSITIVE, OWN_OPTION(ATTENTION_SOFTCAP), OPTION_IN_SCHEMA_1,
     "scores become X * tanh(score / X)"},
    {"--round-q", NULL, OPTION_FLAG, OWN_OPTION(ATTENTION_ROUND_Q), 0,
     "an f32 Q may be rounded to 16 bits, for matrix units"},
    {"--tiled-mask", NULL, OPTION_FLAG, OWN_OPTION(ATTENTION_TILED_MASK), 0,
     "the mask repeats along the batch and the heads, as in ggml"},
    {"--mask-gradient", NULL, OPTION_FLAG, OWN_OPTION(ATTENTION_MASK_GRADIENT), OPTION_OF_FILES,
     "with dout: also dmask, the gradient of a mask of floats"},
    {"--dropout", "P", OPTION_REAL, OWN_OPTION(ATTENTION_DROPOUT), OPTION_OF_FILES,
     "drop this share of the weights, as --seed decides"},
    SEED_OPTION(ATTENTION_SEED),
    SCALE_OPTION,
    WORKING_TYPE_OPTION,
    {"--rounded-scores", NULL, OPTION_FLAG, OWN_OPTION(ATTENTION_ROUNDED_SCORES), OPTION_OF_VERIFY,
     "allow for scores kept in 16 bits, as in unfused attention"},
    {0},
};
/* clang-format on */

static uint32_t flag_if(bool condition, uint32_t flag)
{
    return condition ? flag : 0;
}

static uint32_t larger(uint32_t first, int64_t second)
{
    return second > first ? (uint32_t)second : first;
}

/* Promises exactly the lengths at hand, which spares the plan every program that they do not use.
 */
static void set_lengths(const problem *subject, const attention_sizes *sizes,
                        ak_attention_desc *desc)
{
    desc->max_q_len = 1;
    desc->max_kv_len = 1;
    if (subject->options.layout != LAYOUT_THD) {
        desc->min_q_len = (uint32_t)subject->tensors[ATTENTION_Q].sizes[2];
        desc->max_q_len = larger(1, desc->min_q_len);
        desc->max_kv_len = larger(1, sizes->kv_capacity);
        return;
    }
    for (int64_t index = 0; index < sizes->batch; index++) {
        sequence one = attention_sequence(subject, index);
        if (index == 0 || one.q_len < desc->min_q_len) {
            desc->min_q_len = (uint32_t)one.q_len;
        }
        desc->max_q_len = larger(desc->max_q_len, one.q_len);
        desc->max_kv_len = larger(desc->max_kv_len, one.kv_room);
    }
}

static ak_attention_desc attention_desc_of(const problem *subject)
{
    const option_value *own = subject->options.own;
    attention_sizes sizes = attention_sizes_of(subject);
    ak_attention_desc desc = {
        .struct_size = sizeof desc,
        .flags = flag_if(own[ATTENTION_CAUSAL].set, AK_ATTENTION_CAUSAL) |
                 flag_if(own[ATTENTION_ROUND_Q].set, AK_ATTENTION_ROUND_Q) |
                 flag_if(own[ATTENTION_TILED_MASK].set, AK_ATTENTION_TILED_MASK) |
                 flag_if(problem_has(subject, ATTENTION_MASK_FACTORS), AK_ATTENTION_MASK_FACTORS) |
                 flag_if(problem_has(subject, ATTENTION_ALIBI_SLOPES), AK_ATTENTION_ALIBI) |
                 flag_if(subject->options.layout == LAYOUT_THD, AK_ATTENTION_PACKED) |
                 flag_if(subject->options.scale.set, AK_ATTENTION_SCALE_SET) |
                 flag_if(own[ATTENTION_WINDOW_LEFT].set, AK_ATTENTION_WINDOW_LEFT_SET) |
                 flag_if(own[ATTENTION_WINDOW_RIGHT].set, AK_ATTENTION_WINDOW_RIGHT_SET),
        .dtype = subject->tensors[ATTENTION_Q].dtype,
        .k_dtype = subject->tensors[ATTENTION_K].dtype,
        .v_dtype = subject->tensors[ATTENTION_V].dtype,
        .mask_dtype = subject->tensors[ATTENTION_MASK].dtype,
        .head_count = (uint32_t)sizes.head_count,
        .kv_head_count = (uint32_t)sizes.kv_head_count,
        .head_size = (uint32_t)sizes.head_size,
        .value_head_size = (uint32_t)sizes.value_head_size,
        .page_size = (uint32_t)sizes.page_size,
        .window_left = own[ATTENTION_WINDOW_LEFT].set ? own[ATTENTION_WINDOW_LEFT].whole : -1,
        .window_right = own[ATTENTION_WINDOW_RIGHT].set ? own[ATTENTION_WINDOW_RIGHT].whole : -1,
        .scale = subject->options.scale.real,
        .softcap = own[ATTENTION_SOFTCAP].real,
        .dropout = own[ATTENTION_DROPOUT].real,
    };
    set_lengths(subject, &sizes, &desc);
    desc.max_kv_len = problem_planned_length(subject, desc.max_kv_len);
    if (own[ATTENTION_ANY_Q_LEN].set) {
        desc.min_q_len = 0;
        desc.max_q_len = larger(desc.max_q_len, desc.max_kv_len);
    }
    return desc;
}

static ak_status plan_attention(const problem *subject, ak_device *device,
                                const ak_plan_options *options, ak_plan **plan)
{
    ak_attention_desc desc = attention_desc_of(subject);
    return ak_attention_plan(device, &desc, options, plan);
}

static ak_attention_args attention_args_of(const problem *subject, const device_call *call)
{
    const option_value *own = subject->options.own;
    ak_attention_args args = {
        .struct_size = sizeof args,
        .flags = flag_if(own[ATTENTION_OFFSET].set, AK_ATTENTION_OFFSET_SET) |
                 flag_if(own[ATTENTION_KV_LEN].set, AK_ATTENTION_KV_LEN_SET),
        .q = call->tensors[ATTENTION_Q],
        .k = call->tensors[ATTENTION_K],
        .v = call->tensors[ATTENTION_V],
        .out = call->tensors[ATTENTION_OUT],
        .lse = call->tensors[ATTENTION_LSE],
        .mask = call->tensors[ATTENTION_MASK],
        .kv_lens = call->tensors[ATTENTION_KV_LENS],
        .sinks = call->tensors[ATTENTION_SINKS],
        .alibi_slopes = call->tensors[ATTENTION_ALIBI_SLOPES],
        .page_table = call->tensors[ATTENTION_PAGE_TABLE],
        .cu_seqlens_q = call->tensors[ATTENTION_CU_SEQLENS_Q],
        .cu_seqlens_k = call->tensors[ATTENTION_CU_SEQLENS_K],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
        .offset = own[ATTENTION_OFFSET].whole,
        .kv_len = (uint32_t)own[ATTENTION_KV_LEN].whole,
        .stats = call->tensors[ATTENTION_STATS],
        .mask_factors = call->tensors[ATTENTION_MASK_FACTORS],
        .seed = own[ATTENTION_SEED].wide,
    };
    return args;
}

static ak_status record_attention(const problem *subject, const device_call *call,
                                  const ak_plan *plan, ak_stream *stream)
{
    ak_attention_args args = attention_args_of(subject, call);
    ak_tensor first_columns;
    if (subject->options.own[ATTENTION_VALUES_IN_KEYS].set) {
        first_columns = *args.k;
        first_columns.sizes[args.v->rank - 1] = args.v->sizes[args.v->rank - 1];
        args.v = &first_columns;
    }
    return ak_attention_run(stream, plan, &args);
}

const operation attention_operation = {
    .name = "attention",
    .id = AK_OP_ATTENTION,
    .slots = attention_slots,
    .slot_count = ATTENTION_SLOT_COUNT,
    .options = attention_options,
    .causes = attention_causes,
    .name_axis = attention_name_axis,
    .backward = &attention_backward_operation,
    .complete = attention_complete,
    .check_contents = attention_check_contents,
    .plan = plan_attention,
    .record = record_attention,
    .reference = reference_attention,
};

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
    const array *mask = &tensors[ATTENTION_MASK];
    if (subject->options.own[ATTENTION_MASK_GRADIENT].set && mask->dtype &&
        !array_define(&tensors[ATTENTION_DMASK], AK_F32, mask->rank, mask->sizes, 0)) {
        return false;
    }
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
    if (attention_shares_keys(subject)) {
        return FAIL("with dout, k and v of another batch size than q are unsupported");
    }
    return attention_check_contents(subject);
}

static ak_status plan_backward(const problem *subject, ak_device *device,
                               const ak_plan_options *options, ak_plan **plan)
{
    const array *q = &subject->tensors[ATTENTION_Q];
    ak_attention_desc desc = attention_desc_of(subject);
    desc.flags |=
        flag_if(subject->options.own[ATTENTION_MASK_GRADIENT].set, AK_ATTENTION_MASK_GRADIENT);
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
