/* For inputs at a limit. */
#ifndef TESTS_SUPPORT_REPEATED_H
#define TESTS_SUPPORT_REPEATED_H

#include "support/text.h"

static inline void add_repeated(text *out, const char *part, size_t count)
{
    for (; count > 0; count--) {
        text_add(out, "%s", part);
    }
}

#endif
