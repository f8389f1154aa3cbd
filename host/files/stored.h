/* A tensor as a file holds it, whatever the format: found and checked, but not yet read. */
#ifndef HOST_FILES_STORED_H
#define HOST_FILES_STORED_H

#include "files/npy.h"
#include "tensor/array.h"

enum {
    MAX_STORED_TENSORS = 32768,
    MAX_EMPTY_SPAN = 1 << 24,
    /* Constant data, such as a mask, packs 1,000 to 1. Past this size, it must pack less. */
    MAX_FREE_EXPANSION_GIB = 4,
    MAX_EXPANSION_RATIO = 100
};

typedef struct stored_tensor {
    text name, path;
    npy_header format; /* its data offset counts from the start of the unpacked bytes */
    uint64_t start_bytes, packed_bytes, unpacked_bytes;
    /* Of a member of an archive, in place of `start_bytes`. The caller frees `*bytes` in any event.
     */
    uint64_t member_index;
    bool (*unpack)(FILE *file, uint64_t file_bytes, const struct stored_tensor *stored,
                   uint8_t **bytes);
} stored_tensor;

/* Starts zeroed. */
typedef struct stored_list {
    stored_tensor *items;
    size_t count, capacity;
} stored_list;

/* The result is valid until the next call. Past MAX_STORED_TENSORS: NULL, and the cause. */
stored_tensor *stored_list_add(stored_list *list, const char *path, const char *name,
                               size_t name_length);
void stored_list_free(stored_list *list);

/* As realloc, but a failure leaves `*bytes` and sets the cause. */
bool stored_grow(uint8_t **bytes, uint64_t size_bytes);

/* Gives a dense, row-major array. Every integer type becomes i32 and f64 becomes f32; a float that
 * does not fit is refused, or with `saturate` becomes the nearest finite one. Memory is taken only
 * for bytes that are really there. Messages name neither the file nor the tensor. */
bool stored_load(const stored_tensor *stored, bool saturate, array *tensor);

#endif
