/* Every query of every head is written once, from splits that share out all the keys it sees. */
#include "planner/attention.h"

#include "runtime/ops/attention/kernels/attention_tile.h"

#include "planner/kernel_epilogue.h"

#include <string.h>

typedef struct forward_call {
    draw *one;
    attention_problem problem;
    ak_attention_design design;
    ledger rows;
    uint64_t unmerged_tiles;
} forward_call;

/* The splits of a tile follow each other without gap or overlap. Gives the keys of them all. */
static bool check_splits(forward_call *work, const ak_attention_tiling *tiling,
                         kernel_context *context, attention_tile tile, span *all)
{
    uint32_t count = context->block.split_count;
    for (uint64_t split = 0; split < count; split = next_visited(work->one, split, count)) {
        key_range keys = locate_keys(context, tile, (uint)split, tiling->step_keys);
        REQUIRE(keys.begin <= keys.end && keys.end <= tile.kv_len);
        uint64_t step_count = ak_divide_up(keys.end - keys.begin, tiling->step_keys);
        REQUIRE(loops_allow(work->one, tiling, step_count));
        if (split + 1 < count) {
            key_range next = locate_keys(context, tile, (uint)split + 1, tiling->step_keys);
            REQUIRE(next.begin == keys.end);
        }
        *all = (span){split == 0 ? keys.begin : all->first, keys.end};
    }
    return true;
}

static bool check_tile(forward_call *work, const ak_attention_tiling *tiling,
                       kernel_context *context, uint32_t tile_index)
{
    const ak_attention_desc *desc = &work->problem.desc;
    attention_tile tile = locate_tile(context, tile_index);
    REQUIRE(tile.batch < work->problem.call.batch_count && tile.row_count <= tiling->rows);
    REQUIRE(context->block.split_count == 1 || tile.row_count <= context->block.partial_rows);
    true_sequence truth = owner_of(&work->problem, tile.batch, tile.q_start, tile.row_count, false);
    span keys = {0};
    PASS_ON(check_splits(work, tiling, context, tile, &keys));
    for (uint64_t index = 0; index < tile.row_count;
         index = next_visited(work->one, index, tile.row_count)) {
        attention_row row = locate_row(context, tile, (uint)index);
        int64_t query = row.query - truth.q_start;
        REQUIRE(row.exists && row.head < desc->head_count && query >= 0 && query < truth.q_len);
        REQUIRE(row.position == query + truth.offset && row.is_broken == truth.is_broken);
        uint32_t group_size = desc->head_count / desc->kv_head_count;
        REQUIRE(row.head / group_size == tile.first_head / group_size);
        span visible = {AK_MAX((int64_t)row.position - desc->window_left, 0),
                        AK_MIN((int64_t)row.position + desc->window_right + 1, truth.kv_len)};
        REQUIRE(visible.first >= visible.end ||
                (keys.first <= visible.first && keys.end >= visible.end));
        uint64_t before = work->problem.is_packed ? 0 : (uint64_t)row.batch * truth.q_len;
        PASS_ON(ledger_add(&work->rows, (patch){before + row.query, 1, row.head, 1}));
    }
    return true;
}

/* The kernels work out from their defines how many groups share a tile's columns. */
static uint32_t slices_in_kernel(const ak_program_spec *spec)
{
    uint32_t block = define_of(spec, define_of(spec, "TRANSPOSED") ? "MATRIX_M" : "MATRIX_N");
    uint32_t columns = define_of(spec, "SLICE_COLUMNS") + define_of(spec, "OUT_BLOCKS") * block;
    return columns ? (uint32_t)ak_divide_up(define_of(spec, "VALUE_SIZE"), columns) : 1;
}

