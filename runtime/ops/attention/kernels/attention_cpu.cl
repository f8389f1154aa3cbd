/* Attention for CPUs. A group is one work-item, which owns a tile and streams K and V.
 *
 * Each row of the tile is a lane of a vector, so Q, the scores and the output are held transposed.
 * Both products then multiply vectors by single elements of K or V, which are read in the order in
 * which they are stored, and the softmax never crosses lanes. A product keeps BLOCK keys or columns
 * of every row in registers.
 *
 * K and V of f32 are read in place. Other types are converted first, a small piece at a time. */
#include "runtime/ops/attention/kernels/hidden_keys.h"

#include "cl/vectors_cpu.cl"

#define TILE_ROWS (ROW_VECTORS * LANES)
#define PADDED(size) (DIVIDE_UP(size, 8u) * 8u) /* to whole loads, and so to whole blocks */
#define STRIP_COLUMNS 32u                       /* of V, converted at once */
#define HAS_FEATURES (((RAW_SCORES == 0) | MASK_DTYPE) != 0)

#define EACH_VECTOR(v) IN_REGISTERS for (uint v = 0u; v < ROW_VECTORS; v++)
#define EACH_OF_BLOCK(b) IN_REGISTERS for (uint b = 0u; b < BLOCK; b++)
#define EACH_OF_FOUR(i) IN_REGISTERS for (uint i = 0u; i < 4u; i++)

/* One number for each row of the tile. */
typedef union {
    floats vectors[ROW_VECTORS];
    float4 fours[TILE_ROWS / 4u];
    float rows[TILE_ROWS];
} tile_column;

typedef union {
    ints vectors[ROW_VECTORS];
    int rows[TILE_ROWS];
} tile_positions;

typedef union {
    float8 eights[PADDED(HEAD_SIZE) / 8u];
    float columns[PADDED(HEAD_SIZE)];
} converted_key;

typedef union {
    float8 eights[STRIP_COLUMNS / 8u];
    float columns[STRIP_COLUMNS];
} converted_strip;

STRUCT(group_memory)
{
    uint unused;
};

/* ops/attention/cpu.c counts the large arrays. */
STRUCT(thread_state)
{
    tile_column queries[PADDED(HEAD_SIZE)];
    tile_column scores[STEP_KEYS]; /* and then weights */
    tile_column totals[PADDED(VALUE_SIZE)];
    tile_column maximum;
    tile_column sum;
    tile_column shrink; /* of what the steps before this one added up */
    tile_positions positions;
    converted_key converted_keys[BLOCK];
    converted_strip converted_values[STEP_KEYS];
    uint64_t value_rows[STEP_KEYS];
    row_rules rules[TILE_ROWS];
    work_share share;
    attention_tile tile;
    key_range keys;
};

DECLARE_STATE();

/* The sums of a product. */
STRUCT(register_block)
{
    floats at[BLOCK][ROW_VECTORS];
};

FUNCTION void clear_block(register_block *sums)
{
    EACH_OF_BLOCK(b) EACH_VECTOR(v) sums->at[b][v] = (floats)(0.0f);
}

FUNCTION void add_product(floats *sums, const tile_column *column, float element)
{
    EACH_VECTOR(v) sums[v] += column->vectors[v] * element;
}

FUNCTION void load_four_queries(CONTEXT, uint four)
{
    uint64_t addresses[4];
    KEPT_FOR (uint i = 0u; i < 4u; i++) {
        attention_row row = locate_row(PASS, self.tile, 4u * four + i);
        addresses[i] = ADDRESS_OF_ROW(VIEW_Q, row);
        self.rules[4u * four + i] = load_row_rules(PASS, row);
        self.positions.rows[4u * four + i] = row.position;
    }
    KEPT_FOR (uint column = 0u; column < HEAD_SIZE; column += 8u) {
        float4 low[4], high[4];
        EACH_OF_FOUR(i)
        {
            float8 elements = load_eight(addresses[i], column, HEAD_SIZE, Q_DTYPE);
            low[i] = elements.lo;
            high[i] = elements.hi;
        }
        transpose_four(low);
        transpose_four(high);
        EACH_OF_FOUR(i)
        {
            self.queries[column + i].fours[four] = low[i];
            self.queries[column + 4u + i].fours[four] = high[i];
        }
    }
}

FUNCTION void start_rows(CONTEXT)
{
    KEPT_FOR (uint four = 0u; four < TILE_ROWS / 4u; four++)
        load_four_queries(PASS, four);
    KEPT_FOR (uint column = 0u; column < PADDED(VALUE_SIZE); column++)
        EACH_VECTOR(v) self.totals[column].vectors[v] = (floats)(0.0f);
    EACH_VECTOR(v)
    {
        self.maximum.vectors[v] = (floats)(LOWEST_SCORE);
        self.sum.vectors[v] = (floats)(0.0f);
    }
}

