/* JSON files as people and Python save them. */
#ifndef HOST_FILES_JSON_FILE_H
#define HOST_FILES_JSON_FILE_H

#include <cjson/cJSON.h>

enum {
    MAX_JSON_BYTES = 16 << 20
};

/* Parses an object, for cJSON_Delete, from UTF-8 that has a 0 after its `size_bytes`, and spoils
 * the text. Python's NaN and Infinity become empty strings. On failure: NULL, and the cause. */
cJSON *json_parse_object(char *json, size_t size_bytes);

/* The same from a file, which may also be UTF-16 with a byte order mark. The cause does not name
 * the file. */
cJSON *json_read_object(const char *path);

#endif
