/* Contexts, and their cache. */
#include "device/context.h"

#include <inttypes.h>
#include <string.h>

#include "base/files.h"
#include "profile/tuning_file.h"

#define DEFAULT_CACHE_BYTES (UINT64_C(256) << 20)
#define KNOWN_FLAGS (AK_CONTEXT_ALLOW_SOFTWARE | AK_CONTEXT_NO_CACHE | AK_CONTEXT_NO_TUNING_FILE)

static ak_status read_params(const ak_context_params *given, ak_context_params *params)
{
    *params = (ak_context_params){0};
    if (given)
        AK_TRY(AK_STRUCT_READ("params", given, params, log_user));
    if (params->flags & ~(uint32_t)KNOWN_FLAGS)
        return ak_fail(AK_ERROR_INVALID, "params.flags is 0x%" PRIx32 ", which has unknown bits",
                       params->flags);
    if (params->cache_dir && !params->cache_dir[0])
        return ak_fail(AK_ERROR_INVALID, "params.cache_dir is empty; name a directory");
    if (params->devices_file && !params->devices_file[0])
        return ak_fail(AK_ERROR_INVALID, "params.devices_file is empty; name a file");
    if (params->timeout_ms > UINT32_MAX)
        return ak_fail(AK_ERROR_INVALID, "params.timeout_ms is %" PRIu64 "; it must be below 2^32",
                       params->timeout_ms);
    return AK_OK;
}

static ak_status read_disabled_variants(const char *names, uint64_t *set)
{
    while (names && *(names += strspn(names, ", "))) {
        char name[64];
        const size_t length = strcspn(names, ", ");
        snprintf(name, sizeof name, "%.*s", (int)length, names);
        if (ak_variant_set_add(set, name) != AK_OK)
            return ak_fail(AK_ERROR_INVALID, "params.disabled_variants: %s", ak_last_error());
        names += length;
    }
    return AK_OK;
}

static ak_status create_cache(ak_context *context, const ak_context_params *params)
{
    char found[AK_PATH_BYTES];
    const char *directory = params->cache_dir;
    if (params->flags & AK_CONTEXT_NO_CACHE)
        directory = NULL;
    else if (!directory && (ak_environment_get("ATTNKIT_CACHE_DIR", found) ||
                            ak_user_directory(AK_FOLDER_CACHE, found)))
        directory = found;
    else if (!directory)
        ak_log(&context->logger, AK_LOG_WARNING,
               "not using a cache: there is no home directory, and ATTNKIT_CACHE_DIR is not set");
    return ak_cache_create(directory,
                           params->cache_max_bytes ? params->cache_max_bytes : DEFAULT_CACHE_BYTES,
                           &context->logger, &context->cache);
}

/* The file is the user's and serves every application, so no fault in it may stop one. */
static ak_status add_tuning_file(ak_context *context)
{
    char path[AK_PATH_BYTES];
    ak_file_info info;
    if (!ak_tuning_file_find(path))
        return AK_OK;
    const bool exists = ak_file_inspect(path, &info);
    const ak_status status =
        exists ? ak_profile_set_add_file(context->profiles, path) : ak_file_check_absent(path);
    if (status == AK_ERROR_OUT_OF_MEMORY)
        return status;
    if (status != AK_OK)
        ak_log(&context->logger, AK_LOG_WARNING, "running without the saved tuning: %s",
               ak_last_error());
    else if (exists)
        ak_log(&context->logger, AK_LOG_INFO, "using the tuning in %s", path);
    return AK_OK;
}

static ak_status set_up(ak_context *context, const ak_context_params *params)
{
    context->logger = (ak_logger){params->log, params->log_user};
    context->allow_software = params->flags & AK_CONTEXT_ALLOW_SOFTWARE;
    context->timeout_ms = (uint32_t)params->timeout_ms;
    context->drivers[0].backend = &ak_vulkan_backend;
    context->drivers[1].backend = &ak_opencl_backend;
    AK_TRY(read_disabled_variants(params->disabled_variants, &context->disabled_variants));
    AK_TRY(ak_profile_set_create(&context->profiles));
    if (!(params->flags & AK_CONTEXT_NO_TUNING_FILE))
        AK_TRY(add_tuning_file(context));
    if (params->devices_file)
        AK_TRY(ak_profile_set_add_file(context->profiles, params->devices_file));
    return create_cache(context, params);
}

ak_status ak_context_create(const ak_context_params *params, ak_context **context)
{
    AK_REQUIRE(context);
    *context = NULL;
    ak_context_params own;
    AK_TRY(read_params(params, &own));
    ak_context *made = ak_allocate(1, sizeof *made);
    if (!made)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_mutex_init(&made->lock);
    const ak_status status = set_up(made, &own);
    if (status == AK_OK)
        *context = made;
    else
        ak_context_destroy(made);
    return status;
}

void ak_context_destroy(ak_context *context)
{
    if (!context)
        return;
    ak_context_unload_drivers(context);
    ak_profile_set_destroy(context->profiles);
    ak_cache_destroy(context->cache);
    ak_mutex_destroy(&context->lock);
    ak_free(context);
}

ak_status ak_cache_get_info(ak_context *context, ak_cache_info *info)
{
    AK_REQUIRE(context);
    ak_cache_info own;
    AK_TRY(ak_cache_describe(context->cache, &own));
    return AK_STRUCT_WRITE("info", info, &own, directory);
}

ak_status ak_cache_clear(ak_context *context)
{
    AK_REQUIRE(context);
    return ak_cache_remove_entries(context->cache);
}
