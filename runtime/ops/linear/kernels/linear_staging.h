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

/* The pool counts in cells of 16 bytes. It has a step's V *turned*, with a row for each column,
 * then a block of columns for the norm, and then K, which is turned too when it is summed. The
 * tile's Q before the steps, and its results after them, lie over all that. */
#define TURNED_ROW (STEP / 8 | 1)
#define KEY_PITCH (KEY_CELLS | 1)
#define ROUND_VECTORS (ROUND_BLOCKS * BLOCK_COLUMNS / 4) /* of a row, stored at a time */
#define RESULT_PITCH (ROUND_VECTORS | 1)
#define POOL_NORM (STRIP * TURNED_ROW)
#define POOL_K (POOL_NORM + BLOCK_COLUMNS * TURNED_ROW)
#if SUMS_BLOCKS
#define POOL_CELLS LARGER(POOL_K + TILE_ROWS * TURNED_ROW, TILE_ROWS * RESULT_PITCH)
#else
#define POOL_CELLS LARGER(POOL_K + STEP * KEY_PITCH, TILE_ROWS * LARGER(RESULT_PITCH, KEY_PITCH))
#endif

#define ROW_LOADS(rows) DIVIDE_UP((rows)*KEY_CELLS, GROUP_THREADS)
#define PAIR_LOADS(columns) DIVIDE_UP(STEP / 2 * (columns) / 8, GROUP_THREADS)
#define KEY_LOADS (SUMS_BLOCKS != 0 ? 2 * PAIR_LOADS(TILE_ROWS) : ROW_LOADS(STEP))

STRUCT(group_memory)
{
    uint4 pool[POOL_CELLS];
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
    uint4 values[2 * PAIR_LOADS(STRIP)];
    HELD_IN_STATE
};

DECLARE_STATE();
HELD_BESIDE_STATE

#include "runtime/ops/linear/kernels/linear_head.h"

