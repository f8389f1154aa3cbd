/* One of ModernBERT-large's windowed layers at growing lengths, to show that its time is linear. */
#include "ops/attention/cases.h"

/* clang-format off */
#define LAYER(tokens) \
    SHAPE(1, 16, 16, tokens, tokens, 64), ON_SOFTWARE(1, 1, 1, (tokens) / 32, (tokens) / 32, 64), WINDOW(64, 64), \
    .dtype = AK_BF16, ON_REQUEST(CASE_GPU_ONLY)
#define FORWARD_AT(tokens) ATTENTION("forward-" #tokens, LAYER(tokens))
#define BACKWARD_AT(tokens) BACKWARD("backward-" #tokens, LAYER(tokens))

static const test_case cases[] = {
    FORWARD_AT(6554), FORWARD_AT(16384), FORWARD_AT(32768), FORWARD_AT(65536),
    BACKWARD_AT(6554), BACKWARD_AT(16384), BACKWARD_AT(32768), BACKWARD_AT(65536),
};
/* clang-format on */

const case_suite window_suite = SUITE("window", cases);
