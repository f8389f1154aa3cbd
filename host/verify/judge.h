/* Judges a submission's results against the reference, and keeps where they are wrong. */
#ifndef HOST_VERIFY_JUDGE_H
#define HOST_VERIFY_JUDGE_H

#include "verify/submission.h"

typedef struct result_verdict {
    int64_t compared_count, wrong_count;
    /* Of the wrong elements: those that are not finite, where the reference is NaN, and where it is
     * exactly 0. */
    int64_t nonfinite_count, undefined_count, empty_count;
    /* The worst element; its indices are the problem's. */
    double worst_fraction, actual, expected, limit;
    int64_t indices[AK_MAX_RANK];
    double max_difference;
    double factor;                       /* the multiple of the reference that fits best */
    int64_t *wrong_by_axis[AK_MAX_RANK]; /* a count for each index; NULL when nothing is wrong */
} result_verdict;

typedef struct verdict {
    result_verdict results[MAX_SLOTS];
    uint32_t judged, wrong; /* a bit for each slot */
} verdict;

/* Judges the slots in `slots` that have a result. A work budget other than 0 allows a sample of the
 * rows. Call verdict_free in any event. */
bool judge_submission(const submission *given, uint32_t slots, double work_budget, verdict *found);
void verdict_free(verdict *found);

/* The indices along an axis that hold wrong elements. */
typedef struct error_spread {
    int64_t first, last, count;
} error_spread;

error_spread verdict_spread(const result_verdict *result, const array *tensor, int axis);

/* What an axis of a result counts, such as "head". */
const char *result_axis_name(const problem *subject, int slot, int axis);

#endif
