/* Attention on matrix units, for any hardware that has the vocabulary of docs/architecture.md.
 *
 * A subgroup keeps its rows' scores and output, and most of their queries, in matrix registers, and
 * the softmax runs on those elements in place. matrix_tile.h has the sizes. */
#ifndef AK_KERNELS_ATTENTION_MATRIX_H
#define AK_KERNELS_ATTENTION_MATRIX_H

#include "runtime/ops/attention/kernels/matrix_rows.h"
#include "runtime/ops/attention/kernels/matrix_staging.h"

/* `block` and `i` name each of a row block's scores in turn. */
#define EACH_SCORE(statement)                                     \
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) { \
        REPEAT(SUM_ELEMENTS, i, statement);                       \
    }
#define SCORE self.scores[r][block][i]

/* Starts a full step, and returns the next one's key. Loads come back in order, so the survey is
 * read here, where it does not wait behind the K and V of a later step. */
FUNCTION uint enter_step(CONTEXT, uint key)
{
    self.is_masked = step_is_masked(PASS, self.keys, key);
    return next_step(PASS, self.keys, key + STEP_KEYS);
}

/* ---- Scores: Q times K. `turn` is the place in the step of the turn's first key. ---- */

#if COLUMN_PARTS > 1
/* Each part has multiplied its own columns. All add in one order, and so agree to the bit. */
FUNCTION void add_column_parts(CONTEXT)
{
    uint part_threads = GROUP_THREADS / COLUMN_PARTS;
    uint own = SUBGROUP_INDEX * LANE_COUNT + LANE;
#define PART_SCORE(thread) scratch.part_scores[(r * KEY_BLOCKS + block) * SUM_ELEMENTS + i][thread]
    REPEAT(ROW_BLOCKS, r, EACH_SCORE(PART_SCORE(own) = SCORE));
    group_barrier();
#if COLUMN_PARTS == 2
    REPEAT(ROW_BLOCKS, r, EACH_SCORE(SCORE += PART_SCORE((own + part_threads) % GROUP_THREADS)));
#else
    REPEAT(ROW_BLOCKS, r, EACH_SCORE({
               SCORE = -0.0f;
               REPEAT(COLUMN_PARTS, part,
                      SCORE += PART_SCORE(own % part_threads + part * part_threads));
           }));
#endif
}
#endif

FUNCTION void multiply_depth_of_keys(CONTEXT, uint turn, uint depth)
{
    register_operand queries[ROW_BLOCKS];
    REPEAT(ROW_BLOCKS, r, {
        if (depth < REGISTER_DEPTHS)
            queries[r] = HELD(queries)[r][depth < REGISTER_DEPTHS ? depth : 0u];
        else
            load_rows(queries[r],
                      Q_START + (FIRST_STAGED_ROW + r * BLOCK_ROWS) * Q_PITCH +
                          (depth - REGISTER_DEPTHS) * DEPTH_CHUNKS,
                      Q_PITCH);
    });
    uint first_chunk = turn * K_PITCH + (self.column_part * DEPTHS + depth) * DEPTH_CHUNKS;
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        memory_operand keys;
        load_columns(keys, first_chunk + block * BLOCK_COLUMNS * K_PITCH, K_PITCH);
        REPEAT(ROW_BLOCKS, r,
               HELD(products)[r][block] = multiply_add(queries[r], keys, HELD(products)[r][block]));
        if (block % 2u == 1u || block + 1u == KEY_BLOCKS)
            KEEP_ORDER();
    }
}

FUNCTION void multiply_keys(CONTEXT, uint turn)
{
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, HELD(products)[r][block] = zero_sums());
    }
    REPEAT(DEPTHS, depth, multiply_depth_of_keys(PASS, turn, depth));
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, read_sums(HELD(products)[r][block], self.scores[r][block]));
    }
#if COLUMN_PARTS > 1
    add_column_parts(PASS);
#endif
}

#define SCORE_COLUMN (block * BLOCK_COLUMNS + element_column(i))

/* A row's rules are worked out again in each step that needs them, which spares their registers. */
#define DECLARE_RULES(key)      \
    row_rules rules[SUM_SLOTS]; \
    REPEAT(SUM_SLOTS, slot,     \
           rules[slot] =        \
               load_row_rules(PASS, locate_row(PASS, self.tile, anchored(ROW_OF(r, slot), key))))

