/* The two ends of a tile on matrix units: its queries come in, and its output goes out. Both pass
 * through the pool, so that memory is reached in whole vectors whatever the layout. */
#ifndef AK_KERNELS_MATRIX_ROWS_H
#define AK_KERNELS_MATRIX_ROWS_H

#include "runtime/ops/attention/kernels/matrix_tile.h"

/* ---- Queries ----
 * Each subgroup reads its own. A lane takes the same chunk of every depth of QUERY_LOADS rows. */

#define QUERY_LOADS DIVIDE_UP(SUBGROUP_ROWS *DEPTH_CHUNKS, LANE_COUNT)
#define LOADED_ROW(load) (((load)*LANE_COUNT + LANE) / DEPTH_CHUNKS % SUBGROUP_ROWS)
#define LOADED_COLUMN(depth) \
    ((self.column_part * DEPTHS + (depth)) * BLOCK_DEPTH + LANE % DEPTH_CHUNKS * CHUNK_ELEMENTS)

/* Those bound for registers pass this many depths at a time. */
#define PASSING_DEPTHS \
    SMALLER((Q_START / STAGED_ROWS - 1) / DEPTH_CHUNKS, LARGER(REGISTER_DEPTHS, 1))
#define PASSING_PITCH (PASSING_DEPTHS * DEPTH_CHUNKS | 1)

