#include "program/cache.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/arithmetic.h"
#include "base/os.h"
#include "program/cache_files.h"

enum {
    MAX_ENTRY_BYTES = 1 << 28,
    /* A trim frees this fraction of the cap, and no more is written between two scans. That bounds
     * what other processes can add unseen. */
    SLACK_DIVISOR = 8
};

struct ak_cache {
    char *directory;
    uint64_t max_bytes;
    const ak_logger *logger;
    _Atomic uint64_t compiled, hits;
    atomic_bool has_warned_of_directory;

    ak_mutex lock;
    uint64_t bytes_until_scan; /* what may still be written without a look at the directory */
};

ak_status ak_cache_create(const char *directory, uint64_t max_bytes, const ak_logger *logger,
                          ak_cache **cache)
{
    ak_cache *made = ak_allocate(1, sizeof *made);
    if (!made || (directory && !(made->directory = ak_copy_string(directory)))) {
        ak_free(made);
        return AK_ERROR_OUT_OF_MEMORY;
    }
    made->max_bytes = max_bytes;
    made->logger = logger;
    ak_mutex_init(&made->lock);
    *cache = made;
    return AK_OK;
}

void ak_cache_destroy(ak_cache *cache)
{
    if (!cache)
        return;
    ak_mutex_destroy(&cache->lock);
    ak_free(cache->directory);
    ak_free(cache);
}

static ak_status check_not_shared(const ak_file_info *info, const char *path)
{
    if (info->is_shared)
        return ak_fail(AK_ERROR_IO, "%s belongs to another user, or everyone may write to it",
                       path);
    return AK_OK;
}

static bool is_directory_usable(ak_cache *cache, bool create)
{
    if (!cache->directory)
        return false;
    ak_file_info info;
    ak_status status = create ? ak_directory_create(cache->directory) : AK_OK;
    const bool exists = status == AK_OK && ak_file_inspect(cache->directory, &info);
    if (status == AK_OK)
        status = exists ? check_not_shared(&info, cache->directory)
                        : ak_file_check_absent(cache->directory);
    /* The same fault would recur for every program, so only the first is a warning. */
    if (status != AK_OK)
        ak_log(cache->logger,
               atomic_exchange(&cache->has_warned_of_directory, true) ? AK_LOG_DEBUG
                                                                      : AK_LOG_WARNING,
               "not using the cache: %s", ak_last_error());
    return status == AK_OK && exists;
}

static ak_status read_entry(const char *path, const ak_file_info *info, const char *key,
                            ak_cache_entry *entry, ak_bytes *file)
{
    if (!info->is_regular || info->size_bytes > MAX_ENTRY_BYTES)
        return ak_fail(AK_ERROR_INVALID, "it is not a file of an entry's size");
    /* Entries are code that will run. */
    AK_TRY(ak_file_read_private(path, MAX_ENTRY_BYTES, file));
    return ak_envelope_open(key, file, entry);
}

bool ak_cache_load(ak_cache *cache, const char *key, ak_cache_entry *entry, ak_bytes *file)
{
    *file = (ak_bytes){0};
    char path[AK_PATH_BYTES];
    ak_file_info info;
    if (!is_directory_usable(cache, false) ||
        ak_cache_files_path(cache->directory, key, path) != AK_OK || !ak_file_inspect(path, &info))
        return false;
    if (read_entry(path, &info, key, entry, file) == AK_OK) {
        ak_file_touch(path);
        return true;
    }
    ak_log(cache->logger, AK_LOG_WARNING, "ignoring the cache entry %s: %s", path, ak_last_error());
    ak_free(file->data);
    *file = (ak_bytes){0};
    return false;
}

static void keep_within_cap(ak_cache *cache, const char *written_path, uint64_t written_bytes)
{
    ak_mutex_lock(&cache->lock);
    if (written_bytes <= cache->bytes_until_scan) {
        cache->bytes_until_scan -= written_bytes;
    } else {
        const uint64_t slack_bytes = cache->max_bytes / SLACK_DIVISOR;
        uint64_t size_bytes;
        if (ak_cache_files_trim(cache->directory, cache->max_bytes, cache->max_bytes - slack_bytes,
                                written_path, &size_bytes) != AK_OK)
            ak_log(cache->logger, AK_LOG_WARNING, "trimming the cache: %s", ak_last_error());
        const uint64_t room_bytes = cache->max_bytes - AK_MIN(size_bytes, cache->max_bytes);
        cache->bytes_until_scan = AK_MIN(room_bytes, slack_bytes);
    }
    ak_mutex_unlock(&cache->lock);
}

static ak_status write_entry(ak_cache *cache, const char *key, const ak_bytes *file)
{
    const uint64_t limit_bytes = AK_MIN(cache->max_bytes, (uint64_t)MAX_ENTRY_BYTES);
    if (file->size > limit_bytes)
        return ak_fail(AK_ERROR_IO, "its %zu bytes exceed the cap of %" PRIu64, file->size,
                       limit_bytes);
    char path[AK_PATH_BYTES];
    AK_TRY(ak_cache_files_path(cache->directory, key, path));
    AK_TRY(ak_file_write(path, file->data, file->size));
    keep_within_cap(cache, path, file->size);
    return AK_OK;
}

void ak_cache_store(ak_cache *cache, const char *key, const ak_cache_entry *entry)
{
    if (!is_directory_usable(cache, true))
        return;
    ak_bytes file;
    if (ak_envelope_seal(key, entry, &file) != AK_OK || write_entry(cache, key, &file) != AK_OK)
        ak_log(cache->logger, AK_LOG_WARNING, "not caching a program: %s", ak_last_error());
    ak_free(file.data);
}

void ak_cache_count(ak_cache *cache, bool compiled)
{
    atomic_fetch_add(compiled ? &cache->compiled : &cache->hits, 1);
}

ak_status ak_cache_describe(ak_cache *cache, ak_cache_info *info)
{
    *info = (ak_cache_info){.max_bytes = cache->max_bytes,
                            .compiled = cache->compiled,
                            .hits = cache->hits,
                            .directory = cache->directory};
    if (!cache->directory)
        return AK_OK;
    return ak_cache_files_measure(cache->directory, &info->entry_count, &info->size_bytes);
}

ak_status ak_cache_remove_entries(ak_cache *cache)
{
    return cache->directory ? ak_cache_files_clear(cache->directory) : AK_OK;
}
