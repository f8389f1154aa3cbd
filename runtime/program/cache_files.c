#include "program/cache_files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <xxhash.h>

#define ENTRY_SUFFIX ".akc"

enum {
    HASH_DIGITS = 32,
    NAME_BYTES = HASH_DIGITS + sizeof ENTRY_SUFFIX,
    /* A temporary file this old has no writer any more. */
    ABANDONED_AFTER_SECONDS = 3600
};

typedef struct listed_file {
    char name[NAME_BYTES];
    uint64_t size_bytes;
    int64_t used_ns;
} listed_file;

typedef struct listing {
    const char *directory;
    int64_t remove_temporaries_before_ns;
    listed_file *files;
    uint32_t count, capacity;
    uint64_t size_bytes;
} listing;

ak_status ak_cache_files_path(const char *directory, const char *key, char *path)
{
    const XXH128_hash_t hash = XXH3_128bits(key, strlen(key));
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64 ENTRY_SUFFIX, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
    return ak_path_join(path, directory, name);
}

static ak_status add_file(listing *list, const char *name, const ak_file_info *info)
{
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 64;
        listed_file *files = ak_allocate(list->capacity, sizeof *files);
        if (!files)
            return AK_ERROR_OUT_OF_MEMORY;
        if (list->files)
            memcpy(files, list->files, list->count * sizeof *files);
        ak_free(list->files);
        list->files = files;
    }
    listed_file *file = &list->files[list->count++];
    *file = (listed_file){.size_bytes = info->size_bytes, .used_ns = info->modified_ns};
    memcpy(file->name, name, NAME_BYTES);
    list->size_bytes += info->size_bytes;
    return AK_OK;
}

static ak_status visit_name(void *user, const char *name)
{
    listing *list = user;
    if (strspn(name, "0123456789abcdef") != HASH_DIGITS ||
        strncmp(name + HASH_DIGITS, ENTRY_SUFFIX, strlen(ENTRY_SUFFIX)) != 0)
        return AK_OK;
    char path[AK_PATH_BYTES];
    AK_TRY(ak_path_join(path, list->directory, name));
    ak_file_info info;
    if (!ak_file_inspect(path, &info))
        return errno == ELOOP ? AK_OK : ak_file_check_absent(path);
    if (!info.is_regular)
        return AK_OK;
    if (strlen(name) == NAME_BYTES - 1)
        return add_file(list, name, &info);
    const bool is_temporary = strcmp(strrchr(name, '.'), AK_TEMPORARY_SUFFIX) == 0;
    if (is_temporary && info.modified_ns < list->remove_temporaries_before_ns)
        return ak_file_remove(path);
    return AK_OK;
}

/* The caller frees `list->files`, after a failure too. */
static ak_status list_files(const char *directory, int64_t remove_temporaries_before_ns,
                            listing *list)
{
    *list = (listing){.directory = directory,
                      .remove_temporaries_before_ns = remove_temporaries_before_ns};
    ak_file_info info;
    if (!ak_file_inspect(directory, &info))
        return ak_file_check_absent(directory);
    return ak_directory_list(directory, visit_name, list);
}

static ak_status remove_listed(listing *list, uint32_t index, const char *kept_path)
{
    char path[AK_PATH_BYTES];
    AK_TRY(ak_path_join(path, list->directory, list->files[index].name));
    if (strcmp(path, kept_path) == 0)
        return AK_OK;
    AK_TRY(ak_file_remove(path));
    list->size_bytes -= list->files[index].size_bytes;
    return AK_OK;
}

static int compare_use(const void *left, const void *right)
{
    const listed_file *a = left, *b = right;
    return (a->used_ns > b->used_ns) - (a->used_ns < b->used_ns);
}

ak_status ak_cache_files_measure(const char *directory, uint32_t *count, uint64_t *size_bytes)
{
    listing list;
    const ak_status status = list_files(directory, INT64_MIN, &list);
    *count = list.count;
    *size_bytes = list.size_bytes;
    ak_free(list.files);
    return status;
}

ak_status ak_cache_files_trim(const char *directory, uint64_t max_bytes, uint64_t goal_bytes,
                              const char *kept_path, uint64_t *size_bytes)
{
    const int64_t abandoned_ns = ((int64_t)time(NULL) - ABANDONED_AFTER_SECONDS) * 1000000000;
    listing list;
    ak_status status = list_files(directory, abandoned_ns, &list);
    if (status == AK_OK && list.files && list.size_bytes > max_bytes) {
        qsort(list.files, list.count, sizeof *list.files, compare_use);
        for (uint32_t index = 0; index < list.count && list.size_bytes > goal_bytes; index++)
            if (remove_listed(&list, index, kept_path) != AK_OK)
                status = AK_ERROR_IO;
    }
    *size_bytes = list.size_bytes;
    ak_free(list.files);
    return status;
}

ak_status ak_cache_files_clear(const char *directory)
{
    listing list;
    ak_status status = list_files(directory, INT64_MAX, &list);
    for (uint32_t index = 0; list.files && index < list.count; index++)
        if (remove_listed(&list, index, "") != AK_OK)
            status = AK_ERROR_IO;
    ak_free(list.files);
    return status;
}
