#include "ops/logits/plan.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "plan/matrix_product.h"
#include <string.h>

enum {
    LAUNCH_DEPTH = 4096, /* of a portable product, so that no group runs long */
    TALLY_ROWS = 16384,
    FORM_PADDED = 1 << 8, /* beside the forms that kernels know */
    ALL_ALIGNED = 1 << PROJECTION_LEFT | 1 << PROJECTION_RIGHT | 1 << PROJECTION_OUT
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
    uint32_t job;
    bool is_independent; /* of the launch before it */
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

/* As matrix units take them. Rows in the workspace are filled up with zeros. */
static bool has_whole_chunks(const ak_operand *operand, uint32_t form, uint32_t width)
{
    return (form & FORM_PADDED || width % 8 == 0) && ak_product_is_aligned(operand);
}

static ak_status take(const schedule *work, ak_launch *launch, bool on_matrix_units,
                      double operations, double bytes)
{
    launch->first_group_ns =
        ak_target_estimate_ns(work->design->base.target, on_matrix_units, operations, bytes);
    launch->last_group_ns = launch->first_group_ns;
    return launch->group_count ? work->sink->take(work->sink->user, launch) : AK_OK;
}

/* Moves a factor to `depth`, and gives its bit of `aligned`. */
static uint32_t place_factor(const schedule *work, product *part, uint32_t view, span depth)
{
    const bool is_left = view == PROJECTION_LEFT;
    const uint32_t form = is_left ? part->args.left_form : part->args.right_form;
    const uint32_t size = is_left ? part->args.row_count : part->args.column_count;
    const bool by_depth = form & FORM_ROWS_ARE_DEPTH;
    const uint32_t width = by_depth ? size : depth.count;
    ak_operand *factor = &part->views[view];
    *factor = by_depth ? moved(*factor, depth.first, 0)
                       : moved(*factor, 0, depth.first * element_bytes(work, form));
    const bool is_aligned = work->design->on_matrix_units
                                ? has_whole_chunks(factor, form, width)
                                : has_whole_vectors(work, factor, form, width);
    return (uint32_t)is_aligned << view;
}

static ak_status multiply_part(const schedule *work, product part, span depth)
{
    const ak_logits_design *design = work->design;
    projection_args *args = &part.args;
    args->continues |= depth.first > 0;
    args->finishes &= depth.first + depth.count == args->depth;
    args->depth = depth.count;
    args->vocabulary_size = work->desc->vocabulary_size;
    args->scale = work->call->gradient_scale;
    const bool is_out_aligned =
        !args->finishes ||
        has_whole_vectors(work, &part.views[PROJECTION_OUT], 0, args->column_count);
    args->aligned = place_factor(work, &part, PROJECTION_LEFT, depth) |
                    place_factor(work, &part, PROJECTION_RIGHT, depth) |
                    (uint32_t)is_out_aligned << PROJECTION_OUT;
    if (!design->on_matrix_units && args->aligned != ALL_ALIGNED)
        args->aligned = 0;
    part.views[PROJECTION_TARGETS] = moved(part.views[PROJECTION_TARGETS], depth.first, 0);
    ak_launch launch = {
        .program_index = design->job_programs[part.job],
        .group_count = (uint32_t)(ak_divide_up(args->row_count, design->tile_rows) *
                                  ak_divide_up(args->column_count, design->tile_columns)),
        .is_independent = part.is_independent,
    };
    ak_launch_set_args(&launch, args, sizeof *args, part.views, PROJECTION_VIEW_COUNT);
    const double outputs = (double)design->tile_rows * design->tile_columns;
    return take(work, &launch, design->on_matrix_units, 2 * outputs * (depth.count + SLICE),
                8 * outputs);
}

static ak_status multiply(const schedule *work, const product *whole)
{
    const uint32_t most = work->design->on_matrix_units ? AK_MAX_HIDDEN_SIZE : LAUNCH_DEPTH;
    EACH_SPAN(depth, most, whole->args.depth)
    AK_TRY(multiply_part(work, *whole, depth));
    return AK_OK;
}

/* Multiplies a chunk's hidden states by its part of the weight, for one of the first three jobs. */
static ak_status project(const schedule *work, uint32_t job, span rows, span columns)
{
    const ak_operand *at = work->at;
    const product logits = {
        .job = job,
        .views = {moved(at[AK_LOGITS_HIDDEN], rows.first, 0),
                  moved(at[AK_LOGITS_WEIGHT], columns.first, 0),
                  at[job == JOB_SUMMARIES ? AK_LOGITS_SLOTS : AK_LOGITS_CHUNK], at[AK_LOGITS_CHUNK],
                  moved(at[AK_LOGITS_TOKENS], rows.first, 0),
                  moved(at[AK_LOGITS_ROWS], rows.first, 0)},
        .args = {.row_count = rows.count,
                 .column_count = columns.count,
                 .depth = work->desc->hidden_size,
                 .continues = job == JOB_SUMMARIES && columns.first > 0,
                 .first_column = columns.first},
    };
    return multiply(work, &logits);
}

/* Adds the chunk's share to dweight and dhidden. The longer groups start first. */
static ak_status project_back(const schedule *work, span rows, span columns)
{
    const ak_operand *at = work->at;
    const bool is_fused = work->design->is_fused;
    const uint32_t chunk_form = is_fused ? FORM_PADDED : FORM_F32;
    const product dweight = {
        .job = JOB_DWEIGHT,
        .views = {at[AK_LOGITS_CHUNK],
                  is_fused ? at[AK_LOGITS_COUNTED] : moved(at[AK_LOGITS_HIDDEN], rows.first, 0),
                  at[AK_LOGITS_DWEIGHT_SUMS], moved(at[AK_LOGITS_DWEIGHT], columns.first, 0),
                  moved(at[AK_LOGITS_TOKENS], rows.first, 0),
                  [PROJECTION_TOTALS] = at[AK_LOGITS_TOTALS]},
        .args = {.row_count = columns.count,
                 .column_count = work->desc->hidden_size,
                 .depth = rows.count,
                 .left_form = chunk_form | FORM_ROWS_ARE_DEPTH,
                 .right_form = (is_fused ? FORM_PADDED : 0) | FORM_ROWS_ARE_DEPTH,
                 .continues = rows.first > 0,
                 .finishes = rows.first + rows.count == work->call->row_count,
                 .has_targets = !is_fused},
    };
    const product dhidden = {
        .job = JOB_DHIDDEN,
        .is_independent = is_fused && at[AK_LOGITS_DWEIGHT].buffer,
        .views = {at[AK_LOGITS_CHUNK], moved(at[AK_LOGITS_WEIGHT], columns.first, 0),
                  moved(at[AK_LOGITS_DHIDDEN_SUMS], rows.first, 0),
                  moved(at[AK_LOGITS_DHIDDEN], rows.first, 0),
                  [PROJECTION_TOTALS] = at[AK_LOGITS_TOTALS]},
        .args = {.row_count = rows.count,
                 .column_count = work->desc->hidden_size,
                 .depth = columns.count,
                 .left_form = chunk_form,
                 .right_form = FORM_ROWS_ARE_DEPTH,
                 .continues = columns.first > 0,
                 .finishes = columns.first + columns.count == work->desc->vocabulary_size},
    };
    if (at[AK_LOGITS_DWEIGHT].buffer)
        AK_TRY(multiply(work, &dweight));
    return at[AK_LOGITS_DHIDDEN].buffer ? multiply(work, &dhidden) : AK_OK;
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
        .segment_count = (uint32_t)ak_divide_up(columns.count, work->design->segment_columns),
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
    return take(work, &launch, false, 64 * elements, 8 * elements);
}

static ak_status copy_counted(const schedule *work, span rows)
{
    const uint32_t width = work->desc->hidden_size;
    const ak_operand views[LOGITS_VIEW_COUNT] = {
        [LOGITS_INPUT] = moved(work->at[AK_LOGITS_HIDDEN], rows.first, 0),
        [LOGITS_GRADIENT] = work->at[AK_LOGITS_COUNTED],
        [LOGITS_TOKENS] = moved(work->at[AK_LOGITS_TOKENS], rows.first, 0),
    };
    logits_args args = describe_pass(work, LOGITS_PASS_COPY, rows, (span){0, width});
    args.aligned = has_whole_chunks(&views[LOGITS_INPUT], 0, width);
    ak_launch launch = {.program_index = work->design->row_program, .group_count = rows.count};
    ak_launch_set_args(&launch, &args, sizeof args, views, LOGITS_VIEW_COUNT);
    return take(work, &launch, false, 256.0 * TILE_THREADS, 4.0 * width);
}

/* Summarises or differentiates a chunk, whose logits it makes unless the caller gave them. */
static ak_status take_chunk(const schedule *work, uint32_t pass, span rows, span columns)
{
    if (work->design->is_fused)
        return project(work, pass == LOGITS_PASS_SUMMARISE ? JOB_SUMMARIES : JOB_GRADIENT, rows,
                       columns);
    if (work->desc->hidden_size)
        AK_TRY(project(work, JOB_LOGITS, rows, columns));
    return run_pass(work, pass, rows, columns);
}

static ak_status summarise_rows(const schedule *work, span rows)
{
    const uint32_t most = work->design->summary_columns, total = work->desc->vocabulary_size;
    EACH_SPAN(columns, most, total)
    AK_TRY(take_chunk(work, LOGITS_PASS_SUMMARISE, rows, columns));
    return run_pass(work, LOGITS_PASS_FINISH, rows, span_at(0, most, total));
}

/* The rows are innermost, so that dweight needs f32 sums for only one chunk of the vocabulary. */
static ak_status differentiate(const schedule *work)
{
    const bool copies = work->design->is_fused && work->at[AK_LOGITS_DWEIGHT].buffer;
    EACH_SPAN(columns, work->desc->chunk_columns, work->desc->vocabulary_size)
    {
        EACH_SPAN(rows, work->desc->chunk_rows, work->call->row_count)
        {
            if (copies && (columns.first == 0 || rows.count < work->call->row_count))
                AK_TRY(copy_counted(work, rows));
            AK_TRY(take_chunk(work, LOGITS_PASS_GRADIENT, rows, columns));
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