LANE_FUNCTION void apply_features(CONTEXT, uint r, uint key, bool is_masked)
{
    DECLARE_RULES(key);
    uint lane_key = key + sum_column(0u);
    EACH_SCORE({
        SCORE = is_masked ? score_of(PASS, rules[slot_of(i)], lane_key + SCORE_COLUMN,
                                     self.tile.kv_len, SCORE)
                          : plain_score(PASS, rules[slot_of(i)], lane_key + SCORE_COLUMN, SCORE);
        if ((is_masked || HAS_SOFTCAP != 0) && i + 1u == SUM_ELEMENTS)
            KEEP_ORDER();
    });
}

/* Counting from the lane's first key leaves each score two comparisons with a constant. */
LANE_FUNCTION void apply_bounds(CONTEXT, uint r, uint key)
{
    DECLARE_RULES(key);
    uint lane_key = key + sum_column(0u);
    REPEAT(SUM_SLOTS, slot, rules[slot].position -= to_int(lane_key));
    EACH_SCORE(SCORE = bounded_score(PASS, rules[slot_of(i)], SCORE_COLUMN,
                                     self.tile.kv_len - lane_key, SCORE));
}

FUNCTION void compute_scores(CONTEXT, uint step_key, uint turn)
{
    uint key = step_key + turn;
    multiply_keys(PASS, turn);
#if ROUNDS_Q
    if (self.has_growths) {
        RARE_PATH();
        REPEAT(ROW_BLOCKS, r, EACH_SCORE(SCORE *= scratch.growths[ROW_OF(r, slot_of(i))]));
    }
#endif
#if MASK_DTYPE
    if (self.is_masked) {
        REPEAT(ROW_BLOCKS, r, apply_features(PASS, r, key, true));
    } else {
        REPEAT(ROW_BLOCKS, r, apply_features(PASS, r, key, false));
    }
#elif !RAW_SCORES
    REPEAT(ROW_BLOCKS, r, apply_features(PASS, r, key, false));
#endif
    if (BOUNDS_EVERY_STEP != 0 || !step_is_plain(self.keys, key, TURN_KEYS)) {
        RARE_PATH();
        REPEAT(ROW_BLOCKS, r, apply_bounds(PASS, r, key));
    }
}

/* ---- The softmax ---- */

/* Moves the rows' maxima, and rescales what they have so far. Where that is done lazily, a maximum
 * waits until a score passes it by more than the slack, and the weights just reach beyond 1. */
FUNCTION void update_maxima(CONTEXT, uint r)
{
    float highest[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, highest[slot] = self.maxima[r][slot]);
    EACH_SCORE(highest[slot_of(i)] = fmax(highest[slot_of(i)], SCORE));
    bool moves = RESCALES_LAZILY == 0;
    REPEAT(SUM_SLOTS, slot, {
        highest[slot] = combine_row(highest[slot], false);
        moves = moves || highest[slot] - self.maxima[r][slot] > args.max_slack;
    });
    if (!moves)
        return;
    RARE_PATH();
    float shrinks[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, {
        shrinks[slot] = score_weight(self.maxima[r][slot], highest[slot], args.log2_scale);
        self.maxima[r][slot] = highest[slot];
        self.sums[r][slot] *= shrinks[slot];
    });
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++)
        HELD(totals)[r][block] = scale_rows(HELD(totals)[r][block], shrinks);
}

FUNCTION void raise_block(CONTEXT, uint block)
{
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_ELEMENTS, i, {
               SCORE = fast_exp2(SCORE);
               self.turn_sums[r][slot_of(i)] += SCORE;
           }));
}

/* Turns scores into exponents, and all but the LATE_BLOCKS into weights. In a quick step the scores
 * are still bare products, unless they are capped. */
LANE_FUNCTION void weigh_scores(CONTEXT, bool is_quick)
{
    float quick_scale = args.log2_scale * ((RAW_SCORES | HAS_SOFTCAP) != 0 ? 1.0f : args.dot_scale);
    EACH_SLOT(self.turn_sums[r][slot] = -0.0f);
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, REPEAT(SUM_ELEMENTS, i, {
                   SCORE = is_quick ? fma(SCORE, quick_scale, self.biases[r][slot_of(i)])
                                    : (SCORE - self.maxima[r][slot_of(i)]) * args.log2_scale;
               }));
        if (block + LATE_BLOCKS < KEY_BLOCKS)
            raise_block(PASS, block);
    }
}

