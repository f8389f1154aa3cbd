/* The storage types, converted on the host without the library's help. */
#ifndef HOST_TENSOR_ELEMENT_H
#define HOST_TENSOR_ELEMENT_H

#include <attnkit/attnkit.h>

#include <stdbool.h>

typedef struct element_type {
    const char *name;
    int block_elements; /* 1 unless quantised */
    uint8_t block_bytes;
    int precision_bits; /* of a floating type, the hidden bit included; otherwise 0 */
    int min_exponent;   /* its smallest normal value is 2 to this power */
    /* `count` is a whole number of blocks. Encoding gives what appending to a cache must store. */
    void (*decode)(const uint8_t *bytes, int64_t count, double *values);
    void (*encode)(const double *values, int64_t count, uint8_t *bytes);
} element_type;

/* NULL beyond the last ak_dtype. */
const element_type *element_type_of(ak_dtype dtype);

/* 0 when no type has that name. */
ak_dtype element_type_named(const char *name);

bool element_is_floating(ak_dtype dtype);
int64_t element_bytes(ak_dtype dtype, int64_t count);

/* Whether no value of a floating type in these bytes is NaN or infinite. */
bool elements_are_finite(ak_dtype dtype, const uint8_t *bytes, size_t size_bytes);

/* The nearest value of a floating type. */
double element_round(ak_dtype dtype, double value);

/* Replaces whole blocks of values by what a cache of this type holds after they are appended. */
void elements_as_appended(ak_dtype dtype, int64_t count, double *values);

/* The distance between neighbouring values of a floating type near `value`. */
double element_spacing(ak_dtype dtype, double value);

#endif
