/* Checks the tensors of an attention call against its plan and against each other. */
#include <inttypes.h>

#include "api/attention.h"
#include "api/tensor.h"
#include "base/arithmetic.h"

typedef struct checked_call {
    const ak_attention_desc *desc;
    ak_attention_args args;
    bool packed;
    ak_checked_tensor at[ATTENTION_VIEW_COUNT];
} checked_call;

typedef enum presence {
    OPTIONAL_TENSOR,
    REQUIRED_TENSOR,
    UNPLANNED_TENSOR
} presence;

typedef struct tensor_row {
    const ak_tensor *given;
    ak_tensor_rule rule;
    presence presence;
    const char *switch_name; /* what in the description asks for it */
} tensor_row;

static presence planned_if(bool condition)
{
    return condition ? REQUIRED_TENSOR : UNPLANNED_TENSOR;
}

static ak_status check_tensors(const ak_device *device, checked_call *call)
{
    const ak_attention_desc *desc = call->desc;
    const ak_attention_args *args = &call->args;
    const bool packed = call->packed;
    const uint32_t rank = packed ? 3 : 4;
    const char *q_axes = packed ? "(T, H, D)" : "(B, H, Sq, D)";
    const char *kv_axes = desc->page_size ? "(pages, Hkv, page, D)" : "(B, Hkv, Sk, D)";
    kv_axes = packed ? "(Tk, Hkv, D)" : kv_axes;
    const ak_tensor *k_starts = args->cu_seqlens_k ? args->cu_seqlens_k : args->cu_seqlens_q;
    const tensor_row rows[] = {
        [VIEW_Q] = {args->q, {"q", q_axes, desc->dtype, rank, false, false}, REQUIRED_TENSOR, NULL},
        [VIEW_K] = {args->k, {"k", kv_axes, desc->k_dtype, rank, false, false}, REQUIRED_TENSOR, NULL},
        [VIEW_V] = {args->v, {"v", kv_axes, desc->v_dtype, rank, false, false}, REQUIRED_TENSOR, NULL},
        [VIEW_OUT] = {args->out, {"out", q_axes, desc->dtype, rank, true, false}, REQUIRED_TENSOR, NULL},
        [VIEW_LSE] = {args->lse, {"lse", packed ? "(H, T)" : "(B, H, Sq)", AK_F32, rank - 1, true, false}, OPTIONAL_TENSOR, NULL},
        [VIEW_MASK] = {args->mask, {"mask", NULL, desc->mask_dtype, 0, false, true}, planned_if(desc->mask_dtype), "mask_dtype"},
        [VIEW_KV_LENS] = {args->kv_lens, {"kv_lens", "(B)", AK_I32, 1, false, false}, OPTIONAL_TENSOR, NULL},
        [VIEW_SINKS] = {args->sinks, {"sinks", "(H)", AK_F32, 1, false, false}, OPTIONAL_TENSOR, NULL},
        [VIEW_SLOPES] = {args->alibi_slopes, {"alibi_slopes", "(H)", AK_F32, 1, false, false}, planned_if(desc->flags & AK_ATTENTION_ALIBI), "AK_ATTENTION_ALIBI"},
        [VIEW_PAGE_TABLE] = {args->page_table, {"page_table", "(B, n)", AK_I32, 2, false, false}, planned_if(desc->page_size), "page_size"},
        [VIEW_Q_STARTS] = {args->cu_seqlens_q, {"cu_seqlens_q", "(B + 1)", AK_I32, 1, false, false}, planned_if(packed), "AK_ATTENTION_PACKED"},
        [VIEW_K_STARTS] = {k_starts, {"cu_seqlens_k", "(B + 1)", AK_I32, 1, false, false}, planned_if(packed), "AK_ATTENTION_PACKED"},
    };
    for (size_t view = 0; view < AK_COUNT(rows); view++) {
        const tensor_row *row = &rows[view];
        if (row->given && row->presence == UNPLANNED_TENSOR)
            return ak_fail(AK_ERROR_INVALID, "%s is given, but the plan was made without %s", row->rule.name, row->switch_name);
        if (!row->given && row->presence == REQUIRED_TENSOR && row->switch_name)
            return ak_fail(AK_ERROR_INVALID, "%s is NULL, but the plan was made with %s", row->rule.name, row->switch_name);
        if (row->given || row->presence == REQUIRED_TENSOR)
            AK_TRY(ak_tensor_check(device, &row->rule, row->given, &call->at[view]));
    }
    return AK_OK;
}

static int64_t size_of(const checked_call *call, uint32_t view, uint32_t axis)
{
    return call->at[view].tensor.sizes[axis];
}

static int64_t batch_count_of(const checked_call *call)
{
    return call->packed ? size_of(call, VIEW_Q_STARTS, 0) - 1 : size_of(call, VIEW_Q, 0);
}

