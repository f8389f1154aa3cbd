/* Tile sizes for shaders/attention_matrix.comp. */
#include "base/arithmetic.h"
#include "plan/attention.h"
#include "plan/matrix_choice.h"
#include "plan/variant_table.h"

enum {
    SUBGROUPS = AK_MATRIX_TUNABLE_COUNT,
    SUBGROUP_ROWS,
    KEYS,
    REGISTER_DIMS, /* of Q; the rest stay in shared memory */
    VALUE_DIMS,    /* of V that one group takes */
    LOOPS,         /* 2: quick steps between the full ones; 1: half the code to compile */
    DECODE_SUBGROUPS,
    DECODE_KEYS,
    DECODE_GROUPS_PER_UNIT,
    DECODE_REGISTER_DIMS
};

static const ak_tunable tunables[] = {
    AK_MATRIX_TUNABLES,
    {"subgroups", 1, 16, false},
    {"subgroup_rows", 8, 64, true},
    {"keys", 8, 256, false},
    {"register_dims", 1, AK_MAX_HEAD_SIZE, false},
    {"value_dims", 8, AK_MAX_HEAD_SIZE, false},
    {"loops", 1, 2, false},
    {"decode_subgroups", 1, 16, false},
    {"decode_keys", 8, 256, false},
    {"decode_groups_per_unit", 1, 64, false},
    {"decode_register_dims", 1, AK_MAX_HEAD_SIZE, false},
};

typedef struct tiles {
    ak_matrix_use use;
    uint32_t subgroups, row_blocks, keys;
    uint32_t depths, register_depths;
    uint32_t slice_columns;
} tiles;

static uint32_t tile_rows(const tiles *t)
{
    return t->subgroups * t->row_blocks * t->use.block_rows;
}

/* Mirrors `pool` in the kernel. */
static uint32_t local_bytes(const tiles *t)
{
    const uint32_t depth_chunks = t->use.block_depth / 8;
    const uint32_t shared_depths = t->depths - t->register_depths;
    const uint32_t streamed =
        t->keys * ((t->depths * depth_chunks | 1) + (t->slice_columns / 8 | 1));
    const uint32_t resident = shared_depths ? tile_rows(t) * (shared_depths * depth_chunks | 1) : 0;
    return ak_matrix_pool_bytes(&t->use, t->subgroups, tile_rows(t), streamed) +
           16 * (resident + 1);
}

/* Equal slices, none wider than `value_dims`. */
static uint32_t slice_columns(ak_attention_design *design, const ak_matrix_use *use)
{
    const uint32_t size = design->desc.value_head_size;
    const uint32_t most =
        ak_design_value(&design->base, VALUE_DIMS, design->desc.head_size > 256 ? 128 : 256);
    return (uint32_t)ak_round_up(ak_divide_up(size, ak_divide_up(size, most)), use->block_columns);
}

static ak_status choose_tiles(ak_attention_design *design, ak_attention_phase phase, tiles *t)
{
    ak_design *base = &design->base;
    const ak_device_facts *facts = &base->target->facts;
    const ak_attention_desc *desc = &design->desc;
    const uint32_t depth = t->use.block_depth;
    const uint32_t subgroups = ak_matrix_default_subgroups(facts);
    t->depths = (uint32_t)ak_divide_up(desc->head_size, depth);
    const uint32_t dims = ak_design_value(
        base, phase == AK_DECODE ? DECODE_REGISTER_DIMS : REGISTER_DIMS, AK_MAX_HEAD_SIZE);
    t->register_depths = dims >= desc->head_size ? t->depths : dims / depth;
    t->slice_columns = slice_columns(design, &t->use);
    t->row_blocks = 1;
    t->subgroups =
        ak_design_value(base, phase == AK_DECODE ? DECODE_SUBGROUPS : SUBGROUPS, subgroups);
    if (phase == AK_PREFILL) {
        t->row_blocks =
            AK_MAX(ak_design_value(base, SUBGROUP_ROWS, t->use.block_rows) / t->use.block_rows, 1);
    }

    uint32_t *keys = &base->values.at[phase == AK_DECODE ? DECODE_KEYS : KEYS];
    t->keys = (uint32_t)ak_round_up(*keys ? *keys : 64, depth);
    while (!*keys && t->keys > depth && local_bytes(t) > facts->local_memory_bytes)
        t->keys /= 2;
    *keys = t->keys;
    return ak_target_check_group(base->target, t->subgroups * facts->subgroup_size, local_bytes(t));
}

/* They need aligned rows. With ALiBi the maximum moves at nearly every step. */
static bool takes_quick_steps(ak_attention_design *design)
{
    return ak_design_value(&design->base, LOOPS, 2) == 2 &&
           ak_attention_has_whole_chunks(&design->desc) &&
           !(design->desc.flags & AK_ATTENTION_ALIBI);
}

static ak_status shape(ak_attention_design *design, ak_attention_phase phase,
                       ak_attention_tiling *tiling, ak_program_spec *spec)
{
    tiles t = {0};
    AK_TRY(ak_attention_check_matrix_types(&design->desc));
    AK_TRY(ak_matrix_choose(&design->base, design->desc.dtype, &t.use));
    AK_TRY(choose_tiles(design, phase, &t));
    const ak_define defines[] = {
        {"ROW_BLOCKS", t.row_blocks},
        {"STEP_KEYS", t.keys},
        {"STEP_DEPTHS", t.keys / t.use.block_depth},
        {"QUICK_STEPS", phase == AK_PREFILL && takes_quick_steps(design)},
        {"REGISTER_DEPTHS", t.register_depths},
        {"DEPTHS", t.depths},
        {"OUT_BLOCKS", t.slice_columns / t.use.block_columns},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    ak_matrix_use_define(&t.use, spec);
    spec->group_threads = t.subgroups * t.use.lane_count;

    tiling->rows = tile_rows(&t);
    tiling->step_keys = t.keys;
    tiling->slice_count = (uint32_t)ak_divide_up(design->desc.value_head_size, t.slice_columns);
    tiling->groups_per_unit =
        phase == AK_DECODE ? ak_design_value(&design->base, DECODE_GROUPS_PER_UNIT, 3) : 2;
    /* Only the loads of unaligned rows stay loops. */
    tiling->step_iterations =
        2 *
        (t.keys * (t.depths * t.use.block_depth + t.slice_columns) / 8 / spec->group_threads + 4);
    return AK_OK;
}

static const ak_attention_kernel kernel = {
    .name = "attention-matrix",
    .file = "shaders/attention_matrix.comp",
    .on_matrix_units = true,
    .shape = shape,
};

const ak_variant ak_attention_matrix_variant = {
    .operation = AK_OP_ATTENTION,
    .name = "matrix",
    .api = AK_API_VULKAN,
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = AK_COUNT(tunables),
    .check_device = ak_matrix_check_device,
    .kernel = &kernel,
};
