/* A matrix product on cooperative matrices. Four subgroups own a quarter of the tile each. Both
 * operands are staged as they are stored, and a step's loads are in flight during the multiplies of
 * the step before. It uses no element of a matrix, so it needs no measured layout. */
#define TILE_SIDE (2u * QUARTER_SIDE)

#include "runtime/ops/matmul/kernels/matmul_tile.h"

#include "runtime/kernels/operand_chunks.h"

#include "shaders/matrix_types.glsl"

#define ROW_BLOCKS (QUARTER_SIDE / MATRIX_M)
#define COLUMN_BLOCKS (QUARTER_SIDE / MATRIX_N)
#define A_IS_DEEP (A_TRANSPOSED == 0) /* its stored rows run along the depth */
#define B_IS_DEEP (B_TRANSPOSED != 0)
#define ROW_CHUNKS(is_deep) (((is_deep) ? STEP_DEPTH : TILE_SIDE) / CHUNK_ELEMENTS)
#define PITCH(is_deep) (ROW_CHUNKS(is_deep) | 1u)
#define STAGED_CHUNKS(is_deep) (((is_deep) ? TILE_SIDE : STEP_DEPTH) * PITCH(is_deep))
#define THREAD_CHUNKS (TILE_SIDE * STEP_DEPTH / CHUNK_ELEMENTS / GROUP_THREADS)
#define RESULT_PITCH (QUARTER_SIDE / 4u + 1u)
#define RESULT_START (gl_SubgroupID * MATRIX_M * RESULT_PITCH)
#define QUARTER_ROW (gl_SubgroupID / 2u * QUARTER_SIDE)
#define QUARTER_COLUMN (gl_SubgroupID % 2u * QUARTER_SIDE)
#define ORDER(is_transposed)                                      \
    ((is_transposed) != 0 ? gl_CooperativeMatrixLayoutColumnMajor \
                          : gl_CooperativeMatrixLayoutRowMajor)

shared uvec4 staged_a[STAGED_CHUNKS(A_IS_DEEP)];
shared uvec4 staged_b[STAGED_CHUNKS(B_IS_DEEP)];
shared vec4 results[4u * MATRIX_M * RESULT_PITCH];

output_tile tile;
accumulator sums[ROW_BLOCKS][COLUMN_BLOCKS];
uvec4 fetched_a[THREAD_CHUNKS], fetched_b[THREAD_CHUNKS];

uvec4 fetch(uint view, bool is_deep, uint first, uint size, uint first_depth, uint turn)
{
    uint chunk = turn * GROUP_THREADS + thread_index();
    uint row = (is_deep ? first : first_depth) + chunk / ROW_CHUNKS(is_deep);
    uint column = (is_deep ? first_depth : first) + chunk % ROW_CHUNKS(is_deep) * CHUNK_ELEMENTS;
    uint width = is_deep ? args.depth : size;
    if (row >= (is_deep ? size : args.depth) || column >= width)
        return uvec4(0u);
    uint64_t address = row_address(args.views[view], tile.batch, tile.head, row);
    if (IS_ALIGNED(view))
        return load_u32x4(address + column * 2u);
    return gather_chunk(address, column, width);
}

void fetch_step(uint depth)
{
    UNROLLED_FOR (uint i = 0u; i < THREAD_CHUNKS; i++)
        fetched_a[i] = fetch(MATMUL_A, A_IS_DEEP, tile.first_row, args.row_count, depth, i);
    UNROLLED_FOR (uint i = 0u; i < THREAD_CHUNKS; i++)
        fetched_b[i] = fetch(MATMUL_B, B_IS_DEEP, tile.first_column, args.column_count, depth, i);
}

uint chunk_place(bool is_deep, uint turn)
{
    uint chunk = turn * GROUP_THREADS + thread_index();
    return chunk / ROW_CHUNKS(is_deep) * PITCH(is_deep) + chunk % ROW_CHUNKS(is_deep);
}

void stage_fetched()
{
    UNROLLED_FOR (uint i = 0u; i < THREAD_CHUNKS; i++) {
        staged_a[chunk_place(A_IS_DEEP, i)] = fetched_a[i];
        staged_b[chunk_place(B_IS_DEEP, i)] = fetched_b[i];
    }
}

uint block_place(bool is_deep, uint side, uint depth)
{
    return (is_deep ? side : depth) * PITCH(is_deep) + (is_deep ? depth : side) / CHUNK_ELEMENTS;
}

void multiply_staged()
{
    UNROLLED_FOR (uint depth = 0u; depth < STEP_DEPTH; depth += MATRIX_K) {
        matrix_b columns[COLUMN_BLOCKS];
        UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
            coopMatLoad(columns[j], staged_b,
                        block_place(B_IS_DEEP, QUARTER_COLUMN + j * MATRIX_N, depth),
                        PITCH(B_IS_DEEP), ORDER(B_TRANSPOSED));
        UNROLLED_FOR (uint i = 0u; i < ROW_BLOCKS; i++) {
            matrix_a rows;
            coopMatLoad(rows, staged_a, block_place(A_IS_DEEP, QUARTER_ROW + i * MATRIX_M, depth),
                        PITCH(A_IS_DEEP), ORDER(A_TRANSPOSED));
            UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
                sums[i][j] = coopMatMulAdd(rows, columns[j], sums[i][j]);
        }
    }
}

/* Passes a row of blocks through shared memory, so that neighbouring lanes store neighbours. */
void store_blocks(accumulator blocks[COLUMN_BLOCKS], uint first_row)
{
    UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
        coopMatStore(blocks[j], results, RESULT_START + j * MATRIX_N / 4u, RESULT_PITCH,
                     gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    KEPT_FOR (uint i = gl_SubgroupInvocationID; i < MATRIX_M * QUARTER_SIDE / 4u;
              i += SUBGROUP_SIZE) {
        uint row = i / (QUARTER_SIDE / 4u);
        uint vector = i % (QUARTER_SIDE / 4u);
        store_sums(PASS, tile, QUARTER_ROW + first_row + row, QUARTER_COLUMN + 4u * vector,
                   results[RESULT_START + row * RESULT_PITCH + vector]);
    }
    barrier();
}

void run_group(CONTEXT, uint group)
{
    tile = locate_tile(PASS, group);
    UNROLLED_FOR (uint i = 0u; i < ROW_BLOCKS; i++) {
        UNROLLED_FOR (uint j = 0u; j < COLUMN_BLOCKS; j++)
            sums[i][j] = accumulator(0.0);
    }
    fetch_step(0u);
    KEPT_FOR (uint depth = 0u; depth < args.depth; depth += STEP_DEPTH) {
        stage_fetched();
        barrier();
        fetch_step(depth + STEP_DEPTH);
        multiply_staged();
        barrier();
    }
    /* Written out, because a loop that a driver declined to unroll would move the sums to memory.
     */
    store_blocks(sums[0], 0u);
#if ROW_BLOCKS > 1
    store_blocks(sums[1], MATRIX_M);
#endif
#if ROW_BLOCKS > 2
    store_blocks(sums[2], 2u * MATRIX_M);
    store_blocks(sums[3], 3u * MATRIX_M);
#endif
}

DEFINE_ENTRY(run_group)
