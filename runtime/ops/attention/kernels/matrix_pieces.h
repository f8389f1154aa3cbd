/* A piece of a row of K or V, from memory to the operands of matrix units. A piece is a chunk of
 * eight 16-bit elements, or a quantised block. `dtype` is always a constant. */
#ifndef AK_KERNELS_MATRIX_PIECES_H
#define AK_KERNELS_MATRIX_PIECES_H

#include "runtime/ops/attention/kernels/matrix_tile.h"

/* Every load of a block looks up each row's lines in the cache, and holds up local memory
 * meanwhile. So the longest blocks take only three, where registers allow. At any even address they
 * reach into five aligned pairs of words: two aligned chunks, and a pair before or after those. */
#define HAS_LONG_BLOCKS (PIECE_WORDS == 10 && TRANSPOSES_VALUES == 0)
#if HAS_LONG_BLOCKS
#define IS_LONG(dtype) (IS_QUANTISED(dtype) && BLOCK_BYTES(dtype) == 34u)

LANE_FUNCTION fetched_piece fetch_long_block(uint64_t address)
{
    uint64_t chunks = (address + 8u) & ~to_u64(15u);
    uint4 low = prefetch_u32x4(chunks);
    uint4 high = prefetch_u32x4(chunks + 16u);
    uint2 pair =
        prefetch_u32x2((address & ~to_u64(7u)) + ((to_uint(address) & 8u) != 0u ? 0u : 32u));
    fetched_piece fetched = {
        {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w, pair.x, pair.y},
        (to_uint(address) & 14u) * 8u};
    return fetched;
}

/* Brings the block's first word to the front. The words count as a ring. */
FUNCTION fetched_piece align_long_block(fetched_piece fetched)
{
    fetched_piece block;
    REPEAT(10, i,
           block.words[i] = (fetched.skipped_bits & 64u) != 0u ? fetched.words[(i + 8u) % 10u]
                                                               : fetched.words[i]);
    REPEAT(9, i,
           block.words[i] =
               (fetched.skipped_bits & 32u) != 0u ? block.words[i + 1u] : block.words[i]);
    block.skipped_bits = fetched.skipped_bits & 16u;
    return block;
}
#endif

LANE_FUNCTION fetched_piece fetch_piece(uint64_t address, uint dtype)
{
#if HAS_LONG_BLOCKS
    if (IS_LONG(dtype))
        return fetch_long_block(address);
#endif
    fetched_piece fetched;
    if (IS_QUANTISED(dtype) && BLOCK_BYTES(dtype) % 8u != 0u) {
        uint slack = BLOCK_BYTES(dtype) % 4u; /* the bit of the address that may be set */
        fetched.skipped_bits = (to_uint(address) & slack) * 8u;
        REPEAT(PIECE_WORDS, i,
               if (4u * i < BLOCK_BYTES(dtype)) fetched.words[i] =
                   prefetch_u32((address & ~to_u64(slack)) + 4u * i));
    } else if (IS_QUANTISED(dtype) && BLOCK_BYTES(dtype) != 16u) {
        fetched.skipped_bits = 0u;
        REPEAT(
            PIECE_WORDS, i, if (i % 2u == 1u && 4u * i < BLOCK_BYTES(dtype)) {
                uint2 pair = prefetch_u32x2(address + (4u * i - 4u));
                fetched.words[i & ~1u] = pair.x;
                fetched.words[i] = pair.y;
            });
    } else {
        uint4 chunk = prefetch_u32x4(address);
        fetched.words[0] = chunk.x;
        fetched.words[1] = chunk.y;
        fetched.words[2] = chunk.z;
        fetched.words[3] = chunk.w;
    }
    return fetched;
}

FUNCTION uint4 unpack_chunk(fetched_piece fetched, uint dtype, uint operand_dtype, uint chunk)
{
    if (!IS_QUANTISED(dtype))
        return make_uint4(fetched.words[0], fetched.words[1], fetched.words[2], fetched.words[3]);
#if HAS_LONG_BLOCKS
    if (IS_LONG(dtype))
        fetched = align_long_block(fetched);
#endif
#define PAIR(index) \
    FORMAT_CALL(dtype, operands, (fetched, chunk * CHUNK_ELEMENTS + (index), operand_dtype))
    return make_uint4(PAIR(0u), PAIR(1u), PAIR(4u), PAIR(5u));
}

#endif
