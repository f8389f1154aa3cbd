/* Which device to use, and why. Pure: it sees facts and profiles, never a driver. */
#ifndef AK_PROFILE_CHOICE_H
#define AK_PROFILE_CHOICE_H

#include "profile/profile.h"

enum {
    AK_MAX_DEVICES = 128
};

/* One device as one API shows it. */
typedef struct ak_candidate {
    ak_target target;
    ak_preference preference;
    char id[24]; /* such as "vulkan:1" */
    uint32_t physical_index;
    /* Of a preference that needs a variant: that it has passed its self-test, or why the
     * preference does not hold. */
    bool is_proven;
    char lapse[384];
    bool may_be_proven_later; /* the lapse came from a trial, whose fault may pass */
} ak_candidate;

/* Drops a preference whose variant the facts or the profile rule out. */
void ak_choice_check_preference(ak_candidate *candidate);

/* From now on the candidate ranks as if no entry preferred an API. */
void ak_choice_drop_preference(ak_candidate *candidate, const char *reason);

typedef struct ak_candidates {
    ak_candidate at[AK_MAX_DEVICES];
    uint32_t count;
} ak_candidates;

/* Sets physical_index from candidate `first` on; the earlier ones keep theirs. */
void ak_choice_find_physical(ak_candidates *candidates, uint32_t first);

/* The one API whose devices a selector can match, or 0 when it takes both to answer. */
ak_api ak_choice_selector_api(const char *selector);

/* Whether the selector asks for the single best device. */
bool ak_choice_is_auto(const char *selector);

typedef struct ak_ranking {
    uint32_t indices[AK_MAX_DEVICES];
    uint32_t count;
} ak_ranking;

/* The usable devices that match, best first. For "auto" that is all of them. */
void ak_choice_rank(const ak_candidates *candidates, const char *selector, bool allow_software,
                    ak_ranking *ranking);

/* Appends why the device at `place` in a ranking comes before the rest of it. */
void ak_choice_explain(const ak_candidates *candidates, const char *selector,
                       const ak_ranking *ranking, uint32_t place, char *text, size_t capacity);

/* Appends why a ranking is empty: the devices there are, and what keeps each out. */
void ak_choice_explain_none(const ak_candidates *candidates, const char *selector,
                            bool allow_software, char *text, size_t capacity);

#endif
