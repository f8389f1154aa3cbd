#include "cases/prepared.h"

#include "support/failure.h"
#include "support/random.h"

#include <math.h>
#include <stdlib.h>

/* A second or two of one core. */
static const double reference_work_budget = 2e9;

/* Known answers are written to six or seven digits. */
static const double known_answer_precision = 1e-6;

static bool check_known_row(const prepared_case *prepared, int slot, int64_t row,
                            const pattern *answer, double *known)
{
    const problem *subject = &prepared->subject;
    const array *output = &subject->tensors[slot];
    const expected_rows *rows = &prepared->expected.outputs[slot];
    int64_t indices[AK_MAX_RANK];
    array_locate(output, rows->offsets[row], indices);
    int row_axis = subject->options.layout == LAYOUT_THD || output->rank < 2 ? 0 : output->rank - 2;
    row_place place = {.head = indices[1],
                       .row = indices[row_axis],
                       .width = rows->width,
                       .round = prepared->round};
    pattern_row(answer, &place, known);
    for (int64_t column = 0; column < rows->width; column++) {
        double computed = rows->values[row * rows->width + column];
        double allowed = known_answer_precision * fabs(known[column]) + 1e-30;
        if (!isnan(known[column]) && !(fabs(computed - known[column]) <= allowed)) {
            return FAIL("the reference gives %.9g at %s%s, but the known answer is %.9g", computed,
                        subject->operation->slots[slot].name,
                        format_tuple(output->rank, indices).string, known[column]);
        }
    }
    return true;
}

static bool check_known_answer(const prepared_case *prepared, int slot)
{
    const expected_rows *rows = &prepared->expected.outputs[slot];
    double *known = allocate((size_t)rows->width, sizeof *known);
    bool agrees = true;
    for (int64_t row = 0; row < rows->count && agrees; row++) {
        agrees = check_known_row(prepared, slot, row, &prepared->row->values[slot], known);
    }
    free(known);
    return agrees;
}

static void cap_limits(prepared_case *prepared)
{
    float cap = (float)prepared->row->max_difference;
    if (cap == 0) {
        return;
    }
    expected_rows *rows =
        &prepared->expected.outputs[operation_find_slot(prepared->subject.operation, "out")];
    for (int64_t index = 0; index < rows->count * rows->width; index++) {
        rows->limits[index] = fminf(rows->limits[index], cap);
    }
}

static bool compute_expectation(prepared_case *prepared)
{
    const test_case *row = prepared->row;
    reference_params params = {
        .work_budget = reference_work_budget,
        .seed = prepared->key,
        .exact_scores = case_knows(row, operation_find_slot(row->builder->operation, "out"))};
    expectation_free(&prepared->expected);
    if (!prepared->subject.operation->reference(&prepared->subject, &params, &prepared->expected)) {
        return false;
    }
    prepared->expected.has_junk = row->junk.slots != 0;
    cap_limits(prepared);
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (case_knows(row, slot) && !check_known_answer(prepared, slot)) {
            return false;
        }
    }
    return true;
}

bool prepared_create(prepared_case *prepared, const test_case *row, uint64_t seed)
{
    *prepared = (prepared_case){.row = row, .key = random_key_of_name(seed, row->name)};
    if (!case_define(row, &prepared->subject) ||
        !row->builder->fill(row, prepared->key, 0, &prepared->subject)) {
        return false;
    }
    if (case_breaks_a_rule(row)) {
        array *tensor = &prepared->subject.tensors[row->misshape.slot];
        tensor->sizes[row->misshape.axis] += row->misshape.growth;
        tensor->strides[row->misshape.axis] *= row->misshape.doubles_stride ? 2 : 1;
        if (row->spoil) {
            row->spoil(&prepared->subject);
        }
        prepared->expected.out_of_range = row->out_of_range;
        return true;
    }
    return compute_expectation(prepared);
}

bool prepared_advance(prepared_case *prepared)
{
    const test_case *row = prepared->row;
    return row->builder->fill(row, prepared->key, ++prepared->round, &prepared->subject) &&
           ((row->flags & CASE_SAME_BITS) || compute_expectation(prepared));
}

void prepared_free(prepared_case *prepared)
{
    problem_free(&prepared->subject);
    expectation_free(&prepared->expected);
}
