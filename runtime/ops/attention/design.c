/* Chooses an attention plan's programs and workspace, whatever the variant. */
#include <math.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/plan.h"

enum {
    MERGE_THREADS = 128,
    SURVEY_THREADS = 256,
    MIN_SPLIT_KEYS = 128,       /* below this, a split costs more to merge than it saves */
    MAX_FILLING_GROUPS = 65536, /* so that a count of compute units cannot overflow a launch */
    MAX_GROUP_NS = 200000000,   /* one group cannot be sliced, so its keys are split instead */
    SETUP_ITERATIONS = 4096     /* of a thread's loops outside the loop over keys */
};

bool ak_attention_has_prefill(const ak_attention_desc *desc)
{
    return desc->flags & AK_ATTENTION_PACKED || desc->max_q_len > AK_MAX_DECODE_QUERIES;
}

bool ak_attention_has_raw_scores(const ak_attention_desc *desc)
{
    return ak_scale_suits_raw_scores(desc->scale) && desc->softcap == 0 &&
           !(desc->flags & AK_ATTENTION_ALIBI) &&
           (!desc->mask_dtype || desc->mask_dtype == AK_BOOL);
}

bool ak_attention_has_whole_chunks(const ak_attention_desc *desc)
{
    const bool all_f32 =
        desc->dtype == AK_F32 && desc->k_dtype == AK_F32 && desc->v_dtype == AK_F32;
    return (desc->head_size | desc->value_head_size) % (all_f32 ? 4 : 8) == 0;
}

ak_status ak_attention_check_matrix_types(const ak_attention_desc *desc)
{
    if (desc->dtype == AK_F32)
        return ak_fail(AK_ERROR_UNSUPPORTED, "matrix units take f16 or bf16, and Q is f32");
    const uint32_t others[] = {desc->k_dtype, desc->v_dtype};
    for (size_t i = 0; i < AK_COUNT(others); i++)
        if (others[i] != desc->dtype && !ak_dtype_is_quantised(others[i]))
            return ak_fail(AK_ERROR_UNSUPPORTED,
                           "matrix units need %s of Q's type or quantised; it is %s and Q is %s",
                           i ? "V" : "K", ak_dtype_name(others[i]), ak_dtype_name(desc->dtype));
    return AK_OK;
}

uint32_t ak_attention_visible_keys(const ak_attention_desc *desc, uint32_t tile_rows,
                                   uint32_t kv_len)
{
    const uint64_t window = (uint64_t)desc->window_left + (uint64_t)desc->window_right + tile_rows;
    return (uint32_t)AK_MIN(window, kv_len);
}

uint32_t ak_attention_filling_groups(const ak_target *target, const ak_attention_tiling *tiling)
{
    const uint64_t count = (uint64_t)target->profile.compute_units * tiling->groups_per_unit;
    return (uint32_t)AK_MIN(count, MAX_FILLING_GROUPS);
}

uint32_t ak_attention_split_count(const ak_attention_design *design, ak_attention_phase phase,
                                  uint32_t kv_len, uint32_t most_keys, uint64_t tile_count)
{
    const ak_attention_tiling *tiling = &design->tilings[phase];
    const uint32_t keys = ak_attention_visible_keys(&design->desc, tiling->rows, kv_len);
    uint64_t splits = design->base.splits;
    if (!splits && phase == AK_DECODE) {
        const uint64_t to_fill = ak_attention_filling_groups(design->base.target, tiling) /
                                 (tile_count * tiling->slice_count);
        splits = AK_MIN(AK_MIN(to_fill, keys / MIN_SPLIT_KEYS), AK_MAX_SPLITS);
    }
    const uint64_t needed = ak_divide_up(
        ak_attention_visible_keys(&design->desc, tiling->rows, most_keys), tiling->max_group_keys);
    return (uint32_t)AK_MAX(AK_MAX(splits, needed), 1);
}

ak_status ak_attention_bound_group(const ak_target *target, const ak_attention_desc *desc,
                                   bool on_matrix_units, uint32_t product_count,
                                   ak_attention_tiling *tiling)
{
    const uint32_t loop_limit = target->profile.max_loop_iterations;
    if (loop_limit && 2ull * tiling->step_iterations + SETUP_ITERATIONS > loop_limit)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "its steps of %u keys are too long for this driver's %u loop iterations",
                       tiling->step_keys, loop_limit);
    const double dims = desc->head_size + desc->value_head_size;
    const double key_ns = ak_target_estimate_ns(target, on_matrix_units,
                                                product_count * dims * tiling->rows, 2 * dims);
    double steps = MAX_GROUP_NS / (key_ns * tiling->step_keys * target->profile.compute_units);
    if (loop_limit)
        steps = fmin(steps, ((double)loop_limit - SETUP_ITERATIONS) / tiling->step_iterations - 1);
    tiling->max_group_keys =
        (uint32_t)fmin(fmax(floor(steps), 1) * tiling->step_keys, AK_MAX_LENGTH);
    return AK_OK;
}

