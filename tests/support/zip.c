#include "support/zip.h"

#include "support/failure.h"

#include <zlib.h>

#include <stdlib.h>
#include <string.h>

typedef struct placed_member {
    uint64_t start_bytes, packed_bytes;
} placed_member;

static void put_number(FILE *file, uint64_t value, int size_bytes)
{
    for (int index = 0; index < size_bytes; index++) {
        (void)fputc(index < 8 ? (int)(value >> 8 * index & 255) : 0, file);
    }
}

/* What a member's two headers have in common, up to the length of its name. */
static void put_description(FILE *file, const zip_member *member)
{
    put_number(file, 45, 4);
    put_number(file, member->deflated ? Z_DEFLATED : 0, 6);
    put_number(file, crc32_z(0, member->contents.data, member->contents.size_bytes), 4);
    put_number(file, UINT64_MAX, 8);
    put_number(file, strlen(member->name), 2);
}

static placed_member put_member(FILE *file, const zip_member *member)
{
    uLongf wrapped_bytes = member->deflated ? compressBound(member->contents.size_bytes) : 0;
    uint8_t *wrapped = allocate(wrapped_bytes, 1);
    byte_span packed = member->contents;
    /* zlib's own format is raw deflate between 2 bytes and 4. */
    if (member->deflated &&
        compress(wrapped, &wrapped_bytes, packed.data, packed.size_bytes) == Z_OK) {
        packed = (byte_span){wrapped + 2, wrapped_bytes - 6};
    }
    placed_member place = {(uint64_t)ftell(file), packed.size_bytes};
    (void)fputs("PK\3\4", file);
    put_description(file, member);
    put_number(file, 0, 2);
    (void)fputs(member->name, file);
    (void)fwrite(packed.data, 1, packed.size_bytes, file);
    free(wrapped);
    return place;
}

static void put_entry(FILE *file, const zip_member *member, placed_member place)
{
    (void)fputs("PK\1\2", file);
    put_number(file, 45, 2);
    put_description(file, member);
    put_number(file, 20, 12);
    put_number(file, place.start_bytes, 4);
    (void)fputs(member->name, file);
    put_number(file, 1, 2);
    put_number(file, 16, 2);
    put_number(file, member->claimed_bytes ? member->claimed_bytes : member->contents.size_bytes,
               8);
    put_number(file, place.packed_bytes, 8);
}

bool zip_write(const char *path, const zip_member *members, size_t count)
{
    FILE *file = fopen(path, "wb");
    if (!file) {
        return false;
    }
    placed_member *places = allocate(count, sizeof *places);
    for (size_t index = 0; index < count; index++) {
        places[index] =
            members[index].repeats_previous ? places[index - 1] : put_member(file, &members[index]);
    }
    uint64_t directory_start = (uint64_t)ftell(file);
    for (size_t index = 0; index < count; index++) {
        put_entry(file, &members[index], places[index]);
    }
    uint64_t directory_bytes = (uint64_t)ftell(file) - directory_start;
    (void)fputs("PK\5\6", file);
    put_number(file, 0, 4);
    put_number(file, count, 2);
    put_number(file, count, 2);
    put_number(file, directory_bytes, 4);
    put_number(file, directory_start, 6);
    free(places);
    return fclose(file) == 0;
}
