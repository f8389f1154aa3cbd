/* How the delta rule's tensors must fit together. */
#include "files/problem_file.h"
#include "ops/delta/delta.h"
#include "support/failure.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool is_packed(const problem *subject)
{
    return subject->options.layout == LAYOUT_THD;
}

delta_sizes delta_sizes_of(const problem *subject)
{
    const array *q = &subject->tensors[DELTA_RULE_Q];
    const array *v = &subject->tensors[DELTA_RULE_V];
    return (delta_sizes){.batch = is_packed(subject)
                                      ? subject->tensors[DELTA_RULE_CU_SEQLENS].sizes[0] - 1
                                      : q->sizes[0],
                         .head_count = v->sizes[1],
                         .key_head_count = q->sizes[1],
                         .key_size = array_width(q),
                         .value_size = array_width(v),
                         .length = q->sizes[is_packed(subject) ? 0 : 2]};
}

double delta_scale(const problem *subject)
{
    return subject->options.scale.set ? subject->options.scale.real
                                      : 1 / sqrt((double)delta_sizes_of(subject).key_size);
}

/* Gives a file's dense tensor the leading axes that the files leave out, and `trailing` more. */
static void add_axes(const problem *subject, array *tensor, int rank, int trailing)
{
    int64_t sizes[AK_MAX_RANK] = {1, 1, 1, 1};
    uint8_t *data = tensor->data;
    memcpy(sizes + subject->implied_axes, tensor->sizes, (size_t)tensor->rank * sizeof *sizes);
    (void)array_define(tensor, tensor->dtype, rank + trailing, sizes, 0);
    tensor->data = data;
}

static void add_missing_axes(problem *subject)
{
    int rank = is_packed(subject) ? 3 : 4;
    for (int slot = DELTA_RULE_G; slot <= DELTA_RULE_STATE; slot++) {
        array *tensor = &subject->tensors[slot];
        int lacking = slot == DELTA_RULE_STATE ? 0 : 1;
        int given = slot == DELTA_RULE_STATE ? 4 : rank - 1;
        if (tensor->dtype && tensor->rank + subject->implied_axes == given &&
            (lacking || subject->implied_axes)) {
            add_axes(subject, tensor, given, lacking);
            problem_apply_layout(subject, slot, tensor);
        }
    }
}

static bool check_packing(const problem *subject)
{
    const array *starts = &subject->tensors[DELTA_RULE_CU_SEQLENS];
    if (!is_packed(subject)) {
        return !starts->dtype ||
               FAIL("cu_seqlens is for packed sequences, which need --layout thd");
    }
    if (!starts->dtype) {
        return FAIL("the tensor cu_seqlens is missing, which packed sequences need");
    }
    return (starts->rank == 1 && starts->sizes[0] > 1) ||
           FAIL("cu_seqlens has the shape %s, but needs each sequence's start and the last one's "
                "end",
                format_tuple(starts->rank, starts->sizes).string);
}

static bool check_tokens(const problem *subject)
{
    int rank = is_packed(subject) ? 3 : 4;
    if (!problem_expect_rank(subject, DELTA_RULE_Q, rank,
                             rank == 3 ? "(T, Hk, Dk)" : "(B, Hk, T, Dk)") ||
        !problem_expect_rank(subject, DELTA_RULE_V, rank,
                             rank == 3 ? "(T, H, Dv)" : "(B, H, T, Dv)")) {
        return false;
    }
    const delta_sizes sizes = delta_sizes_of(subject);
    array values = subject->tensors[DELTA_RULE_Q];
    values.sizes[1] = sizes.head_count;
    array gates = values;
    array betas = values;
    values.sizes[rank - 1] = sizes.value_size;
    betas.sizes[rank - 1] = 1;
    if (array_width(&subject->tensors[DELTA_RULE_G]) == 1) {
        gates = betas;
    }
    return problem_expect_like(subject, DELTA_RULE_K, &subject->tensors[DELTA_RULE_Q]) &&
           problem_expect_like(subject, DELTA_RULE_V, &values) &&
           problem_expect_like(subject, DELTA_RULE_G, &gates) &&
           problem_expect_like(subject, DELTA_RULE_BETA, &betas) &&
           check_within("q's head count", sizes.key_head_count, 1, INT32_MAX) &&
           check_within("v's head count", sizes.head_count, 1, INT32_MAX) &&
           check_within("the length", sizes.length, 0, AK_MAX_LENGTH) &&
           check_within("q's head size", sizes.key_size, 1, AK_DELTA_RULE_MAX_HEAD_SIZE) &&
           check_within("v's head size", sizes.value_size, 1, AK_DELTA_RULE_MAX_HEAD_SIZE) &&
           (sizes.head_count % sizes.key_head_count == 0 ||
            FAIL("v has %" PRId64 " heads, which is no multiple of q's %" PRId64, sizes.head_count,
                 sizes.key_head_count));
}

