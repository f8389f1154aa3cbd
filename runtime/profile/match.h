/* The "match" object of a devices.json entry: which devices the entry is about. */
#ifndef AK_PROFILE_MATCH_H
#define AK_PROFILE_MATCH_H

#include "backend/facts.h"
#include "profile/json.h"

enum {
    AK_MATCH_KEY_COUNT = 8
};

/* For each key, NULL or the value or list that the file gives. All zero matches every device. */
typedef struct ak_match {
    const cJSON *rules[AK_MATCH_KEY_COUNT];
} ak_match;

/* A reader for an ak_match, which then points into the tree. */
ak_status ak_match_read(const cJSON *value, void *target);

/* A reader for an ak_api in a uint32_t. */
ak_status ak_match_read_api(const cJSON *value, void *target);

bool ak_match_accepts(const ak_match *match, const ak_device_facts *facts);

/* Higher for a narrower match, and below 1 << AK_MATCH_KEY_COUNT. */
uint32_t ak_match_specificity(const ak_match *match);

/* "vulkan" or "opencl", as files and selectors spell them. */
const char *ak_api_word(ak_api api);

#endif
