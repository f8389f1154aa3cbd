/* A matrix product on matrix units. */
#ifndef AK_KERNELS_MATMUL_MATRIX_H
#define AK_KERNELS_MATMUL_MATRIX_H

#include "runtime/ops/matmul/kernels/matmul_tile.h"

#include "runtime/kernels/matrix_product.h"

LANE_FUNCTION void store_strip(CONTEXT, uint first_row)
{
    KEPT_FOR (uint n = LANE; n < BLOCK_ROWS * STRIP_VECTORS; n += LANE_COUNT)
        store_outputs(PASS, self.tile, first_row + n / STRIP_VECTORS,
                      PART_COLUMN + n % STRIP_VECTORS * 4u,
                      floats_of(scratch.pool[STRIP_ROW(n / STRIP_VECTORS) + n % STRIP_VECTORS]));
}

FUNCTION void run_group(CONTEXT, uint group)
{
    start_tile(PASS, locate_tile(PASS, group));
    multiply_tile(PASS);
    EACH_STRIP(store_strip);
}

#endif
