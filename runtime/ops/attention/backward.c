#include "ops/attention/backward.h"

#include <inttypes.h>

#include "base/arithmetic.h"

enum {
    TERMS_THREADS = 128,
    MERGE_THREADS = 256,
    SINK_QUERIES = 1 << 18, /* that one group sums in one dispatch */
    PRODUCTS = 3            /* of a pass, where the forward pass has 2 */
};

static uint32_t gradient_size(const ak_attention_desc *desc, ak_gradient gradient)
{
    return gradient == AK_GRADIENT_V ? desc->value_head_size : desc->head_size;
}

/* The most steps of any group, when the sequences stream at most `length` rows for each head. */
static uint64_t most_steps(const ak_backward_design *design, ak_gradient gradient, uint32_t length)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_tiling *tiling = &design->tilings[gradient];
    const uint32_t heads = gradient == AK_GRADIENT_Q ? 1 : desc->head_count / desc->kv_head_count;
    return heads *
           (ak_divide_up(ak_attention_visible_keys(desc, tiling->rows, length), tiling->step_keys) +
            1);
}

static uint32_t dispatch_steps(const ak_backward_design *design, ak_gradient gradient)
{
    const ak_backward_kernel *kernel = design->base.variant->kernel;
    const ak_attention_tiling *tiling = &design->tilings[gradient];
    return kernel->can_pause ? tiling->max_group_keys / tiling->step_keys : ALL_STEPS;
}

static uint64_t tile_carry_bytes(const ak_backward_design *design, ak_gradient gradient)
{
    return (uint64_t)design->tilings[gradient].rows *
           CARRIED_BYTES(gradient_size(&design->desc, gradient));
}

static ak_status add_gradient(ak_backward_design *design, ak_gradient gradient)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_target *target = design->base.target;
    const ak_backward_kernel *kernel = design->base.variant->kernel;
    ak_attention_tiling *tiling = &design->tilings[gradient];
    ak_program_spec *spec =
        ak_design_add_program(&design->base, kernel->name, kernel->file, BACKWARD_VIEW_COUNT,
                              sizeof(attention_args), &tiling->program_index);
    ak_attention_define(desc, spec);
    ak_spec_define(spec, "OWNS_KEYS", gradient != AK_GRADIENT_Q);
    AK_TRY(kernel->shape(design, gradient, tiling, spec));
    AK_TRY(ak_attention_bound_group(target, desc, kernel->on_matrix_units, PRODUCTS, tiling));

    const uint32_t length = gradient == AK_GRADIENT_Q ? desc->max_kv_len : desc->max_q_len;
    if (most_steps(design, gradient, length) > dispatch_steps(design, gradient)) {
        const uint64_t tiles = ak_attention_filling_groups(target, tiling);
        const uint64_t bytes = design->terms_bytes + tiles * tile_carry_bytes(design, gradient);
        design->base.workspace_bytes = AK_MAX(design->base.workspace_bytes, bytes);
    }
    return AK_OK;
}

static void add_merge(ak_backward_design *design)
{
    const ak_attention_desc *desc = &design->desc;
    design->base.workspace_bytes += design->partial_bytes;
    ak_program_spec *spec = ak_design_add_program(
        &design->base, "attention-backward-merge", "runtime/ops/attention/kernels/backward_merge.h",
        BACKWARD_VIEW_COUNT, sizeof(attention_args), &design->merge_program_index);
    spec->group_threads = ak_design_threads(&design->base, MERGE_THREADS, 1);
    const ak_attention_desc plain = {.dtype = desc->dtype,
                                     .head_size = desc->head_size,
                                     .value_head_size = desc->value_head_size};
    ak_attention_define(&plain, spec);
    ak_spec_define(spec, "OWNS_KEYS", 1);
}

