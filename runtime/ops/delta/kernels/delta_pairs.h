/* The products q[i] . k[j] and k[i] . k[j] of a chunk, in f32, with any gates for the channels.
 *
 * The channels are staged a slice at a time. A thread keeps its key's slice, and decays it from one
 * row to the next. */
#define STAGED_CELL(side, t, vector) \
    scratch.pool[((side)*CHUNK_TOKENS + (t)) * SLICE_PITCH + (vector)]
#define STAGED(side, t, vector) floats_of(STAGED_CELL(side, t, vector))
#define PRODUCT_ROW(i) (i)

FUNCTION void stage_slice(CONTEXT, uint first_channel)
{
    uint t = self.thread / STAGERS;
    UNROLLED_FOR (uint n = 0u; n < SLICE_VECTORS / STAGERS; n++) {
        uint vector = n * STAGERS + self.thread % STAGERS;
        uint channel = first_channel + vector * 4u;
        float4 q = load_four(CHUNK_ROW(DELTA_Q, t), channel, args.key_size, DTYPE, true);
        float4 k = load_four(CHUNK_ROW(DELTA_K, t), channel, args.key_size, DTYPE, true);
        STAGED_CELL(0, t, vector) = words_of(q);
        STAGED_CELL(1, t, vector) = words_of(k);
        self.squares = make_float2(add_dot(self.squares.x, q, q), add_dot(self.squares.y, k, k));
#if CHANNEL_GATES
        float4 gates = load_four(CHUNK_ROW(DELTA_G, t), channel, args.key_size, DTYPE_F32, true);
        STAGED_CELL(2, t, vector) = words_of(t == 0u ? splat4(1.0f) : decays_of(gates));
#endif
    }
}

/* No key meets the first token's gates, so ones stand there, for the keys that are yet to come. */
FUNCTION void decay_key(CONTEXT, uint t)
{
#if CHANNEL_GATES
    REPEAT(SLICE_VECTORS, n, self.key[n] *= STAGED(2, t > PAIR_KEY ? t : 0u, n));
#endif
}

/* The rows' sums rotate, so that the loop stays a loop. */
FUNCTION void multiply_slice(CONTEXT)
{
    REPEAT(SLICE_VECTORS, n, self.key[n] = STAGED(1, PAIR_KEY, n));
    KEPT_FOR (uint t = 0u; t < CHANNEL_GATES * PAIR_ROW(0u); t += 2u) {
        decay_key(PASS, t);
        decay_key(PASS, t + 1u);
    }
    KEPT_FOR (uint row = 0u; row < PAIR_ROWS; row++) {
        decay_key(PASS, PAIR_ROW(row));
        float4 scores = splat4(0.0f);
        float4 overlaps = splat4(0.0f);
        REPEAT(SLICE_VECTORS, n, {
            scores += STAGED(0, PAIR_ROW(row), n) * self.key[n];
            overlaps += STAGED(1, PAIR_ROW(row), n) * self.key[n];
        });
        float2 sums = make_float2(add_dot(self.pairs[0].x, scores, splat4(1.0f)),
                                  add_dot(self.pairs[0].y, overlaps, splat4(1.0f)));
        UNROLLED_FOR (uint r = 0u; r < PAIR_ROWS; r++)
            self.pairs[r] = r + 1u < PAIR_ROWS ? self.pairs[(r + 1u) % PAIR_ROWS] : sums;
    }
}

FUNCTION void multiply_pairs(CONTEXT)
{
    self.squares = make_float2(0.0f, 0.0f);
    UNROLLED_FOR (uint r = 0u; r < PAIR_ROWS; r++)
        self.pairs[r] = make_float2(0.0f, 0.0f);
    uint channels = self.count != 0u ? args.key_size : 0u;
    KEPT_FOR (uint first = 0u; first < channels; first += SLICE_VECTORS * 4u) {
        group_barrier();
        stage_slice(PASS, first);
        group_barrier();
        multiply_slice(PASS);
    }
    scratch.squares[self.thread] = self.squares;
}

FUNCTION float2 own_products(CONTEXT, uint r)
{
    return self.pairs[r];
}

FUNCTION float key_element(CONTEXT, uint t, uint channel)
{
    return load_or_zero(CHUNK_ROW(DELTA_K, t), channel, args.key_size, DTYPE);
}
