/* The delta rule's variants, and the recurrence that each has. All but `subgroup` add chunks.c. */
#include "ops/delta/design.h"

#include "base/arithmetic.h"
#include "plan/matrix_choice.h"
#include "plan/wmma.h"

_Static_assert(sizeof(delta_args) % 16 == 0, "the block must be laid out as std140 would");

static const ak_tunable tunables[] = {
    AK_MATRIX_TUNABLES,
    {"threads", 8, 512, true},
    {"parts", 1, 32, true},
    {"thread_columns", 1, 8, true},
    {"stage_tokens", 1, 32, true},
    {"run_tokens", 1, 8, true},
    {"chunk_tokens", 16, 32, true},
    {"short_tokens", 1, 4096, false},
    {"sweep_columns", 8, AK_DELTA_RULE_MAX_HEAD_SIZE, true},
    {"loader_threads", 8, 256, true},
    {"flight_chunks", 1, 65536, false},
};

enum {
    WINDOW_TOKENS = 4096,
    MOST_THREAD_VECTORS = 32
};

#define SHARED_TUNABLES(count)                                                     \
    .operation = AK_OP_DELTA_RULE, .tunables = tunables + AK_MATRIX_TUNABLE_COUNT, \
    .tunable_count = (count)

const ak_variant ak_delta_matrix_variant = {
    .operation = AK_OP_DELTA_RULE,
    .name = "matrix",
    .api = AK_API_VULKAN,
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = AK_COUNT(tunables),
    .check_device = ak_matrix_check_device,
    .find_dtypes = ak_matrix_find_dtypes,
};

const ak_variant ak_delta_wmma_variant = {
    SHARED_TUNABLES(TUNABLE_COUNT),
    .name = "wmma",
    .api = AK_API_OPENCL,
    .needs_self_test = true,
    .check_device = ak_wmma_check_device,
    .find_dtypes = ak_wmma_find_dtypes,
};

const ak_variant ak_delta_wmma_emulated_variant = {
    SHARED_TUNABLES(TUNABLE_COUNT),
    .name = "wmma-emulated",
    .api = AK_API_OPENCL,
    .manual = true,
    .find_dtypes = ak_wmma_find_dtypes,
};

const ak_variant ak_delta_subgroup_variant = {
    SHARED_TUNABLES(SCAN_TUNABLE_COUNT),
    .name = "subgroup",
    .needs_self_test = true,
    .check_device = ak_check_shuffles,
};

const ak_variant ak_delta_portable_variant = {SHARED_TUNABLES(TUNABLE_COUNT), .name = "portable"};

/* clang-format off */
#define ON_MATRIX_UNITS(text) {"matrix", .tunables = (text)}, {"wmma", .tunables = (text)}

const ak_candidate_row ak_delta_candidates[] = {
    {"subgroup", .tunables = "parts=8,thread_columns=2"},
    {"subgroup", .tunables = "parts=16,thread_columns=2"},
    {"subgroup", .tunables = "parts=16,thread_columns=4"},
    {"subgroup", .tunables = "parts=4,thread_columns=1"},
    {"subgroup", .tunables = "threads=64"},
    ON_MATRIX_UNITS("sweep_columns=32"),
    ON_MATRIX_UNITS("sweep_columns=64"),
    ON_MATRIX_UNITS("chunk_tokens=16"),
    ON_MATRIX_UNITS("flight_chunks=256"),
    ON_MATRIX_UNITS("flight_chunks=4096"),
    {"portable", .tunables = "chunk_tokens=16"},
    {"portable", .for_software = true, .tunables = "parts=1,thread_columns=1"},
    {0},
};
/* clang-format on */

uint32_t *ak_delta_tunable(ak_delta_design *design, uint32_t tunable)
{
    const bool is_matrix = design->base.variant == &ak_delta_matrix_variant;
    return &design->base.values.at[tunable + (is_matrix ? AK_MATRIX_TUNABLE_COUNT : 0)];
}

uint32_t ak_delta_value(ak_delta_design *design, uint32_t tunable, uint32_t fallback)
{
    uint32_t *value = ak_delta_tunable(design, tunable);
    return *value = *value ? *value : fallback;
}

ak_program_spec *ak_delta_add_program(ak_delta_design *design, uint32_t kernel, const char *file,
                                      uint32_t threads)
{
    static const char *const names[] = {"delta-rule-scan", "delta-rule-step", "delta-rule-prepare",
                                        "delta-rule-sweep"};
    ak_program_spec *spec =
        ak_design_add_program(&design->base, names[kernel], file, DELTA_VIEW_COUNT,
                              sizeof(delta_args), &design->programs[kernel]);
    spec->group_threads = threads;
    const ak_define defines[] = {
        {"DTYPE", design->desc.dtype},
        {"MASK_DTYPE", 0},
        {"HAS_BETA", has(design, AK_DELTA_RULE_BETA)},
        {"CHANNEL_GATES", has(design, AK_DELTA_RULE_CHANNEL_GATES)},
        {"KEEPS_LOOPS", is_software(design)},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    return spec;
}

uint32_t ak_delta_steps_within_limit(const ak_delta_design *design, uint32_t most, uint32_t loops,
                                     uint32_t fixed)
{
    const uint32_t limit = design->base.target->profile.max_loop_iterations;
    return limit ? AK_MIN((limit - AK_MIN(fixed, limit)) / loops, most) : most;
}

/* The sizes of kernels/delta_scan.h. */
typedef struct scan_shape {
    uint32_t lanes, threads, parts, columns, vectors;
} scan_shape;

static ak_status shape_scan(ak_delta_design *design, scan_shape *s)
{
    const bool shuffles = design->base.variant->needs_self_test;
    s->lanes = shuffles ? ak_shuffled_lanes(&design->base.target->facts) : 0;
    s->threads = ak_delta_value(design, THREADS, AK_MAX(is_software(design) ? 32 : 128, s->lanes));
    const uint32_t row_vectors = (uint32_t)ak_round_up(ak_divide_up(design->desc.head_size, 4), 4);
    const uint32_t widest = s->lanes ? s->lanes : s->threads;
    const uint32_t usual_parts = ak_next_power_of_two(AK_MAX(row_vectors / 4, 2));
    s->parts = ak_delta_value(design, PARTS, AK_MIN(usual_parts, widest));
    s->columns = ak_delta_value(design, THREAD_COLUMNS, 2);
    s->vectors =
        (uint32_t)ak_round_up(ak_divide_up(row_vectors, s->parts), AK_MAX(4 / s->parts, 1));
    design->columns[AK_DELTA_SCAN] = s->threads / s->parts * s->columns;
    if (s->parts > widest || widest > s->threads || design->columns[AK_DELTA_SCAN] < 4 ||
        s->vectors * s->columns > MOST_THREAD_VECTORS)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "%u threads in %u parts with %u columns each do not suit a head size of %u "
                       "and subgroups of %u",
                       s->threads, s->parts, s->columns, design->desc.head_size, s->lanes);
    return AK_OK;
}

