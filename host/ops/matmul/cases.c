/* Matrix products. The quick selection has one, since each orientation is another program. */
#include "ops/matmul/cases.h"

/* clang-format off */
#define PRODUCT(its_name, batch, heads, m, n, k, ...) \
    {.name = (its_name), .builder = &matmul_builder, SHAPE(batch, heads, heads, m, n, k), __VA_ARGS__}
#define A_TURNED .options.own[MATMUL_A_TRANSPOSED].set = true
#define B_TURNED .options.own[MATMUL_B_TRANSPOSED].set = true

static const test_case cases[] = {
    PRODUCT("whole-tiles", 1, 2, 128, 256, 64, SLOW),
    PRODUCT("ragged", 2, 3, 131, 77, 45, .flags = 0),
    PRODUCT("ragged-aligned", 1, 1, 130, 136, 72, SCALE(-0.5F), SLOW),
    PRODUCT("gaps", 2, 1, 33, 40, 24, .row_gap = 8, SLOW),
    PRODUCT("unaligned", 1, 1, 40, 40, 40, .placement.misaligned = true, SLOW),
    PRODUCT("one-element", 1, 1, 1, 1, 1, SLOW),
    PRODUCT("no-rows", 1, 1, 0, 8, 8, SLOW),
    PRODUCT("no-depth", 1, 1, 5, 8, 0, .values[MATMUL_SLOT_OUT] = ALL(0), SLOW),
    PRODUCT("deep-ones", 1, 1, 4, 8, 2048, .values[MATMUL_SLOT_A] = ALL(1), .values[MATMUL_SLOT_B] = ALL(1), .values[MATMUL_SLOT_OUT] = ALL(2048), .max_difference = 0.5, SLOW),
    PRODUCT("b-transposed", 2, 2, 70, 150, 128, B_TURNED, SCALE(0.125F), SLOW),
    PRODUCT("b-transposed-ragged", 1, 1, 9, 131, 37, B_TURNED, SLOW),
    PRODUCT("a-transposed-into-f32", 1, 2, 136, 72, 99, A_TURNED, .v_dtype = AK_F32, SLOW),
    PRODUCT("a-transposed-ragged", 1, 1, 67, 19, 81, A_TURNED, .v_dtype = AK_F32, SLOW),
    PRODUCT("bf16-both-transposed", 1, 1, 72, 133, 88, A_TURNED, B_TURNED, .dtype = AK_BF16, SLOW),
    PRODUCT("f32-by-f16", 1, 2, 65, 132, 52, .dtype = AK_F32, .k_dtype = AK_F16, SLOW),
    PRODUCT("refuses-other-depth", 1, 1, 8, 8, 8, RESIZE(MATMUL_SLOT_B, 2, -1), .refusal = "b K 7 8", SLOW),
    PRODUCT("refuses-other-width", 1, 1, 8, 8, 8, RESIZE(MATMUL_SLOT_OUT, 3, -1), .refusal = "out N 7 8", SLOW),
    PRODUCT("tiny-ragged", 1, 1, 5, 6, 19, B_TURNED, TINY(0)),
};
/* clang-format on */

const case_suite matmul_suite = SUITE("matmul", cases);
