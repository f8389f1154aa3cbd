/* The sizes of ops/attention/kernels/attention_direct.h. */
#include "base/arithmetic.h"
#include "ops/attention/plan.h"

enum {
    KEY_LANES = 8,
    MOST_STEP_KEYS = 256,
    MOST_VALUE_PASSES = 16, /* vectors of V in a thread's registers */
    WIDEST_HEAD = 256
};

ak_status ak_attention_shape_direct(const ak_attention_design *design, uint32_t threads,
                                    ak_attention_tiling *tiling, ak_program_spec *spec)
{
    const ak_attention_desc *desc = &design->desc;
    const uint32_t size = AK_MAX(desc->head_size, desc->value_head_size);
    if (size > WIDEST_HEAD || desc->dropout != 0)
        return ak_fail(AK_ERROR_UNSUPPORTED, "direct_threads takes no dropout, or head over %d",
                       WIDEST_HEAD);
    const uint32_t lanes = AK_MAX(ak_next_power_of_two(size) / 4, KEY_LANES);
    const uint32_t rows = threads / lanes;
    const uint32_t keys = AK_MIN(AK_MIN(rows * MOST_VALUE_PASSES, threads), MOST_STEP_KEYS);
    const uint32_t local_bytes = 16 * threads + 4 * keys * (KEY_LANES + 1) + 8 * rows;
    AK_TRY(ak_target_check_group(design->base.target, threads, local_bytes));

    spec->name = "attention-direct";
    spec->file = "runtime/ops/attention/kernels/attention_direct.h";
    spec->group_threads = threads;
    const ak_define defines[] = {
        {"KEY_LANES", KEY_LANES}, {"VALUE_LANES", lanes}, {"STEP_KEYS", keys}};
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    tiling->rows = 1;
    tiling->step_keys = keys;
    tiling->step_iterations = 4; /* only the survey's loop is kept */
    tiling->groups_per_unit = 1;
    tiling->waits_for_loads = true;
    return AK_OK;
}
