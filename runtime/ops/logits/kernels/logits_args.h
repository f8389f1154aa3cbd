/* The argument blocks of cross-entropy and sampling. Every view starts at the launch's chunk. */
#ifndef AK_KERNELS_LOGITS_ARGS_H
#define AK_KERNELS_LOGITS_ARGS_H

/* What a product is for. Matrix units have a program for each, and the portable one makes
 * cross-entropy's logits too, in place of the two after them. */
#define JOB_LOGITS 0
#define JOB_SUMMARIES 1
#define JOB_GRADIENT 2
#define JOB_DHIDDEN 3
#define JOB_DWEIGHT 4
#define JOB_COUNT 5

#define PROJECTION_LEFT 0
#define PROJECTION_RIGHT 1
#define PROJECTION_SUMS 2 /* f32, with rows of whole vectors; or LOGITS_SLOTS */
#define PROJECTION_OUT 3
#define PROJECTION_TARGETS 4
#define PROJECTION_ROWS 5 /* as LOGITS_ROWS */
#define PROJECTION_TOTALS 6
#define PROJECTION_VIEW_COUNT 7

STRUCT(projection_args)
{
    tensor_view views[PROJECTION_VIEW_COUNT];
    uint32_t row_count;
    uint32_t column_count;
    uint32_t depth;
    /* A bit for each of the factors and the output whose rows are whole, aligned vectors. The
     * portable kernel gets all or none. */
    uint32_t aligned;

    uint32_t left_form;
    uint32_t right_form;
    uint32_t continues; /* from the sums, not from 0 */
    uint32_t finishes;  /* into the output, not into the sums */

    uint32_t has_targets; /* the right factor is 0 at each depth whose target is ignored */
    uint32_t first_column;
    uint32_t vocabulary_size;
    float scale; /* of the gradients */
};

#define LOGITS_INPUT 0
#define LOGITS_GRADIENT 1
#define LOGITS_TOKENS 2 /* the targets, or the tokens drawn */
#define LOGITS_SLOTS 3  /* a summary for each segment of each row of the chunk */
#define LOGITS_ROWS 4   /* each row's maximum, inverse sum, loss and target */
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
#define LOGITS_PASS_COPY 4u /* of hidden states, with zeros in the rows that are ignored */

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