#if HAS_DROPOUT
LANE_FUNCTION void drop_weights(CONTEXT, uint key)
{
    uint lane_key = key + sum_column(0u);
    REPEAT(ROW_BLOCKS, r, EACH_SCORE({
               uint2 seed = scratch.row_seeds[ROW_OF(r, slot_of(i))];
               SCORE = is_kept(PASS, seed, lane_key + SCORE_COLUMN) ? SCORE : 0.0f;
               if (i + 1u == SUM_ELEMENTS)
                   KEEP_ORDER();
           }));
}
#else
#define drop_weights(context, key)
#endif

FUNCTION void weigh_turn(CONTEXT, uint step_key, uint turn)
{
    compute_scores(PASS, step_key, turn);
    REPEAT(ROW_BLOCKS, r, update_maxima(PASS, r));
    weigh_scores(PASS, false);
    drop_weights(PASS, step_key + turn);
}

/* ---- The output: weights times V ---- */

FUNCTION weight_operand weights_of(CONTEXT, uint r, uint depth)
{
    float values[HANDED_ELEMENTS];
    REPEAT(HANDED_ELEMENTS, i,
           values[i] =
               self.scores[r][depth * SUMS_PER_OPERAND + i / SUM_ELEMENTS][i % SUM_ELEMENTS]);
    return hand_over(values);
}

FUNCTION void multiply_depth_of_values(CONTEXT, uint turn, uint depth)
{
    weight_operand weights[ROW_BLOCKS];
    REPEAT(ROW_BLOCKS, r, weights[r] = weights_of(PASS, r, depth));
    uint row = turn + depth * BLOCK_DEPTH;
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++) {
        uint column_block = self.column_part * OUT_BLOCKS + block;
        value_operand values;
#if TRANSPOSES_VALUES
        load_columns(values, V_START + column_block * V_BLOCK_PITCH + row / 8u, V_PITCH);
#else
        load_depths(values, V_START + row * V_PITCH + column_block * BLOCK_COLUMNS / 8u, V_PITCH);
#endif
        REPEAT(ROW_BLOCKS, r,
               HELD(totals)[r][block] = weigh_add(weights[r], values, HELD(totals)[r][block]));
        if (block % 2u == 1u)
            KEEP_ORDER();
    }
}

FUNCTION void multiply_values(CONTEXT, uint turn)
{
    REPEAT(LATE_BLOCKS, late, raise_block(PASS, KEY_BLOCKS - LATE_BLOCKS + late));
    EACH_SLOT(self.sums[r][slot] += self.turn_sums[r][slot]);
    REPEAT(TURN_DEPTHS, depth, multiply_depth_of_values(PASS, turn, depth));
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, PIN(HELD(totals)[r][block]));
    }
}

/* ---- Who multiplies what ---- */

#if TAKES_TURNS

/* A tile seldom has rows for every subgroup. Those that are left over make copies of its rows, and
 * the copies take turns at a step's keys, each with its own maximum, sum and totals to the end.
 * Returns this subgroup's first turn, which is past the last when it has no copy. */
FUNCTION uint share_rows(CONTEXT)
{
    uint rows = MATRICES_NEED_THE_GROUP != 0 ? TILE_ROWS : max(self.tile.row_count, 1u);
    self.copy_stride = DIVIDE_UP(rows, SUBGROUP_ROWS) * SUBGROUP_ROWS;
    self.copy_count = 0u;
    uint copy = 0u;
    UNROLLED_FOR (uint n = 1u; n <= TILE_ROWS / SUBGROUP_ROWS; n++) {
        copy += n * self.copy_stride <= FIRST_STAGED_ROW ? 1u : 0u;
        self.copy_count +=
            n * self.copy_stride <= TILE_ROWS && n * TURN_KEYS <= STEP_KEYS ? 1u : 0u;
    }
    self.first_row = FIRST_STAGED_ROW - copy * self.copy_stride;
    self.column_part = 0u;
    return copy < self.copy_count ? same_in_subgroup(copy * TURN_KEYS) : STEP_KEYS;
}

FUNCTION void take_turns(CONTEXT, uint key, uint first_turn)
{
    KEPT_FOR (uint turn = MATRICES_NEED_THE_GROUP != 0 ? 0u : first_turn; turn < STEP_KEYS;
              turn += MATRICES_NEED_THE_GROUP != 0 ? TURN_KEYS : self.copy_count * TURN_KEYS) {
        weigh_turn(PASS, key, turn);
        multiply_values(PASS, turn);
    }
}

