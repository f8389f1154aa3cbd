#include "ops/logits/plan.h"

#include "base/arithmetic.h"
#include "base/status.h"

_Static_assert(sizeof(logits_args) % 16 == 0 && sizeof(projection_args) % 16 == 0,
               "the blocks must be laid out as std140 would");

enum {
    MAX_CHUNK_ROWS = 16384,
    MAX_CHUNK_COLUMNS = 32 * SEGMENT_COLUMNS,
    /* Defaults for logits that are made here: enough tiles to fill a large GPU, in 64 MiB. */
    PROJECTED_ROWS = 2048,
    PROJECTED_COLUMNS = 8192
};

const ak_variant ak_cross_entropy_portable_variant = {.operation = AK_OP_CROSS_ENTROPY,
                                                      .name = "portable"};
const ak_variant ak_sample_portable_variant = {.operation = AK_OP_SAMPLE, .name = "portable"};

static void settle_chunk(ak_logits_desc *desc)
{
    if (!desc->chunk_rows)
        desc->chunk_rows = desc->hidden_size ? PROJECTED_ROWS : MAX_CHUNK_ROWS;
    desc->chunk_rows = AK_MIN(AK_MIN(desc->chunk_rows, desc->max_rows), MAX_CHUNK_ROWS);
    if (!desc->chunk_columns && desc->hidden_size) {
        const uint32_t fitting =
            PROJECTED_ROWS * PROJECTED_COLUMNS / desc->chunk_rows / TILE * TILE;
        /* Gradients keep sums for a chunk of the weight, which few rows do not make smaller. */
        desc->chunk_columns =
            desc->flags & AK_LOGITS_GRADIENTS ? AK_MIN(fitting, PROJECTED_COLUMNS) : fitting;
    }
    const uint32_t asked =
        desc->chunk_columns ? AK_MAX(desc->chunk_columns / 4 * 4, 4) : MAX_CHUNK_COLUMNS;
    desc->chunk_columns =
        AK_MIN(AK_MIN(asked, MAX_CHUNK_COLUMNS), (uint32_t)ak_round_up(desc->vocabulary_size, 4));
}

static void reserve(ak_logits_design *design, ak_logits_tensor part, uint64_t rows,
                    uint64_t row_bytes)
{
    design->parts[part] = (ak_operand){NULL, design->base.workspace_bytes, {0, 0, row_bytes}};
    design->base.workspace_bytes += rows * row_bytes;
}

static void lay_out(ak_logits_design *design, bool has_loss)
{
    const ak_logits_desc *desc = &design->desc;
    const uint64_t sums_bytes =
        desc->flags & AK_LOGITS_GRADIENTS ? sizeof(float) * ak_round_up(desc->hidden_size, 4) : 0;
    reserve(design, AK_LOGITS_CHUNK, desc->hidden_size ? desc->chunk_rows : 0,
            sizeof(float) * desc->chunk_columns);
    reserve(design, AK_LOGITS_DHIDDEN_SUMS, desc->max_rows, sums_bytes);
    reserve(design, AK_LOGITS_DWEIGHT_SUMS, desc->chunk_columns, sums_bytes);
    reserve(design, AK_LOGITS_SLOTS, desc->chunk_rows,
            SUMMARY_BYTES * ak_divide_up(desc->chunk_columns, SEGMENT_COLUMNS));
    reserve(design, AK_LOGITS_ROWS, has_loss ? desc->max_rows : 0, SUMMARY_BYTES);
    reserve(design, AK_LOGITS_TOTALS, has_loss, SUMMARY_BYTES);
}

ak_status ak_logits_design_complete(ak_design *base)
{
    ak_logits_design *design = (ak_logits_design *)base;
    const bool has_loss = base->variant->operation == AK_OP_CROSS_ENTROPY;
    settle_chunk(&design->desc);
    lay_out(design, has_loss);

    ak_design_add_program(base, ak_operation_name(base->variant->operation),
                          has_loss ? "runtime/ops/logits/kernels/cross_entropy.h"
                                   : "runtime/ops/logits/kernels/sample.h",
                          LOGITS_VIEW_COUNT, sizeof(logits_args), &design->row_program);
    if (design->desc.hidden_size) {
        ak_program_spec *spec = ak_design_add_program(
            base, "projection", "runtime/ops/logits/kernels/projection.h", PROJECTION_VIEW_COUNT,
            sizeof(projection_args), &design->projection_program);
        ak_spec_define(spec, "UNROLLS_SLICES", base->target->facts.kind != AK_DEVICE_SOFTWARE);
    }
    for (uint32_t index = 0; index < base->program_count; index++) {
        base->programs[index].group_threads = TILE_THREADS;
        ak_spec_define(&base->programs[index], "DTYPE", design->desc.dtype);
        ak_spec_define(&base->programs[index], "MASK_DTYPE", 0);
    }
    return ak_target_check_group(base->target, TILE_THREADS, 16 * STAGED_VECTORS);
}
