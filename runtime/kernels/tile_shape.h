/* The sizes of tile_product.h and the forms of its factors, for the planner and the kernels. */
#ifndef AK_KERNELS_TILE_SHAPE_H
#define AK_KERNELS_TILE_SHAPE_H

#define TILE_THREADS 128u
#define TILE 64u
#define SLICE 16u
#define TILE_VECTORS (TILE / 4u)
#define TILE_PITCH (TILE_VECTORS + 1u) /* spreads a transposed patch over the banks */
#define STAGED_LEFT 0u
#define STAGED_RIGHT (SLICE * TILE_PITCH)
#define STAGED_VECTORS (2u * SLICE * TILE_PITCH)

#define FORM_F32 1u /* whatever the program's DTYPE */
#define FORM_ROWS_ARE_DEPTH 2u
#define FORM_FEATURES 4u /* linear attention's feature map applies */

#endif
