/* The two ends of a tile on matrix units: its queries come in, and its output goes out. Both pass
 * through the pool, so that memory is reached in whole vectors whatever the layout. */
#ifndef AK_KERNELS_MATRIX_ROWS_H
#define AK_KERNELS_MATRIX_ROWS_H

#include "runtime/ops/attention/kernels/matrix_tile.h"

/* ---- Queries ----
 * Each subgroup reads its own, QUERY_ACROSS lanes to a row, and at best to a cache line. */

CONSTANT(QUERY_CHUNKS, DEPTHS *DEPTH_CHUNKS);
CONSTANT(QUERY_ACROSS,
         SMALLER(QUERY_CHUNKS & -QUERY_CHUNKS, SMALLER(ROUNDS_Q ? 4 : 8, LANE_COUNT)));
CONSTANT(QUERY_LOADS, DIVIDE_UP(SUBGROUP_ROWS *QUERY_ACROSS, LANE_COUNT));
CONSTANT(ROW_LOADS, QUERY_CHUNKS / QUERY_ACROSS);
#define LOADED_ROW(load) (((load)*LANE_COUNT + LANE) / QUERY_ACROSS % SUBGROUP_ROWS)
#define LOADED_CHUNK(along) ((along)*QUERY_ACROSS + LANE % QUERY_ACROSS)
#define LOADED_COLUMN(along) \
    ((self.column_part * QUERY_CHUNKS + LOADED_CHUNK(along)) * CHUNK_ELEMENTS)

/* Those bound for registers pass this many depths at a time. */
CONSTANT(PASSING_DEPTHS,
         SMALLER((Q_START / STAGED_ROWS - 1) / DEPTH_CHUNKS, LARGER(REGISTER_DEPTHS, 1)));
CONSTANT(PASSING_PITCH, PASSING_DEPTHS *DEPTH_CHUNKS | 1);

STRUCT(query_chunks)
{
    uint4 at[QUERY_LOADS][ROW_LOADS];
    bool fits; /* in 16 bits */
};

FUNCTION uint64_t query_address(CONTEXT, uint index)
{
    attention_row row = locate_row(PASS, self.tile, index);
    return ADDRESS_OF_ROW(VIEW_Q, row);
}

/* Eight elements as operands, with zeros past the row's end. `shrink` applies to f32. */
FUNCTION uint4 load_query_chunk(uint64_t row, uint column, bool aligned, float shrink)
{
    bool in_row = COLUMN_PARTS * DEPTHS * BLOCK_DEPTH == HEAD_SIZE || column < HEAD_SIZE;
    column = in_row ? column : 0u;
#if ROUNDS_Q
    float4 low = aligned ? load_vector(row, column, DTYPE_F32)
                         : load_four(row, column, HEAD_SIZE, DTYPE_F32, false) * shrink;
    float4 high = aligned ? load_vector(row, column + 4u, DTYPE_F32)
                          : load_four(row, column + 4u, HEAD_SIZE, DTYPE_F32, false) * shrink;
    uint4 chunk = pack_chunk(low, high, MATRIX_DTYPE);
#else
    uint4 chunk = aligned ? load_u32x4(row + column * 2u) : gather_from_row(row, column, HEAD_SIZE);
#endif
    chunk = IS_QUANTISED(K_DTYPE) ? swap_middles(chunk) : chunk;
    return in_row ? chunk : make_uint4(0u, 0u, 0u, 0u);
}

#if ROUNDS_Q
/* A query that would overflow its 16 bits is divided by a power of two, and its scores multiplied.
 */
LANE_FUNCTION void measure_queries(CONTEXT)
{
    uint highest = MATRIX_DTYPE == DTYPE_F16 ? 127u + 14u : 127u + 126u;
    KEPT_FOR (uint index = self.thread; index < TILE_ROWS; index += GROUP_THREADS) {
        uint64_t row = query_address(PASS, index);
        uint exponent = highest;
        KEPT_FOR (uint column = 0u; column < HEAD_SIZE + UNKNOWN_ZERO; column++)
            exponent = max(exponent, load_u32(row + column * 4u) >> 23 & 255u);
        scratch.growths[index] = float_of((127u + exponent - highest) << 23);
    }
}
#endif

/* Some chunks of every row of Q, and their place in the pool. */
STRUCT(query_part)
{
    uint first_chunk;
    uint end_chunk;
    uint start;
    uint pitch;
};

