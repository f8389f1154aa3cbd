#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <sys/utime.h>
#include <windows.h>

#include "base/access_win32.h"

/* FILETIME counts 100 ns from 1601. */
#define TICKS_BEFORE_1970 116444736000000000ull

/* It lets another process rename or remove the file meanwhile, as on POSIX. */
#define SHARE_EVERYTHING (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

enum {
    REPLACE_PATIENCE_MS = 2000
};

typedef struct wide_text {
    wchar_t at[AK_PATH_BYTES];
} wide_text;

/* Text that is not UTF-8, or is too long, becomes "", which names no file. */
static const wchar_t *widen(const char *text, wide_text *wide)
{
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide->at, AK_PATH_BYTES))
        wide->at[0] = 0;
    return wide->at;
}

static bool narrow(const wchar_t *wide, char *text)
{
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, AK_PATH_BYTES, NULL, NULL) != 0;
}

static void set_errno_from_windows(void)
{
    const DWORD error = GetLastError();
    if (error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND)
        errno = ENOENT;
    else if (error == ERROR_FILE_EXISTS || error == ERROR_ALREADY_EXISTS)
        errno = EEXIST;
    else
        errno = error == ERROR_DISK_FULL ? ENOSPC : EACCES;
}

bool ak_file_inspect(const char *path, ak_file_info *info)
{
    wide_text wide;
    WIN32_FILE_ATTRIBUTE_DATA found;
    if (!GetFileAttributesExW(widen(path, &wide), GetFileExInfoStandard, &found)) {
        set_errno_from_windows();
        return false;
    }
    const uint64_t ticks =
        (uint64_t)found.ftLastWriteTime.dwHighDateTime << 32 | found.ftLastWriteTime.dwLowDateTime;
    const bool is_directory = found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
    *info = (ak_file_info){
        .size_bytes = (uint64_t)found.nFileSizeHigh << 32 | found.nFileSizeLow,
        .modified_ns = (int64_t)((ticks - TICKS_BEFORE_1970) * 100),
        .is_directory = is_directory,
        .is_regular = !is_directory,
    };
    return true;
}

ak_status ak_file_remove(const char *path)
{
    wide_text wide;
    if (_wunlink(widen(path, &wide)) != 0 && errno != ENOENT)
        return ak_fail_file("remove", path);
    return AK_OK;
}

void ak_file_touch(const char *path)
{
    wide_text wide;
    _wutime(widen(path, &wide), NULL);
}

ak_status ak_directory_list(const char *path, ak_name_visitor visit, void *user)
{
    char name[AK_PATH_BYTES];
    AK_TRY(ak_path_join(name, path, "*"));
    wide_text wide;
    WIN32_FIND_DATAW found;
    const HANDLE search = FindFirstFileW(widen(name, &wide), &found);
    if (search == INVALID_HANDLE_VALUE) {
        set_errno_from_windows();
        return ak_fail_file("list", path);
    }
    ak_status status = AK_OK;
    do {
        if (narrow(found.cFileName, name))
            status = visit(user, name);
    } while (status == AK_OK && FindNextFileW(search, &found));
    if (status == AK_OK && GetLastError() != ERROR_NO_MORE_FILES) {
        set_errno_from_windows();
        status = ak_fail_file("list", path);
    }
    FindClose(search);
    return status;
}

bool ak_path_resolve(const char *path, char *target)
{
    wide_text wide;
    const HANDLE handle =
        CreateFileW(widen(path, &wide), 0, SHARE_EVERYTHING, NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE)
        return false;
    const DWORD length = GetFinalPathNameByHandleW(handle, wide.at, AK_PATH_BYTES, 0);
    CloseHandle(handle);
    return length > 0 && length < AK_PATH_BYTES && narrow(wide.at, target);
}

bool ak_environment_get(const char *name, char *value)
{
    wide_text wide_name, wide_value;
    const DWORD length =
        GetEnvironmentVariableW(widen(name, &wide_name), wide_value.at, AK_PATH_BYTES);
    return length > 0 && length < AK_PATH_BYTES && narrow(wide_value.at, value);
}

