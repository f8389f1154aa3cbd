/* Turns an attention call into launches. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/plan.h"

_Static_assert(sizeof(attention_args) <= AK_MAX_ARGS_BYTES && sizeof(attention_args) % 16 == 0,
               "the block must fit a launch, and be laid out as std140 would");

enum {
    MOST_MERGE_LANE_BITS = 4,
    MOST_MERGE_ROUNDS = 4
};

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

static bool values_are_in_keys(const ak_attention_call *call)
{
    const ak_operand *k = &call->operands[VIEW_K], *v = &call->operands[VIEW_V];
    return k->buffer == v->buffer && k->offset_bytes == v->offset_bytes &&
           memcmp(k->stride_bytes, v->stride_bytes, sizeof k->stride_bytes) == 0;
}

attention_args ak_attention_describe_call(const ak_attention_desc *desc,
                                          const ak_attention_call *call)
{
    const float score_unit = ak_attention_has_raw_scores(desc) ? desc->scale : 1;
    return (attention_args){
        .flags = (rows_are_aligned(desc, call) ? CALL_ALIGNED : 0) |
                 (values_are_in_keys(call) ? CALL_VALUES_IN_KEYS : 0) |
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
        .mask_batches = call->mask_batches,
        .mask_heads = call->mask_heads,
        .seed_low = (uint32_t)call->seed,
        .seed_high = (uint32_t)(call->seed >> 32),
        .least_kept = (uint32_t)fmin(ldexp(desc->dropout, 32), UINT32_MAX),
        .kept_factor = desc->dropout < 1 ? (float)(1 / (1.0 - desc->dropout)) : 0,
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
        .head_tile_count = desc->head_count,
        .split_count = 1,
    };
}

void ak_attention_set_args(ak_launch *launch, attention_args args, const ak_attention_call *call,
                           uint32_t view_count)
{
    if (!args.run_columns)
        args.run_columns = args.head_tile_count * (args.flags & CALL_PACKED ? 1 : args.batch_count);
    args.mask_batches_magic = ak_divisor_magic(args.mask_batches);
    args.mask_heads_magic = ak_divisor_magic(args.mask_heads);
    args.tile_heads_magic = ak_divisor_magic(args.tile_heads);
    args.head_tile_count_magic = ak_divisor_magic(args.head_tile_count);
    args.row_tile_count_magic = ak_divisor_magic(args.row_tile_count);
    args.run_columns_magic = ak_divisor_magic(args.run_columns);
    args.split_count_magic = ak_divisor_magic(args.split_count);
    args.tile_rows_magic = ak_divisor_magic(args.tile_rows);
    args.merge_groups_magic = ak_divisor_magic(args.merge_groups);
    args.group_size_magic = ak_divisor_magic(args.group_size);
    ak_launch_set_args(launch, &args, sizeof args, call->operands, view_count);
}

ak_status ak_attention_count_tiles(attention_args *args, uint32_t row_count, uint32_t head_count,
                                   uint64_t *tile_count)
{
    const bool packed = args->flags & CALL_PACKED;
    args->row_tile_count = packed && row_count
                               ? row_count / args->tile_rows + args->batch_count + PACKED_GAPS
                               : (uint32_t)ak_divide_up(row_count, args->tile_rows);
    *tile_count = ak_saturating_multiply((uint64_t)args->row_tile_count * head_count,
                                         packed ? 1 : args->batch_count);
    if (*tile_count > INT32_MAX)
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
    const ak_launch_sink *sink;
    attention_args args;
    uint32_t longest_kv_len;
    uint64_t tile_count;
    bool lengths_on_device;
} tiled_call;

/* An upper bound on the keys of the tiles that end this far through the queries, from 0 to 1. */
static double tile_keys(const tiled_call *tiled, double share)
{
    const attention_args *args = &tiled->args;
    const uint32_t queries = args->tile_rows / args->tile_heads + 1;
    const double keys =
        ak_attention_visible_keys(&tiled->design->desc, queries, tiled->longest_kv_len);
    if (tiled->lengths_on_device)
        return keys;
    const double offset =
        tiled->call->has_offset ? args->offset : (double)args->kv_len - args->q_len;
    return fmin(keys, fmax(share * args->q_len + offset + args->window_right, 0) + queries);
}

