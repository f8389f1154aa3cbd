/* Brings a step of the streamed tensors into the pool. Fetching and committing are apart, so that
 * the loads are in flight while the step before is multiplied. `pair` is always a constant. */
#ifndef AK_KERNELS_BACKWARD_MATRIX_STAGING_H
#define AK_KERNELS_BACKWARD_MATRIX_STAGING_H

#include "runtime/ops/attention/kernels/backward_matrix_tile.h"

#include "runtime/kernels/matrix_chunks.h"

#define STREAMED(pair) OF_PAIR(pair, STREAMED_QK, STREAMED_VO)
#define IS_TURNED(pair) (TURNS_ROWS != 0 && ((pair) == QK || OWNS_KEYS != 0))
#define RUN (TURNS_ROWS + 1u)
#define ACROSS(pair) OF_PAIR(pair, to_uint(QK_ACROSS), to_uint(VO_ACROSS))
#define CHUNKS_OF(pair) OF_PAIR(pair, to_uint(QK_CHUNKS), to_uint(VO_CHUNKS))
#define PASSES(pair) DIVIDE_UP(STEP_ROWS / RUN, GROUP_THREADS / ACROSS(pair))
#define LOADS(pair) DIVIDE_UP(CHUNKS_OF(pair), ACROSS(pair))
#define STORED_START(buffer_index, pair) ((buffer_index)*BUFFER_CHUNKS + (pair)*VO_START)
#define TURNED_START(buffer_index, pair) \
    (STORED_START(buffer_index, pair) + STEP_ROWS * PITCH_OF(pair))
#define LAST_STREAMED_ROW \
    (max(OWNS_KEYS != 0 ? self.work.tile.q_len : self.work.tile.kv_len, 1u) - 1u)

FUNCTION chunk_place place_streamed(uint pair, uint thread, uint pass, uint load)
{
    block_shape shape = {STEP_ROWS, CHUNKS_OF(pair), ACROSS(pair), RUN};
    return place_chunk(shape, thread, pass, load);
}

/* Chunks past a row's end are zeros. */
FUNCTION bool is_in_row(uint pair, uint load, uint chunk)
{
    return SMALLER((load + 1u) * ACROSS(pair), CHUNKS_OF(pair)) * CHUNK_ELEMENTS <= SIZE_OF(pair) ||
           chunk * CHUNK_ELEMENTS < SIZE_OF(pair);
}

/* ---- Which step is next ---- */

LANE_FUNCTION void find_first_step(CONTEXT, uint index)
{
    attention_tile tile = self.work.tile;
    self.next = locate_step(PASS, self.work, index, STEP_ROWS);
    self.next_heads[QK] = input_address(PASS, tile, STREAMED_QK, self.next.head, 0u);
    self.next_heads[VO] = input_address(PASS, tile, STREAMED_VO, self.next.head, 0u);
    self.place = self.next;
    self.buffer_index = self.next_index = 0u;
    attention_row query = locate_query(tile, self.next.head, 0u);
    self.next_terms = ADDRESS_OF_ROW(VIEW_TERMS, query);
}

FUNCTION backward_step step_after(CONTEXT, backward_step step)
{
    step.first_row += STEP_ROWS;
    backward_step in_next_head = {step.head + 1u, self.work.range.begin};
    bool has_more_heads = in_next_head.head < (self.work.tile.first_head + 1u) * args.group_size;
    if (OWNS_KEYS != 0 && step.first_row >= self.work.range.end && has_more_heads)
        return in_next_head;
    return step;
}

/* After the last step come rows past the range, which are loaded and not used. */
FUNCTION void find_next_step(CONTEXT)
{
    uint head = self.next.head;
    self.next = step_after(PASS, self.next);
    self.next_index = (self.next_index + 1u) % BUFFER_COUNT;
    if (self.next.head != head) {
        RARE_PATH();
        self.next_heads[QK] += args.views[STREAMED_QK].head_stride;
        self.next_heads[VO] += args.views[STREAMED_VO].head_stride;
        self.next_terms += args.views[VIEW_TERMS].head_stride;
    }
}

