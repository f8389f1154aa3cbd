#include "ops/linear/plan.h"

#include "base/arithmetic.h"
#include "base/status.h"

enum {
    WEIGHED = AK_LINEAR_TENSOR_COUNT, /* beside the call's own tensors */
    SLOTS,
    ABSENT,
    OPERAND_COUNT,
    CARRY_LAUNCH_SLOTS = 1024,
    SHORT_TOKENS = 16 /* which the recurrence takes faster than matrix units */
};

/* Which tensors play the parts of a causal product. */
typedef struct product {
    uint32_t a, b, c, result, partner;
    uint32_t flags;
} product;

static const product forward = {AK_LINEAR_Q,   AK_LINEAR_K, AK_LINEAR_V,
                                AK_LINEAR_OUT, ABSENT,      LINEAR_NORMALISES};
static const product forward_again = {AK_LINEAR_Q, AK_LINEAR_K,
                                      AK_LINEAR_V, WEIGHED,
                                      ABSENT,      LINEAR_NORMALISES | LINEAR_KEEPS_DIVISOR};
static const product for_dq = {WEIGHED,      AK_LINEAR_V, AK_LINEAR_K,
                               AK_LINEAR_DQ, AK_LINEAR_Q, LINEAR_OF_FEATURES};
static const product for_dk = {AK_LINEAR_V,  WEIGHED,     AK_LINEAR_Q,
                               AK_LINEAR_DK, AK_LINEAR_K, LINEAR_OF_FEATURES | LINEAR_REVERSE};
static const product for_dv = {AK_LINEAR_K,  AK_LINEAR_Q, WEIGHED,
                               AK_LINEAR_DV, ABSENT,      LINEAR_REVERSE};

typedef struct schedule {
    const ak_linear_design *design;
    const ak_launch_sink *sink;
    ak_operand operands[OPERAND_COUNT];
    linear_args args; /* what every launch shares */
    uint32_t head_total;
} schedule;

/* The groups that one head needs, and the work of each. */
typedef struct extent {
    uint64_t groups;
    double operations, bytes;
    uint32_t program;
} extent;

static uint32_t form_of(uint32_t tensor)
{
    return (tensor == WEIGHED ? FORM_F32 : 0) |
           (tensor == AK_LINEAR_Q || tensor == AK_LINEAR_K ? FORM_FEATURES : 0);
}

static ak_status emit(const schedule *work, linear_args args, const product *parts, extent size)
{
    const ak_operand *at = work->operands;
    const ak_operand views[LINEAR_VIEW_COUNT] = {
        at[parts->a],       at[parts->b], at[parts->c], at[parts->result],
        at[parts->partner], at[WEIGHED],  at[SLOTS]};
    args.flags |= parts->flags;
    args.a_form = form_of(parts->a);
    args.b_form = form_of(parts->b);
    args.c_form = form_of(parts->c);
    args.result_form = form_of(parts->result);
    args.head_groups = (uint32_t)size.groups;
    ak_launch launch = {.program_index = size.program,
                        .first_group_ns =
                            ak_target_estimate_ns(work->design->base.target, size.program > 0,
                                                  size.operations, size.bytes),
                        .is_upper_bound = args.flags & LINEAR_RESCUES};
    launch.last_group_ns = launch.first_group_ns;
    while (args.head_groups && args.first_head < work->head_total) {
        const uint32_t heads =
            AK_MIN(work->head_total - args.first_head, INT32_MAX / args.head_groups);
        launch.group_count = heads * args.head_groups;
        ak_launch_set_args(&launch, &args, sizeof args, views, LINEAR_VIEW_COUNT);
        AK_TRY(work->sink->take(work->sink->user, &launch));
        args.first_head += heads;
    }
    return AK_OK;
}

static uint32_t flag_if_given(const schedule *work, uint32_t tensor, uint32_t flag)
{
    return work->operands[tensor].buffer ? flag : 0;
}

/* Adds up slots `first` to `end`. The sum starts from the state `from` if `starts`, and goes to the
 * state `to`. Either may be ABSENT. */
