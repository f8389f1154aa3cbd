/* A context's list of devices, which grows as APIs are loaded. */
#include <inttypes.h>
#include <stdio.h>

#include "device/context.h"
#include "device/fork.h"

/* ---- Loading ---- */

void ak_facts_name_driver(const ak_device_facts *facts, char *text, size_t capacity)
{
    snprintf(text, capacity, "%s%s%s", facts->driver_name,
             facts->driver_name[0] && facts->driver_version[0] ? " " : "", facts->driver_version);
}

static ak_status list_device(ak_context *context, const ak_driver *driver, uint32_t driver_index)
{
    const uint32_t index = context->candidates.count++;
    ak_candidate *candidate = &context->candidates.at[index];
    ak_listing *listing = &context->listings[index];
    const ak_device_facts *facts = driver->backend->device_facts(driver->instance, driver_index);
    *candidate = (ak_candidate){.target.facts = *facts};
    *listing = (ak_listing){.driver = driver, .driver_index = driver_index};
    snprintf(candidate->id, sizeof candidate->id, "%s:%" PRIu32, driver->backend->name,
             driver_index);
    ak_facts_name_driver(facts, listing->driver_text, sizeof listing->driver_text);

    ak_target *target = &candidate->target;
    AK_TRY(ak_profile_resolve(context->profiles, facts, &target->profile, &candidate->preference));
    target->profile.disabled_variants |= context->disabled_variants;
    ak_choice_check_preference(candidate);
    for (uint32_t variant = 0; variant < ak_variant_count(); variant++) {
        const char *reason = facts->unusable_reason;
        if (!reason[0] && ak_target_check_variant(target, ak_variant_at(variant)) != AK_OK)
            reason = ak_last_error();
        if (reason[0] && !(listing->unavailable_reasons[variant] = ak_copy_string(reason)))
            return AK_ERROR_OUT_OF_MEMORY;
    }
    return AK_OK;
}

static void unlist_devices(ak_context *context, uint32_t kept_count)
{
    while (context->candidates.count > kept_count) {
        const uint32_t index = --context->candidates.count;
        ak_profile_release(&context->candidates.at[index].target.profile);
        for (uint32_t variant = 0; variant < AK_MAX_VARIANTS; variant++)
            ak_free(context->listings[index].unavailable_reasons[variant]);
    }
}

static ak_status list_devices(ak_context *context, const ak_driver *driver)
{
    const uint32_t first = context->candidates.count;
    uint32_t count = driver->backend->device_count(driver->instance);
    if (count > AK_MAX_DEVICES / AK_DRIVER_COUNT) {
        count = AK_MAX_DEVICES / AK_DRIVER_COUNT;
        ak_log(&context->logger, AK_LOG_WARNING, "listing only the first %" PRIu32 " %s devices",
               count, driver->backend->name);
    }
    for (uint32_t index = 0; index < count; index++) {
        const ak_status status = list_device(context, driver, index);
        if (status != AK_OK) {
            unlist_devices(context, first);
            return status;
        }
    }
    ak_choice_find_physical(&context->candidates, first);
    return AK_OK;
}

/* An API that is missing or broken only has no devices. Lack of memory leaves it to try again. */
static ak_status load_driver(ak_context *context, ak_driver *driver)
{
    AK_TRY(ak_fork_claim_api(driver->backend));
    if (!driver->instance) {
        ak_backend_instance *instance = NULL;
        const ak_status status = driver->backend->instance_create(&context->logger, &instance);
        if (status == AK_ERROR_OUT_OF_MEMORY)
            return status;
        if (status == AK_OK) {
            driver->instance = instance;
        } else {
            snprintf(driver->missing_reason, sizeof driver->missing_reason, "%s", ak_last_error());
            ak_log(&context->logger, AK_LOG_INFO, "%s", driver->missing_reason);
        }
    }
    if (driver->instance)
        AK_TRY(list_devices(context, driver));
    driver->is_loaded = true;
    return AK_OK;
}

/* Loads one API, or both for 0. The caller holds the lock. Some drivers lack memory whenever they
 * cannot start, so one API's failure is a warning as long as the other's devices will do. */
static ak_status load_drivers(ak_context *context, ak_api api)
{
    ak_status failure = AK_OK;
    char message[AK_MESSAGE_BYTES] = "";
    for (ak_driver *driver = context->drivers; driver < context->drivers + AK_DRIVER_COUNT;
         driver++) {
        if (driver->is_loaded || (api && api != driver->backend->api))
            continue;
        const ak_status status = load_driver(context, driver);
        if (status == AK_OK)
            continue;
        failure = status;
        snprintf(message, sizeof message, "%s", ak_last_error());
        ak_log(&context->logger, AK_LOG_WARNING, "not listing the %s devices: %s",
               driver->backend->name, message);
    }
    return failure == AK_OK ? AK_OK : ak_fail(failure, "%s", message);
}

void ak_context_unload_drivers(ak_context *context)
{
    unlist_devices(context, 0);
    for (ak_driver *driver = context->drivers; driver < context->drivers + AK_DRIVER_COUNT;
         driver++)
        if (driver->instance && !context->has_stuck_device)
            driver->backend->instance_destroy(driver->instance);
}

/* ---- Listing ---- */

ak_status ak_context_count_devices(ak_context *context, uint32_t *count)
{
    AK_REQUIRE(context);
    AK_REQUIRE(count);
    ak_mutex_lock(&context->lock);
    const ak_status status = load_drivers(context, (ak_api)0);
    *count = context->candidates.count;
    ak_mutex_unlock(&context->lock);
    return *count > 0 ? AK_OK : status;
}

