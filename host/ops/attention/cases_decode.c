/* A few queries against a KV cache. */
#include "ops/attention/cases.h"

/* clang-format off */
#define Q8_0 .k_dtype = AK_Q8_0, .v_dtype = AK_Q8_0
/* Batch, KV heads, new tokens, capacity, head size. */
#define APPEND(label, batch, heads, tokens, capacity, size, ...) \
    {.name = "append-" label, .builder = &kv_append_builder, SHAPE(batch, heads, heads, tokens, capacity, size), __VA_ARGS__}
#define POSITIONS(...) .kv_lens = LENGTHS(__VA_ARGS__)
#define BLOCKS .k_dtype = AK_Q8_0, .v_dtype = AK_Q4_0
#define APPEND_FORMAT(label, of_k, of_v, its_flags, ...) \
    APPEND("format-" label, 1, 2, 200, 200, 128, .dtype = AK_F32, CACHES(of_k, of_v), .flags = (its_flags), \
           .placement.misaligned = true, .values[KV_APPEND_K] = __VA_ARGS__, .values[KV_APPEND_V] = __VA_ARGS__)
#define APPEND_FORMATS(label, ...) \
    APPEND_FORMAT("q4_1-q5_0-" label, Q4_1, Q5_0, CASE_SLOW, __VA_ARGS__), \
    APPEND_FORMAT("q5_1-iq4_nl-" label, Q5_1, IQ4_NL, 0, __VA_ARGS__), APPEND_FORMAT("f8-" label, F8_E4M3, F8_E4M3, 0, __VA_ARGS__)
#define QUERIES(count) ATTENTION("queries-" #count, SHAPE(2, 8, 2, count, 300, 64), CAUSAL, NEEDLES)
#define LARGE(label, batch, keys, software_batch, software_keys, ...) \
    ATTENTION(label "-" #batch "x" #keys, SHAPE(batch, 32, 8, 1, keys, 128), \
              ON_SOFTWARE(software_batch, 8, 2, 1, software_keys, 128), __VA_ARGS__)
#define BOTH_LARGE(label, ...) \
    LARGE(label, 1, 32768, 1, 4096, __VA_ARGS__), LARGE(label, 8, 8192, 4, 1024, __VA_ARGS__)

