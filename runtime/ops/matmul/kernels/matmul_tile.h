/* Which TILE_ROWS x TILE_COLUMNS outputs a group of a matrix product owns. */
#ifndef AK_KERNELS_MATMUL_TILE_H
#define AK_KERNELS_MATMUL_TILE_H

#include "runtime/kernels/tensor_io.h"

#include "runtime/kernels/output_tile.h"

#include "runtime/ops/matmul/kernels/matmul_args.h"

DECLARE_ARGS(matmul_args);

#define IS_ALIGNED(view) (((args.aligned_views >> (view)) & 1u) != 0u)

FUNCTION output_tile locate_tile(CONTEXT, uint group)
{
    uint across = DIVIDE_UP(args.column_count, TILE_COLUMNS);
    uint down = DIVIDE_UP(args.row_count, TILE_ROWS);
    uint matrix_index = group / across / down;
    output_tile tile;
    tile.batch = matrix_index / args.head_count;
    tile.head = matrix_index % args.head_count;
    tile.first_row = group / across % down * TILE_ROWS;
    tile.first_column = group % across * TILE_COLUMNS;
    return tile;
}

/* Scales and stores four neighbouring sums, as far as they lie inside the output. */
FUNCTION void store_outputs(CONTEXT, output_tile tile, uint row, uint column, float4 sums)
{
    if (tile.first_row + row < args.row_count)
        store_four(row_address(args.views[MATMUL_OUT], tile.batch, tile.head, tile.first_row + row),
                   tile.first_column + column, args.column_count, OUT_DTYPE, IS_ALIGNED(MATMUL_OUT),
                   sums * args.scale);
}

#endif