static ak_status check_sizes(const checked_call *call)
{
    const ak_attention_desc *desc = call->desc;
    const bool packed = call->packed;
    const bool paged = desc->page_size != 0;
    const uint32_t length_axis = packed ? 0 : 2;
    const uint32_t dim_axis = packed ? 2 : 3;
    const int64_t batch = batch_count_of(call);
    const int64_t q_len = size_of(call, VIEW_Q, length_axis);
    const char *batch_source = packed ? "cu_seqlens_q" : "q";
    const struct {
        bool applies;
        uint32_t view, axis;
        const char *what;
        int64_t expected;
        const char *source;
    } rules[] = {
        {true, VIEW_K, dim_axis, "head size", size_of(call, VIEW_Q, dim_axis), "q"},
        {true, VIEW_Q, dim_axis, "head size", desc->head_size, "the plan"},
        {true, VIEW_V, dim_axis, "head size", desc->value_head_size, "the plan"},
        {true, VIEW_OUT, dim_axis, "head size", desc->value_head_size, "v"},
        {true, VIEW_Q, 1, "head count", desc->head_count, "the plan"},
        {true, VIEW_K, 1, "head count", desc->kv_head_count, "the plan"},
        {true, VIEW_V, 1, "head count", desc->kv_head_count, "k"},
        {true, VIEW_OUT, 1, "head count", desc->head_count, "q"},
        {true, VIEW_LSE, packed ? 0 : 1, "head count", desc->head_count, "q"},
        {true, VIEW_SINKS, 0, "head count", desc->head_count, "q"},
        {true, VIEW_SLOPES, 0, "head count", desc->head_count, "q"},
        {paged, VIEW_K, 2, "page size", desc->page_size, "the plan"},
        {true, VIEW_V, length_axis, paged ? "page size" : "length", size_of(call, VIEW_K, length_axis), "k"},
        {true, VIEW_OUT, length_axis, "length", q_len, "q"},
        {true, VIEW_LSE, dim_axis - 1, "length", q_len, "q"},
        {!packed && !paged, VIEW_K, 0, "batch size", batch, "q"},
        {!packed, VIEW_V, 0, paged ? "page count" : "batch size", size_of(call, VIEW_K, 0), "k"},
        {!packed, VIEW_OUT, 0, "batch size", batch, "q"},
        {!packed, VIEW_LSE, 0, "batch size", batch, "q"},
        {true, VIEW_KV_LENS, 0, "batch size", batch, batch_source},
        {true, VIEW_PAGE_TABLE, 0, "batch size", batch, "q"},
        {true, VIEW_K_STARTS, 0, "size", batch + 1, "cu_seqlens_q"},
    };
    for (size_t i = 0; i < AK_COUNT(rules); i++)
        if (rules[i].applies)
            AK_TRY(ak_tensor_expect_size(&call->at[rules[i].view], rules[i].axis, rules[i].what,
                                         rules[i].expected, rules[i].source));
    return AK_OK;
}

static ak_status check_total(const char *name, int64_t total, int64_t batch, const char *max_name, uint32_t max)
{
    AK_TRY(ak_field_check_range(name, total, 0, AK_MAX_LENGTH));
    if (total > batch * max)
        return ak_fail(AK_ERROR_INVALID, "%s is %" PRId64 ", more than %" PRId64 " sequences of %s %u can have",
                       name, total, batch, max_name, max);
    return AK_OK;
}

static ak_status settle_packed_lengths(const checked_call *call, ak_attention_call *settled)
{
    const int64_t batch = batch_count_of(call);
    if (call->args.kv_len || call->args.flags & AK_ATTENTION_KV_LEN_SET)
        return ak_fail(AK_ERROR_INVALID, "kv_len is set; packed sequences take their lengths from cu_seqlens_k");
    AK_TRY(ak_field_check_range("the size of cu_seqlens_q", batch + 1, 1, AK_MAX_LENGTH));
    AK_TRY(check_total("q's token count", size_of(call, VIEW_Q, 0), batch, "max_q_len", call->desc->max_q_len));
    AK_TRY(check_total("k's token count", size_of(call, VIEW_K, 0), batch, "max_kv_len", call->desc->max_kv_len));
    if (!call->args.cu_seqlens_k)
        AK_TRY(ak_tensor_expect_size(&call->at[VIEW_K], 0, "no cu_seqlens_k and token count", size_of(call, VIEW_Q, 0), "q"));
    settled->q_len = (uint32_t)size_of(call, VIEW_Q, 0);
    settled->kv_len = (uint32_t)size_of(call, VIEW_K, 0);
    return AK_OK;
}

