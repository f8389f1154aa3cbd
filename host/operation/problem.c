#include "operation/problem.h"

#include "support/failure.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

int operation_find_slot(const operation *kind, const char *name)
{
    for (int slot = 0; slot < kind->slot_count; slot++) {
        if (strcmp(kind->slots[slot].name, name) == 0) {
            return slot;
        }
    }
    return -1;
}

bool operation_refuse_input(const operation *kind, const char *name)
{
    text inputs = {0};
    for (const slot_spec *spec = kind->slots; spec < kind->slots + kind->slot_count; spec++) {
        if (!(spec->flags & SLOT_OUTPUT)) {
            text_add(&inputs, "%s%s", inputs.length ? ", " : "", spec->name);
        }
    }
    failure_set("%s does not support a tensor named \"%.80s\"; its inputs are %s", kind->name, name,
                text_string(&inputs));
    text_free(&inputs);
    return false;
}

bool problem_has(const problem *subject, int slot)
{
    return subject->tensors[slot].dtype != 0;
}

bool problem_has_output(const problem *subject, int slot)
{
    return problem_has(subject, slot) && (subject->operation->slots[slot].flags & SLOT_OUTPUT);
}

uint32_t problem_planned_length(const problem *subject, int64_t length)
{
    int64_t least = subject->options.planned_length > 0 ? subject->options.planned_length : 1;
    return (uint32_t)(length > least ? length : least);
}

static bool check_input(const slot_spec *spec, const array *input)
{
    if (!input->dtype) {
        return !(spec->flags & SLOT_REQUIRED) || FAIL("the tensor %s is missing", spec->name);
    }
    if (spec->types & TYPE_BIT(input->dtype)) {
        return true;
    }
    text allowed = {0};
    for (ak_dtype dtype = AK_F32; element_type_of(dtype); dtype++) {
        if (spec->types & TYPE_BIT(dtype)) {
            text_add(&allowed, "%s%s", allowed.length ? ", " : "", element_type_of(dtype)->name);
        }
    }
    failure_set("%s has the type %s, but takes only %s", spec->name,
                element_type_of(input->dtype)->name, text_string(&allowed));
    text_free(&allowed);
    return false;
}

bool problem_complete(problem *subject)
{
    const operation *kind = subject->operation;
    for (int slot = 0; slot < kind->slot_count; slot++) {
        const slot_spec *spec = &kind->slots[slot];
        if (!(spec->flags & SLOT_OUTPUT) && !check_input(spec, &subject->tensors[slot])) {
            return false;
        }
    }
    return !kind->complete || kind->complete(subject);
}

bool problem_check_mask(const array *mask, int rank, const int64_t *sizes)
{
    return !mask->dtype || array_broadcasts_to(mask, rank, sizes) ||
           FAIL("mask has the shape %s, which does not broadcast to %s",
                format_tuple(mask->rank, mask->sizes).string, format_tuple(rank, sizes).string);
}

bool problem_check_dout(const array *dout, const array *out)
{
    if (dout->dtype != out->dtype) {
        return FAIL("dout has the type %s, but must have the output's, %s",
                    element_type_of(dout->dtype)->name, element_type_of(out->dtype)->name);
    }
    return (dout->rank == out->rank &&
            memcmp(dout->sizes, out->sizes, (size_t)out->rank * sizeof *out->sizes) == 0) ||
           FAIL("dout has the shape %s, but must have the output's, %s",
                format_tuple(dout->rank, dout->sizes).string,
                format_tuple(out->rank, out->sizes).string);
}

ak_status problem_plan(const problem *subject, ak_device *device, const ak_plan_options *options,
                       ak_plan **plan, ak_plan **forward_plan)
{
    const operation *kind = subject->operation;
    if (!kind->forward) {
        return kind->plan(subject, device, options, plan);
    }
    /* Tunables are the backward pass's, and splits the forward's. */
    ak_plan_options own = options ? *options : (ak_plan_options){.struct_size = sizeof own};
    ak_plan_options forward = own;
    own.splits = 0;
    forward.tunables = NULL;
    if (subject->options.other_forward && own.variant) {
        forward.variant = strcmp(own.variant, "portable") == 0 ? NULL : "portable";
    }
    ak_status status = kind->plan(subject, device, &own, plan);
    return status == AK_OK ? kind->forward->plan(subject, device, &forward, forward_plan) : status;
}

void problem_free(problem *subject)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        array_free(&subject->tensors[slot]);
    }
}

bool problem_expect_rank(const problem *subject, int slot, int rank, const char *axes)
{
    const array *tensor = &subject->tensors[slot];
    return !tensor->dtype || tensor->rank == rank ||
           FAIL("%s has the shape %s, but needs the axes %s", subject->operation->slots[slot].name,
                format_tuple(tensor->rank, tensor->sizes).string, axes);
}

bool problem_expect_like(const problem *subject, int slot, const array *model)
{
    const array *tensor = &subject->tensors[slot];
    const slot_spec *spec = &subject->operation->slots[slot];
    if (!tensor->dtype) {
        return true;
    }
    if (tensor->rank != model->rank ||
        memcmp(tensor->sizes, model->sizes, (size_t)model->rank * sizeof *model->sizes) != 0) {
        return FAIL("%s has the shape %s, but the other tensors need %s", spec->name,
                    format_tuple(tensor->rank, tensor->sizes).string,
                    format_tuple(model->rank, model->sizes).string);
    }
    return tensor->dtype == model->dtype || (spec->flags & SLOT_WIDENED) ||
           FAIL("%s has the type %s, but the other tensors need %s", spec->name,
                element_type_of(tensor->dtype)->name, element_type_of(model->dtype)->name);
}

void problem_define_like(problem *subject, int slot, const array *model)
{
    if (!problem_has(subject, slot)) {
        subject->tensors[slot] = *model;
        subject->tensors[slot].data = NULL;
    }
}

bool check_within(const char *what, int64_t value, int64_t lowest, int64_t highest)
{
    return (value >= lowest && value <= highest) ||
           FAIL("%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, what, value, lowest,
                highest);
}
