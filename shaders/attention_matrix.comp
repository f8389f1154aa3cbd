/* Attention on cooperative matrices.
 *
 * Each subgroup owns ROW_BLOCKS blocks of rows, and keeps their scores, their output and the first
 * REGISTER_DEPTHS blocks of Q in matrix registers. The softmax runs on those elements in place.
 * K and V take turns: while one is multiplied from shared memory, the other's loads are in flight,
 * so a step needs two barriers. A wide V is cut into slices of SLICE_COLUMNS, one for each group.
 *
 * Most steps are quick ones, which neither mask nor look for a maximum. They weigh the scores
 * against the maximum so far, which gives the same result as long as no weight grows too large. If
 * one does, the group takes that step again in full. */
#include "runtime/kernels/attention_softmax.h"
#include "shaders/matrix_layout.glsl"

#define TILE_ROWS (ROW_BLOCKS * BLOCK_ROWS * GROUP_THREADS / SUBGROUP_SIZE)
#define KEY_BLOCKS (STEP_KEYS / BLOCK_COLUMNS)
#define SLICE_COLUMNS (OUT_BLOCKS * BLOCK_COLUMNS)
#define SLICE_COUNT DIVIDE_UP(VALUE_SIZE, SLICE_COLUMNS)
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

/* The pool holds a step's K and V, then the part of Q that is not in registers. */
#define K_CHUNKS (DEPTHS * DEPTH_CHUNKS)
#define V_CHUNKS (SLICE_COLUMNS / 8)
#define Q_CHUNKS ((DEPTHS - REGISTER_DEPTHS) * DEPTH_CHUNKS)
#define V_START (STEP_KEYS * (K_CHUNKS | 1))
#define Q_START LARGER(V_START + STEP_KEYS * (V_CHUNKS | 1), LEAST_POOL_CHUNKS)
#define POOL_CHUNKS (Q_START + (Q_CHUNKS > 0 ? TILE_ROWS * (Q_CHUNKS | 1) : 0))
shared uvec4 pool[POOL_CHUNKS];
shared uint redo_key; /* starts the quick step that must be taken again */

#include "shaders/matrix_staging.glsl"
#include "shaders/matrix_store.glsl"

const block_shape k_block = block_shape(VIEW_K, K_DTYPE, HEAD_SIZE, STEP_KEYS, K_CHUNKS, 0u);
const block_shape v_block = block_shape(VIEW_V, V_DTYPE, VALUE_SIZE, STEP_KEYS, V_CHUNKS, V_START);
const block_shape passing_q = OWN_SHAPE(VIEW_Q, HEAD_SIZE, REGISTER_DEPTHS, Q_START);
const block_shape resident_q =
    block_shape(VIEW_Q, Q_DTYPE, HEAD_SIZE, TILE_ROWS, Q_CHUNKS, Q_START);

attention_tile tile;
key_range keys;
uint first_out_column;
fetched_chunk fetched_k[ROUNDS_OF(k_block)];
fetched_chunk fetched_v[ROUNDS_OF(v_block)];
row_rules rules[ROW_BLOCKS][SUM_SLOTS];
float maxima[ROW_BLOCKS][SUM_SLOTS];
float sums[ROW_BLOCKS][SUM_SLOTS]; /* of this lane's weights, until the end */
float scores[ROW_BLOCKS][KEY_BLOCKS][SUM_ELEMENTS];
register_operand queries[ROW_BLOCKS][LARGER(REGISTER_DEPTHS, 1)];
accumulator products[ROW_BLOCKS][KEY_BLOCKS];
accumulator totals[ROW_BLOCKS][OUT_BLOCKS];

uint64_t source_address(CONTEXT, uint view, uint index)
{
    if (view != VIEW_Q)
        return key_address(PASS, tile, keys, view, index);
    attention_row row = locate_row(PASS, tile, index);
    return ADDRESS_OF_ROW(VIEW_Q, row);
}

void stage_queries(CONTEXT, uint first_column)
{
    COPY_OWN_BLOCK(passing_q, first_column);
}

void load_queries(CONTEXT)
{
    LOAD_OWN_ROWS(queries, passing_q, REGISTER_DEPTHS, stage_queries);
#if REGISTER_DEPTHS < DEPTHS
    COPY_OWN_BLOCK(resident_q, REGISTER_DEPTHS * BLOCK_DEPTH);
#else
    barrier();
#endif
}

void start_rows(CONTEXT, uint r)
{
    REPEAT(SUM_SLOTS, slot, {
        rules[r][slot] =
            load_row_rules(PASS, locate_row(PASS, tile, first_row_of(r) + slot_row(slot)));
        maxima[r][slot] = LOWEST_SCORE;
        sums[r][slot] = 0.0;
    });
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++)
        totals[r][block] = zero_sums();
}

void multiply_depth(register_operand query[ROW_BLOCKS], uint depth)
{
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        memory_operand key = load_as_columns(k_block, block, depth);
        REPEAT(ROW_BLOCKS, r, products[r][block] = multiply_add(query[r], key, products[r][block]));
    }
}

