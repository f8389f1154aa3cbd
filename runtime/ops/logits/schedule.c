#include "ops/logits/plan.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/status.h"

enum {
    LAUNCH_DEPTH = 4096, /* of a product, so that no group runs long */
    TALLY_ROWS = 16384
};

typedef struct schedule {
    const ak_logits_design *design;
    const ak_logits_desc *desc;
    const ak_logits_call *call;
    const ak_launch_sink *sink;
    ak_operand at[AK_LOGITS_OPERAND_COUNT];
} schedule;

typedef struct span {
    uint32_t first, count;
} span;

typedef struct product {
    ak_operand views[PROJECTION_VIEW_COUNT];
    projection_args args;
} product;

static span span_at(uint32_t first, uint32_t most, uint32_t total)
{
    return (span){first, AK_MIN(most, total - first)};
}

/* An empty total still has one span. */
#define EACH_SPAN(name, most, total)                                           \
    for (span name = span_at(0, most, total); (name).first < AK_MAX(total, 1); \
         (name) = span_at((name).first + (most), most, total))

static ak_operand moved(ak_operand operand, uint64_t rows, uint64_t bytes)
{
    if (operand.buffer)
        operand.offset_bytes += rows * operand.stride_bytes[2] + bytes;
    return operand;
}

static uint64_t element_bytes(const schedule *work, uint32_t form)
{
    return ak_dtype_bytes(form & FORM_F32 ? AK_F32 : work->desc->dtype, 1);
}

static bool has_whole_vectors(const schedule *work, const ak_operand *operand, uint32_t form,
                              uint32_t width)
{
    return width % 4 == 0 && ak_operand_is_aligned(operand, 4 * element_bytes(work, form));
}

static ak_status take(const schedule *work, ak_launch *launch, double operations, double bytes)
{
    launch->first_group_ns =
        ak_target_estimate_ns(work->design->base.target, false, operations, bytes);
    launch->last_group_ns = launch->first_group_ns;
    return launch->group_count ? work->sink->take(work->sink->user, launch) : AK_OK;
}

/* Moves a factor to `depth`, and tells whether it is aligned there. */
static bool place_factor(const schedule *work, ak_operand *factor, uint32_t form, uint32_t size,
                         span depth)
{
    const bool by_depth = form & FORM_ROWS_ARE_DEPTH;
    *factor = by_depth ? moved(*factor, depth.first, 0)
                       : moved(*factor, 0, depth.first * element_bytes(work, form));
    return has_whole_vectors(work, factor, form, by_depth ? size : depth.count);
}

static ak_status multiply(const schedule *work, const product *whole)
{
    EACH_SPAN(depth, LAUNCH_DEPTH, whole->args.depth)
    {
        product part = *whole;
        projection_args *args = &part.args;
        args->depth = depth.count;
        args->continues |= depth.first > 0;
        args->finishes &= depth.first + depth.count == whole->args.depth;
        args->aligned = !args->finishes ||
                        has_whole_vectors(work, &part.views[PROJECTION_OUT], 0, args->columns);
        args->aligned &=
            place_factor(work, &part.views[PROJECTION_LEFT], args->left_form, args->rows, depth);
        args->aligned &= place_factor(work, &part.views[PROJECTION_RIGHT], args->right_form,
                                      args->columns, depth);
        part.views[PROJECTION_TARGETS] = moved(part.views[PROJECTION_TARGETS], depth.first, 0);
        ak_launch launch = {
            .program_index = work->design->projection_program,
            .group_count =
                (uint32_t)(ak_divide_up(args->rows, TILE) * ak_divide_up(args->columns, TILE)),
        };
        ak_launch_set_args(&launch, args, sizeof *args, part.views, PROJECTION_VIEW_COUNT);
        AK_TRY(take(work, &launch, 2.0 * TILE * TILE * (depth.count + SLICE), 8.0 * TILE * TILE));
    }
    return AK_OK;
}

/* Makes the chunk's logits, unless the caller gave them. */
static ak_status project(const schedule *work, span rows, span columns)
{
    const product logits = {
        {moved(work->at[AK_LOGITS_HIDDEN], rows.first, 0),
         moved(work->at[AK_LOGITS_WEIGHT], columns.first, 0), work->at[AK_LOGITS_CHUNK]},
        {.rows = rows.count, .columns = columns.count, .depth = work->desc->hidden_size},
    };
    return work->desc->hidden_size ? multiply(work, &logits) : AK_OK;
}

