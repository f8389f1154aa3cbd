/* A case is one row of data that says how to build a problem and how to judge its result. */
#ifndef HOST_CASES_CASE_H
#define HOST_CASES_CASE_H

#include "cases/pattern.h"
#include "operation/problem.h"

typedef struct test_case test_case;

/* Softmax takes the shape of attention's scores: (batch, head_count, q_len, kv_len). */
typedef struct case_shape {
    int64_t batch, head_count, kv_head_count, q_len, kv_len, head_size;
} case_shape;

/* How the cases of one operation become problems. */
typedef struct case_builder {
    const operation *operation;
    /* Defines the tensors and fills only the lengths, which is cheap and is enough to plan. */
    bool (*define)(const test_case *row, problem *subject);
    /* Gives the inputs their contents, and the options their values, for one round. */
    bool (*fill)(const test_case *row, uint64_t key, int round, problem *subject);
} case_builder;

extern const case_builder attention_backward_builder, softmax_backward_builder,
    log_softmax_backward_builder;
extern const case_builder attention_builder, softmax_builder, log_softmax_builder,
    kv_append_builder;
extern const case_builder matmul_builder;
extern const case_builder linear_builder, cross_entropy_builder, sample_builder;

enum {
    CASE_SLOW = 1 << 0,          /* left out of the quick selection */
    CASE_GPU_ONLY = 1 << 1,      /* software devices skip it */
    CASE_TIMED = 1 << 2,         /* `bench` and `tune` run it, */
    CASE_ON_REQUEST = 1 << 3,    /* but only when --suite, --filter or --full asks for it */
    CASE_SAME_BITS = 1 << 4,     /* every round must give the bits of the first */
    CASE_GROWING = 1 << 5,       /* round r uses the first r + 1 keys */
    CASE_DECIMAL_COMMA = 1 << 6, /* compiled afresh in a locale that writes 0,5 */
    CASE_TRAINING = 1 << 7,      /* the whole training loop, at the length of the case */
    CASE_UNSUPPORTED = 1 << 8,   /* the refusal is "unsupported", not "invalid" */
    CASE_WILD_PAGES = 1 << 9,    /* the page table holds numbers outside the pool */
    CASE_SINKS = 1 << 10,
    CASE_ALIBI = 1 << 11,
    CASE_UNSHARED = 1 << 12 /* what it finds depends on the compiler, so every device runs it */
};

typedef struct length_list {
    const int32_t *values;
    int64_t count;
} length_list;

/* Rows `first` to before `end` of each sequence hold NaN, in the next round infinity, and then huge
 * numbers. Where the reference gives NaN for it, the result must not be finite. */
typedef struct junk_rows {
    unsigned slots; /* a bit for each tensor */
    int64_t first, end;
} junk_rows;

/* Zero is the default throughout. */
struct test_case {
    const char *name;
    const case_builder *builder;
    unsigned flags; /* CASE_* */
    int rounds;     /* calls on one plan; the junk past each length changes from one to the next */

    case_shape shape;
    case_shape software_shape; /* what software devices run instead */
    int64_t value_head_size;
    int64_t page_size;
    int64_t row_gap;    /* unused elements after each row of every large tensor */
    int rank;           /* of softmax's x; default 2 */
    length_list q_lens; /* of packed sequences */
    length_list software_q_lens;
    int64_t spare_rows; /* before the first packed sequence, and as many after the last */
    length_list kv_lens;
    /* The mask's axes: the last of "bhqk", with '1' where it broadcasts. Default: "qk". */
    const char *mask_axes;
    ak_dtype dtype, k_dtype, v_dtype, mask_dtype; /* default: f16, dtype, dtype, no mask */

    bool with_gradients, with_state; /* of linear attention */
    int64_t counts_every;            /* of cross-entropy's targets; the others are ignored */
    pattern loss_answer;

    uint32_t splits;
    problem_options options;
    placement placement;
    pattern q, k, v, x, mask;
    junk_rows junk;

    pattern answer, lse_answer; /* in closed form, which the reference must match too */
    pattern dout, dq_answer, dk_answer, dv_answer, dx_answer;
    double max_relative_error; /* asks for that measure too, and bounds it */
    double max_difference;     /* caps the derived limit of `out` */

    /* Breaks a rule in the finished problem. The library must refuse it with a message that has
     * every word of `refusal`, in which '|' separates alternatives. With `out_of_range`
     * instead, the fault is on the device: the stream must report it so, and stay in bounds. */
    void (*spoil)(problem *subject);
    const char *refusal, *out_of_range;
};

typedef struct case_suite {
    const char *name;
    const test_case *cases;
    size_t count;
} case_suite;

/* Ends with NULL. */
extern const case_suite *const all_suites[];

/* Defines, checks and completes a case's problem. Call problem_free in any event. */
bool case_define(const test_case *row, problem *subject);

/* For builders. */
ak_dtype case_dtype(const test_case *row, ak_dtype chosen);
/* A tensor of (B, H, S, D), stored in the case's layout. Packed, it has no B. */
bool case_define_heads(const test_case *row, ak_dtype chosen, const int64_t sizes[4], array *out);
bool case_define_mask(const test_case *row, const case_shape *shape, array *mask);
void case_spread_junk(const test_case *row, int round, int slot, problem *subject);
bool case_fill_mask(const test_case *row, uint64_t key, array *mask);

#endif
