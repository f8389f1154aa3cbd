#include "report/changes.h"

#include "bench/timing.h"
#include "report/table.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_REPORT_BYTES = 64 << 20
};

static cJSON *parse(const char *bytes, size_t size_bytes)
{
    if (strlen(bytes) != size_bytes) {
        failure_set("it is not UTF-8 text; if it is UTF-16, have --json FILE write it instead of "
                    "the shell");
        return NULL;
    }
    const char *end = bytes;
    cJSON *root = cJSON_ParseWithOpts(bytes, &end, true);
    if (!root) {
        failure_set("it is not valid JSON, from byte %zu on", (size_t)(end - bytes));
    }
    return root;
}

static cJSON *read_json(const char *path)
{
    uint64_t size_bytes = 0;
    FILE *file = system_open_file(path, &size_bytes);
    if (!file) {
        return NULL;
    }
    cJSON *root = NULL;
    if (size_bytes <= MAX_REPORT_BYTES || FAIL("it is larger than any report")) {
        char *bytes = allocate((size_t)size_bytes + 1, 1);
        root = system_read_at(file, 0, bytes, (size_t)size_bytes) ? parse(bytes, (size_t)size_bytes)
                                                                  : NULL;
        free(bytes);
    }
    (void)fclose(file);
    return root;
}

static timing timing_at(const cJSON *item)
{
    return (timing){.ms = json_real_at(item, "ms"), .spread = json_real_at(item, "spread")};
}

static bool check_report(const cJSON *report)
{
    if (!json_text_is(report, "command", "bench") || !cJSON_IsArray(json_at(report, "cases"))) {
        return FAIL("it is not a report of `attnkit bench --json`");
    }
    if (json_real_at(report, "schema") != 1) {
        return FAIL("its schema is %g, and this version reads schema 1",
                    json_real_at(report, "schema"));
    }
    int number = 1;
    for (const cJSON *item = json_at(report, "cases")->child; item; item = item->next, number++) {
        timing time = timing_at(item);
        if (!*json_text_at(item, "name") || !*json_text_at(item, "status")) {
            return FAIL("case %d has no name or no status", number);
        }
        if (json_text_is(item, "status", "pass") &&
            !(time.ms > 0 && time.spread >= 0 && isfinite(time.ms + time.spread))) {
            return FAIL("%.100s passed, but has no valid ms and spread",
                        json_text_at(item, "name"));
        }
    }
    return true;
}

cJSON *changes_read_report(const char *path)
{
    cJSON *report = read_json(path);
    if (report && check_report(report)) {
        return report;
    }
    failure_set("%s: %s", path, failure_message());
    cJSON_Delete(report);
    return NULL;
}

static bool agree_on(const cJSON *first, const cJSON *second, const char *key)
{
    const cJSON *one = json_at(first, key);
    return one ? cJSON_Compare(one, json_at(second, key), true) : !json_at(second, key);
}

static bool has_one_device(const cJSON *cases)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, cases)
    {
        if (!agree_on(item, cases->child, "selector")) {
            return false;
        }
    }
    return true;
}

static bool are_on_one_device(const cJSON *first, const cJSON *second)
{
    return agree_on(first, second, "backend") && agree_on(first, second, "device");
}

/* Takes the partner out of the list, so that twin devices pair in order. */
static cJSON *take_partner(cJSON *unpaired, const cJSON *item, bool any_device)
{
    for (cJSON *other = unpaired->child; other; other = other->next) {
        if (agree_on(item, other, "name") && agree_on(item, other, "problem") &&
            (any_device || are_on_one_device(item, other))) {
            return cJSON_DetachItemViaPointer(unpaired, other);
        }
    }
    return NULL;
}

static const char *name_change(const cJSON *before, const cJSON *after)
{
    bool was_timed = json_text_is(before, "status", "pass");
    if (!json_text_is(after, "status", "pass")) {
        if (!after || json_text_is(after, "status", "skip")) {
            return was_timed ? "gone" : "untimed";
        }
        return "broken";
    }
    if (!was_timed) {
        return "new";
    }
    timing old_time = timing_at(before);
    timing new_time = timing_at(after);
    if (timing_is_slower(&new_time, &old_time)) {
        return "slower";
    }
    return timing_is_slower(&old_time, &new_time) ? "faster" : "same";
}

