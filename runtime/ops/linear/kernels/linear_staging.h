/* The sizes and the state of linear_matrix.h, and how it brings operands into the pool. */
#include "runtime/kernels/form_io.h"
#include "runtime/kernels/operand_chunks.h"
#include "runtime/kernels/repeat.h"

#include "runtime/ops/linear/kernels/linear_args.h"

DECLARE_ARGS(linear_args);

#define TILE_ROWS (GROUP_THREADS / LANE_COUNT * BLOCK_ROWS)
#define STRIP (OUT_BLOCKS * BLOCK_COLUMNS)
#define STEP (STEP_DEPTHS * BLOCK_DEPTH)
#define STEP_BLOCKS (STEP_DEPTHS * SUMS_PER_OPERAND)
#define KEY_CELLS (KEY_DEPTHS * DEPTH_CHUNKS)

/* A *deep* block has a step of rows that are a product's depth. With TURNS_ROWS a thread takes the
 * same cell of two adjacent rows, and turns them. */
#define ROW_RUN (1 + TURNS_ROWS)
#define ACROSS(columns) ((columns) > 32 ? 8 : (columns) > 16 ? 4 : 2)
#define DEEP_PASSES(columns) DIVIDE_UP(STEP / ROW_RUN, GROUP_THREADS / ACROSS(columns))
#define DEEP_RUNS(columns) (DEEP_PASSES(columns) * DIVIDE_UP((columns) / 8, ACROSS(columns)))
#if TURNS_ROWS
#define DEEP_PITCH(columns) TURNED_PITCH(STEP)
#define DEEP_CELLS(columns) ((columns) / BLOCK_COLUMNS * TURNED_BLOCK_CHUNKS(STEP))
#define DEEP_PLACE(columns, column, depth) (DEEP_CELLS(column) + (depth)*DEPTH_CHUNKS)
#define load_deep_rows load_rows
#define load_deep_columns load_columns
#else
#define DEEP_PITCH(columns) ((columns) / 8 | 1)
#define DEEP_CELLS(columns) (STEP * DEEP_PITCH(columns))
#define DEEP_PLACE(columns, column, depth) \
    ((depth)*BLOCK_DEPTH * DEEP_PITCH(columns) + (column) / 8)
#define load_deep_rows load_rows_by_depth
#define load_deep_columns load_depths
#endif

/* The pool counts in cells of 16 bytes. It has a step's V as a deep block, with one more block of
 * columns for the norm, and then K, which is deep too when it is summed. The tile's Q before the
 * steps, and its results after them, lie over all that. */
#define VALUE_COLUMNS (STRIP + BLOCK_COLUMNS)
#define KEY_PITCH (KEY_CELLS | 1)
#define ROUND_VECTORS (ROUND_BLOCKS * BLOCK_COLUMNS / 4) /* of a row, stored at a time */
#define RESULT_PITCH (ROUND_VECTORS | 1)
#define POOL_K DEEP_CELLS(VALUE_COLUMNS)
#if SUMS_BLOCKS
#define POOL_CELLS LARGER(POOL_K + DEEP_CELLS(TILE_ROWS), TILE_ROWS * RESULT_PITCH)
#else
#define POOL_CELLS LARGER(POOL_K + STEP * KEY_PITCH, TILE_ROWS * LARGER(RESULT_PITCH, KEY_PITCH))
#endif

#define ROW_LOADS(rows) DIVIDE_UP((rows)*KEY_CELLS, GROUP_THREADS)
#define KEY_LOADS (SUMS_BLOCKS != 0 ? ROW_RUN * DEEP_RUNS(TILE_ROWS) : ROW_LOADS(STEP))
#define VALUE_LOADS (ROW_RUN * DEEP_RUNS(STRIP))

STRUCT(group_memory)
{
    uint4 pool[POOL_CELLS];
    float norms[KEY_DEPTHS * BLOCK_DEPTH];
    uint largest_norm; /* these two are the bits of floats */
    uint largest_feature;
    MATRIX_MEMORY
};

#define HELD_MATRICES                                                 \
    register_operand held_queries[SUMS_BLOCKS != 0 ? 1 : KEY_DEPTHS]; \
    accumulator held_totals[OUT_BLOCKS + 1];

STRUCT(thread_state)
{
    uint thread;
    uint batch;
    uint head;
    uint first_row; /* a token, or in a block's sum a channel */
    uint first_column;
    uint end; /* of the tokens that the group sees */
    uint64_t slot;
    uint largest_feature;
    uint4 keys[KEY_LOADS];
    uint4 values[VALUE_LOADS];
    uint4 queries[ROW_LOADS(TILE_ROWS)];
    uint4 state[VALUE_LOADS][2];
    HELD_IN_STATE
};

