/* The products between hidden states, the output weight and a chunk of logits, on matrix units. A
 * group makes one tile, and JOB says what becomes of it. Cross-entropy's logits never leave the
 * group: it stores only each row's summary, or the gradient as the next products' operand. */
#include "runtime/kernels/form_io.h"

#include "runtime/ops/logits/kernels/logits_args.h"

DECLARE_ARGS(projection_args);

#define IS_ALIGNED(view) ((args.aligned >> (view)&1u) != 0u)
#define ROW_OF(view, row) row_address(args.views[view], 0u, 0u, row)

#if JOB == JOB_SUMMARIES || JOB == JOB_GRADIENT
#define PRODUCT_MEMORY uint4 rows[TILE_ROWS];
#define SPARE_CHUNKS (JOB == JOB_SUMMARIES ? 2 * TILE_ROWS : 0)
#endif

#include "runtime/kernels/matrix_product.h"

#include "runtime/ops/logits/kernels/loss_terms.h"

/* A gradient lies in -1 to 1. This uses the top of f16's range, so that small ones survive. */
#define OPERAND_SCALE (DTYPE == DTYPE_F16 ? 32768.0f : 1.0f)

#define IS_RAGGED (self.tile.first_column + TILE_COLUMNS > args.column_count)

/* The vectors of a strip that a lane takes, so that neighbouring lanes store neighbours. */
#define LANE_VECTORS DIVIDE_UP(BLOCK_ROWS *STRIP_VECTORS, LANE_COUNT)

STRUCT(result)
{
    bool exists;
    uint row, column; /* of the product */
    float4 sums;
};

FUNCTION result result_at(CONTEXT, uint first_row, uint n, uint column_count)
{
    uint index = LANE + n * LANE_COUNT;
    uint row = index / STRIP_VECTORS % BLOCK_ROWS;
    result found;
    found.row = self.tile.first_row + first_row + row;
    found.column = self.tile.first_column + PART_COLUMN + index % STRIP_VECTORS * 4u;
    found.sums = floats_of(scratch.pool[STRIP_ROW(row) + index % STRIP_VECTORS]);
    found.exists = index < BLOCK_ROWS * STRIP_VECTORS && found.row < args.row_count &&
                   found.column < column_count;
    return found;
}

#if JOB == JOB_SUMMARIES

/* A lane summarises a run: half of a row of the strip. A row of the tile has four. */
#define RUN_VECTORS (STRIP_VECTORS / 2)
#define RUN_SUMMARIES(row, part) scratch.pool[SPARE_START + 2u * (row) + (part)]

/* Each tile along a row has a slot, in which earlier chunks left their summaries. */
#define SLOT_OF(row) \
    (ROW_OF(PROJECTION_SUMS, row) + self.tile.first_column / TILE_COLUMNS * SUMMARY_BYTES)

/* The slot, with the target in its last word. */
FUNCTION uint4 describe_row(CONTEXT, uint row)
{
    uint4 earlier = args.continues != 0u ? load_u32x4(SLOT_OF(row)) : EMPTY_SUMMARY;
    return make_uint4(earlier.x, earlier.y, earlier.z, load_u32(ROW_OF(PROJECTION_TARGETS, row)));
}

FUNCTION void summarise_run(CONTEXT, uint row, uint side)
{
    uint start = STRIP_ROW(row % BLOCK_ROWS) + side * RUN_VECTORS;
    uint column = self.tile.first_column + PART_COLUMN + side * RUN_VECTORS * 4u;
    float4 scores[RUN_VECTORS]; /* a logit of -inf gets its weight of 0 as it is */
    UNROLLED_FOR (uint n = 0u; n < RUN_VECTORS; n++)
        scores[n] = floats_of(scratch.pool[start + n]);
    if (IS_RAGGED) {
        UNROLLED_FOR (uint n = 0u; n < RUN_VECTORS; n++)
            scores[n] = scores_at(PASS, scores[n], column + 4u * n);
    }
    float maximum = LOWEST_SCORE;
    UNROLLED_FOR (uint n = 0u; n < RUN_VECTORS; n++)
        maximum = raise_maximum(maximum, scores[n]);
    float4 sums = splat4(0.0f);
    UNROLLED_FOR (uint n = 0u; n < RUN_VECTORS; n++)
        sums += weights_of(scores[n], maximum);
    WORD_OF(RUN_SUMMARIES(row, SUBGROUP_INDEX % 2u), 2u * side) = bits_of(maximum);
    WORD_OF(RUN_SUMMARIES(row, SUBGROUP_INDEX % 2u), 2u * side + 1u) = bits_of(sum_of(sums));
    uint place = WORD_OF(scratch.rows[row], 3) - (args.first_column + column);
    if (place < RUN_VECTORS * 4u && column + place < args.column_count)
        WORD_OF(scratch.rows[row], 2) = WORD_OF(scratch.pool[start + place / 4u], place % 4u);
}

