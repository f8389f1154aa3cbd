/* Adds up the splits of dK and dV in a fixed order. A thread takes one vector of a tile. */
#include "runtime/ops/attention/kernels/backward_tile.h"

#define KEY_VECTORS (CARRIED_BYTES(HEAD_SIZE) / 16u)
#define ROW_VECTORS (KEY_PARTIAL_BYTES(HEAD_SIZE, VALUE_SIZE) / 16u)

STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    float4 sum;
};

DECLARE_STATE();

FUNCTION void merge(CONTEXT, uint group)
{
    uint tile_index = QUOTIENT(group, merge_groups);
    attention_tile tile = locate_key_tile(PASS, tile_index);
    uint item = (group - tile_index * args.merge_groups) * GROUP_THREADS + thread_index();
    uint row = item / ROW_VECTORS;
    uint vector = item % ROW_VECTORS;
    if (row >= tile.row_count)
        return;
    uint end = (tile_index + 1u) * args.split_count;
    self.sum = splat4(0.0f);
    KEPT_FOR (uint partial = end - args.split_count; partial < end; partial++)
        self.sum += load_vector(key_partial_address(PASS, smaller(partial, end - 1u), row),
                                4u * vector, DTYPE_F32);
    if (vector < KEY_VECTORS)
        store_four(gradient_address(PASS, tile, VIEW_DK, row), 4u * vector, HEAD_SIZE, Q_DTYPE,
                   CALL_IS(CALL_ALIGNED), self.sum);
    else
        store_four(gradient_address(PASS, tile, VIEW_DV, row), 4u * (vector - KEY_VECTORS),
                   VALUE_SIZE, Q_DTYPE, CALL_IS(CALL_ALIGNED), self.sum);
}

DEFINE_ENTRY(merge)
