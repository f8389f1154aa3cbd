/* The backward variants on matrix units: their tunables, and the tile sizes of
 * ops/attention/kernels/backward_matrix.h. */
#include "base/arithmetic.h"
#include "ops/attention/backward.h"
#include "plan/matrix_choice.h"
#include "plan/wmma.h"

enum {
    MAX_HEAD_SIZE = 256,
    SLAB_SUBGROUPS = 4,
    UNIT_THREADS = 256 /* that fit a compute unit when each takes all the registers it may */
};

/* What one pass is asked for, and the hardware that it runs on. */
typedef struct wishes {
    uint32_t lane_count, block_rows, block_columns, block_depth;
    uint32_t subgroup_bytes; /* of local memory that its side of the vocabulary takes */
    bool turns_rows;
    uint32_t subgroups, row_blocks, step_rows, buffer_count;
    bool parts_pairs;
    uint32_t gradient_dims;
} wishes;

/* What the kernel makes of them; backward_matrix_tile.h has the meanings. */
typedef struct tiles {
    uint32_t parts, threads, staged_rows, step_rows, buffer_count;
    uint32_t depths[2], blocks[2]; /* of a subgroup's first and second */
    uint32_t query_bytes;          /* of a streamed row's terms and seed */
    uint32_t chunks[2];            /* of a streamed row of each pair */
} tiles;

static tiles cut_tiles(const ak_attention_desc *desc, bool owns_keys, const wishes *w)
{
    const uint32_t sizes[2] = {desc->head_size, desc->value_head_size};
    const uint32_t size = AK_MAX(sizes[0], sizes[1]);
    const uint32_t pair_parts =
        ak_next_power_of_two((uint32_t)ak_divide_up(size, w->gradient_dims));
    tiles t = {.parts = w->parts_pairs || pair_parts > 1 ? 2 * pair_parts : 1,
               .buffer_count = w->buffer_count};
    const uint32_t subgroups = (uint32_t)ak_round_up(w->subgroups, t.parts);
    t.threads = subgroups * w->lane_count;
    t.staged_rows = subgroups * w->row_blocks * w->block_rows;
    t.step_rows = (uint32_t)ak_round_up(w->step_rows, w->block_depth);
    for (uint32_t pair = 0; pair < (t.parts == 1 ? 2 : 1); pair++) {
        const uint32_t columns =
            t.parts == 1 ? sizes[pair] : (uint32_t)ak_divide_up(size, pair_parts);
        t.depths[pair] = (uint32_t)ak_divide_up(columns, w->block_depth);
        t.blocks[pair] = t.depths[pair] * w->block_depth / w->block_columns;
        t.chunks[pair] = pair_parts * t.depths[pair] * w->block_depth / 8;
    }
    if (owns_keys) {
        t.query_bytes = TERM_BYTES + (desc->dropout != 0 ? 8 : 0);
    } else {
        t.blocks[0] = (uint32_t)ak_divide_up(sizes[0], (uint64_t)t.parts * w->block_columns);
        t.blocks[1] = 0;
        t.chunks[0] = AK_MAX(t.chunks[0], t.parts * t.blocks[0] * w->block_columns / 8);
    }
    if (t.parts > 1)
        t.chunks[1] = t.chunks[0];
    return t;
}

/* Mirrors `group_memory` in the kernel. */
static uint32_t local_bytes(bool owns_keys, const wishes *w, const tiles *t)
{
    uint32_t buffer = 0;
    for (uint32_t pair = 0; pair < 2; pair++) {
        buffer += t->step_rows * (t->chunks[pair] | 1);
        if (w->turns_rows && (pair == 0 || owns_keys))
            buffer += ak_matrix_turned_chunks(t->step_rows, t->chunks[pair], w->block_columns);
    }
    const uint32_t elements = w->row_blocks * w->block_rows * t->step_rows / w->lane_count;
    const uint32_t products = t->parts > 1 ? (uint32_t)ak_divide_up(elements, 4) * t->threads : 0;
    const uint32_t least =
        t->staged_rows * AK_MAX(w->block_depth / 8 | 1, w->block_columns / 4 + 2);
    return 16 * (AK_MAX(t->buffer_count * buffer + products, least) + 1) +
           t->buffer_count * t->step_rows * t->query_bytes + 4 * t->staged_rows / t->parts +
           t->threads / w->lane_count * w->subgroup_bytes;
}

