/* The reference gradients against finite differences, and what their limits can see. No device. */
#include "cases/prepared.h"
#include "operation/trial.h"
#include "reference/compare.h"
#include "support/cases.h"
#include "support/expect.h"

#include <string.h>

static void prepare(prepared_case *prepared, const test_case *row)
{
    if (!prepared_create(prepared, row, 0)) {
        fail_msg("%s: %s", row->name, failure_message());
    }
}

/* The sum of dout * out over the finite outputs, by the forward reference alone. */
static double loss_of(const problem *subject)
{
    const operation *kind = subject->operation;
    const array *dout = &subject->tensors[operation_find_slot(kind, "dout")];
    int out_slot = operation_find_slot(kind, "out");
    expectation forward = {0};
    assert_true(kind->forward->reference(subject, &(reference_params){0}, &forward));
    const expected_rows *out = &forward.outputs[out_slot];
    double loss = 0;
    for (int64_t index = 0; index < out->count * out->width; index++) {
        int64_t indices[AK_MAX_RANK];
        array_locate(&subject->tensors[out_slot],
                     out->offsets[index / out->width] + index % out->width, indices);
        double term = out->values[index] * array_get(dout, array_offset(dout, dout->rank, indices));
        loss += isinf(out->values[index]) ? 0 : term;
    }
    expectation_free(&forward);
    return loss;
}

static double central_difference(problem *subject, array *input, int64_t offset)
{
    double value = array_get(input, offset);
    if (isnan(value)) {
        return 0; /* junk past a length */
    }
    double ends[2];
    double losses[2];
    for (int side = 0; side < 2; side++) {
        array_set(input, offset, value + (side ? 1e-4 : -1e-4));
        ends[side] = array_get(input, offset);
        losses[side] = loss_of(subject);
    }
    array_set(input, offset, value);
    return (losses[1] - losses[0]) / (ends[1] - ends[0]);
}

static void expect_gradient(prepared_case *prepared, int slot)
{
    problem *subject = &prepared->subject;
    const char *name = subject->operation->slots[slot].name;
    array *input = &subject->tensors[operation_find_slot(subject->operation, name + 1)];
    const expected_rows *rows = &prepared->expected.outputs[slot];
    assert_int_equal(rows->count, array_row_count(input));
    double largest = 0;
    for (int64_t index = 0; index < rows->count * rows->width; index++) {
        int64_t indices[AK_MAX_RANK];
        array_locate(&subject->tensors[slot],
                     rows->offsets[index / rows->width] + index % rows->width, indices);
        double slope =
            central_difference(subject, input, array_offset(input, input->rank, indices));
        if (!(fabs(slope - rows->values[index]) < 1e-6)) {
            fail_msg("%s: %s%s is %.9g, but the loss moves by %.9g", prepared->row->name, name,
                     format_tuple(input->rank, indices).string, rows->values[index], slope);
        }
        largest = fmax(largest, fabs(slope));
    }
    assert_true(largest > 1e-3);
}

static void gradients_match_finite_differences(void **state)
{
    (void)state;
    /* clang-format off */
    const test_case rows[] = {
        BACKWARD("everything", SHAPE(2, 4, 2, 5, 19, 3), .dtype = AK_F32, .value_head_size = 2, BSHD, .row_gap = 1,
                 .mask_dtype = AK_F32, SOFTCAP(2), SCALE(0.9F), WINDOW(12, 1), .kv_lens = LENGTHS(19, 7),
                 .flags = CASE_ALIBI | CASE_SINKS),
        BACKWARD("empty-rows", SHAPE(1, 1, 1, 19, 6, 2), .dtype = AK_F32, CAUSAL, OFFSET(-3), .mask_dtype = AK_BOOL),
        BACKWARD("packed", PACKED(2, 1, 2), .dtype = AK_F32, CAUSAL, .q_lens = LENGTHS(3, 0, 18, 2),
                 .kv_lens = LENGTHS(5, 2, 17, 0), .flags = CASE_SINKS),
        {.name = "softmax", .builder = &softmax_backward_builder, MATRIX(5, 9), .dtype = AK_F32, SCALE(-1.5F), .mask_dtype = AK_F32},
        {.name = "log", .builder = &log_softmax_backward_builder, MATRIX(3, 9), .dtype = AK_F32, SCALE(2)},
        {.name = "log-masked", .builder = &log_softmax_backward_builder, MATRIX(3, 9), .dtype = AK_F32,
         .mask_dtype = AK_BOOL, .values[SOFTMAX_MASK] = AT_COLUMN(4, 0, 1), .values[SOFTMAX_DOUT] = AT_COLUMN(4, 0, 1)},
    };
    /* clang-format on */
    for (const test_case *row = rows; row < rows + COUNT_OF(rows); row++) {
        prepared_case prepared;
        prepare(&prepared, row);
        const operation *kind = prepared.subject.operation;
        for (int slot = kind->forward->slot_count; slot < kind->slot_count; slot++) {
            if (problem_has_output(&prepared.subject, slot) &&
                !(kind->slots[slot].flags & SLOT_OPAQUE)) {
                expect_gradient(&prepared, slot);
            }
        }
        prepared_free(&prepared);
    }
}