ak_status ak_context_check_index(ak_context *context, uint32_t index)
{
    AK_REQUIRE(context);
    ak_mutex_lock(&context->lock);
    uint32_t count = context->candidates.count;
    ak_mutex_unlock(&context->lock);
    if (index >= count)
        AK_TRY(ak_context_count_devices(context, &count));
    if (index >= count)
        return ak_fail(AK_ERROR_INVALID,
                       "the device index is %" PRIu32 ", but there are %" PRIu32 " devices", index,
                       count);
    return AK_OK;
}

ak_status ak_target_describe(const ak_target *target, const ak_device_info *known,
                             ak_device_info *info)
{
    const ak_device_facts *facts = &target->facts;
    const ak_profile *profile = &target->profile;
    const ak_device_info own = {
        .flags = (facts->unified_memory ? AK_DEVICE_UNIFIED_MEMORY : 0) |
                 (profile->measured ? AK_DEVICE_PROFILE_MEASURED : 0),
        .api = facts->api,
        .kind = facts->kind,
        .vendor_id = facts->vendor_id,
        .device_id = facts->device_id,
        .physical_index = known->physical_index,
        .compute_units = profile->compute_units,
        .subgroup_size = facts->subgroup_size,
        .max_group_threads = facts->max_group_threads,
        .local_memory_bytes = facts->local_memory_bytes,
        .memory_bytes = facts->memory_bytes,
        .max_allocation_bytes = facts->max_allocation_bytes,
        .id = known->id,
        .name = facts->name,
        .driver = known->driver,
        .profile = profile->name,
        .unusable_reason = facts->unusable_reason[0] ? facts->unusable_reason : NULL,
        .choice_reason = known->choice_reason,
    };
    return AK_STRUCT_WRITE("info", info, &own, choice_reason);
}

ak_status ak_context_describe_device(const ak_context *context, uint32_t index,
                                     const char *choice_reason, ak_device_info *info)
{
    const ak_candidate *candidate = &context->candidates.at[index];
    const ak_device_info known = {.physical_index = candidate->physical_index,
                                  .id = candidate->id,
                                  .driver = context->listings[index].driver_text,
                                  .choice_reason = choice_reason};
    return ak_target_describe(&candidate->target, &known, info);
}

ak_status ak_context_get_device_info(ak_context *context, uint32_t index, ak_device_info *info)
{
    AK_TRY(ak_context_check_index(context, index));
    return ak_context_describe_device(context, index, NULL, info);
}

/* ---- Selecting ---- */

static ak_status fail_without_device(const ak_context *context, const char *selector)
{
    const ak_api api = ak_choice_selector_api(selector);
    char message[AK_MESSAGE_BYTES] = "";
    bool has_gpu = false, has_advice = false;
    ak_choice_explain_none(&context->candidates, selector, context->allow_software, message,
                           sizeof message);
    for (uint32_t index = 0; index < AK_DRIVER_COUNT; index++) {
        const ak_driver *driver = &context->drivers[index];
        if (!driver->instance && (!api || api == driver->backend->api)) {
            ak_append(message, sizeof message, "; %s", driver->missing_reason);
            has_advice = true;
        }
    }
    for (uint32_t index = 0; index < context->candidates.count; index++)
        has_gpu = has_gpu || context->candidates.at[index].target.facts.kind != AK_DEVICE_SOFTWARE;
    if (!has_gpu && !has_advice)
        ak_append(message, sizeof message,
                  "; to use a GPU, install its Vulkan or OpenCL driver (for AMD and Intel on "
                  "Debian and Ubuntu: mesa-vulkan-drivers)");
    return ak_fail(AK_ERROR_NO_DEVICE, "%s", message);
}

ak_status ak_context_rank_devices(ak_context *context, const char *selector, ak_ranking *ranking)
{
    AK_REQUIRE(context);
    if (selector && !selector[0])
        return ak_fail(AK_ERROR_INVALID, "the device selector is empty; use auto, all, vulkan, "
                                         "opencl, an id such as vulkan:0, or part of a name");
    ak_mutex_lock(&context->lock);
    ak_status status = load_drivers(context, ak_choice_selector_api(selector));
    ak_choice_rank(&context->candidates, selector, context->allow_software, ranking);
    if (ranking->count > 0)
        status = AK_OK;
    /* Whoever names an API or an id leaves no preference to decide anything. */
    if (status == AK_OK && !ak_choice_selector_api(selector)) {
        ak_context_prove_preferences(context, ranking);
        ak_choice_rank(&context->candidates, selector, context->allow_software, ranking);
    }
    if (status == AK_OK && ranking->count == 0)
        status = fail_without_device(context, selector);
    ak_mutex_unlock(&context->lock);
    return status;
}

ak_status ak_context_select_devices(ak_context *context, const char *selector, uint32_t *indices,
                                    uint32_t capacity, uint32_t *count)
{
    AK_REQUIRE(count);
    *count = 0;
    if (capacity > 0)
        AK_REQUIRE(indices);
    ak_ranking ranking;
    AK_TRY(ak_context_rank_devices(context, selector, &ranking));
    *count = ak_choice_is_auto(selector) ? 1 : ranking.count;
    for (uint32_t place = 0; place < *count && place < capacity; place++)
        indices[place] = ranking.indices[place];
    return AK_OK;
}
