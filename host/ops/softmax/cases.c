/* Softmax and log-softmax. A program serves widths up to one power of two, so the quick selection
 * keeps to four: plain f32 to 128 and to 524,288, masked f16 to 1,024, and bf16 logarithms to 8. */
#include "ops/softmax/cases.h"

/* clang-format off */
#define OF_SOFTMAX(label, ...) {.name = "softmax-" label, .builder = &softmax_backward_builder, __VA_ARGS__}
#define OF_LOG(label, ...) {.name = "log-softmax-" label, .builder = &log_softmax_backward_builder, __VA_ARGS__}
#define ON_GPUS .flags = (CASE_SLOW | CASE_GPU_ONLY)
#define F32 .dtype = AK_F32
#define SPREAD .values[SOFTMAX_X] = NORMAL(0, 4)
#define WIDTH(label, its_dtype, rows, width) \
    SOFTMAX(label "-" #rows "x" #width, MATRIX(rows, width), .dtype = (its_dtype), SPREAD, SLOW)
#define LARGE(label, its_dtype, rows, width, software_rows) \
    SOFTMAX(label "-" #rows "x" #width, MATRIX(rows, width), ON_SOFTWARE(1, 1, 1, software_rows, width, 0), \
            .dtype = (its_dtype), SPREAD, TIMED)
#define BOTH_LARGE(...) LARGE("f32", AK_F32, __VA_ARGS__), LARGE("f16", AK_F16, __VA_ARGS__)

static const test_case cases[] = {
    SOFTMAX("f32-37x65", MATRIX(37, 65), F32, SPREAD),
    SOFTMAX("f32-37x127", MATRIX(37, 127), F32, SPREAD),
    SOFTMAX("vector", MATRIX(1, 100), .traits[SOFTMAX_RANK] = 1, F32),
    SOFTMAX("no-rows", MATRIX(0, 100), F32),
    SOFTMAX("four-axes-with-gaps", SHAPE(2, 3, 1, 5, 100, 0), .traits[SOFTMAX_RANK] = 4, .row_gap = 3, F32),
    SOFTMAX("in-place", MATRIX(9, 128), .options.in_place = true, F32, SPREAD),
    SOFTMAX("unaligned", MATRIX(9, 128), .placement.misaligned = true, F32),
    SOFTMAX("scale", MATRIX(9, 100), SCALE(0.125F), F32, SPREAD),
    SOFTMAX("scale-negative", MATRIX(9, 100), SCALE(-2), F32, SLOW),
    SOFTMAX("large-values", MATRIX(9, 100), .values[SOFTMAX_X] = NORMAL(1000, 3), F32),
    SOFTMAX("very-negative-values", MATRIX(3, 100), .values[SOFTMAX_X] = ALL(-3e38), F32, .values[SOFTMAX_OUT] = ALL(0.01)),
    SOFTMAX("nan-reaches-its-row", MATRIX(3, 101), .values[SOFTMAX_X] = AT_COLUMN(70, NAN, 0), F32, .junk.slots = 1U << SOFTMAX_X),
    SOFTMAX("row-of-minus-infinity", MATRIX(3, 100), .values[SOFTMAX_X] = AT_ROW(1, -INFINITY, 5), F32, .values[SOFTMAX_OUT] = AT_ROW(1, 0, 0.01)),
    SOFTMAX("identity", MATRIX(128, 128), .values[SOFTMAX_X] = LINEAR(DIAGONAL, 100, 0), F32, .values[SOFTMAX_OUT] = LINEAR(DIAGONAL, 1, 0)),
    SOFTMAX("very-wide", MATRIX(1, 262145), .values[SOFTMAX_X] = ALL(0), F32, .values[SOFTMAX_OUT] = ALL(3.814683e-6)),
    SOFTMAX("very-wide-last-wins", MATRIX(1, 262145), .values[SOFTMAX_X] = AT_COLUMN(262144, 100, 0), F32, .values[SOFTMAX_OUT] = AT_COLUMN(262144, 1, 0)),
    SOFTMAX("very-wide-in-place", MATRIX(2, 300001), .options.in_place = true, F32, SPREAD),
    SOFTMAX("mask-boolean", SHAPE(2, 2, 1, 13, 1000, 0), .traits[SOFTMAX_RANK] = 4, .mask_dtype = AK_BOOL, .mask_axes = "b1qk", SPREAD),
    SOFTMAX("mask-of-columns", MATRIX(5, 513), .mask_dtype = AK_BOOL, .mask_axes = "k"),
    SOFTMAX("mask-of-rows", MATRIX(13, 1024), .mask_dtype = AK_BOOL, .mask_axes = "q1"),
    LOG_SOFTMAX("log-mask-additive", MATRIX(300, 7), .dtype = AK_BF16, .mask_dtype = AK_F32, SCALE(3)),
    LOG_SOFTMAX("log-in-place", MATRIX(33, 8), .dtype = AK_BF16, .mask_dtype = AK_F32, .options.in_place = true),
    LOG_SOFTMAX("log-f32", MATRIX(9, 1000), F32, .values[SOFTMAX_X] = NORMAL(0, 40), SLOW),
    LOG_SOFTMAX("log-f16-wide", MATRIX(5, 50257), SPREAD, .mask_dtype = AK_F16, SLOW),
    SOFTMAX("mask-of-lowest-f32", MATRIX(3, 100), F32, .values[SOFTMAX_X] = ALL(0), .mask_dtype = AK_F32,
            .values[SOFTMAX_MASK] = ALL(-0x1.fffffep127), .values[SOFTMAX_OUT] = ALL(0.01), SLOW),
    SOFTMAX("65537-rows", MATRIX(65537, 2), F32, .values[SOFTMAX_X] = ALL(0), .values[SOFTMAX_OUT] = ALL(0.5), SLOW),
    SOFTMAX("row-at-4-gib", MATRIX(3, 4), .placement.row_stride = 1 << 30, .options.in_place = true, SLOW),
    WIDTH("f32", AK_F32, 5, 1),
    WIDTH("f16", AK_F16, 70, 33),
    WIDTH("bf16", AK_BF16, 20, 257),
    WIDTH("f32", AK_F32, 300, 1024),
    WIDTH("f16", AK_F16, 70, 4096),
    WIDTH("bf16", AK_BF16, 9, 4097),
    WIDTH("f32", AK_F32, 5, 16385),
    WIDTH("f16", AK_F16, 9, 131072),
    BOTH_LARGE(65536, 1024, 1024),
    BOTH_LARGE(16384, 4096, 256),
    BOTH_LARGE(512, 131072, 8),
    SOFTMAX("f32-1x131072", MATRIX(1, 131072), F32, SPREAD, TIMED),
    SOFTMAX("f16-1x131072", MATRIX(1, 131072), SPREAD, TIMED),

    SOFTMAX("tiny-narrow", MATRIX(9, 5), .mask_dtype = AK_BOOL, TINY(0)),
    LOG_SOFTMAX("tiny-middle", MATRIX(2, 600), F32, .options.in_place = true, TINY(0)),
    SOFTMAX("tiny-wide", MATRIX(1, 33000), .dtype = AK_BF16, TINY(0)),
};

static const test_case backward_cases[] = {
    OF_SOFTMAX("f32-37x127", MATRIX(37, 127), F32, .values[SOFTMAX_X] = NORMAL(0, 4), SCALE(0.5F)),
    OF_SOFTMAX("only-dout-unaligned", SHAPE(2, 3, 1, 5, 100, 0), .traits[SOFTMAX_RANK] = 4, .row_gap = 4, F32),
    OF_SOFTMAX("unaligned", MATRIX(9, 128), .placement.misaligned = true, F32),
    OF_SOFTMAX("no-rows", MATRIX(0, 100), F32),
    OF_SOFTMAX("row-of-minus-infinity", MATRIX(3, 100), .values[SOFTMAX_X] = AT_ROW(1, -INFINITY, 5), F32, .values[SOFTMAX_DX] = ROWS_ARE(1, 0)),
    OF_SOFTMAX("known", MATRIX(3, 100), .values[SOFTMAX_X] = ALL(0), .values[SOFTMAX_DOUT] = AT_COLUMN(99, 100, 0), F32, .values[SOFTMAX_DX] = AT_COLUMN(99, 0.99, -0.01)),
    OF_SOFTMAX("refuses-narrow-dx", MATRIX(3, 100), F32, RESIZE(SOFTMAX_DX, 1, -1), .refusal = "dx 99"),
    OF_LOG("mask-additive", MATRIX(300, 7), .dtype = AK_BF16, .mask_dtype = AK_F32, SCALE(3)),
    OF_SOFTMAX("very-wide", MATRIX(2, 300001), F32, .values[SOFTMAX_X] = NORMAL(0, 4), .rounds = 2, .flags = CASE_SAME_BITS | CASE_SLOW),
    OF_SOFTMAX("very-wide-last-counts", MATRIX(1, 262145), F32, .values[SOFTMAX_X] = ALL(0), .values[SOFTMAX_DOUT] = AT_COLUMN(262144, 262145, 0),
               .values[SOFTMAX_DX] = AT_COLUMN(262144, 0.9999962, -3.814683e-6)),
    OF_SOFTMAX("mask-boolean", SHAPE(2, 2, 1, 13, 1000, 0), .traits[SOFTMAX_RANK] = 4, .mask_dtype = AK_BOOL, .mask_axes = "b1qk", .values[SOFTMAX_X] = NORMAL(0, 4), SLOW),
    OF_LOG("known", MATRIX(9, 1000), F32, .values[SOFTMAX_X] = ALL(0), .values[SOFTMAX_DOUT] = AT_COLUMN(999, -1, 0), .values[SOFTMAX_DX] = AT_COLUMN(999, -0.999, 0.001), SLOW),
    OF_LOG("f16-wide", MATRIX(5, 50257), .values[SOFTMAX_X] = NORMAL(0, 4), .mask_dtype = AK_F16, ON_GPUS),
    OF_SOFTMAX("bf16-70x4096", MATRIX(70, 4096), .dtype = AK_BF16, .values[SOFTMAX_X] = NORMAL(0, 4), ON_GPUS),
    OF_SOFTMAX("65537-rows", MATRIX(65537, 2), F32, ON_GPUS),

    {.name = "tiny-softmax-wide", .builder = &softmax_backward_builder, MATRIX(1, 33000), .dtype = AK_BF16, TINY(0)},
    {.name = "tiny-log-softmax", .builder = &log_softmax_backward_builder, MATRIX(2, 600), F32, TINY(0)},
};

static const test_case guard_cases[] = {
    SOFTMAX("softmax-sizes-differ", MATRIX(3, 100), .dtype = AK_F32, RESIZE(SOFTMAX_OUT, 1, -1), .refusal = "out 99"),
};
/* clang-format on */

const case_suite softmax_suite = {"softmax", cases, COUNT_OF(cases), .runs_everywhere = true};
const case_suite softmax_backward_suite = SUITE("backward", backward_cases);
const case_suite softmax_guards_suite = SUITE("guards", guard_cases);
