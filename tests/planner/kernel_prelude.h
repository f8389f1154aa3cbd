/* As much of the kernels' language as lets C run the headers that map groups to work, so that the
 * planner is held against the kernels' own text. Include kernel_epilogue.h after them.
 *
 * It stands in for tensor_io.h, whose vector arithmetic C lacks. */
#ifndef TESTS_PLANNER_KERNEL_PRELUDE_H
#define TESTS_PLANNER_KERNEL_PRELUDE_H
#define AK_KERNELS_TENSOR_IO_H

#include "kernels/common.h"
#include "planner/planner.h"

#include <math.h>

#define uint uint32_t

typedef struct uint2 {
    uint x, y;
} uint2;

typedef struct uint4 {
    uint x, y, z, w;
} uint4;

typedef struct float4 {
    float x, y, z, w;
} float4;

/* The argument block, and what a kernel has as defines or asks its language for. */
#define DECLARE_ARGS(type)          \
    typedef struct kernel_context { \
        type block;                 \
        uint constant;              \
        uint thread;                \
        uint first_column;          \
    } kernel_context
#define DECLARE_STATE() struct kernel_context
#define FUNCTION static inline
#define UNUSED __attribute__((unused))
#define CONTEXT UNUSED kernel_context *context
#define PASS context
#define args (context->block)
#define self (*context)
#define thread_index() (context->thread)
#define KEEP_LOOP
#define UNROLL

#define make_uint2(x, y) ((uint2){x, y})
#define make_uint4(x, y, z, w) ((uint4){x, y, z, w})
#define to_int(x) ((int)(x))
#define to_uint(x) ((uint)(x))
#define to_u64(x) ((uint64_t)(x))
#define min AK_MIN
#define max AK_MAX
#define smaller(a, b) AK_MIN((uint)(a), (uint)(b))
#define fast_exp2 exp2f
#define highest_bit(word) (31u - (uint)__builtin_clz(word))
#define lowest_bit(word) ((uint)__builtin_ctz(word))
#define count_bits(word) ((uint)__builtin_popcount(word))
#define DIVIDE_UP(a, b) (((a) + (b)-1) / (b))
#define row_address(view, batch, head, row)                                                     \
    ((view).address + to_u64(batch) * (view).batch_stride + to_u64(head) * (view).head_stride + \
     to_u64(row) * (view).row_stride)

#endif
