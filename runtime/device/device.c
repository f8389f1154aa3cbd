/* Opening and closing devices. */
#include "device/context.h"
#include "device/fork.h"

/* Software drivers compile a program when it first runs, on cores that others may be using. */
static uint32_t default_timeout_ms(const ak_device_facts *facts)
{
    return (facts->kind == AK_DEVICE_SOFTWARE ? 10 : 1) * AK_DEFAULT_TIMEOUT_MS;
}

/* For a device whose context, backend, handle and facts are set. */
static ak_status equip(ak_device *device)
{
    device->logger = &device->context->logger;
    device->timeout_ms = device->context->timeout_ms;
    if (!device->timeout_ms)
        device->timeout_ms = default_timeout_ms(&device->target.facts);
    device->backend->device_set_timeout(device->handle, device->timeout_ms * UINT64_C(1000000));
    return ak_program_store_create(device->backend, device->handle, device->context->cache,
                                   device->logger, &device->programs);
}

static ak_status connect_device(ak_device *device, const ak_listing *listing)
{
    ak_backend_device *handle = NULL;
    AK_TRY(ak_fork_claim_api(device->backend));
    AK_TRY(device->backend->device_open(listing->driver->instance, listing->driver_index, &handle));
    device->handle = handle;
    return equip(device);
}

static ak_status open_listed(ak_context *context, uint32_t index, bool has_fallback,
                             ak_device **device)
{
    ak_device *made = ak_allocate(1, sizeof *made);
    if (!made)
        return AK_ERROR_OUT_OF_MEMORY;
    made->context = context;
    made->backend = context->listings[index].driver->backend;
    made->target = context->candidates.at[index].target;
    made->index = index;
    ak_status status = connect_device(made, &context->listings[index]);
    /* A runtime that a profile lifts above Vulkan must first show that it works. */
    if (status == AK_OK && has_fallback && made->backend->api != AK_API_VULKAN &&
        made->target.profile.preferred_api == made->backend->api)
        status = ak_device_try_out(made);
    if (status == AK_OK)
        *device = made;
    else
        ak_device_close(made);
    return status;
}

static void record_choice(ak_device *device, const char *selector, const ak_ranking *ranking,
                          uint32_t place, const char *failures)
{
    ak_context *context = device->context;
    ak_mutex_lock(&context->lock);
    ak_choice_explain(&context->candidates, selector, ranking, place, device->choice_reason,
                      sizeof device->choice_reason);
    ak_mutex_unlock(&context->lock);
    if (failures[0])
        ak_append(device->choice_reason, sizeof device->choice_reason, "; passed over %s",
                  failures);
    ak_log(device->logger, AK_LOG_INFO, "chose %s \"%s\": %s",
           context->candidates.at[device->index].id, device->target.facts.name,
           device->choice_reason);
}

ak_status ak_device_open(ak_context *context, const char *selector, ak_device **device)
{
    AK_REQUIRE(device);
    *device = NULL;
    ak_ranking ranking;
    AK_TRY(ak_context_rank_devices(context, selector, &ranking));

    char failures[AK_MESSAGE_BYTES] = "";
    ak_status status = AK_ERROR_NO_DEVICE;
    for (uint32_t place = 0; place < ranking.count; place++) {
        const char *id = context->candidates.at[ranking.indices[place]].id;
        status = open_listed(context, ranking.indices[place], place + 1 < ranking.count, device);
        if (status == AK_OK) {
            record_choice(*device, selector, &ranking, place, failures);
            return AK_OK;
        }
        ak_append(failures, sizeof failures, "%s%s: %s", place ? "; " : "", id, ak_last_error());
        ak_log(&context->logger, AK_LOG_WARNING, "cannot open %s: %s", id, ak_last_error());
    }
    return ak_fail(status, "cannot open %s", failures);
}

ak_status ak_device_adopt(ak_context *context, const ak_backend *backend, ak_backend_device *handle,
                          const ak_device_facts *facts, ak_device **device)
{
    ak_device *made = ak_allocate(1, sizeof *made);
    if (!made) {
        (void)backend->device_close(handle);
        return AK_ERROR_OUT_OF_MEMORY;
    }
    /* The application answers for its own device, but a child must not open another. */
    (void)ak_fork_claim_api(backend);
    made->context = context;
    made->backend = backend;
    made->handle = handle;
    made->target.facts = *facts;
    made->is_imported = true;
    ak_append(made->choice_reason, sizeof made->choice_reason, "the application imported it");
    ak_facts_name_driver(facts, made->driver_text, sizeof made->driver_text);
    ak_preference unused = {0};
    ak_status status = equip(made);
    if (status == AK_OK)
        status = ak_profile_resolve(context->profiles, facts, &made->target.profile, &unused);
    made->target.profile.disabled_variants |= context->disabled_variants;
    if (status == AK_OK)
        *device = made;
    else
        ak_device_close(made);
    return status;
}

ak_status ak_device_check_api(const char *name, const ak_device *device, const ak_backend *backend)
{
    if (device->backend != backend)
        return ak_fail(AK_ERROR_INVALID, "%s belongs to %s, not to %s", name, device->backend->name,
                       backend->name);
    return AK_OK;
}

void ak_device_close(ak_device *device)
{
    if (!device)
        return;
    ak_program_store_destroy(device->programs);
    if (device->handle && !device->backend->device_close(device->handle)) {
        device->context->has_stuck_device = true;
        ak_log(device->logger, AK_LOG_WARNING,
               "%s is still running work after the timeout_ms of %u; it and its memory stay with "
               "the driver",
               device->target.facts.name, device->timeout_ms);
    }
    if (device->is_imported)
        ak_profile_release(&device->target.profile);
    ak_free(device);
}

ak_status ak_device_get_info(const ak_device *device, ak_device_info *info)
{
    AK_REQUIRE(device);
    if (!device->is_imported)
        return ak_context_describe_device(device->context, device->index, device->choice_reason,
                                          info);
    const ak_device_info known = {.physical_index = UINT32_MAX,
                                  .id = device->backend->name,
                                  .driver = device->driver_text,
                                  .choice_reason = device->choice_reason};
    return ak_target_describe(&device->target, &known, info);
}
