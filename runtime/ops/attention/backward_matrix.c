/* Tile sizes for runtime/ops/attention/kernels/backward_matrix.comp. */
#include "base/arithmetic.h"
#include "ops/attention/backward.h"
#include "plan/matrix_choice.h"

enum {
    SUBGROUPS = AK_MATRIX_TUNABLE_COUNT, /* these three for dQ, */
    SUBGROUP_ROWS,
    STEP_ROWS,
    KEY_SUBGROUPS,                     /* and the same for dK and dV */
    GRADIENT_DIMS = KEY_SUBGROUPS + 3, /* of one gradient that one group takes */
    KEY_PASSES,                        /* 1: dK and dV together; 2: apart, in fewer registers */
    REGISTER_DIMS                      /* of dO or V; the rest stay in shared memory */
};

static const ak_tunable tunables[] = {
    AK_MATRIX_TUNABLES,
    {"subgroups", 1, 16, false},
    {"subgroup_rows", 8, 64, true},
    {"keys", 8, 128, false},
    {"key_subgroups", 1, 16, false},
    {"key_subgroup_rows", 8, 64, true},
    {"queries", 8, 128, false},
    {"gradient_dims", 8, 256, false},
    {"key_passes", 1, 2, false},
    {"register_dims", 1, 256, false},
};

enum {
    MAX_HEAD_SIZE = 256 /* Q or K stays in registers */
};

/* One pair of tensors: Q and K, or V and dO. */
typedef struct side {
    uint32_t depths;       /* of the product over the head */
    uint32_t slice_blocks; /* of the gradient; 0 when this pass has none */
    uint32_t chunks;       /* of a streamed row */
} side;

typedef struct tiles {
    ak_matrix_use use;
    uint32_t subgroups, row_blocks, step_rows, slice_count, buffer_count;
    side qk, vo;
    uint32_t vo_depths, register_depths; /* of the owned dO or V */
} tiles;

static side shape_side(const tiles *t, uint32_t size, bool has_gradient)
{
    side result = {.depths = (uint32_t)ak_divide_up(size, t->use.block_depth)};
    if (has_gradient)
        result.slice_blocks =
            (uint32_t)ak_divide_up(ak_divide_up(size, t->slice_count), t->use.block_columns);
    result.chunks = AK_MAX(result.depths * t->use.block_depth,
                           t->slice_count * result.slice_blocks * t->use.block_columns) /
                    8;
    return result;
}

static uint32_t tile_rows(const tiles *t)
{
    return t->subgroups * t->row_blocks * t->use.block_rows;
}

/* Mirrors `pool` in the kernel. */
static uint32_t local_bytes(const tiles *t)
{
    const uint32_t chunks =
        t->buffer_count * t->step_rows * ((t->qk.chunks | 1) + (t->vo.chunks | 1) + 1);
    const uint32_t resident = (t->vo_depths - t->register_depths) * t->use.block_depth / 8;
    return ak_matrix_pool_bytes(&t->use, t->subgroups, tile_rows(t), chunks) + 4 * tile_rows(t) +
           16 * (1 + (resident ? tile_rows(t) * (resident | 1) : 0));
}

/* dK and dV together fill the registers at a head size of 128, or sooner when the scores have
 * features. Past that, NVIDIA's compiler (driver 580) has been seen to crash as well as to spill.
 * A tuning serves plans with and without features, so no value may ask for one pass there. */
static uint32_t choose_key_passes(ak_design *base, const ak_attention_desc *desc)
{
    const bool is_plain = ak_attention_has_raw_scores(desc) && !desc->mask_dtype;
    if (AK_MAX(desc->head_size, desc->value_head_size) > (is_plain ? 128 : 64))
        base->values.at[KEY_PASSES] = 2;
    return ak_design_value(base, KEY_PASSES, 1);
}

