/* Tools for writing a cache. Division and narrowing are done on integers, because drivers round
 * them differently, and a cache must have the bits that ggml would give it on any device. */
#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7F800000u
#define HIDDEN_BIT 0x800000u

/* Rounds `bits` / 2^shift to the nearest integer, ties to even. */
FUNCTION uint shift_to_nearest(uint bits, uint shift)
{
    return (bits + (1u << (shift - 1u)) - 1u + ((bits >> shift) & 1u)) >> shift;
}

FUNCTION uint mantissa_of(uint bits)
{
    return (bits & (HIDDEN_BIT - 1u)) | HIDDEN_BIT;
}

FUNCTION uint narrow_to_f16(uint bits)
{
    uint magnitude = bits & ~SIGN_BIT;
    uint exponent = magnitude >> 23;
    uint narrowed = 0x7E00u;
    if (exponent < 113u) /* subnormal */
        narrowed = shift_to_nearest(mantissa_of(bits), smaller(126u - exponent, 26u));
    else if (magnitude <= INFINITY_BITS)
        narrowed = smaller(shift_to_nearest(magnitude - (112u << 23), 13u), 0x7C00u);
    return ((bits & SIGN_BIT) >> 16) | narrowed;
}

/* The correctly rounded quotient of two positive floats, as bits. All three must be normal. */
FUNCTION uint divide_exactly(uint dividend, uint divisor)
{
    uint rest = mantissa_of(dividend);
    uint below = mantissa_of(divisor);
    uint exponent = (dividend >> 23) + 126u - (divisor >> 23);
    if (rest < below) {
        rest *= 2u;
        exponent -= 1u;
    }
    uint quotient = 0u;
    KEPT_FOR (uint bit = 0u; bit < 25u; bit++) {
        bool fits = rest >= below;
        quotient = 2u * quotient + (fits ? 1u : 0u);
        rest = 2u * (fits ? rest - below : rest);
    }
    /* A quotient is never halfway between two floats, so one more bit decides. */
    return (exponent << 23) + ((quotient + 1u) >> 1);
}

/* The bits of a block's first element of the largest magnitude. NaN counts as the largest. */
FUNCTION uint find_extreme(uint64_t source, uint count)
{
    uint extreme = 0u;
    KEPT_FOR (uint i = 0u; i < count; i++) {
        uint bits = bits_of(load_element(source, i, SOURCE_DTYPE));
        extreme = (bits & ~SIGN_BIT) > (extreme & ~SIGN_BIT) ? bits : extreme;
    }
    return extreme;
}

/* Stores the f16 scale at which `level` stands for the float with the bits `extreme`, and returns
 * the inverse of that scale before it was narrowed, or 0. */
FUNCTION float write_scale(uint64_t address, uint extreme, float level)
{
    uint magnitude = extreme & ~SIGN_BIT;
    uint scale = magnitude >= INFINITY_BITS ? magnitude : 0u;
    float inverse = 0.0f;
    /* Below 2^-100 the stored scale is zero in any case. */
    if (magnitude >= (27u << 23) && magnitude < INFINITY_BITS) {
        scale = divide_exactly(magnitude, bits_of(level));
        inverse = float_of(divide_exactly(bits_of(1.0f), scale) | (extreme & SIGN_BIT));
    }
    store_u16(address, narrow_to_f16(scale | (extreme & SIGN_BIT)));
    return inverse;
}