/* The dot products of keys `index` to `index + BLOCK` of the step. */
FUNCTION void multiply_keys(CONTEXT, uint first_key, uint index)
{
    uint64_t rows[BLOCK];
    KEPT_FOR (uint b = 0u; b < BLOCK; b++) {
        uint key = first_key + index + b;
        rows[b] = key_address(PASS, self.tile, self.keys, VIEW_K, key);
        self.value_rows[index + b] = key_address(PASS, self.tile, self.keys, VIEW_V, key);
        if (IS_DECODING != 0) { /* which reads each row once, and from memory */
            prefetch_row(self.value_rows[index + b], VALUE_SIZE, V_DTYPE);
            prefetch_row(key_address(PASS, self.tile, self.keys, VIEW_K, key + BLOCK), HEAD_SIZE,
                         K_DTYPE);
        }
        if (K_DTYPE == DTYPE_F32)
            continue;
        for (uint column = 0u; column < HEAD_SIZE; column += 8u)
            self.converted_keys[b].eights[column / 8u] =
                load_eight(rows[b], column, HEAD_SIZE, K_DTYPE);
    }
    register_block sums;
    clear_block(&sums);
    KEPT_FOR (size_t column = 0u; column < HEAD_SIZE; column++) {
        EACH_OF_BLOCK(b)
        {
            float element = K_DTYPE == DTYPE_F32 ? POINTER(const float, rows[b])[column]
                                                 : self.converted_keys[b].columns[column];
            add_product(sums.at[b], &self.queries[column], element);
        }
    }
    EACH_OF_BLOCK(b) EACH_VECTOR(v) self.scores[index + b].vectors[v] = sums.at[b][v];
}

FUNCTION void apply_features(CONTEXT, uint first_key, uint key_count)
{
    bool is_masked = step_is_masked(PASS, self.keys, first_key);
    KEPT_FOR (uint index = 0u; (is_masked || RAW_SCORES == 0) && index < key_count; index++) {
        float *scores = self.scores[index].rows;
        for (uint row = 0u; row < self.tile.row_count; row++)
            scores[row] = is_masked
                              ? score_of(PASS, self.rules[row], first_key + index, self.tile.kv_len,
                                         scores[row])
                              : plain_score(PASS, self.rules[row], first_key + index, scores[row]);
    }
}

/* The window of bounded_score, for whole vectors. No step goes past kv_len. */
FUNCTION void apply_bounds(CONTEXT, uint first_key, uint key_count)
{
    KEPT_FOR (uint index = 0u; index < key_count; index++) {
        int key = to_int(first_key + index);
        EACH_VECTOR(v)
        {
            ints positions = self.positions.vectors[v];
            ints is_visible =
                (positions - args.window_left <= key) & (positions + args.window_right >= key);
            floats *scores = &self.scores[index].vectors[v];
            *scores = is_visible ? *scores : (floats)(HIDDEN_SCORE);
        }
    }
}

FUNCTION floats vector_weight(CONTEXT, floats score, floats maximum)
{
    return vector_exp2((score - maximum) * args.log2_scale);
}

/* Moves each row's maximum, and turns its scores into weights. Only a hidden key gets -0. */
FUNCTION void update_row_stats(CONTEXT, uint key_count)
{
    floats highest[ROW_VECTORS], sums[ROW_VECTORS];
    EACH_VECTOR(v)
    {
        highest[v] = self.maximum.vectors[v];
        sums[v] = (floats)(0.0f);
    }
    KEPT_FOR (uint index = 0u; index < key_count; index++) {
        EACH_VECTOR(v)
        {
            floats score = self.scores[index].vectors[v];
            highest[v] = score > highest[v] ? score : highest[v];
        }
    }
    KEPT_FOR (uint index = 0u; index < key_count; index++) {
        EACH_VECTOR(v)
        {
            floats weight = vector_weight(PASS, self.scores[index].vectors[v], highest[v]);
            floats *score = &self.scores[index].vectors[v];
            *score = *score == HIDDEN_SCORE ? (floats)(-0.0f) : weight;
            sums[v] += weight;
        }
    }
    EACH_VECTOR(v)
    {
        floats shrink = vector_weight(PASS, self.maximum.vectors[v], highest[v]);
        self.shrink.vectors[v] = shrink;
        self.maximum.vectors[v] = highest[v];
        self.sum.vectors[v] = self.sum.vectors[v] * shrink + sums[v];
    }
}

#if HAS_DROPOUT
/* A product keeps the sign, which tells a dropped weight from a hidden one. */
FUNCTION void drop_weights(CONTEXT, uint first_key, uint key_count)
{
    KEPT_FOR (uint row = 0u; row < self.tile.row_count; row++) {
        uint2 seed = seed_of_row(PASS, self.tile, locate_row(PASS, self.tile, row));
        for (uint index = 0u; index < key_count; index++)
            self.scores[index].rows[row] *= is_kept(PASS, seed, first_key + index) ? 1.0f : 0.0f;
    }
}
#endif

