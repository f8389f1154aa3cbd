/* Cross-entropy and sampling. Each type has programs of its own, so the quick selection keeps to
 * f32, but for one case that reaches the matrix units. */
#include "ops/logits/cases.h"

static void cool_below_zero(problem *subject)
{
    subject->options.own[SAMPLE_TEMPERATURE] = (option_value){true, .real = -1};
}

/* clang-format off */
#define F32 .dtype = AK_F32
#define SPREAD .values[LOGITS_GIVEN] = NORMAL(0, 4)
#define HIDDEN(rows, vocabulary, size) SHAPE(1, 1, 1, rows, vocabulary, size)
#define CHUNK(rows, columns) .options.own[LOGITS_CHUNK_ROWS] = {true, .whole = (rows)}, .options.own[LOGITS_CHUNK_COLUMNS] = {true, .whole = (columns)}
#define TEMPERATURE(value) .options.own[SAMPLE_TEMPERATURE] = {true, .real = (value)}
#define REDUCED(rows, vocabulary, size) ON_SOFTWARE(1, 1, 1, rows, vocabulary, size), ON_REQUEST(0)

static const test_case loss_cases[] = {
    CROSS_ENTROPY("equal-logits", MATRIX(3, 1000), F32, .values[LOGITS_GIVEN] = ALL(7), .values[LOGITS_LOSS] = ALL(6.907755)),
    CROSS_ENTROPY("logits-37x1001", MATRIX(37, 1001), F32, SPREAD),
    CROSS_ENTROPY("logits-in-chunks", MATRIX(37, 9000), F32, SPREAD, CHUNK(16, 5000), .traits[LOGITS_COUNTS_EVERY] = 2),
    CROSS_ENTROPY("logits-2x262145", MATRIX(2, 262145), F32, .values[LOGITS_GIVEN] = AT_COLUMN(262144, 12, 0)),
    CROSS_ENTROPY("one-token", MATRIX(5, 1), F32, .values[LOGITS_LOSS] = ALL(0)),
    CROSS_ENTROPY("large-logits", MATRIX(9, 100), F32, .values[LOGITS_GIVEN] = NORMAL(1e4, 30)),
    CROSS_ENTROPY("lowest-logits", MATRIX(2, 1000), F32, .values[LOGITS_GIVEN] = ALL(-0x1.fffffep127)),
    CROSS_ENTROPY("minus-infinity", MATRIX(2, 100), F32, .values[LOGITS_GIVEN] = AT_COLUMN(50, -INFINITY, 1), .values[LOGITS_LOSS] = ALL(4.595120)),
    CROSS_ENTROPY("impossible-target", MATRIX(2, 100), F32, .values[LOGITS_GIVEN] = AT_ROW(1, -INFINITY, 1)),
    CROSS_ENTROPY("nan-reaches-the-loss", MATRIX(2, 100), F32, .values[LOGITS_GIVEN] = AT_COLUMN(70, NAN, 1), .junk.slots = 1U << LOGITS_GIVEN),
    CROSS_ENTROPY("nan-in-an-ignored-row", MATRIX(2, 100), F32, .values[LOGITS_GIVEN] = AT_ROW(0, NAN, 1), .traits[LOGITS_COUNTS_EVERY] = 2),
    CROSS_ENTROPY("nan-in-an-ignored-hidden-state", HIDDEN(70, 100, 72), F32, CHUNK(33, 64), .values[LOGITS_HIDDEN] = AT_ROW(52, NAN, 0.25), .traits[LOGITS_COUNTS_EVERY] = 2),
    CROSS_ENTROPY("all-ignored", HIDDEN(5, 100, 8), F32, .traits[LOGITS_COUNTS_EVERY] = 6, .values[LOGITS_LOSS] = ALL(0)),
    CROSS_ENTROPY("no-rows", HIDDEN(0, 100, 8), F32),
    CROSS_ENTROPY("hidden-70x1000x64", HIDDEN(70, 1000, 64), F32),
    CROSS_ENTROPY("hidden-in-chunks", HIDDEN(130, 300, 72), F32, CHUNK(65, 132), .traits[LOGITS_COUNTS_EVERY] = 3, .row_gap = 4),
    /* On matrix units the first sweep takes several chunks at once, so it needs this many. */
    CROSS_ENTROPY("f16-hidden-in-chunks", HIDDEN(80, 601, 24), CHUNK(67, 68), .values[LOGITS_HIDDEN] = NORMAL(0, 3), .traits[LOGITS_COUNTS_EVERY] = 2, .row_gap = 8),
    CROSS_ENTROPY("hidden-unaligned", HIDDEN(67, 131, 67), F32, CHUNK(30, 50), .placement.misaligned = true),
    CROSS_ENTROPY("same-bits", HIDDEN(70, 200, 16), F32, CHUNK(32, 128), .rounds = 4, .flags = CASE_SAME_BITS),
    CROSS_ENTROPY("guard-too-few-targets", MATRIX(9, 100), F32, RESIZE(LOGITS_TOKENS, 0, -1), .refusal = "targets 8 9"),
    CROSS_ENTROPY("guard-narrow-weight", HIDDEN(9, 100, 16), F32, RESIZE(LOGITS_WEIGHT, 1, -1), .refusal = "weight 15 16"),

    CROSS_ENTROPY("f16-whole-tiles", HIDDEN(130, 259, 40), .traits[LOGITS_COUNTS_EVERY] = 3, .values[LOGITS_HIDDEN] = AT_ROW(51, NAN, 0.25), SLOW),
    CROSS_ENTROPY("f16-hidden-300x1003x128", HIDDEN(300, 1003, 128), SLOW),
    CROSS_ENTROPY("f16-hidden-unaligned", HIDDEN(67, 131, 67), CHUNK(30, 50), .placement.misaligned = true, SLOW),
    CROSS_ENTROPY("f16-narrow-chunks", HIDDEN(5, 300, 8), CHUNK(5, 8), SLOW),
    CROSS_ENTROPY("f16-nan-in-an-ignored-hidden-state", HIDDEN(70, 100, 72), CHUNK(33, 64), .values[LOGITS_HIDDEN] = AT_ROW(52, NAN, 0.25), .traits[LOGITS_COUNTS_EVERY] = 2, SLOW),
    CROSS_ENTROPY("f16-large-hidden-states", HIDDEN(20, 200, 32), .values[LOGITS_HIDDEN] = NORMAL(0, 3000), SLOW),
    CROSS_ENTROPY("f16-probabilities-below-its-range", HIDDEN(3, 4000, 16), .values[LOGITS_HIDDEN] = NORMAL(0, 2.5), SLOW),
    CROSS_ENTROPY("f16-one-token", HIDDEN(5, 1, 1), .values[LOGITS_LOSS] = ALL(0), SLOW),
    CROSS_ENTROPY("f16-all-ignored", HIDDEN(5, 100, 8), .traits[LOGITS_COUNTS_EVERY] = 6, .values[LOGITS_LOSS] = ALL(0), SLOW),
    CROSS_ENTROPY("f16-no-rows", HIDDEN(0, 100, 8), SLOW),
    CROSS_ENTROPY("f16-same-bits", HIDDEN(70, 200, 16), CHUNK(32, 128), .rounds = 4, .flags = CASE_SAME_BITS | CASE_SLOW),
    CROSS_ENTROPY("logits-16400-rows", MATRIX(16400, 3), F32, .traits[LOGITS_COUNTS_EVERY] = 2, SLOW),
    CROSS_ENTROPY("hidden-size-4100", HIDDEN(3, 20, 4100), F32, SLOW),
    CROSS_ENTROPY("hidden-3x50257x8", HIDDEN(3, 50257, 8), SLOW),
    CROSS_ENTROPY("bf16-hidden-in-chunks", HIDDEN(130, 1000, 64), .dtype = AK_BF16, CHUNK(128, 256), SLOW),
    CROSS_ENTROPY("f16-logits-2048x32000", MATRIX(2048, 32000), SPREAD, REDUCED(16, 32000, 0)),
    /* The reference takes equal rows once. Ignored rows would be quicker, as a GPU multiplies zeros faster. */
    CROSS_ENTROPY("f16-hidden-8192x128000x1024", HIDDEN(8192, 128000, 1024), .traits[LOGITS_DISTINCT_ROWS] = 17, REDUCED(512, 512, 64)),

    CROSS_ENTROPY("tiny-logits", MATRIX(3, 9), CHUNK(2, 8), TINY(0)),
    CROSS_ENTROPY("tiny-hidden", HIDDEN(3, 8, 4), CHUNK(2, 4), TINY(0)),
};

