/* The rows of the variant table. Each is defined beside the code that designs its kernel. */
#ifndef AK_PLAN_VARIANT_TABLE_H
#define AK_PLAN_VARIANT_TABLE_H

#include "plan/variant.h"

extern const ak_variant ak_attention_matrix_variant;
extern const ak_variant ak_attention_wmma_variant;
extern const ak_variant ak_attention_cpu_variant;
extern const ak_variant ak_attention_portable_variant;
extern const ak_variant ak_attention_wmma_emulated_variant;
extern const ak_variant ak_backward_matrix_variant;
extern const ak_variant ak_backward_portable_variant;
extern const ak_variant ak_softmax_subgroup_variant;
extern const ak_variant ak_softmax_portable_variant;
extern const ak_variant ak_matmul_matrix_variant;
extern const ak_variant ak_matmul_portable_variant;
extern const ak_variant ak_softmax_backward_subgroup_variant;
extern const ak_variant ak_softmax_backward_portable_variant;
extern const ak_variant ak_kv_append_portable_variant;
extern const ak_variant ak_linear_chunked_variant;
extern const ak_variant ak_linear_cumsum_variant;
extern const ak_variant ak_cross_entropy_portable_variant;
extern const ak_variant ak_sample_portable_variant;

#endif
