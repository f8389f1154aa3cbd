/* The argument block of the softmax kernels. */
#ifndef AK_KERNELS_SOFTMAX_ARGS_H
#define AK_KERNELS_SOFTMAX_ARGS_H

#define SOFTMAX_X 0
#define SOFTMAX_OUT 1
#define SOFTMAX_MASK 2
#define SOFTMAX_WORKSPACE 3
#define SOFTMAX_VIEW_COUNT 4

/* The backward pass uses the same places. */
#define SOFTMAX_Y SOFTMAX_X
#define SOFTMAX_DX SOFTMAX_OUT
#define SOFTMAX_DY SOFTMAX_MASK

/* A row that is wider than one segment takes two passes, with statistics in the workspace. */
#define PASS_WHOLE 0u
#define PASS_MEASURE 1u
#define PASS_NORMALISE 2u
#define SEGMENT_STATS_BYTES 8u

STRUCT(softmax_args)
{
    tensor_view views[SOFTMAX_VIEW_COUNT];
    uint32_t width;
    uint32_t head_count; /* sizes of the second and third axes */
    uint32_t row_count;
    uint32_t aligned; /* rows of all but a mask are whole, aligned vectors */

    uint32_t first_row; /* of this launch, counted over all outer axes */
    uint32_t end_row;
    uint32_t segment_count;
    uint32_t pass;

    uint32_t mask_stride; /* 0 when the mask is broadcast along the row */
    float scale;
    uint32_t has_raw_scores;
    float score_unit; /* a kernel's score times this is the true score */
};

#endif
