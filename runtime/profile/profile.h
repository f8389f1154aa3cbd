/* Layers of devices.json, and the profile that they give a device. */
#ifndef AK_PROFILE_PROFILE_H
#define AK_PROFILE_PROFILE_H

#include "plan/target.h"

enum {
    AK_MAX_PROFILE_BYTES = 16 << 20
};

typedef struct ak_profile_set ak_profile_set;

/* The set starts with the built-in file as its lowest layer. */
ak_status ak_profile_set_create(ak_profile_set **set);
void ak_profile_set_destroy(ak_profile_set *set);

/* Lays a file over the earlier ones. A failure leaves the set as it was.
 * `origin` names the text in messages, and the text has a 0 after its `size_bytes`. */
ak_status ak_profile_set_add_text(ak_profile_set *set, const char *origin, const char *text,
                                  size_t size_bytes);
ak_status ak_profile_set_add_file(ak_profile_set *set, const char *path);

/* Whether a set would take the text. */
ak_status ak_profile_check_text(const char *origin, const char *text, size_t size_bytes);

/* The entry that set a profile's preferred API. */
typedef struct ak_preference {
    const char *entry_name;
    uint32_t precedence; /* 0 for the built-in default; higher for a narrower or later entry */
    const ak_variant *needed_variant; /* it holds only where this works; NULL: always */
} ak_preference;

/* Applies every entry that matches. The results point into the set, and need ak_profile_release. */
ak_status ak_profile_resolve(const ak_profile_set *set, const ak_device_facts *facts,
                             ak_profile *profile, ak_preference *preference);
void ak_profile_release(ak_profile *profile);

#endif
