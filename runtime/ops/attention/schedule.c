/* Turns an attention call into launches. */
#include <inttypes.h>
#include <math.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/plan.h"

_Static_assert(sizeof(attention_args) <= AK_MAX_ARGS_BYTES && sizeof(attention_args) % 16 == 0,
               "the block must fit a launch, and be laid out as std140 would");

#define LOG2_E 1.44269504088896341f

static bool rows_are_aligned(const ak_attention_desc *desc, const ak_attention_call *call)
{
    static const uint32_t views[] = {VIEW_Q,    VIEW_K,  VIEW_V,  VIEW_OUT,
                                     VIEW_DOUT, VIEW_DQ, VIEW_DK, VIEW_DV};
    for (size_t i = 0; i < AK_COUNT(views); i++) {
        const bool is_quantised = (views[i] == VIEW_K && ak_dtype_is_quantised(desc->k_dtype)) ||
                                  (views[i] == VIEW_V && ak_dtype_is_quantised(desc->v_dtype));
        if (!is_quantised && !ak_operand_is_aligned(&call->operands[views[i]], 16))
            return false;
    }
    return ak_attention_has_whole_chunks(desc);
}

uint32_t ak_attention_most_keys(const ak_attention_desc *desc, const ak_attention_call *call)
{
    return AK_MIN(call->operands[VIEW_KV_LENS].buffer ? call->kv_room : call->kv_len,
                  desc->max_kv_len);
}

uint32_t ak_attention_fault_view(const ak_attention_desc *desc, const ak_attention_call *call)
{
    const bool reads_numbers =
        desc->flags & AK_ATTENTION_PACKED || desc->page_size || call->operands[VIEW_KV_LENS].buffer;
    return reads_numbers ? VIEW_FAULTS : 0;
}

attention_args ak_attention_describe_call(const ak_attention_desc *desc,
                                          const ak_attention_call *call)
{
    const float score_unit = ak_attention_has_raw_scores(desc) ? desc->scale : 1;
    return (attention_args){
        .flags = (rows_are_aligned(desc, call) ? CALL_ALIGNED : 0) |
                 (call->operands[VIEW_LSE].buffer ? CALL_HAS_LSE : 0) |
                 (call->operands[VIEW_KV_LENS].buffer ? CALL_HAS_KV_LENS : 0) |
                 (call->operands[VIEW_SINKS].buffer ? CALL_HAS_SINKS : 0) |
                 (call->operands[VIEW_STATS].buffer ? CALL_HAS_STATS : 0) |
                 (call->has_offset ? CALL_HAS_OFFSET : 0) |
                 (desc->flags & AK_ATTENTION_PACKED ? CALL_PACKED : 0),
        .batch_count = call->batch_count,
        .head_count = desc->head_count,
        .group_size = desc->head_count / desc->kv_head_count,
        .q_len = call->q_len,
        .kv_len = call->kv_len,
        .offset = call->offset,
        .page_count = call->page_count,
        .window_left = desc->window_left,
        .window_right = desc->window_right,
        .mask_key_stride = call->mask_key_stride,
        .dot_scale = desc->softcap != 0 ? desc->scale / desc->softcap : desc->scale,
        .softcap = desc->softcap,
        .score_unit = score_unit,
        .log2_scale = score_unit * LOG2_E,
        .max_slack = MAX_LOG2_WEIGHT / (score_unit * LOG2_E),
        .scale = desc->scale,
        .kv_capacity = call->kv_capacity,
        .max_q_len = desc->max_q_len,
        .max_kv_len = ak_attention_most_keys(desc, call),
        .tile_heads = 1,
        .split_count = 1,
    };
}

ak_status ak_attention_count_tiles(attention_args *args, uint32_t row_count, uint32_t head_count,
                                   uint32_t slice_count, uint64_t *tile_count)
{
    const bool packed = args->flags & CALL_PACKED;
    args->row_tile_count = packed && row_count
                               ? row_count / args->tile_rows + args->batch_count + PACKED_GAPS
                               : (uint32_t)ak_divide_up(row_count, args->tile_rows);
    *tile_count = ak_saturating_multiply((uint64_t)args->row_tile_count * head_count,
                                         packed ? 1 : args->batch_count);
    if (*tile_count > INT32_MAX / slice_count)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "the call has %" PRIu64 " tiles, more than one call can hold; cut the batch",
                       *tile_count);
    return AK_OK;
}

