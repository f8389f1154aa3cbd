/* The element-wise limit accepts a right kernel and rejects wrong ones. No device. */
#include "cases/prepared.h"
#include "operation/trial.h"
#include "reference/compare.h"
#include "support/cases.h"
#include "support/expect.h"

typedef struct fixture {
    prepared_case prepared;
    array outputs[MAX_SLOTS]; /* at first, the reference rounded */
} fixture;

/* How the model of a kernel departs from the formula. */
typedef struct model {
    ak_dtype weight_dtype, sum_dtype;
    int64_t dropped_key; /* -1 for none */
} model;

static void set_up(fixture *given, const test_case *row)
{
    *given = (fixture){0};
    assert_true(prepared_create(&given->prepared, row, 0));
    assert_true(
        expectation_to_arrays(&given->prepared.expected, &given->prepared.subject, given->outputs));
}

static void tear_down(fixture *given)
{
    outputs_free(given->outputs);
    prepared_free(&given->prepared);
}

static comparison compare(const fixture *given)
{
    return compare_outputs(&given->prepared.subject, &given->prepared.expected, given->outputs);
}

static float round_to(ak_dtype dtype, double value)
{
    uint8_t bytes[4];
    element_type_of(dtype)->encode(&value, 1, bytes);
    element_type_of(dtype)->decode(bytes, 1, &value);
    return (float)value;
}

/* Online softmax in f32 for one dense head of 64, with a largest weight that is not 1. */
static void model_row(fixture *given, const model *how, int64_t query)
{
    const array *tensors = given->prepared.subject.tensors;
    double q[64];
    double row[64];
    double out[64] = {0};
    float maximum = -INFINITY;
    float sum = 0;
    array_load(&tensors[ATTENTION_Q], query * 64, 64, q);
    for (int64_t key = 0; key < tensors[ATTENTION_K].sizes[2]; key++) {
        float score = 0;
        array_load(&tensors[ATTENTION_K], key * 64, 64, row);
        for (int column = 0; column < 64; column++) {
            score += (float)(q[column] * row[column]) / 8;
        }
        float rescale = expf(maximum - fmaxf(maximum, score));
        maximum = fmaxf(maximum, score);
        float weight = key == how->dropped_key ? 0 : 1.003F * expf(score - maximum);
        sum = sum * rescale + weight;
        weight = round_to(how->weight_dtype, weight);
        array_load(&tensors[ATTENTION_V], key * 64, 64, row);
        for (int column = 0; column < 64; column++) {
            out[column] = round_to(how->sum_dtype, out[column] * rescale + weight * row[column]);
        }
    }
    for (int column = 0; column < 64; column++) {
        array_set(&given->outputs[ATTENTION_OUT], query * 64 + column, out[column] / sum);
    }
}

static double fraction_of_model(const test_case *row, model how)
{
    fixture given;
    set_up(&given, row);
    for (int64_t query = 0; query < row->shape.q_len; query++) {
        model_row(&given, &how, query);
    }
    double fraction = compare(&given).worst_fraction;
    tear_down(&given);
    return fraction;
}

static void accepts_f32_arithmetic_on_rounded_weights(void **state)
{
    (void)state;
    for (ak_dtype dtype = AK_F32; dtype <= AK_BF16; dtype++) {
        const test_case rows[] = {
            ATTENTION("few", ONE_HEAD(300, 2), .dtype = dtype),
            ATTENTION("many", ONE_HEAD(14, 300), .dtype = dtype),
            ATTENTION("needles", ONE_HEAD(14, 300), .dtype = dtype, NEEDLES),
        };
        for (size_t index = 0; index < COUNT_OF(rows); index++) {
            assert_true(fraction_of_model(&rows[index], (model){dtype, AK_F32, -1}) <= 1);
        }
    }
}

static void rejects_narrow_arithmetic(void **state)
{
    (void)state;
    const test_case half = ATTENTION("half", ONE_HEAD(64, 256));
    const test_case single = ATTENTION("single", ONE_HEAD(64, 16), .dtype = AK_F32);
    assert_true(fraction_of_model(&half, (model){AK_F16, AK_F16, -1}) > 1);
    assert_true(fraction_of_model(&half, (model){AK_BF16, AK_F32, -1}) > 1);
    assert_true(fraction_of_model(&single, (model){AK_F16, AK_F32, -1}) > 1);
}

static void needles_expose_one_dropped_key_of_thousands(void **state)
{
    (void)state;
    const test_case row = ATTENTION("needles", ONE_HEAD(7, 4096), .dtype = AK_BF16, NEEDLES);
    assert_true(fraction_of_model(&row, (model){AK_BF16, AK_F32, 4095}) > 20);
    assert_true(fraction_of_model(&row, (model){AK_BF16, AK_F32, 0}) > 20);
}

static void is_well_inside_the_customary_tolerances(void **state)
{
    (void)state;
    for (ak_dtype dtype = AK_F16; dtype <= AK_BF16; dtype++) {
        const test_case row = ATTENTION("usual", ONE_HEAD(128, 128), .dtype = dtype);
        fixture given;
        set_up(&given, &row);
        const expected_rows *rows = &given.prepared.expected.outputs[ATTENTION_OUT];
        for (int64_t index = 0; index < rows->count * rows->width; index++) {
            assert_true(rows->limits[index] < (dtype == AK_F16 ? 4e-3 : 3e-2) / 2);
        }
        tear_down(&given);
    }
}

static void rejects_nan_and_infinity_and_says_where(void **state)
{
    (void)state;
    const test_case row = ATTENTION("spoiled", SHAPE(1, 2, 2, 3, 2, 8), CAUSAL, BSHD);
    const double spoilers[] = {NAN, INFINITY, 100};
    fixture given;
    set_up(&given, &row);
    assert_int_equal(compare(&given).wrong_count, 0);
    for (size_t index = 0; index < COUNT_OF(spoilers); index++) {
        array_set(&given.outputs[ATTENTION_OUT], 2 * 16 + 8 + 5, spoilers[index]);
        comparison found = compare(&given);
        char where[160];
        comparison_describe(&found, &given.prepared.subject, where, sizeof where);
        assert_int_equal(found.wrong_count, 1);
        expect_text(where, "out(0, 1, 2, 5)");
    }
    array_set(&given.outputs[ATTENTION_LSE], 0, -3e38); /* the first query sees no key */
    assert_int_equal(compare(&given).wrong_count, 2);
    tear_down(&given);
}

static void rejects_nan_in_a_row_outside_the_sample(void **state)
{
    (void)state;
    const test_case row = ATTENTION("sampled", ONE_HEAD(9, 9));
    fixture given;
    set_up(&given, &row);
    expectation_free(&given.prepared.expected);
    assert_true(reference_attention(&given.prepared.subject,
                                    &(reference_params){.work_budget = 1e-9},
                                    &given.prepared.expected));
    assert_int_equal(given.prepared.expected.row_count, 2);
    assert_int_equal(compare(&given).wrong_count, 0);
    array_set(&given.outputs[ATTENTION_OUT], 4 * 64, NAN);
    assert_int_equal(compare(&given).wrong_count, 1);
    tear_down(&given);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accepts_f32_arithmetic_on_rounded_weights),
        cmocka_unit_test(rejects_narrow_arithmetic),
        cmocka_unit_test(needles_expose_one_dropped_key_of_thousands),
        cmocka_unit_test(is_well_inside_the_customary_tolerances),
        cmocka_unit_test(rejects_nan_and_infinity_and_says_where),
        cmocka_unit_test(rejects_nan_in_a_row_outside_the_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
