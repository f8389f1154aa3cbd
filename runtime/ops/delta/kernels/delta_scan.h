/* The delta rule by its recurrence, one token after another, in f32.
 *
 * Teams hold the state (delta_team.h). STAGE_TOKENS tokens are staged while the next are in flight.
 * A team adds up k . S at each token, but q . S only at the end of a stage. */
#include "runtime/ops/delta/kernels/delta_piece.h"

#define STRIP (GROUP_THREADS / PARTS * COLUMNS)
#define ROW_VECTORS (PARTS * VECTORS)
#define STAGE_VECTORS (STAGE_TOKENS * ROW_VECTORS)
#define ROW_LOADS DIVIDE_UP(STAGE_VECTORS, GROUP_THREADS)
#define STRIP_VECTORS (STRIP / 4)
#define VALUE_LOADS DIVIDE_UP(STAGE_TOKENS *STRIP_VECTORS, GROUP_THREADS)
#define SIDES (2 + CHANNEL_GATES) /* q, k, and the channels' decays */

/* Neighbouring threads read the same channels, which local memory serves at once. */
#define TEAM_STRIDE ((SUBGROUP_SIZE != 0 ? SUBGROUP_SIZE : GROUP_THREADS) / PARTS)
#define PART (self.thread / TEAM_STRIDE % PARTS)
#define TEAM (self.thread / (TEAM_STRIDE * PARTS) * TEAM_STRIDE + self.thread % TEAM_STRIDE)
#define OWN_VECTOR(side, t, ahead, n) \
    scratch.rows[side][((t)*ROW_VECTORS + PART) + ((ahead)*ROW_VECTORS + (n)*PARTS)]
#define SQUARES(side, t, n) scratch.squares[side][(t) * (ROW_VECTORS / 4 + 1) + (n)]

STRUCT(group_memory)
{
    float4 rows[SIDES][STAGE_VECTORS];
    float4 steps[STAGE_TOKENS]; /* a token's decay, its beta, and the factors of its k and q */
    float4 values[STAGE_TOKENS * STRIP_VECTORS];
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
    uint4 fetched_values[VALUE_LOADS];
    float fetched_gate;
    float fetched_beta;
    float4 step; /* these three are of the next token */
    float4 keys[VECTORS];
    float values[COLUMNS];
    float outputs[RUN][COLUMNS];
};

DECLARE_STATE();

#include "runtime/ops/delta/kernels/delta_team.h"

/* ---- Staging. Places past the piece's last token repeat it. ---- */

#define STAGED_ROW(view, first, t) \
    TOKEN_ROW(self.own, view, smaller((first) + (t), self.own.stop - 1u))

FUNCTION void fetch_rows(CONTEXT, uint first, bool aligned)
{
    UNROLLED_FOR (uint load = 0u; load < ROW_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        UNROLLED_FOR (uint side = 0u; side < SIDES; side++)
            self.fetched_rows[side][load] =
                fetch_four(STAGED_ROW(SIDE_VIEW(side), first, index / ROW_VECTORS),
                           index % ROW_VECTORS * 4u, args.key_size, SIDE_DTYPE(side), aligned);
    }
    UNROLLED_FOR (uint load = 0u; load < VALUE_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        self.fetched_values[load] = fetch_four(STAGED_ROW(DELTA_V, first, index / STRIP_VECTORS),
                                               self.first_column + index % STRIP_VECTORS * 4u,
                                               args.value_size, DTYPE, aligned);
    }
}

FUNCTION void fetch_stage(CONTEXT, uint first)
{
    if (HAS(DELTA_ALIGNED))
        fetch_rows(PASS, first, true);
    else
        fetch_rows(PASS, first, false);
    uint t = self.thread % STAGE_TOKENS;
    self.fetched_gate = float_of(prefetch_u32(STAGED_ROW(DELTA_G, first, t)));
    self.fetched_beta =
        HAS_BETA != 0 ? float_of(prefetch_u32(STAGED_ROW(DELTA_BETA, first, t))) : 1.0f;
}

FUNCTION void commit_rows(CONTEXT, bool squares)
{
    UNROLLED_FOR (uint load = 0u; load < ROW_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        UNROLLED_FOR (uint side = 0u; side < SIDES; side++) {
            float4 value = widen_four(self.fetched_rows[side][load], index % ROW_VECTORS * 4u,
                                      args.key_size, SIDE_DTYPE(side));
            if (index < STAGE_VECTORS)
                scratch.rows[side][index] = side == 2u ? decays_of(value) : value;
            if (index < STAGE_VECTORS && side < 2u && squares)
                FLOAT_OF(SQUARES(side % 2u, index / ROW_VECTORS, index % ROW_VECTORS / 4u),
                         index % 4u) = add_dot(-0.0f, value, value);
        }
    }
}

