#include "support/mapping.h"

#include "support/failure.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

bool system_map_file(FILE *file, size_t size_bytes, byte_span *mapping)
{
    void *data = mmap(NULL, size_bytes, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    if (data == MAP_FAILED) {
        return FAIL("it cannot be mapped into memory: %s", strerror(errno));
    }
    *mapping = (byte_span){data, size_bytes};
    return true;
}

void system_unmap_file(byte_span *mapping)
{
    if (mapping->data) {
        (void)munmap((void *)mapping->data, mapping->size_bytes);
    }
    *mapping = (byte_span){0};
}