LANE_FUNCTION void take_strip(CONTEXT, uint first_row)
{
    KEPT_FOR (uint n = LANE; n < 2u * BLOCK_ROWS; n += LANE_COUNT)
        summarise_run(PASS, first_row + n % BLOCK_ROWS, n / BLOCK_ROWS);
}

FUNCTION uint4 merge_runs(uint4 runs)
{
    return merge_summaries(make_uint4(runs.x, runs.y, 0u, 0u), make_uint4(runs.z, runs.w, 0u, 0u));
}

LANE_FUNCTION void add_to_slots(CONTEXT)
{
    KEPT_FOR (uint row = self.thread;
              row < smaller(TILE_ROWS, args.row_count - self.tile.first_row);
              row += GROUP_THREADS) {
        uint4 summary =
            merge_summaries(merge_runs(RUN_SUMMARIES(row, 0u)), merge_runs(RUN_SUMMARIES(row, 1u)));
        store_u32x4(SLOT_OF(self.tile.first_row + row),
                    merge_summaries(scratch.rows[row], summary));
    }
}

#elif JOB == JOB_GRADIENT

/* The row's stats. A bad target makes all of its probabilities NaN. */
FUNCTION uint4 describe_row(CONTEXT, uint row)
{
    uint4 stats = load_u32x4(ROW_OF(PROJECTION_ROWS, row));
    stats.y = stats.w < args.vocabulary_size ? stats.y : NAN_BITS;
    return stats;
}

FUNCTION uint2 narrow_four(float4 gradient)
{
    return make_uint2(narrow_pair(gradient.x, gradient.y, DTYPE),
                      narrow_pair(gradient.z, gradient.w, DTYPE));
}

/* It also fills a row's last chunk with zeros, so that any width is aligned. */
LANE_FUNCTION void store_with_care(CONTEXT, uint first_row)
{
    KEPT_FOR (uint n = 0u; n < LANE_VECTORS; n++) {
        result own = result_at(PASS, first_row, n, (args.column_count + 7u) & ~7u);
        float4 gradient = gradient_at(PASS, own.sums, own.column,
                                      scratch.rows[own.row - self.tile.first_row], OPERAND_SCALE);
        if (own.exists)
            store_u32x2(ROW_OF(PROJECTION_OUT, own.row) + own.column * 2u,
                        narrow_four(zero_from(gradient, own.column, args.column_count)));
    }
}

/* Stores each gradient as a probability, or as 0 in an ignored row, and tells whether that was
 * right: whether the lane met no target. The tile is whole, and the lane keeps to one column. */
LANE_FUNCTION bool store_probabilities(CONTEXT, uint first_row)
{
    result first = result_at(PASS, first_row, 0u, args.column_count);
    uint64_t address = ROW_OF(PROJECTION_OUT, first.row) + first.column * 2u;
    uint row = LANE / STRIP_VECTORS;
    uint start = STRIP_ROW(row) + LANE % STRIP_VECTORS;
    bool has_target = false;
    UNROLLED_FOR (uint n = 0u; n < LANE_VECTORS; n++) {
        uint later = n * (LANE_COUNT / STRIP_VECTORS);
        uint4 stats = scratch.rows[first_row + row + later];
        float4 logits = floats_of(scratch.pool[start + later * STRIP_PITCH]);
        uint2 words = narrow_four(weights_of(logits, float_of(stats.x)) *
                                  (float_of(stats.y) * OPERAND_SCALE));
        store_u32x2(address + to_u64(later) * STRIDE_OF(PROJECTION_OUT),
                    to_int(stats.w) == IGNORED_TARGET ? make_uint2(0u, 0u) : words);
        has_target = has_target || stats.w - (args.first_column + first.column) < 4u;
    }
    return !has_target;
}

