/* Attention's gradients on matrix units, for any hardware that has the vocabulary of
 * docs/architecture.md. backward_tile.h has the products, and backward_matrix_tile.h the sizes.
 *
 * A group whose gradients come out not finite tries again with care, which no other pays for. Its
 * second attempt keeps junk out of hidden pairs (hidden_keys.h), bounds the weights, and finds each
 * row's largest dS. If that overflows f16, a third shrinks the row by a power of two. */
#ifndef AK_KERNELS_BACKWARD_MATRIX_H
#define AK_KERNELS_BACKWARD_MATRIX_H

#include "runtime/ops/attention/kernels/backward_matrix_rows.h"
#include "runtime/ops/attention/kernels/backward_matrix_slab.h"
#include "runtime/ops/attention/kernels/backward_matrix_staging.h"

/* `block` and `i` name each of a row block's elements in turn. */
#define EACH_ELEMENT(statement) REPEAT(STEP_BLOCKS, block, REPEAT(SUM_ELEMENTS, i, statement))
#define SCORE self.scores[r][block][i]
#define SLOPE self.slopes[r][block][i]
#define COLUMN (block * BLOCK_COLUMNS + sum_column(i))

/* The element's query and key, by what the group owns. */
#if OWNS_KEYS
#define KEY (self.work.tile.first_row + ROW_OF(r, slot_of(i)))
#define QUERY locate_query(self.work.tile, self.place.head, self.place.first_row + COLUMN)
#define QUERY_EXISTS QUERY.exists
#define RULES load_row_rules(PASS, QUERY)
#define TERM(index) scratch.terms[self.buffer_index][index][COLUMN]
#define TERMS make_float4(TERM(0), TERM(1), TERM(2), 0.0f)
#define STAYS KEEPS(scratch.seeds[self.buffer_index][COLUMN], KEY)
#else
#define KEY (self.place.first_row + COLUMN)
#define QUERY_EXISTS true
#define RULES self.rules[r][slot_of(i)]
#define TERMS self.terms[r][slot_of(i)]
#define STAYS KEEPS(self.seeds[r][slot_of(i)], KEY)
#endif

/* ---- The scores and dP: owned rows times streamed ones ---- */

FUNCTION void multiply_depth(CONTEXT, uint own_depth, uint start, uint pitch)
{
    UNROLLED_FOR (uint block = 0u; block < STEP_BLOCKS; block++) {
        memory_operand streamed;
        load_columns(streamed, start + block * BLOCK_COLUMNS * pitch, pitch);
        REPEAT(ROW_BLOCKS, r,
               HELD(products)[r][block] =
                   multiply_add(HELD(own)[r][own_depth], streamed, HELD(products)[r][block]));
        if ((own_depth * STEP_BLOCKS + block) % 2u == 1u)
            KEEP_ORDER();
    }
}

#define MULTIPLY_PAIR(results, pair, own_depth, depth_count, first_depth)                      \
    REPEAT(ROW_BLOCKS, r, REPEAT(STEP_BLOCKS, block, HELD(products)[r][block] = zero_sums())); \
    REPEAT(depth_count, depth,                                                                 \
           multiply_depth(PASS, (own_depth) + depth,                                           \
                          STORED_START(self.buffer_index, pair) +                              \
                              ((first_depth) + depth) * DEPTH_CHUNKS,                          \
                          PITCH_OF(pair)));                                                    \
    REPEAT(ROW_BLOCKS, r,                                                                      \
           REPEAT(STEP_BLOCKS, block, read_sums(HELD(products)[r][block], results[r][block])))

#if PARTS > 1
#define NTH(values, n)                                                    \
    values[SMALLER(n, STEP_ELEMENTS - 1u) / (STEP_BLOCKS * SUM_ELEMENTS)] \
          [SMALLER(n, STEP_ELEMENTS - 1u) / SUM_ELEMENTS % STEP_BLOCKS]   \
          [SMALLER(n, STEP_ELEMENTS - 1u) % SUM_ELEMENTS]
#define PART_THREADS (GROUP_THREADS / PARTS)
#define PART_PRODUCTS(part, n)                                                  \
    scratch.pool[PARTS_START + (n) / 4u * GROUP_THREADS + (part)*PART_THREADS + \
                 (SUBGROUP_INDEX * LANE_COUNT + LANE) % PART_THREADS]

/* All parts add in one order, and so agree to the bit. */
FUNCTION float4 add_parts(CONTEXT, uint pair, uint n)
{
    float4 sum = floats_of(PART_PRODUCTS(pair * PAIR_PARTS, n));
    UNROLLED_FOR (uint part = 1u; part < PAIR_PARTS; part++)
        sum += floats_of(PART_PRODUCTS(pair * PAIR_PARTS + part, n));
    return sum;
}

