/* Brings a step's K or V into the pool. Fetching and committing are apart, so that the loads are in
 * flight while the other tensor is multiplied.
 *
 * ACROSS threads share a row's pieces, so that a thread's loads along it differ only by constants.
 */
#ifndef AK_KERNELS_MATRIX_STAGING_H
#define AK_KERNELS_MATRIX_STAGING_H

#include "runtime/ops/attention/kernels/matrix_pieces.h"

/* `view` is always a constant. */
#define OF_VIEW(view, of_k, of_v) ((view) == VIEW_K ? (of_k) : (of_v))
#define DTYPE_OF(view) OF_VIEW(view, K_DTYPE, V_DTYPE)
#define SIZE_OF(view) OF_VIEW(view, HEAD_SIZE, VALUE_SIZE)
#define OPERANDS_OF(view) OF_VIEW(view, MATRIX_DTYPE, VALUE_MATRIX_DTYPE)
#define ACROSS(view) OF_VIEW(view, K_ACROSS, V_ACROSS)
#define ROW_RUN(view) OF_VIEW(view, K_ROW_RUN, V_ROW_RUN) /* 2: a thread takes adjacent keys */
#define PIECE_CHUNKS(view) \
    (IS_QUANTISED(DTYPE_OF(view)) ? BLOCK_ELEMENTS(DTYPE_OF(view)) / CHUNK_ELEMENTS : 1u)
#define ROW_PIECES(view) DIVIDE_UP(SIZE_OF(view), PIECE_CHUNKS(view) * CHUNK_ELEMENTS)
#define PASS_ROWS(view) (GROUP_THREADS / ACROSS(view) * ROW_RUN(view))
#define PASSES(view) DIVIDE_UP(STEP_KEYS, PASS_ROWS(view))
#define COLUMN_LOADS(view) DIVIDE_UP(ROW_PIECES(view), ACROSS(view))
#define FETCHED(view) self.fetched[LOADS_WHOLE_STEPS != 0 && (view) == VIEW_V ? 1 : 0]

/* When V is K's first columns, what was fetched of K is committed again. */
#define IS_FETCHED_WITH_K(view) \
    ((view) == VIEW_V && MAY_SHARE_LOADS != 0 && CALL_IS(CALL_VALUES_IN_KEYS))

/* A thread's piece. One that does not exist is still inside the step and the row. */
STRUCT(piece_place)
{
    bool exists;
    uint row;
    uint piece;
};

/* Where a piece fills several chunks or words, neighbouring threads take it from neighbouring rows,
 * so that their stores do not conflict. No more rows than that needs, as each is a cache line. */
FUNCTION piece_place place_piece(uint view, uint thread, uint pass, uint load)
{
    bool spreads = PIECE_CHUNKS(view) > 1u || ROW_RUN(view) == 2;
    uint rows = ROW_RUN(view) == 1 && ACROSS(view) > 1 ? 4u : 8u;
    uint down = spreads && GROUP_THREADS / ACROSS(view) % rows == 0u ? rows : 1u;
    uint row = (thread / (down * ACROSS(view)) * down + thread % down) * ROW_RUN(view) +
               pass * PASS_ROWS(view);
    uint piece = thread / down % ACROSS(view) + load * ACROSS(view);
    bool has_row = (pass + 1u) * PASS_ROWS(view) <= STEP_KEYS || row < STEP_KEYS;
    bool has_piece = (load + 1u) * ACROSS(view) <= ROW_PIECES(view) || piece < ROW_PIECES(view);
    piece_place place = {has_row && has_piece, has_row ? row : 0u, has_piece ? piece : 0u};
    return place;
}

/* ---- Pages ----
 * PAGE_WINDOW entries of the page table stay in local memory, so that a load of K or V does not
 * wait for a load of its page's number. It is 0 without pages, or without room. */

