/* The figures, gates and pages of `bench`, from made-up measurements. */
#include "bench/workload.h"
#include "report/bench.h"
#include "report/changes.h"
#include "report/page.h"
#include "support/cases.h"
#include "support/expect.h"

#define HOSTILE "<script>&\"'\xff"
#define ESCAPED "&#60;script&#62;&#38;&#34;"

static const test_case long_prompt = ATTENTION("long", SHAPE(1, 32, 32, 4096, 4096, 128), CAUSAL);
static const selected_case which = {.name = "case" HOSTILE, .row = &long_prompt};
static fleet_device on = {.info = {.id = "vulkan:0",
                                   .name = "chip" HOSTILE,
                                   .driver = HOSTILE,
                                   .profile = HOSTILE,
                                   .api = AK_API_VULKAN}};

static bench_row row_of(double ms, double spread)
{
    return (bench_row){.which = &which,
                       .sized = long_prompt,
                       .variant = "matrix",
                       .tunables = HOSTILE,
                       .passed_over = HOSTILE,
                       .operation_count = 1e11,
                       .moved_bytes = 100000000,
                       .clocks_were_steady = true,
                       .time = {.ms = ms, .spread = spread},
                       .plain = {.status = BASELINE_READY, .name = HOSTILE, .time.ms = 4}};
}

static device_bench bench_of(bench_row *row)
{
    return (device_bench){.on = &on,
                          .ceilings = {[AK_CEILING_BANDWIDTH].per_second = 1e12,
                                       [AK_CEILING_F32].per_second = 5e13,
                                       [AK_CEILING_MATRIX].per_second = 4e14},
                          .rows = row,
                          .row_count = 1};
}

static cJSON *report_of(bench_row row)
{
    cJSON *report = json_create_report("bench");
    device_bench bench = bench_of(&row);
    bench_add_to_report(report, &bench, "attnkit", "");
    json_add_real(report, "seconds", 1);
    return report;
}

static void work_is_counted_as_the_convention_has_it(void **state)
{
    (void)state;
    problem subject;
    assert_true(case_define(&long_prompt, &subject));
    assert_true(attention_builder.count_operations(&subject) == 4.0 * 32 * 128 * 4096 * 4097 / 2);
    assert_int_equal(workload_essential_bytes(&subject), 128 << 20);
    assert_int_equal(workload_bytes(&subject), (128 << 20) + (512 << 10));
    problem_free(&subject);
}

static void a_case_is_held_to_the_ceiling_that_binds_it(void **state)
{
    (void)state;
    bench_row row = row_of(0.5, 0);
    device_bench bench = bench_of(&row);
    ak_ceiling_kind bound = AK_CEILING_F32;
    expect_near(bench_ceiling_share(&bench, &row, &bound), 0.5, 1e-6);
    assert_int_equal(bound, AK_CEILING_MATRIX);
    memcpy(row.variant, "portable", sizeof "portable");
    row.operation_count = 1e10;
    expect_near(bench_ceiling_share(&bench, &row, &bound), 0.4, 1e-6);
    assert_int_equal(bound, AK_CEILING_F32);
    row.operation_count = 1e6;
    expect_near(bench_ceiling_share(&bench, &row, &bound), 0.2, 1e-6);
    assert_int_equal(bound, AK_CEILING_BANDWIDTH);
    bench.ceilings[AK_CEILING_F32].per_second = NAN;
    assert_true(isnan(bench_ceiling_share(&bench, &row, &bound)));
}

