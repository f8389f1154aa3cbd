/* Stores a tile's accumulators through the pool, so that rows are written in whole vectors whatever
 * the layout. The pool starts with one chunk for each row, which says where it goes; as many column
 * blocks as fit follow. The kernel defines POOL_CHUNKS. */
#define BLOCK_VECTORS (BLOCK_COLUMNS / 4)
#define STORED_BLOCKS(block_count) min((POOL_CHUNKS / TILE_ROWS - 2) / BLOCK_VECTORS, block_count)

void set_row_target(uint index, uint64_t address, float factor)
{
    pool[index] = uvec4(unpackUint2x32(address), bits_of(factor), 0u);
}

/* Where a subgroup's row block is staged. Subgroups that share rows stage a copy each. */
uint first_staged_row(uint row_block)
{
    return (gl_SubgroupID * ROW_BLOCKS + row_block) * BLOCK_ROWS;
}

/* Staged rows that lie `stride` apart are added up, each times its own factor. */
struct row_copies {
    uint count;
    uint stride;
};

#define ONE_COPY row_copies(1u, 0u)

/* Which columns of which tensor. They are stored as f32, or in the matrices' type. */
struct store_target {
    uint row_count;
    row_copies copies;
    uint first_column;
    uint size;
    bool as_f32;
    bool is_swapped; /* see quant_blocks.glsl */
};

void stage_sums(accumulator sums, uint row_block, uint block, uint staged_blocks)
{
    uint pitch = staged_blocks * BLOCK_VECTORS | 1u;
    coopMatStore(sums, pool,
                 TILE_ROWS + first_staged_row(row_block) * pitch + block * BLOCK_VECTORS, pitch,
                 ROWS_OUTER);
}

vec4 staged_vector(uint row, uint vector, uint staged_blocks)
{
    uvec4 bits = pool[TILE_ROWS + row * (staged_blocks * BLOCK_VECTORS | 1u) + vector];
    return uintBitsToFloat(bits) * float_of(pool[row].z);
}

void flush_sums(CONTEXT, store_target target, uint first_block, uint block_count,
                uint staged_blocks)
{
    uint vectors = block_count * BLOCK_VECTORS;
    barrier();
    KEPT_FOR (uint i = gl_LocalInvocationID.x; i < target.row_count * vectors; i += GROUP_THREADS) {
        uvec4 row = pool[i / vectors];
        vec4 value = staged_vector(i / vectors, i % vectors, staged_blocks);
        KEPT_FOR (uint copy = 1u; copy < target.copies.count; copy++)
            value += staged_vector(i / vectors + copy * target.copies.stride, i % vectors,
                                   staged_blocks);
        value = target.is_swapped ? value.xzyw : value;
        uint column = target.first_column + first_block * BLOCK_COLUMNS + i % vectors * 4u;
        if (target.as_f32)
            store_four(packUint2x32(row.xy), column, target.size, DTYPE_F32, true, value);
        else
            store_four(packUint2x32(row.xy), column, target.size, MATRIX_DTYPE, IS_ALIGNED, value);
    }
    barrier();
}

/* The pool must be free, and each row's target set. */
#define STORE_TOTALS(totals, block_count, target)                                          \
    REPEAT(block_count, block, {                                                           \
        const uint staged = STORED_BLOCKS(block_count);                                    \
        REPEAT(ROW_BLOCKS, r, stage_sums(totals[r][block], r, block % staged, staged));    \
        if (block % staged == staged - 1u || block == block_count - 1u)                    \
            flush_sums(PASS, target, block - block % staged, block % staged + 1u, staged); \
    })
