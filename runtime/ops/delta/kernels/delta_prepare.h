/* Makes the record of one chunk (delta_record.h). All the chunks of a window are prepared at once.
 *
 * First come the products of pairs of tokens. A thread has one key and PAIR_ROWS of their rows, and
 * decays them. Then a thread takes a channel through the chunk, or finds a row of the inverse by
 * substitution in f32. A decay is always a product of gates, never a quotient, so that no gate is
 * too strong. A group mostly waits, so it is small: the products lie over their own operands. */
#include "runtime/ops/delta/kernels/delta_record.h"

#define STAGERS (GROUP_THREADS / CHUNK_TOKENS) /* of one token */
#define SLICE_VECTORS 8
#define SLICE_PITCH (SLICE_VECTORS + 1)
#define PAIR_PITCH (CHUNK_TOKENS + 4)
#define PAIR_ROWS (CHUNK_TOKENS / STAGERS)
#define PAIR_ROW(r) (self.thread / CHUNK_TOKENS * PAIR_ROWS + (r))
#define PAIR_KEY (self.thread % CHUNK_TOKENS)
#define PRODUCT_CELLS (READING_SIDES * CHUNK_TOKENS * PAIR_PITCH / 4)
#define POOL_KEYS LARGER(PRODUCT_CELLS, CHUNK_TOKENS *ROW_PITCH)

/* The weights of a token past the end are 0, and its decay is 1. */
STRUCT(group_memory)
{
#if PAIRS_ON_MATRICES
    uint4 pool[POOL_KEYS + CHUNK_TOKENS * ROW_PITCH];
    MATRIX_MEMORY
#else
    uint4 pool[LARGER(PRODUCT_CELLS, (2 + CHANNEL_GATES) * CHUNK_TOKENS * SLICE_PITCH)];
#endif
    float2 squares[GROUP_THREADS];
    float decays[CHUNK_TOKENS];
    float score_weights[CHUNK_TOKENS];     /* of the rows of P */
    float lower_weights[CHUNK_TOKENS];     /* of the rows of -L */
    float leaving_weights[CHUNK_TOKENS];   /* of K' */
    float2 entering_weights[CHUNK_TOKENS]; /* of q and k, as they read the state */
};

STRUCT(thread_state)
{
    uint thread;
    piece own;
    uint first;
    uint count; /* 0 when the record has no chunk */
    uint64_t record;
    float2 squares;
    float2 pairs[PAIR_ROWS]; /* q . k and k . k */
    float4 key[SLICE_VECTORS];
    float line[CHUNK_TOKENS]; /* a turned row */
    float queries[CHUNK_TOKENS];
};

DECLARE_STATE();

#define CHUNK_ROW(view, t) TOKEN_ROW(self.own, view, self.first + smaller(t, self.count - 1u))
#define CELL(index) (self.record + (index)*16u)

/* Four of the products q[i] . k[j] on side 0, or k[i] . k[j] on side 1. */
#define PRODUCTS(side, i, vector) \
    scratch.pool[((side)*CHUNK_TOKENS + PRODUCT_ROW(i)) * (PAIR_PITCH / 4) + (vector)]
#define OWN_PRODUCT(side, r) WORD_OF(PRODUCTS(side, PAIR_ROW(r), PAIR_KEY / 4u), PAIR_KEY % 4u)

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
    uint rank = QUOTIENT(group, head_count);
    uint record = REMAINDER(rank, head_groups);
    uint batch = HAS(DELTA_PACKED) ? find_owner(PASS, record) : QUOTIENT(rank, head_groups);
    self.own = locate_piece(PASS, batch, REMAINDER(group, head_count));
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

FUNCTION void weigh_token(CONTEXT, float2 factors, float beta, float after)
{
    uint j = PAIR_KEY;
    float before = 1.0f;
    UNROLLED_FOR (uint t = 0u; t < CHUNK_TOKENS; t++)
        before *= t <= j ? scratch.decays[t] : 1.0f;
    scratch.score_weights[j] = factors.x;
    scratch.lower_weights[j] = -beta * factors.y;
    scratch.leaving_weights[j] = after;
    scratch.entering_weights[j] = factors;
    float2 reading = CHANNEL_GATES != 0 ? make_float2(1.0f, 1.0f) : factors * before;
    store_vector(CELL(RECORD_WEIGHTS + j), 0u, DTYPE_F32,
                 make_float4(reading.x, -beta * reading.y, beta, before));
}

