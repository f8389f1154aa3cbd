/* f8_e4m3: the OCP's 8-bit float, with a sign, four bits of exponent that are biased by 7, and
 * three of mantissa. It has no infinities, and all ones after the sign are NaN. table.h describes
 * the members. */
#define DTYPE_F8_E4M3 12
#define FORMAT_12(member) f8_e4m3_##member
#define f8_e4m3_elements 8u
#define f8_e4m3_bytes 8u

#ifndef FUNCTION

static inline float f8_e4m3_put(uint8_t *block, uint32_t index, uint32_t code)
{
    static const uint8_t quarters[] = {0x00, 0x28, 0x30, 0x34, 0x38, 0x3A, 0x3C, 0x3E, 0x40};
    block[index] = code < 8 ? quarters[8 - code] | 0x80 : quarters[code - 8];
    return ((float)code - 8) / 4;
}

#elif HOLDS_FORMAT(DTYPE_F8_E4M3)

/* Bytes `first` and `first + 2` as f16 values that are 256 times too small. Adding 1 to a byte's
 * magnitude carries only for NaN, and that carry becomes the top bit of the exponent. */
FUNCTION uint f8_e4m3_halves(uint word, uint first)
{
    uint magnitudes = word & 0x7F7F7F7Fu;
    uint marked = magnitudes | (magnitudes + 0x01010101u & 0x80808080u);
    if (first == 0u)
        return (marked << 7 & 0x7F807F80u) | (word << 8 & 0x80008000u);
    return (marked >> 1 & 0x7F807F80u) | (word & 0x80008000u);
}

FUNCTION float4 f8_e4m3_load_four(uint64_t block, uint index)
{
    uint word = load_u32(block + index);
    float2 even = unpack_f16x2(f8_e4m3_halves(word, 0u));
    float2 odd = unpack_f16x2(f8_e4m3_halves(word, 1u));
    return make_float4(even.x, odd.x, even.y, odd.y) * 256.0f;
}

#ifdef __OPENCL_C_VERSION__
FUNCTION float8 f8_e4m3_load_eight(uint64_t block, uint index)
{
    int8 bytes = convert_int8(vload8(0, POINTER(const char, block + index)));
    int8 codes = bytes & 127;
    int8 magnitudes = codes < 8 ? as_int8(convert_float8(codes) * 0x1p-9f) : (codes + 960) << 20;
    return as_float8(magnitudes | (codes == 127) | (bytes & INT_MIN));
}
#endif

#ifdef PIECE_WORDS
FUNCTION uint f8_e4m3_operands(fetched_piece block, uint index, uint operand_dtype)
{
    uint halves = f8_e4m3_halves(block.words[index / 4u], index % 4u);
#ifdef ROUNDS_TO_NEAREST
    if (operand_dtype == DTYPE_F16)
        return packFloat2x16(unpackFloat2x16(halves) * float16_t(256.0f));
#endif
    float2 values = unpack_f16x2(halves) * 256.0f;
    if (operand_dtype == DTYPE_F16)
        return pack_f16x2(values);
    return bits_of(values.x) >> 16 | (bits_of(values.y) & 0xFFFF0000u); /* bf16 holds them all */
}
#endif

#ifdef SOURCE_DTYPE
/* To nearest, ties to even. What is too large becomes 448, infinity included. */
FUNCTION uint f8_e4m3_narrow(uint64_t source, uint index)
{
    uint bits = bits_of(load_element(source, index, SOURCE_DTYPE));
    uint magnitude = bits & ~SIGN_BIT;
    uint exponent = magnitude >> 23;
    uint code = exponent < 121u /* subnormal */
                    ? shift_to_nearest(mantissa_of(bits), smaller(141u - exponent, 26u))
                    : smaller(shift_to_nearest(magnitude - (120u << 23), 20u), 0x7Eu);
    return magnitude > INFINITY_BITS ? 0x7Fu : code | (bits & SIGN_BIT) >> 24;
}

FUNCTION void f8_e4m3_write(uint64_t source, uint64_t block)
{
    KEPT_FOR (uint i = 0u; i < f8_e4m3_elements; i += 2u)
        store_u16(block + i, f8_e4m3_narrow(source, i) | f8_e4m3_narrow(source, i + 1u) << 8);
}
#endif

#endif
