/* Every token of every head of each result is written once, from states within the workspace. */
#include "ops/linear/plan.h"
#include "planner/planner.h"

#include <string.h>

typedef struct linear_call {
    ak_linear_design design;
    ak_linear_call call;
    ledger written[AK_LINEAR_TENSOR_COUNT]; /* heads by tokens; a state is one token */
} linear_call;

static uint64_t groups_needed(const linear_call *work, const linear_args *block, uint32_t program)
{
    const ak_program_spec *spec = &work->design.base.programs[program];
    if (program > 0) {
        uint32_t rows = work->design.tile_rows[program];
        uint64_t strips = ak_divide_up(block->value_size, work->design.matrix_columns);
        uint32_t tokens = define_of(spec, "BLOCK_TOKENS");
        return strips * (define_of(spec, "SUMS_BLOCKS") ? ak_divide_up(block->token_total, tokens) *
                                                              ak_divide_up(block->key_size, rows)
                                                        : ak_divide_up(block->token_total, rows));
    }
    uint64_t blocks = ak_divide_up(block->token_total, TILE);
    uint32_t width = block->flags & LINEAR_OF_FEATURES ? block->key_size : block->value_size;
    uint32_t parts = define_of(spec, "PARTS");
    switch (block->pass) {
    case LINEAR_PASS_CARRY:
        return ak_divide_up(block->key_size * (block->value_pitch + 1), spec->group_threads);
    case LINEAR_PASS_WEIGH:
        return ak_divide_up(block->token_total, spec->group_threads / LINEAR_WEIGH_LANES);
    case LINEAR_PASS_BLOCK_SUMS:
        return blocks * ak_divide_up(block->key_size, TILE) * ak_divide_up(block->value_size, TILE);
    default:
        return parts ? ak_divide_up(width, spec->group_threads / parts - 1) : blocks;
    }
}

static bool check_workspace(const linear_call *work, const linear_args *block)
{
    const tensor_view *slots = &block->views[LINEAR_SLOTS];
    const tensor_view *weighed = &block->views[LINEAR_WEIGHED];
    uint64_t heads = (uint64_t)work->call.batch * block->head_count;
    uint32_t tokens = work->design.block_tokens;
    uint64_t slot_count = AK_MAX(tokens ? ak_divide_up(block->token_total, tokens) + 1 : 0,
                                 ak_linear_is_chunked(&work->design) ? 1 : 2);
    REQUIRE(block->pass != LINEAR_PASS_CARRY || block->end < slot_count);
    REQUIRE(slots->row_stride >= 4 * block->key_size * (block->value_pitch + 1));
    REQUIRE(slots->head_stride >= slot_count * slots->row_stride);
    uint64_t end = slots->address + heads * slots->head_stride;
    if (work->call.operands[AK_LINEAR_DOUT].buffer && block->token_total > 0) {
        REQUIRE(weighed->address >= end && weighed->row_stride >= 4 * (block->value_pitch + 2));
        REQUIRE(weighed->head_stride >= block->token_total * weighed->row_stride);
        end = weighed->address + heads * weighed->head_stride;
    }
    if (work->design.matrix_columns) {
        REQUIRE(weighed->address >= end && weighed->head_stride >= 4);
        end = weighed->address + heads * weighed->head_stride;
    }
    REQUIRE(end <= work->design.base.workspace_bytes);
    return true;
}

static bool check_launch(void *user, const ak_launch *launch)
{
    linear_call *work = user;
    linear_args block;
    memcpy(&block, launch->args, sizeof block);
    REQUIRE(block.head_groups == groups_needed(work, &block, launch->program_index));
    REQUIRE(launch->group_count % block.head_groups == 0);
    PASS_ON(check_workspace(work, &block));
    if (block.flags & LINEAR_RESCUES) {
        return true; /* it writes only what was spoilt */
    }
    patch part = {block.first_head, launch->group_count / block.head_groups, 0, block.token_total};
    if (block.pass == LINEAR_PASS_CARRY) {
        part.column_count = 1;
    } else if (block.pass == LINEAR_PASS_PRODUCT && !ak_linear_is_chunked(&work->design) &&
               launch->program_index == 0) {
        part.first_column = block.first;
        part.column_count = block.end - block.first;
    }
    for (uint32_t tensor = 0; tensor < AK_LINEAR_WORKSPACE; tensor++) {
        if (block.pass != LINEAR_PASS_BLOCK_SUMS &&
            launch->buffers[LINEAR_RESULT] == operand_numbered(tensor).buffer) {
            PASS_ON(ledger_add(&work->written[tensor], part));
        }
    }
    return true;
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const linear_call *work = user;
    return ak_linear_schedule(&work->design, &work->call, sink);
}

static void draw_call(draw *one, linear_call *work)
{
    const ak_linear_attention_desc *desc = &work->design.desc;
    ak_linear_call *call = &work->call;
    call->batch = draw_extent(one, desc->max_batch, desc->max_batch);
    call->length = one_in(&one->source, 2) ? desc->max_length
                                           : (uint32_t)roll(&one->source, 0, desc->max_length);
    bool has_gradients = desc->flags & AK_LINEAR_ATTENTION_GRADIENTS && !one_in(&one->source, 4);
    for (uint32_t tensor = 0; tensor < AK_LINEAR_TENSOR_COUNT; tensor++) {
        bool is_gradient = tensor == AK_LINEAR_DOUT ||
                           (tensor >= AK_LINEAR_DQ && tensor <= AK_LINEAR_DV) ||
                           (tensor >= AK_LINEAR_DFINAL_STATE && tensor <= AK_LINEAR_DNORM);
        if (is_gradient && !has_gradients) {
            continue;
        }
        call->operands[tensor] = operand_numbered(tensor);
        bool is_state = tensor == AK_LINEAR_FINAL_STATE || tensor == AK_LINEAR_DSTATE;
        if (is_state || (tensor >= AK_LINEAR_OUT && tensor <= AK_LINEAR_DV)) {
            work->written[tensor].row_count = (uint64_t)call->batch * desc->head_count;
            work->written[tensor].column_count = is_state ? 1 : call->length;
        }
    }
}

bool check_linear_attention(draw *one)
{
    linear_call work = {0};
    ak_linear_attention_desc *desc = &work.design.desc;
    desc->dtype = draw_float_type(one);
    desc->flags = one_in(&one->source, 2) ? AK_LINEAR_ATTENTION_GRADIENTS : 0;
    desc->head_size = (uint32_t)roll_size(&one->source, 1, AK_MAX_HEAD_SIZE);
    desc->value_head_size = (uint32_t)roll_size(&one->source, 1, AK_MAX_HEAD_SIZE);
    desc->head_count = draw_extent(one, 8, INT32_MAX);
    desc->max_batch = draw_extent(one, 4, INT32_MAX / desc->head_count);
    desc->max_length = draw_extent(one, 100000, AK_MAX_LENGTH);
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, ak_linear_design_complete));
    if (!one->is_served) {
        return true;
    }
    draw_call(one, &work);
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    for (uint32_t tensor = 0; tensor < AK_LINEAR_TENSOR_COUNT; tensor++) {
        PASS_ON(ledger_close(&work.written[tensor], one->is_followed_whole));
    }
    return true;
}
