/* Strict reading of JSON that people edit. Every fault is AK_ERROR_INVALID, with its place. */
#ifndef AK_PROFILE_JSON_H
#define AK_PROFILE_JSON_H

#include <stdbool.h>

#include <cjson/cJSON.h>

#include "base/status.h"

/* `text` has a 0 after its `size_bytes`. The caller gives `*root` to cJSON_Delete. */
ak_status ak_json_parse(const char *text, size_t size_bytes, cJSON **root);

/* Checks a value, and stores it or what it means in `target`. */
typedef ak_status (*ak_json_reader)(const cJSON *value, void *target);

typedef struct ak_json_field {
    const char *key;
    ak_json_reader read;
    size_t offset; /* of the reader's target in the object's */
    bool required;
} ak_json_field;

/* Reads the fields in the table's order. A key that is unknown or repeated is a fault. */
ak_status ak_json_read_object(const cJSON *value, const ak_json_field *fields, size_t field_count,
                              void *target);

/* Checks for an object in which no key is repeated. */
ak_status ak_json_check_object(const cJSON *value);

/* Reads each item of a list into the same target. `noun` names an item in messages. */
ak_status ak_json_read_list(const cJSON *value, const char *noun, ak_json_reader read,
                            void *target);

ak_status ak_json_read_integer(const cJSON *value, uint32_t min, uint32_t max, uint32_t *number);

/* `words[n]` is the word for the number n, or NULL. */
ak_status ak_json_read_word(const cJSON *value, const char *const *words, size_t word_count,
                            uint32_t *number);

/* Readers for a `const char *` into the tree, a `bool`, and a note that is only checked. */
ak_status ak_json_read_text(const cJSON *value, void *target);
ak_status ak_json_read_bool(const cJSON *value, void *target);
ak_status ak_json_read_note(const cJSON *value, void *target);

#endif
