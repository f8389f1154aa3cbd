/* Checks of a caller's structs and fields, with messages that name the field, its value and the
 * rule. */
#ifndef AK_BASE_FIELDS_H
#define AK_BASE_FIELDS_H

#include <attnkit/attnkit.h>

#include "base/status.h"

/* Sets with one bit for each ak_dtype, for `allowed`. */
enum {
    AK_FLOAT_DTYPES = 1 << AK_F32 | 1 << AK_F16 | 1 << AK_BF16,
    AK_MASK_DTYPES = AK_FLOAT_DTYPES | 1 << AK_BOOL,
    AK_CACHE_DTYPES = INT32_MAX & ~(1 << AK_I32 | 1 << AK_BOOL)
};

ak_status ak_field_check_dtype(const char *name, uint32_t dtype, uint32_t allowed);
/* A row of a quantised type is whole blocks. */
ak_status ak_field_check_blocks(const char *name, int64_t size, uint32_t dtype);
ak_status ak_field_check_range(const char *name, int64_t value, int64_t min, int64_t max);
ak_status ak_field_check_flags(const char *name, uint32_t flags, uint32_t known);
ak_status ak_field_check_finite(const char *name, float value);

/* Copies a caller's struct into the library's own, which may be longer or shorter, by the
 * struct_size rules. `first_size` is the struct's size in the first release, the least accepted.
 * `name` is the argument's name in messages. A NULL `given` is an error. */
ak_status ak_struct_read(const char *name, const void *given, size_t first_size, void *own,
                         size_t own_size);

/* The other way: fills as much as the caller's struct_size has room for, and zeroes the rest. */
ak_status ak_struct_write(const char *name, void *given, size_t first_size, const void *own,
                          size_t own_size);

/* The same, by the field that was the `last` in the first release. */
#define AK_SIZES(own, last) \
    (size_t)((const char *)(&(own)->last + 1) - (const char *)(own)), own, sizeof *(own)
#define AK_STRUCT_READ(name, given, own, last) ak_struct_read(name, given, AK_SIZES(own, last))
#define AK_STRUCT_WRITE(name, given, own, last) ak_struct_write(name, given, AK_SIZES(own, last))

/* Returns AK_ERROR_INVALID from the calling function when an argument is NULL. */
#define AK_REQUIRE(argument)                                           \
    do {                                                               \
        if (!(argument))                                               \
            return ak_fail(AK_ERROR_INVALID, "%s is NULL", #argument); \
    } while (0)

#endif
