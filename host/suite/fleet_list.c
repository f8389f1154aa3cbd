/* Finds a fleet's devices and targets, once for all the processes of a command. */
#include "isolation/worker.h"
#include "operation/trial.h"
#include "ops/table.h"
#include "suite/parts.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEVICES = 64,
    API_COUNT = 2
};

static const char *const api_names[API_COUNT] = {"vulkan", "opencl"};

typedef struct fleet_request {
    const char *selector, *variant;
    bool names_api;
    bool is_unsafe[API_COUNT]; /* not to be loaded */
} fleet_request;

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
    for (size_t place = 0; library_operation(place) && status == AK_OK; place++) {
        const operation *kind = library_operation(place);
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

static exit_status explain_no_target(const fleet *group, const char *variant, bool sees_all)
{
    if (variant && sees_all && !variant_exists(group->context, variant)) {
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

/* In any letter case, as the library reads selectors. */
static bool starts_with(const char *string, const char *start)
{
    while (*start && tolower((unsigned char)*string) == tolower((unsigned char)*start)) {
        string++, start++;
    }
    return !*start;
}

static bool is_word(const char *selector, const char *word)
{
    return starts_with(selector, word) && strlen(selector) == strlen(word);
}

static bool names_api(const char *selector, const char *api)
{
    return starts_with(selector, api) && strchr(":", selector[strlen(api)]);
}

static bool has_name(ak_context *context, uint32_t index, const char *part)
{
    ak_device_info info = {.struct_size = sizeof info};
    bool found = false;
    if (ak_context_get_device_info(context, index, &info) == AK_OK) {
        for (const char *at = info.name; *at && !found; at++) {
            found = starts_with(at, part);
        }
    }
    return found;
}

/* The library loads every API for a selector that names none, so each safe one is asked by name. */
static ak_status select_by_api(ak_context *context, const fleet_request *request, uint32_t *indices,
                               uint32_t *count)
{
    const char *selector = request->selector;
    bool takes_one = is_word(selector, "auto");
    for (int api = 0; api < API_COUNT && !request->names_api; api++) {
        uint32_t found[MAX_DEVICES / API_COUNT];
        uint32_t found_count = 0;
        if (!request->is_unsafe[api]) {
            (void)ak_context_select_devices(context, api_names[api], found, COUNT_OF(found),
                                            &found_count);
        }
        for (uint32_t place = 0; place < found_count && place < COUNT_OF(found); place++) {
            if (takes_one ? *count == 0
                          : is_word(selector, "all") || has_name(context, found[place], selector)) {
                indices[(*count)++] = found[place];
            }
        }
    }
    failure_set("no driver that still works has a device that matches \"%s\"", selector);
    return *count > 0 ? AK_OK : AK_ERROR_NO_DEVICE;
}

static exit_status list_fleet(fleet *group, const fleet_request *request, bool by_api)
{
    uint32_t indices[MAX_DEVICES];
    uint32_t count = 0;
    ak_status status =
        by_api ? select_by_api(group->context, request, indices, &count)
               : noting_failure(ak_context_select_devices(group->context, request->selector,
                                                          indices, MAX_DEVICES, &count));
    while (status == AK_OK && group->device_count < count && group->device_count < MAX_DEVICES) {
        uint32_t index = indices[group->device_count];
        fleet_device *member = &group->devices[group->device_count++];
        member->info.struct_size = sizeof member->info;
        status = noting_failure(ak_context_get_device_info(group->context, index, &member->info));
        THEN(status, noting_failure(add_targets(group, member, index, request->variant)));
    }
    if (status != AK_OK) {
        return exit_status_of(status);
    }
    for (size_t index = 0; index < group->target_count; index++) {
        if (!group->targets[index].off_reason) {
            return EXIT_PASSED;
        }
    }
    return explain_no_target(group, request->variant, !by_api);
}

static void record_fleet(const task *choosing, const fleet *group, exit_status status)
{
    packet out = {0};
    packet_add_count(&out, status);
    packet_add_string(&out, failure_message());
    packet_add_count(&out, group->device_count);
    for (size_t index = 0; index < group->device_count; index++) {
        const ak_device_info *info = &group->devices[index].info;
        const char *strings[] = {
            info->id,           info->name, info->driver, info->profile, info->unusable_reason,
            info->choice_reason};
        packet_add(&out, info, sizeof *info);
        for (size_t string = 0; string < COUNT_OF(strings); string++) {
            packet_add_string(&out, strings[string]);
        }
    }
    packet_add_count(&out, group->target_count);
    for (size_t index = 0; index < group->target_count; index++) {
        const target *where = &group->targets[index];
        packet_add_count(&out, (uint64_t)(where->on - group->devices));
        packet_add_string(&out, where->variant);
        packet_add_count(&out, where->operations);
        packet_add_string(&out, where->off_reason);
    }
    task_record(choosing, out.bytes, out.size_bytes);
    packet_free(&out);
}

static exit_status recall_fleet(fleet *group, packet_reader *in)
{
    exit_status status = (exit_status)packet_take_count(in);
    failure_set("%s", packet_take_string(in));
    group->device_count = (size_t)packet_take_count(in);
    for (size_t index = 0; index < group->device_count; index++) {
        ak_device_info *info = &group->devices[index].info;
        const char **strings[] = {
            &info->id,           &info->name, &info->driver, &info->profile, &info->unusable_reason,
            &info->choice_reason};
        packet_take(in, info, sizeof *info);
        for (size_t string = 0; string < COUNT_OF(strings); string++) {
            *strings[string] = packet_take_string(in);
        }
    }
    group->target_count = (size_t)packet_take_count(in);
    group->targets = allocate(group->target_count, sizeof *group->targets);
    for (target *where = group->targets; where < group->targets + group->target_count; where++) {
        where->on = &group->devices[packet_take_count(in)];
        where->variant = packet_take_string(in);
        where->operations = (unsigned)packet_take_count(in);
        where->off_reason = packet_take_string(in);
    }
    return status;
}

/* Loads an API in a task of its own, so that a crash names it. False when that was lost. */
static bool try_api(ak_context *context, const char *api)
{
    task listing = task_named(0, NULL, NULL, "listing the %s devices", api);
    task_state state = task_recall_packet(&listing, NULL);
    if (state == TASK_DUE) {
        uint32_t count = 0;
        task_enter(&listing);
        (void)ak_context_select_devices(context, api, NULL, 0, &count);
        task_record(&listing, NULL, 0);
        task_leave();
    }
    return state != TASK_LOST;
}

static task_state choose(fleet *group, const fleet_request *request, bool by_api,
                         exit_status *status)
{
    task choosing =
        task_named(0, NULL, NULL, "choosing the devices%s", by_api ? ", one API at a time" : "");
    packet_reader in;
    task_state state = task_recall_packet(&choosing, &in);
    if (state == TASK_DONE) {
        *status = recall_fleet(group, &in);
    } else if (state == TASK_DUE) {
        task_enter(&choosing);
        *status = list_fleet(group, request, by_api);
        record_fleet(&choosing, group, *status);
        task_leave();
    }
    return state;
}

exit_status fleet_create(fleet *group, ak_context *context, const char *selector,
                         const char *variant)
{
    *group = (fleet){.context = context, .devices = allocate(MAX_DEVICES, sizeof(fleet_device))};
    fleet_request request = {.selector = selector ? selector : "auto", .variant = variant};
    for (int api = 0; api < API_COUNT; api++) {
        request.names_api |= names_api(request.selector, api_names[api]);
    }
    bool all_are_safe = true;
    for (int api = 0; api < API_COUNT; api++) {
        if (!request.names_api || names_api(request.selector, api_names[api])) {
            request.is_unsafe[api] = !try_api(context, api_names[api]);
            all_are_safe &= !request.is_unsafe[api];
        }
    }
    /* The library's own choice may run a kernel, to prove a preference, and so may be lost too. */
    exit_status status = EXIT_BROKE_DOWN;
    if (!all_are_safe || choose(group, &request, false, &status) == TASK_LOST) {
        (void)choose(group, &request, true, &status);
    }
    return status;
}
