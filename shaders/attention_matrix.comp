/* Attention on cooperative matrices.
 *
 * Each subgroup owns ROW_BLOCKS blocks of rows, and keeps their scores, their output and the first
 * REGISTER_DEPTHS blocks of Q in matrix registers. The softmax runs on those elements in place.
 * K and V take turns: while one is multiplied from shared memory, the other's loads are in flight,
 * so a step needs two barriers. A wide V is cut into slices of SLICE_COLUMNS, one for each group. */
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

#include "shaders/matrix_staging.glsl"
#include "shaders/matrix_store.glsl"

const block_shape k_block = block_shape(VIEW_K, K_DTYPE, HEAD_SIZE, STEP_KEYS, K_CHUNKS, 0u);
const block_shape v_block = block_shape(VIEW_V, V_DTYPE, VALUE_SIZE, STEP_KEYS, V_CHUNKS, V_START);
const block_shape passing_q = OWN_SHAPE(VIEW_Q, HEAD_SIZE, REGISTER_DEPTHS, Q_START);
const block_shape resident_q = block_shape(VIEW_Q, Q_DTYPE, HEAD_SIZE, TILE_ROWS, Q_CHUNKS, Q_START);

attention_tile tile;
key_range keys;
uint first_out_column;
fetched_chunk fetched[LARGER(ROUNDS_OF(k_block), ROUNDS_OF(v_block))];
row_rules rules[ROW_BLOCKS][SUM_SLOTS];
float maxima[ROW_BLOCKS][SUM_SLOTS];
float highest[ROW_BLOCKS][SUM_SLOTS]; /* of this lane's scores in this step */
float sums[ROW_BLOCKS][SUM_SLOTS];    /* of this lane's weights, until the end */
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
        rules[r][slot] = load_row_rules(PASS, locate_row(PASS, tile, first_row_of(r) + slot_row(slot)));
        maxima[r][slot] = LOWEST_SCORE;
        sums[r][slot] = 0.0;
    });
    UNROLL for (uint block = 0u; block < OUT_BLOCKS; block++)
        totals[r][block] = zero_sums();
}

void multiply_depth(register_operand query[ROW_BLOCKS], uint depth)
{
    UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {
        memory_operand key = load_as_columns(k_block, block, depth);
        REPEAT(ROW_BLOCKS, r, products[r][block] = multiply_add(query[r], key, products[r][block]));
    }
}

void multiply_keys()
{
    UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, products[r][block] = zero_sums());
    }
    register_operand query[ROW_BLOCKS];
    UNROLL for (uint depth = 0u; depth < REGISTER_DEPTHS; depth++) {
        REPEAT(ROW_BLOCKS, r, query[r] = queries[r][depth]);
        multiply_depth(query, depth);
    }
    UNROLL for (uint depth = REGISTER_DEPTHS; depth < DEPTHS; depth++) {
        REPEAT(ROW_BLOCKS, r, query[r] = load_own_block(resident_q, r, depth - REGISTER_DEPTHS));
        multiply_depth(query, depth);
    }
    UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, read_sums(products[r][block], scores[r][block]));
    }
}

/* Passes every score of the step through score_of or bounded_score. */
#define ADJUST_SCORES(adjust, first_key)                                                           \
    REPEAT(ROW_BLOCKS, r, UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {              \
        uint lane_key = first_key + block * BLOCK_COLUMNS + sum_column(0u);                        \
        REPEAT(SUM_ELEMENTS, i, scores[r][block][i] = adjust(PASS, rules[r][slot_of(i)], lane_key + scatter(SUM_COLUMN_OF_ELEMENT, i), tile.kv_len, scores[r][block][i])); \
    })

void compute_scores(CONTEXT, uint first_key)
{
    multiply_keys();
    ADJUST_SCORES(score_of, first_key);
    if (!step_is_plain(keys, first_key, STEP_KEYS)) {
        ADJUST_SCORES(bounded_score, first_key);
    }
}

/* Returns whether a score of this lane passes its row's maximum by more than the slack. */
bool find_highest(CONTEXT, uint r)
{
    highest[r] = maxima[r];
    UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(SUM_ELEMENTS, i, highest[r][slot_of(i)] = max(highest[r][slot_of(i)], scores[r][block][i]));
    }
    float excess = 0.0;
    REPEAT(SUM_SLOTS, slot, excess = max(excess, highest[r][slot] - maxima[r][slot]));
    return excess > args.max_slack;
}

