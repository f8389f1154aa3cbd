/* The thread's error message, and the log. */
#ifndef AK_BASE_STATUS_H
#define AK_BASE_STATUS_H

#include <attnkit/attnkit.h>

#if defined(__MINGW32__)
#define AK_PRINTF(format_index) \
    __attribute__((format(gnu_printf, format_index, (format_index) + 1)))
#elif defined(__GNUC__)
#define AK_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define AK_PRINTF(format_index)
#endif

#define AK_COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum {
    AK_MESSAGE_BYTES = 2048
};

/* Sets the message that ak_last_error() returns. ak_last_error() may be one of the arguments. */
void ak_set_error(const char *format, ...) AK_PRINTF(1);

/* Sets the message and yields `status`. A macro, so that analysers see which status it is. */
#define ak_fail(status, ...) (ak_set_error(__VA_ARGS__), (status))

/* Returns from the calling function when `call` fails. */
#define AK_TRY(call)                    \
    do {                                \
        const ak_status tried = (call); \
        if (tried != AK_OK)             \
            return tried;               \
    } while (0)

typedef struct ak_logger {
    ak_log_callback callback; /* may be NULL */
    void *user;
} ak_logger;

void ak_log(const ak_logger *logger, ak_log_level level, const char *format, ...) AK_PRINTF(3);

/* Appends to the string in `text`, cutting what does not fit. */
void ak_append(char *text, size_t capacity, const char *format, ...) AK_PRINTF(3);

#endif