static ak_status choose_tiles(ak_backward_design *design, ak_gradient gradient, tiles *t)
{
    ak_design *base = &design->base;
    const ak_device_facts *facts = &base->target->facts;
    const ak_attention_desc *desc = &design->desc;
    const uint32_t size = AK_MAX(desc->head_size, desc->value_head_size);
    const uint32_t shift = gradient == AK_GRADIENT_Q ? 0 : KEY_SUBGROUPS - SUBGROUPS;
    design->keys_give_values = choose_key_passes(base, desc) == 1;
    t->subgroups = ak_design_value(base, SUBGROUPS + shift, ak_matrix_default_subgroups(facts));
    t->row_blocks = AK_MAX(
        ak_design_value(base, SUBGROUP_ROWS + shift, t->use.block_rows) / t->use.block_rows, 1);
    t->step_rows = (uint32_t)ak_round_up(
        ak_design_value(base, STEP_ROWS + shift, size <= 128 ? 32 : 16), t->use.block_depth);
    t->slice_count = (uint32_t)ak_divide_up(size, ak_design_value(base, GRADIENT_DIMS, 128));
    t->qk = shape_side(t, desc->head_size, gradient != AK_GRADIENT_V);
    t->vo = shape_side(t, desc->value_head_size,
                       gradient == (design->keys_give_values ? AK_GRADIENT_K : AK_GRADIENT_V));
    t->vo_depths = t->qk.slice_blocks ? t->vo.depths : 0; /* dV needs no dP */
    const uint32_t dims = ak_design_value(base, REGISTER_DIMS, MAX_HEAD_SIZE);
    t->register_depths = AK_MIN(dims / t->use.block_depth, t->vo_depths);
    t->buffer_count = 2;
    if (local_bytes(t) > facts->local_memory_bytes)
        t->buffer_count = 1;

    const uint32_t threads = t->subgroups * facts->subgroup_size;
    if (gradient != AK_GRADIENT_Q && t->step_rows > threads)
        return ak_fail(AK_ERROR_UNSUPPORTED, "its steps of %u queries need as many threads, not %u",
                       t->step_rows, threads);
    return ak_target_check_group(base->target, threads, local_bytes(t));
}

static ak_status shape(ak_backward_design *design, ak_gradient gradient,
                       ak_attention_tiling *tiling, ak_program_spec *spec)
{
    const ak_attention_desc *desc = &design->desc;
    if (desc->dtype == AK_F32)
        return ak_fail(AK_ERROR_UNSUPPORTED, "matrix units take f16 or bf16, and Q is f32");
    if (AK_MAX(desc->head_size, desc->value_head_size) > MAX_HEAD_SIZE)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it takes head sizes up to %d", MAX_HEAD_SIZE);
    tiles t = {0};
    AK_TRY(ak_matrix_choose(&design->base, desc->dtype, &t.use));
    AK_TRY(choose_tiles(design, gradient, &t));
    const ak_define defines[] = {
        {"ROW_BLOCKS", t.row_blocks},
        {"STEP_ROWS", t.step_rows},
        {"STEP_BLOCKS", t.step_rows / t.use.block_columns},
        {"STEP_DEPTHS", t.step_rows / t.use.block_depth},
        /* A second copy of the loop keeps care from taking the first's registers. */
        {"CARE_IS_APART", design->base.target->facts.kind != AK_DEVICE_SOFTWARE},
        {"BUFFER_COUNT", t.buffer_count},
        {"SLICE_COUNT", t.slice_count},
        {"QK_DEPTHS", t.qk.depths},
        {"QK_BLOCKS", t.qk.slice_blocks},
        {"QK_CHUNKS", t.qk.chunks},
        {"VO_DEPTHS", t.vo_depths},
        {"REGISTER_DEPTHS", t.register_depths},
        {"VO_BLOCKS", t.vo.slice_blocks},
        {"VO_CHUNKS", t.vo.chunks},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    ak_matrix_use_define(&t.use, spec);
    spec->group_threads = t.subgroups * t.use.lane_count;
    *tiling = (ak_attention_tiling){.rows = tile_rows(&t),
                                    .step_keys = t.step_rows,
                                    .slice_count = t.slice_count,
                                    .step_iterations = 1,
                                    .program_index = tiling->program_index};
    if (design->base.target->profile.max_loop_iterations)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it cannot bound its loops, as this driver may need");
    return AK_OK;
}

static const ak_backward_kernel kernel = {
    .name = "attention-backward-matrix",
    .file = "runtime/ops/attention/kernels/backward_matrix.comp",
    .on_matrix_units = true,
    .shape = shape,
};

const ak_variant ak_backward_matrix_variant = {
    .operation = AK_OP_ATTENTION_BACKWARD,
    .name = "matrix",
    .api = AK_API_VULKAN,
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = AK_COUNT(tunables),
    .check_device = ak_matrix_check_device,
    .find_dtypes = ak_matrix_find_dtypes,
    .kernel = &kernel,
};
