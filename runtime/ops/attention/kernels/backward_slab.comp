/* dQ as one product, of the dS in a slab (backward_slab.h) and K. A step's loads are in flight
 * during the multiplies of the step before.
 *
 * A hidden pair's dS is 0, and junk in K is taken out. A dS that overflowed leaves a dQ that is not
 * finite, and such a query is marked for backward_matrix.h to compute again. */
#include "shaders/matrix_layout.glsl"

#include "runtime/kernels/operand_chunks.h"
#include "runtime/ops/attention/kernels/backward_slab.h"

DECODE(RUN_ORDER);

#define SUBGROUP_ROWS (ROW_BLOCKS * BLOCK_ROWS)
#define TILE_ROWS (SUBGROUP_ROWS * GROUP_THREADS / LANE_COUNT)
#define FIRST_OWN_ROW (SUBGROUP_INDEX * SUBGROUP_ROWS)

/* The pool has a row for each key of a step: first of dS, then of K. */
#define DS_CHUNKS (TILE_ROWS / 8)
#define DS_PITCH (DS_CHUNKS | 1)
#define DS_LOADS DIVIDE_UP(STEP_KEYS *DS_CHUNKS, GROUP_THREADS)
#define K_CHUNKS (COLUMN_BLOCKS * BLOCK_COLUMNS / 8)
#define K_PITCH (K_CHUNKS | 1)
#define K_LOADS DIVIDE_UP(STEP_KEYS *K_CHUNKS, GROUP_THREADS)
#define K_START (STEP_KEYS * DS_PITCH)

/* Then it has a block of rows for each subgroup, with some of their totals. */
#define RESULT_BLOCKS (SLAB_RESULT_COLUMNS / BLOCK_COLUMNS)
#define RESULT_VECTORS (SLAB_RESULT_COLUMNS / 4)
#define RESULT_PITCH (RESULT_VECTORS + 1)
#define RESULT_START (SUBGROUP_INDEX * BLOCK_ROWS * RESULT_PITCH)

STRUCT(group_memory)
{
    uint4 pool[LARGER(K_START + STEP_KEYS * K_PITCH, TILE_ROWS / ROW_BLOCKS * RESULT_PITCH)];
};

#define HELD_MATRICES accumulator held_totals[ROW_BLOCKS][COLUMN_BLOCKS];

STRUCT(thread_state)
{
    uint thread;
    attention_tile tile;
    key_range keys;
    uint2 queries; /* that the fetched step's strip holds */
    uint4 fetched_ds[DS_LOADS];
    uint4 fetched_keys[K_LOADS];
};

DECLARE_STATE();
HELD_BESIDE_STATE

#define ITEM(load) ((load)*GROUP_THREADS + self.thread)
#define ITEM_EXISTS(load, count) (((load) + 1u) * GROUP_THREADS <= (count) || ITEM(load) < (count))
#define QUERY_OF_ITEM(load) (self.tile.first_row + ITEM(load) / STEP_KEYS * CHUNK_ELEMENTS)

FUNCTION void fetch_step(CONTEXT, uint first_key)
{
    uint strip = first_key / STRIP_KEYS;
    self.queries = queries_of_strip(PASS, self.tile, STRIP_KEYS, strip, BLOCK_DEPTH);
    uint start = strip_offset(PASS, self.tile.batch, self.tile.first_head, STRIP_KEYS, strip);
    UNROLLED_FOR (uint load = 0u; load < DS_LOADS; load++) {
        uint query = clamp(QUERY_OF_ITEM(load), self.queries.x, self.queries.y & ~7u);
        uint key = first_key % STRIP_KEYS + ITEM(load) % STEP_KEYS;
        self.fetched_ds[load] = prefetch_u32x4(args.views[VIEW_SLAB].address +
                                               (start + query * STRIP_KEYS * 2u + key * 16u));
    }
    UNROLLED_FOR (uint load = 0u; load < K_LOADS; load++) {
        uint key = first_key + ITEM(load) / K_CHUNKS;
        uint chunk = smaller(ITEM(load) % K_CHUNKS, HEAD_SIZE / 8u - 1u);
        self.fetched_keys[load] =
            prefetch_u32x4(key_address(PASS, self.tile, self.keys, VIEW_K, key) + chunk * 16u);
    }
}

