/* A problem is an operation, its options and its tensors, whether a case or a file gave them. */
#ifndef HOST_OPERATION_PROBLEM_H
#define HOST_OPERATION_PROBLEM_H

#include "tensor/array.h"

enum {
    MAX_SLOTS = 20
};

typedef enum axis_layout {
    LAYOUT_BHSD,
    LAYOUT_BSHD, /* a matter of strides: in a problem the axes are always (B, H, S, D) */
    LAYOUT_THD   /* packed sequences */
} axis_layout;

typedef struct optional_integer {
    bool set;
    int32_t value;
} optional_integer;

typedef struct optional_real {
    bool set;
    float value;
} optional_real;

/* A fault that `verify` imitates: a loop over tiles of keys that stops one short. */
typedef struct lost_tile {
    int32_t keys;
    bool only_partial;
} lost_tile;

/* Zero is the default throughout. */
typedef struct problem_options {
    axis_layout layout;
    bool layout_given;           /* by the user, rather than assumed */
    optional_integer out_layout; /* an axis_layout, of out and dout in a file */
    /* These are for judging somebody else's kernel: see docs/accuracy.md. */
    bool foreign, rounded_scores;
    ak_dtype working_type;
    lost_tile lost_tile;

    bool causal;
    bool without_lse;
    bool any_q_len;     /* plan for every query length, as an engine does, instead of exactly */
    bool in_place;      /* the first output is the first input's own view */
    bool other_forward; /* before a backward pass, another variant goes forward if there is one */
    /* Of a matrix product. */
    bool a_transposed, b_transposed;
    optional_integer offset, window_left, window_right;
    optional_integer kv_len; /* keys in use, when K and V hold more */
    int32_t planned_length;  /* plan for at least this many keys, tokens, columns or rows */
    optional_real scale;
    float softcap;
    optional_real shift;                        /* of linear attention */
    optional_integer chunk_rows, chunk_columns; /* of logits */
    optional_real temperature;                  /* of sampling, as are the next */
    uint64_t seed, row_offset;
} problem_options;

/* Where the tensors go on a device. */
typedef struct placement {
    bool unguarded_inputs; /* an input ends where its buffer does, so that checkers see overruns */
    bool misaligned;       /* all in one buffer, 1, 3 or 9 elements past a boundary */
    int64_t row_stride;    /* spreads the rows of the first tensor, a matrix, this far apart */
    uint8_t shifts[MAX_SLOTS]; /* moves each tensor fewer than 64 elements off its boundary */
} placement;

typedef struct operation operation;
typedef struct expectation expectation;
typedef struct reference_params reference_params;

typedef struct problem {
    const operation *operation;
    problem_options options;
    placement placement;
    array tensors[MAX_SLOTS]; /* by slot; outputs are defined but have no storage */
    int implied_axes;         /* leading axes of size 1 that the files leave out */
} problem;

enum {
    SLOT_REQUIRED = 1 << 0,
    SLOT_OUTPUT = 1 << 1,
    SLOT_FOLLOWS_LAYOUT = 1 << 2, /* a file holds it in the order of `layout` */
    SLOT_OPAQUE = 1 << 8, /* an output that only the library reads; it is never misaligned */
    SLOT_WIDENED = 1 << 3 /* the library takes it as f32, a file in any floating type */
};

#define TYPE_BIT(dtype) (1U << (unsigned)(dtype))
#define FLOATING_TYPES (TYPE_BIT(AK_F32) | TYPE_BIT(AK_F16) | TYPE_BIT(AK_BF16))
#define MASK_TYPES (FLOATING_TYPES | TYPE_BIT(AK_BOOL))

typedef struct slot_spec {
    const char *name;
    unsigned flags; /* SLOT_* */
    unsigned types; /* of an input: TYPE_BIT of each type allowed */
} slot_spec;

/* A problem's tensors on a device. */
typedef struct device_call {
    const ak_tensor *tensors[MAX_SLOTS]; /* NULL when absent */
    ak_buffer *workspace;
    uint64_t workspace_offset_bytes;
} device_call;

struct operation {
    const char *name;
    ak_operation id;
    const slot_spec *slots;
    int slot_count;
    /* A backward pass has its forward operation's slots, and "dout" and the gradients after them.
     * Each points to the other. */
    const operation *forward, *backward;
    /* Checks how the inputs fit together, and defines the outputs that are not yet defined. */
    bool (*complete)(problem *subject);
    /* Refuses values that a device would clamp, as a mistake in a user's file. May be NULL. */
    bool (*check_contents)(const problem *subject);
    /* Reads no tensor's contents, apart from lengths. */
    ak_status (*plan)(const problem *subject, ak_device *device, const ak_plan_options *options,
                      ak_plan **plan);
    ak_status (*record)(const problem *subject, const device_call *call, const ak_plan *plan,
                        ak_stream *stream);
    bool (*reference)(const problem *subject, const reference_params *params,
                      expectation *expected);
};

/* NULL when there is none of that name. */
const operation *operation_named(const char *name);

/* -1 when the operation has no such tensor. */
int operation_find_slot(const operation *kind, const char *name);

/* The same among the inputs, with a failure message that lists them. */
int operation_find_input(const operation *kind, const char *name);

/* Checks the inputs, whose lengths must have their contents, and defines the outputs. */
bool problem_complete(problem *subject);

bool problem_has(const problem *subject, int slot);
bool problem_has_output(const problem *subject, int slot);

/* For `plan`: the maximum to promise when the call has this length. */
uint32_t problem_planned_length(const problem *subject, int64_t length);

/* For `complete`: an absent mask, or one that broadcasts to `sizes`, is accepted. */
bool problem_check_mask(const array *mask, int rank, const int64_t *sizes);

/* For `complete`: dout must have the type and the shape of out. */
bool problem_check_dout(const array *dout, const array *out);

/* Plans the operation, and into `forward_plan` the forward pass that it needs, if any. The caller
 * destroys both, whether or not this succeeds. */
ak_status problem_plan(const problem *subject, ak_device *device, const ak_plan_options *options,
                       ak_plan **plan, ak_plan **forward_plan);

void problem_free(problem *subject);

#endif
