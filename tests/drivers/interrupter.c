/* For LD_PRELOAD: sends a signal at the worst moment, when a file is written but not yet renamed.
 *
 *   INTERRUPT_FILE    a pattern for the file's path
 *   INTERRUPT_SIGNAL  its number
 *   INTERRUPT_PARENT  if set, the parent gets it instead of this process
 *   INTERRUPT_GOES_ON if set, the writing goes on; otherwise it never does */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for RTLD_NEXT */
#endif

#include <dlfcn.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void interrupt_at(int descriptor)
{
    const char *pattern = getenv("INTERRUPT_FILE");
    const char *number_text = getenv("INTERRUPT_SIGNAL");
    char link_path[64];
    char path[4096] = "";
    snprintf(link_path, sizeof link_path, "/proc/self/fd/%d", descriptor);
    if (!pattern || !number_text || readlink(link_path, path, sizeof path - 1) <= 0 ||
        fnmatch(pattern, path, 0) != 0)
        return;
    const int number = (int)strtol(number_text, NULL, 10);
    if (getenv("INTERRUPT_PARENT"))
        kill(getppid(), number);
    else
        raise(number);
    while (!getenv("INTERRUPT_GOES_ON"))
        pause();
}

/* The command syncs its files. */
int fsync(int fd)
{
    interrupt_at(fd);
    return 0;
}

/* The library need not. */
size_t fwrite(const void *restrict ptr, size_t size, size_t n, FILE *restrict s)
{
    size_t (*next)(const void *, size_t, size_t, FILE *) = NULL;
    *(void **)&next = dlsym(RTLD_NEXT, "fwrite");
    const char *pattern = getenv("INTERRUPT_FILE");
    if (pattern && fnmatch("*.tmp", pattern, 0) == 0)
        interrupt_at(fileno(s));
    return next(ptr, size, n, s);
}
