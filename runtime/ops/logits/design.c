#include "ops/logits/plan.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "plan/matrix_choice.h"
#include "plan/matrix_product.h"
#include "plan/wmma.h"

_Static_assert(sizeof(logits_args) % 16 == 0 && sizeof(projection_args) % 16 == 0,
               "the blocks must be laid out as std140 would");

enum {
    MAX_CHUNK_ROWS = 16384,
    MAX_CHUNK_COLUMNS = 32 * SEGMENT_COLUMNS,
    /* Defaults for logits that are made here: enough tiles to fill a large GPU, in 64 MiB. */
    CHUNK_BYTES = 64 << 20,
    PROJECTED_ROWS = 2048,
    FUSED_ROWS = 8192, /* most batches are one chunk tall, so dweight needs no sums */
    GRADIENT_COLUMNS = 8192,
    MAX_FUSED_SEGMENTS = 128 /* one thread merges a row's */
};

#define ON_MATRIX_UNITS(its_operation, its_name, its_api, count, ...)          \
    {                                                                          \
        .operation = (its_operation), .name = (its_name), .api = (its_api),    \
        .tunables = ak_product_tunables, .tunable_count = (count), __VA_ARGS__ \
    }
#define MATRIX(operation)                                                         \
    ON_MATRIX_UNITS(operation, "matrix", AK_API_VULKAN, AK_PRODUCT_TUNABLE_COUNT, \
                    .check_device = ak_matrix_check_device, .find_dtypes = ak_matrix_find_dtypes)
#define WMMA(operation, name, ...)                                                 \
    ON_MATRIX_UNITS(operation, name, AK_API_OPENCL, AK_PRODUCT_WMMA_TUNABLE_COUNT, \
                    .find_dtypes = ak_wmma_find_dtypes, __VA_ARGS__)

const ak_variant ak_cross_entropy_matrix_variant = MATRIX(AK_OP_CROSS_ENTROPY);
const ak_variant ak_cross_entropy_wmma_variant = WMMA(
    AK_OP_CROSS_ENTROPY, "wmma", .needs_self_test = true, .check_device = ak_wmma_check_device);
const ak_variant ak_cross_entropy_portable_variant = {.operation = AK_OP_CROSS_ENTROPY,
                                                      .name = "portable"};
const ak_variant ak_cross_entropy_wmma_emulated_variant =
    WMMA(AK_OP_CROSS_ENTROPY, "wmma-emulated", .manual = true);

const ak_variant ak_sample_matrix_variant = MATRIX(AK_OP_SAMPLE);
const ak_variant ak_sample_wmma_variant =
    WMMA(AK_OP_SAMPLE, "wmma", .needs_self_test = true, .check_device = ak_wmma_check_device);
const ak_variant ak_sample_portable_variant = {.operation = AK_OP_SAMPLE, .name = "portable"};
const ak_variant ak_sample_wmma_emulated_variant =
    WMMA(AK_OP_SAMPLE, "wmma-emulated", .manual = true);

static bool has_loss(const ak_logits_design *design)
{
    return design->base.variant->operation == AK_OP_CROSS_ENTROPY;
}

/* It holds f32 logits, or on matrix units their gradient in the inputs' type. */
static uint32_t chunk_element_bytes(const ak_logits_design *design)
{
    return design->is_fused ? 2 : 4;
}

/* The device takes tiles in waves, and a product whose last wave is nearly empty wastes most of it.
 * Where a slightly different width gives dweight whole waves, that is taken. */
static uint32_t fit_to_waves(const ak_logits_design *design, uint32_t columns)
{
    const uint32_t units = design->base.target->profile.compute_units;
    const uint64_t across = ak_divide_up(design->desc.hidden_size, design->tile_columns);
    const uint32_t tiles = columns / design->tile_rows;
    for (uint32_t down = tiles + tiles / 16; down >= AK_MAX(tiles - tiles / 8, 1); down--)
        if (down * across % units == 0)
            return down * design->tile_rows;
    return columns;
}

