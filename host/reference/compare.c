#include "reference/compare.h"

#include "support/failure.h"
#include "support/system.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SEARCH_TASKS = 64
};

typedef struct element_verdict {
    int slot;
    int64_t offset;
    double actual, expected, limit;
} element_verdict;

static double difference_of(double actual, double expected)
{
    double difference = actual == expected ? 0 : fabs(actual - expected);
    return isnan(difference) ? INFINITY : difference;
}

double limit_fraction(double actual, double expected, double limit)
{
    double difference = difference_of(actual, expected);
    double fraction = difference == 0 ? 0 : difference / limit;
    return isnan(fraction) ? INFINITY : fraction;
}

static bool element_is_poison(const array *output, int64_t offset)
{
    return element_type_of(output->dtype)->block_elements == 1 &&
           is_poison(output->data + element_bytes(output->dtype, offset),
                     (size_t)element_bytes(output->dtype, 1));
}

/* Returns the difference. */
static double judge(comparison *result, const array *output, const element_verdict *one)
{
    double fraction = limit_fraction(one->actual, one->expected, one->limit);
    result->compared_count++;
    result->wrong_count += fraction > 1;
    if (fraction > result->worst_fraction || result->compared_count == 1) {
        result->worst_fraction = fraction;
        result->slot = one->slot;
        result->actual = one->actual;
        result->expected = one->expected;
        result->limit = one->limit;
        result->is_poison = isnan(one->actual) && element_is_poison(output, one->offset);
        array_locate(output, one->offset, result->indices);
    }
    return difference_of(one->actual, one->expected);
}

static double compare_rows(comparison *result, int slot, const expectation *expected,
                           const array *output)
{
    const expected_rows *rows = &expected->outputs[slot];
    double largest = 0;
    double *actual = allocate((size_t)rows->width, sizeof *actual);
    for (int64_t row = 0; row < rows->count; row++) {
        array_load(output, rows->offsets[row], rows->width, actual);
        for (int64_t column = 0; column < rows->width; column++) {
            int64_t index = row * rows->width + column;
            element_verdict one = {slot, rows->offsets[row] + column, actual[column],
                                   rows->values[index], rows->limits[index]};
            /* PoCL narrows any negative NaN to the f16 that has the bits of poison. */
            if (expected->has_junk && isnan(one.expected) && !isfinite(one.actual) &&
                (output->dtype == AK_F16 || !element_is_poison(output, one.offset))) {
                continue;
            }
            largest = fmax(largest, judge(result, output, &one));
        }
    }
    free(actual);
    return largest;
}

typedef struct nan_search {
    const array *output;
    atomic_bool found;
} nan_search;

static void search_rows(void *user, size_t task)
{
    nan_search *search = user;
    int64_t width = array_width(search->output);
    int64_t row_count = array_row_count(search->output);
    double *actual = allocate((size_t)width, sizeof *actual);
    for (int64_t row = (int64_t)task; row < row_count; row += SEARCH_TASKS) {
        array_load(search->output, array_row_offset(search->output, row), width, actual);
        for (int64_t column = 0; column < width; column++) {
            if (isnan(actual[column])) {
                search->found = true;
            }
        }
    }
    free(actual);
}

/* Outputs that are sampled are large, so every core looks before one reports in order. */
static void find_nan(comparison *result, int slot, const array *output)
{
    nan_search search = {.output = output};
    system_run_parallel(SEARCH_TASKS, search_rows, &search);
    int64_t width = array_width(output);
    double *actual = allocate((size_t)width, sizeof *actual);
    for (int64_t row = 0; search.found && row < array_row_count(output); row++) {
        int64_t offset = array_row_offset(output, row);
        array_load(output, offset, width, actual);
        for (int64_t column = 0; column < width; column++) {
            if (isnan(actual[column])) {
                judge(result, output, &(element_verdict){slot, offset + column, NAN, NAN, 0});
            }
        }
    }
    free(actual);
}

comparison compare_outputs(const problem *subject, const expectation *expected,
                           const array *outputs)
{
    comparison result = {0};
    bool first = true;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (!problem_has_output(subject, slot) ||
            (subject->operation->slots[slot].flags & SLOT_OPAQUE)) {
            continue;
        }
        double largest = compare_rows(&result, slot, expected, &outputs[slot]);
        result.max_difference = first ? largest : result.max_difference;
        first = false;
        if (expected->row_count < expected->total_row_count && result.wrong_count == 0) {
            find_nan(&result, slot, &outputs[slot]);
        }
    }
    return result;
}

void comparison_describe(const comparison *result, const problem *subject, char *out, size_t size)
{
    if (result->compared_count == 0) {
        (void)snprintf(out, size, "the outputs are empty");
        return;
    }
    (void)snprintf(out, size, "%s%s is %.9g, expected %.9g +/- %.2g%s",
                   subject->operation->slots[result->slot].name,
                   format_tuple(subject->tensors[result->slot].rank, result->indices).string,
                   result->actual, result->expected, result->limit,
                   result->is_poison ? ": never written, or made from unused memory" : "");
}

bool gaps_are_untouched(const array *output, const expected_rows *expected)
{
    size_t row_bytes = (size_t)element_bytes(output->dtype, array_width(output));
    int64_t row_count = expected->leaves_the_rest ? expected->count : array_row_count(output);
    if (row_bytes * (size_t)row_count == output->size_bytes) {
        return true;
    }
    uint8_t *gaps = memcpy(allocate(output->size_bytes, 1), output->data, output->size_bytes);
    for (int64_t row = 0; row < row_count; row++) {
        int64_t offset =
            expected->leaves_the_rest ? expected->offsets[row] : array_row_offset(output, row);
        memset(gaps + element_bytes(output->dtype, offset), POISON_BYTE, row_bytes);
    }
    bool untouched = is_poison(gaps, output->size_bytes);
    free(gaps);
    return untouched;
}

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
            ((subject->operation->slots[slot].flags & SLOT_FOLLOWS_LAYOUT) ||
             slot == operation_find_slot(subject->operation, "out"))) {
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
