#include "base/fields.h"

#include <inttypes.h>
#include <math.h>

#include "base/dtype.h"

ak_status ak_field_check_dtype(const char *name, uint32_t dtype, uint32_t allowed)
{
    const char *given = ak_dtype_name(dtype);
    if (given && (allowed >> dtype & 1))
        return AK_OK;
    char names[128] = "";
    for (uint32_t other = 1; ak_dtype_name(other); other++)
        if (allowed >> other & 1)
            ak_append(names, sizeof names, "%s%s", names[0] ? ", " : "", ak_dtype_name(other));
    if (given)
        return ak_fail(AK_ERROR_INVALID, "%s is %s; it must be one of %s", name, given, names);
    return ak_fail(AK_ERROR_INVALID, "%s is %u; it must be one of %s", name, dtype, names);
}

ak_status ak_field_check_blocks(const char *name, int64_t size, uint32_t dtype)
{
    if (size % ak_dtype_block_elements(dtype))
        return ak_fail(AK_ERROR_INVALID, "%s is %" PRId64 "; with %s it must be a multiple of %u",
                       name, size, ak_dtype_name(dtype), ak_dtype_block_elements(dtype));
    return AK_OK;
}

ak_status ak_field_check_range(const char *name, int64_t value, int64_t min, int64_t max)
{
    if (value >= min && value <= max)
        return AK_OK;
    return ak_fail(AK_ERROR_INVALID, "%s is %" PRId64 "; it must be from %" PRId64 " to %" PRId64,
                   name, value, min, max);
}

ak_status ak_field_check_flags(const char *name, uint32_t flags, uint32_t known)
{
    if (flags & ~known)
        return ak_fail(AK_ERROR_INVALID, "%s has the bits 0x%x, which are none of its flags", name,
                       flags & ~known);
    return AK_OK;
}

ak_status ak_field_check_finite(const char *name, float value)
{
    if (isfinite(value))
        return AK_OK;
    return ak_fail(AK_ERROR_INVALID, "%s is %s; it must be finite", name,
                   isnan(value) ? "NaN" : "infinite");
}
