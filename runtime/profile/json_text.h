/* The text of a JSON file, before it is parsed: its limits, and the mistakes that people make. */
#ifndef AK_PROFILE_JSON_TEXT_H
#define AK_PROFILE_JSON_TEXT_H

#include <stdbool.h>

#include "base/status.h"

enum {
    AK_MAX_JSON_DEPTH = 64,
    AK_MAX_JSON_VALUES = 1000000
};

/* Checks `text`, which has a 0 after its `size_bytes`, and gives a copy for the parser. The
 * caller frees it, after a failure too. It has no byte-order mark, and hexadecimal numbers are in
 * decimal; every line and column stays where it was. */
ak_status ak_json_text_prepare(const char *text, size_t size_bytes, char **prepared);

/* AK_ERROR_INVALID, with the line and column of `place` in `text`. */
ak_status ak_json_text_fail(const char *text, const char *place, const char *fault);

#endif
