/* Attention on RDNA3's WMMA instructions.
 *
 * A wave owns 16 rows. It computes K Q^T and then V^T P^T, so lanes r and r + 16 hold everything of
 * row r: of each block of 16 keys, and of 16 output columns, one has the first eight and the other
 * the last. The softmax stays in those two lanes.
 *
 * K and V take turns: while one is multiplied from local memory, the other's loads are in flight,
 * so a step needs two barriers. A wide V is cut into slices of SLICE_COLUMNS, one for each group.
 */
#include "runtime/ops/attention/kernels/hidden_keys.h"

#include "runtime/kernels/operand_chunks.h"

#include "cl/wmma.cl"

#define KEY_BLOCKS (STEP_KEYS / BLOCK)
#define DEPTHS DIVIDE_UP(HEAD_SIZE, BLOCK)
#define OUT_BLOCKS (SLICE_COLUMNS / BLOCK)
#define SLICE_COUNT DIVIDE_UP(VALUE_SIZE, SLICE_COLUMNS)
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))
#define SCORES_DEPEND_ON_KEY ((MASK_DTYPE | HAS_ALIBI) != 0)
#define SCORES_ARE_COSTLY ((MASK_DTYPE | HAS_SOFTCAP) != 0)

/* In chunks of 16 bytes. The padding spreads neighbouring lanes over the banks. */
#define K_PITCH (2u * DEPTHS + 1u)
#define V_PITCH (2u * KEY_BLOCKS + 1u)
#define V_BLOCK_PITCH (BLOCK * V_PITCH + 2u)

/* A thread loads the same chunk of two adjacent keys in each round. */
#define ROW_CHUNKS(view) (2u * ((view) == VIEW_K ? DEPTHS : OUT_BLOCKS))
#define PAIR_COUNT(view) (STEP_KEYS / 2u * ROW_CHUNKS(view))
#define ROUNDS(view) DIVIDE_UP(PAIR_COUNT(view), GROUP_THREADS)
#define SIZE_OF(view) ((view) == VIEW_K ? HEAD_SIZE : VALUE_SIZE)
#define DTYPE_OF(view) ((view) == VIEW_K ? K_DTYPE : V_DTYPE)

STRUCT(group_memory)
{
    uint4 keys[STEP_KEYS * K_PITCH];
    union {
        uint4 chunks[OUT_BLOCKS * V_BLOCK_PITCH];
        uint words[OUT_BLOCKS * V_BLOCK_PITCH * 4u];
    } values;                         /* transposed */
    uint junk_stamps[STEP_KEYS + 1u]; /* for each key, then for any; see remove_junk */
    WAVE_MEMORY
};

STRUCT(thread_state)
{
    uint thread;
    attention_tile tile;
    key_range keys;
    row_rules rules;
    uint first_out_column;
    float maximum;
    float sum; /* of this lane's keys, until the end */
    bool saw_junk;
    fetched_chunk fetched[LARGER(ROUNDS(VIEW_K), ROUNDS(VIEW_V))][2];
    /* The first REGISTER_DEPTHS blocks of Q are ready to multiply. Of the rest a lane keeps only
     * its own half, and joins the two in each step. */
    uint8 queries[LARGER(REGISTER_DEPTHS, 1u)];
    uint4 query_halves[DEPTHS];
    float scores[KEY_BLOCKS][8];
    float8 totals[OUT_BLOCKS];
};

DECLARE_STATE();

#define FIRST_WAVE_ROW (self.thread / WAVE_LANES * BLOCK)
#define OWN_ROW (FIRST_WAVE_ROW + LANE_ROW)

/* A result's rows alternate between the halves. Storing key or column `index` of a block as this
 * row of A leaves each half with eight adjacent ones. */
FUNCTION uint operand_row(uint index)
{
    return index % 8u * 2u + index / 8u % 2u;
}

/* The operand whose first eight elements are in the lower half, and the rest in the upper. */
FUNCTION uint8 join_halves(CONTEXT, uint4 own)
{
    uint4 other = other_half4(own);
    return LANE_HALF == 0u ? (uint8)(own, other) : (uint8)(other, own);
}

/* One thread's share of a round. */
STRUCT(chunk_place)
{
    bool exists;
    bool in_row; /* not padding */
    uint key;    /* the first of the two */
    uint chunk;
    uint column;
};