/* Turns the products into P and L, but for the weights of their rows. */
FUNCTION void decay_pairs(CONTEXT, float beta)
{
    uint j = PAIR_KEY;
    float2 squares = make_float2(0.0f, 0.0f);
    UNROLLED_FOR (uint i = 0u; i < STAGERS; i++)
        squares += scratch.squares[j * STAGERS + i];
    float2 factors = make_float2(j < self.count ? norm_factor(PASS, squares.x) : 0.0f,
                                 j < self.count ? norm_factor(PASS, squares.y) : 0.0f);
    float after = factors.y;
    UNROLLED_FOR (uint t = 1u; t < CHUNK_TOKENS - PAIR_ROWS; t++)
        after *= t > j && t < PAIR_ROW(0u) ? scratch.decays[t] : 1.0f;
    UNROLLED_FOR (uint r = 0u; r < PAIR_ROWS; r++) {
        after *= PAIR_ROW(r) > j ? scratch.decays[PAIR_ROW(r)] : 1.0f;
        self.pairs[r] = own_products(PASS, r) * after;
    }
    UNROLLED_FOR (uint r = 0u; r < PAIR_ROWS; r++) {
        OWN_PRODUCT(0u, r) = PAIR_ROW(r) >= j ? bits_of(self.pairs[r].x) : 0u;
        if (HAS_BETA != 0)
            OWN_PRODUCT(HAS_BETA, r) = bits_of(self.pairs[r].y);
    }
    if (PAIR_ROW(PAIR_ROWS) == CHUNK_TOKENS)
        weigh_token(PASS, factors, beta, after);
}

/* ---- The record ---- */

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
        uint row = index % CHUNK_TOKENS;
        uint run = index / CHUNK_TOKENS;
        float weight = scratch.score_weights[row];
        store_run(CELL(turned_cell(TURNED_P + row, run)),
                  weight * floats_of(PRODUCTS(0u, row, run * RUN_TOKENS / 4u)),
                  weight * floats_of(PRODUCTS(0u, row, (run + 1u) * RUN_TOKENS / 4u - 1u)));
    }
}

#define FOUR_FROM(t) \
    make_float4(self.line[t], self.line[(t) + 1u], self.line[(t) + 2u], self.line[(t) + 3u])

FUNCTION void store_line(CONTEXT, uint row)
{
    REPEAT(RUNS, run,
           store_run(CELL(turned_cell(row, 0u)) + run * 128u, FOUR_FROM(run * RUN_TOKENS),
                     FOUR_FROM((run + 1u) * RUN_TOKENS - 4u)));
}

#if CHANNEL_GATES
FUNCTION void enter_channel(CONTEXT, uint channel, uint t, float decay)
{
    uint64_t row = CELL(RECORD_ROWS + t * ROW_CELLS);
    float2 weights = scratch.entering_weights[t] * decay;
    store_element(row, channel, RECORD_DTYPE, self.queries[t] * weights.x);
    if (HAS_BETA != 0)
        store_element(row + CHUNK_TOKENS * ROW_CELLS * 16u, channel, RECORD_DTYPE,
                      self.line[t] * weights.y);
}

/* Stores the channel's decay and its part of q and k, and decays the line to the chunk's end. */
FUNCTION void decay_channel(CONTEXT, uint channel)
{
    float decays[CHUNK_TOKENS];
    REPEAT(CHUNK_TOKENS, t, {
        decays[t] = load_or_zero(CHUNK_ROW(DELTA_G, t), channel, args.key_size, DTYPE_F32);
        self.queries[t] = load_or_zero(CHUNK_ROW(DELTA_Q, t), channel, args.key_size, DTYPE);
    });
    float before = 1.0f;
    REPEAT(CHUNK_TOKENS, t, {
        decays[t] = t < self.count ? decay_of(decays[t]) : 1.0f;
        before *= decays[t];
        enter_channel(PASS, channel, t, before);
    });
    store_element(CELL(RECORD_DECAYS), channel, DTYPE_F32, before);
    float after = 1.0f;
    REPEAT(CHUNK_TOKENS, back, {
        self.line[CHUNK_TOKENS - 1u - back] *= after;
        after *= decays[CHUNK_TOKENS - 1u - back];
    });
}
#endif

