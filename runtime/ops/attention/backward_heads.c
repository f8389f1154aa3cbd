/* A group may take a whole KV head of one sequence, a tile of keys after another, and add to dQ as
 * it goes. That spares the pass for dQ, and so two of seven products, but there are far fewer
 * groups. dQ itself holds the sums, so it must be f32. */
#include "base/arithmetic.h"
#include "ops/attention/backward.h"

enum {
    ONE_PASS_PRODUCTS = 5,
    TWO_PASS_PRODUCTS = 7,
    MOST_GROUP_SCORES = 1 << 23 /* in one dispatch, so that a stream can still be sliced */
};

bool ak_backward_suits_whole_heads(const ak_backward_design *design, const ak_attention_call *call)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_backward_kernel *kernel = design->base.variant->kernel;
    const uint64_t heads = (uint64_t)call->batch_count * desc->kv_head_count;
    const uint64_t units = design->base.target->profile.compute_units;
    return kernel->takes_whole_heads && desc->dtype == AK_F32 &&
           !(desc->flags & AK_ATTENTION_PACKED) && call->kv_capacity &&
           ONE_PASS_PRODUCTS * ak_round_up(heads, units) < TWO_PASS_PRODUCTS * heads;
}

ak_status ak_backward_schedule_whole_heads(const ak_backward_design *design, attention_args args,
                                           const ak_attention_call *call,
                                           const ak_launch_sink *sink)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_tiling *tiling = &design->tilings[AK_GRADIENT_K];
    args.flags |= CALL_WHOLE_HEADS;
    args.tile_rows = tiling->rows;
    args.head_tile_count = desc->kv_head_count;
    args.row_tile_count = (uint32_t)ak_divide_up(call->kv_capacity, tiling->rows);
    args.run_columns = 1;
    args.end_step = 0;
    const uint64_t tile_scores =
        (uint64_t)tiling->rows * args.group_size *
        AK_MAX(ak_attention_visible_keys(desc, tiling->rows, call->q_len), 1);
    const double tile_ns = ak_target_estimate_ns(
        design->base.target, false,
        ONE_PASS_PRODUCTS * (double)tile_scores * (desc->head_size + desc->value_head_size), 0);
    ak_launch launch = {.program_index = tiling->program_index,
                        .group_count = call->batch_count * desc->kv_head_count,
                        .is_upper_bound = desc->window_right != UNBOUNDED_WINDOW ||
                                          desc->mask_dtype || call->operands[VIEW_KV_LENS].buffer ||
                                          call->kv_len < call->kv_capacity,
                        .fault_view = ak_attention_fault_view(desc, call)};
    while (args.end_step < args.row_tile_count) {
        args.first_step = args.end_step;
        args.end_step = (uint32_t)AK_MIN(
            args.first_step + ak_divide_up(MOST_GROUP_SCORES, tile_scores), args.row_tile_count);
        launch.first_group_ns = launch.last_group_ns = tile_ns * (args.end_step - args.first_step);
        ak_attention_set_args(&launch, args, call, BACKWARD_VIEW_COUNT);
        AK_TRY(sink->take(sink->user, &launch));
    }
    return AK_OK;
}
