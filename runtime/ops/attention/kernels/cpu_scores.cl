/* A step's scores in a CPU's vectors: attention_softmax.h and dropout.h, for LANES pairs at once.
 *
 * They lie in up to LINE_COUNT lines of LINE_VECTORS vectors. With KEYS_IN_LANES a line is a query
 * and each of its lanes a key. Without, a line is a key and each lane a query. */
#include "runtime/ops/attention/kernels/hidden_keys.h"

#include "cl/vectors_cpu.cl"

#define LINE_LANES (LINE_VECTORS * LANES)
#define QUERY_COUNT (KEYS_IN_LANES != 0 ? LINE_COUNT : LINE_LANES)
#define PADDED(size) (DIVIDE_UP(size, 8u) * 8u) /* to whole loads, and so to whole blocks */

#define EACH_VECTOR(v) IN_REGISTERS for (uint v = 0u; v < LINE_VECTORS; v++)
#define EACH_UP_TO(count, i) IN_REGISTERS for (uint i = 0u; i < (count); i++)

typedef union {
    floats vectors[LINE_VECTORS];
    float4 fours[LINE_LANES / 4u];
    float lanes[LINE_LANES];
} line;

/* A float for each query, or an integer's bits. */
typedef union {
    floats vectors[DIVIDE_UP(QUERY_COUNT, LANES)];
    float each[QUERY_COUNT];
} query_numbers;

STRUCT(score_rules)
{
    line mask[MASK_DTYPE != 0 ? LINE_COUNT : 1]; /* a boolean one as 0 and -infinity */
    query_numbers positions, slopes, seeds[2];
    uint64_t mask_rows[QUERY_COUNT];
};

STRUCT(score_step)
{
    uint first_key;
    uint line_count;
    uint end_key; /* those from here on are hidden */
    bool is_masked;
    bool is_plain;
};

STRUCT(group_memory)
{
    uint unused;
};

FUNCTION void set_rules(CONTEXT, score_rules *rules, uint index, attention_tile tile,
                        attention_row query)
{
    row_rules own = load_row_rules(PASS, query);
    rules->positions.each[index] = as_float(own.position);
    rules->slopes.each[index] = own.slope;
    rules->mask_rows[index] = own.mask_row;
#if HAS_DROPOUT
    uint2 seed = seed_of_row(PASS, tile, query);
    rules->seeds[0].each[index] = as_float(seed.x);
    rules->seeds[1].each[index] = as_float(seed.y);
#endif
}

/* The rows of K or V for `count` keys, going forward. */
FUNCTION void locate_key_rows(CONTEXT, uint64_t *addresses, attention_tile tile, key_range keys,
                              uint view, uint first_key, uint count)
{
    for (uint index = 0u; index < count; index++)
        addresses[index] = key_address(PASS, tile, keys, view, first_key + index);
}

/* For vector `v` of line `index`, as in all that follows. */
FUNCTION floats of_queries(const query_numbers *numbers, uint index, uint v)
{
    return KEYS_IN_LANES != 0 ? (floats)(numbers->each[index]) : numbers->vectors[v];
}

FUNCTION ints keys_of(score_step step, uint index, uint v)
{
    return to_int(step.first_key) +
           (KEYS_IN_LANES != 0 ? lane_numbers() + to_int(v * LANES) : (ints)(to_int(index)));
}

/* Eight numbers of each of four queries become those queries' lanes of eight lines. */
FUNCTION void transpose_into(line *lines, uint four, const float8 *eights)
{
    float4 low[4], high[4];
    EACH_UP_TO (4u, i) {
        low[i] = eights[i].lo;
        high[i] = eights[i].hi;
    }
    transpose_four(low);
    transpose_four(high);
    EACH_UP_TO (4u, i) {
        lines[i].fours[four] = low[i];
        lines[4u + i].fours[four] = high[i];
    }
}

/* Keys past the end repeat the last. */
FUNCTION float8 load_mask_eight(CONTEXT, uint64_t row, uint key, uint end_key)
{
    if (args.mask_key_stride == 1u && key + 8u <= end_key) {
        if (MASK_DTYPE != DTYPE_BOOL)
            return load_eight(row, key, 8u, MASK_DTYPE);
        int8 shows = convert_int8(vload8(0, POINTER(const uchar, row + key)));
        return shows != 0 ? (float8)(0.0f) : (float8)(-INFINITY);
    }
    float terms[8];
    KEPT_FOR (uint i = 0u; i < 8u; i++) {
        uint column = smaller(key + i, end_key - 1u) * args.mask_key_stride;
        terms[i] = MASK_DTYPE != DTYPE_BOOL      ? load_element(row, column, MASK_DTYPE)
                   : load_u8(row + column) != 0u ? 0.0f
                                                 : -INFINITY;
    }
    return vload8(0, terms);
}

