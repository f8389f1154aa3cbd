/* Merges the partial results of split keys, in a fixed order.
 *
 * A group takes MERGE_COLUMNS columns of one row. Each thread folds every SPLIT_LANES-th split of
 * one vector, and the first thread of each vector folds those. */
#include "runtime/ops/attention/kernels/attention_softmax.h"

#define VECTOR_LANES (MERGE_COLUMNS / 4u)
#define SPLIT_LANES (GROUP_THREADS / VECTOR_LANES)
#define LOADS_IN_FLIGHT 4u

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
};

DECLARE_STATE();

FUNCTION void fold(CONTEXT, partial_result next)
{
    float maximum = fmax(self.merged.maximum, next.maximum);
    float old_weight = score_weight(self.merged.maximum, maximum, args.log2_scale);
    float new_weight = score_weight(next.maximum, maximum, args.log2_scale);
    self.merged.maximum = maximum;
    self.merged.sum = self.merged.sum * old_weight + next.sum * new_weight;
    self.merged.total = self.merged.total * old_weight + next.total * new_weight;
}

FUNCTION void fold_splits(CONTEXT, uint tile_index, uint row_index, uint column)
{
    KEPT_FOR (uint first = thread_index() / VECTOR_LANES; first < args.split_count;
              first += SPLIT_LANES * LOADS_IN_FLIGHT) {
        partial_result loaded[LOADS_IN_FLIGHT];
        UNROLLED_FOR (uint i = 0u; i < LOADS_IN_FLIGHT; i++) {
            uint split = first + i * SPLIT_LANES;
            uint part = tile_index * args.split_count + smaller(split, args.split_count - 1u);
            uint64_t address = partial_address(PASS, part, row_index);
            uint2 header = load_u32x2(address);
            loaded[i].maximum = split < args.split_count ? float_of(header.x) : HIDDEN_SCORE;
            loaded[i].sum = float_of(header.y);
            loaded[i].total = load_vector(address + PARTIAL_HEADER_BYTES, column, DTYPE_F32);
        }
        UNROLLED_FOR (uint i = 0u; i < LOADS_IN_FLIGHT; i++)
            fold(PASS, loaded[i]);
    }
}

FUNCTION void merge(CONTEXT, uint group)
{
    uint column_groups = DIVIDE_UP(VALUE_SIZE, MERGE_COLUMNS);
    uint column = group % column_groups * MERGE_COLUMNS + thread_index() % VECTOR_LANES * 4u;
    uint row_index = group / column_groups % args.partial_rows;
    uint tile_index = group / column_groups / args.partial_rows;
    attention_row row =
        locate_row(PASS, locate_tile(PASS, args.first_tile + tile_index), row_index);
    bool has_work = row.exists && column < VALUE_SIZE;

    self.merged.maximum = LOWEST_SCORE;
    self.merged.sum = 0.0f;
    self.merged.total = splat4(0.0f);
    if (has_work)
        fold_splits(PASS, tile_index, row_index, column);
    scratch.lanes[thread_index()] = self.merged;
    group_barrier();

    if (has_work && thread_index() < VECTOR_LANES) {
        for (uint lane = 1u; lane < SPLIT_LANES; lane++)
            fold(PASS, scratch.lanes[lane * VECTOR_LANES + thread_index()]);
        float factor = finish_row(PASS, row, self.merged.maximum, self.merged.sum, column == 0u);
        store_four(ADDRESS_OF_ROW(VIEW_OUT, row), column, VALUE_SIZE, Q_DTYPE,
                   CALL_IS(CALL_ALIGNED), self.merged.total * factor);
    }
}

DEFINE_ENTRY(merge)
