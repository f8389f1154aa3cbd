#include "cli/commands.h"

#include <stdlib.h>

/* The same facts, gathered for people and for scripts. */
typedef struct listing {
    ak_context *context;
    text prose;
    cJSON *report;
    cJSON *devices;
} listing;

static void add_variant(listing *out, cJSON *variants, const char *operation_name,
                        const ak_variant_info *variant)
{
    bool manual = (variant->flags & AK_VARIANT_MANUAL) != 0;
    cJSON *object = json_append_object(variants);
    json_add_text(object, "operation", operation_name);
    json_add_text(object, "name", variant->name);
    cJSON_AddBoolToObject(object, "available", variant->unavailable_reason == NULL);
    cJSON_AddBoolToObject(object, "manual", manual);
    json_add_text(object, "reason", variant->unavailable_reason);
    cJSON *dtypes = cJSON_AddArrayToObject(object, "dtypes");
    text_add(&out->prose, "    %-18s %-14s %s%s", operation_name, variant->name,
             variant->unavailable_reason ? "off: " : "on for",
             variant->unavailable_reason ? variant->unavailable_reason : "");
    for (ak_dtype dtype = AK_F32; ak_dtype_name(dtype); dtype++) {
        if (variant->dtypes >> dtype & 1) {
            text_add(&out->prose, "%s %s", dtypes->child ? "," : "", ak_dtype_name(dtype));
            cJSON_AddItemToArray(dtypes, cJSON_CreateString(ak_dtype_name(dtype)));
        }
    }
    text_add(&out->prose, "%s\n", manual && variant->dtypes ? "; only with --variant" : "");
}

static ak_status add_api(listing *out, uint32_t device_index, const ak_device_info *info)
{
    cJSON *variants = cJSON_AddArrayToObject(json_append_device(out->devices, info), "variants");
    text_add(&out->prose, "  %s  %s\n", info->id, info->driver);
    if (info->unusable_reason) {
        text_add(&out->prose, "    unusable: %s\n", info->unusable_reason);
        return AK_OK;
    }
    text_add(&out->prose, "    %.1f GiB, %u compute units, profile %s (%s)\n",
             (double)info->memory_bytes / 0x1p30, (unsigned)info->compute_units, info->profile,
             info->flags & AK_DEVICE_PROFILE_MEASURED ? "measured" : "estimated");
    ak_status status = AK_OK;
    for (size_t place = 0; library_operation(place) && status == AK_OK; place++) {
        const operation *kind = library_operation(place);
        char name[64];
        (void)snprintf(name, sizeof name, "%s%s", kind->name, kind->forward ? "-backward" : "");
        uint32_t count = 0;
        status = ak_context_count_variants(out->context, device_index, kind->id, &count);
        for (uint32_t index = 0; index < count && status == AK_OK; index++) {
            ak_variant_info variant = {.struct_size = sizeof variant};
            status =
                ak_context_get_variant_info(out->context, device_index, kind->id, index, &variant);
            if (status == AK_OK) {
                add_variant(out, variants, name, &variant);
            }
        }
    }
    return status;
}

/* Fills `infos`, leaving zeroed those that `selector`, if there is one, does not match. */
static ak_status gather(ak_context *context, const char *selector, uint32_t count,
                        ak_device_info *infos)
{
    uint32_t *indices = allocate(count, sizeof *indices);
    uint32_t match_count = count;
    ak_status status =
        selector ? ak_context_select_devices(context, selector, indices, count, &match_count)
                 : AK_OK;
    for (uint32_t match = 0; match < match_count && status == AK_OK; match++) {
        uint32_t index = selector ? indices[match] : match;
        infos[index].struct_size = sizeof *infos;
        status = ak_context_get_device_info(context, index, &infos[index]);
    }
    free(indices);
    return status;
}

static ak_status add_devices(listing *out, const char *selector)
{
    uint32_t count = 0;
    ak_status status = ak_context_count_devices(out->context, &count);
    ak_device_info *infos = allocate(count, sizeof *infos);
    THEN(status, gather(out->context, selector, count, infos));
    for (uint32_t first = 0; first < count && status == AK_OK; first++) {
        if (!infos[first].id) {
            continue;
        }
        text_add(&out->prose, "%s [%s]\n", infos[first].name, device_kind_name(&infos[first]));
        for (uint32_t index = first; index < count && status == AK_OK; index++) {
            if (infos[index].id && infos[index].physical_index == infos[first].physical_index) {
                status = add_api(out, index, &infos[index]);
                infos[index].id = NULL;
            }
        }
        text_add(&out->prose, "\n");
    }
    free(infos);
    return noting_failure(status);
}

static ak_status add_choice(listing *out, const char *selector)
{
    ak_device *device = NULL;
    ak_device_info info = {.struct_size = sizeof info};
    ak_status status = noting_failure(ak_device_open(out->context, selector, &device));
    THEN(status, noting_failure(ak_device_get_info(device, &info)));
    cJSON *choice = cJSON_AddObjectToObject(out->report, "choice");
    json_add_text(choice, "id", info.id);
    json_add_text(choice, "reason", status == AK_OK ? info.choice_reason : failure_message());
    if (status == AK_OK) {
        text_add(&out->prose, "Choice: %s (%s)\n", info.id, info.choice_reason);
    }
    ak_device_close(device);
    return status;
}

exit_status command_devices(const invocation *call)
{
    const command_line *line = call->line;
    listing out = {.context = call->context, .report = json_create_report("devices")};
    out.devices = cJSON_AddArrayToObject(out.report, "devices");
    ak_status status = add_devices(&out, line->device);
    THEN(status, add_choice(&out, line->device));
    text_print(&out.prose, call->prose);
    exit_status result = status == AK_OK ? EXIT_PASSED : complain(exit_status_of(status));
    if (!line->json) {
        cJSON_Delete(out.report);
        return result;
    }
    return write_plain_report(call, out.report) ? result : complain(EXIT_BAD_INPUT);
}