STRUCT(query_chunks)
{
    uint4 at[QUERY_LOADS][DEPTHS];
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

/* The way of rows that are not aligned, or that need their growths. */
LANE_FUNCTION void gather_queries(CONTEXT, uint first_depth, uint depth_count, uint start,
                                  uint pitch)
{
    KEPT_FOR (uint n = 0u; n < QUERY_LOADS * depth_count + UNKNOWN_ZERO; n++) {
        uint index = self.first_row + LOADED_ROW(n / depth_count);
#if ROUNDS_Q
        float shrink = float_of((254u << 23) - bits_of(scratch.growths[index]));
#else
        float shrink = 1.0f;
#endif
        scratch.pool[start + (FIRST_STAGED_ROW + LOADED_ROW(n / depth_count)) * pitch +
                     n % depth_count * DEPTH_CHUNKS + LANE % DEPTH_CHUNKS] =
            load_query_chunk(query_address(PASS, index),
                             LOADED_COLUMN(first_depth + n % depth_count), false, shrink);
    }
}

FUNCTION void stage_queries(CONTEXT, query_chunks chunks, uint first_depth, uint depth_count,
                            uint start, uint pitch)
{
    if (!IS_ALIGNED || self.has_growths) {
        gather_queries(PASS, first_depth, depth_count, start, pitch);
        return;
    }
    UNROLLED_FOR (uint load = 0u; load < QUERY_LOADS; load++) {
        UNROLLED_FOR (uint depth = 0u; depth < depth_count; depth++)
            scratch.pool[start + (FIRST_STAGED_ROW + LOADED_ROW(load)) * pitch +
                         depth * DEPTH_CHUNKS + LANE % DEPTH_CHUNKS] =
                chunks.at[load][first_depth + depth];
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
            UNROLLED_FOR (uint depth = 0u; depth < DEPTHS; depth++) {
                chunks.at[load][depth] = load_query_chunk(row, LOADED_COLUMN(depth), true, 1.0f);
                fits = chunk_is_finite(chunks.at[load][depth], MATRIX_DTYPE) ? fits : false;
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
 * The pool starts with one chunk for each staged row: its maximum and sum, and then its address and
 * factor. As many blocks of totals as fit follow. */

#define BLOCK_VECTORS (BLOCK_COLUMNS / 4)
#define STORE_ROUNDS DIVIDE_UP(OUT_BLOCKS, (POOL_CHUNKS / STAGED_ROWS - 2) / BLOCK_VECTORS)
#define STORED_BLOCKS DIVIDE_UP(OUT_BLOCKS, STORE_ROUNDS)
#define STORED_VECTORS (STORED_BLOCKS * BLOCK_VECTORS)
#define STORED_PITCH (STORED_VECTORS | 1)
#define STORES_IN_FLIGHT (TAKES_TURNS != 0 ? 1u : 4u)
#define EACH_COPY(first)                                                                    \
    UNROLLED_FOR (uint copy = (first);                                                      \
                  copy < SMALLER(STEP_KEYS / TURN_KEYS, TILE_ROWS / SUBGROUP_ROWS); copy++) \
        if (copy == 0u || copy < self.copy_count)

/* Joins the statistics of a row's copies, and says where their totals go and with what factors. */
LANE_FUNCTION void close_copies(CONTEXT, uint index)
{
    float maximum = float_of(scratch.pool[index].x);
    EACH_COPY (1u)
        maximum = fmax(maximum, float_of(scratch.pool[index + copy * self.copy_stride].x));
    float sum = 0.0f;
    EACH_COPY (0u) {
        uint4 stats = scratch.pool[index + copy * self.copy_stride];
        sum += float_of(stats.y) * score_weight(float_of(stats.x), maximum, args.log2_scale);
    }
    row_output row = close_row(PASS, self.tile, self.share, index, maximum, sum, true);
    bool saw_junk = (self.rows_with_junk >> index / GROUP_THREADS & 1u) != 0u;
    EACH_COPY (0u) {
        uint place = index + copy * self.copy_stride;
        float share = score_weight(float_of(scratch.pool[place].x), maximum, args.log2_scale);
        scratch.pool[place] = make_uint4(to_uint(row.address), to_uint(row.address >> 32),
                                         saw_junk ? NAN_BITS : bits_of(row.factor * share), 0u);
    }
}

STRUCT(output_vector)
{
    uint64_t address; /* of the row */
    uint column;      /* VALUE_SIZE when there is nothing to store */
    float4 value;
};

FUNCTION float4 staged_vector(CONTEXT, uint row, uint vector)
{
    return floats_of(scratch.pool[STAGED_ROWS + row * STORED_PITCH + vector]);
}

FUNCTION output_vector read_output(CONTEXT, uint round, uint item)
{
    uint index = item / (COLUMN_PARTS * STORED_VECTORS);
    uint part = item / STORED_VECTORS % COLUMN_PARTS;
    uint vector = item % STORED_VECTORS;
    uint column = 4u * (round * STORED_VECTORS + vector);
    bool exists = index < self.tile.row_count && column < PART_COLUMNS;
    index = exists ? index : 0u;

    uint4 target = scratch.pool[index];
    float4 value = staged_vector(PASS, part * TILE_ROWS + index, vector) * float_of(target.z);
    EACH_COPY (1u) {
        uint row = index + copy * self.copy_stride;
        value += staged_vector(PASS, row, vector) * float_of(scratch.pool[row].z);
    }
    output_vector result;
    result.address = join_words(target.x, target.y);
    result.column = exists ? part * PART_COLUMNS + column : VALUE_SIZE;
    result.value = IS_QUANTISED(V_DTYPE) ? value.xzyw : value;
    return result;
}

LANE_FUNCTION void flush_round(CONTEXT, uint round)
{
    uint item_count = self.tile.row_count * COLUMN_PARTS * STORED_VECTORS;
    bool is_partial = self.share.split_count > 1u;
    if (!IS_ALIGNED && !is_partial) {
        KEPT_FOR (uint item = self.thread; item < item_count; item += GROUP_THREADS) {
            output_vector one = read_output(PASS, round, item);
            store_four(one.address, one.column, VALUE_SIZE, Q_DTYPE, false, one.value);
        }
        return;
    }
    KEPT_FOR (uint item = self.thread; item < item_count;
              item += STORES_IN_FLIGHT * GROUP_THREADS) {
        output_vector some[STORES_IN_FLIGHT];
        UNROLLED_FOR (uint i = 0u; i < STORES_IN_FLIGHT; i++)
            some[i] = read_output(PASS, round, item + i * GROUP_THREADS);
        if (is_partial || ROUNDS_Q) {
            UNROLLED_FOR (uint i = 0u; i < STORES_IN_FLIGHT; i++)
                store_four(some[i].address, some[i].column, VALUE_SIZE, DTYPE_F32, true,
                           some[i].value);
        } else {
            UNROLLED_FOR (uint i = 0u; i < STORES_IN_FLIGHT; i++)
                store_four(some[i].address, some[i].column, VALUE_SIZE, Q_DTYPE, true,
                           some[i].value);
        }
    }
}

FUNCTION void stage_round(CONTEXT, uint round)
{
    REPEAT(
        OUT_BLOCKS, block, if (round == block / STORED_BLOCKS) {
            REPEAT(ROW_BLOCKS, r,
                   store_sums(HELD(totals)[r][block],
                              STAGED_ROWS + (FIRST_STAGED_ROW + r * BLOCK_ROWS) * STORED_PITCH +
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
            scratch.pool[FIRST_STAGED_ROW + r * BLOCK_ROWS + slot_row(slot)] =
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
