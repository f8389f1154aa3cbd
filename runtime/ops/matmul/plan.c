#include "ops/matmul/plan.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "plan/matrix_choice.h"
#include "plan/wmma.h"

_Static_assert(sizeof(matmul_args) % 16 == 0, "the block must be laid out as std140 would");

/* Every variant starts with the first two. */
enum {
    SIDE,
    DEPTH,
    THREAD_VECTORS,
    VALUE_ORDER = THREAD_VECTORS
};

static const ak_tunable portable_tunables[] = {
    {"side_threads", 2, 32, true}, {"depth", 4, 64, true}, {"thread_vectors", 1, 2, true}};
static const ak_tunable matrix_tunables[] = {
    {"subgroup_side", 16, 64, true},
    {"depth", 16, 64, true},
    {"value_order", AK_VALUES_AS_STORED, AK_VALUES_TRANSPOSED, false}};

enum {
    WMMA_TUNABLE_COUNT = 2, /* of `matrix_tunables` */
    MATRIX_SUBGROUPS = 4,
    MAX_ROW_BLOCKS = 4,
    SETUP_ITERATIONS = 1024 /* of a thread's loops outside the loop over the depth */
};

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
    design->tile_side = 4 * side_threads * thread_vectors;
    design->step_depth = ak_design_value(base, DEPTH, 16);
    design->step_iterations = 2 * design->step_depth + 8;
    ak_spec_define(spec, "SIDE_THREADS", side_threads);
    ak_spec_define(spec, "THREAD_VECTORS", thread_vectors);
    spec->group_threads = side_threads * side_threads;
    return ak_target_check_group(base->target, spec->group_threads,
                                 2 * design->step_depth * (design->tile_side / 4 + 1) * 16);
}

/* One kind of matrix hardware. */
typedef struct matrix_units {
    ak_matrix_shape shape;
    uint32_t lane_count;
    uint32_t subgroup_bytes; /* of local memory that its side of the vocabulary takes */
    bool turns_rows;
} matrix_units;

/* Mirrors `group_memory` in the kernel, with each operand in its larger orientation. */
static uint32_t matrix_local_bytes(const matrix_units *units, uint32_t side, uint32_t depth)
{
    const uint32_t shallow = units->turns_rows
                                 ? ak_matrix_turned_chunks(depth, side / 4, units->shape.n)
                                 : depth * (side / 4 | 1);
    const uint32_t operands = 2 * AK_MAX(2 * side * (depth / 8 | 1), shallow);
    const uint32_t results = MATRIX_SUBGROUPS * units->shape.m * (side / 4 + 1);
    return 16 * AK_MAX(operands, results) + MATRIX_SUBGROUPS * units->subgroup_bytes;
}

static ak_status shape_on_units(ak_matmul_design *design, const matrix_units *units,
                                uint32_t wanted_side, ak_program_spec *spec)
{
    ak_design *base = &design->base;
    const ak_matrix_shape *shape = &units->shape;
    const uint32_t depth = ak_design_value(base, DEPTH, 32);
    const bool fits =
        MAX_ROW_BLOCKS * shape->m >= wanted_side &&
        matrix_local_bytes(units, wanted_side, depth) <= base->target->facts.local_memory_bytes;
    const uint32_t side = ak_design_value(base, SIDE, fits ? wanted_side : 32);
    spec->group_threads = MATRIX_SUBGROUPS * units->lane_count;
    if (side < AK_MAX(shape->m, shape->n) || side > MAX_ROW_BLOCKS * shape->m || depth < shape->k ||
        spec->group_threads % (AK_MAX(2 * side, depth) / 8) != 0 ||
        (units->turns_rows && shape->m != shape->n))
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "its tiles of %u x %u do not suit matrices of %u x %u x %u", side, depth,
                       shape->m, shape->n, shape->k);
    design->tile_side = 2 * side;
    design->step_depth = depth;
    design->step_iterations = 2;
    ak_spec_define(spec, "ROW_BLOCKS", side / shape->m);
    ak_spec_define(spec, "COLUMN_BLOCKS", side / shape->n);
    ak_spec_define(spec, "TURNS_ROWS", units->turns_rows);
    return ak_target_check_group(base->target, spec->group_threads,
                                 matrix_local_bytes(units, side, depth));
}

