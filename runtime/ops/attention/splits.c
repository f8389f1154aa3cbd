/* When and how a call's keys are split among groups, so that they fill the device.
 *
 * Groups run in waves. Tiles that make whole waves stay whole, and those of the last wave are split
 * in whichever way a model of their time finds shortest: all alike, or so that most of them make
 * one whole wave and the few left over make another, of shorter groups. */
#include <math.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/plan.h"

enum {
    SETUP_KEYS = 96, /* a group takes as long outside its loop as it does over this many keys */
    SPLIT_WAVES = 2, /* the workspace has room for this many waves of splits, */
    MOST_PARTIAL_BYTES = 48 << 20, /* if they fit in this */
    MOST_WAVES = 8                 /* after so many, the last matters little */
};

static const double even_share = 0.8; /* tiles are alike when their mean is this near the longest */
static const double least_gain = 0.97;     /* a split must take at most this much of the time */
static const double lone_group_time = 0.5; /* with a unit to itself, against a full one */

double ak_attention_key_ns(const ak_attention_design *design, const ak_attention_tiling *tiling,
                           double sharing_tiles)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    const double dims = desc->head_size + desc->value_head_size;
    /* Unpacking a quantised cache takes about the time that its fewer bytes save. */
    const double key_bytes =
        fmax(2 * dims, (double)(ak_dtype_bytes(desc->k_dtype, desc->head_size) +
                                ak_dtype_bytes(desc->v_dtype, desc->value_head_size)));
    /* A matrix kernel's idle subgroups take a share of the keys. */
    const double rows = kernel->on_matrix_units && tiling == &design->tilings[AK_DECODE]
                            ? tiling->rows / 2.0
                            : tiling->rows;
    return ak_target_estimate_ns(design->base.target, kernel->on_matrix_units, 2 * dims * rows,
                                 key_bytes / (tiling->waits_for_loads ? 1 : sharing_tiles));
}

static double wave_count(const ak_attention_design *design, const ak_attention_tiling *tiling,
                         uint64_t group_count)
{
    const uint32_t filling = ak_attention_filling_groups(design->base.target, tiling);
    const uint64_t whole = group_count / filling;
    const uint64_t left =
        ak_divide_up(group_count % filling, design->base.target->profile.compute_units);
    const double load = (double)left / tiling->groups_per_unit;
    return (double)whole + (left ? lone_group_time + (1 - lone_group_time) * load : 0);
}

/* Of `tile_count` tiles that run together, each split that many ways. */
static double estimate_ns(const ak_attention_design *design, const ak_attention_tiling *tiling,
                          const ak_attention_load *load, uint64_t tile_count, uint32_t splits)
{
    const uint32_t filling = ak_attention_filling_groups(design->base.target, tiling);
    const double waves = wave_count(design, tiling, tile_count * splits);
    const double step = tiling->step_keys;
    const double longest = ceil(load->longest_keys / step / splits) * step + SETUP_KEYS;
    const double mean = ceil(load->mean_keys / step / splits) * step + SETUP_KEYS;
    const double keys = fmax(longest * fmin(waves, 1), mean * waves);
    const uint32_t row_bytes = PARTIAL_BYTES(design->desc.value_head_size);
    const double partial_bytes = (double)tile_count * splits * load->rows * row_bytes;
    const double merge_ns =
        AK_DISPATCH_NS + ak_target_estimate_ns(design->base.target, false, 0, 2 * partial_bytes);
    return keys * filling * ak_attention_key_ns(design, tiling, load->sharing_tiles) +
           (splits > 1 ? merge_ns : 0);
}

typedef struct timed_split {
    uint32_t count;
    double ns;
} timed_split;

/* Only counts that just fill some number of groups on each unit can be best. */
static timed_split best_split(const ak_attention_design *design, const ak_attention_tiling *tiling,
                              const ak_attention_load *load, uint64_t tile_count, uint64_t most)
{
    const uint64_t units = design->base.target->profile.compute_units;
    const uint64_t steps = ak_divide_up((uint64_t)load->longest_keys, tiling->step_keys);
    timed_split best = {1, estimate_ns(design, tiling, load, tile_count, 1)};
    for (uint64_t each = 1; each <= (uint64_t)SPLIT_WAVES * tiling->groups_per_unit; each++) {
        const uint64_t wanted =
            AK_MIN(AK_MIN(each * units / tile_count, AK_MIN(most, AK_MAX_SPLITS)), steps);
        if (wanted < 2)
            continue;
        const uint32_t splits = (uint32_t)ak_divide_up(steps, ak_divide_up(steps, wanted));
        const double ns = estimate_ns(design, tiling, load, tile_count, splits);
        if (ns < least_gain * best.ns)
            best = (timed_split){splits, ns};
    }
    return best;
}

