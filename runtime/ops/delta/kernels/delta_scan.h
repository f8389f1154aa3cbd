/* The delta rule by its recurrence, one token after another, in f32.
 *
 * A group holds a strip of the state's columns in registers. A team of PARTS threads has COLUMNS of
 * them, each thread VECTORS times four channels. STAGE_TOKENS tokens are staged while the next are
 * in flight. A team adds up k . S at each token, but q . S only at the end of a stage. */
#include "runtime/ops/delta/kernels/delta_piece.h"

#define STRIP (GROUP_THREADS / PARTS * COLUMNS)
#define ROW_VECTORS (PARTS * VECTORS)
#define STAGE_VECTORS (STAGE_TOKENS * ROW_VECTORS)
#define ROW_LOADS DIVIDE_UP(STAGE_VECTORS, GROUP_THREADS)
#define VALUE_LOADS DIVIDE_UP(STAGE_TOKENS *STRIP, GROUP_THREADS)
#define SIDES (2 + CHANNEL_GATES) /* q, k, and the channels' decays */

/* Neighbouring threads read the same channels, which local memory serves at once. */
#define TEAM_STRIDE ((SUBGROUP_SIZE != 0 ? SUBGROUP_SIZE : GROUP_THREADS) / PARTS)
#define PART (self.thread / TEAM_STRIDE % PARTS)
#define TEAM (self.thread / (TEAM_STRIDE * PARTS) * TEAM_STRIDE + self.thread % TEAM_STRIDE)
#define OWN_COLUMN(c) (self.first_column + TEAM * COLUMNS + (c))
#define OWN_CHANNEL(n) (((n)*PARTS + PART) * 4u)
#define OWN_VECTOR(side, t, n) scratch.rows[side][(t)*ROW_VECTORS + (n)*PARTS + PART]
#define SQUARES(side, t, n) scratch.squares[side][(t) * (ROW_VECTORS / 4 + 1) + (n)]
#define EACH_VECTOR(statement) REPEAT(VECTORS, n, REPEAT(COLUMNS, c, statement))

STRUCT(group_memory)
{
    float4 rows[SIDES][STAGE_VECTORS];
    float4 steps[STAGE_TOKENS]; /* a token's decay, its beta, and the factors of its k and q */
    float values[STAGE_TOKENS * STRIP];
    float4 outputs[STAGE_TOKENS][PARTS][(STRIP + OUTPUT_PADDING) / 4];
    float4 squares[2][STAGE_VECTORS / 4 + STAGE_TOKENS]; /* of each vector of q and k */
#if !SUBGROUP_SIZE
    float exchange[2][COLUMNS][GROUP_THREADS];
#endif
};

STRUCT(thread_state)
{
    uint thread;
    uint first_column;
    piece own;
    float4 state[COLUMNS][VECTORS];
    uint4 fetched_rows[SIDES][ROW_LOADS];
    uint fetched_values[VALUE_LOADS];
    float fetched_gate;
    float fetched_beta;
    float4 step; /* these three are of the next token */
    float4 keys[VECTORS];
    float values[COLUMNS];
    float outputs[RUN][COLUMNS];
};

DECLARE_STATE();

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

