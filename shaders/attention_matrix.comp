/* Attention on cooperative matrices.
 *
 * Each subgroup owns ROW_BLOCKS blocks of rows, and keeps their scores, their output and the first
 * REGISTER_DEPTHS blocks of Q in matrix registers. The softmax runs on those elements in place.
 * K and V take turns: while one is multiplied from shared memory, the other's loads are in flight,
 * so a step needs two barriers. A wide V is cut into slices of SLICE_COLUMNS, one for each group. */
#include "runtime/kernels/attention_softmax.h"
#include "runtime/kernels/operand_chunks.h"
#include "shaders/matrix_layout.glsl"
#include "shaders/matrix_rows.glsl"

#define SUBGROUP_ROWS (ROW_BLOCKS * BLOCK_ROWS)
#define TILE_ROWS (SUBGROUP_ROWS * GROUP_THREADS / SUBGROUP_SIZE)
#define KEY_BLOCKS (STEP_KEYS / BLOCK_COLUMNS)
#define DEPTHS DIVIDE_UP(HEAD_SIZE, BLOCK_DEPTH)
#define OUT_BLOCKS (SLICE_COLUMNS / BLOCK_COLUMNS)
#define SLICE_COUNT DIVIDE_UP(VALUE_SIZE, SLICE_COLUMNS)

/* In chunks of 16 bytes. Odd pitches avoid bank conflicts. */
#define DEPTH_CHUNKS (BLOCK_DEPTH / 8)
#define K_CHUNKS (DEPTHS * DEPTH_CHUNKS)
#define V_CHUNKS (SLICE_COLUMNS / 8)
#define K_PITCH (K_CHUNKS | 1)
#define V_PITCH (V_CHUNKS | 1)
#define Q_PITCH (((DEPTHS - REGISTER_DEPTHS) * DEPTH_CHUNKS) | 1)
#define V_START (STEP_KEYS * K_PITCH)
#define Q_START (V_START + STEP_KEYS * V_PITCH)
#define FETCHES DIVIDE_UP(STEP_KEYS * LARGER(K_CHUNKS, V_CHUNKS), GROUP_THREADS)
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

shared uvec4 pool[Q_START + (REGISTER_DEPTHS < DEPTHS ? TILE_ROWS * Q_PITCH : 0)];

attention_tile tile;
key_range keys;
uint first_out_column;
fetched_chunk fetched[FETCHES];
row_rules rules[ROW_BLOCKS][SUM_SLOTS];
float maxima[ROW_BLOCKS][SUM_SLOTS];
float sums[ROW_BLOCKS][SUM_SLOTS]; /* of this lane's keys, until the end */
float scores[ROW_BLOCKS][KEY_BLOCKS][SUM_ELEMENTS];
register_operand queries[ROW_BLOCKS][LARGER(REGISTER_DEPTHS, 1)];
accumulator totals[ROW_BLOCKS][OUT_BLOCKS];

uint first_row_of(uint row_block)
{
    return gl_SubgroupID * SUBGROUP_ROWS + row_block * BLOCK_ROWS;
}

/* One thread's share of a step's K or V. */
struct chunk_place {
    bool exists;
    bool in_row; /* not padding */
    uint key;
    uint column;
    uint pool_index;
};

chunk_place place_chunk(uint view, uint round)
{
    uint chunks = view == VIEW_K ? K_CHUNKS : V_CHUNKS;
    uint size = view == VIEW_K ? HEAD_SIZE : VALUE_SIZE;
    uint index = round * GROUP_THREADS + thread_index();
    bool is_regular = GROUP_THREADS % chunks == 0u; /* lets the compiler share the arithmetic */
    uint chunk = is_regular ? thread_index() % chunks : index % chunks;

    chunk_place place;
    place.exists = (round + 1u) * GROUP_THREADS <= STEP_KEYS * chunks || index < STEP_KEYS * chunks;
    place.key = is_regular ? thread_index() / chunks + round * (GROUP_THREADS / chunks) : index / chunks;
    place.column = (view == VIEW_K ? 0u : first_out_column) + chunk * CHUNK_ELEMENTS;
    place.in_row = size % (chunks * CHUNK_ELEMENTS) == 0u || place.column < size;
    place.pool_index = chunk + (view == VIEW_K ? place.key * K_PITCH : V_START + place.key * V_PITCH);
    return place;
}

#define ROUNDS_OF(view) DIVIDE_UP(STEP_KEYS * (view == VIEW_K ? K_CHUNKS : V_CHUNKS), GROUP_THREADS)
#define DTYPE_OF(view) (view == VIEW_K ? K_DTYPE : V_DTYPE)

void start_loading(CONTEXT, uint view, uint first_key)
{
    if (IS_ALIGNED) {
        UNROLL for (uint round = 0u; round < ROUNDS_OF(view); round++) {
            chunk_place place = place_chunk(view, round);
            uint64_t row = key_address(PASS, tile, keys, view, first_key + place.key);
            fetched[round] = fetch_chunk(row, place.in_row ? place.column : 0u, DTYPE_OF(view));
        }
    }
}

