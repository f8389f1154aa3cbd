/* Threads, time and shared libraries. Files are in base/files.h. */
#ifndef AK_BASE_OS_H
#define AK_BASE_OS_H

#include <stdint.h>

#ifdef _WIN32
typedef struct ak_mutex {
    void *lock; /* an SRWLOCK */
} ak_mutex;
#define AK_MUTEX_INITIALIZER \
    {                        \
        0                    \
    }
#else
#include <pthread.h>
typedef struct ak_mutex {
    pthread_mutex_t lock;
} ak_mutex;
#define AK_MUTEX_INITIALIZER      \
    {                             \
        PTHREAD_MUTEX_INITIALIZER \
    }
#endif

void ak_mutex_init(ak_mutex *mutex);
void ak_mutex_destroy(ak_mutex *mutex);
void ak_mutex_lock(ak_mutex *mutex);
void ak_mutex_unlock(ak_mutex *mutex);

/* A monotonic clock. */
uint64_t ak_now_ns(void);
void ak_sleep_us(uint32_t microseconds);

/* Opens the first of a NULL-terminated list of libraries that loads, privately and for good:
 * drivers do not survive being unloaded. NULL when none does. */
void *ak_library_open(const char *const *names);

typedef void (*ak_function)(void);
ak_function ak_library_find(void *library, const char *name);

#endif
