#include "support/failure.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char message[2048];

void failure_set(const char *format, ...)
{
    char fresh[sizeof message] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fresh, sizeof fresh, format, arguments);
    va_end(arguments);
    memcpy(message, fresh, sizeof message);
}

const char *failure_message(void)
{
    return message;
}

static void *require(void *memory)
{
    if (!memory) {
        (void)fputs("attnkit: the host is out of memory\n", stderr);
        _Exit(EXIT_BROKE_DOWN);
    }
    return memory;
}

void *allocate(size_t count, size_t item_bytes)
{
    return require(calloc(count ? count : 1, item_bytes));
}

void *reallocate(void *items, size_t count, size_t item_bytes)
{
    size_t wanted = count ? count : 1;
    return require(wanted <= SIZE_MAX / item_bytes ? realloc(items, wanted * item_bytes) : NULL);
}
