/* Tile sizes for runtime/ops/attention/kernels/attention_matrix.comp and
 * runtime/ops/attention/kernels/decode_matrix.comp. */
#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/plan.h"
#include "plan/matrix_choice.h"

enum {
    SUBGROUPS = AK_MATRIX_TUNABLE_COUNT,
    SUBGROUP_ROWS,
    KEYS,
    REGISTER_DIMS, /* of Q; the rest stay in shared memory */
    VALUE_DIMS,    /* of V that one group takes */
    LOOPS,         /* 1: full steps alone, which is half the code; 2 and 3: see quick_steps.glsl */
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
    {"loops", 1, 3, false},
    {"decode_subgroups", 1, 16, false},
    {"decode_keys", 8, 256, false},
    {"decode_groups_per_unit", 1, 64, false},
    {"decode_register_dims", 1, AK_MAX_HEAD_SIZE, false},
};

enum {
    WINDOW_KEYS = 8192, /* the most of a page table that shared memory holds */
    WINDOW_PAGES = 128,
    ROOMY_REGISTERS = 160 /* of a lane's totals and Q; with more, the faster loop spills */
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
           16 * (resident + 1 + t->keys / 4);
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

/* A power of two that holds the pages of two steps wherever they start, or 0 when none fits. */
static uint32_t page_window(const ak_attention_design *design, const tiles *t)
{
    const uint32_t page_size = design->desc.page_size;
    if (!page_size)
        return 0;
    const uint32_t least = ak_next_power_of_two(2 * t->keys / page_size + 2);
    const uint32_t room = (design->base.target->facts.local_memory_bytes - local_bytes(t)) / 4;
    const uint32_t wanted = AK_MIN(AK_MIN(WINDOW_KEYS / page_size, WINDOW_PAGES), room);
    return least > room ? 0 : ak_floor_power_of_two(AK_MAX(wanted, least));
}

/* Longer turns rescale less often, and shorter ones give work to more subgroups. */
static uint32_t turn_depths(const ak_attention_design *design, ak_attention_phase phase,
                            const tiles *t)
{
    const uint32_t step_depths = t->keys / t->use.block_depth;
    if (phase == AK_PREFILL)
        return step_depths;
    return step_depths % 4 == 0 && !ak_dtype_is_quantised(design->desc.k_dtype) ? 2 : 1;
}

/* Quick steps need aligned rows. With ALiBi the maximum moves at nearly every step. */
static uint32_t choose_loops(ak_attention_design *design, const tiles *t)
{
    const uint32_t row_words = t->slice_columns + t->register_depths * t->use.block_depth / 2;
    const uint32_t held = row_words * t->row_blocks * t->use.block_rows / t->use.lane_count;
    const uint32_t loops = ak_design_value(&design->base, LOOPS, held > ROOMY_REGISTERS ? 3 : 2);
    const bool may_hurry =
        ak_attention_has_whole_chunks(&design->desc) && !(design->desc.flags & AK_ATTENTION_ALIBI);
    return may_hurry ? loops : 1;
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
        {"TURN_DEPTHS", turn_depths(design, phase, &t)},
        {"LOOPS", phase == AK_PREFILL ? choose_loops(design, &t) : 1},
        {"PAGE_WINDOW", page_window(design, &t)},
        {"REGISTER_DEPTHS", t.register_depths},
        {"DEPTHS", t.depths},
        {"OUT_BLOCKS", t.slice_columns / t.use.block_columns},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    ak_matrix_use_define(&t.use, spec);
    if (phase == AK_DECODE) {
        spec->name = "decode-matrix";
        spec->file = "runtime/ops/attention/kernels/decode_matrix.comp";
    }
    spec->group_threads = t.subgroups * t.use.lane_count;

    tiling->rows = tile_rows(&t);
    tiling->step_keys = t.keys;
    tiling->slice_count = (uint32_t)ak_divide_up(design->desc.value_head_size, t.slice_columns);
    tiling->groups_per_unit =
        phase == AK_DECODE ? ak_design_value(&design->base, DECODE_GROUPS_PER_UNIT, 3) : 2;
    /* Only the loads of unaligned rows and of pages, and decoding's turns, stay loops. */
    const uint32_t chunks = t.keys * (t.depths * t.use.block_depth + t.slice_columns) / 8;
    tiling->step_iterations = 2 * (chunks / spec->group_threads + 4) +
                              page_window(design, &t) / spec->group_threads + 2 +
                              (phase == AK_DECODE ? t.keys / t.use.block_depth : 0);
    return AK_OK;
}

static const ak_attention_kernel kernel = {
    .name = "attention-matrix",
    .file = "runtime/ops/attention/kernels/attention_matrix.comp",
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
    .find_dtypes = ak_matrix_find_dtypes,
    .kernel = &kernel,
};