static void the_gate_never_passes_what_it_cannot_judge(void **state)
{
    (void)state;
    static const exit_status by_baseline[BASELINE_STATUS_COUNT] = {
        [BASELINE_NONE] = EXIT_NOTHING_RAN,        [BASELINE_READY] = EXIT_TOO_SLOW,
        [BASELINE_SKIPPED] = EXIT_NOTHING_RAN,     [BASELINE_TOO_LARGE] = EXIT_PASSED,
        [BASELINE_UNAVAILABLE] = EXIT_NOTHING_RAN, [BASELINE_FAILED] = EXIT_NOTHING_RAN};
    bench_row row = row_of(0.5, 0);
    device_bench bench = bench_of(&row);
    assert_int_equal(bench_gate(&bench, 1, 8), EXIT_PASSED);
    for (baseline_status status = BASELINE_NONE; status < BASELINE_STATUS_COUNT; status++) {
        row.plain.status = status;
        assert_int_equal(bench_gate(&bench, 1, 8.01), by_baseline[status]);
    }
}

static void a_baseline_that_does_not_fit_says_so(void **state)
{
    (void)state;
    prepared_case prepared = {.row = &long_prompt};
    baseline plain = {0};
    assert_true(case_define(&long_prompt, &prepared.subject));
    const uint64_t limits[][2] = {{UINT64_C(1) << 29, UINT64_C(1) << 40},
                                  {UINT64_C(1) << 40, UINT64_C(1) << 30}};
    for (size_t index = 0; index < COUNT_OF(limits); index++) {
        on.info.max_allocation_bytes = limits[index][0];
        on.info.memory_bytes = limits[index][1];
        baseline_open(&plain, &prepared, &on, false);
        assert_int_equal(plain.outcome.status, BASELINE_TOO_LARGE);
        assert_int_equal(plain.outcome.peak_bytes, (1024 + 128 + 16) << 20);
        expect_text(plain.outcome.reason, "MiB");
        baseline_close(&plain);
    }
    prepared_free(&prepared);
}

/* The page, which has all the tables and notes of the text too. */
static void expect_page(bench_row row, const char *part, size_t count)
{
    cJSON *report = report_of(row);
    text page = {0};
    page_render(report, &page);
    size_t found = 0;
    for (const char *at = page.bytes; (at = strstr(at, part)); at++) {
        found++;
    }
    assert_int_equal(found, count);
    text_free(&page);
    cJSON_Delete(report);
}

static void a_reduced_case_says_what_ran(void **state)
{
    (void)state;
    const test_case cases[] = {
        ATTENTION("40+30 tokens", PACKED(6, 1, 256), .q_lens = LENGTHS(400, 300),
                  .software_q_lens = LENGTHS(40, 30)),
        ATTENTION("1x1x512x128", SHAPE(1, 32, 32, 4096, 4096, 128),
                  ON_SOFTWARE(1, 1, 1, 512, 512, 128)),
        ATTENTION("1x8/2x1x128, 99 keys", SHAPE(8, 32, 8, 1, 8192, 128),
                  ON_SOFTWARE(1, 8, 2, 1, 99, 128)),
        SOFTMAX("4x100", MATRIX(512, 100), ON_SOFTWARE(1, 1, 1, 4, 100, 0)),
        SAMPLE("64x2048x32", SHAPE(1, 1, 1, 256, 128000, 1024), ON_SOFTWARE(1, 1, 1, 64, 2048, 32)),
    };
    for (const test_case *one = cases; one < cases + COUNT_OF(cases); one++) {
        bench_row row = row_of(1, 0);
        row.which = &(selected_case){.name = "full-size", .row = one};
        row.sized = case_sized_for(one, true);
        expect_page(row, one->name, 0);
        on.info.kind = AK_DEVICE_SOFTWARE;
        /* Two tables, the bars, and the roofline's point, its key and that one's label. */
        expect_page(row, "full-size", 6);
        expect_page(row, one->name, 6);
        cJSON *report = report_of(row);
        assert_string_equal(json_text_at(json_at(report, "cases")->child, "reduced_to"), one->name);
        cJSON_Delete(report);
        on.info.kind = AK_DEVICE_DISCRETE;
    }
}

static void a_rate_above_its_ceiling_is_no_share_of_it(void **state)
{
    (void)state;
    expect_page(row_of(0.25, 0), ">100.0%<", 1);
    expect_page(row_of(0.25, 0), "above", 0);
    expect_page(row_of(0.05, 0), "500.0%", 0);
    expect_page(row_of(0.05, 0), ">above<", 1);
    expect_page(row_of(0.05, 0), "5.00 times the matrix ceiling", 1);
}

