#include "suite/fleet.h"

#include "operation/trial.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEVICES = 64
};

const library_operation library_operations[] = {{AK_OP_ATTENTION, "attention"},
                                                {AK_OP_ATTENTION_BACKWARD, "attention-backward"},
                                                {AK_OP_SOFTMAX, "softmax"},
                                                {AK_OP_SOFTMAX_BACKWARD, "softmax-backward"},
                                                {AK_OP_KV_APPEND, "kv-append"},
                                                {AK_OP_MATMUL, "matmul"},
                                                {AK_OP_LINEAR_ATTENTION, "linear-attention"},
                                                {AK_OP_CROSS_ENTROPY, "cross-entropy"},
                                                {AK_OP_SAMPLE, "sample"},
                                                {0, NULL}};

exit_status exit_status_of(ak_status status)
{
    switch (status) {
    case AK_OK:
        return EXIT_PASSED;
    case AK_ERROR_INVALID:
    case AK_ERROR_IO:
        return EXIT_BAD_INPUT;
    case AK_ERROR_UNSUPPORTED:
    case AK_ERROR_NO_DEVICE:
        return EXIT_NOTHING_RAN;
    default:
        return EXIT_BROKE_DOWN;
    }
}

bool device_is_software(const ak_device_info *info)
{
    return info->kind == AK_DEVICE_SOFTWARE;
}

const char *device_backend(const ak_device_info *info)
{
    return info->api == AK_API_VULKAN ? "vulkan" : "opencl";
}

bool target_runs(const target *where, ak_operation id)
{
    return !where->off_reason && (where->operations >> id & 1U);
}

bool fleet_device_has_target(const fleet *group, const fleet_device *member)
{
    for (size_t index = 0; index < group->target_count; index++) {
        if (group->targets[index].on == member && !group->targets[index].off_reason) {
            return true;
        }
    }
    return false;
}

static void add_target(fleet *group, fleet_device *member, ak_operation id,
                       const ak_variant_info *variant)
{
    for (size_t index = 0; index < group->target_count; index++) {
        target *known = &group->targets[index];
        if (known->on == member && strcmp(known->variant, variant->name) == 0 &&
            !known->off_reason == !variant->unavailable_reason) {
            known->operations |= 1U << id;
            return;
        }
    }
    group->targets = reallocate(group->targets, group->target_count + 1, sizeof *group->targets);
    group->targets[group->target_count++] =
        (target){member, variant->name, 1U << id, variant->unavailable_reason};
}

static ak_status add_targets(fleet *group, fleet_device *member, uint32_t device_index,
                             const char *wanted)
{
    ak_status status = AK_OK;
    for (const library_operation *kind = library_operations; kind->id && status == AK_OK; kind++) {
        uint32_t count = 0;
        status = ak_context_count_variants(group->context, device_index, kind->id, &count);
        for (uint32_t index = 0; index < count && status == AK_OK; index++) {
            ak_variant_info variant = {.struct_size = sizeof variant};
            status = ak_context_get_variant_info(group->context, device_index, kind->id, index,
                                                 &variant);
            if (status == AK_OK && (wanted ? strcmp(wanted, variant.name) == 0
                                           : !(variant.flags & AK_VARIANT_MANUAL))) {
                add_target(group, member, kind->id, &variant);
            }
        }
    }
    return status;
}

/* Whether any device, selected or not, has a variant of this name: if not, it is a typing error. */
static bool variant_exists(ak_context *context, const char *name)
{
    fleet probe = {.context = context};
    uint32_t count = 0;
    (void)ak_context_count_devices(context, &count);
    for (uint32_t index = 0; index < count; index++) {
        (void)add_targets(&probe, NULL, index, name);
    }
    free(probe.targets);
    return probe.target_count > 0;
}

static exit_status explain_no_target(const fleet *group, const char *variant)
{
    if (variant && !variant_exists(group->context, variant)) {
        failure_set("no device here has a variant \"%s\"; `attnkit devices` lists them", variant);
        return EXIT_BAD_INPUT;
    }
    failure_set("no selected device can run %s", variant ? variant : "any variant");
    for (const target *off = group->targets; off < group->targets + group->target_count; off++) {
        failure_set("%s\n  %s %s: %s", failure_message(), off->on->info.id, off->variant,
                    off->off_reason);
    }
    return EXIT_NOTHING_RAN;
}

exit_status fleet_create(fleet *group, ak_context *context, const char *selector,
                         const char *variant)
{
    uint32_t indices[MAX_DEVICES];
    uint32_t count = 0;
    *group = (fleet){.context = context, .devices = allocate(MAX_DEVICES, sizeof(fleet_device))};
    ak_status status = ak_context_select_devices(context, selector, indices, MAX_DEVICES, &count);
    while (status == AK_OK && group->device_count < count && group->device_count < MAX_DEVICES) {
        uint32_t index = indices[group->device_count];
        fleet_device *member = &group->devices[group->device_count++];
        member->info.struct_size = sizeof member->info;
        status = ak_context_get_device_info(context, index, &member->info);
        if (status == AK_OK) {
            status = add_targets(group, member, index, variant);
        }
    }
    if (noting_failure(status) != AK_OK) {
        return exit_status_of(status);
    }
    for (size_t index = 0; index < group->target_count; index++) {
        if (!group->targets[index].off_reason) {
            return EXIT_PASSED;
        }
    }
    return explain_no_target(group, variant);
}

ak_status fleet_open_device(ak_context *context, fleet_device *member)
{
    ak_status status = AK_OK;
    if (!member->device) {
        status = ak_device_open(context, member->info.id, &member->device);
    }
    if (status == AK_OK && !member->stream) {
        status = ak_stream_create(member->device, NULL, &member->stream);
    }
    return noting_failure(status);
}

void fleet_close_device(fleet_device *member)
{
    ak_stream_destroy(member->stream);
    ak_device_close(member->device);
    member->stream = NULL;
    member->device = NULL;
}

void fleet_free(fleet *group)
{
    for (size_t index = 0; index < group->device_count; index++) {
        fleet_close_device(&group->devices[index]);
    }
    free(group->devices);
    free(group->targets);
    *group = (fleet){0};
}
