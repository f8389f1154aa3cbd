#include "files/catalog.h"

#include "files/npz.h"
#include "files/safetensors.h"
#include "support/system.h"

#include <stdlib.h>
#include <string.h>

static bool list_npy(FILE *file, uint64_t file_bytes, const char *path, stored_list *list)
{
    const char *name = path;
    for (const char *at = path; *at; at++) {
        name = *at == '/' || *at == '\\' ? at + 1 : name;
    }
    stored_tensor *stored =
        stored_list_add(list, path, name, strlen(name) - (glob_matches("*.npy", name) ? 4 : 0));
    if (!stored) {
        return false;
    }
    stored->packed_bytes = file_bytes;
    stored->unpacked_bytes = file_bytes;
    uint8_t header[NPY_MAX_HEADER_BYTES];
    return system_read_at(file, 0, header,
                          file_bytes < sizeof header ? (size_t)file_bytes : sizeof header) &&
           npy_parse_header(header, file_bytes, &stored->format);
}

static bool list_file(FILE *file, uint64_t file_bytes, const char *path, stored_list *list)
{
    uint8_t start[9] = {0};
    if (file_bytes == 0) {
        return FAIL("it is empty: too few bytes for any tensor");
    }
    if (!system_read_at(file, 0, start,
                        file_bytes < sizeof start ? (size_t)file_bytes : sizeof start)) {
        return false;
    }
    /* A safetensors file starts with a small number in 8 bytes, which could spell anything. */
    if (start[8] == '{' && memcmp(start + 4, "\0\0\0", 4) == 0) {
        return safetensors_list(file, file_bytes, path, list);
    }
    if (start[0] == 0x80 && start[1] >= 2 && start[1] <= 5 && start[2] != 0) {
        return FAIL("it holds pickled Python objects, which are never loaded; save it as "
                    "safetensors, .npy or .npz");
    }
    if (memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "PK\5\6", 4) == 0) {
        return npz_list(file, file_bytes, path, list);
    }
    if (memcmp(start, "\x93NUMPY", 6) == 0 || glob_matches("*.npy", path)) {
        return list_npy(file, file_bytes, path, list);
    }
    return (glob_matches("*.npz", path) ? npz_list : safetensors_list)(file, file_bytes, path,
                                                                       list);
}

static bool add_file(const char *path, stored_list *list)
{
    uint64_t file_bytes = 0;
    size_t count_before = list->count;
    FILE *file = system_open_file(path, &file_bytes);
    bool listed = file && list_file(file, file_bytes, path, list) &&
                  (list->count > count_before || FAIL("it holds no tensor"));
    if (file) {
        (void)fclose(file);
    }
    return listed || FAIL("%s: %s", path, failure_message());
}

typedef struct folder_listing {
    const char *folder;
    stored_list files; /* only their paths are set */
    bool overflowed;
} folder_listing;

static void note_file(void *user, const char *name)
{
    folder_listing *listing = user;
    if (name[0] != '.' && glob_matches("*.npy", name)) {
        stored_tensor *added = stored_list_add(&listing->files, listing->folder, "", 0);
        listing->overflowed |= !added;
        if (added) {
            text_add(&added->path, "%s%s", glob_matches("*/", listing->folder) ? "" : "/", name);
        }
    }
}

static int compare_paths(const void *first, const void *second)
{
    return strcmp(((const stored_tensor *)first)->path.bytes,
                  ((const stored_tensor *)second)->path.bytes);
}

bool catalog_add(const char *path, stored_list *list)
{
    folder_listing listing = {.folder = path};
    if (!system_list_directory(path, note_file, &listing)) {
        return add_file(path, list);
    }
    if (listing.files.count == 0) {
        return FAIL("%s: it is a directory with no .npy file", path);
    }
    qsort(listing.files.items, listing.files.count, sizeof *listing.files.items, compare_paths);
    bool listed = !listing.overflowed || FAIL("%s: %s", path, failure_message());
    for (size_t index = 0; listed && index < listing.files.count; index++) {
        listed = add_file(listing.files.items[index].path.bytes, list);
    }
    stored_list_free(&listing.files);
    return listed;
}
