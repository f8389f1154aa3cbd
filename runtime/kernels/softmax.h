/* Softmax and log-softmax.
 *
 * ROW_THREADS threads hold one segment of a row in registers, THREAD_VECTORS vectors each, and a
 * group holds as many segments as it has threads for. A row of one segment is read once and written
 * once. A wider one is measured by one dispatch and normalised by the next. */
#include "runtime/kernels/scores.h"

#include "runtime/kernels/softmax_args.h"

DECLARE_ARGS(softmax_args);

#define GROUP_SEGMENTS (GROUP_THREADS / ROW_THREADS)
#define SEGMENT_WIDTH (ROW_THREADS * THREAD_VECTORS * 4)
#define LANE (thread_index() % ROW_THREADS)

/* Threads first combine in clusters, by shuffles where there are any. */
#if SUBGROUP_SIZE
#define WIDEST_CLUSTER SUBGROUP_SIZE
#else
#define WIDEST_CLUSTER 16
#endif
#if ROW_THREADS < WIDEST_CLUSTER
#define CLUSTER ROW_THREADS
#else
#define CLUSTER WIDEST_CLUSTER
#endif

STRUCT(group_memory) {
    float threads[GROUP_THREADS];
    float clusters[GROUP_THREADS / CLUSTER];
};

STRUCT(thread_state) {
    float4 scores[THREAD_VECTORS];
    uint first_column;
};

DECLARE_STATE();

FUNCTION float combine(float a, float b, bool adds)
{
    return adds ? a + b : fmax(a, b);
}

#if SUBGROUP_SIZE
FUNCTION float combine_lanes(float value, uint bit, bool adds)
{
    return bit < CLUSTER ? combine(value, lane_xor(value, bit), adds) : value;
}
#endif

/* The sum or maximum over the threads of a segment. */
FUNCTION float reduce(CONTEXT, float value, bool adds)
{
#if SUBGROUP_SIZE
    /* Not a loop, which NVIDIA's compiler would keep. */
    value = combine_lanes(combine_lanes(combine_lanes(value, 1u, adds), 2u, adds), 4u, adds);
    value = combine_lanes(combine_lanes(combine_lanes(value, 8u, adds), 16u, adds), 32u, adds);
    value = combine_lanes(value, 64u, adds);
#elif ROW_THREADS > 1
    scratch.threads[thread_index()] = value;
    group_barrier();
    uint first_thread = thread_index() / CLUSTER * CLUSTER;
    value = scratch.threads[first_thread];
    UNROLL for (uint i = 1u; i < CLUSTER; i++)
        value = combine(value, scratch.threads[first_thread + i], adds);
#endif
#if ROW_THREADS > CLUSTER
    if (thread_index() % CLUSTER == 0u)
        scratch.clusters[thread_index() / CLUSTER] = value;
    group_barrier();
    uint first_cluster = (thread_index() - LANE) / CLUSTER;
    value = scratch.clusters[first_cluster];
    UNROLL for (uint i = 1u; i < ROW_THREADS / CLUSTER; i++)
        value = combine(value, scratch.clusters[first_cluster + i], adds);
#endif
#if ROW_THREADS > SUBGROUP_SIZE && ROW_THREADS > 1
    /* Spare threads read a row's last elements too, which in place must precede their stores. */
    global_barrier();
#endif
    return value;
}

FUNCTION uint64_t address_of(CONTEXT, uint view, uint row)
{
    uint outer = row / args.row_count;
    return row_address(args.views[view], outer / args.head_count, outer % args.head_count,
                       row % args.row_count);
}

FUNCTION float score_of(CONTEXT, float x, uint64_t mask_row, uint column)
{
    float score = masked_score(x * args.scale, mask_row, smaller(column, args.width - 1u) * args.mask_step);
    return column >= args.width || is_minus_infinity(x) ? HIDDEN_SCORE : score;
}

#define COLUMN_OF(vector) (self.first_column + (vector)*ROW_THREADS * 4u)

