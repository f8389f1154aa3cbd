/* Makes the record of one chunk (delta_record.h). All the chunks of a window are prepared at once.
 *
 * First come the products of pairs of tokens, of which each thread weighs PAIR_ROWS by PAIR_KEYS
 * into L and P. Then each takes two columns of V, K or Q through the chunk, and solves for them by
 * substitution in f32. A decay is always a product of gates, never a quotient, so that no gate is
 * too strong. */
#include "runtime/ops/delta/kernels/delta_record.h"

#define STAGERS (GROUP_THREADS / CHUNK_TOKENS) /* of one token */
#define SLICE_PITCH (SLICE_VECTORS + 1)
#define PAIR_PITCH (CHUNK_TOKENS + 4)
#define PAIR_KEYS (CHUNK_TOKENS / 8)
#define PAIR_ROWS (CHUNK_TOKENS * 8 / GROUP_THREADS)
#define PAIR_ROW(r) (self.thread / 8u * PAIR_ROWS + (r))
#define PAIR_KEY(n) (self.thread % 8u + (n)*8u)
#define PAIR_SIDES (1 + HAS_BETA)
#define POOL_PRODUCTS (2 * CHUNK_TOKENS * ROW_PITCH)
#define EACH_PAIR(statement)                           \
    UNROLLED_FOR (uint r = 0u; r < PAIR_ROWS; r++) {   \
        UNROLLED_FOR (uint n = 0u; n < PAIR_KEYS; n++) \
            statement;                                 \
    }

/* The weights of a token past the end are 0, and its decay is 1. */
STRUCT(group_memory)
{
#if PAIRS_ON_MATRICES
    uint4 pool[POOL_PRODUCTS + PAIR_SIDES * CHUNK_TOKENS * PAIR_PITCH / 4]; /* q, k, the products */
    MATRIX_MEMORY
#else
    float4 staged[2 + CHANNEL_GATES][CHUNK_TOKENS * SLICE_PITCH]; /* q, k, the channels' decays */
#endif
    float4 lower[CHUNK_TOKENS * CHUNK_TOKENS / 4]; /* -L */
    /* What all channels of a pair are multiplied by, and then P. */
    float4 scores[CHUNK_TOKENS * PAIR_PITCH / 4];
    float2 squares[GROUP_THREADS];
    float decays[CHUNK_TOKENS];
    float2 row_weights[CHUNK_TOKENS];        /* of P and -L */
    float query_weights[CHUNK_TOKENS];       /* of Q' */
    float leaving_weights[CHUNK_TOKENS];     /* of K' */
    float entering_weights[2][CHUNK_TOKENS]; /* of the right sides of W and V' */
    float chunk_decay;
};

STRUCT(thread_state)
{
    uint thread;
    piece own;
    uint first;
    uint count; /* 0 when the record has no chunk */
    uint64_t record;
    float2 squares;
    float2 pairs[PAIR_ROWS][PAIR_KEYS]; /* q . k and k . k */
    float2 columns[CHUNK_TOKENS];
};

DECLARE_STATE();

#define CHUNK_ROW(view, t) TOKEN_ROW(self.own, view, self.first + smaller(t, self.count - 1u))
#define SCORE(i, j) FLOAT_OF(scratch.scores[((i)*PAIR_PITCH + (j)) / 4u], (j) % 4u)

/* The last packed sequence whose records start at `record` or before. */
FUNCTION uint find_owner(CONTEXT, uint record)
{
    uint low = 0u;
    KEPT_FOR (uint high = args.batch_count; high - low > 1u;) {
        uint middle = (low + high) / 2u;
        bool is_before = first_record(PASS, middle, load_start(PASS, middle)) <= record;
        low = is_before ? middle : low;
        high = is_before ? high : middle;
    }
    return low;
}