/* The whole group calls this before it fetches a step. */
FUNCTION void cover_pages(CONTEXT, uint key)
{
#if PAGE_WINDOW
    if (key + STEP_KEYS <= self.covered_end || key >= self.keys.end)
        return;
    uint first_page = key / PAGE_SIZE;
    self.covered_end = (first_page + PAGE_WINDOW) * PAGE_SIZE;
    group_barrier();
    KEPT_FOR (uint page = first_page + self.thread; page < first_page + PAGE_WINDOW;
              page += GROUP_THREADS)
        scratch.pages[page % PAGE_WINDOW] =
            load_page(PASS, self.tile, smaller(page, (self.keys.end - 1u) / PAGE_SIZE));
    group_barrier();
#endif
}

FUNCTION uint64_t address_of_key(CONTEXT, uint view, uint key, uint byte)
{
#if PAGE_WINDOW
    uint page = scratch.pages[key / PAGE_SIZE % PAGE_WINDOW];
#else
    uint page = page_of_key(PASS, self.tile, key);
#endif
    key_range own = self.keys; /* so that a thread's loads share this addition */
    own.k_address += byte;
    own.v_address += byte;
    return address_in_page(PASS, own, view, page, key);
}

/* ---- Fetching ---- */

/* For aligned rows and quantised blocks. Unless the step `is_whole`, keys past the group's last
 * repeat it, so a step too many costs no bandwidth. */
LANE_FUNCTION void fetch_step(CONTEXT, uint view, uint first_key, bool is_whole)
{
    if (IS_FETCHED_WITH_K(view))
        return;
    uint piece_bytes = IS_QUANTISED(DTYPE_OF(view)) ? BLOCK_BYTES(DTYPE_OF(view)) : 16u;
    UNROLLED_FOR (uint n = 0u; n < PASSES(view) * ROW_RUN(view); n++) {
        piece_place first = place_piece(view, self.thread, n / ROW_RUN(view), 0u);
        uint key = first_key + first.row + n % ROW_RUN(view);
        uint64_t address =
            address_of_key(PASS, view, is_whole ? key : smaller(key, self.keys.end - 1u),
                           first.piece * piece_bytes);
        UNROLLED_FOR (uint load = 0u; load < COLUMN_LOADS(view); load++) {
            uint further = place_piece(view, self.thread, 0u, load).piece - first.piece;
            if ((load + 1u) * ACROSS(view) <= ROW_PIECES(view))
                further = load * ACROSS(view);
            else if (further != load * ACROSS(view))
                further = 0u;
            FETCHED(view)[n][load] = fetch_piece(address + further * piece_bytes, DTYPE_OF(view));
        }
    }
}

/* ---- Committing ---- */

#define chunk_of_piece(fetched, view, chunk) \
    unpack_chunk(fetched, DTYPE_OF(view), OPERANDS_OF(view), chunk)

/* As hidden_keys.h has it. A step stamps its findings, so nothing has to be cleared. */
FUNCTION uint4 without_junk(CONTEXT, uint4 chunk, uint first_key, uint row)
{
    if (chunk_is_finite(chunk, VALUE_MATRIX_DTYPE))
        return chunk;
    shared_store(scratch.junk_stamps[row], first_key + 1u);
    shared_store(scratch.junk_stamps[STEP_KEYS], first_key + 1u);
    return make_uint4(0u, 0u, 0u, 0u);
}

/* After the barrier that follows the commit of V. */
LANE_FUNCTION void note_seen_junk(CONTEXT, uint first_key)
{
    if (HIDES_KEYS == 0 || scratch.junk_stamps[STEP_KEYS] != first_key + 1u)
        return;
    RARE_PATH();
    KEPT_FOR (uint index = anchored(self.thread, first_key); index < self.tile.row_count;
              index += GROUP_THREADS) {
        row_rules rules = load_row_rules(PASS, locate_row(PASS, self.tile, index));
        KEPT_FOR (uint row = 0u; row < STEP_KEYS + UNKNOWN_ZERO; row++)
            if (scratch.junk_stamps[row] == first_key + 1u &&
                row_sees_key(PASS, rules, first_key + row, self.tile.kv_len))
                self.rows_with_junk |= 1u << index / GROUP_THREADS;
    }
}

