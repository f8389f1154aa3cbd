/* Tile sizes for the kernels that are built on ops/attention/kernels/portable_tiles.h, forward and
 * backward. */
#include "base/arithmetic.h"
#include "ops/attention/backward.h"
#include "ops/attention/matrix.h"

/* Prefill, decoding and backward each have these, in this order. */
enum {
    ROW_THREADS,
    KEY_THREADS,
    THREAD_ROWS,
    THREAD_KEYS,
    STAGED_DIMS,
    TILE_TUNABLES
};

enum {
    PRODUCTS = TILE_TUNABLES,
    FIRST_DECODE_TUNABLE,
    GROUPS_PER_UNIT = FIRST_DECODE_TUNABLE + TILE_TUNABLES,
    VALUE_LOOPS,
    DIRECT_THREADS
};

enum {
    PRODUCTS_F32 = 1,
    PRODUCTS_PAIRS = 2
};

/* Backward has those up to the first for decoding. */
static const ak_tunable tunables[] = {
    {"row_threads", 1, 64, true},         {"key_threads", 1, 128, true},
    {"thread_rows", 4, 16, true},         {"thread_keys", 1, 8, true},
    {"staged_dims", 4, 128, true},        {"products", PRODUCTS_F32, PRODUCTS_PAIRS, false},
    {"decode_row_threads", 1, 64, true},  {"decode_key_threads", 1, 128, true},
    {"decode_thread_rows", 4, 16, true},  {"decode_thread_keys", 1, 8, true},
    {"decode_staged_dims", 4, 128, true}, {"decode_groups_per_unit", 1, 64, false},
    {"value_loops", 1, 2, false},         {"direct_threads", 64, 1024, true},
};

enum {
    MAX_DEFAULT_TOTALS = 80, /* accumulators in one thread */
    MAX_TOTALS = 320
};

/* Defaults, largest first. The last of each fits any head size in 128 threads and 16 KiB. */
static const uint32_t prefill_ladder[][TILE_TUNABLES] = {
    {8, 16, 8, 4, 32}, {8, 16, 4, 2, 32}, {4, 32, 4, 2, 32}, {4, 32, 4, 1, 16}, {1, 32, 4, 1, 16}};
static const uint32_t decode_ladder[][TILE_TUNABLES] = {{1, 64, 4, 1, 32}, {1, 32, 4, 1, 32}};

typedef struct tiles {
    /* The problem. */
    const uint32_t (*ladder)[TILE_TUNABLES];
    size_t rung_count;
    uint32_t *fixed;
    uint32_t own_tensors;
    uint32_t product_sizes[2]; /* the second is 0 in a kernel with one such product */
    uint32_t out_size;
    bool pairs_scores, may_pair_values, rounds_q;
    /* The choice. */
    uint32_t at[TILE_TUNABLES];
    uint32_t staged_keys;
    uint32_t out_vectors;
} tiles;

static bool pairs_values(const tiles *t)
{
    return t->may_pair_values && t->at[THREAD_KEYS] > 1;
}

static uint32_t dim_vectors(const tiles *t)
{
    return t->at[STAGED_DIMS] / (t->pairs_scores ? 8 : 4);
}

/* A step's keys, or pairs of them. */
static uint32_t weight_rows(const tiles *t)
{
    return t->at[KEY_THREADS] * t->at[THREAD_KEYS] >> pairs_values(t);
}

/* Mirrors `group_memory` in the kernel. */
static uint32_t local_bytes(const tiles *t)
{
    const uint32_t rows = t->at[ROW_THREADS] * t->at[THREAD_ROWS];
    const uint32_t keys = t->at[KEY_THREADS] * t->at[THREAD_KEYS];
    const uint32_t scoring = (rows + keys) * (dim_vectors(t) | 1);
    const uint32_t summing =
        weight_rows(t) * (rows / 4 | 1) + t->staged_keys * t->out_vectors * t->at[KEY_THREADS];
    return 16 * (AK_MAX(scoring, summing) + rows / 4 * t->at[KEY_THREADS]) +
           8 * rows * t->own_tensors + (t->rounds_q ? 4 * rows : 0);
}

