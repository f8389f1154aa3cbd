/* The argument block of every attention kernel. */
#ifndef AK_KERNELS_ATTENTION_ARGS_H
#define AK_KERNELS_ATTENTION_ARGS_H

#define VIEW_Q 0
#define VIEW_K 1 /* paged: the batch axis counts pages */
#define VIEW_V 2
#define VIEW_OUT 3
#define VIEW_LSE 4
#define VIEW_MASK 5
#define VIEW_KV_LENS 6
#define VIEW_SINKS 7
#define VIEW_SLOPES 8 /* ALiBi's, or the mask's factors */
#define VIEW_PAGE_TABLE 9
#define VIEW_Q_STARTS 10
#define VIEW_K_STARTS 11
#define VIEW_WORKSPACE 12
#define VIEW_STATS 13  /* a row's maximum, the factor of its weights, and its sink's weight */
#define VIEW_FAULTS 14 /* the stream's; see faults.h */
#define ATTENTION_VIEW_COUNT 15

#define VIEW_DOUT 15
#define VIEW_DQ 16
#define VIEW_DK 17
#define VIEW_DV 18
#define VIEW_DSINKS 19
/* A row's maximum, its factor, delta, and its share of the sink's gradient. Backward has no LSE. */
#define VIEW_TERMS VIEW_LSE
#define VIEW_DMASK VIEW_DQ        /* in a pass of its own */
#define VIEW_SLAB VIEW_PAGE_TABLE /* see backward_slab.h */
#define BACKWARD_VIEW_COUNT 20

/* What is decided outside the loop over keys is a flag, not a define, and costs no compilation. */
#define CALL_ALIGNED 1u /* rows of Q, K, V and the output are whole 16-byte chunks */
#define CALL_HAS_LSE 2u
#define CALL_HAS_KV_LENS 4u
#define CALL_HAS_SINKS 8u
#define CALL_HAS_OFFSET 16u
#define CALL_PACKED 32u
#define CALL_HAS_STATS 64u
#define CALL_SUMS_SINKS 128u
#define CALL_HAS_SURVEY 256u /* of the mask; see mask_steps.h */
#define CALL_MASK_ALIGNED 512u
#define CALL_VALUES_IN_KEYS 1024u /* V is a view of K's first columns */
#define CALL_KEEPS_DS 65536u      /* in a slab; see backward_slab.h */
#define CALL_WHOLE_HEADS 131072u  /* backward; see backward_heads.c */

#define UNBOUNDED_WINDOW (1 << 30)
#define PACKED_GAPS 2u /* the rows before the first sequence, and those after the last */

/* A weight may reach 2 to this power before its row's maximum moves. f16 holds 2^15. */
#define MAX_LOG2_WEIGHT 10.0f

/* A split's result for one row is its maximum, its sum, padding, then its unscaled output. */
#define PARTIAL_HEADER_BYTES 32u /* so that stores fill whole sectors of the cache */
#define PARTIAL_BYTES(value_size) (PARTIAL_HEADER_BYTES + CARRIED_BYTES(value_size))
/* Backward, that of a key is its dK and then its dV. */
#define KEY_PARTIAL_BYTES(head_size, value_size) \
    (CARRIED_BYTES(head_size) + CARRIED_BYTES(value_size))
#define CARRIED_BYTES(size) (((size) + 7u) / 8u * 32u)

#define SURVEY_WORD_BYTES 8u /* for 32 steps of one tile */
#define SURVEY_UNIT_BYTES 16u
#define SURVEY_ROWS 8u /* that a thread reads at once */
#define MERGE_LOADS 4u /* likewise, of splits */

#define TERM_LANES 8u /* threads on one row's terms */
#define TERM_BYTES 16u
#define SLAB_RESULT_COLUMNS 64u /* of dQ that pass through local memory at once */
#define ALL_STEPS 0xFFFFFFFFu

STRUCT(attention_args)
{
    tensor_view views[BACKWARD_VIEW_COUNT];
    uint32_t flags;
    uint32_t batch_count;
    uint32_t head_count;
    uint32_t group_size; /* query heads on one KV head */

    uint32_t q_len;  /* packed: all tokens */
    uint32_t kv_len; /* likewise; with kv_lens, only what the host expects */
    int32_t offset;
    uint32_t page_count;

    int32_t window_left;
    int32_t window_right;     /* 0 for causal attention */
    uint32_t mask_key_stride; /* 0 when the mask is broadcast over keys */
    uint32_t tile_heads;      /* heads interleaved in a tile's rows: group_size, or 1 */

    uint32_t mask_batches; /* after which a tiled mask repeats, or 0 */
    uint32_t mask_heads;
    uint32_t mask_batches_magic;
    uint32_t mask_heads_magic;

    uint32_t seed_low;
    uint32_t seed_high;
    uint32_t least_kept; /* of the words that dropout draws */
    float kept_factor;   /* 1 without dropout */

    uint32_t tile_rows;
    uint32_t row_tile_count; /* along one sequence; packed: along all */
    uint32_t first_tile;     /* of those whose splits the workspace holds at once */
    uint32_t split_count;

    uint32_t partial_rows; /* of each tile that the workspace has room for */
    float dot_scale;       /* what a dot product is multiplied by, unless RAW_SCORES */
    float softcap;
    float score_unit; /* a kernel's score times this is the true score */

    float log2_scale; /* score_unit * log2(e) */
    float max_slack;  /* how far a score may pass a row's maximum before that must move */
    float scale;
    uint32_t kv_capacity; /* rows of dK and dV */

    uint32_t first_step;    /* backward: the part of a group's loop that this dispatch runs */
    uint32_t end_step;      /* ALL_STEPS in the last */
    uint32_t survey_offset; /* in the workspace */
    uint32_t run_columns;   /* of heads and sequences whose tiles go together */

    uint32_t max_q_len; /* a sequence with more is broken */
    uint32_t max_kv_len;
    uint32_t head_tile_count; /* head_count / tile_heads */
    uint32_t whole_tiles;     /* from first_tile; the rest are split */

    uint32_t survey_words;
    uint32_t survey_step_keys;
    uint32_t merge_groups; /* of one tile */
    uint32_t merge_rounds;

    uint32_t merge_lane_bits;
    /* For QUOTIENT. */
    uint32_t tile_heads_magic;
    uint32_t head_tile_count_magic;
    uint32_t row_tile_count_magic;

    uint32_t run_columns_magic;
    uint32_t split_count_magic;
    uint32_t tile_rows_magic;
    uint32_t merge_groups_magic;

    uint32_t group_size_magic;
    uint32_t first_column; /* of a slab, counting the KV heads of every sequence */
    uint32_t level_strips;
    uint32_t strip_queries;

    uint32_t strip_loss;
    uint32_t dmask_rows;
    uint32_t dmask_columns;
    uint32_t padding;
};

#endif
