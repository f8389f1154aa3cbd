/* Classes of element types. ak_dtype_name and ak_dtype_bytes are public. */
#ifndef AK_BASE_DTYPE_H
#define AK_BASE_DTYPE_H

#include <stdbool.h>

#include <attnkit/attnkit.h>

enum {
    AK_BLOCK_ELEMENTS = 32 /* of a quantised type */
};

static inline bool ak_dtype_is_quantised(uint32_t dtype)
{
    return dtype == AK_Q8_0 || dtype == AK_Q4_0;
}

#endif
