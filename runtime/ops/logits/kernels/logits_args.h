/* The argument blocks of cross-entropy and sampling. Every view starts at the launch's chunk. */
#ifndef AK_KERNELS_LOGITS_ARGS_H
#define AK_KERNELS_LOGITS_ARGS_H

#define PROJECTION_LEFT 0
#define PROJECTION_RIGHT 1
#define PROJECTION_SUMS 2 /* f32, with rows of whole vectors */
#define PROJECTION_OUT 3
#define PROJECTION_TARGETS 4 /* one for each index of the depth */
#define PROJECTION_VIEW_COUNT 5

STRUCT(projection_args)
{
    tensor_view views[PROJECTION_VIEW_COUNT];
    uint32_t rows;
    uint32_t columns;
    uint32_t depth;
    uint32_t aligned; /* the factors and the output have rows of whole, aligned vectors */

    uint32_t left_form;
    uint32_t right_form;
    uint32_t continues; /* from the sums, not from 0 */
    uint32_t finishes;  /* into the output, not into the sums */

    uint32_t has_targets; /* the right factor is 0 in the rows whose target is ignored */
    uint32_t padding0;
    uint32_t padding1;
    uint32_t padding2;
};

#define LOGITS_INPUT 0
#define LOGITS_GRADIENT 1
#define LOGITS_TOKENS 2 /* the targets, or the tokens drawn */
#define LOGITS_SLOTS 3  /* a summary for each segment of each row of the chunk */
#define LOGITS_ROWS 4   /* each row's maximum, inverse sum and loss */
#define LOGITS_TOTALS 5 /* the losses' sum, their count, and the first bad target's row */
#define LOGITS_LOSS 6
#define LOGITS_ROW_LOSSES 7
#define LOGITS_REPORT 8
#define LOGITS_FAULTS 9 /* the stream's; see faults.h */
#define LOGITS_VIEW_COUNT 10

#define LOGITS_PASS_SUMMARISE 0u
#define LOGITS_PASS_FINISH 1u
#define LOGITS_PASS_TALLY 2u
#define LOGITS_PASS_GRADIENT 3u

#define LOGITS_HAS_ROW_LOSSES 1u
#define LOGITS_HAS_REPORT 2u

#define SEGMENT_COLUMNS 4096u
#define SUMMARY_BYTES 16u
#define IGNORED_TARGET (-100)

STRUCT(logits_args)
{
    tensor_view views[LOGITS_VIEW_COUNT];
    uint32_t pass;
    uint32_t flags;
    uint32_t form; /* of the logits and their gradient */
    uint32_t aligned;

    uint32_t first_row;
    uint32_t row_count;
    uint32_t first_column; /* a multiple of 4 */
    uint32_t column_count;

    uint32_t segment_count;
    uint32_t vocabulary_size;
    float scale; /* of the gradients, or of the logits that are sampled */
    float noise_scale;

    uint32_t seed_low;
    uint32_t seed_high;
    uint32_t row_offset_low;
    uint32_t row_offset_high;
};

#endif
