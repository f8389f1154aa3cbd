/* Cuts a call into windows of tokens, so that neither a group's time nor the workspace grows with
 * its length. A window is one launch of the scan, or one each to prepare, sweep and rescue. */
#include "ops/delta/plan.h"

#include "base/arithmetic.h"
#include "base/dtype.h"

enum {
    LEAST_WINDOW_CHUNKS = 4 /* or carrying the states would cost more than the chunks */
};

typedef struct schedule {
    const ak_delta_design *design;
    const ak_launch_sink *sink;
    ak_operand views[DELTA_VIEW_COUNT];
    delta_args args; /* what every launch shares */
} schedule;

static bool is_packed(const ak_delta_design *design)
{
    return design->desc.flags & AK_DELTA_RULE_PACKED;
}

/* The heads among which a window's records are shared out. */
static uint64_t sharing_heads(const ak_delta_design *design, uint32_t batch)
{
    return (uint64_t)design->desc.head_count * (is_packed(design) ? 1 : batch);
}

static uint32_t window_chunks(const ak_delta_design *design, uint32_t batch, uint32_t length)
{
    const uint64_t share = design->flight_chunks / sharing_heads(design, batch);
    const uint64_t most = AK_MIN(design->window_chunks, ak_divide_up(length, design->chunk_tokens));
    return (uint32_t)AK_MIN(AK_MAX(share, LEAST_WINDOW_CHUNKS), most);
}

/* A head has its carried state, and then its words of DELTA_SPOILT. */
static uint64_t state_bytes(const ak_delta_rule_desc *desc)
{
    return ak_round_up(sizeof(float) * desc->head_size * desc->value_head_size, 128);
}

static uint64_t head_bytes(const ak_delta_rule_desc *desc)
{
    return state_bytes(desc) + ak_round_up(sizeof(uint32_t) * desc->value_head_size, 128);
}

uint64_t ak_delta_workspace_bytes(const ak_delta_design *design)
{
    const ak_delta_rule_desc *desc = &design->desc;
    const uint64_t heads = (uint64_t)desc->max_batch * desc->head_count;
    if (!design->chunk_tokens)
        return desc->max_length > design->scan_window ? heads * head_bytes(desc) : 0;
    /* A smaller batch has longer windows, and by rounding may have more records. */
    const uint64_t sharing = sharing_heads(design, desc->max_batch);
    const uint64_t records = AK_MIN(AK_MAX(design->flight_chunks, sharing * LEAST_WINDOW_CHUNKS),
                                    sharing * window_chunks(design, 1, desc->max_length));
    return heads * head_bytes(desc) +
           (records + (is_packed(design) ? heads : 0)) * design->record_bytes;
}

static ak_status emit(const schedule *work, uint32_t program, delta_args args)
{
    const ak_delta_design *design = work->design;
    const double keys = args.key_size,
                 element_bytes = (double)ak_dtype_bytes(design->desc.dtype, 1);
    double columns = design->columns[program];
    double tokens =
        AK_MAX(args.end - args.first, args.flags & DELTA_TAKES_TAIL ? args.history_count : 0);
    uint32_t batch = args.batch_count;
    if (program == AK_DELTA_PREPARE) {
        tokens = design->chunk_tokens;
        columns = tokens;
        batch = is_packed(design) ? 1 : batch;
    } else {
        args.head_groups = (uint32_t)ak_divide_up(args.value_size, (uint32_t)columns);
    }
    args.head_groups_magic = ak_divisor_magic(args.head_groups);
    args.head_count_magic = ak_divisor_magic(args.head_count);
    args.key_divisor_magic = ak_divisor_magic(args.key_divisor);
    ak_launch launch = {
        .program_index = design->programs[program],
        .group_count = batch * args.head_count * args.head_groups,
        .first_group_ns = ak_target_estimate_ns(
            design->base.target, program == AK_DELTA_SWEEP && design->on_matrix_units,
            8 * tokens * keys * columns, 4 * element_bytes * tokens * keys + 8 * keys * columns),
        .is_upper_bound = args.flags & (DELTA_PACKED | DELTA_RESCUES),
        .fault_view = is_packed(design) && program == AK_DELTA_SCAN ? DELTA_FAULTS : 0,
    };
    launch.last_group_ns = launch.first_group_ns;
    ak_launch_set_args(&launch, &args, sizeof args, work->views, DELTA_VIEW_COUNT);
    return work->sink->take(work->sink->user, &launch);
}

static ak_status scan_windows(const schedule *work)
{
    delta_args args = work->args;
    do {
        args.end = AK_MIN(args.first + work->design->scan_window, args.token_total);
        args.flags |= args.end == args.token_total ? DELTA_CONCLUDES : 0;
        AK_TRY(emit(work, AK_DELTA_SCAN, args));
        args.first = args.end;
    } while (args.first < args.token_total);
    return AK_OK;
}

/* The states of the history exist only in the scan, which therefore takes their tokens. */
static ak_status sweep_windows(schedule *work, bool rescues)
{
    const ak_delta_design *design = work->design;
    delta_args args = work->args;
    args.chunk_mask = design->chunk_tokens - 1;
    const uint32_t body = args.token_total - (is_packed(design) ? 0 : args.history_count);
    const uint32_t chunks = window_chunks(design, args.batch_count, body);
    args.head_groups = chunks + (is_packed(design) ? args.batch_count : 0);
    uint64_t *strides = work->views[DELTA_RECORDS].stride_bytes;
    strides[2] = design->record_bytes;
    strides[1] = args.head_groups * strides[2];
    strides[0] = is_packed(design) ? 0 : args.head_count * strides[1];
    for (; args.first < body; args.first = args.end) {
        args.end = AK_MIN(args.first + chunks * design->chunk_tokens, body);
        AK_TRY(emit(work, AK_DELTA_PREPARE, args));
        AK_TRY(emit(work, AK_DELTA_SWEEP, args));
        delta_args again = args;
        again.flags |= DELTA_RESCUES;
        again.flags |= args.end == body && !args.history_count ? DELTA_CONCLUDES : 0;
        if (rescues)
            AK_TRY(emit(work, AK_DELTA_SCAN, again));
    }
    args.first = args.end = 0;
    args.flags |= DELTA_TAKES_TAIL | DELTA_CONCLUDES;
    return args.history_count ? emit(work, AK_DELTA_SCAN, args) : AK_OK;
}

