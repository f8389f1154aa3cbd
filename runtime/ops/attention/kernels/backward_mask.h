/* The gradient of an additive mask, for any device: P * (dP - delta), summed wherever it repeats.
 *
 * A group owns a tile of the gradient, and each step adds one tile of scores that reads it, in a
 * fixed order. Steps count batches, then heads, then tiles of queries or keys where the mask has
 * only one. A dispatch takes those from first_step to end_step, and adds to what earlier ones left.
 */
#include "runtime/ops/attention/kernels/backward_tile.h"

/* Only the first product of portable_tiles.h is used. */
#define OUT_SIZE 4
#define PAIRED_SCORES 0
#define PAIRED_VALUES 0
#define SOURCE_SIZE(view) ((view) == VIEW_Q || (view) == VIEW_K ? HEAD_SIZE : VALUE_SIZE)
#define SOURCE_DTYPE(view) Q_DTYPE
#define STAGED_KEYS 1
#define OWN_TENSORS 1
#define THREAD_FIELDS                                 \
    attention_tile tile;                              \
    float weight_gradients[THREAD_ROWS][THREAD_KEYS]; \
    float sums[THREAD_ROWS][THREAD_KEYS];

#include "runtime/ops/attention/kernels/portable_tiles.h"

STRUCT(score_tile)
{
    uint batch, head;
    uint row_tile, key_tile;
};

FUNCTION uint64_t source_address(CONTEXT, uint view, uint row)
{
    return input_address(PASS, self.tile, view, self.tile.first_head,
                         IS_OWNED(view) ? self.tile.first_row + row : row);
}

/* The digits of `number`, the last of which varies fastest. */
FUNCTION score_tile count_to(uint number, uint heads, uint row_tiles, uint key_tiles)
{
    uint rows = number / key_tiles;
    score_tile digits = {rows / row_tiles / heads, rows / row_tiles % heads, rows % row_tiles,
                         number % key_tiles};
    return digits;
}

FUNCTION void add_scores(CONTEXT, uint first_key)
{
    multiply_rows(PASS, VIEW_DOUT, VIEW_V, first_key, VALUE_SIZE);
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.weight_gradients[r][k] = self.scores[r][k];
    }
    multiply_rows(PASS, VIEW_Q, VIEW_K, first_key, HEAD_SIZE);
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        attention_row query = locate_query(self.tile, self.tile.first_head,
                                           self.tile.first_row + ROW_LANE * THREAD_ROWS + r);
        row_rules rules = load_row_rules(PASS, query);
        float4 terms = load_terms(PASS, query);
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
            uint key = first_key + k * KEY_THREADS + KEY_LANE;
            float score =
                bounded_score(PASS, rules, key, self.tile.kv_len,
                              score_of(PASS, rules, key, self.tile.kv_len, self.scores[r][k]));
            bool stays = KEEPS(seed_of_row(PASS, self.tile, query), key);
            float term = probability_of(PASS, score, terms) *
                         (KEPT_GRADIENT(self.weight_gradients[r][k], stays) - terms.z);
            if (!is_hidden(score) && query.exists)
                self.sums[r][k] += HAS_MASK_FACTORS != 0 ? rules.slope * term : term;
        }
    }
}

/* Returns whether the step's sequence is broken. */
FUNCTION bool take_step(CONTEXT, score_tile own, uint index)
{
    score_tile step =
        count_to(index, args.head_count / args.mask_heads,
                 args.dmask_rows == 1u ? DIVIDE_UP(args.q_len, TILE_ROWS) : 1u,
                 args.dmask_columns == 1u ? DIVIDE_UP(args.kv_capacity, STEP_KEYS) : 1u);
    tile_owner owner = find_owner(PASS, false, own.batch + step.batch * args.mask_batches, 0u);
    self.tile = place_tile(PASS, describe_sequence(PASS, false, owner),
                           own.head + step.head * args.mask_heads, own.row_tile + step.row_tile);
    work_share whole = {0u, 0u, 1u, 0u};
    key_range keys = locate_keys(PASS, self.tile, whole, STEP_KEYS);
    uint first_key = (own.key_tile + step.key_tile) * STEP_KEYS;
    if (max(first_key, keys.begin) < smaller(first_key + STEP_KEYS, keys.end))
        add_scores(PASS, first_key);
    return self.tile.is_broken;
}

/* One element of the gradient, from the `rows` by `keys` sums that start at its place. */
FUNCTION float gather_sums(CONTEXT, uint row, uint key, uint rows, uint keys)
{
    float sum = 0.0f;
    KEPT_FOR (uint n = 0u; n < rows * keys; n++)
        sum += component(scratch.pool[(key + n % keys) * WEIGHT_PITCH + (row + n / keys) / 4u],
                         (row + n / keys) % 4u);
    return sum;
}

FUNCTION void store_sums(CONTEXT, score_tile own, bool is_broken)
{
    UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++) {
        UNROLLED_FOR (uint v = 0u; v < ROW_VECTORS; v++)
            scratch.pool[(k * KEY_THREADS + KEY_LANE) * WEIGHT_PITCH + ROW_LANE * ROW_VECTORS + v] =
                make_float4(self.sums[4u * v][k], self.sums[4u * v + 1u][k],
                            self.sums[4u * v + 2u][k], self.sums[4u * v + 3u][k]);
    }
    group_barrier();
    KEPT_FOR (uint item = thread_index(); item < TILE_ROWS * STEP_KEYS; item += GROUP_THREADS) {
        uint row = own.row_tile * TILE_ROWS + item / STEP_KEYS;
        uint column = own.key_tile * STEP_KEYS + item % STEP_KEYS;
        if (row < args.dmask_rows && column < args.dmask_columns) {
            uint64_t address = row_address(args.views[VIEW_DMASK], own.batch, own.head, row);
            float sum = gather_sums(PASS, item / STEP_KEYS, item % STEP_KEYS,
                                    args.dmask_rows == 1u ? TILE_ROWS : 1u,
                                    args.dmask_columns == 1u ? STEP_KEYS : 1u);
            float earlier = args.first_step > 0u ? load_element(address, column, DTYPE_F32) : 0.0f;
            store_element(address, column, DTYPE_F32,
                          is_broken ? float_of(NAN_BITS) : earlier + sum);
        }
    }
}

FUNCTION void differentiate(CONTEXT, uint group)
{
    score_tile own = count_to(group, args.mask_heads, DIVIDE_UP(args.dmask_rows, TILE_ROWS),
                              DIVIDE_UP(args.dmask_columns, STEP_KEYS));
    UNROLLED_FOR (uint r = 0u; r < THREAD_ROWS; r++) {
        UNROLLED_FOR (uint k = 0u; k < THREAD_KEYS; k++)
            self.sums[r][k] = 0.0f;
    }
    bool is_broken = false;
    /* Lavapipe makes a loop's uniform loads once more after its last turn, so the step must exist.
     */
    KEPT_FOR (uint index = args.first_step; index < args.end_step; index++)
        is_broken = take_step(PASS, own, smaller(index, max(args.end_step, 1u) - 1u)) || is_broken;
    store_sums(PASS, own, is_broken);
}

DEFINE_ENTRY(differentiate)
