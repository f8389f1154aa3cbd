/* What a context holds, for the entry points that list and open devices. */
#ifndef AK_DEVICE_CONTEXT_H
#define AK_DEVICE_CONTEXT_H

#include "base/os.h"
#include "device/handles.h"
#include "profile/choice.h"

enum {
    AK_DRIVER_COUNT = 2
};

/* One API, loaded at most once. */
typedef struct ak_driver {
    const ak_backend *backend;
    bool is_loaded;
    ak_backend_instance *instance;         /* NULL when the API is missing */
    char missing_reason[AK_MESSAGE_BYTES]; /* and then: why, and what to install */
} ak_driver;

/* What goes with the candidate of the same index. */
typedef struct ak_listing {
    const ak_driver *driver;
    uint32_t driver_index;
    char driver_text[260];
    char *unavailable_reasons[AK_MAX_VARIANTS]; /* by variant index; NULL for an available one */
} ak_listing;

struct ak_context {
    ak_logger logger;
    bool allow_software;
    uint32_t timeout_ms;           /* 0: each device's default */
    _Atomic bool has_stuck_device; /* which still needs its driver */
    uint64_t disabled_variants;
    ak_cache *cache;
    ak_profile_set *profiles;

    /* The lock guards the rest. Devices are only appended, and only the verdict on a listed
     * one's preference ever changes. */
    ak_mutex lock;
    ak_driver drivers[AK_DRIVER_COUNT];
    ak_candidates candidates;
    ak_listing listings[AK_MAX_DEVICES];
};

/* Ranks the devices for a selector, loading only the APIs that it needs. With none to rank:
 * AK_ERROR_NO_DEVICE, saying what there is and what to install. */
ak_status ak_context_rank_devices(ak_context *context, const char *selector, ak_ranking *ranking);

/* Tries the variant that each ranked device's preference needs, until it has passed once. The
 * caller holds the lock, which is let go meanwhile, and ranks again afterwards. */
void ak_context_prove_preferences(ak_context *context, const ak_ranking *ranking);

/* Checks a caller's device index, loading more APIs if it lies beyond those loaded. */
ak_status ak_context_check_index(ak_context *context, uint32_t index);

/* Fills a caller's ak_device_info. `known` has what the target does not tell: the id, the driver,
 * the physical index and the reason for the choice. */
ak_status ak_target_describe(const ak_target *target, const ak_device_info *known,
                             ak_device_info *info);
ak_status ak_context_describe_device(const ak_context *context, uint32_t index,
                                     const char *choice_reason, ak_device_info *info);

/* The driver's name and version. */
void ak_facts_name_driver(const ak_device_facts *facts, char *text, size_t capacity);

/* Runs a known answer on a device that has just been opened. */
ak_status ak_device_try_out(ak_device *device);

/* AK_ERROR_UNSUPPORTED when the driver says that one of the plan's programs spills heavily. */
ak_status ak_plan_check_spills(const ak_plan *plan);

void ak_context_unload_drivers(ak_context *context);

#endif
