/* Memory, files, the clock and the loaders, as the linker's --wrap shows them to the library. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cjson/cJSON.h>

#include "backend/backend.h"
#include "base/os.h"
#include "faults/fault.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters

/* The cache's tests plan in forked children, which the software drivers bear: nothing runs. */
WRAP(ak_status, ak_fork_claim_api, (const ak_backend *backend))
{
    (void)backend;
    return AK_OK;
}

/* ---- Memory ---- */

static long block_count;

static void *count_block(void *block)
{
    block_count += block != NULL;
    return block;
}

static bool lacks_memory(const char *site)
{
    if (!fault_strikes(FAULT_HOST_MEMORY, site))
        return false;
    errno = ENOMEM;
    return true;
}

WRAP(void *, calloc, (size_t count, size_t size_bytes))
{
    return lacks_memory("calloc") ? NULL : count_block(__real_calloc(count, size_bytes));
}

WRAP(void, ak_free, (void *memory))
{
    block_count -= memory != NULL;
    __real_ak_free(memory);
}

static void *allocate_for_json(size_t size_bytes)
{
    return lacks_memory("cJSON") ? NULL : count_block(malloc(size_bytes));
}

__attribute__((constructor)) static void hook_json(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){allocate_for_json, __wrap_ak_free});
}

/* ---- Files ---- */

static bool file_fails_as(unsigned kinds, const char *site)
{
    const fault_kind kind = fault_strikes(kinds, site);
    if (kind == FAULT_KILL)
        raise(SIGKILL);
    if (kind)
        errno = kind == FAULT_FULL_DISK ? ENOSPC : EIO;
    return kind;
}

static bool file_fails(const char *site)
{
    return file_fails_as(FAULT_FILE | FAULT_KILL, site);
}