static ak_status check_operands(const ak_matmul_desc *desc)
{
    if (desc->dtype == AK_F32 || desc->b_dtype != desc->dtype)
        return ak_fail(AK_ERROR_UNSUPPORTED, "matrix units need a and b both f16 or both bf16");
    return AK_OK;
}

static ak_status shape_cooperative(ak_matmul_design *design, ak_program_spec *spec)
{
    const ak_device_facts *facts = &design->base.target->facts;
    const ak_matrix_shape *shape = NULL;
    AK_TRY(check_operands(&design->desc));
    AK_TRY(ak_matrix_find_shape(facts, design->desc.dtype, &(ak_matrix_shape){0}, &shape));
    const uint32_t order = ak_design_value(&design->base, VALUE_ORDER, AK_VALUES_AS_STORED);
    const matrix_units units = {.shape = *shape,
                                .lane_count = facts->subgroup_size,
                                .turns_rows = order == AK_VALUES_TRANSPOSED};
    spec->subgroup_size = facts->subgroup_size;
    ak_matrix_shape_define(shape, spec);
    return shape_on_units(design, &units, facts->subgroup_size >= 32 ? 64 : 32, spec);
}

static ak_status shape_wmma(ak_matmul_design *design, ak_program_spec *spec)
{
    const bool is_emulated = design->base.variant == &ak_matmul_wmma_emulated_variant;
    const matrix_units units = {.shape = {.m = AK_WMMA_SIDE, .n = AK_WMMA_SIDE, .k = AK_WMMA_SIDE},
                                .lane_count = AK_WMMA_LANES,
                                .subgroup_bytes = is_emulated ? AK_WMMA_EMULATED_BYTES : 0,
                                .turns_rows = true};
    AK_TRY(check_operands(&design->desc));
    ak_wmma_define(design->desc.dtype, is_emulated, spec);
    return shape_on_units(design, &units, is_emulated ? 32 : 64, spec);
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
    .tunables = matrix_tunables,
    .tunable_count = AK_COUNT(matrix_tunables),
    .check_device = ak_matrix_check_device,
    .find_dtypes = ak_matrix_find_dtypes,
    KERNEL("matrix", "matmul_matrix.comp", true, shape_cooperative),
};

const ak_variant ak_matmul_wmma_variant = {
    .operation = AK_OP_MATMUL,
    .name = "wmma",
    .api = AK_API_OPENCL,
    .needs_self_test = true,
    .tunables = matrix_tunables,
    .tunable_count = WMMA_TUNABLE_COUNT,
    .check_device = ak_wmma_check_device,
    .find_dtypes = ak_wmma_find_dtypes,
    KERNEL("wmma", "matmul_wmma.cl", true, shape_wmma),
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
    .tunables = matrix_tunables,
    .tunable_count = WMMA_TUNABLE_COUNT,
    .find_dtypes = ak_wmma_find_dtypes,
    KERNEL("wmma-emulated", "matmul_wmma.cl", false, shape_wmma),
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
        {"STEP_DEPTH", design->step_depth},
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
            ak_operand_is_aligned(&call->operands[view], 16))
            views |= 1u << view;
    return views;
}

ak_status ak_matmul_schedule(const ak_matmul_design *design, const ak_matmul_call *call,
                             const ak_launch_sink *sink)
{
    const ak_target *target = design->base.target;
    const uint64_t tiles =
        ak_saturating_multiply((uint64_t)call->batch_count * call->head_count,
                               ak_divide_up(call->row_count, design->tile_side) *
                                   ak_divide_up(call->column_count, design->tile_side));
    if (tiles > INT32_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "the call has %" PRIu64 " tiles, more than one call can hold; cut the batch",
                       tiles);
    const uint64_t steps = ak_divide_up(call->depth, design->step_depth);
    const uint32_t loop_limit = target->profile.max_loop_iterations;
    if (loop_limit && steps * design->step_iterations + SETUP_ITERATIONS > loop_limit)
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
    const double outputs = (double)design->tile_side * design->tile_side;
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
