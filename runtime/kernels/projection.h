/* The products between hidden states, the output weight and a chunk of logits. A group makes one
 * tile. A long sum goes on in a later step, from the f32 sums that this one leaves. */
#include "runtime/kernels/form_io.h"

#include "runtime/kernels/vocabulary_args.h"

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

FUNCTION void project(CONTEXT, uint group)
{
    uint row_tiles = DIVIDE_UP(args.rows, TILE);
    uint first_row = group % row_tiles * TILE;
    uint first_column = group / row_tiles * TILE;
    uint column = first_column + TILE_COLUMN;
    uint end_row = column < args.columns ? smaller(first_row + TILE_ROW + 8u, args.rows) : 0u;

    clear_sums(PASS);
    UNROLLED_FOR (uint r = 0u; r < 8u; r++) {
        uint row = first_row + TILE_ROW + r;
        if (args.continues != 0u && row < end_row)
            self.sums[r] = load_vector(ROW_OF(PROJECTION_SUMS, row), column, DTYPE_F32);
    }
    factor own = FACTOR(PROJECTION_RIGHT, args.right_form, first_column, args.columns);
    if (STAGES_LEFT)
        own = FACTOR(PROJECTION_LEFT, args.left_form, first_row, args.rows);
    KEPT_FOR (uint first = 0u; first < args.depth; first += SLICE) {
        stage_patch(PASS, own, first);
        group_barrier();
        multiply_slice(PASS, STAGED_LEFT);
        group_barrier();
    }
    KEPT_FOR (uint row = first_row + TILE_ROW; row < end_row; row++) {
        float4 sums = take_top_row(PASS);
        if (args.finishes != 0u)
            store_four(ROW_OF(PROJECTION_OUT, row), column, args.columns, DTYPE, args.aligned != 0u,
                       sums);
        else
            store_vector(ROW_OF(PROJECTION_SUMS, row), column, DTYPE_F32, sums);
    }
}

DEFINE_ENTRY(project)