void move_maxima(CONTEXT, uint r)
{
    float shrink[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, {
        float top = combine_row(highest[r][slot], false);
        top = top - maxima[r][slot] > args.max_slack ? top : maxima[r][slot];
        shrink[slot] = score_weight(maxima[r][slot], top, args.log2_scale);
        maxima[r][slot] = top;
        sums[r][slot] *= shrink[slot];
    });
    UNROLL for (uint block = 0u; block < OUT_BLOCKS; block++)
        totals[r][block] = scale_rows(totals[r][block], shrink);
}

/* A maximum moves only when a score passes it by more than the slack, so most steps need neither
 * shuffles nor a rescale. The result is the same: the weights just reach beyond 1. */
void update_maxima(CONTEXT)
{
    bool must_move = false;
    REPEAT(ROW_BLOCKS, r, must_move = find_highest(PASS, r) || must_move);
    if (subgroupAny(must_move)) {
        REPEAT(ROW_BLOCKS, r, move_maxima(PASS, r));
    }
}

register_operand weigh_keys(CONTEXT, uint r, uint depth)
{
    float weights[HANDED_ELEMENTS];
    REPEAT(HANDED_ELEMENTS, i, {
        const uint slot = slot_of(i % SUM_ELEMENTS);
        float score = scores[r][depth * SUMS_PER_OPERAND + i / SUM_ELEMENTS][i % SUM_ELEMENTS];
        weights[i] = score_weight(score, maxima[r][slot], args.log2_scale);
        sums[r][slot] += weights[i];
    });
    return hand_over(weights);
}

void multiply_values(CONTEXT)
{
    UNROLL for (uint depth = 0u; depth < STEP_KEYS / BLOCK_DEPTH; depth++) {
        register_operand weights[ROW_BLOCKS];
        REPEAT(ROW_BLOCKS, r, weights[r] = weigh_keys(PASS, r, depth));
        UNROLL for (uint block = 0u; block < OUT_BLOCKS; block++) {
            memory_operand value = load_as_depth(v_block, depth, block);
            REPEAT(ROW_BLOCKS, r, totals[r][block] = multiply_add(weights[r], value, totals[r][block]));
        }
    }
}

void publish_stats(uint r)
{
    REPEAT(SUM_SLOTS, slot, {
        float sum = combine_row(sums[r][slot], true);
        if (sum_column(0u) == 0u)
            pool[first_row_of(r) + slot_row(slot)] = uvec4(bits_of(maxima[r][slot]), bits_of(sum), 0u, 0u);
    });
}

void store_rows(CONTEXT, uint part)
{
    barrier();
    REPEAT(ROW_BLOCKS, r, publish_stats(r));
    barrier();
    KEEP_LOOP for (uint index = gl_LocalInvocationID.x; index < tile.row_count; index += GROUP_THREADS) {
        uvec4 stats = pool[index];
        row_output row = close_row(PASS, tile, part, index, float_of(stats.x), float_of(stats.y), first_out_column == 0u);
        set_row_target(index, row.address, row.factor);
    }
    store_target target = store_target(tile.row_count, first_out_column, VALUE_SIZE, args.split_count > 1u);
    STORE_TOTALS(totals, OUT_BLOCKS, target);
}

void attend(CONTEXT, uint group)
{
    uint part = group / SLICE_COUNT;
    first_out_column = group % SLICE_COUNT * SLICE_COLUMNS;
    tile = locate_tile(PASS, args.first_tile + part / args.split_count);
    keys = locate_keys(PASS, tile, part % args.split_count, STEP_KEYS);
    /* In decoding, subgroups without rows only help to load. */
    bool has_rows = IS_DECODING == 0 || GROUP_THREADS == SUBGROUP_SIZE || first_row_of(0u) < tile.row_count;

    if (keys.begin < keys.end) {
        START_LOADING(fetched, k_block, keys.begin, 0u)
    }
    load_queries(PASS);
    REPEAT(ROW_BLOCKS, r, start_rows(PASS, r));
    KEEP_LOOP for (uint key = keys.begin; key < keys.end; key += STEP_KEYS) {
        FINISH_LOADING(fetched, k_block, key, 0u)
        START_LOADING(fetched, v_block, key, first_out_column)
        barrier();
        if (has_rows) {
            compute_scores(PASS, key);
            update_maxima(PASS);
        }
        FINISH_LOADING(fetched, v_block, key, first_out_column)
        /* After the last step this reads one row again and again, which costs no bandwidth. */
        uint next_key = key + STEP_KEYS < keys.end ? key + STEP_KEYS : tile.kv_len;
        START_LOADING(fetched, k_block, next_key, 0u)
        barrier();
        if (has_rows)
            multiply_values(PASS);
    }
    store_rows(PASS, part);
}

DEFINE_ENTRY(attend)
