#include "base/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/os.h"

ak_status ak_fail_file(const char *action, const char *path)
{
    return ak_fail(AK_ERROR_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

ak_status ak_file_check_absent(const char *path)
{
    return errno == ENOENT || errno == ENOTDIR ? AK_OK : ak_fail_file("examine", path);
}

static ak_status fail_too_long(const char *path)
{
    return ak_fail(AK_ERROR_IO, "the path %.200s... is longer than %d bytes", path,
                   AK_PATH_BYTES - 1);
}

ak_status ak_path_join(char *path, const char *directory, const char *name)
{
    if (snprintf(path, AK_PATH_BYTES, "%s/%s", directory, name) >= AK_PATH_BYTES)
        return fail_too_long(directory);
    return AK_OK;
}

void ak_path_parent(const char *path, char *parent)
{
    size_t length = strlen(path);
    while (length > 0 && !strchr(AK_PATH_SEPARATORS, path[length - 1]))
        length--;
    if (length == 0)
        snprintf(parent, AK_PATH_BYTES, ".");
    else
        snprintf(parent, AK_PATH_BYTES, "%.*s", (int)AK_MAX(length - 1, 1), path);
}

/* Reads to the end, without asking for a size, because a pipe has none. */
static ak_status read_stream(FILE *file, const char *path, size_t max_bytes, ak_bytes *contents)
{
    for (size_t capacity = 1 << 16;; capacity *= 4) {
        capacity = AK_MIN(capacity, max_bytes + 1);
        char *data = ak_allocate(capacity, 1);
        if (!data)
            return AK_ERROR_OUT_OF_MEMORY;
        if (contents->data)
            memcpy(data, contents->data, contents->size);
        ak_free(contents->data);
        contents->data = data;
        contents->size += fread(data + contents->size, 1, capacity - contents->size, file);
        if (ferror(file))
            return ak_fail_file("read", path);
        if (contents->size > max_bytes)
            return ak_fail(AK_ERROR_IO, "cannot read %s: it is larger than the limit of %zu bytes",
                           path, max_bytes);
        if (contents->size < capacity)
            return AK_OK;
    }
}

static ak_status check_private(FILE *file, const char *path)
{
    bool is_private = false;
    if (!ak_os_is_private(file, &is_private))
        return ak_fail_file("examine", path);
    return is_private ? AK_OK : ak_fail(AK_ERROR_IO, "another user could have written %s", path);
}

static ak_status read_file(const char *path, bool must_be_private, size_t max_bytes,
                           ak_bytes *contents)
{
    *contents = (ak_bytes){0};
    FILE *file = must_be_private ? ak_os_open_unless_link(path) : ak_os_open_existing(path);
    if (!file)
        return ak_fail_file("read", path);
    ak_status status = must_be_private ? check_private(file, path) : AK_OK;
    if (status == AK_OK)
        status = read_stream(file, path, max_bytes, contents);
    fclose(file);
    if (status != AK_OK) {
        ak_free(contents->data);
        *contents = (ak_bytes){0};
    }
    return status;
}

ak_status ak_file_read(const char *path, size_t max_bytes, ak_bytes *contents)
{
    return read_file(path, false, max_bytes, contents);
}

ak_status ak_file_read_private(const char *path, size_t max_bytes, ak_bytes *contents)
{
    return read_file(path, true, max_bytes, contents);
}

static ak_status replace_file(const char *path, const void *data, size_t size_bytes, bool syncs)
{
    /* Containers that share a directory also share process ids, hence the clock. */
    static atomic_uint write_count;
    char temporary[AK_PATH_BYTES];
    if (snprintf(temporary, sizeof temporary, "%s.%" PRIx32 "-%x-%" PRIx64 AK_TEMPORARY_SUFFIX,
                 path, ak_os_process_id(), atomic_fetch_add(&write_count, 1),
                 ak_now_ns()) >= AK_PATH_BYTES)
        return fail_too_long(path);

    FILE *file = ak_os_create_new(temporary);
    const bool is_written = file && fwrite(data, 1, size_bytes, file) == size_bytes &&
                            (!syncs || (fflush(file) == 0 && ak_os_sync_file(file)));
    if (file && fclose(file) == 0 && is_written && ak_os_replace(temporary, path))
        return AK_OK;
    /* Opening can fail after it has made the file. */
    const int cause = errno;
    if (file || cause != EEXIST)
        ak_file_remove(temporary);
    errno = cause;
    return ak_fail_file("write", path);
}

ak_status ak_file_write(const char *path, const void *data, size_t size_bytes)
{
    return replace_file(path, data, size_bytes, false);
}

ak_status ak_file_write_durably(const char *path, const void *data, size_t size_bytes)
{
    AK_TRY(replace_file(path, data, size_bytes, true));
    if (ak_os_sync_name(path))
        return AK_OK;
    return ak_fail(AK_ERROR_IO, "%s was replaced, but a power cut may undo that: %s", path,
                   strerror(errno));
}

ak_status ak_file_lock(const char *path, uint32_t patience_ms, ak_lock *lock)
{
    if (snprintf(lock->path, AK_PATH_BYTES, "%s" AK_LOCK_SUFFIX, path) >= AK_PATH_BYTES)
        return fail_too_long(path);
    const uint64_t deadline_ns = ak_now_ns() + UINT64_C(1000000) * patience_ms;
    while (!ak_os_try_lock(lock)) {
        if (errno != EAGAIN)
            return ak_fail_file("lock", lock->path);
        if (ak_now_ns() >= deadline_ns)
            return ak_fail(AK_ERROR_IO,
                           "cannot write %s: another writer has held %s for %" PRIu32 " ms", path,
                           lock->path, patience_ms);
        ak_sleep_us(1000);
    }
    return AK_OK;
}

/* A disk that cannot keep the name also fails the durable write that needs it. */
static bool make_directory(const char *path)
{
    const bool is_made = ak_os_make_directory(path);
    if (is_made)
        ak_os_sync_name(path);
    return is_made;
}

ak_status ak_directory_create(const char *path)
{
    const size_t length = strlen(path);
    char parent[AK_PATH_BYTES];
    if (length >= sizeof parent)
        return fail_too_long(path);
    /* A parent that cannot be made, or is no parent at all, shows in the last step. */
    int parent_cause = ENOENT;
    for (size_t end = 1; end < length; end++) {
        if (!strchr(AK_PATH_SEPARATORS, path[end]))
            continue;
        snprintf(parent, end + 1, "%s", path);
        if (!make_directory(parent) && errno != EEXIST && errno != ENOENT)
            parent_cause = errno;
    }
    if (make_directory(path))
        return AK_OK;
    const int cause = errno == ENOENT ? parent_cause : errno;
    ak_file_info info;
    if (!ak_file_inspect(path, &info))
        AK_TRY(ak_file_check_absent(path));
    else if (info.is_directory)
        return AK_OK;
    errno = cause;
    return ak_fail_file("create the directory", path);
}
