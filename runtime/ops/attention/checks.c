/* Checks the tensors of an attention call against its plan and against each other. */
#include <inttypes.h>

#include "base/arithmetic.h"
#include "ops/attention/entry.h"
#include "ops/common/tensor.h"

enum {
    DMASK_ROW = BACKWARD_VIEW_COUNT, /* it has no view of its own */
    ROW_COUNT
};

typedef struct checked_call {
    const ak_attention_desc *desc;
    ak_attention_args args;
    ak_attention_backward_args gradients; /* zero in a forward call */
    bool is_backward;
    bool packed;
    ak_checked_tensor at[ROW_COUNT];
} checked_call;

/* How a layout spells the axes of each kind of tensor. */
typedef struct layout {
    const char *q, *k, *v, *out, *lse, *stats;
} layout;

/* clang-format off */
static const layout padded_layout = {
    "(B, H, Sq, Dk)", "(Bk, Hkv, Sk, Dk)", "(Bk, Hkv, Sk, Dv)", "(B, H, Sq, Dv)", "(B, H, Sq)", "(B, H, Sq, 4)"};
static const layout paged_layout = {
    "(B, H, Sq, Dk)", "(pages, Hkv, page, Dk)", "(pages, Hkv, page, Dv)", "(B, H, Sq, Dv)", "(B, H, Sq)", "(B, H, Sq, 4)"};
static const layout packed_layout = {
    "(T, H, Dk)", "(Tk, Hkv, Dk)", "(Tk, Hkv, Dv)", "(T, H, Dv)", "(H, T)", "(H, T, 4)"};
/* clang-format on */

/* A plan has at most one of the two, so they share a view. One that it lacks is refused first. */
static ak_tensor_row slopes_row(const ak_attention_desc *desc, const ak_attention_args *args)
{
    const bool has_alibi = desc->flags & AK_ATTENTION_ALIBI;
    const bool has_factors = desc->flags & AK_ATTENTION_MASK_FACTORS;
    if (has_factors ? !args->alibi_slopes : args->mask_factors != NULL)
        return (ak_tensor_row){"mask_factors", args->mask_factors, "(H)", AK_F32,
                               AK_GIVEN_WITH("AK_ATTENTION_MASK_FACTORS", has_factors)};
    return (ak_tensor_row){"alibi_slopes", args->alibi_slopes, "(H)", AK_F32,
                           AK_GIVEN_WITH("AK_ATTENTION_ALIBI", has_alibi)};
}

