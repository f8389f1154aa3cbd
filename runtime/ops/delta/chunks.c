/* The programs that take the delta rule in chunks, and the sizes of their records. */
#include "ops/delta/design.h"

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "plan/vocabulary.h"

enum {
    PREPARE_THREADS = 128,
    SLICE_PITCH = 9, /* as in kernels/delta_prepare.h */
    MOST_THREAD_LOADS = 20,
    PORTABLE_CHANNELS = 64 /* of a column, which one thread holds in the portable sweep */
};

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
        ak_delta_add_program(design, prepares ? AK_DELTA_PREPARE : AK_DELTA_SWEEP,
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
    add_chunk_program(design, words, record, true, PREPARE_THREADS);
    const uint32_t sides = 2 + has(design, AK_DELTA_RULE_CHANNEL_GATES);
    const uint32_t product_cells = record->rows * (record->tokens / 4 + 1);
    uint32_t cells = AK_MAX(product_cells, sides * record->tokens * SLICE_PITCH);
    uint32_t other_bytes = 8 * PREPARE_THREADS + 24 * record->tokens;
    if (design->on_matrix_units && sides == 2) {
        const uint32_t key_cells = record->tokens * (record->key_span / 8 | 1);
        cells = AK_MAX(product_cells, key_cells) + key_cells;
        other_bytes += PREPARE_THREADS / words->lanes * words->subgroup_bytes;
    }
    return ak_target_check_group(design->base.target, PREPARE_THREADS, 16 * cells + other_bytes);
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
    const uint32_t loaders = takes_loaders ? ak_delta_value(design, LOADER_THREADS, usual) : 0;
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
    design->window_chunks = ak_delta_steps_within_limit(
        design, design->scan_window / record->tokens, chunk_loops, chunk_loops);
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
        ak_delta_value(design, SWEEP_COLUMNS, AK_MIN(rows, 256 / words->lanes * words->rows));
    design->flight_chunks = ak_delta_value(design, FLIGHT_CHUNKS, is_software(design) ? 8 : 1024);
    const record_shape longer = shape_record(design, 32, words->depth);
    const bool suits = design->on_matrix_units && !is_software(design) && longer.key_span <= 128 &&
                       sweep_bytes(words, &longer, design->columns[AK_DELTA_SWEEP]) <=
                           design->base.target->facts.local_memory_bytes;
    design->chunk_tokens = ak_delta_value(
        design, CHUNK_TOKENS, suits || AK_MAX(words->depth, words->rows) > 16 ? 32 : 16);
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
ak_status ak_delta_add_chunks(ak_delta_design *design)
{
    /* As runtime/kernels/matrix_portable.h. */
    ak_vocabulary words = {.dtype = AK_F32, .lanes = 1, .rows = 1, .columns = 4, .depth = 4};
    design->on_matrix_units = design->base.variant != &ak_delta_portable_variant;
    if (design->on_matrix_units)
        AK_TRY(ak_vocabulary_choose(&design->base, design->desc.dtype, &words));
    design->short_tokens = ak_delta_value(design, SHORT_TOKENS, is_software(design) ? 8 : 96);
    const bool is_asked_for = *ak_delta_tunable(design, CHUNK_TOKENS);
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
