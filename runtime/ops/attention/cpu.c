/* Tile sizes for the cpu variant, forward and backward. */
#include "base/arithmetic.h"
#include "ops/attention/backward.h"

enum {
    MIN_LANES = 4,
    MAX_LANES = 16,
    MAX_BLOCK = 8,
    DECODE_ROWS = 16,
    /* A work-item's arrays lie on the stack of one of the driver's threads. */
    DEFAULT_PRIVATE_BYTES = 112 * 1024,
    MAX_PRIVATE_BYTES = 256 * 1024
};

/* Prefill and decoding each have these, in this order. Backward has the first set. */
enum {
    LANES,
    ROW_VECTORS,
    BLOCK, /* lines, or in decoding vectors of V, whose sums are in registers at once */
    KEYS,
    TILE_TUNABLES,
    GROUPS_PER_UNIT = 2 * TILE_TUNABLES
};

static const ak_tunable tunables[] = {
    {"lanes", MIN_LANES, MAX_LANES, true},
    {"row_vectors", 1, 8, false},
    {"block", 1, MAX_BLOCK, true},
    {"keys", MAX_BLOCK, 256, true},
    {"decode_lanes", MIN_LANES, MAX_LANES, true},
    {"decode_row_vectors", 1, 8, false},
    {"decode_block", 1, MAX_BLOCK, true},
    {"decode_keys", MAX_BLOCK, 256, true},
    {"decode_groups_per_unit", 1, 64, false},
};

static ak_status check_device(const ak_device_facts *facts)
{
    if (facts->kind != AK_DEVICE_SOFTWARE)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it needs a CPU");
    return AK_OK;
}

typedef enum tile_kind {
    PREFILL,
    DECODING,
    BACKWARD
} tile_kind;

/* The large arrays of `thread_state` in the kernels. Backward's share the tiles of the largest. */
static uint32_t private_bytes(const ak_attention_desc *desc, tile_kind kind, const uint32_t *at)
{
    uint32_t row_floats = desc->head_size + desc->value_head_size + at[KEYS];
    if (kind == BACKWARD)
        row_floats = 2 * row_floats + (desc->dtype == AK_F32 ? desc->head_size : 0) +
                     (desc->flags & AK_ATTENTION_MASK_GRADIENT ? at[KEYS] : 0);
    row_floats += desc->mask_dtype ? at[KEYS] : 0;
    const uint32_t widest = AK_MAX(desc->head_size, desc->value_head_size);
    const uint32_t converted = kind == DECODING ? 8 * (desc->head_size + at[BLOCK] * at[KEYS])
                                                : AK_MAX(at[BLOCK] * widest, 32 * at[KEYS]);
    return 4 * (row_floats * at[LANES] * at[ROW_VECTORS] + converted);
}

/* Fills in the values that are not set. */
static void choose_tiles(const ak_target *target, const ak_attention_desc *desc, tile_kind kind,
                         uint32_t *at)
{
    const uint32_t width = ak_next_power_of_two(AK_MIN(target->facts.vector_lanes, MAX_LANES));
    at[LANES] = at[LANES] ? at[LANES] : AK_MAX(width, MIN_LANES);
    at[KEYS] = at[KEYS] ? at[KEYS] : (kind == DECODING ? 32 : 64);
    const bool chooses_block = !at[BLOCK];
    at[BLOCK] = chooses_block ? 4 : at[BLOCK];
    if (!at[ROW_VECTORS]) {
        /* Vectors of 8 mean AVX, which has 16 registers where AVX-512 and NEON have 32. */
        const uint32_t most = at[LANES] == 8 ? 3 : 4;
        at[ROW_VECTORS] = kind == DECODING ? DECODE_ROWS / at[LANES] : most;
        while (at[ROW_VECTORS] > 1 && private_bytes(desc, kind, at) > DEFAULT_PRIVATE_BYTES)
            at[ROW_VECTORS]--;
    }
    /* It takes eight independent sums to keep the multipliers busy. */
    if (chooses_block && (kind == DECODING || at[ROW_VECTORS] == 1))
        at[BLOCK] = MAX_BLOCK;
}

static ak_status shape_tile(ak_design *design, const ak_attention_desc *desc, tile_kind kind,
                            ak_attention_tiling *tiling, ak_program_spec *spec)
{
    uint32_t *at = &design->values.at[kind == DECODING ? TILE_TUNABLES : 0];
    choose_tiles(design->target, desc, kind, at);
    if (private_bytes(desc, kind, at) > MAX_PRIVATE_BYTES)
        return ak_fail(AK_ERROR_UNSUPPORTED, "its tiles need %u bytes of private memory, over %d",
                       private_bytes(desc, kind, at), MAX_PRIVATE_BYTES);

    const ak_define defines[] = {
        {"LANES", at[LANES]},
        {"ROW_VECTORS", at[ROW_VECTORS]},
        {"BLOCK", at[BLOCK]},
        {"STEP_KEYS", at[KEYS]},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    spec->group_threads = 1;

    tiling->rows = at[LANES] * at[ROW_VECTORS];
    tiling->step_keys = at[KEYS];
    tiling->groups_per_unit = kind == DECODING ? ak_design_value(design, GROUPS_PER_UNIT, 2) : 2;
    tiling->step_iterations = (kind == BACKWARD ? 4 : 2) * at[KEYS] *
                              (desc->head_size + desc->value_head_size + tiling->rows);
    return AK_OK;
}

static ak_status shape(ak_attention_design *design, ak_attention_phase phase,
                       ak_attention_tiling *tiling, ak_program_spec *spec)
{
    if (phase == AK_DECODE)
        spec->file = "runtime/ops/attention/kernels/decoding_cpu.cl";
    return shape_tile(&design->base, &design->desc, phase == AK_DECODE ? DECODING : PREFILL, tiling,
                      spec);
}

static const ak_attention_kernel kernel = {
    .name = "attention-cpu",
    .file = "runtime/ops/attention/kernels/attention_cpu.cl",
    .goes_head_by_head = true,
    .shape = shape,
};

const ak_variant ak_attention_cpu_variant = {
    .operation = AK_OP_ATTENTION,
    .name = "cpu",
    .api = AK_API_OPENCL,
    .tunables = tunables,
    .tunable_count = AK_COUNT(tunables),
    .check_device = check_device,
    .kernel = &kernel,
};

static ak_status shape_backward(ak_backward_design *design, ak_gradient gradient,
                                ak_attention_tiling *tiling, ak_program_spec *spec)
{
    (void)gradient;
    if (design->base.target->profile.max_loop_iterations)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it cannot bound its loops, as this driver may need");
    return shape_tile(&design->base, &design->desc, BACKWARD, tiling, spec);
}

static ak_status shape_mask(ak_backward_design *design, ak_attention_tiling *tiling,
                            ak_program_spec *spec)
{
    spec->file = "runtime/ops/attention/kernels/backward_mask_cpu.cl";
    return shape_tile(&design->base, &design->desc, BACKWARD, tiling, spec);
}

static const ak_backward_kernel backward_kernel = {
    .name = "attention-backward-cpu",
    .file = "runtime/ops/attention/kernels/backward_cpu.cl",
    .goes_head_by_head = true,
    .takes_whole_heads = true,
    .shape = shape_backward,
    .shape_mask = shape_mask,
};

const ak_variant ak_backward_cpu_variant = {
    .operation = AK_OP_ATTENTION_BACKWARD,
    .name = "cpu",
    .api = AK_API_OPENCL,
    .tunables = tunables,
    .tunable_count = TILE_TUNABLES,
    .check_device = check_device,
    .kernel = &backward_kernel,
};
