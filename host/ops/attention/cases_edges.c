/* Faults that random inputs miss: needles, and inputs whose answers are known in closed form. */
#include "ops/attention/cases.h"

/* clang-format off */
#define ZERO_Q THE(Q) = ALL(0)

/* Many queries and one query run different kernels. */
#define BOTH_KERNELS(label, keys, size, flags_of_many, flags_of_one, ...) \
    ATTENTION(label, SHAPE(1, 1, 1, 67, keys, size), .flags = (flags_of_many), __VA_ARGS__), \
    ATTENTION(label "-one-query", SHAPE(1, 1, 1, 1, keys, size), .flags = (flags_of_one), __VA_ARGS__)
#define KNOWN(label, keys, ...) BOTH_KERNELS(label, keys, 64, 0, 0, __VA_ARGS__)
#define KNOWN_RARE(label, keys, size, ...) BOTH_KERNELS(label, keys, size, 0, CASE_SLOW, __VA_ARGS__)

#define LAST_COLUMN_ONLY(size) THE(Q) = AT_COLUMN((size) - 1, 1, 0), THE(K) = LINEAR(CORNER, 1, 0), THE(V) = AT_ROW(0, 1, 0)
#define ODD_HEAD(size, its_flags) \
    BOTH_KERNELS("last-column-" #size, 2, size, its_flags, CASE_SLOW, LAST_COLUMN_ONLY(size), SCALE(1), \
                 THE(OUT) = ALL(0.731059))
