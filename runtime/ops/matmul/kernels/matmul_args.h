/* The argument block of the matrix product kernels. */
#ifndef AK_KERNELS_MATMUL_ARGS_H
#define AK_KERNELS_MATMUL_ARGS_H

#define MATMUL_A 0
#define MATMUL_B 1
#define MATMUL_OUT 2
#define MATMUL_VIEW_COUNT 3

STRUCT(matmul_args)
{
    tensor_view views[MATMUL_VIEW_COUNT];
    uint32_t row_count;    /* M */
    uint32_t column_count; /* N */
    uint32_t depth;        /* K */
    uint32_t head_count;   /* the size of the second axis */

    uint32_t aligned_views; /* a bit for each view whose rows are whole, aligned 16-byte chunks */
    float scale;
    uint32_t padding0;
    uint32_t padding1;
};

#endif
