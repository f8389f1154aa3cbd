#include "reference/reference.h"

#include "support/failure.h"
#include "support/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool expected_rows_allocate(expected_rows *rows, int64_t count, int64_t width)
{
    size_t element_count = (size_t)(count * width) + 1;
    *rows = (expected_rows){.count = count, .width = width};
    if (array_check_room((uint64_t)element_count * (sizeof *rows->values + sizeof *rows->limits))) {
        rows->offsets = calloc((size_t)count + 1, sizeof *rows->offsets);
        rows->values = calloc(element_count, sizeof *rows->values);
        rows->limits = calloc(element_count, sizeof *rows->limits);
    }
    return (rows->offsets && rows->values && rows->limits) ||
           FAIL("the host has no room for a reference of %" PRId64 " elements", count * width);
}

bool expectation_to_arrays(const expectation *expected, const problem *subject, array *outputs)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (!problem_has_output(subject, slot)) {
            continue;
        }
        outputs[slot] = subject->tensors[slot];
        outputs[slot].data = NULL;
        if (!array_allocate(&outputs[slot])) {
            return false;
        }
        const expected_rows *rows = &expected->outputs[slot];
        for (int64_t row = 0; row < rows->count; row++) {
            array_store(&outputs[slot], rows->offsets[row], rows->width,
                        rows->values + row * rows->width);
        }
    }
    return true;
}

void expectation_free(expectation *expected)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        free(expected->outputs[slot].offsets);
        free(expected->outputs[slot].values);
        free(expected->outputs[slot].limits);
    }
    *expected = (expectation){0};
}

int64_t sampled_count(const reference_params *params, double part_work, int64_t total)
{
    if (params->work_budget == 0 || part_work == 0) {
        return total;
    }
    return (int64_t)fmin(fmax(params->work_budget / part_work, 2), (double)total);
}

int64_t sampled_index(uint64_t seed, int64_t place, int64_t count, int64_t total)
{
    if (place == 0 || place == count - 1) {
        return place ? total - 1 : 0;
    }
    int64_t first = place * total / count;
    int64_t end = (place + 1) * total / count;
    return first + (int64_t)(random_bits(seed, (uint64_t)place) % (uint64_t)(end - first));
}