FUNCTION chunk_place place_chunks(CONTEXT, uint view, uint round, uint thread)
{
    uint chunks = ROW_CHUNKS(view);
    uint index = round * GROUP_THREADS + thread;
    bool is_regular = GROUP_THREADS % chunks == 0u; /* lets the compiler share the arithmetic */

    chunk_place place;
    place.exists = (round + 1u) * GROUP_THREADS <= PAIR_COUNT(view) || index < PAIR_COUNT(view);
    place.key =
        2u * (is_regular ? thread / chunks + round * (GROUP_THREADS / chunks) : index / chunks);
    place.chunk = (is_regular ? thread : index) % chunks;
    place.column = (view == VIEW_K ? 0u : self.first_out_column) + place.chunk * CHUNK_ELEMENTS;
    place.in_row = SIZE_OF(view) % (chunks * CHUNK_ELEMENTS) == 0u || place.column < SIZE_OF(view);
    return place;
}

FUNCTION void store_keys(CONTEXT, chunk_place place, uint4 first, uint4 second)
{
    uint index = (place.key / BLOCK * BLOCK + operand_row(place.key)) * K_PITCH + place.chunk;
    scratch.keys[index] = first;
    scratch.keys[index + operand_row(1u) * K_PITCH] = second;
}

/* A word of V^T is one column of two adjacent keys. */
FUNCTION void store_values(CONTEXT, chunk_place place, uint4 first, uint4 second)
{
    uint4 even = (first & 0xFFFFu) | (second << 16);
    uint4 odd = (first >> 16) | (second & 0xFFFF0000u);
    uint columns[CHUNK_ELEMENTS] = {even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w};
    uint start = place.chunk / 2u * V_BLOCK_PITCH + operand_row(place.chunk * 8u) * V_PITCH;
    UNROLLED_FOR (uint i = 0u; i < CHUNK_ELEMENTS; i++)
        scratch.values.words[4u * (start + operand_row(i) * V_PITCH) + place.key / 2u] = columns[i];
}

/* As hidden_keys.h has it. A step stamps its findings, so nothing has to be cleared. */
FUNCTION uint4 remove_junk(CONTEXT, uint4 chunk, uint first_key, uint index)
{
    if (chunk_is_finite(chunk, Q_DTYPE))
        return chunk;
    atomic_xchg(&scratch.junk_stamps[index], first_key + 1u);
    atomic_xchg(&scratch.junk_stamps[STEP_KEYS], first_key + 1u);
    return (uint4)(0u);
}

LANE_FUNCTION void note_seen_junk(CONTEXT, uint first_key)
{
    if (scratch.junk_stamps[STEP_KEYS] != first_key + 1u)
        return;
    RARE_PATH();
    KEPT_FOR (uint index = 0u; index < STEP_KEYS; index++)
        if (scratch.junk_stamps[index] == first_key + 1u)
            self.saw_junk |= row_sees_key(PASS, self.rules, first_key + index, self.tile.kv_len);
}

FUNCTION void store_chunks(CONTEXT, uint view, uint first_key, chunk_place place, uint4 first,
                           uint4 second)
{
    if (place.exists && view == VIEW_K) {
        store_keys(PASS, place, first, second);
    } else if (place.exists) {
        if (step_may_hide(self.keys, first_key, STEP_KEYS)) {
            RARE_PATH();
            first = remove_junk(PASS, first, first_key, place.key);
            second = remove_junk(PASS, second, first_key, place.key + 1u);
        }
        store_values(PASS, place, first, second);
    }
}

LANE_FUNCTION void start_loading(CONTEXT, uint view, uint first_key)
{
    if (!IS_ALIGNED)
        return;
    UNROLLED_FOR (uint round = 0u; round < ROUNDS(view); round++) {
        chunk_place place = place_chunks(PASS, view, round, self.thread);
        UNROLLED_FOR (uint i = 0u; i < 2u; i++) {
            uint64_t row = key_address(PASS, self.tile, self.keys, view, first_key + place.key + i);
            self.fetched[round][i] =
                fetch_chunk(row, place.in_row ? place.column : 0u, DTYPE_OF(view));
        }
    }
}

FUNCTION uint4 unpack_fetched(fetched_chunk chunk, uint view, chunk_place place)
{
    return place.in_row ? unpack_chunk(chunk, place.column, DTYPE_OF(view), Q_DTYPE) : (uint4)(0u);
}

FUNCTION uint4 gather_key(CONTEXT, uint view, uint key, uint column)
{
    uint64_t row = key_address(PASS, self.tile, self.keys, view, key);
    return gather_chunk(row, column, SIZE_OF(view), DTYPE_OF(view), Q_DTYPE);
}

