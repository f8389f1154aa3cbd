/* What a prefill costs in another type, at a wide head, and when its tensors are not the plain
 * ones. The layouts and masks are variations of prefill/f16-1x32x4096x128. */
#include "ops/attention/cases.h"

/* clang-format off */
#define BF16(b, h, kv_h, s, d) \
    ATTENTION("bf16-" #b "x" #h "x" #s "x" #d, SHAPE(b, h, kv_h, s, s, d), CAUSAL, ON_REQUEST(0), \
              ON_SOFTWARE(1, 1, 1, 256, 256, d), .dtype = AK_BF16)
#define VARIATION(its_name, length, ...) \
    ATTENTION(its_name, SHAPE(1, 32, 32, length, length, 128), \
              ON_SOFTWARE(1, 1, 1, (length) / 8, (length) / 8, 128), ON_REQUEST(0), __VA_ARGS__)

static const test_case cases[] = {
    BF16(1, 32, 32, 512, 128),
    BF16(1, 32, 32, 4096, 128),
    BF16(2, 24, 24, 4096, 64),
    BF16(1, 16, 16, 8192, 64),
    BF16(1, 6, 1, 12288, 256),
    VARIATION("plain", 4096, CAUSAL),
    VARIATION("ragged", 4000, CAUSAL),
    VARIATION("bshd", 4096, CAUSAL, BSHD),
    VARIATION("paged", 4096, CAUSAL, .page_size = 16),
    VARIATION("boolean-mask", 4096, .mask_dtype = AK_BOOL, THE(MASK) = BAND(4096, 1, 0)),
    VARIATION("additive-mask", 4096, .mask_dtype = AK_F16, THE(MASK) = BAND(4096, 0, -INFINITY)),
    VARIATION("unmasked", 4096, .mask_dtype = 0),
    VARIATION("a-sixteenth-shown", 4096, .mask_dtype = AK_F16, STRIPES(256, 0, -INFINITY)),
    ATTENTION("kv-lens", SHAPE(1, 32, 32, 4096, 4096, 128), CAUSAL, .kv_lens = LENGTHS(4096),
              ON_SOFTWARE(1, 1, 1, 64, 4096, 128), ON_REQUEST(CASE_GPU_ONLY)),
};
/* clang-format on */

const case_suite variations_suite = SUITE("variations", cases);