/* What the caller asks for, and what the watchdog or a driver's loop limit demands. */
static uint32_t forced_splits(const ak_attention_design *design, const ak_attention_tiling *tiling,
                              uint32_t most_keys)
{
    const uint32_t keys = ak_attention_visible_keys(&design->desc, tiling->rows, most_keys);
    return (uint32_t)AK_MAX(AK_MAX(ak_divide_up(keys, tiling->max_group_keys), design->base.splits),
                            1);
}

ak_key_cut ak_attention_cut_keys(const ak_attention_design *design,
                                 const ak_attention_tiling *tiling, const ak_attention_load *load)
{
    const uint32_t filling = ak_attention_filling_groups(design->base.target, tiling);
    const uint32_t forced = forced_splits(design, tiling, load->most_keys);
    const bool is_even =
        load->mean_keys >= even_share * load->longest_keys && load->busy_tiles == load->tile_count;
    const uint64_t busy = load->busy_tiles % filling;
    const uint64_t whole = load->busy_tiles - busy;
    const uint64_t room =
        design->partial_bytes / PARTIAL_BYTES(design->desc.value_head_size) / load->rows;
    ak_key_cut cut = {.split_count = forced};
    if (!design->base.splits && busy &&
        (whole == 0 || (is_even && forced == 1 && whole <= (uint64_t)MOST_WAVES * filling))) {
        const timed_split alike =
            best_split(design, tiling, load, busy, room / (load->tile_count - whole));
        cut.split_count = AK_MAX(alike.count, forced);
        const uint32_t splits = (uint32_t)ak_divide_up(filling, busy);
        const uint64_t rest = busy - filling / splits;
        if (is_even && forced == 1 && rest && filling <= room && splits <= AK_MAX_SPLITS) {
            const timed_split last = best_split(design, tiling, load, rest, room / rest);
            const double ns =
                estimate_ns(design, tiling, load, busy - rest, splits) + AK_DISPATCH_NS + last.ns;
            if (ns < least_gain * alike.ns && last.count > 1)
                cut = (ak_key_cut){0, splits, rest, last.count};
        }
    }
    cut.whole_tiles = cut.split_count == 1 ? load->tile_count : forced > 1 ? 0 : whole;
    return cut;
}

/* A square causal call that fills the device ends with short tiles, and so needs no split. */
static bool may_gain_from_splits(const ak_attention_design *design,
                                 const ak_attention_tiling *tiling, uint32_t rows)
{
    const ak_attention_desc *desc = &design->desc;
    const uint64_t filling = ak_attention_filling_groups(design->base.target, tiling);
    const uint64_t least_tiles = (uint64_t)desc->min_q_len * desc->head_count / tiling->rows;
    const bool is_triangle = desc->window_right == 0 && desc->window_left == UNBOUNDED_WINDOW &&
                             desc->max_kv_len <= 2ull * desc->min_q_len;
    if (design->base.splits || least_tiles >= (is_triangle ? 1 : MOST_WAVES + 1) * filling)
        return false;
    const double keys = ak_attention_visible_keys(desc, tiling->rows, desc->max_kv_len);
    const ak_attention_load alone = {
        .rows = rows, .sharing_tiles = 1, .longest_keys = keys, .mean_keys = keys};
    return keys > SETUP_KEYS && best_split(design, tiling, &alone, 1, AK_MAX_SPLITS).count > 1;
}

uint64_t ak_attention_partial_bytes(const ak_attention_design *design,
                                    const ak_attention_tiling *tiling)
{
    const ak_attention_desc *desc = &design->desc;
    uint64_t rows = tiling->rows;
    if (!(desc->flags & AK_ATTENTION_PACKED))
        rows = AK_MIN(rows, (uint64_t)desc->max_q_len * desc->head_count / desc->kv_head_count);
    const uint64_t split_bytes = rows * PARTIAL_BYTES(desc->value_head_size);
    const uint32_t forced = forced_splits(design, tiling, desc->max_kv_len);
    if (forced == 1 && !may_gain_from_splits(design, tiling, (uint32_t)rows))
        return 0;
    const uint64_t filling = ak_attention_filling_groups(design->base.target, tiling);
    return AK_MAX(forced, AK_MIN(SPLIT_WAVES * filling, MOST_PARTIAL_BYTES / split_bytes)) *
           split_bytes;
}
