/* Decoding for CPUs. A work-item owns a tile with too few rows to fill the lanes, so the products
 * take a row at a time, eight columns to a vector, and its scores have a key in each lane.
 *
 * Memory sets the pace. K and V are read once, a piece at a time, and every row uses a piece while
 * it is in the cache. Each product asks for what the next will read. */
#define KEYS_IN_LANES 1
#define LINE_VECTORS DIVIDE_UP(STEP_KEYS, LANES)
#define LINE_COUNT (ROW_VECTORS * LANES)

#include "runtime/ops/attention/kernels/cpu_scores.cl"

#define KEY_EIGHTS DIVIDE_UP(HEAD_SIZE, 8u)
#define VALUE_EIGHTS DIVIDE_UP(VALUE_SIZE, 8u)

/* The loop's own count must be known before its function is inlined. */
#define EACH_UNDER(width, b) \
    EACH_UP_TO (BLOCK, b)    \
        if ((b) < (width))

/* ops/attention/cpu.c counts the large arrays. */
STRUCT(thread_state)
{
    float8 queries[LINE_COUNT][KEY_EIGHTS];
    line scores[LINE_COUNT]; /* and then weights */
    float8 totals[LINE_COUNT][VALUE_EIGHTS];
    float maximum[LINE_COUNT];
    float sum[LINE_COUNT];
    float shrink[LINE_COUNT]; /* of what the steps before this one added up */
    score_rules rules;
    float8 converted_keys[8][KEY_EIGHTS];
    float8 converted_values[STEP_KEYS][BLOCK];
    uint64_t key_rows[STEP_KEYS];
    uint64_t value_rows[STEP_KEYS];
    attention_tile tile;
    key_range keys;
};

DECLARE_STATE();

FUNCTION void start_rows(CONTEXT)
{
    KEPT_FOR (uint index = 0u; index < self.tile.row_count; index++) {
        attention_row row = locate_row(PASS, self.tile, index);
        set_rules(PASS, &self.rules, index, self.tile, row);
        KEPT_FOR (uint eight = 0u; eight < KEY_EIGHTS; eight++)
            self.queries[index][eight] =
                load_eight(ADDRESS_OF_ROW(VIEW_Q, row), 8u * eight, HEAD_SIZE, Q_DTYPE);
        KEPT_FOR (uint eight = 0u; eight < VALUE_EIGHTS; eight++)
            self.totals[index][eight] = (float8)(0.0f);
        self.maximum[index] = LOWEST_SCORE;
        self.sum[index] = 0.0f;
    }
}

/* A piece is converted once where several rows read it, and otherwise on the way to a register. */
FUNCTION bool converts_first(CONTEXT, uint dtype)
{
    return dtype != DTYPE_F32 && self.tile.row_count > 1u;
}

FUNCTION float8 load_key(CONTEXT, uint index, uint eight)
{
    return load_eight(self.key_rows[index], 8u * eight, HEAD_SIZE, K_DTYPE);
}

FUNCTION float8 load_value(CONTEXT, uint index, uint eight)
{
    return load_eight(self.value_rows[index], 8u * eight, VALUE_SIZE, V_DTYPE);
}

/* Every row's products with the step's eight keys from `index`. */
FUNCTION void multiply_keys(CONTEXT, uint index, bool is_converted)
{
    KEPT_FOR (uint b = 0u; is_converted && b < 8u; b++) {
        for (uint eight = 0u; eight < KEY_EIGHTS; eight++)
            self.converted_keys[b][eight] = load_key(PASS, index + b, eight);
    }
    KEPT_FOR (uint row = 0u; row < self.tile.row_count; row++) {
        float8 sums[8];
        EACH_UP_TO (8u, b)
            sums[b] = (float8)(0.0f);
        for (uint b = row; b < 8u; b += self.tile.row_count)
            prefetch_part(self.value_rows[index + b], VALUE_SIZE, V_DTYPE, 0u, 1u);
        KEPT_FOR (uint eight = 0u; eight < KEY_EIGHTS; eight++) {
            EACH_UP_TO (8u, b)
                sums[b] +=
                    self.queries[row][eight] * (is_converted ? self.converted_keys[b][eight]
                                                             : load_key(PASS, index + b, eight));
        }
        vstore8(add_up_each(sums), 0, &self.scores[row].lanes[index]);
    }
}

/* Moves a row's maximum, and turns its scores into weights. */
FUNCTION void update_row_stats(CONTEXT, score_step step, uint row)
{
    floats highest = (floats)(self.maximum[row]);
    for (uint v = 0u; v < LINE_VECTORS; v++) {
        floats scores = self.scores[row].vectors[v];
        highest = scores > highest ? scores : highest;
    }
    float maximum = fold_lanes(highest, false);
    floats sums = (floats)(0.0f);
    for (uint v = 0u; v < LINE_VECTORS; v++)
        sums += weigh(PASS, &self.rules, step, self.scores, row, v, (floats)(maximum));
    self.shrink[row] = weights_of(PASS, (floats)(self.maximum[row]), (floats)(maximum)).x;
    self.maximum[row] = maximum;
    self.sum[row] = self.sum[row] * self.shrink[row] + fold_lanes(sums, true);
}

