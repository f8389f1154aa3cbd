/* What both kernels of the recurrence share. It follows their DECLARE_STATE.
 *
 * A group holds a STRIP of the state's columns in registers. A team of PARTS threads has COLUMNS of
 * them, each thread VECTORS times four channels. The kernel says which PART of which TEAM it is. */
#define OWN_COLUMN(c) (self.first_column + TEAM * COLUMNS + (c))
#define OWN_CHANNEL(n) (((n)*PARTS + PART) * 4u)
#define OVER_STATE(statement) REPEAT(VECTORS, n, REPEAT(COLUMNS, c, statement))

/* Addresses are worked out again, or each would keep its registers through the whole loop. */
FUNCTION void forget_places(CONTEXT, uint key)
{
    self.thread = opaque(self.thread, key) % GROUP_THREADS;
}

FUNCTION bool takes_column(CONTEXT, uint column)
{
    return column < args.value_size &&
           (!HAS(DELTA_RESCUES) || load_u32(SPOILT_WORD(self.own, column)) != 0u);
}

FUNCTION float4 load_state_vector(CONTEXT, state_place place, uint channel, uint column)
{
    return make_float4(load_state_element(PASS, place, channel, column),
                       load_state_element(PASS, place, channel + 1u, column),
                       load_state_element(PASS, place, channel + 2u, column),
                       load_state_element(PASS, place, channel + 3u, column));
}

FUNCTION void load_state(CONTEXT, bool is_active)
{
    state_place place = state_before(PASS, self.own);
    if (!place.exists || !is_active || self.own.is_broken) {
        OVER_STATE(self.state[c][n] = splat4(self.own.is_broken ? float_of(NAN_BITS) : 0.0f));
    } else if (HAS(DELTA_STATE_ALIGNED)) {
        OVER_STATE(self.state[c][n] = load_four(
                       state_element(PASS, place, 0u, smaller(OWN_COLUMN(c), args.value_size - 1u)),
                       OWN_CHANNEL(n), args.key_size, DTYPE_F32, true));
    } else {
        OVER_STATE(self.state[c][n] =
                       load_state_vector(PASS, place, OWN_CHANNEL(n), OWN_COLUMN(c)));
    }
}

FUNCTION void store_state_vector(CONTEXT, state_place place, uint channel, uint column,
                                 float4 value)
{
    if (HAS(DELTA_STATE_ALIGNED)) {
        store_four(state_element(PASS, place, 0u, column), channel, args.key_size, DTYPE_F32, true,
                   value);
    } else {
        REPEAT(4, i, store_state_element(PASS, place, channel + i, column, component(value, i)));
    }
}

FUNCTION void store_state(CONTEXT, state_place place)
{
    REPEAT(
        COLUMNS, c, if (takes_column(PASS, OWN_COLUMN(c))) {
            REPEAT(
                VECTORS, n,
                store_state_vector(PASS, place, OWN_CHANNEL(n), OWN_COLUMN(c), self.state[c][n]));
        });
}

/* The state, if the history wants it when its sequence has so many tokens left. */
FUNCTION void store_history(CONTEXT, uint later_tokens)
{
    if (later_tokens < args.history_count) {
        forget_places(PASS, later_tokens);
        store_state(PASS,
                    STATE_PLACE(DELTA_HISTORY, later_tokens * args.batch_count + self.own.batch,
                                self.own, true));
    }
}

/* The sides of a token are q, k, and the gates of its channels. */
#define SIDE_VIEW(side) ((side) == 2u ? DELTA_G : (side) == 1u ? DELTA_K : DELTA_Q)
#define SIDE_DTYPE(side) to_uint((side) == 2u ? DTYPE_F32 : DTYPE)

/* As load_four, but nothing waits for the load until widen_four. */
FUNCTION uint4 fetch_four(uint64_t row, uint column, uint size, uint dtype, bool aligned)
{
    uint inside = smaller(column, size - 4u);
    if (dtype == DTYPE_F32 && aligned)
        return prefetch_u32x4(row + inside * 4u);
    if (dtype == DTYPE_F32) {
        float4 value = load_four(row, column, size, DTYPE_F32, false);
        return make_uint4(bits_of(value.x), bits_of(value.y), bits_of(value.z), bits_of(value.w));
    }
    uint2 pairs =
        aligned ? load_u32x2(row + inside * 2u)
                : make_uint2(gather_pair(row, column, size), gather_pair(row, column + 2u, size));
    return make_uint4(pairs.x, pairs.y, 0u, 0u);
}

FUNCTION float4 widen_four(uint4 words, uint column, uint size, uint dtype)
{
    float2 low = unpack_pair(words.x, dtype);
    float2 high = unpack_pair(words.y, dtype);
    float4 value =
        dtype == DTYPE_F32 ? floats_of(words) : make_float4(low.x, low.y, high.x, high.y);
    return column < size ? value : splat4(0.0f);
}

/* Packed rows that lie before the first sequence or after the last come out as 0. */
FUNCTION void clear_gaps(CONTEXT)
{
    uint first = load_start(PASS, 0u);
    uint end = load_start(PASS, args.batch_count);
    uint count = first > args.first || end < args.end ? (args.end - args.first) * STRIP : 0u;
    KEPT_FOR (uint index = self.thread; index < count; index += GROUP_THREADS) {
        uint token = args.first + index / STRIP;
        if (token < first || token >= end)
            store_if_inside(row_address(args.views[DELTA_OUT], 0u, self.own.head, token),
                            self.first_column + index % STRIP, args.value_size, DTYPE, 0.0f);
    }
}

FUNCTION void enter_strip(CONTEXT, uint group)
{
    self.thread = thread_index() % GROUP_THREADS; /* which tells the compiler its range */
    self.own = locate_strip(PASS, group);
    self.first_column = REMAINDER(group, head_groups) * STRIP;
    if (HAS(DELTA_PACKED) && self.own.is_broken && self.thread == 0u)
        report_fault(DELTA_FAULTS, FAULT_STARTS);
    if (HAS(DELTA_PACKED) && self.own.batch == 0u)
        clear_gaps(PASS);
}
