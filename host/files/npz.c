#include "files/npz.h"

#include "support/system.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    END_BYTES = 22,
    MAX_COMMENT_BYTES = 65535,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    ENTRY_BYTES = 46,
    LOCAL_BYTES = 30,
    MAX_DIRECTORY_BYTES = 16 << 20,
    ZIP64_FIELD = 1,
    FLAG_ENCRYPTED = 1,
    METHOD_STORED = 0,
    METHOD_DEFLATED = 8,
    MAX_DEFLATE_RATIO = 1032
};

typedef struct archive {
    FILE *file;
    const char *path;
    uint64_t file_bytes, directory_start, directory_bytes;
    uint64_t claimed_bytes; /* by the members so far */
} archive;

static uint64_t number_at(const uint8_t *record, size_t offset, int size_bytes)
{
    return npy_element_bits(&(npy_header){.element_bytes = size_bytes}, record + offset);
}

static bool damaged(const char *part)
{
    return FAIL("its zip %s is damaged", part);
}

static bool read_record(const archive *zip, uint64_t start, const char *signature, uint8_t *record,
                        size_t size_bytes)
{
    return start < zip->file_bytes && system_read_at(zip->file, start, record, size_bytes) &&
           memcmp(record, signature, 4) == 0;
}

static bool read_end(archive *zip, const uint8_t *tail, size_t tail_bytes)
{
    size_t after = tail_bytes;
    while (after >= END_BYTES && memcmp(tail + after - END_BYTES, "PK\5\6", 4) != 0) {
        after--;
    }
    if (after < END_BYTES) {
        return FAIL(
            "it starts as a zip archive but has no directory at its end, so it is truncated");
    }
    const uint8_t *end = tail + after - END_BYTES;
    zip->directory_bytes = number_at(end, 12, 4);
    zip->directory_start = number_at(end, 16, 4);
    if (end - tail >= LOCATOR_BYTES && memcmp(end - LOCATOR_BYTES, "PK\6\7", 4) == 0) {
        uint8_t end64[END64_BYTES];
        if (!read_record(zip, number_at(end - LOCATOR_BYTES, 8, 8), "PK\6\6", end64,
                         sizeof end64)) {
            return damaged("directory");
        }
        zip->directory_bytes = number_at(end64, 40, 8);
        zip->directory_start = number_at(end64, 48, 8);
    }
    return true;
}

static bool find_directory(archive *zip)
{
    size_t most = LOCATOR_BYTES + END_BYTES + MAX_COMMENT_BYTES;
    size_t tail_bytes = zip->file_bytes < most ? (size_t)zip->file_bytes : most;
    uint8_t *tail = allocate(tail_bytes, 1);
    bool found = system_read_at(zip->file, zip->file_bytes - tail_bytes, tail, tail_bytes) &&
                 read_end(zip, tail, tail_bytes);
    free(tail);
    if (found && (zip->directory_start > zip->file_bytes ||
                  zip->directory_bytes > zip->file_bytes - zip->directory_start)) {
        return FAIL("its zip directory lies past its end, so it is truncated or damaged");
    }
    return found && (zip->directory_bytes <= MAX_DIRECTORY_BYTES ||
                     FAIL("its zip directory has %" PRIu64 " bytes, and the limit is %d",
                          zip->directory_bytes, MAX_DIRECTORY_BYTES));
}

/* The zip64 field holds, in this order, those of the three whose 32 bits are all ones. */
static void apply_zip64(const uint8_t *extra, size_t extra_bytes, stored_tensor *stored)
{
    uint64_t *fields[] = {&stored->unpacked_bytes, &stored->packed_bytes, &stored->start_bytes};
    for (size_t at = 0; at + 4 <= extra_bytes;) {
        bool is_zip64 = number_at(extra, at, 2) == ZIP64_FIELD;
        size_t end = at + 4 + (size_t)number_at(extra, at + 2, 2);
        at += 4;
        for (size_t index = 0; is_zip64 && index < COUNT_OF(fields); index++) {
            if (*fields[index] == UINT32_MAX && at + 8 <= end && end <= extra_bytes) {
                *fields[index] = number_at(extra, at, 8);
                at += 8;
            }
        }
        at = end;
    }
}

