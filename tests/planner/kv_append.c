/* There is a thread for every element or block, and no group to spare. */
#include "ops/attention/append.h"
#include "planner/planner.h"

#include <string.h>

typedef struct append_call {
    ak_kv_append_design design;
    ak_kv_append_call call;
} append_call;

static uint64_t units_of(uint32_t dtype, uint32_t elements)
{
    return dtype >= AK_Q8_0 ? elements / 32 : elements;
}

static bool check_launch(void *user, const ak_launch *launch)
{
    const append_call *work = user;
    const ak_kv_append_call *call = &work->call;
    kv_append_args block;
    memcpy(&block, launch->args, sizeof block);
    REQUIRE(block.k_units == units_of(work->design.desc.k_dtype, call->head_size));
    REQUIRE(block.v_units == units_of(work->design.desc.v_dtype, call->value_head_size));
    REQUIRE(block.unit_count == (double)call->batch * call->head_count * call->token_count *
                                    (block.k_units + block.v_units));
    uint64_t threads = work->design.base.programs[0].group_threads;
    REQUIRE(launch->group_count == ak_divide_up(block.unit_count, threads));
    REQUIRE(launch->group_count * threads <= UINT32_MAX);
    return true;
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const append_call *work = user;
    return ak_kv_append_schedule(&work->design, &work->call, sink);
}

bool check_kv_append(draw *one)
{
    append_call work = {.call.capacity = AK_MAX_LENGTH};
    ak_kv_append_desc *desc = &work.design.desc;
    desc->dtype = draw_float_type(one);
    desc->k_dtype = (uint32_t)PICK(&one->source, AK_F16, AK_F32, AK_Q8_0, AK_Q4_0);
    desc->v_dtype = (uint32_t)PICK(&one->source, AK_F16, AK_BF16, AK_Q8_0, AK_Q4_0);
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, ak_kv_append_design_complete));
    if (!one->is_served) {
        return true;
    }
    work.call.batch = draw_extent(one, 8, INT32_MAX);
    work.call.head_count = draw_extent(one, 8, INT32_MAX);
    work.call.token_count = draw_extent(one, 500, AK_MAX_LENGTH);
    work.call.head_size = 32 * (uint32_t)roll(&one->source, 1, AK_MAX_HEAD_SIZE / 32);
    work.call.value_head_size = 32 * (uint32_t)roll(&one->source, 0, AK_MAX_HEAD_SIZE / 32);
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    REQUIRE(!one->is_followed_whole || one->launch_count == 1);
    return true;
}
