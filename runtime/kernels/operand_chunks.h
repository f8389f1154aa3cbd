/* Tensors as the matrix units take them: in chunks of eight 16-bit operands. */
#ifndef AK_KERNELS_OPERAND_CHUNKS_H
#define AK_KERNELS_OPERAND_CHUNKS_H

#include "runtime/kernels/tensor_io.h"

#define CHUNK_ELEMENTS 8u

/* RDNA3 cannot transpose as it loads a matrix, so rows that will be a product's depth are turned as
 * they are staged. Each BLOCK_COLUMNS of their columns then make one block of the pool. */
#define TURNED_PITCH(rows) ((rows) / 8 | 1)
#define TURNED_BLOCK_CHUNKS(rows) (BLOCK_COLUMNS * TURNED_PITCH(rows) + 2)

/* Gives a chunk the order in which a format's elements come out; see formats/operands.h. */
FUNCTION uint4 swap_middles(uint4 chunk)
{
    return make_uint4((chunk.x & 0xFFFFu) | chunk.y << 16, chunk.x >> 16 | (chunk.y & 0xFFFF0000u),
                      (chunk.z & 0xFFFFu) | chunk.w << 16, chunk.z >> 16 | (chunk.w & 0xFFFF0000u));
}

FUNCTION uint4 pack_chunk(float4 low, float4 high, uint dtype)
{
    return make_uint4(pack_pair(low.x, low.y, dtype), pack_pair(low.z, low.w, dtype),
                      pack_pair(high.x, high.y, dtype), pack_pair(high.z, high.w, dtype));
}

/* As pack_pair, in a third of the instructions for bf16, whose ties then round away from 0. */
FUNCTION uint narrow_pair(float first, float second, uint dtype)
{
    if (dtype == DTYPE_F16)
        return pack_pair(first, second, dtype);
    uint low = bits_of(fma(float_of(bits_of(first) & 0xFF800000u), 1.0f / 256.0f, first));
    uint high = bits_of(fma(float_of(bits_of(second) & 0xFF800000u), 1.0f / 256.0f, second));
    return low >> 16 | (high & 0xFFFF0000u);
}

FUNCTION uint4 narrow_chunk(float4 low, float4 high, uint dtype)
{
    return make_uint4(narrow_pair(low.x, low.y, dtype), narrow_pair(low.z, low.w, dtype),
                      narrow_pair(high.x, high.y, dtype), narrow_pair(high.z, high.w, dtype));
}

FUNCTION uint gather_pair(uint64_t row, uint column, uint size)
{
    uint first = load_u16(row + smaller(column, size - 1u) * 2u);
    uint second = load_u16(row + smaller(column + 1u, size - 1u) * 2u);
    return (column < size ? first : 0u) | (column + 1u < size ? second << 16 : 0u);
}

/* A chunk of a 16-bit row of any alignment and size, with zeros past its end. */
FUNCTION uint4 gather_chunk(uint64_t row, uint column, uint size)
{
    return make_uint4(gather_pair(row, column, size), gather_pair(row, column + 2u, size),
                      gather_pair(row, column + 4u, size), gather_pair(row, column + 6u, size));
}

#endif
