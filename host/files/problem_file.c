#include "files/problem_file.h"

#include "files/names.h"
#include "files/safetensors.h"

#include <inttypes.h>
#include <string.h>

static bool follows_layout(const problem *subject, int slot)
{
    return subject->operation->slots[slot].flags & SLOT_FOLLOWS_LAYOUT;
}

axis_layout problem_layout_of(const problem *subject, int slot)
{
    bool own = (subject->operation->slots[slot].flags & SLOT_OUT_LAYOUT) &&
               subject->options.out_layout.set && subject->implied_axes < 2;
    return own ? (axis_layout)subject->options.out_layout.whole : subject->options.layout;
}

void problem_apply_layout(const problem *subject, int slot, array *tensor)
{
    if (problem_layout_of(subject, slot) == LAYOUT_BSHD && tensor->rank == 4 &&
        follows_layout(subject, slot)) {
        array_swap_axes(tensor, 1, 2);
    }
}

/* The first tensor's shape says how the files are to be read. */
static bool first_is(const operation *kind, unsigned flag)
{
    return kind->slots[0].flags & flag;
}

void problem_drop_implied_axes(const problem *subject, array *tensor)
{
    if (tensor->rank > subject->implied_axes || first_is(subject->operation, SLOT_MAY_BE_SCALAR)) {
        tensor->rank -= subject->implied_axes;
        memmove(tensor->sizes, tensor->sizes + subject->implied_axes,
                (size_t)tensor->rank * sizeof *tensor->sizes);
    }
}

/* A matrix is one head, which is (S, D) in every layout. Three axes could be (H, S, D), (S, H, D)
 * or packed, so they need --layout. */
static int count_implied_axes(const tensor_set *set, const problem_options *options)
{
    if (first_is(set->operation, SLOT_MAY_BE_SCALAR)) {
        return set->is_scalar[0]; /* a row of one */
    }
    int rank = set->tensors[0].rank;
    bool implied = first_is(set->operation, SLOT_FOLLOWS_LAYOUT) && options->layout != LAYOUT_THD &&
                   (rank == 2 || (rank == 3 && options->layout_given));
    return implied ? 4 - rank : 0;
}

static bool try_assemble(const tensor_set *set, problem *subject)
{
    subject->operation = set->operation;
    subject->implied_axes = count_implied_axes(set, &subject->options);
    if (subject->implied_axes == 2) {
        subject->options.layout = LAYOUT_BHSD;
    }
    memset(subject->tensors, 0, sizeof subject->tensors);
    for (int slot = 0; slot < set->operation->slot_count; slot++) {
        array *tensor = &subject->tensors[slot];
        if (set->operation->slots[slot].flags & SLOT_OUTPUT) {
            continue;
        }
        *tensor = set->tensors[slot];
        if (subject->implied_axes && follows_layout(subject, slot) &&
            tensor->rank + subject->implied_axes == 4) {
            int64_t sizes[4] = {1, 1, 1, 1};
            memcpy(sizes + subject->implied_axes, tensor->sizes,
                   (size_t)tensor->rank * sizeof *sizes);
            (void)array_define(tensor, tensor->dtype, 4, sizes, 0);
            tensor->data = set->tensors[slot].data;
        }
        problem_apply_layout(subject, slot, tensor);
    }
    return problem_complete(subject) &&
           (!subject->operation->check_contents || subject->operation->check_contents(subject));
}

static bool fits_layout(const tensor_set *set, const problem_options *options, axis_layout layout)
{
    problem other = {.options = *options};
    other.options.layout = layout;
    other.options.layout_given = true;
    return first_is(set->operation, SLOT_FOLLOWS_LAYOUT) && try_assemble(set, &other);
}

static bool is_padding_mask(const tensor_set *set)
{
    int slot = operation_find_slot(set->operation, "mask");
    const array *q = &set->tensors[0];
    return slot >= 0 && first_is(set->operation, SLOT_FOLLOWS_LAYOUT) && q->rank == 4 &&
           set->tensors[slot].rank == 2 && q->sizes[0] > 1 &&
           set->tensors[slot].sizes[0] == q->sizes[0];
}

