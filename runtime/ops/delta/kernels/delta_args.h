/* The argument block of the delta rule's kernels.
 *
 * A launch takes a window of the tokens, `first` to `end`, which for packed sequences count along
 * all of them. A sequence's *piece* is made of its chunks that start in the window. Between pieces
 * its state waits in DELTA_CARRY. */
#ifndef AK_KERNELS_DELTA_ARGS_H
#define AK_KERNELS_DELTA_ARGS_H

#define DELTA_Q 0
#define DELTA_K 1
#define DELTA_V 2
#define DELTA_G 3
#define DELTA_BETA 4
#define DELTA_OUT 5
#define DELTA_STATE 6
#define DELTA_FINAL_STATE 7
#define DELTA_HISTORY 8
#define DELTA_STARTS 9
#define DELTA_CARRY 10
#define DELTA_RECORDS 11 /* one a row; see delta_record.h */
#define DELTA_SPOILT 12  /* a word for each column of V: the sweep's result there is not finite */
#define DELTA_FAULTS 13
#define DELTA_VIEW_COUNT 14

#define DELTA_ALIGNED 1u       /* every row of tokens is made of whole, aligned vectors */
#define DELTA_STATE_ALIGNED 2u /* states are transposed, and their rows are such too */
#define DELTA_NORMALIZES 4u
#define DELTA_TILED 8u
#define DELTA_TRANSPOSED 16u
#define DELTA_PACKED 32u
#define DELTA_LOADS_STATE 64u
#define DELTA_STORES_STATE 128u
#define DELTA_RESCUES 256u    /* the scan takes only the columns that the sweep spoilt */
#define DELTA_TAKES_TAIL 512u /* the pieces are the tails, whatever the window */
#define DELTA_CONCLUDES 1024u /* sequences without tokens pass their state on */

STRUCT(delta_args)
{
    tensor_view views[DELTA_VIEW_COUNT];
    uint32_t flags;
    float scale;
    uint32_t key_size;
    uint32_t value_size;

    uint32_t batch_count;
    uint32_t head_count;
    uint32_t key_divisor; /* the key heads if they are tiled, and else the heads of each */
    uint32_t token_total;

    uint32_t first;
    uint32_t end;
    uint32_t chunk_mask; /* one less than the tokens in a chunk; 0 when there are no chunks */
    uint32_t
        history_count; /* beside chunks these last tokens are the *tail*, which no window takes */

    uint32_t head_groups;       /* strips of columns, or records */
    uint32_t head_groups_magic; /* these three are for QUOTIENT */
    uint32_t head_count_magic;
    uint32_t key_divisor_magic;
};

#endif
