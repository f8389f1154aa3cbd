/* A tensor in host memory. A row is one run along the last axis, which is contiguous. */
#ifndef HOST_TENSOR_ARRAY_H
#define HOST_TENSOR_ARRAY_H

#include "tensor/element.h"

/* A byte that, repeated, is NaN in every floating type. */
#define POISON_BYTE 0xff

bool is_poison(const uint8_t *bytes, size_t size_bytes);

/* Zeroed, it stands for an absent tensor. */
typedef struct array {
    ak_dtype dtype;
    int rank;
    int64_t sizes[AK_MAX_RANK];
    int64_t strides[AK_MAX_RANK]; /* in elements */
    size_t size_bytes;            /* of the storage, gaps between rows included */
    uint8_t *data;                /* owned; NULL until array_allocate */
} array;

/* Lays out a row-major array with `gap` unused elements after each row. Allocates nothing. */
bool array_define(array *out, ak_dtype dtype, int rank, const int64_t *sizes, int64_t gap);

/* Whether the host has that much free. One that overcommits would grant it, and then kill the
 * process. */
bool array_check_room(uint64_t size_bytes);

/* Gives a defined array storage, filled with POISON_BYTE. */
bool array_allocate(array *target);
void array_free(array *target);

/* Renames two axes; no data moves. */
void array_swap_axes(array *target, int first, int second);

int64_t array_width(const array *source);
int64_t array_row_count(const array *source);

/* Offsets count elements from the start of the storage. */
int64_t array_row_offset(const array *source, int64_t row);
void array_row_indices(const array *source, int64_t row, int64_t *indices);

/* The offset of the element that NumPy's broadcasting gives for `rank` indices. */
int64_t array_offset(const array *source, int rank, const int64_t *indices);

/* The inverse, for an array whose elements do not overlap. */
void array_locate(const array *source, int64_t offset, int64_t *indices);

bool array_broadcasts_to(const array *source, int rank, const int64_t *sizes);

void array_load(const array *source, int64_t offset, int64_t count, double *values);
void array_store(array *target, int64_t offset, int64_t count, const double *values);
double array_get(const array *source, int64_t offset);
void array_set(array *target, int64_t offset, double value);

/* Whether no element is NaN or infinite. */
bool array_is_finite(const array *source);

/* Makes `copy` hold the elements of `source`, with the type and the strides of `model`, whose shape
 * is the same. Neither is quantised. */
bool array_copy_as(const array *source, const array *model, array *copy);

/* Changes the type of a dense array that is not quantised. */
bool array_convert(array *target, ak_dtype dtype);

typedef struct tuple_text {
    char string[96];
} tuple_text;

/* Such as "(1, 2, 77, 64)". */
tuple_text format_tuple(int count, const int64_t *values);

#endif
