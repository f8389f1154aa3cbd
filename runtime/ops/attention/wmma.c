/* The `wmma` variant of attention, on the hardware and emulated: its tunables and their defaults.
 */
#include "plan/wmma.h"
#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/matrix.h"

enum {
    WAVES,
    KEYS,
    REGISTER_DIMS, /* of Q in one wave; the rest stay in local memory */
    VALUE_DIMS,    /* of V in one wave */
    DECODE_WAVES,
    DECODE_KEYS,
    DECODE_GROUPS_PER_UNIT,
    TUNABLE_COUNT
};

static const ak_tunable tunables[TUNABLE_COUNT] = {
    {"waves", 1, 32, false},
    {"keys", AK_WMMA_SIDE, 128, true},
    {"register_dims", 1, AK_MAX_HEAD_SIZE, false},
    {"value_dims", AK_WMMA_SIDE, 256, true},
    {"decode_waves", 1, 32, false},
    {"decode_keys", AK_WMMA_SIDE, 128, true},
    {"decode_groups_per_unit", 1, 64, false},
};

/* Each stays within the registers under every compiler that the tests try. */
static const uint32_t narrow_defaults[TUNABLE_COUNT] = {8, 64, 128, 128, 4, 32, 3};
static const uint32_t feature_defaults[TUNABLE_COUNT] = {8, 32, 128, 128, 4, 32, 3};
static const uint32_t wide_defaults[TUNABLE_COUNT] = {8, 16, 144, 128, 4, 16, 3};
/* Small, and yet several waves, blocks and column parts, and Q held both ways. */
static const uint32_t emulated_defaults[TUNABLE_COUNT] = {2, 32, 32, 128, 2, 32, 3};

static bool is_emulated(const ak_attention_design *design)
{
    return design->base.variant == &ak_attention_wmma_emulated_variant;
}

static uint32_t value_of(ak_attention_design *design, uint32_t tunable)
{
    const ak_attention_desc *desc = &design->desc;
    const bool is_plain = ak_attention_has_raw_scores(desc) && !desc->mask_dtype &&
                          desc->dropout == 0 && !ak_dtype_is_quantised(desc->v_dtype);
    const uint32_t *defaults = is_plain ? narrow_defaults : feature_defaults;
    const uint32_t size = AK_MAX(desc->head_size, desc->value_head_size);
    if (size > 128)
        defaults = wide_defaults;
    if (is_emulated(design))
        defaults = emulated_defaults;
    return ak_design_value(&design->base, tunable, defaults[tunable]);
}

static ak_status shape(ak_attention_design *design, ak_attention_phase phase,
                       ak_attention_tiling *tiling, ak_program_spec *spec)
{
    const ak_attention_desc *desc = &design->desc;
    const bool decodes = phase == AK_DECODE;
    const ak_matrix_tiles t = {
        .lane_count = AK_WMMA_LANES,
        .block_rows = AK_WMMA_SIDE,
        .block_columns = AK_WMMA_SIDE,
        .block_depth = AK_WMMA_SIDE,
        .subgroup_bytes = is_emulated(design) ? AK_WMMA_EMULATED_BYTES : 0,
        .transposes_values = true,
        .subgroups = value_of(design, decodes ? DECODE_WAVES : WAVES),
        .row_blocks = 1,
        .keys = value_of(design, decodes ? DECODE_KEYS : KEYS),
        .register_dims = value_of(design, REGISTER_DIMS),
        .value_dims = value_of(design, VALUE_DIMS),
    };
    ak_operand_dtypes dtypes;
    AK_TRY(ak_attention_operand_dtypes(desc, &dtypes));
    AK_TRY(ak_matrix_tiles_define(design, phase, &t, tiling, spec));
    ak_wmma_define(dtypes.of_keys, is_emulated(design), spec);
    tiling->groups_per_unit = decodes ? value_of(design, DECODE_GROUPS_PER_UNIT) : 2;
    /* The emulation keeps every loop: fewer than 4 iterations for each element of an operand. */
    tiling->step_iterations += t.keys * (desc->head_size + desc->value_head_size + 64) / 4;
    return AK_OK;
}

static const ak_attention_kernel kernel = {
    .name = "attention-wmma",
    .file = "runtime/ops/attention/kernels/attention_wmma.cl",
    .on_matrix_units = true,
    .shape = shape,
};

static const ak_attention_kernel emulated_kernel = {
    .name = "attention-wmma-emulated",
    .file = "runtime/ops/attention/kernels/attention_wmma.cl",
    .shape = shape,
};

const ak_variant ak_attention_wmma_variant = {
    .operation = AK_OP_ATTENTION,
    .name = "wmma",
    .api = AK_API_OPENCL,
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = TUNABLE_COUNT,
    .check_device = ak_wmma_check_device,
    .find_dtypes = ak_wmma_find_dtypes,
    .kernel = &kernel,
};

const ak_variant ak_attention_wmma_emulated_variant = {
    .operation = AK_OP_ATTENTION,
    .name = "wmma-emulated",
    .api = AK_API_OPENCL,
    .manual = true,
    .tunables = tunables,
    .tunable_count = TUNABLE_COUNT,
    .find_dtypes = ak_wmma_find_dtypes,
    .kernel = &emulated_kernel,
};
