/* Plans the mask's gradient; see ops/attention/kernels/backward_mask_tile.h. */
#include "base/arithmetic.h"
#include "ops/attention/backward.h"

enum {
    ROW_THREADS = 8,
    KEY_THREADS = 16,
    THREAD_ROWS = 4,
    THREAD_KEYS = 2,
    STAGED_DIMS = 16,
    ROUND_ITERATIONS = 24, /* of a thread's loops over STAGED_DIMS columns, with room to spare */
    PRODUCTS = 2
};

/* These tiles are the least that any device holds. */
static ak_status shape_portable(ak_backward_design *design, ak_attention_tiling *tiling,
                                ak_program_spec *spec)
{
    const ak_attention_desc *desc = &design->desc;
    tiling->rows = ROW_THREADS * THREAD_ROWS;
    tiling->step_keys = KEY_THREADS * THREAD_KEYS;
    tiling->step_iterations =
        ((desc->head_size + desc->value_head_size) / STAGED_DIMS + 3) * ROUND_ITERATIONS;
    const ak_define defines[] = {
        {"ROW_THREADS", ROW_THREADS}, {"KEY_THREADS", KEY_THREADS}, {"THREAD_ROWS", THREAD_ROWS},
        {"THREAD_KEYS", THREAD_KEYS}, {"STAGED_DIMS", STAGED_DIMS},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    spec->group_threads = ROW_THREADS * KEY_THREADS;
    return AK_OK;
}

ak_status ak_backward_add_mask_gradient(ak_backward_design *design)
{
    const ak_backward_kernel *kernel = design->base.variant->kernel;
    ak_attention_tiling *tiling = &design->mask_tiling;
    ak_program_spec *spec = ak_design_add_program(
        &design->base, "attention-backward-mask", "runtime/ops/attention/kernels/backward_mask.h",
        BACKWARD_VIEW_COUNT, sizeof(attention_args), &tiling->program_index);
    ak_attention_define(&design->desc, spec);
    ak_spec_define(spec, "OWNS_KEYS", 0);
    AK_TRY((kernel->shape_mask ? kernel->shape_mask : shape_portable)(design, tiling, spec));
    return ak_attention_bound_group(design->base.target, &design->desc, false, PRODUCTS, tiling);
}

/* How many tiles of the gradient there are, and how many tiles of scores add up in each. */
static void count_work(const ak_backward_design *design, const ak_attention_call *call,
                       uint64_t *group_count, uint64_t *step_count)
{
    const uint32_t full[AK_MAX_RANK] = {call->batch_count, design->desc.head_count, call->q_len,
                                        call->kv_capacity};
    const uint32_t sides[AK_MAX_RANK] = {1, 1, design->mask_tiling.rows,
                                         design->mask_tiling.step_keys};
    *group_count = *step_count = 1;
    for (uint32_t axis = 0; axis < AK_MAX_RANK; axis++) {
        const uint32_t size = call->dmask_sizes[axis];
        const uint64_t repeats = size == 1          ? ak_divide_up(full[axis], sides[axis])
                                 : axis < 2 && size ? full[axis] / size
                                                    : 1;
        *group_count = ak_saturating_multiply(*group_count, ak_divide_up(size, sides[axis]));
        *step_count = ak_saturating_multiply(*step_count, repeats);
    }
}

ak_status ak_backward_schedule_mask_gradient(const ak_backward_design *design, attention_args args,
                                             ak_attention_call call, const ak_launch_sink *sink)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_tiling *tiling = &design->mask_tiling;
    if (!call.dmask.buffer)
        return AK_OK;
    uint64_t group_count = 0, step_count = 0;
    count_work(design, &call, &group_count, &step_count);
    if (group_count > INT32_MAX || step_count > INT32_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "dmask has more tiles than one call can hold; cut the batch");
    if (!sink || !group_count)
        return AK_OK;

    call.operands[VIEW_DMASK] = call.dmask;
    args.tile_rows = tiling->rows;
    args.mask_batches = call.dmask_sizes[0];
    args.mask_heads = call.dmask_sizes[1];
    args.dmask_rows = call.dmask_sizes[2];
    args.dmask_columns = call.dmask_sizes[3];
    args.end_step = 0;
    const double scores = (double)tiling->rows * tiling->step_keys;
    const double step_ns = ak_target_estimate_ns(
        design->base.target, false, PRODUCTS * scores * (desc->head_size + desc->value_head_size),
        8 * scores);
    ak_launch launch = {.program_index = tiling->program_index,
                        .group_count = (uint32_t)group_count,
                        .fault_view = ak_attention_fault_view(desc, &call)};
    do {
        args.first_step = args.end_step;
        args.end_step = (uint32_t)AK_MIN(
            args.first_step + tiling->max_group_keys / tiling->step_keys, step_count);
        launch.first_group_ns = launch.last_group_ns =
            step_ns * (args.end_step - args.first_step + 1);
        ak_attention_set_args(&launch, args, &call, BACKWARD_VIEW_COUNT);
        AK_TRY(sink->take(sink->user, &launch));
    } while (args.end_step < step_count);
    return AK_OK;
}
