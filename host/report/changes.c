#include "report/changes.h"

#include "files/json_file.h"
#include "report/bench.h"
#include "support/random.h"
#include "timing/timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A case of the older report, until it is paired. */
typedef struct unpaired_case {
    const cJSON *item;
    uint64_t identity;
} unpaired_case;

static timing timing_at(const cJSON *item)
{
    return (timing){.ms = json_real_at(item, "ms"), .spread = json_real_at(item, "spread")};
}

static bool check_report(const cJSON *report)
{
    if (!json_text_is(report, "command", "bench") || !cJSON_IsArray(json_at(report, "cases"))) {
        return FAIL("it is not a report of `attnkit bench --json`");
    }
    if (!cJSON_IsNumber(json_at(report, "schema"))) {
        return FAIL("its schema is missing, or is not a number");
    }
    if (json_real_at(report, "schema") != 1) {
        return FAIL("its schema is %g, and this version reads schema 1",
                    json_real_at(report, "schema"));
    }
    if (cJSON_GetArraySize(json_at(report, "cases")) > MAX_COMPARED_CASES) {
        return FAIL("it has more than %d cases, which is the limit", MAX_COMPARED_CASES);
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
    cJSON *report = json_read_object(path);
    if (report && check_report(report)) {
        return report;
    }
    failure_set("%s: %s", path, failure_message());
    cJSON_Delete(report);
    return NULL;
}

/* Equal for equal values, whatever the order of their keys. cJSON_Compare would take time that
 * doubles with each level of nesting. */
static uint64_t fingerprint(const cJSON *value)
{
    if (!value) {
        return 0;
    }
    uint64_t bits = 0;
    memcpy(&bits, &value->valuedouble, sizeof bits);
    uint64_t sum = random_key_of_name(random_bits((uint64_t)value->type, bits),
                                      value->valuestring ? value->valuestring : "");
    uint64_t index = 0;
    for (const cJSON *item = value->child; item; item = item->next, index++) {
        sum += item->string ? random_key_of_name(fingerprint(item), item->string)
                            : random_bits(fingerprint(item), index);
    }
    return sum;
}

static bool agree_on(const cJSON *first, const cJSON *second, const char *key)
{
    return fingerprint(json_at(first, key)) == fingerprint(json_at(second, key));
}

static bool has_one_device(const cJSON *report)
{
    const cJSON *cases = json_at(report, "cases");
    for (const cJSON *item = cases ? cases->child : NULL; item && item->next; item = item->next) {
        if (!agree_on(item, item->next, "selector")) {
            return false;
        }
    }
    return true;
}

static bool are_on_one_device(const cJSON *first, const cJSON *second)
{
    return agree_on(first, second, "backend") && agree_on(first, second, "device");
}

static uint64_t identity_of(const cJSON *item, bool any_device)
{
    static const char *const keys[] = {"name", "problem", "backend", "device"};
    uint64_t identity = 0;
    for (size_t index = 0; index < (any_device ? 2 : COUNT_OF(keys)); index++) {
        identity = random_bits(identity, fingerprint(json_at(item, keys[index])));
    }
    return identity;
}

/* Takes the partner out of the list, so that twin devices pair in order. */
static const cJSON *take_partner(unpaired_case *unpaired, size_t count, uint64_t identity)
{
    for (unpaired_case *other = unpaired; other < unpaired + count; other++) {
        const cJSON *partner = other->item;
        if (partner && other->identity == identity) {
            other->item = NULL;
            return partner;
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
    const char *sizes = json_text_at(after ? after : before, "reduced_to");
    json_add_text(object, "reduced_to", *sizes ? sizes : NULL);
    cJSON_AddBoolToObject(object, "noisy",
                          spread_is_too_wide(timing_at(before).spread) ||
                              spread_is_too_wide(timing_at(after).spread));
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
    bool any_device = has_one_device(before) && has_one_device(after);
    unpaired_case *unpaired =
        allocate((size_t)cJSON_GetArraySize(json_at(before, "cases")), sizeof *unpaired);
    size_t count = 0;
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(before, "cases"))
    {
        unpaired[count++] = (unpaired_case){item, identity_of(item, any_device)};
    }
    cJSON_ArrayForEach(item, json_at(after, "cases"))
    {
        add_change(list, take_partner(unpaired, count, identity_of(item, any_device)), item);
    }
    for (size_t index = 0; index < count; index++) {
        if (unpaired[index].item) {
            add_change(list, unpaired[index].item, NULL);
        }
    }
    free(unpaired);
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
        report_add_case_name(table_next_cell(&grid), item, "name");
        text_add(table_next_cell(&grid), "%.24s %.24s", json_text_at(item, "backend"),
                 json_text_at(item, "device"));
        table_add_figure(&grid, json_real_at(item, "old_ms"), "");
        table_add_figure(&grid, json_real_at(item, "ms"), "");
        table_add_figure(&grid, json_real_at(item, "ratio"), report_doubt_of(item));
        const char *same =
            *report_doubt_of(item) ? "within noise, which is too wide to tell" : "within noise";
        text_add(table_next_cell(&grid), "%s%s%.600s",
                 json_text_is(item, "change", "same") ? same : json_text_at(item, "change"),
                 *note ? "; " : "", note);
    }
    table_finish_plain(&grid, &out);
    text_print(&out, stream);
}
