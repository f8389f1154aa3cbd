/* Every segment of every row is written once, and measured first if the row has several. */
#include "ops/softmax/plan.h"
#include "planner/kernel_prelude.h"

/* The header sizes arrays by these. In its functions, parameters of the same names hide them. */
enum {
    GROUP_THREADS = 1,
    ROW_THREADS = 1
};
#define THREAD_VECTORS (context->constant)
#undef CONTEXT
#define CONTEXT UNUSED kernel_context *context, UNUSED uint GROUP_THREADS, UNUSED uint ROW_THREADS
#include "runtime/ops/softmax/kernels/softmax_rows.h"

#include "planner/kernel_epilogue.h"

typedef struct softmax_call {
    draw *one;
    ak_softmax_design design;
    ak_softmax_call call;
    ledger written, measured;
    uint32_t measured_end;
} softmax_call;

static bool check_group(softmax_call *work, kernel_context *context, uint32_t group)
{
    const ak_program_spec *spec = &work->design.base.programs[0];
    const softmax_args *block = &context->block;
    uint32_t row_threads = define_of(spec, "ROW_THREADS");
    uint32_t count = spec->group_threads / row_threads;
    THREAD_VECTORS = define_of(spec, "THREAD_VECTORS");
    for (uint64_t index = 0; index < count; index = next_visited(work->one, index, count)) {
        context->thread = (uint32_t)index * row_threads;
        row_segment part = start_segment(context, spec->group_threads, row_threads, group);
        if (!part.exists) {
            REQUIRE(index > 0);
            continue;
        }
        REQUIRE(context->first_column < block->width);
        REQUIRE(block->pass == PASS_WHOLE ||
                part.own_stats + SEGMENT_STATS_BYTES <= work->design.base.workspace_bytes);
        uint32_t width =
            AK_MIN(4 * row_threads * THREAD_VECTORS, block->width - context->first_column);
        PASS_ON(ledger_add(block->pass == PASS_MEASURE ? &work->measured : &work->written,
                           (patch){part.row, 1, context->first_column, width}));
    }
    return true;
}

static bool check_launch(void *user, const ak_launch *launch)
{
    softmax_call *work = user;
    kernel_context context = context_of(launch);
    const softmax_args *block = &context.block;
    work->measured_end = block->pass == PASS_MEASURE ? block->end_row : work->measured_end;
    REQUIRE(block->pass != PASS_NORMALISE || block->end_row == work->measured_end);
    REQUIRE(block->pass != PASS_WHOLE || block->segment_count == 1);
    for (uint64_t group = 0; group < launch->group_count;
         group = next_visited(work->one, group, launch->group_count)) {
        PASS_ON(check_group(work, &context, (uint32_t)group));
    }
    return true;
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const softmax_call *work = user;
    return ak_softmax_schedule(&work->design, &work->call, sink);
}

bool check_softmax(draw *one)
{
    softmax_call work = {.one = one, .design.desc.scale = 1};
    ak_softmax_desc *desc = &work.design.desc;
    desc->dtype = draw_float_type(one);
    desc->flags = one_in(&one->source, 2) ? AK_SOFTMAX_LOG : 0;
    desc->mask_dtype = (uint32_t)PICK(&one->source, 0, AK_BOOL, AK_F32);
    desc->max_width = draw_extent(one, 20000, AK_MAX_LENGTH);
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, ak_softmax_design_complete));
    if (!one->is_served) {
        return true;
    }
    uint32_t row_count = 1;
    for (size_t axis = 0; axis < 3; axis++) {
        work.call.sizes[axis] = draw_extent(one, axis == 2 ? 2 + 4000 / (desc->max_width + 40) : 2,
                                            INT32_MAX / row_count);
        row_count *= work.call.sizes[axis];
    }
    uint32_t width = one_in(&one->source, 2) ? desc->max_width
                                             : (uint32_t)roll(&one->source, 0, desc->max_width);
    work.call.sizes[3] = width;
    work.written = work.measured = (ledger){row_count, width, NULL, 0};
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    return ledger_close(&work.measured, one->is_followed_whole && work.measured_end) &&
           ledger_close(&work.written, one->is_followed_whole);
}
