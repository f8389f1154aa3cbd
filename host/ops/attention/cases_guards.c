/* Calls that the library must refuse, naming the cause and writing nothing. */
#include "ops/attention/cases.h"

static void drop_an_axis_of_k(problem *subject)
{
    subject->tensors[ATTENTION_K].rank = 3;
}

static void use_three_kv_heads(problem *subject)
{
    subject->tensors[ATTENTION_K].sizes[1] = 3;
    subject->tensors[ATTENTION_V].sizes[1] = 3;
}

static void use_two_key_batches(problem *subject)
{
    subject->tensors[ATTENTION_K].sizes[0] = 2;
    subject->tensors[ATTENTION_V].sizes[0] = 2;
}

/* clang-format off */
#define GUARD(label, how, words) \
    ATTENTION(label, SHAPE(1, 4, 4, 40, 50, 64), .mask_dtype = AK_BOOL, how, .refusal = (words))

static const test_case cases[] = {
    GUARD("k-and-v-lengths-differ", RESIZE(ATTENTION_V, 2, -1), "49 50"),
    GUARD("q-and-k-head-sizes-differ", RESIZE(ATTENTION_K, 3, -32), "32 64"),
    GUARD("three-axes", .spoil = drop_an_axis_of_k, "rank|axes|-D 3 4"),
    GUARD("indivisible-heads", .spoil = use_three_kv_heads, "head 3 4"),
    GUARD("head-size-0", RESIZE(ATTENTION_Q, 3, -64), "head size 0"),
    GUARD("head-size-577", RESIZE(ATTENTION_Q, 3, AK_MAX_HEAD_SIZE + 1 - 64), "head size 577"),
    GUARD("input-past-its-buffer", STRETCH(ATTENTION_K, 2), "buffer"),
    GUARD("output-past-its-buffer", STRETCH(ATTENTION_OUT, 1), "out buffer"),
    ATTENTION("mask-tiled-unasked", SHAPE(1, 4, 4, 40, 50, 64), .mask_dtype = AK_BOOL, .mask_axes = "hqk",
              RESIZE(ATTENTION_MASK, 0, -2), .refusal = "mask 2 4"),
    ATTENTION("mask-tiles-unevenly", SHAPE(1, 6, 2, 40, 50, 64), .mask_dtype = AK_F16, TILED("hqk"), .flags = CASE_MASK_FACTORS,
              RESIZE(ATTENTION_MASK, 0, -2), .refusal = "mask 4 divide 6"),
    ATTENTION("factors-of-a-boolean-mask", SHAPE(1, 4, 4, 40, 50, 64), .mask_dtype = AK_BOOL, .flags = CASE_MASK_FACTORS,
              .refusal = "mask_factors floats"),
    ATTENTION("factors-with-alibi", SHAPE(1, 4, 4, 40, 50, 64), .mask_dtype = AK_F16,
              .flags = CASE_MASK_FACTORS | CASE_ALIBI | CASE_UNSUPPORTED, .refusal = "mask_factors alibi_slopes"),
    ATTENTION("q-and-k-batches-differ", SHAPE(3, 4, 4, 40, 50, 64), .mask_dtype = AK_BOOL, .spoil = use_two_key_batches,
              .refusal = "batch 2 3"),
    GUARD("mask-does-not-broadcast", RESIZE(ATTENTION_MASK, 1, -1), "mask 49"),
};
/* clang-format on */

const case_suite guards_suite = SUITE("guards", cases);