void multiply_keys()
{
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, products[r][block] = zero_sums());
    }
    register_operand query[ROW_BLOCKS];
    UNROLLED_FOR (uint depth = 0u; depth < REGISTER_DEPTHS; depth++) {
        REPEAT(ROW_BLOCKS, r, query[r] = queries[r][depth]);
        multiply_depth(query, depth);
    }
    UNROLLED_FOR (uint depth = REGISTER_DEPTHS; depth < DEPTHS; depth++) {
        REPEAT(ROW_BLOCKS, r, query[r] = load_own_block(resident_q, r, depth - REGISTER_DEPTHS));
        multiply_depth(query, depth);
    }
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, read_sums(products[r][block], scores[r][block]));
    }
}

/* Passes every score of the step through one of the functions of attention_softmax.h. */
#define ADJUST_SCORES(adjust, first_key)                                                      \
    REPEAT(                                                                                   \
        ROW_BLOCKS, r, UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {          \
            uint lane_key = first_key + block * BLOCK_COLUMNS + sum_column(0u);               \
            REPEAT(SUM_ELEMENTS, i,                                                           \
                   scores[r][block][i] = adjust(PASS, rules[r][slot_of(i)],                   \
                                                lane_key + scatter(SUM_COLUMN_OF_ELEMENT, i), \
                                                tile.kv_len, scores[r][block][i]));           \
        })

void compute_scores(CONTEXT, uint first_key)
{
    multiply_keys();
    ADJUST_SCORES(score_of, first_key);
    if (!step_is_plain(keys, first_key, STEP_KEYS)) {
        ADJUST_SCORES(bounded_score, first_key);
    }
}

/* Moves the rows' maxima, and rescales what they have so far. */
void update_maxima(CONTEXT, uint r)
{
    float highest[SUM_SLOTS] = maxima[r];
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(SUM_ELEMENTS, i,
               highest[slot_of(i)] = max(highest[slot_of(i)], scores[r][block][i]));
    }
    float shrink[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, {
        float top = combine_row(highest[slot], false);
        shrink[slot] = score_weight(maxima[r][slot], top, args.log2_scale);
        maxima[r][slot] = top;
        sums[r][slot] *= shrink[slot];
    });
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++)
        totals[r][block] = scale_rows(totals[r][block], shrink);
}

/* With a modest maximum, subtracting and scaling can be one fused operation. */
#define MODEST_EXPONENT 1024.0

float biases[ROW_BLOCKS][SUM_SLOTS];
float step_sums[ROW_BLOCKS][SUM_SLOTS];

/* Turns a block of scores into weights, in place. */
void weigh_block(CONTEXT, uint r, uint block, bool is_quick)
{
    REPEAT(SUM_ELEMENTS, i, {
        const uint slot = slot_of(i);
        float score = scores[r][block][i];
        scores[r][block][i] = is_quick ? exp2(fma(score, args.log2_scale, biases[r][slot]))
                                       : score_weight(score, maxima[r][slot], args.log2_scale);
        step_sums[r][slot] += scores[r][block][i];
    });
}

/* Returns this lane's largest sum of the step. */
float weigh_step(CONTEXT, bool is_quick)
{
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, step_sums[r][slot] = -0.0));
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, weigh_block(PASS, r, block, is_quick));
    }
    float largest = 0.0;
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, largest = max(largest, step_sums[r][slot])));
    return largest;
}

register_operand weights_of(uint r, uint depth)
{
    float values[HANDED_ELEMENTS];
    REPEAT(HANDED_ELEMENTS, i,
           values[i] = scores[r][depth * SUMS_PER_OPERAND + i / SUM_ELEMENTS][i % SUM_ELEMENTS]);
    return hand_over(values);
}

void multiply_depth_of_values(uint depth)
{
    register_operand weights[ROW_BLOCKS];
    REPEAT(ROW_BLOCKS, r, weights[r] = weights_of(r, depth));
    UNROLLED_FOR (uint block = 0u; block < OUT_BLOCKS; block++) {
        memory_operand value = load_as_depth(v_block, depth, block);
        REPEAT(ROW_BLOCKS, r, totals[r][block] = multiply_add(weights[r], value, totals[r][block]));
    }
}

void multiply_values()
{
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, sums[r][slot] += step_sums[r][slot]));
    REPEAT(STEP_DEPTHS, depth, multiply_depth_of_values(depth));
}

/* In decoding, subgroups without rows only help to load. */
#define HAS_ROWS \
    (IS_DECODING == 0 || GROUP_THREADS == SUBGROUP_SIZE || first_row_of(0u) < tile.row_count)

/* Leaves a step's weights in `scores`, its V in the pool, and the next K in flight. Decoding waits
 * for memory alone, so it fetches V as far ahead as K. */
