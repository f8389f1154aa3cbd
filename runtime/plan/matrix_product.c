#include "plan/matrix_product.h"

#include "base/arithmetic.h"
#include "plan/matrix_choice.h"
#include "plan/wmma.h"

enum {
    SIDE,
    DEPTH,
    SUBGROUPS,
    VALUE_ORDER,
    OVERLAP
};

enum {
    OVERLAP_LOADS = 1,
    OVERLAP_STAGING
};

enum {
    MAX_ROW_BLOCKS = 4,
    SETUP_ITERATIONS = 1024 /* of a thread's loops outside the loop over the depth */
};

const ak_tunable ak_product_tunables[] = {
    {"subgroup_side", 16, 64, true},
    {"depth", 16, 64, true},
    {"subgroups", 4, 8, true},
    {"value_order", AK_VALUES_AS_STORED, AK_VALUES_TRANSPOSED, false},
    {"overlap", OVERLAP_LOADS, OVERLAP_STAGING, false}};

/* clang-format off */
#define ON_MATRIX_UNITS(text) {"matrix", .tunables = (text)}, {"wmma", .tunables = (text)}

const ak_candidate_row ak_product_candidates[] = {
    {"matrix", .tunables = "depth=64,overlap=staging"},
    {"matrix", .tunables = "overlap=staging"},
    ON_MATRIX_UNITS("subgroups=8"),
    ON_MATRIX_UNITS("depth=64"),
    ON_MATRIX_UNITS("depth=16"),
    ON_MATRIX_UNITS("subgroup_side=32,depth=64"),
    ON_MATRIX_UNITS("subgroup_side=32,subgroups=8"),
    {0},
};
/* clang-format on */

static bool is_emulated(const ak_design *design)
{
    return design->variant->manual;
}

static void set_side(ak_product_tiles *tiles, uint32_t side)
{
    tiles->part_side = side;
    tiles->rows = tiles->subgroup_count / 2 * side;
    tiles->columns = 2 * side;
}

/* Of one operand, in its larger orientation. */
static uint32_t staged_chunks(const ak_product_tiles *tiles, uint32_t side)
{
    const uint32_t depth = tiles->step_depth;
    return AK_MAX(side * (depth / 8 | 1),
                  tiles->turns_rows ? ak_matrix_turned_chunks(depth, side / 8, tiles->shape.n)
                                    : depth * (side / 8 | 1));
}

/* Mirrors `group_memory` in the kernel. */
static uint32_t local_bytes(const ak_design *design, const ak_product_tiles *tiles,
                            ak_product_extras extras)
{
    const uint32_t step = staged_chunks(tiles, tiles->rows) + staged_chunks(tiles, tiles->columns);
    const uint32_t strips = tiles->subgroup_count * tiles->shape.m * (tiles->part_side / 4 + 1);
    return AK_MAX(16 * step, 16 * strips + tiles->rows * extras.spare_bytes) +
           tiles->rows * extras.own_bytes +
           (is_emulated(design) ? tiles->subgroup_count * AK_WMMA_EMULATED_BYTES : 0);
}

static ak_status find_units(ak_design *design, ak_product_tiles *tiles)
{
    const ak_device_facts *facts = &design->target->facts;
    if (design->variant->api == AK_API_OPENCL) {
        tiles->shape = (ak_matrix_shape){.m = AK_WMMA_SIDE, .n = AK_WMMA_SIDE, .k = AK_WMMA_SIDE};
        tiles->lane_count = AK_WMMA_LANES;
        tiles->turns_rows = true;
        return AK_OK;
    }
    const ak_matrix_shape *shape = NULL;
    AK_TRY(ak_matrix_find_shape(facts, tiles->dtype, &(ak_matrix_shape){0}, &shape));
    tiles->shape = *shape;
    tiles->lane_count = facts->subgroup_size;
    tiles->turns_rows =
        ak_design_value(design, VALUE_ORDER, AK_VALUES_AS_STORED) == AK_VALUES_TRANSPOSED;
    tiles->holds_operands = ak_design_value(design, OVERLAP, OVERLAP_LOADS) == OVERLAP_STAGING;
    return AK_OK;
}

ak_status ak_product_choose(ak_design *design, uint32_t dtype, ak_product_extras extras,
                            ak_product_tiles *tiles)
{
    *tiles = (ak_product_tiles){.dtype = dtype,
                                .step_depth = ak_design_value(design, DEPTH, 32),
                                .subgroup_count = ak_design_value(design, SUBGROUPS, 4)};
    AK_TRY(find_units(design, tiles));
    const ak_matrix_shape *shape = &tiles->shape;
    set_side(tiles, 64);
    const bool takes_large =
        tiles->lane_count >= 32 && !is_emulated(design) && MAX_ROW_BLOCKS * shape->m >= 64 &&
        local_bytes(design, tiles, extras) <= design->target->facts.local_memory_bytes;
    const uint32_t side = ak_design_value(design, SIDE, takes_large ? 64 : 32);
    set_side(tiles, side);
    const uint32_t threads = tiles->subgroup_count * tiles->lane_count;
    if (side < AK_MAX(shape->m, shape->n) || side > MAX_ROW_BLOCKS * shape->m ||
        tiles->step_depth < shape->k ||
        threads % (AK_MAX(tiles->rows, tiles->step_depth) / 8) != 0 ||
        (tiles->turns_rows && shape->m != shape->n))
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "its tiles of %u x %u do not suit matrices of %u x %u x %u", side,
                       tiles->step_depth, shape->m, shape->n, shape->k);
    return ak_target_check_group(design->target, threads, local_bytes(design, tiles, extras));
}

void ak_product_define(const ak_design *design, const ak_product_tiles *tiles,
                       ak_program_spec *spec)
{
    const ak_define defines[] = {
        {"TILE_ROWS", tiles->rows},
        {"TILE_COLUMNS", tiles->columns},
        {"STEP_DEPTH", tiles->step_depth},
        {"ROW_BLOCKS", tiles->part_side / tiles->shape.m},
        {"COLUMN_BLOCKS", tiles->part_side / tiles->shape.n},
        {"TURNS_ROWS", tiles->turns_rows},
        {"HOLDS_OPERANDS", tiles->holds_operands},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    spec->group_threads = tiles->subgroup_count * tiles->lane_count;
    if (design->variant->api == AK_API_OPENCL) {
        ak_wmma_define(tiles->dtype, is_emulated(design), spec);
        return;
    }
    spec->subgroup_size = tiles->lane_count;
    ak_matrix_shape_define(&tiles->shape, spec);
}

bool ak_product_is_aligned(const ak_operand *operand)
{
    return ak_operand_is_aligned(operand, 16) && operand->stride_bytes[2] <= UINT32_MAX;
}

bool ak_product_fits_loops(const ak_target *target, uint64_t iterations)
{
    const uint32_t limit = target->profile.max_loop_iterations;
    return !limit || iterations + SETUP_ITERATIONS <= limit;
}
