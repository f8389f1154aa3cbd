/* Checks a caller's tensors, and turns them into the planner's operands. */
#ifndef AK_OPS_COMMON_TENSOR_H
#define AK_OPS_COMMON_TENSOR_H

#include "device/handles.h"
#include "plan/design.h"

typedef struct ak_tensor_rule {
    const char *name;
    const char *axes; /* such as "(B, H, Sq, Dk)" */
    uint32_t dtype;
    uint32_t rank; /* 0: any */
    bool is_output;
    bool is_mask; /* its last axis may be broadcast too */
} ak_tensor_rule;

/* A tensor that lies inside its buffer, with its strides filled in. */
typedef struct ak_checked_tensor {
    const char *name;
    ak_tensor tensor; /* the buffer is NULL for an absent tensor */
    uint64_t extent_bytes;
    bool has_gaps;
} ak_checked_tensor;

ak_status ak_tensor_check(const ak_device *device, const ak_tensor_rule *rule,
                          const ak_tensor *given, ak_checked_tensor *checked);

/* `what` names the axis, and `source` where the expected size comes from. */
ak_status ak_tensor_expect_size(const ak_checked_tensor *checked, uint32_t axis, const char *what,
                                int64_t expected, const char *source);

/* Refuses an output that certainly overlaps another tensor. Interleaved views are let through. */
ak_status ak_tensor_expect_apart(const ak_checked_tensor *output, const ak_checked_tensor *other);

/* The operand whose three strides are those of the given axes. An axis of -1 has stride 0. */
ak_operand ak_tensor_operand(const ak_checked_tensor *checked, int first, int second, int third);

/* The operand whose strides are those of the three axes before the last, however many exist. */
ak_operand ak_tensor_outer_operand(const ak_checked_tensor *checked);

/* Checks that a mask broadcasts to `sizes`, and gives the stride along its last axis: 0 or 1. That
 * axis may also be anything from `used_width` to sizes[3]. */
ak_status ak_tensor_broadcast_mask(const ak_checked_tensor *mask, const int64_t sizes[AK_MAX_RANK],
                                   int64_t used_width, ak_operand *operand, uint32_t *stride);

/* The workspace as a tensor of bytes; absent when `size_bytes` is 0. */
ak_status ak_workspace_check(const ak_device *device, ak_buffer *buffer, uint64_t offset_bytes,
                             uint64_t size_bytes, ak_checked_tensor *checked);

#endif
