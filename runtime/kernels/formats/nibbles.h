/* Tools for the formats that keep 32 codes in 16 bytes: the low nibbles are elements 0 to 15, and
 * the high ones the rest. Codes of five bits have a word more, whose bit n is element n's fifth. */
#ifndef FUNCTION

static inline void put_nibble(uint8_t *nibbles, uint32_t index, uint32_t code)
{
    nibbles[index % 16] |= (uint8_t)(code % 16 << index / 16 * 4);
}

/* Spreads 16 codes over 32, so that every bit is used, and returns the new one. */
static inline uint32_t put_five_bits(uint8_t *fifths, uint32_t index, uint32_t code)
{
    const uint32_t spread = 2 * code + code / 4 % 2;
    fifths[index / 8] |= (uint8_t)(spread / 16 << index % 8);
    put_nibble(fifths + 4, index, spread);
    return spread;
}

#elif K_FORMAT != DTYPE_Q8_0 || V_FORMAT != DTYPE_Q8_0

/* A word at any even address. */
FUNCTION uint load_halves(uint64_t address)
{
    return load_u16(address) | load_u16(address + 2u) << 16;
}

/* The codes of the four elements that `index` is among, one in each byte, from the word that has
 * them. */
FUNCTION uint nibbles_of(uint word, uint index)
{
    return word >> index / 16u * 4u & 0x0F0F0F0Fu;
}

/* Likewise their fifth bits. The product has a copy of the four at every seventh place. */
FUNCTION uint fifths_of(uint fifths, uint index)
{
    return (fifths >> index / 4u * 4u & 15u) * 0x02040810u & 0x10101010u;
}

FUNCTION float4 floats_of_bytes(uint codes)
{
    return make_float4(to_float(codes & 255u), to_float(codes >> 8 & 255u),
                       to_float(codes >> 16 & 255u), to_float(codes >> 24));
}

#ifdef __OPENCL_C_VERSION__
FUNCTION int8 load_eight_nibbles(uint64_t nibbles, uint index)
{
    int8 bytes = convert_int8(vload8(0, POINTER(const char, nibbles + index % 16u)));
    return bytes >> to_int(index / 16u * 4u) & 15;
}

/* The nibbles follow the fifth bits. */
FUNCTION int8 load_eight_codes(uint64_t fifths, uint index)
{
    int8 bits = (int8)(to_int(load_u8(fifths + index / 8u))) & (int8)(1, 2, 4, 8, 16, 32, 64, 128);
    return load_eight_nibbles(fifths + 4u, index) | ((bits != 0) & 16);
}
#endif

#ifdef PIECE_WORDS
/* The codes of elements `index` and `index + 2` in bytes 0 and 2, with others in the bits above
 * them. The nibbles start at `byte`. */
FUNCTION uint fetched_nibbles(fetched_piece block, uint byte, uint index)
{
    return word_from(block, byte + index % 16u / 4u * 4u) >> (index % 4u * 8u + index / 16u * 4u);
}

/* Likewise, for the fifth bits at `byte` and the nibbles after them. */
FUNCTION uint fetched_codes(fetched_piece block, uint byte, uint index)
{
    uint nibbles = nibbles_of(word_from(block, byte + 4u + index % 16u / 4u * 4u), index);
    return (nibbles | fifths_of(word_from(block, byte), index)) >> index % 4u * 8u;
}
#endif

#ifdef SOURCE_DTYPE
/* Evenly spaced levels: `origin` has the code `origin_code`, and `inverse` steps make 1. */
STRUCT(ladder)
{
    float origin;
    float inverse;
    float origin_code;
    float top_code;
};

/* The clamps also keep the product from being fused with the sum that follows it. */
FUNCTION uint nearest_code(uint64_t source, uint index, ladder levels)
{
    PRECISE float steps =
        (load_element(source, index, SOURCE_DTYPE) - levels.origin) * levels.inverse;
    float bounded = fmax(fmin(steps, levels.top_code - levels.origin_code), -levels.origin_code);
    return to_uint(bounded + (levels.origin_code + 0.5f)) & 31u;
}

/* Stores the scale that takes the extreme to code 0, whatever its sign. */
FUNCTION ladder write_centred_scale(uint64_t source, uint64_t block, float code_count)
{
    float middle = code_count / 2.0f;
    ladder levels = {0.0f, write_scale(block, find_extreme(source, 32u) ^ SIGN_BIT, middle), middle,
                     code_count - 1.0f};
    return levels;
}

/* Stores the scale that takes the block's range to all its codes, and then its least element. */
FUNCTION ladder write_scale_and_least(uint64_t source, uint64_t block, float code_count)
{
    float least = load_element(source, 0u, SOURCE_DTYPE);
    float most = least;
    KEPT_FOR (uint i = 1u; i < 32u; i++) {
        float value = load_element(source, i, SOURCE_DTYPE);
        least = value < least ? value : least;
        most = value > most ? value : most;
    }
    uint largest = find_extreme(source, 32u) & ~SIGN_BIT;
    uint range = largest >= INFINITY_BITS ? largest : bits_of(most - least) & ~SIGN_BIT;
    store_u16(block + 2u, narrow_to_f16(bits_of(least)));
    ladder levels = {least, write_scale(block, range, code_count - 1.0f), 0.0f, code_count - 1.0f};
    return levels;
}

/* Stores the nibbles, and returns the fifth bits. */
FUNCTION uint write_nibbles(uint64_t source, uint64_t nibbles, ladder levels)
{
    uint fifths = 0u;
    KEPT_FOR (uint i = 0u; i < 16u; i += 2u) {
        uint bytes = 0u;
        UNROLLED_FOR (uint n = 0u; n < 4u; n++) {
            uint index = i + n / 2u + n % 2u * 16u;
            uint code = nearest_code(source, index, levels);
            bytes |= (code & 15u) << 4u * n;
            fifths |= code >> 4 << index;
        }
        store_u16(nibbles + i, bytes);
    }
    return fifths;
}

FUNCTION void write_five_bits(uint64_t source, uint64_t fifths, ladder levels)
{
    uint bits = write_nibbles(source, fifths + 4u, levels);
    store_u16(fifths, bits & 0xFFFFu);
    store_u16(fifths + 2u, bits >> 16);
}
#endif

#endif