static void a_sample_has_the_values_of_the_whole(void **state)
{
    (void)state;
    const test_case row = BACKWARD("sample", PACKED(2, 1, 8), CAUSAL, .q_lens = LENGTHS(90, 0, 50));
    prepared_case whole;
    prepare(&whole, &row);
    array outputs[MAX_SLOTS] = {0};
    assert_true(expectation_to_arrays(&whole.expected, &whole.subject, outputs));
    expectation sample = {0};
    assert_true(reference_attention_backward(&whole.subject,
                                             &(reference_params){.work_budget = 2e4}, &sample));
    assert_int_equal(sample.total_row_count, whole.expected.row_count);
    assert_in_range(sample.row_count, 40, sample.total_row_count / 3);
    assert_int_equal(compare_outputs(&whole.subject, &sample, outputs).wrong_count, 0);

    relative_errors errors = relative_errors_measure(&whole.subject, &sample, outputs);
    assert_int_equal(errors.count, 4);
    assert_true(relative_errors_check(&errors, 0x1p-11));
    assert_false(relative_errors_check(&errors, 1e-5));
    for (int64_t row_index = 0; row_index < 140; row_index += 46) {
        array *dk = &outputs[ATTENTION_DK];
        array_set(dk, array_row_offset(dk, row_index) + 7, INFINITY);
        errors = relative_errors_measure(&whole.subject, &sample, outputs);
        assert_false(relative_errors_check(&errors, INFINITY));
        assert_non_null(strstr(failure_message(), "dk holds"));
        array_set(dk, array_row_offset(dk, row_index) + 7, 0);
    }
    expectation_free(&sample);
    outputs_free(outputs);
    prepared_free(&whole);
}

/* Whether the results of `faulty`, on the same inputs, are outside the limits of one output. */
static bool limits_see(const test_case *right, const test_case *faulty, int slot)
{
    prepared_case expected;
    prepared_case actual;
    prepare(&expected, right);
    prepare(&actual, right);
    actual.subject.options = faulty->options;
    expectation_free(&actual.expected);
    assert_true(
        reference_attention_backward(&actual.subject, &(reference_params){0}, &actual.expected));
    array outputs[MAX_SLOTS] = {0};
    assert_true(expectation_to_arrays(&actual.expected, &actual.subject, outputs));
    expectation only = {0};
    only.outputs[slot] = expected.expected.outputs[slot];
    bool seen = compare_outputs(&expected.subject, &only, outputs).wrong_count > 0;
    outputs_free(outputs);
    prepared_free(&expected);
    prepared_free(&actual);
    return seen;
}

static void the_limits_see_small_faults(void **state)
{
    (void)state;
    const test_case right =
        BACKWARD("right", ONE_HEAD(35, 1025), HALF_NEEDLES(0.9), OFFSET(0), .flags = CASE_SINKS);
    const test_case last_key_lost = {.name = "fault", OFFSET(0), KV_LEN(1024)};
    const test_case scale_slightly_off = {.name = "fault", OFFSET(0), SCALE(0.126F)};
    for (int slot = ATTENTION_DQ; slot <= ATTENTION_DV; slot++) {
        assert_false(limits_see(&right, &right, slot));
        assert_true(limits_see(&right, &last_key_lost, slot));
        assert_true(limits_see(&right, &scale_slightly_off, slot));
    }
    /* A sink has weight only among few keys. */
    const test_case few = BACKWARD("few", ONE_HEAD(35, 9), OFFSET(0), .flags = CASE_SINKS);
    const test_case ninth_key_lost = {.name = "fault", OFFSET(0), KV_LEN(8)};
    assert_true(limits_see(&few, &ninth_key_lost, ATTENTION_DSINKS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(a_sample_has_the_values_of_the_whole),
        cmocka_unit_test(the_limits_see_small_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