/* Adds the chunk's share to dhidden and dweight. */
static ak_status project_back(const schedule *work, span rows, span columns)
{
    const ak_operand *at = work->at;
    const product dhidden = {
        {at[AK_LOGITS_CHUNK], moved(at[AK_LOGITS_WEIGHT], columns.first, 0),
         moved(at[AK_LOGITS_DHIDDEN_SUMS], rows.first, 0),
         moved(at[AK_LOGITS_DHIDDEN], rows.first, 0)},
        {.rows = rows.count,
         .columns = work->desc->hidden_size,
         .depth = columns.count,
         .left_form = FORM_F32,
         .right_form = FORM_ROWS_ARE_DEPTH,
         .continues = columns.first > 0,
         .finishes = columns.first + columns.count == work->desc->vocabulary_size},
    };
    const product dweight = {
        {at[AK_LOGITS_CHUNK], moved(at[AK_LOGITS_HIDDEN], rows.first, 0),
         at[AK_LOGITS_DWEIGHT_SUMS], moved(at[AK_LOGITS_DWEIGHT], columns.first, 0),
         moved(at[AK_LOGITS_TOKENS], rows.first, 0)},
        {.rows = columns.count,
         .columns = work->desc->hidden_size,
         .depth = rows.count,
         .left_form = FORM_F32 | FORM_ROWS_ARE_DEPTH,
         .right_form = FORM_ROWS_ARE_DEPTH,
         .continues = rows.first > 0,
         .finishes = rows.first + rows.count == work->call->row_count,
         .has_targets = true},
    };
    if (at[AK_LOGITS_DHIDDEN].buffer)
        AK_TRY(multiply(work, &dhidden));
    return at[AK_LOGITS_DWEIGHT].buffer ? multiply(work, &dweight) : AK_OK;
}

static logits_args describe_pass(const schedule *work, uint32_t pass, span rows, span columns)
{
    const ak_logits_call *call = work->call;
    const bool samples = work->design->base.variant->operation == AK_OP_SAMPLE;
    /* Of logit / T + noise and logit + T * noise, the one that cannot overflow. */
    const float logit_scale = call->temperature > 1 ? 1 / call->temperature : 1;
    return (logits_args){
        .pass = pass,
        .flags = (work->at[AK_LOGITS_ROW_LOSSES].buffer ? LOGITS_HAS_ROW_LOSSES : 0) |
                 (work->at[AK_LOGITS_REPORT].buffer ? LOGITS_HAS_REPORT : 0),
        .form = work->desc->hidden_size ? FORM_F32 : 0,
        .first_row = rows.first,
        .row_count = rows.count,
        .first_column = columns.first,
        .column_count = columns.count,
        .segment_count = (uint32_t)ak_divide_up(columns.count, SEGMENT_COLUMNS),
        .vocabulary_size = work->desc->vocabulary_size,
        .scale = samples ? logit_scale : call->gradient_scale,
        .noise_scale = AK_MIN(call->temperature, 1),
        .seed_low = (uint32_t)call->seed,
        .seed_high = (uint32_t)(call->seed >> 32),
        .row_offset_low = (uint32_t)call->row_offset,
        .row_offset_high = (uint32_t)(call->row_offset >> 32),
    };
}

