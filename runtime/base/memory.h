/* Every host allocation of the library goes through here, so that a test can fail the Nth. */
#ifndef AK_BASE_MEMORY_H
#define AK_BASE_MEMORY_H

#include <stddef.h>

/* Zeroed memory, or NULL with the error message set. */
void *ak_allocate(size_t count, size_t size_bytes);
char *ak_copy_string(const char *text);
void ak_free(void *memory);

/* Bytes from ak_allocate that the holder frees. */
typedef struct ak_bytes {
    void *data;
    size_t size;
} ak_bytes;

#endif
