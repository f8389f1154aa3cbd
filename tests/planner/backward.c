/* Every row of dQ, dK and dV is written once, after dispatches that share out all its steps. */
#include "ops/attention/backward.h"
#include "planner/attention.h"

/* Of what backward_tile.h includes, only the geometry is wanted. */
#include "runtime/ops/attention/kernels/attention_tile.h"
#define AK_KERNELS_HIDDEN_KEYS_H
#define OWNS_KEYS 1
#define HEAD_SIZE 1
#define VALUE_SIZE 1
#define float_of(bits) NAN
#define load_vector(address, column, dtype) ((void)(address), (float4){0})
#include "runtime/ops/attention/kernels/backward_slab.h"

#include "planner/kernel_epilogue.h"

typedef struct backward_call {
    draw *one;
    attention_problem problem;
    ak_backward_design design;
    ledger rows[AK_GRADIENT_COUNT];
    uint64_t term_rows, sink_rows;
    /* The groups whose totals wait in the workspace. */
    uint32_t paused_step, paused_tile, paused_groups;
    uint64_t unmerged_tiles;
    /* The slab that is filled and not yet multiplied, and the rows of dQ that slabs have given. */
    attention_args filled;
    ledger slab_bytes, slab_rows;
} backward_call;

/* What the rows of a tile see, or are seen by, in all. */
static span streamed_rows(const ak_attention_desc *desc, const true_sequence *truth, span own,
                          bool owns_keys)
{
    if (!owns_keys) {
        return (span){AK_MAX(own.first + truth->offset - desc->window_left, 0),
                      AK_MIN(own.end + truth->offset + desc->window_right, truth->kv_len)};
    }
    int64_t end = AK_MIN(own.end, truth->kv_len);
    return (span){AK_MAX(own.first - truth->offset - desc->window_right, 0),
                  end > own.first ? AK_MIN(end - truth->offset + desc->window_left, truth->q_len)
                                  : 0};
}

static backward_work locate_query_work(kernel_context *context, uint32_t tile_index,
                                       uint32_t step_rows)
{
    backward_work work = {.tile = locate_tile(context, tile_index)};
    work.range = locate_keys(context, work.tile, (work_share){.split_count = 1}, step_rows);
    work.step_count = (uint)ak_divide_up(work.range.end - work.range.begin, step_rows);
    return work;
}

/* The last step must reach the last query of the last head that reads the tile. */
static bool check_last_step(kernel_context *context, backward_work found, uint32_t step_rows)
{
    backward_step last = locate_step(context, found, found.step_count - 1, step_rows);
    REQUIRE(last.head + 1 == (found.tile.first_head + 1) * context->block.group_size);
    REQUIRE(last.first_row < found.range.end && last.first_row + step_rows >= found.range.end);
    return true;
}

/* The splits take each step once. */
static bool check_splits(kernel_context *context, backward_work found, uint32_t tile_index)
{
    uint32_t splits = context->block.split_count, next_step = 0;
    for (uint32_t split = 0; split < splits; split++) {
        work_share share = locate_share(context, tile_index * splits + split);
        uint2 steps = share_steps(context, found, share);
        REQUIRE(share.tile == tile_index && share.partial == tile_index * splits + split);
        REQUIRE(steps.x == (steps.y ? next_step : 0));
        next_step += steps.y;
    }
    REQUIRE(next_step == found.step_count);
    return true;
}

/* A tile of keys writes to room of its own, and writes all the dS that its strip is read for. */
static bool check_strip(backward_call *work, kernel_context *context, backward_work found,
                        span needed)
{
    const attention_args *block = &context->block;
    const ak_attention_tiling *tiling = &work->design.tilings[AK_GRADIENT_K];
    uint32_t strip = found.tile.first_row / tiling->rows;
    uint32_t written = found.head_steps * tiling->step_keys;
    if (needed.first < needed.end) {
        uint32_t depth = define_of(&work->design.base.programs[tiling->program_index], "MATRIX_K");
        uint2 held = queries_of_strip(context, found.tile, tiling->rows, strip, depth);
        REQUIRE(held.x <= needed.first && held.y >= needed.end - 1);
        REQUIRE(held.x >= found.range.begin && held.y < found.range.begin + written);
    }
    for (uint64_t head = 0; written && head < block->group_size;
         head = next_visited(work->one, head, block->group_size)) {
        uint32_t start = strip_offset(context, found.tile.batch,
                                      found.tile.first_head * block->group_size + (uint32_t)head,
                                      tiling->rows, strip) +
                         found.range.begin * tiling->rows * 2;
        PASS_ON(ledger_add(&work->slab_bytes, (patch){start, 2ULL * written * tiling->rows, 0, 1}));
    }
    return true;
}