ak_status ak_backward_design_complete(ak_backward_design *design)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_backward_kernel *kernel = design->base.variant->kernel;
    design->terms_bytes = desc->max_query_count * desc->head_count * TERM_BYTES;
    design->base.workspace_bytes = design->terms_bytes;
    for (ak_gradient gradient = AK_GRADIENT_Q; gradient < AK_GRADIENT_COUNT; gradient++)
        if (gradient != AK_GRADIENT_V || kernel->can_pause)
            AK_TRY(add_gradient(design, gradient));
    if (kernel->add_slab)
        AK_TRY(kernel->add_slab(design));
    if (design->slab_bytes)
        design->base.workspace_bytes += AK_SLAB_ALIGNMENT + design->slab_bytes;

    ak_program_spec *spec = ak_design_add_program(
        &design->base, "attention-backward-terms", "runtime/ops/attention/kernels/backward_terms.h",
        BACKWARD_VIEW_COUNT, sizeof(attention_args), &design->terms_program_index);
    spec->group_threads = ak_design_threads(&design->base, TERMS_THREADS, TERM_LANES);
    ak_attention_define_rows(desc, spec);
    design->partial_bytes = kernel->can_pause ? 0 : ak_backward_partial_bytes(design);
    if (design->partial_bytes)
        add_merge(design);
    return desc->flags & AK_ATTENTION_MASK_GRADIENT ? ak_backward_add_mask_gradient(design) : AK_OK;
}

typedef struct backward_call {
    const ak_backward_design *design;
    const ak_launch_sink *sink;
    ak_attention_call call; /* with the workspace shared out */
    attention_args args;
    bool packed;
    uint64_t query_count;
    uint32_t slab_columns; /* of the slab in hand, or 0 */
} backward_call;

static ak_status emit(const backward_call *work, ak_launch *launch)
{
    ak_attention_set_args(launch, work->args, &work->call, BACKWARD_VIEW_COUNT);
    return launch->group_count ? work->sink->take(work->sink->user, launch) : AK_OK;
}

static ak_status emit_terms(backward_call *work)
{
    const ak_backward_design *design = work->design;
    const ak_target *target = design->base.target;
    const uint32_t group_rows =
        design->base.programs[design->terms_program_index].group_threads / TERM_LANES;
    const double elements = 2.0 * group_rows * design->desc.value_head_size;
    ak_launch launch = {
        .program_index = design->terms_program_index,
        .group_count =
            (uint32_t)(ak_divide_up(work->query_count, group_rows) * design->desc.head_count),
        .first_group_ns = ak_target_estimate_ns(target, false, 8 * elements, 4 * elements),
    };
    launch.last_group_ns = launch.first_group_ns;
    AK_TRY(emit(work, &launch));
    if (!work->call.operands[VIEW_DSINKS].buffer)
        return AK_OK;

    attention_args *args = &work->args;
    args->flags |= CALL_SUMS_SINKS;
    launch.group_count = design->desc.head_count;
    do {
        args->first_step = args->end_step;
        args->end_step = (uint32_t)AK_MIN(args->first_step + SINK_QUERIES, work->query_count);
        const double rows = 1.0 + args->end_step - args->first_step;
        launch.first_group_ns = launch.last_group_ns =
            ak_target_estimate_ns(target, false, 64 * rows, TERM_BYTES * rows);
        AK_TRY(emit(work, &launch));
    } while (args->end_step < work->query_count);
    return AK_OK;
}

/* Groups go from the longest to the shortest. Only the square causal case is known to fall evenly.
 */
static void estimate_groups(const backward_call *work, const ak_attention_tiling *tiling,
                            uint64_t steps, bool is_whole, ak_launch *launch)
{
    const ak_backward_design *design = work->design;
    const ak_attention_desc *desc = &design->desc;
    const ak_backward_kernel *kernel = design->base.variant->kernel;
    const double dims = desc->head_size + desc->value_head_size;
    const double scores = (double)tiling->rows * tiling->step_keys;
    const bool reads_slab = tiling == &design->slab_tiling;
    const double step_ns =
        ak_target_estimate_ns(design->base.target, kernel->on_matrix_units,
                              scores * (reads_slab ? 2.0 * desc->head_size : PRODUCTS * dims),
                              work->slab_columns ? 2 * scores : 0);
    const ak_attention_call *call = &work->call;
    launch->is_upper_bound = !is_whole || work->packed || call->operands[VIEW_KV_LENS].buffer;
    const bool falls = !launch->is_upper_bound && desc->window_right == 0 &&
                       desc->window_left == UNBOUNDED_WINDOW && call->q_len == call->kv_len &&
                       call->offset == 0;
    launch->first_group_ns = step_ns * (double)steps;
    launch->last_group_ns =
        falls ? step_ns * tiling->rows / tiling->step_keys : launch->first_group_ns;
}

