/* utf8.manifest makes UTF-8 the process's code page, so the narrow functions take UTF-8 paths. */
#include "support/system.h"

#include "support/interrupt.h"
#include "support/text.h"

#include <errno.h>
#include <fenv.h>
#include <io.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

void system_set_variable(const char *name, const char *value)
{
    (void)_putenv_s(name, value);
}

double system_seconds(void)
{
    LARGE_INTEGER counter, frequency;
    QueryPerformanceCounter(&counter);
    QueryPerformanceFrequency(&frequency);
    return (double)counter.QuadPart / (double)frequency.QuadPart;
}

void system_sleep_ms(int ms)
{
    Sleep((DWORD)ms);
}

uint64_t system_available_memory_bytes(void)
{
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    return GlobalMemoryStatusEx(&memory) ? memory.ullAvailPhys : 0;
}

/* Callers go on to write escape sequences, which a console takes only when asked to. */
bool system_is_terminal(FILE *stream)
{
    HANDLE console = (HANDLE)_get_osfhandle(_fileno(stream));
    DWORD mode = 0;
    return GetConsoleMode(console, &mode) &&
           SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

typedef struct shared_work {
    void (*task)(void *user, size_t index);
    void *user;
    size_t count;
    atomic_size_t taken;
    fenv_t arithmetic; /* the caller's: pool threads start with another x87 precision */
} shared_work;

static void CALLBACK take_tasks(PTP_CALLBACK_INSTANCE instance, void *argument, PTP_WORK pool_work)
{
    (void)instance, (void)pool_work;
    shared_work *work = argument;
    (void)fesetenv(&work->arithmetic);
    size_t index = 0;
    while ((index = atomic_fetch_add(&work->taken, 1)) < work->count) {
        work->task(work->user, index);
    }
}

void system_run_parallel(size_t count, void (*task)(void *user, size_t index), void *user)
{
    shared_work work = {.task = task, .user = user, .count = count};
    (void)fegetenv(&work.arithmetic);
    SYSTEM_INFO machine;
    GetSystemInfo(&machine);
    /* The caller works too, so a pool that cannot start only costs time. */
    PTP_WORK pool_work = CreateThreadpoolWork(take_tasks, &work, NULL);
    for (size_t core = 1; pool_work && core < machine.dwNumberOfProcessors && core < count;
         core++) {
        SubmitThreadpoolWork(pool_work);
    }
    take_tasks(NULL, &work, NULL);
    if (pool_work) {
        WaitForThreadpoolWorkCallbacks(pool_work, FALSE);
        CloseThreadpoolWork(pool_work);
    }
}

static bool is_directory(const char *path)
{
    DWORD attributes = GetFileAttributesA(path);
    return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY);
}

FILE *system_open_file(const char *path, uint64_t *size_bytes)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        failure_set("%s", is_directory(path) ? "it is a directory" : strerror(errno));
        return NULL;
    }
    if (GetFileType((HANDLE)_get_osfhandle(_fileno(file))) != FILE_TYPE_DISK) {
        (void)fclose(file);
        failure_set("it is not a regular file");
        return NULL;
    }
    *size_bytes = (uint64_t)_filelengthi64(_fileno(file));
    return file;
}

FILE *system_open_pipe(const char *path)
{
    static const char start[] = "\\\\.\\pipe\\";
    return _strnicmp(path, start, strlen(start)) == 0 ? fopen(path, "rb") : NULL;
}

bool system_read_at(FILE *file, uint64_t offset_bytes, void *data, size_t size_bytes)
{
    return (_fseeki64(file, (int64_t)offset_bytes, SEEK_SET) == 0 &&
            fread(data, 1, size_bytes, file) == size_bytes) ||
           FAIL("%s", feof(file) ? "the file ends early" : strerror(errno));
}

char *system_decode_utf16(char *wide, size_t *size_bytes)
{
    int size = (int)*size_bytes;
    if (*wide == '\xfe') {
        _swab(wide, wide, size); /* Windows takes only its own byte order */
    }
    char *decoded = allocate(2 * *size_bytes + 1, 1);
    *size_bytes = (size_t)WideCharToMultiByte(CP_UTF8, 0, (const wchar_t *)wide, size / 2, decoded,
                                              2 * size, NULL, NULL);
    return decoded;
}

static bool cannot(const char *action, const char *path)
{
    char cause[256] = "the system gives no reason";
    (void)FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                         GetLastError(), 0, cause, sizeof cause, NULL);
    return FAIL("cannot %s %s: %.*s", action, path, (int)strcspn(cause, "\r\n"), cause);
}

/* Unlike the C library's streams, this never changes line ends. */
static bool write_spans(HANDLE file, const byte_span *spans, size_t span_count)
{
    for (const byte_span *span = spans; span < spans + span_count; span++) {
        DWORD written = 0;
        for (size_t done = 0; done < span->size_bytes; done += written) {
            size_t piece = min(span->size_bytes - done, (size_t)1 << 30);
            if (!WriteFile(file, (const char *)span->data + done, (DWORD)piece, &written, NULL)) {
                return false;
            }
        }
    }
    return true;
}

static HANDLE open_file(const char *path, DWORD access, DWORD disposition, DWORD flags)
{
    return CreateFileA(path, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                       disposition, flags, NULL);
}

/* A pipe or a device such as NUL must be written to, not replaced. */
static bool is_stream(const char *path)
{
    char full[MAX_PATH] = "";
    (void)GetFullPathNameA(path, sizeof full, full, NULL);
    return strncmp(full, "\\\\.\\", 4) == 0;
}