/* Neighbouring groups are neighbouring heads, which may share their keys. */
FUNCTION void locate_chunk(CONTEXT, uint group)
{
    uint record = group / args.head_count % args.head_groups;
    uint batch =
        HAS(DELTA_PACKED) ? find_owner(PASS, record) : group / args.head_count / args.head_groups;
    self.own = locate_piece(PASS, batch, group % args.head_count);
    uint chunk = record - first_record(PASS, batch, self.own.start);
    bool exists = chunk < DIVIDE_UP(self.own.stop - self.own.begin, CHUNK_TOKENS);
    self.first = self.own.begin + chunk * CHUNK_TOKENS;
    self.count = exists ? smaller(self.own.stop - self.first, CHUNK_TOKENS) : 0u;
    self.record = RECORD_OF(self.own, record);
}

/* ---- L and P ---- */

#if PAIRS_ON_MATRICES
#include "runtime/ops/delta/kernels/delta_pairs_matrix.h"
#else
#include "runtime/ops/delta/kernels/delta_pairs.h"
#endif

/* A thread for each token. */
FUNCTION void weigh_token(CONTEXT, uint j, float beta)
{
    float2 squares = make_float2(0.0f, 0.0f);
    UNROLLED_FOR (uint i = 0u; i < STAGERS; i++)
        squares += scratch.squares[j * STAGERS + i];
    float q_factor = j < self.count ? norm_factor(PASS, squares.x) : 0.0f;
    float k_factor = j < self.count ? norm_factor(PASS, squares.y) : 0.0f;
    float before = 1.0f;
    float after = k_factor;
    UNROLLED_FOR (uint i = 0u; i < CHUNK_TOKENS; i++) {
        before *= i <= j ? scratch.decays[i] : 1.0f;
        after *= i > j ? scratch.decays[i] : 1.0f;
        SCORE(i, j) = after;
    }
    scratch.row_weights[j] = make_float2(q_factor, -beta * k_factor);
    scratch.query_weights[j] = q_factor * before;
    scratch.leaving_weights[j] = after;
    scratch.entering_weights[0][j] = -beta * k_factor * before;
    scratch.entering_weights[1][j] = j < self.count ? beta : 0.0f;
    if (j == CHUNK_TOKENS - 1u)
        scratch.chunk_decay = before;
}

FUNCTION void weigh_pair(CONTEXT, uint i, uint j, float2 products)
{
    float2 weighed = products * scratch.row_weights[i] * SCORE(i, j);
    SCORE(i, j) = j <= i ? weighed.x : 0.0f;
    FLOAT_OF(scratch.lower[(i * CHUNK_TOKENS + j) / 4u], j % 4u) = weighed.y;
}

/* ---- The record ---- */

#define CELL(index) (self.record + (index)*16u)

FUNCTION void store_run(uint64_t cell, float4 low, float4 high)
{
    if (RECORD_DTYPE == DTYPE_F32)
        store_vector(cell, 0u, DTYPE_F32, low);
    else
        store_u32x4(cell, make_uint4(narrow_pair(low.x, low.y, RECORD_DTYPE),
                                     narrow_pair(low.z, low.w, RECORD_DTYPE),
                                     narrow_pair(high.x, high.y, RECORD_DTYPE),
                                     narrow_pair(high.z, high.w, RECORD_DTYPE)));
}

FUNCTION void store_scores(CONTEXT)
{
    KEPT_FOR (uint index = self.thread; index < RUNS * CHUNK_TOKENS; index += GROUP_THREADS) {
        uint vector = (index % CHUNK_TOKENS * PAIR_PITCH + index / CHUNK_TOKENS * RUN_TOKENS) / 4u;
        store_run(CELL(RECORD_P + index), scratch.scores[vector],
                  scratch.scores[vector + RUN_TOKENS / 8u]);
    }
}

FUNCTION float2 load_pair(uint64_t row, uint column, uint size, uint dtype, bool aligned)
{
    if (!aligned)
        return make_float2(load_or_zero(row, column, size, dtype),
                           load_or_zero(row, column + 1u, size, dtype));
    uint inside = smaller(column, size - 2u);
    if (dtype != DTYPE_F32) {
        uint word = load_u32(row + inside * 2u);
        return unpack_pair(column < size ? word : 0u, dtype);
    }
    uint2 words = load_u32x2(row + inside * 4u);
    return column < size ? make_float2(float_of(words.x), float_of(words.y))
                         : make_float2(0.0f, 0.0f);
}