static bool locate_data(archive *zip, stored_tensor *stored)
{
    uint8_t local[LOCAL_BYTES];
    if (!read_record(zip, stored->start_bytes, "PK\3\4", local, sizeof local)) {
        return damaged("entry");
    }
    stored->start_bytes += LOCAL_BYTES + number_at(local, 26, 2) + number_at(local, 28, 2);
    if (stored->start_bytes > zip->file_bytes ||
        stored->packed_bytes > zip->file_bytes - stored->start_bytes) {
        return FAIL("it claims %" PRIu64 " bytes of an archive of %" PRIu64 ", so it is truncated",
                    stored->packed_bytes, zip->file_bytes);
    }
    zip->claimed_bytes += stored->packed_bytes;
    if (zip->claimed_bytes > zip->file_bytes) {
        return FAIL("its bytes overlap another tensor's");
    }
    bool possible = stored->deflated
                        ? stored->unpacked_bytes / MAX_DEFLATE_RATIO <= stored->packed_bytes
                        : stored->unpacked_bytes == stored->packed_bytes;
    return possible || FAIL("it claims a size of %" PRIu64 " bytes, which its %" PRIu64
                            " bytes in the archive cannot hold",
                            stored->unpacked_bytes, stored->packed_bytes);
}

static bool describe_member(archive *zip, const uint8_t *entry, stored_tensor *stored)
{
    uint64_t method = number_at(entry, 10, 2);
    if (number_at(entry, 8, 2) & FLAG_ENCRYPTED) {
        return FAIL("it is encrypted");
    }
    if (method != METHOD_STORED && method != METHOD_DEFLATED) {
        return FAIL("it is compressed by method %" PRIu64 ", and only deflate is supported",
                    method);
    }
    stored->deflated = method == METHOD_DEFLATED;
    stored->has_checksum = true;
    stored->checksum = (uint32_t)number_at(entry, 16, 4);
    stored->packed_bytes = number_at(entry, 20, 4);
    stored->unpacked_bytes = number_at(entry, 24, 4);
    stored->start_bytes = number_at(entry, 42, 4);
    apply_zip64(entry + ENTRY_BYTES + number_at(entry, 28, 2), (size_t)number_at(entry, 30, 2),
                stored);
    return locate_data(zip, stored) && stored_read_npy_header(zip->file, stored);
}

static bool add_member(archive *zip, const uint8_t *entry, stored_list *list)
{
    static const char finder_folder[] = "__MACOSX/";
    const char *name = (const char *)entry + ENTRY_BYTES;
    size_t length = (size_t)number_at(entry, 28, 2);
    const char *suffix = length >= 4 ? name + length - 4 : "none";
    if (memcmp(suffix, ".pkl", 4) == 0) {
        return FAIL(
            "it holds pickled Python objects, as torch.save writes, which are never loaded; "
            "save it with safetensors.torch.save_file");
    }
    if (memcmp(suffix, ".npy", 4) != 0 ||
        (length >= sizeof finder_folder &&
         memcmp(name, finder_folder, sizeof finder_folder - 1) == 0)) {
        return true;
    }
    stored_tensor *stored = stored_list_add(list, zip->path, name, length - 4);
    return stored && (describe_member(zip, entry, stored) ||
                      FAIL("tensor %.80s: %s", text_string(&stored->name), failure_message()));
}

static bool add_members(archive *zip, const uint8_t *directory, stored_list *list)
{
    for (uint64_t at = 0; at < zip->directory_bytes;) {
        const uint8_t *entry = directory + at;
        if (zip->directory_bytes - at < ENTRY_BYTES || memcmp(entry, "PK\1\2", 4) != 0) {
            return damaged("directory");
        }
        at += ENTRY_BYTES + number_at(entry, 28, 2) + number_at(entry, 30, 2) +
              number_at(entry, 32, 2);
        if (at > zip->directory_bytes) {
            return damaged("directory");
        }
        if (!add_member(zip, entry, list)) {
            return false;
        }
    }
    return true;
}

bool npz_list(FILE *file, uint64_t file_bytes, const char *path, stored_list *list)
{
    archive zip = {.file = file, .path = path, .file_bytes = file_bytes};
    if (!find_directory(&zip)) {
        return false;
    }
    uint8_t *directory = allocate((size_t)zip.directory_bytes, 1);
    bool listed =
        system_read_at(file, zip.directory_start, directory, (size_t)zip.directory_bytes) &&
        add_members(&zip, directory, list);
    free(directory);
    return listed;
}