#define FALLIBLE(type, name, failure, parameters, arguments)          \
    WRAP(type, name, parameters)                                      \
    {                                                                 \
        return file_fails(#name) ? failure : __real_##name arguments; \
    }

/* The names are those that _FILE_OFFSET_BITS=64 gives. */
FALLIBLE(FILE *, fdopen, NULL, (int descriptor, const char *mode), (descriptor, mode))
FALLIBLE(int, stat64, -1, (const char *path, struct stat *found), (path, found))
FALLIBLE(int, fstat64, -1, (int descriptor, struct stat *found), (descriptor, found))
FALLIBLE(int, flock, -1, (int descriptor, int operation), (descriptor, operation))
FALLIBLE(int, unlink, -1, (const char *path), (path))
FALLIBLE(int, mkdir, -1, (const char *path, mode_t mode), (path, mode))
FALLIBLE(struct dirent *, readdir64, NULL, (DIR * directory), (directory))
FALLIBLE(int, utimensat, -1, (int at, const char *path, const struct timespec *times, int flags),
         (at, path, times, flags))

/* Counted here, because a driver's threads open files of their own at any time. */
static long descriptor_count;
static FILE *broken_file;

WRAP(int, open64, (const char *path, int flags, mode_t mode))
{
    const int descriptor = file_fails("open") ? -1 : __real_open64(path, flags, mode);
    descriptor_count += descriptor >= 0;
    return descriptor;
}

WRAP(int, close, (int descriptor))
{
    descriptor_count--;
    return __real_close(descriptor);
}

WRAP(DIR *, opendir, (const char *path))
{
    DIR *directory = file_fails("opendir") ? NULL : __real_opendir(path);
    descriptor_count += directory != NULL;
    return directory;
}

WRAP(int, closedir, (DIR * directory))
{
    descriptor_count--;
    return __real_closedir(directory);
}

WRAP(size_t, fread, (void *data, size_t size, size_t count, FILE *file))
{
    if (!file_fails("fread"))
        return __real_fread(data, size, count, file);
    broken_file = file;
    return 0;
}

WRAP(int, ferror, (FILE * file))
{
    return file == broken_file || __real_ferror(file);
}

/* What a power cut would lose of the latest file that was written. */
static bool has_buffered_data, has_unsynced_data, was_renamed_unsynced, has_unsynced_name;

bool fault_write_would_last(void)
{
    return !was_renamed_unsynced && !has_unsynced_name;
}

WRAP(int, fflush, (FILE * file))
{
    if (file != stdout && file != stderr && file_fails("fflush"))
        return EOF;
    has_buffered_data = false;
    return __real_fflush(file);
}

WRAP(int, fsync, (int descriptor))
{
    struct stat found;
    if (file_fails("fsync") || __real_fstat64(descriptor, &found) != 0)
        return -1;
    if (S_ISDIR(found.st_mode))
        has_unsynced_name = false;
    else
        has_unsynced_data = has_buffered_data;
    return 0;
}

WRAP(int, rename, (const char *from, const char *to))
{
    if (file_fails("rename"))
        return -1;
    was_renamed_unsynced = has_unsynced_data;
    has_unsynced_name = true;
    return __real_rename(from, to);
}

/* The first half is on the disk before anything goes wrong. */
WRAP(size_t, fwrite, (const void *data, size_t size, size_t count, FILE *file))
{
    const size_t half = __real_fwrite(data, size, count / 2, file);
    __real_fflush(file);
    has_buffered_data = has_unsynced_data = true;
    if (file != stderr && file_fails_as(FAULT_FILE | FAULT_KILL | FAULT_FULL_DISK, "fwrite"))
        return half;
    return half + __real_fwrite((const char *)data + half * size, size, count - half, file);
}

WRAP(int, fclose, (FILE * file))
{
    broken_file = NULL;
    descriptor_count--;
    const int result = __real_fclose(file);
    return file_fails("fclose") ? EOF : result;
}

holdings holdings_now(void)
{
    return (holdings){block_count, ledger_count(), descriptor_count};
}

void holdings_expect(const holdings *before)
{
    const holdings now = holdings_now();
    if (memcmp(&now, before, sizeof now) != 0)
        fault_complain("%ld blocks, %ld driver objects (newest: %s) and %ld descriptors leaked",
                       now.blocks - before->blocks, now.driver_objects - before->driver_objects,
                       ledger_newest_type(), now.descriptors - before->descriptors);
}

/* ---- The clock. The fake drivers finish work at once, so only a fault makes anybody sleep. ----
 */

WRAP(uint64_t, ak_now_ns, (void))
{
    return __real_ak_now_ns() + fault_passed_ns();
}

WRAP(void, ak_sleep_us, (uint32_t microseconds))
{
    (void)microseconds;
    fault_pass_time(FAULT_TIMEOUT_NS / 8);
}

/* ---- Drivers ---- */

WRAP(ak_function, ak_library_find, (void *library, const char *name))
{
    return stand_in_for(name[0] == 'v' ? vulkan_stand_ins : opencl_stand_ins, name,
                        __real_ak_library_find(library, name));
}

static struct abandoned_device {
    bool (*close)(ak_backend_device *device);
    ak_backend_device *device;
} abandoned[8];
static unsigned abandoned_count;

static bool close_or_note(bool (*close)(ak_backend_device *), ak_backend_device *device)
{
    if (close(device))
        return true;
    if (abandoned_count == AK_COUNT(abandoned))
        abort();
    abandoned[abandoned_count++] = (struct abandoned_device){close, device};
    return false;
}

WRAP(bool, ak_vulkan_device_close, (ak_backend_device * device))
{
    return close_or_note(__real_ak_vulkan_device_close, device);
}

WRAP(bool, ak_opencl_device_close, (ak_backend_device * device))
{
    return close_or_note(__real_ak_opencl_device_close, device);
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

unsigned fault_close_abandoned_devices(void)
{
    const unsigned count = abandoned_count;
    for (; abandoned_count > 0; abandoned_count--) {
        const struct abandoned_device *last = &abandoned[abandoned_count - 1];
        if (!last->close(last->device))
            fault_complain("a device cannot be closed even after its work has ended");
    }
    return count;
}
