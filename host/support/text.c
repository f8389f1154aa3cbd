#include "support/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void text_add(text *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0) {
        return;
    }
    size_t needed = out->length + (size_t)length + 1;
    if (needed > out->capacity) {
        out->capacity = 2 * needed;
        out->bytes = reallocate(out->bytes, out->capacity, 1);
    }
    va_start(arguments, format);
    (void)vsnprintf(out->bytes + out->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    out->length += (size_t)length;
}

/* The bytes in the character at `start`, or 0 when XML could not hold it. */
static int character_length(const char *start)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)start;
    if (bytes[0] < 0x80) {
        return bytes[0] >= ' ' || bytes[0] == '\n' || bytes[0] == '\t';
    }
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) {
        return 0;
    }
    int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (int index = 1; index < length; index++) {
        if ((bytes[index] & 0xc0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[index] & 0x3fU);
    }
    bool reserved = (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe || code == 0xffff;
    return code >= smallest[length] && code <= 0x10ffff && !reserved ? length : 0;
}

/* Writes the characters of `special` as numeric references. */
static void add_characters(text *out, const char *raw, const char *special)
{
    while (*raw) {
        int length = character_length(raw);
        if (length == 0) {
            text_add(out, "\xef\xbf\xbd");
        } else if (strchr(special, *raw)) {
            text_add(out, "&#%d;", *raw);
        } else {
            text_add(out, "%.*s", length, raw);
        }
        raw += length ? length : 1;
    }
}

void text_add_clean(text *out, const char *raw)
{
    add_characters(out, raw, "");
}

void text_add_markup(text *out, const char *raw)
{
    add_characters(out, raw, "&<>\"'\n\t");
}

void text_add_shell_word(text *out, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=,./:";
    if (*word && word[strspn(word, plain)] == '\0') {
        text_add(out, " %s", word);
        return;
    }
    text_add(out, " '");
    for (; *word; word++) {
        text_add(out, "%s%c", *word == '\'' ? "'\\'" : "", *word);
    }
    text_add(out, "'");
}

const char *text_string(const text *source)
{
    return source->bytes ? source->bytes : "";
}

void text_free(text *source)
{
    free(source->bytes);
    *source = (text){0};
}

bool glob_matches(const char *glob, const char *name)
{
    const char *after_star = NULL;
    const char *retry = NULL;
    while (*name) {
        if (*glob == '*') {
            after_star = ++glob;
            retry = name;
        } else if (*glob == '?' || *glob == *name) {
            glob++;
            name++;
        } else if (after_star) {
            glob = after_star;
            name = ++retry;
        } else {
            return false;
        }
    }
    return glob[strspn(glob, "*")] == '\0';
}

void text_print(text *source, FILE *stream)
{
    text clean = {0};
    text_add_clean(&clean, text_string(source));
    (void)fputs(text_string(&clean), stream);
    (void)fflush(stream);
    text_free(&clean);
    text_free(source);
}

const char *path_split(const char *path, text *folder)
{
#ifdef _WIN32
    static const char separators[] = "/\\";
#else
    static const char separators[] = "/";
#endif
    size_t start = strlen(path);
    while (start > 0 && !strchr(separators, path[start - 1])) {
        start--;
    }
    text_add(folder, "%.*s%s", (int)(start - (start > 1)), path, start ? "" : ".");
    return path + start;
}

bool words_have(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = words; *at; at += *at == ' ') {
        size_t span = strcspn(at, " ");
        if (span == length && memcmp(at, word, length) == 0) {
            return true;
        }
        at += span;
    }
    return false;
}