void ak_attention_define(const ak_attention_desc *desc, bool is_decoding, ak_program_spec *spec)
{
    const ak_define defines[] = {
        {"Q_DTYPE", desc->dtype},
        {"K_DTYPE", desc->k_dtype},
        {"V_DTYPE", desc->v_dtype},
        {"MASK_DTYPE", desc->mask_dtype},
        {"HEAD_SIZE", desc->head_size},
        {"VALUE_SIZE", desc->value_head_size},
        {"PAGE_SIZE", desc->page_size},
        {"IS_DECODING", is_decoding},
        {"HAS_ALIBI", (desc->flags & AK_ATTENTION_ALIBI) != 0},
        {"HAS_SOFTCAP", desc->softcap != 0},
        {"RAW_SCORES", ak_attention_has_raw_scores(desc)},
        {"WHOLE_CHUNKS", ak_attention_has_whole_chunks(desc)},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
}

void ak_attention_define_rows(const ak_attention_desc *desc, ak_program_spec *spec)
{
    /* No feature matters to it, so they all share one program. */
    const ak_attention_desc plain = {.dtype = desc->dtype,
                                     .value_head_size = desc->value_head_size};
    ak_attention_define(&plain, true, spec);
}

static ak_status add_phase(ak_attention_design *design, ak_attention_phase phase)
{
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    ak_attention_tiling *tiling = &design->tilings[phase];
    ak_program_spec *spec =
        ak_design_add_program(&design->base, kernel->name, kernel->file, ATTENTION_VIEW_COUNT,
                              sizeof(attention_args), &tiling->program_index);
    ak_attention_define(&design->desc, phase == AK_DECODE, spec);
    AK_TRY(kernel->shape(design, phase, tiling, spec));
    if (design->desc.page_size) /* the check of the page numbers */
        tiling->step_iterations += (uint32_t)ak_divide_up(
            tiling->step_keys, (uint64_t)design->desc.page_size * spec->group_threads);
    return ak_attention_bound_group(design->base.target, &design->desc, kernel->on_matrix_units, 2,
                                    tiling);
}

static void add_merge(ak_attention_design *design)
{
    ak_program_spec *spec = ak_design_add_program(
        &design->base, "attention-merge", "runtime/ops/attention/kernels/attention_merge.h",
        ATTENTION_VIEW_COUNT, sizeof(attention_args), &design->merge_program_index);
    spec->group_threads = ak_design_threads(&design->base, MERGE_THREADS, MERGE_COLUMNS / 4);
    ak_attention_define_rows(&design->desc, spec);
}

static void add_survey(ak_attention_design *design)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_target *target = design->base.target;
    const uint32_t threads = ak_design_threads(&design->base, SURVEY_THREADS, 1);
    const uint64_t iterations =
        (desc->max_kv_len / (4 * threads) + 1ull) * (design->tilings[AK_PREFILL].rows / 8 + 4);
    const bool loops_allow = !target->profile.max_loop_iterations ||
                             2 * iterations < target->profile.max_loop_iterations;
    if (!desc->mask_dtype || !design->tilings[AK_PREFILL].rows || !loops_allow ||
        design->partial_bytes > INT32_MAX ||
        (uint64_t)desc->max_q_len * desc->max_kv_len < AK_SURVEY_LEAST_SCORES)
        return;
    ak_program_spec *spec = ak_design_add_program(
        &design->base, "mask-survey", "runtime/ops/attention/kernels/mask_survey.h",
        ATTENTION_VIEW_COUNT, sizeof(attention_args), &design->survey_program_index);
    spec->group_threads = threads;
    ak_attention_define(&(ak_attention_desc){.mask_dtype = desc->mask_dtype}, false, spec);
    design->base.workspace_bytes += (uint64_t)AK_SURVEY_TILES * SURVEY_BYTES;
}

/* Room for the splits of one tile at least, and of enough tiles to fill the device. A call with
 * more tiles uses it again and again, so it does not grow with the batch or the queries. */
static uint64_t workspace_bytes(const ak_attention_design *design, ak_attention_phase phase)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_tiling *tiling = &design->tilings[phase];
    const uint32_t splits =
        ak_attention_split_count(design, phase, desc->max_kv_len, desc->max_kv_len, 1);
    if (splits == 1)
        return 0;
    uint64_t rows = tiling->rows;
    if (!(desc->flags & AK_ATTENTION_PACKED)) {
        const uint32_t heads = phase == AK_DECODE ? desc->head_count / desc->kv_head_count : 1;
        rows = AK_MIN(rows, (uint64_t)desc->max_q_len * heads);
    }
    return AK_MAX(splits, ak_attention_filling_groups(design->base.target, tiling)) * rows *
           PARTIAL_BYTES(desc->value_head_size);
}

ak_status ak_attention_design_complete(ak_attention_design *design)
{
    const ak_attention_desc *desc = &design->desc;
    const bool packed = desc->flags & AK_ATTENTION_PACKED;
    const bool needed[AK_PHASE_COUNT] = {
        [AK_PREFILL] = ak_attention_has_prefill(desc),
        [AK_DECODE] = !packed && desc->min_q_len <= AK_MAX_DECODE_QUERIES,
    };
    for (ak_attention_phase phase = AK_PREFILL; phase < AK_PHASE_COUNT; phase++) {
        if (!needed[phase])
            continue;
        AK_TRY(add_phase(design, phase));
        const uint64_t bytes = workspace_bytes(design, phase);
        design->partial_bytes = AK_MAX(design->partial_bytes, bytes);
    }
    design->base.workspace_bytes = design->partial_bytes;
    if (design->partial_bytes)
        add_merge(design);
    add_survey(design);
    return AK_OK;
}
