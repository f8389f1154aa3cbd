/* Merges the partial results of split keys, in a fixed order.
 *
 * A group takes `merge_rounds` runs of a tile's vectors, row after row. A vector has 2 to the
 * `merge_lane_bits` threads. Each folds its share of the splits, and the first folds those. */
#include "runtime/ops/attention/kernels/attention_softmax.h"

#define ROW_VECTORS DIVIDE_UP(VALUE_SIZE, 4u)

STRUCT(partial_result)
{
    float4 total;
    float maximum;
    float sum;
};

STRUCT(group_memory)
{
    partial_result lanes[GROUP_THREADS];
};

STRUCT(thread_state)
{
    partial_result merged;
    partial_result loaded[MERGE_LOADS];
};

DECLARE_STATE();

FUNCTION void fold_loaded(CONTEXT)
{
    float maximum = self.merged.maximum;
    UNROLLED_FOR (uint i = 0u; i < MERGE_LOADS; i++)
        maximum = fmax(maximum, self.loaded[i].maximum);
    float shrink = score_weight(self.merged.maximum, maximum, args.log2_scale);
    self.merged.maximum = maximum;
    self.merged.sum *= shrink;
    self.merged.total *= shrink;
    UNROLLED_FOR (uint i = 0u; i < MERGE_LOADS; i++) {
        float weight = score_weight(self.loaded[i].maximum, maximum, args.log2_scale);
        self.merged.sum += self.loaded[i].sum * weight;
        self.merged.total += self.loaded[i].total * weight;
    }
}

/* Past the last split, that one comes again with a weight of 0. */
FUNCTION void fold_splits(CONTEXT, uint tile_number, uint row_index, uint column, uint lane)
{
    KEPT_FOR (uint first = lane; first < args.split_count;
              first += MERGE_LOADS << args.merge_lane_bits) {
        UNROLLED_FOR (uint i = 0u; i < MERGE_LOADS; i++) {
            uint split = first + (i << args.merge_lane_bits);
            uint partial = tile_number * args.split_count + smaller(split, args.split_count - 1u);
            uint64_t address = partial_address(PASS, partial, row_index);
            uint2 header = load_u32x2(address);
            self.loaded[i].maximum = split < args.split_count ? float_of(header.x) : HIDDEN_SCORE;
            self.loaded[i].sum = float_of(header.y);
            self.loaded[i].total = load_vector(address + PARTIAL_HEADER_BYTES, column, DTYPE_F32);
        }
        fold_loaded(PASS);
    }
}

FUNCTION void fold_lanes(CONTEXT, uint run_vectors)
{
    uint lane_count = 1u << args.merge_lane_bits;
    KEPT_FOR (uint first = 1u; first < lane_count; first += MERGE_LOADS) {
        UNROLLED_FOR (uint i = 0u; i < MERGE_LOADS; i++) {
            self.loaded[i] =
                scratch.lanes[smaller(first + i, lane_count - 1u) * run_vectors + thread_index()];
            self.loaded[i].maximum = first + i < lane_count ? self.loaded[i].maximum : HIDDEN_SCORE;
        }
        fold_loaded(PASS);
    }
}

FUNCTION void merge(CONTEXT, uint group)
{
    uint tile_number = QUOTIENT(group, merge_groups);
    attention_tile tile = locate_tile(PASS, args.first_tile + args.whole_tiles + tile_number);
    uint run_vectors = GROUP_THREADS >> args.merge_lane_bits;
    uint lane = (thread_index() << args.merge_lane_bits) / GROUP_THREADS;
    uint vector = (group - tile_number * args.merge_groups) * args.merge_rounds * run_vectors +
                  thread_index() - lane * run_vectors;
    KEPT_FOR (uint round = 0u; round < args.merge_rounds; round++, vector += run_vectors) {
        uint column = vector % ROW_VECTORS * 4u;
        attention_row row = locate_row(PASS, tile, vector / ROW_VECTORS);
        self.merged.maximum = LOWEST_SCORE;
        self.merged.sum = 0.0f;
        self.merged.total = splat4(0.0f);
        if (row.exists)
            fold_splits(PASS, tile_number, vector / ROW_VECTORS, column, lane);
        scratch.lanes[thread_index()] = self.merged;
        group_barrier(); /* several lanes come with one round, so none follows */
        if (row.exists && lane == 0u) {
            fold_lanes(PASS, run_vectors);
            float factor =
                finish_row(PASS, row, self.merged.maximum, self.merged.sum, column == 0u);
            store_four(ADDRESS_OF_ROW(VIEW_OUT, row), column, VALUE_SIZE, Q_DTYPE,
                       CALL_IS(CALL_ALIGNED), self.merged.total * factor);
        }
    }
}

DEFINE_ENTRY(merge)
