/* Tools for turning a block into the 16-bit operands of matrix units.
 *
 * A block starts on any even address, so it is fetched as the aligned words around it. A mask then
 * picks every other byte of a word, so of each four elements the middle two come out swapped. It is
 * cheaper to swap those of Q and of the output to match than to put them back. */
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

/* Four bytes of the block, from one that is 2 past a multiple of 4. */
FUNCTION uint word_from(fetched_piece block, uint byte)
{
    uint64_t around = join_words(block.words[byte / 4u], block.words[byte / 4u + 1u]);
    return to_uint(around >> (block.skipped_bits + 16u));
}

/* Two operands from the codes in the `mask` of bytes 0 and 2. With the bits `flip` flipped, a code
 * is `offset` above its level. */
FUNCTION uint scale_codes(uint word, uint mask, uint flip, float offset, float scale,
                          uint operand_dtype)
{
    uint codes = word & mask * 0x10001u;
#ifdef ROUNDS_TO_NEAREST
    /* In f16, 0x6400 + n is 1024 + n, so two elements convert with one subtraction. */
    if (operand_dtype == DTYPE_F16) {
        /* Masking and biasing are one instruction unless both operands are known constants. */
        uint biased = codes ^ ((0x6400u | flip) * 0x10001u | UNKNOWN_ZERO);
        precise f16vec2 levels = unpackFloat2x16(biased) - float16_t(1024.0f + offset);
        precise f16vec2 scaled = levels * float16_t(scale);
        return packFloat2x16(scaled);
    }
#endif
    codes ^= flip * 0x10001u;
    PRECISE float first = to_float(codes & 0xFFFFu) - offset;
    PRECISE float second = to_float(codes >> 16) - offset;
    return pack_pair(first * scale, second * scale, operand_dtype);
}
