#include "report/contribution.h"

#include "support/text.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

/* ---- The entry ---- */

/* A profile's speeds are cautious ones for whole kernels, and so a part of the device's limits. */
static const struct {
    const char *key, *ceiling, *unit;
    double factor;
} speeds[] = {{"gflops", "f32", "tflops", 1000.0 / 4},
              {"matrix_gflops", "matrix", "tflops", 1000.0 / 4},
              {"gigabytes_per_second", "bandwidth", "gigabytes_per_second", 0.5}};

static void add_speeds(cJSON *entry, const cJSON *device)
{
    for (size_t index = 0; index < COUNT_OF(speeds); index++) {
        const cJSON *ceiling = json_at(json_at(device, "ceilings"), speeds[index].ceiling);
        double speed = json_real_at(ceiling, speeds[index].unit) * speeds[index].factor;
        if (speed > 0 && speed < UINT32_MAX && !json_at(entry, speeds[index].key)) {
            json_add_count(entry, speeds[index].key, (uint64_t)ceil(speed));
        }
    }
}

/* A pattern that matches only `name`. */
static void add_literal(text *out, const char *name)
{
    for (; *name; name++) {
        text_add(out, "%s%c", strchr("*?\\", *name) ? "\\" : "", *name);
    }
}

static const cJSON *find_tuned(const cJSON *tuned, const cJSON *device, const char *pattern)
{
    const cJSON *entry = NULL;
    cJSON_ArrayForEach(entry, json_at(tuned, "entries"))
    {
        const cJSON *match = json_at(entry, "match");
        if (json_text_is(match, "api", json_text_at(device, "backend")) &&
            json_text_is(match, "name", pattern)) {
            break;
        }
    }
    return entry;
}

static void add_id(cJSON *match, const cJSON *device, const char *key)
{
    char digits[16];
    (void)snprintf(digits, sizeof digits, "0x%04x", (unsigned)json_real_at(device, key));
    json_add_text(match, key, digits);
}

/* Unlike a tuning file's, it outlives the driver's version, and goes by the id where there is one.
 */
static cJSON *create_entry(const cJSON *device, const cJSON *tuned)
{
    text name = {0}, note = {0}, pattern = {0};
    text_add(&name, "%s through %s", json_text_at(device, "name"), json_text_at(device, "backend"));
    text_add(&note, "By attnkit %s on %s.", ak_version(), json_text_at(device, "driver"));
    add_literal(&pattern, json_text_at(device, "name"));
    const cJSON *saved = find_tuned(tuned, device, text_string(&pattern));

    cJSON *entry = cJSON_CreateObject();
    json_add_text(entry, "name", text_string(&name));
    json_add_text(entry, "source", "measured");
    json_add_text(entry, "note", text_string(&note));
    cJSON *match = cJSON_AddObjectToObject(entry, "match");
    json_add_text(match, "api", json_text_at(device, "backend"));
    add_id(match, device, "vendor_id");
    if (json_real_at(device, "device_id") > 0) {
        add_id(match, device, "device_id");
    } else {
        json_add_text(match, "name", text_string(&pattern));
    }
    if (saved) {
        json_add_text(match, "driver_name", json_text_at(json_at(saved, "match"), "driver_name"));
        cJSON_AddItemToObject(entry, "tunings", cJSON_Duplicate(json_at(saved, "tunings"), true));
    }
    text_free(&name);
    text_free(&note);
    text_free(&pattern);
    return entry;
}

void contribution_add_entries(cJSON *report, const cJSON *tuned)
{
    cJSON *by_id = cJSON_CreateObject();
    const cJSON *step = NULL, *device = NULL;
    cJSON_ArrayForEach(step, json_at(report, "steps"))
    {
        const cJSON *own = json_at(step, "report");
        bool has_times =
            json_text_is(own, "command", "bench") || json_text_is(own, "command", "tune");
        cJSON_ArrayForEach(device, (has_times ? json_at(own, "devices") : NULL))
        {
            const char *id = json_text_at(device, "id");
            if (!json_at(by_id, id)) {
                cJSON_AddItemToObject(by_id, id, create_entry(device, tuned));
            }
            add_speeds(cJSON_GetObjectItemCaseSensitive(by_id, id), device);
        }
    }
    cJSON *file = cJSON_AddObjectToObject(report, "devices_json");
    json_add_count(file, "schema", 1);
    cJSON *entries = cJSON_AddArrayToObject(file, "entries");
    while (by_id->child) {
        cJSON_AddItemToArray(entries, cJSON_DetachItemViaPointer(by_id, by_id->child));
    }
    cJSON_Delete(by_id);
}

/* ---- Paths ---- */

static bool starts_path(const char *start, const char *at, const char *folder)
{
    if (at > start && !strchr(" \n\t\"'`(<[=:,", at[-1])) {
        return false;
    }
    bool has_drive = isalpha((unsigned char)at[0]) && at[1] == ':' && at[2] && strchr("/\\", at[2]);
    return has_drive || (strchr("/\\~", at[0]) && at[1] && at[1] != ' ') ||
           (folder && *folder && strncmp(at, folder, strlen(folder)) == 0);
}

/* A path may hold spaces, so it is taken to pass the line's last separator, and to end at a mark.
 */
static const char *end_of_path(const char *at)
{
    const char *last = at;
    for (; *at && *at != '\n'; at++) {
        last = *at == '/' || *at == '\\' ? at : last;
    }
    return last + 1 + strcspn(last + 1, ":\"\n");
}

static void remove_from_text(cJSON *item, const char *folder)
{
    text clean = {0};
    for (const char *at = item->valuestring; *at;) {
        if (starts_path(item->valuestring, at, folder)) {
            text_add(&clean, "(a path)");
            at = end_of_path(at);
        } else {
            text_add(&clean, "%c", *at++);
        }
    }
    (void)cJSON_SetValuestring(item, text_string(&clean));
    text_free(&clean);
}

/* NOLINTNEXTLINE(misc-no-recursion): reports are a few levels deep */
void contribution_remove_paths(cJSON *item, const char *folder)
{
    static const char *const keys[] = {"directory", "tuning_file", "reproduce"};
    for (size_t index = 0; index < COUNT_OF(keys) && cJSON_IsObject(item); index++) {
        cJSON_DeleteItemFromObjectCaseSensitive(item, keys[index]);
    }
    if (cJSON_IsString(item)) {
        remove_from_text(item, folder);
    }
    for (cJSON *child = item->child; child; child = child->next) {
        contribution_remove_paths(child, folder);
    }
}
