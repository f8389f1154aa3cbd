#include "files/npz.h"

#include "support/system.h"

#include <zip.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DIRECTORY_BYTES = 16 << 20,
    END_SEARCH_BYTES = 65 << 10, /* libzip reads up to this much to find the directory */
    FIRST_STEP_BYTES = 1 << 16,
    MAX_STEP_BYTES = 1 << 30 /* zlib counts in 32 bits */
};

/* libzip keeps the whole directory in memory, so it reads through this, which can stop it. */
typedef struct zip_input {
    FILE *file;
    uint64_t file_bytes, offset_bytes, read_bytes, allowed_bytes;
    zip_error_t error;
} zip_input;

static uint64_t smaller(uint64_t first, uint64_t second)
{
    return first < second ? first : second;
}

static zip_int64_t serve(void *user, void *data, zip_uint64_t size_bytes, zip_source_cmd_t command)
{
    zip_input *input = user;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&input->error, data, size_bytes);
    case ZIP_SOURCE_STAT:
        *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE, .size = input->file_bytes};
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)input->offset_bytes;
    case ZIP_SOURCE_SEEK: {
        zip_int64_t offset_bytes = zip_source_seek_compute_offset(
            input->offset_bytes, input->file_bytes, data, size_bytes, &input->error);
        input->offset_bytes = offset_bytes < 0 ? input->offset_bytes : (uint64_t)offset_bytes;
        return offset_bytes < 0 ? -1 : 0;
    }
    case ZIP_SOURCE_READ:
        size_bytes = smaller(size_bytes, input->file_bytes - input->offset_bytes);
        input->read_bytes += size_bytes;
        if (input->read_bytes > input->allowed_bytes ||
            !system_read_at(input->file, input->offset_bytes, data, (size_t)size_bytes)) {
            zip_error_set(&input->error, ZIP_ER_READ, 0);
            return -1;
        }
        input->offset_bytes += size_bytes;
        return (zip_int64_t)size_bytes;
    default:
        return 0;
    }
}

/* For zip_discard. */
static zip_t *open_archive(zip_input *input)
{
    zip_error_t error;
    zip_error_init(&error);
    input->allowed_bytes = MAX_DIRECTORY_BYTES + END_SEARCH_BYTES;
    zip_source_t *source = zip_source_function_create(serve, input, &error);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    if (!zip) {
        zip_source_free(source);
        failure_set("it is truncated, damaged or no .npz file (%s)", zip_error_strerror(&error));
        if (input->read_bytes > input->allowed_bytes) {
            failure_set("its zip directory is larger than %d MiB, which is the limit",
                        MAX_DIRECTORY_BYTES >> 20);
        }
    }
    input->allowed_bytes = UINT64_MAX;
    zip_error_fini(&error);
    return zip;
}

/* The buffer grows with what comes out, so a size that is a lie costs nothing. Asking for a byte
 * past the member's end has its checksum tested. */
static bool read_member(zip_file_t *member, const stored_tensor *stored, uint64_t wanted,
                        uint8_t **bytes)
{
    uint64_t asked = wanted + (wanted == stored->unpacked_bytes);
    uint64_t done = 0;
    for (zip_int64_t count = 1; count > 0 && done < asked; done += (uint64_t)count) {
        uint64_t step = smaller(smaller(done + FIRST_STEP_BYTES, MAX_STEP_BYTES), asked - done);
        if (!stored_grow(bytes, done + step)) {
            return false;
        }
        count = zip_fread(member, *bytes + done, step);
        if (count < 0) {
            return FAIL("it is truncated or damaged (%s)", zip_file_strerror(member));
        }
    }
    return done == wanted || FAIL("it does not unpack to the %" PRIu64
                                  " bytes that it claims, so it is truncated or damaged",
                                  stored->unpacked_bytes);
}

/* The first `wanted` unpacked bytes, which the caller frees in any event. */
static bool unpack_start(zip_t *zip, const stored_tensor *stored, uint64_t wanted, uint8_t **bytes)
{
    zip_file_t *member = zip_fopen_index(zip, stored->member_index, 0);
    if (!member) {
        return FAIL("it cannot be unpacked (%s)", zip_strerror(zip));
    }
    bool unpacked = read_member(member, stored, wanted, bytes);
    (void)zip_fclose(member);
    return unpacked;
}

static bool unpack(FILE *file, uint64_t file_bytes, const stored_tensor *stored, uint8_t **bytes)
{
    zip_input input = {.file = file, .file_bytes = file_bytes};
    zip_t *zip = open_archive(&input);
    bool unpacked = zip && unpack_start(zip, stored, stored->unpacked_bytes, bytes);
    zip_discard(zip);
    return unpacked;
}

static bool describe_member(zip_t *zip, const zip_stat_t *entry, uint64_t *unclaimed_bytes,
                            stored_tensor *stored)
{
    if (entry->comp_size > *unclaimed_bytes) {
        return FAIL("its bytes overlap another tensor's, or the archive is truncated");
    }
    *unclaimed_bytes -= entry->comp_size;
    stored->unpack = unpack;
    stored->member_index = entry->index;
    stored->packed_bytes = entry->comp_size;
    stored->unpacked_bytes = entry->size;
    uint8_t *header = NULL;
    bool valid = unpack_start(zip, stored, smaller(entry->size, NPY_MAX_HEADER_BYTES), &header) &&
                 npy_parse_header(header, entry->size, &stored->format);
    free(header);
    return valid;
}

static bool add_members(zip_t *zip, uint64_t unclaimed_bytes, const char *path, stored_list *list)
{
    zip_stat_t entry;
    for (uint64_t index = 0; zip_stat_index(zip, index, ZIP_FL_ENC_RAW, &entry) == 0; index++) {
        if (glob_matches("*.pkl", entry.name)) {
            return FAIL("it holds pickled Python objects, as torch.save writes, which are never "
                        "loaded; save it with safetensors.torch.save_file");
        }
        if (!glob_matches("*.npy", entry.name) || glob_matches("__MACOSX/*", entry.name)) {
            continue;
        }
        stored_tensor *stored = stored_list_add(list, path, entry.name, strlen(entry.name) - 4);
        if (!stored) {
            return false;
        }
        if (!describe_member(zip, &entry, &unclaimed_bytes, stored)) {
            return FAIL("tensor %.80s: %s", text_string(&stored->name), failure_message());
        }
    }
    return true;
}

bool npz_list(FILE *file, uint64_t file_bytes, const char *path, stored_list *list)
{
    zip_input input = {.file = file, .file_bytes = file_bytes};
    zip_t *zip = open_archive(&input);
    bool listed = zip && add_members(zip, file_bytes, path, list);
    zip_discard(zip);
    return listed;
}