#else

FUNCTION uint share_rows(CONTEXT)
{
    self.first_row = COLUMN_PARTS > 1 ? FIRST_STAGED_ROW % TILE_ROWS : FIRST_STAGED_ROW;
    self.column_part = COLUMN_PARTS > 1 ? FIRST_STAGED_ROW / TILE_ROWS : 0u;
    self.copy_stride = 0u;
    return 0u;
}

FUNCTION void take_turns(CONTEXT, uint key, uint first_turn)
{
    weigh_turn(PASS, key, 0u);
    multiply_values(PASS, 0u);
}

#endif

#if LOADS_WHOLE_STEPS

/* ---- The loop of decoding ----
 * It waits for memory, so a whole step of K and V is in flight while the one before is multiplied.
 */

FUNCTION void start_step(CONTEXT, uint key)
{
    start_loading(PASS, VIEW_K, key);
    start_loading(PASS, VIEW_V, key);
}

FUNCTION void take_steps(CONTEXT, uint key, uint first_turn)
{
    uint next_masked = 0u; /* the steps before it need no look at the survey */
    KEPT_WHILE (key < self.keys.end) {
        uint next = key + STEP_KEYS;
        if (MASK_DTYPE == 0 || next >= next_masked) {
            next = enter_step(PASS, key);
            next_masked = next_masked_step(PASS, self.keys, key);
        }
        finish_loading(PASS, VIEW_K, key);
        cover_pages(PASS, next);
        start_loading(PASS, VIEW_K, next);
        finish_loading(PASS, VIEW_V, key);
        LOADS_AND_BARRIER(start_loading(PASS, VIEW_V, next));
        take_turns(PASS, key, first_turn);
        note_seen_junk(PASS, key);
        group_barrier();
        key = next;
    }
}

#else

/* ---- The loop of prefill ----
 * K and V alternate: while one is multiplied, the other's loads are in flight, so a step needs two
 * barriers. */

#define start_step(context, key) start_loading(context, VIEW_K, key)

/* Leaves a step's weights in `scores`, its V in the pool, and the K of `next` in flight. */
FUNCTION void weigh_fully(CONTEXT, uint key, uint next)
{
    LOADS_AND_BARRIER(start_loading(PASS, VIEW_V, key));
    weigh_turn(PASS, key, 0u);
    finish_loading(PASS, VIEW_V, key);
    cover_pages(PASS, next);
    LOADS_AND_BARRIER(start_loading(PASS, VIEW_K, next));
    note_seen_junk(PASS, key);
}

#if QUICK_STEPS

/* Most steps are quick: they neither mask nor look for a maximum. They weigh the scores against the
 * maximum so far, which gives the same result as long as no weight grows too large. If one does,
 * the group takes that step again in full. */

/* With a modest maximum, subtracting and scaling can be one fused operation. */
#define MODEST_EXPONENT 1024.0f

/* Returns the largest sum that a lane may have in a quick step. */
FUNCTION float fix_maxima(CONTEXT)
{
    bool is_modest = true;
    EACH_SLOT({
        self.biases[r][slot] = -self.maxima[r][slot] * args.log2_scale;
        is_modest = is_modest && fabs(self.biases[r][slot]) < MODEST_EXPONENT;
    });
    return is_modest ? fast_exp2(MAX_LOG2_WEIGHT) : -1.0f;
}

/* Steps from `key` on are quick if they start before the key that this returns. Such a step is
 * plain and unmasked, its rows are aligned, and another like it follows, or none. */
FUNCTION int end_of_quick_steps(CONTEXT, uint key)
{
    if (!IS_ALIGNED || self.has_growths || to_int(key) < self.keys.plain_begin)
        return 0;
    uint stop = smaller(next_masked_step(PASS, self.keys, key), self.keys.end);
    bool is_last = stop == self.keys.end && (stop - key) % STEP_KEYS == 0u;
    int end = min(self.keys.plain_end, to_int(stop) - (is_last ? 0 : STEP_KEYS));
    if (PAGE_WINDOW != 0)
        end = min(end, to_int(self.covered_end) - STEP_KEYS);
    return end - STEP_KEYS + 1;
}

/* The side of the second barrier on which NVIDIA's compiler makes the faster loop, by 1% to 6%. */
#define LOADS_KEYS_EARLY (MASK_DTYPE != 0 && !IS_QUANTISED(K_DTYPE) ? 1 : 0)

