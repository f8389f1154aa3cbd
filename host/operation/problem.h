/* A problem is an operation, its options and its tensors, whether a case or a file gave them. */
#ifndef HOST_OPERATION_PROBLEM_H
#define HOST_OPERATION_PROBLEM_H

#include "operation/options.h"
#include "tensor/array.h"

enum {
    MAX_SLOTS = 20
};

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
    SLOT_WIDENED = 1 << 3,        /* the library takes it as f32, a file in any floating type */
    SLOT_OPAQUE = 1 << 4,        /* an output that only the library reads; it is never misaligned */
    SLOT_OUT_LAYOUT = 1 << 5,    /* `out_layout`, if set, takes the place of `layout` */
    SLOT_MAY_BE_SCALAR = 1 << 6, /* of the first: a file's scalar is a row of one */
    SLOT_LSE = 1 << 7, /* a by-product of `out`, whose axes and empty rows kernels disagree on */
    SLOT_OFTEN_IGNORED = 1 << 8, /* `verify` tries whether the results fit without it */
    SLOT_TELLS_APART = 1 << 9    /* a result that a mistake which explains `out` must explain too */
};

#define TYPE_BIT(dtype) (1U << (unsigned)(dtype))
#define FLOATING_TYPES (TYPE_BIT(AK_F32) | TYPE_BIT(AK_F16) | TYPE_BIT(AK_BF16))
#define CACHE_TYPES (~(TYPE_BIT(AK_I32) | TYPE_BIT(AK_BOOL)))
#define MASK_TYPES (FLOATING_TYPES | TYPE_BIT(AK_BOOL))

typedef struct slot_spec {
    const char *name;
    unsigned flags;      /* SLOT_* */
    unsigned types;      /* of an input: TYPE_BIT of each type allowed */
    const char *aliases; /* other names for it in files, each followed by a space; may be NULL */
} slot_spec;

#define Q_ALIASES "query queries query_states query_layer xq "
#define K_ALIASES "key keys key_states key_layer xk k_cache key_cache "
#define V_ALIASES "value values value_states value_layer xv v_cache value_cache "
#define MASK_ALIASES "attn_mask attention_mask bias attn_bias attention_bias "
#define OUT_ALIASES "o y output outputs result attn_out attn_output attention_output "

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
    const option_spec *options;
    bool only_in_cases;         /* `compute` and `verify` do not offer it */
    const char *why_not_judged; /* by `verify`; NULL when it is */
    const char *last_variant;   /* the one that every device can run; NULL: "portable" */
    const struct cause *causes; /* the usual mistakes, for `verify`; ends with a zeroed row */
    /* What an axis of a result counts, such as "head". NULL numbers the axes. */
    const char *(*name_axis)(const problem *subject, int slot, int axis);
    /* A backward pass has its forward operation's slots, and "dout" and the gradients after them.
     * Each points to the other. */
    const operation *forward, *backward;
    /* Checks how the inputs fit together, and defines the outputs that are not yet defined.
     * May be NULL if it is `only_in_cases`. */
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

/* -1 when the operation has no such tensor. */
int operation_find_slot(const operation *kind, const char *name);

/* Fails, with a message that lists the inputs that it does have. */
bool operation_refuse_input(const operation *kind, const char *name);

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

/* An absent tensor is accepted. `axes` is for the message, such as "(N, V)". */
bool problem_expect_rank(const problem *subject, int slot, int rank, const char *axes);
bool problem_expect_like(const problem *subject, int slot, const array *model);

/* Defines an output with the type and layout of `model`, unless it is defined. */
void problem_define_like(problem *subject, int slot, const array *model);

/* Fails with "`what` is N, but must be...". */
bool check_within(const char *what, int64_t value, int64_t lowest, int64_t highest);

#endif
