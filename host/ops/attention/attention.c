/* Attention through the library. */
#include "ops/attention/attention.h"

#include "reference/reference.h"

#define CACHE_TYPES (FLOATING_TYPES | TYPE_BIT(AK_Q8_0) | TYPE_BIT(AK_Q4_0))

const slot_spec attention_slots[ATTENTION_BACKWARD_SLOT_COUNT] = {
    [ATTENTION_Q] = {"q", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT, FLOATING_TYPES},
    [ATTENTION_K] = {"k", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT, CACHE_TYPES},
    [ATTENTION_V] = {"v", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT, CACHE_TYPES},
    [ATTENTION_MASK] = {"mask", 0, MASK_TYPES},
    [ATTENTION_KV_LENS] = {"kv_lens", 0, TYPE_BIT(AK_I32)},
    [ATTENTION_CU_SEQLENS_Q] = {"cu_seqlens_q", 0, TYPE_BIT(AK_I32)},
    [ATTENTION_CU_SEQLENS_K] = {"cu_seqlens_k", 0, TYPE_BIT(AK_I32)},
    [ATTENTION_SINKS] = {"sinks", SLOT_WIDENED, FLOATING_TYPES},
    [ATTENTION_ALIBI_SLOPES] = {"alibi_slopes", SLOT_WIDENED, FLOATING_TYPES},
    [ATTENTION_PAGE_TABLE] = {"page_table", 0, TYPE_BIT(AK_I32)},
    [ATTENTION_OUT] = {"out", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0},
    [ATTENTION_LSE] = {"lse", SLOT_OUTPUT, 0},
    [ATTENTION_DOUT] = {"dout", SLOT_REQUIRED | SLOT_FOLLOWS_LAYOUT, FLOATING_TYPES},
    [ATTENTION_STATS] = {"stats", SLOT_OUTPUT | SLOT_OPAQUE, 0},
    [ATTENTION_DQ] = {"dq", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0},
    [ATTENTION_DK] = {"dk", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0},
    [ATTENTION_DV] = {"dv", SLOT_OUTPUT | SLOT_FOLLOWS_LAYOUT, 0},
    [ATTENTION_DSINKS] = {"dsinks", SLOT_OUTPUT, 0},
    [ATTENTION_DMASK] = {"dmask", SLOT_OUTPUT, 0},
};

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

ak_attention_desc attention_desc_of(const problem *subject)
{
    const problem_options *options = &subject->options;
    attention_sizes sizes = attention_sizes_of(subject);
    ak_attention_desc desc = {
        .struct_size = sizeof desc,
        .flags = flag_if(options->causal, AK_ATTENTION_CAUSAL) |
                 flag_if(problem_has(subject, ATTENTION_ALIBI_SLOPES), AK_ATTENTION_ALIBI) |
                 flag_if(options->layout == LAYOUT_THD, AK_ATTENTION_PACKED) |
                 flag_if(options->scale.set, AK_ATTENTION_SCALE_SET) |
                 flag_if(options->window_left.set, AK_ATTENTION_WINDOW_LEFT_SET) |
                 flag_if(options->window_right.set, AK_ATTENTION_WINDOW_RIGHT_SET),
        .dtype = subject->tensors[ATTENTION_Q].dtype,
        .k_dtype = subject->tensors[ATTENTION_K].dtype,
        .v_dtype = subject->tensors[ATTENTION_V].dtype,
        .mask_dtype = subject->tensors[ATTENTION_MASK].dtype,
        .head_count = (uint32_t)sizes.head_count,
        .kv_head_count = (uint32_t)sizes.kv_head_count,
        .head_size = (uint32_t)sizes.head_size,
        .value_head_size = (uint32_t)sizes.value_head_size,
        .page_size = (uint32_t)sizes.page_size,
        .window_left = options->window_left.set ? options->window_left.value : -1,
        .window_right = options->window_right.set ? options->window_right.value : -1,
        .scale = options->scale.value,
        .softcap = options->softcap,
    };
    set_lengths(subject, &sizes, &desc);
    desc.max_kv_len = problem_planned_length(subject, desc.max_kv_len);
    if (options->any_q_len) {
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

ak_attention_args attention_args_of(const problem *subject, const device_call *call)
{
    const problem_options *options = &subject->options;
    ak_attention_args args = {
        .struct_size = sizeof args,
        .flags = flag_if(options->offset.set, AK_ATTENTION_OFFSET_SET) |
                 flag_if(options->kv_len.set, AK_ATTENTION_KV_LEN_SET),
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
        .offset = options->offset.value,
        .kv_len = (uint32_t)options->kv_len.value,
        .stats = call->tensors[ATTENTION_STATS],
    };
    return args;
}

static ak_status record_attention(const problem *subject, const device_call *call,
                                  const ak_plan *plan, ak_stream *stream)
{
    ak_attention_args args = attention_args_of(subject, call);
    return ak_attention_run(stream, plan, &args);
}

const operation attention_operation = {
    .name = "attention",
    .id = AK_OP_ATTENTION,
    .slots = attention_slots,
    .slot_count = ATTENTION_SLOT_COUNT,
    .backward = &attention_backward_operation,
    .complete = attention_complete,
    .check_contents = attention_check_contents,
    .plan = plan_attention,
    .record = record_attention,
    .reference = reference_attention,
};
