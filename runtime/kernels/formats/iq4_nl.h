/* iq4_nl: an f16 scale, then nibbles that choose among 16 uneven levels. table.h describes the
 * members.
 *
 * Neither language can look a nibble up cheaply, so the levels come from a quartic in the code less
 * 7. It passes within 0.46 of each level plus 10, even in f16 and whether or not products are
 * fused, so rounding it gives the levels exactly. Its coefficients are f16 values. */
#define DTYPE_IQ4_NL 11
#define FORMAT_11(member) iq4_nl_##member
#define iq4_nl_elements 32u
#define iq4_nl_bytes 18u

#ifndef FUNCTION

static inline float iq4_nl_put(uint8_t *block, uint32_t index, uint32_t code)
{
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
    block[1] = 0x24; /* a scale of 1/64 */
    put_nibble(block + 2, index, code);
    return levels[code] / 64;
}

#elif HOLDS_FORMAT(DTYPE_IQ4_NL)

#define CURVE_4 0.001277923583984375f
#define CURVE_3 0.0780029296875f
#define CURVE_2 (-0.2431640625f)
#define CURVE_1 11.6171875f

/* For any vector of floats. Its whole part is 128 above the level. */
#define RAISED_CURVE(x) \
    ((((CURVE_4 * (x) + CURVE_3) * (x) + CURVE_2) * (x) + CURVE_1) * (x) + 118.5f)
#define IQ4_NL_LEVELS(x) (floor(RAISED_CURVE(x)) - 128.0f)

FUNCTION float4 iq4_nl_load_four(uint64_t block, uint index)
{
    float4 x = floats_of_bytes(nibbles_of(load_halves(block + (2u + index % 16u)), index)) - 7.0f;
    PRECISE float4 levels = IQ4_NL_LEVELS(x);
    return levels * load_element(block, 0u, DTYPE_F16);
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 iq4_nl_load_eight(uint64_t block, uint index)
{
    float8 x = convert_float8(load_eight_nibbles(block + 2u, index) - 7);
    int8 levels = convert_int8(RAISED_CURVE(x)) - 128;
    return convert_float8(levels) * vload_half(0, POINTER(const half, block));
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint iq4_nl_operands(fetched_piece block, uint index, uint operand_dtype)
{
    uint word = fetched_nibbles(block, 2u, index);
#ifdef ROUNDS_TO_NEAREST
    f16vec2 x = half_levels(word, 0xFu, 0u, 7.0f);
    f16vec2 curve = fma(f16vec2(CURVE_4), x, f16vec2(CURVE_3));
    curve = fma(fma(curve, x, f16vec2(CURVE_2)), x, f16vec2(CURVE_1));
    /* From 1024 on, f16 holds only whole numbers. */
    precise f16vec2 whole = fma(curve, x, f16vec2(1536.0f)) - float16_t(1546.0f);
    if (operand_dtype == DTYPE_F16) {
        precise f16vec2 scaled = whole * float16_t(leading_half(block));
        return packFloat2x16(scaled);
    }
    float2 levels = vec2(whole);
#else
    float2 x = float_levels(word, 0xFu, 0u, 7.0f);
    float2 levels = IQ4_NL_LEVELS(x);
#endif
    return pack_operands(levels * leading_half(block), operand_dtype);
}
#endif

#ifdef SOURCE_DTYPE
#define LEAST_EXTREME 0x26901D7Du /* 1e-15, below which ggml's scale is +0 */

FUNCTION float iq4_nl_level(uint code)
{
    return IQ4_NL_LEVELS(to_float(code) - 7.0f);
}

/* OpenCL's compilers may fuse a product with a sum in another statement, but not across a clamp. */
FUNCTION float unfused_product(float first, float second)
{
    PRECISE float product = first * second;
    return fmin(product, 1e38f);
}

/* Halfway between two levels, it takes the higher. */
FUNCTION uint iq4_nl_nearest(float scaled)
{
    uint code = 0u;
    UNROLLED_FOR (uint above = 1u; above < 16u; above++)
        code += scaled < 0.5f * (iq4_nl_level(above - 1u) + iq4_nl_level(above)) ? 0u : 1u;
    return code;
}

/* The codes come from the scale that takes the extreme to -127. What is stored is the scale that
 * then fits best, with each element weighted by its square. Outside the range in which those sums
 * are normal floats, both scales are 0 or infinite in f16. */
FUNCTION void iq4_nl_write(uint64_t source, uint64_t block)
{
    uint extreme = find_extreme(source, 32u);
    uint magnitude = extreme & ~SIGN_BIT;
    float inverse = write_scale(block, magnitude < LEAST_EXTREME ? 0u : extreme ^ SIGN_BIT, 127.0f);
    PRECISE float along = 0.0f;
    PRECISE float norm = 0.0f;
    uint words[4] = {0u, 0u, 0u, 0u};
    KEPT_FOR (uint i = 0u; i < 32u; i++) {
        float value = load_element(source, i, SOURCE_DTYPE);
        uint code = iq4_nl_nearest(inverse * value);
        PRECISE float weighted = value * value * iq4_nl_level(code);
        along += unfused_product(weighted, value);
        norm += unfused_product(weighted, iq4_nl_level(code));
        words[i % 16u / 4u] |= code << (i % 4u * 8u + i / 16u * 4u);
    }
    UNROLLED_FOR (uint i = 0u; i < 8u; i++)
        store_u16(block + (2u + 2u * i), words[i / 2u] >> i % 2u * 16u & 0xFFFFu);
    if (magnitude >= (95u << 23) && magnitude < (157u << 23)) {
        uint scale = divide_exactly(bits_of(along) & ~SIGN_BIT, bits_of(norm));
        store_u16(block, narrow_to_f16(scale | (bits_of(along) & SIGN_BIT)));
    }
}
#endif

#endif
