/* What attention's inputs must satisfy before the reference may read them. */
#include "ops/attention/attention.h"

#include "support/failure.h"

#include <inttypes.h>

static const char *name_of(int slot)
{
    return attention_slots[slot].name;
}

static bool check_ranks(const problem *subject)
{
    bool packed = subject->options.layout == LAYOUT_THD;
    for (int slot = ATTENTION_Q; slot <= ATTENTION_V; slot++) {
        const array *input = &subject->tensors[slot];
        if (input->rank != (packed ? 3 : 4)) {
            return FAIL("%s has the %d-D shape %s, but must be %s", name_of(slot), input->rank,
                        format_tuple(input->rank, input->sizes).string,
                        packed ? "3-D with --layout thd" : "4-D (3-D needs --layout thd)");
        }
    }
    return true;
}

static bool check_layout(const problem *subject)
{
    static const int packed_only[] = {ATTENTION_CU_SEQLENS_Q, ATTENTION_CU_SEQLENS_K};
    static const int unpacked_only[] = {ATTENTION_MASK, ATTENTION_PAGE_TABLE};
    bool packed = subject->options.layout == LAYOUT_THD;
    for (size_t index = 0; index < COUNT_OF(packed_only); index++) {
        int slot = packed ? unpacked_only[index] : packed_only[index];
        if (problem_has(subject, slot)) {
            return FAIL("%s %s --layout thd", name_of(slot), packed ? "cannot go with" : "needs");
        }
    }
    const array *starts = &subject->tensors[ATTENTION_CU_SEQLENS_Q];
    if (packed && (starts->rank != 1 || starts->sizes[0] < 1)) {
        return FAIL("--layout thd needs cu_seqlens_q, of the shape (B + 1)");
    }
    return true;
}

static bool check_agreement(const problem *subject, int first, int second, int axis,
                            const char *what)
{
    int64_t first_size = subject->tensors[first].sizes[axis];
    int64_t second_size = subject->tensors[second].sizes[axis];
    return first_size == second_size ||
           FAIL("%s and %s differ in %s: %" PRId64 " and %" PRId64, name_of(first), name_of(second),
                what, first_size, second_size);
}

static bool check_agreements(const problem *subject)
{
    bool packed = subject->options.layout == LAYOUT_THD;
    bool paged = problem_has(subject, ATTENTION_PAGE_TABLE);
    return check_agreement(subject, ATTENTION_Q, ATTENTION_K, packed ? 2 : 3, "head size") &&
           check_agreement(subject, ATTENTION_K, ATTENTION_V, packed ? 0 : 2, "length") &&
           check_agreement(subject, ATTENTION_K, ATTENTION_V, 1, "head count") &&
           check_agreement(subject, ATTENTION_K, ATTENTION_V, 0, "batch size") &&
           (packed || attention_shares_keys(subject) ||
            check_agreement(subject, ATTENTION_Q, paged ? ATTENTION_PAGE_TABLE : ATTENTION_K, 0,
                            "batch size"));
}

static bool check_pages(const problem *subject)
{
    const array *table = &subject->tensors[ATTENTION_PAGE_TABLE];
    const array *pool = &subject->tensors[ATTENTION_K];
    if (!table->dtype) {
        return true;
    }
    if (table->rank != 2 || pool->sizes[0] < 1 || pool->sizes[2] < 1 ||
        table->sizes[1] > AK_MAX_LENGTH / pool->sizes[2]) {
        return FAIL("page_table must be (B, n), over at least one page, and address at most %d "
                    "keys a sequence",
                    AK_MAX_LENGTH);
    }
    return true;
}

