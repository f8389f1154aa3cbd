/* The sizes and the state of delta_sweep.h, and how it brings a chunk into the pool. */
#include "runtime/ops/delta/kernels/delta_record.h"

/* The pool has the rows of q and k, then the record up to its own rows, then the strip's part of v.
 * Odd pitches avoid bank conflicts. */
#define RUN_PITCH (RUNS | 1)
#define STRIP_CELLS (STRIP / RUN_TOKENS)
#define STRIP_PITCH (STRIP_CELLS | 1)
#define POOL_KEYS (CHUNK_TOKENS * ROW_PITCH)
#define POOL_TURNED(row) (READING_SIDES * POOL_KEYS + (row)*RUN_PITCH)
#define POOL_WEIGHTS POOL_TURNED(TURNED_ROWS)
#define POOL_DECAYS (POOL_WEIGHTS + CHUNK_TOKENS)
#define POOL_V (POOL_WEIGHTS + RECORD_ROWS - RECORD_WEIGHTS)

#define MULTIPLIERS (STRIP / BLOCK_ROWS * LANE_COUNT)
#define MULTIPLIES (LOADERS == 0 || self.thread < MULTIPLIERS)
#define COPIERS (LOADERS != 0 ? LOADERS : GROUP_THREADS)
#define ACROSS(cells) ((cells) > 4 ? 8u : 4u) /* copiers that share a row */
#define ROW_LOADS(cells) \
    DIVIDE_UP(CHUNK_TOKENS *DIVIDE_UP(cells, ACROSS(cells)) * ACROSS(cells), COPIERS)
#define TURNED_LOADS DIVIDE_UP(RECORD_WEIGHTS, COPIERS)
#define WEIGHT_LOADS DIVIDE_UP(RECORD_ROWS - RECORD_WEIGHTS, COPIERS)
#define RECORD_LOADS (TURNED_LOADS + WEIGHT_LOADS)
#define LOADS (RECORD_LOADS + ROW_LOADS(STRIP_CELLS) + READING_SIDES * ROW_LOADS(ROW_CELLS))

STRUCT(group_memory)
{
    uint4 pool[POOL_V + CHUNK_TOKENS * STRIP_PITCH];
    MATRIX_MEMORY
};

#define HELD_MATRICES                       \
    accumulator held_state[KEY_BLOCKS];     \
    accumulator held_updates[TOKEN_BLOCKS]; \
    accumulator held_outputs[TOKEN_BLOCKS];

STRUCT(thread_state)
{
    uint thread;
    uint first_column; /* of the group's strip */
    piece own;
    uint64_t records; /* the piece's first */
    uint4 fetched[LOADERS != 0 ? LOADS : 1];
    float magnitudes[SUM_SLOTS]; /* a sum over all results, which shows whether they are finite */
    HELD_IN_STATE
};

HELD_BESIDE_STATE

DECLARE_STATE();

#define STRIP_COLUMN(slot) (SUBGROUP_INDEX * BLOCK_ROWS + slot_row(slot))
#define OWN_COLUMN(slot) (self.first_column + STRIP_COLUMN(slot))
#define BLOCK_PLACE(block, i) ((block)*BLOCK_COLUMNS + sum_column(i))

/* ---- Staging. Places past the last token, channel or column repeat it. ---- */

#define FETCHES 1u
#define COMMITS 2u
#define COPIER ((self.thread - (LOADERS != 0 ? MULTIPLIERS : 0)) % COPIERS)

/* Every place is a sum of the weighted bits of an index, so a copier's places lie constants apart.
 * No compiler sees that by itself. */
#define SPREAD(place, shape, load) (opaque(place(shape, COPIER), 1u) + place(shape, (load)*COPIERS))

FUNCTION uint token_at(uint cells, uint index)
{
    return index / ACROSS(cells) % CHUNK_TOKENS;
}

FUNCTION uint cell_at(uint cells, uint index)
{
    return index / (ACROSS(cells) * CHUNK_TOKENS) * ACROSS(cells) + index % ACROSS(cells);
}