/* A call as it is cut into tiles. */
typedef struct tiled_call {
    const ak_attention_design *design;
    const ak_attention_tiling *tiling;
    const ak_attention_call *call;
    attention_args args;
    uint32_t longest_kv_len;
    uint64_t tile_count;
    bool lengths_on_device;
} tiled_call;

/* An upper bound on the keys of a tile, which falls along the tiles of a single run when attention
 * is causal. */
static double tile_keys(const tiled_call *tiled, uint64_t tile)
{
    const attention_args *args = &tiled->args;
    double keys =
        ak_attention_visible_keys(&tiled->design->desc, args->tile_rows, tiled->longest_kv_len);
    if (!tiled->lengths_on_device && args->window_left == UNBOUNDED_WINDOW) {
        const double offset =
            tiled->call->has_offset ? args->offset : (double)args->kv_len - args->q_len;
        const double share = 1 - (double)tile / (double)tiled->tile_count;
        keys = fmin(keys,
                    fmax(share * args->q_len + offset + args->window_right, 0) + args->tile_rows);
    }
    return keys;
}

static double group_ns(const tiled_call *tiled, uint64_t tile)
{
    const ak_attention_desc *desc = &tiled->design->desc;
    const ak_attention_tiling *tiling = tiled->tiling;
    const ak_attention_kernel *kernel = tiled->design->base.variant->kernel;
    const double keys = tile_keys(tiled, tile) / tiled->args.split_count + tiling->step_keys;
    const double dims = desc->head_size + (double)desc->value_head_size / tiling->slice_count;
    const double key_bytes = (double)(ak_dtype_bytes(desc->k_dtype, desc->head_size) +
                                      ak_dtype_bytes(desc->v_dtype, desc->value_head_size));
    /* The row tiles of a sequence find its keys in cache. */
    return ak_target_estimate_ns(tiled->design->base.target, kernel->on_matrix_units,
                                 2 * dims * keys * tiling->rows,
                                 keys * key_bytes / tiled->args.row_tile_count);
}

static ak_status emit_tiles(tiled_call *tiled, uint64_t first, uint64_t count,
                            const ak_launch_sink *sink)
{
    const ak_attention_design *design = tiled->design;
    const uint32_t splits = tiled->args.split_count;
    ak_launch launch = {
        .program_index = tiled->tiling->program_index,
        .group_count = (uint32_t)(count * splits * tiled->tiling->slice_count),
        .first_group_ns = group_ns(tiled, first),
        .last_group_ns = group_ns(tiled, first + count - 1),
        .is_upper_bound = tiled->lengths_on_device,
        .fault_view = ak_attention_fault_view(&design->desc, tiled->call),
    };
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    if (kernel->goes_head_by_head && splits == 1)
        launch.first_group_ns = launch.last_group_ns = group_ns(tiled, count / 2);
    if (tiled->args.run_columns) { /* each run starts with the longest tiles again */
        launch.is_upper_bound = launch.last_group_ns < launch.first_group_ns;
        launch.last_group_ns = launch.first_group_ns;
    }
    tiled->args.first_tile = (uint32_t)first;
    ak_launch_set_args(&launch, &tiled->args, sizeof tiled->args, tiled->call->operands,
                       ATTENTION_VIEW_COUNT);
    AK_TRY(sink->take(sink->user, &launch));
    if (splits == 1)
        return AK_OK;

    launch.program_index = design->merge_program_index;
    launch.group_count = (uint32_t)(count * tiled->args.partial_rows *
                                    ak_divide_up(design->desc.value_head_size, MERGE_COLUMNS));
    const double merged = (double)MERGE_COLUMNS * AK_MAX(splits, 64);
    launch.first_group_ns =
        ak_target_estimate_ns(design->base.target, false, 16 * merged, 4 * merged);
    launch.last_group_ns = launch.first_group_ns;
    return sink->take(sink->user, &launch);
}

/* Groups that run together share their keys in the cache when they are of few heads. A run has
 * enough tiles to fill the device. With a mask, the heads had better share that. */