/* ---- The state ---- */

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
        EACH_VECTOR(self.state[c][n] = splat4(self.own.is_broken ? float_of(NAN_BITS) : 0.0f));
    } else if (HAS(DELTA_STATE_ALIGNED)) {
        EACH_VECTOR(self.state[c][n] =
                        load_four(state_element(PASS, place, 0u,
                                                smaller(OWN_COLUMN(c), args.value_size - 1u)),
                                  OWN_CHANNEL(n), args.key_size, DTYPE_F32, true));
    } else {
        EACH_VECTOR(self.state[c][n] =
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

/* ---- Staging. Places past the piece's last token repeat it. ---- */

#define SIDE_VIEW(side) ((side) == 2u ? DELTA_G : (side) == 1u ? DELTA_K : DELTA_Q)
#define SIDE_DTYPE(side) to_uint((side) == 2u ? DTYPE_F32 : DTYPE)
#define STAGED_ROW(view, first, t) \
    TOKEN_ROW(self.own, view, smaller((first) + (t), self.own.stop - 1u))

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

FUNCTION void fetch_rows(CONTEXT, uint first, bool aligned)
{
    UNROLLED_FOR (uint load = 0u; load < ROW_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        UNROLLED_FOR (uint side = 0u; side < SIDES; side++)
            self.fetched_rows[side][load] =
                fetch_four(STAGED_ROW(SIDE_VIEW(side), first, index / ROW_VECTORS),
                           index % ROW_VECTORS * 4u, args.key_size, SIDE_DTYPE(side), aligned);
    }
}

FUNCTION void fetch_stage(CONTEXT, uint first)
{
    if (HAS(DELTA_ALIGNED))
        fetch_rows(PASS, first, true);
    else
        fetch_rows(PASS, first, false);
    UNROLLED_FOR (uint load = 0u; load < VALUE_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        uint64_t row = STAGED_ROW(DELTA_V, first, index / STRIP);
        uint column = smaller(self.first_column + index % STRIP, args.value_size - 1u);
        self.fetched_values[load] =
            DTYPE == DTYPE_F32 ? prefetch_u32(row + column * 4u) : load_u16(row + column * 2u);
    }
    uint t = self.thread % STAGE_TOKENS;
    self.fetched_gate = float_of(prefetch_u32(STAGED_ROW(DELTA_G, first, t)));
    self.fetched_beta =
        HAS_BETA != 0 ? float_of(prefetch_u32(STAGED_ROW(DELTA_BETA, first, t))) : 1.0f;
}

FUNCTION void commit_stage(CONTEXT)
{
    UNROLLED_FOR (uint load = 0u; load < ROW_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        UNROLLED_FOR (uint side = 0u; side < SIDES; side++) {
            float4 value = widen_four(self.fetched_rows[side][load], index % ROW_VECTORS * 4u,
                                      args.key_size, SIDE_DTYPE(side));
            if (index < STAGE_VECTORS)
                scratch.rows[side][index] = side == 2u ? decays_of(value) : value;
            if (index < STAGE_VECTORS && side < 2u && HAS(DELTA_NORMALIZES))
                FLOAT_OF(SQUARES(side % 2u, index / ROW_VECTORS, index % ROW_VECTORS / 4u),
                         index % 4u) = add_dot(-0.0f, value, value);
        }
    }
    UNROLLED_FOR (uint load = 0u; load < VALUE_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        uint bits = self.fetched_values[load];
        if (index < STAGE_TOKENS * STRIP)
            scratch.values[index] =
                DTYPE == DTYPE_F32 ? float_of(bits) : unpack_pair(bits, DTYPE).x;
    }
}

FUNCTION void describe_token(CONTEXT, uint t)
{
    float4 q_squares = splat4(0.0f);
    float4 k_squares = splat4(0.0f);
    if (HAS(DELTA_NORMALIZES)) {
        UNROLLED_FOR (uint n = 0u; n < ROW_VECTORS / 4; n++) {
            q_squares += SQUARES(0, t, n);
            k_squares += SQUARES(1, t, n);
        }
    }
    scratch.steps[t] =
        make_float4(CHANNEL_GATES != 0 ? 1.0f : decay_of(self.fetched_gate), self.fetched_beta,
                    norm_factor(PASS, add_dot(0.0f, k_squares, splat4(1.0f))),
                    norm_factor(PASS, add_dot(0.0f, q_squares, splat4(1.0f))) * args.scale);
}

/* ---- The recurrence ---- */

#if SUBGROUP_SIZE
#define ADD_PARTS(sums, t) \
    REPEAT(PART_BITS, bit, REPEAT(COLUMNS, c, (sums)[c] += lane_xor((sums)[c], TEAM_STRIDE << bit)))
#else
#define ADD_PARTS(sums, t)                                                                        \
    REPEAT(COLUMNS, c, scratch.exchange[(t) % 2u][c][self.thread] = (sums)[c]; (sums)[c] = 0.0f); \
    group_barrier();                                                                              \
    REPEAT(                                                                                       \
        PARTS, part,                                                                              \
        REPEAT(COLUMNS, c, (sums)[c] += scratch.exchange[(t) % 2u][c][part * TEAM_STRIDE + TEAM]))
#endif

FUNCTION void load_token(CONTEXT, uint t)
{
    self.step = scratch.steps[t];
    REPEAT(VECTORS, n, self.keys[n] = OWN_VECTOR(1, t, n));
    REPEAT(COLUMNS, c, self.values[c] = scratch.values[t * STRIP + TEAM * COLUMNS + c]);
}

/* Takes the token that is loaded, and loads the next before it waits for its team. */
FUNCTION void take_token(CONTEXT, uint t, uint place)
{
    float4 step = self.step;
    float4 keys[VECTORS];
    float4 queries[VECTORS];
    float updates[COLUMNS];
    float sums[2][COLUMNS]; /* of the even vectors and the odd, which halves the wait */
    REPEAT(VECTORS, n, keys[n] = self.keys[n]);
    REPEAT(COLUMNS, c, updates[c] = self.values[c]);
    REPEAT(VECTORS, n, queries[n] = OWN_VECTOR(0, t, n));
#if CHANNEL_GATES
    EACH_VECTOR(self.state[c][n] *= OWN_VECTOR(2, t, n));
#endif
    load_token(PASS, (t + 1u) % STAGE_TOKENS);
#if HAS_BETA
    REPEAT(COLUMNS, c, sums[0][c] = sums[1][c] = -0.0f);
    EACH_VECTOR(sums[n % 2u][c] = add_dot(sums[n % 2u][c], keys[n], self.state[c][n]));
    REPEAT(COLUMNS, c, sums[0][c] += sums[1][c]);
    ADD_PARTS(sums[0], t);
    REPEAT(COLUMNS, c, updates[c] -= (step.x * step.z) * sums[0][c]);
#endif
#if !CHANNEL_GATES
    EACH_VECTOR(self.state[c][n] *= step.x);
#endif
    REPEAT(COLUMNS, c, {
        updates[c] *= step.y * step.z;
        self.outputs[place][c] = -0.0f;
    });
    EACH_VECTOR({
        self.state[c][n] += keys[n] * updates[c];
        self.outputs[place][c] = add_dot(self.outputs[place][c], queries[n], self.state[c][n]);
    });
}

FUNCTION void keep_outputs(CONTEXT, uint t, uint place)
{
    REPEAT(COLUMNS, c, {
        uint column = TEAM * COLUMNS + c;
        FLOAT_OF(scratch.outputs[t][PART][column / 4u], column % 4u) = self.outputs[place][c];
    });
}

FUNCTION void store_outputs(CONTEXT, uint first, uint count)
{
    KEPT_FOR (uint index = self.thread; index < count * (STRIP / 4); index += GROUP_THREADS) {
        uint t = index / (STRIP / 4);
        uint column = self.first_column + index % (STRIP / 4) * 4u;
        uint64_t row = TOKEN_ROW(self.own, DELTA_OUT, first + t);
        float4 sums = splat4(-0.0f);
        REPEAT(PARTS, part, sums += scratch.outputs[t][part][index % (STRIP / 4)]);
        sums *= scratch.steps[t].w;
        if (HAS(DELTA_ALIGNED) && !HAS(DELTA_RESCUES)) {
            store_four(row, column, args.value_size, DTYPE, true, sums);
        } else {
            KEPT_FOR (uint i = 0u; i < 4u; i++) {
                if (takes_column(PASS, column + i))
                    store_element(row, column + i, DTYPE, component(sums, i));
            }
        }
    }
}

/* Tokens go in runs without a branch, in which one's waits are filled with another's arithmetic.
 * The last few, and those of the history, go one by one. */
FUNCTION void take_stage(CONTEXT, uint first)
{
    uint count = smaller(self.own.stop - first, STAGE_TOKENS);
    bool has_next = first + count < self.own.stop;
    group_barrier();
    if (self.thread < STAGE_TOKENS)
        describe_token(PASS, self.thread);
    group_barrier();
    if (has_next)
        fetch_stage(PASS, first + count);
    uint left = self.own.token_total - first;
    uint in_runs = smaller(count, left - smaller(left, args.history_count)) / RUN * RUN;
    load_token(PASS, 0u);
    KEPT_FOR (uint t = 0u; t < in_runs; t += RUN) {
        REPEAT(RUN, place, take_token(PASS, t + place, place));
        REPEAT(RUN, place, keep_outputs(PASS, t + place, place));
    }
    KEPT_FOR (uint t = in_runs; t < count; t++) {
        take_token(PASS, t, 0u);
        keep_outputs(PASS, t, 0u);
        uint later_tokens = left - 1u - t;
        if (later_tokens < args.history_count) {
            forget_places(PASS, t);
            store_state(PASS,
                        STATE_PLACE(DELTA_HISTORY, later_tokens * args.batch_count + self.own.batch,
                                    self.own, true));
        }
    }
    group_barrier();
    store_outputs(PASS, first, count);
    if (has_next)
        commit_stage(PASS);
}

/* ---- A group ---- */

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

FUNCTION bool has_work(CONTEXT)
{
    if (self.own.begin == self.own.stop)
        return self.own.token_total == 0u && HAS(DELTA_CONCLUDES);
    if (!HAS(DELTA_RESCUES))
        return true;
    uint spoilt = 0u;
    UNROLLED_FOR (uint i = 0u; i < STRIP; i++)
        spoilt |=
            load_u32(SPOILT_WORD(self.own, smaller(self.first_column + i, args.value_size - 1u)));
    return spoilt != 0u;
}

FUNCTION void scan(CONTEXT, uint group)
{
    self.thread = thread_index() % GROUP_THREADS; /* which tells the compiler its range */
    self.own = locate_strip(PASS, group);
    self.first_column = group % args.head_groups * STRIP;
    if (self.own.is_broken && self.thread == 0u)
        report_fault(DELTA_FAULTS, FAULT_STARTS);
    if (HAS(DELTA_PACKED) && self.own.batch == 0u)
        clear_gaps(PASS);
    bool is_active = has_work(PASS);
    uint stop = is_active ? self.own.stop : 0u;
    if (self.own.begin < stop)
        fetch_stage(PASS, self.own.begin);
    load_state(PASS, is_active);
    if (self.own.begin < stop)
        commit_stage(PASS);
    KEPT_FOR (uint first = self.own.begin; first < stop; first += STAGE_TOKENS)
        take_stage(PASS, first);
    forget_places(PASS, group);
    state_place place = state_after(PASS, self.own);
    if (is_active && place.exists)
        store_state(PASS, place);
}

DEFINE_ENTRY(scan)