/* Adds the step to `width` vectors of every row's output, from vector `first`. */
FUNCTION void multiply_values(CONTEXT, uint count, uint first, uint width, bool is_converted)
{
    KEPT_FOR (uint index = 0u; is_converted && index < count; index++)
        EACH_UNDER (width, b)
            self.converted_values[index][b] = load_value(PASS, index, first + b);
    KEPT_FOR (uint row = 0u; row < self.tile.row_count; row++) {
        float8 sums[BLOCK];
        EACH_UP_TO (BLOCK, b)
            sums[b] = (float8)(0.0f);
        KEPT_FOR (uint index = 0u; index < count; index++) {
            float weight = self.scores[row].lanes[index];
            if (row == 0u)
                prefetch_part(self.key_rows[index], HEAD_SIZE, K_DTYPE, first / BLOCK,
                              DIVIDE_UP(VALUE_EIGHTS, BLOCK));
            if (!IS_MARKED(as_int(weight)))
                EACH_UNDER (width, b)
                    sums[b] += weight * (is_converted ? self.converted_values[index][b]
                                                      : load_value(PASS, index, first + b));
        }
        float8 *totals = &self.totals[row][first];
        EACH_UNDER (width, b)
            totals[b] = totals[b] * self.shrink[row] + sums[b];
    }
}

FUNCTION void accumulate_values(CONTEXT, uint count, uint first, uint width)
{
    if (converts_first(PASS, V_DTYPE))
        multiply_values(PASS, count, first, width, true);
    else
        multiply_values(PASS, count, first, width, false);
}

FUNCTION void take_step(CONTEXT, uint first_key, uint count, uint next_key)
{
    score_step step = {first_key, self.tile.row_count, first_key + count,
                       step_is_masked(PASS, self.keys, first_key),
                       step_is_plain(self.keys, first_key, count) && count == LINE_LANES};
    locate_key_rows(PASS, self.value_rows, self.tile, self.keys, VIEW_V, first_key, STEP_KEYS);
    KEPT_FOR (uint index = 0u; index < count; index += 8u) {
        if (converts_first(PASS, K_DTYPE))
            multiply_keys(PASS, index, true);
        else
            multiply_keys(PASS, index, false);
    }
    apply_rules(PASS, &self.rules, step, self.scores);
    KEPT_FOR (uint row = 0u; row < step.line_count; row++)
        update_row_stats(PASS, step, row);
    locate_key_rows(PASS, self.key_rows, self.tile, self.keys, VIEW_K, next_key, STEP_KEYS);
    KEPT_FOR (uint first = 0u; first + BLOCK <= VALUE_EIGHTS; first += BLOCK)
        accumulate_values(PASS, count, first, BLOCK);
    if (VALUE_EIGHTS % BLOCK != 0u)
        accumulate_values(PASS, count, VALUE_EIGHTS / BLOCK * BLOCK, VALUE_EIGHTS % BLOCK);
}

FUNCTION void store_row(CONTEXT, work_share share, uint row)
{
    row_output target =
        close_row(PASS, self.tile, share, row, self.maximum[row], self.sum[row], true);
    KEPT_FOR (uint eight = 0u; eight < VALUE_EIGHTS; eight++)
        store_eight(target.address, 8u * eight, VALUE_SIZE,
                    share.split_count > 1u ? DTYPE_F32 : Q_DTYPE,
                    self.totals[row][eight] * target.factor);
}

FUNCTION void attend(CONTEXT, uint group)
{
    work_share share = locate_share(PASS, group);
    self.tile = locate_tile(PASS, share.tile);
    if (self.tile.row_count == 0u)
        return;
    self.keys = locate_keys(PASS, self.tile, share, STEP_KEYS);
    start_rows(PASS);
    uint key = next_step(PASS, self.keys, self.keys.begin);
    if (key < self.keys.end)
        locate_key_rows(PASS, self.key_rows, self.tile, self.keys, VIEW_K, key, STEP_KEYS);
    KEPT_WHILE (key < self.keys.end) {
        uint next_key = next_step(PASS, self.keys, key + STEP_KEYS);
        take_step(PASS, key, smaller(self.keys.end - key, STEP_KEYS), next_key);
        key = next_key;
    }
    KEPT_FOR (uint row = 0u; row < self.tile.row_count; row++)
        store_row(PASS, share, row);
}

DEFINE_ENTRY(attend)
