/* q4_1: an f16 scale, an f16 that is added, then nibbles. table.h describes the members. */
#define DTYPE_Q4_1 8
#define FORMAT_8(member) q4_1_##member
#define q4_1_elements 32u
#define q4_1_bytes 20u

#ifndef FUNCTION

static inline float q4_1_put(uint8_t *block, uint32_t index, uint32_t code)
{
    block[1] = 0x34; /* steps of 1/4 */
    block[3] = 0xC0; /* from -2 */
    put_nibble(block + 4, index, code);
    return (float)code / 4 - 2;
}

#elif HOLDS_FORMAT(DTYPE_Q4_1)

FUNCTION float4 q4_1_load_four(uint64_t block, uint index)
{
    float2 line = unpack_f16x2(load_u32(block));
    uint codes = nibbles_of(load_u32(block + (4u + index % 16u)), index);
    return floats_of_bytes(codes) * line.x + line.y;
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 q4_1_load_eight(uint64_t block, uint index)
{
    float2 line = vload_half2(0, POINTER(const half, block));
    return convert_float8(load_eight_nibbles(block + 4u, index)) * line.x + line.y;
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint q4_1_operands(fetched_piece block, uint index, uint operand_dtype)
{
    return scale_and_add(fetched_nibbles(block, 4u, index), 0xFu, block.words[0], operand_dtype);
}
#endif

#ifdef SOURCE_DTYPE
FUNCTION void q4_1_write(uint64_t source, uint64_t block)
{
    write_nibbles(source, block + 4u, write_scale_and_least(source, block, 16.0f));
}
#endif

#endif
