/* Somebody else's results, and the problem that they are said to solve. */
#ifndef HOST_VERIFY_SUBMISSION_H
#define HOST_VERIFY_SUBMISSION_H

#include "files/tensor_set.h"

typedef struct submission {
    const tensor_set *set;
    problem subject;
    /* By slot, where given: in the user's type, with the strides of the problem's output. */
    array results[MAX_SLOTS];
    double factors[MAX_SLOTS]; /* a result is divided by its factor before it is judged */
    uint8_t **owned;           /* the storage that is not borrowed */
    size_t owned_count;
} submission;

/* Borrows from `set`. With a working type, the inputs are first rounded to it. Call
 * submission_free in any event. */
bool submission_create(submission *made, const tensor_set *set, const problem_options *options);

/* A copy to change, which borrows from the original. */
submission submission_derive(const submission *original);

/* Gives `tensor` a private copy of its elements, as `dtype`. */
bool submission_own(submission *owner, array *tensor, ak_dtype dtype);

void submission_free(submission *made);

#endif
