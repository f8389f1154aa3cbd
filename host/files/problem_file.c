#include "files/problem_file.h"

#include "files/safetensors.h"
#include "support/failure.h"

#include <string.h>

/* Goes between a file's order of axes and a problem's, in either direction. */
static void apply_layout(const problem *subject, array *tensors)
{
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        if (subject->options.layout == LAYOUT_BSHD && tensors[slot].rank == 4 &&
            (subject->operation->slots[slot].flags & SLOT_FOLLOWS_LAYOUT)) {
            array_swap_axes(&tensors[slot], 1, 2);
        }
    }
}

static bool widen_inputs(problem *subject)
{
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        array *tensor = &subject->tensors[slot];
        if (tensor->dtype && (subject->operation->slots[slot].flags & SLOT_WIDENED) &&
            !array_convert(tensor, AK_F32)) {
            return false;
        }
    }
    return true;
}

bool problem_read(const char *path, problem *subject)
{
    const operation *forward = subject->operation;
    subject->operation = forward->backward ? forward->backward : forward;
    if (!safetensors_read(path, subject)) {
        return false;
    }
    if (forward->backward &&
        !problem_has(subject, operation_find_slot(forward->backward, "dout"))) {
        subject->operation = forward;
    }
    apply_layout(subject, subject->tensors);
    return (problem_complete(subject) &&
            (!subject->operation->check_contents || subject->operation->check_contents(subject)) &&
            widen_inputs(subject)) ||
           FAIL("%s: %s", path, failure_message());
}

bool problem_write_outputs(const char *path, const problem *subject, const array *outputs)
{
    array stored[MAX_SLOTS];
    memcpy(stored, outputs, sizeof stored);
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        if (subject->operation->slots[slot].flags & SLOT_OPAQUE) {
            stored[slot] = (array){0};
        }
    }
    apply_layout(subject, stored);
    return safetensors_write(path, subject->operation, stored);
}
