/* Stores accumulators with no staging: each lane writes the elements that it holds. */

/* Where the rows of a lane's slots go. */
struct row_targets {
    bool exists[SUM_SLOTS];
    uint64_t address[SUM_SLOTS];
    float factor[SUM_SLOTS];
};

/* Under the rounding mode that matrix kernels set, a plain conversion is to nearest. */
uint narrow_pair(vec2 values)
{
#if MATRIX_DTYPE == DTYPE_F16
    return packFloat2x16(f16vec2(values));
#else
    return pack_pair(values.x, values.y, MATRIX_DTYPE);
#endif
}

void store_values(uint64_t row, uint column, vec2 values, bool as_f32, bool in_pairs)
{
    if (as_f32 && in_pairs)
        store_u32x2(row + 4u * column, floatBitsToUint(values));
    else if (as_f32)
        store_u32(row + 4u * column, bits_of(values.x));
    else if (in_pairs)
        store_u32(row + 2u * column, narrow_pair(values));
    else
        store_u16(row + 2u * column, narrow_pair(values) & 0xFFFFu);
}

/* Stores as f32 or as the matrices' type. */
void store_sums(accumulator sums, row_targets targets, uint first_column, uint size, bool as_f32,
                bool in_pairs)
{
    float values[SUM_ELEMENTS];
    read_sums(sums, values);
    first_column += sum_column(0u);
    REPEAT(SUM_ELEMENTS, i, {
        const uint slot = slot_of(i);
        uint column = first_column + scatter(SUM_COLUMN_OF_ELEMENT, i);
        if ((i % 2u == 0u || !in_pairs) && targets.exists[slot] && column < size)
            store_values(targets.address[slot], column, vec2(values[i], values[(i + 1u) % SUM_ELEMENTS]) * targets.factor[slot], as_f32, in_pairs);
    });
}