FUNCTION void take_channel(CONTEXT, uint channel)
{
    REPEAT(CHUNK_TOKENS, t, self.line[t] = key_element(PASS, t, channel));
#if CHANNEL_GATES
    decay_channel(PASS, channel);
#endif
    REPEAT(CHUNK_TOKENS, t, self.line[t] *= scratch.leaving_weights[t]);
    store_line(PASS, channel);
}

/* Element i of the line is final, and goes into those before it. They are finished here, or a
 * compiler would keep all of L in registers. */
FUNCTION void substitute(CONTEXT, uint i)
{
    float weight = self.line[i] * scratch.lower_weights[i];
    UNROLLED_FOR (uint vector = 0u; vector < CHUNK_TOKENS / 4; vector++) {
        if (4u * vector < i) {
            float4 factors = floats_of(PRODUCTS(HAS_BETA, i, vector));
            UNROLLED_FOR (uint j = 4u * vector; j < 4u * vector + 4u; j++) {
                if (j < i)
                    self.line[j] += component(factors, j % 4u) * weight;
            }
        }
    }
    UNROLLED_FOR (uint j = 0u; j < CHUNK_TOKENS; j++)
        self.line[j] = float_of(opaque(bits_of(self.line[j]), 0u));
}

FUNCTION void invert_row(CONTEXT, uint row)
{
    REPEAT(CHUNK_TOKENS, t, self.line[t] = t == row ? 1.0f : 0.0f);
    REPEAT(CHUNK_TOKENS, back, substitute(PASS, CHUNK_TOKENS - 1u - back));
#if INVERSE_PARTS == 2
    /* The first part is cut by a mask. A compiler would drop a narrowing that is widened again. */
    float rests[CHUNK_TOKENS];
    REPEAT(CHUNK_TOKENS, t, {
        float whole = self.line[t];
        self.line[t] = float_of(bits_of(whole) & (DTYPE == DTYPE_F16 ? 0xFFFFE000u : 0xFFFF0000u));
        rests[t] = whole - self.line[t];
    });
    store_line(PASS, TURNED_INVERSE + CHUNK_TOKENS + row);
    REPEAT(CHUNK_TOKENS, t, self.line[t] = rests[t]);
#endif
    store_line(PASS, TURNED_INVERSE + row);
}

FUNCTION void prepare(CONTEXT, uint group)
{
    self.thread = thread_index() % GROUP_THREADS;
    locate_chunk(PASS, group);
    float gate = 0.0f;
    float beta = 0.0f;
    if (CHANNEL_GATES == 0 && self.thread < self.count)
        gate = load_element(CHUNK_ROW(DELTA_G, self.thread), 0u, DTYPE_F32);
    if (HAS_BETA != 0 && PAIR_ROW(PAIR_ROWS) == CHUNK_TOKENS && PAIR_KEY < self.count)
        beta = load_element(CHUNK_ROW(DELTA_BETA, PAIR_KEY), 0u, DTYPE_F32);
    multiply_pairs(PASS);
    if (self.thread < CHUNK_TOKENS)
        scratch.decays[self.thread] = decay_of(gate);
    group_barrier();
    if (self.count != 0u)
        decay_pairs(PASS, beta);
    group_barrier();
    if (self.count == 0u)
        return;
    store_scores(PASS);
    KEPT_FOR (uint channel = self.thread; channel < KEY_SPAN; channel += GROUP_THREADS)
        take_channel(PASS, channel);
    /* Neighbouring groups give this to different subgroups, and so to different parts of a unit. */
    if (HAS_BETA != 0 && self.thread / CHUNK_TOKENS == group % STAGERS)
        invert_row(PASS, self.thread % CHUNK_TOKENS);
}

DEFINE_ENTRY(prepare)
