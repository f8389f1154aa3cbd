/* Reads a whole q8_0 or q4_0 block for the matrix units. A block starts on any even address, so it
 * is fetched as the aligned words around it, and shifted into place when it is unpacked.
 *
 * A mask picks every other byte of a word, so the middle two of each four elements come out
 * swapped. It is cheaper to swap those of Q and of the output to match than to put them back. */
#define ANY_QUANTISED (IS_QUANTISED(K_DTYPE) || IS_QUANTISED(V_DTYPE))
#define QUANT_CHUNKS 4 /* of operands, from one block */

uvec2 swap_middle(uvec2 four)
{
    return uvec2((four.x & 0xFFFFu) | four.y << 16, four.x >> 16 | (four.y & 0xFFFF0000u));
}

#if ANY_QUANTISED

#define MOST_WORDS 9
#define BLOCK_WORDS(dtype) ((dtype) == DTYPE_Q8_0 ? MOST_WORDS : 5)

struct fetched_quants {
    uint words[MOST_WORDS];
    uint skipped_bits;
};

fetched_quants no_quants()
{
    fetched_quants fetched;
    REPEAT(MOST_WORDS, i, fetched.words[i] = 0u);
    fetched.skipped_bits = 0u;
    return fetched;
}

fetched_quants fetch_quants(uint64_t row, uint column, uint dtype)
{
    uint64_t address = block_address(row, column, dtype);
    fetched_quants fetched = no_quants();
    fetched.skipped_bits = (uint(address) & 2u) * 8u;
    address &= ~uint64_t(3);
    REPEAT(MOST_WORDS, i,
           if (i < BLOCK_WORDS(dtype)) fetched.words[i] = prefetch_u32(address + 4u * i));
    return fetched;
}

void unpack_quant_block(fetched_quants fetched, uint dtype, out uvec4 chunks[QUANT_CHUNKS])
{
    float scale = unpack_f16x2(fetched.words[0] >> fetched.skipped_bits).x;
    REPEAT(8, i, {
        const uint at = dtype == DTYPE_Q8_0 ? i : i % 4u;
        uint64_t around = packUint2x32(uvec2(fetched.words[at], fetched.words[at + 1u]));
        uint quants = uint(around >> (fetched.skipped_bits + 16u));
        REPEAT(2, odd,
               chunks[i / 2u][i % 2u * 2u + odd] =
                   dequantise_spread(quants >> 8u * odd, scale, 4u * i, dtype, MATRIX_DTYPE));
    });
}

#endif