static void a_spread_too_wide_is_said_to_be_so(void **state)
{
    (void)state;
    expect_page(row_of(0.5, 0.25), "?", 0);
    expect_page(row_of(0.5, 0.26), "0.500?", 2);
    expect_page(row_of(0.5, 0.26), "varied too much", 1);
    bench_row row = row_of(0.5, 0);
    row.plain.time.spread = 0.26;
    expect_page(row, "0.500?", 0);
    expect_page(row, "8.00x?", 1);

    device_bench bench = bench_of(&row);
    bench.ceilings[AK_CEILING_F32].spread = 0.4;
    cJSON *report = json_create_report("bench");
    bench_add_to_report(report, &bench, "attnkit", "");
    text facts = {0};
    bench_list_facts(json_at(report, "devices")->child, &facts);
    expect_text(facts.bytes, "f32: 50.0 TFLOP/s, but too noisy to rely on (spread 40%)\n");
    text_free(&facts);
    cJSON_Delete(report);
}

static void overhead_is_no_share_of_almost_nothing(void **state)
{
    (void)state;
    const test_case draw = SAMPLE("", MATRIX(4, 1000), .dtype = AK_F32);
    problem subject;
    assert_true(case_define(&draw, &subject));
    assert_int_equal(workload_essential_bytes(&subject), 4 * 1000 * 4 + 4 * 4);
    problem_free(&subject);

    bench_row row = row_of(0.5, 0);
    row.essential_bytes = 4 << 20;
    row.peak_bytes = 5 << 20;
    expect_page(row, ">25.0%<", 1);
    row.essential_bytes = 16;
    expect_page(row, ">5.00 MiB<", 1);
}

static void what_no_query_sees_is_not_counted(void **state)
{
    (void)state;
    const struct {
        test_case row;
        int pairs, keys;
    } cases[] = {
        {ATTENTION("", SHAPE(1, 4, 2, 1, 1000, 8), WINDOW(9, 0)), 10, 10},
        {ATTENTION("", SHAPE(2, 4, 2, 1, 1000, 8), .kv_lens = LENGTHS(7, 30)), 37, 37},
        {ATTENTION("", SHAPE(1, 4, 2, 20, 20, 8), .mask_dtype = AK_BOOL,
                   THE(MASK) = BAND(20, 1, 0)),
         210, 20},
        {ATTENTION("", SHAPE(1, 4, 2, 3, 20, 8), .mask_dtype = AK_F16, .mask_axes = "hqk",
                   THE(MASK) = AT_COLUMN(5, 0, -INFINITY)),
         3, 1},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        const test_case *row = &cases[index].row;
        problem subject;
        assert_true(case_define(row, &subject) && row->builder->fill(row, 0, 0, &subject));
        assert_true(attention_builder.count_operations(&subject) ==
                    2.0 * cases[index].pairs * 4 * (8 + 8));
        int64_t unseen = row->shape.batch * row->shape.kv_len - cases[index].keys;
        assert_int_equal(workload_bytes(&subject) - workload_traffic_bytes(row->builder, &subject),
                         unseen * 2 * (8 + 8) * 2);
        problem_free(&subject);
    }
}

static void expect_only_text(const cJSON *report, const char *part)
{
    text page = {0};
    page_render(report, &page);
    expect_text(page.bytes, "chip" ESCAPED);
    expect_text(page.bytes, "case" ESCAPED);
    expect_text(page.bytes, part);
    static const char *const forbidden[] = {"<script", "\xff",   "nan",   "inf",
                                            "http:",   "https:", " src=", " href="};
    for (size_t index = 0; index < COUNT_OF(forbidden); index++) {
        assert_null(strstr(page.bytes, forbidden[index]));
    }
    text_free(&page);
}