static ak_attention_load load_of(const tiled_call *tiled)
{
    const attention_args *args = &tiled->args;
    ak_attention_load load = {
        .tile_count = tiled->tile_count,
        .busy_tiles = tiled->tile_count,
        .rows = args->partial_rows,
        .sharing_tiles = args->row_tile_count,
        .longest_keys = tile_keys(tiled, 1),
        .mean_keys = (tile_keys(tiled, 0.25) + tile_keys(tiled, 0.75)) / 2,
        .most_keys = args->max_kv_len,
    };
    if (args->flags & CALL_PACKED) {
        const double batch = AK_MAX(args->batch_count, 1);
        const double rows = (double)args->q_len * args->tile_heads / batch;
        const double hidden = args->window_right == 0 ? args->q_len / batch / 2 : 0;
        load.sharing_tiles = ceil(rows / args->tile_rows);
        load.busy_tiles = (uint64_t)(load.sharing_tiles * batch) * args->head_tile_count;
        load.busy_tiles = AK_MIN(load.busy_tiles, load.tile_count - 1);
        load.mean_keys = fmin(fmax(args->kv_len / batch - hidden, 1), load.longest_keys);
    }
    return load;
}

static double group_ns(const tiled_call *tiled, uint64_t tile, uint32_t splits)
{
    const double keys = tile_keys(tiled, 1 - (double)tile / (double)tiled->tile_count);
    return (keys / splits + tiled->tiling->step_keys) *
           ak_attention_key_ns(tiled->design, tiled->tiling, tiled->args.row_tile_count);
}

static ak_status emit(const tiled_call *tiled, ak_launch *launch)
{
    launch->fault_view = ak_attention_fault_view(&tiled->design->desc, tiled->call);
    ak_attention_set_args(launch, tiled->args, tiled->call, ATTENTION_VIEW_COUNT);
    return tiled->sink->take(tiled->sink->user, launch);
}

/* Many splits of few rows take several threads for a vector, and few of many take several rounds.
 */
static ak_status emit_merge(tiled_call *tiled, uint64_t tile_count)
{
    const ak_attention_design *design = tiled->design;
    const ak_target *target = design->base.target;
    attention_args *args = &tiled->args;
    const uint32_t threads = design->base.programs[design->merge_program_index].group_threads;
    const uint64_t vectors = args->partial_rows * ak_divide_up(design->desc.value_head_size, 4);
    const uint64_t loads = tile_count * vectors / threads / target->profile.compute_units;
    args->merge_lane_bits = 0;
    while (args->merge_lane_bits < MOST_MERGE_LANE_BITS && threads >> args->merge_lane_bits > 1 &&
           MERGE_LOADS << args->merge_lane_bits < args->split_count &&
           loads << args->merge_lane_bits < 8)
        args->merge_lane_bits++;
    args->merge_rounds = (uint32_t)AK_MIN(AK_MAX(loads / 8, 1), MOST_MERGE_ROUNDS);
    const uint32_t group_vectors = args->merge_rounds * (threads >> args->merge_lane_bits);
    args->merge_groups = (uint32_t)ak_divide_up(vectors, group_vectors);

    const double merged = 4.0 * AK_MAX(group_vectors * args->split_count, MERGE_LOADS * threads);
    ak_launch launch = {.program_index = design->merge_program_index,
                        .group_count = (uint32_t)tile_count * args->merge_groups,
                        .first_group_ns =
                            ak_target_estimate_ns(target, false, 16 * merged, 4 * merged)};
    launch.last_group_ns = launch.first_group_ns;
    return emit(tiled, &launch);
}

