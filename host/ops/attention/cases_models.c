/* The calls that real models make, and a small copy of each kind. */
#include "ops/attention/cases.h"

/* clang-format off */
#define CALL(its_name, ...) ATTENTION(its_name, .flags = CASE_SLOW | CASE_TIMED | CASE_GPU_ONLY, WITHOUT_LSE, __VA_ARGS__)
/* llama.cpp keeps a token's heads together. */
#define LLAMA(its_name, ...) CALL(its_name, __VA_ARGS__), \
    ATTENTION(its_name "-token-major", ON_REQUEST(CASE_GPU_ONLY), WITHOUT_LSE, BSHD, __VA_ARGS__)
#define SMALL(kind, ...) ATTENTION("small-" kind, __VA_ARGS__)

/* A software device times the heads of one group, on short sequences. */
#define AT_MOST(limit, length) ((length) < (limit) ? (length) : (limit))
#define SIZES(batch, heads, kv_heads, queries, keys, size) SHAPE(batch, heads, kv_heads, queries, keys, size), \
    ON_SOFTWARE(1, (heads) / (kv_heads), 1, AT_MOST(64, queries), AT_MOST(512, keys), size)

#define WITHOUT_LSE .options.own[ATTENTION_WITHOUT_LSE].set = true
#define BF16 .dtype = AK_BF16
#define CACHE(type) .k_dtype = (type), .v_dtype = (type)
#define ROUND_Q .dtype = AK_F32, .options.own[ATTENTION_ROUND_Q].set = true
#define ROUNDED_Q ROUND_Q, CACHE(AK_F16)
#define V_IN_K(size) .value_head_size = (size), .options.own[ATTENTION_VALUES_IN_KEYS].set = true
#define CAUSAL_MASK(offset) \
    .mask_dtype = AK_F16, THE(MASK) = {.kind = PATTERN_TRIANGLE, .index = (offset), .a = 0, .b = -INFINITY}