static bool check_sizes(const problem *subject, const attention_sizes *sizes)
{
    int64_t q_len =
        subject->tensors[ATTENTION_Q].sizes[subject->options.layout == LAYOUT_THD ? 0 : 2];
    if (!check_within("the head size of q", sizes->head_size, 1, AK_MAX_HEAD_SIZE) ||
        !check_within("the head size of v", sizes->value_head_size, 1, AK_MAX_HEAD_SIZE) ||
        !check_within("the batch size", sizes->batch, 0, AK_MAX_LENGTH) ||
        !check_within("the head count of q", sizes->head_count, 1, AK_MAX_LENGTH) ||
        !check_within("the head count of k", sizes->kv_head_count, 1, AK_MAX_LENGTH) ||
        !check_within("the length of q", q_len, 0, AK_MAX_LENGTH) ||
        !check_within("the length of k", sizes->kv_capacity, 0, AK_MAX_LENGTH)) {
        return false;
    }
    return sizes->head_count % sizes->kv_head_count == 0 ||
           FAIL("the %" PRId64 " heads of q are not a multiple of the %" PRId64
                " heads of k (is --layout right?)",
                sizes->head_count, sizes->kv_head_count);
}

static bool check_vector(const problem *subject, int slot, int64_t length)
{
    const array *vector = &subject->tensors[slot];
    return !vector->dtype || (vector->rank == 1 && vector->sizes[0] == length) ||
           FAIL("%s has the shape %s, but must be (%" PRId64 ")", name_of(slot),
                format_tuple(vector->rank, vector->sizes).string, length);
}

static bool check_mask(const problem *subject, const attention_sizes *sizes)
{
    const array *mask = &subject->tensors[ATTENTION_MASK];
    int64_t scores[] = {sizes->batch, sizes->head_count, subject->tensors[ATTENTION_Q].sizes[2],
                        sizes->kv_capacity};
    for (int axis = 0; subject->options.own[ATTENTION_TILED_MASK].set && axis < mask->rank - 2;
         axis++) {
        int64_t *full = &scores[4 - mask->rank + axis];
        if (mask->sizes[axis] ? *full % mask->sizes[axis] : *full) {
            return FAIL("mask has the shape %s, whose %" PRId64 " does not divide %" PRId64,
                        format_tuple(mask->rank, mask->sizes).string, mask->sizes[axis], *full);
        }
        *full = mask->sizes[axis];
    }
    return problem_check_mask(mask, 4, scores) &&
           check_vector(subject, ATTENTION_MASK_FACTORS, sizes->head_count);
}

static bool check_starts(const problem *subject, int slot, int tokens_slot)
{
    const array *starts = &subject->tensors[slot];
    int64_t token_count = subject->tensors[tokens_slot].sizes[0];
    double previous = array_get(starts, 0);
    for (int64_t index = 1; index < starts->sizes[0]; index++) {
        double start = array_get(starts, index);
        if (start < previous) {
            return FAIL("%s decreases from %.0f to %.0f at index %" PRId64, name_of(slot), previous,
                        start, index);
        }
        previous = start;
    }
    return previous <= (double)token_count ||
           FAIL("%s ends at %.0f, but %s has %" PRId64 " tokens", name_of(slot), previous,
                name_of(tokens_slot), token_count);
}

static bool check_packing(const problem *subject, int64_t batch)
{
    int keys = problem_has(subject, ATTENTION_CU_SEQLENS_K) ? ATTENTION_CU_SEQLENS_K
                                                            : ATTENTION_CU_SEQLENS_Q;
    return subject->options.layout != LAYOUT_THD ||
           (check_vector(subject, keys, batch + 1) &&
            check_starts(subject, ATTENTION_CU_SEQLENS_Q, ATTENTION_Q) &&
            check_starts(subject, keys, ATTENTION_K));
}

static bool define_outputs(problem *subject, const attention_sizes *sizes)
{
    array like_q = subject->tensors[ATTENTION_Q];
    array *out = &subject->tensors[ATTENTION_OUT];
    array *lse = &subject->tensors[ATTENTION_LSE];
    int64_t packed_lse[] = {sizes->head_count, like_q.sizes[0]};
    bool packed = subject->options.layout == LAYOUT_THD;
    if (!subject->options.own[ATTENTION_WITHOUT_LSE].set &&
        !array_define(lse, AK_F32, like_q.rank - 1, packed ? packed_lse : like_q.sizes, 0)) {
        return false;
    }
    if (out->dtype) {
        return true;
    }
    int stored_head_axis = subject->options.layout == LAYOUT_BSHD ? 2 : 1;
    like_q.sizes[like_q.rank - 1] = sizes->value_head_size;
    array_swap_axes(&like_q, 1, stored_head_axis);
    bool defined = array_define(out, like_q.dtype, like_q.rank, like_q.sizes, 0);
    array_swap_axes(out, 1, stored_head_axis);
    return defined;
}