static void settle_chunk(ak_logits_design *design)
{
    ak_logits_desc *desc = &design->desc;
    if (!desc->chunk_rows && desc->hidden_size)
        desc->chunk_rows = design->is_fused ? FUSED_ROWS : PROJECTED_ROWS;
    if (!desc->chunk_rows)
        desc->chunk_rows = MAX_CHUNK_ROWS;
    desc->chunk_rows = AK_MIN(AK_MIN(desc->chunk_rows, desc->max_rows), MAX_CHUNK_ROWS);
    if (!desc->chunk_columns && desc->hidden_size) {
        const uint32_t fitting = CHUNK_BYTES / chunk_element_bytes(design) / desc->chunk_rows /
                                 design->tile_columns * design->tile_columns;
        /* Gradients keep sums for a chunk of the weight, which few rows do not make smaller. */
        desc->chunk_columns =
            desc->flags & AK_LOGITS_GRADIENTS ? AK_MIN(fitting, GRADIENT_COLUMNS) : fitting;
        if (design->is_fused && desc->flags & AK_LOGITS_GRADIENTS)
            desc->chunk_columns = fit_to_waves(design, desc->chunk_columns);
    }
    const uint32_t most =
        design->is_fused ? MAX_FUSED_SEGMENTS * design->segment_columns : MAX_CHUNK_COLUMNS;
    const uint32_t asked = desc->chunk_columns ? AK_MAX(desc->chunk_columns / 4 * 4, 4) : most;
    desc->chunk_columns =
        AK_MIN(AK_MIN(asked, most), (uint32_t)ak_round_up(desc->vocabulary_size, 4));
}

static void reserve(ak_logits_design *design, ak_logits_tensor part, uint64_t rows,
                    uint64_t row_bytes)
{
    design->parts[part] = (ak_operand){NULL, design->base.workspace_bytes, {0, 0, row_bytes}};
    design->base.workspace_bytes += rows * row_bytes;
}

void ak_logits_lay_out(ak_logits_design *design)
{
    const ak_logits_desc *desc = &design->desc;
    const bool is_fused = design->is_fused, has_gradients = desc->flags & AK_LOGITS_GRADIENTS;
    const uint64_t sums_bytes = has_gradients ? 4 * ak_round_up(desc->hidden_size, 4) : 0;
    const uint64_t slot_bytes =
        SUMMARY_BYTES * ak_divide_up(desc->chunk_columns, design->segment_columns);
    const uint64_t chunk_bytes =
        is_fused && !has_gradients
            ? slot_bytes
            : ak_round_up((uint64_t)chunk_element_bytes(design) * desc->chunk_columns, 16);
    design->base.workspace_bytes = 0;
    reserve(design, AK_LOGITS_CHUNK, desc->hidden_size ? desc->chunk_rows : 0, chunk_bytes);
    /* Matrix units take a chunk's whole depth at once, so one chunk needs no sums. */
    reserve(design, AK_LOGITS_DHIDDEN_SUMS,
            is_fused && desc->vocabulary_size <= desc->chunk_columns ? 0 : desc->max_rows,
            sums_bytes);
    reserve(design, AK_LOGITS_DWEIGHT_SUMS,
            is_fused && desc->max_rows <= desc->chunk_rows ? 0 : desc->chunk_columns, sums_bytes);
    reserve(design, AK_LOGITS_COUNTED, is_fused && has_gradients ? desc->chunk_rows : 0,
            2 * ak_round_up(desc->hidden_size, 8));
    design->summary_columns = desc->chunk_columns;
    if (is_fused) { /* the first sweep keeps no logits, so the chunk has room for wider summaries */
        design->parts[AK_LOGITS_SLOTS] = design->parts[AK_LOGITS_CHUNK];
        design->summary_columns =
            (uint32_t)AK_MIN(chunk_bytes / SUMMARY_BYTES, MAX_FUSED_SEGMENTS) *
            design->segment_columns;
    } else {
        reserve(design, AK_LOGITS_SLOTS, desc->chunk_rows, slot_bytes);
    }
    reserve(design, AK_LOGITS_ROWS, has_loss(design) ? desc->max_rows : 0, SUMMARY_BYTES);
    reserve(design, AK_LOGITS_TOTALS, has_loss(design), SUMMARY_BYTES);
}