/* Rows that are not aligned skip the registers, and are read only now. */
void finish_loading(CONTEXT, uint view, uint first_key)
{
    if (IS_ALIGNED) {
        UNROLL for (uint round = 0u; round < ROUNDS_OF(view); round++) {
            chunk_place place = place_chunk(view, round);
            uvec4 chunk = unpack_chunk(fetched[round], place.column, DTYPE_OF(view), MATRIX_DTYPE);
            if (place.exists)
                pool[place.pool_index] = place.in_row ? chunk : uvec4(0u);
        }
    } else {
        KEEP_LOOP for (uint round = 0u; round < ROUNDS_OF(view); round++) {
            chunk_place place = place_chunk(view, round);
            uint64_t row = key_address(PASS, tile, keys, view, first_key + place.key);
            if (place.exists)
                pool[place.pool_index] = gather_chunk(row, place.column, view == VIEW_K ? HEAD_SIZE : VALUE_SIZE,
                                                      DTYPE_OF(view), MATRIX_DTYPE);
        }
    }
}

#define SHARED_QUERY(row_block, depth) \
    (Q_START + first_row_of(row_block) * Q_PITCH + ((depth)-REGISTER_DEPTHS) * DEPTH_CHUNKS)

void load_queries(CONTEXT, bool in_pairs)
{
    UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
        uint64_t rows[OPERAND_ELEMENTS];
        UNROLL for (uint i = 0u; i < OPERAND_ELEMENTS; i++) {
            attention_row row = locate_row(PASS, tile, first_row_of(r) + operand_row(i));
            rows[i] = ADDRESS_OF_ROW(VIEW_Q, row);
        }
        UNROLL for (uint depth = 0u; depth < REGISTER_DEPTHS; depth++)
            queries[r][depth] = load_operand(rows, depth * BLOCK_DEPTH, HEAD_SIZE, in_pairs);
#if REGISTER_DEPTHS < DEPTHS
        UNROLL for (uint depth = REGISTER_DEPTHS; depth < DEPTHS; depth++)
            coopMatStore(load_operand(rows, depth * BLOCK_DEPTH, HEAD_SIZE, in_pairs), pool,
                         SHARED_QUERY(r, depth), Q_PITCH, ROWS_OUTER);
#endif
    }
}

void start_rows(CONTEXT)
{
    if (OPERAND_HAS_PAIRS && IS_ALIGNED)
        load_queries(PASS, true);
    else
        load_queries(PASS, false);
    UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
        UNROLL for (uint slot = 0u; slot < SUM_SLOTS; slot++) {
            rules[r][slot] = load_row_rules(PASS, locate_row(PASS, tile, first_row_of(r) + slot_row(slot)));
            maxima[r][slot] = LOWEST_SCORE;
            sums[r][slot] = 0.0;
        }
        UNROLL for (uint block = 0u; block < OUT_BLOCKS; block++)
            totals[r][block] = accumulator(0.0);
    }
}

void multiply_keys()
{
    accumulator products[ROW_BLOCKS][KEY_BLOCKS];
    UNROLL for (uint depth = 0u; depth < DEPTHS; depth++) {
        register_operand query[ROW_BLOCKS];
        UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
            if (depth < REGISTER_DEPTHS)
                query[r] = queries[r][min(depth, LARGER(REGISTER_DEPTHS, 1) - 1u)];
            else
                coopMatLoad(query[r], pool, SHARED_QUERY(r, depth), Q_PITCH, ROWS_OUTER);
        }
        UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {
            memory_operand key;
            coopMatLoad(key, pool, block * BLOCK_COLUMNS * K_PITCH + depth * DEPTH_CHUNKS, K_PITCH,
                        COLUMNS_OUTER);
            UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
                if (depth == 0u)
                    products[r][block] = accumulator(0.0);
                products[r][block] = multiply_add(query[r], key, products[r][block]);
            }
        }
    }
    UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
        UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++)
            read_sums(products[r][block], scores[r][block]);
    }
}

/* Applies the features to every score, or with `bounds` the causal, window and length limits. */
void adjust_scores(CONTEXT, uint first_key, bool bounds)
{
    UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
        UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {
            UNROLL for (uint i = 0u; i < SUM_ELEMENTS; i++) {
                uint key = first_key + block * BLOCK_COLUMNS + sum_column(i);
                row_rules row = rules[r][slot_of(i)];
                if (bounds)
                    scores[r][block][i] = bounded_score(PASS, row, key, tile.kv_len, scores[r][block][i]);
                else
                    scores[r][block][i] = score_of(PASS, row, key, tile.kv_len, scores[r][block][i]);
            }
        }
    }
}

/* A maximum moves only when a score passes it by more than the slack, so most steps need neither
 * shuffles nor a rescale. The result is the same: the weights just reach beyond 1. */
