#include "fleet/fleet.h"

#include "isolation/worker.h"
#include "operation/trial.h"

#include <stdlib.h>
#include <string.h>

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
    if (device_is_foreign(info)) {
        return info->id;
    }
    return info->api == AK_API_VULKAN ? "vulkan" : "opencl";
}

bool device_is_foreign(const ak_device_info *info)
{
    return info->api != AK_API_VULKAN && info->api != AK_API_OPENCL;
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

/* A driver may number its devices differently in each process. */
static ak_status check_identity(const fleet_device *member)
{
    ak_device_info opened = {.struct_size = sizeof opened};
    ak_status status = noting_failure(ak_device_get_info(member->device, &opened));
    if (status == AK_OK && member->info.name && strcmp(opened.name, member->info.name) != 0) {
        failure_set("%s was \"%s\" when the devices were listed, and is now \"%s\"",
                    member->info.id, member->info.name, opened.name);
        return AK_ERROR_NO_DEVICE;
    }
    return status;
}

ak_status fleet_open_device(ak_context *context, fleet_device *member)
{
    if (member->device && member->stream) {
        return AK_OK;
    }
    task opening = task_named(0, member->info.id, NULL, "opening the device");
    if (!task_may_run(&opening)) {
        return AK_ERROR_DEVICE_LOST;
    }
    ak_status status = AK_OK;
    task_enter(&opening);
    if (!member->device) {
        status = noting_failure(ak_device_open(context, member->info.id, &member->device));
    }
    THEN(status, check_identity(member));
    THEN(status, noting_failure(ak_stream_create(member->device, NULL, &member->stream)));
    task_leave();
    return status;
}

void fleet_close_device(fleet_device *member)
{
    task closing = task_named(0, NULL, NULL, "closing %s", member->device ? member->info.id : "");
    if (member->device && !task_was_lost(&closing)) {
        task_enter(&closing);
        ak_stream_destroy(member->stream);
        ak_device_close(member->device);
        task_leave();
    }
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
