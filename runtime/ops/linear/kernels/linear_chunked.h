/* Linear attention in blocks of 64 tokens, all of which are worked on at once.
 *
 * For the output, A is the queries' features, B the keys' features and C the values. A gradient is
 * the same product with other tensors in those roles; linear_args.h has the table.
 *
 * One pass sums B C^T over each block into a slot, and the carrying pass makes running sums of the
 * slots. A group then takes one block: it multiplies the triangle of A B^T by C, and adds A times
 * the state before the block. These products are stages of one loop, which keeps the code small. */
#include "runtime/kernels/form_io.h"

#include "runtime/ops/linear/kernels/linear_args.h"

DECLARE_ARGS(linear_args);

#define STAGED_SCORES STAGED_VECTORS /* transposed: a row for each token of B */

STRUCT(group_memory)
{
    float4 staged[STAGED_VECTORS + TILE * TILE_PITCH];
    float4 side_sums[TILE_VECTORS];
    float lanes[SIDE_CAPACITY]; /* the side column, by depth */
};

STRUCT(thread_state)
{
    float4 sums[8];
    float4 side; /* in the first 16 threads: the left factor times the side column */
    uint batch;
    uint head;
    uint first_token;
    uint token_count;
    uint first_row; /* of the tile, in a block's sum */
    uint first_column;
    uint64_t slot; /* the state before the block, or the place of its sum */
};

DECLARE_STATE();

#include "runtime/ops/linear/kernels/linear_passes.h"

#include "runtime/kernels/tile_product.h"

#define STAGE_BLOCK_SUM 0u /* B^T C */
#define STAGE_SCORES 1u    /* B A^T */
#define STAGE_STATE 2u     /* A M */
#define STAGE_TRIANGLE 3u  /* the scores times C */

#define BLOCK_FACTOR(view, form, first, size, depth) \
    factor_of(ROW_OF(view, self.first_token), args.views[view].row_stride, form, first, size, depth)

FUNCTION void enter_block(CONTEXT, uint part)
{
    bool sums = args.pass == LINEAR_PASS_BLOCK_SUMS;
    uint value_tiles = DIVIDE_UP(args.value_size, TILE);
    uint tiles = sums ? DIVIDE_UP(args.key_size, TILE) * value_tiles : 1u;
    uint block = part / tiles;
    uint place = HAS(LINEAR_REVERSE) ? DIVIDE_UP(args.token_total, TILE) - 1u - block : block;
    self.first_token = block * TILE;
    self.token_count = smaller(args.token_total - self.first_token, TILE);
    self.first_row = part % tiles / value_tiles * TILE;
    self.first_column = part % tiles % value_tiles * TILE;
    self.slot = ROW_OF(LINEAR_SLOTS, sums ? place + 1u : place);
}

/* The last column of C for a block's sum, those of A and of B for dq and dk, else the norm. */
FUNCTION void stage_lanes(CONTEXT)
{
    if (args.pass == LINEAR_PASS_BLOCK_SUMS || HAS(LINEAR_OF_FEATURES)) {
        bool of_weighed = (HAS(LINEAR_OF_FEATURES) && STAGES_LEFT) != HAS(LINEAR_REVERSE);
        scratch.lanes[thread_index()] =
            last_column(PASS, self.first_token + thread_index() % TILE, of_weighed);
    } else {
        KEPT_FOR (uint k = thread_index(); k < SIDE_CAPACITY; k += GROUP_THREADS)
            scratch.lanes[k] =
                load_or_zero(self.slot + NORM_START * 4u, k, args.key_size, DTYPE_F32);
    }
}

FUNCTION factor choose_factor(CONTEXT, uint stage)
{
    uint tokens = self.token_count;
    if (stage == STAGE_BLOCK_SUM && STAGES_LEFT)
        return BLOCK_FACTOR(LINEAR_B, args.b_form | FORM_ROWS_ARE_DEPTH, self.first_row, DEPTH,
                            tokens);
    if (stage == STAGE_BLOCK_SUM || stage == STAGE_TRIANGLE)
        return BLOCK_FACTOR(LINEAR_C, args.c_form | FORM_ROWS_ARE_DEPTH, self.first_column, WIDTH,
                            tokens);
    if (stage == STAGE_SCORES && STAGES_LEFT)
        return BLOCK_FACTOR(LINEAR_B, args.b_form, 0u, tokens, DEPTH);
    if (stage == STAGE_SCORES || STAGES_LEFT)
        return BLOCK_FACTOR(LINEAR_A, args.a_form, 0u, tokens, DEPTH);
    uint form = HAS(LINEAR_OF_FEATURES) ? FORM_F32 : FORM_F32 | FORM_ROWS_ARE_DEPTH;
    return factor_of(self.slot, to_u64(args.value_pitch * 4u), form, self.first_column, WIDTH,
                     DEPTH);
}