/* Each part comes with its own product in `scores`, and leaves with all of the scores and dP. */
FUNCTION void join_parts(CONTEXT)
{
    UNROLLED_FOR (uint n = 0u; n < STEP_ELEMENTS; n += 4u)
        PART_PRODUCTS(OWN_PART, n) =
            make_uint4(bits_of(NTH(self.scores, n)), bits_of(NTH(self.scores, n + 1u)),
                       bits_of(NTH(self.scores, n + 2u)), bits_of(NTH(self.scores, n + 3u)));
    group_barrier();
    UNROLLED_FOR (uint n = 0u; n < STEP_ELEMENTS; n += 4u) {
        float4 scores = add_parts(PASS, QK, n);
        float4 slopes = add_parts(PASS, VO, n);
        UNROLLED_FOR (uint i = 0u; i < SMALLER(STEP_ELEMENTS, 4u); i++) {
            NTH(self.scores, n + i) = component(scores, i);
            NTH(self.slopes, n + i) = component(slopes, i);
        }
    }
}
#endif

/* ---- From those to P and dS ---- */

#define FIND_SLOPE SLOPE = score_slope(PASS, SCORE, KEPT_GRADIENT(SLOPE, STAYS), TERMS)

/* Only a softcap's slope needs the bare product. Others wait, and spare their terms' registers. */
LANE_FUNCTION void apply_features(CONTEXT, uint r)
{
    EACH_ELEMENT({
        if (HAS_SOFTCAP != 0)
            FIND_SLOPE;
        SCORE = score_of(PASS, RULES, KEY, self.work.tile.kv_len, SCORE);
        if ((MASK_DTYPE | HAS_SOFTCAP) != 0 && i % 4u == 3u)
            KEEP_ORDER();
    });
}

LANE_FUNCTION void find_slopes(CONTEXT, uint r)
{
    EACH_ELEMENT(FIND_SLOPE);
}

/* The first and last streamed rows that meet a row of the tile. */
#if OWNS_KEYS
#define FIRST_MET(own) ((own)-self.work.tile.offset - args.window_right)
#define LAST_MET(own) \
    ((own) < to_int(self.work.tile.kv_len) ? (own)-self.work.tile.offset + args.window_left : -1)
#else
#define FIRST_MET(own) ((own) + self.work.tile.offset - args.window_left)
#define LAST_MET(own) \
    min((own) + self.work.tile.offset + args.window_right, to_int(self.work.tile.kv_len) - 1)
#endif

/* Counting from the lane's first column leaves each score two comparisons with a constant. */
LANE_FUNCTION void apply_bounds(CONTEXT, uint r)
{
    int lane_column = to_int(self.place.first_row + sum_column(0u));
    int first[SUM_SLOTS];
    int last[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, {
        int own =
            to_int(self.work.tile.first_row + anchored(ROW_OF(r, slot), self.place.first_row));
        first[slot] = FIRST_MET(own) - lane_column;
        last[slot] = LAST_MET(own) - lane_column;
    });
    EACH_ELEMENT({
        int column = to_int(block * BLOCK_COLUMNS + element_column(i));
        SCORE = column >= first[slot_of(i)] && column <= last[slot_of(i)] ? SCORE : HIDDEN_SCORE;
    });
}

/* As probability_of. Only a huge score meets the bound, so care changes no other's bits. */
FUNCTION float weight_of(CONTEXT, float score, float4 terms, bool with_care)
{
    float excess = with_care ? fmin(score - terms.x, 1.1f * args.max_slack) : score - terms.x;
    return fast_exp2(fma(excess, args.log2_scale, terms.y));
}

LANE_FUNCTION void guard_slopes(CONTEXT, uint r)
{
    EACH_ELEMENT({
        uint row = anchored(ROW_OF(r, slot_of(i)), self.place.first_row);
        SLOPE = !is_hidden(SCORE) && QUERY_EXISTS ? SLOPE * shrink_of(PASS, row) : 0.0f;
        float size = fabs(SLOPE * weight_of(PASS, SCORE, TERMS, true));
        if (SHRINKS && self.attempt == MEASURING_ATTEMPT)
            shared_max(scratch.largest_slopes[row], is_finite(size) ? bits_of(size) : 0u);
    });
}

LANE_FUNCTION void take_care(CONTEXT)
{
    remove_junk(PASS, QK);
    if (OWNS_KEYS != 0)
        remove_junk(PASS, VO);
    REPEAT(ROW_BLOCKS, r, guard_slopes(PASS, r));
}

