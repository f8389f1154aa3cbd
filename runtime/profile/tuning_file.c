#include "profile/tuning_file.h"

#include <string.h>

#include "base/files.h"
#include "profile/match.h"
#include "profile/profile.h"

enum {
    LOCK_PATIENCE_MS = 30000 /* a save takes milliseconds */
};

bool ak_tuning_file_find(char *path)
{
    char directory[AK_PATH_BYTES];
    return ak_environment_get("ATTNKIT_TUNING_FILE", path) ||
           (ak_user_directory(AK_FOLDER_CONFIG, directory) &&
            ak_path_join(path, directory, "tuning.json") == AK_OK);
}

static ak_status out_of_memory(void)
{
    return ak_fail(AK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the tuning");
}

static ak_status read_tree(const char *path, cJSON **root)
{
    static const char empty[] = "{\"schema\": 1, \"entries\": []}";
    ak_file_info info;
    if (!ak_file_inspect(path, &info)) {
        AK_TRY(ak_file_check_absent(path));
        return ak_json_parse(empty, sizeof empty - 1, root);
    }
    if (!info.is_regular)
        return ak_fail(AK_ERROR_IO, "cannot save a tuning in %s: it is not a regular file", path);
    ak_bytes contents;
    AK_TRY(ak_file_read(path, AK_MAX_PROFILE_BYTES, &contents));
    ak_status status = ak_profile_check_text(path, contents.data, contents.size);
    if (status == AK_OK)
        status = ak_json_parse(contents.data, contents.size, root);
    ak_free(contents.data);
    return status;
}

/* A pattern that matches only `text`. */
static bool add_literal(cJSON *match, const char *key, const char *text)
{
    char pattern[2 * sizeof((ak_device_facts *)NULL)->name];
    size_t length = 0;
    for (; *text; text++) {
        if (strchr("*?\\", *text))
            pattern[length++] = '\\';
        pattern[length++] = *text;
    }
    pattern[length] = '\0';
    return cJSON_AddStringToObject(match, key, pattern);
}

static bool describe_device(cJSON *entry, const ak_device_facts *facts)
{
    const bool named = cJSON_AddStringToObject(entry, "name", "tuned") &&
                       cJSON_AddStringToObject(entry, "source", "measured");
    cJSON *match = cJSON_AddObjectToObject(entry, "match");
    return named && cJSON_AddStringToObject(match, "api", ak_api_word(facts->api)) &&
           cJSON_AddNumberToObject(match, "vendor_id", facts->vendor_id) &&
           cJSON_AddNumberToObject(match, "device_id", facts->device_id) &&
           add_literal(match, "name", facts->name) &&
           add_literal(match, "driver_name", facts->driver_name) &&
           add_literal(match, "driver_version", facts->driver_version);
}

static bool describe_tuning(cJSON *item, const ak_tuning *tuning)
{
    const ak_variant *variant = tuning->variant;
    const char *phase = ak_tuning_phase_words[tuning->phase];
    bool complete =
        cJSON_AddStringToObject(item, "operation", ak_operation_name(variant->operation)) &&
        cJSON_AddStringToObject(item, "dtype", ak_dtype_name(tuning->dtype)) &&
        (!phase || cJSON_AddStringToObject(item, "phase", phase)) &&
        cJSON_AddNumberToObject(item, "min_size", tuning->min_size) &&
        cJSON_AddNumberToObject(item, "max_size", tuning->max_size) &&
        cJSON_AddStringToObject(item, "variant", variant->name) &&
        cJSON_AddTrueToObject(item, "preferred");
    cJSON *values = cJSON_AddObjectToObject(item, "values");
    for (uint32_t i = 0; i < variant->tunable_count && complete; i++)
        complete = !tuning->values.at[i] ||
                   cJSON_AddNumberToObject(values, variant->tunables[i].name, tuning->values.at[i]);
    return complete && values;
}

static bool agree_on(const cJSON *first, const cJSON *second, const char *key)
{
    const cJSON *one = cJSON_GetObjectItemCaseSensitive(first, key);
    const cJSON *other = cJSON_GetObjectItemCaseSensitive(second, key);
    return (!one && !other) || cJSON_Compare(one, other, true);
}

static bool share_class(const cJSON *first, const cJSON *second)
{
    static const char *const keys[] = {"operation", "dtype", "phase", "min_size", "max_size"};
    for (size_t i = 0; i < AK_COUNT(keys); i++)
        if (!agree_on(first, second, keys[i]))
            return false;
    return true;
}

static cJSON *append_object(cJSON *list)
{
    cJSON *object = list ? cJSON_CreateObject() : NULL;
    return cJSON_AddItemToArray(list, object) ? object : NULL;
}

/* The last entry with the device's match, since that one wins; or else a new one. */
static cJSON *find_entry(cJSON *entries, const ak_device_facts *facts)
{
    cJSON *added = append_object(entries);
    if (!added || !describe_device(added, facts))
        return NULL;
    cJSON *found = added;
    for (cJSON *entry = entries->child; entry != added; entry = entry->next)
        found = agree_on(entry, added, "match") ? entry : found;
    if (found != added)
        cJSON_Delete(cJSON_DetachItemViaPointer(entries, added));
    return found;
}

static ak_status merge(cJSON *root, const ak_device_facts *facts, const ak_tuning *tuning)
{
    cJSON *entry = find_entry(cJSON_GetObjectItemCaseSensitive(root, "entries"), facts);
    cJSON *tunings = cJSON_GetObjectItemCaseSensitive(entry, "tunings");
    tunings = tunings ? tunings : cJSON_AddArrayToObject(entry, "tunings");
    cJSON *added = append_object(tunings);
    if (!added || !describe_tuning(added, tuning))
        return out_of_memory();
    for (cJSON *item = tunings->child, *next = NULL; item != added; item = next) {
        next = item->next;
        if (share_class(item, added))
            cJSON_Delete(cJSON_DetachItemViaPointer(tunings, item));
    }
    return AK_OK;
}

static ak_status write_tree(const char *path, const cJSON *root)
{
    char *text = cJSON_Print(root);
    if (!text)
        return out_of_memory();
    const size_t length = strlen(text);
    ak_status status = ak_profile_check_text("the tuning to be saved", text, length);
    text[length] = '\n';
    if (status == AK_OK)
        status = ak_file_write_durably(path, text, length + 1);
    cJSON_free(text);
    return status;
}

ak_status ak_tuning_file_update(const char *path, const ak_device_facts *facts,
                                const ak_tuning *tuning)
{
    char parent[AK_PATH_BYTES], resolved[AK_PATH_BYTES];
    ak_path_parent(path, parent);
    AK_TRY(ak_directory_create(parent));
    /* A link into someone's dotfiles stays a link, and shares the lock of its target. */
    const char *target = ak_path_resolve(path, resolved) ? resolved : path;
    ak_lock lock;
    AK_TRY(ak_file_lock(target, LOCK_PATIENCE_MS, &lock));
    cJSON *root = NULL;
    ak_status status = read_tree(path, &root);
    if (status == AK_OK)
        status = merge(root, facts, tuning);
    if (status == AK_OK)
        status = write_tree(target, root);
    ak_file_unlock(&lock);
    cJSON_Delete(root);
    return status;
}