static uint32_t run_columns(const tiled_call *tiled)
{
    const ak_attention_design *design = tiled->design;
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    const attention_args *args = &tiled->args;
    if (!kernel->on_matrix_units || tiled->lengths_on_device || design->desc.mask_dtype ||
        args->split_count > 1)
        return 0;
    const uint32_t columns = (uint32_t)(tiled->tile_count / args->row_tile_count);
    const uint32_t filling = ak_attention_filling_groups(design->base.target, tiled->tiling);
    const uint32_t least = AK_MAX(filling / args->row_tile_count, 1) * args->group_size;
    for (uint32_t run = least; run <= AK_MIN(columns / 2, 2 * least); run++)
        if (columns % run == 0)
            return run;
    return 0;
}

static ak_status emit_survey(tiled_call *tiled, const ak_launch_sink *sink)
{
    const ak_attention_design *design = tiled->design;
    const ak_operand *mask = &tiled->call->operands[VIEW_MASK];
    attention_args *args = &tiled->args;
    const uint64_t tile_count = (uint64_t)args->row_tile_count *
                                (mask->stride_bytes[0] ? args->batch_count : 1) *
                                (mask->stride_bytes[1] ? args->head_count : 1);
    if (!design->survey_program_index || !args->mask_key_stride || tile_count > AK_SURVEY_TILES ||
        (uint64_t)args->q_len * args->kv_len < AK_SURVEY_LEAST_SCORES)
        return AK_OK;
    const uint64_t vector_bytes = ak_dtype_bytes(design->desc.mask_dtype, 4);
    args->flags |=
        CALL_HAS_SURVEY |
        (args->kv_len % 4 == 0 && ak_operand_is_aligned(mask, vector_bytes) ? CALL_MASK_ALIGNED
                                                                            : 0);
    args->survey_offset = (uint32_t)design->partial_bytes;
    tiled->lengths_on_device = true;

    const double vectors = (mask->stride_bytes[2] ? args->tile_rows : 8) * (args->kv_len / 4.0);
    ak_launch launch = {
        .program_index = design->survey_program_index,
        .group_count = (uint32_t)tile_count,
        .first_group_ns = ak_target_estimate_ns(design->base.target, false, 32 * vectors,
                                                vectors * (double)vector_bytes),
    };
    launch.last_group_ns = launch.first_group_ns;
    ak_launch_set_args(&launch, args, sizeof *args, tiled->call->operands, ATTENTION_VIEW_COUNT);
    return sink->take(sink->user, &launch);
}

ak_status ak_attention_schedule(const ak_attention_design *design, const ak_attention_call *call,
                                const ak_launch_sink *sink)
{
    const ak_attention_desc *desc = &design->desc;
    const bool packed = desc->flags & AK_ATTENTION_PACKED;
    if ((call->batch_count == 0 && !packed) || call->q_len == 0)
        return AK_OK;
    const ak_attention_phase phase =
        design->tilings[AK_DECODE].rows && call->q_len <= AK_MAX_DECODE_QUERIES ? AK_DECODE
                                                                                : AK_PREFILL;
    tiled_call tiled = {
        .design = design,
        .tiling = &design->tilings[phase],
        .call = call,
        .args = ak_attention_describe_call(desc, call),
        .longest_kv_len = AK_MIN(call->kv_len, desc->max_kv_len),
        .lengths_on_device = packed || call->operands[VIEW_KV_LENS].buffer,
    };
    attention_args *args = &tiled.args;
    args->tile_rows = tiled.tiling->rows;
    args->tile_heads = phase == AK_DECODE ? args->group_size : 1;
    const uint32_t rows = call->q_len * args->tile_heads;
    args->partial_rows = AK_MIN(rows, args->tile_rows);
    AK_TRY(ak_attention_count_tiles(args, rows, desc->head_count / args->tile_heads,
                                    tiled.tiling->slice_count, &tiled.tile_count));
    args->split_count = ak_attention_split_count(design, phase, tiled.longest_kv_len,
                                                 args->max_kv_len, tiled.tile_count);

    if (phase == AK_PREFILL) {
        AK_TRY(emit_survey(&tiled, sink));
        args->run_columns = run_columns(&tiled);
    }
    uint64_t batch_tiles = tiled.tile_count;
    if (args->split_count > 1)
        batch_tiles = design->partial_bytes / PARTIAL_BYTES(desc->value_head_size) /
                      args->partial_rows / args->split_count;
    for (uint64_t first = 0; first < tiled.tile_count; first += batch_tiles)
        AK_TRY(emit_tiles(&tiled, first, AK_MIN(batch_tiles, tiled.tile_count - first), sink));
    return AK_OK;
}
