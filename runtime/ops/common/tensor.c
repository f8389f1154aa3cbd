#include "ops/common/tensor.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/dtype.h"

static ak_status check_buffer(const ak_device *device, const char *name, const ak_buffer *buffer,
                              bool is_output)
{
    if (!buffer)
        return ak_fail(AK_ERROR_INVALID, "%s has no buffer", name);
    if (buffer->device != device)
        return ak_fail(AK_ERROR_INVALID, "%s's buffer belongs to another device than the plan",
                       name);
    if (buffer->is_mapped)
        return ak_fail(AK_ERROR_INVALID, "%s's buffer is mapped; unmap it before the call", name);
    if (is_output && buffer->is_borrowed)
        return ak_fail(AK_ERROR_INVALID, "%s's buffer is borrowed, but the call writes it", name);
    if (is_output ? buffer->is_read_only : buffer->is_write_only)
        return ak_fail(AK_ERROR_INVALID, "%s's buffer is CL_MEM_%s_ONLY, but the call %s it", name,
                       is_output ? "READ" : "WRITE", is_output ? "writes" : "reads");
    return AK_OK;
}

static ak_status check_type_and_rank(const ak_tensor_row *row, uint32_t least, uint32_t most,
                                     const ak_tensor *tensor)
{
    if (tensor->dtype != row->dtype) {
        const char *given = ak_dtype_name(tensor->dtype);
        return ak_fail(AK_ERROR_INVALID, "%s has type %s; the plan needs %s", row->name,
                       given ? given : "unknown", ak_dtype_name(row->dtype));
    }
    if (least == most && tensor->rank != least)
        return ak_fail(AK_ERROR_INVALID, "%s has rank %" PRIu64 "; it must have rank %u, %s",
                       row->name, tensor->rank, least, row->axes);
    if (tensor->rank < least || tensor->rank > most)
        return ak_fail(AK_ERROR_INVALID, "%s has rank %" PRIu64 "; it must be from %u to %u",
                       row->name, tensor->rank, least, most);
    return AK_OK;
}

/* Makes a tensor without strides dense, and zeroes the stride of every axis of size 1. */
static ak_status settle_strides(const ak_tensor_row *row, ak_tensor *tensor)
{
    bool is_dense = true;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        if (tensor->sizes[axis] < 0 || tensor->sizes[axis] > INT32_MAX)
            return ak_fail(AK_ERROR_INVALID,
                           "%s has size %" PRId64 " on axis %u; it must be from 0 to %d", row->name,
                           tensor->sizes[axis], axis, INT32_MAX);
        if (tensor->strides[axis] < 0)
            return ak_fail(AK_ERROR_INVALID,
                           "%s has stride %" PRId64 " on axis %u; it must not be negative",
                           row->name, tensor->strides[axis], axis);
        is_dense &= tensor->strides[axis] == 0;
    }
    uint64_t dense_stride = 1;
    for (uint32_t axis = (uint32_t)tensor->rank; axis-- > 0;) {
        if (is_dense)
            tensor->strides[axis] = (int64_t)AK_MIN(dense_stride, INT64_MAX);
        if (tensor->sizes[axis] <= 1)
            tensor->strides[axis] = 0;
        dense_stride = ak_saturating_multiply(dense_stride, (uint64_t)tensor->sizes[axis]);
    }
    return AK_OK;
}

