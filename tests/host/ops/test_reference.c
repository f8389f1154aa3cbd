/* The CPU reference against answers worked out by hand, and the table of cases. No device. */
#include "cases/prepared.h"
#include "suite/selection.h"
#include "support/cases.h"
#include "support/expect.h"

static const double double_rounding = 1e-12;

static void prepare(prepared_case *prepared, const test_case *row)
{
    if (!prepared_create(prepared, row, 0)) {
        fail_msg("%s: %s", row->name, failure_message());
    }
}

static void applies_every_term_in_order(void **state)
{
    (void)state;
    const test_case row = ATTENTION(
        "terms", SHAPE(1, 1, 1, 1, 4, 2), .dtype = AK_F32, THE(Q) = ALL(1), THE(K) = ROW_NUMBERS(0),
        THE(V) = ROW_NUMBERS(10), SCALE(0.75F), SOFTCAP(2), OFFSET(2), CAUSAL, WINDOW(1, -1),
        .mask_dtype = AK_F32, THE(MASK) = AT_COLUMN(1, 0.5, -1), .flags = CASE_ALIBI | CASE_SINKS);
    prepared_case prepared;
    prepare(&prepared, &row);
    double sink = array_get(&prepared.subject.tensors[ATTENTION_SINKS], 0);
    double first = exp(2 * tanh(1.5 / 2) - 1.0 / 256 + 0.5);
    double second = exp(2 * tanh(3.0 / 2) - 1);
    double sum = first + second + exp(sink);
    expect_near(prepared.expected.outputs[ATTENTION_OUT].values[1],
                (11 * first + 12 * second) / sum, double_rounding);
    expect_near(prepared.expected.outputs[ATTENTION_LSE].values[0], log(sum), double_rounding);
    prepared_free(&prepared);
}

static void gives_an_empty_row_zero_and_its_sink(void **state)
{
    (void)state;
    for (unsigned flags = 0; flags <= CASE_SINKS; flags += CASE_SINKS) {
        const test_case row = ATTENTION("empty", ONE_HEAD(2, 1), CAUSAL, .flags = flags);
        prepared_case prepared;
        prepare(&prepared, &row);
        double lse = flags ? array_get(&prepared.subject.tensors[ATTENTION_SINKS], 0) : -INFINITY;
        assert_true(prepared.expected.outputs[ATTENTION_OUT].values[0] == 0);
        assert_true(prepared.expected.outputs[ATTENTION_LSE].values[0] == lse);
        prepared_free(&prepared);
    }
}

static void gives_the_same_values_in_every_layout(void **state)
{
    (void)state;
    const test_case rows[] = {
        ATTENTION("same", SHAPE(2, 4, 2, 5, 24, 8), CAUSAL),
        ATTENTION("same", SHAPE(2, 4, 2, 5, 24, 8), CAUSAL, BSHD, .row_gap = 3),
        ATTENTION("same", SHAPE(2, 4, 2, 5, 24, 8), CAUSAL, .page_size = 4,
                  .flags = CASE_WILD_PAGES),
        ATTENTION("same", SHAPE(2, 4, 2, 5, 40, 8), CAUSAL, KV_LEN(24)),
        ATTENTION("same", PACKED(4, 2, 8), CAUSAL, .q_lens = LENGTHS(5, 5),
                  .kv_lens = LENGTHS(24, 24)),
    };
    prepared_case plain;
    prepare(&plain, &rows[0]);
    for (size_t index = 1; index < COUNT_OF(rows); index++) {
        prepared_case other;
        prepare(&other, &rows[index]);
        assert_memory_equal(other.expected.outputs[ATTENTION_OUT].values,
                            plain.expected.outputs[ATTENTION_OUT].values,
                            sizeof(double[2 * 4 * 5 * 8]));
        prepared_free(&other);
    }
    prepared_free(&plain);
}

static void scales_then_masks_a_log_softmax(void **state)
{
    (void)state;
    const test_case row =
        LOG_SOFTMAX("log", MATRIX(1, 3), .values[SOFTMAX_X] = AT_COLUMN(0, 1, 2), SCALE(2),
                    .mask_dtype = AK_F32, .values[SOFTMAX_MASK] = AT_COLUMN(2, -INFINITY, 7));
    prepared_case prepared;
    prepare(&prepared, &row);
    const double *values = prepared.expected.outputs[SOFTMAX_OUT].values;
    expect_near(values[0], -log(1 + exp(2)), double_rounding);
    expect_near(values[1], -log(1 + exp(-2)), double_rounding);
    assert_true(values[2] == -INFINITY);
    prepared_free(&prepared);
}