FUNCTION void stage_query_chunk(CONTEXT, query_part part, uint load, uint along, uint4 chunk)
{
    bool is_inside =
        along * QUERY_ACROSS >= part.first_chunk && (along + 1u) * QUERY_ACROSS <= part.end_chunk;
    uint place = LOADED_CHUNK(along) - part.first_chunk;
    if (is_inside || place < part.end_chunk - part.first_chunk)
        scratch.pool[part.start + (FIRST_STAGED_ROW + LOADED_ROW(load)) * part.pitch + place] =
            chunk;
}

/* The way of rows that are not aligned, or that need their growths. */
LANE_FUNCTION void gather_queries(CONTEXT, query_part part)
{
    KEPT_FOR (uint n = 0u; n < QUERY_LOADS * ROW_LOADS + UNKNOWN_ZERO; n++) {
        uint index = self.first_row + LOADED_ROW(n / ROW_LOADS);
#if ROUNDS_Q
        float shrink = float_of((254u << 23) - bits_of(scratch.growths[index]));
#else
        float shrink = 1.0f;
#endif
        stage_query_chunk(PASS, part, n / ROW_LOADS, n % ROW_LOADS,
                          load_query_chunk(query_address(PASS, index), LOADED_COLUMN(n % ROW_LOADS),
                                           false, shrink));
    }
}

FUNCTION void stage_queries(CONTEXT, query_chunks chunks, uint first_depth, uint depth_count,
                            uint start, uint pitch)
{
    query_part part = {first_depth * DEPTH_CHUNKS, (first_depth + depth_count) * DEPTH_CHUNKS,
                       start, pitch};
    if (!IS_ALIGNED || self.has_growths) {
        gather_queries(PASS, part);
        return;
    }
    UNROLLED_FOR (uint load = 0u; load < QUERY_LOADS; load++) {
        UNROLLED_FOR (uint along = 0u; along < ROW_LOADS; along++)
            if ((along + 1u) * QUERY_ACROSS > part.first_chunk &&
                along * QUERY_ACROSS < part.end_chunk)
                stage_query_chunk(PASS, part, load, along, chunks.at[load][along]);
    }
}

/* All of a subgroup's loads are in flight at once, in the registers that its totals will take. */
LANE_FUNCTION query_chunks fetch_queries(CONTEXT)
{
    query_chunks chunks;
    bool fits = true;
    if (IS_ALIGNED) {
        UNROLLED_FOR (uint load = 0u; load < QUERY_LOADS; load++) {
            uint64_t row = query_address(PASS, self.first_row + LOADED_ROW(load));
            UNROLLED_FOR (uint along = 0u; along < ROW_LOADS; along++) {
                chunks.at[load][along] = load_query_chunk(row, LOADED_COLUMN(along), true, 1.0f);
                fits = chunk_is_finite(chunks.at[load][along], MATRIX_DTYPE) ? fits : false;
            }
        }
    }
    chunks.fits = fits;
    return chunks;
}

FUNCTION void find_growths(CONTEXT, bool fits)
{
    self.has_growths = false;
#if ROUNDS_Q
    if (self.thread == 0u)
        scratch.has_huge_query = 0u;
    group_barrier();
    if (!fits)
        shared_store(scratch.has_huge_query, 1u);
    group_barrier();
    self.has_growths = !IS_ALIGNED || scratch.has_huge_query != 0u;
    if (self.has_growths)
        measure_queries(PASS);
    group_barrier();
#endif
}

/* Leaves the first REGISTER_DEPTHS of Q in registers, the rest from Q_START, and the pool free. */
FUNCTION void load_queries(CONTEXT)
{
    query_chunks chunks = fetch_queries(PASS);
    find_growths(PASS, chunks.fits);
#if REGISTER_DEPTHS < DEPTHS
    stage_queries(PASS, chunks, REGISTER_DEPTHS, DEPTHS - REGISTER_DEPTHS, Q_START, Q_PITCH);
#endif
    REPEAT(REGISTER_DEPTHS, depth, {
        const uint passing = depth % PASSING_DEPTHS;
        if (passing == 0u) {
            if (depth > 0u)
                group_barrier();
            stage_queries(PASS, chunks, depth, SMALLER(REGISTER_DEPTHS - depth, PASSING_DEPTHS), 0u,
                          PASSING_PITCH);
            group_barrier();
        }
        REPEAT(
            ROW_BLOCKS, r,
            load_rows(HELD(queries)[r][depth],
                      (FIRST_STAGED_ROW + r * BLOCK_ROWS) * PASSING_PITCH + passing * DEPTH_CHUNKS,
                      PASSING_PITCH));
    });
    group_barrier();
}