FUNCTION void compute_scores(CONTEXT, bool with_care)
{
    MULTIPLY_PAIR(self.scores, PAIR_OF(OWN_PART), 0u, FIRST_DEPTHS, FIRST_DEPTH_OF(OWN_PART));
#if PARTS > 1
    join_parts(PASS);
#else
    MULTIPLY_PAIR(self.slopes, VO, FIRST_DEPTHS, SECOND_DEPTHS, 0u);
#endif
    REPEAT(ROW_BLOCKS, r, apply_features(PASS, r));
    if (!step_is_plain(self.work.range, self.place.first_row, STEP_ROWS)) {
        RARE_PATH();
        REPEAT(ROW_BLOCKS, r, apply_bounds(PASS, r));
    }
#if !HAS_SOFTCAP
    REPEAT(ROW_BLOCKS, r, find_slopes(PASS, r));
#endif
    BARRIER_IF(with_care);
    if (with_care)
        take_care(PASS);
    BARRIER_IF(with_care);
}

/* Leaves what dV needs in `scores`: the kept P. What the first gradient needs goes in `slopes`. */
LANE_FUNCTION void weigh_depth(CONTEXT, uint r, uint depth, bool with_care)
{
    REPEAT(HANDED_ELEMENTS, n, {
        uint block = depth * SUMS_PER_OPERAND + n / SUM_ELEMENTS;
        const uint i = n % SUM_ELEMENTS;
        float weight = weight_of(PASS, SCORE, TERMS, with_care);
        SCORE = with_care ? KEPT_WEIGHT(weight, STAYS) : STAYS ? weight : 0.0f;
        SLOPE = GRADIENT_PAIR_OF(OWN_PART) == QK ? SLOPE * weight : SCORE;
    });
}

/* ---- The gradients: those times the streamed rows ---- */

FUNCTION weight_operand weights_of(CONTEXT, bool is_first, uint r, uint depth)
{
    float values[HANDED_ELEMENTS];
    REPEAT(HANDED_ELEMENTS, n, {
        uint block = depth * SUMS_PER_OPERAND + n / SUM_ELEMENTS;
        const uint i = n % SUM_ELEMENTS;
        values[n] = is_first ? SLOPE : SCORE;
    });
    return hand_over(values);
}

FUNCTION void add_to_gradient(CONTEXT, bool is_first, uint depth)
{
    weight_operand weights[ROW_BLOCKS];
    REPEAT(ROW_BLOCKS, r, weights[r] = weights_of(PASS, is_first, r, depth));
    uint pair = is_first ? GRADIENT_PAIR_OF(OWN_PART) : VO;
    uint row = depth * BLOCK_DEPTH;
    UNROLLED_FOR (uint block = 0u; block < (is_first ? FIRST_BLOCKS : SECOND_BLOCKS); block++) {
        uint column_block = FIRST_BLOCK_OF(OWN_PART) + block;
        uint total = is_first ? block : FIRST_BLOCKS + block;
        value_operand streamed;
#if TURNS_ROWS
        load_columns(streamed,
                     TURNED_START(self.buffer_index, pair) +
                         column_block * TURNED_BLOCK_CHUNKS(STEP_ROWS) + row / 8u,
                     TURNED_PITCH(STEP_ROWS));
#else
        load_depths(streamed,
                    STORED_START(self.buffer_index, pair) + row * PITCH_OF(pair) +
                        column_block * (BLOCK_COLUMNS / 8u),
                    PITCH_OF(pair));
#endif
        REPEAT(ROW_BLOCKS, r,
               HELD(totals)[r][total] = weigh_add(weights[r], streamed, HELD(totals)[r][total]));
        if (block % 2u == 1u)
            KEEP_ORDER();
    }
}

FUNCTION void take_step(CONTEXT, bool with_care)
{
    compute_scores(PASS, with_care);
    REPEAT(STEP_DEPTHS, depth, {
        REPEAT(ROW_BLOCKS, r, weigh_depth(PASS, r, depth, with_care));
        if (SECOND_BLOCKS > 0)
            add_to_gradient(PASS, false, depth);
        add_to_gradient(PASS, true, depth);
        REPEAT(ROW_BLOCKS, r, store_ds(PASS, r, depth));
    });
    UNROLLED_FOR (uint total = 0u; total < FIRST_BLOCKS + SECOND_BLOCKS; total++) {
        REPEAT(ROW_BLOCKS, r, PIN(HELD(totals)[r][total]));
    }
}

/* ---- A group ---- */

