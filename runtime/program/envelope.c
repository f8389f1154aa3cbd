#include "program/envelope.h"

#include <string.h>

#include <xxhash.h>

#include "base/arithmetic.h"

#define MAGIC "attnkit"

enum {
    FORMAT_VERSION = 1
};

/* In the host's byte order. The payload follows, so that it is aligned; then the note and key. */
typedef struct envelope_header {
    char magic[sizeof MAGIC];
    uint64_t checksum; /* of everything after this field */
    uint32_t version;
    uint32_t build_failed;
    uint64_t payload_bytes, note_bytes, key_bytes;
} envelope_header;

static uint64_t checksum_of(const ak_bytes *file)
{
    const size_t start = offsetof(envelope_header, version);
    return XXH3_64bits((const char *)file->data + start, file->size - start);
}

static char *put(char *at, const void *data, size_t size_bytes)
{
    if (size_bytes > 0)
        memcpy(at, data, size_bytes);
    return at + size_bytes;
}

ak_status ak_envelope_seal(const char *key, const ak_cache_entry *entry, ak_bytes *file)
{
    envelope_header header = {.magic = MAGIC,
                              .version = FORMAT_VERSION,
                              .build_failed = entry->build_failed,
                              .payload_bytes = entry->payload.size,
                              .note_bytes = entry->note.size,
                              .key_bytes = strlen(key)};
    file->size = sizeof header + entry->payload.size + entry->note.size + strlen(key);
    file->data = ak_allocate(file->size, 1);
    if (!file->data)
        return AK_ERROR_OUT_OF_MEMORY;
    char *at = put(file->data, &header, sizeof header);
    at = put(at, entry->payload.data, entry->payload.size);
    at = put(at, entry->note.data, entry->note.size);
    put(at, key, strlen(key));
    header.checksum = checksum_of(file);
    put(file->data, &header, sizeof header);
    return AK_OK;
}

ak_status ak_envelope_open(const char *key, const ak_bytes *file, ak_cache_entry *entry)
{
    envelope_header header;
    if (file->size < sizeof header)
        return ak_fail(AK_ERROR_INVALID, "it is shorter than a header");
    memcpy(&header, file->data, sizeof header);
    if (memcmp(header.magic, MAGIC, sizeof MAGIC) != 0 || header.version != FORMAT_VERSION)
        return ak_fail(AK_ERROR_INVALID, "it is not in this version's format");
    if (ak_saturating_add(ak_saturating_add(header.payload_bytes, header.note_bytes),
                          header.key_bytes) != file->size - sizeof header)
        return ak_fail(AK_ERROR_INVALID, "its length is wrong");
    if (header.checksum != checksum_of(file))
        return ak_fail(AK_ERROR_INVALID, "its checksum is wrong");

    char *payload = (char *)file->data + sizeof header;
    char *note = payload + header.payload_bytes;
    if (header.key_bytes != strlen(key) || memcmp(note + header.note_bytes, key, strlen(key)) != 0)
        return ak_fail(AK_ERROR_INVALID, "it belongs to another program or driver");
    *entry = (ak_cache_entry){.build_failed = header.build_failed != 0,
                              .payload = {payload, (size_t)header.payload_bytes},
                              .note = {note, (size_t)header.note_bytes}};
    return AK_OK;
}