static ak_status check_tensors(const ak_plan *plan, checked_call *call)
{
    const ak_attention_desc *desc = call->desc;
    const ak_attention_args *args = &call->args;
    const ak_attention_backward_args *back = &call->gradients;
    const bool packed = call->packed;
    const layout *of = packed ? &packed_layout : desc->page_size ? &paged_layout : &padded_layout;
    const uint32_t result = call->is_backward ? AK_INPUT : AK_OUTPUT;
    const uint32_t for_backward = call->is_backward ? 0 : AK_OPTIONAL;
    const ak_tensor *k_starts = args->cu_seqlens_k ? args->cu_seqlens_k : args->cu_seqlens_q;
    /* clang-format off */
    const ak_tensor_row rows[ROW_COUNT] = {
        [VIEW_Q] = {"q", args->q, of->q, desc->dtype, .use = AK_INPUT},
        [VIEW_K] = {"k", args->k, of->k, desc->k_dtype, .use = AK_INPUT},
        [VIEW_V] = {"v", args->v, of->v, desc->v_dtype, .use = AK_INPUT},
        [VIEW_OUT] = {"out", args->out, of->out, desc->dtype, .use = result},
        [VIEW_LSE] = {"lse", call->is_backward ? NULL : args->lse, of->lse, AK_F32, .use = AK_OUTPUT | AK_OPTIONAL},
        [VIEW_MASK] = {"mask", args->mask, NULL, desc->mask_dtype, AK_GIVEN_WITH("mask_dtype", desc->mask_dtype)},
        [VIEW_KV_LENS] = {"kv_lens", args->kv_lens, "(B)", AK_I32, .use = AK_OPTIONAL},
        [VIEW_SINKS] = {"sinks", args->sinks, "(H)", AK_F32, .use = back->dsinks ? AK_INPUT : AK_OPTIONAL},
        [VIEW_SLOPES] = slopes_row(desc, args),
        [VIEW_PAGE_TABLE] = {"page_table", args->page_table, "(B, n)", AK_I32, AK_GIVEN_WITH("page_size", desc->page_size)},
        [VIEW_Q_STARTS] = {"cu_seqlens_q", args->cu_seqlens_q, "(B + 1)", AK_I32, AK_GIVEN_WITH("AK_ATTENTION_PACKED", packed)},
        [VIEW_K_STARTS] = {"cu_seqlens_k", k_starts, "(B + 1)", AK_I32, AK_GIVEN_WITH("AK_ATTENTION_PACKED", packed)},
        [VIEW_WORKSPACE] = AK_WORKSPACE_ROW(args),
        [VIEW_STATS] = {"stats", args->stats, of->stats, AK_F32, .use = result | for_backward},
        [VIEW_DOUT] = {"dout", back->dout, of->out, desc->dtype, .use = for_backward},
        [VIEW_DQ] = {"dq", back->dq, of->q, desc->dtype, .use = AK_OUTPUT | for_backward},
        [VIEW_DK] = {"dk", back->dk, of->k, desc->dtype, .use = AK_OUTPUT | for_backward},
        [VIEW_DV] = {"dv", back->dv, of->v, desc->dtype, .use = AK_OUTPUT | for_backward},
        [VIEW_DSINKS] = {"dsinks", back->dsinks, "(H)", AK_F32, .use = AK_OUTPUT | AK_OPTIONAL},
        [DMASK_ROW] = {"dmask", back->dmask, NULL, AK_F32, .use = AK_OUTPUT | for_backward,
                       AK_GIVEN_WITH("AK_ATTENTION_MASK_GRADIENT", desc->flags & AK_ATTENTION_MASK_GRADIENT)},
    };
    /* clang-format on */
    ak_axis axes[] = {
        {"B", "batch size", AK_ANY_SIZE},
        {"Bk", "batch size", AK_ANY_SIZE},
        {"H", "head count", AK_PLANNED(desc->head_count)},
        {"Hkv", "head count", AK_PLANNED(desc->kv_head_count)},
        {"Dk", "head size", AK_PLANNED(desc->head_size)},
        {"Dv", "head size", AK_PLANNED(desc->value_head_size)},
        {"Sq", "length", AK_ANY_SIZE},
        {"Sk", "length", AK_ANY_SIZE},
        {"pages", "page count", AK_ANY_SIZE},
        {"page", "page size", AK_PLANNED(desc->page_size)},
        {"n", "size", AK_ANY_SIZE},
        {"T", "token count", AK_AT_MOST(AK_MAX_LENGTH)},
        {"Tk", "token count", AK_AT_MOST(AK_MAX_LENGTH)},
        {"B + 1", "size", AK_ANY_SIZE},
        {"4", "size", AK_STATS_SIZE, .source = "AK_STATS_SIZE"},
        {0},
    };
    return ak_tensors_check(plan, rows, AK_COUNT(rows), axes, call->at);
}

static int64_t size_of(const checked_call *call, uint32_t view, uint32_t axis)
{
    return call->at[view].tensor.sizes[axis];
}

static int64_t batch_count_of(const checked_call *call)
{
    return call->packed ? size_of(call, VIEW_Q_STARTS, 0) - 1 : size_of(call, VIEW_Q, 0);
}

static ak_status settle_packed_lengths(const checked_call *call, ak_attention_call *settled)
{
    const int64_t batch = batch_count_of(call);
    if (call->args.kv_len || call->args.flags & AK_ATTENTION_KV_LEN_SET)
        return ak_fail(AK_ERROR_INVALID,
                       "kv_len is set; packed sequences take their lengths from cu_seqlens_k");
    AK_TRY(ak_field_check_range("the size of cu_seqlens_q", batch + 1, 1, AK_MAX_LENGTH));
    AK_TRY(ak_tensor_expect_size(&call->at[VIEW_KV_LENS], 0, "batch size", batch, "cu_seqlens_q"));
    if (!call->args.cu_seqlens_k)
        AK_TRY(ak_tensor_expect_size(&call->at[VIEW_K], 0, "no cu_seqlens_k and token count",
                                     size_of(call, VIEW_Q, 0), "q"));
    settled->q_len = (uint32_t)size_of(call, VIEW_Q, 0);
    settled->kv_len = settled->kv_capacity = settled->kv_room = (uint32_t)size_of(call, VIEW_K, 0);
    return AK_OK;
}

static ak_status check_key_batch(const checked_call *call)
{
    const int64_t batch = batch_count_of(call), key_batch = size_of(call, VIEW_K, 0);
    if (call->desc->page_size || key_batch == batch)
        return AK_OK;
    if (key_batch != 1)
        return ak_fail(AK_ERROR_INVALID,
                       "k has batch size %" PRId64 " (axis 0), but q has %" PRId64
                       "; it must be that, or 1",
                       key_batch, batch);
    if (call->is_backward)
        return ak_fail(
            AK_ERROR_UNSUPPORTED,
            "k has batch size 1 and q has %" PRId64 ", but gradients are not summed "
            "over the batch; give k and v q's batch with a stride of 0, and sum dk and dv",
            batch);
    return AK_OK;
}