/* The unaligned way is a loop that rotates the tokens, or its loads would set the whole kernel's
 * count of registers. */
FUNCTION void load_column_pair(CONTEXT, uint64_t row, uint64_t stride, uint column, uint size)
{
    if (HAS(DELTA_ALIGNED)) {
        REPEAT(CHUNK_TOKENS, t, {
            self.columns[t] = load_pair(row, column, size, DTYPE, true);
            row += t + 1u < self.count ? stride : to_u64(0u);
        });
        return;
    }
    REPEAT(CHUNK_TOKENS, t, self.columns[t] = make_float2(0.0f, 0.0f));
    KEPT_FOR (uint next = 1u + UNKNOWN_ZERO; next <= CHUNK_TOKENS; next++) {
        float2 pair = load_pair(row, column, size, DTYPE, false);
        row += next < self.count ? stride : to_u64(0u);
        REPEAT(CHUNK_TOKENS, t,
               self.columns[t] =
                   t + 1u < CHUNK_TOKENS ? self.columns[(t + 1u) % CHUNK_TOKENS] : pair);
    }
}

/* Two channels of a row of Q' or W. */
FUNCTION void store_pair(CONTEXT, uint start, uint t, uint channel, float2 value)
{
    uint64_t place = CELL(start) + channel * (16u / RUN_TOKENS) + to_u64(t * ROW_CELLS * 16u);
    if (RECORD_DTYPE == DTYPE_F32)
        store_u32x2(place, make_uint2(bits_of(value.x), bits_of(value.y)));
    else
        store_u32(place, narrow_pair(value.x, value.y, RECORD_DTYPE));
}

#define FOUR_OF(values, first, part)                                                            \
    make_float4((values)[first].part, (values)[(first) + 1u].part, (values)[(first) + 2u].part, \
                (values)[(first) + 3u].part)
#define STORE_RUNS(start, span, run, column, values, first)                                        \
    store_run(CELL((start) + run_cell(span, run, column)), FOUR_OF(values, first, x),              \
              FOUR_OF(values, (first) + RUN_TOKENS - 4u, x));                                      \
    store_run(CELL((start) + run_cell(span, run, column) + (span) / 2), FOUR_OF(values, first, y), \
              FOUR_OF(values, (first) + RUN_TOKENS - 4u, y))

FUNCTION float2 channel_decays(CONTEXT, uint t, uint channel)
{
    if (CHANNEL_GATES == 0)
        return make_float2(1.0f, 1.0f);
    float2 gates = load_pair(CHUNK_ROW(DELTA_G, t), channel, args.key_size, DTYPE_F32, false);
    return t < self.count ? make_float2(decay_of(gates.x), decay_of(gates.y))
                          : make_float2(1.0f, 1.0f);
}

/* Stores K' and the chunk's decay, from the last token back. */
FUNCTION void store_keys(CONTEXT, uint channel)
{
    float2 decays = make_float2(1.0f, 1.0f);
    REPEAT(RUNS, back, {
        const uint run = RUNS - 1u - back;
        float2 keys[RUN_TOKENS];
        UNROLLED_FOR (uint i = RUN_TOKENS; i > 0u; i--) {
            uint t = run * RUN_TOKENS + i - 1u;
            keys[i - 1u] = self.columns[t] * scratch.leaving_weights[t] * decays;
            decays *= channel_decays(PASS, t, channel);
        }
        STORE_RUNS(RECORD_K, KEY_SPAN, run, channel, keys, 0u);
    });
    decays *= scratch.chunk_decay;
    store_u32x2(CELL(RECORD_DECAYS) + channel * 4u,
                make_uint2(bits_of(decays.x), bits_of(decays.y)));
}

FUNCTION void decay_columns(CONTEXT, uint channel)
{
    float2 decays = make_float2(1.0f, 1.0f);
    REPEAT(CHUNK_TOKENS, t, {
        decays *= channel_decays(PASS, t, channel);
        self.columns[t] *= decays;
    });
}

