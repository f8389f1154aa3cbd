#include "cli/commands.h"

#include <stdatomic.h>

enum {
    LOG_INTERVAL_SECONDS = 15
};

exit_status complain(exit_status status)
{
    text out = {0};
    text_add(&out, "attnkit: %s\n", failure_message());
    progress_clear();
    text_print(&out, stderr);
    return status;
}

void progress_show(const char *stage, size_t done, size_t total, const char *name)
{
    if (system_is_terminal(stderr)) {
        (void)fprintf(stderr, "\r%s %zu/%zu %.56s\033[K", stage, done + 1, total, name);
        return;
    }
    static atomic_llong due; /* 0 until the first call */
    long long now = (long long)system_seconds();
    long long expected = due;
    if (now >= expected &&
        atomic_compare_exchange_strong(&due, &expected, now + LOG_INTERVAL_SECONDS) &&
        expected > 0) {
        (void)fprintf(stderr, "%s %zu/%zu %.56s\n", stage, done + 1, total, name);
    }
}

void progress_clear(void)
{
    if (system_is_terminal(stderr)) {
        (void)fputs("\r\033[K", stderr);
    }
}
