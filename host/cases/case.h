/* A case is one row of data that says how to build a problem and how to judge its result. */
#ifndef HOST_CASES_CASE_H
#define HOST_CASES_CASE_H

#include "cases/pattern.h"
#include "operation/problem.h"

typedef struct test_case test_case;

/* Attention's sizes, in which each builder says how to read its own. Reports have them all. */
typedef struct case_shape {
    int64_t batch, head_count, kv_head_count, q_len, kv_len, head_size;
} case_shape;

struct baseline;
struct fleet_device;
struct prepared_case;

/* How the cases of one operation become problems, and how they are timed. */
typedef struct case_builder {
    const operation *operation;
    /* Defines the tensors and fills only the lengths, which is cheap and is enough to plan. */
    bool (*define)(const test_case *row, problem *subject);
    /* Gives the inputs their contents, and the options their values, for one round. */
    bool (*fill)(const test_case *row, uint64_t key, int round, problem *subject);

    /* The rest may be zero. */
    bool has_no_heads; /* its shapes are named by their last three sizes */
    /* Turns options that no command line has into tensors that do the same. */
    bool (*prepare_export)(problem *subject);
    /* A multiply-add is two, and work that a mask hides does not count. */
    double (*count_operations)(const problem *subject);
    /* Of the inputs, which a call need not read. */
    uint64_t (*count_unseen_bytes)(const problem *subject);
    /* Makes a case small and ragged, with inputs that expose a dropped element, but keeps the
     * programs that it needs. */
    void (*sharpen)(test_case *row);
    /* Sets the outcome's status and name. A status but ready leaves its cause in failure_message().
     */
    void (*open_baseline)(struct baseline *plain, const struct prepared_case *prepared,
                          const struct fleet_device *on);
} case_builder;

enum {
    MAX_TRAITS = 8
};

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
    CASE_UNSHARED = 1 << 12, /* what it finds depends on the compiler, so every device runs it */
    CASE_MASK_FACTORS = 1 << 13,
    CASE_SHARED_KEYS = 1 << 14 /* K and V have a batch of 1 */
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

/* A change to one axis of one tensor. */
typedef struct misshaping {
    int slot, axis;
    int64_t growth;
    bool doubles_stride;
} misshaping;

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
    length_list q_lens; /* of packed sequences */
    length_list software_q_lens;
    int64_t spare_rows; /* before the first packed sequence, and as many after the last */
    length_list kv_lens;
    /* The mask's axes: the last of "bhqk", or a digit for another size. Default: "qk". */
    const char *mask_axes;
    ak_dtype dtype, k_dtype, v_dtype, mask_dtype; /* default: f16, dtype, dtype, no mask */
    int64_t traits[MAX_TRAITS];                   /* what else the builder reads, by its own enum */

    uint32_t splits;
    problem_options options;
    placement placement;
    /* By slot: an input's contents, or an output's in closed form, which the reference must match.
     */
    pattern values[MAX_SLOTS];
    junk_rows junk;

    double max_relative_error; /* asks for that measure too, and bounds it */
    double max_difference;     /* caps the derived limit of `out` */

    /* Either breaks a rule in the finished problem. The library must refuse it with a message that
     * has every word of `refusal`, in which '|' separates alternatives. With `out_of_range`
     * instead, the fault is on the device: the stream must report it so, and stay in bounds. */
    misshaping misshape;
    void (*spoil)(problem *subject);
    const char *refusal, *out_of_range;
};

typedef struct case_suite {
    const char *name;
    const test_case *cases;
    size_t count;
    bool runs_everywhere; /* software devices do not share it out */
} case_suite;

/* Defines, checks and completes a case's problem. Call problem_free in any event. */
bool case_define(const test_case *row, problem *subject);

static inline bool case_breaks_a_rule(const test_case *row)
{
    return row->refusal || row->spoil;
}

/* Whether the case has a known answer for a slot. */
bool case_knows(const test_case *row, int slot);

/* For builders. */
ak_dtype case_dtype(const test_case *row, ak_dtype chosen);
/* A tensor of (B, H, S, D), stored in the case's layout. Packed, it has no B. */
bool case_define_heads(const test_case *row, ak_dtype chosen, const int64_t sizes[4], array *out);
bool case_define_mask(const test_case *row, const case_shape *shape, array *mask);
/* Fills a slot, if it is defined, with its values from the row and a random stream of its own. */
bool case_fill(const test_case *row, uint64_t key, int slot, problem *subject);
bool case_fill_mask(const test_case *row, uint64_t key, int slot, problem *subject);

#endif