bool attention_complete(problem *subject)
{
    if (!check_layout(subject) || !check_ranks(subject) || !check_pages(subject) ||
        !check_agreements(subject)) {
        return false;
    }
    attention_sizes sizes = attention_sizes_of(subject);
    return check_sizes(subject, &sizes) && check_packing(subject, sizes.batch) &&
           check_mask(subject, &sizes) && check_vector(subject, ATTENTION_KV_LENS, sizes.batch) &&
           check_vector(subject, ATTENTION_SINKS, sizes.head_count) &&
           check_vector(subject, ATTENTION_ALIBI_SLOPES, sizes.head_count) &&
           define_outputs(subject, &sizes);
}

/* The library takes any first start, but in a file it is more likely that the 0 was left out. */
static bool check_first_start(const problem *subject, int slot)
{
    double first = problem_has(subject, slot) ? array_get(&subject->tensors[slot], 0) : 0;
    return first == 0 || FAIL("%s starts at %.0f, but must start at 0", name_of(slot), first);
}

static bool check_factors(const problem *subject)
{
    const array *factors = &subject->tensors[ATTENTION_MASK_FACTORS];
    ak_dtype mask_dtype = subject->tensors[ATTENTION_MASK].dtype;
    if (!factors->dtype) {
        return true;
    }
    if (!mask_dtype || mask_dtype == AK_BOOL) {
        return FAIL("mask_factors need a mask of floats");
    }
    if (problem_has(subject, ATTENTION_ALIBI_SLOPES)) {
        return FAIL("mask_factors cannot go with alibi_slopes");
    }
    return array_is_finite(factors) || FAIL("mask_factors must be finite");
}

bool attention_check_contents(const problem *subject)
{
    ak_dtype mask_dtype = subject->tensors[ATTENTION_MASK].dtype;
    if (subject->options.own[ATTENTION_MASK_GRADIENT].set &&
        (!subject->operation->forward || !mask_dtype || mask_dtype == AK_BOOL)) {
        return FAIL("--mask-gradient needs dout, and a mask of floats");
    }
    float dropout = subject->options.own[ATTENTION_DROPOUT].real;
    if (dropout < 0 || dropout > 1) {
        return FAIL("--dropout is %g, but must be from 0 to 1", dropout);
    }
    if (!check_first_start(subject, ATTENTION_CU_SEQLENS_Q) ||
        !check_first_start(subject, ATTENTION_CU_SEQLENS_K) || !check_factors(subject)) {
        return false;
    }
    const array *lengths = &subject->tensors[ATTENTION_KV_LENS];
    for (int64_t index = 0; index < lengths->sizes[0]; index++) {
        int64_t room = attention_sequence(subject, index).kv_room;
        if (!check_within("a length in kv_lens", (int64_t)array_get(lengths, index), 0, room)) {
            return false;
        }
    }
    const array *table = &subject->tensors[ATTENTION_PAGE_TABLE];
    int64_t last_page = subject->tensors[ATTENTION_K].sizes[0] - 1;
    for (int64_t index = 0; index < table->sizes[0]; index++) {
        sequence within = attention_sequence(subject, index);
        int64_t page_size = attention_sizes_of(subject).page_size;
        int64_t first = attention_visible_keys(subject, &within, 0).first;
        int64_t end = attention_visible_keys(subject, &within, within.q_len - 1).end;
        for (int64_t entry = first / page_size; first < end && entry * page_size < end; entry++) {
            double page = array_get(table, index * table->strides[0] + entry);
            if (!check_within("a page in page_table", (int64_t)page, 0, last_page)) {
                return false;
            }
        }
    }
    return true;
}
