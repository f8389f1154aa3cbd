#include "ops/matmul/plan.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "plan/matrix_choice.h"
#include "plan/matrix_product.h"
#include "plan/wmma.h"

_Static_assert(sizeof(matmul_args) % 16 == 0, "the block must be laid out as std140 would");

enum {
    SIDE,
    DEPTH,
    THREAD_VECTORS
};

static const ak_tunable portable_tunables[] = {
    {"side_threads", 2, 32, true}, {"depth", 4, 64, true}, {"thread_vectors", 1, 2, true}};

/* What a variant's `kernel` points to. */
typedef struct matmul_kernel {
    const char *name;
    const char *file;
    bool on_matrix_units;
    ak_status (*shape)(ak_matmul_design *design, ak_program_spec *spec);
} matmul_kernel;

static ak_status shape_portable(ak_matmul_design *design, ak_program_spec *spec)
{
    ak_design *base = &design->base;
    const ak_device_facts *facts = &base->target->facts;
    const bool is_roomy = facts->max_group_threads >= 256 && facts->local_memory_bytes >= 32768;
    const uint32_t side_threads = ak_design_value(base, SIDE, is_roomy ? 16 : 8);
    const uint32_t thread_vectors = ak_design_value(base, THREAD_VECTORS, 2);
    design->tile_rows = design->tile_columns = 4 * side_threads * thread_vectors;
    design->step_depth = ak_design_value(base, DEPTH, 16);
    design->step_iterations = 2 * design->step_depth + 8;
    ak_spec_define(spec, "TILE_ROWS", design->tile_rows);
    ak_spec_define(spec, "TILE_COLUMNS", design->tile_columns);
    ak_spec_define(spec, "STEP_DEPTH", design->step_depth);
    ak_spec_define(spec, "SIDE_THREADS", side_threads);
    ak_spec_define(spec, "THREAD_VECTORS", thread_vectors);
    spec->group_threads = side_threads * side_threads;
    return ak_target_check_group(base->target, spec->group_threads,
                                 2 * design->step_depth * (design->tile_rows / 4 + 1) * 16);
}

static ak_status shape_on_units(ak_matmul_design *design, ak_program_spec *spec)
{
    const ak_matmul_desc *desc = &design->desc;
    if (desc->dtype == AK_F32 || desc->b_dtype != desc->dtype)
        return ak_fail(AK_ERROR_UNSUPPORTED, "matrix units need a and b both f16 or both bf16");
    ak_product_tiles tiles;
    AK_TRY(ak_product_choose(&design->base, desc->dtype, (ak_product_extras){0}, &tiles));
    ak_product_define(&design->base, &tiles, spec);
    design->tile_rows = tiles.rows;
    design->tile_columns = tiles.columns;
    design->step_depth = tiles.step_depth;
    design->step_iterations = AK_PRODUCT_STEP_ITERATIONS;
    return AK_OK;
}

#define KERNEL(name, file, ...)                                         \
    .kernel = &(const matmul_kernel)                                    \
    {                                                                   \
        "matmul-" name, "runtime/ops/matmul/kernels/" file, __VA_ARGS__ \
    }

const ak_variant ak_matmul_matrix_variant = {
    .operation = AK_OP_MATMUL,
    .name = "matrix",
    .api = AK_API_VULKAN,
    .tunables = ak_product_tunables,
    .tunable_count = AK_PRODUCT_TUNABLE_COUNT,
    .check_device = ak_matrix_check_device,
    .find_dtypes = ak_matrix_find_dtypes,
    KERNEL("matrix", "matmul_matrix.comp", true, shape_on_units),
};

const ak_variant ak_matmul_wmma_variant = {
    .operation = AK_OP_MATMUL,
    .name = "wmma",
    .api = AK_API_OPENCL,
    .needs_self_test = true,
    .tunables = ak_product_tunables,
    .tunable_count = AK_PRODUCT_WMMA_TUNABLE_COUNT,
    .check_device = ak_wmma_check_device,
    .find_dtypes = ak_wmma_find_dtypes,
    KERNEL("wmma", "matmul_wmma.cl", true, shape_on_units),
};

