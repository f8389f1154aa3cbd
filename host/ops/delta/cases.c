/* The delta rule. A variant has programs for each type, kind of gate and range of head sizes, with
 * beta and without. The quick selection keeps to f16 with heads of 17 to 32, and one case in f32.
 */
#include "ops/delta/cases.h"

static void let_starts_fall(problem *subject)
{
    array_set(&subject->tensors[DELTA_RULE_CU_SEQLENS], 2, 10);
}

static void let_starts_pass_the_end(problem *subject)
{
    array_set(&subject->tensors[DELTA_RULE_CU_SEQLENS], 3, 100000);
}

/* clang-format off */
#define F32 .dtype = AK_F32
#define BF16 .dtype = AK_BF16
#define TOKENS(batch, heads, key_heads, length, size) SHAPE(batch, heads, key_heads, length, length, size)
#define SMALL(length) TOKENS(1, 2, 1, length, DELTA_RULE_USUAL_SIZE)
#define WITH(option) .options.own[DELTA_RULE_##option].set = true
#define COUNTED(option, count) .options.own[DELTA_RULE_##option] = {true, .whole = (count)}
#define IS(trait) .traits[DELTA_RULE_##trait] = true
#define GIVEN(slot) .values[DELTA_RULE_##slot]
#define PACKED(...) TOKENS(1, 2, 1, 0, 32), .options.layout = LAYOUT_THD, .q_lens = LENGTHS(__VA_ARGS__)
#define JUNK(slot) SMALL(100), .junk = {1U << DELTA_RULE_##slot, 77, 78}
#define GUARD(label, how, words) DELTA_RULE(label, TOKENS(2, 2, 1, 50, 32), COUNTED(HISTORY_COUNT, 2), how, .refusal = (words))
/* Qwen3.5's heads, in the order that its layers have them. */
#define MODEL(batch, key_heads, length) \
    TOKENS(batch, 32, key_heads, length, 128), ON_SOFTWARE(1, 2, 1, ((length) + 15) / 16, ((length) + 15) / 16, 32), BSHD, ON_REQUEST(0)
#define AS_GGML F32, IS(UNNORMALISED), GIVEN(K) = NORMAL(0, 0.088), WITH(TILED_HEADS), WITH(TRANSPOSED_STATE)

