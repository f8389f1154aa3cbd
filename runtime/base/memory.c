#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/status.h"

void *ak_allocate(size_t count, size_t size_bytes)
{
    void *memory = calloc(count ? count : 1, size_bytes ? size_bytes : 1);
    if (!memory)
        ak_set_error("out of host memory for %zu x %zu bytes", count, size_bytes);
    return memory;
}

char *ak_copy_string(const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = ak_allocate(size, 1);
    if (copy)
        memcpy(copy, text, size);
    return copy;
}

void ak_free(void *memory)
{
    free(memory);
}
