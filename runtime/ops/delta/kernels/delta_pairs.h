/* The products q[i] . k[j] and k[i] . k[j] of a chunk, in f32, with any gates for the channels.
 *
 * The channels are staged a slice at a time, and each thread multiplies its own pairs. */
#define STAGED(side, t, vector) scratch.staged[side][(t)*SLICE_PITCH + (vector)]

FUNCTION void stage_slice(CONTEXT, uint first_channel, bool aligned)
{
    uint t = self.thread / STAGERS;
    UNROLLED_FOR (uint n = 0u; n < SLICE_VECTORS / STAGERS; n++) {
        uint vector = n * STAGERS + self.thread % STAGERS;
        uint channel = first_channel + vector * 4u;
        float4 q = load_four(CHUNK_ROW(DELTA_Q, t), channel, args.key_size, DTYPE, aligned);
        float4 k = load_four(CHUNK_ROW(DELTA_K, t), channel, args.key_size, DTYPE, aligned);
        STAGED(0, t, vector) = q;
        STAGED(1, t, vector) = k;
        self.squares = make_float2(add_dot(self.squares.x, q, q), add_dot(self.squares.y, k, k));
#if CHANNEL_GATES
        STAGED(2, t, vector) =
            decays_of(load_four(CHUNK_ROW(DELTA_G, t), channel, args.key_size, DTYPE_F32, aligned));
#endif
    }
}

#if CHANNEL_GATES
#define DECAY_KEYS(t)                              \
    UNROLLED_FOR (uint n = 0u; n < PAIR_KEYS; n++) \
    keys[n] = (t) > PAIR_KEY(n) ? keys[n] * STAGED(2, t, vector) : keys[n]
#endif

FUNCTION void multiply_vector(CONTEXT, uint vector)
{
    float4 keys[PAIR_KEYS];
    UNROLLED_FOR (uint n = 0u; n < PAIR_KEYS; n++)
        keys[n] = STAGED(1, PAIR_KEY(n), vector);
#if CHANNEL_GATES
    KEPT_FOR (uint t = 1u; t < PAIR_ROW(0u); t++) {
        DECAY_KEYS(t);
    }
#endif
    UNROLLED_FOR (uint r = 0u; r < PAIR_ROWS; r++) {
        float4 q = STAGED(0, PAIR_ROW(r), vector);
        float4 k = STAGED(1, PAIR_ROW(r), vector);
#if CHANNEL_GATES
        DECAY_KEYS(PAIR_ROW(r));
#endif
        UNROLLED_FOR (uint n = 0u; n < PAIR_KEYS; n++) {
            self.pairs[r][n].x = add_dot(self.pairs[r][n].x, q, keys[n]);
            if (HAS_BETA != 0)
                self.pairs[r][n].y = add_dot(self.pairs[r][n].y, k, keys[n]);
        }
    }
}

FUNCTION void multiply_pairs(CONTEXT)
{
    self.squares = make_float2(0.0f, 0.0f);
    EACH_PAIR(self.pairs[r][n] = make_float2(0.0f, 0.0f));
    uint channels = self.count != 0u ? args.key_size : 0u;
    KEPT_FOR (uint first = 0u; first < channels; first += SLICE_VECTORS * 4u) {
        group_barrier();
        if (HAS(DELTA_ALIGNED))
            stage_slice(PASS, first, true);
        else
            stage_slice(PASS, first, false);
        group_barrier();
        KEPT_FOR (uint vector = 0u; vector < SLICE_VECTORS; vector += 2u) {
            multiply_vector(PASS, vector);
            multiply_vector(PASS, vector + 1u);
        }
    }
    scratch.squares[self.thread] = self.squares;
}

#define PAIR_PRODUCTS(r, n) self.pairs[r][n]