static void minus_infinity_is_hidden_at_any_scale(void **state)
{
    (void)state;
    for (int scale = -1; scale <= 1; scale++) {
        const test_case row =
            LOG_SOFTMAX("hidden", MATRIX(1, 3), .values[SOFTMAX_X] = AT_COLUMN(1, -INFINITY, 1),
                        SCALE((float)scale));
        prepared_case prepared;
        prepare(&prepared, &row);
        const double *values = prepared.expected.outputs[SOFTMAX_OUT].values;
        expect_near(values[0], -log(2), 1e-12);
        assert_true(values[1] == -INFINITY);
        prepared_free(&prepared);
    }
}

static void samples_rows_within_a_budget(void **state)
{
    (void)state;
    const test_case row = ATTENTION("sampled", ONE_HEAD(400, 50));
    prepared_case prepared;
    prepare(&prepared, &row);
    expectation sample = {0};
    assert_true(reference_attention(&prepared.subject,
                                    &(reference_params){.work_budget = 100 * 50 * 128}, &sample));
    assert_int_equal(sample.total_row_count, 400);
    assert_in_range(sample.row_count, 70, 130);
    const expected_rows *rows = &sample.outputs[ATTENTION_OUT];
    assert_int_equal(rows->offsets[0], 0);
    assert_int_equal(rows->offsets[rows->count - 1], 399 * 64);
    for (int64_t index = 0; index < rows->count; index++) {
        assert_true(rows->values[index * 64] ==
                    prepared.expected.outputs[ATTENTION_OUT].values[rows->offsets[index]]);
    }
    expectation_free(&sample);
    prepared_free(&prepared);
}

static void matches_every_known_answer(void **state)
{
    (void)state;
    selection all;
    assert_true(selection_create(&all, &(selection_rules){.full = true}));
    for (const selected_case *one = all.cases; one < all.cases + all.count; one++) {
        for (const selected_case *earlier = all.cases; earlier < one; earlier++) {
            assert_string_not_equal(earlier->name, one->name);
        }
        prepared_case prepared = {0};
        if (case_knows(one->row, operation_find_slot(one->row->builder->operation, "out"))) {
            prepare(&prepared, one->row);
        } else if (!case_define(one->row, &prepared.subject)) {
            fail_msg("%s: %s", one->name, failure_message());
        }
        prepared_free(&prepared);
    }
    selection_free(&all);
}

/* `bench` times on a software device even what `check` leaves out there. */
static void a_timed_case_for_gpus_has_a_smaller_size(void **state)
{
    (void)state;
    selection all;
    assert_true(selection_create(&all, &(selection_rules){.full = true}));
    for (const selected_case *one = all.cases; one < all.cases + all.count; one++) {
        if ((one->row->flags & CASE_TIMED) && case_is_left_out(one->row, true) &&
            !case_is_reduced(one->row, true)) {
            fail_msg("%s has no size for software devices", one->name);
        }
    }
    selection_free(&all);
}

static void notices_a_wrong_known_answer(void **state)
{
    (void)state;
    const test_case row = ATTENTION("wrong", ONE_HEAD(1, 4), THE(Q) = ALL(0),
                                    THE(V) = ROW_NUMBERS(1), THE(OUT) = ALL(2.5001));
    prepared_case prepared;
    assert_false(prepared_create(&prepared, &row, 0));
    expect_text(failure_message(), "known answer");
    prepared_free(&prepared);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(applies_every_term_in_order),
        cmocka_unit_test(gives_an_empty_row_zero_and_its_sink),
        cmocka_unit_test(gives_the_same_values_in_every_layout),
        cmocka_unit_test(scales_then_masks_a_log_softmax),
        cmocka_unit_test(minus_infinity_is_hidden_at_any_scale),
        cmocka_unit_test(samples_rows_within_a_budget),
        cmocka_unit_test(matches_every_known_answer),
        cmocka_unit_test(a_timed_case_for_gpus_has_a_smaller_size),
        cmocka_unit_test(notices_a_wrong_known_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
