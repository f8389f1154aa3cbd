#include "profile/json_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define UTF8_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r\n"
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define WORD_ENDS BLANKS ",:[]{}\"/#"

typedef struct scanner {
    const char *text;
    char *at;
    uint32_t depth, value_count;
} scanner;

ak_status ak_json_text_fail(const char *text, const char *place, const char *fault)
{
    size_t line = 1, column = 1;
    for (; text < place; text++) {
        const bool ends_line = *text == '\n' || (*text == '\r' && text[1] != '\n');
        const bool continues_character = (*text & 0xc0) == 0x80;
        line += ends_line;
        column = ends_line ? 1 : column + !continues_character;
    }
    return ak_fail(AK_ERROR_INVALID, "line %zu, column %zu: %s", line, column, fault);
}

static ak_status fail_here(const scanner *from, const char *fault)
{
    return ak_json_text_fail(from->text, from->at, fault);
}

static ak_status fail_limit(const scanner *from, int limit, const char *what)
{
    char fault[80];
    snprintf(fault, sizeof fault, "more than %d %s, which is the limit", limit, what);
    return fail_here(from, fault);
}

static ak_status scan_string(scanner *from)
{
    const char *opening = from->at;
    for (from->at++; *from->at != '"'; from->at++) {
        if (strchr("\r\n", *from->at))
            return ak_json_text_fail(from->text, opening, "this quote is not closed on its line");
        if (*from->at != '\\')
            continue;
        /* The parser would end the text there, and pass over the rest. */
        if (strncmp(from->at, "\\u0000", 6) == 0)
            return fail_here(from, "text cannot hold \\u0000");
        if (!from->at[1] || !strchr("\"\\/bfnrtu", from->at[1]))
            return fail_here(from, "not valid JSON: write a backslash as \\\\");
        from->at++;
    }
    from->at++;
    return AK_OK;
}

/* The decimal form of 32 bits is never longer than the hexadecimal with its 0x. */
static ak_status rewrite_hexadecimal(scanner *from, size_t length)
{
    const unsigned long long number = strtoull(from->at, NULL, 16);
    if (length == 2 || strspn(from->at + 2, HEX_DIGITS) != length - 2 || number > UINT32_MAX)
        return fail_here(from, "not a hexadecimal number of 32 bits");
    char decimal[16];
    const int digit_count = snprintf(decimal, sizeof decimal, "%llu", number);
    memset(from->at, ' ', length);
    memcpy(from->at, decimal, (size_t)digit_count);
    return AK_OK;
}

static bool is_literal(const char *word, size_t length)
{
    static const char *const literals[] = {"true", "false", "null"};
    for (size_t index = 0; index < AK_COUNT(literals); index++)
        if (strlen(literals[index]) == length && memcmp(word, literals[index], length) == 0)
            return true;
    return length > 0 && strchr("-0123456789", *word) && strspn(word, "+-.0123456789eE") == length;
}

static const char *name_mistake(const char *word)
{
    static const char *const mistakes[][2] = {
        {"/", "not valid JSON: it has no comments; use a \"note\""},
        {"#", "not valid JSON: it has no comments; use a \"note\""},
        {"'", "not valid JSON: use double quotes"},
        {"\xe2\x80\x9c", "not valid JSON: use straight quotes, not curly ones"},
        {"\xc2\xa0", "not valid JSON: this is a no-break space"},
        {"true", "not valid JSON: write true"},
        {"false", "not valid JSON: write false"},
    };
    for (size_t index = 0; index < AK_COUNT(mistakes); index++)
        if (ak_text_starts_with(word, mistakes[index][0]))
            return mistakes[index][1];
    return "not valid JSON: text needs double quotes, and a hexadecimal number its 0x";
}

static ak_status scan_word(scanner *from)
{
    const size_t length = strcspn(from->at, WORD_ENDS);
    if (ak_text_starts_with(from->at, "0x"))
        AK_TRY(rewrite_hexadecimal(from, length));
    else if (!is_literal(from->at, length))
        return fail_here(from, name_mistake(from->at));
    from->at += length;
    return AK_OK;
}

/* Every value but the outermost follows a comma or opens a list or an object. */
static ak_status scan_punctuation(scanner *from)
{
    const char mark = *from->at, next = from->at[1 + strspn(from->at + 1, BLANKS)];
    const bool opens = mark == '[' || mark == '{', is_last = next == ']' || next == '}';
    if (mark == ',' && is_last)
        return fail_here(from, "not valid JSON: remove this comma before the closing bracket");
    if (opens && ++from->depth > AK_MAX_JSON_DEPTH)
        return fail_limit(from, AK_MAX_JSON_DEPTH, "levels of brackets");
    if ((opens || mark == ',') && !is_last && ++from->value_count > AK_MAX_JSON_VALUES)
        return fail_limit(from, AK_MAX_JSON_VALUES, "values");
    from->depth -= from->depth > 0 && (mark == ']' || mark == '}');
    from->at++;
    return AK_OK;
}

static ak_status scan(char *text)
{
    scanner from = {.text = text, .at = text, .value_count = 1};
    while (*(from.at += strspn(from.at, BLANKS))) {
        if (strchr(",:[]{}", *from.at))
            AK_TRY(scan_punctuation(&from));
        else
            AK_TRY(*from.at == '"' ? scan_string(&from) : scan_word(&from));
        /* The parser tells of whatever follows. */
        if (from.depth == 0)
            break;
    }
    return AK_OK;
}

static bool is_utf16(const char *text, size_t size_bytes)
{
    return size_bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 ||
                               memcmp(text, "\xfe\xff", 2) == 0 || !text[0] != !text[1]);
}

ak_status ak_json_text_prepare(const char *text, size_t size_bytes, char **prepared)
{
    *prepared = NULL;
    if (is_utf16(text, size_bytes))
        return ak_json_text_fail(text, text, "the file is UTF-16; save it as UTF-8");
    if (strlen(text) != size_bytes)
        return ak_json_text_fail(text, text + strlen(text), "a zero byte; this is not a text file");
    if (strncmp(text, UTF8_MARK, strlen(UTF8_MARK)) == 0)
        text += strlen(UTF8_MARK);
    if (!text[strspn(text, BLANKS)])
        return ak_json_text_fail(text, text, "the file is empty");
    *prepared = ak_copy_string(text);
    return *prepared ? scan(*prepared) : AK_ERROR_OUT_OF_MEMORY;
}
