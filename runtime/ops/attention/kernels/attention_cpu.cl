/* Prefill for CPUs. A work-item owns a tile of queries and streams K and V; see cpu_products.cl. */
#define KEYS_IN_LANES 0

#include "runtime/ops/attention/kernels/cpu_products.cl"

/* ops/attention/cpu.c counts the large arrays. */
STRUCT(thread_state)
{
    line queries[PADDED(HEAD_SIZE)];
    line scores[STEP_KEYS]; /* and then weights */
    line totals[PADDED(VALUE_SIZE)];
    line maximum;
    line sum;
    line shrink; /* of what the steps before this one added up */
    score_rules rules;
    converted_rows converted;
    uint64_t key_rows[STEP_KEYS];
    uint64_t value_rows[STEP_KEYS];
    attention_tile tile;
    key_range keys;
};

DECLARE_STATE();

FUNCTION void start_rows(CONTEXT)
{
    attention_tile tile = self.tile;
    uint64_t addresses[TILE_ROWS];
    KEPT_FOR (uint index = 0u; index < TILE_ROWS; index++) {
        attention_row row = locate_row(PASS, tile, index);
        addresses[index] = ADDRESS_OF_ROW(VIEW_Q, row);
        set_rules(PASS, &self.rules, index, tile, row);
    }
    load_columns(self.queries, addresses, HEAD_SIZE);
    clear_lines(self.totals, PADDED(VALUE_SIZE));
    clear_lines(&self.sum, 1u);
    EACH_VECTOR (v)
        self.maximum.vectors[v] = (floats)(LOWEST_SCORE);
}

/* Moves each row's maximum, and turns its scores into weights. */
FUNCTION void update_row_stats(CONTEXT, score_step step)
{
    floats highest[ROW_VECTORS], sums[ROW_VECTORS];
    EACH_VECTOR (v) {
        highest[v] = self.maximum.vectors[v];
        sums[v] = (floats)(0.0f);
    }
    KEPT_FOR (uint index = 0u; index < step.line_count; index++) {
        EACH_VECTOR (v) {
            floats score = self.scores[index].vectors[v];
            highest[v] = score > highest[v] ? score : highest[v];
        }
    }
    KEPT_FOR (uint index = 0u; index < step.line_count; index++)
        EACH_VECTOR (v)
            sums[v] += weigh(PASS, &self.rules, step, self.scores, index, v, highest[v]);
    EACH_VECTOR (v) {
        floats shrink = weights_of(PASS, self.maximum.vectors[v], highest[v]);
        self.shrink.vectors[v] = shrink;
        self.maximum.vectors[v] = highest[v];
        self.sum.vectors[v] = self.sum.vectors[v] * shrink + sums[v];
    }
}

FUNCTION void take_step(CONTEXT, uint first_key, uint count)
{
    locate_key_rows(PASS, self.key_rows, self.tile, self.keys, VIEW_K, first_key, PADDED(count));
    locate_key_rows(PASS, self.value_rows, self.tile, self.keys, VIEW_V, first_key, PADDED(count));
    streamed_rows keys = {self.key_rows, count, HEAD_SIZE, K_DTYPE};
    streamed_rows values = {self.value_rows, count, VALUE_SIZE, V_DTYPE};
    score_step step = {first_key, count, self.tile.kv_len,
                       step_is_masked(PASS, self.keys, first_key),
                       step_is_plain(self.keys, first_key, count)};
    multiply_rows(self.scores, self.queries, keys, &self.converted);
    apply_rules(PASS, &self.rules, step, self.scores);
    update_row_stats(PASS, step);
    accumulate_rows(self.totals, &self.shrink, self.scores, values, &self.converted, step);
}

FUNCTION void attend(CONTEXT, uint group)
{
    work_share share = locate_share(PASS, group);
    self.tile = locate_tile(PASS, share.tile);
    if (self.tile.row_count == 0u)
        return;
    self.keys = locate_keys(PASS, self.tile, share, STEP_KEYS);
    start_rows(PASS);
    KEPT_FOR (uint key = next_step(PASS, self.keys, self.keys.begin); key < self.keys.end;
              key = next_step(PASS, self.keys, key + STEP_KEYS))
        take_step(PASS, key, smaller(self.keys.end - key, STEP_KEYS));
    KEPT_FOR (uint row = 0u; row < self.tile.row_count; row++) {
        row_output target = close_row(PASS, self.tile, share, row, self.maximum.lanes[row],
                                      self.sum.lanes[row], true);
        store_row(PASS, target, self.totals, row, VALUE_SIZE, share);
    }
}

DEFINE_ENTRY(attend)
