/* The `matrix` variant of attention: its tunables, and their defaults. */
#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/matrix.h"
#include "plan/matrix_choice.h"

enum {
    SUBGROUPS = AK_MATRIX_TUNABLE_COUNT,
    SUBGROUP_ROWS,
    KEYS,
    REGISTER_DIMS, /* of Q in one subgroup; the rest stay in shared memory */
    VALUE_DIMS,    /* of V in one subgroup */
    LOOPS,
    GROUPS_PER_UNIT,
    VALUE_ORDER,
    DECODE_SUBGROUPS,
    DECODE_KEYS,
    DECODE_GROUPS_PER_UNIT,
    DECODE_REGISTER_DIMS,
    DECODE_VALUE_DIMS
};

enum {
    LOOPS_FULL = 1, /* no quick steps, which is half the code */
    LOOPS_QUICK = 2,
    MOST_LOOPS = 3, /* stored tunings may hold it, and it is the same as 2 */
    VALUES_AS_STORED = 1,
    VALUES_TRANSPOSED = 2 /* for hardware that cannot transpose as it loads a matrix */
};

static const ak_tunable tunables[] = {
    AK_MATRIX_TUNABLES,
    {"subgroups", 1, 16, false},
    {"subgroup_rows", 8, 64, true},
    {"keys", 8, 256, false},
    {"register_dims", 1, AK_MAX_HEAD_SIZE, false},
    {"value_dims", 8, AK_MAX_HEAD_SIZE, false},
    {"loops", LOOPS_FULL, MOST_LOOPS, false},
    {"groups_per_unit", 1, 64, false},
    {"value_order", VALUES_AS_STORED, VALUES_TRANSPOSED, false},
    {"decode_subgroups", 1, 16, false},
    {"decode_keys", 8, 256, false},
    {"decode_groups_per_unit", 1, 64, false},
    {"decode_register_dims", 1, AK_MAX_HEAD_SIZE, false},
    {"decode_value_dims", 4, AK_MAX_HEAD_SIZE, false},
};

enum {
    USUAL_KEYS = 64, /* of a step */
    DECODE_COLUMNS = 128,
    SHORT_LOOP_STEPS = 4,
    UNIT_SUBGROUPS = 8 /* that fit a compute unit when each takes all the registers it may */
};

static void take_if_it_fits(const ak_attention_design *design, const ak_matrix_tiles *wish,
                            ak_matrix_tiles *t)
{
    if (ak_matrix_tiles_bytes(&design->desc, AK_PREFILL, wish) <=
        design->base.target->facts.local_memory_bytes)
        *t = *wish;
}

/* A tile that sees few keys gains nothing from quick steps or from moving Q to registers, and loses
 * by a last step that is mostly empty. So its steps are made even, and may be a quarter longer. */
static void fit_short_loops(const ak_attention_design *design, ak_matrix_tiles *t)
{
    const ak_attention_desc *desc = &design->desc;
    const uint32_t rows = t->subgroups * t->row_blocks * t->block_rows;
    const uint32_t queries = (uint32_t)ak_divide_up(rows, ak_attention_group_size(desc));
    const uint32_t visible = ak_attention_visible_keys(desc, queries, desc->max_kv_len);
    const uint64_t steps = ak_divide_up(4ull * visible, 5ull * t->keys);
    if (steps > SHORT_LOOP_STEPS || design->base.target->facts.kind == AK_DEVICE_SOFTWARE)
        return;
    t->has_quick_steps = false;
    t->is_short = true;
    ak_matrix_tiles even = *t;
    even.keys = (uint32_t)ak_round_up(ak_divide_up(visible, steps), t->block_depth);
    if (ak_divide_up(visible, t->keys) * t->keys > steps * even.keys &&
        4 * even.keys <= 5 * t->keys)
        take_if_it_fits(design, &even, t);
    ak_matrix_tiles unmoved = *t;
    unmoved.register_dims = 0;
    take_if_it_fits(design, &unmoved, t);
}