/* `whole` tiles from `first`, and `split` more. */
static ak_status emit_tiles(tiled_call *tiled, uint64_t first, uint64_t whole, uint64_t split)
{
    attention_args *args = &tiled->args;
    args->first_tile = (uint32_t)first;
    args->whole_tiles = (uint32_t)whole;
    const uint32_t splits = whole ? 1 : args->split_count;
    ak_launch launch = {
        .program_index = tiled->tiling->program_index,
        .group_count = (uint32_t)(whole + split * args->split_count),
        .first_group_ns = group_ns(tiled, first, splits),
        .last_group_ns = group_ns(tiled, first + (whole ? whole : split) - 1, splits),
        .tail_groups = whole ? (uint32_t)split * args->split_count : 0,
        .tail_group_ns = group_ns(tiled, tiled->tile_count / 2, args->split_count),
        .is_upper_bound = tiled->lengths_on_device || args->flags & CALL_HAS_SURVEY,
    };
    if (args->run_columns) { /* each run starts with the longest tiles again */
        const uint64_t run_tiles = (uint64_t)args->run_columns * args->row_tile_count;
        const double shortest_ns = group_ns(tiled, tiled->tile_count - 1, splits);
        const bool starts_a_run = first % run_tiles == 0;
        launch.run_groups = (uint32_t)AK_MIN(run_tiles * splits, UINT32_MAX);
        launch.first_group_ns = group_ns(tiled, 0, splits);
        launch.last_group_ns = starts_a_run ? shortest_ns : launch.first_group_ns;
        launch.is_upper_bound |= shortest_ns < launch.last_group_ns;
    }
    AK_TRY(emit(tiled, &launch));
    return split ? emit_merge(tiled, split) : AK_OK;
}

/* Groups that run together share their keys in the cache when they are of few heads. A run has
 * enough tiles to fill the device. With a mask that is read in every step, the heads had better
 * share that. */
static uint32_t run_columns(const tiled_call *tiled)
{
    const ak_attention_design *design = tiled->design;
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    const attention_args *args = &tiled->args;
    if (kernel->goes_head_by_head)
        return args->split_count == 1;
    if (!kernel->on_matrix_units || args->flags & CALL_PACKED || args->row_tile_count <= 1 ||
        (design->desc.mask_dtype && !(args->flags & CALL_HAS_SURVEY)))
        return 0;
    const uint32_t columns = (uint32_t)(tiled->tile_count / args->row_tile_count);
    const uint32_t filling = ak_attention_filling_groups(design->base.target, tiled->tiling);
    const uint32_t least = AK_MAX(filling / args->row_tile_count, 1);
    for (uint32_t run = least; run <= AK_MIN(columns / 2, 2 * least); run++)
        if (columns % run == 0)
            return run;
    return 0;
}

static ak_status emit_survey(tiled_call *tiled)
{
    const ak_attention_design *design = tiled->design;
    const ak_operand *mask = &tiled->call->operands[VIEW_MASK];
    attention_args *args = &tiled->args;
    const uint32_t word_keys = 32 * tiled->tiling->step_keys;
    const uint64_t words = ak_divide_up(args->kv_len, word_keys);
    const uint64_t group_count = words * args->row_tile_count *
                                 (mask->stride_bytes[0] ? args->batch_count : 1) *
                                 (mask->stride_bytes[1] ? args->head_tile_count : 1);
    if (!design->survey_program_index || !args->mask_key_stride ||
        group_count >= AK_SURVEY_BYTES / SURVEY_WORD_BYTES ||
        !ak_attention_merits_survey(design, tiled->tiling, (double)tiled->tile_count, args->kv_len))
        return AK_OK;
    args->flags |=
        CALL_HAS_SURVEY | (ak_operand_is_aligned(mask, SURVEY_UNIT_BYTES) ? CALL_MASK_ALIGNED : 0);
    args->survey_offset = (uint32_t)design->partial_bytes;
    args->survey_words = (uint32_t)words;
    args->survey_step_keys = tiled->tiling->step_keys;
    if (tiled->call->is_surveyed)
        return AK_OK;

    const double rows = mask->stride_bytes[1]   ? args->partial_rows
                        : mask->stride_bytes[2] ? (double)args->partial_rows / args->tile_heads
                                                : 1;
    const double bytes =
        fmax(rows, SURVEY_ROWS) *
        (double)ak_dtype_bytes(design->desc.mask_dtype, AK_MIN(word_keys, args->kv_len));
    ak_launch launch = {
        .program_index = design->survey_program_index,
        .group_count = (uint32_t)group_count,
        .first_group_ns = ak_target_estimate_ns(design->base.target, false, 8 * bytes, bytes),
    };
    launch.last_group_ns = launch.first_group_ns;
    return emit(tiled, &launch);
}

