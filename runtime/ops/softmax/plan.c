#include "ops/softmax/plan.h"

#include "base/arithmetic.h"

_Static_assert(sizeof(softmax_args) % 16 == 0, "the block must be laid out as std140 would");

enum {
    THREADS,
    THREAD_VECTORS,
    TUNABLE_COUNT
};

static const ak_tunable tunables[TUNABLE_COUNT] = {
    {"threads", 8, 1024, true}, {"thread_vectors", 1, 16, true}, /* of four elements */
};

enum {
    BATCH_SEGMENTS = 16384 /* that are measured before they are normalised */
};

const ak_variant ak_softmax_subgroup_variant = {
    .operation = AK_OP_SOFTMAX,
    .name = "subgroup",
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = TUNABLE_COUNT,
    .check_device = ak_check_shuffles,
};

const ak_variant ak_softmax_portable_variant = {
    .operation = AK_OP_SOFTMAX,
    .name = "portable",
    .tunables = tunables,
    .tunable_count = TUNABLE_COUNT,
};

const ak_variant ak_softmax_backward_subgroup_variant = {
    .operation = AK_OP_SOFTMAX_BACKWARD,
    .name = "subgroup",
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = TUNABLE_COUNT,
    .check_device = ak_check_shuffles,
};

const ak_variant ak_softmax_backward_portable_variant = {
    .operation = AK_OP_SOFTMAX_BACKWARD,
    .name = "portable",
    .tunables = tunables,
    .tunable_count = TUNABLE_COUNT,
};

const ak_candidate_row ak_softmax_candidates[] = {
    {.tunables = "threads=128,thread_vectors=4"},
    {.tunables = "threads=256,thread_vectors=4"},
    {.tunables = "threads=256,thread_vectors=8"},
    {.tunables = "threads=256,thread_vectors=2"},
    {.tunables = "threads=512,thread_vectors=8"},
    {.tunables = "threads=64,thread_vectors=16"},
    {.for_software = true, .tunables = "threads=16,thread_vectors=4"},
    {.for_software = true, .tunables = "threads=32,thread_vectors=8"},
    {0},
};

static bool is_backward(const ak_softmax_design *design)
{
    return design->base.variant->operation == AK_OP_SOFTMAX_BACKWARD;
}

ak_status ak_softmax_design_complete(ak_design *base)
{
    ak_softmax_design *design = (ak_softmax_design *)base;
    const ak_softmax_desc *desc = &design->desc;
    const ak_device_facts *facts = &base->target->facts;
    const uint32_t lanes =
        base->variant->check_device == ak_check_shuffles ? ak_shuffled_lanes(facts) : 0;
    const uint32_t most_threads = ak_floor_power_of_two(facts->max_group_threads);
    const uint32_t threads =
        AK_MAX(ak_design_value(base, THREADS, AK_MIN(128, most_threads)), lanes);
    AK_TRY(ak_target_check_group(base->target, threads, 8 * threads));

    /* Narrow rows keep neighbouring threads on neighbouring vectors, with fewer vectors each. */
    const uint32_t vectors = ak_next_power_of_two((uint32_t)ak_divide_up(desc->max_width, 4));
    const uint32_t thread_vectors = AK_MIN(
        ak_design_value(base, THREAD_VECTORS, is_backward(design) ? 4 : 8), AK_MAX(vectors / 8, 1));
    const uint32_t row_threads = AK_MAX(AK_MIN(vectors / thread_vectors, threads), 1);
    design->segment_width = 4 * row_threads * thread_vectors;
    design->group_segments = threads / row_threads;

    const uint64_t segments = ak_divide_up(desc->max_width, design->segment_width);
    if (segments > 1)
        base->workspace_bytes = AK_MAX(segments, BATCH_SEGMENTS) * SEGMENT_STATS_BYTES;
    const uint32_t loop_limit = base->target->profile.max_loop_iterations;
    if (loop_limit && segments / row_threads > loop_limit / 2)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "its segments of %u are too narrow for this driver's loops",
                       design->segment_width);

    uint32_t index = 0;
    ak_program_spec *spec =
        ak_design_add_program(base, ak_operation_name(base->variant->operation),
                              is_backward(design) ? "runtime/ops/softmax/kernels/softmax_backward.h"
                                                  : "runtime/ops/softmax/kernels/softmax.h",
                              SOFTMAX_VIEW_COUNT, sizeof(softmax_args), &index);
    const ak_define defines[] = {
        {"X_DTYPE", desc->dtype},
        {"MASK_DTYPE", desc->mask_dtype},
        {"IS_LOG", (desc->flags & AK_SOFTMAX_LOG) != 0},
        {"ROW_THREADS", row_threads},
        {"THREAD_VECTORS", thread_vectors},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    /* Every device with matrices has the f16 arithmetic and the rounding mode that this needs. */
    if (lanes && facts->matrix_shape_count && desc->dtype == AK_F16)
        ak_spec_define(spec, "ROUNDS_TO_NEAREST", 1);
    spec->group_threads = threads;
    spec->subgroup_size = lanes;
    return AK_OK;
}

