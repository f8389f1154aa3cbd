/* How host code fails: it returns false and leaves the cause for its caller to print. */
#ifndef HOST_SUPPORT_FAILURE_H
#define HOST_SUPPORT_FAILURE_H

#include <stdbool.h>
#include <stddef.h>

#if defined(__MINGW32__)
#define PRINTS(format_index) __attribute__((format(gnu_printf, format_index, (format_index) + 1)))
#elif defined(__GNUC__)
#define PRINTS(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define PRINTS(format_index)
#endif

#define COUNT_OF(items) (sizeof(items) / sizeof((items)[0]))

/* The command's exit statuses. */
typedef enum exit_status {
    EXIT_PASSED = 0,
    EXIT_WRONG_NUMBERS = 1,
    EXIT_BAD_INPUT = 2,
    EXIT_NOTHING_RAN = 3,
    EXIT_BROKE_DOWN = 4,
    EXIT_TOO_SLOW = 5
} exit_status;

/* Sets this thread's message. An argument may be failure_message(), to add context to it. */
void failure_set(const char *format, ...) PRINTS(1);
const char *failure_message(void);

/* For `return FAIL("...")`. */
#define FAIL(...) (failure_set(__VA_ARGS__), false)

/* Makes a call that gives an ak_status, unless an earlier one has failed. */
#define THEN(status, call) ((status) = (status) == AK_OK ? (call) : (status))

/* Zeroed memory for bookkeeping; never NULL, because running out ends the program with a message.
 * Tensors, whose sizes the user chooses, go through array_allocate, which can fail. */
void *allocate(size_t count, size_t item_bytes);
void *reallocate(void *items, size_t count, size_t item_bytes);

#endif
