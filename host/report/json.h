/* What every JSON report is built from. */
#ifndef HOST_REPORT_JSON_H
#define HOST_REPORT_JSON_H

#include "isolation/task.h"

#include <attnkit/attnkit.h>
#include <cjson/cJSON.h>

#include <stdbool.h>

/* An object with "schema", "version" and "command". */
cJSON *json_create_report(const char *command);

/* Adds valid UTF-8 whatever `value` holds, and null for NULL. */
void json_add_text(cJSON *object, const char *key, const char *value);

/* Adds null for NaN and infinity. */
void json_add_real(cJSON *object, const char *key, double value);
void json_add_count(cJSON *object, const char *key, uint64_t value);

cJSON *json_append_object(cJSON *list);
cJSON *json_append_device(cJSON *list, const ak_device_info *info);

/* An object that says what ran, and on which device. */
cJSON *json_append_result(cJSON *list, const char *name, const ak_device_info *device);

void json_add_cache(cJSON *report, const ak_cache_info *cache);
void json_add_incidents(cJSON *report, incident_list incidents);

/* Reading. What is absent or of another type gives NULL, "" or NaN, and `object` may be NULL. */
const cJSON *json_at(const cJSON *object, const char *key);
const char *json_text_at(const cJSON *object, const char *key);
bool json_text_is(const cJSON *object, const char *key, const char *value);
double json_real_at(const cJSON *object, const char *key);

/* Writes atomically, and frees the report. */
bool json_write_report(cJSON *report, const char *path);

/* "discrete" and so on. */
const char *device_kind_name(const ak_device_info *info);

#endif