/* Rows past the sequence repeat its last. */
FUNCTION uint64_t streamed_address(CONTEXT, uint pair, uint row, uint byte)
{
    return self.next_heads[pair] + byte +
           to_u64(smaller(self.next.first_row + row, LAST_STREAMED_ROW)) *
               to_u64(to_uint(args.views[STREAMED(pair)].row_stride));
}

/* ---- Fetching ---- */

FUNCTION void fetch_rows(CONTEXT, uint pair)
{
    UNROLLED_FOR (uint n = 0u; n < PASSES(pair) * RUN; n++) {
        chunk_place first = place_streamed(pair, self.thread, n / RUN, 0u);
        uint first_chunk = is_in_row(pair, 0u, first.chunk) ? first.chunk : 0u;
        uint64_t address = streamed_address(PASS, pair, first.row + n % RUN, first_chunk * 16u);
        UNROLLED_FOR (uint load = 0u; load < LOADS(pair); load++) {
            uint further = load * ACROSS(pair);
            bool exists = (further + ACROSS(pair)) * CHUNK_ELEMENTS <= SIZE_OF(pair) ||
                          (first_chunk + further) * CHUNK_ELEMENTS < SIZE_OF(pair);
            self.fetched[pair][n][load] = prefetch_u32x4(address + (exists ? further * 16u : 0u));
        }
    }
}

/* Rows that are not aligned skip the registers, which are cleared so that their old values do not
 * stay alive. */
LANE_FUNCTION void fetch_step(CONTEXT, bool is_aligned)
{
    if (is_aligned) {
        fetch_rows(PASS, QK);
        fetch_rows(PASS, VO);
    } else {
        UNROLLED_FOR (uint n = 0u; n < 2u * MOST_PASSES * RUN * MOST_LOADS; n++)
            self.fetched[n % 2u][n / 2u / MOST_LOADS][n / 2u % MOST_LOADS] =
                make_uint4(0u, 0u, 0u, 0u);
    }
#if OWNS_KEYS
    UNROLLED_FOR (uint load = 0u; load < TERM_LOADS; load++) {
        uint query = smaller(self.next.first_row + (load * GROUP_THREADS + self.thread) / 4u,
                             LAST_STREAMED_ROW);
        self.fetched_terms[load] =
            float_of(prefetch_u32(self.next_terms + (query * TERM_BYTES + self.thread % 4u * 4u)));
    }
#endif
}

/* ---- Committing ---- */

/* Where a chunk lies as it is stored. The thread's first chunk comes first in the sum, so that the
 * compiler sees the others differ from it by constants. */
FUNCTION uint stored_index(uint buffer_index, uint pair, uint thread, uint pass, uint load,
                           uint in_run)
{
    chunk_place first = place_streamed(pair, thread, 0u, 0u);
    uint further_rows = pass * (GROUP_THREADS / ACROSS(pair) * RUN);
    uint row = first.row + in_run + further_rows % BLOCK_COLUMNS;
    uint base = buffer_index * BUFFER_CHUNKS + staged_row(row) * PITCH_OF(pair) + first.chunk;
    return base + (pair * VO_START + further_rows / BLOCK_COLUMNS * BLOCK_COLUMNS * PITCH_OF(pair) +
                   load * ACROSS(pair));
}

#define STORED_CHUNK(in_run) \
    scratch.pool[stored_index(buffer_index, pair, thread, pass, load, in_run)]

/* A thread's chunk of RUN adjacent rows. */
FUNCTION void store_run(CONTEXT, uint buffer_index, uint pair, uint thread, uint pass, uint load,
                        uint4 first, uint4 second)
{
    STORED_CHUNK(0u) = first;
    if (RUN == 2u)
        STORED_CHUNK(1u) = second;
    chunk_place place = place_streamed(pair, thread, pass, load);
    if (IS_TURNED(pair))
        store_turned(PASS, TURNED_START(buffer_index, pair), STEP_ROWS, place.row, place.chunk,
                     first, second, true);
}