static bool check_tile(backward_call *work, ak_gradient gradient, kernel_context *context,
                       uint32_t tile_index)
{
    const ak_attention_tiling *tiling = &work->design.tilings[gradient];
    const attention_args *block = &context->block;
    bool owns_keys = gradient != AK_GRADIENT_Q;
    backward_work found =
        (owns_keys ? locate_work : locate_query_work)(context, tile_index, tiling->step_keys);
    const attention_tile *tile = &found.tile;
    REQUIRE(tile->batch < block->batch_count && tile->row_count <= tiling->rows);
    PASS_ON(block->split_count == 1 || check_splits(context, found, tile_index));
    uint32_t end_step = AK_MIN(block->end_step, found.step_count);
    REQUIRE(loops_allow(work->one, tiling, end_step - AK_MIN(block->first_step, end_step)));
    if (block->end_step != ALL_STEPS || tile->row_count == 0) {
        return true;
    }
    true_sequence truth =
        owner_of(&work->problem, tile->batch, owns_keys ? tile->k_start : tile->q_start,
                 tile->row_count, owns_keys);
    REQUIRE(tile->is_broken == truth.is_broken);
    span own = {tile->first_row, (int64_t)tile->first_row + tile->row_count};
    span needed = streamed_rows(&work->problem.desc, &truth, own, owns_keys);
    int64_t length = owns_keys ? truth.kv_room : truth.q_len;
    REQUIRE(own.end <= length);
    if (needed.first < needed.end) {
        REQUIRE(found.range.begin <= needed.first && found.range.end >= needed.end);
        PASS_ON(!owns_keys || check_last_step(context, found, tiling->step_keys));
    }
    PASS_ON(!owns_keys || !(block->flags & CALL_KEEPS_DS) ||
            check_strip(work, context, found, needed));
    int64_t start = owns_keys ? truth.k_start : truth.q_start;
    start = work->problem.is_packed ? start : tile->batch * length;
    return ledger_add(&work->rows[gradient],
                      (patch){(uint64_t)(start + own.first), tile->row_count, tile->first_head, 1});
}

static bool check_pause(backward_call *work, ak_gradient gradient, const ak_launch *launch,
                        const attention_args *block)
{
    const ak_attention_desc *desc = &work->problem.desc;
    REQUIRE(block->first_step == work->paused_step && block->first_step < block->end_step);
    REQUIRE(block->first_step == 0 ||
            (block->first_tile == work->paused_tile && launch->group_count == work->paused_groups));
    work->paused_step = block->end_step == ALL_STEPS ? 0 : block->end_step;
    work->paused_tile = block->first_tile;
    work->paused_groups = launch->group_count;
    if (work->paused_step) {
        uint32_t size = gradient == AK_GRADIENT_V ? desc->value_head_size : desc->head_size;
        uint64_t rows = (uint64_t)launch->group_count * block->tile_rows;
        uint64_t start = block->views[VIEW_WORKSPACE].address;
        REQUIRE(rows <= UINT32_MAX && start >= work->design.terms_bytes);
        REQUIRE(start + rows * CARRIED_BYTES(size) <= work->design.base.workspace_bytes);
    }
    return true;
}

static bool check_gradient(backward_call *work, ak_gradient gradient, const ak_launch *launch,
                           kernel_context *context)
{
    const ak_program_spec *spec = &work->design.base.programs[launch->program_index];
    const ak_attention_desc *desc = &work->problem.desc;
    uint32_t splits = context->block.split_count;
    REQUIRE(define_of(spec, "OWNS_KEYS") == (gradient != AK_GRADIENT_Q));
    REQUIRE(context->block.tile_rows == work->design.tilings[gradient].rows);
    REQUIRE(launch->group_count % splits == 0 && work->unmerged_tiles == 0);
    PASS_ON(check_pause(work, gradient, launch, &context->block));
    uint64_t count = launch->group_count / splits;
    if (splits > 1) {
        uint64_t rows = (uint64_t)launch->group_count * context->block.tile_rows;
        uint64_t start = context->block.views[VIEW_WORKSPACE].address;
        REQUIRE(gradient == AK_GRADIENT_K && start >= work->design.terms_bytes);
        REQUIRE(start + rows * KEY_PARTIAL_BYTES(desc->head_size, desc->value_head_size) <=
                work->design.base.workspace_bytes);
        work->unmerged_tiles = count;
    }
    if (gradient == AK_GRADIENT_K && context->block.flags & CALL_KEEPS_DS) {
        REQUIRE(work->filled.run_columns == 0);
        work->filled = context->block;
        work->slab_bytes = (ledger){work->design.slab_bytes, 1, NULL, 0};
    }
    for (uint64_t tile = 0; tile < count; tile = next_visited(work->one, tile, count)) {
        PASS_ON(check_tile(work, gradient, context, context->block.first_tile + (uint32_t)tile));
    }
    return true;
}