static ak_status carry(const schedule *work, bool starts, uint32_t from, uint32_t to,
                       uint32_t first, uint32_t end)
{
    product parts = {from, from == ABSENT ? from : from + 1, ABSENT,
                     to,   to == ABSENT ? to : to + 1,       0};
    parts.flags = (starts ? LINEAR_STARTS : 0) | flag_if_given(work, parts.a, LINEAR_LOADS_STATE) |
                  flag_if_given(work, parts.b, LINEAR_LOADS_NORM) |
                  flag_if_given(work, parts.result, LINEAR_STORES_STATE) |
                  flag_if_given(work, parts.partner, LINEAR_STORES_NORM);
    if (!parts.flags && first == end)
        return AK_OK;
    linear_args args = work->args;
    args.pass = LINEAR_PASS_CARRY;
    args.first = first;
    args.end = end;
    const double elements = (double)TILE_THREADS * (end - first + 1);
    const uint64_t groups =
        ak_divide_up((uint64_t)args.key_size * (args.value_pitch + 1), TILE_THREADS);
    return emit(work, args, &parts, (extent){groups, 16 * elements, 8 * elements, 0});
}

static ak_status weigh(const schedule *work)
{
    const product parts = {AK_LINEAR_DOUT, ABSENT,
                           ABSENT,         AK_LINEAR_OUT,
                           ABSENT,         flag_if_given(work, AK_LINEAR_OUT, LINEAR_STORES_OUT)};
    linear_args args = work->args;
    args.pass = LINEAR_PASS_WEIGH;
    const uint32_t tokens = TILE_THREADS / LINEAR_WEIGH_LANES;
    const double elements = (double)tokens * args.value_size;
    return emit(work, args, &parts,
                (extent){ak_divide_up(args.token_total, tokens), 16 * elements, 16 * elements, 0});
}

/* Leaves in each slot the state before its block, from the B and C of `parts`. */
static ak_status sum_blocks(const schedule *work, const product *parts, uint32_t from, uint32_t to)
{
    linear_args args = work->args;
    args.pass = LINEAR_PASS_BLOCK_SUMS;
    const ak_linear_design *design = work->design;
    const uint32_t program = design->matrix_columns ? AK_LINEAR_SUMS_PROGRAM : 0;
    const uint32_t rows = program ? design->tile_rows[program] : TILE;
    const uint32_t columns = program ? design->matrix_columns : TILE;
    const uint32_t blocks = (uint32_t)ak_divide_up(args.token_total, design->block_tokens);
    const uint64_t tiles =
        ak_divide_up(args.key_size, rows) * ak_divide_up(args.value_size, columns);
    const double tokens = design->block_tokens;
    AK_TRY(emit(work, args, parts,
                (extent){blocks * tiles, 2 * tokens * rows * columns,
                         4 * (tokens * (rows + columns) + rows * columns), program}));
    uint32_t first = 0;
    do {
        const uint32_t end = AK_MIN(first + CARRY_LAUNCH_SLOTS, blocks);
        AK_TRY(carry(work, first == 0, from, end == blocks ? to : ABSENT, first, end));
        first = end;
    } while (first < blocks);
    return AK_OK;
}

static ak_status multiply_blocks(const schedule *work, const product *parts)
{
    linear_args args = work->args;
    args.pass = LINEAR_PASS_PRODUCT;
    const double keys = (double)ak_round_up(args.key_size, TILE);
    const double values = (double)ak_round_up(args.value_size, TILE);
    const double elements = keys * values + TILE * (keys + values);
    return emit(
        work, args, parts,
        (extent){ak_divide_up(args.token_total, TILE), 2 * TILE * elements, 8 * elements, 0});
}

static ak_status recur(const schedule *work, const product *parts, uint32_t from, uint32_t to)
{
    linear_args args = work->args;
    args.pass = LINEAR_PASS_PRODUCT;
    const uint32_t strip = work->design->strip_columns;
    const uint32_t width = parts->flags & LINEAR_OF_FEATURES ? args.key_size : args.value_size;
    if (!(args.flags & LINEAR_RESCUES)) /* or the first slot has the state already */
        AK_TRY(carry(work, true, from, ABSENT, 0, 0));
    for (; args.first < args.token_total; args.first = args.end, args.slot = 1 - args.slot) {
        args.end = AK_MIN(args.first + work->design->launch_tokens, args.token_total);
        const double elements =
            (double)(args.end - args.first) * AK_MAX(args.key_size, args.value_size);
        AK_TRY(emit(work, args, parts,
                    (extent){ak_divide_up(width, strip), 16 * elements * strip, 8 * elements, 0}));
    }
    return carry(work, false, ABSENT, to, args.slot, args.slot);
}

static ak_status schedule_chunked(const schedule *work)
{
    AK_TRY(sum_blocks(work, &forward, AK_LINEAR_STATE, AK_LINEAR_FINAL_STATE));
    if (!work->operands[AK_LINEAR_DOUT].buffer)
        return multiply_blocks(work, &forward);
    AK_TRY(multiply_blocks(work, &forward_again));
    AK_TRY(weigh(work));
    AK_TRY(multiply_blocks(work, &for_dq));
    AK_TRY(sum_blocks(work, &for_dv, AK_LINEAR_DFINAL_STATE, AK_LINEAR_DSTATE));
    AK_TRY(multiply_blocks(work, &for_dv));
    return multiply_blocks(work, &for_dk);
}

