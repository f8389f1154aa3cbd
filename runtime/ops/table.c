/* The one list of operations and their variants. */
#include "ops/attention/append.h"
#include "ops/attention/backward.h"
#include "ops/delta/plan.h"
#include "ops/linear/plan.h"
#include "ops/logits/plan.h"
#include "ops/matmul/plan.h"
#include "ops/softmax/plan.h"
#include "plan/matrix_product.h"

#define VARIANTS(...)                       \
    .variants = (const ak_variant *const[]) \
    {                                       \
        __VA_ARGS__, NULL                   \
    }

const ak_operation_row ak_operations[] = {
    {AK_OP_ATTENTION, "attention",
     VARIANTS(&ak_attention_matrix_variant, &ak_attention_wmma_variant, &ak_attention_cpu_variant,
              &ak_attention_portable_variant, &ak_attention_wmma_emulated_variant),
     ak_attention_candidates},
    {AK_OP_ATTENTION_BACKWARD, "attention-backward",
     VARIANTS(&ak_backward_matrix_variant, &ak_backward_wmma_variant, &ak_backward_cpu_variant,
              &ak_backward_portable_variant, &ak_backward_wmma_emulated_variant),
     ak_backward_candidates},
    {AK_OP_SOFTMAX, "softmax", VARIANTS(&ak_softmax_subgroup_variant, &ak_softmax_portable_variant),
     ak_softmax_candidates},
    {AK_OP_SOFTMAX_BACKWARD, "softmax-backward",
     VARIANTS(&ak_softmax_backward_subgroup_variant, &ak_softmax_backward_portable_variant)},
    {AK_OP_MATMUL, "matmul",
     VARIANTS(&ak_matmul_matrix_variant, &ak_matmul_wmma_variant, &ak_matmul_portable_variant,
              &ak_matmul_wmma_emulated_variant),
     ak_product_candidates},
    {AK_OP_KV_APPEND, "kv-append", VARIANTS(&ak_kv_append_portable_variant)},
    {AK_OP_LINEAR_ATTENTION, "linear-attention",
     VARIANTS(&ak_linear_matrix_variant, &ak_linear_wmma_variant, &ak_linear_chunked_variant,
              &ak_linear_cumsum_variant, &ak_linear_wmma_emulated_variant),
     ak_linear_candidates},
    {AK_OP_DELTA_RULE, "delta-rule",
     VARIANTS(&ak_delta_matrix_variant, &ak_delta_wmma_variant, &ak_delta_subgroup_variant,
              &ak_delta_portable_variant, &ak_delta_wmma_emulated_variant),
     ak_delta_candidates},
    {AK_OP_CROSS_ENTROPY, "cross-entropy",
     VARIANTS(&ak_cross_entropy_matrix_variant, &ak_cross_entropy_wmma_variant,
              &ak_cross_entropy_portable_variant, &ak_cross_entropy_wmma_emulated_variant),
     ak_product_candidates},
    {AK_OP_SAMPLE, "sample",
     VARIANTS(&ak_sample_matrix_variant, &ak_sample_wmma_variant, &ak_sample_portable_variant,
              &ak_sample_wmma_emulated_variant),
     ak_product_candidates},
    {0},
};
