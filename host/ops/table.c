#include "ops/table.h"

#include "ops/attention/cases.h"
#include "ops/delta/cases.h"
#include "ops/linear/cases.h"
#include "ops/logits/cases.h"
#include "ops/matmul/cases.h"
#include "ops/softmax/cases.h"

#include <string.h>

/* clang-format off */
const operation *const all_operations[] = {
    &attention_operation, &attention_backward_operation,
    &softmax_operation, &softmax_backward_operation, &log_softmax_operation,
    &kv_append_operation,
    &matmul_operation,
    &linear_attention_operation,
    &delta_rule_operation,
    &cross_entropy_operation, &sample_operation,
    NULL};

const case_suite *const all_suites[] = {
    &forward_suite, &features_suite, &softmax_suite, &edges_suite, &decode_suite, &prefill_suite,
    &backward_suite, &softmax_backward_suite, &tiny_backward_suite,
    &packed_suite, &window_suite, &variations_suite, &models_suite, &matmul_suite,
    &guards_suite, &softmax_guards_suite,
    &linear_suite, &delta_suite, &cross_entropy_suite, &sample_suite, &training_suite,
    NULL};

const case_builder *const shape_builder = &attention_builder;

#define PREFILL(d) SHAPE(1, 32, 32, 4096, 4096, d), CAUSAL
#define DECODE(d) SHAPE(1, 32, 8, 1, 32768, d), CAUSAL

/* What `attnkit compile` writes by default, and so what the tests build for AMD's GPUs. Between
 * them the rows must reach every kernel file, and the settings that need the most registers. */
