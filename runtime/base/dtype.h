/* The table of element types. ak_dtype_name and ak_dtype_bytes are public. */
#ifndef AK_BASE_DTYPE_H
#define AK_BASE_DTYPE_H

#include <stdbool.h>

#include <attnkit/attnkit.h>

enum {
    AK_MAX_BLOCK_BYTES = 64
};

typedef struct ak_dtype_row {
    const char *name;
    uint32_t block_elements; /* 1 unless it is quantised */
    uint32_t block_bytes;
    float (*put)(uint8_t *block, uint32_t index, uint32_t code); /* see kernels/formats/table.h */
} ak_dtype_row;

/* For what is no type: a row without a name, whose elements take no bytes. */
const ak_dtype_row *ak_dtype_row_of(uint32_t dtype);

static inline uint32_t ak_dtype_block_elements(uint32_t dtype)
{
    return ak_dtype_row_of(dtype)->block_elements;
}

static inline bool ak_dtype_is_quantised(uint32_t dtype)
{
    return ak_dtype_block_elements(dtype) > 1;
}

#endif