static ak_status run_pass(const schedule *work, uint32_t pass, span rows, span columns)
{
    const ak_operand *at = work->at;
    logits_args args = describe_pass(work, pass, rows, columns);
    const uint64_t column_bytes = columns.first * element_bytes(work, args.form);
    const bool projects = work->desc->hidden_size > 0;
    const ak_operand views[LOGITS_VIEW_COUNT] = {
        [LOGITS_INPUT] =
            projects ? at[AK_LOGITS_CHUNK] : moved(at[AK_LOGITS_INPUT], rows.first, column_bytes),
        [LOGITS_GRADIENT] =
            projects ? at[AK_LOGITS_CHUNK] : moved(at[AK_LOGITS_DLOGITS], rows.first, column_bytes),
        [LOGITS_TOKENS] = moved(at[AK_LOGITS_TOKENS], rows.first, 0),
        [LOGITS_SLOTS] = at[AK_LOGITS_SLOTS],
        [LOGITS_ROWS] = moved(at[AK_LOGITS_ROWS], rows.first, 0),
        [LOGITS_TOTALS] = at[AK_LOGITS_TOTALS],
        [LOGITS_LOSS] = at[AK_LOGITS_LOSS],
        [LOGITS_ROW_LOSSES] = moved(at[AK_LOGITS_ROW_LOSSES], rows.first, 0),
        [LOGITS_REPORT] = at[AK_LOGITS_REPORT],
    };
    args.aligned = has_whole_vectors(work, &views[LOGITS_INPUT], args.form, columns.count) &&
                   has_whole_vectors(work, &views[LOGITS_GRADIENT], args.form, columns.count);
    const uint32_t group_counts[] = {
        [LOGITS_PASS_SUMMARISE] = rows.count * args.segment_count,
        [LOGITS_PASS_FINISH] = (uint32_t)ak_divide_up(rows.count, TILE_THREADS),
        [LOGITS_PASS_TALLY] = 1,
        [LOGITS_PASS_GRADIENT] = rows.count * args.segment_count,
    };
    const uint32_t reporting_pass =
        at[AK_LOGITS_LOSS].buffer ? LOGITS_PASS_TALLY : LOGITS_PASS_FINISH;
    ak_launch launch = {.program_index = work->design->row_program,
                        .group_count = group_counts[pass],
                        .fault_view = pass == reporting_pass ? LOGITS_FAULTS : 0};
    ak_launch_set_args(&launch, &args, sizeof args, views, LOGITS_VIEW_COUNT);
    const double elements = AK_MIN(columns.count, SEGMENT_COLUMNS) + 4 * TILE_THREADS;
    return take(work, &launch, 64 * elements, 8 * elements);
}

static ak_status summarise_rows(const schedule *work, span rows)
{
    const ak_logits_desc *desc = work->desc;
    EACH_SPAN(columns, desc->chunk_columns, desc->vocabulary_size)
    {
        AK_TRY(project(work, rows, columns));
        AK_TRY(run_pass(work, LOGITS_PASS_SUMMARISE, rows, columns));
    }
    return run_pass(work, LOGITS_PASS_FINISH, rows,
                    span_at(0, desc->chunk_columns, desc->vocabulary_size));
}

/* The rows are innermost, so that dweight needs f32 sums for only one chunk of the vocabulary. */
static ak_status differentiate(const schedule *work)
{
    EACH_SPAN(columns, work->desc->chunk_columns, work->desc->vocabulary_size)
    {
        EACH_SPAN(rows, work->desc->chunk_rows, work->call->row_count)
        {
            AK_TRY(project(work, rows, columns));
            AK_TRY(run_pass(work, LOGITS_PASS_GRADIENT, rows, columns));
            AK_TRY(project_back(work, rows, columns));
        }
    }
    return AK_OK;
}

ak_status ak_logits_schedule(const ak_logits_design *design, const ak_logits_call *call,
                             const ak_launch_sink *sink)
{
    schedule work = {.design = design, .desc = &design->desc, .call = call, .sink = sink};
    ak_operand *at = work.at;
    memcpy(at, call->operands, sizeof call->operands);
    for (uint32_t part = AK_LOGITS_CHUNK; part < AK_LOGITS_OPERAND_COUNT; part++) {
        at[part] = design->parts[part];
        at[part].buffer = at[AK_LOGITS_WORKSPACE].buffer;
        at[part].offset_bytes += at[AK_LOGITS_WORKSPACE].offset_bytes;
    }
    EACH_SPAN(rows, design->desc.chunk_rows, call->row_count)
    AK_TRY(summarise_rows(&work, rows));
    if (!at[AK_LOGITS_LOSS].buffer)
        return AK_OK;
    EACH_SPAN(rows, TALLY_ROWS, call->row_count)
    AK_TRY(run_pass(&work, LOGITS_PASS_TALLY, rows, (span){0, 1}));
    const bool has_gradients = at[AK_LOGITS_DLOGITS].buffer || at[AK_LOGITS_DHIDDEN].buffer ||
                               at[AK_LOGITS_DWEIGHT].buffer;
    return has_gradients ? differentiate(&work) : AK_OK;
}
