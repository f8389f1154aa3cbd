/* Calls that the library must refuse, naming the cause and writing nothing. */
#include "ops/attention/cases.h"

static void shorten_v(problem *subject)
{
    subject->tensors[ATTENTION_V].sizes[2]--;
}

static void narrow_k(problem *subject)
{
    subject->tensors[ATTENTION_K].sizes[3] /= 2;
}

static void drop_an_axis_of_k(problem *subject)
{
    subject->tensors[ATTENTION_K].rank = 3;
}

static void use_three_kv_heads(problem *subject)
{
    subject->tensors[ATTENTION_K].sizes[1] = 3;
    subject->tensors[ATTENTION_V].sizes[1] = 3;
}

static void empty_the_heads(problem *subject)
{
    subject->tensors[ATTENTION_Q].sizes[3] = 0;
}

static void widen_the_heads(problem *subject)
{
    subject->tensors[ATTENTION_Q].sizes[3] = AK_MAX_HEAD_SIZE + 1;
}

static void stretch_k(problem *subject)
{
    subject->tensors[ATTENTION_K].strides[2] *= 2;
}

static void stretch_out(problem *subject)
{
    subject->tensors[ATTENTION_OUT].strides[1] *= 2;
}

static void shorten_the_mask(problem *subject)
{
    subject->tensors[ATTENTION_MASK].sizes[1]--;
}

/* clang-format off */
#define GUARD(label, how, words) \
    ATTENTION(label, SHAPE(1, 4, 4, 40, 50, 64), .mask_dtype = AK_BOOL, .spoil = (how), .refusal = (words))

static const test_case cases[] = {
    GUARD("k-and-v-lengths-differ", shorten_v, "49 50"),
    GUARD("q-and-k-head-sizes-differ", narrow_k, "32 64"),
    GUARD("three-axes", drop_an_axis_of_k, "rank|axes|-D 3 4"),
    GUARD("indivisible-heads", use_three_kv_heads, "head 3 4"),
    GUARD("head-size-0", empty_the_heads, "head size 0"),
    GUARD("head-size-577", widen_the_heads, "head size 577"),
    GUARD("input-past-its-buffer", stretch_k, "buffer"),
    GUARD("output-past-its-buffer", stretch_out, "out buffer"),
    GUARD("mask-does-not-broadcast", shorten_the_mask, "mask 49"),
};
/* clang-format on */

const case_suite guards_suite = SUITE("guards", cases);
