/* JSON files as people and Python save them. */
#ifndef HOST_FILES_JSON_FILE_H
#define HOST_FILES_JSON_FILE_H

#include <cjson/cJSON.h>

#include <stdbool.h>

enum {
    MAX_JSON_BYTES = 16 << 20,
    MAX_JSON_DEPTH = 64,
    MAX_JSON_VALUES = 1000000 /* each takes the parser about 100 bytes */
};

/* Whether the text is within the limits of depth and values, found without parsing it. */
bool json_check_limits(const char *json);

/* Reads an object, for cJSON_Delete. The file is UTF-8, or UTF-16 with a byte order mark. Python's
 * NaN and Infinity become empty strings. On failure: NULL, and the cause without the file's name.
 */
cJSON *json_read_object(const char *path);

#endif
