/* Chooses an attention plan's programs and workspace, whatever the variant. */
#include <math.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/attention/plan.h"

enum {
    MERGE_THREADS = 128,
    SURVEY_THREADS = 256,
    DECODE_QUERIES = 16,
    DECODE_ROWS = 16,           /* the most that a call gives the smaller tiles, */
    MATRIX_DECODE_ROWS = 64,    /* which on a GPU's matrix units are larger */
    BRIEF_NS = 12000,           /* under which a call gains more by small tiles than it loses, */
    BRIEF_TILE_RATIO = 4,       /* if this many of them make a large one */
    SURVEY_DISPATCHES = 6,      /* a call that takes as long as this many is worth one more */
    SURVEYED_SEQUENCES = 16,    /* the batch for which a plan is ready to survey its mask */
    MAX_FILLING_GROUPS = 65536, /* so that a count of compute units cannot overflow a launch */
    MAX_GROUP_NS = 200000000,   /* one group cannot be sliced, so its keys are split instead */
    SETUP_ITERATIONS = 4096     /* of a thread's loops outside the loop over keys */
};

uint32_t ak_attention_group_size(const ak_attention_desc *desc)
{
    return desc->head_count / desc->kv_head_count;
}

bool ak_attention_only_decodes(const ak_attention_desc *desc)
{
    return desc->max_q_len <= DECODE_QUERIES &&
           desc->max_q_len * ak_attention_group_size(desc) <= MATRIX_DECODE_ROWS;
}

ak_attention_phase ak_attention_phase_of(const ak_attention_design *design, uint32_t q_len)
{
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    const bool is_large =
        kernel->on_matrix_units && design->base.target->facts.kind != AK_DEVICE_SOFTWARE;
    const uint64_t rows = (uint64_t)AK_MAX(q_len, 1) * ak_attention_group_size(&design->desc);
    return rows <= (is_large ? MATRIX_DECODE_ROWS : DECODE_ROWS) ? AK_DECODE : AK_PREFILL;
}

bool ak_attention_is_brief(const ak_attention_design *design, uint32_t batch_count, uint32_t q_len,
                           uint32_t kv_len)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    const ak_target *target = design->base.target;
    const ak_attention_tiling *large = &design->tilings[AK_PREFILL];
    const double rows = (double)batch_count * desc->head_count * q_len;
    const double seen = kv_len - (desc->window_right == 0 ? AK_MIN(q_len, kv_len) / 2.0 : 0);
    const double scores = rows * fmin(seen, ak_attention_visible_keys(desc, 1, desc->max_kv_len));
    const double operations = 2.0 * scores * (desc->head_size + desc->value_head_size);
    return kernel->on_matrix_units && !design->base.splits &&
           target->facts.kind != AK_DEVICE_SOFTWARE &&
           BRIEF_TILE_RATIO * design->tilings[AK_DECODE].rows <= large->rows &&
           2 * rows <= (double)large->rows * ak_attention_filling_groups(target, large) &&
           ak_target_estimate_ns(target, true, operations, 0) < BRIEF_NS;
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

