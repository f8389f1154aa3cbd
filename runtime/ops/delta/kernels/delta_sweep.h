/* Takes a state through the records of a window (delta_record.h), on any matrix vocabulary.
 *
 * Everything is transposed: a subgroup's rows are BLOCK_ROWS columns of V. Its part of the state
 * stays in accumulators, and is handed over to each product with a record, so subgroups share
 * nothing but the record in the pool. Meanwhile the next record is in flight, in the threads
 * beyond the strip if there are any, which do nothing else.
 *
 * A column in which anything comes out not finite is *spoilt*: its state is not stored, and the
 * scan takes it through the window again. So f16 cannot overflow, and NaN reaches no earlier token.
 */
#include "runtime/ops/delta/kernels/delta_record.h"

/* The pool has Q' and W, then a row of tokens for each row of K'^T and P, then the decays and the
 * strip's part of V' as they are in the record. Odd pitches avoid bank conflicts. */
#define RUN_PITCH (RUNS | 1)
#define POOL_W (CHUNK_TOKENS * ROW_PITCH)
#define POOL_K ((1 + HAS_BETA) * POOL_W)
#define POOL_P (POOL_K + KEY_SPAN * RUN_PITCH)
#define POOL_DECAYS (POOL_P + CHUNK_TOKENS * RUN_PITCH)
#define POOL_V (POOL_DECAYS + KEY_SPAN / 4)
#define STAGED_CELLS (RECORD_V + RUNS * STRIP)
#define MULTIPLIERS (STRIP / BLOCK_ROWS * LANE_COUNT)
#define FIRST_LOADER (MULTIPLIERS % GROUP_THREADS)
#define LOADERS (GROUP_THREADS - FIRST_LOADER)
#define LOADS DIVIDE_UP(STAGED_CELLS, LOADERS)

STRUCT(group_memory)
{
    uint4 pool[POOL_V + RUNS * STRIP];
    MATRIX_MEMORY
};

#define HELD_MATRICES                       \
    accumulator held_state[KEY_BLOCKS];     \
    accumulator held_updates[TOKEN_BLOCKS]; \
    accumulator held_outputs[TOKEN_BLOCKS];

STRUCT(thread_state)
{
    uint thread;
    uint loader;
    uint first_column; /* of the group's strip */
    piece own;
    uint4 fetched[PREFETCHES != 0 ? LOADS : 1];
    float magnitudes[SUM_SLOTS]; /* a sum over all results, which shows whether they are finite */
    HELD_IN_STATE
};

HELD_BESIDE_STATE

DECLARE_STATE();

#define STRIP_COLUMN(slot) (SUBGROUP_INDEX * BLOCK_ROWS + slot_row(slot))
#define OWN_COLUMN(slot) (self.first_column + STRIP_COLUMN(slot))
#define BLOCK_PLACE(block, i) ((block)*BLOCK_COLUMNS + sum_column(i))

#define LOADER_CELL(n) ((n)*LOADERS + (self.loader % LOADERS))

/* ---- Staging ---- */

FUNCTION uint pool_place(uint cell)
{
    if (cell < RECORD_K)
        return placed_row(cell / ROW_CELLS) * ROW_PITCH + cell % ROW_CELLS;
    if (cell < RECORD_P)
        return POOL_K + placed_row((cell - RECORD_K) % KEY_SPAN) * RUN_PITCH +
               (cell - RECORD_K) / KEY_SPAN;
    if (cell < RECORD_DECAYS)
        return POOL_P + placed_row((cell - RECORD_P) % CHUNK_TOKENS) * RUN_PITCH +
               (cell - RECORD_P) / CHUNK_TOKENS;
    return POOL_DECAYS + cell - RECORD_DECAYS;
}

FUNCTION uint4 fetch_cell(CONTEXT, uint64_t record, uint cell)
{
    if (cell >= RECORD_V) {
        uint index = smaller(cell, STAGED_CELLS - 1u) - RECORD_V;
        cell = RECORD_V + run_cell(VALUE_SPAN, index / STRIP,
                                   smaller(self.first_column + index % STRIP, VALUE_SPAN - 1u));
    } else if (cell >= RECORD_K && cell < RECORD_P) {
        cell = RECORD_K +
               run_cell(KEY_SPAN, (cell - RECORD_K) / KEY_SPAN, (cell - RECORD_K) % KEY_SPAN);
    }
    return prefetch_u32x4(record + cell * 16u);
}

FUNCTION void fetch_record(CONTEXT, uint64_t record)
{
#if PREFETCHES
    UNROLLED_FOR (uint n = 0u; n < LOADS; n++)
        self.fetched[n] = fetch_cell(PASS, record, LOADER_CELL(n));
#endif
}

FUNCTION void commit_record(CONTEXT, uint64_t record)
{
    UNROLLED_FOR (uint n = 0u; n < LOADS; n++) {
        uint cell = LOADER_CELL(n);
        if (cell < STAGED_CELLS)
            scratch.pool[pool_place(cell)] =
                PREFETCHES != 0 ? self.fetched[PREFETCHES * n] : fetch_cell(PASS, record, cell);
    }
}

