#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define CACHE_IN_HOME "Library/Caches/attnkit"
#define CONFIG_IN_HOME "Library/Application Support/attnkit"
#else
#define CACHE_IN_HOME ".cache/attnkit"
#define CONFIG_IN_HOME ".config/attnkit"
#endif

static bool has_trusted_owner(const struct stat *found)
{
    return found->st_uid == geteuid() || found->st_uid == 0;
}

bool ak_file_inspect(const char *path, ak_file_info *info)
{
    struct stat found;
    if (stat(path, &found) != 0)
        return false;
    *info = (ak_file_info){
        .size_bytes = (uint64_t)found.st_size,
        .modified_ns = (int64_t)((uint64_t)found.st_mtim.tv_sec * 1000000000 +
                                 (uint64_t)found.st_mtim.tv_nsec),
        .is_directory = S_ISDIR(found.st_mode),
        .is_regular = S_ISREG(found.st_mode),
        .is_shared = !has_trusted_owner(&found) || found.st_mode & S_IWOTH,
    };
    return true;
}

ak_status ak_file_remove(const char *path)
{
    return unlink(path) == 0 || errno == ENOENT ? AK_OK : ak_fail_file("remove", path);
}

void ak_file_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

ak_status ak_directory_list(const char *path, ak_name_visitor visit, void *user)
{
    DIR *directory = opendir(path);
    if (!directory)
        return ak_fail_file("list", path);
    ak_status status = AK_OK;
    while (status == AK_OK) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry) {
            status = errno ? ak_fail_file("list", path) : AK_OK;
            break;
        }
        status = visit(user, entry->d_name);
    }
    closedir(directory);
    return status;
}

bool ak_path_resolve(const char *path, char *target)
{
    char found[PATH_MAX];
    return realpath(path, found) && snprintf(target, AK_PATH_BYTES, "%s", found) < AK_PATH_BYTES;
}

bool ak_environment_get(const char *name, char *value)
{
    const char *found = getenv(name);
    return found && *found && snprintf(value, AK_PATH_BYTES, "%s", found) < AK_PATH_BYTES;
}

bool ak_user_directory(ak_user_folder folder, char *path)
{
    static const struct {
        const char *variable, *in_home;
    } folders[] = {
        [AK_FOLDER_CACHE] = {"XDG_CACHE_HOME", CACHE_IN_HOME},
        [AK_FOLDER_CONFIG] = {"XDG_CONFIG_HOME", CONFIG_IN_HOME},
    };
    char base[AK_PATH_BYTES];
    /* The XDG rules say to ignore a relative path. */
    if (ak_environment_get(folders[folder].variable, base) && base[0] == '/')
        return ak_path_join(path, base, "attnkit") == AK_OK;
    return ak_environment_get("HOME", base) &&
           ak_path_join(path, base, folders[folder].in_home) == AK_OK;
}

static FILE *open_stream(const char *path, int flags, const char *mode)
{
    const int descriptor = open(path, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor < 0)
        return NULL;
    FILE *file = fdopen(descriptor, mode);
    if (!file)
        close(descriptor);
    return file;
}

static FILE *open_for_reading(const char *path, int flags)
{
    /* Opening a FIFO would wait for a writer that may never come. Without one it is empty. */
    FILE *file = open_stream(path, O_RDONLY | O_NONBLOCK | flags, "rb");
    if (file)
        fcntl(fileno(file), F_SETFL, 0);
    return file;
}

FILE *ak_os_open_existing(const char *path)
{
    return open_for_reading(path, 0);
}

FILE *ak_os_open_unless_link(const char *path)
{
    return open_for_reading(path, O_NOFOLLOW);
}

FILE *ak_os_create_new(const char *path)
{
    return open_stream(path, O_WRONLY | O_CREAT | O_EXCL, "wb");
}

/* What a POSIX access list grants to others shows in the group's bits. */
bool ak_os_is_private(FILE *file, bool *is_private)
{
    struct stat found;
    if (fstat(fileno(file), &found) != 0)
        return false;
    *is_private = S_ISREG(found.st_mode) && has_trusted_owner(&found) &&
                  !(found.st_mode & (S_IWGRP | S_IWOTH));
    return true;
}

/* EINVAL: the file system has no way to do it. */
static bool sync_descriptor(int descriptor)
{
    return fsync(descriptor) == 0 || errno == EINVAL;
}

static void close_keeping_errno(int descriptor)
{
    const int cause = errno;
    close(descriptor);
    errno = cause;
}

bool ak_os_sync_file(FILE *file)
{
    return sync_descriptor(fileno(file));
}

bool ak_os_sync_name(const char *path)
{
    char parent[AK_PATH_BYTES];
    ak_path_parent(path, parent);
    const int descriptor = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
    if (descriptor < 0)
        return false;
    const bool is_synced = sync_descriptor(descriptor);
    close_keeping_errno(descriptor);
    return is_synced;
}

/* A holder removes the file before it lets go, so a lock on one that has lost its name is void. */
static bool still_has_name(int descriptor, const char *path)
{
    struct stat held, named;
    const bool exists = fstat(descriptor, &held) == 0 && stat(path, &named) == 0;
    if (exists && held.st_dev == named.st_dev && held.st_ino == named.st_ino)
        return true;
    if (exists || errno == ENOENT || errno == ESTALE)
        errno = EAGAIN;
    return false;
}

/* NFS locks only a file that is open for writing, so the directory itself would not do. */
bool ak_os_try_lock(ak_lock *lock)
{
    const int descriptor =
        open(lock->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor < 0)
        return false;
    lock->handle = descriptor;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && still_has_name(descriptor, lock->path))
        return true;
    close_keeping_errno(descriptor);
    return false;
}

void ak_file_unlock(const ak_lock *lock)
{
    unlink(lock->path);
    close((int)lock->handle);
}

bool ak_os_replace(const char *from, const char *to)
{
    return rename(from, to) == 0;
}

bool ak_os_make_directory(const char *path)
{
    return mkdir(path, S_IRWXU) == 0;
}

uint32_t ak_os_process_id(void)
{
    return (uint32_t)getpid();
}
