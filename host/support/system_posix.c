#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for sched_getaffinity and realpath */
#endif

#include "support/system.h"

#include "support/interrupt.h"
#include "support/text.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_THREADS = 64
};

void system_set_variable(const char *name, const char *value)
{
    (void)setenv(name, value, 1);
}

double system_seconds(void)
{
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void system_sleep_ms(int ms)
{
    (void)nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000L}, NULL);
}

bool system_is_terminal(FILE *stream)
{
    return isatty(fileno(stream)) == 1;
}

static size_t count_cores(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        return (size_t)CPU_COUNT(&allowed);
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}

typedef struct task_queue {
    void (*task)(void *user, size_t index);
    void *user;
    size_t count;
    atomic_size_t next;
} task_queue;

static void *drain(void *argument)
{
    task_queue *queue = argument;
    for (size_t index = queue->next++; index < queue->count; index = queue->next++) {
        queue->task(queue->user, index);
    }
    return NULL;
}

void system_run_parallel(size_t count, void (*task)(void *user, size_t index), void *user)
{
    task_queue queue = {.task = task, .user = user, .count = count};
    pthread_t threads[MAX_THREADS];
    size_t cores = count_cores();
    size_t started = 0;
    /* The caller works too, so a thread that cannot start only costs time. */
    while (started + 1 < cores && started + 1 < count && started < MAX_THREADS &&
           pthread_create(&threads[started], NULL, drain, &queue) == 0) {
        started++;
    }
    drain(&queue);
    while (started > 0) {
        (void)pthread_join(threads[--started], NULL);
    }
}

bool system_find_function(const char *library, const char *symbol, void *function)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    void *address = handle ? dlsym(handle, symbol) : NULL;
    memcpy(function, (const void *)&address, sizeof address);
    return address || FAIL("%s", dlerror());
}

bool system_make_temporary_directory(char *path, size_t capacity)
{
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    (void)snprintf(path, capacity, "%s/attnkit-XXXXXX", parent);
    return mkdtemp(path) || FAIL("cannot make a directory in %s: %s", parent, strerror(errno));
}

void system_remove_directory(const char *path)
{
    (void)rmdir(path);
}

void system_remove_idle_lock(const char *path)
{
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) {
        return;
    }
    struct stat held;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && fstat(descriptor, &held) == 0 &&
        held.st_nlink > 0) {
        system_remove_file(path);
    }
    (void)close(descriptor);
}

void system_remove_file(const char *path)
{
    (void)unlink(path);
}

FILE *system_open_file(const char *path, uint64_t *size_bytes)
{
    struct stat facts;
    bool found = stat(path, &facts) == 0;
    if (found && !S_ISREG(facts.st_mode)) {
        failure_set("it is %s", S_ISDIR(facts.st_mode) ? "a directory" : "not a regular file");
        return NULL;
    }
    FILE *file = found ? fopen(path, "rb") : NULL;
    if (!file) {
        failure_set("%s", strerror(errno));
        return NULL;
    }
    *size_bytes = (uint64_t)facts.st_size;
    return file;
}

FILE *system_open_pipe(const char *path)
{
    struct stat facts;
    int descriptor =
        stat(path, &facts) == 0 && S_ISFIFO(facts.st_mode) ? open(path, O_RDONLY | O_NONBLOCK) : -1;
    if (descriptor < 0) {
        return NULL;
    }
    (void)fcntl(descriptor, F_SETFL, 0);
    FILE *file = fdopen(descriptor, "rb");
    if (!file) {
        (void)close(descriptor);
    }
    return file;
}

bool system_read_at(FILE *file, uint64_t offset_bytes, void *data, size_t size_bytes)
{
    if (fseeko(file, (off_t)offset_bytes, SEEK_SET) != 0 ||
        fread(data, 1, size_bytes, file) != size_bytes) {
        return FAIL("%s", feof(file) ? "the file ends early" : strerror(errno));
    }
    return true;
}