/* For dq and dk the sums start with the term that the last columns, or the norm, add to the depth.
 */
FUNCTION void start_sums(CONTEXT, uint stage)
{
    self.side = splat4(0.0f);
    clear_sums(PASS);
    if (!HAS(LINEAR_OF_FEATURES))
        return;
    uint column = self.first_column + TILE_COLUMN;
    uint first_lane = stage == STAGE_SCORES ? TILE + TILE_ROW : TILE_ROW;
    float4 right = splat4(0.0f);
    if (stage == STAGE_SCORES)
        right = make_float4(scratch.lanes[column], scratch.lanes[column + 1u],
                            scratch.lanes[column + 2u], scratch.lanes[column + 3u]);
    else if (column < WIDTH)
        right = load_vector(self.slot, NORM_START + column, DTYPE_F32);
    UNROLLED_FOR (uint r = 0u; r < 8u; r++)
        self.sums[r] = scratch.lanes[first_lane + r] * right;
}

FUNCTION bool is_visible(CONTEXT, uint b_token, uint a_token)
{
    return HAS(LINEAR_REVERSE) ? b_token >= a_token : b_token <= a_token;
}

/* The slice that the triangle's edge runs through. A score of 0 would not hide NaN in C. */
FUNCTION void multiply_diagonal(CONTEXT, uint left, uint first)
{
    KEPT_FOR (uint k = 0u; k < SLICE; k++) {
        float4 upper = scratch.staged[left + k * TILE_PITCH + TILE_ROW / 4u];
        float4 lower = scratch.staged[left + k * TILE_PITCH + TILE_ROW / 4u + 1u];
        float4 right = scratch.staged[STAGED_RIGHT + k * TILE_PITCH + TILE_COLUMN / 4u];
        UNROLLED_FOR (uint r = 0u; r < 8u; r++) {
            if (is_visible(PASS, first + k, TILE_ROW + r))
                self.sums[r] += component(r < 4u ? upper : lower, r % 4u) * right;
        }
    }
}

/* Threads skip the slices of the scores that lie wholly outside the triangle. */
FUNCTION void add_slice(CONTEXT, uint stage, uint first)
{
    bool is_triangle = stage == STAGE_TRIANGLE;
    uint left = is_triangle ? STAGED_SCORES + first * TILE_PITCH : STAGED_LEFT;
    uint diagonal = TILE_ROW / SLICE * SLICE;
    if (is_triangle && first == diagonal)
        multiply_diagonal(PASS, left, first);
    else if (!is_triangle || is_visible(PASS, first, diagonal))
        multiply_slice(PASS, left);
    bool has_side = stage == STAGE_BLOCK_SUM || (stage != STAGE_SCORES && HAS(LINEAR_NORMALISES));
    if (has_side && thread_index() < TILE_VECTORS) {
        /* Unrolled any further, its loads would set the whole kernel's register count. */
        KEPT_FOR (uint base = 0u; base < SLICE; base += 4u) {
            UNROLLED_FOR (uint k = 0u; k < 4u; k++)
                self.side += scratch.staged[left + (base + k) * TILE_PITCH + thread_index()] *
                             (is_triangle ? 1.0f : scratch.lanes[first + base + k]);
        }
        if (is_triangle)
            scratch.side_sums[thread_index()] = self.side;
    }
}

FUNCTION void store_block_sum(CONTEXT)
{
    uint column = self.first_column + TILE_COLUMN;
    UNROLLED_FOR (uint r = 0u; r < 8u; r++) {
        uint row = self.first_row + TILE_ROW + r;
        if (row < args.key_size && column < args.value_size)
            store_vector(self.slot, row * args.value_pitch + column, DTYPE_F32, self.sums[r]);
    }
    uint norm_row = self.first_row + thread_index() * 4u;
    if (self.first_column == 0u && thread_index() < TILE_VECTORS && norm_row < args.key_size)
        store_vector(self.slot, NORM_START + norm_row, DTYPE_F32, self.side);
}

