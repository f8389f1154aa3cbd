#include "verify/judge.h"

#include "reference/compare.h"
#include "reference/reference.h"
#include "verify/working_type.h"

#include <math.h>
#include <stdlib.h>

typedef struct tally {
    const array *model;
    result_verdict *result;
    ak_dtype stored_type; /* the user's */
    ak_dtype extra_type;  /* a rounding that the reference's limit lacks, or 0 */
    bool is_lse;
    double cross_sum, square_sum;
} tally;

/* Differences that are conventions, not errors. */
static bool is_excused(const tally *work, double actual, double expected, double limit)
{
    /* For a row with no visible key, FlashAttention writes an LSE of +inf and PyTorch 0. */
    if (work->is_lse && expected == -INFINITY) {
        return isinf(actual) || actual == 0;
    }
    ak_dtype dtype = work->extra_type ? work->extra_type : work->stored_type;
    return isinf(actual) && element_round(dtype, expected + copysign(limit, actual)) == actual;
}

static void note_wrong(tally *work, int64_t offset, double actual, double expected)
{
    result_verdict *result = work->result;
    int64_t indices[AK_MAX_RANK];
    array_locate(work->model, offset, indices);
    for (int axis = 0; axis < work->model->rank; axis++) {
        if (!result->wrong_by_axis[axis]) {
            result->wrong_by_axis[axis] =
                allocate((size_t)work->model->sizes[axis], sizeof(int64_t));
        }
        result->wrong_by_axis[axis][indices[axis]]++;
    }
    result->wrong_count++;
    result->nonfinite_count += !isfinite(actual);
    result->undefined_count += isnan(expected) != 0;
    result->empty_count += expected == 0;
}

static void judge_element(tally *work, int64_t offset, double actual, double expected, double limit)
{
    result_verdict *result = work->result;
    if (work->extra_type && isfinite(expected)) {
        limit += element_spacing(work->extra_type, fabs(expected) + limit) / 2;
    }
    double fraction =
        is_excused(work, actual, expected, limit) ? 0 : limit_fraction(actual, expected, limit);
    if (fraction > result->worst_fraction || result->compared_count == 0) {
        result->worst_fraction = fraction;
        result->actual = actual;
        result->expected = expected;
        result->limit = limit;
        array_locate(work->model, offset, result->indices);
    }
    result->compared_count++;
    if (isfinite(actual) && isfinite(expected)) {
        result->max_difference = fmax(result->max_difference, fabs(actual - expected));
        work->cross_sum += actual * expected;
        work->square_sum += expected * expected;
    }
    if (fraction > 1) {
        note_wrong(work, offset, actual, expected);
    }
}

/* An LSE may be stored in 16 bits, or have been before it was saved as f32. */
static ak_dtype extra_rounding(const submission *given, int slot)
{
    const array *result = &given->results[slot];
    ak_dtype own_type = given->subject.tensors[slot].dtype;
    ak_dtype working_type = given->subject.options.working_type;
    if (result->dtype != AK_F32) {
        return result->dtype == own_type ? 0 : result->dtype;
    }
    return working_type && working_type != own_type && array_is_exact_in(result, working_type)
               ? working_type
               : 0;
}

static void judge_result(const submission *given, int slot, const expected_rows *rows,
                         result_verdict *result)
{
    tally work = {.model = &given->subject.tensors[slot],
                  .result = result,
                  .stored_type = given->results[slot].dtype,
                  .extra_type = extra_rounding(given, slot),
                  .is_lse = given->subject.operation->slots[slot].flags & SLOT_LSE};
    double *actual = allocate((size_t)rows->width, sizeof *actual);
    for (int64_t row = 0; row < rows->count; row++) {
        array_load(&given->results[slot], rows->offsets[row], rows->width, actual);
        for (int64_t column = 0; column < rows->width; column++) {
            int64_t index = row * rows->width + column;
            judge_element(&work, rows->offsets[row] + column, actual[column] / given->factors[slot],
                          rows->values[index], rows->limits[index]);
        }
    }
    result->factor = work.square_sum > 0 ? work.cross_sum / work.square_sum : 1;
    free(actual);
}

bool judge_submission(const submission *given, uint32_t slots, double work_budget, verdict *found)
{
    *found = (verdict){0};
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        found->judged |= given->results[slot].dtype ? slots & 1U << slot : 0;
    }
    problem subject = given->subject;
    const operation *forward = subject.operation->forward;
    if (forward && found->judged >> forward->slot_count == 0) {
        subject.operation = forward;
    }
    expectation expected = {0};
    bool computed = subject.operation->reference(
        &subject, &(reference_params){.work_budget = work_budget}, &expected);
    for (int slot = 0; computed && slot < MAX_SLOTS; slot++) {
        if (found->judged >> slot & 1U) {
            judge_result(given, slot, &expected.outputs[slot], &found->results[slot]);
            found->wrong |= found->results[slot].wrong_count ? 1U << slot : 0;
        }
    }
    expectation_free(&expected);
    return computed;
}

void verdict_free(verdict *found)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        for (int axis = 0; axis < AK_MAX_RANK; axis++) {
            free(found->results[slot].wrong_by_axis[axis]);
        }
    }
    *found = (verdict){0};
}

error_spread verdict_spread(const result_verdict *result, const array *tensor, int axis)
{
    error_spread spread = {0};
    for (int64_t index = 0; result->wrong_by_axis[axis] && index < tensor->sizes[axis]; index++) {
        if (result->wrong_by_axis[axis][index]) {
            spread.first = spread.count++ ? spread.first : index;
            spread.last = index;
        }
    }
    return spread;
}

const char *result_axis_name(const problem *subject, int slot, int axis)
{
    static const char *const numbered[] = {"axis 0", "axis 1", "axis 2", "axis 3"};
    return subject->operation->name_axis ? subject->operation->name_axis(subject, slot, axis)
                                         : numbered[axis];
}