FUNCTION void convert_values(CONTEXT, uint first_column, uint key_count)
{
    KEPT_FOR (uint index = 0u; index < key_count; index++) {
        for (uint eight = 0u; eight < STRIP_COLUMNS / 8u; eight++) {
            uint column = first_column + 8u * eight;
            if (VALUE_SIZE % STRIP_COLUMNS == 0u || column < VALUE_SIZE)
                self.converted_values[index].eights[eight] =
                    load_eight(self.value_rows[index], column, VALUE_SIZE, V_DTYPE);
        }
    }
}

/* Column `first + b` of a key of the step. */
FUNCTION float value_at(CONTEXT, size_t index, size_t first, size_t b)
{
    if (V_DTYPE != DTYPE_F32)
        return self.converted_values[index].columns[first % STRIP_COLUMNS + b];
    bool is_inside = VALUE_SIZE % BLOCK == 0u || first + b < VALUE_SIZE;
    return POINTER(const float, self.value_rows[index])[is_inside ? first + b : first];
}

FUNCTION bool block_is_finite(const register_block *sums)
{
    floats all = (floats)(0.0f);
    EACH_OF_BLOCK(b) EACH_VECTOR(v) all += sums->at[b][v];
    return !any(all - all != 0.0f);
}

FUNCTION void add_visible_values(CONTEXT, register_block *sums, uint first_column, uint key_count)
{
    KEPT_FOR (size_t index = 0u; index < key_count; index++) {
        EACH_OF_BLOCK(b) EACH_VECTOR(v)
        {
            floats weight = self.scores[index].vectors[v];
            floats value = (floats)(value_at(PASS, index, first_column, b));
            sums->at[b][v] += weight * (JOIN(as_, ints)(weight) == INT_MIN ? 0.0f : value);
        }
    }
}

/* Adds the step to BLOCK columns of the output. Hidden keys are left out only when it matters. */
FUNCTION void multiply_values(CONTEXT, uint first_column, uint key_count, bool may_hide)
{
    register_block sums;
    clear_block(&sums);
    KEPT_FOR (size_t index = 0u; index < key_count; index++) {
        EACH_OF_BLOCK(b)
        add_product(sums.at[b], &self.scores[index], value_at(PASS, index, first_column, b));
    }
    if (may_hide && !block_is_finite(&sums)) {
        clear_block(&sums);
        add_visible_values(PASS, &sums, first_column, key_count);
    }
    EACH_OF_BLOCK(b) EACH_VECTOR(v)
    {
        floats *total = &self.totals[first_column + b].vectors[v];
        *total = *total * self.shrink.vectors[v] + sums.at[b][v];
    }
}

FUNCTION void take_step(CONTEXT, uint first_key, uint key_count)
{
    KEPT_FOR (uint index = 0u; index < key_count; index += BLOCK)
        multiply_keys(PASS, first_key, index);
    if (HAS_FEATURES)
        apply_features(PASS, first_key, key_count);
    if (!step_is_plain(self.keys, first_key, key_count))
        apply_bounds(PASS, first_key, key_count);
    update_row_stats(PASS, key_count);
#if HAS_DROPOUT
    drop_weights(PASS, first_key, key_count);
#endif
    KEPT_FOR (uint column = 0u; column < VALUE_SIZE; column += BLOCK) {
        if (V_DTYPE != DTYPE_F32 && column % STRIP_COLUMNS == 0u)
            convert_values(PASS, column, key_count);
        multiply_values(PASS, column, key_count,
                        step_may_hide(PASS, self.keys, first_key, key_count));
    }
}

FUNCTION void store_row(CONTEXT, row_output target, uint row, uint dtype)
{
    KEPT_FOR (uint column = 0u; column < VALUE_SIZE; column += 4u) {
        const tile_column *totals = &self.totals[column];
        float4 values = (float4)(totals[0].rows[row], totals[1].rows[row], totals[2].rows[row],
                                 totals[3].rows[row]);
        store_four(target.address, column, VALUE_SIZE, dtype, CALL_IS(CALL_ALIGNED),
                   values * target.factor);
    }
}

FUNCTION void store_rows(CONTEXT)
{
    KEPT_FOR (uint row = 0u; row < self.tile.row_count; row++) {
        row_output target = close_row(PASS, self.tile, self.share, row, self.maximum.rows[row],
                                      self.sum.rows[row], true);
        if (Q_DTYPE == DTYPE_F32 || self.share.split_count > 1u)
            store_row(PASS, target, row, DTYPE_F32);
        else
            store_row(PASS, target, row, Q_DTYPE);
    }
}

FUNCTION void attend(CONTEXT, uint group)
{
    self.share = locate_share(PASS, group);
    self.tile = locate_tile(PASS, self.share.tile);
    if (self.tile.row_count == 0u)
        return;
    self.keys = locate_keys(PASS, self.tile, self.share, STEP_KEYS);
    start_rows(PASS);
    KEPT_FOR (uint key = next_step(PASS, self.keys, self.keys.begin); key < self.keys.end;
              key = next_step(PASS, self.keys, key + STEP_KEYS))
        take_step(PASS, key, smaller(self.keys.end - key, STEP_KEYS));
    store_rows(PASS);
}

DEFINE_ENTRY(attend)
