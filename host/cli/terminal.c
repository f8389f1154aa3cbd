#include "cli/commands.h"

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
    }
}

void progress_clear(void)
{
    if (system_is_terminal(stderr)) {
        (void)fputs("\r\033[K", stderr);
    }
}