static ak_status check_alignment(const ak_tensor_row *row, const ak_tensor *tensor)
{
    const uint32_t block_elements = ak_dtype_block_elements(tensor->dtype);
    const bool quantised = block_elements > 1;
    const uint64_t block_bytes = ak_dtype_bytes(tensor->dtype, 1);
    const uint64_t unit_bytes = block_bytes & -block_bytes;
    if (tensor->offset_bytes % unit_bytes)
        return ak_fail(AK_ERROR_INVALID,
                       "%s has offset_bytes %" PRIu64 "; it must be a multiple of %" PRIu64,
                       row->name, tensor->offset_bytes, unit_bytes);
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        const int64_t stride = tensor->strides[axis];
        const bool is_last = axis + 1 == tensor->rank;
        if (is_last && tensor->sizes[axis] > 1 && stride != 1 && (row->axes || stride != 0))
            return ak_fail(AK_ERROR_INVALID,
                           "%s has stride %" PRId64 " on its last axis, which must be contiguous",
                           row->name, stride);
        if (!is_last && quantised && stride % block_elements)
            return ak_fail(AK_ERROR_INVALID,
                           "%s has stride %" PRId64 " on axis %u; it must be whole blocks of %u",
                           row->name, stride, axis, block_elements);
    }
    return AK_OK;
}

/* Each axis must step over everything that the axes with smaller strides reach. */
static ak_status check_writable(const char *name, const ak_tensor *tensor)
{
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        uint64_t inner_reach = 0;
        for (uint32_t other = 0; other < tensor->rank; other++)
            if (other != axis && tensor->strides[other] <= tensor->strides[axis])
                inner_reach += (uint64_t)(tensor->strides[other] * (tensor->sizes[other] - 1));
        if (tensor->sizes[axis] > 1 && (uint64_t)tensor->strides[axis] <= inner_reach)
            return ak_fail(AK_ERROR_INVALID,
                           "%s has stride %" PRId64
                           " on axis %u, so its elements overlap; an output's must not",
                           name, tensor->strides[axis], axis);
    }
    return AK_OK;
}

static ak_status check_extent(const ak_checked_tensor *checked)
{
    const ak_tensor *tensor = &checked->tensor;
    if (ak_saturating_add(tensor->offset_bytes, checked->extent_bytes) > tensor->buffer->size_bytes)
        return ak_fail(AK_ERROR_INVALID,
                       "%s reaches past its buffer: it spans %" PRIu64 " bytes from offset %" PRIu64
                       ", and the buffer has %" PRIu64,
                       checked->name, checked->extent_bytes, tensor->offset_bytes,
                       tensor->buffer->size_bytes);
    return AK_OK;
}

ak_status ak_tensor_check(const ak_device *device, const ak_tensor_row *row, uint32_t least_rank,
                          uint32_t most_rank, ak_checked_tensor *checked)
{
    ak_tensor *tensor = &checked->tensor;
    checked->name = row->name;
    AK_TRY(AK_STRUCT_READ(row->name, row->given, tensor, strides));
    AK_TRY(check_buffer(device, row->name, tensor->buffer, row->use & AK_OUTPUT));
    AK_TRY(check_type_and_rank(row, least_rank, most_rank, tensor));
    AK_TRY(settle_strides(row, tensor));

    uint64_t count = 1; /* without those that a broadcast repeats */
    uint64_t span = 1;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        const uint64_t size = (uint64_t)tensor->sizes[axis];
        count = ak_saturating_multiply(count, tensor->strides[axis] ? size : AK_MIN(size, 1));
        span = ak_saturating_add(span,
                                 ak_saturating_multiply(size - 1, (uint64_t)tensor->strides[axis]));
    }
    checked->extent_bytes = 0;
    checked->has_gaps = span != count;
    if (count == 0)
        return AK_OK;
    checked->extent_bytes = span == UINT64_MAX ? span : ak_dtype_bytes(tensor->dtype, span);
    AK_TRY(check_alignment(row, tensor));
    AK_TRY(check_extent(checked));
    return row->use & AK_OUTPUT ? check_writable(row->name, tensor) : AK_OK;
}

ak_status ak_tensor_expect_size(const ak_checked_tensor *checked, uint32_t axis, const char *what,
                                int64_t expected, const char *source)
{
    if (!checked->tensor.buffer || checked->tensor.sizes[axis] == expected)
        return AK_OK;
    return ak_fail(AK_ERROR_INVALID,
                   "%s has %s %" PRId64 " (axis %u), but %s has %" PRId64 "; they must be equal",
                   checked->name, what, checked->tensor.sizes[axis], axis, source, expected);
}

