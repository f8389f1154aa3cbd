/* The format of a cache file. Drivers may crash on a damaged binary, so none gets past this. */
#ifndef AK_PROGRAM_ENVELOPE_H
#define AK_PROGRAM_ENVELOPE_H

#include <stdbool.h>

#include "base/memory.h"
#include "base/status.h"

/* Views of memory that belongs to someone else. */
typedef struct ak_cache_entry {
    bool build_failed; /* `payload` is then the compiler's message, not a binary */
    ak_bytes payload;
    ak_bytes note;
} ak_cache_entry;

/* The caller frees `file->data`. */
ak_status ak_envelope_seal(const char *key, const ak_cache_entry *entry, ak_bytes *file);

/* Points `entry` into `file`. AK_ERROR_INVALID unless that is a whole entry for this very key. */
ak_status ak_envelope_open(const char *key, const ak_bytes *file, ak_cache_entry *entry);

#endif
