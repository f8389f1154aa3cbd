#include "files/stored.h"

#include "support/system.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

stored_tensor *stored_list_add(stored_list *list, const char *path, const char *name,
                               size_t name_length)
{
    if (list->count == MAX_STORED_TENSORS) {
        failure_set("it holds more than %d tensors, which is the limit", MAX_STORED_TENSORS);
        return NULL;
    }
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 8;
        list->items = reallocate(list->items, list->capacity, sizeof *list->items);
    }
    stored_tensor *added = &list->items[list->count++];
    *added = (stored_tensor){0};
    text_add(&added->name, "%.*s", (int)name_length, name);
    text_add(&added->path, "%s", path);
    return added;
}

void stored_list_free(stored_list *list)
{
    for (size_t index = 0; index < list->count; index++) {
        text_free(&list->items[index].name);
        text_free(&list->items[index].path);
    }
    free(list->items);
    *list = (stored_list){0};
}

bool stored_grow(uint8_t **bytes, uint64_t size_bytes)
{
    uint8_t *grown = size_bytes < SIZE_MAX ? realloc(*bytes, (size_t)size_bytes + 1) : NULL;
    *bytes = grown ? grown : *bytes;
    return grown != NULL || FAIL("the host has no room for %" PRIu64 " bytes", size_bytes);
}

static bool read_bytes(const stored_tensor *stored, uint8_t **bytes)
{
    uint64_t file_bytes = 0;
    FILE *file = system_open_file(text_string(&stored->path), &file_bytes);
    if (!file) {
        return false;
    }
    bool read = stored->unpack ? stored->unpack(file, file_bytes, stored, bytes)
                               : stored_grow(bytes, stored->unpacked_bytes) &&
                                     system_read_at(file, stored->start_bytes, *bytes,
                                                    (size_t)stored->unpacked_bytes);
    (void)fclose(file);
    return read;
}

static ak_dtype dtype_of(const npy_header *format)
{
    switch (format->kind) {
    case 'f':
        return format->element_bytes == 2 ? AK_F16 : AK_F32;
    case 'V':
        return AK_BF16;
    case 'b':
        return AK_BOOL;
    default:
        return AK_I32;
    }
}

static bool narrow_real(uint64_t bits, bool saturate, uint64_t *narrow)
{
    double real = 0;
    memcpy(&real, &bits, sizeof real);
    if (isfinite(real) && fabs(real) > FLT_MAX) {
        if (!saturate) {
            return FAIL("it holds %g, which does not fit in f32", real);
        }
        real = copysign(FLT_MAX, real);
    }
    float rounded = (float)real;
    uint32_t rounded_bits = 0;
    memcpy(&rounded_bits, &rounded, sizeof rounded);
    *narrow = rounded_bits;
    return true;
}

/* From an element's bits to those of its ak_dtype. */
static bool convert_bits(const npy_header *format, bool saturate, uint64_t *bits)
{
    if (format->kind == 'f' && format->element_bytes == sizeof(double)) {
        return narrow_real(*bits, saturate, bits);
    }
    if (format->kind == 'i') {
        uint64_t sign = UINT64_C(1) << (8 * format->element_bytes - 1);
        *bits = (*bits ^ sign) - sign;
        return ((int64_t)*bits >= INT32_MIN && (int64_t)*bits <= INT32_MAX) ||
               FAIL("it holds %" PRId64 ", which does not fit in 32 bits", (int64_t)*bits);
    }
    return format->kind != 'u' || *bits <= INT32_MAX ||
           FAIL("it holds %" PRIu64 ", which does not fit in 32 bits", *bits);
}

static bool convert(const npy_header *format, const uint8_t *data, bool saturate, array *tensor)
{
    size_t width = (size_t)element_bytes(tensor->dtype, 1);
    for (uint64_t index = 0; index < format->element_count; index++) {
        uint64_t bits = npy_element_bits(format, data + npy_storage_index(format, index) *
                                                            (uint64_t)format->element_bytes);
        if (!convert_bits(format, saturate, &bits)) {
            return false;
        }
        memcpy(tensor->data + index * width, &bits, width); /* hosts are little-endian */
    }
    return true;
}

static bool decode(const npy_header *format, bool saturate, uint8_t **bytes, array *tensor)
{
    const uint8_t *data = *bytes + format->data_offset_bytes;
    if (format->big_endian || format->fortran_order || format->kind == 'u' ||
        format->element_bytes != element_bytes(tensor->dtype, 1)) {
        return array_allocate(tensor) && convert(format, data, saturate, tensor);
    }
    tensor->data = memmove(*bytes, data, tensor->size_bytes);
    *bytes = NULL;
    return true;
}

/* No bytes stand behind its other axes, yet loops and outputs would follow them. */
static bool check_if_empty(const npy_header *format)
{
    double span = 1;
    for (int axis = 0; axis < format->rank; axis++) {
        span *= fmax((double)format->sizes[axis], 1);
    }
    return format->element_count > 0 || span <= MAX_EMPTY_SPAN ||
           FAIL(
               "it is empty, but the other axes of %s multiply to more than %d, which is the limit",
               format_tuple(format->rank, format->sizes).string, MAX_EMPTY_SPAN);
}

static bool check_room(const stored_tensor *stored)
{
    uint64_t data_bytes = stored->unpacked_bytes - stored->format.data_offset_bytes;
    if (data_bytes > (uint64_t)MAX_FREE_EXPANSION_GIB << 30 &&
        data_bytes / MAX_EXPANSION_RATIO > stored->packed_bytes) {
        return FAIL("its %" PRIu64 " bytes unpack to %" PRIu64 ", and past %d GiB the limit is %d "
                    "to 1; save it uncompressed",
                    stored->packed_bytes, data_bytes, MAX_FREE_EXPANSION_GIB, MAX_EXPANSION_RATIO);
    }
    return array_check_room(data_bytes);
}

bool stored_load(const stored_tensor *stored, bool saturate, array *tensor)
{
    static const int64_t scalar[] = {1};
    const npy_header *format = &stored->format;
    if (format->kind == 'U') {
        return FAIL("it holds text, not numbers");
    }
    if (format->kind == '?') {
        return FAIL("its dtype is %s; save it as F32, F16 or BF16", format->type_name);
    }
    if (format->rank > AK_MAX_RANK) {
        return FAIL("it has %d axes, and at most %d are supported", format->rank, AK_MAX_RANK);
    }
    if (!check_if_empty(format) || !check_room(stored)) {
        return false;
    }
    uint8_t *bytes = NULL;
    bool loaded = array_define(tensor, dtype_of(format), format->rank ? format->rank : 1,
                               format->rank ? format->sizes : scalar, 0) &&
                  read_bytes(stored, &bytes) && decode(format, saturate, &bytes, tensor);
    free(bytes);
    return loaded;
}