DECLARE_STATE();
HELD_BESIDE_STATE

#include "runtime/kernels/matrix_chunks.h"
#include "runtime/ops/linear/kernels/linear_head.h"

/* Tokens past the end repeat the last, until they are staged as zeros. Past the row's end it gives
 * anything. A branch parts the gathers, or their loads would set the count of registers. */
FUNCTION uint4 fetch_cell(CONTEXT, uint view, uint token, uint column, bool is_whole)
{
    uint64_t row = ROW_OF(view, smaller(token, self.end - 1u));
    uint size = view == LINEAR_C ? args.value_size : args.key_size;
    if (is_whole)
        return prefetch_u32x4(row + smaller(column, size - 8u) * 2u);
    if (column >= size)
        return make_uint4(0u, 0u, 0u, 0u);
    return gather_chunk(row, column, size);
}

FUNCTION uint feature_pair(CONTEXT, uint word)
{
    float2 u = unpack_pair(word, DTYPE) + args.shift;
    float first = feature(u.x);
    float second = feature(u.y);
    if (SUMS_BLOCKS == 0)
        self.largest_feature = max(self.largest_feature, max(bits_of(first), bits_of(second)));
    return narrow_pair(first, second, DTYPE);
}

FUNCTION uint kept_bits(uint column, uint end)
{
    return column + 1u < end ? ~0u : column < end ? 0xFFFFu : 0u;
}

FUNCTION uint4 feature_cell(CONTEXT, uint4 cell, uint token, uint column)
{
    uint4 features = make_uint4(feature_pair(PASS, cell.x), feature_pair(PASS, cell.y),
                                feature_pair(PASS, cell.z), feature_pair(PASS, cell.w));
    if (token >= self.end || column + 8u > args.key_size) {
        uint end = token < self.end ? args.key_size : 0u;
        features &= make_uint4(kept_bits(column, end), kept_bits(column + 2u, end),
                               kept_bits(column + 4u, end), kept_bits(column + 6u, end));
    }
    return features;
}

/* ---- Deep blocks ---- */

FUNCTION chunk_place place_run(CONTEXT, uint columns, uint run)
{
    block_shape shape = {STEP, columns / 8u, ACROSS(columns), ROW_RUN};
    return place_chunk(shape, self.thread, run % DEEP_PASSES(columns), run / DEEP_PASSES(columns));
}

/* Names `load`, `row` and `column` for each of a thread's cells. */
#define EACH_CELL(columns, statement)                                            \
    UNROLLED_FOR (uint load = 0u; load < ROW_RUN * DEEP_RUNS(columns); load++) { \
        chunk_place place = place_run(PASS, columns, load / ROW_RUN);            \
        uint row = place.row + load % ROW_RUN;                                   \
        uint column = place.chunk * CHUNK_ELEMENTS;                              \
        statement;                                                               \
    }

FUNCTION void store_run(CONTEXT, uint start, uint row, uint cell, uint4 first, uint4 last)
{
#if TURNS_ROWS
    store_turned(PASS, start, STEP, row, cell, first, last, start == 0u);
#else
    scratch.pool[start + row * DEEP_PITCH(start == 0u ? VALUE_COLUMNS : TILE_ROWS) + cell] = first;
#endif
}

#define STORE_DEEP(start, columns, cells)                                          \
    UNROLLED_FOR (uint run = 0u; run < DEEP_RUNS(columns); run++) {                \
        chunk_place place = place_run(PASS, columns, run);                         \
        if (place.exists)                                                          \
            store_run(PASS, start, place.row, place.chunk, (cells)[run * ROW_RUN], \
                      (cells)[run * ROW_RUN + TURNS_ROWS]);                        \
    }

FUNCTION uint4 norm_cell(CONTEXT, uint channel, float factor, bool is_one)
{
    float norm = is_one ? 1.0f : scratch.norms[channel % (KEY_DEPTHS * BLOCK_DEPTH)] * factor;
    uint pair = pack_pair(norm, norm, DTYPE);
    return make_uint4(pair, pair, pair, pair);
}