void ak_attention_define(const ak_attention_desc *desc, ak_program_spec *spec)
{
    const ak_define defines[] = {
        {"Q_DTYPE", desc->dtype},
        {"K_DTYPE", desc->k_dtype},
        {"V_DTYPE", desc->v_dtype},
        {"MASK_DTYPE", desc->mask_dtype},
        {"HEAD_SIZE", desc->head_size},
        {"VALUE_SIZE", desc->value_head_size},
        {"PAGE_SIZE", desc->page_size},
        {"HAS_ALIBI", (desc->flags & AK_ATTENTION_ALIBI) != 0},
        {"HAS_MASK_FACTORS", (desc->flags & AK_ATTENTION_MASK_FACTORS) != 0},
        {"TILED_MASK", (desc->flags & AK_ATTENTION_TILED_MASK) != 0},
        {"HAS_DROPOUT", desc->dropout != 0},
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
    ak_attention_define(&plain, spec);
}

static ak_status add_phase(ak_attention_design *design, ak_attention_phase phase)
{
    const ak_attention_kernel *kernel = design->base.variant->kernel;
    ak_attention_tiling *tiling = &design->tilings[phase];
    ak_program_spec *spec =
        ak_design_add_program(&design->base, kernel->name, kernel->file, ATTENTION_VIEW_COUNT,
                              sizeof(attention_args), &tiling->program_index);
    ak_attention_define(&design->desc, spec);
    AK_TRY(kernel->shape(design, phase, tiling, spec));
    if (design->desc.page_size) /* the check of the page numbers */
        tiling->step_iterations += (uint32_t)ak_divide_up(
            tiling->step_keys, (uint64_t)design->desc.page_size * spec->group_threads);
    AK_TRY(ak_attention_bound_group(design->base.target, &design->desc, kernel->on_matrix_units, 2,
                                    tiling));
    const uint64_t bytes = ak_attention_partial_bytes(design, tiling);
    design->partial_bytes = AK_MAX(design->partial_bytes, bytes);
    return AK_OK;
}

/* Promising long sequences must not slow a brief call. Whether one can be depends on the small
 * tiles' size too, so they are shaped in a copy. */
static void add_small_tiles_if_brief(ak_attention_design *design)
{
    const uint32_t length = design->desc.min_q_len;
    if (!ak_attention_is_brief(design, 1, length, length))
        return;
    ak_attention_design with_small = *design;
    if (add_phase(&with_small, AK_DECODE) == AK_OK &&
        ak_attention_is_brief(&with_small, 1, length, length))
        *design = with_small;
}

static void add_merge(ak_attention_design *design)
{
    ak_program_spec *spec = ak_design_add_program(
        &design->base, "attention-merge", "runtime/ops/attention/kernels/attention_merge.h",
        ATTENTION_VIEW_COUNT, sizeof(attention_args), &design->merge_program_index);
    spec->group_threads = ak_floor_power_of_two(ak_design_threads(&design->base, MERGE_THREADS, 1));
    ak_attention_define_rows(&design->desc, spec);
}

bool ak_attention_merits_survey(const ak_attention_design *design,
                                const ak_attention_tiling *tiling, double tile_count, double keys)
{
    /* A group goes through its tile's words up to four times. */
    const uint32_t loop_limit = design->base.target->profile.max_loop_iterations;
    const bool loops_allow = !loop_limit || keys / 32 / tiling->step_keys <= SETUP_ITERATIONS / 8.0;
    return design->desc.mask_dtype && loops_allow && keys > 2 * tiling->step_keys &&
           tile_count * keys * ak_attention_key_ns(design, tiling, 1) >
               SURVEY_DISPATCHES * AK_DISPATCH_NS;
}

static void add_survey(ak_attention_design *design, const ak_attention_tiling *tiling)
{
    const ak_attention_desc *desc = &design->desc;
    const double rows = (double)desc->max_q_len * ak_attention_group_size(desc);
    const double tile_count = SURVEYED_SEQUENCES * desc->kv_head_count * ceil(rows / tiling->rows);
    if (design->partial_bytes > INT32_MAX ||
        !ak_attention_merits_survey(design, tiling, tile_count, desc->max_kv_len))
        return;
    ak_program_spec *spec = ak_design_add_program(
        &design->base, "mask-survey", "runtime/ops/attention/kernels/mask_survey.h",
        ATTENTION_VIEW_COUNT, sizeof(attention_args), &design->survey_program_index);
    spec->group_threads = ak_design_threads(&design->base, SURVEY_THREADS, 1);
    const ak_attention_desc of_mask = {.flags = desc->flags & AK_ATTENTION_TILED_MASK,
                                       .mask_dtype = desc->mask_dtype};
    ak_attention_define(&of_mask, spec);
    design->base.workspace_bytes += AK_SURVEY_BYTES;
}

ak_status ak_attention_design_complete(ak_attention_design *design)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_attention_phase largest = ak_attention_phase_of(design, desc->max_q_len);
    const ak_attention_phase smallest = ak_attention_phase_of(design, desc->min_q_len);
    AK_TRY(add_phase(design, largest));
    if (smallest != largest)
        AK_TRY(add_phase(design, smallest));
    else if (largest == AK_PREFILL)
        add_small_tiles_if_brief(design);
    design->base.workspace_bytes = design->partial_bytes;
    if (design->partial_bytes)
        add_merge(design);
    add_survey(design, &design->tilings[largest]);
    return AK_OK;
}
