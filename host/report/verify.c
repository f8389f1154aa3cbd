#include "report/verify.h"

#include "files/problem_file.h"
#include "report/json.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_RUNS = 4
};

static const double most_errors = 0.9;

static const char *slot_name(const verify_report *report, int slot)
{
    return report->given.subject.operation->slots[slot].name;
}

static void add_slot_names(text *out, const verify_report *report, uint32_t slots)
{
    const char *separator = "";
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (slots >> slot & 1U) {
            text_add(out, "%s%s", separator, slot_name(report, slot));
            separator = ", ";
        }
    }
}

/* The worst element's indices in the file's order of axes, as the sizes of an array. */
static array worst_place(const verify_report *report, int slot)
{
    const problem *subject = &report->given.subject;
    array place = subject->tensors[slot];
    memcpy(place.sizes, report->found.results[slot].indices, sizeof place.sizes);
    problem_apply_layout(subject, slot, &place);
    problem_drop_implied_axes(subject, &place);
    return place;
}

static void add_worst(text *out, const verify_report *report, int slot)
{
    const result_verdict *result = &report->found.results[slot];
    array place = worst_place(report, slot);
    text_add(out, "%s%s is %.9g, expected %.9g +/- %.2g", slot_name(report, slot),
             format_tuple(place.rank, place.sizes).string, result->actual, result->expected,
             result->limit);
}

/* Adds the runs of wrong indices, unless they are too many. */
static bool add_runs(text *out, const int64_t *counts, int64_t size)
{
    text runs = {0};
    int run_count = 0;
    for (int64_t index = 0; index < size && run_count <= MAX_RUNS; index++) {
        bool starts = counts[index] && (index == 0 || !counts[index - 1]);
        bool ends = counts[index] && (index == size - 1 || !counts[index + 1]);
        if (starts) {
            text_add(&runs, "%s%" PRId64, run_count++ ? ", " : "", index);
        } else if (ends) {
            text_add(&runs, "-%" PRId64, index);
        }
    }
    text_add(out, "%s", run_count <= MAX_RUNS ? text_string(&runs) : "");
    text_free(&runs);
    return run_count <= MAX_RUNS;
}

/* The shortest stretch that holds most of the errors. */
static error_spread densest_stretch(const int64_t *counts, int64_t size, int64_t total)
{
    error_spread best = {0, size - 1, size};
    int64_t held = 0;
    for (int64_t first = 0, last = 0; last < size; last++) {
        held += counts[last];
        while ((double)held >= most_errors * (double)total) {
            best = last - first + 1 < best.count ? (error_spread){first, last, last - first + 1}
                                                 : best;
            held -= counts[first++];
        }
    }
    return best;
}

static void add_cluster(text *out, const verify_report *report, int slot, int axis)
{
    const result_verdict *result = &report->found.results[slot];
    const array *tensor = &report->given.subject.tensors[slot];
    int64_t size = tensor->sizes[axis];
    error_spread spread = verdict_spread(result, tensor, axis);
    if (spread.count == size) {
        text_add(out, "all %" PRId64, size);
    } else if (add_runs(out, result->wrong_by_axis[axis], size)) {
        text_add(out, " of %" PRId64, size);
    } else {
        text_add(out, "%" PRId64 " of %" PRId64 ", from %" PRId64 " to %" PRId64, spread.count,
                 size, spread.first, spread.last);
    }
    error_spread dense = densest_stretch(result->wrong_by_axis[axis], size, result->wrong_count);
    if (2 * dense.count <= spread.last - spread.first) {
        text_add(out, ", mostly %" PRId64 "-%" PRId64, dense.first, dense.last);
    }
}

static void add_details(text *out, const verify_report *report, int slot)
{
    const problem *subject = &report->given.subject;
    const result_verdict *result = &report->found.results[slot];
    text_add(out, "      worst element: ");
    add_worst(out, report, slot);
    text_add(out, "\n      errors cluster in:");
    for (int axis = 0; axis < subject->tensors[slot].rank; axis++) {
        text_add(out, "%s %s: ", axis ? ";" : "", result_axis_name(subject, slot, axis));
        add_cluster(out, report, slot, axis);
    }
    text_add(out, "\n");
    if (result->nonfinite_count) {
        text_add(out, "      NaN or infinite: %" PRId64 "\n", result->nonfinite_count);
    }
}