/* Every column of the norm's block is the same, so every lane gets its rows' denominators. */
FUNCTION void fill_norm_block(CONTEXT, uint first_channel, float factor, bool with_ones)
{
    KEPT_FOR (uint index = self.thread; index < STEP / ROW_RUN * BLOCK_COLUMNS / 8;
              index += GROUP_THREADS) {
        uint row = index % (STEP / ROW_RUN) * ROW_RUN;
        store_run(PASS, 0u, row, STRIP / 8 + index / (STEP / ROW_RUN),
                  norm_cell(PASS, first_channel + row, factor, with_ones),
                  norm_cell(PASS, first_channel + row + TURNS_ROWS, factor, with_ones));
    }
}

/* ---- A step of the state's rows, which takes the place of V ---- */

FUNCTION void fetch_state(CONTEXT, uint first_channel)
{
    EACH_CELL(STRIP, REPEAT(2, i, {
                  uint element =
                      smaller(first_channel + row, args.key_size - 1u) * args.value_pitch +
                      smaller(self.first_column + column + 4u * i, args.value_pitch - 4u);
                  self.state[load][i] = prefetch_u32x4(self.slot + element * 4u);
              }));
}

/* Rows past the last repeat it, and meet zeros in Q. */
FUNCTION void commit_state(CONTEXT, uint first_channel, float factor)
{
    uint4 cells[VALUE_LOADS];
    EACH_CELL(STRIP, {
        column += self.first_column;
        float4 low = zero_from(floats_of(self.state[load][0]), column, args.value_size);
        float4 high = zero_from(floats_of(self.state[load][1]), column + 4u, args.value_size);
        cells[load] = pack_chunk(low * factor, high * factor, DTYPE);
    });
    STORE_DEEP(0u, STRIP, cells);
    fill_norm_block(PASS, first_channel, factor, false);
}

/* ---- A step of tokens ---- */

FUNCTION void fetch_tokens(CONTEXT, uint first, bool is_whole)
{
    EACH_CELL(STRIP, self.values[load] = fetch_cell(PASS, LINEAR_C, first + row,
                                                    self.first_column + column, is_whole));
#if SUMS_BLOCKS
    EACH_CELL(TILE_ROWS, self.keys[load] = fetch_cell(PASS, LINEAR_B, first + row,
                                                      self.first_row + column, is_whole));
#else
    UNROLLED_FOR (uint n = 0u; n < KEY_LOADS; n++) {
        uint index = n * GROUP_THREADS + self.thread;
        self.keys[n] =
            fetch_cell(PASS, LINEAR_B, first + index / KEY_CELLS, index % KEY_CELLS * 8u, is_whole);
    }
#endif
}

FUNCTION void fetch_step(CONTEXT, uint first)
{
    if (args.whole_cells != 0u)
        fetch_tokens(PASS, first, true);
    else
        fetch_tokens(PASS, first, false);
}

/* V needs no zeros: where it repeats, its weights are 0 or its columns are not stored. */
FUNCTION void commit_step(CONTEXT, uint first)
{
    STORE_DEEP(0u, STRIP, self.values);
#if SUMS_BLOCKS
    EACH_CELL(TILE_ROWS, self.keys[load] = feature_cell(PASS, self.keys[load], first + row,
                                                        self.first_row + column));
    STORE_DEEP(POOL_K, TILE_ROWS, self.keys);
#else
    UNROLLED_FOR (uint n = 0u; n < KEY_LOADS; n++) {
        uint row = (n * GROUP_THREADS + self.thread) / KEY_CELLS;
        uint cell = (n * GROUP_THREADS + self.thread) % KEY_CELLS;
        if (row < STEP)
            scratch.pool[POOL_K + staged_row(row) * KEY_PITCH + cell] =
                feature_cell(PASS, self.keys[n], first + row, cell * 8u);
    }
#endif
}

FUNCTION void fetch_queries(CONTEXT, bool is_whole)
{
    UNROLLED_FOR (uint n = 0u; n < ROW_LOADS(TILE_ROWS); n++) {
        uint index = n * GROUP_THREADS + self.thread;
        self.queries[n] = fetch_cell(PASS, LINEAR_A, self.first_row + index / KEY_CELLS,
                                     index % KEY_CELLS * 8u, is_whole);
    }
}

FUNCTION void commit_queries(CONTEXT)
{
    UNROLLED_FOR (uint n = 0u; n < ROW_LOADS(TILE_ROWS); n++) {
        uint row = (n * GROUP_THREADS + self.thread) / KEY_CELLS;
        uint cell = (n * GROUP_THREADS + self.thread) % KEY_CELLS;
        if (row < TILE_ROWS)
            scratch.pool[row * KEY_PITCH + cell] =
                feature_cell(PASS, self.queries[n], self.first_row + row, cell * 8u);
    }
}
