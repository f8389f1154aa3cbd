#include "verify/submission.h"

#include "files/problem_file.h"
#include "verify/working_type.h"

#include <stdlib.h>
#include <string.h>

static bool own_as(submission *owner, array *tensor, array model, ak_dtype dtype)
{
    model.size_bytes =
        (size_t)element_bytes(dtype, (int64_t)model.size_bytes / element_bytes(model.dtype, 1));
    model.dtype = dtype;
    array copy;
    if (!array_copy_as(tensor, &model, &copy)) {
        return false;
    }
    owner->owned = reallocate((void *)owner->owned, owner->owned_count + 1, sizeof *owner->owned);
    owner->owned[owner->owned_count++] = copy.data;
    *tensor = copy;
    return true;
}

bool submission_own(submission *owner, array *tensor, ak_dtype dtype)
{
    return own_as(owner, tensor, *tensor, dtype);
}

/* Whether `given` has the shape of `model`, apart from axes of size 1 and merged neighbours. */
static bool is_reshaped(const array *given, const array *model)
{
    int64_t given_count = 1;
    int64_t model_count = 1;
    int next = 0;
    if (given->size_bytes == 0 || model->size_bytes == 0) {
        return given->size_bytes == model->size_bytes;
    }
    for (int axis = 0; axis < given->rank; axis++) {
        given_count *= given->sizes[axis];
        while (model_count < given_count && next < model->rank) {
            model_count *= model->sizes[next++];
        }
        if (model_count != given_count) {
            return false;
        }
    }
    return given_count == array_row_count(model) * array_width(model);
}

static bool refuse_shape(const submission *made, int slot, const array *given,
                         const array *stored_model)
{
    const problem *subject = &made->subject;
    const char *name = subject->operation->slots[slot].name;
    array swapped = *stored_model;
    array_swap_axes(&swapped, 1, 2);
    failure_set("%s has the shape %s, but must be %s", name,
                format_tuple(given->rank, given->sizes).string,
                format_tuple(stored_model->rank - subject->implied_axes,
                             stored_model->sizes + subject->implied_axes)
                    .string);
    if (swapped.rank == 4 && (subject->operation->slots[slot].flags & SLOT_OUT_LAYOUT) &&
        is_reshaped(given, &swapped)) {
        bool heads_first = problem_layout_of(subject, slot) == LAYOUT_BHSD;
        failure_set("%s; if its heads and queries are swapped on purpose, pass --out-layout %s",
                    failure_message(), layout_name(heads_first ? LAYOUT_BSHD : LAYOUT_BHSD));
    }
    return false;
}

static bool adopt_result(submission *made, int slot, const array *given)
{
    const problem *subject = &made->subject;
    const char *name = subject->operation->slots[slot].name;
    const array *model = &subject->tensors[slot];
    if (!model->dtype) {
        return FAIL("%s cannot be judged: these inputs give no such result", name);
    }
    if (!element_is_floating(given->dtype)) {
        return FAIL("%s has the type %s, but must be of a floating type", name,
                    element_type_of(given->dtype)->name);
    }
    array stored_model = *model;
    problem_apply_layout(subject, slot, &stored_model);
    array shape = stored_model;
    /* Kernels disagree on the order of the LSE's heads and queries, so its shape decides. */
    bool transposed =
        (subject->operation->slots[slot].flags & SLOT_LSE) && !is_reshaped(given, &shape);
    if (transposed) {
        array_swap_axes(&shape, shape.rank - 2, shape.rank - 1);
    }
    array *result = &made->results[slot];
    if (!is_reshaped(given, &shape) ||
        !array_define(result, given->dtype, shape.rank, shape.sizes, 0)) {
        return refuse_shape(made, slot, given, &stored_model);
    }
    result->data = given->data;
    if (transposed) {
        array_swap_axes(result, shape.rank - 2, shape.rank - 1);
    }
    problem_apply_layout(subject, slot, result);
    return memcmp(result->strides, model->strides, sizeof model->strides) == 0 ||
           own_as(made, result, *model, given->dtype);
}

/* A result that is absent may be there under another name, and must not then pass unjudged. */
static bool check_absent(const submission *made, int slot)
{
    const array *model = &made->subject.tensors[slot];
    const slot_spec *spec = &made->subject.operation->slots[slot];
    array swapped = *model;
    if (spec->flags & SLOT_LSE) {
        array_swap_axes(&swapped, model->rank - 2, model->rank - 1);
    } else if (model->rank == 4) {
        array_swap_axes(&swapped, 1, 2);
    }
    for (size_t index = 0; index < made->set->unknown_count; index++) {
        const unknown_tensor *other = &made->set->unknown[index];
        if (is_reshaped(&other->shape, model) || is_reshaped(&other->shape, &swapped)) {
            return FAIL("\"%s\" has an unknown name and the shape of the result %s, which is not "
                        "given; if it is a result, name it so, and otherwise leave it out, or "
                        "choose each tensor with NAME=FILE:TENSOR",
                        text_string(&other->name), spec->name);
        }
    }
    return true;
}

static bool adopt_results(submission *made)
{
    const operation *kind = made->subject.operation;
    text names = {0};
    int count = 0;
    bool adopted = true;
    for (int slot = 0; adopted && slot < kind->slot_count; slot++) {
        made->factors[slot] = 1;
        if ((kind->slots[slot].flags & SLOT_OUTPUT) && made->set->tensors[slot].dtype) {
            adopted = adopt_result(made, slot, &made->set->tensors[slot]);
            count++;
        } else if (problem_has_output(&made->subject, slot) &&
                   !(kind->slots[slot].flags & SLOT_OPAQUE)) {
            text_add(&names, "%s%s", names.length ? ", " : "", kind->slots[slot].name);
            adopted = check_absent(made, slot);
        }
    }
    adopted = adopted && (count > 0 ||
                          FAIL("there is no result to judge; add any of %s", text_string(&names)));
    text_free(&names);
    return adopted || FAIL("%s: %s", text_string(&made->set->origin), failure_message());
}

bool submission_create(submission *made, const tensor_set *set, const problem_options *options)
{
    *made = (submission){.set = set, .subject.options = *options};
    made->subject.options.foreign = true;
    tensor_set inputs = *set;
    ak_dtype dtype = options->working_type;
    for (int slot = 0; dtype && slot < set->operation->slot_count; slot++) {
        if (is_in_working_type(set, slot) && set->tensors[slot].dtype != dtype &&
            !submission_own(made, &inputs.tensors[slot], dtype)) {
            return false;
        }
    }
    return (problem_assemble(&inputs, &made->subject) && adopt_results(made)) ||
           (set->unused.length > 0 &&
            FAIL("%s (not used: %s)", failure_message(), set->unused.bytes));
}

submission submission_derive(const submission *original)
{
    submission copy = *original;
    copy.owned = NULL;
    copy.owned_count = 0;
    return copy;
}

void submission_free(submission *made)
{
    for (size_t index = 0; index < made->owned_count; index++) {
        free(made->owned[index]);
    }
    free((void *)made->owned);
    *made = (submission){0};
}
