/* What prefill and decoding on cooperative matrices share: a tile's rows, and their turns at keys.
 *
 * Each subgroup works on ROW_BLOCKS blocks of rows, and keeps their scores, their output and the
 * first REGISTER_DEPTHS blocks of Q in matrix registers. The softmax runs on those elements in
 * place. A step puts STEP_KEYS keys in shared memory, and a turn multiplies TURN_DEPTHS blocks of
 * them, from `first_depth` on. A wide V is cut into slices of SLICE_COLUMNS, one for each group.
 *
 * The kernel declares `first_depth` and `row_subgroup`, and defines stage_queries. */
#include "runtime/ops/attention/kernels/hidden_keys.h"
#include "shaders/matrix_layout.glsl"

#define TILE_ROWS (ROW_BLOCKS * BLOCK_ROWS * GROUP_THREADS / SUBGROUP_SIZE)
#define TURN_KEYS (TURN_DEPTHS * BLOCK_DEPTH)
#define KEY_BLOCKS (TURN_KEYS / BLOCK_COLUMNS)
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

#include "runtime/ops/attention/kernels/matrix_staging.glsl"
#include "runtime/ops/attention/kernels/matrix_store.glsl"

const block_shape k_block = block_shape(VIEW_K, K_DTYPE, HEAD_SIZE, STEP_KEYS, K_CHUNKS, 0u);
const block_shape v_block = block_shape(VIEW_V, V_DTYPE, VALUE_SIZE, STEP_KEYS, V_CHUNKS, V_START);
const block_shape passing_q = OWN_SHAPE(VIEW_Q, HEAD_SIZE, REGISTER_DEPTHS, Q_START);
const block_shape resident_q =
    block_shape(VIEW_Q, Q_DTYPE, HEAD_SIZE, TILE_ROWS, Q_CHUNKS, Q_START);

attention_tile tile;
key_range keys;
uint first_out_column;
fetched_round fetched_k[ROUNDS_OF(k_block)];
fetched_round fetched_v[ROUNDS_OF(v_block)];
row_rules rules[ROW_BLOCKS][SUM_SLOTS];
float maxima[ROW_BLOCKS][SUM_SLOTS];
float sums[ROW_BLOCKS][SUM_SLOTS]; /* of this lane's weights, until the end */
float scores[ROW_BLOCKS][KEY_BLOCKS][SUM_ELEMENTS];
register_operand queries[ROW_BLOCKS][LARGER(REGISTER_DEPTHS, 1)];
accumulator products[ROW_BLOCKS][KEY_BLOCKS];
accumulator totals[ROW_BLOCKS][OUT_BLOCKS];

#include "runtime/ops/attention/kernels/junk_values.glsl"
#include "runtime/ops/attention/kernels/page_window.glsl"

bool keys_are_inside = false; /* a promise that spares the loads of K and V their bound */

/* Keys past the group's last repeat it, so loading a step too many costs no bandwidth. */
uint64_t source_address(CONTEXT, uint view, uint row, uint byte)
{
    if (view == VIEW_Q) {
        attention_row query = locate_row(PASS, tile, row);
        return ADDRESS_OF_ROW(VIEW_Q, query) + byte;
    }
    uint key = keys_are_inside ? row : smaller(row, keys.end - 1u);
    key_range own = keys; /* so that a thread's loads share this addition */
    own.k_address += byte;
    own.v_address += byte;
    return address_in_page(PASS, own, view, covered_page(PASS, key), key);
}

/* Returns the group's number among the (tile, split) pairs. */
uint locate_part(CONTEXT, uint group)
{
    uint part = group / SLICE_COUNT;
    first_out_column = group % SLICE_COUNT * SLICE_COLUMNS;
    tile = locate_tile(PASS, args.first_tile + part / args.split_count);
    keys = locate_keys(PASS, tile, part % args.split_count, STEP_KEYS);
    return part;
}

void stage_queries(CONTEXT, uint first_column);

void load_queries(CONTEXT)
{
    clear_stamps();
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
        memory_operand key =
            load_as_columns(k_block, first_depth * SUMS_PER_OPERAND + block, depth);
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

/* Passes every score of the turn through one of the functions of attention_softmax.h. */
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
    if (!step_is_plain(keys, first_key, TURN_KEYS)) {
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

float biases[ROW_BLOCKS][SUM_SLOTS];
float turn_sums[ROW_BLOCKS][SUM_SLOTS];

/* Turns a block of scores into weights, in place. */
void weigh_block(CONTEXT, uint r, uint block, bool is_quick)
{
    REPEAT(SUM_ELEMENTS, i, {
        const uint slot = slot_of(i);
        float score = scores[r][block][i];
        scores[r][block][i] = is_quick ? exp2(fma(score, args.log2_scale, biases[r][slot]))
                                       : score_weight(score, maxima[r][slot], args.log2_scale);
        turn_sums[r][slot] += scores[r][block][i];
    });
}

/* Returns this lane's largest sum of the turn. */
float weigh_turn(CONTEXT, bool is_quick)
{
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, turn_sums[r][slot] = -0.0));
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, weigh_block(PASS, r, block, is_quick));
    }
    float largest = 0.0;
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, largest = max(largest, turn_sums[r][slot])));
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
        memory_operand value = load_as_depth(v_block, first_depth + depth, block);
        REPEAT(ROW_BLOCKS, r, totals[r][block] = multiply_add(weights[r], value, totals[r][block]));
    }
}

void multiply_values()
{
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, sums[r][slot] += turn_sums[r][slot]));
    REPEAT(TURN_DEPTHS, depth, multiply_depth_of_values(depth));
}

void publish_stats(uint r)
{
    REPEAT(SUM_SLOTS, slot, {
        float sum = combine_row(sums[r][slot], true);
        if (sum_column(0u) == 0u)
            pool[first_staged_row(r) + slot_row(slot)] =
                uvec4(bits_of(maxima[r][slot]), bits_of(sum), 0u, 0u);
    });
}

/* Joins the statistics of a row's copies, and says where their totals go and with what factors. */
void close_copies(CONTEXT, uint part, uint index, row_copies copies)
{
    float maximum = float_of(pool[index].x);
    KEPT_FOR (uint copy = 1u; copy < copies.count; copy++)
        maximum = max(maximum, float_of(pool[index + copy * copies.stride].x));
    float sum = 0.0;
    KEPT_FOR (uint copy = 0u; copy < copies.count; copy++) {
        vec2 stats = uintBitsToFloat(pool[index + copy * copies.stride].xy);
        sum += stats.y * score_weight(stats.x, maximum, args.log2_scale);
    }
    row_output row = close_row(PASS, tile, part, index, maximum, sum, first_out_column == 0u);
    KEPT_FOR (uint copy = 0u; copy < copies.count; copy++) {
        uint place = index + copy * copies.stride;
        float share = score_weight(float_of(pool[place].x), maximum, args.log2_scale);
        set_row_target(place, row.address, row_saw_junk(index) ? NOT_A_NUMBER : row.factor * share);
    }
}

void store_rows(CONTEXT, uint part, row_copies copies)
{
    barrier();
    REPEAT(ROW_BLOCKS, r, publish_stats(r));
    barrier();
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < tile.row_count; index += GROUP_THREADS)
        close_copies(PASS, part, index, copies);
    store_target target = store_target(tile.row_count, copies, first_out_column, VALUE_SIZE,
                                       args.split_count > 1u, HAS_QUANT_BLOCKS(v_block));
    STORE_TOTALS(totals, OUT_BLOCKS, target);
}