/* Rows that are not aligned skip the registers, and are read only now. */
LANE_FUNCTION void finish_loading(CONTEXT, uint view, uint first_key)
{
    if (IS_ALIGNED) {
        UNROLLED_FOR (uint round = 0u; round < ROUNDS(view); round++) {
            chunk_place place = place_chunks(PASS, view, round, self.thread);
            store_chunks(PASS, view, first_key, place,
                         unpack_fetched(self.fetched[round][0], view, place),
                         unpack_fetched(self.fetched[round][1], view, place));
        }
        return;
    }
    if (WHOLE_CHUNKS != 0)
        RARE_PATH();
    KEPT_FOR (uint round = 0u; round < ROUNDS(view); round++) {
        uint thread = self.thread;
        PIN(thread);
        chunk_place place = place_chunks(PASS, view, round, thread);
        uint key = first_key + place.key;
        store_chunks(PASS, view, first_key, place, gather_key(PASS, view, key, place.column),
                     gather_key(PASS, view, key + 1u, place.column));
    }
}

FUNCTION void load_query(CONTEXT, uint64_t row, bool aligned)
{
    UNROLLED_FOR (uint depth = 0u; depth < DEPTHS; depth++) {
        uint column = depth * BLOCK + LANE_HALF * CHUNK_ELEMENTS;
        bool in_row = column < HEAD_SIZE;
        uint4 words = aligned ? fetch_chunk(row, in_row ? column : 0u, Q_DTYPE).words
                              : gather_chunk(row, column, HEAD_SIZE, Q_DTYPE, Q_DTYPE);
        self.query_halves[depth] = in_row ? words : (uint4)(0u);
    }
}

LANE_FUNCTION void start_row(CONTEXT)
{
    attention_row row = locate_row(PASS, self.tile, OWN_ROW);
    if (IS_ALIGNED)
        load_query(PASS, ADDRESS_OF_ROW(VIEW_Q, row), true);
    else
        load_query(PASS, ADDRESS_OF_ROW(VIEW_Q, row), false);
    self.rules = load_row_rules(PASS, row);
    self.maximum = LOWEST_SCORE;
    self.sum = 0.0f;
    self.saw_junk = false;
    KEPT_FOR (uint index = self.thread; index <= STEP_KEYS; index += GROUP_THREADS)
        scratch.junk_stamps[index] = 0u;
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++)
        self.totals[block] = (float8)(0.0f);
}

FUNCTION void multiply_depth(CONTEXT, uint depth, uint8 query, float8 *products)
{
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        uint index = (block * BLOCK + LANE_ROW) * K_PITCH + 2u * depth;
        products[block] =
            wmma((uint8)(scratch.keys[index], scratch.keys[index + 1u]), query, products[block]);
        if (block % 2u == 1u || block + 1u == KEY_BLOCKS)
            KEEP_ORDER();
    }
}

FUNCTION void multiply_keys(CONTEXT)
{
    float8 products[KEY_BLOCKS];
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++)
        products[block] = (float8)(0.0f);
    UNROLLED_FOR (uint depth = 0u; depth < REGISTER_DEPTHS; depth++)
        multiply_depth(PASS, depth, self.queries[depth], products);
    UNROLLED_FOR (uint depth = REGISTER_DEPTHS; depth < DEPTHS; depth++)
        multiply_depth(PASS, depth, join_halves(PASS, self.query_halves[depth]), products);
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        PIN(products[block]);
        vstore8(products[block], 0, self.scores[block]);
    }
}

/* Applies the features to every score, or with `bounds` the causal, window and length limits. */
FUNCTION void adjust_scores(CONTEXT, uint first_key, bool bounds)
{
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        uint own_key = first_key + block * BLOCK + LANE_HALF * 8u;
        if (SCORES_DEPEND_ON_KEY || bounds)
            PIN(own_key);
        UNROLLED_FOR (uint i = 0u; i < 8u; i++) {
            uint key = own_key + i;
            float score = self.scores[block][i];
            self.scores[block][i] =
                bounds ? bounded_score(PASS, self.rules, key, self.tile.kv_len, score)
                       : score_of(PASS, self.rules, key, self.tile.kv_len, score);
        }
        if (SCORES_ARE_COSTLY && !bounds)
            KEEP_ORDER();
    }
}

LANE_FUNCTION void finish_scores(CONTEXT, uint first_key)
{
    adjust_scores(PASS, first_key, false);
    if (!step_is_plain(self.keys, first_key, STEP_KEYS)) {
        RARE_PATH();
        adjust_scores(PASS, first_key, true);
    }
}

/* A maximum moves only when a score passes it by more than the slack, so most steps need no
 * rescale. The result is the same: the weights just reach beyond 1. */
LANE_FUNCTION void move_maximum(CONTEXT, float highest)
{
    if (highest - self.maximum > args.max_slack) {
        RARE_PATH();
        float shrink = score_weight(self.maximum, highest, args.log2_scale);
        self.maximum = highest;
        self.sum *= shrink;
        UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++)
            self.totals[block] *= shrink;
    }
}

