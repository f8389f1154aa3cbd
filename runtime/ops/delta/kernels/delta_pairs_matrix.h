/* The products q[i] . k[j] and k[i] . k[j] of a chunk on matrix units, when a gate is the same for
 * every channel. The operands are the inputs themselves, so nothing is rounded. */

#define PRODUCT_ROW placed_row
#define ROUND_ROWS (GROUP_THREADS / LANE_COUNT * BLOCK_ROWS)
#define ROUNDS DIVIDE_UP(READING_SIDES *CHUNK_TOKENS, ROUND_ROWS)

FUNCTION float sum_squares(uint4 cell)
{
    float2 a = unpack_pair(cell.x, DTYPE);
    float2 b = unpack_pair(cell.y, DTYPE);
    float2 c = unpack_pair(cell.z, DTYPE);
    float2 d = unpack_pair(cell.w, DTYPE);
    float2 sums = a * a + b * b + c * c + d * d;
    return sums.x + sums.y;
}

FUNCTION void stage_rows(CONTEXT)
{
    uint t = self.thread / STAGERS;
    uint4 cells[2][DIVIDE_UP(ROW_CELLS, STAGERS)];
    UNROLLED_FOR (uint n = 0u; n < DIVIDE_UP(ROW_CELLS, STAGERS); n++) {
        uint channel = smaller((n * STAGERS + self.thread % STAGERS) * 8u, args.key_size - 8u);
        cells[0][n] = prefetch_u32x4(CHUNK_ROW(DELTA_Q, t) + channel * 2u);
        cells[1][n] = prefetch_u32x4(CHUNK_ROW(DELTA_K, t) + channel * 2u);
    }
    float2 squares = make_float2(0.0f, 0.0f);
    UNROLLED_FOR (uint n = 0u; n < DIVIDE_UP(ROW_CELLS, STAGERS); n++) {
        uint cell = n * STAGERS + self.thread % STAGERS;
        uint kept = cell * 8u < args.key_size ? ~0u : 0u;
        if (cell < ROW_CELLS) {
            scratch.pool[placed_row(t) * ROW_PITCH + cell] = cells[0][n] & kept;
            scratch.pool[POOL_KEYS + placed_row(t) * ROW_PITCH + cell] = cells[1][n] & kept;
        }
        if (HAS(DELTA_NORMALIZES))
            squares +=
                make_float2(sum_squares(cells[0][n] & kept), sum_squares(cells[1][n] & kept));
    }
    scratch.squares[self.thread] = squares;
}

/* A subgroup multiplies blocks of the rows of Q and then K by all of K. Where the rows run out it
 * takes some again, since every subgroup may have to reach every multiply. */
FUNCTION void multiply_pairs(CONTEXT)
{
    if (self.count != 0u)
        stage_rows(PASS);
    group_barrier();
    accumulator products[ROUNDS][TOKEN_BLOCKS];
    UNROLLED_FOR (uint round = 0u; round < ROUNDS; round++) {
        uint row =
            (round * ROUND_ROWS + SUBGROUP_INDEX * BLOCK_ROWS) % (READING_SIDES * CHUNK_TOKENS);
        uint start = row / CHUNK_TOKENS * POOL_KEYS + row % CHUNK_TOKENS * ROW_PITCH;
        UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++)
            products[round][block] = zero_sums();
        UNROLLED_FOR (uint depth = 0u; depth < KEY_DEPTHS; depth++) {
            register_operand rows;
            load_rows(rows, start + depth * DEPTH_CHUNKS, ROW_PITCH);
            UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {
                memory_operand keys;
                load_columns(keys,
                             POOL_KEYS + block * BLOCK_COLUMNS * ROW_PITCH + depth * DEPTH_CHUNKS,
                             ROW_PITCH);
                products[round][block] = multiply_add(rows, keys, products[round][block]);
                PIN(products[round][block]);
            }
            KEEP_ORDER();
        }
    }
    group_barrier();
    UNROLLED_FOR (uint round = 0u; round < ROUNDS; round++) {
        uint row = round * ROUND_ROWS + SUBGROUP_INDEX * BLOCK_ROWS;
        UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {
            if (row < READING_SIDES * CHUNK_TOKENS)
                store_sums(products[round][block], (row * PAIR_PITCH + block * BLOCK_COLUMNS) / 4,
                           PAIR_PITCH / 4);
        }
    }
}

FUNCTION float2 own_products(CONTEXT, uint r)
{
    return make_float2(float_of(OWN_PRODUCT(0u, r)), float_of(OWN_PRODUCT(HAS_BETA, r)));
}

FUNCTION float key_element(CONTEXT, uint t, uint channel)
{
    uint cell = POOL_KEYS + placed_row(t) * ROW_PITCH + channel / 8u;
    uint word = WORD_OF(scratch.pool[cell], channel / 2u % 4u);
    return unpack_pair(word >> channel % 2u * 16u, DTYPE).x;
}