static ak_status emit_pass(const ak_softmax_design *design, const ak_softmax_call *call,
                           softmax_args *args, uint32_t pass, const ak_launch_sink *sink)
{
    const double elements = (double)design->segment_width * design->group_segments;
    const uint64_t segments = (uint64_t)(args->end_row - args->first_row) * args->segment_count;
    ak_launch launch = {
        .group_count = (uint32_t)ak_divide_up(segments, design->group_segments),
        .first_group_ns = ak_target_estimate_ns(design->base.target, false, 32 * elements,
                                                (is_backward(design) ? 3 : 2) * elements *
                                                    (double)ak_dtype_bytes(design->desc.dtype, 1)),
        .is_upper_bound = 2 * args->width <= design->segment_width,
    };
    launch.last_group_ns = launch.first_group_ns;
    args->pass = pass;
    ak_launch_set_args(&launch, args, sizeof *args, call->operands, SOFTMAX_VIEW_COUNT);
    return sink->take(sink->user, &launch);
}

ak_status ak_softmax_schedule(const ak_softmax_design *design, const ak_softmax_call *call,
                              const ak_launch_sink *sink)
{
    const uint32_t row_count = call->sizes[0] * call->sizes[1] * call->sizes[2];
    const uint32_t width = call->sizes[3];
    if (row_count == 0 || width == 0)
        return AK_OK;
    const uint64_t vector_bytes = ak_dtype_bytes(design->desc.dtype, 4);
    softmax_args args = {
        .width = width,
        .head_count = call->sizes[1],
        .row_count = call->sizes[2],
        .aligned = width % 4 == 0 &&
                   ak_operand_is_aligned(&call->operands[SOFTMAX_X], vector_bytes) &&
                   ak_operand_is_aligned(&call->operands[SOFTMAX_OUT], vector_bytes) &&
                   (!is_backward(design) ||
                    ak_operand_is_aligned(&call->operands[SOFTMAX_DY], vector_bytes)),
        .end_row = row_count,
        .segment_count = (uint32_t)ak_divide_up(width, design->segment_width),
        .mask_stride = call->mask_stride,
        .scale = design->desc.scale,
    };
    args.has_raw_scores =
        args.aligned && !design->desc.mask_dtype && ak_scale_suits_raw_scores(args.scale);
    args.score_unit = args.has_raw_scores ? args.scale : 1;
    if (args.segment_count == 1)
        return emit_pass(design, call, &args, PASS_WHOLE, sink);

    const uint32_t batch_rows =
        (uint32_t)(design->base.workspace_bytes / SEGMENT_STATS_BYTES / args.segment_count);
    for (; args.first_row < row_count; args.first_row = args.end_row) {
        args.end_row = AK_MIN(args.first_row + batch_rows, row_count);
        AK_TRY(emit_pass(design, call, &args, PASS_MEASURE, sink));
        AK_TRY(emit_pass(design, call, &args, PASS_NORMALISE, sink));
    }
    return AK_OK;
}