/* As weigh_fully. It returns false if a sum passes `limit` anywhere in the group. */
FUNCTION bool weigh_quickly(CONTEXT, uint key, float limit)
{
    LOADS_AND_BARRIER(fetch_step(PASS, VIEW_V, key, true));
    multiply_keys(PASS, 0u);
#if HAS_SOFTCAP
    REPEAT(ROW_BLOCKS, r, apply_features(PASS, r, key, false));
#endif
    weigh_scores(PASS, true);
    drop_weights(PASS, key);
    float largest = 0.0f;
    EACH_SLOT(largest = fmax(largest, self.turn_sums[r][slot]));
    commit_step(PASS, VIEW_V);
    if (largest > limit)
        shared_store(scratch.redo_key, key);
    if (LOADS_KEYS_EARLY == 0)
        group_barrier();
    fetch_step(PASS, VIEW_K, smaller(key + STEP_KEYS, self.keys.end - STEP_KEYS), true);
    if (LOADS_KEYS_EARLY != 0)
        group_barrier();
    return scratch.redo_key != key;
}

/* Finishes a full step, takes as many quick ones from `key` as it can, and returns the first key
 * left. The loop starts at the multiply, so one copy of that serves both kinds of step. */
FUNCTION uint finish_steps(CONTEXT, uint key)
{
    float limit = fix_maxima(PASS);
    int end = end_of_quick_steps(PASS, key);
    KEPT_WHILE (true) {
        multiply_values(PASS, 0u);
        if (to_int(key) >= end)
            break;
        commit_step(PASS, VIEW_K);
        if (!weigh_quickly(PASS, key, limit)) {
            fetch_step(PASS, VIEW_K, key, true);
            break;
        }
        key += STEP_KEYS;
    }
    finish_loading(PASS, VIEW_K, key);
    return key;
}

FUNCTION void take_steps(CONTEXT, uint key, uint first_turn)
{
    if (key < self.keys.end)
        finish_loading(PASS, VIEW_K, key);
    KEPT_WHILE (key < self.keys.end) {
        uint next = enter_step(PASS, key);
        weigh_fully(PASS, key, next);
        key = finish_steps(PASS, next);
    }
}

#else

FUNCTION void take_steps(CONTEXT, uint key, uint first_turn)
{
    KEPT_WHILE (key < self.keys.end) {
        uint next = enter_step(PASS, key);
        finish_loading(PASS, VIEW_K, key);
        weigh_fully(PASS, key, next);
        multiply_values(PASS, 0u);
        key = next;
    }
}

#endif

#endif

/* ---- A group ---- */

LANE_FUNCTION void locate_work(CONTEXT, uint group)
{
    self.share = locate_share(PASS, group);
    self.tile = locate_tile(PASS, self.share.tile);
    self.keys = locate_keys(PASS, self.tile, self.share, STEP_KEYS);
    self.covered_end = 0u;
    self.rows_with_junk = 0u;
    KEPT_FOR (uint index = self.thread; index <= STEP_KEYS; index += GROUP_THREADS)
        scratch.junk_stamps[index] = 0u;
#if HAS_DROPOUT
    KEPT_FOR (uint index = self.thread; index < TILE_ROWS; index += GROUP_THREADS)
        scratch.row_seeds[index] = seed_of_row(PASS, self.tile, locate_row(PASS, self.tile, index));
#endif
    if (self.thread == 0u)
        scratch.redo_key = self.keys.end;
}

FUNCTION void attend(CONTEXT, uint group)
{
    self.thread = STAGING_THREAD % GROUP_THREADS; /* which tells the compiler its range */
    locate_work(PASS, group);
    if (MATRICES_NEED_THE_GROUP == 0 && self.tile.row_count == 0u)
        return;
    uint key = next_step(PASS, self.keys, self.keys.begin);
    cover_pages(PASS, key);
    if (key < self.keys.end)
        start_step(PASS, key);
    uint first_turn = share_rows(PASS);
    load_queries(PASS);
    prepare_pool(PASS);

    EACH_SLOT(self.maxima[r][slot] = LOWEST_SCORE);
    EACH_SLOT(self.sums[r][slot] = 0.0f);
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, HELD(totals)[r][block] = zero_sums());
    }
    take_steps(PASS, key, first_turn);
    store_rows(PASS);
}

#endif
