/* The header of a NumPy .npy file, in versions 1.0 to 3.0. Nothing in a file is ever evaluated. */
#ifndef HOST_FILES_NPY_H
#define HOST_FILES_NPY_H

#include "support/text.h"

#include <stdint.h>

enum {
    NPY_MAX_RANK = 32,
    NPY_MAX_HEADER_BYTES = 1 << 16 /* from the start of the file */
};

typedef struct npy_header {
    const char *type_name; /* NumPy's, such as "int32" */
    /* 'f', 'i', 'u' or 'b'; 'V' for two opaque bytes, which is how bfloat16 is saved. The elements
     * of the rest must not be read: 'U' for text, and '?' for a type that no operation takes. */
    char kind;
    int element_bytes;
    bool big_endian;
    bool fortran_order; /* the first axis is the contiguous one */
    int rank;
    int64_t sizes[NPY_MAX_RANK];
    uint64_t element_count;
    uint64_t data_offset_bytes;
} npy_header;

/* `bytes` holds the whole file, or at least its first NPY_MAX_HEADER_BYTES. The elements must fill
 * the rest of the file exactly. On failure the cause does not name the file. */
bool npy_parse_header(const uint8_t *bytes, uint64_t file_bytes, npy_header *header);

/* The bits of the element at `element`, which need not be aligned, in either byte order. */
uint64_t npy_element_bits(const npy_header *header, const uint8_t *element);

/* Where the element that is `index`th in row-major order is stored, counted in elements. */
uint64_t npy_storage_index(const npy_header *header, uint64_t index);

/* Adds a version 1.0 header for row-major data of a type such as "<i4". It holds zero bytes, so
 * use the text's length. */
void npy_add_header(text *out, const char *descr, int rank, const int64_t *sizes);

#endif