FUNCTION void load_segment(CONTEXT, uint row)
{
    uint64_t x_row = address_of(PASS, SOFTMAX_X, row);
    uint64_t mask_row = address_of(PASS, SOFTMAX_MASK, row);
    if (args.aligned != 0u) {
        UNROLL for (uint v = 0u; v < THREAD_VECTORS; v++)
            self.scores[v] = load_four(x_row, COLUMN_OF(v), args.width, X_DTYPE, true);
    } else {
        UNROLL for (uint v = 0u; v < THREAD_VECTORS; v++)
            self.scores[v] = load_four(x_row, COLUMN_OF(v), args.width, X_DTYPE, false);
    }
    UNROLL for (uint v = 0u; v < THREAD_VECTORS; v++) {
        float4 x = self.scores[v];
        self.scores[v] = make_float4(score_of(PASS, x.x, mask_row, COLUMN_OF(v)),
                                     score_of(PASS, x.y, mask_row, COLUMN_OF(v) + 1u),
                                     score_of(PASS, x.z, mask_row, COLUMN_OF(v) + 2u),
                                     score_of(PASS, x.w, mask_row, COLUMN_OF(v) + 3u));
    }
}

FUNCTION float4 weights_of(float4 scores, float maximum)
{
    return fast_exp2((scores - maximum) * LOG2_E);
}

/* This thread's share of the statistics that the measuring pass left for the row. */
FUNCTION float2 gather_stats(uint64_t stats, uint segment_count)
{
    float2 merged = make_float2(LOWEST_SCORE, 0.0f);
    KEEP_LOOP for (uint segment = LANE; segment < segment_count; segment += ROW_THREADS) {
        uint2 bits = load_u32x2(stats + segment * SEGMENT_STATS_BYTES);
        float maximum = fmax(merged.x, float_of(bits.x));
        float added = float_of(bits.y) * score_weight(float_of(bits.x), maximum, LOG2_E);
        merged = make_float2(maximum, merged.y * score_weight(merged.x, maximum, LOG2_E) + added);
    }
    return merged;
}

/* This thread's maximum, and its sum relative to that. */
FUNCTION float2 measure_scores(CONTEXT)
{
    float4 maxima = splat4(LOWEST_SCORE);
    UNROLL for (uint v = 0u; v < THREAD_VECTORS; v++)
        maxima = fmax(maxima, self.scores[v]);
    float maximum = fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w));
    float4 sums = splat4(0.0f);
    UNROLL for (uint v = 0u; v < THREAD_VECTORS; v++)
        sums += weights_of(self.scores[v], maximum);
    return make_float2(maximum, (sums.x + sums.y) + (sums.z + sums.w));
}

FUNCTION float log_result(float score, float maximum, float log_sum)
{
    float result = (score - maximum) - log_sum;
    return float_of(bits_of(score) == bits_of(HIDDEN_SCORE) ? MINUS_INFINITY_BITS : bits_of(result));
}

FUNCTION void store_segment(CONTEXT, uint row, float maximum, float sum)
{
    uint64_t out_row = address_of(PASS, SOFTMAX_OUT, row);
    sum = sum == 0.0f ? 1.0f : sum;
    float adjustment = IS_LOG != 0 ? log(sum) : 1.0f / sum;
    UNROLL for (uint v = 0u; v < THREAD_VECTORS; v++) {
        float4 s = self.scores[v];
#if IS_LOG
        float4 result =
            make_float4(log_result(s.x, maximum, adjustment), log_result(s.y, maximum, adjustment),
                        log_result(s.z, maximum, adjustment), log_result(s.w, maximum, adjustment));
#else
        float4 result = weights_of(s, maximum) * adjustment;
#endif
        store_four(out_row, COLUMN_OF(v), args.width, X_DTYPE, args.aligned != 0u, result);
    }
}

FUNCTION void normalise(CONTEXT, uint group)
{
    uint index = group * GROUP_SEGMENTS + thread_index() / ROW_THREADS;
    uint segment = index % args.segment_count;
    uint row = args.first_row + index / args.segment_count;
    bool exists = row < args.end_row;
    uint64_t stats = args.views[SOFTMAX_WORKSPACE].address + (index - segment) * SEGMENT_STATS_BYTES;

    self.first_column = segment * SEGMENT_WIDTH + LANE * 4u;
    float2 own = make_float2(LOWEST_SCORE, 0.0f);
    if (exists) {
        load_segment(PASS, row);
        if (args.pass == PASS_NORMALISE)
            own = gather_stats(stats, args.segment_count);
        else
            own = measure_scores(PASS);
    }
    float maximum = reduce(PASS, own.x, false);
    float sum = reduce(PASS, own.y * score_weight(own.x, maximum, LOG2_E), true);

    if (exists && args.pass != PASS_MEASURE)
        store_segment(PASS, row, maximum, sum);
    if (exists && args.pass == PASS_MEASURE && LANE == 0u)
        store_u32x2(stats + segment * SEGMENT_STATS_BYTES, make_uint2(bits_of(maximum), bits_of(sum)));
}

DEFINE_ENTRY(normalise)
