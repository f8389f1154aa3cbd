/* Attention, its gradients and appending as host operations, and where its sequences lie in its
 * tensors. */
#ifndef HOST_OPS_ATTENTION_ATTENTION_H
#define HOST_OPS_ATTENTION_ATTENTION_H

#include "reference/reference.h"
#include "verify/cause.h"

enum attention_slot {
    ATTENTION_Q,
    ATTENTION_K,
    ATTENTION_V,
    ATTENTION_MASK,
    ATTENTION_KV_LENS,
    ATTENTION_CU_SEQLENS_Q,
    ATTENTION_CU_SEQLENS_K,
    ATTENTION_SINKS,
    ATTENTION_ALIBI_SLOPES,
    ATTENTION_PAGE_TABLE,
    ATTENTION_MASK_FACTORS,
    ATTENTION_OUT,
    ATTENTION_LSE,
    ATTENTION_SLOT_COUNT,
    ATTENTION_DOUT = ATTENTION_SLOT_COUNT,
    ATTENTION_STATS,
    ATTENTION_DQ,
    ATTENTION_DK,
    ATTENTION_DV,
    ATTENTION_DSINKS,
    ATTENTION_DMASK,
    ATTENTION_BACKWARD_SLOT_COUNT
};

enum attention_option {
    ATTENTION_CAUSAL,
    ATTENTION_OFFSET,
    ATTENTION_WINDOW_LEFT,
    ATTENTION_WINDOW_RIGHT,
    ATTENTION_SOFTCAP,
    ATTENTION_ROUND_Q,
    ATTENTION_TILED_MASK,
    ATTENTION_MASK_GRADIENT,
    ATTENTION_DROPOUT,
    ATTENTION_SEED,
    ATTENTION_ROUNDED_SCORES,
    /* No command line has the rest. */
    ATTENTION_KV_LEN, /* keys in use, when K and V hold more */
    ATTENTION_WITHOUT_LSE,
    ATTENTION_VALUES_IN_KEYS, /* V holds K's first columns, and the library is given a view of K */
    ATTENTION_ANY_Q_LEN, /* plan for every query length, as an engine does, instead of exactly */
    /* A fault that `verify` imitates: a loop over tiles of this many keys that stops one short. */
    ATTENTION_LOST_TILE,
    ATTENTION_LOSES_ONLY_PARTIAL,
    ATTENTION_IMITATED /* the faults of causes_online.c */
};

extern const option_spec attention_options[];
extern const cause attention_causes[];
extern const slot_spec attention_slots[ATTENTION_BACKWARD_SLOT_COUNT];
extern const operation attention_operation, attention_backward_operation;

typedef struct attention_sizes {
    int64_t batch;
    int64_t head_count, kv_head_count;
    int64_t head_size, value_head_size;
    int64_t kv_capacity; /* Sk, or Tk when packed */
    int64_t page_size;   /* 0 when not paged */
} attention_sizes;

typedef struct sequence {
    int64_t index;
    int64_t q_start, q_len; /* the starts are 0 unless packed */
    int64_t kv_start, kv_len;
    int64_t kv_room; /* the keys past `kv_len` included */
    int64_t offset;
} sequence;

/* The keys from `first` up to, but without, `end`. */
typedef struct key_range {
    int64_t first, end;
} key_range;

static inline bool key_range_has(key_range keys, int64_t key)
{
    return key >= keys.first && key < keys.end;
}

static inline key_range key_range_cover(key_range one, key_range other)
{
    return (key_range){one.first < other.first ? one.first : other.first,
                       one.end > other.end ? one.end : other.end};
}

attention_sizes attention_sizes_of(const problem *subject);

/* The batch, and after it two sequences without keys for packed rows that belong to none. */
int64_t attention_sequence_count(const problem *subject);
sequence attention_sequence(const problem *subject, int64_t index);

/* What the length, causality and the window leave to a query; the mask is not consulted. */
key_range attention_visible_keys(const problem *subject, const sequence *within, int64_t query);

/* Where a row starts in a tensor shaped like Q, or which element of the LSE is a query's. */
int64_t attention_query_offset(const problem *subject, int slot, const sequence *within,
                               int64_t head, int64_t query);

/* Where a row starts in a tensor shaped like K. */
int64_t attention_key_offset(const problem *subject, int slot, const sequence *within,
                             int64_t kv_head, int64_t key);

/* Which element of the mask belongs to a sequence, head, query and key. */
int64_t attention_mask_offset(const array *mask, const int64_t place[4]);

/* Whether K and V have a batch of 1 beside a Q with another. */
bool attention_shares_keys(const problem *subject);

/* The parts of the two operations. */
reference_function reference_attention, reference_attention_backward;
const char *attention_name_axis(const problem *subject, int slot, int axis);
bool attention_complete(problem *subject);
bool attention_check_contents(const problem *subject);

/* The causes in a tiled softmax, and how many variants each has. */
enum {
    RESCALE_MISTAKES = 21,
    ACCUMULATOR_MISTAKES = 60,
    PADDED_TILES = 6,
    EARLY_SCALINGS = 4
};

bool attention_skip_rescale(suspicion *idea, int variant);
bool attention_lose_maximum(suspicion *idea, int variant);
bool attention_narrow_accumulator(suspicion *idea, int variant);
bool attention_scale_early(suspicion *idea, int variant);
bool attention_unmask_tail(suspicion *idea, int variant);

/* Appending to a KV cache. The caches are outputs that start poisoned, so the problem must define
 * them. ATTENTION_OFFSET is the position. */
enum kv_append_slot {
    KV_APPEND_K,
    KV_APPEND_V,
    KV_APPEND_POSITIONS,
    KV_APPEND_PAGE_TABLE,
    KV_APPEND_K_CACHE,
    KV_APPEND_V_CACHE,
    KV_APPEND_SLOT_COUNT
};

extern const operation kv_append_operation;

reference_function reference_kv_append;

#endif
