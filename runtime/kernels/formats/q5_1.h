/* q5_1: an f16 scale, an f16 that is added, the fifth bits and the nibbles. table.h describes the
 * members. */
#define DTYPE_Q5_1 10
#define FORMAT_10(member) q5_1_##member
#define q5_1_elements 32u
#define q5_1_bytes 24u

#ifndef FUNCTION

static inline float q5_1_put(uint8_t *block, uint32_t index, uint32_t code)
{
    block[1] = 0x30; /* steps of 1/8 */
    block[3] = 0xC0; /* from -2 */
    return (float)put_five_bits(block + 4, index, code) / 8 - 2;
}

#elif HOLDS_FORMAT(DTYPE_Q5_1)

FUNCTION float4 q5_1_load_four(uint64_t block, uint index)
{
    uint2 start = load_u32x2(block);
    float2 line = unpack_f16x2(start.x);
    uint codes =
        nibbles_of(load_u32(block + (8u + index % 16u)), index) | fifths_of(start.y, index);
    return floats_of_bytes(codes) * line.x + line.y;
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 q5_1_load_eight(uint64_t block, uint index)
{
    float2 line = vload_half2(0, POINTER(const half, block));
    return convert_float8(load_eight_codes(block + 4u, index)) * line.x + line.y;
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint q5_1_operands(fetched_piece block, uint index, uint operand_dtype)
{
    return scale_and_add(fetched_codes(block, 4u, index), 0x1Fu, block.words[0], operand_dtype);
}
#endif

#ifdef SOURCE_DTYPE
FUNCTION void q5_1_write(uint64_t source, uint64_t block)
{
    write_five_bits(source, block + 4u, write_scale_and_least(source, block, 32.0f));
}
#endif

#endif
