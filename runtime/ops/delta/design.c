/* The delta rule's variants. Each has the scan, and all but `subgroup` add chunks to it. */
#include "ops/delta/plan.h"

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "plan/matrix_choice.h"
#include "plan/vocabulary.h"
#include "plan/wmma.h"

_Static_assert(sizeof(delta_args) % 16 == 0, "the block must be laid out as std140 would");

/* Counted from a variant's first tunable that is not of AK_MATRIX_TUNABLES. */
enum {
    THREADS,
    PARTS, /* threads that share a column of the state */
    THREAD_COLUMNS,
    STAGE_TOKENS,
    RUN_TOKENS,
    SCAN_TUNABLE_COUNT,
    CHUNK_TOKENS = SCAN_TUNABLE_COUNT,
    SHORT_TOKENS,
    SWEEP_COLUMNS,
    LOADER_THREADS,
    FLIGHT_CHUNKS,
    TUNABLE_COUNT
};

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
    PREPARE_THREADS = 128,
    SLICE_PITCH = 9, /* as in kernels/delta_prepare.h */
    WINDOW_TOKENS = 4096,
    MOST_THREAD_VECTORS = 32,
    MOST_THREAD_LOADS = 20,
    PORTABLE_CHANNELS = 64 /* of a column, which one thread holds in the portable sweep */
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

static uint32_t *slot_of(ak_delta_design *design, uint32_t tunable)
{
    const bool is_matrix = design->base.variant == &ak_delta_matrix_variant;
    return &design->base.values.at[tunable + (is_matrix ? AK_MATRIX_TUNABLE_COUNT : 0)];
}

static uint32_t value_of(ak_delta_design *design, uint32_t tunable, uint32_t fallback)
{
    uint32_t *value = slot_of(design, tunable);
    return *value = *value ? *value : fallback;
}

static uint32_t has(const ak_delta_design *design, uint32_t flag)
{
    return (design->desc.flags & flag) != 0;
}

static bool is_software(const ak_delta_design *design)
{
    return design->base.target->facts.kind == AK_DEVICE_SOFTWARE;
}

