/* q8_0: an f16 scale, then 32 signed bytes. table.h describes the members. */
#define DTYPE_Q8_0 6
#define FORMAT_6(member) q8_0_##member
#define q8_0_elements 32u
#define q8_0_bytes 34u

#ifndef FUNCTION

static inline float q8_0_put(uint8_t *block, uint32_t index, uint32_t code)
{
    block[1] = 0x34; /* a scale of 1/4 */
    block[2 + index] = (uint8_t)(code - 8);
    return ((float)code - 8) / 4;
}

#elif HOLDS_FORMAT(DTYPE_Q8_0)

/* The levels of two neighbours, from their two bytes. */
FUNCTION float2 q8_0_levels(uint bytes)
{
    return make_float2(to_float(to_int(bytes << 24) >> 24), to_float(to_int(bytes << 16) >> 24));
}

FUNCTION float4 q8_0_load_four(uint64_t block, uint index)
{
    float scale = load_element(block, 0u, DTYPE_F16);
    uint64_t levels = block + (2u + index);
    float2 low = q8_0_levels(load_u16(levels));
    float2 high = q8_0_levels(load_u16(levels + 2u));
    return make_float4(low.x, low.y, high.x, high.y) * scale;
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 q8_0_load_eight(uint64_t block, uint index)
{
    int8 levels = convert_int8(vload8(0, POINTER(const char, block + (2u + index))));
    return convert_float8(levels) * vload_half(0, POINTER(const half, block));
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint q8_0_operands(fetched_piece block, uint index, uint operand_dtype)
{
    uint word = word_from(block, 2u + index / 4u * 4u) >> index % 4u * 8u;
    return scale_codes(word, 0xFFu, 0x80u, 128.0f, leading_half(block), operand_dtype);
}
#endif

#ifdef SOURCE_DTYPE
FUNCTION uint q8_0_quantise(uint64_t source, uint index, float inverse)
{
    float scaled = load_element(source, index, SOURCE_DTYPE) * inverse;
    float magnitude = fmin(fabs(scaled), 127.0f);
    uint level = (to_uint(2.0f * magnitude) + 1u) / 2u; /* ties go away from zero */
    return (scaled < 0.0f ? 0u - level : level) & 255u;
}

FUNCTION void q8_0_write(uint64_t source, uint64_t block)
{
    float inverse = write_scale(block, find_extreme(source, 32u) & ~SIGN_BIT, 127.0f);
    KEPT_FOR (uint i = 0u; i < 32u; i += 2u)
        store_u16(block + (2u + i),
                  q8_0_quantise(source, i, inverse) | q8_0_quantise(source, i + 1u, inverse) << 8);
}
#endif

#endif
