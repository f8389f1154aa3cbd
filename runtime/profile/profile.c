#include "profile/profile.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/embedded.h"
#include "base/files.h"
#include "profile/entry.h"

enum {
    SCHEMA = 1
};

typedef struct ranked_entry {
    ak_profile_entry entry;
    uint32_t precedence; /* by layer, then by specificity */
} ranked_entry;

typedef struct layer {
    struct layer *next; /* the one laid over this */
    uint32_t level;
    char *origin;
    cJSON *root;
    ranked_entry *entries; /* in rising precedence */
    uint32_t entry_count;
} layer;

struct ak_profile_set {
    layer *lowest;
};

ak_status ak_profile_set_create(ak_profile_set **set)
{
    *set = ak_allocate(1, sizeof **set);
    if (!*set)
        return AK_ERROR_OUT_OF_MEMORY;
    const char *text = ak_embedded_find(ak_embedded_files, "devices.json")->text;
    const ak_status status =
        ak_profile_set_add_text(*set, "the built-in devices.json", text, strlen(text));
    if (status != AK_OK) {
        ak_profile_set_destroy(*set);
        *set = NULL;
    }
    return status;
}

static void destroy_layer(layer *gone)
{
    for (uint32_t index = 0; index < gone->entry_count; index++)
        ak_free(gone->entries[index].entry.tunings);
    ak_free(gone->entries);
    cJSON_Delete(gone->root);
    ak_free(gone->origin);
    ak_free(gone);
}

void ak_profile_set_destroy(ak_profile_set *set)
{
    while (set && set->lowest) {
        layer *lowest = set->lowest;
        set->lowest = lowest->next;
        destroy_layer(lowest);
    }
    ak_free(set);
}

/* ---- Reading a layer ---- */

static ak_status read_schema(const cJSON *value, void *target)
{
    (void)target;
    uint32_t schema;
    AK_TRY(ak_json_read_integer(value, 1, UINT32_MAX, &schema));
    if (schema != SCHEMA)
        return ak_fail(AK_ERROR_INVALID, "is %u, but attnkit %s reads schema %d", (unsigned)schema,
                       ak_version(), SCHEMA);
    return AK_OK;
}

static ak_status read_entry(const cJSON *value, void *target)
{
    layer *owner = target;
    ranked_entry *ranked = &owner->entries[owner->entry_count];
    ranked->entry = (ak_profile_entry){.origin = owner->origin, .number = ++owner->entry_count};
    AK_TRY(ak_profile_entry_read(value, &ranked->entry));
    ranked->precedence =
        owner->level << AK_MATCH_KEY_COUNT | ak_match_specificity(&ranked->entry.match);
    return AK_OK;
}

static int compare_precedence(const void *left, const void *right)
{
    const ranked_entry *a = left, *b = right;
    if (a->precedence != b->precedence)
        return a->precedence < b->precedence ? -1 : 1;
    return (a->entry.number > b->entry.number) - (a->entry.number < b->entry.number);
}

static ak_status read_entries(const cJSON *value, void *target)
{
    layer *owner = target;
    owner->entries = ak_allocate((size_t)cJSON_GetArraySize(value), sizeof *owner->entries);
    if (!owner->entries)
        return AK_ERROR_OUT_OF_MEMORY;
    AK_TRY(ak_json_read_list(value, "entry", read_entry, owner));
    qsort(owner->entries, owner->entry_count, sizeof *owner->entries, compare_precedence);
    return AK_OK;
}

static ak_status read_layer(layer *owner, const char *text, size_t size_bytes)
{
    static const ak_json_field fields[] = {
        {"schema", read_schema, 0, true},
        {"note", ak_json_read_note, 0, false},
        {"entries", read_entries, 0, true},
    };
    if (size_bytes > AK_MAX_PROFILE_BYTES)
        return ak_fail(AK_ERROR_INVALID, "it is larger than the limit of %d bytes",
                       AK_MAX_PROFILE_BYTES);
    AK_TRY(ak_json_parse(text, size_bytes, &owner->root));
    /* A later schema has keys that this one lacks, and its number is the better message. */
    const cJSON *schema = cJSON_GetObjectItemCaseSensitive(owner->root, "schema");
    if (schema && read_schema(schema, NULL) != AK_OK)
        return ak_fail(AK_ERROR_INVALID, "schema: %s", ak_last_error());
    return ak_json_read_object(owner->root, fields, AK_COUNT(fields), owner);
}