/* Packed sequences go by their mean length. */
static const ak_attention_tiling *tiling_of(const ak_attention_design *design,
                                            const ak_attention_call *call)
{
    const bool packed = design->desc.flags & AK_ATTENTION_PACKED;
    const uint32_t sequences = packed ? AK_MAX(call->batch_count, 1) : 1;
    const uint32_t q_len = (uint32_t)ak_divide_up(call->q_len, sequences);
    const ak_attention_phase phase =
        ak_attention_is_brief(design, call->batch_count, q_len, call->kv_len / sequences)
            ? AK_DECODE
            : ak_attention_phase_of(design, q_len);
    return &design->tilings[design->tilings[phase].rows ? phase : AK_PREFILL + AK_DECODE - phase];
}

ak_status ak_attention_schedule(const ak_attention_design *design, const ak_attention_call *call,
                                const ak_launch_sink *sink)
{
    const ak_attention_desc *desc = &design->desc;
    const bool packed = desc->flags & AK_ATTENTION_PACKED;
    if ((call->batch_count == 0 && !packed) || call->q_len == 0)
        return AK_OK;
    tiled_call tiled = {
        .design = design,
        .tiling = tiling_of(design, call),
        .call = call,
        .sink = sink,
        .args = ak_attention_describe_call(desc, call),
        .longest_kv_len = AK_MIN(call->kv_len, desc->max_kv_len),
        .lengths_on_device = packed || call->operands[VIEW_KV_LENS].buffer,
    };
    attention_args *args = &tiled.args;
    const uint32_t heads = ak_attention_group_size(desc);
    args->tile_rows = tiled.tiling->rows;
    args->tile_heads = (uint64_t)call->q_len * heads <= AK_MAX_LENGTH ? heads : 1;
    args->head_tile_count = desc->head_count / args->tile_heads;
    const uint32_t rows = call->q_len * args->tile_heads;
    args->partial_rows = AK_MIN(rows, args->tile_rows);
    AK_TRY(ak_attention_count_tiles(args, rows, args->head_tile_count, &tiled.tile_count));

    const ak_attention_load load = load_of(&tiled);
    const ak_key_cut cut = ak_attention_cut_keys(design, tiled.tiling, &load);
    args->split_count = cut.split_count;
    AK_TRY(emit_survey(&tiled));
    args->run_columns = run_columns(&tiled);
    const uint64_t room = design->partial_bytes / PARTIAL_BYTES(desc->value_head_size) /
                          args->partial_rows / args->split_count;
    const uint64_t end = tiled.tile_count - cut.last_tiles;
    for (uint64_t first = 0, whole = cut.whole_tiles; first < end; whole = 0) {
        const uint64_t split = AK_MIN(room, end - first - whole);
        AK_TRY(emit_tiles(&tiled, first, whole, split));
        first += whole + split;
    }
    args->split_count = cut.last_split_count;
    return cut.last_tiles ? emit_tiles(&tiled, end, 0, cut.last_tiles) : AK_OK;
}