static bool check_tiles(forward_call *work, const ak_launch *launch, kernel_context *context)
{
    const ak_attention_design *design = &work->design;
    const ak_program_spec *spec = &design->base.programs[launch->program_index];
    const attention_args *block = &context->block;
    IS_DECODING = define_of(spec, "IS_DECODING");
    const ak_attention_tiling *tiling = &design->tilings[IS_DECODING ? AK_DECODE : AK_PREFILL];
    REQUIRE(work->unmerged_tiles == 0 && block->tile_rows == tiling->rows);
    uint64_t tile_groups = (uint64_t)block->split_count * slices_in_kernel(spec);
    REQUIRE(launch->group_count % tile_groups == 0);
    uint64_t count = launch->group_count / tile_groups;
    /* Any slice of such a launch may hold its longest tiles. */
    REQUIRE(block->run_columns == 0 || launch->last_group_ns == launch->first_group_ns);
    if (block->split_count > 1) {
        uint64_t partial_rows = count * block->split_count * block->partial_rows;
        REQUIRE(partial_rows <= UINT32_MAX);
        REQUIRE(partial_rows * PARTIAL_BYTES(design->desc.value_head_size) <=
                design->partial_bytes);
        work->unmerged_tiles = count;
    }
    for (uint64_t tile = 0; tile < count; tile = next_visited(work->one, tile, count)) {
        PASS_ON(check_tile(work, tiling, context, block->first_tile + (uint32_t)tile));
    }
    return true;
}

static bool check_merge(forward_call *work, const ak_launch *launch, const attention_args *block)
{
    const ak_attention_design *design = &work->design;
    uint32_t threads = design->base.programs[launch->program_index].group_threads;
    REQUIRE(threads % (MERGE_COLUMNS / 4) == 0);
    REQUIRE(launch->group_count == work->unmerged_tiles * block->partial_rows *
                                       ak_divide_up(design->desc.value_head_size, MERGE_COLUMNS));
    work->unmerged_tiles = 0;
    return true;
}

static bool check_survey(const forward_call *work, const ak_launch *launch,
                         const attention_args *block)
{
    const tensor_view *mask = &block->views[VIEW_MASK];
    REQUIRE(launch->group_count == ak_divide_up(block->q_len, block->tile_rows) *
                                       (mask->batch_stride ? block->batch_count : 1) *
                                       (mask->head_stride ? block->head_count : 1));
    REQUIRE(block->survey_offset == work->design.partial_bytes);
    REQUIRE(block->survey_offset + (uint64_t)launch->group_count * SURVEY_BYTES <=
            work->design.base.workspace_bytes);
    return true;
}

static bool check_launch(void *user, const ak_launch *launch)
{
    forward_call *work = user;
    kernel_context context = context_of(launch);
    const char *name = work->design.base.programs[launch->program_index].name;
    REQUIRE(work->design.partial_bytes <= work->design.base.workspace_bytes);
    if (strcmp(name, "attention-merge") == 0) {
        return check_merge(work, launch, &context.block);
    }
    return strcmp(name, "mask-survey") == 0 ? check_survey(work, launch, &context.block)
                                            : check_tiles(work, launch, &context);
}

static ak_status complete(ak_design *design)
{
    return ak_attention_design_complete((ak_attention_design *)design);
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const forward_call *work = user;
    return ak_attention_schedule(&work->design, &work->problem.call, sink);
}

bool check_attention(draw *one)
{
    forward_call work = {.one = one};
    const ak_attention_call *call = &work.problem.call;
    PASS_ON(draw_attention_problem(one, false, &work.problem));
    work.design.desc = work.problem.desc;
    work.design.base.splits = one_in(&one->source, 4) ? draw_extent(one, 20, AK_MAX_SPLITS) : 0;
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, complete));
    if (!one->is_served) {
        return true;
    }
    work.rows.row_count = (uint64_t)call->q_len * (work.problem.is_packed ? 1 : call->batch_count);
    work.rows.column_count = work.problem.desc.head_count;
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    REQUIRE(!one->is_followed_whole || work.unmerged_tiles == 0);
    return ledger_close(&work.rows, one->is_followed_whole);
}
