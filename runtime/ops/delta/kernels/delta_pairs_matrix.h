/* The products q[i] . k[j] and k[i] . k[j] of a chunk on matrix units, when a gate is the same for
 * every channel. The operands are the inputs themselves, so nothing is rounded. */

FUNCTION float sum_squares(uint4 cell)
{
    float2 a = unpack_pair(cell.x, DTYPE);
    float2 b = unpack_pair(cell.y, DTYPE);
    float2 c = unpack_pair(cell.z, DTYPE);
    float2 d = unpack_pair(cell.w, DTYPE);
    float2 sums = a * a + b * b + c * c + d * d;
    return sums.x + sums.y;
}

FUNCTION void stage_rows(CONTEXT, bool is_whole)
{
    uint t = self.thread / STAGERS;
    uint4 cells[2][DIVIDE_UP(ROW_CELLS, STAGERS)];
    UNROLLED_FOR (uint n = 0u; n < DIVIDE_UP(ROW_CELLS, STAGERS); n++) {
        uint channel = (n * STAGERS + self.thread % STAGERS) * 8u;
        cells[0][n] = load_cell(CHUNK_ROW(DELTA_Q, t), channel, args.key_size, is_whole);
        cells[1][n] = load_cell(CHUNK_ROW(DELTA_K, t), channel, args.key_size, is_whole);
    }
    float2 squares = make_float2(0.0f, 0.0f);
    UNROLLED_FOR (uint n = 0u; n < DIVIDE_UP(ROW_CELLS, STAGERS); n++) {
        uint cell = n * STAGERS + self.thread % STAGERS;
        uint kept = cell * 8u < args.key_size ? ~0u : 0u;
        if (cell < ROW_CELLS) {
            scratch.pool[placed_row(t) * ROW_PITCH + cell] = cells[0][n] & kept;
            scratch.pool[(CHUNK_TOKENS + placed_row(t)) * ROW_PITCH + cell] = cells[1][n] & kept;
        }
        if (HAS(DELTA_NORMALIZES))
            squares +=
                make_float2(sum_squares(cells[0][n] & kept), sum_squares(cells[1][n] & kept));
    }
    scratch.squares[self.thread] = squares;
}

/* A block of the rows of Q and then K, times all of K. */
FUNCTION void multiply_rows(CONTEXT, uint first_row)
{
    uint loaded_row = first_row % (PAIR_SIDES * CHUNK_TOKENS); /* of a subgroup that has none */
    accumulator products[TOKEN_BLOCKS];
    UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++)
        products[block] = zero_sums();
    UNROLLED_FOR (uint depth = 0u; depth < KEY_DEPTHS; depth++) {
        register_operand rows;
        load_rows(rows, loaded_row * ROW_PITCH + depth * DEPTH_CHUNKS, ROW_PITCH);
        UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {
            memory_operand keys;
            load_columns(keys,
                         (CHUNK_TOKENS + block * BLOCK_COLUMNS) * ROW_PITCH + depth * DEPTH_CHUNKS,
                         ROW_PITCH);
            products[block] = multiply_add(rows, keys, products[block]);
            PIN(products[block]);
        }
        KEEP_ORDER();
    }
    UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {
        if (first_row < PAIR_SIDES * CHUNK_TOKENS)
            store_sums(products[block],
                       POOL_PRODUCTS + first_row * PAIR_PITCH / 4 + block * BLOCK_COLUMNS / 4,
                       PAIR_PITCH / 4);
    }
}

FUNCTION void multiply_pairs(CONTEXT)
{
    if (self.count != 0u && HAS(DELTA_WHOLE_CELLS))
        stage_rows(PASS, true);
    else if (self.count != 0u)
        stage_rows(PASS, false);
    group_barrier();
    uint rows = self.count != 0u ? PAIR_SIDES * CHUNK_TOKENS : 0u;
    KEPT_FOR (uint first = 0u; first < rows; first += GROUP_THREADS / LANE_COUNT * BLOCK_ROWS) {
        uint own = first + SUBGROUP_INDEX * BLOCK_ROWS;
        if (MATRICES_NEED_THE_GROUP != 0 || own < rows)
            multiply_rows(PASS, own);
    }
}

#define PRODUCT(row, j) \
    float_of(WORD_OF(scratch.pool[POOL_PRODUCTS + ((row)*PAIR_PITCH + (j)) / 4u], (j) % 4u))
#define PAIR_PRODUCTS(r, n)                                    \
    make_float2(PRODUCT(placed_row(PAIR_ROW(r)), PAIR_KEY(n)), \
                PRODUCT(HAS_BETA *CHUNK_TOKENS + placed_row(PAIR_ROW(r)), PAIR_KEY(n)))
