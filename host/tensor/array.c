#include "tensor/array.h"

#include "support/failure.h"
#include "support/system.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Beyond any memory, and small enough that no count of bytes overflows. */
static const int64_t max_elements = (int64_t)(SIZE_MAX >> 8);

bool array_define(array *out, ak_dtype dtype, int rank, const int64_t *sizes, int64_t gap)
{
    *out = (array){.dtype = dtype, .rank = rank};
    int64_t extent = 1;
    bool empty = false;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t size = sizes[axis];
        if (size < 0 || size > max_elements / extent) {
            return FAIL("the shape %s is too large", format_tuple(rank, sizes).string);
        }
        out->sizes[axis] = size;
        out->strides[axis] = extent;
        extent *= (size ? size : 1) + (axis == rank - 1 ? gap : 0);
        empty |= size == 0;
    }
    const element_type *type = element_type_of(dtype);
    if (array_width(out) % type->block_elements != 0) {
        return FAIL("a row of %s holds a multiple of %d elements, not %" PRId64, type->name,
                    type->block_elements, array_width(out));
    }
    out->size_bytes = empty ? 0 : (size_t)element_bytes(dtype, extent);
    return true;
}

bool array_check_room(uint64_t size_bytes)
{
    const uint64_t trifling_bytes = 64 << 20; /* not worth asking the system about */
    return size_bytes <= trifling_bytes || size_bytes <= system_available_memory_bytes() ||
           FAIL("the host has no room for a tensor of %" PRIu64 " bytes", size_bytes);
}

bool array_allocate(array *target)
{
    if (!target->data && !array_check_room(target->size_bytes)) {
        return false;
    }
    if (!target->data) {
        target->data = malloc(target->size_bytes + 1);
    }
    if (!target->data) {
        return FAIL("the host has no room for a tensor of %zu bytes", target->size_bytes);
    }
    memset(target->data, POISON_BYTE, target->size_bytes);
    return true;
}

void array_free(array *target)
{
    free(target->data);
    *target = (array){0};
}

void array_swap_axes(array *target, int first, int second)
{
    array before = *target;
    target->sizes[first] = before.sizes[second];
    target->sizes[second] = before.sizes[first];
    target->strides[first] = before.strides[second];
    target->strides[second] = before.strides[first];
}

int64_t array_width(const array *source)
{
    return source->rank > 0 ? source->sizes[source->rank - 1] : 1;
}

int64_t array_row_count(const array *source)
{
    int64_t count = array_width(source) > 0;
    for (int axis = 0; axis < source->rank - 1; axis++) {
        count *= source->sizes[axis];
    }
    return count;
}

void array_row_indices(const array *source, int64_t row, int64_t *indices)
{
    memset(indices, 0, AK_MAX_RANK * sizeof *indices);
    for (int axis = source->rank - 2; axis >= 0; axis--) {
        indices[axis] = row % source->sizes[axis];
        row /= source->sizes[axis];
    }
}

int64_t array_row_offset(const array *source, int64_t row)
{
    int64_t indices[AK_MAX_RANK];
    array_row_indices(source, row, indices);
    return array_offset(source, source->rank, indices);
}

int64_t array_offset(const array *source, int rank, const int64_t *indices)
{
    int64_t offset = 0;
    for (int axis = 0; axis < source->rank; axis++) {
        if (source->sizes[axis] != 1) {
            offset += indices[rank - source->rank + axis] * source->strides[axis];
        }
    }
    return offset;
}

void array_locate(const array *source, int64_t offset, int64_t *indices)
{
    memset(indices, 0, AK_MAX_RANK * sizeof *indices);
    for (int axis = 0; axis < source->rank; axis++) {
        int64_t within = offset;
        for (int outer = 0; outer < source->rank; outer++) {
            if (source->strides[outer] > source->strides[axis]) {
                within = offset % source->strides[outer] < within ? offset % source->strides[outer]
                                                                  : within;
            }
        }
        indices[axis] = source->sizes[axis] > 1 ? within / source->strides[axis] : 0;
    }
}

bool array_broadcasts_to(const array *source, int rank, const int64_t *sizes)
{
    bool fits = source->rank <= rank;
    for (int axis = 0; fits && axis < source->rank; axis++) {
        fits = source->sizes[axis] == 1 || source->sizes[axis] == sizes[rank - source->rank + axis];
    }
    return fits;
}

void array_load(const array *source, int64_t offset, int64_t count, double *values)
{
    const uint8_t *bytes = source->data + element_bytes(source->dtype, offset);
    element_type_of(source->dtype)->decode(bytes, count, values);
}

void array_store(array *target, int64_t offset, int64_t count, const double *values)
{
    uint8_t *bytes = target->data + element_bytes(target->dtype, offset);
    element_type_of(target->dtype)->encode(values, count, bytes);
}

double array_get(const array *source, int64_t offset)
{
    double value = 0;
    array_load(source, offset, 1, &value);
    return value;
}

void array_set(array *target, int64_t offset, double value)
{
    array_store(target, offset, 1, &value);
}

bool array_is_finite(const array *source)
{
    size_t row_bytes = (size_t)element_bytes(source->dtype, array_width(source));
    bool finite = true;
    for (int64_t row = 0; row < array_row_count(source) && finite; row++) {
        const uint8_t *bytes =
            source->data + element_bytes(source->dtype, array_row_offset(source, row));
        finite = elements_are_finite(source->dtype, bytes, row_bytes);
    }
    return finite;
}

bool array_copy_as(const array *source, const array *model, array *copy)
{
    *copy = *model;
    copy->data = NULL;
    if (!array_allocate(copy)) {
        return false;
    }
    int last = source->rank > 0 ? source->rank - 1 : 0;
    for (int64_t row = 0; row < array_row_count(source); row++) {
        int64_t from = array_row_offset(source, row);
        int64_t to = array_row_offset(copy, row);
        for (int64_t column = 0; column < array_width(source); column++) {
            array_set(copy, to + column * copy->strides[last],
                      array_get(source, from + column * source->strides[last]));
        }
    }
    return true;
}

bool array_convert(array *target, ak_dtype dtype)
{
    array converted;
    if (!array_define(&converted, dtype, target->rank, target->sizes, 0) ||
        !array_allocate(&converted)) {
        return false;
    }
    int64_t count = array_row_count(target) * array_width(target);
    for (int64_t offset = 0; offset < count; offset++) {
        array_set(&converted, offset, array_get(target, offset));
    }
    array_free(target);
    *target = converted;
    return true;
}

tuple_text format_tuple(int count, const int64_t *values)
{
    tuple_text out = {"("};
    size_t used = 1;
    for (int index = 0; index < count && index < AK_MAX_RANK; index++) {
        used += (size_t)snprintf(out.string + used, sizeof out.string - used, "%s%" PRId64,
                                 index ? ", " : "", values[index]);
    }
    out.string[used] = ')';
    return out;
}

bool is_poison(const uint8_t *bytes, size_t size_bytes)
{
    return size_bytes == 0 ||
           (bytes[0] == POISON_BYTE && memcmp(bytes, bytes + 1, size_bytes - 1) == 0);
}