static const test_case cases[] = {
    QUERIES(1), QUERIES(2), QUERIES(3), QUERIES(5), QUERIES(8), QUERIES(16),
    ATTENTION("normal", SHAPE(2, 8, 2, 1, 777, 64)),
    ATTENTION("ungrouped", SHAPE(2, 7, 7, 2, 129, 64), CAUSAL, NEEDLES),
    ATTENTION("long", SHAPE(1, 8, 2, 4, 5000, 64), CAUSAL, NEEDLES),
    ATTENTION("lengths", SHAPE(6, 8, 2, 1, 600, 64), .kv_lens = LENGTHS(600, 0, 1, 127, 128, 513), NEEDLES),
    ATTENTION("shorter-than-the-queries", SHAPE(3, 4, 1, 4, 100, 64), .kv_lens = LENGTHS(2, 0, 100), CAUSAL),
    ATTENTION("longer-than-expected", SHAPE(2, 8, 2, 1, 600, 64), KV_LEN(8), .kv_lens = LENGTHS(600, 40), NEEDLES),
    ATTENTION("spare-capacity", SHAPE(2, 8, 2, 1, 2048, 64), KV_LEN(333), BSHD, .rounds = 3, .flags = CASE_SAME_BITS),
    ATTENTION("window-sinks", SHAPE(2, 8, 2, 3, 700, 64), CAUSAL, WINDOW(128, -1), .flags = CASE_SINKS),
    ATTENTION("splits", SHAPE(2, 8, 2, 4, 1000, 64), .splits = 7, CAUSAL, NEEDLES, .kv_lens = LENGTHS(1000, 70)),
    /* A GPU splits a long cache this finely, and each thread of the merge then folds several. */
    ATTENTION("many-splits", SHAPE(1, 2, 1, 1, 90 * 128, 64), .splits = 90),
    ATTENTION("more-splits-than-keys", SHAPE(2, 4, 1, 1, 5, 64), .splits = 16, .kv_lens = LENGTHS(5, 0), .flags = CASE_SINKS),
    ATTENTION("shared-keys", SHAPE(3, 8, 2, 1, 600, 64), .kv_lens = LENGTHS(127, 600, 513), NEEDLES, .flags = CASE_SHARED_KEYS),
    ATTENTION("mask-factors-tiled", SHAPE(4, 8, 2, 2, 300, 64), .mask_dtype = AK_F16, TILED("24qk"), .splits = 2,
              .flags = CASE_MASK_FACTORS | CASE_SLOW),
    ATTENTION("paged-q8_0", SHAPE(3, 8, 2, 2, 400, 64), Q8_0, .page_size = 16, CAUSAL, NEEDLES,
              .kv_lens = LENGTHS(391, 0, 17), .flags = CASE_WILD_PAGES),
    ATTENTION("paged-long", SHAPE(1, 8, 2, 1, 4496, 64), Q8_0, .page_size = 16, .splits = 1, NEEDLES),
    ATTENTION("q8_0-subnormal-scales", SHAPE(1, 4, 2, 2, 48, 64), Q8_0, .page_size = 16, NEEDLES,
              THE(V) = NORMAL(0, 0.002), SLOW),
    ATTENTION("paged", SHAPE(3, 8, 2, 1, 480, 64), .page_size = 24, BSHD, NEEDLES,
              .kv_lens = LENGTHS(480, 25, 240), .flags = CASE_WILD_PAGES | CASE_SLOW),
    ATTENTION("q4_0", SHAPE(2, 8, 2, 1, 333, 64), .k_dtype = AK_Q4_0, .v_dtype = AK_Q4_0, SLOW),
    /* With the features suite, these have each of the other formats as K and as V. */
    ATTENTION("format-q5_1-iq4_nl", SHAPE(2, 8, 2, 1, 333, 64), CACHES(Q5_1, IQ4_NL), NEEDLES, .placement.misaligned = true),
    ATTENTION("format-q4_1-q5_0", SHAPE(2, 8, 2, 2, 333, 96), CACHES(Q4_1, Q5_0), NEEDLES, .placement.misaligned = true, SLOW),
    ATTENTION("format-f8", SHAPE(2, 8, 2, 1, 333, 72), CACHES(F8_E4M3, F8_E4M3), .placement.misaligned = true),
    ATTENTION("format-f8-subnormal", SHAPE(1, 8, 2, 1, 9, 72), CACHES(F8_E4M3, F8_E4M3), THE(V) = NORMAL(0, 0.01)),
    ATTENTION("format-f8-large", SHAPE(1, 8, 2, 1, 9, 72), CACHES(F8_E4M3, F8_E4M3), THE(V) = NORMAL(0, 300)),
    ATTENTION("format-f8-seen-nan", SHAPE(1, 8, 2, 2, 9, 72), CACHES(F8_E4M3, F8_E4M3), CAUSAL, JUNK(IN(V), 8, 9)),
    ATTENTION("mixed-types", SHAPE(2, 4, 2, 2, 333, 64), .dtype = AK_F32, .k_dtype = AK_Q8_0, .v_dtype = AK_F16, SLOW),
    ATTENTION("bf16-group-of-6", SHAPE(1, 6, 1, 7, 333, 256), .dtype = AK_BF16, CAUSAL, SLOW),
    ATTENTION("wide-head-window", SHAPE(2, 4, 2, 5, 333, 256), CAUSAL, WINDOW(149, -1), JUNK(IN(V), 330, 331), .splits = 2, SLOW),
    ATTENTION("wide-head-masked-pages", SHAPE(2, 4, 2, 3, 240, 256), .page_size = 24, .mask_dtype = AK_BOOL, SLOW),
    ATTENTION("wide-head-brief-prompt", SHAPE(1, 4, 2, 150, 150, 256), CAUSAL, JUNK(IN(V), 77, 78), SLOW),
    ATTENTION("group-of-71", SHAPE(1, 71, 1, 2, 200, 64), CAUSAL, NEEDLES, SLOW),
    ATTENTION("latent-heads", SHAPE(1, 16, 1, 1, 200, 576), .value_head_size = 512, SLOW),
    ATTENTION("everything", SHAPE(2, 4, 2, 5, 300, 72), .value_head_size = 40, .mask_dtype = AK_F16,
              .mask_axes = "bhqk", SOFTCAP(5), CAUSAL, WINDOW(200, -1), .kv_lens = LENGTHS(300, 83),
              .flags = CASE_ALIBI | CASE_SINKS | CASE_SLOW),
    BOTH_LARGE("f16", TIMED),
    BOTH_LARGE("q8_0", TIMED, Q8_0),
    BOTH_LARGE("needles-f16", SLOW, NEEDLES),
    BOTH_LARGE("needles-q8_0", SLOW, NEEDLES, Q8_0),

    APPEND("one-token", 2, 8, 1, 40, 128, OFFSET(39)),
    APPEND("prompt", 2, 3, 77, 100, 37, OFFSET(5), .value_head_size = 5, BSHD, .row_gap = 3, .placement.misaligned = true),
    APPEND("bad-positions", 7, 2, 4, 20, 8, POSITIONS(3, 18, -4, 20, INT32_MAX, INT32_MIN, -5)),
    APPEND("partly-before-the-start", 3, 2, 4, 20, 8, POSITIONS(2, 3, 1), OFFSET(-4)),
    APPEND("at-the-lengths", 3, 2, 4, 20, 8, POSITIONS(20, 4, 0), OFFSET(-4)),
    APPEND("paged", 3, 2, 30, 48, 16, .page_size = 12, POSITIONS(0, 11, 30), BSHD),
    APPEND("wild-pages", 2, 2, 24, 24, 64, BLOCKS, .page_size = 6, .flags = CASE_WILD_PAGES),
    APPEND("quantised", 2, 4, 200, 210, 128, BLOCKS, POSITIONS(10, 1), .value_head_size = 96, .placement.misaligned = true),
    APPEND("subnormal-scales", 1, 2, 50, 50, 64, BLOCKS, .values[KV_APPEND_K] = NORMAL(0, 1e-3), .values[KV_APPEND_V] = NORMAL(0, 1e-4)),
    APPEND("zero-blocks", 1, 1, 3, 4, 64, BLOCKS, .values[KV_APPEND_K] = AT_COLUMN(40, -3, 0), .values[KV_APPEND_V] = AT_COLUMN(40, -3, 0)),
    APPEND("opposite-extremes", 1, 1, 3, 4, 32, BLOCKS, .values[KV_APPEND_K] = AT_COLUMN(0, -2, 2), .values[KV_APPEND_V] = AT_COLUMN(0, -2, 2)),
    APPEND("f32-narrowed", 1, 4, 100, 100, 64, .dtype = AK_F32, .k_dtype = AK_F16, .v_dtype = AK_BF16, .values[KV_APPEND_K] = NORMAL(0, 1e-4), SLOW),
    APPEND("f32-overflowing", 1, 4, 100, 100, 64, .dtype = AK_F32, .k_dtype = AK_F16, .v_dtype = AK_BF16, .values[KV_APPEND_K] = NORMAL(0, 5e4), SLOW),
    APPEND("f32-quantised", 1, 8, 512, 512, 128, .dtype = AK_F32, .k_dtype = AK_Q4_0, .v_dtype = AK_Q8_0, SLOW),
    APPEND("bf16-widened", 1, 4, 100, 100, 576, .dtype = AK_BF16, .k_dtype = AK_F32, .v_dtype = AK_Q8_0, SLOW),
    APPEND_FORMATS("normal", NORMAL(0.5, 2)),
    APPEND_FORMATS("small", NORMAL(0, 1e-3)),
    APPEND_FORMATS("large", NORMAL(0, 300)),
    APPEND_FORMATS("even-blocks", AT_COLUMN(40, -3, 0)),
    APPEND_FORMATS("opposite-extremes", AT_COLUMN(0, -2, 2)),
    {.name = "tiny-append", .builder = &kv_append_builder, SHAPE(2, 1, 1, 9, 12, 32), .k_dtype = AK_Q4_0,
     .page_size = 3, POSITIONS(-1, 5), TINY(CASE_WILD_PAGES)},

    ATTENTION("tiny-grouped", SHAPE(2, 2, 1, 2, 70, 8), CAUSAL, .kv_lens = LENGTHS(70, 0), TINY(0)),
    ATTENTION("tiny-splits", SHAPE(1, 2, 1, 1, 150, 8), .splits = 2, TINY(CASE_SINKS)),
    ATTENTION("tiny-format-q5_0-q5_1", SHAPE(1, 1, 1, 1, 9, 32), CACHES(Q5_0, Q5_1), TINY(0)),
    ATTENTION("tiny-paged-quantised", SHAPE(1, 1, 1, 1, 24, 32), .page_size = 8, .k_dtype = AK_Q4_0,
              .v_dtype = AK_Q8_0, .kv_lens = LENGTHS(13), TINY(CASE_WILD_PAGES)),
};
/* clang-format on */

const case_suite decode_suite = SUITE("decode", cases);