bool problem_assemble(const tensor_set *set, problem *subject)
{
    if (try_assemble(set, subject)) {
        return true;
    }
    text cause = {0};
    text_add(&cause, "%s: %s", text_string(&set->origin), failure_message());
    int fitting = 0;
    for (axis_layout layout = LAYOUT_BHSD; layout <= LAYOUT_THD; layout++) {
        if (fits_layout(set, &subject->options, layout)) {
            text_add(&cause, "%s --layout %s", fitting++ ? " and" : "; the shapes fit",
                     layout_name(layout));
        }
    }
    problem_options swapped = subject->options;
    swapped.out_layout =
        (option_value){true, .whole = swapped.layout == LAYOUT_BHSD ? LAYOUT_BSHD : LAYOUT_BHSD};
    if (!fitting && fits_layout(set, &swapped, swapped.layout)) {
        text_add(&cause, "; the shapes fit --out-layout %s",
                 layout_name((axis_layout)swapped.out_layout.whole));
    }
    if (!fitting && is_padding_mask(set)) {
        text_add(&cause, "; a padding mask, (B, Sk), must be saved as (B, 1, 1, Sk)");
    }
    failure_set("%s%s", cause.bytes, fitting > 1 ? ", so the layout is ambiguous: choose one" : "");
    text_free(&cause);
    return false;
}

void problem_add_notes(const tensor_set *set, const problem *subject, text *out)
{
    if (set->unused.length) {
        text_add(out, "note: not used: %s\n", set->unused.bytes);
    }
    for (int slot = 0; set->with_results && slot < set->operation->slot_count; slot++) {
        const char *name = set->operation->slots[slot].name;
        int result = slot_for_name(set->operation, name, true);
        if (result > slot && set->tensors[slot].dtype && !set->tensors[result].dtype &&
            name[0] != 'd') {
            text_add(out, "note: %s is read as an input; name a result final_%s\n", name, name);
        }
    }
    if (is_padding_mask(set)) {
        text_add(out, "note: the mask is ambiguous: it is read as (Sq, Sk); save a padding mask as "
                      "(B, 1, 1, Sk)\n");
    }
    const int64_t *sizes = subject->tensors[0].sizes;
    if (!subject->options.layout_given && !subject->implied_axes && sizes[1] * sizes[2] > 1 &&
        fits_layout(set, &subject->options, LAYOUT_BSHD)) {
        text_add(out,
                 "note: the layout is ambiguous: q is read as (B, H, S, D) with H = %" PRId64
                 " and S = %" PRId64 "; for (B, S, H, D) pass --layout bshd\n",
                 sizes[1], sizes[2]);
    }
}

bool problem_write_tensors(const char *path, const problem *subject, const array *tensors)
{
    array stored[MAX_SLOTS] = {0};
    array copies[MAX_SLOTS] = {0};
    bool ready = true;
    for (int slot = 0; ready && slot < subject->operation->slot_count; slot++) {
        array *tensor = &stored[slot];
        if (!tensors[slot].dtype || (subject->operation->slots[slot].flags & SLOT_OPAQUE)) {
            continue;
        }
        *tensor = tensors[slot];
        problem_apply_layout(subject, slot, tensor);
        array dense;
        ready = array_define(&dense, tensor->dtype, tensor->rank, tensor->sizes, 0);
        if (ready && memcmp(dense.strides, tensor->strides, sizeof dense.strides) != 0) {
            ready = array_copy_as(tensor, &dense, &copies[slot]);
            *tensor = copies[slot];
        }
        problem_drop_implied_axes(subject, tensor);
    }
    ready = ready && safetensors_write(path, subject->operation, stored);
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        array_free(&copies[slot]);
    }
    return ready;
}