FUNCTION void update_maximum(CONTEXT)
{
    float highest = self.maximum;
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        UNROLLED_FOR (uint i = 0u; i < 8u; i++)
            highest = fmax(highest, self.scores[block][i]);
    }
    move_maximum(PASS, fmax(highest, float_of(other_half(bits_of(highest)))));
}

/* bf16 needs no care for NaN here, because the row's sum carries it. */
FUNCTION uint pack_weights(float first, float second)
{
    if (Q_DTYPE == DTYPE_F16)
        return pack_f16x2(make_float2(first, second));
    return ((bits_of(first) + 0x8000u) >> 16) | ((bits_of(second) + 0x8000u) & 0xFFFF0000u);
}

LANE_FUNCTION uint4 weigh_keys(CONTEXT, uint block)
{
    float weights[8];
    UNROLLED_FOR (uint i = 0u; i < 8u; i++) {
        weights[i] = score_weight(self.scores[block][i], self.maximum, args.log2_scale);
        self.sum += weights[i];
    }
    return make_uint4(pack_weights(weights[0], weights[1]), pack_weights(weights[2], weights[3]),
                      pack_weights(weights[4], weights[5]), pack_weights(weights[6], weights[7]));
}

FUNCTION void multiply_values(CONTEXT)
{
    UNROLLED_FOR (uint key_block = 0u; key_block < KEY_BLOCKS; key_block++) {
        uint8 weights = join_halves(PASS, weigh_keys(PASS, key_block));
        UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++) {
            uint index = block * V_BLOCK_PITCH + LANE_ROW * V_PITCH + 2u * key_block;
            uint8 values = (uint8)(scratch.values.chunks[index], scratch.values.chunks[index + 1u]);
            self.totals[block] = wmma(values, weights, self.totals[block]);
            if (block % 2u == 1u)
                KEEP_ORDER();
        }
    }
}

FUNCTION void store_totals(CONTEXT, row_output target, uint dtype, bool aligned)
{
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++) {
        uint column = self.first_out_column + block * BLOCK + LANE_HALF * 8u;
        float8 values = self.totals[block] * target.factor;
        store_four(target.address, column, VALUE_SIZE, dtype, aligned, values.lo);
        store_four(target.address, column + 4u, VALUE_SIZE, dtype, aligned, values.hi);
    }
}

LANE_FUNCTION void store_row(CONTEXT, uint part, float sum)
{
    if (OWN_ROW >= self.tile.row_count)
        return;
    row_output target = close_row(PASS, self.tile, part, OWN_ROW, self.maximum, sum,
                                  self.first_out_column + LANE_HALF == 0u);
    target.factor = self.saw_junk ? NOT_A_NUMBER : target.factor;
    if (args.split_count > 1u)
        store_totals(PASS, target, DTYPE_F32, true);
    else if (IS_ALIGNED)
        store_totals(PASS, target, Q_DTYPE, true);
    else
        store_totals(PASS, target, Q_DTYPE, false);
}

LANE_FUNCTION void locate_work(CONTEXT, uint part, uint slice)
{
    self.first_out_column = slice * SLICE_COLUMNS;
    self.tile = locate_tile(PASS, args.first_tile + part / args.split_count);
    self.keys = locate_keys(PASS, self.tile, part % args.split_count, STEP_KEYS);
}

FUNCTION void attend(CONTEXT, uint group)
{
    uint part = group / SLICE_COUNT;
    self.thread = thread_index();
    locate_work(PASS, part, group % SLICE_COUNT);
    /* In decoding, waves without rows only help to load. */
    bool has_rows = IS_DECODING == 0 || wave_has_work(FIRST_WAVE_ROW < self.tile.row_count);

    start_row(PASS);
    UNROLLED_FOR (uint depth = 0u; depth < REGISTER_DEPTHS; depth++)
        self.queries[depth] = join_halves(PASS, self.query_halves[depth]);
    if (self.keys.begin < self.keys.end)
        start_loading(PASS, VIEW_K, self.keys.begin);
    KEPT_FOR (uint key = self.keys.begin; key < self.keys.end; key += STEP_KEYS) {
        finish_loading(PASS, VIEW_K, key);
        start_loading(PASS, VIEW_V, key);
        group_barrier();
        if (has_rows) {
            multiply_keys(PASS);
            finish_scores(PASS, key);
            update_maximum(PASS);
        }
        finish_loading(PASS, VIEW_V, key);
        /* After the last step this reads one row again and again, which costs no bandwidth. */
        start_loading(PASS, VIEW_K,
                      key + STEP_KEYS < self.keys.end ? key + STEP_KEYS : self.tile.kv_len);
        group_barrier();
        if (has_rows) {
            multiply_values(PASS);
            note_seen_junk(PASS, key);
        }
    }
    store_row(PASS, part, self.sum + float_of(other_half(bits_of(self.sum))));
}

DEFINE_ENTRY(attend)
