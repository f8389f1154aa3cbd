/* Where a group's tile of a matrix product starts. */
#ifndef AK_KERNELS_OUTPUT_TILE_H
#define AK_KERNELS_OUTPUT_TILE_H

STRUCT(output_tile)
{
    uint batch, head;
    uint first_row, first_column;
};

#endif