static const test_case compile_cases[] = {
    ATTENTION("prefill-f16-64", PREFILL(64)),
    ATTENTION("prefill-f16-128", PREFILL(128)),
    ATTENTION("prefill-f16-256", PREFILL(256)),
    ATTENTION("prefill-bf16-64", PREFILL(64), .dtype = AK_BF16),
    ATTENTION("prefill-bf16-128", PREFILL(128), .dtype = AK_BF16),
    ATTENTION("prefill-bf16-256", PREFILL(256), .dtype = AK_BF16),
    ATTENTION("prefill-f32-128", PREFILL(128), .dtype = AK_F32),
    ATTENTION("prefill-f16-576", PREFILL(576), .value_head_size = 512),
    ATTENTION("rounded-q-128", PREFILL(128), .dtype = AK_F32, .k_dtype = AK_F16, .v_dtype = AK_F16, .mask_dtype = AK_F16,
              .options.own[ATTENTION_ROUND_Q].set = true),
    ATTENTION("dropout-f16-128", PREFILL(128), DROPOUT(0.1F, 0)),
    ATTENTION("odd-f16-77", PREFILL(77)),
    ATTENTION("features-f16-128", PREFILL(128), .mask_dtype = AK_F16, .flags = CASE_ALIBI, SOFTCAP(30)),
    ATTENTION("features-f16-256", PREFILL(256), .mask_dtype = AK_F16, .flags = CASE_ALIBI, SOFTCAP(30)),
    ATTENTION("paged-q8-128", PREFILL(128), .page_size = 16, .k_dtype = AK_Q8_0, .v_dtype = AK_Q8_0),
    ATTENTION("decode-f16-128", DECODE(128)),
    ATTENTION("decode-paged-q4-256", DECODE(256), .page_size = 16, .k_dtype = AK_Q4_0, .v_dtype = AK_Q4_0),
    ATTENTION("decode-q5_1-iq4_nl-128", DECODE(128), CACHES(Q5_1, IQ4_NL)),
    ATTENTION("decode-features-128", DECODE(128), .mask_dtype = AK_F32, .flags = CASE_ALIBI, SOFTCAP(30)),
    BACKWARD("backward-f16-64", PREFILL(64)),
    BACKWARD("backward-f16-128", PREFILL(128)),
    BACKWARD("backward-features-128", PREFILL(128), .mask_dtype = AK_F16, MASK_GRADIENT, .flags = CASE_ALIBI, SOFTCAP(30)),
    BACKWARD("backward-dropout-128", PREFILL(128), DROPOUT(0.1F, 0)),
    BACKWARD("backward-f16-256", PREFILL(256)),
    BACKWARD("backward-one-kv-head-256", SHAPE(1, 6, 1, 512, 512, 256), CAUSAL, .dtype = AK_BF16),
    {.name = "softmax-backward-4096", .builder = &softmax_backward_builder, MATRIX(4096, 4096)},
    {.name = "append-quantised", .builder = &kv_append_builder, SHAPE(1, 8, 8, 512, 4096, 128),
     .k_dtype = AK_Q8_0, .v_dtype = AK_Q4_0, .page_size = 16},
    {.name = "matmul-f16", .builder = &matmul_builder, SHAPE(1, 32, 32, 4096, 4096, 128), .options.own[MATMUL_B_TRANSPOSED].set = true},
    {.name = "matmul-bf16-turned", .builder = &matmul_builder, SHAPE(1, 1, 1, 4096, 4096, 512), .dtype = AK_BF16,
     .options.own[MATMUL_A_TRANSPOSED].set = true},
    SOFTMAX("softmax-f16-1024", MATRIX(65536, 1024)),
    SOFTMAX("softmax-f32-131072", MATRIX(512, 131072), .dtype = AK_F32, .mask_dtype = AK_F32),
    LINEAR_ATTENTION("linear-f16-64", SHAPE(4, 16, 16, 8192, 8192, 64), .traits[LINEAR_WITH_GRADIENTS] = true),
    LINEAR_ATTENTION("linear-forward-f16-128", SHAPE(4, 16, 16, 8192, 8192, 128)),
    LINEAR_ATTENTION("linear-f32-576", SHAPE(1, 2, 2, 1024, 1024, 576), .dtype = AK_F32),
    DELTA_RULE("delta-f16-128", SHAPE(1, 32, 16, 4096, 4096, 128)),
    DELTA_RULE("delta-channels-bf16-128", SHAPE(1, 32, 32, 4096, 4096, 128), .dtype = AK_BF16, .traits[DELTA_RULE_BY_CHANNEL] = true),
    DELTA_RULE("delta-channels-f32-128", SHAPE(1, 32, 32, 4096, 4096, 128), .dtype = AK_F32, .traits[DELTA_RULE_BY_CHANNEL] = true),
    CROSS_ENTROPY("cross-entropy-bf16", SHAPE(1, 1, 1, 512, 8192, 1024), .dtype = AK_BF16),
    CROSS_ENTROPY("cross-entropy-f16", SHAPE(1, 1, 1, 512, 8192, 1024)),
    SAMPLE("sample-f16", SHAPE(1, 1, 1, 256, 128000, 1024)),
};
/* clang-format on */

const case_suite compile_suite = SUITE("compile", compile_cases);

bool operation_is_offered(const operation *kind, bool to_verify)
{
    return !kind->forward && !kind->only_in_cases && !(to_verify && kind->why_not_judged);
}

const operation *operation_named(const char *name)
{
    for (const operation *const *kind = all_operations; *kind; kind++) {
        if (operation_is_offered(*kind, false) && strcmp((*kind)->name, name) == 0) {
            return *kind;
        }
    }
    return NULL;
}

const operation *library_operation(size_t index)
{
    unsigned seen = 0;
    for (const operation *const *kind = all_operations; *kind; kind++) {
        if (!(seen >> (*kind)->id & 1U) && index-- == 0) {
            return *kind;
        }
        seen |= 1U << (*kind)->id;
    }
    return NULL;
}

void add_suite_names(text *out, const char *separator)
{
    for (size_t index = 0; all_suites[index]; index++) {
        if (index == 0 || strcmp(all_suites[index]->name, all_suites[index - 1]->name) != 0) {
            text_add(out, "%s%s", index ? separator : "", all_suites[index]->name);
        }
    }
}
