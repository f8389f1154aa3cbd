/* Files, directories and the environment. Paths and values are UTF-8 on every platform.
 * A failure is AK_ERROR_IO, with a message that names the path and the cause. */
#ifndef AK_BASE_FILES_H
#define AK_BASE_FILES_H

#include <stdbool.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/status.h"

enum {
    AK_PATH_BYTES = 4096
};

#ifdef _WIN32
#define AK_PATH_SEPARATORS "/\\"
#else
#define AK_PATH_SEPARATORS "/"
#endif

/* What ends the name of a file that ak_file_write has not finished. */
#define AK_TEMPORARY_SUFFIX ".tmp"

/* What ak_file_lock adds to a path to name its lock. */
#define AK_LOCK_SUFFIX ".attnkit-lock"

typedef struct ak_file_info {
    uint64_t size_bytes;
    int64_t modified_ns; /* since 1970 */
    bool is_directory;
    bool is_regular;
    /* It is another user's, or everyone may write to it. False on Windows, where only an open file
     * is judged. */
    bool is_shared;
} ak_file_info;

/* Reads a whole file of at most `max_bytes`, and adds a 0 after its last byte. */
ak_status ak_file_read(const char *path, size_t max_bytes, ak_bytes *contents);

/* The same for a regular file that only this user or an administrator could have written. The open
 * file is judged, so nobody can swap it in between, and a link to one is refused. */
ak_status ak_file_read_private(const char *path, size_t max_bytes, ak_bytes *contents);

/* Replaces a file with a private one. A reader sees the old contents or the new, never a part. */
ak_status ak_file_write(const char *path, const void *data, size_t size_bytes);

/* The same, but whenever the power fails one of the two is on the disk, and after AK_OK the new. */
ak_status ak_file_write_durably(const char *path, const void *data, size_t size_bytes);

typedef struct ak_lock {
    char path[AK_PATH_BYTES];
    intptr_t handle;
} ak_lock;

/* Waits until no other thread or process has the lock of `path`, which need not exist. A holder
 * that dies loses it. One that keeps it for `patience_ms` makes this fail. */
ak_status ak_file_lock(const char *path, uint32_t patience_ms, ak_lock *lock);

/* Creates a directory and its missing parents, each private to this user. */
ak_status ak_directory_create(const char *path);

/* After ak_file_inspect gave false: AK_OK when nothing is there, and else why it cannot be told. */
ak_status ak_file_check_absent(const char *path);

/* `path` has AK_PATH_BYTES of room. */
ak_status ak_path_join(char *path, const char *directory, const char *name);

/* The directory that holds `path`: "." for a bare name. `parent` has AK_PATH_BYTES of room. */
void ak_path_parent(const char *path, char *parent);

/* ---- Written once for each platform ---- */

/* Follows links. False, with errno, when there is nothing at the path or it cannot be examined. */
bool ak_file_inspect(const char *path, ak_file_info *info);

/* A file that is already gone counts as removed. */
ak_status ak_file_remove(const char *path);

void ak_file_unlock(const ak_lock *lock);

/* Sets the modification time to now, where that is allowed. */
void ak_file_touch(const char *path);

/* Visits each name in a directory, until a visit fails. */
typedef ak_status (*ak_name_visitor)(void *user, const char *name);
ak_status ak_directory_list(const char *path, ak_name_visitor visit, void *user);

/* The rest fill AK_PATH_BYTES of room, and give false for what is unset, empty or too long. */

/* The file that a path leads to through symbolic links. False when it is absent. */
bool ak_path_resolve(const char *path, char *target);

bool ak_environment_get(const char *name, char *value);

typedef enum ak_user_folder {
    AK_FOLDER_CACHE,
    AK_FOLDER_CONFIG
} ak_user_folder;

/* attnkit's own directory inside one of the user's folders. It may not exist yet. */
bool ak_user_directory(ak_user_folder folder, char *path);

/* The steps of the functions above. They fail as C does, with errno. */
FILE *ak_os_open_existing(const char *path);
FILE *ak_os_create_new(const char *path);
FILE *ak_os_open_unless_link(const char *path);
bool ak_os_is_private(FILE *file, bool *is_private);
bool ak_os_sync_file(FILE *file);
bool ak_os_sync_name(const char *path); /* its entry in its directory */
bool ak_os_try_lock(ak_lock *lock);     /* EAGAIN: another has it */
bool ak_os_replace(const char *from, const char *to);
bool ak_os_make_directory(const char *path);
uint32_t ak_os_process_id(void);

/* AK_ERROR_IO with the message "cannot ACTION PATH: what errno says". */
ak_status ak_fail_file(const char *action, const char *path);

#endif
