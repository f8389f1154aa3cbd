/* Tools for turning a block into the 16-bit operands of matrix units.
 *
 * A block is fetched as the aligned words around it. A mask then picks every other byte of a word,
 * so of each four elements the middle two come out swapped. It is cheaper to swap those of Q and of
 * the output to match than to put them back. */
STRUCT(fetched_piece)
{
    uint words[PIECE_WORDS];
    uint skipped_bits; /* of the first word */
};

/* The f16 at the start of the block. */
FUNCTION float leading_half(fetched_piece block)
{
    return unpack_f16x2(block.words[0] >> block.skipped_bits).x;
}

/* Four bytes of the block. `byte` is a multiple of 4 in a block of whole words, and otherwise 2
 * past one. */
FUNCTION uint word_from(fetched_piece block, uint byte)
{
    if (byte % 4u == 0u)
        return block.words[byte / 4u];
    uint64_t around = join_words(block.words[byte / 4u], block.words[byte / 4u + 1u]);
    return to_uint(around >> (block.skipped_bits + 16u));
}

#ifdef ROUNDS_TO_NEAREST
/* As float_levels. In f16, 0x6400 + n is 1024 + n, so two elements convert with one subtraction. */
FUNCTION f16vec2 half_levels(uint word, uint mask, uint flip, float offset)
{
    /* Masking and biasing are one instruction unless both operands are known constants. */
    uint biased = (word & mask * 0x10001u) ^ ((0x6400u | flip) * 0x10001u | UNKNOWN_ZERO);
    precise f16vec2 levels = unpackFloat2x16(biased) - float16_t(1024.0f + offset);
    return levels;
}
#endif

/* The levels of the codes in the `mask` of bytes 0 and 2. With the bits `flip` flipped, a code is
 * `offset` above its level. */
FUNCTION float2 float_levels(uint word, uint mask, uint flip, float offset)
{
#ifdef ROUNDS_TO_NEAREST
    return vec2(half_levels(word, mask, flip, offset));
#else
    uint codes = (word & mask * 0x10001u) ^ flip * 0x10001u;
    return make_float2(to_float(codes & 0xFFFFu), to_float(codes >> 16)) - offset;
#endif
}

/* Adds half of bf16's last place, so that cutting off the rest rounds. Unlike adding to the bits,
 * that needs no test for NaN. */
FUNCTION uint raised_bits(float value)
{
    return bits_of(float_of(bits_of(value) & 0xFF800000u) * 0.00390625f + value);
}

/* Every way to an operand rounds as this does, so that none changes a bit of the result. */
FUNCTION uint pack_operands(float2 values, uint operand_dtype)
{
    if (operand_dtype == DTYPE_F16)
        return pack_f16x2(values);
    return raised_bits(values.x) >> 16 | (raised_bits(values.y) & 0xFFFF0000u);
}

/* Two operands: those levels times `scale`. */
FUNCTION uint scale_codes(uint word, uint mask, uint flip, float offset, float scale,
                          uint operand_dtype)
{
#ifdef ROUNDS_TO_NEAREST
    if (operand_dtype == DTYPE_F16) {
        precise f16vec2 scaled = half_levels(word, mask, flip, offset) * float16_t(scale);
        return packFloat2x16(scaled);
    }
#endif
    return pack_operands(float_levels(word, mask, flip, offset) * scale, operand_dtype);
}

/* Two operands: the codes times the first f16 of `halves`, plus the second. The terms cancel, and a
 * driver need not fuse them, so this takes f32, in which the product is exact. */
FUNCTION uint scale_and_add(uint word, uint mask, uint halves, uint operand_dtype)
{
    float2 line = unpack_f16x2(halves);
    return pack_operands(float_levels(word, mask, 0u, 0.0f) * line.x + line.y, operand_dtype);
}