FUNCTION uint row_place(uint cells, uint index)
{
    return placed_row(token_at(cells, index)) * (cells | 1u) + cell_at(cells, index);
}

/* The inverse of turned_cell, in the pool. */
FUNCTION uint turned_place(uint runs, uint index)
{
    return placed_row(index / (8u * runs) * 8u + index % 8u) * (runs | 1u) + index / 8u % runs;
}

FUNCTION void move_cell(CONTEXT, uint moves, uint load, uint64_t address, uint dtype, bool exists,
                        uint place)
{
    load = LOADERS != 0 ? load : 0u;
    if ((moves & FETCHES) != 0u)
        self.fetched[load] = dtype == RECORD_DTYPE ? prefetch_u32x4(address)
                                                   : words_of(load_vector(address, 0u, dtype));
    if ((moves & COMMITS) != 0u && exists)
        scratch.pool[place] = self.fetched[load];
}

FUNCTION void move_record(CONTEXT, uint moves, uint64_t record)
{
    UNROLLED_FOR (uint load = 0u; load < RECORD_LOADS; load++) {
        bool is_turned = load < TURNED_LOADS;
        uint start = is_turned ? load * COPIERS : RECORD_WEIGHTS + (load - TURNED_LOADS) * COPIERS;
        uint end = is_turned ? RECORD_WEIGHTS : RECORD_ROWS;
        bool exists = start + COPIERS <= end || start + COPIER < end;
        move_cell(PASS, moves, load, record + (exists ? COPIER * 16u : 0u) + to_u64(start * 16u),
                  RECORD_DTYPE, exists,
                  is_turned ? POOL_TURNED(0) + SPREAD(turned_place, RUNS, load)
                            : POOL_WEIGHTS + start - RECORD_WEIGHTS + COPIER);
    }
}

/* `view` is a constant: DELTA_Q, DELTA_K or DELTA_V. */
FUNCTION void move_rows(CONTEXT, uint moves, uint64_t record, uint first, uint view)
{
    bool of_values = view == DELTA_V;
    bool is_recorded = CHANNEL_GATES != 0 && !of_values;
    uint cells = of_values ? STRIP_CELLS : ROW_CELLS;
    uint first_load = RECORD_LOADS + (of_values ? READING_SIDES : view) * ROW_LOADS(ROW_CELLS);
    UNROLLED_FOR (uint load = 0u; load < ROW_LOADS(cells); load++) {
        uint t = token_at(cells, load * COPIERS + COPIER);
        uint cell = cell_at(cells, load * COPIERS + COPIER);
        uint column = smaller(cell * RUN_TOKENS + (of_values ? self.first_column : 0u),
                              (of_values ? args.value_size : args.key_size) - RUN_TOKENS);
        uint64_t row = is_recorded
                           ? record + (RECORD_ROWS + (view * CHUNK_TOKENS + t) * ROW_CELLS) * 16u
                           : TOKEN_ROW(self.own, view, smaller(first + t, self.own.stop - 1u));
        uint dtype = is_recorded ? RECORD_DTYPE : DTYPE;
        move_cell(PASS, moves, first_load + load, row + column * (dtype == DTYPE_F32 ? 4u : 2u),
                  dtype, cell < cells,
                  (of_values ? POOL_V : view * POOL_KEYS) + SPREAD(row_place, cells, load));
    }
}

FUNCTION void move_chunk(CONTEXT, uint moves, uint first)
{
    uint chunk = (smaller(first, self.own.stop - 1u) - self.own.begin) / CHUNK_TOKENS;
    uint64_t record = self.records + chunk * args.views[DELTA_RECORDS].row_stride;
    move_record(PASS, moves, record);
    move_rows(PASS, moves, record, first, DELTA_Q);
#if HAS_BETA
    move_rows(PASS, moves, record, first, DELTA_K);
#endif
    move_rows(PASS, moves, record, first, DELTA_V);
}
