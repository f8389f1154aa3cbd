/* The usual mistakes. Each is a change to a submission that would make its results right. */
#ifndef HOST_VERIFY_CAUSE_H
#define HOST_VERIFY_CAUSE_H

#include "verify/judge.h"

typedef struct suspicion {
    submission changed;
    int slot;                       /* the result to be explained */
    const result_verdict *evidence; /* how it is wrong */
    bool first;                     /* nothing has changed the submission yet */
    bool beyond_options;            /* set by a change that no option can make */
    text finding;
} suspicion;

typedef enum cause_kind {
    CAUSE_COMMON, /* also tried in pairs */
    CAUSE_RARE,
    CAUSE_IMITATED, /* costly, so only when no other fits */
    CAUSE_FACTOR,   /* the result is a multiple of the right one */
    CAUSE_PRECISION /* widens the limits, so it comes last */
} cause_kind;

typedef struct cause {
    const char *id; /* in reports */
    cause_kind kind;
    int variant_count;
    /* Makes the change and says what it means; false when it does not apply. */
    bool (*apply)(suspicion *idea, int variant);
} cause;

#define LOG2_OF_E 1.4426950408889634

/* For `return SUSPECT(idea, "...")`. */
#define SUSPECT(idea, ...)                                                     \
    (text_add(&(idea)->finding, "%s", (idea)->finding.length ? "; and " : ""), \
     text_add(&(idea)->finding, __VA_ARGS__), true)

/* The same for a mistake that no option describes. */
#define FAULT(idea, ...) ((idea)->beyond_options = true, SUSPECT(idea, __VA_ARGS__))

/* A factor nearer to 1 than this is not told apart from other errors. */
#define LEAST_FACTOR_CHANGE 0.01

enum {
    SCALE_MISTAKES = 7
};

typedef enum mask_mistake {
    MASK_INVERTED,
    MASK_MISREAD, /* boolean for additive, or the reverse */
    MASK_MISTAKES
} mask_mistake;

/* For options that decide how the files are read. */
bool suspicion_read_again(suspicion *idea, problem_options options);

/* `usual` is the operation's default. */
bool suspect_scale(suspicion *idea, int variant, double usual);
bool suspect_mask(suspicion *idea, int variant);
bool suspect_ignored_input(suspicion *idea, int slot);
bool suspect_precision(suspicion *idea, int variant); /* f16, then bf16 */
bool suspect_factor(suspicion *idea, int variant);

/* Rows for an operation's table. Of two mistakes that fit alike, the earlier is named. */
/* clang-format off */
#define IGNORED_INPUT_CAUSE {"ignored-input", CAUSE_RARE, MAX_SLOTS, suspect_ignored_input}
#define MASK_CAUSES {"mask", CAUSE_COMMON, 1, suspect_mask}, {"mask", CAUSE_RARE, MASK_MISTAKES, suspect_mask}, IGNORED_INPUT_CAUSE
#define GENERAL_CAUSES {"precision", CAUSE_PRECISION, 2, suspect_precision}, {"factor", CAUSE_FACTOR, 1, suspect_factor}
/* clang-format on */

#endif
