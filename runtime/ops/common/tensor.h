/* Checks a call's tensors against a table, and turns them into the planner's operands. */
#ifndef AK_OPS_COMMON_TENSOR_H
#define AK_OPS_COMMON_TENSOR_H

#include "ops/common/plan.h"

/* How a call uses a tensor. */
enum {
    AK_INPUT = 0,
    AK_OUTPUT = 1 << 0,
    AK_OPTIONAL = 1 << 1,
    AK_WORKSPACE = 1 << 2
};

/* One tensor of a call. A row without a name is skipped. */
typedef struct ak_tensor_row {
    const char *name;
    const ak_tensor *given;
    /* Such as "(B, H, Sq, Dk)", where each is the name of an ak_axis. "(..., M, K)" has any leading
     * axes, the same in every such tensor. NULL: a mask, for ak_tensor_broadcast_mask. */
    const char *axes;
    uint32_t dtype;
    uint32_t use;
    const char *refusal; /* why it must be NULL in this call; NULL when it need not be */
    const char *demand;  /* why it must not be, where that is not plain */
    uint32_t replaces;   /* a bit for each row of which this output may be the very same view */
} ak_tensor_row;

/* In a row: the tensor is given exactly if the plan has the option. */
#define AK_GIVEN_WITH(option, has_it)                                 \
    .refusal = (has_it) ? NULL : "the plan was made without " option, \
    .demand = "the plan was made with " option

/* clang-format off */
#define AK_WORKSPACE_ROW(args) \
    {"workspace", &(ak_tensor){.buffer = (args)->workspace, .offset_bytes = (args)->workspace_offset_bytes}, \
     .use = AK_OUTPUT | AK_WORKSPACE}
/* clang-format on */

/* The first tensor to have an axis settles its size, and becomes its `source`. */
typedef struct ak_axis {
    const char *name;
    const char *what;
    int64_t size;       /* without a source, the most that it may be */
    const char *source; /* what has that size, such as "the plan" */
    bool is_settled;
} ak_axis;

/* The rest of an axis, after its name and what it is. */
#define AK_PLANNED(count) .size = (count), .source = "the plan"
#define AK_AT_MOST(count) .size = (count)
#define AK_ANY_SIZE AK_AT_MOST(INT32_MAX)

/* A tensor that lies inside its buffer, with its strides filled in. */
typedef struct ak_checked_tensor {
    const char *name;
    ak_tensor tensor; /* the buffer is NULL for an absent tensor */
    uint64_t extent_bytes;
    bool has_gaps;
} ak_checked_tensor;

/* Checks each tensor, that their axes agree, and that nothing overlaps an output. `axes` ends with
 * a row of zeros, and is left with the call's sizes. */
ak_status ak_tensors_check(const ak_plan *plan, const ak_tensor_row *rows, uint32_t count,
                           ak_axis *axes, ak_checked_tensor *checked);

/* The part of that which concerns one tensor alone. */
ak_status ak_tensor_check(const ak_device *device, const ak_tensor_row *row, uint32_t least_rank,
                          uint32_t most_rank, ak_checked_tensor *checked);

/* Likewise for the workspace, a tensor of bytes that is absent when the plan needs none. */
ak_status ak_workspace_check(const ak_plan *plan, const ak_tensor *given,
                             ak_checked_tensor *checked);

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

#endif
