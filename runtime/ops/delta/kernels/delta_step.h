/* The delta rule on one token of each sequence, whose time is nearly all in starting and waiting.
 *
 * Teams hold the state (delta_team.h), a column each. Every thread loads what it needs of the token
 * itself, with its state, so it waits once and meets no barrier. Rows must be aligned, and not
 * packed. */
#define IMPOSSIBLE_CALLS (DELTA_PACKED | DELTA_RESCUES)
#include "runtime/ops/delta/kernels/delta_piece.h"

#define STRIP (GROUP_THREADS / PARTS * COLUMNS)
#define PART (self.thread % PARTS)
#define TEAM (self.thread / PARTS)

STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    uint thread;
    uint first_column;
    piece own;
    float4 state[COLUMNS][VECTORS];
    uint4 fetched_rows[2 + CHANNEL_GATES][VECTORS];
    uint fetched_value;
    float gate;
    float beta;
};

DECLARE_STATE();

#include "runtime/ops/delta/kernels/delta_team.h"

#define FETCHED(side, n) \
    widen_four(self.fetched_rows[side][n], OWN_CHANNEL(n), args.key_size, SIDE_DTYPE(side))

FUNCTION void fetch_token(CONTEXT)
{
    UNROLLED_FOR (uint side = 0u; side < 2 + CHANNEL_GATES; side++) {
        uint64_t row = TOKEN_ROW(self.own, SIDE_VIEW(side), 0u);
        REPEAT(VECTORS, n,
               self.fetched_rows[side][n] =
                   fetch_four(row, OWN_CHANNEL(n), args.key_size, SIDE_DTYPE(side), true));
    }
    /* An element comes in its word, since 16 bits alone are widened, and so waited for, at once. */
    uint byte = smaller(OWN_COLUMN(0u), args.value_size - 1u) * (DTYPE == DTYPE_F32 ? 4u : 2u);
    self.fetched_value = prefetch_u32(TOKEN_ROW(self.own, DELTA_V, 0u) + (byte & ~3u));
    self.gate = float_of(prefetch_u32(TOKEN_ROW(self.own, DELTA_G, 0u)));
    self.beta = HAS_BETA != 0 ? float_of(prefetch_u32(TOKEN_ROW(self.own, DELTA_BETA, 0u))) : 1.0f;
}

FUNCTION float widen_value(uint word, uint column)
{
    return DTYPE == DTYPE_F32 ? float_of(word) : unpack_pair(word >> column % 2u * 16u, DTYPE).x;
}

FUNCTION float add_parts(float sum)
{
    REPEAT(PART_BITS, bit, sum += lane_xor(sum, 1u << bit));
    return sum;
}

FUNCTION float multiply_rows(float4 first[VECTORS], float4 second[VECTORS])
{
    float sum = -0.0f;
    REPEAT(VECTORS, n, sum = add_dot(sum, first[n], second[n]));
    return add_parts(sum);
}

FUNCTION void take_token(CONTEXT)
{
    float4 queries[VECTORS];
    float4 keys[VECTORS];
    REPEAT(VECTORS, n, queries[n] = FETCHED(0, n); keys[n] = FETCHED(1, n));
    float update = widen_value(self.fetched_value, OWN_COLUMN(0u));
    float q_factor = args.scale;
    float k_factor = 1.0f;
    if (HAS(DELTA_NORMALIZES)) {
        q_factor *= norm_factor(PASS, multiply_rows(queries, queries));
        k_factor = norm_factor(PASS, multiply_rows(keys, keys));
    }
#if CHANNEL_GATES
    OVER_STATE(self.state[c][n] *= decays_of(FETCHED(2, n)));
#else
    OVER_STATE(self.state[c][n] *= decay_of(self.gate));
#endif
#if HAS_BETA
    update -= k_factor * multiply_rows(keys, self.state[0]);
#endif
    OVER_STATE(self.state[c][n] += keys[n] * (update * (self.beta * k_factor)));
    float result = q_factor * multiply_rows(queries, self.state[0]);
    store_if_inside(TOKEN_ROW(self.own, DELTA_OUT, 0u), OWN_COLUMN(0u),
                    PART == 0u ? args.value_size : 0u, DTYPE, result);
}

FUNCTION void step_once(CONTEXT, uint group)
{
    enter_strip(PASS, group);
    self.own.begin = 0u; /* as they are already, but now the compiler knows */
    self.own.stop = self.own.token_total = 1u;
    self.own.is_broken = false;
    fetch_token(PASS);
    load_state(PASS, true);
    take_token(PASS);
    state_place place = state_after(PASS, self.own);
    if (place.exists)
        store_state(PASS, place);
    store_history(PASS, 0u);
}

DEFINE_ENTRY(step_once)
