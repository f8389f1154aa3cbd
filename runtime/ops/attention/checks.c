/* Checks the tensors of an attention call against its plan and against each other. */
#include <inttypes.h>

#include "base/arithmetic.h"
#include "ops/attention/entry.h"
#include "ops/common/tensor.h"

typedef struct checked_call {
    const ak_attention_desc *desc;
    ak_attention_args args;
    ak_attention_backward_args gradients; /* zero in a forward call */
    bool is_backward;
    bool packed;
    uint32_t output_views;
    ak_checked_tensor at[BACKWARD_VIEW_COUNT];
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

static ak_status check_row(const ak_device *device, const tensor_row *row,
                           ak_checked_tensor *checked)
{
    if (row->given && row->presence == UNPLANNED_TENSOR)
        return ak_fail(AK_ERROR_INVALID, "%s is given, but the plan was made without %s",
                       row->rule.name, row->switch_name);
    if (!row->given && row->presence == REQUIRED_TENSOR && row->switch_name)
        return ak_fail(AK_ERROR_INVALID, "%s is NULL, but the plan was made with %s",
                       row->rule.name, row->switch_name);
    if (row->given || row->presence == REQUIRED_TENSOR)
        return ak_tensor_check(device, &row->rule, row->given, checked);
    return AK_OK;
}

static ak_status check_tensors(const ak_device *device, checked_call *call)
{
    const ak_attention_desc *desc = call->desc;
    const ak_attention_args *args = &call->args;
    const ak_attention_backward_args *back = &call->gradients;
    const bool packed = call->packed;
    const bool forward = !call->is_backward;
    const presence for_backward = forward ? OPTIONAL_TENSOR : REQUIRED_TENSOR;
    const uint32_t rank = packed ? 3 : 4;
    const char *q_axes = packed ? "(T, H, D)" : "(B, H, Sq, D)";
    const char *kv_axes = desc->page_size ? "(pages, Hkv, page, D)" : "(B, Hkv, Sk, D)";
    kv_axes = packed ? "(Tk, Hkv, D)" : kv_axes;
    const ak_tensor *k_starts = args->cu_seqlens_k ? args->cu_seqlens_k : args->cu_seqlens_q;
    const uint32_t dtype = desc->dtype;
    const presence for_alibi = planned_if(desc->flags & AK_ATTENTION_ALIBI);
    /* clang-format off */
#define READ(name, axes, its_dtype, its_rank) {name, axes, its_dtype, its_rank, false, false}
#define RESULT(name, axes, its_dtype, its_rank, is_written) {name, axes, its_dtype, its_rank, is_written, false}
    const tensor_row rows[] = {
        [VIEW_Q] = {args->q, READ("q", q_axes, dtype, rank), REQUIRED_TENSOR, NULL},
        [VIEW_K] = {args->k, READ("k", kv_axes, desc->k_dtype, rank), REQUIRED_TENSOR, NULL},
        [VIEW_V] = {args->v, READ("v", kv_axes, desc->v_dtype, rank), REQUIRED_TENSOR, NULL},
        [VIEW_OUT] = {args->out, RESULT("out", q_axes, dtype, rank, forward), REQUIRED_TENSOR, NULL},
        [VIEW_LSE] = {forward ? args->lse : NULL, RESULT("lse", packed ? "(H, T)" : "(B, H, Sq)", AK_F32, rank - 1, true),
                      OPTIONAL_TENSOR, NULL},
        [VIEW_MASK] = {args->mask, {.name = "mask", .dtype = desc->mask_dtype, .is_mask = true},
                       planned_if(desc->mask_dtype), "mask_dtype"},
        [VIEW_KV_LENS] = {args->kv_lens, READ("kv_lens", "(B)", AK_I32, 1), OPTIONAL_TENSOR, NULL},
        [VIEW_SINKS] = {args->sinks, READ("sinks", "(H)", AK_F32, 1), back->dsinks ? REQUIRED_TENSOR : OPTIONAL_TENSOR, NULL},
        [VIEW_SLOPES] = {args->alibi_slopes, READ("alibi_slopes", "(H)", AK_F32, 1), for_alibi, "AK_ATTENTION_ALIBI"},
        [VIEW_PAGE_TABLE] = {args->page_table, READ("page_table", "(B, n)", AK_I32, 2), planned_if(desc->page_size), "page_size"},
        [VIEW_Q_STARTS] = {args->cu_seqlens_q, READ("cu_seqlens_q", "(B + 1)", AK_I32, 1), planned_if(packed), "AK_ATTENTION_PACKED"},
        [VIEW_K_STARTS] = {k_starts, READ("cu_seqlens_k", "(B + 1)", AK_I32, 1), planned_if(packed), "AK_ATTENTION_PACKED"},
        [VIEW_STATS] = {args->stats, RESULT("stats", packed ? "(H, T, 4)" : "(B, H, Sq, 4)", AK_F32, rank, forward), for_backward, NULL},
        [VIEW_DOUT] = {back->dout, READ("dout", q_axes, dtype, rank), for_backward, NULL},
        [VIEW_DQ] = {back->dq, RESULT("dq", q_axes, dtype, rank, true), for_backward, NULL},
        [VIEW_DK] = {back->dk, RESULT("dk", kv_axes, dtype, rank, true), for_backward, NULL},
        [VIEW_DV] = {back->dv, RESULT("dv", kv_axes, dtype, rank, true), for_backward, NULL},
        [VIEW_DSINKS] = {back->dsinks, RESULT("dsinks", "(H)", AK_F32, 1, true), OPTIONAL_TENSOR, NULL},
    };
#undef READ
#undef RESULT
    /* clang-format on */
    call->output_views = 1u << VIEW_WORKSPACE;
    for (uint32_t view = 0; view < AK_COUNT(rows); view++) {
        AK_TRY(check_row(device, &rows[view], &call->at[view]));
        call->output_views |= (uint32_t)(rows[view].rule.is_output && rows[view].given) << view;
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
        {true, VIEW_V, length_axis, paged ? "page size" : "length",
         size_of(call, VIEW_K, length_axis), "k"},
        {true, VIEW_OUT, length_axis, "length", q_len, "q"},
        {true, VIEW_LSE, dim_axis - 1, "length", q_len, "q"},
        {!packed && !paged, VIEW_K, 0, "batch size", batch, "q"},
        {!packed, VIEW_V, 0, paged ? "page count" : "batch size", size_of(call, VIEW_K, 0), "k"},
        {!packed, VIEW_OUT, 0, "batch size", batch, "q"},
        {!packed, VIEW_LSE, 0, "batch size", batch, "q"},
        {true, VIEW_STATS, packed ? 0 : 1, "head count", desc->head_count, "q"},
        {true, VIEW_STATS, dim_axis - 1, "length", q_len, "q"},
        {true, VIEW_STATS, dim_axis, "size", AK_STATS_SIZE, "AK_STATS_SIZE"},
        {!packed, VIEW_STATS, 0, "batch size", batch, "q"},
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

static ak_status check_gradient_sizes(const checked_call *call)
{
    static const uint32_t pairs[][2] = {{VIEW_DOUT, VIEW_OUT},
                                        {VIEW_DQ, VIEW_Q},
                                        {VIEW_DK, VIEW_K},
                                        {VIEW_DV, VIEW_V},
                                        {VIEW_DSINKS, VIEW_SINKS}};
    for (size_t i = 0; i < AK_COUNT(pairs); i++) {
        const ak_checked_tensor *source = &call->at[pairs[i][1]];
        for (uint32_t axis = 0; axis < source->tensor.rank; axis++)
            AK_TRY(ak_tensor_expect_size(&call->at[pairs[i][0]], axis, "size",
                                         source->tensor.sizes[axis], source->name));
    }
    return AK_OK;
}

static ak_status settle_packed_lengths(const checked_call *call, ak_attention_call *settled)
{
    const int64_t batch = batch_count_of(call);
    if (call->args.kv_len || call->args.flags & AK_ATTENTION_KV_LEN_SET)
        return ak_fail(AK_ERROR_INVALID,
                       "kv_len is set; packed sequences take their lengths from cu_seqlens_k");
    AK_TRY(ak_field_check_range("the size of cu_seqlens_q", batch + 1, 1, AK_MAX_LENGTH));
    AK_TRY(ak_field_check_range("q's token count", size_of(call, VIEW_Q, 0), 0, AK_MAX_LENGTH));
    AK_TRY(ak_field_check_range("k's token count", size_of(call, VIEW_K, 0), 0, AK_MAX_LENGTH));
    if (!call->args.cu_seqlens_k)
        AK_TRY(ak_tensor_expect_size(&call->at[VIEW_K], 0, "no cu_seqlens_k and token count",
                                     size_of(call, VIEW_Q, 0), "q"));
    settled->q_len = (uint32_t)size_of(call, VIEW_Q, 0);
    settled->kv_len = settled->kv_capacity = settled->kv_room = (uint32_t)size_of(call, VIEW_K, 0);
    return AK_OK;
}

static ak_status settle_padded_lengths(const checked_call *call, ak_attention_call *settled)
{
    const ak_attention_desc *desc = call->desc;
    const int64_t q_len = size_of(call, VIEW_Q, 2);
    const int64_t capacity = desc->page_size ? size_of(call, VIEW_PAGE_TABLE, 1) * desc->page_size
                                             : size_of(call, VIEW_K, 2);
    const int64_t room = AK_MIN(capacity, desc->max_kv_len);
    int64_t kv_len = call->args.kv_lens ? room : capacity;
    if (call->args.kv_len || call->args.flags & AK_ATTENTION_KV_LEN_SET)
        kv_len = call->args.kv_len;
    if (q_len > desc->max_q_len || (q_len && q_len < desc->min_q_len))
        return ak_fail(AK_ERROR_INVALID,
                       "q has length %" PRId64 "; the plan has min_q_len %u and max_q_len %u",
                       q_len, desc->min_q_len, desc->max_q_len);
    if (kv_len > capacity)
        return ak_fail(AK_ERROR_INVALID,
                       "kv_len is %" PRId64 ", but %s has room for %" PRId64 " keys", kv_len,
                       desc->page_size ? "page_table" : "k", capacity);
    if (kv_len > desc->max_kv_len)
        return ak_fail(AK_ERROR_INVALID,
                       "the call has %" PRId64 " keys; the plan has max_kv_len %u", kv_len,
                       desc->max_kv_len);
    if (desc->page_size && kv_len && size_of(call, VIEW_K, 0) == 0)
        return ak_fail(AK_ERROR_INVALID, "k has no pages, but the call has %" PRId64 " keys",
                       kv_len);
    settled->q_len = (uint32_t)q_len;
    settled->kv_len = (uint32_t)kv_len;
    settled->kv_capacity = (uint32_t)size_of(call, VIEW_K, 2);
    settled->kv_room = (uint32_t)room;
    settled->page_count = (uint32_t)size_of(call, VIEW_K, 0);
    if (!desc->mask_dtype)
        return AK_OK;
    const int64_t sizes[] = {size_of(call, VIEW_Q, 0), desc->head_count, q_len, capacity};
    const ak_checked_tensor *mask = &call->at[VIEW_MASK];
    AK_TRY(ak_tensor_broadcast_mask(mask, sizes, kv_len, &settled->operands[VIEW_MASK],
                                    &settled->mask_key_stride));
    if (settled->mask_key_stride)
        settled->kv_room = (uint32_t)AK_MIN(room, mask->tensor.sizes[mask->tensor.rank - 1]);
    return AK_OK;
}

static ak_operand operand_of(const checked_call *call, uint32_t view)
{
    const ak_checked_tensor *tensor = &call->at[view];
    if (view <= VIEW_OUT || (view >= VIEW_DOUT && view <= VIEW_DV))
        return call->packed ? ak_tensor_operand(tensor, -1, 1, 0)
                            : ak_tensor_operand(tensor, 0, 1, 2);
    if (view == VIEW_LSE || view == VIEW_STATS)
        return call->packed ? ak_tensor_operand(tensor, -1, 0, 1)
                            : ak_tensor_operand(tensor, 0, 1, 2);
    return ak_tensor_operand(tensor, view == VIEW_PAGE_TABLE ? 0 : -1, -1, -1);
}

static ak_status settle_operands(const checked_call *call, ak_attention_call *settled)
{
    for (uint32_t view = 0; view < BACKWARD_VIEW_COUNT; view++) {
        const ak_checked_tensor *tensor = &call->at[view];
        settled->operands[view] = operand_of(call, view);
        const uint64_t row_bytes = settled->operands[view].stride_bytes[2];
        const bool is_streamed = view == VIEW_K || view == VIEW_V ||
                                 (call->is_backward && (view == VIEW_Q || view == VIEW_DOUT));
        if (is_streamed && row_bytes > UINT32_MAX)
            return ak_fail(AK_ERROR_UNSUPPORTED,
                           "%s has %" PRIu64
                           " bytes from one row to the next; it must be under 4 GiB",
                           tensor->name, row_bytes);
        for (uint32_t other = 0; other < BACKWARD_VIEW_COUNT && call->output_views >> view & 1;
             other++)
            AK_TRY(ak_tensor_expect_apart(tensor, &call->at[other]));
    }
    if (!ak_operand_is_aligned(&settled->operands[VIEW_STATS], 16))
        return ak_fail(AK_ERROR_INVALID,
                       "stats has rows that do not start on 16-byte boundaries, as they must");
    return AK_OK;
}

ak_status ak_attention_read_args(const ak_plan *plan, const ak_attention_desc *desc,
                                 const ak_attention_args *given,
                                 const ak_attention_backward_args *backward,
                                 ak_attention_call *call)
{
    checked_call checked = {
        .desc = desc, .is_backward = backward != NULL, .packed = desc->flags & AK_ATTENTION_PACKED};
    ak_attention_args *args = &checked.args;
    AK_TRY(ak_struct_read(backward ? "args.forward" : "args", given,
                          offsetof(ak_attention_args, stats) + sizeof(void *), args, sizeof *args));
    if (backward) {
        checked.gradients = *backward;
        args->workspace = backward->workspace;
        args->workspace_offset_bytes = backward->workspace_offset_bytes;
    }
    AK_TRY(ak_field_check_flags("args.flags", args->flags,
                                AK_ATTENTION_OFFSET_SET | AK_ATTENTION_KV_LEN_SET));
    AK_TRY(ak_field_check_range("offset", args->offset, -AK_MAX_LENGTH, AK_MAX_LENGTH));
    AK_TRY(check_tensors(plan->device, &checked));
    AK_TRY(check_sizes(&checked));
    AK_TRY(check_gradient_sizes(&checked));
    AK_TRY(ak_workspace_check(plan->device, args->workspace, args->workspace_offset_bytes,
                              plan->design->workspace_bytes, &checked.at[VIEW_WORKSPACE]));
    *call = (ak_attention_call){
        .batch_count = (uint32_t)batch_count_of(&checked),
        .has_offset = args->offset || args->flags & AK_ATTENTION_OFFSET_SET,
        .offset = args->offset,
    };
    if (call->has_offset)
        AK_TRY(ak_attention_check_right_side(desc));
    AK_TRY(settle_operands(&checked, call));
    return checked.packed ? settle_packed_lengths(&checked, call)
                          : settle_padded_lengths(&checked, call);
}
