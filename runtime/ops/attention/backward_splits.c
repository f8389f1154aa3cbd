/* When the queries of a tile of keys are split among groups. With few KV heads there are few such
 * tiles, and the first of a causal sequence would keep the device waiting. */
#include <math.h>

#include "base/arithmetic.h"
#include "ops/attention/backward.h"

enum {
    LEAST_SPLIT_ROWS = 256, /* a group's two ends take about as long as this many streamed rows */
    MOST_SPLITS = 16
};

/* The longest group may run this many times as long as an even share of all the work. */
static const double tolerated_length = 1.25;

static uint64_t tile_bytes(const ak_backward_design *design)
{
    return (uint64_t)design->tilings[AK_GRADIENT_K].rows *
           KEY_PARTIAL_BYTES(design->desc.head_size, design->desc.value_head_size);
}

/* Of sequences that all have these lengths. */
static uint32_t wanted_splits(const ak_backward_design *design, double columns, double q_len,
                              double kv_len)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_tiling *tiling = &design->tilings[AK_GRADIENT_K];
    const double longest = ak_attention_visible_keys(desc, tiling->rows, (uint32_t)q_len);
    const double tiles = columns * ceil(kv_len / tiling->rows);
    const bool is_triangle = desc->window_right == 0 && desc->window_left == UNBOUNDED_WINDOW;
    const double mean_share = is_triangle ? 1 - fmin(q_len / fmax(kv_len, 1), 1) / 2 : 1;
    const double even_share =
        tiles * mean_share / ak_attention_filling_groups(design->base.target, tiling);
    if (tiles == 0)
        return 1;
    const double most = floor(longest * ak_attention_group_size(desc) / LEAST_SPLIT_ROWS);
    return (uint32_t)fmax(fmin(fmin(ceil(1 / (tolerated_length * even_share)), most), MOST_SPLITS),
                          1);
}

uint32_t ak_backward_split_count(const ak_backward_design *design, uint64_t columns, uint32_t q_len,
                                 uint32_t kv_len, uint64_t tile_count)
{
    if (!design->partial_bytes || !tile_count)
        return 1;
    const ak_attention_desc *desc = &design->desc;
    const double sequences =
        desc->flags & AK_ATTENTION_PACKED ? fmax((double)columns / desc->kv_head_count, 1) : 1;
    const uint64_t room = design->partial_bytes / tile_bytes(design) / tile_count;
    const uint32_t wanted =
        wanted_splits(design, (double)columns, q_len / sequences, kv_len / sequences);
    return (uint32_t)AK_MAX(AK_MIN(wanted, room), 1);
}

static uint64_t wanted_bytes(const ak_backward_design *design, double columns)
{
    const ak_attention_desc *desc = &design->desc;
    const uint32_t splits = wanted_splits(design, columns, desc->max_q_len, desc->max_kv_len);
    const double spare_tiles = desc->flags & AK_ATTENTION_PACKED ? 1 + PACKED_GAPS : 0;
    const double bytes =
        (double)tile_bytes(design) * columns *
        (ceil((double)desc->max_kv_len / design->tilings[AK_GRADIENT_K].rows) + spare_tiles);
    const double fitting = fmin(splits, floor(AK_MOST_KEY_PARTIAL_BYTES / bytes));
    return fitting < 2 ? 0 : (uint64_t)ceil(fitting * bytes / 16) * 16;
}

uint64_t ak_backward_partial_bytes(const ak_backward_design *design)
{
    const ak_attention_desc *desc = &design->desc;
    const double sequences = fmax((double)desc->max_query_count / desc->max_q_len, 1);
    return AK_MAX(wanted_bytes(design, sequences * desc->kv_head_count),
                  wanted_bytes(design, design->slab_columns));
}
