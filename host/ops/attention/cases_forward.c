/* Plain attention on normal inputs, at everyday sizes and at those of a long prompt. */
#include "ops/attention/cases.h"

/* clang-format off */
#define BOTH_TYPES(label, ...) \
    ATTENTION("f16-" label, .max_difference = 4e-3, __VA_ARGS__), \
    ATTENTION("bf16-" label, .dtype = AK_BF16, .max_difference = 3e-2, __VA_ARGS__)
#define FORWARD(b, h, s, d, its_flags) \
    BOTH_TYPES(#b "x" #h "x" #s "x" #d, SHAPE(b, h, h, s, s, d), .flags = (its_flags)), \
    BOTH_TYPES(#b "x" #h "x" #s "x" #d "-causal", SHAPE(b, h, h, s, s, d), CAUSAL, .flags = (its_flags))

static const test_case forward_cases[] = {
    FORWARD(1, 2, 128, 64, 0),
    FORWARD(2, 4, 256, 64, 0),
    FORWARD(1, 8, 512, 128, CASE_SLOW),
    FORWARD(1, 2, 1024, 128, CASE_SLOW),
    FORWARD(2, 2, 333, 64, 0),
    FORWARD(1, 1, 77, 64, 0),
    BOTH_TYPES("padded-batch", SHAPE(2, 2, 2, 200, 200, 64), .kv_lens = LENGTHS(9, 200)),
    BOTH_TYPES("padded-batch-causal", SHAPE(2, 2, 2, 200, 200, 64), .kv_lens = LENGTHS(9, 200),
               CAUSAL, OFFSET(0)),
};

#define PREFILL(b, h, s, d, software_s) \
    ATTENTION("f16-" #b "x" #h "x" #s "x" #d, SHAPE(b, h, h, s, s, d), CAUSAL, TIMED, \
              ON_SOFTWARE(b, 1, 1, software_s, software_s, d))

static const test_case prefill_cases[] = {
    PREFILL(1, 32, 512, 128, 256),
    PREFILL(1, 32, 4096, 128, 512),
    PREFILL(2, 24, 4096, 64, 512),
    PREFILL(1, 16, 8192, 64, 1024),
    ATTENTION("needles-1x16x8192x64", SHAPE(1, 16, 16, 8192, 8192, 64), CAUSAL, NEEDLES, SLOW,
              ON_SOFTWARE(1, 1, 1, 1024, 1024, 64)),
    ATTENTION("needles-ragged-1x32x4000x128", SHAPE(1, 32, 8, 4000, 4000, 128), CAUSAL, BSHD,
              NEEDLES, SLOW, ON_SOFTWARE(1, 4, 1, 250, 250, 128)),
};
/* clang-format on */

const case_suite forward_suite = {"forward", forward_cases, COUNT_OF(forward_cases),
                                  .runs_everywhere = true};
const case_suite prefill_suite = SUITE("prefill", prefill_cases);
