/* Judges outputs against an expectation, element by element. */
#ifndef HOST_REFERENCE_COMPARE_H
#define HOST_REFERENCE_COMPARE_H

#include "reference/reference.h"

typedef struct comparison {
    /* Of the limit, at the worst element: above 1 fails. NaN and infinity count as infinite. */
    double worst_fraction;
    double max_difference; /* the largest absolute one, in the first output */
    int64_t wrong_count, compared_count;
    /* The worst element. */
    int slot;
    int64_t indices[AK_MAX_RANK];
    double actual, expected, limit;
    bool is_poison; /* the NaN that outputs, guards and unused memory are filled with */
} comparison;

/* An error over its limit. Equal infinities agree; NaN agrees with nothing. */
double limit_fraction(double actual, double expected, double limit);

/* `outputs` go by slot. Where rows were sampled, the others must at least hold no NaN. */
comparison compare_outputs(const problem *subject, const expectation *expected,
                           const array *outputs);

/* Where the worst element is and what it holds. */
void comparison_describe(const comparison *result, const problem *subject, char *out, size_t size);

/* Whether the bytes between the rows that were to be written are still poison. */
bool gaps_are_untouched(const array *output, const expected_rows *expected);

/* The measure that trainers quote: the largest difference over the largest reference value. */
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
