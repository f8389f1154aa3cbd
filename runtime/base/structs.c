/* The struct_size rules, by which callers and libraries of different ages work together. */
#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/fields.h"

/* No struct will grow this long, so a larger size was never set, and is not followed. */
enum {
    MAX_STRUCT_BYTES = 4096
};

static ak_status read_size(const char *name, const void *given, size_t first_size, uint32_t *size)
{
    if (!given)
        return ak_fail(AK_ERROR_INVALID, "%s is NULL", name);
    memcpy(size, given, sizeof *size);
    if (*size < first_size || *size > MAX_STRUCT_BYTES)
        return ak_fail(AK_ERROR_INVALID,
                       "%s.struct_size is %" PRIu32 "; set it to the struct's sizeof (%zu to %d)",
                       name, *size, first_size, MAX_STRUCT_BYTES);
    return AK_OK;
}

ak_status ak_struct_read(const char *name, const void *given, size_t first_size, void *own,
                         size_t own_size)
{
    uint32_t size;
    AK_TRY(read_size(name, given, first_size, &size));
    for (size_t index = own_size; index < size; index++)
        if (((const unsigned char *)given)[index] != 0)
            return ak_fail(AK_ERROR_UNSUPPORTED,
                           "%s sets a field at byte %zu, but attnkit %s knows only its first %zu "
                           "bytes; zero the field or use a newer library",
                           name, index, ak_version(), own_size);
    memset(own, 0, own_size);
    memcpy(own, given, AK_MIN(size, own_size));
    return AK_OK;
}

ak_status ak_struct_write(const char *name, void *given, size_t first_size, const void *own,
                          size_t own_size)
{
    uint32_t size;
    AK_TRY(read_size(name, given, first_size, &size));
    memset(given, 0, size);
    memcpy(given, own, AK_MIN(size, own_size));
    memcpy(given, &size, sizeof size);
    return AK_OK;
}
