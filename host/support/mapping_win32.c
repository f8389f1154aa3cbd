#include "support/mapping.h"

#include "support/failure.h"

#include <io.h>
#include <windows.h>

bool system_map_file(FILE *file, size_t size_bytes, byte_span *mapping)
{
    HANDLE section =
        CreateFileMappingW((HANDLE)_get_osfhandle(_fileno(file)), NULL, PAGE_READONLY, 0, 0, NULL);
    const void *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size_bytes) : NULL;
    unsigned long error = GetLastError();
    if (section) {
        CloseHandle(section);
    }
    *mapping = (byte_span){data, data ? size_bytes : 0};
    return data || FAIL("it cannot be mapped into memory: Windows error %lu", error);
}

void system_unmap_file(byte_span *mapping)
{
    if (mapping->data) {
        UnmapViewOfFile(mapping->data);
    }
    *mapping = (byte_span){0};
}