/* Each head's dQ is cleared once, and its tiles of keys follow in the same group. */
static bool check_whole_heads(backward_call *work, const ak_launch *launch, kernel_context *context)
{
    attention_args *block = &context->block;
    uint32_t first = block->first_step, count = block->end_step - first;
    REQUIRE(work->problem.desc.dtype == AK_F32 && block->split_count == 1);
    REQUIRE(launch->group_count == block->batch_count * block->head_tile_count);
    block->first_step = 0;
    block->end_step = ALL_STEPS;
    for (uint64_t group = 0; group < launch->group_count;
         group = next_visited(work->one, group, launch->group_count)) {
        for (uint64_t step = 0; step < count; step = next_visited(work->one, step, count)) {
            uint32_t index = (uint32_t)(group * block->row_tile_count + first + step);
            attention_tile tile = locate_key_tile(context, index);
            REQUIRE(tile.batch * block->head_tile_count + tile.first_head == group);
            REQUIRE(tile.row_count > 0 && tile.first_row == (first + step) * block->tile_rows);
            PASS_ON(check_tile(work, AK_GRADIENT_K, context, index));
            patch cleared = {(uint64_t)tile.batch * block->q_len, block->q_len,
                             tile.first_head * block->group_size, block->group_size};
            PASS_ON(tile.first_row || !block->q_len ||
                    ledger_add(&work->rows[AK_GRADIENT_Q], cleared));
        }
    }
    return true;
}

static bool check_terms(backward_call *work, const ak_launch *launch, const attention_args *block)
{
    uint64_t query_count = work->rows[AK_GRADIENT_Q].row_count;
    uint32_t threads = work->design.base.programs[launch->program_index].group_threads;
    REQUIRE(threads % TERM_LANES == 0);
    REQUIRE(query_count * block->head_count * TERM_BYTES <= work->design.terms_bytes);
    REQUIRE(work->design.terms_bytes <= work->design.base.workspace_bytes);
    if (block->flags & CALL_SUMS_SINKS) {
        REQUIRE(launch->group_count == block->head_count && block->first_step == work->sink_rows);
        work->sink_rows = block->end_step;
    } else {
        REQUIRE(launch->group_count ==
                ak_divide_up(query_count, threads / TERM_LANES) * block->head_count);
        work->term_rows += query_count;
    }
    return true;
}

static bool check_merge(backward_call *work, const ak_launch *launch, const attention_args *block)
{
    const ak_attention_desc *desc = &work->problem.desc;
    uint64_t threads = work->design.base.programs[launch->program_index].group_threads;
    REQUIRE(launch->group_count == work->unmerged_tiles * block->merge_groups);
    REQUIRE(16 * threads * block->merge_groups >=
            (uint64_t)block->tile_rows * KEY_PARTIAL_BYTES(desc->head_size, desc->value_head_size));
    work->unmerged_tiles = 0;
    return true;
}

static bool check_slab_product(backward_call *work, const ak_launch *launch,
                               kernel_context *context)
{
    const ak_backward_design *design = &work->design;
    const attention_args *block = &context->block, *filled = &work->filled;
    uint64_t start = block->views[VIEW_SLAB].address;
    REQUIRE(start % 16 == 0 && start >= design->terms_bytes + design->partial_bytes);
    REQUIRE(start + design->slab_bytes <= design->base.workspace_bytes);
    REQUIRE(start == filled->views[VIEW_SLAB].address &&
            block->first_column == filled->first_column);
    REQUIRE(design->tilings[AK_GRADIENT_K].rows % design->slab_tiling.step_keys == 0);
    for (uint64_t group = 0; group < launch->group_count;
         group = next_visited(work->one, group, launch->group_count)) {
        attention_tile tile = locate_slab_tile(context, (uint32_t)group);
        uint32_t column = (tile.batch * block->head_count + tile.first_head) / block->group_size;
        REQUIRE(column - filled->first_column < filled->run_columns);
        PASS_ON(
            ledger_add(&work->slab_rows, (patch){(uint64_t)tile.batch * tile.q_len + tile.first_row,
                                                 tile.row_count, tile.first_head, 1}));
    }
    work->filled.run_columns = 0;
    return ledger_close(&work->slab_bytes, false);
}

