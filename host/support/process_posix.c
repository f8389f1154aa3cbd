#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for environ and strsignal */
#endif

#include "support/process.h"

#include "support/failure.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
#include <crt_externs.h>
#include <mach-o/dyld.h>
#define environ (*_NSGetEnviron())
#endif

bool channel_write(const channel *end, const void *data, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t sent =
            send((int)end->out, (const char *)data + done, size_bytes - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            return false;
        }
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

ptrdiff_t channel_read(const channel *end, void *data, size_t capacity, int wait_ms)
{
    struct pollfd watched = {.fd = (int)end->in, .events = POLLIN};
    if (poll(&watched, 1, wait_ms) <= 0) {
        return 0;
    }
    ssize_t count = read(watched.fd, data, capacity);
    if (count < 0 && errno == EINTR) {
        return 0;
    }
    return count > 0 ? count : -1;
}

/* The real path gives the child its name in `ps`. The link still works when the file is gone. */
static const char *find_executable(char *path, size_t capacity, const char *called_as)
{
#ifdef __APPLE__
    return _NSGetExecutablePath(path, &(uint32_t){(uint32_t)capacity}) == 0 ? path : called_as;
#else
    static const char link_path[] = "/proc/self/exe";
    ssize_t length = readlink(link_path, path, capacity - 1);
    if (length <= 0) {
        return called_as;
    }
    path[length] = '\0';
    return access(path, X_OK) == 0 ? path : link_path;
#endif
}

/* Gives an error number. */
static int spawn(pid_t *id, const char *program, char *const *arguments, int child_end)
{
    char number[16];
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) {
        return error;
    }
    (void)snprintf(number, sizeof number, "%d", child_end);
    error = setenv(CHANNEL_VARIABLE, number, 1) == 0
                ? posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO)
                : errno;
    if (!error) {
        error = posix_spawnp(id, program, &actions, NULL, arguments, environ);
    }
    (void)posix_spawn_file_actions_destroy(&actions);
    return error;
}

static bool start(process *child, const char *program, char *const *arguments)
{
    int ends[2];
    pid_t id = 0;
    /* Whoever started us may ignore it, and the child's status would then be thrown away. */
    (void)signal(SIGCHLD, SIG_DFL);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) {
        return FAIL("%s", strerror(errno));
    }
    (void)fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    int error = spawn(&id, program, arguments, ends[1]);
    (void)close(ends[1]);
    if (error) {
        (void)close(ends[0]);
        return FAIL("%s", strerror(error));
    }
    *child = (process){.link = {ends[0], ends[0]}, .id = (uint32_t)id};
    return true;
}

bool process_start(process *child, char **arguments)
{
    char path[4096];
    return start(child, find_executable(path, sizeof path, arguments[0]), arguments);
}

bool process_start_program(process *child, const char *const *arguments)
{
    return start(child, arguments[0], (char *const *)arguments);
}

bool process_has_ended(process *child)
{
    int status = 0;
    if (!child->has_ended && waitpid((pid_t)child->id, &status, WNOHANG) > 0) {
        child->has_ended = true;
        child->status = (uint32_t)status;
    }
    return child->has_ended;
}

void process_kill(process *child)
{
    if (!child->has_ended) {
        (void)kill((pid_t)child->id, SIGKILL);
    }
}

bool process_describe_failure(const process *child, char *how, size_t capacity)
{
    static const struct {
        int number;
        const char *words;
    } signals[] = {{SIGSEGV, "crashed with SIGSEGV"},
                   {SIGBUS, "crashed with SIGBUS"},
                   {SIGILL, "crashed with SIGILL"},
                   {SIGFPE, "crashed with SIGFPE"},
                   {SIGABRT, "crashed with SIGABRT"},
                   {SIGTRAP, "crashed with SIGTRAP"},
                   {SIGKILL, "was killed by SIGKILL, as when memory runs out,"}};
    int status = (int)child->status;
    if (!WIFSIGNALED(status)) {
        (void)snprintf(how, capacity, "exited with status %d", WEXITSTATUS(status));
        return WEXITSTATUS(status) != 0;
    }
    int number = WTERMSIG(status);
    (void)snprintf(how, capacity, "was ended by signal %d (%s)", number, strsignal(number));
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        if (signals[index].number == number) {
            (void)snprintf(how, capacity, "%s", signals[index].words);
        }
    }
    return true;
}

void process_close(process *child)
{
    (void)close((int)child->link.in);
}

bool process_find_parent(channel *end)
{
    const char *number = getenv(CHANNEL_VARIABLE);
    if (!number) {
        return false;
    }
    int descriptor = (int)strtol(number, NULL, 10);
    *end = (channel){descriptor, descriptor};
    (void)unsetenv(CHANNEL_VARIABLE);
    return fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0;
}

static void *await_parents_end(void *end)
{
    char unused = 0;
    while (channel_read(end, &unused, 1, -1) >= 0) {
    }
    _exit(EXIT_BROKE_DOWN);
}

void process_follow_parent(const channel *end)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, await_parents_end, (void *)end) == 0) {
        (void)pthread_detach(thread);
    }
}

uint32_t process_own_id(void)
{
    return (uint32_t)getpid();
}
