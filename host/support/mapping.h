/* A file mapped into memory for reading. */
#ifndef HOST_SUPPORT_MAPPING_H
#define HOST_SUPPORT_MAPPING_H

#include "support/system.h"

/* `size_bytes` is the file's, and not 0. The mapping outlives the open file. */
bool system_map_file(FILE *file, size_t size_bytes, byte_span *mapping);

/* A zeroed span is left alone. */
void system_unmap_file(byte_span *mapping);

#endif
