/* The products between hidden states, the output weight and a chunk of logits. A group makes one
 * tile. A long sum goes on in a later launch, from the f32 sums that this one leaves. */
#include "runtime/kernels/form_io.h"

#include "runtime/ops/logits/kernels/logits_args.h"

DECLARE_ARGS(projection_args);

STRUCT(group_memory)
{
    float4 staged[STAGED_VECTORS];
};

STRUCT(thread_state)
{
    float4 sums[8];
};

DECLARE_STATE();

FUNCTION float4 prepare_factor(CONTEXT, float4 value, uint form)
{
    return value;
}

#include "runtime/kernels/tile_product.h"

#define ROW_OF(view, row) row_address(args.views[view], 0u, 0u, row)
#define FACTOR(view, form, first, size) \
    factor_of(args.views[view].address, args.views[view].row_stride, form, first, size, args.depth)

#define PATCH_DEPTH (thread_index() % TILE / TILE_VECTORS * 4u)

/* A bit for each row of this thread's patch of hidden states whose target is ignored. Such a row
 * may hold anything, and its gradient of 0 would not hide NaN. */
FUNCTION uint find_ignored_rows(CONTEXT, uint first_depth)
{
    uint ignored = 0u;
    if (args.has_targets != 0u && !STAGES_LEFT) {
        UNROLLED_FOR (uint i = 0u; i < 4u; i++) {
            uint row = smaller(first_depth + PATCH_DEPTH + i, args.depth - 1u);
            if (to_int(load_u32(ROW_OF(PROJECTION_TARGETS, row))) == IGNORED_TARGET)
                ignored |= 1u << i;
        }
    }
    return ignored;
}

FUNCTION void clear_staged_rows(CONTEXT, uint rows)
{
    uint at = STAGED_RIGHT + PATCH_DEPTH * TILE_PITCH + thread_index() % TILE_VECTORS;
    UNROLLED_FOR (uint i = 0u; i < 4u; i++) {
        if ((rows >> i & 1u) != 0u)
            scratch.staged[at + i * TILE_PITCH] = splat4(0.0f);
    }
}

FUNCTION void project(CONTEXT, uint group)
{
    uint row_tiles = DIVIDE_UP(args.row_count, TILE);
    uint first_row = group % row_tiles * TILE;
    uint first_column = group / row_tiles * TILE;
    uint column = first_column + TILE_COLUMN;
    uint end_row =
        column < args.column_count ? smaller(first_row + TILE_ROW + 8u, args.row_count) : 0u;

    clear_sums(PASS);
    UNROLLED_FOR (uint r = 0u; r < 8u; r++) {
        uint row = first_row + TILE_ROW + r;
        if (args.continues != 0u && row < end_row)
            self.sums[r] = load_vector(ROW_OF(PROJECTION_SUMS, row), column, DTYPE_F32);
    }
    factor own = FACTOR(PROJECTION_RIGHT, args.right_form, first_column, args.column_count);
    if (STAGES_LEFT)
        own = FACTOR(PROJECTION_LEFT, args.left_form, first_row, args.row_count);
    KEPT_FOR (uint first = 0u; first < args.depth; first += SLICE) {
        uint ignored = find_ignored_rows(PASS, first);
        stage_patch(PASS, own, first);
        clear_staged_rows(PASS, ignored);
        group_barrier();
        multiply_slice(PASS, STAGED_LEFT);
        group_barrier();
    }
    KEPT_FOR (uint row = first_row + TILE_ROW; row < end_row; row++) {
        float4 sums = take_top_row(PASS);
        if (args.finishes != 0u)
            store_four(ROW_OF(PROJECTION_OUT, row), column, args.column_count, DTYPE,
                       args.aligned != 0u, sums);
        else
            store_vector(ROW_OF(PROJECTION_SUMS, row), column, DTYPE_F32, sums);
    }
}

DEFINE_ENTRY(project)