/* Returns false if it hides the whole step. */
FUNCTION bool load_mask(CONTEXT, score_rules *rules, score_step step)
{
    if (MASK_DTYPE == 0 || !step.is_masked)
        return true;
    int8 shown = 0;
#if KEYS_IN_LANES
    KEPT_FOR (uint index = 0u; index < step.line_count; index++) {
        for (uint lane = 0u; lane < LINE_LANES; lane += 8u) {
            float8 terms =
                load_mask_eight(PASS, rules->mask_rows[index], step.first_key + lane, step.end_key);
            shown |= terms != -INFINITY;
            if (lane + 8u <= LINE_LANES)
                vstore8(terms, 0, &rules->mask[index].lanes[lane]);
            else
                rules->mask[index].fours[lane / 4u] = terms.lo;
        }
    }
#else
    KEPT_FOR (uint four = 0u; four < LINE_LANES / 4u; four++) {
        KEPT_FOR (uint index = 0u; index < step.line_count; index += 8u) {
            float8 terms[4];
            EACH_UP_TO (4u, i) {
                terms[i] = load_mask_eight(PASS, rules->mask_rows[4u * four + i],
                                           step.first_key + index, step.end_key);
                shown |= terms[i] != -INFINITY;
            }
            transpose_into(&rules->mask[index], four, terms);
        }
    }
#endif
    return any(shown);
}

FUNCTION floats visible_scores(floats scores)
{
    return scores < LOWEST_SCORE ? (floats)(LOWEST_SCORE) : scores;
}

/* As safe_tanh. */
FUNCTION floats vector_tanh(floats x)
{
    floats square = x * x;
    floats series =
        -1.0f / 3.0f +
        square * (2.0f / 15.0f + square * (-17.0f / 315.0f + square * (62.0f / 2835.0f)));
    floats decay = vector_exp2(vector_abs(x) * (-2.0f * LOG2_E));
    floats magnitude = (1.0f - decay) / (1.0f + decay);
    return square < 0.0625f ? x + x * square * series : (x < 0.0f ? -magnitude : magnitude);
}

/* As score_of and then bounded_score. */
FUNCTION floats scores_of(CONTEXT, const score_rules *rules, score_step step, uint index, uint v,
                          floats products)
{
    ints positions = as_ints(of_queries(&rules->positions, index, v));
    ints keys = keys_of(step, index, v);
    floats slopes = of_queries(&rules->slopes, index, v);
    floats scores = RAW_SCORES != 0 ? products : products * args.dot_scale;
    if (HAS_SOFTCAP != 0)
        scores = args.softcap * vector_tanh(scores);
    if (HAS_ALIBI != 0)
        scores -= slopes * vector_abs(JOIN(convert_, floats)(positions - keys));
    if (MASK_DTYPE != 0 && step.is_masked) {
        floats terms = rules->mask[index].vectors[v];
        scores += HAS_MASK_FACTORS != 0 ? visible_scores(slopes * terms) : terms;
        scores = terms == -INFINITY ? (floats)(HIDDEN_SCORE) : visible_scores(scores);
    } else if (RAW_SCORES == 0) {
        scores = visible_scores(scores);
    }
    if (step.is_plain)
        return scores;
    ints is_visible = (positions - args.window_left <= keys) &
                      (positions + args.window_right >= keys) & (keys < to_int(step.end_key));
    return is_visible ? scores : (floats)(HIDDEN_SCORE);
}

/* Turns a step's products into its scores, going forward. */
FUNCTION void apply_rules(CONTEXT, score_rules *rules, score_step step, line *products)
{
    if (RAW_SCORES != 0 && step.is_plain && !step.is_masked)
        return;
    load_mask(PASS, rules, step);
    KEPT_FOR (uint index = 0u; index < step.line_count; index++) {
        floats *vectors = products[index].vectors;
        for (uint v = 0u; v < LINE_VECTORS; v++)
            vectors[v] = scores_of(PASS, rules, step, index, v, vectors[v]);
    }
}

/* A weight of -0 marks a hidden key, whose row may hold anything. */
FUNCTION floats mark_hidden(floats weights, floats scores)
{
    return scores == HIDDEN_SCORE ? (floats)(-0.0f) : weights;
}

#define IS_MARKED(weight_bits) ((weight_bits) == INT_MIN)

/* `kept` where is_kept holds, and 0 elsewhere. */
FUNCTION floats unless_dropped(CONTEXT, const score_rules *rules, score_step step, uint index,
                               uint v, floats kept)
{
#if HAS_DROPOUT
    uints words = as_uints(of_queries(&rules->seeds[0], index, v)) +
                  as_uints(keys_of(step, index, v)) * GOLDEN_WORD;
    STIR(words, as_uints(of_queries(&rules->seeds[1], index, v)));
    return words >= args.least_kept ? kept : (floats)(0.0f);
#else
    return kept;
#endif
}

FUNCTION floats weights_of(CONTEXT, floats scores, floats maximum)
{
    return vector_exp2((scores - maximum) * args.log2_scale);
}

/* Turns a vector of scores into weights, going forward. Returns those before dropout. */
FUNCTION floats weigh(CONTEXT, const score_rules *rules, score_step step, line *scores, uint index,
                      uint v, floats maximum)
{
    floats *vector = &scores[index].vectors[v];
    floats weights = weights_of(PASS, *vector, maximum);
    *vector = mark_hidden(unless_dropped(PASS, rules, step, index, v, weights), *vector);
    return weights;
}
