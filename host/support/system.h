/* Every call that host code makes to the operating system. */
#ifndef HOST_SUPPORT_SYSTEM_H
#define HOST_SUPPORT_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Seconds on a clock that never goes back. */
double system_seconds(void);
void system_sleep_ms(int ms);

/* What the host can give without swapping, within any container's limit. */
uint64_t system_available_memory_bytes(void);

/* The same from the proc and sys folders under `root`. */
uint64_t system_available_memory_under(const char *root);

bool system_is_terminal(FILE *stream);

/* Sets an environment variable. No other thread may be running. */
void system_set_variable(const char *name, const char *value);

/* Calls `task` once for each index below `count`, on every core, and returns when all are done. */
void system_run_parallel(size_t count, void (*task)(void *user, size_t index), void *user);

#if defined(_WIN32)
#define CLBLAST_LIBRARY "clblast.dll"
#define OPENCL_LIBRARY "OpenCL.dll"
#elif defined(__APPLE__)
#define CLBLAST_LIBRARY "libclblast.dylib"
#define OPENCL_LIBRARY "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#else
#define CLBLAST_LIBRARY "libclblast.so.1"
#define OPENCL_LIBRARY "libOpenCL.so.1"
#endif

/* Loads a library for good, and stores one of its functions in the pointer at `function`. */
bool system_find_function(const char *library, const char *symbol, void *function);

/* A new directory that only this user can enter. Only an empty one can be removed. */
bool system_make_temporary_directory(char *path, size_t capacity);
void system_remove_directory(const char *path);
void system_remove_file(const char *path);

/* Removes a lock file of the library, unless a living process holds it. */
void system_remove_idle_lock(const char *path);

/* Opens a regular file for reading. On failure: NULL, and the cause without the file's name. */
FILE *system_open_file(const char *path, uint64_t *size_bytes);

/* NULL unless `path` is a pipe. One that has no writer is empty. */
FILE *system_open_pipe(const char *path);

bool system_read_at(FILE *file, uint64_t offset_bytes, void *data, size_t size_bytes);

/* UTF-8 with a 0 after it, for free, from UTF-16 that starts with its byte order mark, which may be
 * spoilt. `*size_bytes` becomes the result's. On failure: NULL, and the cause. */
char *system_decode_utf16(char *wide, size_t *size_bytes);

/* Calls `visit` with the name of each entry. False when `path` is not a readable directory. */
bool system_list_directory(const char *path, void (*visit)(void *user, const char *name),
                           void *user);

/* Creates a directory and its parents, unless they exist. */
bool system_make_directories(const char *path);

/* Whether both paths lead to one existing file. */
bool system_same_file(const char *first, const char *second);

typedef struct byte_span {
    const void *data;
    size_t size_bytes;
} byte_span;

/* Replaces `path` with the spans, all or nothing, even if interrupted. "-" is standard output. */
bool system_write_file(const char *path, const byte_span *spans, size_t span_count);

/* Whether system_write_file is likely to succeed, asked before work that would be lost. */
bool system_can_write(const char *path);

#endif