static void choose_tiles(ak_attention_design *design, ak_attention_phase phase, ak_matrix_tiles *t)
{
    ak_design *base = &design->base;
    const ak_device_facts *facts = &base->target->facts;
    const bool decodes = phase == AK_DECODE;
    t->transposes_values =
        ak_design_value(base, VALUE_ORDER, VALUES_AS_STORED) == VALUES_TRANSPOSED;
    t->value_dims = ak_design_value(base, VALUE_DIMS, 256);
    t->register_dims =
        ak_design_value(base, decodes ? DECODE_REGISTER_DIMS : REGISTER_DIMS, AK_MAX_HEAD_SIZE);
    t->subgroups = ak_design_value(base, decodes ? DECODE_SUBGROUPS : SUBGROUPS,
                                   ak_matrix_default_subgroups(facts));
    t->row_blocks = 1;
    if (decodes) {
        /* Few rows leave more subgroups for columns, and that leaves registers for loads. */
        const bool has_parts = ak_matrix_column_parts(&design->desc, t->value_dims) > 1;
        uint32_t value_dims = t->value_dims / (has_parts ? 2 : 1);
        if (!t->transposes_values)
            value_dims = AK_MIN(value_dims, DECODE_COLUMNS);
        t->value_dims = ak_design_value(base, DECODE_VALUE_DIMS, value_dims);
    } else {
        t->row_blocks =
            AK_MAX(ak_design_value(base, SUBGROUP_ROWS, t->block_rows) / t->block_rows, 1);
        t->has_quick_steps = ak_design_value(base, LOOPS, LOOPS_QUICK) != LOOPS_FULL;
    }
    const bool holds_two_blocks =
        t->transposes_values && ak_dtype_is_quantised(design->desc.v_dtype);
    uint32_t *keys = &base->values.at[decodes ? DECODE_KEYS : KEYS];
    const uint32_t default_keys = holds_two_blocks ? USUAL_KEYS / 2 : USUAL_KEYS;
    t->keys = (uint32_t)ak_round_up(*keys ? *keys : default_keys, t->block_depth);
    while (!*keys && t->keys > t->block_depth &&
           ak_matrix_tiles_bytes(&design->desc, phase, t) > facts->local_memory_bytes)
        t->keys /= 2;
    *keys = t->keys;
    if (!decodes)
        fit_short_loops(design, t);
    else if (design->desc.max_kv_len <= USUAL_KEYS) /* the rest of a longer step would be empty */
        t->keys = AK_MIN(t->keys, USUAL_KEYS);
}

static ak_status shape(ak_attention_design *design, ak_attention_phase phase,
                       ak_attention_tiling *tiling, ak_program_spec *spec)
{
    ak_design *base = &design->base;
    ak_operand_dtypes dtypes;
    ak_matrix_use use;
    AK_TRY(ak_attention_operand_dtypes(&design->desc, &dtypes));
    AK_TRY(ak_matrix_choose(base, dtypes.of_keys, &use));
    if (dtypes.of_values != dtypes.of_keys) { /* the self-test shows that the layouts agree */
        const ak_matrix_shape *same = NULL;
        AK_TRY(ak_matrix_find_shape(&base->target->facts, dtypes.of_values, &use.shape, &same));
    }
    ak_matrix_tiles t = {.lane_count = use.lane_count,
                         .block_rows = use.block_rows,
                         .block_columns = use.block_columns,
                         .block_depth = use.block_depth,
                         .subgroup_bytes = ak_matrix_pool_bytes(&use, 1, 0, 0)};
    choose_tiles(design, phase, &t);
    ak_matrix_use_define(&use, spec);
    tiling->groups_per_unit =
        phase == AK_DECODE
            ? ak_design_value(base, DECODE_GROUPS_PER_UNIT, 3)
            : ak_design_value(base, GROUPS_PER_UNIT, AK_MAX(UNIT_SUBGROUPS / t.subgroups, 1));
    return ak_matrix_tiles_define(design, phase, &t, tiling, spec);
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
