/* The entry points that append to a KV cache. */
#include "ops/attention/append.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "ops/common/tensor.h"

static ak_status read_desc(const ak_kv_append_desc *given, ak_kv_append_desc *desc)
{
    AK_TRY(AK_STRUCT_READ("desc", given, desc, v_dtype));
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

static ak_status check_head_size(const char *name, const ak_tensor *cache)
{
    if (cache->buffer)
        AK_TRY(ak_field_check_range(name, cache->sizes[3], 1, AK_MAX_HEAD_SIZE));
    return ak_field_check_blocks(name, cache->sizes[3], cache->dtype);
}

static ak_status check_tensors(const ak_plan *plan, const ak_kv_append_desc *desc,
                               const ak_kv_append_args *args,
                               ak_checked_tensor at[APPEND_VIEW_COUNT])
{
    const char *k_axes = args->page_table ? "(pages, Hkv, page, Dk)" : "(B, Hkv, Sk, Dk)";
    const char *v_axes = args->page_table ? "(pages, Hkv, page, Dv)" : "(B, Hkv, Sk, Dv)";
    const uint32_t values = args->v || args->v_cache ? 0 : AK_OPTIONAL;
    const ak_tensor_row rows[APPEND_VIEW_COUNT] = {
        [APPEND_K] = {"k", args->k, "(B, Hkv, T, Dk)", desc->dtype, .use = AK_INPUT},
        [APPEND_V] = {"v", args->v, "(B, Hkv, T, Dv)", desc->dtype, .use = values},
        [APPEND_K_CACHE] = {"k_cache", args->k_cache, k_axes, desc->k_dtype, .use = AK_OUTPUT},
        [APPEND_V_CACHE] = {"v_cache", args->v_cache, v_axes, desc->v_dtype,
                            .use = AK_OUTPUT | values},
        [APPEND_POSITIONS] = {"positions", args->positions, "(B)", AK_I32, .use = AK_OPTIONAL},
        [APPEND_PAGE_TABLE] = {"page_table", args->page_table, "(B, n)", AK_I32,
                               .use = AK_OPTIONAL},
    };
    ak_axis axes[] = {
        {"B", "batch size", AK_ANY_SIZE},
        {"Hkv", "head count", AK_ANY_SIZE},
        {"T", "token count", AK_AT_MOST(AK_MAX_LENGTH)},
        {"Dk", "head size", AK_ANY_SIZE},
        {"Dv", "head size", AK_ANY_SIZE},
        {"Sk", "length", AK_ANY_SIZE},
        {"pages", "page count", AK_ANY_SIZE},
        {"page", "page size", AK_ANY_SIZE},
        {"n", "size", AK_ANY_SIZE},
        {0},
    };
    AK_TRY(ak_tensors_check(plan, rows, AK_COUNT(rows), axes, at));
    AK_TRY(check_head_size("k_cache's head size", &at[APPEND_K_CACHE].tensor));
    return check_head_size("v_cache's head size", &at[APPEND_V_CACHE].tensor);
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
    AK_TRY(AK_STRUCT_READ("args", args, &own, position));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, 0));
    ak_checked_tensor at[APPEND_VIEW_COUNT];
    AK_TRY(check_tensors(plan, &design->desc, &own, at));
    ak_kv_append_call call;
    AK_TRY(settle_call(&own, at, &call));
    return ak_kv_append_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
