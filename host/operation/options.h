/* A problem's options. An operation declares each in one row, and the command line, its help,
 * reports and reproducers follow from that. */
#ifndef HOST_OPERATION_OPTIONS_H
#define HOST_OPERATION_OPTIONS_H

#include "support/text.h"
#include "tensor/element.h"

#include <stddef.h>

enum {
    MAX_OWN_OPTIONS = 20
};

typedef enum axis_layout {
    LAYOUT_BHSD,
    LAYOUT_BSHD, /* a matter of strides: in a problem the axes are always (B, H, S, D) */
    LAYOUT_THD   /* packed sequences */
} axis_layout;

/* A flag is only `set`. A number is also in the field for its kind. */
typedef struct option_value {
    bool set;
    int32_t whole;
    float real;
    uint64_t wide;
} option_value;

/* Zero is the default throughout. */
typedef struct problem_options {
    axis_layout layout;
    bool layout_given;       /* by the user, rather than assumed */
    option_value out_layout; /* an axis_layout, of out and dout in a file */
    /* These two are for judging somebody else's kernel: see docs/accuracy.md. */
    bool foreign;
    ak_dtype working_type;
    bool in_place;      /* the first output is the first input's own view */
    bool other_forward; /* before a backward pass, another variant goes forward if there is one */
    int32_t planned_length; /* plan for at least this many keys, tokens, columns or rows */
    option_value scale;
    option_value own[MAX_OWN_OPTIONS]; /* by the operation's enum of options */
} problem_options;

typedef enum option_type {
    OPTION_FLAG,
    OPTION_COUNT,  /* whole, at least 1 */
    OPTION_OFFSET, /* whole, of either sign */
    OPTION_REAL,
    OPTION_POSITIVE, /* real; 0 stands for none */
    OPTION_WIDE,
    OPTION_WINDOW, /* two neighbouring values: the left side, then the right */
    OPTION_LAYOUT, /* its offset is 0: it sets `layout` and `layout_given` */
    OPTION_OUT_LAYOUT,
    OPTION_DTYPE
} option_type;

/* Without flags, `compute` and `verify` take an option, and so does --shape if it is attention's.
 */
enum {
    OPTION_OF_FILES = 1 << 0,  /* --shape does not take it */
    OPTION_OF_VERIFY = 1 << 1, /* only `verify` does */
    OPTION_OF_METHOD = 1 << 2, /* the answer is the same without it, so exports leave it out */
    /* A report of `bench` has it even when it is not set. Never give this to another option, since
     * `compare` would then find no case of an older report the same. */
    OPTION_IN_SCHEMA_1 = 1 << 3
};

/* A table of these ends with a zeroed row. Operations that share a name share its type and help. */
typedef struct option_spec {
    const char *name;
    const char *value_name; /* NULL for a flag */
    option_type type;
    size_t offset;  /* in problem_options */
    unsigned flags; /* OPTION_OF_* and OPTION_IN_* */
    const char *help;
} option_spec;

#define OWN_OPTION(index) offsetof(problem_options, own[index])

/* clang-format off */
#define LAYOUT_OPTION {"--layout", "L", OPTION_LAYOUT, 0, OPTION_IN_SCHEMA_1, "bhsd (default), bshd, or thd for packed sequences"}
#define SCALE_OPTION {"--scale", "X", OPTION_REAL, offsetof(problem_options, scale), OPTION_IN_SCHEMA_1, \
                      "multiplies the scores (default 1/sqrt(D); softmax: 1)"}
#define SEED_OPTION(index) {"--seed", "N", OPTION_WIDE, OWN_OPTION(index), OPTION_OF_FILES, \
                            "of the generator that samples, or drops weights (default 0)"}
#define WORKING_TYPE_OPTION {"--dtype", "T", OPTION_DTYPE, offsetof(problem_options, working_type), OPTION_OF_VERIFY, \
                             "the type that your kernel worked in, if the files hold another"}
/* clang-format on */

/* Reads `value` into `field`, or leaves what was expected in failure_message(). */
typedef bool (*value_parser)(const char *value, void *field);
value_parser option_parser(option_type type);

/* Exactly `count` of them, separated by commas. */
bool parse_integers(const char *value, int count, int64_t lowest, int64_t highest,
                    int64_t *numbers);

bool parse_flag(const char *value, void *field);   /* bool */
bool parse_seed(const char *value, void *field);   /* uint64_t */
bool parse_count(const char *value, void *field);  /* option_value, at least 1 */
bool parse_whole(const char *value, void *field);  /* option_value, at least 0 */
bool parse_window(const char *value, void *field); /* option_value[2] */
bool parse_dtype(const char *value, void *field);  /* ak_dtype */

const char *layout_name(axis_layout layout);

bool option_is_set(const option_spec *spec, const problem_options *options);

/* Adds each option that `after` sets and that differs in `before`, with spaces between. No word
 * needs quoting. */
void options_add_arguments(text *out, const option_spec *table, const problem_options *before,
                           const problem_options *after);

/* Adds the name of each option that only `before` sets. */
void options_add_dropped(text *out, const option_spec *table, const problem_options *before,
                         const problem_options *after);

#endif
