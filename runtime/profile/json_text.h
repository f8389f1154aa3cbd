/* The one way from text to JSON values. The command compiles this file too, so it needs only cJSON.
 */
#ifndef AK_PROFILE_JSON_TEXT_H
#define AK_PROFILE_JSON_TEXT_H

#include <cjson/cJSON.h>

enum {
    AK_MAX_JSON_DEPTH = 64,
    AK_MAX_JSON_VALUES = 1000000 /* each takes the parser about 100 bytes */
};

typedef struct ak_json_fault {
    char text[200];
} ak_json_fault;

/* Parses UTF-8 that has a 0 after its `size_bytes`, and spoils it. Beyond JSON it takes hexadecimal
 * numbers of 32 bits, and Python's NaN and Infinity, which become empty strings. On failure: NULL,
 * and the fault with its line and column. Every parse writes one of cJSON's globals. */
cJSON *ak_json_text_parse(char *text, size_t size_bytes, ak_json_fault *fault);

#endif
