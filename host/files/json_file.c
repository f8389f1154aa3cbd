#include "files/json_file.h"

#include "support/failure.h"
#include "support/system.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = 16 << 20
};

static char *read_bytes(const char *path, size_t *size)
{
    uint64_t size_bytes = 0;
    FILE *file = system_open_file(path, &size_bytes);
    if (!file) {
        return NULL;
    }
    char *bytes = NULL;
    if (size_bytes <= MAX_FILE_BYTES) {
        *size = (size_t)size_bytes;
        bytes = allocate(*size + 2, 1);
    } else {
        failure_set("it is larger than %d MiB", MAX_FILE_BYTES >> 20);
    }
    if (bytes && !system_read_at(file, 0, bytes, *size)) {
        free(bytes);
        bytes = NULL;
    }
    (void)fclose(file);
    return bytes;
}

/* Windows PowerShell writes UTF-16 when output is redirected. */
static void narrow_utf16(char *bytes, size_t size)
{
    bool little = memcmp(bytes, "\xff\xfe", 2) == 0;
    if (!little && memcmp(bytes, "\xfe\xff", 2) != 0) {
        return;
    }
    size_t length = 0;
    for (size_t at = 2; at + 1 < size; at += 2) {
        unsigned char low = (unsigned char)bytes[at + !little];
        bytes[length++] = (char)(bytes[at + little] == 0 && low < 0x80 ? low : '?');
    }
    bytes[length] = '\0';
}

static void blank_non_finite_numbers(char *at)
{
    static const char *const words[] = {"-Infinity", "Infinity", "NaN"};
    for (bool in_string = false; *at; at++) {
        for (size_t index = 0; index < COUNT_OF(words) && !in_string; index++) {
            if (strncmp(at, words[index], strlen(words[index])) == 0) {
                memset(at, ' ', strlen(words[index]));
                memset(at, '"', 2);
            }
        }
        in_string ^= *at == '"';
        at += *at == '\\' && at[1];
    }
}

cJSON *json_read_object(const char *path)
{
    size_t size = 0;
    char *bytes = read_bytes(path, &size);
    if (!bytes) {
        return NULL;
    }
    narrow_utf16(bytes, size);
    blank_non_finite_numbers(bytes);
    const char *end = bytes;
    cJSON *root = cJSON_ParseWithOpts(bytes, &end, true);
    if (!root) {
        size_t line = 1;
        for (const char *at = bytes; at < end; at++) {
            line += *at == '\n';
        }
        failure_set("it is not valid JSON, at line %zu", line);
    } else if (!cJSON_IsObject(root)) {
        failure_set("it is not a JSON object");
        cJSON_Delete(root);
        root = NULL;
    }
    free(bytes);
    return root;
}
