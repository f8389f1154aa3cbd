/* Which of a large problem's parts a reference computes. */
#ifndef HOST_REFERENCE_SAMPLED_H
#define HOST_REFERENCE_SAMPLED_H

#include "reference/reference.h"

/* How many of `total` parts fit in the work budget: all, or at least two. */
int64_t sampled_count(const reference_params *params, double part_work, int64_t total);

/* The part at `place` of `count`: the first, the last, and one from each stretch between. */
int64_t sampled_index(uint64_t seed, int64_t place, int64_t count, int64_t total);

#endif
