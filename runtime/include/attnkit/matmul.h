/* Batched matrix products, for the steps around attention and as its materialised baseline. */
#ifndef ATTNKIT_MATMUL_H
#define ATTNKIT_MATMUL_H

#include <attnkit/attnkit.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    AK_MATMUL_A_TRANSPOSED = 1 << 0, /* `a` is stored as (K, M) */
    AK_MATMUL_B_TRANSPOSED = 1 << 1, /* `b` is stored as (N, K) */
    AK_MATMUL_SCALE_SET = 1 << 2
};

/* out = scale * a b, summed in f32. The plan serves every size. */
typedef struct ak_matmul_desc {
    uint32_t struct_size;
    uint32_t flags;     /* AK_MATMUL_* */
    uint32_t dtype;     /* of `a`: f32, f16 or bf16 */
    uint32_t b_dtype;   /* default: `dtype` */
    uint32_t out_dtype; /* default: `dtype` */
    float scale;        /* default: 1 */
} ak_matmul_desc;

/* The three tensors have one rank, from 2 to 4, and the same sizes before their last two axes.
 * M, N and K are at most AK_MAX_LENGTH. `out` must not overlap an input. */
typedef struct ak_matmul_args {
    uint32_t struct_size;
    uint32_t flags;       /* none is defined */
    const ak_tensor *a;   /* (..., M, K) */
    const ak_tensor *b;   /* (..., K, N) */
    const ak_tensor *out; /* (..., M, N) */
} ak_matmul_args;

AK_API ak_status ak_matmul_plan(ak_device *device, const ak_matmul_desc *desc,
                                const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_matmul_run(ak_stream *stream, const ak_plan *plan, const ak_matmul_args *args);

#ifdef __cplusplus
}
#endif

#endif