FUNCTION void commit_stage(CONTEXT)
{
    if (HAS(DELTA_NORMALIZES))
        commit_rows(PASS, true);
    else
        commit_rows(PASS, false);
    UNROLLED_FOR (uint load = 0u; load < VALUE_LOADS; load++) {
        uint index = load * GROUP_THREADS + self.thread;
        if (index < STAGE_TOKENS * STRIP_VECTORS)
            scratch.values[index] = widen_four(self.fetched_values[load], 0u, 1u, DTYPE);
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

/* Or a compiler fuses the decay instead, and both multiplies then wait for the team. */
FUNCTION float4 add_scaled(float4 sum, float4 row, float factor)
{
    return fma(row, splat4(factor), sum);
}

/* Token t + ahead. `ahead` is a constant, so the places of a run's tokens differ by constants. */
FUNCTION void load_token(CONTEXT, uint t, uint ahead)
{
    self.step = scratch.steps[t + ahead];
    REPEAT(VECTORS, n, self.keys[n] = OWN_VECTOR(1, t, ahead, n));
    REPEAT(COLUMNS, c, {
        uint column = TEAM * COLUMNS + c;
        self.values[c] = FLOAT_OF(
            scratch.values[t * STRIP_VECTORS + column / 4u + ahead * STRIP_VECTORS], column % 4u);
    });
}

/* Takes the token that is loaded, and loads the next before it waits for its team. */
FUNCTION void take_token(CONTEXT, uint t, uint place, bool is_last)
{
    float4 step = self.step;
    float4 keys[VECTORS];
    float4 queries[VECTORS];
    float updates[COLUMNS];
    float sums[2][COLUMNS]; /* of the even vectors and the odd, which halves the wait */
    REPEAT(VECTORS, n, keys[n] = self.keys[n]);
    REPEAT(COLUMNS, c, updates[c] = self.values[c]);
    REPEAT(VECTORS, n, queries[n] = OWN_VECTOR(0, t, place, n));
#if CHANNEL_GATES
    OVER_STATE(self.state[c][n] *= OWN_VECTOR(2, t, place, n));
#endif
    load_token(PASS, is_last ? (t + place + 1u) % STAGE_TOKENS : t, is_last ? 0u : place + 1u);
#if HAS_BETA
    REPEAT(COLUMNS, c, sums[0][c] = sums[1][c] = -0.0f);
    OVER_STATE(sums[n % 2u][c] = add_dot(sums[n % 2u][c], keys[n], self.state[c][n]));
    REPEAT(COLUMNS, c, sums[0][c] += sums[1][c]);
    ADD_PARTS(sums[0], t + place);
    REPEAT(COLUMNS, c, updates[c] -= (step.x * step.z) * sums[0][c]);
#endif
#if !CHANNEL_GATES
    OVER_STATE(self.state[c][n] *= step.x);
#endif
    REPEAT(COLUMNS, c, {
        updates[c] *= step.y * step.z;
        self.outputs[place][c] = -0.0f;
    });
    OVER_STATE({
        self.state[c][n] = add_scaled(self.state[c][n], keys[n], updates[c]);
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
    KEPT_FOR (uint index = self.thread; index < count * STRIP_VECTORS; index += GROUP_THREADS) {
        uint t = index / STRIP_VECTORS;
        uint column = self.first_column + index % STRIP_VECTORS * 4u;
        uint64_t row = TOKEN_ROW(self.own, DELTA_OUT, first + t);
        float4 sums = splat4(-0.0f);
        REPEAT(PARTS, part, sums += scratch.outputs[t][part][index % STRIP_VECTORS]);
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
    /* Also after the last stage. Past a branch the loads would be copied, and so waited for. */
    fetch_stage(PASS, first + count);
    uint left = self.own.token_total - first;
    uint in_runs = smaller(count, left - smaller(left, args.history_count)) / RUN * RUN;
    load_token(PASS, 0u, 0u);
    KEPT_FOR (uint t = UNKNOWN_ZERO; t < in_runs; t += RUN) {
        REPEAT(RUN, place, take_token(PASS, t, place, place == RUN - 1u));
        REPEAT(RUN, place, keep_outputs(PASS, t + place, place));
    }
    KEPT_FOR (uint t = in_runs; t < count; t++) {
        take_token(PASS, t, 0u, true);
        keep_outputs(PASS, t, 0u);
        store_history(PASS, left - 1u - t);
    }
    group_barrier();
    store_outputs(PASS, first, count);
    if (has_next)
        commit_stage(PASS);
}

/* ---- A group ---- */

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
    enter_strip(PASS, group);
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