/* The size at which one of the mask's first two axes repeats. `full` is the call's. */
static ak_status settle_period(const checked_call *call, uint32_t axis, int64_t *full,
                               uint32_t *period)
{
    const ak_tensor *mask = &call->at[VIEW_MASK].tensor;
    const int own_axis = (int)(mask->rank + axis) - AK_MAX_RANK;
    if (!(call->desc->flags & AK_ATTENTION_TILED_MASK) || own_axis < 0)
        return AK_OK;
    const int64_t size = mask->sizes[own_axis];
    if (size ? *full % size : *full)
        return ak_fail(AK_ERROR_INVALID,
                       "mask has size %" PRId64 " on axis %d; to be tiled it must divide %" PRId64,
                       size, own_axis, *full);
    *full = size;
    *period = (uint32_t)size;
    return AK_OK;
}

static ak_status settle_mask_gradient(const checked_call *call, ak_attention_call *settled)
{
    const ak_tensor *mask = &call->at[VIEW_MASK].tensor;
    const ak_checked_tensor *dmask = &call->at[DMASK_ROW];
    if (dmask->tensor.rank != mask->rank)
        return ak_fail(AK_ERROR_INVALID, "dmask has rank %" PRIu64 ", but mask has %" PRIu64,
                       dmask->tensor.rank, mask->rank);
    const uint32_t missing = AK_MAX_RANK - (uint32_t)mask->rank;
    for (uint32_t axis = 0; axis < AK_MAX_RANK; axis++) {
        const int64_t size = axis < missing ? 1 : mask->sizes[axis - missing];
        if (axis >= missing)
            AK_TRY(ak_tensor_expect_size(dmask, axis - missing, "size", size, "mask"));
        settled->dmask_sizes[axis] = (uint32_t)size;
    }
    settled->dmask = ak_tensor_outer_operand(dmask);
    return AK_OK;
}

static ak_status settle_mask(const checked_call *call, int64_t capacity, ak_attention_call *settled)
{
    int64_t sizes[] = {batch_count_of(call), call->desc->head_count, settled->q_len, capacity};
    AK_TRY(settle_period(call, 0, &sizes[0], &settled->mask_batches));
    AK_TRY(settle_period(call, 1, &sizes[1], &settled->mask_heads));
    const ak_checked_tensor *mask = &call->at[VIEW_MASK];
    AK_TRY(ak_tensor_broadcast_mask(mask, sizes, settled->kv_len, &settled->operands[VIEW_MASK],
                                    &settled->mask_key_stride));
    if (settled->mask_key_stride)
        settled->kv_room =
            (uint32_t)AK_MIN(settled->kv_room, mask->tensor.sizes[mask->tensor.rank - 1]);
    return call->gradients.dmask ? settle_mask_gradient(call, settled) : AK_OK;
}

static ak_status settle_padded_lengths(const checked_call *call, ak_attention_call *settled)
{
    const ak_attention_desc *desc = call->desc;
    const int64_t q_len = size_of(call, VIEW_Q, 2);
    const int64_t capacity = desc->page_size ? size_of(call, VIEW_PAGE_TABLE, 1) * desc->page_size
                                             : size_of(call, VIEW_K, 2);
    const int64_t room = AK_MIN(capacity, desc->max_kv_len);
    AK_TRY(check_key_batch(call));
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
    return desc->mask_dtype ? settle_mask(call, capacity, settled) : AK_OK;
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
    AK_TRY(AK_STRUCT_READ(backward ? "args.forward" : "args", given, args, stats));
    if (backward) {
        checked.gradients = *backward;
        args->workspace = backward->workspace;
        args->workspace_offset_bytes = backward->workspace_offset_bytes;
    }
    AK_TRY(ak_field_check_flags("args.flags", args->flags,
                                AK_ATTENTION_OFFSET_SET | AK_ATTENTION_KV_LEN_SET |
                                    (backward ? 0 : AK_ATTENTION_SAME_MASK)));
    AK_TRY(ak_field_check_range("offset", args->offset, -AK_MAX_LENGTH, AK_MAX_LENGTH));
    AK_TRY(check_tensors(plan, &checked));
    *call = (ak_attention_call){
        .batch_count = (uint32_t)batch_count_of(&checked),
        .has_offset = args->offset || args->flags & AK_ATTENTION_OFFSET_SET,
        .is_surveyed = args->flags & AK_ATTENTION_SAME_MASK,
        .offset = args->offset,
        .seed = args->seed,
    };
    if (call->has_offset)
        AK_TRY(ak_attention_check_right_side(desc));
    AK_TRY(settle_operands(&checked, call));
    return checked.packed ? settle_packed_lengths(&checked, call)
                          : settle_padded_lengths(&checked, call);
}
