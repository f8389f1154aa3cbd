/* Software devices spend most of a quick check compiling, and on one processor. They would all
 * compile the same kernels, so each variant runs most cases on only one of them. */
#ifndef HOST_SUITE_SHARING_H
#define HOST_SUITE_SHARING_H

#include "fleet/fleet.h"
#include "suite/selection.h"

/* Whether another software device runs the case in this variant instead. That is the one where the
 * variant ranks highest, so that applications get it there, and of those the best device. */
bool case_goes_elsewhere(const selected_case *which, const fleet *group, const target *where);

#endif
