/* What `attnkit compile` writes by default, and so what the tests build for AMD's GPUs. Between
 * them the rows must reach every kernel file, and the settings that need the most registers. */
#include "suite/compile_set.h"

#include "cases/tables.h"

#include <attnkit/matmul.h>
#include <attnkit/tuning.h>

#define PREFILL(d) SHAPE(1, 32, 32, 4096, 4096, d), CAUSAL
#define DECODE(d) SHAPE(1, 32, 8, 1, 32768, d), CAUSAL

/* clang-format off */
static const test_case cases[] = {
    ATTENTION("prefill-f16-64", PREFILL(64)),
    ATTENTION("prefill-f16-128", PREFILL(128)),
    ATTENTION("prefill-f16-256", PREFILL(256)),
    ATTENTION("prefill-bf16-64", PREFILL(64), .dtype = AK_BF16),
    ATTENTION("prefill-bf16-128", PREFILL(128), .dtype = AK_BF16),
    ATTENTION("prefill-bf16-256", PREFILL(256), .dtype = AK_BF16),
    ATTENTION("prefill-f32-128", PREFILL(128), .dtype = AK_F32),
    ATTENTION("prefill-f16-576", PREFILL(576), .value_head_size = 512),
    ATTENTION("odd-f16-77", PREFILL(77)),
    ATTENTION("features-f16-128", PREFILL(128), .mask_dtype = AK_F16, .flags = CASE_ALIBI, .options.softcap = 30),
    ATTENTION("features-f16-256", PREFILL(256), .mask_dtype = AK_F16, .flags = CASE_ALIBI, .options.softcap = 30),
    ATTENTION("paged-q8-128", PREFILL(128), .page_size = 16, .k_dtype = AK_Q8_0, .v_dtype = AK_Q8_0),
    ATTENTION("decode-f16-128", DECODE(128)),
    ATTENTION("decode-paged-q4-256", DECODE(256), .page_size = 16, .k_dtype = AK_Q4_0, .v_dtype = AK_Q4_0),
    ATTENTION("decode-features-128", DECODE(128), .mask_dtype = AK_F32, .flags = CASE_ALIBI, .options.softcap = 30),
    BACKWARD("backward-f16-64", PREFILL(64)),
    BACKWARD("backward-f16-128", PREFILL(128)),
    BACKWARD("backward-features-128", PREFILL(128), .mask_dtype = AK_F16, .flags = CASE_ALIBI, .options.softcap = 30),
    BACKWARD("backward-f16-256", PREFILL(256)),
    {.name = "softmax-backward-4096", .builder = &softmax_backward_builder, MATRIX(4096, 4096)},
    {.name = "append-quantised", .builder = &kv_append_builder, SHAPE(1, 8, 8, 512, 4096, 128),
     .k_dtype = AK_Q8_0, .v_dtype = AK_Q4_0, .page_size = 16},
    {.name = "matmul-f16", .builder = &matmul_builder, SHAPE(1, 32, 32, 4096, 4096, 128), .options.b_transposed = true},
    SOFTMAX("softmax-f16-1024", MATRIX(65536, 1024)),
    SOFTMAX("softmax-f32-131072", MATRIX(512, 131072), .dtype = AK_F32, .mask_dtype = AK_F32),
    LINEAR_ATTENTION("linear-f16-64", SHAPE(4, 16, 16, 8192, 8192, 64), .with_gradients = true),
    LINEAR_ATTENTION("linear-f32-576", SHAPE(1, 2, 2, 1024, 1024, 576), .dtype = AK_F32),
    CROSS_ENTROPY("cross-entropy-bf16", SHAPE(1, 1, 1, 512, 8192, 1024), .dtype = AK_BF16),
    SAMPLE("sample-f16", MATRIX(256, 128000)),
};
/* clang-format on */

const case_suite compile_suite = {"compile", cases, COUNT_OF(cases)};

static ak_status make_matmul(ak_device *device, int dtype)
{
    ak_matmul_desc desc = {
        .struct_size = sizeof desc, .flags = AK_MATMUL_B_TRANSPOSED, .dtype = (uint32_t)dtype};
    ak_plan *plan = NULL;
    ak_status status = ak_matmul_plan(device, &desc, NULL, &plan);
    ak_plan_destroy(plan);
    return status;
}

static ak_status make_ceiling(ak_device *device, int kind)
{
    ak_ceiling *ceiling = NULL;
    ak_status status = ak_ceiling_create(device, (ak_ceiling_kind)kind, &ceiling);
    ak_ceiling_destroy(ceiling);
    return status;
}

const bare_programs compile_extras[] = {
    {"matmul-f16", make_matmul, AK_F16},
    {"matmul-f32", make_matmul, AK_F32},
    {"ceiling-bandwidth", make_ceiling, AK_CEILING_BANDWIDTH},
    {"ceiling-f32", make_ceiling, AK_CEILING_F32},
    {"ceiling-matrix", make_ceiling, AK_CEILING_MATRIX},
    {NULL, NULL, 0},
};
