#include "base/os.h"

#include <windows.h>

void ak_mutex_init(ak_mutex *mutex)
{
    InitializeSRWLock((SRWLOCK *)&mutex->lock);
}

void ak_mutex_destroy(ak_mutex *mutex)
{
    (void)mutex; /* an SRWLOCK owns nothing */
}

void ak_mutex_lock(ak_mutex *mutex)
{
    AcquireSRWLockExclusive((SRWLOCK *)&mutex->lock);
}

void ak_mutex_unlock(ak_mutex *mutex)
{
    ReleaseSRWLockExclusive((SRWLOCK *)&mutex->lock);
}

uint64_t ak_now_ns(void)
{
    LARGE_INTEGER counter, frequency;
    QueryPerformanceCounter(&counter);
    QueryPerformanceFrequency(&frequency);
    const uint64_t ticks = (uint64_t)counter.QuadPart, rate = (uint64_t)frequency.QuadPart;
    return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}

void ak_sleep_us(uint32_t microseconds)
{
    /* Sleep(1) can take 15 ms, so a shorter wait only yields. */
    Sleep(microseconds / 1000);
}

void *ak_library_open(const char *const *names)
{
    HMODULE library = NULL;
    /* The flag keeps the working directory out of the search. */
    for (; *names && !library; names++)
        library = LoadLibraryExA(*names, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    return library;
}

ak_function ak_library_find(void *library, const char *name)
{
    return (ak_function)GetProcAddress(library, name);
}
