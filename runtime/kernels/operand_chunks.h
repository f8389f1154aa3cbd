/* Reads K and V for the matrix units, in chunks of eight 16-bit operands. Fetching and unpacking
 * are apart, so that a kernel can compute while its loads are in flight. */
#ifndef AK_KERNELS_OPERAND_CHUNKS_H
#define AK_KERNELS_OPERAND_CHUNKS_H

#include "runtime/kernels/tensor_io.h"

#define CHUNK_ELEMENTS 8u

#if K_FORMAT > DTYPE_Q4_0 || V_FORMAT > DTYPE_Q4_0
#error matrix units read only q8_0 and q4_0
#endif

/* Where the byte that holds a quantised element lies. */
FUNCTION uint64_t quant_address(uint64_t row, uint column, uint dtype)
{
    return block_address(row, column, dtype) + (2u + column % (BLOCK_BYTES(dtype) - 2u));
}

STRUCT(fetched_chunk)
{
    uint4 words; /* two elements each */
    uint scale_bits;
};

/* The row holds whole chunks, aligned to 16 bytes unless it is quantised. */
FUNCTION fetched_chunk fetch_chunk(uint64_t row, uint column, uint dtype)
{
    fetched_chunk chunk;
    if (IS_QUANTISED(dtype)) {
        uint64_t quants = quant_address(row, column, dtype);
        chunk.words = make_uint4(prefetch_u16(quants), prefetch_u16(quants + 2u),
                                 prefetch_u16(quants + 4u), prefetch_u16(quants + 6u));
        chunk.scale_bits = prefetch_u16(block_address(row, column, dtype));
    } else {
        chunk.words = prefetch_u32x4(row + column * 2u);
        chunk.scale_bits = 0u;
    }
    return chunk;
}

/* Two operands from bytes 0 and 2 of a word. */
FUNCTION uint dequantise_spread(uint word, float scale, uint column, uint dtype, uint operand_dtype)
{
#ifdef ROUNDS_TO_NEAREST
    /* In f16, 0x6400 + n is 1024 + n, so two elements convert with one subtraction. */
    if (operand_dtype == DTYPE_F16) {
        /* Masking and biasing are one instruction unless both operands are known constants. */
        uint bias = (dtype == DTYPE_Q8_0 ? 0x64806480u : 0x64006400u) | UNKNOWN_ZERO;
        uint spread = word & 0x00FF00FFu;
        uint nibbles = word >> (column % q4_0_elements / 16u * 4u) & 0x000F000Fu;
        uint biased = (dtype == DTYPE_Q8_0 ? spread : nibbles) ^ bias;
        precise f16vec2 quants =
            unpackFloat2x16(biased) - float16_t(dtype == DTYPE_Q8_0 ? 1152 : 1032);
        precise f16vec2 scaled = quants * float16_t(scale);
        return packFloat2x16(scaled);
    }
#endif
    uint bytes = (word & 0xFFu) | (word >> 8 & 0xFF00u);
    float2 values =
        (dtype == DTYPE_Q8_0 ? q8_0_levels(bytes) : q4_0_levels(bytes, column % q4_0_elements)) *
        scale;
    return pack_pair(values.x, values.y, operand_dtype);
}

FUNCTION uint dequantise_pair(uint bytes, float scale, uint column, uint dtype, uint operand_dtype)
{
    return dequantise_spread((bytes & 0xFFu) | (bytes & 0xFF00u) << 8, scale, column, dtype,
                             operand_dtype);
}

FUNCTION uint4 unpack_chunk(fetched_chunk chunk, uint column, uint dtype, uint operand_dtype)
{
    if (!IS_QUANTISED(dtype))
        return chunk.words;
    float scale = unpack_f16x2(chunk.scale_bits).x;
    return make_uint4(dequantise_pair(chunk.words.x, scale, column, dtype, operand_dtype),
                      dequantise_pair(chunk.words.y, scale, column, dtype, operand_dtype),
                      dequantise_pair(chunk.words.z, scale, column, dtype, operand_dtype),
                      dequantise_pair(chunk.words.w, scale, column, dtype, operand_dtype));
}

FUNCTION uint gather_pair(uint64_t row, uint column, uint size)
{
    uint first = load_u16(row + smaller(column, size - 1u) * 2u);
    uint second = load_u16(row + smaller(column + 1u, size - 1u) * 2u);
    return (column < size ? first : 0u) | (column + 1u < size ? second << 16 : 0u);
}

/* A chunk of a row of any alignment and size, with zeros past its end. */
FUNCTION uint4 gather_chunk(uint64_t row, uint column, uint size, uint dtype, uint operand_dtype)
{
    if (IS_QUANTISED(dtype)) {
        fetched_chunk chunk = fetch_chunk(row, smaller(column, size - CHUNK_ELEMENTS), dtype);
        return column < size ? unpack_chunk(chunk, column, dtype, operand_dtype)
                             : make_uint4(0u, 0u, 0u, 0u);
    }
    return make_uint4(gather_pair(row, column, size), gather_pair(row, column + 2u, size),
                      gather_pair(row, column + 4u, size), gather_pair(row, column + 6u, size));
}

#endif
