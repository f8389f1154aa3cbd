/* One entry of a devices.json file. docs/devices.md defines the format. */
#ifndef AK_PROFILE_ENTRY_H
#define AK_PROFILE_ENTRY_H

#include "plan/target.h"
#include "profile/match.h"

/* A number for which 0 is a real value. */
typedef struct ak_setting {
    bool is_set;
    uint32_t value;
} ak_setting;

/* The text belongs to the JSON tree. A plain number is 0 when the entry does not set it. */
typedef struct ak_profile_entry {
    const char *origin; /* its file, for messages */
    uint32_t number;    /* in that, from 1 */
    const char *name;
    uint32_t measured;
    ak_match match;
    uint32_t preferred_api;
    const ak_variant *needed_variant;
    uint32_t compute_units;
    uint32_t gflops, matrix_gflops, gigabytes_per_second;
    ak_setting max_loop_iterations;
    uint64_t disabled_variants;
    ak_tuning *tunings;
    uint32_t tuning_count;
} ak_profile_entry;

/* `entry` starts with only its origin and number. The caller frees its tunings, after a failure
 * too. */
ak_status ak_profile_entry_read(const cJSON *value, ak_profile_entry *entry);

#endif
