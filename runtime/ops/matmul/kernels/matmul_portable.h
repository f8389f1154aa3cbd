/* A matrix product in f32 registers. A group is SIDE_THREADS squared threads, and each keeps
 * 4 * THREAD_VECTORS squared sums. Each step stages STEP_DEPTH of both operands in local memory,
 * depth outermost, so that one vector read feeds four rows or columns. */
#define SIDE_VECTORS (SIDE_THREADS * THREAD_VECTORS)
#define THREAD_ROWS (4u * THREAD_VECTORS)
#define DEPTH_BLOCKS (STEP_DEPTH / 4u)

#include "runtime/ops/matmul/kernels/matmul_tile.h"

STRUCT(group_memory)
{
    float4 staged[2][STEP_DEPTH][SIDE_VECTORS + 1]; /* A, then B */
};

STRUCT(thread_state)
{
    output_tile tile;
    float4 sums[THREAD_ROWS][THREAD_VECTORS];
};

DECLARE_STATE();

/* Four elements of an operand as it is stored, with zeros outside it. */
FUNCTION float4 load_stored(CONTEXT, uint view, uint dtype, uint2 place, uint2 sizes)
{
    uint64_t row = row_address(args.views[view], self.tile.batch, self.tile.head,
                               smaller(place.x, sizes.x - 1u));
    float4 value = load_four(row, place.y, sizes.y, dtype, IS_ALIGNED(view));
    return place.x < sizes.x ? value : splat4(0.0f);
}

/* Threads take blocks of 4 x 4, which they turn when the operand's rows run along the depth. */
FUNCTION void stage_operand(CONTEXT, uint view, uint dtype, bool rows_are_deep, uint first,
                            uint size, uint first_depth)
{
    KEPT_FOR (uint block = thread_index(); block < SIDE_VECTORS * DEPTH_BLOCKS;
              block += GROUP_THREADS) {
        uint vector = rows_are_deep ? block / DEPTH_BLOCKS : block % SIDE_VECTORS;
        uint depth = 4u * (rows_are_deep ? block % DEPTH_BLOCKS : block / SIDE_VECTORS);
        uint2 place = make_uint2(first + 4u * vector, first_depth + depth);
        uint2 sizes = make_uint2(size, args.depth);
        if (!rows_are_deep) {
            place = place.yx;
            sizes = sizes.yx;
        }
        float4 rows[4];
        UNROLLED_FOR (uint i = 0u; i < 4u; i++)
            rows[i] = load_stored(PASS, view, dtype, make_uint2(place.x + i, place.y), sizes);
        UNROLLED_FOR (uint i = 0u; i < 4u; i++) {
            float4 column = make_float4(component(rows[0], i), component(rows[1], i),
                                        component(rows[2], i), component(rows[3], i));
            scratch.staged[view][depth + i][vector] = rows_are_deep ? column : rows[i];
        }
    }
}

FUNCTION void multiply_staged(CONTEXT, uint down, uint across)
{
    KEPT_FOR (uint depth = 0u; depth < STEP_DEPTH; depth++) {
        float4 columns[THREAD_VECTORS];
        UNROLLED_FOR (uint j = 0u; j < THREAD_VECTORS; j++)
            columns[j] = scratch.staged[MATMUL_B][depth][j * SIDE_THREADS + across];
        UNROLLED_FOR (uint i = 0u; i < THREAD_ROWS; i++) {
            float4 rows = scratch.staged[MATMUL_A][depth][i / 4u * SIDE_THREADS + down];
            UNROLLED_FOR (uint j = 0u; j < THREAD_VECTORS; j++)
                self.sums[i][j] += component(rows, i % 4u) * columns[j];
        }
    }
}

/* The sums queue up, so that the long code of a store is not unrolled. An index that varied would
 * put them in scratch memory. */
FUNCTION void store_tile(CONTEXT, uint down, uint across)
{
    float4 results[THREAD_ROWS * THREAD_VECTORS];
    UNROLLED_FOR (uint i = 0u; i < THREAD_ROWS; i++) {
        UNROLLED_FOR (uint j = 0u; j < THREAD_VECTORS; j++)
            results[i * THREAD_VECTORS + j] = self.sums[i][j];
    }
    KEPT_FOR (uint index = 0u; index < THREAD_ROWS * THREAD_VECTORS; index++) {
        uint i = index / THREAD_VECTORS;
        store_outputs(PASS, self.tile, 4u * (i / 4u * SIDE_THREADS + down) + i % 4u,
                      4u * (index % THREAD_VECTORS * SIDE_THREADS + across), results[0]);
        UNROLLED_FOR (uint next = 1u; next < THREAD_ROWS * THREAD_VECTORS; next++) {
            results[next - 1u] = results[next];
        }
    }
}

FUNCTION void run_group(CONTEXT, uint group)
{
    uint down = thread_index() / SIDE_THREADS;
    uint across = thread_index() % SIDE_THREADS;
    self.tile = locate_tile(PASS, group);
    UNROLLED_FOR (uint i = 0u; i < THREAD_ROWS; i++) {
        UNROLLED_FOR (uint j = 0u; j < THREAD_VECTORS; j++)
            self.sums[i][j] = splat4(0.0f);
    }
    KEPT_FOR (uint depth = 0u; depth < args.depth; depth += STEP_DEPTH) {
        stage_operand(PASS, MATMUL_A, A_DTYPE, A_TRANSPOSED == 0, self.tile.first_row,
                      args.row_count, depth);
        stage_operand(PASS, MATMUL_B, B_DTYPE, B_TRANSPOSED != 0, self.tile.first_column,
                      args.column_count, depth);
        group_barrier();
        multiply_staged(PASS, down, across);
        group_barrier();
    }
    store_tile(PASS, down, across);
}

DEFINE_ENTRY(run_group)