static const test_case cases[] = {
    CALL("seed-4096x128", SIZES(1, 32, 32, 4096, 4096, 128), CAUSAL),
    LLAMA("llama-chunk-512", SIZES(1, 32, 8, 512, 8192, 128), CAUSAL),
    LLAMA("llama-chunk-mask", SIZES(1, 32, 8, 512, 8192, 128), CAUSAL_MASK(8192 - 512)),
    LLAMA("llama-chunk-ggml", SIZES(1, 32, 8, 512, 8192, 128), ROUNDED_Q, CAUSAL_MASK(8192 - 512)),
    LLAMA("llama-chunk-q8", SIZES(1, 32, 8, 512, 8192, 128), CACHE(AK_Q8_0), CAUSAL),
    LLAMA("llama-reply-128", SIZES(1, 32, 8, 128, 32768, 128), CAUSAL),
    LLAMA("llama-reply-32", SIZES(1, 32, 8, 32, 16384, 128), CAUSAL),
    LLAMA("llama-reply-17", SIZES(1, 32, 8, 17, 32768, 128), CAUSAL),
    LLAMA("llama-draft-8", SIZES(1, 32, 8, 8, 16384, 128), CAUSAL),
    LLAMA("llama-decode-1k", SIZES(1, 32, 8, 1, 1024, 128), CAUSAL),
    LLAMA("llama-decode-32k", SIZES(1, 32, 8, 1, 32768, 128), CAUSAL),
    LLAMA("llama-decode-ggml", SIZES(1, 32, 8, 1, 32768, 128), ROUNDED_Q, CAUSAL_MASK(32768 - 1)),
    LLAMA("llama-decode-q4", SIZES(1, 32, 8, 1, 32768, 128), CACHE(AK_Q4_0), CAUSAL),
    CALL("qwen-decode", SIZES(1, 28, 4, 1, 16384, 128), BF16, CAUSAL),
    CALL("qwen3.5-decode", SIZES(1, 16, 2, 1, 32768, 256), CAUSAL),
    CALL("gemma-decode", SIZES(1, 8, 4, 1, 16384, 256), BF16, CAUSAL),
    CALL("gemma-window", SIZES(1, 8, 4, 4096, 4096, 256), BF16, CAUSAL, WINDOW(1023, -1)),
    CALL("gptoss-decode", SIZES(1, 64, 8, 1, 16384, 64), BF16, CAUSAL),
    CALL("gptoss-window", SIZES(1, 64, 8, 4096, 4096, 64), BF16, CAUSAL, WINDOW(127, -1)),
    CALL("mla-decode", SIZES(1, 16, 1, 1, 16384, 576), .value_head_size = 512, CAUSAL),
    CALL("mla-chunk", SIZES(1, 16, 1, 512, 8192, 576), .value_head_size = 512, CAUSAL),
    CALL("mla-prefill", SIZES(1, 16, 16, 4096, 4096, 192), .value_head_size = 128, CAUSAL),
    CALL("phi-prefill", SIZES(1, 32, 32, 4096, 4096, 96), CAUSAL),
    CALL("whisper-encoder", SIZES(1, 20, 20, 1500, 1500, 64)),
    CALL("whisper-cross", SIZES(5, 20, 20, 1, 1500, 64)),
    CALL("siglip", SIZES(1, 16, 16, 4096, 4096, 72), BF16),
    CALL("sd15-self", SIZES(2, 8, 8, 4096, 4096, 40)),
    CALL("sd15-cross", SIZES(2, 8, 8, 4096, 77, 40)),
    CALL("flux", SIZES(1, 24, 24, 4608, 4608, 128), BF16),
    CALL("vae", SIZES(1, 1, 1, 16384, 16384, 512)),
    CALL("bert-batch", SIZES(64, 12, 12, 128, 128, 64)),
    CALL("swin", SIZES(1024, 3, 3, 49, 49, 32)),
    CALL("f32-prefill", SIZES(1, 32, 32, 4096, 4096, 128), .dtype = AK_F32, CAUSAL),
    CALL("qwen3.5-chunk", SIZES(1, 16, 2, 512, 32768, 256), CAUSAL),
    LLAMA("llama-decode-q8", SIZES(1, 32, 8, 1, 32768, 128), CACHE(AK_Q8_0), CAUSAL),
    ATTENTION("mla-chunk-absorbed", SIZES(1, 16, 1, 512, 8192, 576), V_IN_K(512), CAUSAL, ON_REQUEST(CASE_GPU_ONLY)),

    /* A tile's rows are queries times the heads of a group, whether or not that divides them. */
    SMALL("chunk", SHAPE(1, 8, 2, 70, 700, 64), CAUSAL, NEEDLES, BSHD),
    SMALL("reply-group-of-7", SHAPE(1, 7, 1, 17, 2100, 64), CAUSAL, NEEDLES),
    SMALL("group-of-20", SHAPE(2, 20, 1, 9, 300, 64), CAUSAL, WINDOW(100, -1), NEEDLES, .flags = CASE_SINKS),
    SMALL("last-wave-split", SHAPE(1, 5, 5, 30, 4000, 64), NEEDLES),
    SMALL("last-wave-split-on-a-gpu", SHAPE(1, 9, 9, 4000, 4000, 64), NEEDLES, .flags = CASE_SLOW | CASE_GPU_ONLY),
    SMALL("packed-decode", PACKED(8, 2, 64), .q_lens = LENGTHS(1, 1, 0, 2, 1), .kv_lens = LENGTHS(900, 3, 5, 1500, 64), CAUSAL, NEEDLES),
    SMALL("packed-mixed", PACKED(6, 2, 64), .q_lens = LENGTHS(1, 45, 1, 1), .kv_lens = LENGTHS(900, 300, 2, 1500), CAUSAL, NEEDLES),
    SMALL("few-keys", SHAPE(2, 2, 2, 200, 77, 40), NEEDLES, SLOW),
    SMALL("window", SHAPE(1, 8, 1, 300, 300, 64), CAUSAL, WINDOW(127, -1), NEEDLES),
    SMALL("head-72", SHAPE(1, 2, 2, 200, 700, 72), BF16, NEEDLES, SLOW),

    /* Steps that a mask hides are skipped, and the rest are shared among the splits. */
    SMALL("mask-with-holes", SHAPE(2, 4, 2, 40, 4999, 64), .mask_dtype = AK_BOOL, .mask_axes = "b1qk", STRIPES(150, 1, 0), NEEDLES),
    SMALL("mask-with-holes-splits", SHAPE(1, 6, 2, 33, 4992, 64), .mask_dtype = AK_BOOL, .mask_axes = "hqk", STRIPES(97, 1, 0), .splits = 5),
    SMALL("mask-with-holes-on-a-gpu", SHAPE(2, 32, 8, 70, 16000, 128), .mask_dtype = AK_F16, .mask_axes = "b1qk", STRIPES(300, 0, -INFINITY),
          .page_size = 16, .flags = CASE_SLOW | CASE_GPU_ONLY),
    SMALL("mask-with-holes-one-query", SHAPE(4, 32, 8, 1, 16000, 128), .mask_dtype = AK_F16, .mask_axes = "b1qk", STRIPES(300, 0, -INFINITY),
          ON_SOFTWARE(1, 4, 1, 1, 6000, 128), SLOW),

    SMALL("ggml-chunk", SHAPE(1, 4, 2, 70, 640, 64), ROUNDED_Q, CAUSAL_MASK(570), BSHD, NEEDLES),
    SMALL("ggml-decode", SHAPE(1, 8, 2, 1, 1100, 64), ROUND_Q, .k_dtype = AK_Q8_0, .v_dtype = AK_F16, CAUSAL_MASK(900), BSHD, SLOW),
    SMALL("rounded-q-unaligned", SHAPE(1, 4, 2, 70, 130, 64), ROUNDED_Q, CAUSAL_MASK(60), .placement.misaligned = true),
    SMALL("rounded-q-past-f16", SHAPE(1, 2, 1, 70, 130, 64), ROUNDED_Q, CAUSAL_MASK(60), THE(Q) = AT_ROW(37, 1e6, 1),
          THE(K) = NORMAL(0, 2e-6)),
    SMALL("rounded-q-near-f32s-end", SHAPE(1, 2, 1, 70, 130, 64), ROUNDED_Q, CAUSAL_MASK(129), THE(Q) = AT_COLUMN(5, 0x1.ffcp127, 0),
          THE(K) = AT_ROW(77, 0x1p-13, 0), THE(V) = ROW_NUMBERS(0), THE(OUT) = ALL(77)),
    SMALL("rounded-q-bf16-keys", SHAPE(1, 4, 2, 70, 300, 64), ROUND_Q, .k_dtype = AK_BF16, .v_dtype = AK_F16, CAUSAL, SLOW),
    SMALL("rounded-q-bf16-values", SHAPE(1, 4, 2, 2, 300, 64), ROUND_Q, .k_dtype = AK_F16, .v_dtype = AK_BF16, CAUSAL, SLOW),

    /* Several subgroups share a wide head's scores. */
    SMALL("latent-absorbed", SHAPE(1, 16, 1, 9, 330, 576), V_IN_K(512), CAUSAL, NEEDLES, SLOW),
    SMALL("latent-absorbed-one-query", SHAPE(1, 16, 1, 1, 330, 576), V_IN_K(512), CACHE(AK_Q8_0), SLOW),
    SMALL("latent-320", SHAPE(1, 8, 1, 20, 330, 320), V_IN_K(256), CAUSAL, NEEDLES, SLOW),
    SMALL("vae", SHAPE(1, 1, 1, 130, 330, 512), NEEDLES, SLOW),
};
/* clang-format on */

const case_suite models_suite = SUITE("models", cases);
