/* Gradients. For attention, each combination of types, head sizes, mask type, softcap and ALiBi
 * costs several programs, so the quick selection has two, and software devices get four more. */
#include "ops/attention/cases.h"

static void ask_for_dmask(problem *subject)
{
    subject->tensors[ATTENTION_DMASK] = subject->tensors[ATTENTION_DQ];
}

static void retype_k(problem *subject)
{
    subject->tensors[ATTENTION_K].dtype = AK_BF16;
}

static void page_the_keys(problem *subject)
{
    array *table = &subject->tensors[ATTENTION_PAGE_TABLE];
    if (array_define(table, AK_I32, 2, (const int64_t[]){1, 1}, 0)) {
        (void)array_allocate(table);
    }
}

static void drop_stats(problem *subject)
{
    subject->tensors[ATTENTION_STATS] = (array){0};
}

static void drop_sinks(problem *subject)
{
    array_free(&subject->tensors[ATTENTION_SINKS]);
}

/* clang-format off */
#define CAPPED .mask_dtype = AK_BOOL, SOFTCAP(3), THE(Q) = NORMAL(0, 3), SLOW
#define ODD_F16 .value_head_size = 40, .mask_dtype = AK_F32, .flags = CASE_ALIBI | CASE_SLOW
#define ODD_F32 .dtype = AK_F32, .value_head_size = 24, .mask_dtype = AK_F32, SOFTCAP(5)
#define DMASK_F32(axes) ODD_F32, MASK_GRADIENT, .mask_axes = (axes)
#define ON_GPUS(more_flags) .flags = (CASE_SLOW | CASE_GPU_ONLY | (more_flags))
#define LOWEST_F32 ALL(-0x1.fffffep127)
#define NEEDLE(queries, keys) \
    BACKWARD("needles-" #queries "x" #keys, SHAPE(1, 2, 1, queries, keys, 64), HALF_NEEDLES(0.7)), \
    BACKWARD("needles-" #queries "x" #keys "-causal", SHAPE(1, 2, 1, queries, keys, 64), HALF_NEEDLES(0.7), CAUSAL)
#define NEEDLE_WINDOW(reach) \
    BACKWARD("needles-window-" #reach, ONE_HEAD(264, 264), HALF_NEEDLES(0.7), WINDOW(reach, reach))
#define HEADS(label, its_dtype, size, value_size) \
    BACKWARD(label "-head-" #size "-" #value_size, SHAPE(2, 4, 2, 150, 213, size), CAUSAL, ON_GPUS(CASE_SINKS), \
             .dtype = (its_dtype), .value_head_size = (value_size))
#define LONG(b, h, s, d) \
    BACKWARD("f16-" #b "x" #h "x" #s "x" #d, SHAPE(b, h, h, s, s, d), CAUSAL, ON_GPUS(CASE_TIMED), \
             ON_SOFTWARE(b, 1, 1, (s) / 16, (s) / 16, d))
#define GUARD(label, how, words, its_flags) \
    BACKWARD(label, SHAPE(1, 4, 4, 40, 50, 64), how, .refusal = (words), .flags = (its_flags))

static const test_case cases[] = {
    BACKWARD("plain", SHAPE(1, 2, 2, 128, 128, 64)),
    BACKWARD("causal", SHAPE(2, 2, 2, 200, 200, 64), CAUSAL),
    BACKWARD("grouped-heads", SHAPE(2, 6, 2, 50, 70, 64)),
    BACKWARD("one-query", SHAPE(2, 4, 2, 1, 130, 64), CAUSAL),
    BACKWARD("one-key", SHAPE(1, 2, 1, 70, 1, 64)),
    BACKWARD("more-keys", SHAPE(1, 2, 2, 33, 300, 64), CAUSAL),
    BACKWARD("more-queries", SHAPE(1, 2, 2, 200, 45, 64), CAUSAL),
    BACKWARD("no-keys", SHAPE(1, 2, 2, 40, 0, 64), .flags = CASE_SINKS),
    BACKWARD("no-queries", SHAPE(1, 1, 1, 0, 40, 64), .flags = CASE_SINKS),
    BACKWARD("offset-zero", SHAPE(1, 2, 2, 70, 150, 64), CAUSAL, OFFSET(0)),
    BACKWARD("offset-negative", SHAPE(1, 2, 2, 150, 70, 64), CAUSAL, OFFSET(-37)),
    BACKWARD("window", SHAPE(1, 2, 2, 200, 200, 64), WINDOW(37, 21)),
    BACKWARD("window-causal", SHAPE(1, 2, 1, 100, 300, 64), WINDOW(70, 9), CAUSAL),
    BACKWARD("window-right-only", SHAPE(1, 1, 1, 150, 150, 64), WINDOW(-1, 10)),
    BACKWARD("window-of-one", SHAPE(1, 1, 1, 150, 150, 64), WINDOW(0, 0)),
    BACKWARD("window-widest", SHAPE(1, 1, 1, 50, 70, 64), WINDOW(INT32_MAX, INT32_MAX)),
    BACKWARD("scale", SHAPE(1, 2, 2, 60, 140, 64), SCALE(0.4F)),
    BACKWARD("scale-zero", SHAPE(1, 2, 2, 60, 140, 64), SCALE(0), CAUSAL, ON_GPUS(0)),
    BACKWARD("scale-negative", SHAPE(1, 2, 2, 60, 140, 64), SCALE(-0.3F), CAUSAL, ON_GPUS(0)),
    BACKWARD("bshd", SHAPE(2, 4, 2, 70, 90, 64), BSHD, CAUSAL),
    BACKWARD("strides-of-their-own", SHAPE(2, 2, 2, 40, 70, 64), .row_gap = 8, BSHD),
    BACKWARD("odd-gaps-between-rows", SHAPE(2, 2, 2, 40, 70, 64), .row_gap = 3),
    BACKWARD("unaligned", SHAPE(1, 2, 1, 40, 70, 64), .placement.misaligned = true, .flags = CASE_SINKS),
    BACKWARD("without-lse", SHAPE(1, 2, 2, 40, 70, 64), .options.own[ATTENTION_WITHOUT_LSE].set = true),
    BACKWARD("kv-len", SHAPE(2, 2, 2, 40, 200, 64), KV_LEN(131), CAUSAL),
    BACKWARD("kv-lens-idle-slot", SHAPE(3, 1, 1, 40, 100, 64), .kv_lens = LENGTHS(-5, 90, 30), KV_LEN(90)),
    BACKWARD("junk-past-the-length", SHAPE(4, 2, 1, 40, 150, 64), .kv_lens = LENGTHS(150, 0, 65, 1), CAUSAL,
             .rounds = 3, .flags = CASE_SAME_BITS | CASE_SINKS),
    BACKWARD("sinks", SHAPE(3, 4, 2, 90, 70, 64), CAUSAL, .flags = CASE_SINKS),
    BACKWARD("after-split-keys", SHAPE(1, 4, 2, 40, 300, 64), CAUSAL, .splits = 3, .flags = CASE_SINKS),
    /* Few tiles of keys with many queries each, which matrix kernels split among groups. */
    BACKWARD("split-queries", SHAPE(1, 7, 1, 200, 70, 64), HALF_NEEDLES(0.7), .rounds = 2, .flags = CASE_SAME_BITS),
    BACKWARD("split-queries-with-junk", SHAPE(2, 5, 1, 130, 40, 64), CAUSAL, OFFSET(0), .kv_lens = LENGTHS(40, 9), .row_gap = 3,
             JUNK(IN(DOUT), 3, 4)),
    /* Their dS fills several slabs on a software device, and the last on a GPU too. */
    BACKWARD("slabs", SHAPE(3, 4, 2, 300, 300, 64), HALF_NEEDLES(0.7), CAUSAL, .kv_lens = LENGTHS(300, 170, 300), SLOW),
    BACKWARD("slabs-window", SHAPE(3, 2, 2, 1100, 1100, 64), HALF_NEEDLES(0.7), WINDOW(33, 20), JUNK(IN(K), 700, 701), SLOW),
    BACKWARD("slabs-4096", SHAPE(3, 16, 8, 4096, 4096, 64), HALF_NEEDLES(0.7), CAUSAL, ON_GPUS(0)),
    BACKWARD("after-another-variant", SHAPE(1, 2, 1, 70, 133, 64), CAUSAL, .options.other_forward = true, .flags = CASE_SINKS),
    BACKWARD("small-dout", SHAPE(1, 2, 1, 70, 133, 64), THE(DOUT) = NORMAL(0, 0.01)),
    BACKWARD("repeats-bit-for-bit", SHAPE(2, 4, 1, 200, 200, 64), .rounds = 20, .flags = CASE_SAME_BITS | CASE_SINKS | CASE_SLOW),

    NEEDLE(17, 9), NEEDLE(33, 31), NEEDLE(64, 64), NEEDLE(65, 127), NEEDLE(129, 129), NEEDLE(255, 257),
    BACKWARD("needles-4097-keys", ONE_HEAD(35, 4097), HALF_NEEDLES(1)),
    BACKWARD("needles-4097-queries", ONE_HEAD(4097, 35), HALF_NEEDLES(0.5), THE(DOUT) = AT_ROW(4096, 1, 0)),
    BACKWARD("needles-window", SHAPE(1, 2, 2, 300, 300, 64), HALF_NEEDLES(0.7), WINDOW(64, 63)),
    AROUND_A_STEP(NEEDLE_WINDOW),
    BACKWARD("needles-kv-lens", SHAPE(4, 1, 1, 35, 200, 64), HALF_NEEDLES(0.7), .kv_lens = LENGTHS(127, 128, 129, 8)),
    BACKWARD("needles-whole", SHAPE(1, 2, 1, 150, 150, 64), NEEDLES, CAUSAL),

    /* Two keys of weight 1/2 with dP = 64 and 0, so dS = 16 and -16. */
    BACKWARD("known-dq", ONE_HEAD(33, 2), THE(Q) = ALL(0), THE(K) = AT_ROW(0, 3, 1), THE(V) = AT_ROW(0, 1, 0), THE(DOUT) = ALL(1),
             THE(OUT) = ALL(0.5), THE(DQ) = ALL(4), THE(DK) = ALL(0), THE(DV) = ALL(16.5)),
    BACKWARD("known-dk", ONE_HEAD(33, 2), THE(Q) = ALL(2), THE(K) = ALL(0), THE(V) = AT_ROW(0, 1, 0), THE(DOUT) = ALL(1),
             THE(OUT) = ALL(0.5), THE(DQ) = ALL(0), THE(DK) = AT_ROW(0, 132, -132)),
    BACKWARD("very-negative-scores", ONE_HEAD(32, 4), THE(Q) = ALL(40), THE(K) = ALL(-40), THE(V) = ROW_NUMBERS(1), THE(DOUT) = ALL(0.125),
             THE(OUT) = ALL(2.5), THE(DK) = LINEAR(ROW_SLOPE, -480, 320), THE(DV) = ALL(1)),
    BACKWARD("scores-overflow-f16", ONE_HEAD(33, 2), THE(Q) = ALL(40), THE(K) = AT_ROW(0, 40, 39), THE(V) = AT_ROW(0, 1, 0), SCALE(1),
             THE(DOUT) = ALL(1), THE(OUT) = ALL(1), THE(DV) = AT_ROW(0, 33, 0)),
    BACKWARD("sum-stalls", ONE_HEAD(4096, 1), THE(Q) = ALL(0), THE(V) = ALL(1), THE(DOUT) = ALL(1.009765625),
             THE(OUT) = ALL(1), THE(DV) = ALL(4136)),

    /* dS is 65,536, and then millions beside rows in which it is under 1. */
    BACKWARD("ds-overflows-f16", ONE_HEAD(1, 2), THE(Q) = AT_COLUMN(1, 1, 0), THE(K) = LINEAR(CORNER, 1, 0), THE(V) = AT_ROW(0, 1, -1),
             THE(DOUT) = ALL(2048), THE(OUT) = ALL(0), THE(DQ) = AT_COLUMN(63, 8192, 0)),
    BACKWARD("ds-overflows-f16-in-one-row", SHAPE(1, 2, 1, 70, 133, 64), THE(Q) = NORMAL(0, 0.01), THE(K) = NORMAL(0, 0.01),
             THE(V) = NORMAL(0, 500), THE(DOUT) = AT_ROW(40, 30000, 0.0001), WINDOW(20, 20)),

    BACKWARD("junk-left-of-the-window", SHAPE(1, 2, 1, 70, 200, 64), WINDOW(50, 5), UNSEEN_JUNK(0, 80, 0)),
    BACKWARD("junk-keys-that-some-rows-see", SHAPE(1, 2, 1, 150, 150, 64), WINDOW(20, 3), JUNK(IN(K), 77, 78)),
    BACKWARD("junk-values-that-some-rows-see", SHAPE(1, 2, 1, 70, 70, 64), WINDOW(20, 3), JUNK(IN(V), 67, 68)),
    BACKWARD("junk-in-the-last-query", SHAPE(1, 2, 1, 67, 150, 64), CAUSAL, OFFSET(0), JUNK(IN(Q), 66, 67)),
    BACKWARD("junk-in-dout", SHAPE(1, 2, 1, 70, 70, 64), WINDOW(9, 3), JUNK(IN(DOUT), 33, 34)),
    BACKWARD("junk-in-bf16", SHAPE(1, 2, 1, 150, 150, 64), .dtype = AK_BF16, WINDOW(20, 3), JUNK(IN(K), 77, 78), ON_GPUS(0)),
    BACKWARD("junk-behind-a-mask", SHAPE(1, 2, 1, 40, 70, 40), ODD_F32, THE(MASK) = AT_COLUMN(37, -INFINITY, 0),
             UNSEEN_JUNK(37, 38, CASE_ALIBI)),
    BACKWARD("junk-behind-a-mask-f16", SHAPE(1, 2, 1, 40, 70, 64), .mask_dtype = AK_BOOL, SOFTCAP(3),
             THE(MASK) = AT_COLUMN(37, 0, 1), UNSEEN_JUNK(37, 38, CASE_SLOW)),

    /* These judge the output too. The first is for the variants that have no backward pass. */
    ATTENTION("dropout-forward", SHAPE(2, 4, 2, 70, 200, 64), DROPOUT(0.3F, 11), WINDOW(150, 20), JUNK(IN(V), 190, 191), .splits = 2),
    BACKWARD("dropout", SHAPE(2, 4, 2, 70, 200, 64), DROPOUT(0.1F, 1), CAUSAL, .flags = CASE_SINKS),
    BACKWARD("dropout-needles", SHAPE(1, 7, 1, 150, 133, 64), DROPOUT(0.5F, 0xFEDCBA9876543210), HALF_NEEDLES(0.7), .splits = 2,
             .rounds = 2, .flags = CASE_SAME_BITS),
    BACKWARD("dropout-packed", PACKED(2, 1, 64), .q_lens = LENGTHS(20, 70, 0, 5), .kv_lens = LENGTHS(140, 33, 9, 0), DROPOUT(0.9F, 2)),
    BACKWARD("dropout-of-all", SHAPE(1, 2, 1, 40, 70, 64), DROPOUT(1, 3), THE(OUT) = ALL(0), THE(DQ) = ALL(0), THE(DK) = ALL(0), THE(DV) = ALL(0)),
    BACKWARD("dropout-with-junk", SHAPE(1, 2, 1, 70, 70, 64), DROPOUT(0.5F, 4), WINDOW(9, 3), JUNK(IN(V) | IN(DOUT), 33, 34)),
    BACKWARD("dropout-one-query", SHAPE(2, 4, 2, 1, 300, 64), DROPOUT(0.25F, 5), .splits = 3, SLOW),
    BACKWARD("dropout-f32-everything", SHAPE(2, 4, 2, 50, 90, 40), ODD_F32, DROPOUT(0.3F, 6), OFFSET(7), WINDOW(40, 5), SLOW),
    BACKWARD("dropout-bf16-128", SHAPE(2, 4, 4, 700, 700, 128), .dtype = AK_BF16, DROPOUT(0.1F, 7), HALF_NEEDLES(0.6), CAUSAL, ON_GPUS(0)),
    BACKWARD("dropout-f16-256", SHAPE(1, 2, 1, 300, 300, 256), DROPOUT(0.2F, 8), ON_GPUS(0)),

    BACKWARD("softcap-mask", SHAPE(2, 2, 1, 70, 200, 64), CAPPED, .mask_axes = "bhqk"),
    BACKWARD("softcap-mask-of-keys", SHAPE(2, 2, 2, 40, 133, 64), CAPPED, .mask_axes = "b11k", CAUSAL),
    BACKWARD("softcap-mask-of-queries", SHAPE(1, 2, 2, 40, 70, 64), CAPPED, .mask_axes = "hq1"),
    BACKWARD("no-visible-key", ONE_HEAD(33, 4), .mask_dtype = AK_BOOL, SOFTCAP(3), SLOW, THE(Q) = ALL(0), THE(V) = ROW_NUMBERS(1),
             THE(MASK) = AT_ROW(1, 0, 1), THE(DOUT) = ALL(1), THE(OUT) = AT_ROW(1, 0, 2.5), THE(DQ) = ROWS_ARE(1, 0), THE(DV) = ALL(8)),
    BACKWARD("tanh-saturates", ONE_HEAD(33, 2), .mask_dtype = AK_BOOL, SOFTCAP(50), SLOW, THE(MASK) = ALL(1), THE(Q) = ALL(32),
             THE(K) = ALL(32), THE(V) = AT_ROW(0, 1, 0), THE(DOUT) = ALL(1), THE(OUT) = ALL(0.5), THE(DQ) = ALL(0), THE(DK) = ALL(0)),
    BACKWARD("alibi-additive-mask", SHAPE(2, 4, 2, 50, 133, 72), ODD_F16, .mask_axes = "b1qk"),
    BACKWARD("alibi-mask-keys-past-the-length", SHAPE(3, 4, 2, 20, 200, 72), ODD_F16, .kv_lens = LENGTHS(200, 3, 0)),
    BACKWARD("alibi-mask-no-queries", SHAPE(1, 4, 2, 0, 40, 72), ODD_F16),
    BACKWARD("alibi-mask-no-keys", SHAPE(1, 4, 2, 40, 0, 72), ODD_F16),
    BACKWARD("mask-factors-tiled", SHAPE(4, 6, 2, 50, 133, 64), .mask_dtype = AK_F16, TILED("23qk"), .flags = CASE_MASK_FACTORS | CASE_SLOW),
    BACKWARD("alibi-offset", SHAPE(1, 4, 4, 50, 133, 72), ODD_F16, OFFSET(20), .row_gap = 1),
    BACKWARD("mask-of-lowest-f32", SHAPE(1, 1, 1, 35, 70, 72), ODD_F16, THE(MASK) = LOWEST_F32, THE(V) = ROW_NUMBERS(0), THE(OUT) = ALL(34.5)),
    BACKWARD("row-of-lowest-f32", SHAPE(1, 2, 1, 35, 70, 72), ODD_F16, THE(MASK) = AT_ROW(1, -0x1.fffffep127, 0)),
    BACKWARD("row-of-lowest-f16", SHAPE(1, 2, 1, 35, 70, 72), ODD_F16, THE(MASK) = AT_ROW(1, -65504, 0)),
    BACKWARD("f32-everything", SHAPE(3, 4, 2, 70, 150, 40), ODD_F32, THE(Q) = NORMAL(0, 3), CAUSAL, WINDOW(90, -1), BSHD,
             .kv_lens = LENGTHS(150, 83, 0), .flags = CASE_ALIBI | CASE_SINKS),
    /* With heads to spare for every core, a CPU gives each to one group, which sums dQ too. */
    BACKWARD("f32-many-heads", SHAPE(4, 16, 8, 21, 70, 40), ODD_F32, WINDOW(9, 3), .rounds = 2, .flags = CASE_ALIBI | CASE_SAME_BITS),
    BACKWARD("f32-many-heads-with-junk", SHAPE(4, 16, 8, 21, 70, 40), ODD_F32, WINDOW(9, 3), JUNK(IN(K), 55, 56), .row_gap = 3,
             .flags = CASE_ALIBI),
    BACKWARD("dmask", SHAPE(2, 4, 2, 50, 70, 40), DMASK_F32("bhqk"), THE(Q) = NORMAL(0, 3), CAUSAL, .kv_lens = LENGTHS(70, 55), .flags = CASE_ALIBI),
    BACKWARD("dmask-of-heads", SHAPE(3, 2, 1, 33, 65, 40), DMASK_F32("hqk"), WINDOW(20, 5), BSHD, .rounds = 2, .flags = CASE_ALIBI | CASE_SAME_BITS),
    BACKWARD("dmask-of-keys", SHAPE(2, 4, 2, 70, 40, 40), DMASK_F32("b11k"), .flags = CASE_ALIBI),
    BACKWARD("dmask-of-queries", SHAPE(2, 2, 2, 40, 70, 40), DMASK_F32("hq1"), .flags = CASE_ALIBI | CASE_SINKS),
    BACKWARD("dmask-in-several-dispatches", SHAPE(3, 8, 1, 700, 9, 40), DMASK_F32("k"), .flags = CASE_ALIBI),
    BACKWARD("dmask-no-queries", SHAPE(1, 2, 2, 0, 40, 40), DMASK_F32("b11k"), THE(DMASK) = ALL(0), .flags = CASE_ALIBI),
    BACKWARD("dmask-behind-junk", SHAPE(1, 2, 1, 40, 70, 40), DMASK_F32("qk"), THE(MASK) = AT_COLUMN(37, -INFINITY, 0), UNSEEN_JUNK(37, 38, CASE_ALIBI)),
    /* As in known-dq. */
    BACKWARD("dmask-known", ONE_HEAD(33, 2), .mask_dtype = AK_F16, MASK_GRADIENT, .mask_axes = "k", THE(MASK) = ALL(0), THE(Q) = ALL(0),
             THE(V) = AT_ROW(0, 1, 0), THE(DOUT) = ALL(1), THE(DMASK) = AT_COLUMN(0, 528, -528), SLOW),
    BACKWARD("dmask-dropout-tiled-factors", SHAPE(4, 6, 2, 40, 70, 64), .mask_dtype = AK_F16, MASK_GRADIENT, TILED("23qk"), DROPOUT(0.2F, 9),
             .flags = CASE_MASK_FACTORS | CASE_SLOW),
    BACKWARD("dmask-bf16", SHAPE(4, 12, 12, 512, 512, 64), .dtype = AK_BF16, .mask_dtype = AK_BF16, MASK_GRADIENT, .mask_axes = "hqk", DROPOUT(0.1F, 10), ON_GPUS(0)),
    BACKWARD("f32-mask-of-lowest", SHAPE(1, 1, 1, 35, 70, 40), ODD_F32, THE(MASK) = LOWEST_F32, THE(V) = ROW_NUMBERS(0),
             THE(OUT) = ALL(34.5), .flags = CASE_ALIBI),
    BACKWARD("bf16-head-256", SHAPE(1, 2, 1, 70, 133, 256), .dtype = AK_BF16, CAUSAL, .flags = CASE_SINKS | CASE_SLOW),
    BACKWARD("bf16-everything", SHAPE(2, 4, 2, 150, 213, 128), .dtype = AK_BF16, .mask_dtype = AK_BF16, SOFTCAP(5), THE(Q) = NORMAL(0, 3),
             WINDOW(90, 30), BSHD, .kv_lens = LENGTHS(213, 83), ON_GPUS(CASE_ALIBI | CASE_SINKS)),
    BACKWARD("bf16-mask-of-lowest", SHAPE(1, 1, 1, 35, 70, 128), .dtype = AK_BF16, .mask_dtype = AK_BF16, SOFTCAP(5),
             THE(MASK) = ALL(-0x1.fep127), THE(V) = ROW_NUMBERS(0), THE(OUT) = ALL(34.5), ON_GPUS(CASE_ALIBI)),
    BACKWARD("bf16-needles-16384", SHAPE(1, 2, 2, 16384, 16384, 64), .dtype = AK_BF16, HALF_NEEDLES(0.7), WINDOW(64, 64), ON_GPUS(0)),
    BACKWARD("f16-needles-4000", SHAPE(1, 8, 2, 4000, 4000, 128), HALF_NEEDLES(0.75), CAUSAL, BSHD, ON_GPUS(0)),
    HEADS("f32", AK_F32, 64, 64), HEADS("f32", AK_F32, 576, 512), HEADS("f16", AK_F16, 128, 128), HEADS("f16", AK_F16, 192, 128),
    HEADS("f16", AK_F16, 7, 129), HEADS("bf16", AK_BF16, 64, 64), HEADS("bf16", AK_BF16, 80, 80),
    LONG(1, 32, 4096, 128), LONG(2, 24, 4096, 64), LONG(1, 16, 8192, 64),

    GUARD("refuses-dmask-unplanned", .spoil = ask_for_dmask, "dmask AK_ATTENTION_MASK_GRADIENT", 0),
    GUARD("refuses-dmask-without-a-mask", MASK_GRADIENT, "mask floats none", 0),
    BACKWARD("refuses-short-dmask", SHAPE(1, 2, 1, 40, 50, 40), DMASK_F32("bhqk"), RESIZE(ATTENTION_DMASK, 3, -1), .refusal = "dmask 49 50", .flags = CASE_ALIBI),
    GUARD("refuses-dropout-above-1", DROPOUT(1.5F, 0), "dropout 1.5", 0),
    GUARD("refuses-mixed-types", .spoil = retype_k, "type|bf16", CASE_UNSUPPORTED),
    BACKWARD("refuses-shared-keys", SHAPE(2, 4, 4, 40, 50, 64), .refusal = "batch summed", .flags = CASE_SHARED_KEYS | CASE_UNSUPPORTED),
    GUARD("refuses-pages", .spoil = page_the_keys, "page", CASE_UNSUPPORTED),
    GUARD("refuses-no-stats", .spoil = drop_stats, "stats", 0),
    GUARD("refuses-short-dout", RESIZE(ATTENTION_DOUT, 2, -1), "dout 39 40", 0),
    GUARD("refuses-short-dk", RESIZE(ATTENTION_DK, 2, -1), "dk 49 50", 0),
    GUARD("refuses-dv-past-its-buffer", STRETCH(ATTENTION_DV, 1), "dv buffer", 0),
    GUARD("refuses-dsinks-without-sinks", .spoil = drop_sinks, "sinks", CASE_SINKS),
};

static const test_case tiny_cases[] = {
    BACKWARD("tiny-causal", SHAPE(1, 2, 1, 19, 70, 8), CAUSAL, .kv_lens = LENGTHS(66), TINY(CASE_SINKS)),
    BACKWARD("tiny-everything", SHAPE(1, 1, 1, 17, 21, 40), ODD_F32, MASK_GRADIENT, .mask_axes = "k", DROPOUT(0.5F, 1), WINDOW(9, 2), TINY(CASE_ALIBI)),
};
/* clang-format on */

const case_suite backward_suite = SUITE("backward", cases);
const case_suite tiny_backward_suite = SUITE("backward", tiny_cases);