static ak_status count_tiles(backward_call *work, ak_gradient gradient, uint64_t *tile_count)
{
    const ak_attention_desc *desc = &work->design->desc;
    const ak_attention_tiling *tiling = &work->design->tilings[gradient];
    const bool owns_keys = gradient != AK_GRADIENT_Q;
    work->args.tile_rows = tiling->rows;
    work->args.head_tile_count = owns_keys ? desc->kv_head_count : desc->head_count;
    return ak_attention_count_tiles(&work->args,
                                    owns_keys ? work->call.kv_capacity : work->call.q_len,
                                    work->args.head_tile_count, tile_count);
}

static ak_status emit_merge(backward_call *work, uint64_t tile_count)
{
    const ak_backward_design *design = work->design;
    const ak_attention_desc *desc = &design->desc;
    const uint32_t threads = design->base.programs[design->merge_program_index].group_threads;
    const uint64_t row_vectors = KEY_PARTIAL_BYTES(desc->head_size, desc->value_head_size) / 16;
    work->args.merge_groups = (uint32_t)ak_divide_up(work->args.tile_rows * row_vectors, threads);
    const double bytes = 16.0 * threads * (work->args.split_count + 1);
    ak_launch launch = {
        .program_index = design->merge_program_index,
        .group_count = (uint32_t)tile_count * work->args.merge_groups,
        .fault_view = ak_attention_fault_view(desc, &work->call),
        .first_group_ns = ak_target_estimate_ns(design->base.target, false, 8 * bytes, bytes),
    };
    launch.last_group_ns = launch.first_group_ns;
    return emit(work, &launch);
}

static ak_status emit_gradient(backward_call *work, ak_gradient gradient)
{
    const ak_backward_design *design = work->design;
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_tiling *tiling = &design->tilings[gradient];
    const ak_attention_call *call = &work->call;
    attention_args *args = &work->args;
    const bool owns_keys = gradient != AK_GRADIENT_Q;
    uint64_t tile_count = 0;
    AK_TRY(count_tiles(work, gradient, &tile_count));
    uint64_t columns = (uint64_t)call->batch_count * desc->kv_head_count;
    if (work->slab_columns) {
        columns = args->run_columns = work->slab_columns;
        tile_count = columns * args->row_tile_count;
    }

    const uint32_t length = owns_keys ? AK_MIN(call->q_len, desc->max_q_len) : args->max_kv_len;
    args->split_count =
        owns_keys ? ak_backward_split_count(design, columns, call->q_len, call->kv_len, tile_count)
                  : 1;
    const uint64_t steps = ak_divide_up(most_steps(design, gradient, length), args->split_count);
    const uint64_t pause_steps = AK_MIN(steps, dispatch_steps(design, gradient));
    const uint64_t batch_tiles = pause_steps == steps
                                     ? tile_count
                                     : (design->base.workspace_bytes - design->terms_bytes) /
                                           tile_carry_bytes(design, gradient);
    ak_launch launch = {.program_index = tiling->program_index,
                        .fault_view = ak_attention_fault_view(desc, call)};
    const bool mends = !owns_keys && args->flags & CALL_KEEPS_DS; /* mostly nothing */
    estimate_groups(work, tiling, pause_steps, pause_steps == steps && !mends, &launch);
    if (((const ak_backward_kernel *)design->base.variant->kernel)->goes_head_by_head) {
        args->run_columns = 1;
        launch.run_groups = args->row_tile_count * args->split_count;
    }
    for (uint64_t tile = 0; tile < tile_count; tile += batch_tiles) {
        args->first_tile = (uint32_t)tile;
        launch.group_count = (uint32_t)AK_MIN(batch_tiles, tile_count - tile) * args->split_count;
        for (uint64_t first = 0; first < steps; first += pause_steps) {
            args->first_step = (uint32_t)first;
            args->end_step =
                first + pause_steps < steps ? (uint32_t)(first + pause_steps) : ALL_STEPS;
            AK_TRY(emit(work, &launch));
        }
    }
    return args->split_count > 1 ? emit_merge(work, tile_count) : AK_OK;
}

