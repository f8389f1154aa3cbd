/* q4_0: an f16 scale, then 16 bytes. Their low nibbles are elements 0 to 15 and their high ones the
 * rest, each 8 above its level. table.h describes the members. */
#define DTYPE_Q4_0 7
#define FORMAT_7(member) q4_0_##member
#define q4_0_elements 32u
#define q4_0_bytes 18u

#ifdef FUNCTION

/* The levels of elements `index` and `index + 1`, from their two bytes. */
FUNCTION float2 q4_0_levels(uint bytes, uint index)
{
    uint nibbles = bytes >> (index / 16u * 4u);
    return make_float2(to_float(nibbles & 15u) - 8.0f, to_float((nibbles >> 8) & 15u) - 8.0f);
}

FUNCTION float4 q4_0_load_four(uint64_t block, uint index)
{
    float scale = load_element(block, 0u, DTYPE_F16);
    uint64_t levels = block + (2u + index % 16u);
    float2 low = q4_0_levels(load_u16(levels), index);
    float2 high = q4_0_levels(load_u16(levels + 2u), index);
    return make_float4(low.x, low.y, high.x, high.y) * scale;
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 q4_0_load_eight(uint64_t block, uint index)
{
    int8 bytes = convert_int8(vload8(0, POINTER(const char, block + (2u + index % 16u))));
    int8 levels = (bytes >> to_int(index / 16u * 4u) & 15) - 8;
    return convert_float8(levels) * vload_half(0, POINTER(const half, block));
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint q4_0_operands(fetched_piece block, uint index, uint operand_dtype)
{
    uint word =
        word_from(block, 2u + index % 16u / 4u * 4u) >> (index % 4u * 8u + index / 16u * 4u);
    return scale_codes(word, 0xFu, 0u, 8.0f, leading_half(block), operand_dtype);
}
#endif

#ifdef SOURCE_DTYPE
/* The clamps also keep the product from being fused with the sum that follows it. */
FUNCTION uint q4_0_quantise(uint64_t source, uint index, float inverse)
{
    float scaled = load_element(source, index, SOURCE_DTYPE) * inverse;
    return to_uint(fmax(fmin(scaled, 7.0f), -8.0f) + 8.5f) & 15u;
}

FUNCTION uint q4_0_byte(uint64_t source, uint index, float inverse)
{
    return q4_0_quantise(source, index, inverse) | q4_0_quantise(source, index + 16u, inverse) << 4;
}

/* The extreme goes to level -8, whatever its sign. */
FUNCTION void q4_0_write(uint64_t source, uint64_t block)
{
    float inverse = write_scale(block, find_extreme(source, 32u) ^ SIGN_BIT, 8.0f);
    KEPT_FOR (uint i = 0u; i < 16u; i += 2u)
        store_u16(block + (2u + i),
                  q4_0_byte(source, i, inverse) | q4_0_byte(source, i + 1u, inverse) << 8);
}
#endif

#else

static inline float q4_0_put(uint8_t *block, uint32_t index, uint32_t code)
{
    block[1] = 0x34; /* a scale of 1/4 */
    block[2 + index % 16] |= (uint8_t)(code << index / 16 * 4);
    return ((float)code - 8) / 4;
}

#endif