FUNCTION void substitute(CONTEXT, uint i, uint key)
{
    uint row = opaque(0u, key) + i * CHUNK_TOKENS / 4u;
    UNROLLED_FOR (uint vector = 0u; vector < CHUNK_TOKENS / 4; vector++) {
        if (4u * vector < i) {
            float4 factors = scratch.lower[row + vector];
            UNROLLED_FOR (uint j = 4u * vector; j < 4u * vector + 4u; j++) {
                if (j < i)
                    self.columns[i] += component(factors, j % 4u) * self.columns[j];
            }
        }
    }
}

/* The columns of V, K and Q are counted through, so that those who had the least work get Q. */
FUNCTION void take_columns(CONTEXT, uint index)
{
    bool of_values = index < VALUE_SPAN;
    bool of_keys = !of_values && index < VALUE_SPAN + KEY_SPAN;
    uint column = of_values ? index : index - VALUE_SPAN - (of_keys ? 0u : KEY_SPAN);
    uint64_t row = of_keys     ? CHUNK_ROW(DELTA_K, 0u)
                   : of_values ? CHUNK_ROW(DELTA_V, 0u)
                               : CHUNK_ROW(DELTA_Q, 0u);
    uint64_t q_stride = args.views[DELTA_Q].row_stride;
    uint64_t k_stride = args.views[DELTA_K].row_stride;
    uint64_t v_stride = args.views[DELTA_V].row_stride;
    load_column_pair(PASS, row,
                     of_keys     ? k_stride
                     : of_values ? v_stride
                                 : q_stride,
                     column, of_values ? args.value_size : args.key_size);
    if (of_keys)
        store_keys(PASS, column);
    if (CHANNEL_GATES != 0 && !of_values)
        decay_columns(PASS, column);
    if (!of_keys && !of_values) {
        REPEAT(CHUNK_TOKENS, t,
               store_pair(PASS, RECORD_Q, t, column, self.columns[t] * scratch.query_weights[t]));
    } else {
        REPEAT(CHUNK_TOKENS, t, self.columns[t] *= scratch.entering_weights[of_keys ? 0 : 1][t]);
#if HAS_BETA
        REPEAT(CHUNK_TOKENS, t, substitute(PASS, t, index));
        if (of_keys) {
            REPEAT(CHUNK_TOKENS, t, store_pair(PASS, RECORD_W, t, column, self.columns[t]));
        }
#endif
        if (of_values) {
            REPEAT(RUNS, run,
                   STORE_RUNS(RECORD_V, VALUE_SPAN, run, column, self.columns, run * RUN_TOKENS));
        }
    }
}

FUNCTION void prepare(CONTEXT, uint group)
{
    self.thread = thread_index() % GROUP_THREADS;
    locate_chunk(PASS, group);
    float gate = 0.0f;
    float beta = 1.0f;
    if (CHANNEL_GATES == 0 && self.thread < self.count)
        gate = load_element(CHUNK_ROW(DELTA_G, self.thread), 0u, DTYPE_F32);
    if (HAS_BETA != 0 && self.thread < self.count)
        beta = load_element(CHUNK_ROW(DELTA_BETA, self.thread), 0u, DTYPE_F32);
    multiply_pairs(PASS);
    if (self.thread < CHUNK_TOKENS)
        scratch.decays[self.thread] = decay_of(gate);
    group_barrier();
    if (self.thread < CHUNK_TOKENS)
        weigh_token(PASS, self.thread, beta);
    group_barrier();
    EACH_PAIR(weigh_pair(PASS, PAIR_ROW(r), PAIR_KEY(n), PAIR_PRODUCTS(r, n)));
    group_barrier();
    if (self.count == 0u)
        return;
    store_scores(PASS);
    KEPT_FOR (uint index = 2u * self.thread; index < 2u * KEY_SPAN + VALUE_SPAN;
              index += 2u * GROUP_THREADS)
        take_columns(PASS, index);
}

DEFINE_ENTRY(prepare)