static ak_program_spec *add_team_program(ak_delta_design *design, uint32_t kernel, const char *file,
                                         const scan_shape *s)
{
    uint32_t part_bits = 0;
    while (s->parts >> part_bits > 1)
        part_bits++;
    ak_program_spec *spec = ak_delta_add_program(design, kernel, file, s->threads);
    spec->subgroup_size = s->lanes;
    const ak_define defines[] = {{"PARTS", s->parts},
                                 {"PART_BITS", part_bits},
                                 {"COLUMNS", s->columns},
                                 {"VECTORS", s->vectors}};
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    design->columns[kernel] = s->threads / s->parts * s->columns;
    return spec;
}

/* A subgroup's accesses to the state should fill whole lines. So a thread has one column, and where
 * the columns are neighbours, a subgroup takes as many as in the scan. */
static void design_step(ak_delta_design *design, scan_shape s)
{
    design->has_step = s.lanes && !has(design, AK_DELTA_RULE_PACKED);
    if (!design->has_step)
        return;
    const uint32_t merged =
        has(design, AK_DELTA_RULE_TRANSPOSED_STATE) ? 1 : AK_MIN(s.columns, s.parts);
    s.parts /= merged;
    s.vectors *= merged;
    s.columns = 1;
    add_team_program(design, AK_DELTA_STEP, "runtime/ops/delta/kernels/delta_step.h", &s);
}

static ak_status design_scan(ak_delta_design *design)
{
    const ak_target *target = design->base.target;
    scan_shape s;
    AK_TRY(shape_scan(design, &s));
    const uint32_t strip = design->columns[AK_DELTA_SCAN];
    /* A subgroup's stores of its outputs then fall in different banks. */
    const uint32_t padding = s.lanes / s.parts * s.columns % strip / 4 * 4;
    const uint32_t sides = 2 + has(design, AK_DELTA_RULE_CHANNEL_GATES);
    const uint32_t token_bytes =
        (16 * sides + 8) * s.parts * s.vectors + 48 + 4 * (strip + s.parts * (strip + padding));
    const uint32_t other_bytes = s.lanes ? 0 : 8 * s.columns * s.threads;
    const uint32_t room = AK_MIN(target->facts.local_memory_bytes, 48 << 10);
    const uint32_t fitting =
        ak_floor_power_of_two((room - AK_MIN(other_bytes, room)) / token_bytes);
    const uint32_t usual =
        AK_MIN(AK_MIN(fitting, s.threads),
               is_software(design) ? 4 : AK_MIN(ak_next_power_of_two(design->desc.max_length), 16));
    const uint32_t stage = ak_delta_value(design, STAGE_TOKENS, AK_MAX(usual, 1));
    /* Without shuffles each token has a barrier, and a run gains nothing. */
    const uint32_t usual_run = !s.lanes ? 1 : is_software(design) ? 2 : 4;
    const uint32_t run = AK_MIN(ak_delta_value(design, RUN_TOKENS, usual_run), stage);
    if (stage > s.threads)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%u threads cannot stage %u tokens", s.threads, stage);

    /* The most iterations that a token and its history cost, if the driver unrolls nothing. */
    const uint32_t token_loops =
        10 * s.vectors * s.columns + 4 * (s.vectors + s.parts + 4) * (s.columns + 2) + 64;
    design->scan_window = AK_MAX(
        ak_delta_steps_within_limit(design, WINDOW_TOKENS, token_loops, 2 * token_loops + strip),
        1);
    ak_program_spec *spec =
        add_team_program(design, AK_DELTA_SCAN, "runtime/ops/delta/kernels/delta_scan.h", &s);
    const ak_define defines[] = {
        {"STAGE_TOKENS", stage}, {"RUN", run}, {"OUTPUT_PADDING", padding}};
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    design_step(design, s);
    return ak_target_check_group(target, s.threads, stage * token_bytes + other_bytes);
}

ak_status ak_delta_design_complete(ak_design *base)
{
    ak_delta_design *design = (ak_delta_design *)base;
    AK_TRY(design_scan(design));
    if (base->variant != &ak_delta_subgroup_variant)
        AK_TRY(ak_delta_add_chunks(design));
    base->workspace_bytes = ak_delta_workspace_bytes(design);
    return AK_OK;
}