static ak_program_spec *add_program(ak_logits_design *design, const char *name, const char *file,
                                    uint32_t *index)
{
    const bool is_for_rows = index == &design->row_program;
    ak_program_spec *spec = ak_design_add_program(
        &design->base, name, file, is_for_rows ? LOGITS_VIEW_COUNT : PROJECTION_VIEW_COUNT,
        is_for_rows ? sizeof(logits_args) : sizeof(projection_args), index);
    spec->group_threads = TILE_THREADS;
    ak_spec_define(spec, "DTYPE", design->desc.dtype);
    ak_spec_define(spec, "MASK_DTYPE", 0);
    return spec;
}

static void add_portable_products(ak_logits_design *design)
{
    uint32_t index = 0;
    ak_spec_define(
        add_program(design, "projection", "runtime/ops/logits/kernels/projection.h", &index),
        "UNROLLS_SLICES", design->base.target->facts.kind != AK_DEVICE_SOFTWARE);
    for (uint32_t job = 0; job < JOB_COUNT; job++)
        design->job_programs[job] = index;
    design->tile_rows = design->tile_columns = TILE;
}

static ak_status add_matrix_products(ak_logits_design *design)
{
    static const char *const names[JOB_COUNT] = {"projection-logits", "projection-summaries",
                                                 "projection-gradient", "projection-dhidden",
                                                 "projection-dweight"};
    ak_design *base = &design->base;
    const ak_logits_desc *desc = &design->desc;
    if (!desc->hidden_size || desc->dtype == AK_F32)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it takes hidden states in f16 or bf16");
    design->on_matrix_units = true;
    design->is_fused = has_loss(design);
    const ak_product_extras extras = {2 * SUMMARY_BYTES * design->is_fused,
                                      SUMMARY_BYTES * design->is_fused};
    ak_product_tiles tiles;
    AK_TRY(ak_product_choose(base, desc->dtype, extras, &tiles));
    const uint32_t deepest = AK_MAX(desc->hidden_size, MAX_CHUNK_ROWS);
    if (!ak_product_fits_loops(base->target, ak_divide_up(deepest, tiles.step_depth) *
                                                 AK_PRODUCT_STEP_ITERATIONS))
        return ak_fail(AK_ERROR_UNSUPPORTED, "its products are too deep for this driver's loops");
    design->tile_rows = tiles.rows;
    design->tile_columns = tiles.columns;
    if (design->is_fused)
        design->segment_columns = tiles.columns;
    const uint32_t first = design->is_fused ? JOB_SUMMARIES : JOB_LOGITS;
    for (uint32_t job = first; job <= (desc->flags & AK_LOGITS_GRADIENTS ? JOB_DWEIGHT : first);
         job++) {
        ak_program_spec *spec =
            add_program(design, names[job],
                        base->variant->api == AK_API_OPENCL
                            ? "runtime/ops/logits/kernels/projection_wmma.cl"
                            : "runtime/ops/logits/kernels/projection_matrix.comp",
                        &design->job_programs[job]);
        ak_spec_define(spec, "JOB", job);
        ak_spec_define(spec, "A_TRANSPOSED", job == JOB_DWEIGHT);
        ak_spec_define(spec, "B_TRANSPOSED", job < JOB_DHIDDEN);
        ak_product_define(base, &tiles, spec);
    }
    return AK_OK;
}

ak_status ak_logits_design_complete(ak_design *base)
{
    ak_logits_design *design = (ak_logits_design *)base;
    design->segment_columns = SEGMENT_COLUMNS;
    add_program(design, ak_operation_name(base->variant->operation),
                has_loss(design) ? "runtime/ops/logits/kernels/cross_entropy.h"
                                 : "runtime/ops/logits/kernels/sample.h",
                &design->row_program);
    if (base->variant->api)
        AK_TRY(add_matrix_products(design));
    else if (design->desc.hidden_size)
        add_portable_products(design);
    settle_chunk(design);
    ak_logits_lay_out(design);
    return ak_target_check_group(base->target, TILE_THREADS, 16 * STAGED_VECTORS);
}
