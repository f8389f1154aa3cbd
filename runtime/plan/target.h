/* A device as the planner sees it: the driver's facts, and what devices.json adds. */
#ifndef AK_PLAN_TARGET_H
#define AK_PLAN_TARGET_H

#include "plan/variant.h"

/* As files spell them; NULL for any phase. */
extern const char *const ak_tuning_phase_words[AK_TUNING_PHASE_COUNT];

/* Where a file has a tuning. The numbers count from 1. */
typedef struct ak_tuning_place {
    const char *origin, *entry_name; /* NULL when it is from no file */
    uint32_t entry_number, number;
} ak_tuning_place;

/* Tunable values for one variant on a class of problems. */
typedef struct ak_tuning {
    const ak_variant *variant;
    uint32_t dtype; /* 0: any */
    /* The class, by the larger head size for attention and by the width for softmax. */
    uint32_t min_size, max_size;
    bool preferred; /* try this variant first */
    uint32_t
        phase; /* ak_tuning_phase: the plans that it is for; decoding values serve every plan */
    ak_tunable_values values;
    ak_tuning_place place;
} ak_tuning;

typedef struct ak_profile {
    const char *name; /* of the most specific entry */
    bool measured;
    ak_api preferred_api;
    uint32_t compute_units; /* the facts' count where there is one; never 0 */
    /* Cautious speeds for the first slices; timed work corrects them. Never 0. */
    uint32_t gflops, matrix_gflops, gigabytes_per_second;
    /* The driver ends an invocation's loops after this many iterations in all. 0: it does not. */
    uint32_t max_loop_iterations;
    uint64_t disabled_variants; /* a set, as in ak_variant_set_add */
    /* In rising precedence: a later tuning overrides the values that it sets. */
    const ak_tuning *tunings;
    uint32_t tuning_count;
    uint32_t built_in_tuning_count; /* the first this many come from the built-in file */
} ak_profile;

typedef struct ak_target {
    ak_device_facts facts;
    ak_profile profile;
} ak_target;

/* AK_ERROR_UNSUPPORTED and why, when the variant is disabled or the device cannot run it. */
ak_status ak_target_check_variant(const ak_target *target, const ak_variant *variant);

/* Merges the tunings for one problem into `values`. */
void ak_target_find_tuning(const ak_target *target, const ak_variant *variant, uint32_t dtype,
                           uint32_t size, ak_tuning_phase phase, ak_tunable_values *values);

/* Appends to `text` the places of the tunings that those values come from, the latest first. */
void ak_target_name_tunings(const ak_target *target, const ak_variant *variant, uint32_t dtype,
                            uint32_t size, ak_tuning_phase phase, char *text, size_t capacity);

/* The variants that may be chosen automatically, in the order to try them: the table's, but with
 * one that a tuning prefers first. `*is_preferred` tells whether that changed the order. */
uint32_t ak_target_rank_variants(const ak_target *target, ak_operation operation, uint32_t dtype,
                                 uint32_t size, ak_tuning_phase phase,
                                 const ak_variant *order[AK_MAX_VARIANTS], bool *is_preferred);

/* Whether a tuning of the user's own, not a built-in one, prefers the variant. */
bool ak_target_user_prefers(const ak_target *target, const ak_variant *variant, uint32_t dtype,
                            uint32_t size, ak_tuning_phase phase);

/* AK_ERROR_UNSUPPORTED and why, when a group is too large for the device. */
ak_status ak_target_check_group(const ak_target *target, uint32_t threads, uint32_t local_bytes);

/* The time that work takes at the profile's speeds. */
double ak_target_estimate_ns(const ak_target *target, bool on_matrix_units, double operations,
                             double bytes);

#endif
