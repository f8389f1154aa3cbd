/* q4_0: an f16 scale, then nibbles that are 8 above their level. table.h describes the members. */
#define DTYPE_Q4_0 7
#define FORMAT_7(member) q4_0_##member
#define q4_0_elements 32u
#define q4_0_bytes 18u

#ifndef FUNCTION

static inline float q4_0_put(uint8_t *block, uint32_t index, uint32_t code)
{
    block[1] = 0x34; /* a scale of 1/4 */
    put_nibble(block + 2, index, code);
    return ((float)code - 8) / 4;
}

#elif HOLDS_FORMAT(DTYPE_Q4_0)

FUNCTION float4 q4_0_load_four(uint64_t block, uint index)
{
    uint codes = nibbles_of(load_halves(block + (2u + index % 16u)), index);
    return (floats_of_bytes(codes) - 8.0f) * load_element(block, 0u, DTYPE_F16);
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 q4_0_load_eight(uint64_t block, uint index)
{
    int8 levels = load_eight_nibbles(block + 2u, index) - 8;
    return convert_float8(levels) * vload_half(0, POINTER(const half, block));
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint q4_0_operands(fetched_piece block, uint index, uint operand_dtype)
{
    return scale_codes(fetched_nibbles(block, 2u, index), 0xFu, 0u, 8.0f, leading_half(block),
                       operand_dtype);
}
#endif

#ifdef SOURCE_DTYPE
FUNCTION void q4_0_write(uint64_t source, uint64_t block)
{
    write_nibbles(source, block + 2u, write_centred_scale(source, block, 16.0f));
}
#endif

#endif