static bool complete_states(problem *subject)
{
    const delta_sizes own = delta_sizes_of(subject);
    const option_value *options = subject->options.own;
    bool is_transposed = options[DELTA_RULE_TRANSPOSED_STATE].set;
    int64_t sizes[] = {own.batch, own.head_count, is_transposed ? own.value_size : own.key_size,
                       is_transposed ? own.key_size : own.value_size};
    array model;
    if (!array_define(&model, AK_F32, 4, sizes, 0)) {
        return false;
    }
    if (!problem_expect_like(subject, DELTA_RULE_STATE, &model)) {
        const int64_t *given = subject->tensors[DELTA_RULE_STATE].sizes;
        return given[2] == sizes[3] && given[3] == sizes[2] && sizes[2] != sizes[3] &&
               FAIL("%s; it looks transposed, so %s --transposed-state", failure_message(),
                    is_transposed ? "leave out" : "pass");
    }
    problem_define_like(subject, DELTA_RULE_FINAL_STATE, &model);
    sizes[0] *= options[DELTA_RULE_HISTORY_COUNT].whole;
    if (options[DELTA_RULE_HISTORY_COUNT].set && subject->implied_axes) {
        return FAIL("--history needs tensors that have a batch axis");
    }
    return !options[DELTA_RULE_HISTORY_COUNT].set || problem_has(subject, DELTA_RULE_HISTORY) ||
           array_define(&subject->tensors[DELTA_RULE_HISTORY], AK_F32, 4, sizes, 0);
}

bool delta_complete(problem *subject)
{
    if (problem_has(subject, DELTA_RULE_DOUT)) {
        return FAIL("dout is given, but delta-rule is forward only: it has no gradient");
    }
    add_missing_axes(subject);
    if (!check_packing(subject) || !check_tokens(subject)) {
        return false;
    }
    problem_define_like(subject, DELTA_RULE_OUT, &subject->tensors[DELTA_RULE_V]);
    return complete_states(subject);
}

static bool check_gates(const array *gates)
{
    double lowest = INFINITY;
    double highest = -INFINITY;
    for (int64_t offset = 0; offset < array_row_count(gates) * array_width(gates); offset++) {
        lowest = fmin(lowest, array_get(gates, offset));
        highest = fmax(highest, array_get(gates, offset));
    }
    return highest <= 0 ||
           FAIL("g reaches %g, but must be at most 0, since it is the gate's logarithm%s", highest,
                lowest >= 0 && highest <= 1
                    ? "; it lies within 0 and 1, so the gate is given as exp(g): save log(g)"
                    : "");
}

bool delta_check_contents(const problem *subject)
{
    const array *starts = &subject->tensors[DELTA_RULE_CU_SEQLENS];
    int64_t previous = 0;
    for (int64_t index = 0; starts->dtype && index < starts->sizes[0]; index++) {
        int64_t start = (int64_t)array_get(starts, index);
        if (index == 0 && start != 0) {
            return FAIL("cu_seqlens starts with %" PRId64 ", but must start with 0", start);
        }
        if (!check_within("an entry of cu_seqlens", start, previous,
                          delta_sizes_of(subject).length)) {
            return false;
        }
        previous = start;
    }
    return check_gates(&subject->tensors[DELTA_RULE_G]);
}
