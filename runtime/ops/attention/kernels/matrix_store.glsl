/* Stores a tile's accumulators through the pool, so that rows are written in whole vectors whatever
 * the layout. The pool starts with one chunk for each row, which says where it goes; as many column
 * blocks as fit follow. The kernel defines POOL_CHUNKS and note_not_finite. */
#define BLOCK_VECTORS (BLOCK_COLUMNS / 4)
#define STORED_BLOCKS(block_count) min((POOL_CHUNKS / TILE_ROWS - 2) / BLOCK_VECTORS, block_count)

void set_row_target(uint index, uint64_t address, float factor)
{
    pool[index] = uvec4(unpackUint2x32(address), bits_of(factor), 0u);
}

/* Which columns of which tensor. */
struct store_target {
    uint row_count;
    uint first_column;
    uint size;
};

void stage_sums(accumulator sums, uint row_block, uint block, uint staged_blocks)
{
    uint pitch = staged_blocks * BLOCK_VECTORS | 1u;
    coopMatStore(sums, pool, TILE_ROWS + first_row_of(row_block) * pitch + block * BLOCK_VECTORS,
                 pitch, ROWS_OUTER);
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
    vec4 all = vec4(0.0);
    barrier();
    KEPT_FOR (uint i = gl_LocalInvocationID.x; i < target.row_count * vectors; i += GROUP_THREADS) {
        uvec4 row = pool[i / vectors];
        vec4 value = staged_vector(i / vectors, i % vectors, staged_blocks);
        uint column = target.first_column + first_block * BLOCK_COLUMNS + i % vectors * 4u;
        store_four(packUint2x32(row.xy), column, target.size, MATRIX_DTYPE, IS_ALIGNED, value);
        all += value;
    }
    if (!is_finite(all.x + all.y + all.z + all.w))
        note_not_finite();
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