/* Creates a file beside `path`, so that renaming it stays on one volume. */
static HANDLE create_temporary(const char *path, DWORD flags, text *name)
{
    text_add(name, "%s.%lu-%.0f.part", path, GetCurrentProcessId(), system_seconds() * 1e6);
    return open_file(text_string(name), GENERIC_WRITE, CREATE_NEW, flags);
}

/* Windows removes it when its holder ends. */
void system_remove_idle_lock(const char *path)
{
    (void)path;
}

void system_remove_file(const char *path)
{
    (void)DeleteFileA(path);
}

static void remove_temporary(void *name)
{
    system_remove_file(text_string(name));
}

static bool replace_file(const char *path, const byte_span *spans, size_t span_count)
{
    text name = {0};
    undo removal = {.run = remove_temporary, .user = &name};
    interrupt_hold();
    interrupt_push(&removal);
    HANDLE file = create_temporary(path, 0, &name);
    interrupt_release();
    bool written = file != INVALID_HANDLE_VALUE && write_spans(file, spans, span_count) &&
                   FlushFileBuffers(file);
    interrupt_hold();
    written = (written && MoveFileExA(text_string(&name), path, MOVEFILE_REPLACE_EXISTING)) ||
              cannot("write", path);
    if (file != INVALID_HANDLE_VALUE) {
        CloseHandle(file);
    }
    if (!written) {
        remove_temporary(&name);
    }
    interrupt_pop(&removal);
    interrupt_release();
    text_free(&name);
    return written;
}

bool system_write_file(const char *path, const byte_span *spans, size_t span_count)
{
    if (strcmp(path, "-") == 0) {
        return (fflush(stdout) == 0 &&
                write_spans(GetStdHandle(STD_OUTPUT_HANDLE), spans, span_count)) ||
               cannot("write", "standard output");
    }
    if (!is_stream(path)) {
        return replace_file(path, spans, span_count);
    }
    HANDLE file = open_file(path, GENERIC_WRITE, OPEN_EXISTING, 0);
    bool written = (file != INVALID_HANDLE_VALUE && write_spans(file, spans, span_count)) ||
                   cannot("write", path);
    if (file != INVALID_HANDLE_VALUE) {
        CloseHandle(file);
    }
    return written;
}

bool system_can_write(const char *path)
{
    if (is_directory(path)) {
        return FAIL("cannot write %s: it is a directory", path);
    }
    if (strcmp(path, "-") == 0 || is_stream(path)) {
        return true;
    }
    text name = {0};
    HANDLE file = create_temporary(path, FILE_FLAG_DELETE_ON_CLOSE, &name);
    bool possible = file != INVALID_HANDLE_VALUE ? CloseHandle(file) : cannot("write", path);
    text_free(&name);
    return possible;
}

bool system_list_directory(const char *path, void (*visit)(void *user, const char *name),
                           void *user)
{
    text pattern = {0};
    text_add(&pattern, "%s/*", path);
    WIN32_FIND_DATAA entry;
    HANDLE search = FindFirstFileA(pattern.bytes, &entry);
    text_free(&pattern);
    if (search == INVALID_HANDLE_VALUE) {
        return false;
    }
    do {
        visit(user, entry.cFileName);
    } while (FindNextFileA(search, &entry));
    (void)FindClose(search);
    return true;
}

bool system_make_directories(const char *path)
{
    /* A drive or a share at the start cannot be made, so only the end result counts. */
    for (size_t end = 1; end <= strlen(path); end++) {
        if (strchr("/\\", path[end])) {
            text part = {0};
            text_add(&part, "%.*s", (int)end, path);
            (void)CreateDirectoryA(text_string(&part), NULL);
            text_free(&part);
        }
    }
    return is_directory(path) || CreateDirectoryA(path, NULL) || cannot("create the folder", path);
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *identity)
{
    HANDLE file = open_file(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (file == INVALID_HANDLE_VALUE) {
        return false;
    }
    bool known = GetFileInformationByHandle(file, identity);
    CloseHandle(file);
    return known;
}

bool system_same_file(const char *first, const char *second)
{
    BY_HANDLE_FILE_INFORMATION one, other;
    return identify(first, &one) && identify(second, &other) &&
           one.dwVolumeSerialNumber == other.dwVolumeSerialNumber &&
           one.nFileIndexHigh == other.nFileIndexHigh && one.nFileIndexLow == other.nFileIndexLow;
}

bool system_find_function(const char *library, const char *symbol, void *function)
{
    /* The flag keeps the working directory out of the search. */
    HMODULE module = LoadLibraryExA(library, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    FARPROC found = module ? GetProcAddress(module, symbol) : NULL;
    memcpy(function, &found, sizeof found);
    return found || cannot("load", module ? symbol : library);
}

/* It inherits the access list of the user's temporary folder. */
bool system_make_temporary_directory(char *path, size_t capacity)
{
    char parent[MAX_PATH + 1] = "";
    (void)GetTempPathA(sizeof parent, parent);
    (void)snprintf(path, capacity, "%sattnkit-%lu-%.0f", parent, GetCurrentProcessId(),
                   system_seconds() * 1e6);
    return CreateDirectoryA(path, NULL) || cannot("create the folder", path);
}

void system_remove_directory(const char *path)
{
    (void)RemoveDirectoryA(path);
}
