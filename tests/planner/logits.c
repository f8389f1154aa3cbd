/* Every logit is summarised once, every row finished and tallied once, and every element of each
 * gradient written once, through parts of the workspace that do not overlap. */
#include "ops/logits/plan.h"
#include "planner/planner.h"

#include <string.h>

enum {
    PASS_COUNT = LOGITS_PASS_GRADIENT + 1,
    DHIDDEN = PASS_COUNT,
    DWEIGHT,
    LEDGER_COUNT,
    ROW_BYTES = 1 << 30 /* of the caller's tensors, so that an address tells its row */
};

typedef struct logits_call {
    ak_logits_design design;
    ak_logits_call call;
    ledger written[LEDGER_COUNT];
} logits_call;

/* A view of the workspace must stay in the part where it starts. */
static bool stays_in_part(const logits_call *work, const ak_launch *launch, uint32_t index,
                          uint64_t row_count, uint64_t row_bytes)
{
    tensor_view view;
    memcpy(&view, (const char *)launch->args + index * sizeof view, sizeof view);
    if (launch->buffers[index] != operand_numbered(AK_LOGITS_WORKSPACE).buffer) {
        return true;
    }
    uint64_t end = work->design.base.workspace_bytes;
    for (uint32_t part = AK_LOGITS_CHUNK; part < AK_LOGITS_OPERAND_COUNT; part++) {
        uint64_t start = work->design.parts[part].offset_bytes;
        end = start > view.address ? AK_MIN(end, start) : end;
    }
    REQUIRE(view.address % 16 == 0 && view.row_stride % 16 == 0 && row_bytes <= view.row_stride);
    REQUIRE(view.address + row_count * view.row_stride <= end);
    return true;
}

static bool check_projection(logits_call *work, const ak_launch *launch)
{
    const ak_logits_design *design = &work->design;
    projection_args block;
    memcpy(&block, launch->args, sizeof block);
    uint64_t across = ak_divide_up(block.column_count, design->tile_columns);
    REQUIRE(launch->group_count == ak_divide_up(block.row_count, design->tile_rows) * across);
    uint32_t job = define_of(&design->base.programs[launch->program_index], "JOB");
    if (job == JOB_SUMMARIES || job == JOB_GRADIENT) {
        bool summarises = job == JOB_SUMMARIES;
        PASS_ON(stays_in_part(
            work, launch, summarises ? PROJECTION_SUMS : PROJECTION_OUT, block.row_count,
            summarises ? across * SUMMARY_BYTES : 2 * ak_round_up(block.column_count, 8)));
        REQUIRE(block.depth == design->desc.hidden_size &&
                block.first_column == block.views[PROJECTION_RIGHT].address / ROW_BYTES);
        return ledger_add(&work->written[summarises ? LOGITS_PASS_SUMMARISE : LOGITS_PASS_GRADIENT],
                          (patch){block.views[PROJECTION_LEFT].address / ROW_BYTES, block.row_count,
                                  block.first_column, block.column_count});
    }
    if (block.continues || !block.finishes) {
        PASS_ON(stays_in_part(work, launch, PROJECTION_SUMS, block.row_count,
                              4ULL * block.column_count));
    }
    if (!block.finishes) {
        return true;
    }
    bool is_hidden = launch->buffers[PROJECTION_OUT] == operand_numbered(AK_LOGITS_DHIDDEN).buffer;
    uint64_t first_row = block.views[PROJECTION_OUT].address / ROW_BYTES;
    return ledger_add(&work->written[is_hidden ? DHIDDEN : DWEIGHT],
                      (patch){first_row, block.row_count, 0, block.column_count});
}

static bool check_launch(void *user, const ak_launch *launch)
{
    logits_call *work = user;
    if (launch->program_index != work->design.row_program) {
        return check_projection(work, launch);
    }
    logits_args block;
    memcpy(&block, launch->args, sizeof block);
    patch part = {block.first_row, block.row_count, 0, 1};
    uint64_t segments = ak_divide_up(block.column_count, work->design.segment_columns);
    if (block.pass == LOGITS_PASS_COPY) {
        REQUIRE(launch->group_count == block.row_count);
        return stays_in_part(work, launch, LOGITS_GRADIENT, block.row_count,
                             2 * ak_round_up(block.column_count, 8));
    }
    if (block.pass == LOGITS_PASS_TALLY) {
        REQUIRE(launch->group_count == 1);
        PASS_ON(stays_in_part(work, launch, LOGITS_ROWS, block.row_count, SUMMARY_BYTES));
    } else if (block.pass == LOGITS_PASS_FINISH) {
        REQUIRE(launch->group_count == ak_divide_up(block.row_count, TILE_THREADS));
        PASS_ON(
            stays_in_part(work, launch, LOGITS_SLOTS, block.row_count, segments * SUMMARY_BYTES));
    } else {
        REQUIRE(launch->group_count == block.row_count * segments && block.first_column % 4 == 0);
        PASS_ON(
            stays_in_part(work, launch, LOGITS_INPUT, block.row_count, 4ULL * block.column_count));
        part.first_column = block.first_column;
        part.column_count = block.column_count;
    }
    return ledger_add(&work->written[block.pass], part);
}

