/* Tile sizes for runtime/ops/attention/kernels/attention_cpu.cl. */
#include "base/arithmetic.h"
#include "ops/attention/plan.h"

enum {
    MIN_LANES = 4,
    MAX_LANES = 16,
    MAX_BLOCK = 8,
    /* A work-item's arrays lie on the stack of one of the driver's threads. */
    DEFAULT_PRIVATE_BYTES = 112 * 1024,
    MAX_PRIVATE_BYTES = 256 * 1024
};

/* Prefill and decoding each have these, in this order. */
enum {
    LANES,
    ROW_VECTORS,
    BLOCK, /* keys, or columns of V, whose sums are in registers at once */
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

/* The large arrays of `thread_state` in the kernel. */
static uint32_t private_bytes(const ak_attention_desc *desc, const uint32_t *at)
{
    const uint32_t columns = desc->head_size + at[KEYS] + desc->value_head_size;
    return 4 *
           (columns * at[LANES] * at[ROW_VECTORS] + at[BLOCK] * desc->head_size + 32 * at[KEYS]);
}

/* Fills in the values that are not set. */
static void choose_tiles(const ak_attention_design *design, bool decodes, uint32_t *at)
{
    const uint32_t width =
        ak_next_power_of_two(AK_MIN(design->base.target->facts.vector_lanes, MAX_LANES));
    at[LANES] = at[LANES] ? at[LANES] : AK_MAX(width, MIN_LANES);
    at[KEYS] = at[KEYS] ? at[KEYS] : (decodes ? 32 : 64);
    const bool chooses_block = !at[BLOCK];
    at[BLOCK] = chooses_block ? 4 : at[BLOCK];
    if (!at[ROW_VECTORS]) {
        /* Vectors of 8 mean AVX, which has 16 registers where AVX-512 and NEON have 32. */
        const uint32_t most = at[LANES] == 8 ? 3 : 4;
        at[ROW_VECTORS] = decodes ? 1 : most;
        while (at[ROW_VECTORS] > 1 && private_bytes(&design->desc, at) > DEFAULT_PRIVATE_BYTES)
            at[ROW_VECTORS]--;
    }
    /* It takes eight independent sums to keep the multipliers busy. */
    if (chooses_block && at[ROW_VECTORS] == 1)
        at[BLOCK] = MAX_BLOCK;
}

static ak_status shape(ak_attention_design *design, ak_attention_phase phase,
                       ak_attention_tiling *tiling, ak_program_spec *spec)
{
    const ak_attention_desc *desc = &design->desc;
    const bool decodes = phase == AK_DECODE;
    uint32_t *at = &design->base.values.at[decodes ? TILE_TUNABLES : 0];
    choose_tiles(design, decodes, at);
    if (private_bytes(desc, at) > MAX_PRIVATE_BYTES)
        return ak_fail(AK_ERROR_UNSUPPORTED, "its tiles need %u bytes of private memory, over %d",
                       private_bytes(desc, at), MAX_PRIVATE_BYTES);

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
    tiling->groups_per_unit = decodes ? ak_design_value(&design->base, GROUPS_PER_UNIT, 2) : 2;
    tiling->step_iterations =
        2 * at[KEYS] * (desc->head_size + desc->value_head_size + tiling->rows);
    return AK_OK;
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
