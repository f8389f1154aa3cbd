#define _XOPEN_SOURCE 700
#include "support/scratch.h"

#include <ftw.h>
#include <stdlib.h>

#include "base/os.h"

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
    const char *parent = getenv("TMPDIR");
    place = (scratch){.logger = {keep_warning, &place}};
    /* Users' paths have spaces and letters beyond ASCII, so these do too. */
    snprintf(place.directory, sizeof place.directory, "%s/attnkit t\xc3\xa9st-XXXXXX",
             parent ? parent : "/tmp");
    *state = &place;
    return mkdtemp(place.directory) ? 0 : -1;
}

static int remove_visited(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

int scratch_tear_down(void **state)
{
    const scratch *place = *state;
    return nftw(place->directory, remove_visited, 8, FTW_DEPTH | FTW_PHYS);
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