static const test_case cases[] = {
    DELTA_RULE("length-0", SMALL(0)),
    DELTA_RULE("length-1", SMALL(1)),
    DELTA_RULE("length-1-history", TOKENS(3, 4, 2, 1, 32), IS(WITHOUT_STATE), COUNTED(HISTORY_COUNT, 2), WITH(TILED_HEADS)),
    DELTA_RULE("length-1-unaligned", SMALL(1), .placement.misaligned = true),
    DELTA_RULE("length-7", SMALL(7)),
    DELTA_RULE("length-96", SMALL(96)),
    DELTA_RULE("length-97", SMALL(97), IS(WITHOUT_STATE)),
    DELTA_RULE("length-300", SMALL(300), .max_relative_error = 3e-3),
    DELTA_RULE("f32-length-300", SMALL(300), F32, .max_relative_error = 1e-5),
    /* u = 1 * (4 - 0), then 0.5 * (1 - 2), with a decay of 0.5 between them. */
    DELTA_RULE("known-answer", TOKENS(1, 1, 1, 2, 2), .value_head_size = 1, F32, SLOW, IS(UNNORMALISED), IS(WITHOUT_STATE), SCALE(1),
               GIVEN(Q) = MATRIX_IS(1, 1, 1, 2), GIVEN(K) = MATRIX_IS(1, 0, 1, 1), GIVEN(V) = MATRIX_IS(4, 1),
               GIVEN(G) = MATRIX_IS(0, -0.69314718), GIVEN(BETA) = MATRIX_IS(1, 0.5),
               GIVEN(OUT) = MATRIX_IS(4, 0.5), GIVEN(FINAL_STATE) = MATRIX_IS(1.5, -0.5)),
    DELTA_RULE("same-key-recalls-the-last-value", SMALL(100), IS(UNNORMALISED), SCALE(1), GIVEN(Q) = AT_COLUMN(5, 1, 0),
               GIVEN(K) = AT_COLUMN(5, 1, 0), GIVEN(V) = ROW_NUMBERS(1), GIVEN(BETA) = ALL(1), GIVEN(OUT) = ROW_NUMBERS(1)),
    DELTA_RULE("grouped-heads", TOKENS(2, 6, 2, 80, 32), BSHD, .row_gap = 4, SCALE(0.5F)),
    DELTA_RULE("tiled-heads-transposed-state", TOKENS(2, 6, 2, 80, 32), WITH(TILED_HEADS), WITH(TRANSPOSED_STATE)),
    DELTA_RULE("unnormalised", SMALL(100), IS(UNNORMALISED), GIVEN(K) = NORMAL(0, 0.15)),
    DELTA_RULE("unaligned-29-by-7", TOKENS(2, 1, 1, 70, 29), .value_head_size = 7, WITH(TRANSPOSED_STATE), .placement.misaligned = true),
    DELTA_RULE("unaligned", SMALL(100), .placement.misaligned = true),
    DELTA_RULE("ragged-24-by-40", TOKENS(1, 2, 1, 100, 24), .value_head_size = 40, .max_relative_error = 3e-3),
    DELTA_RULE("large-keys-small-values", SMALL(100), GIVEN(K) = NORMAL(0, 1000), GIVEN(V) = NORMAL(0, 1e-4), IS(WITHOUT_STATE)),
    DELTA_RULE("small-beta-large-values", SMALL(100), GIVEN(BETA) = ALL(1e-7), GIVEN(V) = NORMAL(0, 10000), IS(WITHOUT_STATE)),
    DELTA_RULE("gates-of-0", SMALL(200), GIVEN(G) = ALL(0), .max_relative_error = 3e-3),
    DELTA_RULE("gates-of-minus-infinity", SMALL(200), .traits[DELTA_RULE_RESETS] = 20),
    DELTA_RULE("strong-gates", SMALL(100), GIVEN(G) = NORMAL(0, 40)),
    DELTA_RULE("same-keys-beta-near-1", SMALL(200), IS(SAME_KEYS), GIVEN(G) = ALL(0), GIVEN(BETA) = NORMAL(1, 0.02)),
    DELTA_RULE("same-keys-beta-near-2", SMALL(200), IS(SAME_KEYS), GIVEN(G) = ALL(0), GIVEN(BETA) = NORMAL(1.97, 0.02)),
    /* Only beta shrinks the key's part of the state, so a rounded inverse errs alike in each chunk. */
    DELTA_RULE("same-keys-only-reflect", SMALL(500), IS(SAME_KEYS), GIVEN(G) = ALL(0), GIVEN(BETA) = ALL(1.99928),
               GIVEN(V) = ALL(0)),
    DELTA_RULE("in-pieces", SMALL(300), COUNTED(PIECE_TOKENS, 99), .max_relative_error = 3e-3),
    DELTA_RULE("in-pieces-of-1", SMALL(20), COUNTED(PIECE_TOKENS, 1), WITH(TRANSPOSED_STATE)),
    DELTA_RULE("history", TOKENS(2, 2, 1, 100, 32), COUNTED(HISTORY_COUNT, 5)),
    DELTA_RULE("history-longer-than-the-call", TOKENS(2, 2, 1, 3, 32), COUNTED(HISTORY_COUNT, 4), WITH(TRANSPOSED_STATE)),
    DELTA_RULE("packed", PACKED(70, 0, 1, 333, 32, 0), .spare_rows = 3),
    DELTA_RULE("packed-history", PACKED(2, 200, 0, 3, 4, 300), COUNTED(HISTORY_COUNT, 3)),
    DELTA_RULE("packed-decoding", PACKED(1, 1, 0, 4, 1), .spare_rows = 1),
    DELTA_RULE("f16-state-passes-65504", SMALL(150), GIVEN(STATE) = AT_COLUMN(3, 100000, 1), SCALE(1e-3F)),
    DELTA_RULE("f16-state-passes-65504-in-place", SMALL(200), COUNTED(PIECE_TOKENS, 70), GIVEN(G) = ALL(0),
               GIVEN(STATE) = AT_COLUMN(3, 1000000, 1), SCALE(1e-3F)),
    DELTA_RULE("nan-in-k", JUNK(K)),
    DELTA_RULE("nan-in-v", JUNK(V)),
    DELTA_RULE("same-bits", SMALL(130), .rounds = 3, .flags = CASE_SAME_BITS),
    GUARD("guard-lengths-differ", RESIZE(DELTA_RULE_G, 2, -1), "g length 49 50"),
    GUARD("guard-narrow-state", RESIZE(DELTA_RULE_STATE, 3, -1), "state 31 32"),
    GUARD("guard-history-of-half-a-batch", RESIZE(DELTA_RULE_HISTORY, 0, -1), "history multiple batch"),
    GUARD("guard-beta-past-its-buffer", STRETCH(DELTA_RULE_BETA, 0), "beta buffer"),
    DELTA_RULE("guard-starts-fall", PACKED(100, 100, 100), .spoil = let_starts_fall, .out_of_range = "cu_seqlens"),
    DELTA_RULE("guard-starts-pass-the-end", PACKED(100, 100, 100), .spoil = let_starts_pass_the_end, .out_of_range = "cu_seqlens"),

    DELTA_RULE("channel-gates", SMALL(150), IS(BY_CHANNEL), .max_relative_error = 3e-3, SLOW),
    DELTA_RULE("channel-gates-length-1", SMALL(1), IS(BY_CHANNEL), SLOW),
    DELTA_RULE("channel-gates-24-by-40", TOKENS(1, 1, 1, 100, 24), .value_head_size = 40, IS(BY_CHANNEL), SLOW),
    DELTA_RULE("channel-gates-strong", SMALL(150), IS(BY_CHANNEL), GIVEN(G) = NORMAL(0, 10), .traits[DELTA_RULE_RESETS] = 20, SLOW),
    DELTA_RULE("channel-gates-unaligned", TOKENS(1, 2, 2, 70, 31), IS(BY_CHANNEL), .placement.misaligned = true, SLOW),
    DELTA_RULE("without-beta", SMALL(150), IS(WITHOUT_BETA), IS(UNNORMALISED), .max_relative_error = 3e-3, SLOW),
    DELTA_RULE("without-beta-length-1", SMALL(1), IS(WITHOUT_BETA), IS(UNNORMALISED), SLOW),
    DELTA_RULE("f32-channel-gates-without-beta", SMALL(150), F32, IS(WITHOUT_BETA), IS(BY_CHANNEL), SLOW),
    DELTA_RULE("f32-same-keys-beta-near-2", SMALL(1000), F32, IS(SAME_KEYS), GIVEN(G) = ALL(0), GIVEN(BETA) = ALL(1.999), SLOW),
    DELTA_RULE("f32-gates-of-minus-infinity", SMALL(200), F32, .traits[DELTA_RULE_RESETS] = 20, SLOW),
    DELTA_RULE("f32-packed-across-windows", PACKED(5000, 1, 3300), F32, .spare_rows = 2, SLOW),
    DELTA_RULE("packed-across-windows", PACKED(5000, 1, 3300), COUNTED(HISTORY_COUNT, 2), SLOW),
    DELTA_RULE("mild-gates-65536", TOKENS(1, 1, 1, 65536, 32), GIVEN(G) = NORMAL(0, 1e-3), .max_relative_error = 3e-3, SLOW),
    DELTA_RULE("f32-mild-gates-65536", TOKENS(1, 1, 1, 65536, 32), F32, GIVEN(G) = NORMAL(0, 1e-3), .max_relative_error = 1e-5, SLOW),
    DELTA_RULE("bf16-48-by-80", TOKENS(1, 2, 1, 130, 48), .value_head_size = 80, BF16, .max_relative_error = 2e-2, SLOW),
    DELTA_RULE("bf16-nan-in-v", TOKENS(1, 1, 1, 100, 48), .value_head_size = 80, BF16, .junk = {1U << DELTA_RULE_V, 77, 78}, SLOW),
    DELTA_RULE("bf16-same-keys-beta-near-2", TOKENS(1, 1, 1, 200, 48), .value_head_size = 80, BF16, IS(SAME_KEYS),
               GIVEN(G) = ALL(0), GIVEN(BETA) = NORMAL(1.97, 0.02), SLOW),
    DELTA_RULE("head-size-256", TOKENS(1, 1, 1, 70, 256), SLOW),
    DELTA_RULE("head-size-1", TOKENS(1, 1, 1, 70, 1), F32, SLOW),

    DELTA_RULE("f32-32x16x1", MODEL(1, 16, 1), AS_GGML),
    DELTA_RULE("f32-32x16x512", MODEL(1, 16, 512), AS_GGML),
    DELTA_RULE("f32-32x16x4096", MODEL(1, 16, 4096), AS_GGML),
    DELTA_RULE("f16-32x16x1", MODEL(1, 16, 1)),
    DELTA_RULE("f16-32x16x512", MODEL(1, 16, 512)),
    DELTA_RULE("f16-32x16x4096", MODEL(1, 16, 4096)),
    DELTA_RULE("bf16-32x16x4096", MODEL(1, 16, 4096), BF16),
    DELTA_RULE("bf16-32x32x4096", MODEL(1, 32, 4096), BF16),
    DELTA_RULE("bf16-32x32x4096-channel-gates", MODEL(1, 32, 4096), BF16, IS(BY_CHANNEL)),

    DELTA_RULE("tiny-two-chunks", TOKENS(1, 1, 1, 19, 8), COUNTED(HISTORY_COUNT, 1), TINY(0)),
    DELTA_RULE("tiny-unaligned", TOKENS(1, 1, 1, 10, 3), F32, IS(BY_CHANNEL), TINY(0)),
};
/* clang-format on */

const case_suite delta_suite = SUITE("delta-rule", cases);