bool ak_user_directory(ak_user_folder folder, char *path)
{
    char base[AK_PATH_BYTES];
    return ak_environment_get(folder == AK_FOLDER_CACHE ? "LOCALAPPDATA" : "APPDATA", base) &&
           ak_path_join(path, base, "attnkit") == AK_OK;
}

static FILE *stream_of(HANDLE handle, const char *mode)
{
    if (handle == INVALID_HANDLE_VALUE) {
        set_errno_from_windows();
        return NULL;
    }
    const int descriptor = _open_osfhandle((intptr_t)handle, _O_BINARY | _O_NOINHERIT);
    FILE *file = descriptor < 0 ? NULL : _fdopen(descriptor, mode);
    if (descriptor < 0)
        CloseHandle(handle);
    else if (!file)
        _close(descriptor);
    return file;
}

static HANDLE handle_of(FILE *file)
{
    return (HANDLE)_get_osfhandle(_fileno(file));
}

static FILE *open_for_reading(const char *path, DWORD flags)
{
    wide_text wide;
    return stream_of(CreateFileW(widen(path, &wide), GENERIC_READ, SHARE_EVERYTHING, NULL,
                                 OPEN_EXISTING, flags, NULL),
                     "rb");
}

FILE *ak_os_open_existing(const char *path)
{
    return open_for_reading(path, 0);
}

/* A link is opened itself, and has no contents. */
FILE *ak_os_open_unless_link(const char *path)
{
    return open_for_reading(path, FILE_FLAG_OPEN_REPARSE_POINT);
}

FILE *ak_os_create_new(const char *path)
{
    wide_text wide;
    ak_private_access access;
    if (!ak_private_access_make(&access))
        return stream_of(INVALID_HANDLE_VALUE, "wb");
    return stream_of(CreateFileW(widen(path, &wide), GENERIC_WRITE, SHARE_EVERYTHING,
                                 &access.attributes, CREATE_NEW, 0, NULL),
                     "wb");
}

static bool with_errno(bool has_succeeded)
{
    if (!has_succeeded)
        set_errno_from_windows();
    return has_succeeded;
}

bool ak_os_is_private(FILE *file, bool *is_private)
{
    return with_errno(ak_access_is_private(handle_of(file), is_private));
}

bool ak_os_sync_file(FILE *file)
{
    return with_errno(FlushFileBuffers(handle_of(file)));
}

/* ak_os_replace has written it through. */
bool ak_os_sync_name(const char *path)
{
    (void)path;
    return true;
}

/* The lock is a file that is shared with nobody, and goes when it is closed. While it is going,
 * access to it is denied, as it is for good in a directory that cannot be written. */
bool ak_os_try_lock(ak_lock *lock)
{
    wide_text wide;
    const ULONGLONG deadline_ms = GetTickCount64() + REPLACE_PATIENCE_MS;
    for (;; Sleep(1)) {
        const HANDLE handle = CreateFileW(widen(lock->path, &wide), GENERIC_WRITE, 0, NULL,
                                          OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, NULL);
        lock->handle = (intptr_t)handle;
        if (handle != INVALID_HANDLE_VALUE)
            return true;
        set_errno_from_windows();
        if (GetLastError() == ERROR_SHARING_VIOLATION)
            errno = EAGAIN;
        if (errno != EACCES || GetTickCount64() > deadline_ms)
            return false;
    }
}

void ak_file_unlock(const ak_lock *lock)
{
    CloseHandle((HANDLE)lock->handle);
}

/* A file cannot be replaced while a reader or a virus scanner has it open, which is brief. */
bool ak_os_replace(const char *from, const char *to)
{
    wide_text wide_from, wide_to;
    const ULONGLONG deadline_ms = GetTickCount64() + REPLACE_PATIENCE_MS;
    while (!MoveFileExW(widen(from, &wide_from), widen(to, &wide_to),
                        MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH)) {
        set_errno_from_windows();
        if (errno != EACCES || GetTickCount64() > deadline_ms)
            return false;
        Sleep(1);
    }
    return true;
}

bool ak_os_make_directory(const char *path)
{
    wide_text wide;
    ak_private_access access;
    return with_errno(ak_private_access_make(&access) &&
                      CreateDirectoryW(widen(path, &wide), &access.attributes));
}

uint32_t ak_os_process_id(void)
{
    return GetCurrentProcessId();
}
