/* Opening and closing devices. */
#include "api/context.h"

static ak_status connect_device(ak_device *device, const ak_listing *listing)
{
    ak_backend_device *handle = NULL;
    AK_TRY(device->backend->device_open(listing->driver->instance, listing->driver_index, &handle));
    device->handle = handle;
    return ak_program_store_create(device->backend, handle, device->context->cache, device->logger,
                                   &device->programs);
}

static ak_status open_listed(ak_context *context, uint32_t index, bool has_fallback,
                             ak_device **device)
{
    ak_device *made = ak_allocate(1, sizeof *made);
    if (!made)
        return AK_ERROR_OUT_OF_MEMORY;
    made->context = context;
    made->logger = &context->logger;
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

void ak_device_close(ak_device *device)
{
    if (!device)
        return;
    ak_program_store_destroy(device->programs);
    if (device->handle)
        device->backend->device_close(device->handle);
    ak_free(device);
}

ak_status ak_device_get_info(const ak_device *device, ak_device_info *info)
{
    AK_REQUIRE(device);
    return ak_context_describe_device(device->context, device->index, device->choice_reason, info);
}
