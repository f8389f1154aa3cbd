/* The windows take each token once and in order, within a workspace that stops growing. */
#include "ops/delta/plan.h"
#include "planner/planner.h"

#include <string.h>

typedef struct delta_call {
    ak_delta_design design;
    ak_delta_call call;
    uint32_t next_token, prepared_end, swept_end;
    bool has_concluded;
} delta_call;

static bool check_workspace(const delta_call *work, const delta_args *block, uint32_t program)
{
    const ak_delta_design *design = &work->design;
    const tensor_view *carry = &block->views[DELTA_CARRY];
    const tensor_view *records = &block->views[DELTA_RECORDS];
    bool is_packed = block->flags & DELTA_PACKED;
    uint64_t end = block->batch_count * carry->batch_stride;
    if (block->first > 0 || block->chunk_mask) {
        REQUIRE(carry->head_stride >= 4 * block->value_size * (block->key_size + 1));
        REQUIRE(carry->batch_stride >= block->head_count * carry->head_stride);
        REQUIRE(end <= design->base.workspace_bytes);
    }
    if (program == AK_DELTA_PREPARE) {
        uint64_t chunks = ak_divide_up(block->end - block->first, design->chunk_tokens);
        REQUIRE(block->head_groups >= chunks + (is_packed ? block->batch_count : 0));
        REQUIRE(records->address >= end && records->row_stride >= design->record_bytes);
        REQUIRE(records->head_stride >= block->head_groups * records->row_stride);
        uint64_t heads = (uint64_t)block->head_count * (is_packed ? 1 : block->batch_count);
        REQUIRE(records->address + heads * records->head_stride <= design->base.workspace_bytes);
    }
    return true;
}

static uint32_t kernel_of(const ak_delta_design *design, uint32_t program_index)
{
    uint32_t kernel = AK_DELTA_SCAN;
    while (design->programs[kernel] != program_index) {
        kernel++;
    }
    return kernel;
}

static bool check_launch(void *user, const ak_launch *launch)
{
    delta_call *work = user;
    delta_args block;
    memcpy(&block, launch->args, sizeof block);
    uint32_t program = kernel_of(&work->design, launch->program_index);
    bool is_packed = block.flags & DELTA_PACKED;
    uint64_t batch = program == AK_DELTA_PREPARE && is_packed ? 1 : block.batch_count;
    REQUIRE(launch->group_count == batch * block.head_count * block.head_groups);
    REQUIRE(!work->has_concluded);
    work->has_concluded = block.flags & DELTA_CONCLUDES;
    PASS_ON(check_workspace(work, &block, program));
    if (program != AK_DELTA_PREPARE) {
        REQUIRE(block.head_groups == ak_divide_up(block.value_size, work->design.columns[program]));
    }
    if (block.flags & DELTA_TAKES_TAIL) {
        REQUIRE(block.chunk_mask && block.history_count <= work->design.scan_window);
        work->next_token += is_packed ? 0 : block.history_count;
        return true;
    }
    REQUIRE(block.end - block.first <= work->design.scan_window);
    REQUIRE(block.first % (block.chunk_mask + 1) == 0);
    REQUIRE(block.first == work->next_token);
    REQUIRE(program != AK_DELTA_STEP || (block.token_total == 1 && !is_packed));
    if (program == AK_DELTA_PREPARE) {
        work->prepared_end = block.end;
    } else if (program == AK_DELTA_SWEEP) {
        REQUIRE(block.end == work->prepared_end);
        work->swept_end = block.end;
    } else {
        REQUIRE(!block.chunk_mask || block.end == work->swept_end);
        work->next_token = block.end;
    }
    return true;
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const delta_call *work = user;
    return ak_delta_schedule(&work->design, &work->call, sink);
}

bool check_delta_rule(draw *one)
{
    enum {
        MOST_HEADS = INT32_MAX / AK_DELTA_RULE_MAX_HEAD_SIZE
    };
    delta_call work = {0};
    ak_delta_rule_desc *desc = &work.design.desc;
    desc->dtype = draw_float_type(one);
    desc->flags = (uint32_t)roll(&one->source, 0, AK_DELTA_RULE_SCALE_SET - 1);
    int64_t unit = one_in(&one->source, 3) ? 1 : 8; /* only whole cells make chunks */
    desc->head_size =
        (uint32_t)(unit * roll_size(&one->source, 1, AK_DELTA_RULE_MAX_HEAD_SIZE / unit));
    desc->value_head_size =
        (uint32_t)(unit * roll_size(&one->source, 1, AK_DELTA_RULE_MAX_HEAD_SIZE / unit));
    desc->key_head_count = desc->head_count = draw_extent(one, 8, MOST_HEADS);
    desc->max_batch = draw_extent(one, 4, MOST_HEADS / desc->head_count);
    desc->max_length = draw_extent(one, 100000, AK_MAX_LENGTH);
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, ak_delta_design_complete));
    if (!one->is_served) {
        return true;
    }
    ak_delta_design longest = work.design;
    longest.desc.max_length = AK_MAX_LENGTH;
    REQUIRE(desc->max_length <= 4096 ||
            ak_delta_workspace_bytes(&longest) == work.design.base.workspace_bytes);

    ak_delta_call *call = &work.call;
    call->batch = draw_extent(one, desc->max_batch, desc->max_batch);
    call->length = one_in(&one->source, 2) ? desc->max_length
                                           : (uint32_t)roll(&one->source, 0, desc->max_length);
    call->history_count = one_in(&one->source, 2) ? 0 : (uint32_t)roll_size(&one->source, 1, 5000);
    for (uint32_t tensor = 0; tensor < AK_DELTA_TENSOR_COUNT; tensor++) {
        if (tensor != AK_DELTA_WORKSPACE || work.design.base.workspace_bytes) {
            call->operands[tensor] = operand_numbered(tensor);
        }
    }
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    REQUIRE(!one->is_followed_whole || (work.has_concluded && work.next_token == call->length));
    return true;
}
