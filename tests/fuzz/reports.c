/* The command's JSON inputs: the reports of `bench` and `fit`. */
#include "fuzz/fuzz.h"
#include "report/bench.h"
#include "report/changes.h"
#include "report/fit.h"
#include "support/cases.h"

#include <stdlib.h>
#include <string.h>

/* A finished report of one shape. The caller frees it. */
static fit_report *fit_report_of_default(void)
{
    fit_report *report = allocate(1, sizeof *report);
    *report = (fit_report){
        .settings = {.shapes = {{2, 64}}, .shape_count = 1},
        .device = {.id = "vulkan:0", .name = "chip", .driver = "1.0", .api = AK_API_VULKAN},
        .budget = {.bytes = 1 << 30, .limited_by = "the device"},
        .run_count = 2};
    REQUIRE(fit_model_create(&report->model, &(model_options){0}));
    for (size_t index = 0; index < report->run_count; index++) {
        report->runs[index] = (fit_run){{&report->model, {2, 64}, index, NULL, 1 << 30},
                                        {.peak_bytes = 1 << 20, .seconds = 1, .finite = true}};
    }
    return report;
}

static void write_resume_seeds(void)
{
    fit_report *report = fit_report_of_default();
    REQUIRE(report && fit_write_json(report, &(ak_cache_info){0}, fuzz_seed_path()));
    free(report);
}

static void read_resumed(const char *path, byte_span contents)
{
    (void)contents;
    fit_report *report = fit_report_of_default();
    fit_answer answer;
    if (fit_read_answer(report, path, &answer)) {
        text advice = {0};
        REQUIRE(answer.checkpoint_tokens >= 0);
        fit_add_advice(&advice, answer.checkpoint_tokens, answer.shortfall);
        text_free(&advice);
    } else {
        REQUIRE(*failure_message());
    }
    free(report);
}

static cJSON *create_bench_report(size_t row_count)
{
    static const test_case problem = ATTENTION("seed", SHAPE(1, 2, 2, 64, 64, 64), CAUSAL);
    static const selected_case which = {.name = "prefill/seed", .row = &problem};
    static fleet_device on = {
        .info = {.id = "vulkan:0", .name = "chip", .driver = "1.0", .api = AK_API_VULKAN}};
    bench_row rows[2] = {{.which = &which, .sized = problem, .time = {.ms = 1, .spread = 0.01}},
                         {.which = &which, .sized = problem, .time = {.ms = 3, .spread = 0.02}}};
    cJSON *report = json_create_report("bench");
    bench_add_to_report(report, &(device_bench){.on = &on, .rows = rows, .row_count = row_count},
                        "attnkit", "");
    return report;
}

static void write_compare_seeds(void)
{
    REQUIRE(json_write_report(create_bench_report(1), fuzz_seed_path()));
    REQUIRE(json_write_report(create_bench_report(2), fuzz_seed_path()));
}

static void compare(const cJSON *before, const cJSON *after)
{
    cJSON *changes = changes_find(before, after);
    changes_print(changes, fuzz_sink());
    exit_status status = changes_gate(changes, 1.5);
    REQUIRE(before != after || status != EXIT_TOO_SLOW);
    cJSON_Delete(changes);
}

static void read_compared(const char *path, byte_span contents)
{
    (void)contents;
    static cJSON *sound;
    sound = sound ? sound : create_bench_report(2);
    cJSON *report = changes_read_report(path);
    if (report) {
        compare(sound, report);
        compare(report, sound);
        compare(report, report);
    } else {
        REQUIRE(strstr(failure_message(), path));
    }
    cJSON_Delete(report);
}

const fuzz_target resume_target = {"resume", write_resume_seeds, read_resumed, fuzz_mutate_json};
const fuzz_target compare_target = {"compare", write_compare_seeds, read_compared,
                                    fuzz_mutate_json};