/* ---- A chunk ---- */

/* Makes `operand` of the accumulators that `depth` spans. */
#define HAND_OVER(operand, sums, depth)                                           \
    {                                                                             \
        float handed[HANDED_ELEMENTS];                                            \
        UNROLLED_FOR (uint part = 0u; part < SUMS_PER_OPERAND; part++) {          \
            float values[SUM_ELEMENTS];                                           \
            read_sums((sums)[(depth)*SUMS_PER_OPERAND + part], values);           \
            REPEAT(SUM_ELEMENTS, i, handed[part * SUM_ELEMENTS + i] = values[i]); \
        }                                                                         \
        operand = hand_over(handed);                                              \
    }

/* Adds `operand` times a block of the pool's rows from `start`. */
#define MULTIPLY(sums, operand, start, pitch, block, depth)                                  \
    {                                                                                        \
        value_operand rows;                                                                  \
        load_columns(rows, (start) + (block)*BLOCK_COLUMNS * (pitch) + (depth)*DEPTH_CHUNKS, \
                     pitch);                                                                 \
        (sums)[block] = weigh_add(operand, rows, (sums)[block]);                             \
        PIN((sums)[block]);                                                                  \
    }

FUNCTION float staged_value(CONTEXT, uint t, uint column)
{
    uint word = WORD_OF(scratch.pool[POOL_V + t / RUN_TOKENS * STRIP + column],
                        t % RUN_TOKENS * 4u / RUN_TOKENS);
    if (RECORD_DTYPE == DTYPE_F32)
        return float_of(word);
    return t % 2u == 0u ? unpack_pair(word, RECORD_DTYPE).x : unpack_pair(word, RECORD_DTYPE).y;
}

FUNCTION void start_block(CONTEXT, uint block)
{
    float values[SUM_ELEMENTS];
    REPEAT(SUM_ELEMENTS, i,
           values[i] = staged_value(PASS, BLOCK_PLACE(block, i), STRIP_COLUMN(slot_of(i))));
    HELD(updates)[block] = make_sums(values);
    HELD(outputs)[block] = zero_sums();
}

FUNCTION void read_state(CONTEXT, uint depth)
{
    weight_operand state;
    HAND_OVER(state, HELD(state), depth);
    UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {
#if HAS_BETA
        MULTIPLY(HELD(updates), state, POOL_W, ROW_PITCH, block, depth);
#endif
        MULTIPLY(HELD(outputs), state, 0u, ROW_PITCH, block, depth);
        KEEP_ORDER();
    }
}

FUNCTION void decay_state(CONTEXT, uint block)
{
    float values[SUM_ELEMENTS];
    read_sums(HELD(state)[block], values);
    REPEAT(SUM_ELEMENTS, i, {
        uint channel = CHANNEL_GATES != 0 ? BLOCK_PLACE(block, i) : 0u;
        values[i] *= float_of(WORD_OF(scratch.pool[POOL_DECAYS + channel / 4u], channel % 4u));
    });
    HELD(state)[block] = make_sums(values);
    PIN(HELD(state)[block]);
}

FUNCTION void write_state(CONTEXT, uint depth)
{
    weight_operand updates;
    HAND_OVER(updates, HELD(updates), depth);
    UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {
        if ((block + 1u) * BLOCK_COLUMNS > depth * BLOCK_DEPTH)
            MULTIPLY(HELD(outputs), updates, POOL_P, RUN_PITCH, block, depth);
    }
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        MULTIPLY(HELD(state), updates, POOL_K, RUN_PITCH, block, depth);
        if (block % 2u == 1u)
            KEEP_ORDER();
    }
}

/* The updates count too, since handing over may turn NaN into 0. */
FUNCTION void store_block(CONTEXT, uint first, uint block)
{
    float outputs[SUM_ELEMENTS];
    float updates[SUM_ELEMENTS];
    read_sums(HELD(outputs)[block], outputs);
    read_sums(HELD(updates)[block], updates);
    REPEAT(SUM_ELEMENTS, i, self.magnitudes[slot_of(i)] += fabs(outputs[i]) + fabs(updates[i]));
    uint lane_token = first + sum_column(0u);
    uint64_t lane_place = TOKEN_ROW(self.own, DELTA_OUT, lane_token) +
                          OWN_COLUMN(0u) * (DTYPE == DTYPE_F32 ? 4u : 2u);
#define STORE_OUTPUTS(condition)                                             \
    REPEAT(SUM_ELEMENTS, i, {                                                \
        uint t = block * BLOCK_COLUMNS + element_column(i);                  \
        uint64_t place = lane_place + t * args.views[DELTA_OUT].row_stride;  \
        if (condition)                                                       \
            store_element(place, slot_row(slot_of(i)) - slot_row(0u), DTYPE, \
                          outputs[i] * args.scale);                          \
    })
    if (first + CHUNK_TOKENS <= self.own.stop && self.first_column + STRIP <= args.value_size) {
        STORE_OUTPUTS(true);
    } else {
        STORE_OUTPUTS(lane_token + t < self.own.stop && OWN_COLUMN(slot_of(i)) < args.value_size);
    }
}

