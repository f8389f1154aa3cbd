/* Growing strings, and the escaping that keeps other people's text as text. */
#ifndef HOST_SUPPORT_TEXT_H
#define HOST_SUPPORT_TEXT_H

#include "support/failure.h"

#include <stdio.h>

/* Starts zeroed. */
typedef struct text {
    char *bytes;
    size_t length;
    size_t capacity;
} text;

void text_add(text *out, const char *format, ...) PRINTS(2);

/* Adds `raw` with U+FFFD in place of control characters and of bytes that are not UTF-8. */
void text_add_clean(text *out, const char *raw);

/* Adds `raw` cleaned and escaped for XML or HTML content and attributes. */
void text_add_markup(text *out, const char *raw);

/* Adds a space and `word`, quoted if a shell would otherwise change it. */
void text_add_shell_word(text *out, const char *word);

/* Never NULL. */
const char *text_string(const text *source);
void text_free(text *source);

/* Prints the text cleaned, and frees it. */
void text_print(text *source, FILE *stream);

/* Gives the last part of a path, and adds the folder that holds it, which may be ".". */
const char *path_split(const char *path, text *folder);

/* Matches the whole of `name`; `*` stands for any run of characters and `?` for one. */
bool glob_matches(const char *glob, const char *name);

/* Whether `word` is one of `words`, which have spaces between them. */
bool words_have(const char *words, const char *word);

#endif
