/* The argument block and the result of the kernel that measures a matrix layout. */
#ifndef AK_KERNELS_MATRIX_PROBE_ARGS_H
#define AK_KERNELS_MATRIX_PROBE_ARGS_H

/* The result is 32-bit words: for the accumulator, A and B, for each lane, PROBE_SLOTS words. The
 * first is the lane's element count; the next are each element's row << 8 | column. */
#define PROBE_USES 3
#define PROBE_MAX_LANES 64
#define PROBE_SLOTS 65

STRUCT(matrix_probe_args)
{
    tensor_view views[1];
};

#endif
