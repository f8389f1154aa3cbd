#include "files/json_file.h"

#include "../../runtime/profile/json_text.h"
#include "support/failure.h"
#include "support/system.h"

#include <stdlib.h>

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
        bytes = allocate(*size + 1, 1);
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

cJSON *json_parse_object(char *json, size_t size_bytes)
{
    ak_json_fault fault;
    cJSON *root = ak_json_text_parse(json, size_bytes, &fault);
    if (cJSON_IsObject(root)) {
        return root;
    }
    failure_set("%s", root ? "it is not a JSON object" : fault.text);
    cJSON_Delete(root);
    return NULL;
}

cJSON *json_read_object(const char *path)
{
    size_t size = 0;
    char *bytes = read_bytes(path, &size);
    /* Windows PowerShell redirects as UTF-16. Neither byte of its mark is ever in UTF-8. */
    if (bytes && (uint8_t)*bytes >= 0xfe) {
        char *wide = bytes;
        bytes = system_decode_utf16(wide, &size);
        free(wide);
    }
    cJSON *root = bytes ? json_parse_object(bytes, size) : NULL;
    free(bytes);
    return root;
}