static void define_tiles(const wishes *w, const tiles *t, ak_program_spec *spec)
{
    const uint32_t row_runs = t->step_rows / (w->turns_rows ? 2 : 1);
    const ak_chunk_loads qk = ak_matrix_share_chunks(t->threads, row_runs, t->chunks[0]);
    const ak_chunk_loads vo = ak_matrix_share_chunks(t->threads, row_runs, t->chunks[1]);
    const ak_define defines[] = {
        {"ROW_BLOCKS", w->row_blocks},
        {"PARTS", t->parts},
        {"STEP_ROWS", t->step_rows},
        {"STEP_BLOCKS", t->step_rows / w->block_columns},
        {"STEP_DEPTHS", t->step_rows / w->block_depth},
        {"TURNS_ROWS", w->turns_rows},
        {"BUFFER_COUNT", t->buffer_count},
        {"FIRST_DEPTHS", t->depths[0]},
        {"SECOND_DEPTHS", t->depths[1]},
        {"OWN_DEPTHS", t->depths[0] + t->depths[1]},
        {"FIRST_BLOCKS", t->blocks[0]},
        {"SECOND_BLOCKS", t->blocks[1]},
        {"QK_CHUNKS", t->chunks[0]},
        {"VO_CHUNKS", t->chunks[1]},
        {"QK_ACROSS", qk.across},
        {"VO_ACROSS", vo.across},
        {"MOST_PASSES", AK_MAX(qk.passes, vo.passes)},
        {"MOST_LOADS", AK_MAX(qk.loads, vo.loads)},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    spec->group_threads = t->threads;
}

static ak_status grant_wishes(ak_backward_design *design, ak_gradient gradient, const wishes *w,
                              ak_attention_tiling *tiling, ak_program_spec *spec)
{
    const ak_target *target = design->base.target;
    const bool owns_keys = gradient != AK_GRADIENT_Q;
    tiles t = cut_tiles(&design->desc, owns_keys, w);
    /* Buffers save barriers. On RDNA they must leave room for three groups on two units. */
    const uint32_t room = target->facts.local_memory_bytes / 3 * (w->turns_rows ? 2 : 3);
    while (t.buffer_count > 1 && local_bytes(owns_keys, w, &t) > room)
        t.buffer_count /= 2;
    AK_TRY(ak_target_check_group(target, t.threads, local_bytes(owns_keys, w, &t)));
    if (target->profile.max_loop_iterations)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it cannot bound its loops, as this driver may need");
    define_tiles(w, &t, spec);
    /* Software drivers take long over a second copy of the loop. */
    const ak_backward_kernel *kernel = design->base.variant->kernel;
    ak_spec_define(spec, "HAS_LEAN_COPY",
                   kernel->on_matrix_units && target->facts.kind != AK_DEVICE_SOFTWARE);
    tiling->rows = t.staged_rows / t.parts;
    tiling->step_keys = t.step_rows;
    tiling->step_iterations = 1;
    tiling->groups_per_unit = AK_MAX(UNIT_THREADS / t.threads, 1);
    return AK_OK;
}

static uint32_t size_of(const ak_attention_desc *desc)
{
    return AK_MAX(desc->head_size, desc->value_head_size);
}

static bool is_plain(const ak_attention_desc *desc)
{
    return ak_attention_has_raw_scores(desc) && !desc->mask_dtype && desc->dropout == 0;
}

static ak_status check_problem(const ak_attention_desc *desc)
{
    if (desc->dtype == AK_F32)
        return ak_fail(AK_ERROR_UNSUPPORTED, "matrix units take f16 or bf16, and Q is f32");
    if (size_of(desc) > MAX_HEAD_SIZE)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it takes head sizes up to %d", MAX_HEAD_SIZE);
    return AK_OK;
}

/* ---- Cooperative matrices ---- */

enum {
    SUBGROUPS = AK_MATRIX_TUNABLE_COUNT, /* these three for dQ, */
    SUBGROUP_ROWS,
    STEP_ROWS,
    KEY_SUBGROUPS,                     /* and the same for dK and dV */
    GRADIENT_DIMS = KEY_SUBGROUPS + 3, /* of one tensor that one subgroup takes */
    KEY_PASSES,                        /* 1: a subgroup gives both dK and dV; 2: only one */
    REGISTER_DIMS,                     /* the widest head of which a subgroup holds both pairs */
    VALUE_ORDER,
    BUFFERS,
    KEY_BUFFERS,
    SLAB_MIB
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
    {"value_order", AK_VALUES_AS_STORED, AK_VALUES_TRANSPOSED, false},
    {"buffers", 1, 4, true},
    {"key_buffers", 1, 4, true},
    {"slab_mib", 1, 2048, false},
};

/* dK and dV together fill the registers at a head size of 128, or sooner when the scores have
 * features. Past that, NVIDIA's compiler (driver 580) has been seen to crash as well as to spill.
 * A tuning serves plans with and without features, so no value may ask for both there. */
static uint32_t choose_key_passes(ak_design *base, const ak_attention_desc *desc)
{
    if (size_of(desc) > (is_plain(desc) ? 128 : 64))
        base->values.at[KEY_PASSES] = 2;
    return ak_design_value(base, KEY_PASSES, 1);
}

static ak_status shape_cooperative(ak_backward_design *design, ak_gradient gradient,
                                   ak_attention_tiling *tiling, ak_program_spec *spec)
{
    ak_design *base = &design->base;
    const ak_attention_desc *desc = &design->desc;
    ak_matrix_use use;
    AK_TRY(check_problem(desc));
    AK_TRY(ak_matrix_choose(base, desc->dtype, &use));
    const bool owns_keys = gradient != AK_GRADIENT_Q;
    const uint32_t shift = owns_keys ? KEY_SUBGROUPS - SUBGROUPS : 0;
    const uint32_t subgroups = ak_matrix_default_subgroups(&base->target->facts);
    wishes w = {.lane_count = use.lane_count,
                .block_rows = use.block_rows,
                .block_columns = use.block_columns,
                .block_depth = use.block_depth,
                .subgroup_bytes = ak_matrix_pool_bytes(&use, 1, 0, 0)};
    w.turns_rows = ak_design_value(base, VALUE_ORDER, AK_VALUES_AS_STORED) == AK_VALUES_TRANSPOSED;
    w.subgroups = ak_design_value(base, SUBGROUPS + shift, subgroups);
    w.row_blocks =
        AK_MAX(ak_design_value(base, SUBGROUP_ROWS + shift, w.block_rows) / w.block_rows, 1);
    w.step_rows = ak_design_value(base, STEP_ROWS + shift, size_of(desc) <= 128 ? 32 : 16);
    w.buffer_count = ak_design_value(base, owns_keys ? KEY_BUFFERS : BUFFERS, 2);
    w.gradient_dims = ak_design_value(base, GRADIENT_DIMS, MAX_HEAD_SIZE);
    w.parts_pairs = size_of(desc) > ak_design_value(base, REGISTER_DIMS, 128);
    w.parts_pairs |= choose_key_passes(base, desc) == 2 && owns_keys;
    ak_matrix_use_define(&use, spec);
    return grant_wishes(design, gradient, &w, tiling, spec);
}

/* Mirrors `group_memory` in backward_slab.comp. */
static uint32_t slab_local_bytes(const ak_matrix_use *use, const ak_attention_tiling *tiling,
                                 uint32_t subgroups, uint32_t column_blocks)
{
    const uint32_t pitches = (tiling->rows / 8 | 1) + (column_blocks * use->block_columns / 8 | 1);
    const uint32_t results = subgroups * use->block_rows * (SLAB_RESULT_COLUMNS / 4 + 1);
    return ak_matrix_pool_bytes(use, subgroups, 0, AK_MAX(tiling->step_keys * pitches, results));
}

static ak_status add_slab(ak_backward_design *design)
{
    ak_design *base = &design->base;
    const ak_attention_desc *desc = &design->desc;
    ak_backward_size_slab(design, (uint64_t)base->values.at[SLAB_MIB] << 20);
    if (!design->slab_bytes)
        return AK_OK;
    ak_matrix_use use;
    AK_TRY(ak_matrix_choose(base, desc->dtype, &use));
    const uint32_t strip_keys = design->tilings[AK_GRADIENT_K].rows;
    if (strip_keys % use.block_depth)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "slab_mib needs tiles of a multiple of %u keys, not %u", use.block_depth,
                       strip_keys);
    const uint32_t subgroups = SLAB_SUBGROUPS;
    const uint32_t row_blocks = desc->head_size <= 128 ? 2 : 1;
    const uint32_t column_blocks = (uint32_t)ak_divide_up(desc->head_size, use.block_columns);
    ak_attention_tiling *tiling = &design->slab_tiling;
    tiling->rows = subgroups * row_blocks * use.block_rows;
    tiling->step_keys = (desc->head_size <= 64 ? 4 : 2) * use.block_depth;
    while (tiling->step_keys > use.block_depth &&
           (strip_keys % tiling->step_keys ||
            slab_local_bytes(&use, tiling, subgroups, column_blocks) >
                base->target->facts.local_memory_bytes))
        tiling->step_keys /= 2;
    AK_TRY(ak_target_check_group(base->target, subgroups * use.lane_count,
                                 slab_local_bytes(&use, tiling, subgroups, column_blocks)));

    ak_program_spec *spec = ak_design_add_program(
        base, "attention-backward-slab", "runtime/ops/attention/kernels/backward_slab.comp",
        BACKWARD_VIEW_COUNT, sizeof(attention_args), &tiling->program_index);
    const ak_attention_desc plain = {.dtype = desc->dtype, .head_size = desc->head_size};
    ak_attention_define(&plain, spec);
    ak_matrix_use_define(&use, spec);
    spec->group_threads = subgroups * use.lane_count;
    const ak_define defines[] = {
        {"OWNS_KEYS", 0},
        {"ROW_BLOCKS", row_blocks},
        {"COLUMN_BLOCKS", column_blocks},
        {"STEP_KEYS", tiling->step_keys},
        {"STRIP_KEYS", strip_keys},
        {"RUN_ORDER", ak_matrix_run_order(&use)},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    for (ak_gradient gradient = AK_GRADIENT_Q; gradient <= AK_GRADIENT_K; gradient++) {
        spec = &base->programs[design->tilings[gradient].program_index];
        ak_spec_define(spec, "KEEPS_DS", 1);
        ak_spec_define(spec, "RUN_ORDER", ak_matrix_run_order(&use));
    }
    return AK_OK;
}

const ak_variant ak_backward_matrix_variant = {
    .operation = AK_OP_ATTENTION_BACKWARD,
    .name = "matrix",
    .api = AK_API_VULKAN,
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = AK_COUNT(tunables),
    .check_device = ak_matrix_check_device,
    .find_dtypes = ak_matrix_find_dtypes,
    .kernel =
        &(const ak_backward_kernel){.name = "attention-backward-matrix",
                                    .file = "runtime/ops/attention/kernels/backward_matrix.comp",
                                    .on_matrix_units = true,
                                    .shape = shape_cooperative,
                                    .add_slab = add_slab},
};

/* ---- RDNA3's WMMA ---- */

enum {
    WAVES,
    KEYS,
    QUERIES,
    WAVE_GRADIENT_DIMS,
    WAVE_REGISTER_DIMS
};

static const ak_tunable wmma_tunables[] = {
    {"waves", 1, 32, false},
    {"keys", AK_WMMA_SIDE, 128, true},
    {"queries", AK_WMMA_SIDE, 128, true},
    {"gradient_dims", AK_WMMA_SIDE, 256, false},
    {"register_dims", 1, 256, false},
};

/* The defaults stay within the registers under every compiler that the tests try. */
static ak_status shape_wmma(ak_backward_design *design, ak_gradient gradient,
                            ak_attention_tiling *tiling, ak_program_spec *spec)
{
    ak_design *base = &design->base;
    const ak_attention_desc *desc = &design->desc;
    const bool is_emulated = base->variant == &ak_backward_wmma_emulated_variant;
    AK_TRY(check_problem(desc));
    const bool is_light = size_of(desc) <= 64 && is_plain(desc);
    wishes w = {.lane_count = AK_WMMA_LANES,
                .block_rows = AK_WMMA_SIDE,
                .block_columns = AK_WMMA_SIDE,
                .block_depth = AK_WMMA_SIDE,
                .subgroup_bytes = is_emulated ? AK_WMMA_EMULATED_BYTES : 0,
                .turns_rows = true,
                .row_blocks = 1,
                .buffer_count = 2};
    w.subgroups = ak_design_value(base, WAVES, is_emulated ? 2 : 8);
    w.step_rows = gradient == AK_GRADIENT_Q ? ak_design_value(base, KEYS, is_light ? 32 : 16)
                                            : ak_design_value(base, QUERIES, 16);
    w.gradient_dims = ak_design_value(base, WAVE_GRADIENT_DIMS, 128);
    w.parts_pairs = size_of(desc) > ak_design_value(base, WAVE_REGISTER_DIMS, 64);
    ak_wmma_define(desc->dtype, is_emulated, spec);
    return grant_wishes(design, gradient, &w, tiling, spec);
}

const ak_variant ak_backward_wmma_variant = {
    .operation = AK_OP_ATTENTION_BACKWARD,
    .name = "wmma",
    .api = AK_API_OPENCL,
    .needs_self_test = true,
    .tunables = wmma_tunables,
    .tunable_count = AK_COUNT(wmma_tunables),
    .check_device = ak_wmma_check_device,
    .find_dtypes = ak_wmma_find_dtypes,
    .kernel = &(const ak_backward_kernel){.name = "attention-backward-wmma",
                                          .file = "runtime/ops/attention/kernels/backward_wmma.cl",
                                          .on_matrix_units = true,
                                          .shape = shape_wmma},
};

const ak_variant ak_backward_wmma_emulated_variant = {
    .operation = AK_OP_ATTENTION_BACKWARD,
    .name = "wmma-emulated",
    .api = AK_API_OPENCL,
    .manual = true,
    .tunables = wmma_tunables,
    .tunable_count = AK_COUNT(wmma_tunables),
    .find_dtypes = ak_wmma_find_dtypes,
    .kernel = &(const ak_backward_kernel){.name = "attention-backward-wmma-emulated",
                                          .file = "runtime/ops/attention/kernels/backward_wmma.cl",
                                          .shape = shape_wmma},
};