/* A view's first and last byte are always its own, whatever gaps lie between. */
static bool covers_an_end(const ak_checked_tensor *checked, const ak_checked_tensor *other)
{
    const uint64_t start = checked->tensor.offset_bytes;
    const uint64_t end = start + checked->extent_bytes;
    const uint64_t first = other->tensor.offset_bytes;
    const uint64_t last = first + other->extent_bytes - 1;
    return !checked->has_gaps && ((first >= start && first < end) || (last >= start && last < end));
}

ak_status ak_tensor_expect_apart(const ak_checked_tensor *output, const ak_checked_tensor *other)
{
    if (output == other || !output->extent_bytes || !other->extent_bytes ||
        output->tensor.buffer != other->tensor.buffer)
        return AK_OK;
    const uint64_t start = output->tensor.offset_bytes;
    const uint64_t other_start = other->tensor.offset_bytes;
    if (start == other_start || covers_an_end(output, other) || covers_an_end(other, output))
        return ak_fail(AK_ERROR_INVALID,
                       "%s at byte %" PRIu64 " overlaps %s at byte %" PRIu64
                       " of the same buffer; they must be apart",
                       output->name, start, other->name, other_start);
    return AK_OK;
}

ak_operand ak_tensor_operand(const ak_checked_tensor *checked, int first, int second, int third)
{
    const ak_tensor *tensor = &checked->tensor;
    const int axes[] = {first, second, third};
    ak_operand operand = {.buffer = tensor->buffer, .offset_bytes = tensor->offset_bytes};
    for (size_t i = 0; i < AK_COUNT(axes); i++)
        if (checked->extent_bytes && axes[i] >= 0)
            operand.stride_bytes[i] =
                ak_dtype_bytes(tensor->dtype, (uint64_t)tensor->strides[axes[i]]);
    return operand;
}

ak_operand ak_tensor_outer_operand(const ak_checked_tensor *checked)
{
    const int rank = (int)checked->tensor.rank;
    return ak_tensor_operand(checked, rank - 4, rank - 3, rank - 2);
}

ak_status ak_tensor_broadcast_mask(const ak_checked_tensor *mask, const int64_t sizes[AK_MAX_RANK],
                                   int64_t used_width, ak_operand *operand, uint32_t *stride)
{
    const ak_tensor *tensor = &mask->tensor;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        const int64_t size = tensor->sizes[axis];
        const int64_t full = sizes[AK_MAX_RANK - tensor->rank + axis];
        const int64_t least = axis + 1 == tensor->rank ? used_width : full;
        if (size != 1 && (size < least || size > full))
            return ak_fail(AK_ERROR_INVALID,
                           "%s has size %" PRId64
                           " on axis %u; to broadcast it must be 1 or %" PRId64,
                           mask->name, size, axis, full);
    }
    *operand = ak_tensor_outer_operand(mask);
    *stride = tensor->rank && tensor->strides[tensor->rank - 1] != 0;
    return AK_OK;
}

ak_status ak_workspace_check(const ak_plan *plan, const ak_tensor *given,
                             ak_checked_tensor *checked)
{
    const uint64_t size_bytes = plan->design->workspace_bytes;
    if (size_bytes == 0)
        return AK_OK;
    if (!given->buffer)
        return ak_fail(AK_ERROR_INVALID,
                       "workspace is NULL; the plan needs one of %" PRIu64 " bytes", size_bytes);
    AK_TRY(check_buffer(plan->device, checked->name, given->buffer, true));
    AK_TRY(check_buffer(plan->device, checked->name, given->buffer, false));
    if (given->offset_bytes % 16)
        return ak_fail(AK_ERROR_INVALID,
                       "workspace_offset_bytes is %" PRIu64 "; it must be a multiple of 16",
                       given->offset_bytes);
    checked->tensor = *given;
    checked->extent_bytes = size_bytes;
    return check_extent(checked);
}