FUNCTION uint key_chunk_index(uint row, uint chunk)
{
    return (row - row % BLOCK_COLUMNS + staged_column(row % BLOCK_COLUMNS)) * K_PITCH + chunk;
}

/* The same chunk of ROW_RUN adjacent keys. A word of transposed V is one column of both. */
FUNCTION void store_chunks(CONTEXT, uint view, uint row, uint chunk, uint4 first, uint4 second)
{
    if (view == VIEW_K) {
        scratch.pool[key_chunk_index(row, chunk)] = first;
        if (ROW_RUN(view) == 2)
            scratch.pool[key_chunk_index(row + 1u, chunk)] = second;
        return;
    }
#if TRANSPOSES_VALUES
    uint4 even = (first & 0xFFFFu) | (second << 16);
    uint4 odd = (first >> 16) | (second & 0xFFFF0000u);
    uint words[CHUNK_ELEMENTS] = {even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w};
    uint column = chunk * CHUNK_ELEMENTS;
    uint start = V_START + column / BLOCK_COLUMNS * V_BLOCK_PITCH +
                 staged_column(column % BLOCK_COLUMNS) * V_PITCH + row / 8u;
    REPEAT(8, i,
           WORD_OF(scratch.pool[start + staged_column(i) * V_PITCH], row / 2u % 4u) = words[i]);
#else
    scratch.pool[V_START + row * V_PITCH + chunk] = first;
#endif
}

FUNCTION void commit_step(CONTEXT, uint view)
{
    UNROLLED_FOR (uint n = 0u; n < PASSES(view) * COLUMN_LOADS(view); n++) {
        uint pass = n / COLUMN_LOADS(view);
        uint load = n % COLUMN_LOADS(view);
        piece_place place = place_piece(view, self.thread, pass, load);
        fetched_piece first = FETCHED(view)[pass * ROW_RUN(view)][load];
        fetched_piece second = FETCHED(view)[(pass + 1u) * ROW_RUN(view) - 1u][load];
        if (place.exists) {
            UNROLLED_FOR (uint i = 0u; i < PIECE_CHUNKS(view); i++) {
                store_chunks(PASS, view, place.row, place.piece * PIECE_CHUNKS(view) + i,
                             chunk_of_piece(first, view, i), chunk_of_piece(second, view, i));
                KEEP_ORDER();
            }
        }
    }
}

/* ---- The slow way, for rows of any alignment and for values that hold junk ---- */

#define IS_FETCHABLE(view) (IS_QUANTISED(DTYPE_OF(view)) || IS_ALIGNED)

FUNCTION uint4 gather_key(CONTEXT, uint view, uint first_key, uint row, uint chunk, bool may_hide)
{
    uint64_t address =
        key_address(PASS, self.tile, self.keys, view, smaller(first_key + row, self.keys.end - 1u));
    uint column = chunk * CHUNK_ELEMENTS;
    uint4 gathered;
    if (IS_QUANTISED(DTYPE_OF(view))) {
        float4 low = load_vector(address, column, DTYPE_OF(view));
        float4 high = load_vector(address, column + 4u, DTYPE_OF(view));
        gathered = make_uint4(
            pack_operands(low.xz, OPERANDS_OF(view)), pack_operands(low.yw, OPERANDS_OF(view)),
            pack_operands(high.xz, OPERANDS_OF(view)), pack_operands(high.yw, OPERANDS_OF(view)));
    } else {
        gathered = gather_from_row(address, column, SIZE_OF(view));
    }
    return view == VIEW_V && may_hide ? without_junk(PASS, gathered, first_key, row) : gathered;
}

