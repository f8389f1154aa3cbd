/* dQ from the pass that owns keys, when a group has a whole head; see backward_heads.c.
 *
 * The sum over a tile's keys would cross lanes, so this product has its vectors along the head, and
 * takes dS an element at a time. */
#define SUMMED_QUERIES 4u

FUNCTION uint64_t query_gradient_address(CONTEXT, uint head, uint query)
{
    return row_address(args.views[VIEW_DQ], self.tile.batch, head, query);
}

FUNCTION void clear_query_gradients(CONTEXT)
{
    float8 start = (float8)(gradient_factor(self.tile, 0.0f));
    KEPT_FOR (uint row = 0u; row < args.group_size * args.q_len; row++) {
        uint64_t address = query_gradient_address(
            PASS, self.tile.first_head * args.group_size + row / args.q_len, row % args.q_len);
        for (uint column = 0u; column < HEAD_SIZE; column += 8u)
            store_eight(address, column, HEAD_SIZE, DTYPE_F32, start);
    }
}

/* Copies the tile's keys, so that they lie close together. */
FUNCTION void load_key_rows(CONTEXT)
{
    float8 zeros = (float8)(0.0f);
    KEPT_FOR (uint lane = 0u; lane < TILE_ROWS; lane++) {
        uint64_t address = input_address(PASS, self.tile, VIEW_K, 0u, self.tile.first_row + lane);
        for (uint eight = 0u; eight < KEY_EIGHTS; eight++) {
            self.key_rows[lane][eight] = 8u * eight < HEAD_SIZE
                                             ? load_eight(address, 8u * eight, HEAD_SIZE, DTYPE_F32)
                                             : (float8)(0.0f);
            zeros += self.key_rows[lane][eight] * 0.0f;
        }
    }
    self.keys_have_junk = any(zeros != 0.0f);
}

/* Adds to a block of dQ: the step's queries from `index`, and their vectors from `first`. */
FUNCTION void add_query_block(CONTEXT, backward_step place, uint count, size_t index, size_t first,
                              bool skips_hidden)
{
    float8 sums[SUMMED_QUERIES][SUMMED_EIGHTS];
    EACH_UP_TO (SUMMED_QUERIES, q)
        EACH_UP_TO (SUMMED_EIGHTS, e)
            sums[q][e] = (float8)(0.0f);
    KEPT_FOR (size_t lane = 0u; lane < TILE_ROWS; lane++) {
        EACH_UP_TO (SUMMED_QUERIES, q) {
            float weight = self.gradients[index + q].lanes[lane];
            if (!skips_hidden || !IS_MARKED(as_int(weight)))
                EACH_UP_TO (SUMMED_EIGHTS, e)
                    sums[q][e] += self.key_rows[lane][first + e] * weight;
        }
    }
    uint64_t address = query_gradient_address(PASS, place.head, place.first_row + index);
    uint64_t stride = args.views[VIEW_DQ].row_stride;
    EACH_UP_TO (SUMMED_QUERIES, q) {
        EACH_UP_TO (SUMMED_EIGHTS, e) {
            uint column = 8u * (first + e);
            if (index + q < count && (HEAD_SIZE % (8u * SUMMED_EIGHTS) == 0u || column < HEAD_SIZE))
                store_eight(address + q * stride, column, HEAD_SIZE, DTYPE_F32,
                            load_eight(address + q * stride, column, HEAD_SIZE, DTYPE_F32) +
                                sums[q][e] * args.scale);
        }
    }
}

FUNCTION void add_query_gradients(CONTEXT, backward_step place, uint count)
{
    KEPT_FOR (size_t index = 0u; index < count; index += SUMMED_QUERIES) {
        KEPT_FOR (size_t first = 0u; first < KEY_EIGHTS; first += SUMMED_EIGHTS) {
            if (self.keys_have_junk)
                add_query_block(PASS, place, count, index, first, true);
            else
                add_query_block(PASS, place, count, index, first, false);
        }
    }
}
