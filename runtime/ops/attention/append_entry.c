/* The entry points that append to a KV cache. */
#include "ops/attention/append.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/common/plan.h"
#include "ops/common/tensor.h"

static ak_status read_desc(const ak_kv_append_desc *given, ak_kv_append_desc *desc)
{
    AK_TRY(ak_struct_read("desc", given, AK_SIZE_THROUGH(ak_kv_append_desc, v_dtype), desc,
                          sizeof *desc));
    AK_TRY(ak_field_check_flags("desc.flags", desc->flags, 0));
    AK_TRY(ak_field_check_dtype("dtype", desc->dtype, AK_FLOAT_DTYPES));
    desc->k_dtype = desc->k_dtype ? desc->k_dtype : desc->dtype;
    desc->v_dtype = desc->v_dtype ? desc->v_dtype : desc->dtype;
    AK_TRY(ak_field_check_dtype("k_dtype", desc->k_dtype, AK_CACHE_DTYPES));
    return ak_field_check_dtype("v_dtype", desc->v_dtype, AK_CACHE_DTYPES);
}

ak_status ak_kv_append_plan(ak_device *device, const ak_kv_append_desc *desc,
                            const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_kv_append_design blank = {0};
    AK_TRY(read_desc(desc, &blank.desc));
    const ak_plan_request request = {
        .operation = AK_OP_KV_APPEND,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = 1,
        .complete = ak_kv_append_design_complete,
    };
    return ak_plan_create(device, &request, options, plan);
}

static ak_status check_tensors(const ak_device *device, const ak_kv_append_desc *desc,
                               const ak_kv_append_args *args,
                               ak_checked_tensor at[APPEND_VIEW_COUNT])
{
    const char *cache_axes = args->page_table ? "(pages, Hkv, page, D)" : "(B, Hkv, Sk, D)";
    const bool has_values = args->v || args->v_cache;
    const struct {
        const ak_tensor *given;
        bool is_required;
        ak_tensor_rule rule;
    } views[APPEND_VIEW_COUNT] = {
        [APPEND_K] = {args->k, true, {"k", "(B, Hkv, T, Dk)", desc->dtype, 4, false, false}},
        [APPEND_V] = {args->v, has_values, {"v", "(B, Hkv, T, Dv)", desc->dtype, 4, false, false}},
        [APPEND_K_CACHE] = {args->k_cache,
                            true,
                            {"k_cache", cache_axes, desc->k_dtype, 4, true, false}},
        [APPEND_V_CACHE] = {args->v_cache,
                            has_values,
                            {"v_cache", cache_axes, desc->v_dtype, 4, true, false}},
        [APPEND_POSITIONS] = {args->positions,
                              false,
                              {"positions", "(B)", AK_I32, 1, false, false}},
        [APPEND_PAGE_TABLE] = {args->page_table,
                               false,
                               {"page_table", "(B, n)", AK_I32, 2, false, false}},
    };
    for (uint32_t view = 0; view < APPEND_VIEW_COUNT; view++)
        if (views[view].given || views[view].is_required)
            AK_TRY(ak_tensor_check(device, &views[view].rule, views[view].given, &at[view]));
    for (uint32_t view = 0; view < APPEND_VIEW_COUNT; view++) {
        AK_TRY(ak_tensor_expect_apart(&at[APPEND_K_CACHE], &at[view]));
        AK_TRY(ak_tensor_expect_apart(&at[APPEND_V_CACHE], &at[view]));
    }
    return AK_OK;
}

static ak_status check_head_size(const ak_checked_tensor *cache)
{
    const int64_t size = cache->tensor.sizes[3];
    if (cache->tensor.buffer && (size < 1 || size > AK_MAX_HEAD_SIZE))
        return ak_fail(AK_ERROR_INVALID, "%s has head size %" PRId64 "; it must be from 1 to %d",
                       cache->name, size, AK_MAX_HEAD_SIZE);
    if (ak_dtype_is_quantised(cache->tensor.dtype) && size % AK_BLOCK_ELEMENTS)
        return ak_fail(AK_ERROR_INVALID,
                       "%s has head size %" PRId64 "; for %s it must be a multiple of %d",
                       cache->name, size, ak_dtype_name(cache->tensor.dtype), AK_BLOCK_ELEMENTS);
    return AK_OK;
}