static void names_stay_text_in_pages(void **state)
{
    (void)state;
    bench_row row = row_of(0.5, 0.01);
    cJSON *report = report_of(row);
    expect_only_text(report, "0.500 ms, speed-up 8.00x");
    expect_only_text(report, "<circle");
    cJSON_Delete(report);

    failure_set("%s", HOSTILE);
    outcome_end(&row.checked, STATUS_FAIL);
    report = report_of(row);
    expect_only_text(report, "was not timed (fail): " ESCAPED);
    cJSON_ReplaceItemInObject(report, "command", cJSON_CreateString("check"));
    expect_only_text(report, "What went wrong");
    cJSON_Delete(report);
}

/* As it would be read back. */
static cJSON *saved_report_of(bench_row row)
{
    cJSON *report = report_of(row);
    char *printed = cJSON_Print(report);
    cJSON_Delete(report);
    report = cJSON_Parse(printed);
    cJSON_free(printed);
    return report;
}

static void compare_shows_what_changed_beyond_noise(void **state)
{
    (void)state;
    static const struct {
        double ms, spread;
        const char *change;
        int64_t batch;
        case_status status;
        exit_status gated, ungated;
    } news[] = {
        {1.02, 0, "same", 1, STATUS_PASS, EXIT_PASSED, EXIT_PASSED},
        {1.3, 0.5, "same", 1, STATUS_PASS, EXIT_PASSED, EXIT_PASSED},
        {1.09, 0, "slower", 1, STATUS_PASS, EXIT_PASSED, EXIT_PASSED},
        {1.11, 0, "slower", 1, STATUS_PASS, EXIT_TOO_SLOW, EXIT_PASSED},
        {0.9, 0, "faster", 1, STATUS_PASS, EXIT_PASSED, EXIT_PASSED},
        {NAN, NAN, "broken", 1, STATUS_FAIL, EXIT_WRONG_NUMBERS, EXIT_NOTHING_RAN},
        {NAN, NAN, "gone", 1, STATUS_SKIP, EXIT_NOTHING_RAN, EXIT_NOTHING_RAN},
        {1, 0, "new", 2, STATUS_PASS, EXIT_NOTHING_RAN, EXIT_NOTHING_RAN},
    };
    cJSON *before = saved_report_of(row_of(1, 0.01));
    for (size_t index = 0; index < COUNT_OF(news); index++) {
        bench_row row = row_of(news[index].ms, news[index].spread);
        row.checked.status = news[index].status;
        row.sized.shape.batch = news[index].batch;
        cJSON *after = saved_report_of(row);
        cJSON *changes = changes_find(before, after);
        assert_string_equal(json_text_at(json_at(changes, "cases")->child, "change"),
                            news[index].change);
        assert_int_equal(cJSON_IsTrue(json_at(json_at(changes, "cases")->child, "noisy")),
                         news[index].spread == 0.5);
        assert_int_equal(changes_gate(changes, 1.1), news[index].gated);
        assert_int_equal(changes_gate(changes, 0), news[index].ungated);
        cJSON_Delete(changes);
        cJSON_Delete(after);
    }
    cJSON_Delete(before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_is_counted_as_the_convention_has_it),
        cmocka_unit_test(a_case_is_held_to_the_ceiling_that_binds_it),
        cmocka_unit_test(the_gate_never_passes_what_it_cannot_judge),
        cmocka_unit_test(a_baseline_that_does_not_fit_says_so),
        cmocka_unit_test(a_reduced_case_says_what_ran),
        cmocka_unit_test(a_rate_above_its_ceiling_is_no_share_of_it),
        cmocka_unit_test(a_spread_too_wide_is_said_to_be_so),
        cmocka_unit_test(overhead_is_no_share_of_almost_nothing),
        cmocka_unit_test(what_no_query_sees_is_not_counted),
        cmocka_unit_test(names_stay_text_in_pages),
        cmocka_unit_test(compare_shows_what_changed_beyond_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
