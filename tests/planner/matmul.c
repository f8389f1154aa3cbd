/* Every element of every product is written once. */
#include "ops/matmul/plan.h"
#include "planner/kernel_prelude.h"

#define TILE_ROWS (context->constant >> 16)
#define TILE_COLUMNS (context->constant & 0xFFFF)
#define store_four(address, ...) ((void)(address), (void)column, (void)sums)
#include "runtime/ops/matmul/kernels/matmul_tile.h"

#include "planner/kernel_epilogue.h"

typedef struct matmul_call {
    draw *one;
    ak_matmul_design design;
    ak_matmul_call call;
    ledger written;
} matmul_call;

static bool check_launch(void *user, const ak_launch *launch)
{
    matmul_call *work = user;
    const ak_matmul_call *call = &work->call;
    const ak_program_spec *spec = &work->design.base.programs[0];
    kernel_context started = context_of(launch);
    kernel_context *context = &started;
    context->constant = define_of(spec, "TILE_ROWS") << 16 | define_of(spec, "TILE_COLUMNS");
    for (uint64_t group = 0; group < launch->group_count;
         group = next_visited(work->one, group, launch->group_count)) {
        output_tile tile = locate_tile(context, (uint32_t)group);
        REQUIRE(tile.head < call->head_count && tile.first_row < call->row_count &&
                tile.first_column < call->column_count);
        uint64_t matrix = (uint64_t)tile.batch * call->head_count + tile.head;
        patch part = {matrix * call->row_count + tile.first_row,
                      AK_MIN(TILE_ROWS, call->row_count - tile.first_row), tile.first_column,
                      AK_MIN(TILE_COLUMNS, call->column_count - tile.first_column)};
        PASS_ON(ledger_add(&work->written, part));
        REQUIRE(group + 1 < launch->group_count ||
                part.first_row + part.row_count == work->written.row_count);
    }
    return true;
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const matmul_call *work = user;
    return ak_matmul_schedule(&work->design, &work->call, sink);
}

bool check_matmul(draw *one)
{
    matmul_call work = {.one = one, .design.desc.scale = 1};
    ak_matmul_desc *desc = &work.design.desc;
    ak_matmul_call *call = &work.call;
    desc->dtype = draw_float_type(one);
    desc->b_dtype = one_in(&one->source, 4) ? draw_float_type(one) : desc->dtype;
    desc->out_dtype = draw_float_type(one);
    desc->flags = (uint32_t)roll(&one->source, 0, AK_MATMUL_A_TRANSPOSED | AK_MATMUL_B_TRANSPOSED);
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, ak_matmul_design_complete));
    if (!one->is_served) {
        return true;
    }
    call->batch_count = draw_extent(one, 3, INT32_MAX);
    call->head_count = draw_extent(one, 3, INT32_MAX);
    call->row_count = draw_extent(one, 400, AK_MAX_LENGTH);
    call->column_count = draw_extent(one, 400, AK_MAX_LENGTH);
    call->depth = draw_extent(one, 4000, AK_MAX_LENGTH);
    work.written.row_count = (uint64_t)call->batch_count * call->head_count * call->row_count;
    work.written.column_count = call->column_count;
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    return ledger_close(&work.written, one->is_followed_whole);
}
