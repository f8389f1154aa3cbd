/* Checks of single fields, with messages that name the field, its value and the rule. */
#ifndef AK_BASE_FIELDS_H
#define AK_BASE_FIELDS_H

#include <attnkit/attnkit.h>

/* Sets with one bit for each ak_dtype, for `allowed`. */
enum {
    AK_FLOAT_DTYPES = 1 << AK_F32 | 1 << AK_F16 | 1 << AK_BF16,
    AK_MASK_DTYPES = AK_FLOAT_DTYPES | 1 << AK_BOOL,
    AK_CACHE_DTYPES = AK_FLOAT_DTYPES | 1 << AK_Q8_0 | 1 << AK_Q4_0
};

ak_status ak_field_check_dtype(const char *name, uint32_t dtype, uint32_t allowed);
ak_status ak_field_check_range(const char *name, int64_t value, int64_t min, int64_t max);
ak_status ak_field_check_flags(const char *name, uint32_t flags, uint32_t known);
ak_status ak_field_check_finite(const char *name, float value);

#endif
