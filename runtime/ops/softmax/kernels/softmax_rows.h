/* How softmax and its backward pass share rows among threads, and reduce over them. Include it
 * after defining a thread_state with a `first_column`. */
#ifndef AK_KERNELS_SOFTMAX_ROWS_H
#define AK_KERNELS_SOFTMAX_ROWS_H

#include "runtime/ops/softmax/kernels/softmax_args.h"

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

STRUCT(group_memory)
{
    float threads[GROUP_THREADS];
    float clusters[GROUP_THREADS / CLUSTER];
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
    UNROLLED_FOR (uint i = 1u; i < CLUSTER; i++)
        value = combine(value, scratch.threads[first_thread + i], adds);
#endif
#if ROW_THREADS > CLUSTER
    if (thread_index() % CLUSTER == 0u)
        scratch.clusters[thread_index() / CLUSTER] = value;
    group_barrier();
    uint first_cluster = (thread_index() - LANE) / CLUSTER;
    value = scratch.clusters[first_cluster];
    UNROLLED_FOR (uint i = 1u; i < ROW_THREADS / CLUSTER; i++)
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
    if (row < args.row_count) /* spares a matrix the divisions */
        return row_address(args.views[view], 0u, 0u, row);
    uint outer = row / args.row_count;
    return row_address(args.views[view], outer / args.head_count, outer % args.head_count,
                       row % args.row_count);
}

#define COLUMN_OF(vector) (self.first_column + (vector)*ROW_THREADS * 4u)

STRUCT(row_segment)
{
    bool exists;
    uint row;
    uint64_t row_stats; /* in the workspace */
    uint64_t own_stats;
};

FUNCTION row_segment start_segment(CONTEXT, uint group)
{
    uint index = group * GROUP_SEGMENTS + thread_index() / ROW_THREADS;
    /* The second pass runs backwards, to start with what the first left in the cache. */
    uint count = (args.end_row - args.first_row) * args.segment_count;
    if (args.pass == PASS_NORMALISE && index < count)
        index = count - 1u - index;
    uint row = args.pass == PASS_WHOLE ? index : index / args.segment_count;
    uint segment = index - row * args.segment_count;
    self.first_column = segment * SEGMENT_WIDTH + LANE * 4u;

    row_segment part;
    part.row = args.first_row + row;
    part.exists = part.row < args.end_row;
    part.row_stats =
        args.views[SOFTMAX_WORKSPACE].address + (index - segment) * SEGMENT_STATS_BYTES;
    part.own_stats = part.row_stats + segment * SEGMENT_STATS_BYTES;
    return part;
}

#endif
