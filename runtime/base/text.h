/* Comparing names. ASCII letters match in either case, whatever the locale. */
#ifndef AK_BASE_TEXT_H
#define AK_BASE_TEXT_H

#include <stdbool.h>

bool ak_text_starts_with(const char *text, const char *start);
bool ak_text_equals(const char *text, const char *other);
bool ak_text_contains(const char *text, const char *part);

/* In the pattern, `*` is any run of bytes, `?` is one byte, and `\` makes the next byte literal. */
bool ak_text_matches(const char *text, const char *pattern);

#endif
