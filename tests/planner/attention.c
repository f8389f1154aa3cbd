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
    uint64_t first_unmerged, unmerged_tiles;
} forward_call;

/* Whether the survey hides every step from `first` to before `end`. Long runs are sampled. */
static bool is_hidden(forward_call *work, key_range keys, int64_t first, int64_t end)
{
    if (first >= end || !keys.is_surveyed) {
        return first >= end;
    }
    uint64_t start = (uint64_t)first / keys.step_keys;
    uint64_t count = ak_divide_up((uint64_t)end, keys.step_keys) - start;
    for (uint64_t step = 0; step < count; step = next_visited(work->one, step, count)) {
        if (survey_word(keys.survey + (start + step) / 32 * 4) >> (start + step) % 32 & 1) {
            return false;
        }
    }
    return true;
}

static uint64_t count_steps(kernel_context *context, key_range keys)
{
    if (!keys.is_surveyed) {
        return ak_divide_up(keys.end - keys.begin, keys.step_keys);
    }
    uint64_t count = 0;
    for (uint key = next_step(context, keys, keys.begin); key < keys.end;
         key = next_step(context, keys, key + keys.step_keys)) {
        count++;
    }
    return count;
}

/* The splits of a tile follow each other without gap or overlap. Gives the keys of them all. */
static bool check_splits(forward_call *work, const ak_attention_tiling *tiling,
                         kernel_context *context, uint32_t group, key_range *all)
{
    work_share first = locate_share(context, group);
    attention_tile tile = locate_tile(context, first.tile);
    uint32_t count = first.split_count;
    for (uint64_t split = 0; split < count; split = next_visited(work->one, split, count)) {
        work_share share = locate_share(context, group + (uint)split);
        REQUIRE(share.tile == first.tile && share.split == split && share.split_count == count);
        REQUIRE(count == 1 || share.partial == first.partial + split);
        key_range keys = locate_keys(context, tile, share, tiling->step_keys);
        REQUIRE(keys.begin <= keys.end && keys.end <= tile.kv_len);
        REQUIRE(loops_allow(work->one, tiling, count_steps(context, keys)));
        if (split + 1 < count) {
            share = locate_share(context, group + (uint)split + 1);
            REQUIRE(locate_keys(context, tile, share, tiling->step_keys).begin == keys.end);
        }
        keys.begin = split == 0 ? keys.begin : all->begin;
        *all = keys;
    }
    return true;
}

static bool check_tile(forward_call *work, const ak_attention_tiling *tiling,
                       kernel_context *context, uint32_t group)
{
    const ak_attention_desc *desc = &work->problem.desc;
    work_share share = locate_share(context, group);
    attention_tile tile = locate_tile(context, share.tile);
    REQUIRE(tile.batch < work->problem.call.batch_count && tile.row_count <= tiling->rows);
    REQUIRE(share.split_count == 1 || tile.row_count <= context->block.partial_rows);
    true_sequence truth = owner_of(&work->problem, tile.batch, tile.q_start, tile.row_count, false);
    key_range keys = {0};
    PASS_ON(check_splits(work, tiling, context, group, &keys));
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
        REQUIRE(is_hidden(work, keys, visible.first, AK_MIN(visible.end, keys.begin)));
        REQUIRE(is_hidden(work, keys, AK_MAX(visible.first, keys.end), visible.end));
        uint64_t before = work->problem.is_packed ? 0 : (uint64_t)row.batch * truth.q_len;
        PASS_ON(ledger_add(&work->rows, (patch){before + row.query, 1, row.head, 1}));
    }
    return true;
}

static bool check_tiles(forward_call *work, const ak_launch *launch, kernel_context *context)
{
    const ak_attention_design *design = &work->design;
    const attention_args *block = &context->block;
    const ak_attention_tiling *tiling = &design->tilings[AK_PREFILL];
    if (!tiling->rows || tiling->program_index != launch->program_index) {
        tiling = &design->tilings[AK_DECODE];
    }
    REQUIRE(work->unmerged_tiles == 0 && block->tile_rows == tiling->rows);
    REQUIRE(block->whole_tiles <= launch->group_count);
    uint64_t split_groups = launch->group_count - block->whole_tiles;
    REQUIRE(split_groups % block->split_count == 0);
    REQUIRE(split_groups == 0 || block->split_count > 1);
    REQUIRE(split_groups * block->partial_rows * PARTIAL_BYTES(design->desc.value_head_size) <=
            design->partial_bytes);
    work->unmerged_tiles = split_groups / block->split_count;
    work->first_unmerged = block->first_tile + block->whole_tiles;
    /* With several runs, the stream must know where the longest tiles come again. */
    uint32_t sequences = work->problem.is_packed ? 1 : block->batch_count;
    uint64_t run_groups = (uint64_t)block->run_columns * block->row_tile_count *
                          (block->whole_tiles ? 1 : block->split_count);
    REQUIRE(block->run_columns == block->head_tile_count * sequences ||
            launch->run_groups == AK_MIN(run_groups, UINT32_MAX));
    uint64_t count = block->whole_tiles + work->unmerged_tiles;
    for (uint64_t tile = 0; tile < count; tile = next_visited(work->one, tile, count)) {
        uint64_t split_before = tile - AK_MIN(tile, block->whole_tiles);
        uint32_t group = (uint32_t)(tile + split_before * (block->split_count - 1));
        work_share share = locate_share(context, group);
        REQUIRE(share.tile == block->first_tile + tile);
        REQUIRE(share.split_count == 1 || share.partial == split_before * block->split_count);
        PASS_ON(check_tile(work, tiling, context, group));
    }
    return true;
}

static bool check_merge(forward_call *work, const ak_launch *launch, const attention_args *block)
{
    const ak_attention_design *design = &work->design;
    uint32_t threads = design->base.programs[launch->program_index].group_threads;
    REQUIRE(threads % (1u << block->merge_lane_bits) == 0);
    REQUIRE(block->merge_lane_bits == 0 || block->merge_rounds == 1);
    REQUIRE(block->merge_groups * block->merge_rounds * (threads >> block->merge_lane_bits) >=
            block->partial_rows * ak_divide_up(design->desc.value_head_size, 4));
    REQUIRE(launch->group_count == work->unmerged_tiles * block->merge_groups);
    REQUIRE(block->first_tile + block->whole_tiles == work->first_unmerged);
    work->unmerged_tiles = 0;
    return true;
}

static bool check_survey(const forward_call *work, const ak_launch *launch,
                         const attention_args *block)
{
    const tensor_view *mask = &block->views[VIEW_MASK];
    REQUIRE((uint64_t)block->survey_words * 32 * block->survey_step_keys >= block->kv_len);
    REQUIRE(launch->group_count == (uint64_t)block->survey_words * block->row_tile_count *
                                       (mask->batch_stride ? block->batch_count : 1) *
                                       (mask->head_stride ? block->head_tile_count : 1));
    REQUIRE(block->survey_offset == work->design.partial_bytes);
    REQUIRE(block->survey_offset + (uint64_t)launch->group_count * SURVEY_WORD_BYTES <=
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
