/* JSON files as people and Python save them. */
#ifndef HOST_FILES_JSON_FILE_H
#define HOST_FILES_JSON_FILE_H

#include <cjson/cJSON.h>

/* Reads an object, for cJSON_Delete. The file may have a byte order mark, or be UTF-16, in which
 * case what is not ASCII becomes '?'. Python's NaN and Infinity become empty strings. On failure:
 * NULL, and the cause without the file's name. */
cJSON *json_read_object(const char *path);

#endif
