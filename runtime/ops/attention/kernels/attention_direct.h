/* Attention for a few queries on a short cache, where a call takes as long as its chain of waits.
 * A group takes one row, asks for a whole step of K and V at once, and stages neither. Each thread
 * keeps a softmax of its own over its rows of V, and those are joined at the end. */
#include "runtime/ops/attention/kernels/hidden_keys.h"

#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

/* KEY_LANES threads share a row of K, and VALUE_LANES one of V. */
#define KEY_VECTORS DIVIDE_UP(HEAD_SIZE, 4u * KEY_LANES)
#define KEY_PASSES (STEP_KEYS * KEY_LANES / GROUP_THREADS)
#define VALUE_ROWS (GROUP_THREADS / VALUE_LANES)
#define VALUE_PASSES (STEP_KEYS / VALUE_ROWS)
#define KEY_COLUMN(vector) (4u * ((vector)*KEY_LANES + thread_index() % KEY_LANES))
#define VALUE_COLUMN (4u * (thread_index() % VALUE_LANES))
#define VALUE_ROW(pass) ((pass)*VALUE_ROWS + thread_index() / VALUE_LANES)

STRUCT(group_memory)
{
    float4 totals[GROUP_THREADS];
    float parts[STEP_KEYS * KEY_LANES];
    float scores[STEP_KEYS];
    float maxima[VALUE_ROWS];
    float sums[VALUE_ROWS];
};

STRUCT(thread_state)
{
    attention_tile tile;
    key_range keys;
    row_rules rules;
    float4 query[KEY_VECTORS];
    float4 values[VALUE_PASSES];
    float4 total;
    float maximum;
    float sum;
};

DECLARE_STATE();

FUNCTION void read_step(CONTEXT, uint first_key, bool aligned)
{
    float parts[KEY_PASSES];
    UNROLLED_FOR (uint pass = 0u; pass < KEY_PASSES; pass++) {
        uint key = first_key + (pass * GROUP_THREADS + thread_index()) / KEY_LANES;
        uint64_t row = key_address(PASS, self.tile, self.keys, VIEW_K, key);
        parts[pass] = 0.0f;
        UNROLLED_FOR (uint i = 0u; i < KEY_VECTORS; i++)
            parts[pass] = add_dot(parts[pass], self.query[i],
                                  load_four(row, KEY_COLUMN(i), HEAD_SIZE, K_DTYPE, aligned));
    }
    UNROLLED_FOR (uint pass = 0u; pass < VALUE_PASSES; pass++)
        self.values[pass] =
            load_four(key_address(PASS, self.tile, self.keys, VIEW_V, first_key + VALUE_ROW(pass)),
                      VALUE_COLUMN, VALUE_SIZE, V_DTYPE, aligned);
    UNROLLED_FOR (uint pass = 0u; pass < KEY_PASSES; pass++)
        scratch.parts[pass * GROUP_THREADS + thread_index()] = parts[pass];
}

FUNCTION float score_key(CONTEXT, uint key)
{
    float product = 0.0f;
    UNROLLED_FOR (uint lane = 0u; lane < KEY_LANES; lane++)
        product += scratch.parts[thread_index() * KEY_LANES + lane];
    return score_of(PASS, self.rules, key, self.tile.kv_len, product);
}

FUNCTION void weigh_step(CONTEXT)
{
    float maximum = self.maximum;
    UNROLLED_FOR (uint pass = 0u; pass < VALUE_PASSES; pass++)
        maximum = fmax(maximum, scratch.scores[VALUE_ROW(pass)]);
    float shrink = score_weight(self.maximum, maximum, args.log2_scale);
    self.maximum = maximum;
    self.sum *= shrink;
    self.total *= shrink;
    UNROLLED_FOR (uint pass = 0u; pass < VALUE_PASSES; pass++) {
        float score = scratch.scores[VALUE_ROW(pass)];
        float weight = score_weight(score, maximum, args.log2_scale);
        self.sum += weight;
        self.total = is_hidden(score) ? self.total : self.total + self.values[pass] * weight;
    }
}

FUNCTION void take_step(CONTEXT, uint first_key)
{
    /* Asked first, so that the mask comes in together with K and V. */
    uint key = first_key + thread_index() % STEP_KEYS;
    bool is_seen = row_sees_key(PASS, self.rules, key, self.tile.kv_len);
    if (IS_ALIGNED)
        read_step(PASS, first_key, true);
    else
        read_step(PASS, first_key, false);
    group_barrier();
    if (thread_index() < STEP_KEYS)
        scratch.scores[thread_index()] = is_seen ? score_key(PASS, key) : HIDDEN_SCORE;
    group_barrier();
    weigh_step(PASS);
}

FUNCTION void store_row(CONTEXT, work_share share)
{
    scratch.totals[thread_index()] = self.total;
    if (VALUE_COLUMN == 0u) {
        scratch.maxima[VALUE_ROW(0u)] = self.maximum;
        scratch.sums[VALUE_ROW(0u)] = self.sum;
    }
    group_barrier();
    if (thread_index() >= VALUE_LANES || self.tile.row_count == 0u)
        return;
    float maximum = LOWEST_SCORE;
    UNROLLED_FOR (uint i = 0u; i < VALUE_ROWS; i++)
        maximum = fmax(maximum, scratch.maxima[i]);
    float sum = 0.0f;
    float4 total = splat4(0.0f);
    UNROLLED_FOR (uint i = 0u; i < VALUE_ROWS; i++) {
        float weight = score_weight(scratch.maxima[i], maximum, args.log2_scale);
        sum += scratch.sums[i] * weight;
        total += scratch.totals[i * VALUE_LANES + thread_index()] * weight;
    }
    row_output row = close_row(PASS, self.tile, share, 0u, maximum, sum, thread_index() == 0u);
    if (share.split_count > 1u)
        store_four(row.address, VALUE_COLUMN, VALUE_SIZE, DTYPE_F32, true, total * row.factor);
    else
        store_four(row.address, VALUE_COLUMN, VALUE_SIZE, Q_DTYPE, IS_ALIGNED, total * row.factor);
}

FUNCTION void attend(CONTEXT, uint group)
{
    work_share share = locate_share(PASS, group);
    self.tile = locate_tile(PASS, share.tile);
    self.keys = locate_keys(PASS, self.tile, share, STEP_KEYS);
    attention_row row = locate_row(PASS, self.tile, 0u);
    self.rules = load_row_rules(PASS, row);
    UNROLLED_FOR (uint i = 0u; i < KEY_VECTORS; i++)
        self.query[i] =
            load_four(ADDRESS_OF_ROW(VIEW_Q, row), KEY_COLUMN(i), HEAD_SIZE, Q_DTYPE, false);
    self.maximum = LOWEST_SCORE;
    self.sum = 0.0f;
    self.total = splat4(0.0f);
    KEPT_FOR (uint key = next_step(PASS, self.keys, self.keys.begin); key < self.keys.end;
              key = next_step(PASS, self.keys, key + STEP_KEYS))
        take_step(PASS, key);
    store_row(PASS, share);
}

DEFINE_ENTRY(attend)
