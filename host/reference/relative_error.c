#include "reference/relative_error.h"

#include "support/failure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static double measure(const expected_rows *rows, const array *output)
{
    double *actual = allocate((size_t)rows->width, sizeof *actual);
    double difference = 0;
    double largest = 0;
    for (int64_t row = 0; row < rows->count; row++) {
        array_load(output, rows->offsets[row], rows->width, actual);
        for (int64_t column = 0; column < rows->width; column++) {
            double exact = rows->values[row * rows->width + column];
            double apart = fabs(actual[column] - exact);
            difference = isnan(apart) ? INFINITY : fmax(difference, apart);
            largest = fmax(largest, fabs(exact));
        }
    }
    free(actual);
    return difference == 0 ? 0 : difference / largest;
}

relative_errors relative_errors_measure(const problem *subject, const expectation *expected,
                                        const array *outputs)
{
    relative_errors errors = {0};
    for (int slot = 0; slot < MAX_SLOTS && errors.count < MAX_RELATIVE_ERRORS; slot++) {
        if (problem_has_output(subject, slot) &&
            (subject->operation->slots[slot].flags & SLOT_FOLLOWS_LAYOUT)) {
            relative_error *item = &errors.items[errors.count++];
            (void)snprintf(item->output, sizeof item->output, "%s",
                           subject->operation->slots[slot].name);
            item->value = measure(&expected->outputs[slot], &outputs[slot]);
            item->is_finite = array_is_finite(&outputs[slot]);
        }
    }
    return errors;
}

bool relative_errors_check(const relative_errors *errors, double limit)
{
    for (const relative_error *item = errors->items; item < errors->items + errors->count; item++) {
        if (!item->is_finite) {
            return FAIL("%s holds NaN or infinity", item->output);
        }
        if (!(item->value <= limit)) {
            return FAIL("%s has a relative error of %.3g, above %g", item->output, item->value,
                        limit);
        }
    }
    return true;
}
