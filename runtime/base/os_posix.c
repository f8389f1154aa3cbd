#include "base/os.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <time.h>

void ak_mutex_init(ak_mutex *mutex)
{
    pthread_mutex_init(&mutex->lock, NULL);
}

void ak_mutex_destroy(ak_mutex *mutex)
{
    pthread_mutex_destroy(&mutex->lock);
}

void ak_mutex_lock(ak_mutex *mutex)
{
    pthread_mutex_lock(&mutex->lock);
}

void ak_mutex_unlock(ak_mutex *mutex)
{
    pthread_mutex_unlock(&mutex->lock);
}

uint64_t ak_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void ak_sleep_us(uint32_t microseconds)
{
    struct timespec left = {.tv_sec = microseconds / 1000000,
                            .tv_nsec = (long)(microseconds % 1000000) * 1000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void *ak_library_open(const char *const *names)
{
    void *library = NULL;
    for (; *names && !library; names++)
        library = dlopen(*names, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    return library;
}

ak_function ak_library_find(void *library, const char *name)
{
    /* ISO C has no cast from an object pointer to a function pointer. */
    void *symbol = dlsym(library, name);
    ak_function function;
    memcpy(&function, &symbol, sizeof function);
    return function;
}