static void lay_out_workspace(schedule *work, const ak_operand *space)
{
    const ak_delta_rule_desc *desc = &work->design->desc;
    const bool is_transposed = desc->flags & AK_DELTA_RULE_TRANSPOSED_STATE;
    const uint64_t batch_bytes = desc->head_count * head_bytes(desc);
    const uint64_t row_bytes =
        sizeof(float) * (is_transposed ? desc->head_size : desc->value_head_size);
    ak_operand *views = work->views;
    views[DELTA_CARRY] = (ak_operand){
        space->buffer, space->offset_bytes, {batch_bytes, head_bytes(desc), row_bytes}};
    if (!work->design->chunk_tokens)
        return;
    views[DELTA_SPOILT] = views[DELTA_RECORDS] = views[DELTA_CARRY];
    views[DELTA_SPOILT].offset_bytes += state_bytes(desc);
    views[DELTA_RECORDS].offset_bytes += work->args.batch_count * batch_bytes;
}

static uint32_t flags_of(const ak_delta_rule_desc *desc, const ak_operand *operands)
{
    const bool is_transposed = desc->flags & AK_DELTA_RULE_TRANSPOSED_STATE;
    bool rows_aligned = desc->head_size % 4 == 0 && desc->value_head_size % 4 == 0;
    for (uint32_t view = DELTA_Q; view <= DELTA_V; view++)
        rows_aligned &= ak_operand_is_aligned(&operands[view], ak_dtype_bytes(desc->dtype, 4));
    rows_aligned &= ak_operand_is_aligned(&operands[DELTA_OUT], ak_dtype_bytes(desc->dtype, 4));
    if (desc->flags & AK_DELTA_RULE_CHANNEL_GATES)
        rows_aligned &= ak_operand_is_aligned(&operands[DELTA_G], 16);
    bool states_aligned = is_transposed && desc->head_size % 4 == 0;
    for (uint32_t view = DELTA_STATE; view <= DELTA_HISTORY; view++)
        states_aligned &= ak_operand_is_aligned(&operands[view], 16);
    return (rows_aligned ? DELTA_ALIGNED : 0) | (states_aligned ? DELTA_STATE_ALIGNED : 0) |
           (is_transposed ? DELTA_TRANSPOSED : 0) |
           (desc->flags & AK_DELTA_RULE_NORMALIZE ? DELTA_NORMALIZES : 0) |
           (desc->flags & AK_DELTA_RULE_TILED_HEADS ? DELTA_TILED : 0) |
           (desc->flags & AK_DELTA_RULE_PACKED ? DELTA_PACKED : 0) |
           (operands[DELTA_STATE].buffer ? DELTA_LOADS_STATE : 0) |
           (operands[DELTA_FINAL_STATE].buffer ? DELTA_STORES_STATE : 0);
}

/* Chunks read their inputs in cells of 16 bytes. */
static bool has_whole_cells(const ak_delta_rule_desc *desc, const ak_operand *operands)
{
    const uint32_t last = desc->flags & AK_DELTA_RULE_CHANNEL_GATES ? DELTA_G : DELTA_V;
    for (uint32_t view = DELTA_Q; view <= last; view++)
        if (!ak_operand_is_aligned(&operands[view], 16))
            return false;
    return true;
}

ak_status ak_delta_schedule(const ak_delta_design *design, const ak_delta_call *call,
                            const ak_launch_sink *sink)
{
    const ak_delta_rule_desc *desc = &design->desc;
    if (call->batch == 0)
        return AK_OK;
    schedule work = {
        .design = design,
        .sink = sink,
        .args = {.flags = flags_of(desc, call->operands),
                 .scale = desc->scale,
                 .key_size = desc->head_size,
                 .value_size = desc->value_head_size,
                 .batch_count = call->batch,
                 .head_count = desc->head_count,
                 .key_divisor = desc->flags & AK_DELTA_RULE_TILED_HEADS
                                    ? desc->key_head_count
                                    : desc->head_count / desc->key_head_count,
                 .token_total = call->length,
                 .history_count = AK_MIN(call->history_count, call->length)},
    };
    for (uint32_t view = 0; view < AK_DELTA_WORKSPACE; view++)
        work.views[view] = call->operands[view];
    if (call->operands[AK_DELTA_WORKSPACE].buffer)
        lay_out_workspace(&work, &call->operands[AK_DELTA_WORKSPACE]);
    if (design->has_step && call->length == 1 && work.args.flags & DELTA_ALIGNED) {
        work.args.end = 1;
        work.args.flags |= DELTA_CONCLUDES;
        return emit(&work, AK_DELTA_STEP, work.args);
    }
    const uint32_t mean_length = call->length / (is_packed(design) ? call->batch : 1);
    const bool is_long = mean_length > (uint64_t)design->short_tokens + call->history_count;
    return design->chunk_tokens && is_long && call->history_count <= design->scan_window &&
                   has_whole_cells(desc, call->operands)
               ? sweep_windows(&work, !call->skips_rescue)
               : scan_windows(&work);
}
