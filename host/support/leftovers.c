#include "support/leftovers.h"

#include "support/interrupt.h"
#include "support/system.h"
#include "support/text.h"

#include <inttypes.h>

enum {
    PATH_BYTES = 4096
};

static char cache_folder[PATH_BYTES], tuning_file[PATH_BYTES];

static void watch(char *place, const char *path)
{
    interrupt_hold();
    (void)snprintf(place, PATH_BYTES, "%s", path ? path : "");
    interrupt_release();
}

void leftovers_watch_cache(const char *folder)
{
    watch(cache_folder, folder);
}

void leftovers_watch_tuning_file(const char *path)
{
    watch(tuning_file, path);
}

typedef struct sweep {
    const char *folder;
    const char *glob;
} sweep;

static void remove_if_matching(void *user, const char *name)
{
    const sweep *wanted = user;
    if (glob_matches(wanted->glob, name)) {
        text path = {0};
        text_add(&path, "%s/%s", wanted->folder, name);
        system_remove_file(path.bytes);
        text_free(&path);
    }
}

/* The library writes NAME.PROCESS-COUNT-CLOCK.tmp, in hexadecimal, and then renames it. */
static void remove_temporaries(const char *folder, const char *name_glob, uint32_t process_id)
{
    text glob = {0};
    text_add(&glob, "%s.%" PRIx32 "-*-*.tmp", name_glob, process_id);
    (void)system_list_directory(folder, remove_if_matching, &(sweep){folder, glob.bytes});
    text_free(&glob);
}

void leftovers_remove(uint32_t process_id)
{
    if (cache_folder[0]) {
        remove_temporaries(cache_folder, "*.akc", process_id);
    }
    if (tuning_file[0]) {
        text folder = {0};
        const char *name = path_split(tuning_file, &folder);
        remove_temporaries(folder.bytes, name, process_id);
        text_free(&folder);
        text lock = {0};
        text_add(&lock, "%s.attnkit-lock", tuning_file);
        system_remove_idle_lock(lock.bytes);
        text_free(&lock);
    }
}

void leftovers_remove_folder(const char *folder)
{
    (void)system_list_directory(folder, remove_if_matching, &(sweep){folder, "*"});
    system_remove_directory(folder);
}