#define NEEDLE(queries, keys) \
    ATTENTION("needles-" #queries "x" #keys, SHAPE(1, 2, 2, queries, keys, 64), NEEDLES), \
    ATTENTION("needles-" #queries "x" #keys "-causal", SHAPE(1, 2, 2, queries, keys, 64), NEEDLES, CAUSAL)
#define NEEDLE_WINDOW(reach) \
    ATTENTION("needles-window-" #reach, ONE_HEAD(264, 264), NEEDLES, WINDOW(reach, reach))
#define SPLIT_HEADS(count) \
    ATTENTION("heads-after-" #count "-splits", SHAPE(1, 8, 2, 1, 1025, 64), .splits = (count), ZERO_Q, \
              THE(V) = LINEAR(HEAD_STEPS, 1, 1), THE(OUT) = LINEAR(HEAD_STEPS, 1, 4))
#define HUGE_EQUAL_SCORES .dtype = AK_BF16, THE(Q) = ALL(133120), THE(K) = ALL(133120), THE(V) = AT_ROW(0, 1, 3), THE(OUT) = ALL(2)
#define PACKED_MEANS \
    .q_lens = LENGTHS(3, 0, 1, 5), CAUSAL, ZERO_Q, THE(K) = ALL(0), THE(V) = ROW_NUMBERS(0), \
    THE(OUT) = ROWS_ARE(0, 0, 1, 0.5, 2, 1, 3, 3, 4, 4, 5, 4.5, 6, 5, 7, 5.5, 8, 6)

static const test_case cases[] = {
    NEEDLE(17, 7), NEEDLE(17, 9), NEEDLE(31, 15), NEEDLE(32, 16), NEEDLE(33, 17), NEEDLE(63, 31),
    NEEDLE(64, 32), NEEDLE(65, 33), NEEDLE(63, 63), NEEDLE(64, 64), NEEDLE(65, 65),
    NEEDLE(127, 127), NEEDLE(128, 128), NEEDLE(129, 129), NEEDLE(129, 255), NEEDLE(257, 257),
    ATTENTION("needles-4096-keys", ONE_HEAD(35, 4096), NEEDLES),
    ATTENTION("needles-4097-keys-one-split", ONE_HEAD(35, 4097), NEEDLES, .splits = 1),
    ATTENTION("needles-splits", ONE_HEAD(130, 700), NEEDLES, .splits = 7),
    ATTENTION("needles-window", SHAPE(1, 2, 2, 300, 300, 64), NEEDLES, WINDOW(64, 63)),
    AROUND_A_STEP(NEEDLE_WINDOW),
    NEEDLE_WINDOW(127), /* one key short of whole steps from the window's start */
    NEEDLE_WINDOW(254), /* the last query of a tile is the first that does not see key 0 */
    ATTENTION("needles-window-causal", SHAPE(1, 2, 1, 150, 400, 128), NEEDLES, WINDOW(129, -1), CAUSAL),
    ATTENTION("needles-kv-lens", SHAPE(4, 1, 1, 35, 200, 64), NEEDLES, .kv_lens = LENGTHS(127, 128, 129, 8), .dtype = AK_BF16),
    ATTENTION("needles-packed", PACKED(2, 1, 64), NEEDLES, .q_lens = LENGTHS(63, 65, 1, 128)),
    ATTENTION("needles-12288-keys", SHAPE(1, 6, 1, 256, 12288, 256), NEEDLES, CAUSAL, .dtype = AK_BF16,
              SLOW, ON_SOFTWARE(1, 1, 1, 21, 12288, 256)),

    KNOWN_RARE("only-the-last-key-visible", 257, 64, ZERO_Q, THE(V) = AT_ROW(256, 3, 100), .mask_dtype = AK_BOOL,
               THE(MASK) = AT_COLUMN(256, 1, 0), THE(OUT) = ALL(3), THE(LSE) = ALL(0)),
    ATTENTION("only-the-last-split-visible", ONE_HEAD(33, 257), ZERO_Q, THE(V) = AT_ROW(256, 3, 100), .splits = 3,
              .mask_dtype = AK_BOOL, THE(MASK) = AT_COLUMN(256, 1, 0), THE(OUT) = ALL(3), THE(LSE) = ALL(0)),
    ATTENTION("no-visible-key", ONE_HEAD(33, 4), ZERO_Q, THE(V) = ROW_NUMBERS(1), .mask_dtype = AK_BOOL,
              THE(MASK) = AT_ROW(1, 0, 1), THE(OUT) = AT_ROW(1, 0, 2.5)),
    ATTENTION("no-visible-key-two-queries", ONE_HEAD(2, 4), ZERO_Q, THE(V) = ROW_NUMBERS(1), SLOW,
              .mask_dtype = AK_BOOL, THE(MASK) = AT_ROW(1, 0, 1), THE(OUT) = AT_ROW(1, 0, 2.5)),
    KNOWN("very-negative-scores", 4, THE(Q) = ALL(40), THE(K) = ALL(-40), THE(V) = ROW_NUMBERS(1), THE(OUT) = ALL(2.5)),
    BOTH_KERNELS("junk-past-the-length", 128, 64, CASE_SAME_BITS, CASE_SAME_BITS, .rounds = 3,
                 .kv_lens = LENGTHS(33), ZERO_Q, THE(V) = ROW_NUMBERS(0), THE(OUT) = ALL(16)),
    ATTENTION("junk-left-of-the-window", ONE_HEAD(1, 100), CAUSAL, WINDOW(9, -1), ZERO_Q, THE(V) = ROW_NUMBERS(0),
              UNSEEN_JUNK(0, 90, 0), THE(OUT) = ALL(94.5)),
    ATTENTION("junk-left-of-many-windows", SHAPE(2, 4, 2, 70, 300, 64), WINDOW(99, 5), UNSEEN_JUNK(0, 131, 0), .splits = 2),
    ATTENTION("junk-in-the-next-token", ONE_HEAD(2, 2), CAUSAL, ZERO_Q, THE(V) = ALL(1), JUNK(IN(V), 1, 2), THE(OUT) = ROWS_ARE(0, 1)),
    ATTENTION("junk-that-some-rows-see", SHAPE(1, 2, 1, 300, 300, 64), WINDOW(70, 3), JUNK(IN(V), 131, 133)),
    ATTENTION("junk-keys-that-some-rows-see", SHAPE(1, 2, 1, 150, 150, 64), CAUSAL, JUNK(IN(K), 77, 78), .splits = 2),
    ATTENTION("junk-keys-seen-through-a-mask", SHAPE(1, 2, 1, 70, 133, 64), .mask_dtype = AK_F16,
              THE(MASK) = BAND(30, 0, -INFINITY), JUNK(IN(K), 50, 51)),
    ATTENTION("junk-in-bf16-unaligned", SHAPE(1, 2, 1, 150, 150, 64), CAUSAL, JUNK(IN(V), 77, 78), .splits = 2,
              .dtype = AK_BF16, .placement.misaligned = true),
    ATTENTION("junk-in-packed-sequences", PACKED(2, 1, 64), .q_lens = LENGTHS(63, 5, 40), CAUSAL, JUNK(IN(V), 37, 38)),
    ATTENTION("junk-in-pages-left-of-the-window", SHAPE(1, 2, 1, 8, 200, 64), .page_size = 16, CAUSAL, WINDOW(39, -1),
              .k_dtype = AK_Q8_0, .v_dtype = AK_Q8_0, UNSEEN_JUNK(0, 153, 0)),
    ATTENTION("junk-behind-a-mask", ONE_HEAD(33, 1024), .mask_dtype = AK_BOOL, .mask_axes = "k",
              THE(MASK) = BAND(1, 1, 0), UNSEEN_JUNK(1, 1024, 0)),
    ATTENTION("junk-behind-a-mask-one-query", ONE_HEAD(1, 1024), .mask_dtype = AK_BOOL, THE(MASK) = AT_COLUMN(900, 0, 1),
              UNSEEN_JUNK(900, 901, CASE_SLOW)),
    ATTENTION("junk-that-a-mask-shows-to-some", SHAPE(1, 2, 1, 520, 520, 64), .mask_dtype = AK_BOOL,
              THE(MASK) = BAND(200, 1, 0), JUNK(IN(V), 257, 258)),
    ATTENTION("junk-that-a-mask-scatters", SHAPE(1, 2, 1, 70, 133, 64), .mask_dtype = AK_BOOL, JUNK(IN(V), 100, 101)),
    ATTENTION("junk-in-a-draft", SHAPE(1, 2, 1, 4, 150, 64), CAUSAL, JUNK(IN(V), 148, 149)),
    ATTENTION("junk-in-a-wide-draft", SHAPE(1, 2, 1, 4, 150, 256), CAUSAL, SLOW, JUNK(IN(V), 148, 149)),
    ATTENTION("junk-in-a-wide-draft-unaligned", SHAPE(1, 2, 1, 4, 150, 256), CAUSAL, SLOW, JUNK(IN(V), 148, 149),
              .placement.misaligned = true),
    ATTENTION("junk-in-a-wide-draft-with-a-mask", SHAPE(1, 2, 1, 4, 150, 256), SLOW, .mask_dtype = AK_BOOL,
              JUNK(IN(V), 40, 41)),
    KNOWN("scores-overflow-f16", 2, THE(Q) = ALL(40), THE(K) = AT_ROW(0, 40, 39), THE(V) = AT_ROW(0, 1, 0),
          THE(OUT) = ALL(1), THE(LSE) = ALL(12800)),
    KNOWN("scores-overflow-f16-scale-1", 2, THE(Q) = ALL(40), THE(K) = AT_ROW(0, 40, 39), THE(V) = AT_ROW(0, 1, 0),
          SCALE(1), THE(OUT) = ALL(1), THE(LSE) = ALL(102400)),
    KNOWN("sum-overflows-f16", 1024, ZERO_Q, THE(V) = ALL(1024), THE(OUT) = ALL(1024)),
    KNOWN("sum-stalls", 16384, ZERO_Q, THE(V) = ALL(1.009765625), .splits = 1, THE(OUT) = ALL(1.009765625)),
    BOTH_KERNELS("huge-equal-scores", 2, 16, CASE_SLOW, CASE_SLOW, HUGE_EQUAL_SCORES),
    BOTH_KERNELS("huge-equal-scores-head-64", 2, 64, CASE_UNSHARED, CASE_SLOW, HUGE_EQUAL_SCORES, SCALE(0.0625F)),
    KNOWN_RARE("tanh-saturates", 2, 64, SOFTCAP(50), THE(Q) = ALL(32), THE(K) = AT_ROW(0, 32, -32), THE(V) = AT_ROW(0, 1, 0),
               .mask_dtype = AK_BOOL, THE(MASK) = ALL(1), THE(OUT) = ALL(1), THE(LSE) = ALL(50)),
    KNOWN_RARE("softcap-keeps-keys-hidden", 2, 64, SOFTCAP(2), ZERO_Q, THE(V) = AT_ROW(0, 1, 60000),
               .mask_dtype = AK_BOOL, THE(MASK) = AT_COLUMN(0, 1, 0), THE(OUT) = ALL(1)),
    BOTH_KERNELS("mask-of-lowest-f32", 4, 64, CASE_SLOW, CASE_SLOW, ZERO_Q, THE(V) = ROW_NUMBERS(1),
                 .mask_dtype = AK_F32, THE(MASK) = ALL(-0x1.fffffep127), THE(OUT) = ALL(2.5)),
    ATTENTION("mask-of-lowest-f32-splits", ONE_HEAD(33, 300), ZERO_Q, THE(V) = ROW_NUMBERS(0), .splits = 2, SLOW,
              .mask_dtype = AK_F32, THE(MASK) = ALL(-0x1.fffffep127), THE(OUT) = ALL(149.5)),
    ATTENTION("mask-of-lowest-f32-head-40", SHAPE(1, 1, 1, 35, 70, 40), .dtype = AK_F32, .value_head_size = 24,
              SOFTCAP(5), .flags = CASE_ALIBI, THE(V) = ROW_NUMBERS(0), .mask_dtype = AK_F32,
              THE(MASK) = ALL(-0x1.fffffep127), THE(OUT) = ALL(34.5)),
    ATTENTION("mask-of-lowest-f16", SHAPE(1, 1, 1, 33, 70, 72), .value_head_size = 40, .flags = CASE_ALIBI,
              .mask_dtype = AK_F16, THE(MASK) = AT_ROW(1, -65504, 0)),
    ATTENTION("causal-alignment", ONE_HEAD(2, 5), CAUSAL, ZERO_Q, THE(V) = ROW_NUMBERS(0), THE(OUT) = ROWS_ARE(0, 1.5, 1, 2)),
    ATTENTION("causal-alignment-offset-0", ONE_HEAD(2, 5), CAUSAL, OFFSET(0), ZERO_Q, THE(V) = ROW_NUMBERS(0),
              THE(OUT) = ROWS_ARE(0, 0, 1, 0.5)),
    ATTENTION("causal-alignment-many-queries", ONE_HEAD(40, 43), CAUSAL, ZERO_Q, THE(V) = ROW_NUMBERS(0),
              THE(OUT) = LINEAR(ROW_SLOPE, 1.5, 0.5)),
    ATTENTION("more-queries-than-keys", ONE_HEAD(5, 2), CAUSAL, ZERO_Q, THE(V) = AT_ROW(0, 1, 3),
              THE(OUT) = ROWS_ARE(0, 0, 1, 0, 2, 0, 3, 1, 4, 2)),
    ATTENTION("window-edges", ONE_HEAD(200, 200), WINDOW(64, 64), ZERO_Q, THE(V) = ROW_NUMBERS(0),
              THE(OUT) = ROWS_ARE(0, 32, 100, 100, 199, 167)),
    ODD_HEAD(1, CASE_SLOW), ODD_HEAD(7, 0), ODD_HEAD(40, CASE_SLOW), ODD_HEAD(48, CASE_SLOW),
    ODD_HEAD(72, CASE_SLOW), ODD_HEAD(80, CASE_SLOW), ODD_HEAD(96, CASE_SLOW), ODD_HEAD(160, CASE_SLOW),
    ODD_HEAD(256, CASE_SLOW), ODD_HEAD(512, CASE_SLOW), ODD_HEAD(576, CASE_SLOW),
    ATTENTION("packed-means", PACKED(6, 1, 64), PACKED_MEANS, .dtype = AK_BF16),
    ATTENTION("packed-means-head-256", PACKED(6, 1, 256), PACKED_MEANS, .dtype = AK_BF16, SLOW),
    SPLIT_HEADS(1), SPLIT_HEADS(2), SPLIT_HEADS(7),
    ATTENTION("repeats-bit-for-bit", SHAPE(1, 2, 2, 70, 200, 64), .rounds = 3, .flags = CASE_SAME_BITS, .splits = 2),
    ATTENTION("barriers", ONE_HEAD(128, 256), .rounds = 100, .flags = CASE_SAME_BITS | CASE_SLOW, ZERO_Q,
              THE(V) = LINEAR(ROW_STEPS, 0, 16), THE(OUT) = ALL(7.5)),
    KNOWN_RARE("unaligned-head-7", 37, 7, .placement.misaligned = true),
    KNOWN("unaligned-head-64", 70, .placement.misaligned = true),
    ATTENTION("65537-sequences", SHAPE(65537, 1, 1, 1, 1, 8), SLOW),
    BOTH_KERNELS("quantised-blocks", 48, 64, CASE_SLOW, 0, ZERO_Q, .page_size = 16, .k_dtype = AK_Q8_0,
                 .v_dtype = AK_Q8_0, THE(V) = ALL(-63.5), THE(OUT) = ALL(-63.5)),
    ATTENTION("decimal-comma", SHAPE(1, 1, 1, 33, 2, 7), LAST_COLUMN_ONLY(7), SCALE(0.5F),
              .flags = CASE_DECIMAL_COMMA | CASE_SLOW, THE(OUT) = ALL(0.622459)),
    ATTENTION("growing-cache", ONE_HEAD(1, 300), .rounds = 300, .flags = CASE_GROWING, .options.own[ATTENTION_ANY_Q_LEN].set = true,
              ZERO_Q, THE(V) = ROW_NUMBERS(0), THE(OUT) = LINEAR(ROUND_SLOPE, 0, 0.5)),
};
/* clang-format on */

const case_suite edges_suite = SUITE("edges", cases);
