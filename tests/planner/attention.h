/* A random attention problem, for the forward and the backward pass, and the kernels' view of it.
 */
#ifndef TESTS_PLANNER_ATTENTION_H
#define TESTS_PLANNER_ATTENTION_H

#include "ops/attention/plan.h"
#include "planner/kernel_prelude.h"

/* What the address of kv_lens or cu_seqlens points to. Each element is worked out when it is read,
 * so that a batch of any size takes no memory. */
typedef struct device_lengths {
    uint64_t key;
    uint32_t most;    /* of a length */
    uint32_t typical; /* of the sequences, whose starts these are; 0 for lengths */
    uint32_t gap;     /* rows before the first sequence, and after the last */
} device_lengths;

uint32_t device_length(const device_lengths *source, uint32_t index);

/* Must not be moved. */
typedef struct attention_problem {
    ak_attention_desc desc;
    ak_attention_call call;
    bool is_packed;
    device_lengths kv_lens, q_starts, k_starts;
} attention_problem;

/* One sequence, as docs/operations.md has it. */
typedef struct true_sequence {
    int64_t q_start, q_len, k_start, kv_len, kv_room, offset;
    bool is_broken;
} true_sequence;

typedef struct span {
    int64_t first, end;
} span;

bool draw_attention_problem(draw *one, bool is_backward, attention_problem *problem);
true_sequence sequence_of(const attention_problem *problem, uint32_t batch);

/* The same for a tile whose sequence is said to begin at `start`, which may be in a gap. */
true_sequence owner_of(const attention_problem *problem, uint32_t batch, uint32_t start,
                       uint32_t row_count, bool owns_keys);

/* Whether a thread that takes this many steps stays within the driver's limit on loops. */
bool loops_allow(const draw *one, const ak_attention_tiling *tiling, uint64_t step_count);

/* The word of a survey at any address: some hide nothing, some all, and the rest are random. */
uint32_t survey_word(uint64_t address);

#define PAGE_SIZE 0
#define TILED_MASK 0
#define MASK_DTYPE DTYPE_BOOL
#define load_u32 survey_word
#define load_index(address, index) \
    to_int(device_length((const device_lengths *)(uintptr_t)(address), index))
/* A sequence that is reported is also broken, which the checks see. */
#define store_u32(address, bits) (void)(address)

#endif