void weigh_fully(CONTEXT, uint key)
{
    /* After the last step the loads read one row again and again, which costs no bandwidth. */
    uint next_key = key + STEP_KEYS < keys.end ? key + STEP_KEYS : tile.kv_len;
    FINISH_LOADING(fetched_k, k_block, key, 0u)
#if IS_DECODING
    START_LOADING(fetched_k, k_block, next_key, 0u)
#else
    START_LOADING(fetched_v, v_block, key, first_out_column)
#endif
    barrier();
    if (HAS_ROWS) {
        compute_scores(PASS, key);
        REPEAT(ROW_BLOCKS, r, update_maxima(PASS, r));
        weigh_step(PASS, false);
    }
    FINISH_LOADING(fetched_v, v_block, key, first_out_column)
#if IS_DECODING
    START_LOADING(fetched_v, v_block, next_key, first_out_column)
#else
    START_LOADING(fetched_k, k_block, next_key, 0u)
#endif
    barrier();
}

#if QUICK_STEPS
/* The same for a plain, unmasked step of aligned rows. If a sum passes `limit` anywhere in the
 * group, it returns false with this step's K in flight again. */
bool weigh_quickly(CONTEXT, uint key, float limit)
{
    COMMIT_BLOCK(fetched_k, k_block, 0u);
    FETCH_BLOCK(fetched_v, v_block, key, first_out_column);
    barrier();
    multiply_keys();
    ADJUST_SCORES(unmasked_score, key);
    if (weigh_step(PASS, true) > limit)
        atomicExchange(redo_key, key);
    COMMIT_BLOCK(fetched_v, v_block, first_out_column);
    FETCH_BLOCK(fetched_k, k_block, key + STEP_KEYS, 0u);
    barrier();
    if (redo_key != key)
        return true;
    FETCH_BLOCK(fetched_k, k_block, key, 0u);
    return false;
}

/* Finishes the step at `key` and takes as many quick ones as it can; returns the first key left.
 * The loop starts at the multiply so that it always ends after one. Otherwise NVIDIA's compiler
 * keeps a second copy of the totals. */
uint finish_steps(CONTEXT, uint key)
{
    bool is_modest = true;
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, {
               biases[r][slot] = -maxima[r][slot] * args.log2_scale;
               is_modest = is_modest && abs(biases[r][slot]) < MODEST_EXPONENT;
           }));
    float limit = is_modest ? exp2(MAX_LOG2_WEIGHT) : -1.0;
    bool may_hurry =
        IS_ALIGNED && int(key + STEP_KEYS) >= max(keys.plain_begin, int(keys.unmasked_begin));
    int end = may_hurry
                  ? min(min(keys.plain_end, int(keys.unmasked_end)) - STEP_KEYS + 1, int(keys.end))
                  : 0;
    KEPT_WHILE (true) {
        multiply_values();
        key += STEP_KEYS;
        if (int(key) >= end || !weigh_quickly(PASS, key, limit))
            break;
    }
    return key;
}
#else
uint finish_steps(CONTEXT, uint key)
{
    if (HAS_ROWS)
        multiply_values();
    return key + STEP_KEYS;
}
#endif

void publish_stats(uint r)
{
    REPEAT(SUM_SLOTS, slot, {
        float sum = combine_row(sums[r][slot], true);
        if (sum_column(0u) == 0u)
            pool[first_row_of(r) + slot_row(slot)] =
                uvec4(bits_of(maxima[r][slot]), bits_of(sum), 0u, 0u);
    });
}

void store_rows(CONTEXT, uint part)
{
    barrier();
    REPEAT(ROW_BLOCKS, r, publish_stats(r));
    barrier();
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < tile.row_count; index += GROUP_THREADS) {
        uvec4 stats = pool[index];
        row_output row = close_row(PASS, tile, part, index, float_of(stats.x), float_of(stats.y),
                                   first_out_column == 0u);
        set_row_target(index, row.address, row.factor);
    }
    store_target target =
        store_target(tile.row_count, first_out_column, VALUE_SIZE, args.split_count > 1u);
    STORE_TOTALS(totals, OUT_BLOCKS, target);
}

void attend(CONTEXT, uint group)
{
    uint part = group / SLICE_COUNT;
    first_out_column = group % SLICE_COUNT * SLICE_COLUMNS;
    tile = locate_tile(PASS, args.first_tile + part / args.split_count);
    keys = locate_keys(PASS, tile, part % args.split_count, STEP_KEYS);
    if (keys.begin < keys.end) {
        START_LOADING(fetched_k, k_block, keys.begin, 0u)
#if IS_DECODING
        START_LOADING(fetched_v, v_block, keys.begin, first_out_column)
#endif
    }
    if (gl_LocalInvocationID.x == 0u)
        redo_key = keys.end;
    load_queries(PASS);
    REPEAT(ROW_BLOCKS, r, start_rows(PASS, r));
    KEPT_FOR (uint key = keys.begin; key < keys.end;) {
        weigh_fully(PASS, key);
        key = finish_steps(PASS, key);
    }
    store_rows(PASS, part);
}

DEFINE_ENTRY(attend)
