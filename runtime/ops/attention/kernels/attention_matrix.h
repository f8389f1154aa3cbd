/* Attention on matrix units, for any hardware that has the vocabulary of docs/architecture.md: the
 * loops over keys, and a group from start to end. matrix_tile.h has the sizes. */
#ifndef AK_KERNELS_ATTENTION_MATRIX_H
#define AK_KERNELS_ATTENTION_MATRIX_H

#include "runtime/ops/attention/kernels/matrix_rows.h"
#include "runtime/ops/attention/kernels/matrix_staging.h"
#include "runtime/ops/attention/kernels/matrix_turn.h"

/* The tiles of a brief causal call run at once. Each then starts at its own last step, so that the
 * others find those keys in the cache. */
#define GOES_BACKWARDS \
    (LOADS_WHOLE_STEPS != 0 && TAKES_TURNS == 0 && MASK_DTYPE == 0 && PAGE_SIZE == 0)

/* Starts a full step, and returns the next one's key. Loads come back in order, so the survey is
 * read here, where it does not wait behind the K and V of a later step. */
FUNCTION uint enter_step(CONTEXT, uint key)
{
    self.is_masked = step_is_masked(PASS, self.keys, key);
    return next_step(PASS, self.keys, key + STEP_KEYS);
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

#else

FUNCTION uint share_rows(CONTEXT)
{
    self.first_row = COLUMN_PARTS > 1 ? FIRST_STAGED_ROW % TILE_ROWS : FIRST_STAGED_ROW;
    self.column_part = COLUMN_PARTS > 1 ? FIRST_STAGED_ROW / TILE_ROWS : 0u;
    self.copy_stride = 0u;
    return 0u;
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

#if TAKES_TURNS

FUNCTION void take_step(CONTEXT, uint key, uint next, uint first_turn)
{
    start_loading(PASS, VIEW_K, next);
    finish_loading(PASS, VIEW_V, key);
    LOADS_AND_BARRIER(start_loading(PASS, VIEW_V, next));
    KEPT_FOR (uint turn = MATRICES_NEED_THE_GROUP != 0 ? 0u : first_turn; turn < STEP_KEYS;
              turn += MATRICES_NEED_THE_GROUP != 0 ? TURN_KEYS : self.copy_count * TURN_KEYS) {
        compute_products(PASS, turn);
        weigh_products(PASS, key + turn);
        multiply_values(PASS, turn);
    }
    note_seen_junk(PASS, key);
    group_barrier();
}

#else

/* The column parts meet at a barrier, which serves V's commit too. Junk is noted beside the scores'
 * bounds, so that a plain step passes both with one branch. */
FUNCTION void take_step(CONTEXT, uint key, uint next, uint first_turn)
{
    group_barrier();
    multiply_keys(PASS, 0u);
    start_loading(PASS, VIEW_K, next);
    finish_loading(PASS, VIEW_V, key);
    LOADS_AND_BARRIER(start_loading(PASS, VIEW_V, next));
    add_column_parts(PASS);
    make_scores(PASS, key);
    if (self.is_masked || !step_is_plain(self.keys, key, STEP_KEYS)) {
        note_seen_junk(PASS, key);
        bound_scores(PASS, key);
    }
    take_softmax(PASS, key);
    multiply_values(PASS, 0u);
}

#endif

FUNCTION void take_steps(CONTEXT, uint key, uint first_turn)
{
    uint next_masked = 0u; /* the steps before it need no look at the survey */
    KEPT_WHILE (key < self.keys.end) {
        uint next = key + STEP_KEYS;
        if (GOES_BACKWARDS) {
            self.is_masked = false;
            next = key == self.keys.begin ? self.keys.end : key - STEP_KEYS;
        } else if (MASK_DTYPE == 0 || next >= next_masked) {
            next = enter_step(PASS, key);
            next_masked = next_masked_step(PASS, self.keys, key);
        }
        finish_loading(PASS, VIEW_K, key);
        cover_pages(PASS, next);
        take_step(PASS, key, next, first_turn);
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
    compute_products(PASS, 0u);
    weigh_products(PASS, key);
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
    compute_products(PASS, 0u);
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
    if (GOES_BACKWARDS && key < self.keys.end)
        key += (self.keys.end - 1u - key) / STEP_KEYS * STEP_KEYS;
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
