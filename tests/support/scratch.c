#include "support/scratch.h"

#include "base/os.h"
#include "support/system.h"

static void keep_warning(void *user, ak_log_level level, const char *message)
{
    static ak_mutex lock = AK_MUTEX_INITIALIZER;
    scratch *place = user;
    if (level > AK_LOG_WARNING)
        return;
    ak_mutex_lock(&lock);
    place->warning_count++;
    snprintf(place->last_warning, sizeof place->last_warning, "%s", message);
    ak_mutex_unlock(&lock);
}

int scratch_set_up(void **state)
{
    static scratch place;
    place = (scratch){.logger = {keep_warning, &place}};
    *state = &place;
    /* Users' paths have spaces and letters beyond ASCII, so these do too. */
    const bool made = system_make_temporary_directory(place.parent, sizeof place.parent) &&
                      ak_path_join(place.directory, place.parent, "a t\xc3\xa9st") == AK_OK &&
                      ak_directory_create(place.directory) == AK_OK;
    return made ? 0 : -1;
}

static ak_status remove_tree(void *parent, const char *name)
{
    char path[AK_PATH_BYTES];
    ak_file_info info;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return AK_OK;
    AK_TRY(ak_path_join(path, parent, name));
    /* Removing comes first, so that a link is never followed. */
    if (ak_file_remove(path) == AK_OK)
        return AK_OK;
    AK_TRY(ak_directory_list(path, remove_tree, path));
    system_remove_directory(path);
    return ak_file_inspect(path, &info) ? AK_ERROR_IO : AK_OK;
}

int scratch_tear_down(void **state)
{
    scratch *place = *state;
    const ak_status status = ak_directory_list(place->parent, remove_tree, place->parent);
    system_remove_directory(place->parent);
    return status == AK_OK ? 0 : -1;
}

const char *scratch_path(scratch *place, const char *name)
{
    expect_ok(ak_path_join(place->path, place->directory, name));
    return place->path;
}

const char *scratch_write(scratch *place, const char *name, const char *text)
{
    expect_ok(ak_file_write(scratch_path(place, name), text, strlen(text)));
    return place->path;
}
