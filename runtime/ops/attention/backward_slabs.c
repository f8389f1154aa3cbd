/* When a call keeps dS in the workspace, so that dQ takes one product in place of three, and how
 * many heads go at once. ops/attention/kernels/backward_slab.h has the layout. */
#include <math.h>

#include "base/arithmetic.h"
#include "ops/attention/backward.h"

enum {
    MOST_TRIED_CUTS = 64,
    IDLE_ROWS = 256 /* a slab's dispatches cost about as much as this many streamed rows, */
};

static const double idle_share = 0.25; /* and its last groups this share of the longest */

/* Past the first slowdown, computing dS again is as fast. The second is worth half the memory. */
static const double most_slowdown = 1.15;
static const double thrifty_slowdown = 1.1;

/* A strip has room up to the last query or, if that is less in all, to the end of the window. */
static ak_slabs lay_strips(const ak_backward_design *design, const attention_args *args)
{
    const ak_attention_tiling *tiling = &design->tilings[AK_GRADIENT_K];
    const int64_t keys = tiling->rows, step = tiling->step_keys;
    /* With lengths on the device, it is only a bound. */
    const int64_t offset =
        args->flags & CALL_HAS_OFFSET ? args->offset : (int64_t)args->max_kv_len - args->q_len;
    const bool knows_offset = args->flags & CALL_HAS_OFFSET || !(args->flags & CALL_HAS_KV_LENS);
    const int64_t lead = offset + design->desc.window_right + (keys % step ? step : 0);
    const int64_t all_strips = (int64_t)ak_divide_up(args->max_kv_len, keys);
    const int64_t level = AK_MIN((int64_t)ak_divide_up(AK_MAX(lead, 0), keys), all_strips);
    const int64_t queries = (int64_t)ak_round_up(args->q_len, step);
    const int64_t late = AK_MIN(all_strips - level, (int64_t)ak_divide_up(queries, keys));
    const int64_t triangle = (level + late) * queries - late * (late - 1) / 2 * keys;
    const int64_t reach = (level + 1) * keys - offset + design->desc.window_left + step;
    const int64_t band = (int64_t)ak_round_up(AK_MAX(reach, 1), 8);
    const bool is_band = knows_offset && (level + late) * band < triangle;
    return (ak_slabs){
        .level_strips = (uint32_t)level,
        .strip_queries = (uint32_t)(is_band ? band : queries),
        .strip_loss = is_band ? 0 : (uint32_t)keys,
        .head_bytes = ak_saturating_multiply(is_band ? (level + late) * band : triangle, 2 * keys),
    };
}

/* The time of one slab, where that of its longest tile is 1. Even tiles go in whole waves. */
static double slab_time(const ak_backward_design *design, const attention_args *args,
                        const ak_slabs *slabs, uint64_t columns)
{
    const ak_attention_tiling *tiling = &design->tilings[AK_GRADIENT_K];
    const uint64_t strips = ak_divide_up(args->max_kv_len, tiling->rows);
    const double longest_tiles =
        (double)slabs->head_bytes / (2.0 * tiling->rows * slabs->strip_queries);
    const double splits =
        ak_backward_split_count(design, columns, args->q_len, args->kv_len, columns * strips);
    const double waves = splits * (double)columns * longest_tiles /
                         ak_attention_filling_groups(design->base.target, tiling);
    const bool is_even = longest_tiles > 0.75 * (double)strips;
    const double idle = (idle_share + (double)IDLE_ROWS / slabs->strip_queries) / args->group_size;
    return (is_even ? ceil(waves) : fmax(waves, 1)) / splits + idle;
}

ak_slabs ak_backward_cut_slabs(const ak_backward_design *design, const attention_args *args)
{
    if (!design->slab_bytes || !(args->flags & CALL_ALIGNED))
        return (ak_slabs){0};
    ak_slabs slabs = lay_strips(design, args);
    const uint64_t all = (uint64_t)args->batch_count * design->desc.kv_head_count;
    if (!slabs.head_bytes || !all)
        return slabs;
    const uint64_t room = AK_MIN(design->slab_bytes / slabs.head_bytes / args->group_size, all);
    const double least_time = slab_time(design, args, &slabs, all);
    slabs.slowdown = most_slowdown;
    for (uint64_t columns = room; columns > 0 && room - columns < MOST_TRIED_CUTS; columns--) {
        const uint64_t whole_slabs = all / columns;
        const double time = (double)whole_slabs * slab_time(design, args, &slabs, columns) +
                            (all % columns ? slab_time(design, args, &slabs, all % columns) : 0);
        if (time / least_time <= slabs.slowdown) {
            slabs.slowdown = time / least_time;
            slabs.columns = (uint32_t)columns;
        }
    }
    return slabs;
}

void ak_backward_size_slab(ak_backward_design *design, uint64_t most_bytes)
{
    const ak_attention_desc *desc = &design->desc;
    const attention_args largest = {
        .flags = CALL_ALIGNED,
        .batch_count = (uint32_t)AK_MAX(desc->max_query_count / desc->max_q_len, 1),
        .group_size = ak_attention_group_size(desc),
        .q_len = desc->max_q_len,
        .kv_len = desc->max_kv_len,
        .max_kv_len = desc->max_kv_len,
    };
    const bool can_keep =
        !(desc->flags & AK_ATTENTION_PACKED) && ak_attention_has_whole_chunks(desc);
    ak_backward_design roomy = *design;
    roomy.slab_bytes =
        can_keep ? AK_MIN(most_bytes, design->base.target->facts.max_allocation_bytes / 2) : 0;
    roomy.partial_bytes = AK_MOST_KEY_PARTIAL_BYTES;
    ak_slabs slabs = ak_backward_cut_slabs(&roomy, &largest);
    while (slabs.columns && (!design->slab_bytes || slabs.slowdown <= thrifty_slowdown)) {
        const uint64_t column_bytes = slabs.head_bytes * largest.group_size;
        design->slab_columns = slabs.columns;
        design->slab_bytes = slabs.columns * column_bytes;
        roomy.slab_bytes = AK_MIN(ak_divide_up(slabs.columns, 2), slabs.columns - 1) * column_bytes;
        slabs = ak_backward_cut_slabs(&roomy, &largest);
    }
}