/* A thread reads the same pieces as it would fetch, so each may choose its way alone. */
FUNCTION void gather_step(CONTEXT, uint view, uint first_key, bool may_hide)
{
    KEPT_FOR (uint n = 0u;
              n < PASSES(view) * COLUMN_LOADS(view) * PIECE_CHUNKS(view) + UNKNOWN_ZERO; n++) {
        uint piece = n / PIECE_CHUNKS(view);
        piece_place place = place_piece(view, anchored(self.thread, first_key),
                                        piece / COLUMN_LOADS(view), piece % COLUMN_LOADS(view));
        uint chunk = place.piece * PIECE_CHUNKS(view) + n % PIECE_CHUNKS(view);
        if (place.exists) {
            uint4 first = gather_key(PASS, view, first_key, place.row, chunk, may_hide);
            uint4 second = ROW_RUN(view) == 2
                               ? gather_key(PASS, view, first_key, place.row + 1u, chunk, may_hide)
                               : first;
            store_chunks(PASS, view, place.row, chunk, first, second);
        }
    }
}

/* Rows that are not aligned skip the registers, which are cleared so that their old values do not
 * stay alive. */
LANE_FUNCTION void start_loading(CONTEXT, uint view, uint first_key)
{
    if (IS_FETCHABLE(view)) {
        fetch_step(PASS, view, first_key, false);
        return;
    }
    UNROLLED_FOR (uint n = 0u; n < PASSES(view) * ROW_RUN(view); n++) {
        UNROLLED_FOR (uint load = 0u; load < COLUMN_LOADS(view); load++) {
            REPEAT(4, i, FETCHED(view)[n][load].words[i] = 0u);
        }
    }
}

FUNCTION bool values_are_finite(CONTEXT)
{
    uint found = 0u;
    UNROLLED_FOR (uint n = 0u; n < PASSES(VIEW_V) * ROW_RUN(VIEW_V); n++) {
        UNROLLED_FOR (uint load = 0u; load < COLUMN_LOADS(VIEW_V); load++) {
            UNROLLED_FOR (uint i = 0u; i < PIECE_CHUNKS(VIEW_V); i++)
                found |= non_finite_bits(chunk_of_piece(FETCHED(VIEW_V)[n][load], VIEW_V, i),
                                         VALUE_MATRIX_DTYPE);
        }
    }
    return (found & SIGN_BITS) == 0u;
}

/* With column parts, each branch holds up the loop of decoding. So that commits even what must then
 * be gathered, and a plain step takes one branch here. On an H100 the other loops gain nothing that
 * way, and quantised blocks lose up to 6%. */
#define COMMITS_FIRST(view) \
    (LOADS_WHOLE_STEPS != 0 && TAKES_TURNS == 0 && !IS_QUANTISED(DTYPE_OF(view)))

LANE_FUNCTION void finish_loading(CONTEXT, uint view, uint first_key)
{
    bool may_hide = HIDES_KEYS != 0 && view == VIEW_V &&
                    (self.is_masked || !step_is_plain(self.keys, first_key, STEP_KEYS));
    bool is_clean = IS_FETCHABLE(view);
    if (COMMITS_FIRST(view)) {
        commit_step(PASS, view);
        if (is_clean && !may_hide)
            return;
    }
    if (may_hide) {
        RARE_PATH();
        is_clean = is_clean && values_are_finite(PASS);
    }
    if (is_clean) {
        if (!COMMITS_FIRST(view))
            commit_step(PASS, view);
    } else {
        if (WHOLE_CHUNKS != 0)
            RARE_PATH();
        gather_step(PASS, view, first_key, may_hide);
    }
}

/* Once, when the pool is free. No step writes K's padding, and V's is never stored. */
LANE_FUNCTION void prepare_pool(CONTEXT)
{
#if K_CHUNKS > DIVIDE_UP(HEAD_SIZE, 8)
    uint padding = K_CHUNKS - DIVIDE_UP(HEAD_SIZE, CHUNK_ELEMENTS);
    KEPT_FOR (uint n = self.thread; n < STEP_KEYS * padding; n += GROUP_THREADS)
        scratch.pool[n / padding * K_PITCH + K_CHUNKS - 1u - n % padding] =
            make_uint4(0u, 0u, 0u, 0u);
#endif
}

#endif
