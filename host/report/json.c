#include "report/json.h"

#include "fleet/fleet.h"
#include "support/system.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SCHEMA = 1
};

cJSON *json_create_report(const char *command)
{
    cJSON *report = cJSON_CreateObject();
    json_add_count(report, "schema", SCHEMA);
    json_add_text(report, "version", ak_version());
    json_add_text(report, "command", command);
    return report;
}

void json_add_text(cJSON *object, const char *key, const char *value)
{
    if (!value) {
        cJSON_AddNullToObject(object, key);
        return;
    }
    text clean = {0};
    text_add_clean(&clean, value);
    cJSON_AddStringToObject(object, key, text_string(&clean));
    text_free(&clean);
}

void json_add_real(cJSON *object, const char *key, double value)
{
    cJSON_AddItemToObject(object, key,
                          isfinite(value) ? cJSON_CreateNumber(value) : cJSON_CreateNull());
}

void json_add_count(cJSON *object, const char *key, uint64_t value)
{
    /* As digits, because a double would round large values. */
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRIu64, value);
    cJSON_AddRawToObject(object, key, digits);
}

cJSON *json_append_object(cJSON *list)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(list, object);
    return object;
}

const char *device_kind_name(const ak_device_info *info)
{
    static const char *const names[] = {"other", "discrete", "integrated", "software"};
    return names[info->kind < COUNT_OF(names) ? info->kind : 0];
}

cJSON *json_append_result(cJSON *list, const char *name, const ak_device_info *device)
{
    cJSON *object = json_append_object(list);
    json_add_text(object, "name", name);
    json_add_text(object, "backend", device_backend(device));
    json_add_text(object, "device", device->name);
    json_add_text(object, "selector", device->id);
    cJSON_AddBoolToObject(object, "software", device_is_software(device));
    return object;
}

cJSON *json_append_device(cJSON *list, const ak_device_info *info)
{
    cJSON *device = json_append_object(list);
    json_add_text(device, "id", info->id);
    json_add_text(device, "name", info->name);
    json_add_text(device, "backend", device_backend(info));
    json_add_text(device, "driver", info->driver);
    json_add_text(device, "kind", device_kind_name(info));
    cJSON_AddBoolToObject(device, "software", device_is_software(info));
    json_add_count(device, "physical_index", info->physical_index);
    json_add_count(device, "vendor_id", info->vendor_id);
    json_add_count(device, "device_id", info->device_id);
    json_add_count(device, "compute_units", info->compute_units);
    json_add_count(device, "subgroup_size", info->subgroup_size);
    json_add_count(device, "max_group_threads", info->max_group_threads);
    json_add_count(device, "local_memory_bytes", info->local_memory_bytes);
    json_add_count(device, "memory_bytes", info->memory_bytes);
    json_add_count(device, "max_allocation_bytes", info->max_allocation_bytes);
    cJSON_AddBoolToObject(device, "unified_memory", (info->flags & AK_DEVICE_UNIFIED_MEMORY) != 0);
    json_add_text(device, "profile", info->profile);
    cJSON_AddBoolToObject(device, "profile_measured",
                          (info->flags & AK_DEVICE_PROFILE_MEASURED) != 0);
    json_add_text(device, "unusable_reason", info->unusable_reason);
    return device;
}

void json_add_cache(cJSON *report, const ak_cache_info *cache)
{
    cJSON *object = cJSON_AddObjectToObject(report, "cache");
    json_add_count(object, "compiled", cache->compiled);
    json_add_count(object, "hits", cache->hits);
    json_add_text(object, "directory", cache->directory);
    json_add_count(object, "entries", cache->entry_count);
    json_add_count(object, "size_bytes", cache->size_bytes);
    json_add_count(object, "max_bytes", cache->max_bytes);
}

void json_add_incidents(cJSON *report, incident_list incidents)
{
    cJSON *list = cJSON_AddArrayToObject(report, "incidents");
    for (size_t index = 0; index < incidents.count; index++) {
        json_add_text(json_append_object(list), "reason", incidents.reasons[index]);
    }
}

const cJSON *json_at(const cJSON *object, const char *key)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

const char *json_text_at(const cJSON *object, const char *key)
{
    const char *value = cJSON_GetStringValue(json_at(object, key));
    return value ? value : "";
}

bool json_text_is(const cJSON *object, const char *key, const char *value)
{
    return strcmp(json_text_at(object, key), value) == 0;
}

double json_real_at(const cJSON *object, const char *key)
{
    const cJSON *item = json_at(object, key);
    return cJSON_IsRaw(item) ? strtod(item->valuestring, NULL) : cJSON_GetNumberValue(item);
}

bool json_write_report(cJSON *report, const char *path)
{
    char *printed = cJSON_Print(report);
    cJSON_Delete(report);
    if (!printed) {
        return FAIL("cannot write %s: the host is out of memory", path);
    }
    const byte_span spans[] = {{printed, strlen(printed)}, {"\n", 1}};
    bool written = system_write_file(path, spans, COUNT_OF(spans));
    cJSON_free(printed);
    return written;
}
