/* A shard of tokens: an int32 .npy file of any shape, mapped and read in row-major order. */
#ifndef HOST_FILES_SHARD_H
#define HOST_FILES_SHARD_H

#include "files/npy.h"
#include "support/system.h"

/* Starts zeroed. Call shard_close in any event. */
typedef struct shard {
    byte_span file;
    npy_header header;
    text directory, path; /* of a generated file, which closing removes */
} shard;

/* Refuses a file of fewer than `least_tokens`, or with a token outside the vocabulary. */
bool shard_open(shard *tokens, const char *path, uint64_t least_tokens, int32_t vocabulary_size);

/* Writes seeded tokens to a temporary file, and opens that. */
bool shard_generate(shard *tokens, uint64_t seed, int64_t count, int32_t vocabulary_size);

bool shard_read(const shard *tokens, uint64_t offset, uint64_t count, int32_t *window);

void shard_close(shard *tokens);

#endif
