/* The gradient of an additive mask, for CPUs. */
#define THREAD_FIELDS line sums[STEP_KEYS];

#include "runtime/ops/attention/kernels/backward_cpu_step.cl"

#include "runtime/ops/attention/kernels/backward_mask_tile.h"

FUNCTION float mask_sum_at(CONTEXT, uint row, uint key)
{
    return self.sums[key].lanes[row];
}

FUNCTION void add_scores(CONTEXT, mask_step found)
{
    self.tile = found.tile;
    load_own_rows(PASS);
    backward_step place = {found.tile.first_head, found.first_key};
    score_step step = weigh_step(PASS, found.keys, place,
                                 smaller(found.keys.end - found.first_key, STEP_KEYS), false);
    KEPT_FOR (uint index = 0u; index < step.line_count; index++) {
        EACH_VECTOR (v) {
            floats terms = self.gradients[index].vectors[v];
            ints counts = (lane_numbers() + to_int(v * LANES) < to_int(found.tile.row_count)) &
                          ~IS_MARKED(as_ints(terms));
            if (HAS_MASK_FACTORS != 0)
                terms *= self.rules.slopes.vectors[v];
            self.sums[index].vectors[v] += counts ? terms : (floats)(0.0f);
        }
    }
}

FUNCTION void differentiate(CONTEXT, uint group)
{
    score_tile own = locate_mask_tile(PASS, group);
    clear_lines(self.sums, STEP_KEYS);
    bool is_broken = false;
    KEPT_FOR (uint index = args.first_step; index < args.end_step; index++) {
        mask_step found = locate_mask_step(PASS, own, index);
        is_broken = is_broken || found.tile.is_broken;
        if (found.is_seen)
            add_scores(PASS, found);
    }
    KEPT_FOR (uint row = 0u; row < TILE_ROWS; row++) {
        for (uint key = 0u; key < STEP_KEYS; key++)
            store_mask_element(PASS, own, row, key, is_broken);
    }
}

DEFINE_ENTRY(differentiate)
