/* Copies blocks of tensor rows into shared memory, as 16-byte chunks of matrix operands.
 *
 * The kernel declares `pool`, TILE_ROWS, IS_ALIGNED and `row_subgroup`, whose rows this subgroup
 * works on, and defines `fetchable` and source_address. */
#include "runtime/kernels/operand_chunks.h"

/* The address of a row's byte. */
uint64_t source_address(CONTEXT, uint view, uint row, uint byte);

/* Always a constant. Odd pitches avoid bank conflicts. */
struct block_shape {
    uint view;
    uint size; /* of the tensor's rows; columns past it are zero */
    uint rows;
    uint chunks; /* of each row */
    uint start;  /* in the pool */
};

/* Moves every block, for a kernel that alternates between two buffers in the pool. */
uint buffer_start = 0u;

#define PITCH_OF(shape) (shape.chunks | 1u)

/* In a round a thread fetches one chunk. */
#define ROUNDS_OF(shape) DIVIDE_UP(shape.rows *shape.chunks, GROUP_THREADS)

/* One thread's share of one round. */
struct chunk_place {
    bool exists; /* one that does not still has a row inside the block */
    bool in_row; /* not padding */
    uint row;
    uint column;
    uint pool_index;
};

chunk_place make_place(block_shape shape, bool is_whole_round, uint row, uint chunk,
                       uint first_column)
{
    chunk_place place;
    place.exists = is_whole_round || row < shape.rows;
    place.row = place.exists ? row : 0u;
    place.column = first_column + chunk * CHUNK_ELEMENTS;
    place.in_row = shape.size % (shape.chunks * CHUNK_ELEMENTS) == 0u || place.column < shape.size;
    place.pool_index = buffer_start + shape.start + row * PITCH_OF(shape) + chunk;
    return place;
}

chunk_place place_chunk(block_shape shape, uint round, uint first_column)
{
    uint thread = gl_LocalInvocationID.x;
    uint index = round * GROUP_THREADS + thread;
    bool is_regular =
        GROUP_THREADS % shape.chunks == 0u; /* the rounds then share their arithmetic */
    uint row = is_regular ? thread / shape.chunks + round * (GROUP_THREADS / shape.chunks)
                          : index / shape.chunks;
    return make_place(shape, (round + 1u) * GROUP_THREADS <= shape.rows * shape.chunks, row,
                      (is_regular ? thread : index) % shape.chunks, first_column);
}

uvec4 fetch_round(CONTEXT, block_shape shape, uint round, uint first_row, uint first_column)
{
    chunk_place place = place_chunk(shape, round, first_column);
    uint byte = place.in_row ? 2u * place.column : 0u;
    uint64_t address = source_address(PASS, shape.view, first_row + place.row, byte);
    return prefetch_u32x4(fetchable(address));
}

void commit_round(block_shape shape, uint round, uint first_column, uvec4 chunk)
{
    chunk_place place = place_chunk(shape, round, first_column);
    if (place.exists)
        pool[place.pool_index] = place.in_row ? chunk : uvec4(0u);
}

void gather_block(CONTEXT, block_shape shape, uint first_row, uint first_column)
{
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < shape.rows * shape.chunks;
              index += GROUP_THREADS) {
        uint row = index / shape.chunks;
        uint chunk = index % shape.chunks;
        pool[buffer_start + shape.start + row * PITCH_OF(shape) + chunk] =
            gather_chunk(source_address(PASS, shape.view, first_row + row, 0u),
                         first_column + chunk * CHUNK_ELEMENTS, shape.size);
    }
}

/* Issues a block's loads into `fetched`, and later stores those in the pool. The rows are aligned.
 */
#define FETCH_BLOCK(fetched, shape, first_row, first_column)          \
    UNROLLED_FOR (uint round = 0u; round < ROUNDS_OF(shape); round++) \
    fetched[round] = fetch_round(PASS, shape, round, first_row, first_column)
#define COMMIT_BLOCK(fetched, shape, first_column)                    \
    UNROLLED_FOR (uint round = 0u; round < ROUNDS_OF(shape); round++) \
    commit_round(shape, round, first_column, fetched[round])

#define COPY_OWN_BLOCK(shape, first_column)           \
    barrier();                                        \
    if (IS_ALIGNED) {                                 \
        uvec4 copied[ROUNDS_OF(shape)];               \
        FETCH_BLOCK(copied, shape, 0u, first_column); \
        COMMIT_BLOCK(copied, shape, first_column);    \
    } else {                                          \
        gather_block(PASS, shape, 0u, first_column);  \
    }                                                 \
    barrier()

uint first_row_of(uint row_block)
{
    return (row_subgroup * ROW_BLOCKS + row_block) * BLOCK_ROWS;
}

register_operand load_own_block(block_shape shape, uint row_block, uint depth)
{
    register_operand result;
    coopMatLoad(result, pool,
                shape.start + first_row_of(row_block) * PITCH_OF(shape) + depth * DEPTH_CHUNKS,
                PITCH_OF(shape), ROWS_OUTER);
    return result;
}

/* A block's rows as the columns of a product: K in Q K^T. */
memory_operand load_as_columns(block_shape shape, uint block, uint depth)
{
    memory_operand result;
    coopMatLoad(result, pool,
                buffer_start + shape.start + block * BLOCK_COLUMNS * PITCH_OF(shape) +
                    depth * DEPTH_CHUNKS,
                PITCH_OF(shape), COLUMNS_OUTER);
    return result;
}

/* A block's rows as the depth of a product: V in P V. */
memory_operand load_as_depth(block_shape shape, uint depth, uint block)
{
    memory_operand result;
    coopMatLoad(result, pool,
                buffer_start + shape.start + depth * BLOCK_DEPTH * PITCH_OF(shape) +
                    block * BLOCK_COLUMNS / 8u,
                PITCH_OF(shape), DEPTH_OUTER);
    return result;
}

/* The tile's own rows reach their registers through the first `room` chunks of the pool, as many
 * columns at a time as fit. */
#define OWN_SHAPE(view, size, depth_count, room)                                                 \
    block_shape(                                                                                 \
        view, size, TILE_ROWS,                                                                   \
        DEPTH_CHUNKS *clamp(((room) / TILE_ROWS - 1) / DEPTH_CHUNKS, 1, LARGER(depth_count, 1)), \
        0u)

/* `stage(PASS, first_column)` is COPY_OWN_BLOCK of that shape. */
#define LOAD_OWN_ROWS(operands, shape, depth_count, stage)                                  \
    REPEAT(depth_count, depth, {                                                            \
        const uint staged_depth = depth % (shape.chunks / DEPTH_CHUNKS);                    \
        if (staged_depth == 0u)                                                             \
            stage(PASS, depth *BLOCK_DEPTH);                                                \
        REPEAT(ROW_BLOCKS, r, operands[r][depth] = load_own_block(shape, r, staged_depth)); \
    })
