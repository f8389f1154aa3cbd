#include "files/shard.h"

#include "support/mapping.h"
#include "support/random.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    PATH_BYTES = 4096
};

static int32_t token_at(const shard *tokens, uint64_t index)
{
    const npy_header *header = &tokens->header;
    const uint8_t *data = (const uint8_t *)tokens->file.data + header->data_offset_bytes;
    return (int32_t)(uint32_t)npy_element_bits(header, data + npy_storage_index(header, index) *
                                                                  sizeof(int32_t));
}

static bool map_shard(shard *tokens, const char *path)
{
    uint64_t size_bytes = 0;
    FILE *file = system_open_file(path, &size_bytes);
    if (!file) {
        return false;
    }
    bool mapped = (size_bytes > 0 || FAIL("it is empty")) &&
                  system_map_file(file, (size_t)size_bytes, &tokens->file);
    (void)fclose(file);
    return mapped && npy_parse_header(tokens->file.data, tokens->file.size_bytes, &tokens->header);
}

static bool check_tokens(const shard *tokens, uint64_t least_tokens, int32_t vocabulary_size)
{
    const npy_header *header = &tokens->header;
    if (header->kind != 'i' || header->element_bytes != sizeof(int32_t)) {
        return FAIL("its type is %s, but tokens must be int32", header->type_name);
    }
    if (header->element_count < least_tokens) {
        return FAIL("it is too short: it has %" PRIu64 " tokens, and %" PRIu64 " are needed",
                    header->element_count, least_tokens);
    }
    for (uint64_t index = 0; index < header->element_count; index++) {
        int32_t token = token_at(tokens, index);
        if (token < 0 || token >= vocabulary_size) {
            return FAIL("the token %" PRId32 " at index %" PRIu64
                        " is out of range: the vocabulary is 0 to %" PRId32,
                        token, index, vocabulary_size - 1);
        }
    }
    return true;
}

bool shard_open(shard *tokens, const char *path, uint64_t least_tokens, int32_t vocabulary_size)
{
    return (map_shard(tokens, path) && check_tokens(tokens, least_tokens, vocabulary_size)) ||
           FAIL("shard %s: %s", path, failure_message());
}

/* Where a mapped file can be removed at once, an interrupted run leaves nothing behind. */
static void remove_generated(shard *tokens)
{
    if (tokens->path.bytes && (remove(tokens->path.bytes) == 0 || !tokens->file.data)) {
        system_remove_directory(tokens->directory.bytes);
        text_free(&tokens->directory);
        text_free(&tokens->path);
    }
}

bool shard_generate(shard *tokens, uint64_t seed, int64_t count, int32_t vocabulary_size)
{
    char directory[PATH_BYTES];
    if (!system_make_temporary_directory(directory, sizeof directory)) {
        return false;
    }
    text_add(&tokens->directory, "%s", directory);
    text_add(&tokens->path, "%s/tokens.npy", directory);
    int32_t *values = allocate((size_t)count, sizeof *values);
    for (int64_t index = 0; index < count; index++) {
        values[index] = (int32_t)(random_bits(seed, (uint64_t)index) % (uint64_t)vocabulary_size);
    }
    text header = {0};
    npy_add_header(&header, "<i4", 1, &count);
    const byte_span spans[] = {{header.bytes, header.length},
                               {values, (size_t)count * sizeof *values}};
    bool written = system_write_file(tokens->path.bytes, spans, COUNT_OF(spans));
    text_free(&header);
    free(values);
    bool opened =
        written && shard_open(tokens, tokens->path.bytes, (uint64_t)count, vocabulary_size);
    remove_generated(tokens);
    return opened;
}

bool shard_read(const shard *tokens, uint64_t offset, uint64_t count, int32_t *window)
{
    uint64_t total = tokens->header.element_count;
    if (offset > total || count > total - offset) {
        return FAIL("%" PRIu64 " tokens at offset %" PRIu64
                    " pass the end of the shard, which has %" PRIu64,
                    count, offset, total);
    }
    for (uint64_t index = 0; index < count; index++) {
        window[index] = token_at(tokens, offset + index);
    }
    return true;
}

void shard_close(shard *tokens)
{
    system_unmap_file(&tokens->file);
    remove_generated(tokens);
    *tokens = (shard){0};
}
