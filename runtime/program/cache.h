/* Compiled programs on disk, one file each, shared between threads and processes.
 * Any fault in loading or storing is logged, and is only a miss. */
#ifndef AK_PROGRAM_CACHE_H
#define AK_PROGRAM_CACHE_H

#include "program/envelope.h"

typedef struct ak_cache ak_cache;

/* With a NULL `directory` the cache only counts. The directory is made at the first store. */
ak_status ak_cache_create(const char *directory, uint64_t max_bytes, const ak_logger *logger,
                          ak_cache **cache);
void ak_cache_destroy(ak_cache *cache);

/* On a hit `entry` points into `file`, whose data the caller frees. */
bool ak_cache_load(ak_cache *cache, const char *key, ak_cache_entry *entry, ak_bytes *file);
void ak_cache_store(ak_cache *cache, const char *key, const ak_cache_entry *entry);

/* Counts a program as compiled, or as loaded from disk. */
void ak_cache_count(ak_cache *cache, bool compiled);

ak_status ak_cache_describe(ak_cache *cache, ak_cache_info *info);
ak_status ak_cache_remove_entries(ak_cache *cache);

#endif