/* A state is stored by the last sweep that reads its source, so the two may be one tensor. */
static ak_status schedule_cumsum(const schedule *work)
{
    if (!work->operands[AK_LINEAR_DOUT].buffer)
        return recur(work, &forward, AK_LINEAR_STATE, AK_LINEAR_FINAL_STATE);
    AK_TRY(recur(work, &forward_again, AK_LINEAR_STATE, ABSENT));
    AK_TRY(weigh(work));
    AK_TRY(recur(work, &for_dq, AK_LINEAR_STATE, AK_LINEAR_FINAL_STATE));
    AK_TRY(recur(work, &for_dv, AK_LINEAR_DFINAL_STATE, ABSENT));
    return recur(work, &for_dk, AK_LINEAR_DFINAL_STATE, AK_LINEAR_DSTATE);
}

/* The recurrence takes spoilt heads again, from the state in the first slot. */
static ak_status schedule_matrix(schedule *work, bool rescues)
{
    const ak_linear_design *design = work->design;
    AK_TRY(sum_blocks(work, &forward, AK_LINEAR_STATE, AK_LINEAR_FINAL_STATE));
    linear_args args = work->args;
    args.pass = LINEAR_PASS_PRODUCT;
    const uint32_t rows = design->tile_rows[AK_LINEAR_PRODUCT_PROGRAM];
    const uint64_t groups = ak_divide_up(args.token_total, rows) *
                            ak_divide_up(args.value_size, design->matrix_columns);
    const double elements =
        ((double)design->block_tokens + args.key_size) * (args.key_size + design->matrix_columns);
    AK_TRY(emit(work, args, &forward,
                (extent){groups, 2 * elements * rows, 2 * elements, AK_LINEAR_PRODUCT_PROGRAM}));
    work->args.flags = LINEAR_RESCUES;
    return rescues ? recur(work, &forward, AK_LINEAR_STATE, AK_LINEAR_FINAL_STATE) : AK_OK;
}

ak_status ak_linear_schedule(const ak_linear_design *design, const ak_linear_call *call,
                             const ak_launch_sink *sink)
{
    const ak_linear_attention_desc *desc = &design->desc;
    schedule work = {
        .design = design,
        .sink = sink,
        .args = {.aligned = desc->head_size % 4 == 0 && desc->value_head_size % 4 == 0,
                 .shift = desc->shift,
                 .head_count = desc->head_count,
                 .token_total = call->length,
                 .key_size = desc->head_size,
                 .value_size = desc->value_head_size,
                 .value_pitch = (uint32_t)ak_round_up(desc->value_head_size, 4)},
        .head_total = call->batch * desc->head_count,
    };
    for (uint32_t tensor = 0; tensor < AK_LINEAR_TENSOR_COUNT; tensor++)
        work.operands[tensor] = call->operands[tensor];
    for (uint32_t tensor = AK_LINEAR_Q; tensor <= AK_LINEAR_DV; tensor++)
        work.args.aligned &=
            ak_operand_is_aligned(&call->operands[tensor], ak_dtype_bytes(desc->dtype, 4));
    work.args.whole_cells = desc->head_size % 8 == 0 && desc->value_head_size % 8 == 0;
    for (uint32_t tensor = AK_LINEAR_Q; tensor <= AK_LINEAR_V; tensor++)
        work.args.whole_cells &= ak_operand_is_aligned(&call->operands[tensor], 16);

    const ak_operand *space = &call->operands[AK_LINEAR_WORKSPACE];
    const ak_linear_layout layout = ak_linear_lay_out(design, call->batch, call->length);
    work.operands[SLOTS] = (ak_operand){
        space->buffer,
        space->offset_bytes,
        {desc->head_count * layout.head_slot_bytes, layout.head_slot_bytes, layout.slot_bytes}};
    if (layout.all_row_bytes)
        work.operands[WEIGHED] = (ak_operand){
            space->buffer,
            space->offset_bytes + layout.all_slot_bytes,
            {desc->head_count * layout.head_row_bytes, layout.head_row_bytes, layout.row_bytes}};
    if (design->matrix_columns && call->length > SHORT_TOKENS)
        return schedule_matrix(&work, !call->skips_rescue);
    return ak_linear_is_chunked(design) ? schedule_chunked(&work) : schedule_cumsum(&work);
}
