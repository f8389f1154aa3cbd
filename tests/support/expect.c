#include "support/expect.h"

void expect_status_at(ak_status got, ak_status wanted, const char *part, const char *file, int line)
{
    if (got != wanted || !strstr(ak_last_error(), part))
        fail_msg("%s:%d: wanted %s with \"%s\"; got %s, and the last error is \"%s\"", file, line,
                 ak_status_name(wanted), part, ak_status_name(got), ak_last_error());
}

void expect_text_at(const char *text, const char *part, const char *file, int line)
{
    if (!text || !strstr(text, part))
        fail_msg("%s:%d: \"%s\" lacks \"%s\"", file, line, text ? text : "(null)", part);
}