/* ---- The output ----
 * Each staged row has as many blocks of totals in the pool as fit, and then a note of one chunk:
 * its maximum and sum, and later its address and factor. */

CONSTANT(BLOCK_VECTORS, BLOCK_COLUMNS / 4);
CONSTANT(STORE_ROUNDS, DIVIDE_UP(OUT_BLOCKS, (POOL_CHUNKS / STAGED_ROWS - 1) / BLOCK_VECTORS));
CONSTANT(STORED_BLOCKS, DIVIDE_UP(OUT_BLOCKS, STORE_ROUNDS));
CONSTANT(STORED_VECTORS, STORED_BLOCKS *BLOCK_VECTORS);
CONSTANT(STORED_PITCH, STORED_VECTORS + 1);
#define NOTE_OF(row) scratch.pool[(row)*STORED_PITCH + STORED_VECTORS]
/* Threads to a row: more where a tile has few rows. */
CONSTANT(STORE_ACROSS, SMALLER(TAKES_TURNS != 0 ? 16 : LOADS_WHOLE_STEPS != 0 ? 8 : 4, LANE_COUNT));
CONSTANT(ROW_STORES, DIVIDE_UP(STORED_VECTORS, 2 * STORE_ACROSS)); /* of two vectors each */
#define STORES_EVERY_VECTOR \
    (COLUMN_PARTS * STORE_ROUNDS * ROW_STORES * STORE_ACROSS * 8 == VALUE_SIZE)
#define EACH_COPY(first)                                                                    \
    UNROLLED_FOR (uint copy = (first);                                                      \
                  copy < SMALLER(STEP_KEYS / TURN_KEYS, TILE_ROWS / SUBGROUP_ROWS); copy++) \
        if (copy == 0u || copy < self.copy_count)

/* Joins the statistics of a row's copies, and says where their totals go and with what factors. */
LANE_FUNCTION void close_copies(CONTEXT, uint index)
{
    float maximum = float_of(NOTE_OF(index).x);
    EACH_COPY (1u)
        maximum = fmax(maximum, float_of(NOTE_OF(index + copy * self.copy_stride).x));
    float sum = 0.0f;
    EACH_COPY (0u) {
        uint4 stats = NOTE_OF(index + copy * self.copy_stride);
        sum += float_of(stats.y) * score_weight(float_of(stats.x), maximum, args.log2_scale);
    }
    row_output row = close_row(PASS, self.tile, self.share, index, maximum, sum, true);
    bool saw_junk = (self.rows_with_junk >> index / GROUP_THREADS & 1u) != 0u;
    EACH_COPY (0u) {
        uint place = index + copy * self.copy_stride;
        float share = score_weight(float_of(NOTE_OF(place).x), maximum, args.log2_scale);
        NOTE_OF(place) = make_uint4(to_uint(row.address), to_uint(row.address >> 32),
                                    saw_junk ? NAN_BITS : bits_of(row.factor * share), 0u);
    }
}

/* A row of the tile in one of the COLUMN_PARTS, and what a round has of it. */
STRUCT(output_run)
{
    uint staged_row;
    uint64_t address; /* of the row */
    float factor;
    uint first_column;
    uint column_count;
};

FUNCTION output_run locate_run(CONTEXT, uint round, uint number)
{
    uint part = number % COLUMN_PARTS;
    uint4 target = NOTE_OF(number / COLUMN_PARTS);
    output_run run;
    run.staged_row = part * TILE_ROWS + number / COLUMN_PARTS;
    run.address = join_words(target.x, target.y);
    run.factor = float_of(target.z);
    run.first_column = part * PART_COLUMNS + round * 4u * STORED_VECTORS;
    uint end = smaller(smaller(run.first_column + 4u * STORED_VECTORS, (part + 1u) * PART_COLUMNS),
                       VALUE_SIZE);
    run.column_count = end - smaller(run.first_column, end);
    return run;
}

FUNCTION float4 read_output(CONTEXT, output_run run, uint vector)
{
    uint start = STORES_EVERY_VECTOR ? vector : smaller(vector, STORED_VECTORS - 1u);
    float4 value = floats_of(scratch.pool[start + run.staged_row * STORED_PITCH]) * run.factor;
    EACH_COPY (1u) {
        uint row = run.staged_row + copy * self.copy_stride;
        value += floats_of(scratch.pool[start + row * STORED_PITCH]) * float_of(NOTE_OF(row).z);
    }
    return IS_QUANTISED(V_DTYPE) ? value.xzyw : value;
}