const ak_variant ak_matmul_portable_variant = {
    .operation = AK_OP_MATMUL,
    .name = "portable",
    .tunables = portable_tunables,
    .tunable_count = AK_COUNT(portable_tunables),
    KERNEL("portable", "matmul_portable.h", false, shape_portable),
};

const ak_variant ak_matmul_wmma_emulated_variant = {
    .operation = AK_OP_MATMUL,
    .name = "wmma-emulated",
    .api = AK_API_OPENCL,
    .manual = true,
    .tunables = ak_product_tunables,
    .tunable_count = AK_PRODUCT_WMMA_TUNABLE_COUNT,
    .find_dtypes = ak_wmma_find_dtypes,
    KERNEL("wmma-emulated", "matmul_wmma.cl", false, shape_on_units),
};

ak_status ak_matmul_design_complete(ak_design *base)
{
    ak_matmul_design *design = (ak_matmul_design *)base;
    const ak_matmul_desc *desc = &design->desc;
    const matmul_kernel *kernel = base->variant->kernel;
    uint32_t index = 0;
    ak_program_spec *spec = ak_design_add_program(base, kernel->name, kernel->file,
                                                  MATMUL_VIEW_COUNT, sizeof(matmul_args), &index);
    AK_TRY(kernel->shape(design, spec));
    const ak_define defines[] = {
        {"A_DTYPE", desc->dtype},
        {"B_DTYPE", desc->b_dtype},
        {"OUT_DTYPE", desc->out_dtype},
        {"A_TRANSPOSED", (desc->flags & AK_MATMUL_A_TRANSPOSED) != 0},
        {"B_TRANSPOSED", (desc->flags & AK_MATMUL_B_TRANSPOSED) != 0},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    return AK_OK;
}

static uint32_t aligned_views(const ak_matmul_desc *desc, const ak_matmul_call *call)
{
    const uint32_t dtypes[MATMUL_VIEW_COUNT] = {desc->dtype, desc->b_dtype, desc->out_dtype};
    const uint32_t widths[MATMUL_VIEW_COUNT] = {
        desc->flags & AK_MATMUL_A_TRANSPOSED ? call->row_count : call->depth,
        desc->flags & AK_MATMUL_B_TRANSPOSED ? call->depth : call->column_count,
        call->column_count};
    uint32_t views = 0;
    for (uint32_t view = 0; view < MATMUL_VIEW_COUNT; view++)
        if (ak_dtype_bytes(dtypes[view], widths[view]) % 16 == 0 &&
            ak_product_is_aligned(&call->operands[view]))
            views |= 1u << view;
    return views;
}

ak_status ak_matmul_schedule(const ak_matmul_design *design, const ak_matmul_call *call,
                             const ak_launch_sink *sink)
{
    const ak_target *target = design->base.target;
    const uint64_t tiles =
        ak_saturating_multiply((uint64_t)call->batch_count * call->head_count,
                               ak_divide_up(call->row_count, design->tile_rows) *
                                   ak_divide_up(call->column_count, design->tile_columns));
    if (tiles > INT32_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "the call has %" PRIu64 " tiles, more than one call can hold; cut the batch",
                       tiles);
    const uint64_t steps = ak_divide_up(call->depth, design->step_depth);
    if (!ak_product_fits_loops(target, steps * design->step_iterations))
        return ak_fail(AK_ERROR_UNSUPPORTED, "K is %u, too deep for this driver's loops",
                       call->depth);

    const matmul_args args = {
        .row_count = call->row_count,
        .column_count = call->column_count,
        .depth = call->depth,
        .head_count = call->head_count,
        .aligned_views = aligned_views(&design->desc, call),
        .scale = design->desc.scale,
    };
    const matmul_kernel *kernel = design->base.variant->kernel;
    const double outputs = (double)design->tile_rows * design->tile_columns;
    ak_launch launch = {
        .group_count = (uint32_t)tiles,
        .first_group_ns = ak_target_estimate_ns(
            target, kernel->on_matrix_units, 2 * outputs * (double)(steps + 1) * design->step_depth,
            4 * outputs),
    };
    launch.last_group_ns = launch.first_group_ns;
    ak_launch_set_args(&launch, &args, sizeof args, call->operands, MATMUL_VIEW_COUNT);
    return tiles ? sink->take(sink->user, &launch) : AK_OK;
}