static const test_case sample_cases[] = {
    SAMPLE("logits-300x1001", MATRIX(300, 1001), F32, TEMPERATURE(0.9F)),
    SAMPLE("logits-in-chunks", MATRIX(20, 9000), F32, CHUNK(7, 5000), .options.own[SAMPLE_ROW_OFFSET].wide = 0xFFFFFFF8),
    SAMPLE("hot", MATRIX(50, 100), F32, SPREAD, TEMPERATURE(7)),
    SAMPLE("nearly-cold", MATRIX(50, 100), F32, .values[LOGITS_GIVEN] = ALL(1e4), TEMPERATURE(1e-20F)),
    SAMPLE("maximum", MATRIX(50, 5000), F32, TEMPERATURE(0)),
    SAMPLE("maximum-takes-the-first", MATRIX(3, 5000), F32, .values[LOGITS_GIVEN] = AT_COLUMN(0, -1, 0), TEMPERATURE(0)),
    SAMPLE("only-the-last-is-allowed", MATRIX(3, 4097), F32, .values[LOGITS_GIVEN] = AT_COLUMN(4096, -0x1.fffffep127, -INFINITY)),
    SAMPLE("lowest-logits", MATRIX(50, 100), F32, .values[LOGITS_GIVEN] = ALL(-0x1.fffffep127)),
    SAMPLE("infinite-logit", MATRIX(3, 100), F32, .values[LOGITS_GIVEN] = AT_COLUMN(7, INFINITY, 3e38)),
    SAMPLE("row-of-minus-infinity", MATRIX(3, 100), F32, .values[LOGITS_GIVEN] = AT_ROW(1, -INFINITY, 0)),
    SAMPLE("nan", MATRIX(3, 100), F32, .values[LOGITS_GIVEN] = AT_COLUMN(70, NAN, 0)),
    SAMPLE("no-rows", MATRIX(0, 100), F32),
    SAMPLE("hidden-in-chunks", HIDDEN(130, 301, 72), F32, CHUNK(65, 132), TEMPERATURE(0.9F)),
    SAMPLE("guard-negative-temperature", MATRIX(9, 100), F32, .spoil = cool_below_zero, .refusal = "temperature -1"),

    SAMPLE("f16-hidden-in-chunks", HIDDEN(130, 301, 72), CHUNK(65, 132), TEMPERATURE(0.9F), SLOW),
    SAMPLE("bf16-hidden-unaligned", HIDDEN(37, 131, 67), .dtype = AK_BF16, .placement.misaligned = true, SLOW),
    SAMPLE("f16-logits-256x128000", MATRIX(256, 128000), SPREAD, TEMPERATURE(0.9F), REDUCED(4, 140000, 0)),
    SAMPLE("f16-hidden-256x128000x1024", HIDDEN(256, 128000, 1024), TEMPERATURE(0.9F), REDUCED(64, 2048, 64)),

    SAMPLE("tiny-hidden", HIDDEN(3, 7, 4), CHUNK(2, 4), TINY(0)),
};
/* clang-format on */

const case_suite cross_entropy_suite = SUITE("cross-entropy", loss_cases);
const case_suite sample_suite = SUITE("sample", sample_cases);
