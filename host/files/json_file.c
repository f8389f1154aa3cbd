#include "files/json_file.h"

#include "support/failure.h"
#include "support/system.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

static char *read_bytes(const char *path, size_t *size)
{
    uint64_t size_bytes = 0;
    FILE *file = system_open_file(path, &size_bytes);
    if (!file) {
        return NULL;
    }
    char *bytes = NULL;
    if (size_bytes <= MAX_JSON_BYTES) {
        *size = (size_t)size_bytes;
        bytes = allocate(*size + 2, 1);
    } else {
        failure_set("it is larger than %d MiB", MAX_JSON_BYTES >> 20);
    }
    if (bytes && !system_read_at(file, 0, bytes, *size)) {
        free(bytes);
        bytes = NULL;
    }
    (void)fclose(file);
    return bytes;
}

static char *put_utf8(char *out, uint32_t point)
{
    static const uint8_t marks[] = {0, 0xc0, 0xe0, 0xf0};
    int tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *out++ = (char)(marks[tail] | point >> 6 * tail);
    while (tail-- > 0) {
        *out++ = (char)(0x80 | (point >> 6 * tail & 0x3f));
    }
    return out;
}

/* Windows PowerShell writes UTF-16 when output is redirected. Frees what it replaces. */
static char *convert_utf16(char *bytes, size_t *size)
{
    bool little = memcmp(bytes, "\xff\xfe", 2) == 0;
    if (!little && memcmp(bytes, "\xfe\xff", 2) != 0) {
        return bytes;
    }
    char *converted = allocate(*size / 2, 3);
    char *end = converted;
    uint32_t high = 0;
    for (size_t at = 2; at + 1 < *size; at += 2) {
        uint32_t unit = (uint8_t)bytes[at + !little] | (uint32_t)(uint8_t)bytes[at + little] << 8;
        bool is_high = unit >> 10 == 0xd800 >> 10;
        if (high && unit >> 10 == 0xdc00 >> 10) {
            unit = 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff));
        }
        end = is_high ? end : put_utf8(end, unit);
        high = is_high ? unit : 0;
    }
    *size = (size_t)(end - converted);
    free(bytes);
    return converted;
}

/* Every value but the outermost follows a comma, or opens a list or an object. */
bool json_check_limits(const char *json)
{
    int depth = 0;
    int value_count = 1;
    for (bool in_string = false; *json; json++) {
        bool opens = !in_string && (*json == '[' || *json == '{');
        depth += opens - (!in_string && (*json == ']' || *json == '}'));
        value_count +=
            opens ? !strchr("]}", json[1 + strspn(json + 1, BLANKS)]) : !in_string && *json == ',';
        if (depth > MAX_JSON_DEPTH) {
            return FAIL("it has more than %d levels of brackets, which is the limit",
                        MAX_JSON_DEPTH);
        }
        if (value_count > MAX_JSON_VALUES) {
            return FAIL("it has more than %d values, which is the limit", MAX_JSON_VALUES);
        }
        in_string ^= *json == '"';
        json += *json == '\\' && json[1];
    }
    return true;
}

static void blank_non_finite_numbers(char *at)
{
    static const char *const words[] = {"-Infinity", "Infinity", "NaN"};
    for (bool in_string = false; *at; at++) {
        for (size_t index = 0; index < COUNT_OF(words) && !in_string; index++) {
            if (*at == words[index][0] && strncmp(at, words[index], strlen(words[index])) == 0) {
                memset(at, ' ', strlen(words[index]));
                memset(at, '"', 2);
            }
        }
        in_string ^= *at == '"';
        at += *at == '\\' && at[1];
    }
}

static void fail_at(const char *json, const char *place)
{
    size_t line = 1;
    size_t column = 1;
    for (; json < place; json++) {
        line += *json == '\n';
        column = *json == '\n' ? 1 : column + ((*json & 0xc0) != 0x80);
    }
    failure_set("it is not valid JSON, at line %zu, column %zu (JSON has no comments, and no comma "
                "before a closing bracket)",
                line, column);
}

static cJSON *parse_object(char *json, size_t size)
{
    if (strlen(json) != size) {
        failure_set("it has a zero byte, so it is not text; save it as UTF-8");
        return NULL;
    }
    if (!json[strspn(json, BLANKS)]) {
        failure_set("it is empty");
        return NULL;
    }
    if (!json_check_limits(json)) {
        return NULL;
    }
    blank_non_finite_numbers(json);
    const char *end = json;
    cJSON *root = cJSON_ParseWithOpts(json, &end, true);
    if (!root) {
        fail_at(json, end);
    } else if (!cJSON_IsObject(root)) {
        failure_set("it is not a JSON object");
        cJSON_Delete(root);
        root = NULL;
    }
    return root;
}

cJSON *json_read_object(const char *path)
{
    size_t size = 0;
    char *bytes = read_bytes(path, &size);
    if (!bytes) {
        return NULL;
    }
    bytes = convert_utf16(bytes, &size);
    cJSON *root = parse_object(bytes, size);
    free(bytes);
    return root;
}
