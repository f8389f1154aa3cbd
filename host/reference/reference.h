/* The answers in double precision, each with the error that a right kernel may have. */
#ifndef HOST_REFERENCE_REFERENCE_H
#define HOST_REFERENCE_REFERENCE_H

#include "operation/problem.h"

struct reference_params {
    /* Beyond about this many multiply-adds, only a sample of the rows is computed; 0: no bound. */
    double work_budget;
    uint64_t seed; /* chooses the sample */
    /* The inputs were made so that rounding the scores cannot move the weights. */
    bool exact_scores;
};

/* Runs of `width` neighbouring elements of one output. */
typedef struct expected_rows {
    int64_t count, width;
    int64_t *offsets; /* where each run starts in the output */
    double *values;
    float *limits;
    bool leaves_the_rest; /* of the output as it was */
} expected_rows;

/* Starts zeroed. */
struct expectation {
    expected_rows outputs[MAX_SLOTS];   /* by slot */
    int64_t row_count, total_row_count; /* they differ when rows were sampled */
    bool has_junk; /* NaN was put in on purpose, so where it comes out nothing finite will do */
    /* The tensors that the stream must report as out of range, separated by spaces, or NULL. */
    const char *out_of_range;
};

typedef bool reference_function(const problem *subject, const reference_params *params,
                                expectation *expected);

bool expected_rows_allocate(expected_rows *rows, int64_t count, int64_t width);

/* Rounds an unsampled expectation into `outputs`, by slot, for the caller to free. */
bool expectation_to_arrays(const expectation *expected, const problem *subject, array *outputs);

void expectation_free(expectation *expected);

/* How many of `total` parts fit in the work budget: all, or at least two. */
int64_t sampled_count(const reference_params *params, double part_work, int64_t total);

/* The part at `place` of `count`: the first, the last, and one from each stretch between. */
int64_t sampled_index(uint64_t seed, int64_t place, int64_t count, int64_t total);

#endif