FUNCTION void commit_step(CONTEXT)
{
    UNROLLED_FOR (uint load = 0u; load < DS_LOADS; load++) {
        bool is_held = QUERY_OF_ITEM(load) - self.queries.x <= self.queries.y - self.queries.x;
        if (ITEM_EXISTS(load, STEP_KEYS * DS_CHUNKS))
            scratch.pool[ITEM(load) % STEP_KEYS * DS_PITCH + ITEM(load) / STEP_KEYS] =
                is_held ? self.fetched_ds[load] : make_uint4(0u, 0u, 0u, 0u);
    }
    UNROLLED_FOR (uint load = 0u; load < K_LOADS; load++) {
        if (ITEM_EXISTS(load, STEP_KEYS * K_CHUNKS))
            scratch.pool[K_START + ITEM(load) / K_CHUNKS * K_PITCH + ITEM(load) % K_CHUNKS] =
                finite_or_zeros(self.fetched_keys[load], Q_DTYPE);
    }
}

FUNCTION void multiply_depth(CONTEXT, uint key)
{
    register_operand rows[ROW_BLOCKS];
    REPEAT(ROW_BLOCKS, r,
           load_rows_by_depth(rows[r], key * DS_PITCH + (FIRST_OWN_ROW + r * BLOCK_ROWS) / 8u,
                              DS_PITCH));
    UNROLLED_FOR (uint block = 0u; block < COLUMN_BLOCKS; block++) {
        memory_operand columns;
        load_depths(columns, K_START + key * K_PITCH + block * BLOCK_COLUMNS / 8u, K_PITCH);
        REPEAT(ROW_BLOCKS, r,
               HELD(totals)[r][block] = multiply_add(rows[r], columns, HELD(totals)[r][block]));
    }
}

/* Each block's queries lie in the order in which the other pass's lanes had them. */
FUNCTION void flush_results(CONTEXT, uint first_row, uint first_column)
{
    float factor = gradient_factor(self.tile, args.scale);
    UNROLLED_FOR (uint n = 0u; n < DIVIDE_UP(BLOCK_ROWS * RESULT_VECTORS, LANE_COUNT); n++) {
        uint item = n * LANE_COUNT + LANE;
        uint place = first_row + item / RESULT_VECTORS;
        uint row = place - place % BLOCK_DEPTH + gather(RUN_ORDER, place % BLOCK_DEPTH);
        uint column = first_column + item % RESULT_VECTORS * 4u;
        float4 value =
            factor * floats_of(scratch.pool[RESULT_START + item / RESULT_VECTORS * RESULT_PITCH +
                                            item % RESULT_VECTORS]);
        if (row < self.tile.row_count && column < HEAD_SIZE) {
            store_vector(gradient_address(PASS, self.tile, VIEW_DQ, row), column, Q_DTYPE, value);
            if (!is_finite(value.x + value.y + value.z + value.w))
                store_u32(mark_address(PASS, self.tile, row), NAN_BITS);
        }
    }
}

FUNCTION void store_row_block(CONTEXT, uint r)
{
    REPEAT(COLUMN_BLOCKS, block, {
        store_sums(HELD(totals)[r][block],
                   RESULT_START + block % RESULT_BLOCKS * BLOCK_COLUMNS / 4u, RESULT_PITCH);
        if ((block + 1u) % RESULT_BLOCKS == 0u || block + 1u == COLUMN_BLOCKS) {
            group_barrier();
            flush_results(PASS, FIRST_OWN_ROW + r * BLOCK_ROWS,
                          block / RESULT_BLOCKS * SLAB_RESULT_COLUMNS);
            group_barrier();
        }
    });
}

FUNCTION void multiply_slab(CONTEXT, uint group)
{
    self.thread = STAGING_THREAD % GROUP_THREADS; /* which tells the compiler its range */
    self.tile = locate_slab_tile(PASS, group);
    work_share whole = {group, 0u, 1u, 0u};
    self.keys = locate_keys(PASS, self.tile, whole, STEP_KEYS);
    REPEAT(ROW_BLOCKS, r, REPEAT(COLUMN_BLOCKS, block, HELD(totals)[r][block] = zero_sums()));
    if (self.keys.begin < self.keys.end) {
        uint first_key = self.keys.begin / STEP_KEYS * STEP_KEYS;
        uint last_step = (self.keys.end - 1u) / STEP_KEYS * STEP_KEYS;
        fetch_step(PASS, first_key);
        KEPT_FOR (; first_key <= last_step; first_key += STEP_KEYS) {
            commit_step(PASS);
            group_barrier();
            fetch_step(PASS, smaller(first_key + STEP_KEYS, last_step));
            UNROLLED_FOR (uint key = 0u; key < STEP_KEYS; key += BLOCK_DEPTH)
                multiply_depth(PASS, key);
            group_barrier();
        }
    }
    REPEAT(ROW_BLOCKS, r, store_row_block(PASS, r));
}

DEFINE_ENTRY(multiply_slab)