void verify_print_results(const verify_report *report, FILE *stream)
{
    text out = {0};
    text_add(&out, "%s", text_string(&report->notes));
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        const result_verdict *result = &report->found.results[slot];
        if (!(report->found.judged >> slot & 1U)) {
            continue;
        }
        text_add(&out,
                 "%s  %-7s %-4s  worst error %.3g of its limit, %" PRId64 " of %" PRId64
                 " elements wrong\n",
                 result->wrong_count ? "FAIL" : "pass", slot_name(report, slot),
                 element_type_of(report->given.results[slot].dtype)->name, result->worst_fraction,
                 result->wrong_count, result->compared_count);
        if (result->wrong_count) {
            add_details(&out, report, slot);
        }
    }
    text_print(&out, stream);
    (void)fflush(stream);
}

void verify_print_causes(const verify_report *report, FILE *stream)
{
    text out = {0};
    for (const finding *one = report->causes.findings;
         one < report->causes.findings + report->causes.count; one++) {
        text_add(&out, "Likely cause: %s.\n", text_string(&one->description));
        if (!one->reproduced) {
            continue;
        }
        bool by_options = one->with.length || one->without.length;
        text_add(&out, "      %s", by_options ? "" : "that explains ");
        add_slot_names(&out, report, one->explained);
        text_add(&out, "%s%s%s", by_options ? " would match" : "", one->with.length ? " with " : "",
                 text_string(&one->with));
        text_add(&out, "%s%s\n", one->without.length ? " without " : "",
                 text_string(&one->without));
    }
    if (report->causes.unexplained) {
        text_add(&out, "None of the usual causes explains ");
        add_slot_names(&out, report, report->causes.unexplained);
        text_add(&out, ".\n");
    }
    text_print(&out, stream);
}

/* Adds the text, or null when it is empty, and frees it. */
static void move_text(cJSON *object, const char *key, text *value)
{
    json_add_text(object, key, value->length ? value->bytes : NULL);
    text_free(value);
}

static void add_json_result(cJSON *entry, const verify_report *report, int slot)
{
    const problem *subject = &report->given.subject;
    const result_verdict *result = &report->found.results[slot];
    text words = {0};
    json_add_text(entry, "name", slot_name(report, slot));
    json_add_text(entry, "backend", "cpu");
    json_add_text(entry, "device", "cpu");
    json_add_text(entry, "variant", "reference");
    json_add_text(entry, "status", result->wrong_count ? "fail" : "pass");
    json_add_real(entry, "ms", report->ms);
    json_add_text(entry, "dtype", element_type_of(report->given.results[slot].dtype)->name);
    json_add_real(entry, "limit_fraction", result->worst_fraction);
    json_add_real(entry, "max_difference", result->max_difference);
    json_add_count(entry, "wrong_elements", (uint64_t)result->wrong_count);
    json_add_count(entry, "total_elements", (uint64_t)result->compared_count);
    if (result->compared_count) {
        add_worst(&words, report, slot);
    }
    move_text(entry, "worst", &words);
    cJSON *clusters = cJSON_AddObjectToObject(entry, "clusters");
    for (int axis = 0; result->wrong_count && axis < subject->tensors[slot].rank; axis++) {
        add_cluster(&words, report, slot, axis);
        move_text(clusters, result_axis_name(subject, slot, axis), &words);
    }
}

static void add_json_cause(cJSON *entry, const verify_report *report, const finding *one)
{
    cJSON_AddItemToObject(entry, "kinds", cJSON_CreateStringArray(one->ids, one->ids[1] ? 2 : 1));
    json_add_text(entry, "description", text_string(&one->description));
    cJSON *explained = cJSON_AddArrayToObject(entry, "explains");
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (one->explained >> slot & 1U) {
            cJSON_AddItemToArray(explained, cJSON_CreateString(slot_name(report, slot)));
        }
    }
    cJSON_AddBoolToObject(entry, "reproduced", one->reproduced);
    json_add_text(entry, "with", one->with.length ? one->with.bytes : NULL);
    json_add_text(entry, "without", one->without.length ? one->without.bytes : NULL);
}

bool verify_write_json(const verify_report *report, const char *path)
{
    cJSON *root = json_create_report("verify");
    cJSON *cache = cJSON_AddObjectToObject(root, "cache");
    json_add_count(cache, "compiled", 0);
    json_add_count(cache, "hits", 0);
    json_add_text(root, "operation", report->given.subject.operation->name);
    json_add_text(root, "verdict", report->found.wrong ? "fail" : "pass");
    json_add_text(root, "notes", text_string(&report->notes));
    cJSON *cases = cJSON_AddArrayToObject(root, "cases");
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (report->found.judged >> slot & 1U) {
            add_json_result(json_append_object(cases), report, slot);
        }
    }
    cJSON *causes = cJSON_AddArrayToObject(root, "causes");
    for (int index = 0; index < report->causes.count; index++) {
        add_json_cause(json_append_object(causes), report, &report->causes.findings[index]);
    }
    return json_write_report(root, path);
}