static ak_status settle_padded_lengths(const checked_call *call, ak_attention_call *settled)
{
    const ak_attention_desc *desc = call->desc;
    const int64_t q_len = size_of(call, VIEW_Q, 2);
    const int64_t capacity = desc->page_size ? size_of(call, VIEW_PAGE_TABLE, 1) * desc->page_size : size_of(call, VIEW_K, 2);
    int64_t kv_len = call->args.kv_lens ? AK_MIN(capacity, desc->max_kv_len) : capacity;
    if (call->args.kv_len || call->args.flags & AK_ATTENTION_KV_LEN_SET)
        kv_len = call->args.kv_len;
    if (q_len > desc->max_q_len || (q_len && q_len < desc->min_q_len))
        return ak_fail(AK_ERROR_INVALID, "q has length %" PRId64 "; the plan has min_q_len %u and max_q_len %u",
                       q_len, desc->min_q_len, desc->max_q_len);
    if (kv_len > capacity)
        return ak_fail(AK_ERROR_INVALID, "kv_len is %" PRId64 ", but %s has room for %" PRId64 " keys", kv_len,
                       desc->page_size ? "page_table" : "k", capacity);
    if (kv_len > desc->max_kv_len)
        return ak_fail(AK_ERROR_INVALID, "the call has %" PRId64 " keys; the plan has max_kv_len %u", kv_len, desc->max_kv_len);
    if (desc->page_size && kv_len && size_of(call, VIEW_K, 0) == 0)
        return ak_fail(AK_ERROR_INVALID, "k has no pages, but the call has %" PRId64 " keys", kv_len);
    settled->q_len = (uint32_t)q_len;
    settled->kv_len = (uint32_t)kv_len;
    settled->page_count = (uint32_t)size_of(call, VIEW_K, 0);
    if (!desc->mask_dtype)
        return AK_OK;
    const int64_t sizes[] = {size_of(call, VIEW_Q, 0), desc->head_count, q_len, capacity};
    return ak_tensor_broadcast_mask(&call->at[VIEW_MASK], sizes, kv_len, &settled->operands[VIEW_MASK], &settled->mask_key_step);
}

static ak_status settle_operands(const checked_call *call, ak_attention_call *settled)
{
    for (uint32_t view = 0; view < ATTENTION_VIEW_COUNT; view++) {
        const ak_checked_tensor *tensor = &call->at[view];
        ak_operand *operand = &settled->operands[view];
        if (view <= VIEW_OUT)
            *operand = call->packed ? ak_tensor_operand(tensor, -1, 1, 0) : ak_tensor_operand(tensor, 0, 1, 2);
        else if (view == VIEW_LSE)
            *operand = call->packed ? ak_tensor_operand(tensor, -1, 0, 1) : ak_tensor_operand(tensor, 0, 1, 2);
        else
            *operand = ak_tensor_operand(tensor, view == VIEW_PAGE_TABLE ? 0 : -1, -1, -1);
        if ((view == VIEW_K || view == VIEW_V) && operand->stride_bytes[2] > UINT32_MAX)
            return ak_fail(AK_ERROR_UNSUPPORTED, "%s has %" PRIu64 " bytes from one key to the next; the most is 4 GiB",
                           tensor->name, operand->stride_bytes[2]);
        AK_TRY(ak_tensor_expect_apart(&call->at[VIEW_OUT], tensor));
        AK_TRY(ak_tensor_expect_apart(&call->at[VIEW_LSE], tensor));
        AK_TRY(ak_tensor_expect_apart(&call->at[VIEW_WORKSPACE], tensor));
    }
    return AK_OK;
}

ak_status ak_attention_read_args(const ak_device *device, const ak_attention_design *design,
                                 const ak_attention_args *given, ak_attention_call *call)
{
    checked_call checked = {.desc = &design->desc, .packed = design->desc.flags & AK_ATTENTION_PACKED};
    const ak_attention_args *args = &checked.args;
    AK_TRY(ak_struct_read("args", given, AK_SIZE_THROUGH(ak_attention_args, kv_len), &checked.args, sizeof checked.args));
    AK_TRY(ak_field_check_flags("args.flags", args->flags, AK_ATTENTION_OFFSET_SET | AK_ATTENTION_KV_LEN_SET));
    AK_TRY(ak_field_check_range("offset", args->offset, -AK_MAX_LENGTH, AK_MAX_LENGTH));
    AK_TRY(check_tensors(device, &checked));
    AK_TRY(check_sizes(&checked));
    AK_TRY(ak_workspace_check(device, args->workspace, args->workspace_offset_bytes,
                              design->base.workspace_bytes, &checked.at[VIEW_WORKSPACE]));
    *call = (ak_attention_call){
        .batch_count = (uint32_t)batch_count_of(&checked),
        .has_offset = args->offset || args->flags & AK_ATTENTION_OFFSET_SET,
        .offset = args->offset,
    };
    AK_TRY(settle_operands(&checked, call));
    return checked.packed ? settle_packed_lengths(&checked, call) : settle_padded_lengths(&checked, call);
}
