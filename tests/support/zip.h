/* Writes zip archives as numpy.savez does, and ones that lie. */
#ifndef TESTS_SUPPORT_ZIP_H
#define TESTS_SUPPORT_ZIP_H

#include "support/system.h"

typedef struct zip_member {
    const char *name;
    byte_span contents;
    bool deflated;
    bool repeats_previous;  /* it is only a second entry for the data of the one before */
    uint64_t claimed_bytes; /* in place of the contents' size, unless 0 */
} zip_member;

/* Sizes go in zip64 fields. */
bool zip_write(const char *path, const zip_member *members, size_t count);

#endif
