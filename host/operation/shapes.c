#include "operation/shapes.h"

#include "support/failure.h"

#include <string.h>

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