LANE_FUNCTION void start_rows(CONTEXT, uint r)
{
#if !OWNS_KEYS
    REPEAT(SUM_SLOTS, slot, {
        attention_row query = locate_query(self.work.tile, self.work.tile.first_head,
                                           self.work.tile.first_row + ROW_OF(r, slot));
        self.rules[r][slot] = load_row_rules(PASS, query);
        self.terms[r][slot] = load_terms(PASS, query);
        self.terms[r][slot].y = logarithm_of(self.terms[r][slot].y, query.exists);
    });
#endif
#if !OWNS_KEYS && HAS_DROPOUT
    REPEAT(SUM_SLOTS, slot,
           self.seeds[r][slot] = seed_of_row(PASS, self.work.tile,
                                             locate_row(PASS, self.work.tile, ROW_OF(r, slot))));
#endif
}

LANE_FUNCTION void start_work(CONTEXT, uint group)
{
    work_share share = {group, 0u, 1u, 0u};
    if (IS_SPLIT)
        share = locate_share(PASS, group);
    self.partial = share.partial;
    self.work = locate_work(PASS, share.tile, STEP_ROWS);
    uint2 steps =
        IS_SPLIT ? share_steps(PASS, self.work, share) : make_uint2(0u, self.work.step_count);
    self.work.step_count = steps.y;
    find_first_step(PASS, steps.x);
    find_slab_start(PASS);
}

FUNCTION void make_attempt(CONTEXT, bool is_aligned, bool loads_ahead, bool with_care)
{
    if (loads_ahead && self.work.step_count > 0u)
        fetch_step(PASS, is_aligned);
    REPEAT(ROW_BLOCKS, r, start_rows(PASS, r));
    load_own_rows(PASS, is_aligned);
    UNROLLED_FOR (uint total = 0u; total < FIRST_BLOCKS + SECOND_BLOCKS; total++) {
        REPEAT(ROW_BLOCKS, r, HELD(totals)[r][total] = zero_sums());
    }
    if (LEAD_STEPS > 0 && self.work.step_count > 0u) {
        if (!loads_ahead)
            fetch_step(PASS, is_aligned);
        commit_step(PASS, is_aligned);
        if (loads_ahead)
            fetch_step(PASS, is_aligned);
    }
    KEPT_FOR (uint left = self.work.step_count; left > 0u; left--) {
        if (!loads_ahead)
            fetch_step(PASS, is_aligned);
        commit_step(PASS, is_aligned);
        if (LEAD_STEPS == 0 || self.buffer_index % 2u == 0u)
            group_barrier();
        if (loads_ahead)
            fetch_step(PASS, is_aligned);
        KEEP_ORDER();
        take_step(PASS, with_care);
        self.place = step_after(PASS, self.place);
        self.buffer_index = (self.buffer_index + 1u) % BUFFER_COUNT;
        if (BUFFER_COUNT == 1)
            group_barrier();
    }
    store_gradients(PASS, is_aligned);
}

/* With HAS_LEAN_COPY, the first attempt has a copy of the loop to itself, unless its rows are less
 * aligned than they could be. The other copy needs the registers that loads in flight would take.
 */
FUNCTION void differentiate(CONTEXT, uint group)
{
    self.thread = STAGING_THREAD % GROUP_THREADS; /* which tells the compiler its range */
#if KEEPS_DS && !OWNS_KEYS
    if (CALL_IS(CALL_KEEPS_DS) && !tile_is_marked(PASS, group))
        return;
#endif
    KEPT_FOR (uint row = self.thread; row < TILE_ROWS; row += GROUP_THREADS)
        scratch.largest_slopes[row] = 0u;
    if (self.thread == 0u)
        scratch.failed_attempts = 0u;
    group_barrier();
    self.attempt = FIRST_ATTEMPT;
#if HAS_LEAN_COPY
    if (WHOLE_CHUNKS == 0 || IS_ALIGNED) {
        start_work(PASS, group);
        if (MATRICES_NEED_THE_GROUP == 0 && self.work.tile.row_count == 0u)
            return;
        make_attempt(PASS, WHOLE_CHUNKS != 0, true, false);
        self.attempt++;
    }
#endif
    KEPT_FOR (; scratch.failed_attempts == self.attempt && self.attempt <= LAST_ATTEMPT;
              self.attempt++) {
        RARE_PATH();
        self.thread = anchored(STAGING_THREAD, self.attempt) % GROUP_THREADS;
        start_work(PASS, same_in_subgroup(anchored(group, self.attempt)));
        make_attempt(PASS, IS_ALIGNED, HAS_LEAN_COPY == 0, self.attempt != FIRST_ATTEMPT);
    }
}

#endif