/* Tokens past the end repeat the last, until they are staged as zeros. */
FUNCTION uint4 fetch_cell(CONTEXT, uint view, uint token, uint column, bool is_whole)
{
    uint64_t row = ROW_OF(view, smaller(token, self.end - 1u));
    uint size = view == LINEAR_C ? args.value_size : args.key_size;
    return load_cell(row, column, size, is_whole);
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

FUNCTION uint placed_row(uint row)
{
    return row - row % BLOCK_COLUMNS + staged_column(row % BLOCK_COLUMNS);
}

/* ---- Turned blocks. A thread takes the same cell of two adjacent rows. ---- */

#define PAIRS_DOWN SMALLER(STEP / 2, 16)
#define PAIR_ROW(index, columns) \
    (2u * ((index) / (PAIRS_DOWN * (columns) / 8) * PAIRS_DOWN + (index) % PAIRS_DOWN))
#define PAIR_COLUMN(index, columns) ((index) / PAIRS_DOWN % ((columns) / 8) * 8u)

/* Names `n`, `row` and `column` for each of a thread's pairs. */
#define EACH_PAIR(columns, statement)                                        \
    UNROLLED_FOR (uint n = 0u; n < PAIR_LOADS(columns); n++) {               \
        uint row = PAIR_ROW(n * GROUP_THREADS + self.thread, columns);       \
        uint column = PAIR_COLUMN(n * GROUP_THREADS + self.thread, columns); \
        if (row < STEP) {                                                    \
            statement;                                                       \
        }                                                                    \
    }

FUNCTION void store_pair(CONTEXT, uint start, uint row, uint column, uint4 first, uint4 second)
{
    uint4 even = (first & 0xFFFFu) | (second << 16);
    uint4 odd = (first >> 16) | (second & 0xFFFF0000u);
    uint words[CHUNK_ELEMENTS] = {even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w};
    REPEAT(8, i, {
        uint place = start == POOL_K ? column + i : placed_row(column + i);
        WORD_OF(scratch.pool[start + place * TURNED_ROW + row / 8u], row / 2u % 4u) = words[i];
    });
}

/* Every column of the norm's block is the same, so every lane gets its rows' denominators. */
FUNCTION void fill_norm_block(CONTEXT, uint first_channel, float factor, bool with_ones)
{
    KEPT_FOR (uint index = self.thread; index < BLOCK_COLUMNS * STEP / 2; index += GROUP_THREADS) {
        uint pair = index % (STEP / 2);
        float2 norms = make_float2(1.0f, 1.0f);
        if (!with_ones) {
            uint64_t row = self.slot + NORM_START * 4u;
            uint channel = first_channel + 2u * pair;
            norms = factor * make_float2(load_or_zero(row, channel, args.key_size, DTYPE_F32),
                                         load_or_zero(row, channel + 1u, args.key_size, DTYPE_F32));
        }
        WORD_OF(scratch.pool[POOL_NORM + index / (STEP / 2) * TURNED_ROW + pair / 4u], pair % 4u) =
            pack_pair(norms.x, norms.y, DTYPE);
    }
}

FUNCTION float4 state_vector(CONTEXT, uint channel, uint column)
{
    uint64_t row = self.slot + smaller(channel, args.key_size - 1u) * args.value_pitch * 4u;
    return zero_from(load_vector(row, smaller(column, args.value_pitch - 4u), DTYPE_F32), column,
                     channel < args.key_size ? args.value_size : 0u);
}

FUNCTION uint4 state_cell(CONTEXT, uint channel, uint column, float factor)
{
    return pack_chunk(state_vector(PASS, channel, self.first_column + column) * factor,
                      state_vector(PASS, channel, self.first_column + column + 4u) * factor, DTYPE);
}

/* A step of the state's rows takes the place of V. */
FUNCTION void stage_state(CONTEXT, uint first_channel, float factor)
{
    EACH_PAIR(STRIP, store_pair(PASS, 0u, row, column,
                                state_cell(PASS, first_channel + row, column, factor),
                                state_cell(PASS, first_channel + row + 1u, column, factor)));
    fill_norm_block(PASS, first_channel, factor, false);
}

/* ---- A step of tokens ---- */

FUNCTION void fetch_tokens(CONTEXT, uint first, bool is_whole)
{
    EACH_PAIR(STRIP,
              REPEAT(2, i,
                     self.values[2u * n + i] = fetch_cell(PASS, LINEAR_C, first + row + i,
                                                          self.first_column + column, is_whole)));
#if SUMS_BLOCKS
    EACH_PAIR(TILE_ROWS,
              REPEAT(2, i,
                     self.keys[2u * n + i] = fetch_cell(PASS, LINEAR_B, first + row + i,
                                                        self.first_row + column, is_whole)));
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
    EACH_PAIR(STRIP,
              store_pair(PASS, 0u, row, column, self.values[2u * n], self.values[2u * n + 1u]));
#if SUMS_BLOCKS
    EACH_PAIR(TILE_ROWS, store_pair(PASS, POOL_K, row, column,
                                    feature_cell(PASS, self.keys[2u * n], first + row,
                                                 self.first_row + column),
                                    feature_cell(PASS, self.keys[2u * n + 1u], first + row + 1u,
                                                 self.first_row + column)));
#else
    UNROLLED_FOR (uint n = 0u; n < KEY_LOADS; n++) {
        uint row = (n * GROUP_THREADS + self.thread) / KEY_CELLS;
        uint cell = (n * GROUP_THREADS + self.thread) % KEY_CELLS;
        if (row < STEP)
            scratch.pool[POOL_K + placed_row(row) * KEY_PITCH + cell] =
                feature_cell(PASS, self.keys[n], first + row, cell * 8u);
    }
#endif
}

FUNCTION void stage_queries(CONTEXT, bool is_whole)
{
    uint4 cells[ROW_LOADS(TILE_ROWS)];
    UNROLLED_FOR (uint n = 0u; n < ROW_LOADS(TILE_ROWS); n++) {
        uint index = n * GROUP_THREADS + self.thread;
        cells[n] = fetch_cell(PASS, LINEAR_A, self.first_row + index / KEY_CELLS,
                              index % KEY_CELLS * 8u, is_whole);
    }
    UNROLLED_FOR (uint n = 0u; n < ROW_LOADS(TILE_ROWS); n++) {
        uint row = (n * GROUP_THREADS + self.thread) / KEY_CELLS;
        uint cell = (n * GROUP_THREADS + self.thread) % KEY_CELLS;
        if (row < TILE_ROWS)
            scratch.pool[row * KEY_PITCH + cell] =
                feature_cell(PASS, cells[n], self.first_row + row, cell * 8u);
    }
}
