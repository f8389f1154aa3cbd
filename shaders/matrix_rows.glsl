/* Moves a subgroup's own rows between tensors and matrices, with no staging: each lane reads and
 * writes the elements that it holds. */

/* `rows` has the address of each operand element's row. Columns from `size` on are zero. */
register_operand load_operand(uint64_t rows[OPERAND_ELEMENTS], uint first_column, uint size,
                              bool in_pairs)
{
    float values[OPERAND_ELEMENTS];
    bool is_whole = first_column + BLOCK_DEPTH <= size;
    if (in_pairs) {
        UNROLL for (uint i = 0u; i < OPERAND_ELEMENTS; i += 2u) {
            uint column = first_column + operand_column(i);
            uint bits = load_u32(rows[i] + 2u * (is_whole ? column : min(column, size - 2u)));
            vec2 pair = unpack_pair(is_whole || column < size ? bits : 0u, MATRIX_DTYPE);
            values[i] = pair.x;
            values[i + 1u] = pair.y;
        }
    } else {
        UNROLL for (uint i = 0u; i < OPERAND_ELEMENTS; i++)
            values[i] = load_or_zero(rows[i], first_column + operand_column(i), size, MATRIX_DTYPE);
    }
    return make_operand(values);
}

/* Where the rows of a lane's slots go. */
struct row_targets {
    bool exists[SUM_SLOTS];
    uint64_t address[SUM_SLOTS];
    float factor[SUM_SLOTS];
};

void store_sums(accumulator sums, row_targets targets, uint first_column, uint size, uint dtype,
                bool in_pairs)
{
    float values[SUM_ELEMENTS];
    read_sums(sums, values);
    UNROLL for (uint i = 0u; i < SUM_ELEMENTS; i += in_pairs ? 2u : 1u) {
        uint slot = slot_of(i);
        uint column = first_column + sum_column(i);
        float first = values[i] * targets.factor[slot];
        float second = values[min(i + 1u, SUM_ELEMENTS - 1u)] * targets.factor[slot];
        if (targets.exists[slot] && column < size) {
            uint64_t row = targets.address[slot];
            if (!in_pairs)
                store_element(row, column, dtype, first);
            else if (dtype == DTYPE_F32)
                store_u32x2(row + 4u * column, uvec2(bits_of(first), bits_of(second)));
            else
                store_u32(row + 2u * column, pack_pair(first, second, dtype));
        }
    }
}