FUNCTION void commit_rows(CONTEXT, uint pair)
{
    uint4 zeros = make_uint4(0u, 0u, 0u, 0u);
    UNROLLED_FOR (uint n = 0u; n < PASSES(pair) * LOADS(pair); n++) {
        uint pass = n / LOADS(pair);
        uint load = n % LOADS(pair);
        chunk_place place = place_streamed(pair, self.thread, pass, load);
        bool in_row = is_in_row(pair, load, place.chunk);
        if (place.exists)
            store_run(PASS, self.next_index, pair, self.thread, pass, load,
                      in_row ? self.fetched[pair][pass * RUN][load] : zeros,
                      in_row ? self.fetched[pair][pass * RUN + RUN - 1u][load] : zeros);
        KEEP_ORDER();
    }
}

/* `pass`, `load` and `place` name each of a thread's chunks in turn, in little code. */
#define EACH_PLACE(statement)                                                    \
    KEPT_FOR (uint n = 0u; n < PASSES(pair) * LOADS(pair) + UNKNOWN_ZERO; n++) { \
        uint thread = anchored(self.thread, self.next.first_row);                \
        uint pass = n / LOADS(pair);                                             \
        uint load = n % LOADS(pair);                                             \
        chunk_place place = place_streamed(pair, thread, pass, load);            \
        if (place.exists)                                                        \
            statement;                                                           \
    }

FUNCTION uint4 gather_streamed(CONTEXT, uint pair, uint row, uint chunk)
{
    return gather_chunk(streamed_address(PASS, pair, row, 0u), chunk * CHUNK_ELEMENTS,
                        SIZE_OF(pair));
}

FUNCTION void gather_rows(CONTEXT, uint pair)
{
    EACH_PLACE(store_run(PASS, self.next_index, pair, thread, pass, load,
                         gather_streamed(PASS, pair, place.row, place.chunk),
                         gather_streamed(PASS, pair, place.row + RUN - 1u, place.chunk)));
}

/* The logarithm of a query's factor joins the exponent, which saves a multiply for each key. */
FUNCTION float logarithm_of(float factor, bool exists)
{
    return !exists || factor == 0.0f ? HIDDEN_SCORE : log2(factor);
}

FUNCTION void commit_queries(CONTEXT)
{
#if OWNS_KEYS
    UNROLLED_FOR (uint load = 0u; load < TERM_LOADS; load++) {
        uint row = (load * GROUP_THREADS + self.thread) / 4u;
        float term = self.fetched_terms[load];
        float logarithm = logarithm_of(term, self.next.first_row + row < self.work.tile.q_len);
        if (4u * STEP_ROWS % GROUP_THREADS == 0u || row < STEP_ROWS)
            scratch.terms[self.next_index][self.thread % 4u][row] =
                self.thread % 4u == 1u ? logarithm : term;
    }
#endif
#if OWNS_KEYS && HAS_DROPOUT
    KEPT_FOR (uint row = self.thread; row < STEP_ROWS; row += GROUP_THREADS)
        scratch.seeds[self.next_index][row] =
            seed_of_row(PASS, self.work.tile,
                        locate_query(self.work.tile, self.next.head, self.next.first_row + row));
#endif
}

/* Moves on to the next step too. */
LANE_FUNCTION void commit_step(CONTEXT, bool is_aligned)
{
    if (is_aligned) {
        commit_rows(PASS, QK);
        commit_rows(PASS, VO);
    } else {
        gather_rows(PASS, QK);
        gather_rows(PASS, VO);
    }
    commit_queries(PASS);
    find_next_step(PASS);
}

/* After the step's scores. Junk in a query, its dO or a key that it sees has marked its terms. */
LANE_FUNCTION void remove_junk(CONTEXT, uint pair)
{
    uint buffer_index = self.buffer_index;
    EACH_PLACE(store_run(PASS, buffer_index, pair, thread, pass, load,
                         finite_or_zeros(STORED_CHUNK(0u), Q_DTYPE),
                         finite_or_zeros(STORED_CHUNK(RUN - 1u), Q_DTYPE)));
}

#endif