static ak_status emit_slab_product(backward_call *work)
{
    const ak_backward_design *design = work->design;
    const ak_attention_tiling *tiling = &design->slab_tiling;
    attention_args *args = &work->args;
    args->tile_rows = tiling->rows;
    args->head_tile_count = design->desc.head_count;
    args->row_tile_count = (uint32_t)ak_divide_up(args->q_len, tiling->rows);
    args->run_columns = work->slab_columns * args->group_size;
    ak_launch launch = {.program_index = tiling->program_index,
                        .group_count = args->run_columns * args->row_tile_count,
                        .fault_view = ak_attention_fault_view(&design->desc, &work->call)};
    const uint32_t keys = ak_attention_visible_keys(&design->desc, tiling->rows, args->max_kv_len);
    estimate_groups(work, tiling, ak_divide_up(keys, tiling->step_keys) + 1, true, &launch);
    return emit(work, &launch);
}

/* Gives all three gradients, a slab at a time. The pass for dQ must follow, to mend marked rows. */
static ak_status emit_slabs(backward_call *work, const ak_slabs *slabs)
{
    const ak_backward_design *design = work->design;
    work->args.flags |= CALL_KEEPS_DS;
    work->args.level_strips = slabs->level_strips;
    work->args.strip_queries = slabs->strip_queries;
    work->args.strip_loss = slabs->strip_loss;
    const ak_operand *workspace = &work->call.operands[VIEW_WORKSPACE];
    work->call.operands[VIEW_SLAB] = (ak_operand){
        workspace->buffer,
        ak_round_up(workspace->offset_bytes + design->partial_bytes, AK_SLAB_ALIGNMENT),
        {0, slabs->head_bytes, 0}};
    const uint32_t all = work->call.batch_count * design->desc.kv_head_count;
    for (uint32_t first = 0; first < all; first += slabs->columns) {
        backward_call slab = *work;
        slab.args.first_column = first;
        slab.slab_columns = AK_MIN(slabs->columns, all - first);
        AK_TRY(emit_gradient(&slab, AK_GRADIENT_K));
        AK_TRY(emit_slab_product(&slab));
    }
    return AK_OK;
}

ak_status ak_backward_schedule(const ak_backward_design *design, const ak_attention_call *call,
                               const ak_launch_sink *sink)
{
    const ak_attention_desc *desc = &design->desc;
    backward_call work = {
        .design = design,
        .sink = sink,
        .call = *call,
        .args = ak_attention_describe_call(desc, call),
        .packed = desc->flags & AK_ATTENTION_PACKED,
    };
    work.query_count = (uint64_t)call->q_len * (work.packed ? 1 : call->batch_count);
    if (work.query_count > desc->max_query_count)
        return ak_fail(AK_ERROR_INVALID,
                       "the call has %" PRIu64
                       " queries in all; the plan has max_query_count %" PRIu64,
                       work.query_count, desc->max_query_count);
    /* A call that is refused must have recorded nothing. */
    uint64_t tile_count = 0;
    for (ak_gradient gradient = AK_GRADIENT_Q; gradient < AK_GRADIENT_COUNT; gradient++)
        if (design->tilings[gradient].rows)
            AK_TRY(count_tiles(&work, gradient, &tile_count));
    AK_TRY(ak_backward_schedule_mask_gradient(design, work.args, work.call, NULL));

    ak_operand *workspace = &work.call.operands[VIEW_WORKSPACE];
    const uint64_t head_bytes = (uint64_t)call->q_len * TERM_BYTES;
    work.call.operands[VIEW_TERMS] =
        (ak_operand){workspace->buffer,
                     workspace->offset_bytes,
                     {work.packed ? 0 : desc->head_count * head_bytes, head_bytes, TERM_BYTES}};
    workspace->offset_bytes += design->terms_bytes;
    AK_TRY(emit_terms(&work));
    AK_TRY(ak_backward_schedule_mask_gradient(design, work.args, work.call, sink));
    const ak_slabs slabs = ak_backward_cut_slabs(design, &work.args);
    if (slabs.columns) {
        AK_TRY(emit_slabs(&work, &slabs));
        return emit_gradient(&work, AK_GRADIENT_Q);
    }
    if (ak_backward_suits_whole_heads(design, call))
        return ak_backward_schedule_whole_heads(design, work.args, &work.call, sink);
    for (ak_gradient gradient = AK_GRADIENT_Q; gradient < AK_GRADIENT_COUNT; gradient++)
        if (design->tilings[gradient].rows)
            AK_TRY(emit_gradient(&work, gradient));
    return AK_OK;
}
