/* The cache's own files in a directory that may hold others. */
#ifndef AK_PROGRAM_CACHE_FILES_H
#define AK_PROGRAM_CACHE_FILES_H

#include "base/files.h"

/* Where the entry for `key` lives. `path` has AK_PATH_BYTES of room. */
ak_status ak_cache_files_path(const char *directory, const char *key, char *path);

/* In the rest, a directory that does not exist is an empty one. */
ak_status ak_cache_files_measure(const char *directory, uint32_t *count, uint64_t *size_bytes);

/* When the entries take more than `max_bytes`, removes the least recently used down to
 * `goal_bytes`, but never the one at `kept_path`. Also removes what killed writers left. */
ak_status ak_cache_files_trim(const char *directory, uint64_t max_bytes, uint64_t goal_bytes,
                              const char *kept_path, uint64_t *size_bytes);

ak_status ak_cache_files_clear(const char *directory);

#endif