ak_status ak_profile_set_add_text(ak_profile_set *set, const char *origin, const char *text,
                                  size_t size_bytes)
{
    layer *added = ak_allocate(1, sizeof *added);
    if (!added)
        return AK_ERROR_OUT_OF_MEMORY;
    layer **end = &set->lowest;
    for (; *end; end = &(*end)->next)
        added->level++;
    added->origin = ak_copy_string(origin);
    const ak_status status =
        added->origin ? read_layer(added, text, size_bytes) : AK_ERROR_OUT_OF_MEMORY;
    if (status != AK_OK) {
        destroy_layer(added);
        return ak_fail(status, "%s: %s", origin, ak_last_error());
    }
    *end = added;
    return AK_OK;
}

ak_status ak_profile_set_add_file(ak_profile_set *set, const char *path)
{
    ak_bytes contents;
    AK_TRY(ak_file_read(path, AK_MAX_PROFILE_BYTES, &contents));
    const ak_status status = ak_profile_set_add_text(set, path, contents.data, contents.size);
    ak_free(contents.data);
    return status;
}

ak_status ak_profile_check_text(const char *origin, const char *text, size_t size_bytes)
{
    ak_profile_set *empty = ak_allocate(1, sizeof *empty);
    if (!empty)
        return AK_ERROR_OUT_OF_MEMORY;
    const ak_status status = ak_profile_set_add_text(empty, origin, text, size_bytes);
    ak_profile_set_destroy(empty);
    return status;
}

/* ---- Resolving a device's profile ---- */

static void override(uint32_t *field, uint32_t value)
{
    if (value != 0)
        *field = value;
}

static size_t count_tunings(const ak_profile_set *set, const ak_device_facts *facts)
{
    size_t count = 0;
    for (const layer *current = set->lowest; current; current = current->next)
        for (uint32_t index = 0; index < current->entry_count; index++)
            if (ak_match_accepts(&current->entries[index].entry.match, facts))
                count += current->entries[index].entry.tuning_count;
    return count;
}

/* A built-in entry's speeds are those of a small part with the entry's own compute units. */
static uint32_t scale_speed(uint32_t speed, const ak_profile_entry *entry, uint32_t real_units)
{
    if (!entry->compute_units || real_units <= entry->compute_units)
        return speed;
    return (uint32_t)AK_MIN((uint64_t)speed * real_units / entry->compute_units, UINT32_MAX);
}

/* `real_units` is 0 where speeds hold as they are written. */
static void apply(const ranked_entry *ranked, uint32_t real_units, ak_tuning *tunings,
                  ak_profile *profile, ak_preference *preference)
{
    const ak_profile_entry *entry = &ranked->entry;
    profile->name = entry->name;
    profile->measured = entry->measured;
    if (entry->preferred_api) {
        profile->preferred_api = (ak_api)entry->preferred_api;
        *preference = (ak_preference){entry->name, ranked->precedence, entry->needed_variant};
    }
    override(&profile->compute_units, entry->compute_units);
    override(&profile->gflops, scale_speed(entry->gflops, entry, real_units));
    override(&profile->matrix_gflops, scale_speed(entry->matrix_gflops, entry, real_units));
    override(&profile->gigabytes_per_second,
             scale_speed(entry->gigabytes_per_second, entry, real_units));
    if (entry->max_loop_iterations.is_set)
        profile->max_loop_iterations = entry->max_loop_iterations.value;
    profile->disabled_variants |= entry->disabled_variants;
    for (uint32_t index = 0; index < entry->tuning_count; index++)
        tunings[profile->tuning_count++] = entry->tunings[index];
}

ak_status ak_profile_resolve(const ak_profile_set *set, const ak_device_facts *facts,
                             ak_profile *profile, ak_preference *preference)
{
    ak_tuning *tunings = ak_allocate(count_tunings(set, facts), sizeof *tunings);
    *profile = (ak_profile){.tunings = tunings};
    if (!tunings)
        return AK_ERROR_OUT_OF_MEMORY;
    for (const layer *current = set->lowest; current; current = current->next) {
        const bool scales = current == set->lowest && facts->kind != AK_DEVICE_SOFTWARE;
        for (uint32_t index = 0; index < current->entry_count; index++)
            if (ak_match_accepts(&current->entries[index].entry.match, facts))
                apply(&current->entries[index], scales ? facts->compute_units : 0, tunings, profile,
                      preference);
        if (current == set->lowest)
            profile->built_in_tuning_count = profile->tuning_count;
    }
    override(&profile->compute_units, facts->compute_units);
    return AK_OK;
}

void ak_profile_release(ak_profile *profile)
{
    ak_free((void *)profile->tunings);
    profile->tunings = NULL;
    profile->tuning_count = 0;
}