static ak_program_spec *add_program(ak_delta_design *design, uint32_t kernel, const char *file,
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

/* The most steps of `loops` iterations each that fit the driver's limit beside `fixed` others. */
static uint32_t steps_within_limit(const ak_delta_design *design, uint32_t most, uint32_t loops,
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
    s->threads = value_of(design, THREADS, AK_MAX(is_software(design) ? 32 : 128, s->lanes));
    const uint32_t row_vectors = (uint32_t)ak_round_up(ak_divide_up(design->desc.head_size, 4), 4);
    const uint32_t widest = s->lanes ? s->lanes : s->threads;
    const uint32_t usual_parts = ak_next_power_of_two(AK_MAX(row_vectors / 4, 2));
    s->parts = value_of(design, PARTS, AK_MIN(usual_parts, widest));
    s->columns = value_of(design, THREAD_COLUMNS, 2);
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
    ak_program_spec *spec = add_program(design, kernel, file, s->threads);
    spec->subgroup_size = s->lanes;
    const ak_define defines[] = {{"PARTS", s->parts},
                                 {"PART_BITS", part_bits},
                                 {"COLUMNS", s->columns},
                                 {"VECTORS", s->vectors}};
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    design->columns[kernel] = s->threads / s->parts * s->columns;
    return spec;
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
    const uint32_t stage = value_of(design, STAGE_TOKENS, AK_MAX(usual, 1));
    /* Without shuffles each token has a barrier, and a run gains nothing. */
    const uint32_t usual_run = !s.lanes ? 1 : is_software(design) ? 2 : 4;
    const uint32_t run = AK_MIN(value_of(design, RUN_TOKENS, usual_run), stage);
    if (stage > s.threads)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%u threads cannot stage %u tokens", s.threads, stage);

    /* The most iterations that a token and its history cost, if the driver unrolls nothing. */
    const uint32_t token_loops =
        10 * s.vectors * s.columns + 4 * (s.vectors + s.parts + 4) * (s.columns + 2) + 64;
    design->scan_window =
        AK_MAX(steps_within_limit(design, WINDOW_TOKENS, token_loops, 2 * token_loops + strip), 1);
    ak_program_spec *spec =
        add_team_program(design, AK_DELTA_SCAN, "runtime/ops/delta/kernels/delta_scan.h", &s);
    const ak_define defines[] = {
        {"STAGE_TOKENS", stage}, {"RUN", run}, {"OUTPUT_PADDING", padding}};
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    design->has_step = s.lanes && !has(design, AK_DELTA_RULE_PACKED);
    /* One column's channels fill whole lines if they are neighbours. */
    s.columns = has(design, AK_DELTA_RULE_TRANSPOSED_STATE) ? 1 : s.columns;
    if (design->has_step)
        add_team_program(design, AK_DELTA_STEP, "runtime/ops/delta/kernels/delta_step.h", &s);
    return ak_target_check_group(target, s.threads, stage * token_bytes + other_bytes);
}

/* The sizes of kernels/delta_record.h. */
typedef struct record_shape {
    uint32_t dtype, tokens, runs, key_span, inverse_parts;
    uint32_t rows, turned_rows; /* the first are of q and k */
    uint32_t staged_cells;      /* those before its own rows */
} record_shape;

static record_shape shape_record(const ak_delta_design *design, uint32_t tokens, uint32_t depth)
{
    record_shape r = {.dtype = design->on_matrix_units ? design->desc.dtype : AK_F32,
                      .tokens = tokens};
    r.runs = (uint32_t)ak_dtype_bytes(r.dtype, tokens) / 16;
    r.key_span = (uint32_t)ak_round_up(design->desc.head_size, AK_MAX(depth, 16));
    r.inverse_parts = has(design, AK_DELTA_RULE_BETA) * (r.dtype == AK_F32 ? 1 : 2);
    r.rows = (1 + has(design, AK_DELTA_RULE_BETA)) * tokens;
    r.turned_rows = r.key_span + (1 + r.inverse_parts) * tokens;
    r.staged_cells =
        r.turned_rows * r.runs + tokens + has(design, AK_DELTA_RULE_CHANNEL_GATES) * r.key_span / 4;
    return r;
}

static uint32_t cells_of(const record_shape *record, uint32_t elements)
{
    return elements * record->runs / record->tokens;
}

/* The sweep's program, and the one that prepares records if it multiplies on matrix units. */
static ak_program_spec *add_chunk_program(ak_delta_design *design, const ak_vocabulary *words,
                                          const record_shape *record, bool prepares,
                                          uint32_t threads)
{
    static const char *const files[] = {
        "runtime/ops/delta/kernels/delta_portable.h",
        [AK_API_VULKAN] = "runtime/ops/delta/kernels/delta_matrix.comp",
        [AK_API_OPENCL] = "runtime/ops/delta/kernels/delta_wmma.cl"};
    const bool multiplies =
        design->on_matrix_units && !(prepares && has(design, AK_DELTA_RULE_CHANNEL_GATES));
    ak_program_spec *spec =
        add_program(design, prepares ? AK_DELTA_PREPARE : AK_DELTA_SWEEP,
                    prepares && !multiplies ? "runtime/ops/delta/kernels/delta_prepare.h"
                                            : files[design->base.variant->api],
                    threads);
    const ak_define defines[] = {
        {"PAIRS_ON_MATRICES", prepares && multiplies},
        {"RECORD_DTYPE", record->dtype},
        {"CHUNK_TOKENS", record->tokens},
        {"RUNS", record->runs},
        {"KEY_SPAN", record->key_span},
        {"INVERSE_PARTS", record->inverse_parts},
        {"KEY_BLOCKS", record->key_span / words->columns},
        {"KEY_DEPTHS", record->key_span / words->depth},
        {"TOKEN_BLOCKS", record->tokens / words->columns},
        {"TOKEN_DEPTHS", record->tokens / words->depth},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    if (multiplies)
        ak_vocabulary_define(&design->base, words, spec);
    else if (design->base.variant == &ak_delta_matrix_variant)
        ak_spec_define(spec, "ROUNDS_TO_NEAREST", 1); /* or an overflow might not show */
    return spec;
}

static ak_status design_prepare(ak_delta_design *design, const ak_vocabulary *words,
                                const record_shape *record)
{
    const uint32_t threads = PREPARE_THREADS;
    add_chunk_program(design, words, record, true, threads);
    const uint32_t sides = 2 + has(design, AK_DELTA_RULE_CHANNEL_GATES);
    const uint32_t product_cells = record->rows * (record->tokens / 4 + 1);
    uint32_t cells = AK_MAX(product_cells, sides * record->tokens * SLICE_PITCH);
    uint32_t other_bytes = 8 * threads + 24 * record->tokens;
    if (design->on_matrix_units && sides == 2) {
        const uint32_t key_cells = record->tokens * (record->key_span / 8 | 1);
        cells = AK_MAX(product_cells, key_cells) + key_cells;
        other_bytes += threads / words->lanes * words->subgroup_bytes;
    }
    return ak_target_check_group(design->base.target, threads, 16 * cells + other_bytes);
}

static uint32_t sweep_bytes(const ak_vocabulary *words, const record_shape *record,
                            uint32_t columns)
{
    const uint32_t cells = record->rows * (cells_of(record, record->key_span) | 1) +
                           record->staged_cells + record->turned_rows +
                           record->tokens * (cells_of(record, columns) | 1);
    return 16 * cells + columns / words->rows * words->subgroup_bytes;
}

static ak_status design_sweep(ak_delta_design *design, const ak_vocabulary *words,
                              const record_shape *record)
{
    const uint32_t columns = design->columns[AK_DELTA_SWEEP];
    const uint32_t multiplying = columns / words->rows * words->lanes;
    const uint32_t cells = cells_of(record, record->rows * record->key_span) +
                           record->staged_cells + record->runs * columns;
    const uint32_t usual = AK_MAX(
        ak_next_power_of_two((uint32_t)ak_divide_up(cells, MOST_THREAD_LOADS)), words->lanes);
    const bool takes_loaders = design->on_matrix_units && !words->needs_the_group &&
                               multiplying + usual <= design->base.target->facts.max_group_threads;
    const uint32_t loaders = takes_loaders ? value_of(design, LOADER_THREADS, usual) : 0;
    if (!multiplying || (loaders && loaders < usual) ||
        record->tokens < AK_MAX(words->depth, words->rows))
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "%u loaders, %u columns and chunks of %u do not suit blocks of %u by %u",
                       loaders, columns, record->tokens, words->rows, words->depth);
    const uint32_t threads = multiplying + loaders;
    ak_program_spec *spec = add_chunk_program(design, words, record, false, threads);
    ak_spec_define(spec, "STRIP", columns);
    ak_spec_define(spec, "LOADERS", loaders);

    /* The scan must be able to take a window again. */
    const uint32_t loads = 2 * cells / (loaders ? loaders : threads) + 8;
    const uint32_t chunk_loops =
        6 * record->tokens * (record->key_span + record->tokens) / 4 + 2 * loads + 256;
    design->window_chunks =
        steps_within_limit(design, design->scan_window / record->tokens, chunk_loops, chunk_loops);
    if (design->window_chunks == 0)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "a chunk of %u tokens would pass the driver's loop limit", record->tokens);
    return ak_target_check_group(design->base.target, threads, sweep_bytes(words, record, columns));
}

