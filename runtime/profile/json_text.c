#include "json_text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return length == strlen(word) && starts_with(text, word);
}

/* Keeps every line and column where it was. */
static void overwrite(char *word, size_t length, const char *replacement)
{
    for (size_t index = 0; index < length; index++)
        word[index] = *replacement ? *replacement++ : ' ';
}

/* Puts what the parser takes in place of a word that it does not, and gives the word's length. */
static size_t translate_word(char *word)
{
    const size_t length = strcspn(word, BLANKS ",:[]{}\"");
    char *end = word;
    if (starts_with(word, "0x") || starts_with(word, "0X")) {
        /* The decimal form of 32 bits is never longer than the hexadecimal with its 0x. */
        char decimal[24];
        const unsigned long long number = strtoull(word, &end, 16);
        snprintf(decimal, sizeof decimal, "%llu", number);
        if (end == word + length && number <= UINT32_MAX)
            overwrite(word, length, decimal);
    } else if (is_word(word, length, "NaN") || is_word(word, length, "Infinity") ||
               is_word(word, length, "-Infinity")) {
        overwrite(word, length, "\"\"");
    }
    return length;
}

/* Gives the string's closing quote, or the text's end. */
static char *skip_string(char *at)
{
    for (at++; *at && *at != '"'; at += 1 + (*at == '\\' && at[1]))
        if (starts_with(at, "\\u0000")) /* the parser would drop the rest of the string */
            overwrite(at, 6, "\\ufffd");
    return at;
}

/* Translates words and keeps the limits, before the parser takes memory. Gives the fault at `*at`,
 * or NULL. Every value but the outermost follows a comma, or opens a list or an object. */
static const char *scan(char **at)
{
    _Static_assert(AK_MAX_JSON_DEPTH == 64 && AK_MAX_JSON_VALUES == 1000000, "see the messages");
    int depth = 0, value_count = 1;
    while (*(*at += strspn(*at, BLANKS ":"))) {
        const char mark = **at, next = (*at)[1 + strspn(*at + 1, BLANKS)];
        const bool opens = mark == '[' || mark == '{', is_last = next == ']' || next == '}';
        depth += opens - (mark == ']' || mark == '}');
        value_count += (opens || mark == ',') && !is_last;
        if (depth > AK_MAX_JSON_DEPTH)
            return "more than 64 levels of brackets, which is the limit";
        if (value_count > AK_MAX_JSON_VALUES)
            return "more than 1000000 values, which is the limit";
        if (mark == '"')
            *at = skip_string(*at);
        *at += strchr(",[]{}\"", **at) ? **at != '\0' : translate_word(*at);
    }
    return NULL;
}

static cJSON *fail_at(const char *text, const char *place, const char *cause, ak_json_fault *fault)
{
    size_t line = 1, column = 1;
    for (; text < place; text++) {
        const bool ends_line = *text == '\n' || (*text == '\r' && text[1] != '\n');
        const bool continues_character = (*text & 0xc0) == 0x80;
        line += ends_line;
        column = ends_line ? 1 : column + !continues_character;
    }
    snprintf(fault->text, sizeof fault->text, "line %zu, column %zu: %s", line, column, cause);
    return NULL;
}

cJSON *ak_json_text_parse(char *text, size_t size_bytes, ak_json_fault *fault)
{
    if (strlen(text) != size_bytes)
        return fail_at(text, text + strlen(text),
                       "a zero byte, as in UTF-16 or a binary file; save it as UTF-8", fault);
    text += starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    if (!text[strspn(text, BLANKS)])
        return fail_at(text, text, "it is empty", fault);
    char *scanned = text;
    const char *cause = scan(&scanned), *end = text;
    if (cause)
        return fail_at(text, scanned, cause, fault);
    cJSON *root = cJSON_ParseWithOpts(text, &end, true);
    return root
               ? root
               : fail_at(text, end,
                         "not valid JSON; look there for a comment, a comma or bracket too many or "
                         "too few, a lone backslash, or text without straight double quotes",
                         fault);
}
