/* The programs that linear attention's variants on matrix units add to the recurrence. */
#include "base/arithmetic.h"
#include "ops/linear/plan.h"
#include "plan/matrix_choice.h"
#include "plan/vocabulary.h"

enum {
    MOST_KEY_SIZE = 256,
    MOST_STRIP = 128,
    ROUND_ELEMENTS = 8192
};

typedef struct tiles {
    ak_vocabulary words;
    uint32_t key_span, strip, step;
    bool turns_rows;
} tiles;

/* The results of a tile go through the pool in this many rounds, so that they take little of it. */
static uint32_t count_rounds(const tiles *t, uint32_t subgroups)
{
    const uint32_t blocks = t->strip / t->words.columns;
    uint32_t rounds = 1;
    while (rounds < blocks &&
           (blocks % rounds || subgroups * t->words.rows * t->strip / rounds > ROUND_ELEMENTS))
        rounds++;
    return rounds;
}

/* These two are as in kernels/linear_staging.h. */
static uint32_t deep_cells(const tiles *t, uint32_t columns)
{
    return t->turns_rows ? ak_matrix_turned_chunks(t->step, columns / 8, t->words.columns)
                         : t->step * (columns / 8 | 1);
}

static uint32_t pool_bytes(const tiles *t, uint32_t subgroups, bool sums_blocks)
{
    const uint32_t rows = subgroups * t->words.rows, key_pitch = t->key_span / 8 | 1;
    const uint32_t staged = deep_cells(t, t->strip + t->words.columns) +
                            (sums_blocks ? deep_cells(t, rows) : t->step * key_pitch);
    const uint32_t own =
        rows * AK_MAX(t->strip / count_rounds(t, subgroups) / 4 | 1, sums_blocks ? 0 : key_pitch);
    return 16 * (AK_MAX(staged, own) + 1) + 4 * t->key_span + subgroups * t->words.subgroup_bytes;
}

static uint32_t even_strip(uint32_t columns, uint32_t most, uint32_t unit)
{
    return (uint32_t)ak_round_up(ak_divide_up(columns, ak_divide_up(columns, most)), unit);
}

static ak_status add_program(ak_linear_design *design, const tiles *t, uint32_t subgroups,
                             bool sums_blocks)
{
    ak_design *base = &design->base;
    const bool is_wmma = base->variant->api == AK_API_OPENCL;
    uint32_t index = 0;
    ak_program_spec *spec = ak_design_add_program(
        base, sums_blocks ? "linear-attention-sums" : "linear-attention-product",
        is_wmma ? "runtime/ops/linear/kernels/linear_wmma.cl"
                : "runtime/ops/linear/kernels/linear_matrix.comp",
        LINEAR_VIEW_COUNT, sizeof(linear_args), &index);
    spec->group_threads = subgroups * t->words.lanes;
    design->tile_rows[index] = subgroups * t->words.rows;
    const ak_define defines[] = {
        {"DTYPE", design->desc.dtype},
        {"MASK_DTYPE", 0},
        {"SUMS_BLOCKS", sums_blocks},
        {"TURNS_ROWS", t->turns_rows},
        {"BLOCK_TOKENS", design->block_tokens},
        {"STEP_DEPTHS", t->step / t->words.depth},
        {"KEY_DEPTHS", t->key_span / t->words.depth},
        {"OUT_BLOCKS", t->strip / t->words.columns},
        {"ROUNDS", count_rounds(t, subgroups)},
        {"ROUND_BLOCKS", t->strip / t->words.columns / count_rounds(t, subgroups)},
        {"KEEPS_LOOPS", base->target->facts.kind == AK_DEVICE_SOFTWARE},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    ak_vocabulary_define(base, &t->words, spec);
    return ak_target_check_group(base->target, spec->group_threads,
                                 pool_bytes(t, subgroups, sums_blocks));
}

ak_status ak_linear_add_matrix_programs(ak_linear_design *design)
{
    ak_design *base = &design->base;
    const ak_linear_attention_desc *desc = &design->desc;
    const ak_device_facts *facts = &base->target->facts;
    if (desc->flags & AK_LINEAR_ATTENTION_GRADIENTS)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it has no gradients, which need f32 operands");
    if (desc->head_size > MOST_KEY_SIZE || base->target->profile.max_loop_iterations)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "it takes keys of up to %d, on a driver without a loop limit",
                       MOST_KEY_SIZE);
    tiles t;
    AK_TRY(ak_vocabulary_choose(base, desc->dtype, &t.words));
    const bool is_software = facts->kind == AK_DEVICE_SOFTWARE;
    t.turns_rows = base->variant->api == AK_API_OPENCL ||
                   ak_design_value(base, AK_MATRIX_TUNABLE_COUNT + AK_LINEAR_VALUE_ORDER,
                                   AK_VALUES_AS_STORED) == AK_VALUES_TRANSPOSED;
    if (t.turns_rows && t.words.rows != t.words.columns)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it cannot transpose values for blocks of %u by %u",
                       t.words.rows, t.words.columns);
    t.key_span = (uint32_t)ak_round_up(desc->head_size, t.words.depth);
    t.strip = even_strip(desc->value_head_size, MOST_STRIP, t.words.columns);

    uint32_t *subgroups = ak_linear_tunable(design, AK_LINEAR_SUBGROUPS);
    uint32_t *step = ak_linear_tunable(design, AK_LINEAR_KEYS);
    uint32_t count = *subgroups ? *subgroups : is_software ? 2 : 4;
    t.step = AK_MAX(*step                        ? *step
                    : is_software                ? 16
                    : t.key_span + t.strip > 128 ? 32
                                                 : 64,
                    t.words.depth);
    if (pool_bytes(&t, count, false) > facts->local_memory_bytes)
        t.strip = even_strip(desc->value_head_size, MOST_STRIP / 2, t.words.columns);
    design->matrix_columns = t.strip;
    while (!*subgroups && count > 1 &&
           (pool_bytes(&t, count, false) > facts->local_memory_bytes ||
            count * t.words.lanes > facts->max_group_threads))
        count /= 2;
    *subgroups = count;
    *step = t.step;
    uint32_t *block = ak_linear_tunable(design, AK_LINEAR_BLOCK_TOKENS);
    design->block_tokens = *block = AK_MAX(*block        ? *block
                                           : is_software ? 64
                                                         : 256,
                                           AK_MAX(count * t.words.rows, t.step));
    AK_TRY(add_program(design, &t, AK_MIN(count, (uint32_t)ak_divide_up(t.key_span, t.words.rows)),
                       true));
    return add_program(design, &t, count, false);
}