FUNCTION void take_strip(CONTEXT, uint first_row)
{
#if LANE_COUNT % STRIP_VECTORS == 0 && LANE_COUNT <= BLOCK_ROWS * STRIP_VECTORS
    if (!IS_RAGGED && self.tile.first_row + TILE_ROWS <= args.row_count &&
        store_probabilities(PASS, first_row))
        return;
#endif
    store_with_care(PASS, first_row);
}

#else

FUNCTION float4 load_earlier(CONTEXT, result own)
{
    if (JOB == JOB_LOGITS || args.continues == 0u || !own.exists)
        return splat4(0.0f);
    return load_vector(ROW_OF(PROJECTION_SUMS, own.row), own.column, DTYPE_F32);
}

LANE_FUNCTION void finish_strip(CONTEXT, uint first_row)
{
    float scale = mean_scale(PASS, args.views[PROJECTION_TOTALS].address);
    KEPT_FOR (uint n = 0u; n < LANE_VECTORS; n++) {
        result own = result_at(PASS, first_row, n, args.column_count);
        PRECISE float4 sums = (own.sums + load_earlier(PASS, own)) * (1.0f / OPERAND_SCALE);
        if (own.exists)
            store_four(ROW_OF(PROJECTION_OUT, own.row), own.column, args.column_count, DTYPE,
                       IS_ALIGNED(PROJECTION_OUT), sums * scale);
    }
}

/* All of a lane's loads are in flight before its first store. */
LANE_FUNCTION void park_strip(CONTEXT, uint first_row)
{
    float4 earlier[LANE_VECTORS];
    UNROLLED_FOR (uint n = 0u; n < LANE_VECTORS; n++)
        earlier[n] = load_earlier(PASS, result_at(PASS, first_row, n, args.column_count));
    UNROLLED_FOR (uint n = 0u; n < LANE_VECTORS; n++) {
        result own = result_at(PASS, first_row, n, args.column_count);
        if (own.exists)
            store_vector(ROW_OF(PROJECTION_SUMS, own.row), own.column, DTYPE_F32,
                         own.sums + earlier[n]);
    }
}

FUNCTION void take_strip(CONTEXT, uint first_row)
{
    if (JOB != JOB_LOGITS && args.finishes != 0u)
        finish_strip(PASS, first_row);
    else
        park_strip(PASS, first_row);
}

#endif

/* Groups that run together span the shorter side, so the longer one's factor is read once. */
FUNCTION output_tile locate_tile(CONTEXT, uint group)
{
    uint down = DIVIDE_UP(args.row_count, TILE_ROWS);
    uint across = DIVIDE_UP(args.column_count, TILE_COLUMNS);
    bool goes_down = args.row_count < args.column_count;
    output_tile tile = {0u, 0u, (goes_down ? group % down : group / across) * TILE_ROWS,
                        (goes_down ? group / down : group % across) * TILE_COLUMNS};
    return tile;
}

FUNCTION void project(CONTEXT, uint group)
{
    start_tile(PASS, locate_tile(PASS, group));
#if JOB == JOB_SUMMARIES || JOB == JOB_GRADIENT
    KEPT_FOR (uint row = self.thread; row < TILE_ROWS; row += GROUP_THREADS)
        scratch.rows[row] =
            describe_row(PASS, smaller(self.tile.first_row + row, args.row_count - 1u));
#endif
    multiply_tile(PASS);
    EACH_STRIP(take_strip);
#if JOB == JOB_SUMMARIES
    group_barrier();
    add_to_slots(PASS);
#endif
}

DEFINE_ENTRY(project)
