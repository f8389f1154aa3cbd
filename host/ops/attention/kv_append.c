#include "ops/attention/attention.h"

static const slot_spec slots[KV_APPEND_SLOT_COUNT] = {
    [KV_APPEND_K] = {"k", SLOT_REQUIRED, FLOATING_TYPES, NULL},
    [KV_APPEND_V] = {"v", SLOT_REQUIRED, FLOATING_TYPES, NULL},
    [KV_APPEND_POSITIONS] = {"positions", 0, TYPE_BIT(AK_I32), NULL},
    [KV_APPEND_PAGE_TABLE] = {"page_table", 0, TYPE_BIT(AK_I32), NULL},
    [KV_APPEND_K_CACHE] = {"k_cache", SLOT_OUTPUT, 0, NULL},
    [KV_APPEND_V_CACHE] = {"v_cache", SLOT_OUTPUT, 0, NULL},
};

static ak_status plan_append(const problem *subject, ak_device *device,
                             const ak_plan_options *options, ak_plan **plan)
{
    ak_kv_append_desc desc = {
        .struct_size = sizeof desc,
        .dtype = subject->tensors[KV_APPEND_K].dtype,
        .k_dtype = subject->tensors[KV_APPEND_K_CACHE].dtype,
        .v_dtype = subject->tensors[KV_APPEND_V_CACHE].dtype,
    };
    return ak_kv_append_plan(device, &desc, options, plan);
}

static ak_status record_append(const problem *subject, const device_call *call, const ak_plan *plan,
                               ak_stream *stream)
{
    ak_kv_append_args args = {
        .struct_size = sizeof args,
        .k = call->tensors[KV_APPEND_K],
        .v = call->tensors[KV_APPEND_V],
        .k_cache = call->tensors[KV_APPEND_K_CACHE],
        .v_cache = call->tensors[KV_APPEND_V_CACHE],
        .positions = call->tensors[KV_APPEND_POSITIONS],
        .page_table = call->tensors[KV_APPEND_PAGE_TABLE],
        .position = subject->options.own[ATTENTION_OFFSET].whole,
    };
    return ak_kv_append_run(stream, plan, &args);
}

const operation kv_append_operation = {
    .name = "kv-append",
    .id = AK_OP_KV_APPEND,
    .slots = slots,
    .slot_count = KV_APPEND_SLOT_COUNT,
    .options = attention_options,
    .only_in_cases = true,
    .plan = plan_append,
    .record = record_append,
    .reference = reference_kv_append,
};
