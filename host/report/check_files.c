#include "report/check.h"
#include "report/json.h"
#include "report/page.h"
#include "support/system.h"

static const char *or_null(const char *string)
{
    return *string ? string : NULL;
}

static bool went_wrong(const outcome *result)
{
    return result->status == STATUS_FAIL || result->status == STATUS_ERROR;
}

static void add_relative_errors(cJSON *object, const relative_errors *errors)
{
    cJSON *outputs = errors->count > 0 ? cJSON_AddObjectToObject(object, "outputs") : NULL;
    for (const relative_error *item = errors->items; item < errors->items + errors->count; item++) {
        cJSON *entry = cJSON_AddObjectToObject(outputs, item->output);
        json_add_real(entry, "relative_error", item->value);
        cJSON_AddBoolToObject(entry, "finite", item->is_finite);
    }
}

static void append_case(cJSON *list, const check_report *report, const case_result *item)
{
    const ak_device_info *device = &item->where->on->info;
    const outcome *result = &item->result;
    text note = {0};
    text command = {0};
    check_add_note(&note, item);
    if (went_wrong(result)) {
        check_add_command(&command, report, item);
    }
    cJSON *object = json_append_result(list, item->which->name, device);
    json_add_text(object, "variant", item->where->variant);
    json_add_text(object, "tunables", or_null(result->tunables));
    json_add_text(object, "status", case_status_name(result->status));
    json_add_real(object, "ms", result->ms);
    if (result->checked_rows > 0) {
        json_add_real(object, "limit_fraction", result->worst_fraction);
        json_add_real(object, "max_difference", result->max_difference);
        json_add_text(object, "worst", result->worst);
        json_add_count(object, "checked_rows", (uint64_t)result->checked_rows);
        json_add_count(object, "total_rows", (uint64_t)result->total_rows);
    }
    add_relative_errors(object, &result->relative);
    json_add_text(object, "note", or_null(text_string(&note)));
    json_add_text(object, "reason", or_null(result->message));
    json_add_text(object, "reproduce", or_null(text_string(&command)));
    if (item->explained && result->status == STATUS_FAIL) {
        json_add_text(object, "cause_kind", or_null(item->explained->kind));
        json_add_text(object, "cause", or_null(item->explained->cause));
        json_add_text(object, "saved", or_null(item->explained->saved));
    }
    text_free(&note);
    text_free(&command);
}

static cJSON *describe_report(const check_report *report)
{
    cJSON *root = json_create_report(report->command ? report->command : "check");
    json_add_text(root, "verdict", case_status_name(check_verdict(report)));
    json_add_count(root, "seed", report->seed);
    json_add_count(root, "left_to_other_devices", report->results.shared_count);
    json_add_real(root, "seconds", report->seconds);
    cJSON *counts = cJSON_AddObjectToObject(root, "counts");
    tally total = check_tally(report, NULL);
    for (case_status status = STATUS_PASS; status < STATUS_COUNT; status++) {
        json_add_count(counts, case_status_name(status), total.counts[status]);
    }
    json_add_incidents(root, report->incidents);
    json_add_cache(root, &report->cache);
    cJSON *devices = cJSON_AddArrayToObject(root, "devices");
    for (size_t index = 0; index < report->group->device_count; index++) {
        json_append_device(devices, &report->group->devices[index].info);
    }
    cJSON *cases = cJSON_AddArrayToObject(root, "cases");
    for (size_t index = 0; index < report->results.count; index++) {
        append_case(cases, report, &report->results.items[index]);
    }
    return root;
}

bool check_write_json(const check_report *report, const char *path)
{
    return json_write_report(describe_report(report), path);
}

bool check_write_html(const check_report *report, const char *path)
{
    cJSON *root = describe_report(report);
    bool written = page_write(root, path);
    cJSON_Delete(root);
    return written;
}

static void add_attribute(text *xml, const char *key, const char *value)
{
    text_add(xml, " %s=\"", key);
    text_add_markup(xml, value);
    text_add(xml, "\"");
}

static void add_counts(text *xml, tally total)
{
    const size_t *counts = total.counts;
    text_add(xml, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\">\n",
             counts[STATUS_PASS] + counts[STATUS_FAIL] + counts[STATUS_ERROR] + counts[STATUS_SKIP],
             counts[STATUS_FAIL], counts[STATUS_ERROR], counts[STATUS_SKIP]);
}

static void add_test_case(text *xml, const check_report *report, const case_result *item,
                          const char *suite_name)
{
    static const char *const tags[STATUS_COUNT] = {NULL, "failure", "skipped", "error"};
    const char *tag = tags[item->result.status];
    text_add(xml, "    <testcase");
    add_attribute(xml, "name", item->which->name);
    add_attribute(xml, "classname", suite_name);
    text_add(xml, " time=\"%.6f\">", item->result.ms / 1e3);
    if (tag) {
        text command = {0};
        check_add_explanation(&command, report, item);
        check_add_command(&command, report, item);
        text_add(xml, "<%s", tag);
        add_attribute(xml, "message", item->result.message);
        text_add(xml, ">");
        text_add_markup(xml, text_string(&command));
        text_add(xml, "</%s>", tag);
        text_free(&command);
    }
    text note = {0};
    check_add_note(&note, item);
    if (note.length > 0) {
        text_add(xml, "<system-out>%s</system-out>", text_string(&note));
    }
    text_free(&note);
    text_add(xml, "</testcase>\n");
}

static void add_test_suite(text *xml, const check_report *report, const target *where)
{
    const ak_device_info *device = &where->on->info;
    text name = {0};
    text_add(&name, "%s %s %s%s", device->id, where->variant, device->name,
             device_is_software(device) ? " (software)" : "");
    text_add(xml, "  <testsuite");
    add_attribute(xml, "name", text_string(&name));
    add_counts(xml, check_tally(report, where));
    for (size_t index = 0; index < report->results.count; index++) {
        if (report->results.items[index].where == where) {
            add_test_case(xml, report, &report->results.items[index], text_string(&name));
        }
    }
    text_add(xml, "  </testsuite>\n");
    text_free(&name);
}

/* Whoever reads only this file must not take the run for a pass. */
static void add_incidents(text *xml, incident_list incidents)
{
    text_add(xml, "  <testsuite name=\"incidents\"");
    add_counts(xml, (tally){.counts[STATUS_ERROR] = incidents.count});
    for (size_t index = 0; index < incidents.count; index++) {
        text_add(xml, "    <testcase name=\"incident %zu\" classname=\"incidents\"><error",
                 index + 1);
        add_attribute(xml, "message", incidents.reasons[index]);
        text_add(xml, "/></testcase>\n");
    }
    text_add(xml, "  </testsuite>\n");
}

bool check_write_junit(const check_report *report, const char *path)
{
    text xml = {0};
    text_add(&xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    text_add(&xml, "<testsuites name=\"attnkit %s\" time=\"%.3f\"",
             report->command ? report->command : "check", report->seconds);
    tally total = check_tally(report, NULL);
    total.counts[STATUS_ERROR] += report->incidents.count;
    add_counts(&xml, total);
    if (report->incidents.count > 0) {
        add_incidents(&xml, report->incidents);
    }
    for (size_t index = 0; index < report->group->target_count; index++) {
        if (!report->group->targets[index].off_reason) {
            add_test_suite(&xml, report, &report->group->targets[index]);
        }
    }
    text_add(&xml, "</testsuites>\n");
    bool written = system_write_file(path, &(byte_span){xml.bytes, xml.length}, 1);
    text_free(&xml);
    return written;
}
