#include "base/text.h"

#include <string.h>

static int fold(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool ak_text_starts_with(const char *text, const char *start)
{
    for (; *start; text++, start++)
        if (fold(*text) != fold(*start))
            return false;
    return true;
}

bool ak_text_equals(const char *text, const char *other)
{
    return strlen(text) == strlen(other) && ak_text_starts_with(text, other);
}

bool ak_text_contains(const char *text, const char *part)
{
    while (!ak_text_starts_with(text, part))
        if (!*text++)
            return false;
    return true;
}

bool ak_text_matches(const char *text, const char *pattern)
{
    /* After a mismatch only the latest star needs to take one more byte. */
    const char *after_star = NULL, *star_end = NULL;
    while (*text) {
        const char *literal = pattern + (pattern[0] == '\\' && pattern[1]);
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = text;
        } else if (*pattern == '?' || fold(*literal) == fold(*text)) {
            pattern = literal + 1;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++star_end;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}
