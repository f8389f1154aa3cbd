#include "plan/matrix_choice.h"

#include "base/arithmetic.h"
#include "kernels/common.h"

#include "kernels/matrix_probe_args.h"

uint32_t ak_matrix_default_subgroups(const ak_device_facts *facts)
{
    return AK_MIN(4, AK_MAX(facts->max_group_threads / facts->subgroup_size, 1));
}

ak_status ak_matrix_check_device(const ak_device_facts *facts)
{
    if (facts->matrix_shape_count == 0)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%s", facts->no_matrix_reason);
    if (facts->subgroup_size == 0 || facts->subgroup_size > PROBE_MAX_LANES)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "the device cannot promise full subgroups of up to %d lanes with shuffles",
                       PROBE_MAX_LANES);
    return AK_OK;
}

static bool side_suits(uint32_t side, uint32_t fixed)
{
    return fixed ? side == fixed : side == 8 || side == 16 || side == 32;
}

/* The largest shape up to 16 a side wastes the least on ragged tiles without more instructions. */
static uint32_t merit_of(const ak_matrix_shape *shape)
{
    return AK_MAX(AK_MAX(shape->m, shape->n), shape->k) > 16 ? 1 : shape->m * shape->n * shape->k;
}

ak_status ak_matrix_find_shape(const ak_device_facts *facts, uint32_t dtype,
                               const ak_matrix_shape *fixed, const ak_matrix_shape **found)
{
    const ak_matrix_shape *best = NULL;
    bool has_dtype = false;
    for (uint32_t i = 0; i < facts->matrix_shape_count; i++) {
        const ak_matrix_shape *shape = &facts->matrix_shapes[i];
        has_dtype |= shape->dtype == dtype;
        if (shape->dtype == dtype && side_suits(shape->m, fixed->m) &&
            side_suits(shape->n, fixed->n) && side_suits(shape->k, fixed->k) &&
            (!best || merit_of(shape) > merit_of(best)))
            best = shape;
    }
    if (dtype == AK_BF16 && facts->compiler_lacks_bf16)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "this build's glslang or Vulkan headers are too old for bf16 matrices; "
                       "rebuild with the Vulkan SDK, or with micromamba installed");
    if (!has_dtype)
        return ak_fail(AK_ERROR_UNSUPPORTED, "the driver has no %s matrices", ak_dtype_name(dtype));
    if (!best)
        return ak_fail(AK_ERROR_UNSUPPORTED, "the device has no %s matrices of a suitable shape",
                       ak_dtype_name(dtype));
    *found = best;
    return AK_OK;
}

uint32_t ak_matrix_find_dtypes(const ak_device_facts *facts)
{
    const ak_matrix_shape *shape = NULL;
    uint32_t dtypes = 0;
    for (uint32_t dtype = AK_F16; dtype <= AK_BF16; dtype++)
        if (ak_matrix_find_shape(facts, dtype, &(ak_matrix_shape){0}, &shape) == AK_OK)
            dtypes |= 1u << dtype;
    return dtypes;
}

ak_status ak_matrix_choose(ak_design *design, uint32_t dtype, ak_matrix_use *use)
{
    const ak_device_facts *facts = &design->target->facts;
    uint32_t *values = design->values.at;
    const ak_matrix_shape fixed = {
        .m = values[AK_MATRIX_M], .n = values[AK_MATRIX_N], .k = values[AK_MATRIX_K]};
    const ak_matrix_shape *best = NULL;
    AK_TRY(ak_matrix_find_shape(facts, dtype, &fixed, &best));

    ak_matrix_layout layout = {0};
    if (values[AK_MATRIX_ELEMENTS] != AK_ELEMENTS_SHARED)
        AK_TRY(design->layouts.measure(design->layouts.user, best, &layout));
    AK_TRY(ak_matrix_choose_use(best, facts->subgroup_size, &layout, values[AK_MATRIX_ORIENTATION],
                                values[AK_MATRIX_ELEMENTS], use));
    values[AK_MATRIX_M] = best->m;
    values[AK_MATRIX_N] = best->n;
    values[AK_MATRIX_K] = best->k;
    values[AK_MATRIX_ORIENTATION] = use->orientation;
    values[AK_MATRIX_ELEMENTS] = use->elements;
    return AK_OK;
}

/* Eight threads read a cache line together. More share a row only where that saves loads. */
ak_chunk_loads ak_matrix_share_chunks(uint32_t threads, uint32_t row_runs, uint32_t chunks)
{
    ak_chunk_loads best = {0};
    for (uint32_t across = 1; threads % across == 0 && across < 2 * chunks; across *= 2) {
        const ak_chunk_loads some = {across, (uint32_t)ak_divide_up(row_runs, threads / across),
                                     (uint32_t)ak_divide_up(chunks, across)};
        if (across <= 8 || some.passes * some.loads < best.passes * best.loads)
            best = some;
    }
    return best;
}

uint32_t ak_matrix_turned_chunks(uint32_t rows, uint32_t chunks, uint32_t block_columns)
{
    return 8 * chunks / block_columns * (block_columns * (rows / 8 | 1) + 2);
}
