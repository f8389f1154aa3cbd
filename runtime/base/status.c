#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[AK_MESSAGE_BYTES];

const char *ak_last_error(void)
{
    return last_error;
}

const char *ak_status_name(ak_status status)
{
    static const char *const names[] = {
        [AK_OK] = "ok",
        [AK_ERROR_INVALID] = "invalid",
        [AK_ERROR_UNSUPPORTED] = "unsupported",
        [AK_ERROR_OUT_OF_MEMORY] = "out of memory",
        [AK_ERROR_COMPILE] = "compile failed",
        [AK_ERROR_NO_DEVICE] = "no device",
        [AK_ERROR_TIMEOUT] = "timeout",
        [AK_ERROR_CANCELLED] = "cancelled",
        [AK_ERROR_DEVICE_LOST] = "device lost",
        [AK_ERROR_IO] = "file error",
        [AK_ERROR_OUT_OF_RANGE] = "out of range",
        [AK_ERROR_SELF_TEST] = "self-test failed",
    };
    return (size_t)status < AK_COUNT(names) ? names[status] : "unknown status";
}

void ak_set_error(const char *format, ...)
{
    char message[AK_MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    memcpy(last_error, message, strlen(message) + 1);
}

void ak_log(const ak_logger *logger, ak_log_level level, const char *format, ...)
{
    if (!logger || !logger->callback)
        return;
    char message[AK_MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    logger->callback(logger->user, level, message);
}

void ak_append(char *text, size_t capacity, const char *format, ...)
{
    const size_t used = strlen(text);
    va_list values;
    va_start(values, format);
    vsnprintf(text + used, capacity - used, format, values);
    va_end(values);
}