/* Stages as many rows of the second product at once as a little more local memory allows. */
static ak_status fit_tiles(const ak_target *target, uint32_t max_totals, tiles *t)
{
    t->out_vectors = (uint32_t)ak_divide_up(t->out_size, 4ull * t->at[KEY_THREADS]);
    const uint32_t totals = 4 * t->out_vectors * t->at[THREAD_ROWS];
    if (totals > max_totals)
        return ak_fail(AK_ERROR_UNSUPPORTED, "its tiles need %u accumulators in a thread, over %u",
                       totals, max_totals);
    t->staged_keys = 1;
    const uint32_t budget = AK_MIN(target->facts.local_memory_bytes, local_bytes(t) + 8192);
    t->staged_keys = weight_rows(t);
    while (t->staged_keys > 1 && local_bytes(t) > budget)
        t->staged_keys /= 2;
    return ak_target_check_group(target, t->at[ROW_THREADS] * t->at[KEY_THREADS], local_bytes(t));
}

/* Takes the first rung that fits, with the fixed values in place of its own, and fixes them all. */
static ak_status choose_tiles(const ak_target *target, tiles *t)
{
    const uint32_t most_dims = AK_MAX(ak_next_power_of_two(t->product_sizes[0]), 4);
    ak_status status = AK_ERROR_UNSUPPORTED;
    for (size_t rung = 0; rung < t->rung_count && status != AK_OK; rung++) {
        for (size_t i = 0; i < TILE_TUNABLES; i++)
            t->at[i] = t->fixed[i] ? t->fixed[i] : t->ladder[rung][i];
        t->at[STAGED_DIMS] = AK_MAX(AK_MIN(t->at[STAGED_DIMS], most_dims), t->pairs_scores ? 8 : 4);
        status = fit_tiles(target, rung + 1 < t->rung_count ? MAX_DEFAULT_TOTALS : MAX_TOTALS, t);
    }
    for (size_t i = 0; i < TILE_TUNABLES; i++)
        t->fixed[i] = t->at[i];
    return status;
}

/* Pairs take what f16 matrices would. A device without the instruction emulates it when asked. */
static bool uses_pairs(ak_design *base, const ak_attention_desc *desc)
{
    const ak_device_facts *facts = &base->target->facts;
    const bool gains = facts->multiplies_pairs && facts->kind != AK_DEVICE_SOFTWARE;
    ak_operand_dtypes dtypes;
    return ak_design_value(base, PRODUCTS, gains ? PRODUCTS_PAIRS : PRODUCTS_F32) ==
               PRODUCTS_PAIRS &&
           ak_attention_operand_dtypes(desc, &dtypes) == AK_OK && dtypes.of_keys == AK_F16 &&
           dtypes.of_values == AK_F16;
}

