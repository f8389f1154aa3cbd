/* Shared by the host, GLSL and OpenCL C. Files in this folder keep to the subset that all accept;
 * shaders/prelude.glsl and cl/prelude.cl supply what differs. */
#ifndef AK_KERNELS_COMMON_H
#define AK_KERNELS_COMMON_H

#ifndef STRUCT
#include <stdint.h>
#define STRUCT(name)          \
    typedef struct name name; \
    struct name
#endif

/* Loops with a hint to the compiler. */
#define UNROLLED_FOR UNROLL for
#define KEPT_FOR KEEP_LOOP for
#define KEPT_WHILE KEEP_LOOP while

#define DTYPE_F32 1
#define DTYPE_F16 2
#define DTYPE_BF16 3
#define DTYPE_BOOL 5 /* the numbers above are those of formats/ */

/* Argument blocks hold an array of these, then 4-byte scalars up to a multiple of 16 bytes. That
 * lays them out alike in C, std140 and OpenCL. Strides are in bytes. */
STRUCT(tensor_view)
{
    uint64_t address;
    uint64_t batch_stride;
    uint64_t head_stride;
    uint64_t row_stride;
};

#endif