FUNCTION void take_chunk(CONTEXT, uint first)
{
    REPEAT(TOKEN_BLOCKS, block, start_block(PASS, block));
    REPEAT(KEY_DEPTHS, depth, read_state(PASS, depth));
    REPEAT(KEY_BLOCKS, block, decay_state(PASS, block));
    REPEAT(TOKEN_DEPTHS, depth, write_state(PASS, depth));
    REPEAT(TOKEN_BLOCKS, block, store_block(PASS, first, block));
}

/* ---- The state ---- */

FUNCTION void load_state(CONTEXT, state_place place)
{
    float values[KEY_BLOCKS][SUM_ELEMENTS];
    REPEAT(KEY_BLOCKS, block, REPEAT(SUM_ELEMENTS, i, values[block][i] = 0.0f));
    if (place.exists) {
        REPEAT(KEY_BLOCKS, block,
               REPEAT(SUM_ELEMENTS, i,
                      values[block][i] = load_state_element(PASS, place, BLOCK_PLACE(block, i),
                                                            OWN_COLUMN(slot_of(i)))));
    }
    REPEAT(KEY_BLOCKS, block, {
        REPEAT(SUM_ELEMENTS, i, self.magnitudes[slot_of(i)] += fabs(values[block][i]));
        HELD(state)[block] = make_sums(values[block]);
    });
}

FUNCTION void finish_piece(CONTEXT, bool is_active)
{
    float values[KEY_BLOCKS][SUM_ELEMENTS];
    REPEAT(KEY_BLOCKS, block, {
        read_sums(HELD(state)[block], values[block]);
        REPEAT(SUM_ELEMENTS, i, self.magnitudes[slot_of(i)] += fabs(values[block][i]));
    });
    state_place place = state_after(PASS, self.own);
    bool stores[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, {
        uint bits = bits_of(combine_row(self.magnitudes[slot], true));
        bool is_spoilt = (bits & 0x7F800000u) == 0x7F800000u;
        bool exists = is_active && OWN_COLUMN(slot) < args.value_size;
        if (exists && sum_column(0u) == 0u)
            store_u32(SPOILT_WORD(self.own, OWN_COLUMN(slot)), is_spoilt ? 1u : 0u);
        stores[slot] = exists && place.exists && !is_spoilt;
    });
    REPEAT(KEY_BLOCKS, block,
           REPEAT(
               SUM_ELEMENTS, i, if (stores[slot_of(i)]) {
                   store_state_element(PASS, place, BLOCK_PLACE(block, i), OWN_COLUMN(slot_of(i)),
                                       values[block][i]);
               }));
}

/* Addresses are worked out again, or each would keep its registers through the whole loop. */
FUNCTION void forget_places(CONTEXT, uint key)
{
    self.thread = opaque(self.thread, key) % GROUP_THREADS;
    self.loader = opaque(self.thread - FIRST_LOADER, key);
    self.first_column = opaque(self.first_column, key);
}

FUNCTION void sweep(CONTEXT, uint group)
{
    self.thread = thread_index() % GROUP_THREADS; /* which tells the compiler its range */
    self.own = locate_strip(PASS, group);
    self.first_column = group % args.head_groups * STRIP;
    bool is_active = self.own.begin < self.own.stop;
    if (MATRICES_NEED_THE_GROUP == 0 && !is_active)
        return;
    uint64_t record = RECORD_OF(self.own, first_record(PASS, self.own.batch, self.own.start));
    self.loader = self.thread - FIRST_LOADER;
    bool loads = FIRST_LOADER == 0 || self.thread >= FIRST_LOADER;
    if (is_active && loads)
        fetch_record(PASS, record);
    state_place place = state_before(PASS, self.own);
    place.exists = place.exists && is_active && self.thread < MULTIPLIERS;
    REPEAT(SUM_SLOTS, slot, self.magnitudes[slot] = 0.0f);
    load_state(PASS, place);
    if (is_active && loads)
        commit_record(PASS, record);
    KEPT_FOR (uint first = self.own.begin; first < self.own.stop; first += CHUNK_TOKENS) {
        record += first + CHUNK_TOKENS < self.own.stop ? args.views[DELTA_RECORDS].row_stride
                                                       : to_u64(0u);
        forget_places(PASS, first);
#if FIRST_LOADER
        group_barrier();
        if (loads) {
            fetch_record(PASS, record);
        } else {
            take_chunk(PASS, first);
        }
#else
        LOADS_AND_BARRIER(fetch_record(PASS, record));
        take_chunk(PASS, first);
#endif
        group_barrier();
        if (loads)
            commit_record(PASS, record);
    }
    forget_places(PASS, group);
    finish_piece(PASS, is_active && self.thread < MULTIPLIERS);
}

DEFINE_ENTRY(sweep)
