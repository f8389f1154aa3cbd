/* How much memory the host can give without swapping. */
#include "support/system.h"
#include "support/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LINE_BYTES = 4096
};

/* Copies what follows `label` on the first line that has it. */
static bool read_labelled(const char *path, const char *label, char *rest)
{
    FILE *file = fopen(path, "r");
    char line[LINE_BYTES];
    const char *found = NULL;
    while (file && !found && fgets(line, sizeof line, file)) {
        found = strstr(line, label);
    }
    if (found) {
        found += strlen(label);
        found += strspn(found, " ");
        (void)snprintf(rest, LINE_BYTES, "%.*s", (int)strcspn(found, "\n"), found);
    }
    if (file) {
        (void)fclose(file);
    }
    return found != NULL;
}

static uint64_t read_number(const char *folder, const char *name, const char *label,
                            uint64_t fallback)
{
    text path = {0};
    text_add(&path, "%s/%s", folder, name);
    char rest[LINE_BYTES];
    bool found = read_labelled(text_string(&path), label, rest) && isdigit((unsigned char)rest[0]);
    text_free(&path);
    return found ? strtoull(rest, NULL, 10) : fallback;
}

typedef struct group_files {
    const char *membership, *mount, *limit, *usage, *reclaimable;
} group_files;

/* A container's limit, which /proc/meminfo does not show, may be on any enclosing group. */
static uint64_t room_in_groups(const char *root, const group_files *files, uint64_t room)
{
    char group[LINE_BYTES];
    text path = {0};
    text_add(&path, "%s/proc/self/cgroup", root);
    bool more = read_labelled(text_string(&path), files->membership, group);
    text_free(&path);
    while (more) {
        text_add(&path, "%s%s%s", root, files->mount, group);
        uint64_t limit = read_number(text_string(&path), files->limit, "", UINT64_MAX);
        uint64_t used = read_number(text_string(&path), files->usage, "", 0);
        uint64_t cached = read_number(text_string(&path), "memory.stat", files->reclaimable, 0);
        text_free(&path);
        used -= cached < used ? cached : used;
        uint64_t left = limit > used ? limit - used : 0;
        room = left < room ? left : room;
        char *slash = strrchr(group, '/');
        more = slash != NULL;
        if (slash) {
            *slash = '\0';
        }
    }
    return room;
}

uint64_t system_available_memory_under(const char *root)
{
    static const group_files versions[] = {
        {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"},
        {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
         "total_inactive_file"}};
    /* Where the system does not tell, half of its memory is taken to be in use. */
    uint64_t half_kib = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2048;
    uint64_t room = 1024 * read_number(root, "proc/meminfo", "MemAvailable:", half_kib);
    for (size_t index = 0; index < COUNT_OF(versions); index++) {
        room = room_in_groups(root, &versions[index], room);
    }
    return room;
}

uint64_t system_available_memory_bytes(void)
{
    return system_available_memory_under("");
}