static ak_status schedule(void *user, const ak_launch_sink *sink)
{
    const logits_call *work = user;
    return ak_logits_schedule(&work->design, &work->call, sink);
}

static void give(logits_call *work, ak_logits_tensor tensor, bool is_given)
{
    if (is_given) {
        work->call.operands[tensor] = operand_numbered(tensor);
        work->call.operands[tensor].stride_bytes[2] = ROW_BYTES;
    }
}

static void draw_call(draw *one, bool has_loss, logits_call *work)
{
    const ak_logits_desc *desc = &work->design.desc;
    bool has_gradients = desc->flags & AK_LOGITS_GRADIENTS;
    uint64_t rows =
        one_in(&one->source, 2) ? desc->max_rows : (uint64_t)roll(&one->source, 0, desc->max_rows);
    work->call.row_count = (uint32_t)rows;
    give(work, AK_LOGITS_INPUT, !desc->hidden_size);
    give(work, AK_LOGITS_HIDDEN, desc->hidden_size);
    give(work, AK_LOGITS_WEIGHT, desc->hidden_size);
    give(work, AK_LOGITS_TOKENS, true);
    give(work, AK_LOGITS_WORKSPACE, true);
    give(work, AK_LOGITS_LOSS, has_loss);
    give(work, AK_LOGITS_DLOGITS, has_gradients && !desc->hidden_size);
    give(work, AK_LOGITS_DHIDDEN, has_gradients && desc->hidden_size);
    give(work, AK_LOGITS_DWEIGHT, has_gradients && desc->hidden_size);
    const uint64_t sizes[LEDGER_COUNT][2] = {
        [LOGITS_PASS_SUMMARISE] = {rows, desc->vocabulary_size},
        [LOGITS_PASS_FINISH] = {rows, 1},
        [LOGITS_PASS_TALLY] = {rows, has_loss},
        [LOGITS_PASS_GRADIENT] = {rows * has_gradients, desc->vocabulary_size},
        [DHIDDEN] = {rows * has_gradients, desc->hidden_size},
        [DWEIGHT] = {(uint64_t)desc->vocabulary_size * has_gradients, desc->hidden_size},
    };
    for (size_t index = 0; index < LEDGER_COUNT; index++) {
        work->written[index] = (ledger){sizes[index][0], sizes[index][1], NULL, 0};
    }
}

bool check_logits(draw *one)
{
    logits_call work = {0};
    ak_logits_desc *desc = &work.design.desc;
    dice *source = &one->source;
    bool has_loss = one->variant->operation == AK_OP_CROSS_ENTROPY;
    desc->dtype = draw_float_type(one);
    desc->flags = has_loss && !one_in(source, 4) ? AK_LOGITS_GRADIENTS : 0;
    desc->vocabulary_size = draw_extent(one, 300000, AK_MAX_LENGTH);
    desc->hidden_size =
        one_in(source, one->variant->api ? 1 : 2) ? draw_extent(one, 9000, AK_MAX_HIDDEN_SIZE) : 0;
    desc->max_rows = draw_extent(one, 40000, AK_MAX_LENGTH);
    desc->chunk_rows = one_in(source, 3) ? draw_extent(one, 5000, UINT32_MAX) : 0;
    desc->chunk_columns = one_in(source, 3) ? draw_extent(one, 50000, UINT32_MAX) : 0;
    PASS_ON(draw_design(one, &work.design.base, sizeof work.design, ak_logits_design_complete));
    if (!one->is_served) {
        return true;
    }
    draw_call(one, has_loss, &work);
    PASS_ON(follow_call(one, &work.design.base, &(call_checks){schedule, check_launch, &work}));
    for (size_t index = 0; index < LEDGER_COUNT; index++) {
        PASS_ON(ledger_close(&work.written[index], one->is_followed_whole));
    }
    return true;
}
