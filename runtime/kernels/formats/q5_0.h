/* q5_0: an f16 scale, the fifth bits and the nibbles of codes that are 16 above their level.
 * table.h describes the members. */
#define DTYPE_Q5_0 9
#define FORMAT_9(member) q5_0_##member
#define q5_0_elements 32u
#define q5_0_bytes 22u

#ifndef FUNCTION

static inline float q5_0_put(uint8_t *block, uint32_t index, uint32_t code)
{
    block[1] = 0x30; /* a scale of 1/8 */
    return ((float)put_five_bits(block + 2, index, code) - 16) / 8;
}

#elif HOLDS_FORMAT(DTYPE_Q5_0)

FUNCTION float4 q5_0_load_four(uint64_t block, uint index)
{
    uint codes = nibbles_of(load_halves(block + (6u + index % 16u)), index) |
                 fifths_of(load_u16(block + (2u + index / 16u * 2u)), index % 16u);
    return (floats_of_bytes(codes) - 16.0f) * load_element(block, 0u, DTYPE_F16);
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 q5_0_load_eight(uint64_t block, uint index)
{
    int8 levels = load_eight_codes(block + 2u, index) - 16;
    return convert_float8(levels) * vload_half(0, POINTER(const half, block));
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint q5_0_operands(fetched_piece block, uint index, uint operand_dtype)
{
    return scale_codes(fetched_codes(block, 2u, index), 0x1Fu, 0u, 16.0f, leading_half(block),
                       operand_dtype);
}
#endif

#ifdef SOURCE_DTYPE
FUNCTION void q5_0_write(uint64_t source, uint64_t block)
{
    write_five_bits(source, block + 2u, write_centred_scale(source, block, 32.0f));
}
#endif

#endif