static ak_status check_sizes(const ak_checked_tensor at[APPEND_VIEW_COUNT], bool is_paged)
{
    const struct {
        bool applies;
        uint32_t view, like, axis;
        const char *what;
    } equal[] = {
        {true, APPEND_V, APPEND_K, 0, "batch size"},
        {true, APPEND_V, APPEND_K, 1, "head count"},
        {true, APPEND_V, APPEND_K, 2, "token count"},
        {!is_paged, APPEND_K_CACHE, APPEND_K, 0, "batch size"},
        {true, APPEND_K_CACHE, APPEND_K, 1, "head count"},
        {true, APPEND_K_CACHE, APPEND_K, 3, "head size"},
        {true, APPEND_V_CACHE, APPEND_K_CACHE, 0, is_paged ? "page count" : "batch size"},
        {true, APPEND_V_CACHE, APPEND_K_CACHE, 1, "head count"},
        {true, APPEND_V_CACHE, APPEND_K_CACHE, 2, is_paged ? "page size" : "length"},
        {true, APPEND_V_CACHE, APPEND_V, 3, "head size"},
        {true, APPEND_POSITIONS, APPEND_K, 0, "batch size"},
        {true, APPEND_PAGE_TABLE, APPEND_K, 0, "batch size"},
    };
    for (size_t i = 0; i < AK_COUNT(equal); i++) {
        const ak_checked_tensor *like = &at[equal[i].like];
        if (equal[i].applies)
            AK_TRY(ak_tensor_expect_size(&at[equal[i].view], equal[i].axis, equal[i].what,
                                         like->tensor.sizes[equal[i].axis], like->name));
    }
    AK_TRY(check_head_size(&at[APPEND_K_CACHE]));
    AK_TRY(check_head_size(&at[APPEND_V_CACHE]));
    return ak_field_check_range("k's token count", at[APPEND_K].tensor.sizes[2], 0, AK_MAX_LENGTH);
}

static ak_status settle_call(const ak_kv_append_args *args,
                             const ak_checked_tensor at[APPEND_VIEW_COUNT], ak_kv_append_call *call)
{
    const int64_t *sizes = at[APPEND_K].tensor.sizes;
    const int64_t *cache = at[APPEND_K_CACHE].tensor.sizes;
    const int64_t rows = cache[2] * (args->page_table ? at[APPEND_PAGE_TABLE].tensor.sizes[1] : 1);
    const int64_t capacity = AK_MIN(rows, AK_MAX_LENGTH);
    AK_TRY(ak_field_check_range("position", args->position, args->positions ? -AK_MAX_LENGTH : 0,
                                AK_MAX_LENGTH));
    if (!args->positions && args->position + sizes[2] > capacity)
        return ak_fail(AK_ERROR_INVALID,
                       "position is %" PRId64 " and k has %" PRId64
                       " tokens, but the cache has room for only %" PRId64,
                       args->position, sizes[2], capacity);
    *call = (ak_kv_append_call){
        .batch = (uint32_t)sizes[0],
        .head_count = (uint32_t)sizes[1],
        .token_count = (uint32_t)sizes[2],
        .head_size = (uint32_t)sizes[3],
        .value_head_size = (uint32_t)at[APPEND_V].tensor.sizes[3],
        .capacity = (uint32_t)capacity,
        .page_size = args->page_table ? (uint32_t)cache[2] : 0,
        .page_count = args->page_table ? (uint32_t)cache[0] : 0,
        .position = (int32_t)args->position,
    };
    for (uint32_t view = 0; view < APPEND_VIEW_COUNT; view++)
        call->operands[view] = ak_tensor_operand(&at[view], 0, 1, 2);
    return AK_OK;
}

ak_status ak_kv_append_run(ak_stream *stream, const ak_plan *plan, const ak_kv_append_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_KV_APPEND));
    const ak_kv_append_design *design = (const ak_kv_append_design *)plan->design;
    ak_kv_append_args own;
    AK_TRY(ak_struct_read("args", args, AK_SIZE_THROUGH(ak_kv_append_args, position), &own,
                          sizeof own));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_checked_tensor at[APPEND_VIEW_COUNT] = {{0}};
    AK_TRY(check_tensors(plan->device, &design->desc, &own, at));
    AK_TRY(check_sizes(at, own.page_table != NULL));
    ak_kv_append_call call;
    AK_TRY(settle_call(&own, at, &call));
    return ak_kv_append_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