void update_maxima(CONTEXT)
{
    float highest[ROW_BLOCKS][SUM_SLOTS] = maxima;
    bool must_move = false;
    UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
        UNROLL for (uint block = 0u; block < KEY_BLOCKS; block++) {
            UNROLL for (uint i = 0u; i < SUM_ELEMENTS; i++)
                highest[r][slot_of(i)] = max(highest[r][slot_of(i)], scores[r][block][i]);
        }
        UNROLL for (uint slot = 0u; slot < SUM_SLOTS; slot++) {
            bool passes = highest[r][slot] - maxima[r][slot] > args.max_slack;
            must_move = must_move || passes;
        }
    }
    if (!subgroupAny(must_move))
        return;
    UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
        float shrink[SUM_SLOTS];
        UNROLL for (uint slot = 0u; slot < SUM_SLOTS; slot++) {
            float top = combine_row(highest[r][slot], false);
            top = top - maxima[r][slot] > args.max_slack ? top : maxima[r][slot];
            shrink[slot] = score_weight(maxima[r][slot], top, args.log2_scale);
            maxima[r][slot] = top;
            sums[r][slot] *= shrink[slot];
        }
        UNROLL for (uint block = 0u; block < OUT_BLOCKS; block++)
            totals[r][block] = scale_rows(totals[r][block], shrink);
    }
}

register_operand weigh_keys(CONTEXT, uint r, uint depth)
{
    float weights[HANDED_ELEMENTS];
    UNROLL for (uint i = 0u; i < HANDED_ELEMENTS; i++) {
        uint slot = slot_of(i % SUM_ELEMENTS);
        float score = scores[r][depth * SUMS_PER_OPERAND + i / SUM_ELEMENTS][i % SUM_ELEMENTS];
        weights[i] = score_weight(score, maxima[r][slot], args.log2_scale);
        sums[r][slot] += weights[i];
    }
    return hand_over(weights);
}

void multiply_values(CONTEXT)
{
    UNROLL for (uint depth = 0u; depth < STEP_KEYS / BLOCK_DEPTH; depth++) {
        register_operand weights[ROW_BLOCKS];
        UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++)
            weights[r] = weigh_keys(PASS, r, depth);
        UNROLL for (uint block = 0u; block < OUT_BLOCKS; block++) {
            memory_operand value;
            coopMatLoad(value, pool, V_START + depth * BLOCK_DEPTH * V_PITCH + block * BLOCK_COLUMNS / 8u,
                        V_PITCH, DEPTH_OUTER);
            UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++)
                totals[r][block] = multiply_add(weights[r], value, totals[r][block]);
        }
    }
}

void store_row_block(uint r, row_targets targets, uint dtype, bool in_pairs)
{
    UNROLL for (uint block = 0u; block < OUT_BLOCKS; block++)
        store_sums(totals[r][block], targets, first_out_column + block * BLOCK_COLUMNS, VALUE_SIZE,
                   dtype, in_pairs);
}

void store_rows(CONTEXT, uint part)
{
    UNROLL for (uint r = 0u; r < ROW_BLOCKS; r++) {
        row_targets targets;
        UNROLL for (uint slot = 0u; slot < SUM_SLOTS; slot++) {
            uint index = first_row_of(r) + slot_row(slot);
            row_output target = close_row(PASS, tile, part, index, maxima[r][slot],
                                          combine_row(sums[r][slot], true),
                                          first_out_column + sum_column(0u) == 0u);
            targets.exists[slot] = index < tile.row_count;
            targets.address[slot] = target.address;
            targets.factor[slot] = target.factor;
        }
        if (args.split_count > 1u)
            store_row_block(r, targets, DTYPE_F32, SUM_HAS_PAIRS);
        else if (SUM_HAS_PAIRS && IS_ALIGNED)
            store_row_block(r, targets, Q_DTYPE, true);
        else
            store_row_block(r, targets, Q_DTYPE, false);
    }
}

void attend(CONTEXT, uint group)
{
    uint part = group / SLICE_COUNT;
    first_out_column = group % SLICE_COUNT * SLICE_COLUMNS;
    tile = locate_tile(PASS, args.first_tile + part / args.split_count);
    keys = locate_keys(PASS, tile, part % args.split_count, STEP_KEYS);
    /* In decoding, subgroups without rows only help to load. */
    bool has_rows = IS_DECODING == 0 || first_row_of(0u) < tile.row_count;

    if (keys.begin < keys.end)
        start_loading(PASS, VIEW_K, keys.begin);
    start_rows(PASS);
    KEEP_LOOP for (uint key = keys.begin; key < keys.end; key += STEP_KEYS) {
        finish_loading(PASS, VIEW_K, key);
        start_loading(PASS, VIEW_V, key);
        barrier();
        if (has_rows) {
            multiply_keys();
            adjust_scores(PASS, key, false);
            if (!step_is_plain(keys, key, STEP_KEYS))
                adjust_scores(PASS, key, true);
            update_maxima(PASS);
        }
        finish_loading(PASS, VIEW_V, key);
        /* After the last step this reads one row again and again, which costs no bandwidth. */
        start_loading(PASS, VIEW_K, key + STEP_KEYS < keys.end ? key + STEP_KEYS : tile.kv_len);
        barrier();
        if (has_rows)
            multiply_values(PASS);
    }
    store_rows(PASS, part);
}

DEFINE_ENTRY(attend)