static ak_status design_chunks(ak_delta_design *design, const ak_vocabulary *words)
{
    /* Narrow strips each load the same chunks, so they pay only where units would be idle. */
    const uint64_t strips = (uint64_t)design->desc.max_batch * design->desc.head_count *
                            ak_divide_up(design->desc.value_head_size, 32);
    const bool has_room =
        design->on_matrix_units && strips <= design->base.target->profile.compute_units;
    const uint32_t rows = is_software(design) || has_room ? 32 : 64;
    design->columns[AK_DELTA_SWEEP] =
        value_of(design, SWEEP_COLUMNS, AK_MIN(rows, 256 / words->lanes * words->rows));
    design->flight_chunks = value_of(design, FLIGHT_CHUNKS, is_software(design) ? 8 : 1024);
    const record_shape longer = shape_record(design, 32, words->depth);
    const bool suits = design->on_matrix_units && !is_software(design) && longer.key_span <= 128 &&
                       sweep_bytes(words, &longer, design->columns[AK_DELTA_SWEEP]) <=
                           design->base.target->facts.local_memory_bytes;
    design->chunk_tokens =
        value_of(design, CHUNK_TOKENS, suits || AK_MAX(words->depth, words->rows) > 16 ? 32 : 16);
    const record_shape record = shape_record(design, design->chunk_tokens, words->depth);
    const uint32_t row_cells =
        has(design, AK_DELTA_RULE_CHANNEL_GATES) * cells_of(&record, record.rows * record.key_span);
    design->record_bytes = (uint32_t)ak_round_up(16ull * (record.staged_cells + row_cells), 128);
    AK_TRY(design_prepare(design, words, &record));
    return design_sweep(design, words, &record);
}

/* On a GPU the scan is faster than chunks in f32. */
static bool chunks_pay(const ak_delta_design *design)
{
    if (is_software(design))
        return design->on_matrix_units || design->desc.head_size <= PORTABLE_CHANNELS;
    return design->on_matrix_units;
}

/* `portable` must serve every device, so where its chunks do not fit, it scans. */
static ak_status add_chunks(ak_delta_design *design)
{
    /* As runtime/kernels/matrix_portable.h. */
    ak_vocabulary words = {.dtype = AK_F32, .lanes = 1, .rows = 1, .columns = 4, .depth = 4};
    design->on_matrix_units = design->base.variant != &ak_delta_portable_variant;
    if (design->on_matrix_units)
        AK_TRY(ak_vocabulary_choose(&design->base, design->desc.dtype, &words));
    design->short_tokens = value_of(design, SHORT_TOKENS, is_software(design) ? 8 : 96);
    const bool is_asked_for = *slot_of(design, CHUNK_TOKENS);
    const bool has_whole_cells = (design->desc.head_size | design->desc.value_head_size) % 8 == 0;
    if (design->desc.max_length <= design->short_tokens || !has_whole_cells ||
        !(is_asked_for || chunks_pay(design)))
        return AK_OK;
    const ak_delta_design scanning = *design;
    const ak_status status = design_chunks(design, &words);
    if (status == AK_OK || is_asked_for || design->on_matrix_units)
        return status;
    *design = scanning;
    return AK_OK;
}

ak_status ak_delta_design_complete(ak_design *base)
{
    ak_delta_design *design = (ak_delta_design *)base;
    AK_TRY(design_scan(design));
    if (base->variant != &ak_delta_subgroup_variant)
        AK_TRY(add_chunks(design));
    base->workspace_bytes = ak_delta_workspace_bytes(design);
    return AK_OK;
}
