#include "profile/json.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/os.h"
#include "profile/json_text.h"

ak_status ak_json_parse(const char *text, size_t size_bytes, cJSON **root)
{
    static ak_mutex lock = AK_MUTEX_INITIALIZER;
    *root = NULL;
    char *copy = ak_allocate(size_bytes + 1, 1);
    if (!copy)
        return AK_ERROR_OUT_OF_MEMORY;
    memcpy(copy, text, size_bytes);
    ak_json_fault fault;
    ak_mutex_lock(&lock);
    errno = 0;
    *root = ak_json_text_parse(copy, size_bytes, &fault);
    const bool lacked_memory = errno == ENOMEM;
    ak_mutex_unlock(&lock);
    ak_free(copy);
    if (!*root && lacked_memory)
        return ak_fail(AK_ERROR_OUT_OF_MEMORY, "out of host memory while parsing it");
    return *root ? AK_OK : ak_fail(AK_ERROR_INVALID, "%s", fault.text);
}

ak_status ak_json_check_object(const cJSON *value)
{
    enum {
        MAX_KEYS = 64 /* far more than any object has, and it bounds the search for repeats */
    };
    if (!cJSON_IsObject(value))
        return ak_fail(AK_ERROR_INVALID, "must be an object in { }");
    if (cJSON_GetArraySize(value) > MAX_KEYS)
        return ak_fail(AK_ERROR_INVALID, "has more than %d keys", MAX_KEYS);
    for (const cJSON *item = value->child; item; item = item->next)
        if (cJSON_GetObjectItemCaseSensitive(value, item->string) != item)
            return ak_fail(AK_ERROR_INVALID, "the key \"%.100s\" appears twice", item->string);
    return AK_OK;
}

static ak_status check_key(const char *key, const ak_json_field *fields, size_t field_count)
{
    char known[AK_MESSAGE_BYTES] = "";
    for (size_t index = 0; index < field_count; index++)
        if (strcmp(fields[index].key, key) == 0)
            return AK_OK;
    for (size_t index = 0; index < field_count; index++)
        ak_append(known, sizeof known, "%s%s", index ? ", " : "", fields[index].key);
    return ak_fail(AK_ERROR_INVALID, "unknown key \"%.100s\"; the keys here are %s", key, known);
}

ak_status ak_json_read_object(const cJSON *value, const ak_json_field *fields, size_t field_count,
                              void *target)
{
    AK_TRY(ak_json_check_object(value));
    for (const cJSON *item = value->child; item; item = item->next)
        AK_TRY(check_key(item->string, fields, field_count));
    for (const ak_json_field *field = fields; field < fields + field_count; field++) {
        const cJSON *item = cJSON_GetObjectItemCaseSensitive(value, field->key);
        if (!item && field->required)
            return ak_fail(AK_ERROR_INVALID, "the key \"%s\" is missing", field->key);
        const ak_status status = item ? field->read(item, (char *)target + field->offset) : AK_OK;
        if (status != AK_OK)
            return ak_fail(status, "%s: %s", field->key, ak_last_error());
    }
    return AK_OK;
}

ak_status ak_json_read_list(const cJSON *value, const char *noun, ak_json_reader read, void *target)
{
    if (!cJSON_IsArray(value))
        return ak_fail(AK_ERROR_INVALID, "must be a list in [ ]");
    size_t number = 1;
    for (const cJSON *item = value->child; item; item = item->next, number++) {
        const ak_status status = read(item, target);
        if (status == AK_OK)
            continue;
        const char *name = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(item, "name"));
        if (name)
            return ak_fail(status, "%s %zu (\"%.100s\"): %s", noun, number, name, ak_last_error());
        return ak_fail(status, "%s %zu: %s", noun, number, ak_last_error());
    }
    return AK_OK;
}

ak_status ak_json_read_integer(const cJSON *value, uint32_t min, uint32_t max, uint32_t *number)
{
    const double given = cJSON_IsNumber(value) ? value->valuedouble : -1;
    if (!(given >= min && given <= max) || given != (uint32_t)given)
        return ak_fail(AK_ERROR_INVALID, "must be a whole number from %" PRIu32 " to %" PRIu32 "%s",
                       min, max, cJSON_IsString(value) ? ", without quotes" : "");
    *number = (uint32_t)given;
    return AK_OK;
}

ak_status ak_json_read_word(const cJSON *value, const char *const *words, size_t word_count,
                            uint32_t *number)
{
    const char *given;
    AK_TRY(ak_json_read_text(value, &given));
    char known[AK_MESSAGE_BYTES] = "";
    for (*number = 0; *number < word_count; ++*number) {
        if (!words[*number])
            continue;
        if (strcmp(words[*number], given) == 0)
            return AK_OK;
        ak_append(known, sizeof known, "%s%s", *known ? ", " : "", words[*number]);
    }
    return ak_fail(AK_ERROR_INVALID, "\"%.100s\" is not one of %s", given, known);
}

ak_status ak_json_read_text(const cJSON *value, void *target)
{
    if (!cJSON_IsString(value))
        return ak_fail(AK_ERROR_INVALID, "must be text in double quotes");
    *(const char **)target = value->valuestring;
    return AK_OK;
}

ak_status ak_json_read_bool(const cJSON *value, void *target)
{
    if (!cJSON_IsBool(value))
        return ak_fail(AK_ERROR_INVALID, "must be true or false");
    *(bool *)target = cJSON_IsTrue(value);
    return AK_OK;
}

ak_status ak_json_read_note(const cJSON *value, void *target)
{
    (void)target;
    const char *note;
    return ak_json_read_text(value, &note);
}