/* Either may be NULL. */
static void add_change(cJSON *list, const cJSON *before, const cJSON *after)
{
    static const char *const keys[] = {"name", "backend", "device", "variant", "status"};
    cJSON *object = json_append_object(list);
    for (size_t index = 0; index < COUNT_OF(keys); index++) {
        json_add_text(object, keys[index], json_text_at(after ? after : before, keys[index]));
    }
    json_add_text(object, "change", name_change(before, after));
    json_add_real(object, "old_ms", json_real_at(before, "ms"));
    json_add_real(object, "ms", json_real_at(after, "ms"));
    json_add_real(object, "ratio", json_real_at(after, "ms") / json_real_at(before, "ms"));
    text note = {0};
    if (before && after && !are_on_one_device(before, after)) {
        text_add(&note, "was on %s %s", json_text_at(before, "backend"),
                 json_text_at(before, "device"));
    } else if (before && after &&
               !(agree_on(before, after, "variant") && agree_on(before, after, "tunables"))) {
        text_add(&note, "was %s %s", json_text_at(before, "variant"),
                 json_text_at(before, "tunables"));
    }
    json_add_text(object, "note", note.bytes);
    text_free(&note);
}

cJSON *changes_find(const cJSON *before, const cJSON *after)
{
    cJSON *changes = json_create_report("compare");
    cJSON *list = cJSON_AddArrayToObject(changes, "cases");
    cJSON *unpaired = cJSON_Duplicate(json_at(before, "cases"), true);
    bool any_device = has_one_device(unpaired) && has_one_device(json_at(after, "cases"));
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(after, "cases"))
    {
        cJSON *partner = unpaired ? take_partner(unpaired, item, any_device) : NULL;
        add_change(list, partner, item);
        cJSON_Delete(partner);
    }
    cJSON_ArrayForEach(item, unpaired)
    {
        add_change(list, item, NULL);
    }
    cJSON_Delete(unpaired);
    return changes;
}

exit_status changes_gate(const cJSON *changes, double max_slowdown)
{
    static const struct {
        const char *change;
        exit_status status;
        const char *complaint;
    } rules[] = {
        {"broken", EXIT_WRONG_NUMBERS, "does not pass"},
        {"slower", EXIT_TOO_SLOW, "is slower than --max-slowdown allows"},
        {"gone", EXIT_NOTHING_RAN, "is no longer timed"},
    };
    const cJSON *item = NULL;
    for (size_t index = 0; index < COUNT_OF(rules) && max_slowdown > 0; index++) {
        cJSON_ArrayForEach(item, json_at(changes, "cases"))
        {
            if (json_text_is(item, "change", rules[index].change) &&
                !(json_real_at(item, "ratio") <= max_slowdown)) {
                failure_set("%s %s", json_text_at(item, "name"), rules[index].complaint);
                return rules[index].status;
            }
        }
    }
    cJSON_ArrayForEach(item, json_at(changes, "cases"))
    {
        if (isfinite(json_real_at(item, "ratio"))) {
            return EXIT_PASSED;
        }
    }
    failure_set("the reports have no timed case in common");
    return EXIT_NOTHING_RAN;
}

void changes_print(const cJSON *changes, FILE *stream)
{
    table grid = table_create("llrrrl", "case|device|old ms|new ms|new/old|change");
    text out = {0};
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(changes, "cases"))
    {
        const char *note = json_text_at(item, "note");
        table_add_text(&grid, json_text_at(item, "name"));
        text_add(table_next_cell(&grid), "%s %.24s", json_text_at(item, "backend"),
                 json_text_at(item, "device"));
        table_add_figure(&grid, json_real_at(item, "old_ms"), "");
        table_add_figure(&grid, json_real_at(item, "ms"), "");
        table_add_figure(&grid, json_real_at(item, "ratio"), "");
        text_add(table_next_cell(&grid), "%s%s%s",
                 json_text_is(item, "change", "same") ? "within noise"
                                                      : json_text_at(item, "change"),
                 *note ? "; " : "", note);
    }
    table_finish_plain(&grid, &out);
    text_print(&out, stream);
}