static bool check_launch(void *user, const ak_launch *launch)
{
    backward_call *work = user;
    kernel_context context = context_of(launch);
    for (ak_gradient gradient = AK_GRADIENT_Q; gradient < AK_GRADIENT_COUNT; gradient++) {
        const ak_attention_tiling *tiling = &work->design.tilings[gradient];
        if (tiling->rows && tiling->program_index == launch->program_index) {
            uint64_t query_count = work->rows[AK_GRADIENT_Q].row_count;
            REQUIRE(work->term_rows == query_count);
            REQUIRE(!launch->buffers[VIEW_DSINKS] || work->sink_rows == query_count);
            return context.block.flags & CALL_WHOLE_HEADS
                       ? check_whole_heads(work, launch, &context)
                       : check_gradient(work, gradient, launch, &context);
        }
    }
    if (work->design.slab_bytes &&
        launch->program_index == work->design.slab_tiling.program_index) {
        return check_slab_product(work, launch, &context);
    }
    return (launch->program_index == work->design.terms_program_index ? check_terms : check_merge)(
        work, launch, &context.block);
}

static ak_status complete(ak_design *design)
{
    return ak_backward_design_complete((ak_backward_design *)design);
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const backward_call *work = user;
    return ak_backward_schedule(&work->design, &work->problem.call, sink);
}

/* Chance alone would seldom bring together what a slab needs. */
static bool invite_slabs(backward_call *work)
{
    ak_attention_desc *desc = &work->problem.desc;
    desc->dtype = desc->k_dtype = desc->v_dtype = AK_F16;
    desc->head_size = desc->value_head_size = 8 * (uint32_t)roll_size(&work->one->source, 1, 32);
    if (!work->one->is_huge && !work->problem.is_packed) { /* so that windows are narrow bands */
        ak_attention_call *call = &work->problem.call;
        call->q_len = desc->max_q_len = (uint32_t)roll(&work->one->source, 1, 1500);
        call->kv_len = call->kv_room = call->kv_capacity = desc->max_kv_len =
            (uint32_t)roll(&work->one->source, 1, 1500);
        desc->max_query_count = (uint64_t)call->batch_count * call->q_len;
        desc->window_right = one_in(&work->one->source, 2) ? 0 : desc->window_right;
    }
    work->one->target.profile.max_loop_iterations = 0;
    work->one->target.profile.compute_units = (uint32_t)PICK(&work->one->source, 1, 1, 2, 20);
    return ak_tunables_parse(work->one->variant, "slab_mib=640", &work->design.base.values) ==
               AK_OK ||
           FAIL("%s", ak_last_error());
}

bool check_attention_backward(draw *one)
{
    backward_call work = {.one = one};
    const ak_attention_call *call = &work.problem.call;
    const ak_attention_desc *desc = &work.problem.desc;
    PASS_ON(draw_attention_problem(one, true, &work.problem));
    if (one->variant == &ak_backward_matrix_variant && one_in(&one->source, 2)) {
        PASS_ON(invite_slabs(&work));
    }
    work.design.desc = *desc;
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, complete));
    if (!one->is_served) {
        return true;
    }
    uint64_t batch = work.problem.is_packed ? 1 : call->batch_count;
    work.rows[AK_GRADIENT_Q] = (ledger){batch * call->q_len, desc->head_count, NULL, 0};
    work.rows[AK_GRADIENT_K] = (ledger){batch * call->kv_capacity, desc->kv_head_count, NULL, 0};
    if (((const ak_backward_kernel *)work.design.base.variant->kernel)->can_pause) {
        work.rows[AK_GRADIENT_V] = work.rows[AK_GRADIENT_K];
    }
    work.slab_rows = work.rows[AK_GRADIENT_Q];
    work.design.slab_bytes /= (uint64_t)PICK(&one->source, 1, 1, 2, 3, 5); /* for several slabs */
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    REQUIRE(work.unmerged_tiles == 0 || !one->is_followed_whole);
    PASS_ON(ledger_close(&work.slab_bytes, false));
    PASS_ON(ledger_close(&work.slab_rows, one->is_followed_whole && work.filled.flags));
    for (ak_gradient gradient = AK_GRADIENT_Q; gradient < AK_GRADIENT_COUNT; gradient++) {
        PASS_ON(ledger_close(&work.rows[gradient], one->is_followed_whole));
    }
    return true;
}