static void describe_tiles(const ak_target *target, const tiles *t, ak_attention_tiling *tiling,
                           ak_program_spec *spec)
{
    const ak_define defines[] = {
        {"ROW_THREADS", t->at[ROW_THREADS]}, {"KEY_THREADS", t->at[KEY_THREADS]},
        {"THREAD_ROWS", t->at[THREAD_ROWS]}, {"THREAD_KEYS", t->at[THREAD_KEYS]},
        {"STAGED_DIMS", t->at[STAGED_DIMS]}, {"STAGED_KEYS", t->staged_keys},
        {"PAIRED_SCORES", t->pairs_scores},  {"PAIRED_VALUES", pairs_values(t)},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    if (t->pairs_scores && target->facts.multiplies_pairs)
        ak_spec_define(spec, "MULTIPLIES_PAIRS", 1);
    spec->group_threads = t->at[ROW_THREADS] * t->at[KEY_THREADS];

    tiling->rows = t->at[ROW_THREADS] * t->at[THREAD_ROWS];
    tiling->step_keys = t->at[KEY_THREADS] * t->at[THREAD_KEYS];
    tiling->groups_per_unit = 2;

    /* The loops that the kernel keeps, with a few iterations more for entering each; then twice
     * that. */
    const uint32_t per_dims =
        (tiling->rows + tiling->step_keys) * dim_vectors(t) / spec->group_threads + dim_vectors(t) +
        6;
    const uint32_t per_keys =
        t->staged_keys * t->out_vectors / t->at[ROW_THREADS] + t->staged_keys + 4;
    const uint32_t dim_rounds = (uint32_t)(ak_divide_up(t->product_sizes[0], t->at[STAGED_DIMS]) +
                                           ak_divide_up(t->product_sizes[1], t->at[STAGED_DIMS]));
    tiling->step_iterations =
        2 * (dim_rounds * per_dims +
             (uint32_t)ak_divide_up(weight_rows(t), AK_MAX(t->staged_keys, 1)) * per_keys +
             t->at[THREAD_ROWS] / 4 * t->at[KEY_THREADS]);
}

static ak_status shape_forward(ak_attention_design *design, ak_attention_phase phase,
                               ak_attention_tiling *tiling, ak_program_spec *spec)
{
    const uint32_t direct_threads = design->base.values.at[DIRECT_THREADS];
    if (direct_threads)
        return ak_attention_shape_direct(design, direct_threads, tiling, spec);
    /* Decoding uses a quantised element too seldom to repay packing it. */
    const bool pairs = uses_pairs(&design->base, &design->desc) &&
                       (phase != AK_DECODE || design->desc.k_dtype == AK_F16);
    tiles t = {
        .ladder = phase == AK_DECODE ? decode_ladder : prefill_ladder,
        .rung_count = phase == AK_DECODE ? AK_COUNT(decode_ladder) : AK_COUNT(prefill_ladder),
        .fixed = &design->base.values.at[phase == AK_DECODE ? FIRST_DECODE_TUNABLE : 0],
        .own_tensors = 1,
        .product_sizes = {design->desc.head_size},
        .out_size = design->desc.value_head_size,
        .pairs_scores = pairs,
        .may_pair_values = pairs,
        .rounds_q = pairs && design->desc.dtype == AK_F32,
    };
    AK_TRY(choose_tiles(design->base.target, &t));
    describe_tiles(design->base.target, &t, tiling, spec);
    ak_spec_define(spec, "HAS_PLAIN_LOOP",
                   ak_design_value(&design->base, VALUE_LOOPS, 1) == 2 || pairs_values(&t));
    if (phase == AK_DECODE)
        tiling->groups_per_unit = ak_design_value(&design->base, GROUPS_PER_UNIT, 8);
    return AK_OK;
}

/* The three gradients share the tiles that suit the widest. A thread holds twice the scores that
 * it does going forward, so the ladder starts a rung lower. */
static ak_status shape_backward(ak_backward_design *design, ak_gradient gradient,
                                ak_attention_tiling *tiling, ak_program_spec *spec)
{
    const ak_attention_desc *desc = &design->desc;
    tiles t = {
        .ladder = prefill_ladder + 1,
        .rung_count = AK_COUNT(prefill_ladder) - 1,
        .fixed = design->base.values.at,
        .own_tensors = 2,
        .product_sizes = {desc->head_size, desc->value_head_size},
        .out_size = AK_MAX(desc->head_size, desc->value_head_size),
        .pairs_scores = uses_pairs(&design->base, desc) && desc->dtype == AK_F16,
    };
    AK_TRY(choose_tiles(design->base.target, &t));
    t.out_size = gradient == AK_GRADIENT_V ? desc->value_head_size : desc->head_size;
    AK_TRY(fit_tiles(design->base.target, MAX_TOTALS, &t));
    describe_tiles(design->base.target, &t, tiling, spec);
    ak_spec_define(spec, "QK_GRADIENTS", gradient != AK_GRADIENT_V);
    return AK_OK;
}

static const ak_attention_kernel forward_kernel = {
    .name = "attention-portable",
    .file = "runtime/ops/attention/kernels/attention_portable.h",
    .shape = shape_forward,
};

const ak_variant ak_attention_portable_variant = {
    .operation = AK_OP_ATTENTION,
    .name = "portable",
    .tunables = tunables,
    .tunable_count = AK_COUNT(tunables),
    .kernel = &forward_kernel,
};

static const ak_backward_kernel backward_kernel = {
    .name = "attention-backward-portable",
    .file = "runtime/ops/attention/kernels/backward_portable.h",
    .can_pause = true,
    .shape = shape_backward,
};

const ak_variant ak_backward_portable_variant = {
    .operation = AK_OP_ATTENTION_BACKWARD,
    .name = "portable",
    .tunables = tunables,
    .tunable_count = FIRST_DECODE_TUNABLE,
    .kernel = &backward_kernel,
};
