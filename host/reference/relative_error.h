/* The measure that trainers quote: the largest difference over the largest reference value. */
#ifndef HOST_REFERENCE_RELATIVE_ERROR_H
#define HOST_REFERENCE_RELATIVE_ERROR_H

#include "reference/reference.h"

enum {
    MAX_RELATIVE_ERRORS = 4
};

typedef struct relative_error {
    char output[8];
    double value;   /* over the rows that the reference computed */
    bool is_finite; /* every element, sampled or not */
} relative_error;

/* Holds no pointer. */
typedef struct relative_errors {
    int count;
    relative_error items[MAX_RELATIVE_ERRORS];
} relative_errors;

/* Measures the outputs that are shaped like Q, K or V. */
relative_errors relative_errors_measure(const problem *subject, const expectation *expected,
                                        const array *outputs);

bool relative_errors_check(const relative_errors *errors, double limit);

#endif