/* Neighbouring threads store neighbouring chunks of 16 bytes. */
FUNCTION void store_run(CONTEXT, output_run run, uint lane, uint dtype)
{
    bool is_wide = dtype == DTYPE_F32;
    uint first = is_wide ? lane : 2u * lane;
    uint apart = is_wide ? STORE_ACROSS : 1u;
    float4 values[ROW_STORES][2];
    UNROLLED_FOR (uint n = 0u; n < ROW_STORES; n++) {
        REPEAT(2, i,
               values[n][i] = read_output(PASS, run, first + 2u * STORE_ACROSS * n + apart * i));
    }
    uint64_t address = run.address + (run.first_column + 4u * first) * (is_wide ? 4u : 2u);
    UNROLLED_FOR (uint n = 0u; n < ROW_STORES; n++) {
        UNROLLED_FOR (uint i = 0u; i < (is_wide ? 2u : 1u); i++) {
            uint further = 4u * (2u * STORE_ACROSS * n + apart * i);
            if (STORES_EVERY_VECTOR || 4u * first + further < run.column_count)
                store_u32x4(address + to_u64(further * (is_wide ? 4u : 2u)),
                            is_wide ? words_of(values[n][i])
                                    : narrow_chunk(values[n][0], values[n][1], dtype));
        }
    }
}

/* For rows of any alignment. It rounds as the other way does. */
FUNCTION void scatter_run(CONTEXT, output_run run, uint lane)
{
    KEPT_FOR (uint column = lane; column < run.column_count; column += STORE_ACROSS) {
        float value = component(read_output(PASS, run, column / 4u), column % 4u);
        if (ROUNDS_Q)
            store_element(run.address, run.first_column + column, DTYPE_F32, value);
        else
            store_u16(run.address + (run.first_column + column) * 2u,
                      narrow_pair(value, 0.0f, Q_DTYPE) & 0xFFFFu);
    }
}

#define EACH_RUN(store)                                    \
    KEPT_FOR (uint number = self.thread / STORE_ACROSS;    \
              number < self.tile.row_count * COLUMN_PARTS; \
              number += GROUP_THREADS / STORE_ACROSS) {    \
        output_run run = locate_run(PASS, round, number);  \
        store;                                             \
    }

LANE_FUNCTION void flush_round(CONTEXT, uint round)
{
    uint lane = self.thread % STORE_ACROSS;
    if ((ROUNDS_Q && IS_ALIGNED) || self.share.split_count > 1u) {
        EACH_RUN(store_run(PASS, run, lane, DTYPE_F32));
    } else if (IS_ALIGNED) {
        EACH_RUN(store_run(PASS, run, lane, Q_DTYPE));
    } else {
        EACH_RUN(scatter_run(PASS, run, lane));
    }
}

FUNCTION void stage_round(CONTEXT, uint round)
{
    REPEAT(
        OUT_BLOCKS, block, if (round == block / STORED_BLOCKS) {
            REPEAT(ROW_BLOCKS, r,
                   store_sums(HELD(totals)[r][block],
                              (FIRST_STAGED_ROW + r * BLOCK_ROWS) * STORED_PITCH +
                                  block % STORED_BLOCKS * BLOCK_VECTORS,
                              STORED_PITCH));
        });
}

FUNCTION void store_rows(CONTEXT)
{
    group_barrier();
    EACH_SLOT({
        float sum = combine_row(self.sums[r][slot], true);
        if (sum_column(0u) == 0u)
            NOTE_OF(FIRST_STAGED_ROW + r * BLOCK_ROWS + slot_row(slot)) =
                make_uint4(bits_of(self.maxima[r][slot]), bits_of(sum), 0u, 0u);
    });
    group_barrier();
    KEPT_FOR (uint index = self.thread; index < self.tile.row_count; index += GROUP_THREADS)
        close_copies(PASS, index);
    KEPT_FOR (uint round = 0u; round < STORE_ROUNDS; round++) {
        if (round > 0u)
            group_barrier();
        UNROLLED_FOR (uint own = 0u; own < STORE_ROUNDS; own++)
            if (own == round)
                stage_round(PASS, own);
        group_barrier();
        flush_round(PASS, round);
    }
}

#endif
