/* One turn of attention on matrix units: the scores of some keys in the pool, their softmax, and
 * the product with V.
 *
 * A subgroup keeps its rows' scores and output, and most of their queries, in matrix registers, and
 * the softmax runs on those elements in place. */
#ifndef AK_KERNELS_MATRIX_TURN_H
#define AK_KERNELS_MATRIX_TURN_H

#include "runtime/ops/attention/kernels/matrix_tile.h"

/* `block` and `i` name each of a row block's scores in turn. */
#define EACH_SCORE(statement)                                     \
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) { \
        REPEAT(SUM_ELEMENTS, i, statement);                       \
    }
#define SCORE self.scores[r][block][i]

/* ---- Scores: Q times K. `turn` is the place in the step of the turn's first key. ---- */

#if COLUMN_PARTS > 1
#define OWN_THREAD (SUBGROUP_INDEX * LANE_COUNT + LANE)
#define SCORE_NUMBER ((r * KEY_BLOCKS + block) * SUM_ELEMENTS + i)
#define PART_SCORE(thread) \
    FLOAT_OF(scratch.part_scores[SCORE_NUMBER / 4u][thread], SCORE_NUMBER % 4u)

/* After the barrier that follows multiply_keys. All parts add in one order, and so agree to the
 * bit. */
FUNCTION void add_column_parts(CONTEXT)
{
    uint part_threads = GROUP_THREADS / COLUMN_PARTS;
    uint own = OWN_THREAD;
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
    REPEAT(ROW_BLOCKS, r, EACH_SCORE(PART_SCORE(OWN_THREAD) = SCORE));
#endif
}

FUNCTION void compute_products(CONTEXT, uint turn)
{
    multiply_keys(PASS, turn);
#if COLUMN_PARTS > 1
    group_barrier();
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

FUNCTION void make_scores(CONTEXT, uint key)
{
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
}

FUNCTION void bound_scores(CONTEXT, uint key)
{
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

FUNCTION void take_softmax(CONTEXT, uint key)
{
    REPEAT(ROW_BLOCKS, r, update_maxima(PASS, r));
    weigh_scores(PASS, false);
    drop_weights(PASS, key);
}

FUNCTION void weigh_products(CONTEXT, uint key)
{
    make_scores(PASS, key);
    bound_scores(PASS, key);
    take_softmax(PASS, key);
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

#endif
