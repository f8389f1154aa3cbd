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

/* Each ends with a zeroed row. */
extern const cause option_causes[], tensor_causes[];

#define LOG2_OF_E 1.4426950408889634

/* For `return SUSPECT(idea, "...")`. */
#define SUSPECT(idea, ...)                                                     \
    (text_add(&(idea)->finding, "%s", (idea)->finding.length ? "; and " : ""), \
     text_add(&(idea)->finding, __VA_ARGS__), true)

#endif