FUNCTION float visible_part(CONTEXT, float score, uint b_token, uint a_token)
{
    return is_visible(PASS, b_token, a_token) ? score : 0.0f;
}

FUNCTION void keep_scores(CONTEXT)
{
    UNROLLED_FOR (uint r = 0u; r < 8u; r++) {
        uint row = TILE_ROW + r;
        scratch.staged[STAGED_SCORES + row * TILE_PITCH + TILE_COLUMN / 4u] =
            make_float4(visible_part(PASS, self.sums[r].x, row, TILE_COLUMN),
                        visible_part(PASS, self.sums[r].y, row, TILE_COLUMN + 1u),
                        visible_part(PASS, self.sums[r].z, row, TILE_COLUMN + 2u),
                        visible_part(PASS, self.sums[r].w, row, TILE_COLUMN + 3u));
    }
}

FUNCTION void store_result(CONTEXT)
{
    bool aligned = args.aligned != 0u;
    uint column = self.first_column + TILE_COLUMN;
    uint64_t partner = ROW_OF(LINEAR_PARTNER, self.first_token + TILE_ROW);
    uint64_t result_row = ROW_OF(LINEAR_RESULT, self.first_token + TILE_ROW);
    KEPT_FOR (uint row = TILE_ROW; row < smaller(TILE_ROW + 8u, self.token_count); row++) {
        float4 result = take_top_row(PASS);
        if (HAS(LINEAR_NORMALISES)) {
            float divisor = component(scratch.side_sums[row / 4u], row % 4u);
            result = divide_four(result, divisor);
            if (HAS(LINEAR_KEEPS_DIVISOR) && column == 0u)
                store_element(result_row, DIVISOR_COLUMN, DTYPE_F32, divisor);
        } else if (HAS(LINEAR_OF_FEATURES)) {
            float4 x = load_four(partner, column, WIDTH, DTYPE, aligned);
            result *= fmin(prepare_factor(PASS, x, FORM_FEATURES), splat4(1.0f));
        }
        store_four(result_row, column, WIDTH, form_dtype(args.result_form), aligned, result);
        partner += args.views[LINEAR_PARTNER].row_stride;
        result_row += args.views[LINEAR_RESULT].row_stride;
    }
}

FUNCTION void run_stage(CONTEXT, uint stage)
{
    factor own = choose_factor(PASS, stage);
    uint depth = stage == STAGE_SCORES || stage == STAGE_STATE ? DEPTH : self.token_count;
    if (stage != STAGE_TRIANGLE)
        start_sums(PASS, stage);
    uint first = 0u;
    KEEP_LOOP do
    {
        if (stage != STAGE_TRIANGLE || !STAGES_LEFT)
            stage_patch(PASS, own, first);
        group_barrier();
        add_slice(PASS, stage, first);
        first += SLICE;
        group_barrier();
    }
    while (first < depth)
        ;
    if (stage == STAGE_BLOCK_SUM)
        store_block_sum(PASS);
    else if (stage == STAGE_SCORES)
        keep_scores(PASS);
    else if (stage == STAGE_TRIANGLE)
        store_result(PASS);
}

/* A product takes the scores once, then the state and the triangle for each tile of columns. */
FUNCTION void run_pass(CONTEXT, uint group)
{
    uint part = enter_head(PASS, group);
    bool multiplies = args.pass == LINEAR_PASS_PRODUCT;
    bool takes_block = multiplies || args.pass == LINEAR_PASS_BLOCK_SUMS;
    if (takes_block) {
        enter_block(PASS, part);
        stage_lanes(PASS);
    }
    run_shared_pass(PASS, part);
    uint count = multiplies ? 1u + 2u * DIVIDE_UP(WIDTH, TILE) : (takes_block ? 1u : 0u);
    KEPT_FOR (uint index = 0u; index < count; index++) {
        uint later = index % 2u == 1u ? STAGE_STATE : STAGE_TRIANGLE;
        if (index > 0u)
            self.first_column = (index - 1u) / 2u * TILE;
        run_stage(PASS, index > 0u ? later : (multiplies ? STAGE_SCORES : STAGE_BLOCK_SUM));
        group_barrier();
    }
}

DEFINE_ENTRY(run_pass)
