/* Linear attention. A variant has one program for each type, forward and backward, and `cumsum`
 * one for each range of head sizes. The quick selection keeps to heads of 49 to 64. Matrix units
 * take the 16-bit cases without gradients. */
#include "ops/linear/cases.h"

/* clang-format off */
#define F32 .dtype = AK_F32
#define BOTH_WAYS .traits[LINEAR_WITH_GRADIENTS] = true
#define CARRIED .traits[LINEAR_WITH_STATE] = true
#define SHIFT(value) .options.own[LINEAR_SHIFT] = {true, .real = (value)}
#define TOKENS(batch, heads, length, size) SHAPE(batch, heads, heads, length, length, size)
#define LENGTH(length) \
    LINEAR_ATTENTION("length-" #length, TOKENS(1, 2, length, 64), F32), \
    LINEAR_ATTENTION("length-" #length "-gradients", TOKENS(1, 2, length, 64), F32, BOTH_WAYS, CARRIED, SHIFT(0.5F))
#define GUARD(label, how, words) \
    LINEAR_ATTENTION(label, TOKENS(1, 2, 50, 64), F32, BOTH_WAYS, CARRIED, how, .refusal = (words))
#define LARGE(length) TOKENS(4, 16, length, 64), ON_SOFTWARE(1, 2, 2, (length) / 16, (length) / 16, 64), ON_REQUEST(0)

static const test_case cases[] = {
    LENGTH(0), LENGTH(1), LENGTH(16), LENGTH(63), LENGTH(64), LENGTH(65), LENGTH(200),
    LINEAR_ATTENTION("length-4096", TOKENS(1, 1, 4096, 64), F32),
    LINEAR_ATTENTION("length-4096-gradients", TOKENS(1, 1, 4096, 64), F32, BOTH_WAYS, SLOW),
    LINEAR_ATTENTION("known-answer", TOKENS(1, 1, 3, 2), F32, SHIFT(1), SLOW,
                     .values[LINEAR_Q] = MATRIX_IS(0, -2, 1, 0, -1, 1), .values[LINEAR_K] = MATRIX_IS(1, 0, -2, 1, 0, -3),
                     .values[LINEAR_V] = MATRIX_IS(1, 0, 0, 1, 2, -1),
                     .values[LINEAR_OUT] = MATRIX_IS(1, 0, 0.6466491, 0.3533509, 0.6648740, 0.3351260)),
    LINEAR_ATTENTION("running-mean", TOKENS(1, 1, 300, 64), F32, .values[LINEAR_K] = ALL(0), .values[LINEAR_V] = ROW_NUMBERS(0), .values[LINEAR_OUT] = LINEAR(ROW_SLOPE, 0, 0.5)),
    LINEAR_ATTENTION("needle-before-a-block", TOKENS(1, 1, 200, 64), F32, BOTH_WAYS, .values[LINEAR_K] = AT_ROW(127, 30, -9)),
    LINEAR_ATTENTION("needle-starts-a-block", TOKENS(1, 1, 200, 64), F32, BOTH_WAYS, .values[LINEAR_K] = AT_ROW(128, 30, -9)),
    LINEAR_ATTENTION("vanishing-denominator", TOKENS(1, 1, 70, 64), F32, BOTH_WAYS, .values[LINEAR_Q] = AT_ROW(64, -40, 0), .values[LINEAR_V] = ALL(3), .values[LINEAR_OUT] = AT_ROW(64, 0, 3)),
    LINEAR_ATTENTION("features-underflow", TOKENS(1, 1, 70, 64), F32, BOTH_WAYS, .values[LINEAR_K] = ALL(-1000), .values[LINEAR_OUT] = ALL(0)),
    LINEAR_ATTENTION("bshd-with-gaps", TOKENS(2, 3, 70, 64), F32, BOTH_WAYS, CARRIED, BSHD, .row_gap = 4),
    LINEAR_ATTENTION("unaligned-61-by-7", TOKENS(2, 1, 70, 61), .value_head_size = 7, F32, BOTH_WAYS, CARRIED, .placement.misaligned = true),
    LINEAR_ATTENTION("same-bits", TOKENS(1, 2, 130, 64), F32, BOTH_WAYS, .rounds = 4, .flags = CASE_SAME_BITS),
    GUARD("guard-lengths-differ", RESIZE(LINEAR_V, 2, -1), "length 49 50"),
    GUARD("guard-narrow-state", RESIZE(LINEAR_STATE, 3, -1), "state 63 64"),
    GUARD("guard-gradient-past-its-buffer", STRETCH(LINEAR_DK, 1), "dk buffer"),

    LINEAR_ATTENTION("f16-length-600", TOKENS(2, 1, 600, 64), CARRIED, SHIFT(0.5F), .max_relative_error = 2e-3),
    LINEAR_ATTENTION("f16-needle-before-a-block", TOKENS(1, 1, 300, 64), .values[LINEAR_K] = AT_ROW(255, 30, -3)),
    LINEAR_ATTENTION("f16-needle-starts-a-block", TOKENS(1, 1, 300, 64), .values[LINEAR_K] = AT_ROW(256, 30, -3)),
    LINEAR_ATTENTION("f16-unaligned-61-by-59", TOKENS(1, 2, 300, 61), .value_head_size = 59, CARRIED, .placement.misaligned = true),
    LINEAR_ATTENTION("f16-features-below-its-range", TOKENS(1, 2, 100, 64), .values[LINEAR_K] = NORMAL(-18, 1), .max_relative_error = 2e-3),
    LINEAR_ATTENTION("f16-scores-pass-65504", TOKENS(1, 1, 100, 64), CARRIED, .values[LINEAR_Q] = NORMAL(0, 100), .values[LINEAR_K] = NORMAL(0, 100)),
    LINEAR_ATTENTION("f16-length-3", TOKENS(1, 2, 3, 64), CARRIED),
    LINEAR_ATTENTION("bf16-200-by-130", TOKENS(1, 1, 300, 200), .value_head_size = 130, .dtype = AK_BF16, CARRIED, SLOW),
    LINEAR_ATTENTION("f16-length-70000", TOKENS(1, 1, 70000, 2), .value_head_size = 1, .values[LINEAR_V] = NORMAL(1, 1), .max_relative_error = 2e-3, SLOW),
    LINEAR_ATTENTION("f16-sums-pass-65504", TOKENS(1, 1, 300, 64), .values[LINEAR_K] = ALL(40), .values[LINEAR_V] = ALL(1024), .values[LINEAR_OUT] = ALL(1024), SLOW),
    LINEAR_ATTENTION("bf16-100-by-130", TOKENS(1, 2, 130, 100), .value_head_size = 130, .dtype = AK_BF16, BOTH_WAYS, CARRIED, SLOW),
    LINEAR_ATTENTION("head-size-576", TOKENS(1, 1, 66, 576), F32, BOTH_WAYS, SLOW),
    LINEAR_ATTENTION("length-70000", TOKENS(1, 1, 70000, 2), .value_head_size = 1, F32, BOTH_WAYS, CARRIED, SLOW),
    LINEAR_ATTENTION("f16-4x16x2048x64", LARGE(2048)),
    LINEAR_ATTENTION("f16-4x16x4096x64", LARGE(4096)),
    LINEAR_ATTENTION("f16-4x16x8192x64", LARGE(8192)),
    LINEAR_ATTENTION("f16-4x16x8192x64-gradients", LARGE(8192), BOTH_WAYS),

    LINEAR_ATTENTION("tiny-two-blocks", TOKENS(1, 1, 66, 4), F32, BOTH_WAYS, CARRIED, TINY(0)),
    LINEAR_ATTENTION("tiny-f16", TOKENS(1, 1, 66, 8), CARRIED, TINY(0)),
    LINEAR_ATTENTION("tiny-unaligned", TOKENS(1, 1, 3, 3), F32, BOTH_WAYS, TINY(0)),
};
/* clang-format on */

const case_suite linear_suite = SUITE("linear-attention", cases);

/* clang-format off */
static const test_case training_cases[] = {
    LINEAR_ATTENTION("length-16", TOKENS(2, 1, 16, 64), F32, BOTH_WAYS, .flags = CASE_TRAINING),
    LINEAR_ATTENTION("length-200", TOKENS(2, 1, 200, 64), F32, BOTH_WAYS, .flags = CASE_TRAINING | CASE_SLOW),
};
/* clang-format on */

const case_suite training_suite = SUITE("training", training_cases);