char *system_decode_utf16(char *wide, size_t *size_bytes)
{
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");
    if (decoder == (iconv_t)-1) {
        failure_set("this system cannot decode UTF-16; save it as UTF-8");
        return NULL;
    }
    size_t room = 2 * *size_bytes;
    char *decoded = allocate(room + 1, 1);
    char *end = decoded;
    bool valid = iconv(decoder, &wide, size_bytes, &end, &room) != (size_t)-1;
    *size_bytes = (size_t)(end - decoded);
    (void)iconv_close(decoder);
    if (!valid) {
        failure_set("it is not valid UTF-16; save it as UTF-8");
        free(decoded);
        return NULL;
    }
    return decoded;
}

static bool cannot_write(const char *path)
{
    return FAIL("cannot write %s: %s", path, strerror(errno));
}

static bool write_spans(FILE *file, const byte_span *spans, size_t span_count)
{
    for (const byte_span *span = spans; span < spans + span_count; span++) {
        if (span->size_bytes && fwrite(span->data, span->size_bytes, 1, file) != 1) {
            return false;
        }
    }
    return fflush(file) == 0;
}

/* A pipe or a device such as /dev/null must be written to, not replaced. */
static bool is_stream(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode);
}

static void remove_temporary(void *name)
{
    system_remove_file(text_string(name));
}

/* Creates a file beside `path`, so that renaming it stays within one file system. */
static FILE *create_temporary(const char *path, text *name)
{
    text_add(name, "%s.%ld-%.0f.part", path, (long)getpid(), system_seconds() * 1e6);
    FILE *file = fopen(text_string(name), "wbx");
    /* A private file stays private. Not every file system has permissions. */
    struct stat old;
    if (file && stat(path, &old) == 0) {
        (void)fchmod(fileno(file), old.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO));
    }
    return file;
}

static bool replace_file(const char *path, const byte_span *spans, size_t span_count)
{
    text name = {0};
    undo removal = {.run = remove_temporary, .user = &name};
    interrupt_hold();
    interrupt_push(&removal);
    FILE *file = create_temporary(path, &name);
    interrupt_release();
    bool written = file && write_spans(file, spans, span_count) && fsync(fileno(file)) == 0;
    interrupt_hold();
    if (file) {
        written = fclose(file) == 0 && written && rename(text_string(&name), path) == 0;
    }
    if (!written) {
        (void)cannot_write(path);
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
        return write_spans(stdout, spans, span_count) || cannot_write("standard output");
    }
    if (is_stream(path)) {
        FILE *file = fopen(path, "wb");
        bool written = file && write_spans(file, spans, span_count);
        return (file && fclose(file) == 0 && written) || cannot_write(path);
    }
    char *link_target = realpath(path, NULL);
    bool written = replace_file(link_target ? link_target : path, spans, span_count);
    free(link_target);
    return written;
}

bool system_can_write(const char *path)
{
    if (strcmp(path, "-") == 0) {
        return true;
    }
    if (is_stream(path)) {
        return access(path, W_OK) == 0 || cannot_write(path);
    }
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) {
        return FAIL("cannot write %s: it is a directory", path);
    }
    text name = {0};
    char *link_target = realpath(path, NULL);
    interrupt_hold();
    FILE *file = create_temporary(link_target ? link_target : path, &name);
    bool possible = file || cannot_write(path);
    if (file) {
        (void)fclose(file);
        remove_temporary(&name);
    }
    interrupt_release();
    free(link_target);
    text_free(&name);
    return possible;
}

bool system_list_directory(const char *path, void (*visit)(void *user, const char *name),
                           void *user)
{
    DIR *directory = opendir(path);
    if (!directory) {
        return false;
    }
    for (struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        visit(user, entry->d_name);
    }
    (void)closedir(directory);
    return true;
}

bool system_make_directories(const char *path)
{
    bool made = true;
    for (size_t end = 1; made && end <= strlen(path); end++) {
        if (path[end] == '/' || path[end] == '\0') {
            text part = {0};
            struct stat facts;
            text_add(&part, "%.*s", (int)end, path);
            made = (stat(part.bytes, &facts) == 0 && S_ISDIR(facts.st_mode)) ||
                   mkdir(part.bytes, 0777) == 0 ||
                   FAIL("cannot create the folder %s: %s", part.bytes, strerror(errno));
            text_free(&part);
        }
    }
    return made;
}

bool system_same_file(const char *first, const char *second)
{
    struct stat one;
    struct stat other;
    return stat(first, &one) == 0 && stat(second, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}
