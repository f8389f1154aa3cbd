/* Saving a tuning. */
#include <attnkit/tuning.h>
#include <string.h>

#include "base/files.h"
#include "ops/common/plan.h"
#include "profile/tuning_file.h"

ak_status ak_tuning_get_path(char *path, size_t capacity_bytes)
{
    AK_REQUIRE(path);
    char found[AK_PATH_BYTES];
    if (!ak_tuning_file_find(found))
        return ak_fail(
            AK_ERROR_IO,
            "there is no home directory for a tuning, and ATTNKIT_TUNING_FILE is not set");
    const size_t size_bytes = strlen(found) + 1;
    if (size_bytes > capacity_bytes)
        return ak_fail(AK_ERROR_INVALID, "capacity_bytes is %zu; the path needs %zu",
                       capacity_bytes, size_bytes);
    memcpy(path, found, size_bytes);
    return AK_OK;
}

ak_status ak_tuning_save(const ak_plan *plan, const char *path)
{
    AK_REQUIRE(plan);
    if (path && !path[0])
        return ak_fail(AK_ERROR_INVALID, "path is empty; name a file");
    if (plan->design->splits)
        return ak_fail(AK_ERROR_INVALID,
                       "the plan fixes options.splits, which suits one length and "
                       "cannot be saved; tune decode_groups_per_unit instead");
    if (plan->design->variant->manual)
        return ak_fail(AK_ERROR_INVALID, "variant %s is manual, so no tuning can prefer it",
                       plan->design->variant->name);
    char found[AK_PATH_BYTES];
    if (!path)
        AK_TRY(ak_tuning_get_path(found, sizeof found));
    const ak_tuning tuning = ak_plan_tuning(plan);
    return ak_tuning_file_update(path ? path : found, &plan->device->target.facts, &tuning);
}
